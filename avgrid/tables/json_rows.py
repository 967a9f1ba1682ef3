"""The rows of a JSON file: an object a line, an array of objects, or a data frame as pandas writes one."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from avgrid.errors import InputError

Objects = Callable[[], Iterator[tuple[int, dict[str, Any]]]]  # each call gives all rows, with their numbers

_SPACE = re.compile(r"\s*")
_INDEX = "index"


def layouts(lines: Callable[[], Iterator[str]], path: str) -> list[Objects]:
    """The ways to read the file, the likeliest first."""
    top = list(islice((line for line in lines() if line.strip()), 2))
    if not top or (len(top) == 2 and _object(top[0]) is not None):
        return [partial(_of_lines, lines, path)]
    found = list(_documents("".join(lines()), path))
    if len(found) > 1 or isinstance(found[0], list):  # of files that were joined, or objects on several lines
        rows = [row for each in found for row in (each if isinstance(each, list) else [each])]
        return [partial(_numbered, rows, path)]
    return [partial(_numbered, rows, path) for rows in _tables_in(found[0])]


def _object(line: str) -> dict[str, Any] | None:
    try:
        return found if isinstance(found := json.loads(line), dict) else None
    except (ValueError, RecursionError):
        return None


def _of_lines(lines: Callable[[], Iterator[str]], path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines(), 1):
        if line.strip():
            if (found := _object(line)) is None:
                raise InputError(f"{path}, row {number}: this is not a JSON object. Put one on each line.")
            yield number, found


def _documents(text: str, path: str) -> Iterator[Any]:
    decoder, place = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, place)) and space.end() < len(text):
        try:
            found, place = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", 1)
            raise InputError(
                f"{path}, line {line}: this is not JSON, or is cut short ({getattr(error, 'msg', error)}). "
                "Give an array of objects, or one object on each line."
            ) from error
        yield found


def _numbered(rows: list[Any], path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise InputError(
                f"{path}, row {number}: this is not a JSON object, so its columns have no names. "
                'Give an object for each row, as `to_json(orient="records")` of pandas does.'
            )
        yield number, row


def _tables_in(whole: Any) -> Iterator[list[Any]]:
    """One object can be a table in several ways, or a single row."""
    if not isinstance(whole, dict) or not whole:
        yield [whole]
        return
    parts, names, data = list(whole.values()), whole.get("columns"), whole.get("data")
    if isinstance(names, list) and isinstance(data, list) and _are_lists([names, *data]):  # orient="split"
        yield [dict(zip(map(str, names), row, strict=True)) for row in data]
    elif all(isinstance(part, dict) for part in parts):
        keys = dict.fromkeys(key for part in parts for key in part)
        if not all(map(str.isdigit, whole)) and len(keys) * len(parts) <= 2 * sum(map(len, parts)):
            yield _indexed({key: {name: part.get(key) for name, part in whole.items()} for key in keys})
        if not all(map(str.isdigit, keys)):
            yield _indexed(whole)
    else:
        wrapped = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
        # Of several, such as the splits of a data set, to read one would drop the others.
        yield from wrapped if len(wrapped) == 1 else ()
        if _are_lists(parts):
            yield [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    yield [whole]


def _are_lists(parts: list[Any]) -> bool:
    """And of one length."""
    return all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts)


def _indexed(rows: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows' keys become a column, unless they only count."""
    if all(key.isdigit() and str(int(key)) == key for key in rows):
        return list(rows.values())
    return [{_INDEX: key} | row for key, row in rows.items()]
