"""Each kind of table file as a stream of records of text, before anything is known to be a header."""

import csv
import gzip
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO

from avgrid import files
from avgrid.errors import InputError, describe
from avgrid.tables import json_rows
from avgrid.tables.columnar import ArrowFile, Columnar, Parquet
from avgrid.tables.values import EMBEDDED, as_text
from avgrid.text import lines as text_lines

Record = tuple[int, list[str]]  # a row's number, and its trimmed values
Lines = Callable[[], Iterator[str]]  # each call starts again at the top
HEAD_ROWS = 60  # in which a header is looked for

_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
# `{bytes, path}` or `{path, array}`, as a data frame prints it into a cell.
_PRINTED_MEDIA = re.compile(
    r"""\{\s*["'](bytes["']: (b["']|None,)|array["']:|path["']: [^,]*, ["']array["']:)"""
)
_PRINTED_PATH = re.compile(r"\{'bytes': None, 'path': '([^'\\]*)'\}")
_EXCEL_HINT = re.compile(r'"?sep=."?', re.IGNORECASE)
# The default refuses a value of 128 KiB, which a model that repeats itself can write.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


@dataclass(frozen=True)
class Reading:
    """One way to read a file: a sheet of a workbook, or text under one separator."""

    head: list[Record]
    records: Callable[[Record], Iterator[Record]]  # all of them, given the header
    sheet: str | None = None
    embedded: tuple[str, ...] = ()  # the columns that hold media, and read as their names


@contextmanager
def readings(path: str | Columnar) -> Iterator[list[Reading]]:
    """The ways to read a file, the likeliest first."""
    if isinstance(path, Columnar):
        yield _typed(path)
        return
    if (suffix := _suffix(path)) not in _KINDS and suffix not in _COLUMNAR:
        raise InputError(
            f"{path} is not a known kind of table. Save it as .csv, .tsv, .xlsx, .json, .jsonl or .parquet."
        )
    with unzipped(path) as file:
        yield _KINDS[suffix](file, path) if suffix in _KINDS else _typed(_COLUMNAR[suffix](file, path))


@contextmanager
def open_columnar(path: str | Columnar) -> Iterator[Columnar]:
    """A table of which `readings` has said that it holds media."""
    if isinstance(path, Columnar):
        yield path
        return
    with unzipped(path) as file:
        yield _COLUMNAR[_suffix(path)](file, path)


def _suffix(path: str) -> str:
    return files.suffix(files.base_name(path).lower().removesuffix(".gz"))


@contextmanager
def unzipped(path: str) -> Iterator[BinaryIO]:
    """All at once, since only its end tells whether a file is whole. A browser may have unpacked it."""
    with ExitStack() as stack:
        file = stack.enter_context(files.open_input(path))
        is_zipped = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        if is_zipped:
            try:
                zipped, file = gzip.GzipFile(fileobj=file), stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(zipped, file, 1 << 20)
                file.seek(0)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(
                    f"{path} is cut short or damaged ({describe(error)}). Copy or download it again."
                ) from error
            except OSError as error:
                raise InputError(
                    f"{path} cannot be unpacked ({describe(error)}). Set TMPDIR to a disk with room for it."
                ) from error
        yield file


def _head(records: Iterable[Record]) -> list[Record]:
    return list(islice((record for record in records if any(record[1])), HEAD_ROWS))


def _reading(records: Callable[[], Iterator[Record]], sheet: str | None = None) -> Reading:
    return Reading(_head(records()), lambda header: records(), sheet)


def _delimited(separators: str, file: BinaryIO, path: str) -> list[Reading]:
    lines = partial(text_lines, file, path)
    top = list(islice(lines(), 20 * HEAD_ROWS))
    if top and _EXCEL_HINT.match(top[0]):
        top[0] = "\n"
    found = []
    for separator in separators:
        if separator == "\t":
            head = _head(_split(top, unwrap=True))
            found.append(Reading(head, partial(_tab_separated, lines, path)))
        else:
            head = _head(_parsed(top, separator, path, strict=False))
            found.append(Reading(head, partial(_below, lines, separator, path)))
            # A quote that a title leaves open would swallow the header.
            apart = (_parsed([line], separator, path, first=n, strict=False) for n, line in enumerate(top, 1))
            found.append(Reading(_head(chain.from_iterable(apart)), found[-1].records))
    return found


def _below(lines: Lines, separator: str, path: str, header: Record) -> Iterator[Record]:
    """From the header on, because a title need not keep the rules of quoting."""
    return _parsed(islice(lines(), header[0] - 1, None), separator, path, first=header[0])


def _parsed(
    lines: Iterable[str], separator: str, path: str, *, first: int = 1, strict: bool = True
) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, strict=strict, skipinitialspace=True)
    number = first
    try:
        for values in reader:
            yield number, list(map(str.strip, values))
            number = first + reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{path}, row {number}: a quote is out of place or never closed ({error}). "
                "Wrap the whole value in quotes, and double each quote within it."
            ) from error


def _tab_separated(lines: Lines, path: str, header: Record) -> Iterator[Record]:
    """Common Voice leaves quotes unclosed, and CSV's rules would swallow the rows after one.

    So a line is a row, unless only those rules make the rows fit the header.
    """
    width, ragged, bare_quotes = len(header[1]), False, False
    for line in islice(lines(), header[0], None):
        ragged = ragged or (line.count("\t") + 1 != width and not line.isspace())
        if not bare_quotes and '"' in line:
            bare_quotes = any('"' in v and not _QUOTED.fullmatch(v.strip()) for v in line.split("\t"))
    if ragged and bare_quotes:
        try:
            if all(len(values) == width for _, values in _below(lines, "\t", path, header) if any(values)):
                return _below(lines, "\t", path, header)
        except InputError:
            pass
    return _split(lines(), unwrap=not bare_quotes)


def _split(lines: Iterable[str], *, unwrap: bool) -> Iterator[Record]:
    """Without `unwrap`, a sentence in quotes keeps them, unless doubled ones within show a CSV writer."""
    for number, line in enumerate(lines, 1):
        values = [value.strip() for value in line.split("\t")]
        if '"' in line:
            values = [
                v[1:-1].replace('""', '"').strip() if (unwrap or '""' in v) and _QUOTED.fullmatch(v) else v
                for v in values
            ]
        yield number, values


def _workbook(file: BinaryIO, path: str) -> list[Reading]:
    import openpyxl

    @contextmanager
    def guarded() -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it drops
                yield
        except Exception as error:
            raise InputError(
                f"{path} is not a workbook, or is damaged ({describe(error)}). Save it again as .xlsx."
            ) from error

    def records(sheet: Any) -> Iterator[Record]:
        sheet.reset_dimensions()  # some programs declare a wrong size, which would cut the rows short
        rows, width = enumerate(sheet.iter_rows(), 1), 0
        while True:
            with guarded():
                some = [(number, [_shown(cell) for cell in cells]) for number, cells in islice(rows, 256)]
            if not some:
                return
            for number, values in some:
                while values and not values[-1]:
                    values.pop()
                width = max(width, len(values))
                yield number, values + [""] * (width - len(values))

    with guarded():
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
    sheets.sort(key=lambda sheet: sheet.sheet_state != "visible")
    return [_reading(partial(records, sheet), sheet.title) for sheet in sheets]


def _shown(cell: Any) -> str:
    """A spreadsheet stores the id 001 as 1, with the format 000."""
    text = as_text(cell.value)
    if cell.data_type == "n" and text.isdigit() and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))
    return text


def _json(file: BinaryIO, path: str) -> list[Reading]:
    def reading(objects: json_rows.Objects) -> list[Reading]:
        columns = list(dict.fromkeys(name for _, found in objects() for name in found))
        return _named(
            columns, lambda: ((n, [as_text(found.get(name)) for name in columns]) for n, found in objects())
        )

    return [way for each in json_rows.layouts(partial(text_lines, file, path), path) for way in reading(each)]


def _typed(table: Columnar) -> list[Reading]:
    def records() -> Iterator[Record]:
        for first, columns in table.texts():
            yield from enumerate(map(list, zip(*columns, strict=True)), first)

    return _named(table.schema.names, records, tuple(table.embedded))


def _named(
    columns: list[str], records: Callable[[], Iterator[Record]], embedded: tuple[str, ...] = ()
) -> list[Reading]:
    """A file that names its columns has no header to look for."""
    return [Reading([(0, columns)] if columns else [], lambda header: records(), embedded=embedded)]


def without_printed_media(reading: Reading, header: Record) -> Iterator[Record]:
    """The records, with a word in place of media that were printed as text."""
    places = {at for _, row in reading.head for at, value in enumerate(row) if _PRINTED_MEDIA.match(value)}

    def shortened(record: Record) -> Record:
        values = record[1]
        for at in (at for at in places if at < len(values) and _PRINTED_MEDIA.match(values[at])):
            values[at] = path[1] if (path := _PRINTED_PATH.fullmatch(values[at])) else EMBEDDED
        return record

    return map(shortened, reading.records(header)) if places else reading.records(header)


_KINDS: dict[str, Callable[[BinaryIO, str], list[Reading]]] = {
    ".csv": partial(_delimited, ",;\t|"),
    ".tsv": partial(_delimited, "\t,;|"),
    ".txt": partial(_delimited, "\t,;|"),
    ".xlsx": _workbook,
    ".json": _json,
    ".jsonl": _json,
    ".ndjson": _json,
}
_COLUMNAR: dict[str, Callable[[BinaryIO, str], Columnar]] = {".parquet": Parquet, ".arrow": ArrowFile}
