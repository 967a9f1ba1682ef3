"""How an attribute's values become groups, and how many groups can be compared."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from avgrid.errors import InputError, Problems
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import JOIN, full_name
from avgrid.study.materials import Materials
from avgrid.tables.columns import Column

MOST_GROUPS = 300  # every pair is tested, so time and memory grow with the square
_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
_ANY_COMMA = re.compile(r"-?\d+,\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
# Whole numbers may be amounts or codes. The last word of their column's name often tells.
_AMOUNTS = re.compile(r"age|years?|words|syllables|count|length|duration|rate|snr|s|ms|db|dbfs|hz")
_CODES = re.compile(
    r"id|code|no|speaker|subject|face|item|clip|text|sentence|reference|prompt|session|site|room|device|mic"
    r"|microphone|channel|zip|postcode|city|state|region|country|accent|dialect|language|l1|ethnicity|school"
    r"|corpus|topic|category|type|group|batch"
)


def number_of(text: str) -> float:
    """NaN for what is not a number."""
    try:
        return float(text.replace(",", ".") if "," in text and _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        return math.nan


def with_points(texts: Sequence[str]) -> Sequence[str]:
    """Of one column. One comma that cannot mark thousands shows that all mark decimals."""
    commas = {text for text in set(texts) if "," in text and _ANY_COMMA.fullmatch(text)}
    if all(map(_THOUSANDS.fullmatch, commas)):
        return texts
    return [text.replace(",", ".") if text in commas else text for text in texts]


def without_thousands(text: str) -> str:
    return text.replace(",", "") if _THOUSANDS.fullmatch(text) else text


def numbers_of(column: Column) -> np.ndarray:
    return np.asarray(np.array([number_of(text) for text in with_points(column.values)])[column.codes])


def are_codes(name: str, texts: Sequence[str], numbers: np.ndarray, few: bool = False) -> bool:
    """Whether a column's numbers name things. `few` says that they have too few values for an amount."""
    last_word = re.split(r"[._]", name)[-1]
    if (numbers % 1).any() or _AMOUNTS.fullmatch(last_word):
        return False
    return bool(few or _CODES.fullmatch(last_word) or any(re.fullmatch(r"0\d+", text) for text in texts))


def thirds(numbers: np.ndarray) -> list[float]:
    """Round cuts that give about equal groups, none of them empty. There may be fewer than two."""
    numbers, cuts = np.sort(numbers[np.isfinite(numbers)]), set()
    distinct, below = (part[1:] for part in np.unique(numbers, return_index=True))
    for share in (1 / 3, 2 / 3) if len(distinct) else ():
        best = np.abs(below - share * len(numbers)).argmin()
        for digits in range(1, 7):
            cut = float(f"{distinct[best]:.{digits}g}")
            place = np.searchsorted(numbers, cut)
            if abs(place - below[best]) <= 0.02 * len(numbers) and 0 < place < len(numbers):
                break
        cuts.add(cut)
    return sorted(cuts)


def bin_of(text: str, cuts: Sequence[float]) -> str:
    """Blank for what is not a number."""
    number = number_of(text)
    names = [f"<{cuts[0]:g}", *(f"{low:g} to <{high:g}" for low, high in pairwise(cuts)), f"{cuts[-1]:g}+"]
    return names[sum(number >= cut for cut in cuts)] if math.isfinite(number) else ""


def bins_of(texts: Iterable[str], cuts: Sequence[float]) -> dict[str, str]:
    """The bin of each of a column's values."""
    distinct = list(dict.fromkeys(texts))
    return {text: bin_of(own, cuts) for text, own in zip(distinct, with_points(distinct), strict=True)}


def check(analysis: Analysis, attributes: Mapping[str, Iterable[str]]) -> None:
    """`attributes` has each full name's label in each row of its table, after binning."""
    problems = Problems()
    for names in analysis.comparisons():
        try:
            compared, within = ([full_name(n, attributes) for n in some] for some in (names, analysis.within))
        except InputError:  # `attributes.check` says so
            continue
        if len(tables := {name.partition(".")[0] for name in compared}) > 1:
            continue
        within = [name for name in within if name.partition(".")[0] in tables]
        groups: dict[tuple[str, ...], int] = {}  # in each row of the report
        for labels in set(zip(*(attributes[name] for name in [*within, *compared]), strict=True)):
            row, group = labels[: len(within)], labels[len(within) :]
            groups[row] = groups.get(row, 0) + all(group)
        if (count := max(groups.values(), default=0)) > MOST_GROUPS:
            problems.append(
                f"compare: {JOIN.join(names)} has {count:,} groups, and at most {MOST_GROUPS} can be "
                "compared. It may be an id. Compare a column with fewer values, or cut numbers into `bins`."
            )
    problems.raise_any()


def check_materials(analysis: Analysis, materials: Materials, problems: Problems, place: str) -> None:
    attributes: dict[str, list[str]] = {}
    for table in (materials.faces, materials.items):
        rows = [each.attributes for each in table.values()]
        attributes |= {name: [row.get(name) or "" for row in rows] for name in (rows[0] if rows else ())}
    for name, cuts in analysis.bins.items():
        try:
            name = full_name(name, attributes)
        except InputError:
            continue
        attributes[name] = [bin_of(text, cuts) for text in with_points(attributes[name])]
    with problems.at(f"{place}: analysis"):
        check(analysis, attributes)
