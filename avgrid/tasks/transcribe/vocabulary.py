"""Many texts as sequences of numbered words, so that each distinct word is worked on once."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Splitter = Callable[[str], list[str]]


class Sequences(NamedTuple):
    """Lists of numbers, end to end. List i is `values[bounds[i] : bounds[i + 1]]`."""

    values: np.ndarray
    bounds: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    def take(self, lists: np.ndarray) -> "Sequences":
        lengths = self.bounds[lists + 1] - self.bounds[lists]
        bounds = np.concatenate([[0], np.cumsum(lengths)])
        places = np.arange(bounds[-1]) + np.repeat(self.bounds[lists] - bounds[:-1], lengths)
        return Sequences(self.values[places], bounds)

    def halves(self) -> "tuple[Sequences, Sequences]":
        middle = len(self.bounds) // 2
        cut = self.bounds[middle]
        return Sequences(self.values[:cut], self.bounds[: middle + 1]), Sequences(
            self.values[cut:], self.bounds[middle:] - cut
        )

    def replaced(self, lists: "Sequences") -> "Sequences":
        """With each number replaced by the list of that number."""
        parts = lists.take(self.values)
        return Sequences(parts.values, parts.bounds[self.bounds])

    def where(self, kept: np.ndarray) -> "Sequences":
        """With only those of `values` that are marked."""
        places = np.flatnonzero(kept)
        return Sequences(self.values[places], np.searchsorted(places, self.bounds))

    def with_lists(self, places: np.ndarray, lists: "Sequences") -> "Sequences":
        """With `lists` in place of those at `places`."""
        order = np.arange(len(self.bounds) - 1)
        order[places] = len(order) + np.arange(len(places))
        values = np.append(self.values, lists.values)
        return Sequences(values, np.append(self.bounds, len(self.values) + lists.bounds[1:])).take(order)

    def sums(self, amounts: np.ndarray) -> np.ndarray:
        """Of `amounts`, which has one for each of `values`, within each list."""
        return np.diff(np.concatenate([[0], np.cumsum(amounts)])[self.bounds])

    def joined(self, words: pa.Array, between: str | pa.Array = " ") -> pa.Array:
        """Each list as a text."""
        return pc.binary_join(pa.ListArray.from_arrays(self.bounds, words.take(self.values)), between)


class Vocabulary:
    """Numbers words as they come, and remembers what any function has made of each."""

    def __init__(self) -> None:
        self.words = pa.array([], pa.string())
        self._measures: dict[Callable[[str], int], np.ndarray] = {}
        self._splits: dict[Splitter, Sequences] = {}

    def number(self, words: pa.Array) -> np.ndarray:
        known = len(self.words)
        coded = pa.concat_arrays([self.words, words]).dictionary_encode()  # in the order of first appearance
        self.words = coded.dictionary
        return np.asarray(coded.indices)[known:]

    def numbered(self, lists: pa.ListArray) -> Sequences:
        return Sequences(self.number(lists.values), np.asarray(lists.offsets, dtype=np.int64))

    def cut(self, texts: pa.Array) -> Sequences:
        """At each space, and at no other blank. Joined by spaces, the words are the texts again."""
        return self.numbered(pc.split_pattern(texts, " "))

    def measured(self, measure: Callable[[str], int]) -> np.ndarray:
        """`measure` of each word."""
        known = self._measures.get(measure, np.empty(0, np.int32))
        new = np.fromiter(map(measure, self.words[len(known) :].to_pylist()), np.int32)
        self._measures[measure] = np.concatenate([known, new])
        return self._measures[measure]

    def split(self, splitter: Splitter, tokens: Self) -> Sequences:
        """What `splitter` makes of each word, as numbers of the vocabulary `tokens`."""
        values, bounds = self._splits.get(splitter, (np.empty(0, np.int32), np.zeros(1, np.int64)))
        lists = map(splitter, self.words[len(bounds) - 1 :].to_pylist())
        new = tokens.numbered(pa.array(lists, pa.list_(pa.string())))
        self._splits[splitter] = Sequences(
            np.append(values, new.values), np.append(bounds, bounds[-1] + new.bounds[1:])
        )
        return self._splits[splitter]
