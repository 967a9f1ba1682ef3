"""A stage's cells on disk: parquet parts, one row group a block, each named by its content."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from avgrid import files
from avgrid.runs import parquet
from avgrid.runs.parquet import column
from avgrid.study.cells.base import Cell

SCHEMA = pa.schema(
    [
        column(
            "key", pa.string(), "The cell's key. Null while a cascade or a judge waits for earlier answers."
        ),
        column("partition", pa.string(), "The folder under answers/ that holds its answer.", nullable=False),
        column("noise", pa.string(), "The noise condition's name. Blank for a judge.", nullable=False),
        column("video", pa.string(), "The video condition's name, or none.", nullable=False),
        column("face_id", pa.string(), "Null without video."),
        column("clip_id", pa.string(), "Null for a sample, and for a judge."),
        column("prompt", pa.string(), "What the model is asked, if it takes text."),
        column("sample_id", pa.string(), "Null for a clip."),
        column("repeat", pa.int32(), "Counts from 0.", nullable=False),
        column(
            "wording", pa.string(), "Its name under `prompts`. Only a stage with wordings has the column."
        ),
        column("start", pa.int64(), "Only in a hybrid: the first sample that is played, at 16 kHz."),
        column("end", pa.int64(), "Only in a hybrid: the first that is not. Null for the clip's end."),
    ]
)
TEXTS = pa.schema(
    [
        column("text", pa.list_(pa.string()), "Its pieces, between which a transcript goes.", nullable=False),
        column(
            "key", pa.string(), "The stage's share of the keys of the cells that send it.", nullable=False
        ),
    ]
)
TRIALS = pa.schema(
    [
        column("judged", pa.string(), "The stage whose responses are shown.", nullable=False),
        column("match", pa.int32(), "Shared by the trials of responses that may meet.", nullable=False),
        column("panel", pa.int32(), "Shared by the trials of one response from each group.", nullable=False),
        column("item", pa.string(), "The prompt that they answer.", nullable=False),
        column("question", pa.string(), "Its wording, as the judge reads it.", nullable=False),
        column("shown", pa.list_(pa.int32()), "Rows of that stage's manifest, in order.", nullable=False),
    ]
)
_PART_CELLS = 16_384  # a worker reads a whole part to get one block


class BlockPlace(NamedTuple):
    path: str
    row_group: int


def write_part(run: str, folder: str, row_groups: Sequence[pa.Table]) -> str:
    """Write a file that never changes, and return its name within the run folder.

    Only run.json says which files count, so a run killed while planning leaves the last plan whole.
    """
    data = parquet.to_bytes(row_groups)
    name = f"{folder}/{hashlib.sha256(data).hexdigest()[:32]}.parquet"
    files.write(files.join(run, name), data)
    return name


def write(run: str, blocks: Iterable[Sequence[Cell]]) -> list[str]:
    """Stream blocks to disk, holding one part in memory at a time."""
    names, part, cells = [], [], 0
    for block in blocks:
        part.append(as_table(block))
        cells += len(block)
        if cells >= _PART_CELLS:
            names.append(write_part(run, "manifest", part))
            part, cells = [], 0
    return [*names, write_part(run, "manifest", part)] if part else names


def read(run: str, names: Iterable[str]) -> Iterator[tuple[BlockPlace, pa.Table]]:
    for name in names:
        path = files.join(run, name)
        part = parquet.open_file(path)
        for index in range(part.num_row_groups):
            yield BlockPlace(path, index), part.read_row_group(index, use_threads=False)


_open_part = lru_cache(maxsize=1)(parquet.open_file)  # a part never changes, and its blocks come in turn


def read_block(place: BlockPlace) -> pa.Table:
    return _open_part(place.path).read_row_group(place.row_group, use_threads=False)


def as_table(block: Sequence[Cell]) -> pa.Table:
    table = parquet.from_rows(block, SCHEMA)
    unused = [] if block and block[0].wording else ["wording"]
    return table.drop_columns(unused if block and block[0].start is not None else [*unused, "start", "end"])


def cells(block: pa.Table) -> list[Cell]:
    return list(map(Cell._make, parquet.to_rows(block, Cell._fields)))
