"""Each condition against the clean one: which that is, and what the condition does to each gap."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from avgrid.analysis.changes import GapChange, gap_changes
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.scores import Scores
from avgrid.models.base import grouped
from avgrid.study.spec import NO_VIDEO
from avgrid.study.sweeps import Sweep, sweeps

COLUMNS = ("changed", "baseline", *GapChange.__annotations__)
_STUDY_KEYS = {"noise": "noise", "video": "video", "prompt": "prompts"}
# Where no study says which level is clean. The first of these that a table has is taken.
_CLEAN_NAMES = ("clean", "none", "", "original", "baseline", "control", "quiet", "plain", "nonoise", "inf")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_LEAST_NUMBERED = 3  # levels whose names differ only in a number, to be taken for a sweep


class Condition(NamedTuple):
    axis: str
    row: Scores
    base: Scores


def axes(results: Results) -> list[str]:
    """The names in a row that are conditions. An attribute under `within` may be called `prompt` too."""
    return [name for name in _STUDY_KEYS if name in results.row_names and name not in results.analysis.within]


def conditions(results: Results, study: Mapping[str, Any]) -> list[Condition]:
    """Each row with its baseline, which differs from it on one axis alone."""
    found = []
    for axis in axes(results):
        recorded = study.get(_STUDY_KEYS[axis]) or {}
        rest = [name for name in results.row_names if name != axis]
        for rows in grouped(results.rows, lambda row, rest=rest: tuple(row.row[name] for name in rest)):  # type: ignore[misc]
            by_level = {row.row[axis]: row for row in rows}
            levels = [*(name for name in recorded if name in by_level), *by_level]
            for level, row in by_level.items():
                base = (
                    _clean_picture(level, levels, recorded, "face" in row.index)
                    if axis == "video"
                    else _clean(levels, recorded)
                )
                if base != level:
                    found.append(Condition(axis, row, by_level[base]))
    return found


def _named_clean(levels: Sequence[str]) -> list[str]:
    spelled = {re.sub(r"[\s_-]", "", level.lower()): level for level in reversed(levels)}
    return [spelled[name] for name in _CLEAN_NAMES if name in spelled]


def _clean(levels: Sequence[str], recorded: Mapping[str, Any]) -> str:
    clean = [name for name in levels if name in recorded and not recorded[name]]
    return [*(clean if recorded else _named_clean(levels)), *levels][0]


def _clean_picture(level: str, levels: Sequence[str], recorded: Mapping[str, Any], has_faces: bool) -> str:
    """The same picture without effects, or else the nearest thing to it."""
    if level == NO_VIDEO:
        return level
    pictures = [name for name in levels if name != NO_VIDEO]
    bare = {name: {**recorded.get(name, {}), "effects": None} for name in pictures}
    plain = [name for name in pictures if not recorded.get(name, {}).get("effects")]
    if plain and level not in plain:
        return next((name for name in plain if bare[name] == bare[level]), plain[0])
    named = [] if recorded else _named_clean(pictures)
    first = [*named, *plain, *pictures][0]
    # Without a picture there is no gap between faces, so only one of their pictures is set against none.
    against_none = NO_VIDEO in levels and (level == first or not (has_faces or named))
    return NO_VIDEO if against_none else first


def widening_lines(results: Results, each: Sequence[Condition], seed: int) -> list[Line]:
    """The lines of widening.csv."""
    found = gap_changes([(row, base) for _, row, base in each], results.labels, results.analysis, seed)
    return [
        row.row | {"changed": axis, "baseline": base.row[axis]} | line
        for (axis, row, base), lines in zip(each, found, strict=True)
        for line in lines
    ]


def sweeps_of(results: Results, study: Mapping[str, Any]) -> Iterator[Sweep]:
    """A run's are in its study. A table's have names such as `snr0`, `snr10` and `snr20`."""
    if "noise" in study:
        yield from sweeps(study)
        return
    for axis in ("noise", "video"):
        names = dict.fromkeys(row.row[axis] for row in results.rows)
        numbers = (number for name in names for number in _NUMBER.finditer(name))
        for alike in grouped(numbers, _around):
            if len(alike) >= _LEAST_NUMBERED:
                (stem, unit), levels = _around(alike[0]), {each.string: float(each[0]) for each in alike}
                if stem[-1:].isalnum() and all(each[0].startswith("-") for each in alike):  # babble-10
                    stem, levels = f"{stem}-", {name: abs(value) for name, value in levels.items()}
                yield Sweep(axis, stem.strip("_ =") or axis, unit.strip("_ ="), levels)


def _around(number: re.Match[str]) -> tuple[str, str]:
    return number.string[: number.start()], number.string[number.end() :]
