"""Finding the JSON in a reply: fenced, amid prose, in Python's spelling, or cut off by the token limit."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{}]', re.DOTALL)
_MOST_STARTS = 200  # bounds the work on runaway text


def json_values(reply: str) -> Iterator[Any]:
    """Each outermost object or list that can be read, in order."""
    return (value for _, _, value in json_spans(reply))


def json_spans(reply: str) -> Iterator[tuple[int, int, Any]]:
    """The same, each with its start and its end."""
    end, ends = 0, dict[int, int | None]()
    for _, opening in zip(range(_MOST_STARTS), re.finditer(r"[\[{]", reply), strict=False):
        if (start := opening.start()) < end:
            continue
        if start not in ends:
            ends |= _closed(reply, start)
        if (close := ends[start]) and (value := json_value(reply[start:close])) is not None:
            yield start, (end := close), value


def _closed(reply: str, start: int) -> dict[int, int | None]:
    """Where the bracket at `start` ends, and each within it. None if it never does."""
    ends, unclosed = dict[int, int | None](), []
    for token in _STRING_OR_BRACKET.finditer(reply, start):
        if token[0] in "[{":
            unclosed.append(token.start())
        elif token[0] in "]}":
            ends[unclosed.pop()] = token.end()
            if not unclosed:
                break
    return ends | dict.fromkeys(unclosed)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is given twice has both its values, unless they are the same."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        found[key] = [found[key], value] if key in found and found[key] != value else value
    return found


def json_value(text: str) -> Any:
    """The whole text as JSON, or None."""
    try:
        return json.loads(text, strict=False, object_pairs_hook=_object)
    except (ValueError, RecursionError):
        pass
    try:  # single quotes, True, and trailing commas
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict | list) else None


def plain_key(name: object) -> str:
    """What `Assumed competence` and `assumed_competence` share."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()
