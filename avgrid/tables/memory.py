"""A table that a program gives in place of a file. It reads as it would once saved as parquet."""

import hashlib
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from avgrid.errors import InputError, describe
from avgrid.tables.columnar import Batches, Columnar, in_batches
from avgrid.tables.values import EMBEDDED, as_text, holds_file

_FILE = pa.struct([("bytes", pa.large_binary()), ("path", pa.string())])
_MOST_NUMBERS = 1024  # in a cell. More are a recording's samples, or pixels


class MemoryTable(Columnar):
    def __init__(self, table: pa.Table, name: str) -> None:
        self._table, self.name, self.schema = table, name, table.schema

    @classmethod
    def of(cls, value: Any, name: str) -> "MemoryTable | None":
        """From pandas, Hugging Face, or whatever gives Arrow's stream. None if it is no table."""
        if isinstance(value, MemoryTable):
            return value
        if _is_a(value, "pandas", "DataFrame"):
            return cls(_of_frame(value), name)
        if _is_a(value, "datasets", "Dataset"):
            return cls(value.with_format("arrow")[:], name)
        if isinstance(value, type) or not hasattr(value, "__arrow_c_stream__"):
            return None
        try:
            return cls(value if isinstance(value, pa.Table) else pa.table(value), name)
        except (pa.ArrowException, ValueError, TypeError) as error:
            if "non-struct" in str(error):  # a single column
                return None
            raise InputError(f"{name} cannot be read ({describe(error)}). Give an Arrow table.") from error

    def batches(self, columns: Sequence[str] | None, first: int = 0) -> Batches:
        return in_batches(iter(self._table.to_batches()), columns, first)

    @cached_property
    def sha256(self) -> str:
        """Of the names and the text, whatever types and chunks hold them. Media count by their names."""
        hashers = [hashlib.sha256(json.dumps(name).encode()) for name in self.schema.names]
        for _, columns in self.texts():
            for hasher, values in zip(hashers, columns, strict=True):
                hasher.update(f"{json.dumps(values)[1:-1]}, ".encode())
        return hashlib.sha256(b"".join(hasher.digest() for hasher in hashers)).hexdigest()

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self._table):,} rows>"


def _is_a(value: Any, library: str, kind: str) -> bool:
    """Without importing the library."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _of_frame(frame: Any) -> pa.Table:
    """An index with a name is a column, unless it was also kept as one."""
    columns = [
        (name, frame.index.get_level_values(level).to_series())
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in list(frame.columns)
    ]
    columns += frame.items()
    names = ["_".join(filter(None, map(str, n))) if isinstance(n, tuple) else str(n) for n, _ in columns]
    return pa.Table.from_arrays([_of_series(series) for _, series in columns], names)


def _of_series(series: Any) -> pa.Array:
    if series.dtype.name == "category":
        codes = series.cat.codes.to_numpy()
        return _of_series(series.cat.categories.to_series().astype(object)).take(
            pa.array(codes, mask=codes < 0)
        )
    if series.dtype.kind != "O" or series.dtype.name in ("str", "string") or "[pyarrow]" in series.dtype.name:
        with suppress(pa.ArrowException, ValueError, TypeError):
            return pa.array(series, from_pandas=True)
    # Arrow would refuse paths and mixed types, and spell the intervals of `cut` as no file does.
    values = [None if blank else value for value, blank in zip(series, series.isna(), strict=True)]
    present = [value for value in values if value is not None]
    if any(isinstance(value, dict) and holds_file(value) for value in present):
        with suppress(pa.ArrowException):
            return pa.array(list(map(_as_file, values)), _FILE)
    if present and all(isinstance(value, bytes) for value in present):
        return pa.array(values, pa.large_binary())
    return pa.array([as_text(_plain(value)) for value in values], pa.large_string())


def _as_file(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return {"bytes": value.get("bytes"), "path": as_text(_plain(value.get("path")))}
    if isinstance(value, bytes):
        return {"bytes": value}
    return None if value is None else {"path": as_text(_plain(value))}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf" and value.size > _MOST_NUMBERS:
        return EMBEDDED
    if isinstance(value, np.ndarray | np.number | np.bool_):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
