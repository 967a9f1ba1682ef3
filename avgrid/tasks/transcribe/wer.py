"""Word errors as fairseq and the first paper count them: 13a tokens, lower case, no punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from avgrid.tasks.transcribe.vocabulary import Sequences

_tokenise = Tokenizer13a()
ORDINARY_WORD = re.compile(r"([A-Za-z]+)[.,!?]?")  # most words, which need no tokeniser


def words(text: str) -> list[str]:
    """Tokens made wholly of punctuation are dropped. Nothing is stripped from within a token."""
    if ordinary := ORDINARY_WORD.fullmatch(text):
        return [ordinary[1].lower()]
    tokens = _tokenise(text).split()
    return [token.lower() for token in tokens if not all(unicodedata.category(c)[0] == "P" for c in token)]


def edits(said: Sequences, heard: Sequences) -> dict[str, np.ndarray]:
    """The counts of each pair of texts, which together have at most a million distinct words."""
    references, answers = _as_texts(said, heard)
    errors, surplus = _distances(references, answers), said.lengths - heard.lengths
    # A deletion and an insertion that cancel cost two, so one error beyond the surplus is a substitution.
    substitutions = errors - np.abs(surplus)
    for row in np.flatnonzero(substitutions > 1).tolist():
        found = Levenshtein.editops(references[row], answers[row]).as_list()
        substitutions[row] = [edit[0] for edit in found].count("replace")
    return {
        "errors": errors,
        "words": said.lengths,
        "substitutions": substitutions,
        "deletions": (errors - substitutions + surplus) // 2,
        "insertions": (errors - substitutions - surplus) // 2,
    }


def distances(said: Sequences, heard: Sequences) -> np.ndarray:
    return _distances(*_as_texts(said, heard))


def character_edits(references: pa.Array, answers: pa.Array) -> dict[str, np.ndarray]:
    errors = _distances(references.to_pylist(), answers.to_pylist())
    return {"character_errors": errors, "characters": np.asarray(pc.utf8_length(references))}


def _as_texts(*sides: Sequences) -> list[list[str]]:
    used = np.cumsum(np.bincount(np.concatenate([side.values for side in sides]), minlength=1) > 0)
    return [_as_characters(used[side.values], side.bounds) for side in sides]


def _as_characters(words: np.ndarray, bounds: np.ndarray) -> list[str]:
    """One character for each word, since rapidfuzz is fastest on strings."""
    characters = words.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return [characters[start:end] for start, end in pairwise(bounds.tolist())]


def _distances(references: list[str], answers: list[str]) -> np.ndarray:
    return process.cpdist(references, answers, scorer=Levenshtein.distance, dtype=np.int32, workers=-1)


def align(said: Sequence[str], heard: Sequence[str]) -> list[tuple[str, str]]:
    """Each word beside the one heard for it. A deletion or insertion has "" on its other side."""
    pairs: list[tuple[str, str]] = []
    for _, start, end, first, last in Levenshtein.opcodes(*_numbered(said, heard)).as_list():
        pairs += zip_longest(said[start:end], heard[first:last], fillvalue="")
    return pairs


def matches(said: Sequence[str], heard: Sequence[str]) -> list[tuple[int, int, int]]:
    """Where each run of right words starts in either text, and its length."""
    found = Levenshtein.opcodes(*_numbered(said, heard)).as_list()
    return [(start, first, end - start) for kind, start, end, first, _ in found if kind == "equal"]


def _numbered(*texts: Sequence[str]) -> list[list[int]]:
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(word, len(numbers)) for word in text] for text in texts]
