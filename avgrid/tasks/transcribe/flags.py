"""Transcripts that are unusable, invented or in the wrong language. A flag never changes a score."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.tasks.transcribe import language
from avgrid.tasks.transcribe.metrics import ODDITIES, is_unusable

_ADDED_WORDS, _ADDED_CHARACTERS = 5, 8  # in one run of errors; the latter in scripts without spaces
_LOOPED_WORDS = 10  # fewer may be a stutter
_FEWEST_UNRELATED = 3  # words
_UNRELATED = 0.75  # of the longer text's characters. Two sentences drawn at random differ by about as much
_WORDS_A_DIGIT, _LETTERS_A_DIGIT = 2, 8  # that it may take to spell a number out
_NOT_WRITTEN_DOWN = r"(?i)unintelligible|inaudible|[\[(<{/](indistinct|unclear|crosstalk|unk\b)|\(\(\s*\)\)"


def of(texts: pa.Table, counts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each of FLAGS, for rows of `reference` and `answer`. A refusal is unusable and nothing else."""
    unusable, words = is_unusable(counts), counts["words"]
    heard = words - counts["deletions"] + counts["insertions"]
    right = words - counts["deletions"] - counts["substitutions"]
    refusal, runaway = (counts["oddities"] >> ODDITIES.index(n) & 1 > 0 for n in ("refusal", "runaway"))
    transcribed = (heard > 0) & ~refusal
    foreign = unusable & transcribed & (right < language.LEAST_SHARE * words)
    suspects = texts.filter(foreign)
    is_wrong = partial(language.is_wrong, by_script_alone=not language.can_be_told())
    foreign[foreign] = [*map(is_wrong, *(suspects[name].to_pylist() for name in ("reference", "answer")))]

    # Words beyond the least that is flagged, and characters likewise.
    added = np.maximum(
        counts["longest_addition"] - np.where(counts["unspaced"], _ADDED_CHARACTERS, _ADDED_WORDS),
        runaway * counts["insertions"] - _LOOPED_WORDS,
    )
    said_length, heard_length = counts["characters"], counts["answer_characters"]
    unrelated = np.where(
        unusable
        & (np.minimum(words, heard) >= _FEWEST_UNRELATED)
        & (2 * heard_length >= said_length),  # a shorter answer differs that much by what it leaves out
        counts["character_errors"] - _UNRELATED * np.maximum(said_length, heard_length),
        -1,
    )
    invented = transcribed & ~foreign & ((added >= 0) | (unrelated >= 0) | (words == 0))
    at, suspects = np.flatnonzero(invented), texts.filter(invented)
    said, given = (np.asarray(pc.count_substring_regex(suspects[n], r"\pN")) for n in ("reference", "answer"))
    has_holes, in_latin, in_others = (
        np.asarray(pc.match_substring_regex(suspects["reference"], pattern))
        for pattern in (_NOT_WRITTEN_DOWN, r"\p{Latin}", r"[^\PL\p{Latin}\p{Common}]")
    )
    mixed = in_latin & in_others  # a word shares no letter with itself in another script
    invented[at] = (runaway[at] | ~has_holes) & (
        (added[at] >= _WORDS_A_DIGIT * said)
        | ((unrelated[at] >= _LETTERS_A_DIGIT * (said + given)) & ~mixed)
        | (words[at] == 0)
    )
    return {"unusable": unusable, "invented": invented, "wrong_language": foreign}
