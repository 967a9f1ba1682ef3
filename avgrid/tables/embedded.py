"""Media that lie within a table, as sources like any file. They are cheap to read in the rows' order."""

import hashlib
from collections.abc import Generator
from dataclasses import dataclass, field

import pyarrow as pa

from avgrid import files
from avgrid.errors import InputError
from avgrid.tables.columnar import Columnar, field_names, is_bytes
from avgrid.tables.records import open_columnar


class Cursor:
    """Goes through the media of one column. It holds a few rows of one shard at a time."""

    def __init__(self) -> None:
        self._batches: Generator[tuple[int, pa.Array]] | None = None
        self.close()

    def close(self) -> None:
        if self._batches:
            self._batches.close()
        self._column: tuple[str | Columnar, str] | None = None
        self._batches, self._start, self._cells = None, 0, pa.nulls(0)

    def read(self, table: str | Columnar, column: str, index: int) -> bytes | None:
        if self._column != (table, column) or index < self._start:
            self.close()
            self._column, self._batches = (table, column), _batches(table, column, index)
        assert self._batches
        try:
            while index >= self._start + len(self._cells):
                self._start, self._cells = next(self._batches)
        except (InputError, StopIteration) as error:
            self.close()
            if isinstance(error, InputError):
                raise
            raise InputError(f"{table} changed after the run began. Run the study again.") from None
        data: bytes | None = self._cells[index - self._start].as_py()
        return data


def _batches(path: str | Columnar, column: str, first: int) -> Generator[tuple[int, pa.Array]]:
    with open_columnar(path) as table:
        if column not in table.schema.names:
            return
        kind = table.schema.field(column).type
        if not (is_bytes(kind) or "bytes" in field_names(kind)):
            raise InputError(
                f"{table.name}: the column '{column}' holds decoded samples or several files, and not one "
                "file a row as {bytes, path}. With Hugging Face's datasets, cast it to Audio, Image or Video."
            )
        for start, batch in table.batches([column], first):
            cells = batch[column]
            if not is_bytes(kind):
                cells = cells.flatten()[field_names(kind).index("bytes")]
            if not (is_bytes(cells.type) or cells.null_count == len(cells)):
                raise InputError(
                    f"{table.name}: the bytes of '{column}' are {cells.type}. Store them as binary."
                )
            yield start, cells


@dataclass(frozen=True)
class Embedded(files.Source):
    """Its `path` is only for messages. It stays in the process that read the table."""

    cursor: Cursor = field(compare=False)
    table: str | Columnar = field(compare=False)
    column: str = field(compare=False)
    index: int = field(compare=False)

    @classmethod
    def at(
        cls, cursor: Cursor, table: str | Columnar, column: str, index: int, name: str
    ) -> "Embedded | None":
        """None where the row has no bytes."""
        data = cursor.read(table, column, index)
        return (
            None
            if data is None
            else cls(name, hashlib.sha256(data).hexdigest(), cursor, table, column, index)
        )

    def read(self) -> bytes:
        data = self.cursor.read(self.table, self.column, self.index) or b""
        self._expect(hashlib.sha256(data).hexdigest())
        return data
