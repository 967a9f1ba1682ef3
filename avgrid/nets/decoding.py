"""Greedy and beam search for Whisper-Flamingo, over any number of videos that share one audio."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from avgrid.nets.flamingo import Memory, WhisperFlamingo

END = 50257
FIRST_TIMESTAMP = 50364
_START, _TRANSCRIBE, _NO_TIMESTAMPS = 50258, 50359, 50363
_NEVER_FIRST = (220, END)  # a space, or nothing at all
# Whisper's symbols that are not speech, and its control tokens.
_NEVER = (
    1, 2, 7, 8, 9, 10, 14, 25, 26, 27, 28, 29, 31, 58, 59, 60, 61, 62, 63, 90, 91, 92, 93, 359, 503, 522,
    542, 873, 893, 902, 918, 922, 931, 1350, 1853, 1982, 2460, 2627, 3246, 3253, 3268, 3536, 3846, 3961,
    4183, 4667, 6585, 6647, 7273, 9061, 9383, 10428, 10929, 11938, 12033, 12331, 12562, 13793, 14157,
    14635, 15265, 15618, 16553, 16604, 18362, 18956, 20075, 21675, 22520, 26130, 26161, 26435, 28279,
    29464, 31650, 32302, 32470, 36865, 42863, 47425, 49870, 50254, 50258, 50358, 50359, 50360, 50361,
    50362,
)  # fmt: skip


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # without the prompt and the end token
    log_probability: float
    finished: bool  # False if it reached the token limit


class _Rows:
    """The decoder's state for the rows still being extended."""

    def __init__(
        self, net: WhisperFlamingo, audio: Memory, video: Memory | None, language: int, beams: int
    ) -> None:
        self.decoder, self.audio, self.video = net.decoder, audio, video
        self.videos = len(video[0][0]) if video else 1
        self.device = audio[0][0].device
        prompt = torch.tensor([_START, language, _TRANSCRIBE, _NO_TIMESTAMPS], device=self.device)
        self.next = prompt.expand(self.videos * beams, -1)
        self.cache: Memory | None = None
        self.never = torch.tensor(_NEVER, device=self.device)

    def log_probabilities(self) -> Tensor:
        first = self.cache is None
        states, self.cache = self.decoder(self.next, self.audio, self.video, self.cache)
        logits = self.decoder.logits(states[:, -1])
        logits[:, self.never] = -torch.inf
        if first:
            logits[:, _NEVER_FIRST] = -torch.inf
        scores = logits.log_softmax(dim=-1)
        if scores.isnan().any():  # argmax would turn these into a transcript
            raise FloatingPointError("the decoder gave NaN; if precision is float16, try float32")
        return scores

    def extend(self, tokens: Sequence[int], parents: Sequence[int], videos: Sequence[int]) -> None:
        """Row i continues row `parents[i]` with `tokens[i]`; only `videos` are still needed."""
        if self.cache and list(parents) != list(range(len(self.next))):
            self.cache = self._select(self.cache, parents)
        if self.video and len(videos) < self.videos:
            self.video = self._select(self.video, videos)
        self.videos = len(videos)
        self.next = torch.tensor(tokens, device=self.device)[:, None]

    def _select(self, memory: Memory, rows: Sequence[int]) -> Memory:
        index = torch.tensor(rows, device=self.device)
        return [(keys[index], values[index]) for keys, values in memory]


@torch.inference_mode()
def decode(
    net: WhisperFlamingo,
    audio: Memory,
    video: Memory | None,
    language: int,
    beam_size: int = 1,
    max_tokens: int = 224,
) -> list[Hypothesis]:
    """The best transcript for each video, or one transcript if there is no video.

    A beam of one is greedy search. A video leaves the batch when it is done, so that one runaway
    transcript does not hold the others.
    """
    rows = _Rows(net, audio, video, language, beam_size)
    # A video's beams start out alike, so only the first may propose.
    start = [Hypothesis([], -torch.inf if beam else 0.0, False) for beam in range(beam_size)]
    live = dict.fromkeys(range(rows.videos), start)
    ended: list[list[Hypothesis]] = [[] for _ in live]
    for _ in range(max_tokens):
        so_far = torch.tensor(
            [h.log_probability for beams in live.values() for h in beams], device=rows.device
        )
        scores = rows.log_probabilities() + so_far[:, None]
        vocabulary = scores.shape[1]
        # Each beam can end once, so twice the width always holds enough proposals that go on.
        totals, choices = (part.tolist() for part in scores.view(len(live), -1).topk(2 * beam_size))
        tokens, parents, kept, going_on = [], [], [], {}
        for place, (index, beams) in enumerate(live.items()):
            grown, sources = [], []
            for total, choice in zip(totals[place], choices[place], strict=True):
                beam, token = divmod(choice, vocabulary)
                if token == END:
                    ended[index].append(Hypothesis(beams[beam].tokens, total, True))
                    continue
                grown.append(Hypothesis([*beams[beam].tokens, token], total, False))
                sources.append(place * beam_size + beam)
                if len(grown) == beam_size:
                    break
            if len(ended[index]) < beam_size:
                going_on[index] = grown
                tokens += [hypothesis.tokens[-1] for hypothesis in grown]
                parents += sources
                kept.append(place)
        live = going_on
        if not live:
            break
        rows.extend(tokens, parents, kept)
    finalists = ((done + live.get(index, []))[:beam_size] for index, done in enumerate(ended))
    return [max(group, key=lambda h: h.log_probability / len(h.tokens)) for group in finalists]
