"""Ids for a table that has none. Each follows from its own row, so other rows may come, go or move."""

import re
from contextlib import suppress
from itertools import takewhile

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.base import grouped
from avgrid.study.inputs import rows
from avgrid.tables import spans
from avgrid.tables.read import Row
from avgrid.tables.shards import Sharded

_FROM_ELSEWHERE = re.compile(r"[\\/~]|[A-Za-z][\w+.-]*:[\\/]|\.\.[\\/]")


def make_ids(table: Sharded, kind: str) -> None:
    """From a row's files and its part of them. Rows that share those are told apart by their other values."""
    columns = [column for column in rows.media_columns(kind) if column in table.columns]
    starts, ends = (names[: 2 if kind == "sample" else 1] for names in spans.TIMES)
    folders = [shard.folder.split("/") for shard in table.shards]
    shared = sum(1 for _ in takewhile(lambda names: len({*names}) == 1, zip(*folders, strict=False)))

    def name(row: Row) -> str:
        named = "+".join(_short(row.values[c], table.folder(row)) for c in columns if row.values[c]) or "?"
        with suppress(InputError):  # which is raised again when the row is read
            start_s, end_s = spans.seconds(row, (*starts, "offset")), spans.seconds(row, ends)
            if kind != "face" and (start_s or end_s):
                return f"{named}@{start_s or 0:.10g}" + (f"-{end_s:.10g}" if end_s else "")
        return named

    def values(row: Row) -> str:
        return files.digest([row.values, table.folder(row).split("/")[shared:]])

    made: dict[int, str] = {}
    for alike in grouped(table.rows, name):
        distinct = [first for first, *_ in grouped(alike, values)] if len(alike) > 1 else alike
        made |= {row.number: name(row) + (f"~{values(row)[:8]}" if distinct[1:] else "") for row in distinct}
    if repeats := [row.number for row in table.rows if row.number not in made]:
        table.notes.append(
            f"{table.path}: {len(repeats):,} rows repeat an earlier one in every column, and are left out "
            f"(first in row {repeats[0]}). To count them, give each a {kind}_id."
        )
    table.rows[:] = [row for row in table.rows if row.number in made]
    for row in table.rows:
        row.values[f"{kind}_id"] = made[row.number]
    table.columns.insert(0, f"{kind}_id")


def _short(path: str, folder: str) -> str:
    """Ids stand in reports, and where the files lay is no one's business."""
    path = path.removeprefix(folder.partition("?")[0].rstrip("/") + "/").replace("\\", "/").removeprefix("./")
    if not _FROM_ELSEWHERE.match(path):
        return path
    return f"{files.base_name(path)}#{files.digest(path)[:8]}"
