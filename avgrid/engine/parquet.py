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
    with pq.ParquetWriter(sink, row_groups[0].schema, compression="zstd", write_page_checksum=True) as writer:
        for table in row_groups:
            writer.write_table(table, row_group_size=max(1, len(table)))
    return bytes(sink.getvalue())


def from_rows(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    """A table of tuples. The schema is explicit, so that a column of nulls keeps its type."""
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def to_rows(table: pa.Table, names: Sequence[str]) -> list[tuple[Any, ...]]:
    """Tuples of the named columns. A column that an earlier release did not write is null."""
    filled = {name: table[name] for name in table.column_names if table[name].null_count < len(table)}
    columns = (filled[name].to_pylist() if name in filled else [None] * len(table) for name in names)
    return list(zip(*columns, strict=True))


def column(name: str, kind: pa.DataType, meaning: str, *, nullable: bool = True) -> pa.Field:
    """A field whose meaning goes into the file and into `schemas/`."""
    return pa.field(name, kind, nullable, {"description": meaning})
