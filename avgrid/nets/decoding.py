"""Greedy and beam search for Whisper-Flamingo, over any pairs of sounds and videos."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from avgrid.nets import tuning
from avgrid.nets.flamingo import Memory, Seats, Step, WhisperFlamingo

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


class _Rows:
    """The decoder's state. A row is one beam of one pair.

    Between two layouts every tensor is updated in place, so that a step can be a CUDA graph.
    """

    _step: Step
    _owners: Sequence[int]
    _live: list[int]
    _replay: Callable[[], Tensor] | None

    def __init__(
        self, net: WhisperFlamingo, audio: Memory, video: Memory | None, pairs: Sequence[Pair], language: int
    ) -> None:
        self._decoder, self._audio, self._video, self._pairs = net.decoder, audio, video, pairs
        self._device, self._graphs = audio[0][0].device, tuning.wanted("graphs")
        self._never = self._tensor(NEVER)
        self._videos = list(range(len(video[0][0]))) if video else []  # those still in the memory
        prompt = self._tensor([_START, language, _TRANSCRIBE, _NO_TIMESTAMPS])
        self._length = len(prompt)
        self._lay_out(range(len(pairs)), self._decoder.empty_cache(len(pairs), _FIRST_ROOM))
        self._tokens = prompt.expand(len(pairs), -1)
        self._step = self._step._replace(positions=self._tensor(range(len(prompt))))

    def log_probabilities(self) -> Tensor:
        """Of the next token, for each live row."""
        first = self._tokens.shape[1] > 1
        if self._graphs and not first and self._replay is None:
            self._replay = tuning.recorded(self._logits, self._device)
        logits = (self._replay or self._logits)()
        if len(self._live) < len(logits):
            logits = logits[self._tensor(self._live)]
        if first:
            logits[:, NEVER_FIRST] = -torch.inf
        return logits.log_softmax(dim=-1)

    def _logits(self) -> Tensor:
        states = self._decoder(self._tokens, self._audio, self._video, self._step)
        return self._decoder.logits(states[:, -1]).index_fill_(1, self._never, -torch.inf)

    def extend(self, tokens: Sequence[int], parents: Sequence[int], owners: Sequence[int]) -> None:
        """Live row i, of pair `owners[i]`, now continues live row `parents[i]` with `tokens[i]`."""
        parents, cache = [self._live[parent] for parent in parents], self._step.cache
        first, room = self._tokens.shape[1] > 1, cache[0][0].shape[2]
        # A graph is recorded anew for each layout, so it carries finished rows until half are.
        fewer = len(owners) * 2 <= len(self._owners) if self._graphs else len(owners) < len(self._owners)
        if first or fewer or self._length == room:
            index, more = self._tensor(parents), (0, 0, 0, room if self._length == room else 0)
            for layer, (keys, values) in enumerate(cache):  # in place, so that only one layer is held twice
                cache[layer] = F.pad(keys[index], more), F.pad(values[index], more)
            self._lay_out(owners, cache)
        else:
            going_on = set(owners)
            self._live = [row for row, owner in enumerate(self._owners) if owner in going_on]
            if moves := [(row, old) for row, old in zip(self._live, parents, strict=True) if row != old]:
                rows, sources = map(self._tensor, zip(*moves, strict=True))
                for part in (part[:, :, : self._length] for both in cache for part in both):
                    part[rows] = part[sources]
        self._tokens[self._tensor(self._live), 0] = self._tensor(tokens)
        self._step.positions.fill_(self._length)
        self._length += 1

    def _lay_out(self, owners: Sequence[int], cache: Memory) -> None:
        self._replay = None
        self._owners, self._live = owners, list(range(len(owners)))
        self._tokens = self._tensor([0] * len(owners))[:, None]
        sounds = [self._pairs[owner].sound for owner in owners]
        audio_seats = Seats.of(sounds, len(self._audio[0][0]), self._device)
        self._step = Step(cache, self._tensor([0]), audio_seats, self._seat_videos(owners))

    def _seat_videos(self, owners: Sequence[int]) -> Seats | None:
        if not self._video:
            return None
        videos = [self._pairs[owner].video for owner in owners]
        if len(needed := set(videos)) * 2 <= len(self._videos):  # a video's memory is large: copy it seldom
            index = self._tensor([entry for entry, video in enumerate(self._videos) if video in needed])
            self._video = [(keys[index], values[index]) for keys, values in self._video]
            self._videos = sorted(needed)
        entries = {video: entry for entry, video in enumerate(self._videos)}
        return Seats.of([entries[video] for video in videos], len(entries), self._device)

    def _tensor(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(numbers, device=self._device)


@torch.inference_mode()
def decode(
    net: WhisperFlamingo,
    audio: Memory,
    video: Memory | None,
    pairs: Sequence[Pair],
    language: int,
    beam_size: int = 1,
) -> list[Hypothesis]:
    """The best transcript for each pair.

    A beam of one is greedy search. A pair leaves the batch when it is done, so that one runaway
    transcript does not hold the others.
    """
    rows = _Rows(net, audio, video, pairs, language)
    live = {index: [Hypothesis([], 0.0, False)] for index in range(len(pairs))}
    ended: list[list[Hypothesis]] = [[] for _ in pairs]
    while True:
        scores = rows.log_probabilities()
        scores += scores.new_tensor([h.log_probability for beams in live.values() for h in beams])[:, None]
        vocabulary = scores.shape[1]
        # Each beam can end once, so twice the width always holds enough proposals that go on.
        totals, choices = (part.tolist() for part in scores.view(len(live), -1).topk(2 * beam_size))
        if any(math.isnan(best[0]) for best in totals):  # NaN ranks first, and would become a transcript
            raise FloatingPointError("the decoder gave NaN; if precision is float16, try float32")
        tokens, parents, owners, going_on = [], [], [], {}
        for place, (index, beams) in enumerate(live.items()):
            grown, sources = [], []
            for total, choice in zip(totals[place], choices[place], strict=True):
                beam, token = divmod(choice, vocabulary)
                if token == END:
                    ended[index].append(Hypothesis(beams[beam].tokens, total, True))
                    continue
                grown.append(Hypothesis([*beams[beam].tokens, token], total, False))
                sources.append(place * len(beams) + beam)
                if len(grown) == beam_size:
                    break
            if len(grown[0].tokens) == pairs[index].max_tokens:
                ended[index] += grown  # these count only if too few have ended
            elif len(ended[index]) < beam_size:
                going_on[index] = grown
                tokens += [hypothesis.tokens[-1] for hypothesis in grown]
                parents += sources
                owners += [index] * beam_size
        if not (live := going_on):
            return [max(done[:beam_size], key=lambda h: h.log_probability / len(h.tokens)) for done in ended]
        rows.extend(tokens, parents, owners)
