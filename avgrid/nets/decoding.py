"""Greedy and beam search for Whisper-Flamingo, over any pairs of sounds and videos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from avgrid.nets.flamingo import Memory, Seats, Step, WhisperFlamingo
from avgrid.nets.streams import Streams

END = 50257
FIRST_TIMESTAMP = 50364
_START, _TRANSCRIBE, _NO_TIMESTAMPS = 50258, 50359, 50363
NEVER_FIRST = (220, END)  # a space, or nothing at all
# Whisper's symbols that are not speech, and its control tokens.
NEVER = (
    1, 2, 7, 8, 9, 10, 14, 25, 26, 27, 28, 29, 31, 58, 59, 60, 61, 62, 63, 90, 91, 92, 93, 359, 503, 522,
    542, 873, 893, 902, 918, 922, 931, 1350, 1853, 1982, 2460, 2627, 3246, 3253, 3268, 3536, 3846, 3961,
    4183, 4667, 6585, 6647, 7273, 9061, 9383, 10428, 10929, 11938, 12033, 12331, 12562, 13793, 14157,
    14635, 15265, 15618, 16553, 16604, 18362, 18956, 20075, 21675, 22520, 26130, 26161, 26435, 28279,
    29464, 31650, 32302, 32470, 36865, 42863, 47425, 49870, 50254, 50258, 50358, 50359, 50360, 50361,
    50362,
)  # fmt: skip
_FIRST_ROOM = 32  # tokens in the cache, which doubles when it is full
_STEPS_A_RECORDING = 4  # about what it costs to record a graph, in replays of one


class Pair(NamedTuple):
    """One transcript to find: an entry of the audio's memory, an entry of the video's, and a limit."""

    sound: int
    video: int
    max_tokens: int = 224


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # without the prompt and the end token
    log_probability: float
    finished: bool  # False if it reached the token limit


class _Beams(NamedTuple):
    """The search itself, on the device. Each tensor's first axis is the pairs, and its second their beams."""

    limit: Tensor
    live: Tensor  # False once a pair is done. Its rows run on, unheeded, until they are dropped
    history: Tensor  # each beam's tokens
    totals: Tensor  # each beam's log-probability, highest first
    parents: Tensor  # the beam of the step before that each beam continues
    ended: Tensor  # how many hypotheses have ended. Only the first `beam_size` count
    best_history: Tensor
    best_length: Tensor
    best_total: Tensor
    best_finished: Tensor
    nan: Tensor

    @classmethod
    def start(cls, limits: np.ndarray, width: int, device: torch.device) -> "_Beams":
        def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(len(limits), *shape, dtype=dtype, device=device)

        return cls(
            limit=torch.tensor(limits, device=device),
            live=~zeros(torch.bool),
            history=zeros(torch.long, width, int(limits.max())),
            totals=zeros(torch.float, width),
            parents=zeros(torch.long, width),
            ended=zeros(torch.long),
            best_history=zeros(torch.long, int(limits.max())),
            best_length=zeros(torch.long),
            best_total=zeros(torch.float),
            best_finished=zeros(torch.bool),
            nan=zeros(torch.bool),
        )

    def advance(self, scores: Tensor, length: Tensor) -> Tensor:
        """Choose and return each beam's next token, from scores of pairs × beams so far × vocabulary.

        `length` is the number of tokens that each beam has. All changes are made in place.
        """
        width, longest = self.history.shape[1:]
        # Each beam can end once, so twice the width always holds enough proposals that go on.
        totals, choices = (scores + self.totals[:, : scores.shape[1], None]).flatten(1).topk(2 * width)
        self.nan.logical_or_(self.live & totals[:, 0].isnan())  # NaN ranks first
        self.live.logical_and_(~self.nan)
        beams, tokens = choices // scores.shape[2], choices % scores.shape[2]

        def histories(proposals: Tensor) -> Tensor:
            return self.history.gather(1, beams.gather(1, proposals)[:, :, None].expand(-1, -1, longest))

        # The proposals that end come last in this order, and otherwise the best come first.
        is_end = tokens == END
        order = torch.arange(2 * width, device=scores.device) + 2 * width * is_end
        going_on = order.topk(width, largest=False).indices
        # An end counts if it ranks above the last proposal that goes on. The first one is the best.
        ends = is_end & ((~is_end).cumsum(1) < width)
        first_end = ends.long().argmax(1, keepdim=True)
        self._offer(ends.any(1), histories(first_end)[:, 0], totals.gather(1, first_end)[:, 0], length, True)
        self.ended.add_(ends.sum(1))
        self.live.logical_and_(self.ended < width)

        tokens = tokens.gather(1, going_on)
        self.history.copy_(histories(going_on).index_copy_(2, length, tokens[:, :, None]))
        self.totals.copy_(totals.gather(1, going_on))
        self.parents.copy_(beams.gather(1, going_on))
        at_limit = self.limit == length + 1
        self._offer(at_limit, self.history[:, 0], self.totals[:, 0], length + 1, False)
        self.live.logical_and_(~at_limit)
        return tokens

    def _offer(self, offered: Tensor, history: Tensor, total: Tensor, length: Tensor, finished: bool) -> None:
        """The best hypothesis has the highest log-probability a token. Of two equal ones, the earlier."""
        higher = total.double() / length > self.best_total.double() / self.best_length
        better = self.live & offered & (higher | (self.best_length == 0))
        self.best_history.copy_(torch.where(better[:, None], history, self.best_history))
        self.best_length.copy_(torch.where(better, length, self.best_length))
        self.best_total.copy_(torch.where(better, total, self.best_total))
        self.best_finished.masked_fill_(better, finished)

    def take(self, pairs: Tensor) -> "_Beams":
        return _Beams(*(part[pairs] for part in self))

    def best(self) -> list[Hypothesis]:
        if any(self.nan.tolist()):
            raise FloatingPointError("the decoder gave NaN; if precision is float16, try float32")
        parts = (self.best_history, self.best_length, self.best_total, self.best_finished)
        return [
            Hypothesis(history[:length], total, finished)
            for history, length, total, finished in zip(*(part.tolist() for part in parts), strict=True)
        ]


class _Search:
    """The decoder's state. A row is one beam of one pair.

    Between two layouts every tensor is changed in place, so that a step can be a CUDA graph.
    """

    def __init__(
        self, net: WhisperFlamingo, audio: Memory, video: Memory | None, pairs: Sequence[Pair], width: int
    ) -> None:
        self._decoder, self._audio, self._video, self._width = net.decoder, audio, video, width
        self._device = audio[0][0].device
        self._never = self._tensor(NEVER)
        self.pairs = np.arange(len(pairs))  # those that still have rows
        self._sounds, self._videos, limits = np.array(pairs).T
        self.beams = _Beams.start(limits, width, self._device)
        self._length = self._tensor([0])  # of each beam's history

    def begin(self, language: int) -> None:
        """Read the prompt, in one row a pair. Then give each pair its beams."""
        prompt = self._tensor([_START, language, _TRANSCRIBE, _NO_TIMESTAMPS])
        cache = self._decoder.empty_cache(len(self.pairs), _FIRST_ROOM)
        self._seat(cache, self._tensor(range(len(prompt))), beams=1)
        logits = self._logits(prompt.expand(len(self.pairs), -1))
        scores = logits.index_fill_(1, self._tensor(NEVER_FIRST), -torch.inf).log_softmax(dim=-1)
        self._tokens = self.beams.advance(scores[:, None], self._length)
        self._length += 1
        self.cached = len(prompt)  # tokens in the cache
        self._copy_rows(cache, self._tensor(np.repeat(np.arange(len(self.pairs)), self._width)), more=0)

    def step(self) -> None:
        scores = self._logits(self._tokens.view(-1, 1)).log_softmax(dim=-1)
        self._tokens.copy_(self.beams.advance(scores.unflatten(0, (-1, self._width)), self._length))
        self._length.add_(1)
        self._step.positions.add_(1)

    def after_step(self) -> None:
        """Each beam takes over its parent's cache. The part in use grows, so no graph could do this."""
        self.cached += 1
        if self._width > 1:
            firsts = torch.arange(len(self.pairs), device=self._device)[:, None] * self._width
            parents = (firsts + self.beams.parents).flatten()
            for both in self._step.cache:
                for part in both:
                    part[:, :, : self.cached] = part[parents, :, : self.cached]

    @property
    def full(self) -> bool:
        return self.cached == self._step.cache[0][0].shape[2]

    def best(self, done: np.ndarray) -> dict[int, Hypothesis]:
        found = self.beams.take(self._tensor(np.flatnonzero(done))).best()
        return dict(zip(self.pairs[done].tolist(), found, strict=True))

    def keep(self, live: np.ndarray) -> None:
        """Drop the rows of the pairs that are done, and double the cache if it is full."""
        places = np.flatnonzero(live)
        self.pairs, self._sounds, self._videos = self.pairs[live], self._sounds[live], self._videos[live]
        self.beams, self._tokens = self.beams.take(self._tensor(places)), self._tokens[self._tensor(places)]
        needed, entries = np.unique(self._videos, return_inverse=True)
        if self._video and 2 * len(needed) <= len(self._video[0][0]):  # its memory is large: copy it seldom
            index = self._tensor(needed)
            self._video, self._videos = (
                [(keys[index], values[index]) for keys, values in self._video],
                entries,
            )
        rows = (places[:, None] * self._width + np.arange(self._width)).ravel()
        self._copy_rows(self._step.cache, self._tensor(rows), more=self.cached if self.full else 0)

    def _copy_rows(self, cache: Memory, rows: Tensor, more: int) -> None:
        for layer, (keys, values) in enumerate(cache):  # in place, so that only one layer is held twice
            cache[layer] = F.pad(keys[rows], (0, 0, 0, more)), F.pad(values[rows], (0, 0, 0, more))
        self._seat(cache, self._tensor([self.cached]), self._width)

    def _seat(self, cache: Memory, positions: Tensor, beams: int) -> None:
        def seats(owners: np.ndarray, memory: Memory | None) -> Seats | None:
            return Seats.of(np.repeat(owners, beams), len(memory[0][0]), self._device) if memory else None

        self._step = Step(
            cache, positions, seats(self._sounds, self._audio), seats(self._videos, self._video)
        )

    def _logits(self, tokens: Tensor) -> Tensor:
        states = self._decoder(tokens, self._audio, self._video, self._step)
        return self._decoder.logits(states[:, -1]).index_fill_(1, self._never, -torch.inf)

    def _tensor(self, numbers: Sequence[int] | np.ndarray) -> Tensor:
        return torch.tensor(numbers, device=self._device)


@torch.inference_mode()
def decode(
    net: WhisperFlamingo,
    audio: Memory,
    video: Memory | None,
    pairs: Sequence[Pair],
    language: int,
    beam_size: int = 1,
    streams: Streams | None = None,
) -> list[Hypothesis]:
    """The best transcript for each pair.

    A beam of one is greedy search. Pairs leave the batch when they are done, so that one runaway
    transcript does not hold the others. The host reads one flag a pair at each step, and loops over none.
    """
    # Where graphs are allowed but not on, their layouts are kept: other shapes would round differently.
    recorder = streams if streams and "graphs" in streams.tuning.allowed else None
    search, found = _Search(net, audio, video, pairs, beam_size), dict[int, Hypothesis]()
    search.begin(language)
    replay: Callable[[], None] | None = None
    half_empty_steps = 0
    while (live := search.beams.live.cpu().numpy()).any():
        # A graph is recorded anew for each layout, so it carries finished rows until that has cost as much.
        half_empty_steps += 2 * int(live.sum()) <= len(live)
        wasteful = half_empty_steps >= _STEPS_A_RECORDING if recorder else not live.all()
        if wasteful or search.full:
            found |= search.best(~live)
            search.keep(live)
            replay, half_empty_steps = None, 0
        if recorder and not replay:
            replay = recorder.record(search.step)
        else:
            (replay or search.step)()
        search.after_step()
    found |= search.best(~live)
    return [found[index] for index in range(len(pairs))]
