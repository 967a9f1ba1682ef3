"""Writing a table row by row, so that it reads back as it was."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import BinaryIO

from avgrid import files, owned
from avgrid.errors import InputError
from avgrid.tables.paths import MEDIA

Entry = dict[str, str]  # a row of the table to be written, with its files under their full names
Rows = Iterator[list[str]]


def check_kind(path: str) -> None:
    if files.suffix(path) not in _WRITERS or files.is_folder(path):
        raise InputError(
            f"{path} cannot hold the table. Give a file name that ends in {', '.join(_WRITERS)}."
        )


def write_table(path: str, columns: Sequence[str], entries: Iterable[Entry]) -> None:
    """Files under the table's folder are named from there, so that the folder can be moved."""
    folder = "" if "?" in path else files.parent(path).rstrip("/") + ("/" if files.is_uri(path) else os.sep)
    media = [index for index, column in enumerate(columns) if column in MEDIA]

    def rows() -> Rows:
        for entry in entries:
            row = [entry[column] for column in columns]
            for index in media:
                row[index] = row[index].removeprefix(folder)
            yield row

    with owned.create(path) as file:
        write_rows(file, files.suffix(path), columns, rows())


def write_rows(file: BinaryIO, suffix: str, columns: Sequence[str], rows: Rows) -> None:
    _WRITERS[suffix](file, columns, rows)


def _delimited(separator: str, file: BinaryIO, columns: Sequence[str], rows: Rows) -> None:
    text = io.TextIOWrapper(file, "utf-8", errors="replace", newline="")
    try:
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        # Before Python 3.13 that one leaves a lone carriage return unquoted, where it would end the row.
        quoting = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerow(columns)
        for row in rows:
            # A spreadsheet would run such text as a formula. After a space it does not, and our reader trims.
            values = [f" {v}" if v and v[0] in "=+-@" else v for v in row]
            (quoting if "\r" in "".join(filter(None, row)) else writer).writerow(values)
    finally:
        text.detach()  # or it would close the file


def _json_lines(file: BinaryIO, columns: Sequence[str], rows: Rows) -> None:
    for row in rows:
        line = json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False)
        file.write(f"{line}\n".encode(errors="replace"))


def _parquet(file: BinaryIO, columns: Sequence[str], rows: Rows) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, pa.schema((column, pa.string()) for column in columns)) as writer:
        while batch := list(islice(rows, 50_000)):
            writer.write_table(pa.table(list(map(list, zip(*batch, strict=True))), schema=writer.schema))


_WRITERS: dict[str, Callable[[BinaryIO, Sequence[str], Rows], None]] = {
    ".csv": partial(_delimited, ","),
    ".tsv": partial(_delimited, "\t"),
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}
