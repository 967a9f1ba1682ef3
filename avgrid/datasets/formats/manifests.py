"""Manifests in JSON, read as any table in JSON is, but with their values as they are nested."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from avgrid import text
from avgrid.tables import json_rows
from avgrid.tables.read import column_name
from avgrid.tables.records import unzipped

Record = dict[str, Any]
SUFFIX = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)


def records(path: str, expected: Collection[str]) -> Iterator[tuple[int, Record]]:
    """Each with its line, or with its place in the list. The expected fields tell rows from a wrapper."""

    def matches(objects: json_rows.Objects) -> int:
        return sum(column_name(name) in expected for name in next(objects(), (0, {}))[1])

    with unzipped(path) as file:
        yield from max(json_rows.layouts(partial(text.lines, file, path), path), key=matches)()
