"""The one reader of users' tables. Every value stays text: `001` is an id and `NA` is a word."""

import codecs
import csv
import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from avgrid import files
from avgrid.errors import InputError, Problems, describe

Records = Iterator[tuple[int, Sequence[Any]]]  # each record with its row number, the header first


@dataclass(frozen=True)
class Row:
    number: int  # as an editor or a spreadsheet shows it
    values: dict[str, str]  # trimmed; a blank is ""


@dataclass(frozen=True)
class Table:
    path: str
    columns: list[str]
    rows: list[Row]

    def place(self, row: Row) -> str:
        return f"{self.path}, row {row.number}"


def decode_text(data: bytes, path: str) -> str:
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None


def read_table(path: str) -> Table:
    readers = {".csv": _csv, ".tsv": _tsv, ".xlsx": _xlsx, ".jsonl": _json_lines, ".parquet": _parquet}
    if files.suffix(path) not in readers:
        raise InputError(f"{path} is not a known kind of table. Its name must end in {', '.join(readers)}.")
    records = [
        (number, texts)
        for number, values in readers[files.suffix(path)](files.read(path), path)
        if any(texts := [_text(value) for value in values])
    ]
    if len(records) < 2:
        raise InputError(f"{path} has no rows. It needs a header and at least one row.")
    (header_row, header), *body = records
    problems = Problems(
        f"{path}, row {header_row}: the column '{name}' appears {count} times. Rename or remove the others."
        for name, count in Counter(header).items()
        if name and count > 1
    )
    rows = []
    for number, values in body:
        if any(values[len(header) :]) or len(values) < len(header):
            problems.append(
                f"{path}, row {number}: {len(values)} values under {len(header)} columns. "
                "Give one value a column, and quote any that holds the separator."
            )
        rows.append(Row(number, {name: value for name, value in zip(header, values, strict=False) if name}))
    problems.raise_any()
    return Table(path, [name for name in header if name], rows)


def _text(value: Any) -> str:
    if value is None or value != value:  # NaN is how data frames write a blank
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, default=str) if isinstance(value, list | dict) else str(value).strip()


def _csv(data: bytes, path: str) -> Records:
    reader = csv.reader(io.StringIO(decode_text(data, path), newline=""), strict=True, skipinitialspace=True)
    start = 1
    try:
        for values in reader:
            yield start, values
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {start}: {error}. Wrap the value in quotes, and double each quote within it."
        ) from error


def _tsv(data: bytes, path: str) -> Records:
    # Common Voice leaves quotes unclosed, and CSV rules would swallow the rows after one.
    for number, line in enumerate(io.StringIO(decode_text(data, path), newline=None), 1):
        yield number, [_unquoted(value) for value in line.rstrip("\n").split("\t")]


def _unquoted(value: str) -> str:
    inner = value[1:-1]
    wrapped = len(value) > 1 and value[0] == value[-1] == '"' and '"' not in inner.replace('""', "")
    return inner.replace('""', '"') if wrapped else value


def _xlsx(data: bytes, path: str) -> Records:
    import openpyxl

    try:
        sheet = openpyxl.load_workbook(io.BytesIO(data), data_only=True).worksheets[0]
    except Exception as error:
        raise InputError(f"{path} is not a workbook ({describe(error)}). Save it again as .xlsx.") from error
    return enumerate(sheet.iter_rows(min_row=1, values_only=True), 1)


def _json_lines(data: bytes, path: str) -> Records:
    objects = {}
    for number, line in enumerate(decode_text(data, path).split("\n"), 1):
        try:
            if line.strip():
                objects[number] = {**json.loads(line)}
        except (ValueError, TypeError) as error:
            raise InputError(
                f"{path}, row {number}: this is not a JSON object. Put one on each line."
            ) from error
    columns = list(dict.fromkeys(name for found in objects.values() for name in found))
    yield 1, columns
    yield from ((number, [found.get(name) for name in columns]) for number, found in objects.items())


def _parquet(data: bytes, path: str) -> Records:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a parquet file ({describe(error)}). Write it again.") from error
    yield 0, table.column_names
    yield from enumerate(zip(*(column.to_pylist() for column in table.columns), strict=True), 1)
