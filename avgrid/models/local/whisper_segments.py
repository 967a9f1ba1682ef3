"""Reading segments from one window of Whisper's tokens, in which each stands between two timestamps."""

from collections.abc import Sequence
from typing import Any

from avgrid.models.base import Segment

_TICK_S = 0.02


def read(
    tokens: Sequence[int], tokenizer: Any, zero: int, length_s: float
) -> tuple[list[Segment], float | None]:
    """Also the time from which the sound is yet to be transcribed, if Whisper ends by opening a segment.

    `zero` is the first timestamp's token. Times are kept within the sound, which Whisper's are not.
    """
    segments, words, start_s, opened = list[Segment](), list[int](), 0.0, False
    for token in tokens:
        if token >= zero:
            time_s = min(round((token - zero) * _TICK_S, 2), length_s)
            if words:
                segments.append(Segment(start_s, time_s, tokenizer.decode(words)))
            words, start_s, opened = [], time_s, not words
        elif token < tokenizer.eos_token_id:
            words.append(token)
    if words:
        segments.append(Segment(start_s, length_s, tokenizer.decode(words)))
    return segments, start_s if opened and segments and not words else None
