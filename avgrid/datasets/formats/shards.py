"""The parquet and Arrow files of a Hugging Face data set, with embedded sound and class labels."""

import io
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from avgrid import files
from avgrid.datasets.formats.tabular import Record, flat
from avgrid.errors import InputError, describe
from avgrid.tables.columnar import field_names
from avgrid.tables.read import column_name

SUFFIXES = (".parquet", ".arrow")
_BATCH_ROWS = 64  # each may hold a long recording


def _batches(path: str) -> Iterator[pa.RecordBatch]:
    with files.open_input(path) as file:
        start = file.read(24)
        file.seek(0)
        if start.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} only points to its content. Fetch that with `git lfs pull`.")
        try:
            if start.startswith(b"PAR1"):
                table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                for group in range(table.num_row_groups):
                    yield from table.iter_batches(_BATCH_ROWS, [group], use_threads=False)
            elif start.startswith(b"ARROW1"):
                reader = pa.ipc.open_file(file)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from pa.ipc.open_stream(file)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise InputError(f"{path} is damaged ({describe(error)}). Copy or download it again.") from error


def _features(schema: pa.Schema) -> dict[str, Any]:
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (LookupError, TypeError, ValueError):
        return {}


def _holds_media(kind: pa.DataType) -> bool:
    is_binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return is_binary or "bytes" in field_names(kind) or {"array", "sampling_rate"} <= set(field_names(kind))


def _is_bulky(kind: pa.DataType) -> bool:
    """Media, and lists such as samples or features, which are never turned into Python's values."""
    return _holds_media(kind) or (hasattr(kind, "value_type") and not pa.types.is_dictionary(kind))


def _sound_column(schema: pa.Schema, wanted: str | None, path: str) -> str | None:
    """The one that holds recordings rather than their paths, if any does."""
    features = _features(schema)
    kinds = {name: feature.get("_type") for name, feature in features.items() if isinstance(feature, dict)}
    found = {
        column_name(field.name): field.name
        for field in schema
        if _holds_media(field.type) and kinds.get(field.name) not in ("Image", "Pdf")
    }
    if wanted:
        return found.get(wanted)
    sure = [
        name for name in found.values() if kinds.get(name) == "Audio" or field_names(schema.field(name).type)
    ]
    if len(sure) > 1 and "audio" not in found:
        raise InputError(f"{path} has recordings in {' and '.join(sure)}. Name one with --column audio=NAME.")
    return found.get("audio") or next(iter(sure), None) or found.get("audio_bytes") or found.get("wav")


def _labelled(value: Any, feature: Any) -> Any:
    """A `ClassLabel` is stored as a number, which is −1 for none."""
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and isinstance(value, int):
        names = feature.get("names") or ()
        return None if value < 0 else names[value] if value < len(names) else value
    if isinstance(feature, dict) and isinstance(value, dict):
        return {name: _labelled(inner, feature.get(name)) for name, inner in value.items()}
    return value


def _content(column: pa.Array) -> pa.Array:
    if not (fields := field_names(column.type)):
        return column
    return column.flatten()[column.type.get_field_index("bytes" if "bytes" in fields else "array")]


class Shards:
    """`column` is the one with the recordings, if the user names it or once a file has shown it."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        self.column = columns.get("audio")

    def records(self, path: str) -> Iterator[Record]:
        number = 0
        for batch in _batches(path):
            sound, features = _sound_column(batch.schema, self.column, path), _features(batch.schema)
            bulky = {field.name: b"" for field in batch.schema if _is_bulky(field.type)}
            rows = batch.drop_columns(list(bulky)).to_pylist()
            paths, held = [None] * len(batch), [False] * len(batch)
            if sound:
                self.column, column = column_name(sound), batch[sound]
                held = _content(column).is_valid().to_pylist()
                if "path" in field_names(column.type):
                    paths = column.flatten()[column.type.get_field_index("path")].to_pylist()
            for row, name, is_held in zip(rows, paths, held, strict=True):
                values = _labelled(row, features) | bulky | ({sound: name} if sound else {})
                number += 1
                yield Record(path, number, flat(values, f"{path}, row {number}"), is_held)

    def sounds(self, path: str, rows: Collection[int]) -> Iterator[tuple[int, bytes]]:
        first, last = 0, max(rows)
        for batch in _batches(path):
            column = batch[_sound_column(batch.schema, self.column, path)]
            for row in range(first, first + len(batch)):
                if row in rows:
                    yield row, _file(column[row - first], f"{path}, row {row + 1}")
            if (first := first + len(batch)) > last:
                return


def _file(value: pa.Scalar, place: str) -> bytes:
    if "array" not in (fields := field_names(value.type)) or "bytes" in fields:
        return bytes((value["bytes"] if fields else value).as_py())
    from scipy.io import wavfile  # libsndfile would write the time into a file of floats

    samples, rate_hz = value["array"].values.to_numpy(zero_copy_only=False), value["sampling_rate"].as_py()
    if (samples.dtype.kind != "f" and samples.dtype != np.int16) or not rate_hz:
        raise InputError(f"{place}: its array is no mono sound with a rate. Cast the column to `Audio`.")
    wavfile.write(
        file := io.BytesIO(),
        int(rate_hz),
        samples.astype(np.float32) if samples.dtype.kind == "f" else samples,
    )
    return file.getvalue()
