"""Word errors as fairseq and the first paper count them: 13a tokens, lower case, no punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain, pairwise, zip_longest
from typing import NamedTuple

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


class Edits(NamedTuple):
    """The errors of many pairs of texts, in their order. A side that has no word is -1."""

    said: Sequences
    heard: Sequences
    place: np.ndarray  # how many of the reference's words come before each

    def counts(self) -> dict[str, np.ndarray]:
        errors = self.said.lengths
        insertions, deletions = (side.sums(side.values < 0) for side in (self.said, self.heard))
        return {
            "errors": errors,
            "substitutions": errors - insertions - deletions,
            "deletions": deletions,
            "insertions": insertions,
        }

    def longest_addition(self, references: Sequences, words: pa.Array) -> np.ndarray:
        """The most different words that a run of errors inserts and the reference lacks: people stutter.

        A run counts if it doubles the letters, which a long name that is heard as short words does not.
        """
        inserted, lengths = self.said.values < 0, self.said.lengths
        text, some = np.repeat(np.arange(len(lengths)), lengths), np.flatnonzero(self.said.sums(inserted))
        own = references.take(some)
        new = inserted.copy()
        new[inserted] = ~np.isin(
            (text << 32 | self.heard.values)[inserted], np.repeat(some, own.lengths) << 32 | own.values
        )
        starts = np.append(self.place != np.roll(self.place + ~inserted, 1), True)
        starts[self.said.bounds] = True
        run, letters = np.cumsum(starts[:-1]) - 1, np.append(pc.utf8_length(words), 0)
        new &= (np.bincount(run, letters[self.heard.values] - 2 * letters[self.said.values]) >= 0)[run]
        distinct = np.unique((run << 32 | self.heard.values)[new])
        runs, sizes = np.unique(distinct >> 32, return_counts=True)
        longest = np.zeros(len(lengths), dtype=int)
        np.maximum.at(longest, text[np.flatnonzero(starts)[runs]], sizes)
        return longest

    def written(self, words: pa.Array) -> pa.Array:
        """As the column `edits`: a line for each error. No word holds a blank, so `read_edits` is exact."""
        sides = (words.take(pa.array(s.values, mask=s.values < 0)).fill_null("") for s in self[:2])
        lines = pc.binary_join_element_wise(*sides, " → ")
        return pc.binary_join(pa.ListArray.from_arrays(self.said.bounds, lines), "\n")


def read_edits(column: pa.Array) -> tuple[np.ndarray, pa.Array, pa.Array]:
    """Each error's row, the word said and the word heard. A side that has no word is ""."""
    rows = np.flatnonzero(np.asarray(pc.binary_length(column).fill_null(0)))
    lines = pc.split_pattern(column.take(rows), "\n")
    parts = pc.split_pattern(lines.values, " ")
    return rows[np.asarray(lines.value_parent_indices())], *(pc.list_element(parts, at) for at in (0, 2))


def edits(said: Sequences, heard: Sequences) -> Edits:
    """Of each pair of texts, which together have at most a million distinct words."""
    found = list(map(Levenshtein.editops, *_as_texts(said, heard)))
    lengths = np.fromiter(map(len, found), np.int64, len(found))
    flat = list(chain.from_iterable(chain.from_iterable(each.as_list() for each in found)))
    kinds = np.fromiter(map(("replace", "insert", "delete").index, flat[::3]), np.int8)
    bounds, places = np.append(0, np.cumsum(lengths)), [np.array(flat[at::3], np.int64) for at in (1, 2)]
    sides = [
        np.where(kinds == lacks, -1, np.append(side.values, 0)[np.repeat(side.bounds[:-1], lengths) + place])
        for lacks, side, place in zip((1, 2), (said, heard), places, strict=True)
    ]
    return Edits(Sequences(sides[0], bounds), Sequences(sides[1], bounds), places[0])


def distances(said: Sequences, heard: Sequences) -> np.ndarray:
    return _distances(*_as_texts(said, heard))


def character_edits(references: pa.Array, answers: pa.Array) -> dict[str, np.ndarray]:
    errors = _distances(references.to_pylist(), answers.to_pylist())
    said, heard = (np.asarray(pc.utf8_length(texts)) for texts in (references, answers))
    return {"character_errors": errors, "characters": said, "answer_characters": heard}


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
