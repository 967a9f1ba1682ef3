"""A list of values in a level's settings is a sweep: it makes a named level for each value."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import InitErrorDetails, PydanticCustomError

from avgrid.models import secrets

Axis = Literal["noise", "video"]
_AXES: tuple[Axis, ...] = ("noise", "video")
_Path = tuple[str | int, ...]  # of a setting within its level

_MOST_LEVELS = 1000
_LISTS = ("effects", "files")  # the settings whose one value is a list
_NEVER_SWEPT = "arguments"  # of a user's effect
_FOR_A_WHOLE_LIST = " A list is a sweep. To pass one whole, write it as in `arguments: {band: [300, 3400]}`."


@dataclass(frozen=True)
class Sweep:
    axis: Axis
    name: str  # no other sweep of its axis has it
    setting: str
    levels: dict[str, float]  # the setting's value by the level's name, in the study's order


def expand(levels: Mapping[str, Any]) -> dict[str, Any]:
    """Levels as a study writes them, without lists of values. Raises `ValueError`."""
    return {name: level for name, (_, level) in _expanded(levels).items()}


def _validate(levels: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(levels, dict):
        return validate(levels)
    expanded = _expanded(levels := _plain(levels))
    try:
        return validate({name: level for name, (_, level) in expanded.items()})
    except ValidationError as error:
        found = {}
        for each in error.errors():
            place = [*(expanded.get(name, [name])[0] for name in each["loc"][:1]), *each["loc"][1:]]
            message = secrets.struck_for_effects(each["msg"], levels)
            if "python" in place and place[0] != each["loc"][0]:
                message += _FOR_A_WHOLE_LIST
            kind = PydanticCustomError(each["type"], message)
            found[*place, message] = InitErrorDetails(type=kind, loc=tuple(place), input=each["input"])
        raise ValidationError.from_exception_data(error.title, [*found.values()]) from None


# Annotates a study's dict of levels. It expands them, and errors keep the name that the study wrote.
SWEPT = WrapValidator(_validate)


def _plain(part: Any) -> Any:
    """A program may give a range or an array for a list."""
    if isinstance(part, dict):
        return {name: _plain(each) for name, each in part.items()}
    if isinstance(part, list | range):
        return [*map(_plain, part)]
    return part.tolist() if isinstance(part, np.ndarray | np.generic) else part


def _expanded(levels: Mapping[Any, Any]) -> dict[Any, tuple[Any, Any]]:
    """By each level's name, the name that it was written under and its settings."""
    found: dict[Any, tuple[Any, Any]] = {}
    for written, level in levels.items():
        lists, shown = _lists(level), _lists(secrets.in_effects(level))
        for path, values in lists.items():
            if not values:
                raise ValueError(f"'{written}' has an empty list for {path[-1]}. Give at least one value.")
        if prod(map(len, lists.values())) > _MOST_LEVELS:
            raise ValueError(f"the lists of '{written}' make over {_MOST_LEVELS:,} levels. Shorten them.")
        labelled = (zip(_labels(each, shown.get(path)), each, strict=True) for path, each in lists.items())
        for chosen in product(*labelled):
            name, one = written, level
            for path, (label, value) in zip(lists, chosen, strict=True):
                name, one = f"{name}_{path[-1]}_{label}", _with(one, path, value)
            if name in found:
                raise ValueError(
                    f"two levels would be named '{name}'. Remove the repeated value, or rename a level."
                    + _FOR_A_WHOLE_LIST * any(path[-1] == "function" for path, _ in _settings(level) if path)
                )
            found[name] = written, one
    return found


def _lists(level: Any) -> dict[_Path, list[Any]]:
    settings = ((path, value) for path, value in _settings(level) if _NEVER_SWEPT not in path)
    return {path: values for path, values in settings if isinstance(values, list)}


def _settings(part: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    """Each value in a level. A list of plain values counts as one."""
    if isinstance(part, dict):
        for name, each in part.items():
            yield from _settings(each, (*path, name))
    elif isinstance(part, list) and (
        not path or path[-1] in _LISTS or any(isinstance(each, dict | list) for each in part)
    ):
        for place, each in enumerate(part):
            if not isinstance(each, list):
                yield from _settings(each, (*path, place))
            else:
                yield (*path, place), repr(each)
    else:
        yield path, part


def _with(part: Any, path: _Path, value: Any) -> Any:
    if not path:
        return value
    changed = part.copy()
    changed[path[0]] = _with(part[path[0]], path[1:], value)
    return changed


def _labels(values: list[Any], without_secrets: list[Any] | None) -> list[str]:
    """A file goes by its last name, unless another has the same. Values that hold secrets are numbered."""
    if values != without_secrets:
        return [str(number + 1) for number in range(len(values))]
    whole = [*map(_label, values)]
    short = [posixpath.basename(label.partition("?")[0].replace("\\", "/").rstrip("/")) for label in whole]
    return short if len(set(short)) == len(short) else whole


def _label(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    with suppress(TypeError, ValueError, OverflowError):
        return f"{float(value) + 0.0:.12g}"
    return str(value)


def sweeps(study: Mapping[str, Any]) -> list[Sweep]:
    """Of a run's recorded study: each set of levels that differ in just one number, however written."""
    found: list[Sweep] = []
    for axis in _AXES:
        alike: dict[tuple[_Path, frozenset[tuple[_Path, str]]], dict[str, float]] = {}
        for name, level in (study.get(axis) or {}).items():
            # The hash of a user's effect follows from its other settings.
            settings = {
                path: value for path, value in _settings(level) if value is not None and "sha256" not in path
            }
            texts = {path: _label(value) for path, value in settings.items()}
            for path, value in settings.items():
                if isinstance(value, int | float) and not isinstance(value, bool):
                    levels = alike.setdefault((path, frozenset(texts.items() - {(path, texts[path])})), {})
                    if value not in levels.values():
                        levels[name] = float(value)
        for (path, _), levels in alike.items():
            if len(levels) > 1:
                name = _name(str(path[-1]), levels)
                if any((other.axis, other.name) == (axis, name) for other in found):
                    name = f"{name} ({', '.join(levels)})"
                found.append(Sweep(axis, name, str(path[-1]), levels))
    return found


def _name(setting: str, levels: Mapping[str, float]) -> str:
    """What the levels' names have in common."""
    rests = {f"{name}_".replace(f"_{setting}_{_label(at)}_", "_", 1)[:-1] for name, at in levels.items()}
    if len(rests) == 1:
        return rests.pop()
    start = os.path.commonprefix([*levels]).rstrip("0123456789.+-_ ")  # noqa: RUF071
    return start if len(start) > 2 else setting
