"""The word errors that were scored, and the words that were to be said, read back from cells.parquet."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.analysis.scores import Scores
from avgrid.runs import parquet
from avgrid.tasks.transcribe import wer
from avgrid.tasks.transcribe.vocabulary import Sequences


class Errors(NamedTuple):
    """Of one row. The arrays have an entry for each error."""

    words: pa.Array  # in order, so that ties do not go by the order of cells. The first is ""
    cell: np.ndarray  # among the scored ones
    said: np.ndarray  # a place in `words`
    heard: np.ndarray


def scored_positions(rows: Sequence[Scores]) -> list[np.ndarray]:
    return [row.position[row.scored] for row in rows]


def read(path: str, rows: Sequence[Scores]) -> Iterator[Errors]:
    parts: list[list[tuple[np.ndarray, pa.DictionaryArray]]] = [[] for _ in rows]
    for at, start, column in _by_row(path, rows, "edits"):
        cells, said, heard = wer.read_edits(column)
        parts[at].append(
            ((start + cells).astype(np.int32), pa.concat_arrays([said, heard]).dictionary_encode())
        )
    while parts:
        yield _joined(parts.pop(0))


def _joined(parts: list[tuple[np.ndarray, pa.DictionaryArray]]) -> Errors:
    words = pc.unique(pa.chunked_array([pa.array([""]), *(coded.dictionary for _, coded in parts)])).sort()
    sides = [
        np.asarray(pc.index_in(coded.dictionary, words).take(coded.indices)).reshape(2, -1)
        for _, coded in parts
    ]
    return Errors(words, np.concatenate([cells for cells, _ in parts]), *np.hstack(sides))


def occurrences(path: str, rows: Sequence[Scores], words: pa.Array) -> Iterator[tuple[int, slice, Sequences]]:
    """Piece by piece: a place in `rows`, some of its scored cells, and the `words` in their references."""
    for at, start, column in _by_row(path, rows, "scored_reference"):
        coded = column.dictionary_encode()
        split = pc.split_pattern(coded.dictionary, " ")
        found = Sequences(
            np.asarray(pc.index_in(split.values, words).fill_null(-1)), np.asarray(split.offsets)
        )
        yield (
            at,
            slice(start, start + len(column)),
            found.where(found.values >= 0).take(np.asarray(coded.indices)),
        )


def _by_row(path: str, rows: Sequence[Scores], name: str) -> Iterator[tuple[int, int, pa.Array]]:
    starts = np.zeros(len(rows), dtype=int)
    for batch, bounds in parquet.rows_at(path, scored_positions(rows), [name]):
        for at in np.flatnonzero(np.diff(bounds)).tolist():
            yield at, int(starts[at]), batch[name].chunk(0)[bounds[at] : bounds[at + 1]]
        starts += np.diff(bounds)
