"""Tables of typed columns, in parquet or Arrow. Media within them are read only by who asks for them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import BinaryIO

import pyarrow as pa

from avgrid import files
from avgrid.errors import InputError, describe
from avgrid.tables.values import EMBEDDED, as_text, holds_file, holds_samples

Batches = Iterator[tuple[int, pa.RecordBatch]]  # each with the index of its first row

_BATCH_ROWS, _BATCH_BYTES = 4096, 8 << 20
_LONGEST_HASH = 64
_NO_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f]")


class Columnar(ABC):
    name: str  # for messages
    schema: pa.Schema

    @abstractmethod
    def batches(self, columns: Sequence[str] | None, first: int = 0) -> Batches:
        """From the row `first` or sooner. `audio.path` asks for at least that field of the column `audio`."""

    @cached_property
    def embedded(self) -> list[str]:
        """The columns that hold media, as opposed to text that is stored as bytes, or hashes."""
        return [
            field.name
            for field in self.schema
            if (self._are_files(field.name) if is_bytes(field.type) else _holds_media(field.type))
        ]

    def _are_files(self, column: str) -> bool:
        for _, batch in self.batches([column]):
            if values := [each.as_py() for each in islice(batch[0].drop_null(), 4)]:
                return any(len(value) > _LONGEST_HASH and _NO_TEXT.search(value) for value in values)
        return False

    def texts(self) -> Iterator[tuple[int, list[list[str]]]]:
        """Some rows at a time, by column, with the number of the first. Media read as their file's name."""
        fields, classes, wanted = list(self.schema), self._classes(), None
        named = {f.name for f in fields if f.name in self.embedded and "path" in field_names(f.type)}
        if self.embedded:
            wanted = [f.name for f in fields if f.name not in self.embedded] + [f"{n}.path" for n in named]
        for start, batch in self.batches(wanted):
            columns = []
            for place, field in enumerate(fields):
                name, first = field.name, start + 1
                if name in named:
                    columns.append(_file_names(batch[name]))
                elif name in self.embedded:
                    columns.append([EMBEDDED] * len(batch))
                else:
                    values = batch[name if wanted else place].to_pylist()
                    if is_bytes(field.type):
                        self._check_bytes(values, name, first)
                    if name in classes and pa.types.is_integer(field.type):
                        values = self._class_names(values, classes[name], name, first)
                    columns.append(list(map(as_text, values)))
            yield start + 1, columns

    def _classes(self) -> dict[str, list[str]]:
        """Hugging Face stores a `ClassLabel` as a number, and the names in the metadata."""
        try:
            features = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"]
            return {
                column: feature["names"]
                for column, feature in features.items()
                if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
            }
        except (TypeError, KeyError, ValueError, AttributeError):
            return {}

    def _class_names(
        self, codes: list[int | None], names: list[str], column: str, first: int
    ) -> list[str | None]:
        known: dict[int | None, str | None] = {None: None, -1: None}  # -1 is how it writes a blank
        known.update(enumerate(names))
        for number, code in enumerate(codes, first):
            if code not in known:
                raise InputError(
                    f"{self.name}, row {number}: {column} is {code}, and its ClassLabel has only "
                    f"{len(names)} names. Write the table again, with the labels as text."
                )
        return [known[code] for code in codes]

    def _check_bytes(self, values: list[bytes | None], column: str, first: int) -> None:
        """Some writers store text as bytes. Hashes are bytes too, and are no text."""
        if any(_NO_TEXT.search(value or b"") for value in values):
            return
        for number, value in enumerate(values, first):
            try:
                (value or b"").decode()
            except UnicodeDecodeError:
                raise InputError(
                    f"{self.name}, row {number}: the column '{column}' is not text in UTF-8. "
                    "Write it as strings."
                ) from None


class Parquet(Columnar):
    def __init__(self, file: BinaryIO, name: str) -> None:
        import pyarrow.parquet as pq

        self.name = name
        with _guarded(name, "a parquet file"):
            # By default a row group is read whole, and one can hold gigabytes of recordings.
            self._file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            self.schema = self._file.schema_arrow

    def batches(self, columns: Sequence[str] | None, first: int = 0) -> Batches:
        start = 0
        with _guarded(self.name, "a parquet file"):
            for index in range(self._file.num_row_groups):
                group = self._file.metadata.row_group(index)
                if start + group.num_rows <= first or not group.num_rows:
                    start += group.num_rows
                    continue
                size = _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
                # A dictionary hides the size of a file that many rows repeat.
                most = 64 if columns and len(columns) == 1 else _BATCH_ROWS
                size = max(1, min(most, size))
                for batch in self._file.iter_batches(size, [index], columns, use_threads=False):
                    yield start, batch
                    start += len(batch)


class ArrowFile(Columnar):
    """As `save_to_disk` of Hugging Face writes it, or Feather."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        with _guarded(name, "an Arrow file"):
            # Of a file that is mapped, only the columns that are used come into memory.
            self._file = file if files.is_uri(name) or files.suffix(name) == ".gz" else pa.memory_map(name)
            self.schema, _ = self._opened()

    def _opened(self) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        self._file.seek(0)
        has_index = self._file.read(6) == b"ARROW1"
        self._file.seek(0)
        if has_index:
            reader = pa.ipc.open_file(self._file)
            return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        reader = pa.ipc.open_stream(self._file)
        return reader.schema, iter(reader)

    def batches(self, columns: Sequence[str] | None, first: int = 0) -> Batches:
        with _guarded(self.name, "an Arrow file"):
            yield from in_batches(self._opened()[1], columns, first)


def in_batches(whole: Iterator[pa.RecordBatch], columns: Sequence[str] | None, first: int) -> Batches:
    """`Columnar.batches`, from batches that have every column."""
    start = 0
    for batch in whole:
        if columns is not None:
            batch = batch.select([n for n in batch.schema.names if n in columns or f"{n}.path" in columns])
        for offset in range(max(0, first - start), len(batch), _BATCH_ROWS):
            yield start + offset, batch.slice(offset, _BATCH_ROWS)
        start += len(batch)


@contextmanager
def _guarded(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{name} is not {kind} ({describe(error)}). Write it again.") from error


def is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind))


def field_names(kind: pa.DataType) -> list[str]:
    return [field.name for field in kind] if pa.types.is_struct(kind) else []


def _holds_media(kind: pa.DataType) -> bool:
    names, within = field_names(kind), (kind.field(place).type for place in range(kind.num_fields))
    return holds_file(names) or holds_samples(names) or any(is_bytes(t) or _holds_media(t) for t in within)


def _file_names(cells: pa.StructArray) -> list[str]:
    paths = zip(cells.is_valid().to_pylist(), cells.field("path").to_pylist(), strict=True)
    return [as_text(path) or EMBEDDED if is_there else "" for is_there, path in paths]
