"""A run's stored answers, in batches for the scorers."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from avgrid import files
from avgrid.engine.folder import Block, RunFolder

_BATCH_CELLS = 65_536
_ALWAYS = ("status", "answer", "error", "model_version")


def input_tables(folder: RunFolder) -> dict[str, pa.Table]:
    record = folder.record
    names = {"face": record.faces, "clip": record.clips, "sample": record.samples}
    return {kind: folder.table(name) for kind, name in names.items() if name}


def fingerprint(folder: RunFolder) -> str:
    """Changes when the plan does, or an answer arrives. Parts never change, so their names are enough."""
    names = [files.join(folder.path, "answers")]
    for _ in ("stages", "partitions", "parts"):
        names = [files.join(up, name) for up in names if files.is_folder(up) for name in files.listing(up)]
    parts = [name.partition("?")[0].rpartition("/")[2] for name in names]
    return files.digest([folder.record.model_dump(mode="json", exclude={"tuning"}), parts])


def batches(folder: RunFolder, stage: str, stored: Sequence[pa.Field] = ()) -> Iterator[pa.Table]:
    """The manifest's columns, and each cell's answer so far."""
    names = list(dict.fromkeys([*_ALWAYS, *(field.name for field in stored)]))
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
