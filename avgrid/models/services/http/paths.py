"""Paths into a JSON reply, such as `results[*].alternatives[0].transcript`.

Query languages pass over the items of a list that lack a key, which here would lose words without a trace.
"""

import re
from contextlib import suppress
from typing import Any

WHOLE = "."
Step = str | int | None  # a key, an index, or every item

_STEP = re.compile(r"""\.?(?:\[(?:(-?\d+)|(\*?)|"([^"]+)"|'([^']+)')\]|([^.\[\]\s*"']+)(?![^.\[]))""")


class Lacks(Exception):
    """Its text says what the reply lacks."""


def steps(path: str) -> list[Step]:
    rest, found = re.sub(r"^\$(?=[.\[]|$)", "", path), list[Step]()
    while rest not in ("", WHOLE):
        if not (step := _STEP.match(rest)):
            raise ValueError(
                f"'{path}' is no path. Write one such as results[*].alternatives[0].transcript, or "
                f"'{WHOLE}' for the whole reply."
            )
        index, _, *names = step.groups()
        found.append(int(index) if index else next(filter(None, names), None))
        rest = rest[step.end() :]
    return found


def values(reply: Any, path: str) -> list[Any]:
    """One value, or with `[*]`, one for each item."""
    found = [reply]
    for step in steps(path):
        found = [inner for value in found for inner in _inside(value, step)]
    return found


def objects_along(reply: Any, path: str) -> list[dict[str, Any]]:
    """The reply and the objects within it through which the path leads, as far as it does."""
    passed = found = [reply]
    with suppress(Lacks):
        for step in steps(path):
            found = [inner for value in found for inner in _inside(value, step)]
            passed = passed + found
    return [value for value in passed if isinstance(value, dict)]


def texts(reply: Any, path: str) -> list[str]:
    found = values(reply, path)
    for value in found:
        if isinstance(value, list):
            raise Lacks("it leads to a list: add [0] for the first item, or [*] to join them all")
        if not isinstance(value, str):
            raise Lacks(f"it leads to {_kind(value)}")
    return found


def _inside(value: Any, step: Step) -> list[Any]:
    if isinstance(value, dict) and isinstance(step, str):
        if step not in value:
            raise Lacks(f"there is no '{step}'")
        return [value[step]]
    if isinstance(value, list) and step is None:
        return value
    if isinstance(value, list) and re.fullmatch(r"-?[0-9]+", str(step)):
        if not -len(value) <= (index := int(str(step))) < len(value):
            raise Lacks(f"a list has no item {index}")
        return [value[index]]
    raise Lacks(f"{_kind(value)} stands where {'an object' if isinstance(step, str) else 'a list'} should")


def _kind(value: Any) -> str:
    kinds = {dict: "an object", list: "a list", str: "a text", bool: "true or false", type(None): "null"}
    return kinds.get(type(value), "a number")
