"""Small parquet files, read and written whole; and some rows of a large one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from avgrid import files


def open_file(path: str) -> pq.ParquetFile:
    # One read is faster than many small ones, on object storage above all.
    return from_bytes(files.read(path))


def from_bytes(data: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)


def rows_at(
    path: str, positions: Sequence[np.ndarray], columns: Sequence[str]
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Of a file of any size, a row group at a time: the rows of each rising list of positions, end to end.

    With each table come the bounds of the lists in it. Columns that the file lacks are left out.
    """
    with files.open_input(path) as file:
        table, start = pq.ParquetFile(file), 0
        columns = [name for name in table.schema_arrow.names if name in columns]
        for group in range(table.num_row_groups):
            end = start + table.metadata.row_group(group).num_rows
            parts = [
                some[slice(*np.searchsorted(some, [start, end]))] - np.int64(start) for some in positions
            ]
            if (bounds := np.cumsum([0, *map(len, parts)]))[-1]:
                found = table.read_row_group(group, columns, use_threads=False)
                yield found.take(np.concatenate(parts)).combine_chunks(), bounds
            start = end


def to_bytes(row_groups: Sequence[pa.Table]) -> bytes:
    sink = pa.BufferOutputStream()
    # Dictionaries and statistics would take longer than the rest, and nothing skips rows by them.
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(sink, row_groups[0].schema, write_page_checksum=True, **options) as writer:
        for table in row_groups:
            writer.write_table(table, row_group_size=max(1, len(table)))
    return bytes(sink.getvalue())


def from_rows(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    """A table of tuples. The schema is explicit, so that a column of nulls keeps its type."""
    if not rows:
        return schema.empty_table()
    columns = [
        pa.nulls(len(rows), field.type) if values[0] is None and values.count(None) == len(rows) else values
        for field, values in zip(schema, zip(*rows, strict=True), strict=True)
    ]
    return pa.table(columns, schema=schema)


def to_rows(table: pa.Table, names: Sequence[str]) -> list[tuple[Any, ...]]:
    """Tuples of the named columns. A column that an earlier release did not write is null."""
    filled = {name: table[name] for name in table.column_names if table[name].null_count < len(table)}
    columns = (filled[name].to_pylist() if name in filled else [None] * len(table) for name in names)
    return list(zip(*columns, strict=True))


def column(name: str, kind: pa.DataType, meaning: str, *, nullable: bool = True) -> pa.Field:
    """A field whose meaning goes into the file and into `schemas/`."""
    return pa.field(name, kind, nullable, {"description": meaning})
