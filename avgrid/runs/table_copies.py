"""Tables that a study was given in memory, kept as text so that its stimuli can be made again."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from avgrid import files
from avgrid.errors import InputError
from avgrid.runs import manifest
from avgrid.runs.record import Record
from avgrid.study.design import Design
from avgrid.study.table_keys import KEYS
from avgrid.tables.embedded import Embedded
from avgrid.tables.memory import MemoryTable
from avgrid.tables.read import column_name


def write(run: str, design: Design) -> dict[str, str]:
    """Each copy's name, by the study's key. A table that holds media has none: a run folder keeps none."""
    materials, copies = design.materials, {}
    for kind, settings in design.study.tables().items():
        sources: Iterable[files.Source] = (
            file for item in materials.items.values() for file in item.media.values()
        )
        if kind == "face":
            sources = (face.image for face in materials.faces.values())
        if isinstance(table := settings.file, MemoryTable) and not any(
            isinstance(s, Embedded) for s in sources
        ):
            left_out = settings.columns.keys() - settings.columns.values()
            copies[KEYS[kind]] = manifest.write_part(run, "inputs", _as_text(table, left_out))
    return copies


def _as_text(table: MemoryTable, left_out: set[str]) -> list[pa.Table]:
    names, parts = table.schema.names, []
    for _, columns in table.texts():
        kept = (
            [""] * len(c) if column_name(n) in left_out else c for n, c in zip(names, columns, strict=True)
        )
        parts.append(pa.Table.from_arrays([pa.array(column, pa.string()) for column in kept], names))
    return parts


def in_their_place(run: str, record: Record) -> dict[str, Any]:
    """The keys of a record's study that were given in memory, with their copies as files."""
    found = {}
    for key in KEYS.values():
        if isinstance(given := record.study.get(key), dict) and isinstance(given["file"], dict):
            if key not in record.table_copies:
                raise InputError(
                    f"The {key} of {run} were media in memory, which a run folder does not keep. Save that "
                    "table as parquet, and run the study with the file: no answer is asked again."
                )
            found[key] = given | {"file": files.join(run, record.table_copies[key])}
    return found
