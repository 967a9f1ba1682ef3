"""A table of millions of rows, held by column: text in Arrow, and labels as numbers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import itemgetter

import numpy as np
import pyarrow as pa

from avgrid.tables.records import Record

_CHUNK_ROWS = 8192


def read_columns(
    names: Sequence[str], records: Iterator[Record], wanted: Collection[str]
) -> tuple[np.ndarray, dict[str, pa.ChunkedArray]]:
    """Each row's number, and the wanted columns."""
    numbers, chunks = [], {name: list[pa.Array]() for name in wanted}
    while some := list(islice(records, _CHUNK_ROWS)):
        numbers.append(np.fromiter(map(itemgetter(0), some), np.int64))
        rows = list(map(itemgetter(1), some))
        for name, parts in chunks.items():
            built = pa.array(list(map(itemgetter(names.index(name)), rows)), pa.string())
            parts.append(pa.concat_arrays([built]))  # a copy, without the room that building it took
    return np.concatenate(numbers), {name: pa.chunked_array(parts) for name, parts in chunks.items()}


@dataclass(frozen=True)
class Column:
    values: list[str]
    codes: np.ndarray  # each row's place in `values`

    @classmethod
    def of(cls, texts: pa.ChunkedArray) -> "Column":
        """The values are distinct, and in the order of their first rows."""
        coded = texts.dictionary_encode().combine_chunks()
        return cls(coded.dictionary.to_pylist(), np.asarray(coded.indices))

    @cached_property
    def blank(self) -> np.ndarray:
        return self.equal("")

    def equal(self, text: str) -> np.ndarray:
        return (np.array(self.values, dtype=object) == text)[self.codes]

    def take(self, rows: np.ndarray) -> "Column":
        return Column(self.values, self.codes[rows])

    def respelled(self, changes: Mapping[str, str]) -> "Column":
        new = Column.of(pa.chunked_array([[changes.get(value, value) for value in self.values]]))
        return new.take(self.codes)

    def array(self) -> np.ndarray:
        """Rows with one value share one string."""
        return np.array(self.values, dtype=object)[self.codes]

    def arrow(self) -> pa.Array:
        return pa.array(self.values, pa.string()).take(self.codes)


def combined(*codes: np.ndarray) -> np.ndarray:
    """A number for each distinct combination of codes, counting in the order of their first rows."""
    found = np.zeros(len(codes[0]), dtype=np.int32)
    for each in codes:
        found = np.asarray(pa.array(found.astype(np.int64) << 32 | each).dictionary_encode().indices)
    return found


def firsts(numbers: np.ndarray) -> np.ndarray:
    """The first row of each of `combined`'s numbers."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))


def turns(numbers: np.ndarray) -> np.ndarray:
    """How many earlier rows have each row's number."""
    counts, found = np.bincount(numbers), np.empty_like(numbers)
    found[np.argsort(numbers, kind="stable")] = np.arange(len(numbers)) - np.repeat(
        np.cumsum(counts) - counts, counts
    )
    return found
