"""Writing the corrected table. Only the references, the record of their review and media paths change."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from avgrid import files, owned
from avgrid.corrections.table import Reference, ReviewedTable
from avgrid.errors import InputError, Problems
from avgrid.study import reviewed
from avgrid.study.inputs.rows import media_columns
from avgrid.tables import json_rows, records
from avgrid.tables.read import Row, column_name
from avgrid.tables.write import write_rows
from avgrid.text import lines

Changes = Mapping[int, Mapping[str, str]]  # by a row's number: new values, by the table's own columns
_COLUMNAR = (".parquet", ".arrow")


def write(clips: ReviewedTable, references: Mapping[str, Reference], out: str) -> None:
    """`references` are the new ones, by clip. Where the format stays, so do the values' types."""
    problems, changes, naming = Problems(), {}, _paths_as_names(clips)
    for clip_id, row in clips.rows.items():
        with problems.at(clips.table.place(row)):
            changes[row.number] = _changes(clips, row, references.get(clip_id), files.parent(out))
    problems.raise_any()
    for number, own in changes.items():
        for name in naming.intersection(own):
            if not clips.settings.folder and own[name] != clips.own_values[number][name]:
                raise InputError(
                    f"the study's `columns` make the paths in {name} serve as ids or labels too, and those "
                    "would change in another folder. Write the new table beside the old one, or give the "
                    "study a `folder` and run it again first."
                )
            del own[name]
    added = [name for name in next(iter(changes.values())) if name not in clips.own_columns]
    spelled = _spellings(clips) | {name: name for name in added}
    suffix, given = files.suffix(out), {files.suffix(path) for path in clips.paths}
    keeps_types = suffix == ".parquet" and given <= {*_COLUMNAR} and _has_one_schema(clips)
    if clips.table.embedded and not keeps_types:
        raise InputError(
            f"{clips.table.path} holds media, which only parquet can keep. Give --out a name that ends in "
            ".parquet. If the table is several files, they must be unzipped and have one schema."
        )
    try:
        with owned.create_new(out) as file:
            if keeps_types:
                _write_parquet(file, clips, changes, spelled)
            elif suffix == ".jsonl" and given <= {".jsonl", ".json", ".ndjson"} and _is_one_way(clips):
                _write_json_lines(file, clips, changes, spelled)
            else:
                values = (clips.own_values[number] | dict(own) for number, own in changes.items())
                write_rows(file, suffix, [*spelled.values()], ([row[n] for n in spelled] for row in values))
    except OSError as error:
        raise InputError(f"{out} cannot be written ({error}). Give a place that you may write to.") from error


def _paths_as_names(clips: ReviewedTable) -> set[str]:
    """Its own columns of paths that are also read as something else, and so must keep their spelling."""
    media = media_columns(clips.kind)
    paths = {theirs for ours, theirs in clips.own_names.items() if ours in media}
    if clips.id_column in clips.own_columns and clips.id_column not in clips.own_names:
        return paths  # the ids are made from them, and their usual column is taken
    return paths & {theirs for ours, theirs in clips.own_names.items() if ours not in media}


def _changes(clips: ReviewedTable, row: Row, new: Reference | None, folder: str) -> dict[str, str]:
    reference = new or clips.reference(row)
    changes = {clips.own_names["text"]: reference.text}
    for name in media_columns(clips.kind):
        if row.values.get(name) and (row.number, name) not in clips.table.held:
            changes[clips.own_names[name]] = _path_from(folder, clips, row, name)
    # Ids that were made from paths would change with them.
    if clips.id_column not in (*clips.own_names, *clips.own_columns):
        changes[clips.id_column] = row.values[clips.id_column]
    record = (reference.status, str(reference.rounds or ""), reference.original, reference.votes)
    return changes | dict(zip(reviewed.COLUMNS, record, strict=True))


def _path_from(folder: str, clips: ReviewedTable, row: Row, column: str) -> str:
    written = row.values[column]
    if clips.table.folder(row) == folder or files.is_uri(written) or os.path.isabs(written):
        return written
    full = clips.table.file(row, column)
    # A full path is right whether or not the study keeps its `folder`.
    if clips.settings.folder or files.is_uri(full) or files.is_uri(folder):
        return full
    relative = os.path.relpath(full, folder)
    # `..` leads elsewhere from a folder that is reached through a symbolic link.
    return relative if files.resolved(files.join(folder, relative)) == files.resolved(full) else full


def _spellings(clips: ReviewedTable) -> dict[str, str]:
    """Each of its columns as the header spells it."""

    def bare(name: str) -> str:
        return column_name(name).replace("_", "")

    with records.readings(clips.table.shards[0].origin) as ways:
        for _, cells in (record for way in ways for record in way.head):
            found = {bare(cell): cell for cell in cells} | {column_name(cell): cell for cell in cells}
            if all(bare(name) in found for name in clips.own_columns):
                return {name: found.get(name) or found[bare(name)] for name in clips.own_columns}
    return {name: name for name in clips.own_columns}


def _has_one_schema(clips: ReviewedTable) -> bool:
    """With its metadata, which can hold the names of classes."""
    schemas = []
    for path in clips.paths:
        with records.open_columnar(path) as table:
            schemas.append(table.schema)
    described = {(schema.metadata or {}).get(b"huggingface") for schema in schemas}
    return len(described) == 1 and all(schema.equals(schemas[0]) for schema in schemas)


def _write_parquet(
    file: BinaryIO, clips: ReviewedTable, changes: Changes, spelled: Mapping[str, str]
) -> None:
    changed = list(dict.fromkeys(name for own in changes.values() for name in own))
    with ExitStack() as stack:
        writer = None
        for numbers, table in _batches(clips, changes):
            for name in changed:
                own = spelled[name]
                if name in clips.table.embedded:
                    column = _with_paths(table[own], [changes[number].get(name) for number in numbers])
                else:
                    texts = [
                        changes[n][name] if name in changes[n] else clips.own_values[n][name] for n in numbers
                    ]
                    column = pa.array(texts, pa.string())
                if own in table.column_names:
                    table = table.set_column(table.column_names.index(own), own, column)
                else:
                    table = table.append_column(own, column)
            writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table)


def _batches(clips: ReviewedTable, changes: Changes) -> Iterator[tuple[list[int], pa.Table]]:
    for shard in clips.table.shards:
        last = _last_number(clips, shard.before)
        with records.open_columnar(shard.origin) as source:
            for start, batch in source.batches(None):
                first = shard.before + start + 1
                own = [n for n in range(first, first + len(batch)) if n in changes and n <= last]
                if own:
                    table = pa.Table.from_batches([batch]).take([number - first for number in own])
                    yield own, table.replace_schema_metadata(source.schema.metadata)


def _last_number(clips: ReviewedTable, before: int) -> float:
    """Of a file's rows. Blank rows after it would have the numbers of the next file's first rows."""
    return min((shard.before for shard in clips.table.shards if shard.before > before), default=math.inf)


def _with_paths(cells: pa.ChunkedArray, paths: list[str | None]) -> pa.ChunkedArray | pa.Array:
    """Of a column of {bytes, path}, in which a row without bytes names a file."""
    if not any(paths):
        return cells
    pairs = zip(cells.to_pylist(), paths, strict=True)
    return pa.array([cell | {"path": path} if path else cell for cell, path in pairs], cells.type)


def _is_one_way(clips: ReviewedTable) -> bool:
    for path in clips.paths:
        with records.unzipped(path) as source:
            if len(json_rows.layouts(partial(lines, source, path), path)) != 1:
                return False
    return True


def _write_json_lines(
    file: BinaryIO, clips: ReviewedTable, changes: Changes, spelled: Mapping[str, str]
) -> None:
    for shard in clips.table.shards:
        last = _last_number(clips, shard.before)
        with records.unzipped(path := shard.table.path) as source:
            (objects,) = json_rows.layouts(partial(lines, source, path), path)
            for line, row in objects():
                if (number := shard.before + line) in changes and number <= last:
                    keys = {**spelled, **{column_name(key): key for key in row}}
                    new = row | {keys[name]: text for name, text in changes[number].items()}
                    file.write(f"{json.dumps(new, ensure_ascii=False)}\n".encode(errors="replace"))
