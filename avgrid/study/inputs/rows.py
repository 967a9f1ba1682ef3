"""What the tables of faces, clips and samples have in common."""

from collections.abc import Iterator, Mapping

from avgrid import files
from avgrid.errors import Problems
from avgrid.models.base import grouped
from avgrid.study import reviewed
from avgrid.tables import spans
from avgrid.tables.labels import merge_labels
from avgrid.tables.paths import MEDIA
from avgrid.tables.read import Row, Table
from avgrid.tables.time_columns import find_pair

# Each by the kind of table.
NEEDED: dict[str, list[str]] = {"face": ["image"], "clip": ["audio", "text"], "sample": []}
PERSON = {"clip": "speaker", "sample": "subject"}
_OPTIONAL = {
    "face": ["box", "landmarks"],
    "clip": [*reviewed.COLUMNS],
    "sample": ["text", *MEDIA, *(name for names in spans.TIMES for name in names), *reviewed.COLUMNS],
}
# These attributes keep their spelling: `aB` and `Ab` can be two people.
_NOT_LABELS = {
    "face": ["speaker", "item"],
    "clip": ["speaker", "item", "start_s", "end_s"],
    "sample": ["subject", "item"],
}


def _no_attributes(kind: str) -> list[str]:
    return [f"{kind}_id", *NEEDED[kind], *_OPTIONAL[kind]]


def own_columns(kind: str) -> list[str]:
    """Those that mean something to avgrid."""
    return _no_attributes(kind) + _NOT_LABELS[kind]


def media_columns(kind: str) -> list[str]:
    return [name for name in MEDIA if name in _no_attributes(kind)]


def attribute_columns(table: Table, kind: str) -> dict[str, str]:
    """Each attribute's full name and its column."""
    return {f"{kind}.{name}": name for name in table.columns if name not in _no_attributes(kind)}


def merge_spellings(table: Table, kind: str) -> None:
    columns = attribute_columns(table, kind).values()
    # A spreadsheet's error is a blank label, but a blank time would be the file's start or end.
    times = pair[:2] if kind != "face" and (pair := find_pair(table)) else ()
    merge_labels(table, (name for name in columns if name not in (*_NOT_LABELS[kind], *times)))


def identified(table: Table, column: str, problems: Problems) -> Iterator[tuple[str, Row]]:
    first_rows: dict[str, Row] = {}
    for row in table.rows:
        name = row.values[column]
        if not name:
            problems.append(f"{table.place(row)}: {column} is blank. Give every row its own id.")
        elif (first := first_rows.setdefault(name, row)) is not row:
            where = table.place(first).removeprefix(table.place(row).rpartition("row ")[0])
            problems.append(
                f"{table.place(row)}: duplicate {column} '{name}', as in {where}. Make it unique."
            )
        yield name, row


def read_media(media: str | files.Source) -> tuple[files.Source, bytes]:
    if isinstance(media, files.Source):
        return media, media.read()
    data = files.read(media)
    return files.Source.of(media, data), data


def notes_on_copies(kind: str, contents: Mapping[str, str]) -> list[str]:
    """Ids that share one file's bytes are answered once, and counted once each."""
    same = [" = ".join(names) for names in grouped(contents, contents.__getitem__) if len(names) > 1]
    if not same:
        return []
    shown = "; ".join(same[:5]) + ("; …" if len(same) > 5 else "")
    return [f"Some {kind} are identical files, yet each counts as evidence of its own: {shown}."]
