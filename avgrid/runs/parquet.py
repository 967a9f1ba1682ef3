"""Small parquet files, read and written whole."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from avgrid import files


def open_file(path: str) -> pq.ParquetFile:
    # One read is faster than many small ones, on object storage above all.
    return from_bytes(files.read(path))


def from_bytes(data: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)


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
