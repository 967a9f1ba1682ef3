"""The one reader of users' tables. Every value stays text: `001` is an id and `NA` is a word."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from avgrid.errors import InputError, Problems, suggestion
from avgrid.tables.columnar import Columnar
from avgrid.tables.paths import PathFinder
from avgrid.tables.records import Reading, Record, readings, without_printed_media

_MOST_PROBLEMS = 20
_MOST_HELD = 200_000


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # as an editor or a spreadsheet shows it
    values: dict[str, str]  # trimmed; a blank is ""


@dataclass(frozen=True)
class Table:
    path: str
    columns: list[str]  # as `column_name` spells them
    rows: list[Row]
    notes: list[str] = field(default_factory=list)  # what was assumed or changed, for the user to see
    embedded: dict[str, str] = field(default_factory=dict)  # columns that hold media, and their own spelling

    def place(self, row: Row) -> str:
        return f"{self.path}, row {row.number}"

    def file(self, row: Row, column: str) -> str:
        """The full name of the file in a cell, which may have been written on another system."""
        if not row.values[column]:
            raise InputError(f"{column} is blank. Give the file's path.")
        if column in self.embedded:
            raise InputError(f"{column} holds the media themselves. Write them to files, and give the paths.")
        return self._finder.find(row.values[column])

    @cached_property
    def _finder(self) -> PathFinder:
        return PathFinder(self.path, self.notes)


def column_name(name: str) -> str:
    """`Skin Tone` and `skin-tone` as `skin_tone`. Headers and the names that users give meet in this form."""
    visible = "".join(c for c in unicodedata.normalize("NFC", name) if unicodedata.category(c) != "Cf")
    return re.sub(r"[\s-]+", "_", visible.strip().lower())


def open_table(path: str, required: Iterable[str]) -> Table:
    """A table with the required columns. They also tell its header from a title, and pick its sheet."""
    required = list(required)
    with stream_table(path, required) as (table, rows):
        require(table, required)
        table.rows.extend(rows)
    return table


def read_table(path: str | Columnar, expected: Iterable[str] = ()) -> Table:
    """As `open_table`, but the expected columns may be missing."""
    with stream_table(path, expected) as (table, rows):
        table.rows.extend(rows)
    return table


def require(table: Table, names: Iterable[str]) -> None:
    if missing := [name for name in names if column_name(name) not in table.columns]:
        found = ", ".join(table.columns)
        hints = {name: suggestion(column_name(name), table.columns) for name in missing}
        raise InputError(
            *(
                f"{table.path} has no column '{name}'. Its columns are: {found}."
                + (f" {hint}" if hint.endswith("?") else "")
                for name, hint in hints.items()
            )
        )


@contextmanager
def stream_table(path: str | Columnar, expected: Iterable[str] = ()) -> Iterator[tuple[Table, Iterator[Row]]]:
    """A table without its rows, and the rows one by one. Faults in them are raised after the last."""
    with stream_records(path, expected) as (table, names, records):
        yield table, _rows(names, records)


@contextmanager
def stream_records(
    path: str | Columnar, expected: Iterable[str]
) -> Iterator[tuple[Table, list[str], Iterator[Record]]]:
    """The same, with each row's values in the order of the names. A column without a name has a blank one."""
    table = Table(path.name if isinstance(path, Columnar) else path, [], [])
    # `FaceID` is `face_id` too, where that is expected.
    wanted = {name.replace("_", ""): name for name in map(column_name, expected)}
    with readings(path) as ways:
        reading, header = _choose(ways, wanted, table)
        names = [column_name(cell) for cell in header[1]]
        names = [
            name if (known := wanted.get(name.replace("_", ""), name)) in names else known for name in names
        ]
        Problems(
            f"{table.path}, row {header[0] or 1}: the column '{name}' appears {count} times, "
            "ignoring case and spaces. Rename or remove the others."
            for name, count in Counter(names).items()
            if name and count > 1
        ).raise_any()
        table.columns.extend(filter(None, names))
        table.embedded.update(
            (name, own) for name, own in zip(names, header[1], strict=True) if own in reading.embedded
        )
        while names and not names[-1]:
            names.pop()
        yield table, names, _fitting(table, without_printed_media(reading, header), header, len(names))


def _choose(ways: list[Reading], wanted: Collection[str], table: Table) -> tuple[Reading, Record]:
    """The separator or sheet, and the header: where most of the wanted names are, and then what fits best."""
    ways = [way for way in ways if way.head]
    if not ways:
        raise InputError(f"{table.path} has no rows. It needs a header and at least one row.")

    def merit(way: Reading) -> tuple[float, ...]:
        header = _header(way.head, wanted)
        if way.sheet is not None or not header[0]:
            return (_matches(header, wanted),)
        widths = [len(values) for number, values in way.head if number >= header[0]]
        fit = widths.count(len(header[1])) / len(widths)
        return _matches(header, wanted), len(header[1]) > 1, -header[0], fit, len(header[1])

    way = max(ways, key=merit)
    header = _header(way.head, wanted)
    if way.sheet is not None and len(ways) > 1:
        table.notes.append(f"{table.path} has several sheets. Only '{way.sheet}' was read.")
    if header is not way.head[0]:
        table.notes.append(f"{table.path}: the header is row {header[0]}. What is above it was skipped.")
    return way, header


def _matches(record: Record, wanted: Collection[str]) -> int:
    return len({column_name(cell[:200]).replace("_", "") for cell in record[1]}.intersection(wanted))


def _header(head: list[Record], wanted: Collection[str]) -> Record:
    best = max(head, key=lambda record: _matches(record, wanted))
    if _matches(best, wanted):
        return best
    # Titles fill fewer cells than a header does, and than most rows do.
    filled = [sum(map(bool, values)) for _, values in head]
    usual = sorted(filled)[len(filled) // 2]
    enough = max(min(usual, 2), usual // 2 + 1)
    return next(record for record, count in zip(head, filled, strict=True) if count >= enough)


def _rows(names: list[str], records: Iterator[Record]) -> Iterator[Row]:
    # Labels and references recur in most rows of a large table, and are then held once.
    # `sys.intern` would do, but Python 3.12 never frees its strings.
    held: dict[str, str] = {}
    for number, values in records:
        if len(held) > _MOST_HELD:
            held.clear()
        found = dict(zip(names, map(held.setdefault, values, values), strict=False))
        found.pop("", None)  # data frames write their index without a name
        yield Row(number, found)


def _fitting(table: Table, records: Iterator[Record], header: Record, width: int) -> Iterator[Record]:
    problems, faults, count, repeats = Problems(), 0, 0, 0
    for record in records:
        number, values = record
        if number <= header[0] or not any(values):
            continue
        if width > 1 and values == header[1]:
            repeats += 1
        elif len(values) == width or (len(values) > width and not any(values[width:])):
            count += 1
            yield record
        elif (faults := faults + 1) <= _MOST_PROBLEMS:
            problems.append(
                f"{table.path}, row {number}: the header has {width} columns, and this row {len(values)}. "
                "Give one value a column, blank or not, and quote any that holds the separator."
            )
    if faults > _MOST_PROBLEMS:
        problems.append(f"{table.path}: {faults - _MOST_PROBLEMS:,} more rows do not fit the header.")
    problems.raise_any()
    if not count:
        raise InputError(f"{table.path} has no rows. It needs a header and at least one row.")
    if repeats:
        table.notes.append(f"{table.path}: skipped {repeats:,} rows that repeat the header.")
