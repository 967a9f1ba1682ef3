"""Manifests in JSON, whose values may be nested: an object a line or one list of them, perhaps gzipped."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO, cast

from avgrid import files, text
from avgrid.errors import InputError, describe

Record = dict[str, Any]
SUFFIX = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)


def records(path: str) -> Iterator[tuple[int, Record]]:
    """Each with its line, or with its place in the list."""
    with files.open_input(path) as file:
        is_packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        try:
            lines = text.lines(
                cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb")) if is_packed else file, path
            )
            for number, found in _values(lines, path):
                if not isinstance(found, dict):
                    raise InputError(
                        f"{path}, row {number}: this is not a JSON object. Put one on each line."
                    )
                yield number, found
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is damaged ({describe(error)}). Copy or download it again.") from error


def _values(lines: Iterator[str], path: str) -> Iterator[tuple[int, Any]]:
    is_first = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        is_whole = is_first and (line.lstrip().startswith("[") or line.strip() == "{")
        try:
            found = json.loads("".join(chain([line], lines)) if is_whole else line, object_pairs_hook=_object)
        except (ValueError, RecursionError) as error:
            number += getattr(error, "lineno", 1) - 1 if is_whole else 0
            cause = getattr(error, "msg", None) or describe(error)
            raise InputError(
                f"{path}, line {number}: this is not JSON ({cause}). Give one object a line, or one list."
            ) from error
        yield from enumerate(found, 1) if is_whole and isinstance(found, list) else [(number, found)]
        is_first = False


def _object(pairs: list[tuple[str, Any]]) -> Record:
    if len(found := dict(pairs)) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise ValueError(f"'{key}' has two values")
    return found
