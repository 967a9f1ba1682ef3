"""Transcripts that are unusable, invented or in the wrong language. A flag never changes a score."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from avgrid.tasks.transcribe import language
from avgrid.tasks.transcribe.metrics import ODDITIES, is_unusable

_ADDED_WORDS, _ADDED_CHARACTERS = 5, 8  # in one run of errors; the latter in scripts without spaces
_FEWEST_UNRELATED = 3  # words
_UNRELATED = 0.75  # of the longer text's characters. Two sentences drawn at random differ by about as much


def of(texts: pa.Table, counts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each of FLAGS, for rows of `reference` and `answer`. A refusal is unusable and nothing else."""
    unusable, words = is_unusable(counts), counts["words"]
    heard = words - counts["deletions"] + counts["insertions"]
    refusal, runaway = (counts["oddities"] >> ODDITIES.index(n) & 1 > 0 for n in ("refusal", "runaway"))
    transcribed = (heard > 0) & ~refusal
    foreign = unusable & transcribed & (words > 0)
    suspects = texts.filter(foreign)
    foreign[foreign] = [*map(language.is_wrong, *(suspects[n].to_pylist() for n in ("reference", "answer")))]

    added = np.where(runaway, counts["insertions"], counts["longest_addition"])
    long = added >= np.where(counts["unspaced"], _ADDED_CHARACTERS, _ADDED_WORDS)
    said_length, heard_length = counts["characters"], counts["answer_characters"]
    unrelated = (
        unusable
        & (np.minimum(words, heard) >= _FEWEST_UNRELATED)
        & (2 * heard_length >= said_length)  # a shorter answer differs that much by what it leaves out
        & (counts["character_errors"] >= _UNRELATED * np.maximum(said_length, heard_length))
    )
    invented = transcribed & ~foreign & (long | unrelated | (words == 0))
    return {"unusable": unusable, "invented": invented, "wrong_language": foreign}
