"""A run's stored answers, in batches for the scorers."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from avgrid import files
from avgrid.runs import parquet
from avgrid.runs.folder import Block, RunFolder
from avgrid.runs.stitching import stitched
from avgrid.runs.store import Store

_SCORING = 3  # raised when the same answers would give other numbers
_BATCH_CELLS = 65_536
_ALWAYS = ("status", "answer", "error", "model_version")


def input_tables(folder: RunFolder) -> dict[str, pa.Table]:
    record = folder.record
    names = {"face": record.faces, "clip": record.clips, "sample": record.samples}
    return {kind: folder.table(name) for kind, name in names.items() if name}


def fingerprint(folder: RunFolder) -> str:
    """Changes when the plan does, and when an answer arrives or is damaged."""
    record = folder.record
    plan = [
        files.sha256(path) for name in record.parts() if files.exists(path := files.join(folder.path, name))
    ]
    return files.digest(
        [_SCORING, record.model_dump(mode="json", exclude={"tuning"}), plan, Store(folder.path).hashes()]
    )


def batches(folder: RunFolder, stage: str, stored: Sequence[str] = ()) -> Iterator[pa.Table]:
    """The manifest's columns, and each cell's answer so far. A hybrid's cells come as whole clips."""
    record = folder.stage(stage)
    if not (record.patches and record.upstream):
        return _stored(folder, stage, stored)
    items = input_tables(folder)
    kind = "sample" if "sample" in items else "clip"
    references = dict(parquet.to_rows(items[kind], (f"{kind}_id", "reference")))
    first = _stored(folder, record.upstream, [*stored, "segments"])
    return stitched(first, _stored(folder, stage, ()), references)


def _stored(folder: RunFolder, stage: str, stored: Sequence[str]) -> Iterator[pa.Table]:
    names = list(dict.fromkeys([*_ALWAYS, *stored]))
    batch: list[Block] = []
    cells = 0
    for block in folder.blocks(stage):
        batch.append(block)
        if (cells := cells + len(block.table)) >= _BATCH_CELLS:
            yield _table(batch, names)
            batch, cells = [], 0
    if batch:
        yield _table(batch, names)


def _table(blocks: list[Block], names: list[str]) -> pa.Table:
    table = pa.concat_tables(block.table for block in blocks).combine_chunks()
    stored = pa.concat_tables(block.stored.select(names) for block in blocks).combine_chunks()
    for name in names:
        table = table.append_column(
            name, stored[name].fill_null("pending") if name == "status" else stored[name]
        )
    return table
