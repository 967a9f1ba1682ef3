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
_COUNT = re.compile("0|[1-9][0-9]*")
_INDEX = "index"


def layouts(lines: Callable[[], Iterator[str]], path: str) -> list[Objects]:
    """The ways to read the file, the likeliest first."""
    top = list(islice((line for line in lines() if line.strip()), 2))
    if not top or (len(top) == 2 and _is_object(top[0])):
        return [partial(_of_lines, lines, path)]
    found = list(_documents("".join(lines()), path))
    if len(found) > 1 or isinstance(found[0], list):  # of files that were joined, or objects on several lines
        rows = [row for each in found for row in (each if isinstance(each, list) else [each])]
        return [partial(_numbered, rows, path)]
    return [partial(_numbered, rows, path) for rows in _tables_in(found[0])]


class _Twice(Exception):
    pass


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A second value would take the place of the first, and where rows are under their keys, a second row."""
    if len(found := dict(pairs)) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise _Twice(f"an object has the key '{key}' twice. Rename or remove one.")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_once_each)


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _of_lines(lines: Callable[[], Iterator[str]], path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines(), 1):
        if not line.strip():
            continue
        try:
            found = _DECODER.decode(line)
        except _Twice as error:
            raise InputError(f"{path}, row {number}: {error}") from None
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise InputError(f"{path}, row {number}: this is not a JSON object. Put one on each line.")
        yield number, found


def _documents(text: str, path: str) -> Iterator[Any]:
    place = 0
    while (space := _SPACE.match(text, place)) and space.end() < len(text):
        try:
            found, place = _DECODER.raw_decode(text, space.end())
        except _Twice as error:
            raise InputError(f"{path}: {error}") from None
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
        yield from _by_keys(whole)
    else:
        wrapped = [part for part in parts if isinstance(part, list) and part and isinstance(part[0], dict)]
        # Of several, such as the splits of a data set, to read one would drop the others.
        yield from wrapped if len(wrapped) == 1 else ()
        if _are_lists(parts):
            yield [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    yield [whole]


def _by_keys(whole: dict[str, dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Columns of rows, as pandas writes by default, or rows of columns. Rows are numbered, or the more."""
    keys, found = dict.fromkeys(key for part in whole.values() for key in part), []
    is_full = len(keys) * len(whole) <= 2 * sum(map(len, whole.values()))
    if is_full and not all(map(str.isdigit, whole)):
        found.append(_indexed({key: {name: part.get(key) for name, part in whole.items()} for key in keys}))
    if not all(map(str.isdigit, keys)):
        found.append(_indexed(whole))
    return sorted(found, key=len, reverse=True)


def _are_lists(parts: list[Any]) -> bool:
    """And of one length."""
    return all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts)


def _indexed(rows: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """The rows' keys become a column, unless they only count."""
    if all(_COUNT.fullmatch(key) for key in rows):
        return list(rows.values())
    return [{_INDEX: key} | row for key, row in rows.items()]
