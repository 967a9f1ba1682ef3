"""The columns that gaps are controlled for, read as numbers or as labels."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from avgrid.analysis.attributes import Labels
from avgrid.analysis.scores import Scores
from avgrid.analysis.wording import first_few
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import full_name
from avgrid.study.controls import Named
from avgrid.study.groups import are_codes, number_of, with_points, without_thousands
from avgrid.tables.columns import Column

_MOST_CODES = 10  # otherwise so few are codes, if each has
_LEAST_SHARING = 3  # people on average
_UNKNOWN = (-9999, -999, -99, 999, 9999)  # what surveys write for no answer, if it lies far from the rest
_FAR = 4  # times the span of the middle four fifths


class Control(NamedTuple):
    name: str  # as the user wrote it
    attribute: str  # its full name, or "" if it is no attribute
    table: str  # whose rows `codes` are for, or "" for those of cells.parquet
    codes: np.ndarray  # each row's place among `numbers` or `labels`, or -1 for a blank
    numbers: np.ndarray | None  # in rising order; None for a label
    labels: list[str]

    def of_cells(self, scores: Scores) -> np.ndarray | None:
        """Of the scored ones. None if they have no such table, as without video they have no face."""
        rows = scores.index.get(self.table) if self.table else scores.position
        return None if rows is None else self.codes[rows[scores.scored]]

    def __str__(self) -> str:
        count = len(self.labels)
        kind = "a number" if self.numbers is not None else f"a label with {count:,} value{'s' * (count != 1)}"
        return f"{self.name} as {kind}"


def read(analysis: Analysis, labels: Labels, people: int) -> list[Control]:
    """`people` is the number of units. Warnings go to `labels`."""
    found = {}
    for named, attribute, table, column in _columns(analysis, labels):
        numbers = _numbers(column.values)
        given = np.array([text != "" for text in column.values], dtype=bool)
        codes = np.full(len(given), -1, dtype=np.int32)
        if named.kind == "number" or (not named.kind and _is_amount(named, column, numbers, given, people)):
            known = np.isfinite(numbers)
            distinct, codes[known] = np.unique(numbers[known], return_inverse=True)
            control = Control(named.name, attribute, table, codes[column.codes], distinct, [])
            if words := sorted(column.values[at] for at in np.flatnonzero(given & ~known)):
                labels.warnings.append(
                    f"{named.name} is controlled for as a number, so its other values count as blank: "
                    f"{first_few(words, 5)}. Correct them, or write {named.name}:label."
                )
            if len(far := _far_out(distinct[control.codes[control.codes >= 0]])):
                labels.warnings.append(
                    f"A few values of {named.name} lie so far out that the rest are hardly controlled for: "
                    f"{first_few([f'{x:g}' for x in far], 5)}. Correct them, or give it `bins`."
                )
        else:
            codes[given] = np.arange(given.sum())
            names = [text for text in column.values if text]
            control = Control(named.name, attribute, table, codes[column.codes], None, names)
        found[attribute or named.column] = control
    return list(found.values())


def _columns(analysis: Analysis, labels: Labels) -> Iterator[tuple[Named, str, str, Column]]:
    for named in map(Named.parse, analysis.control_for):
        if named.column in labels.of_cells:
            yield named, "", "", labels.of_cells[named.column]
        elif named.is_sentence(labels.attributes):
            table = "sample" if "sample" in labels.tables else "clip"
            yield (
                named._replace(kind="label"),
                "",
                table,
                Column.of(labels.tables[table]["reference"].cast("string").fill_null("")),
            )
        else:
            full = full_name(named.name, labels.attributes)
            column = labels.unbinned(full) if full in labels.cuts else Column(*labels.coded(full))
            yield named, full, full.partition(".")[0], column


def _numbers(values: Sequence[str]) -> np.ndarray:
    """A straight line fits alike on any scale, so 1,234 may be taken for thousands, and 5% for 5."""
    bare = with_points([text.removesuffix("%").rstrip() for text in values])
    numbers = np.array([number_of(without_thousands(text)) for text in bare])
    coded = np.isin(numbers, _UNKNOWN)
    if len(rest := numbers[np.isfinite(numbers) & ~coded]) > 1:
        reach = np.ptp(rest)
        numbers[coded & ((numbers < rest.min() - reach) | (numbers > rest.max() + reach))] = np.nan
    return numbers


def _far_out(numbers: np.ndarray) -> np.ndarray:
    """The values that lie far from the rest, if they make most of the spread and so flatten the line."""
    low, high = np.quantile(numbers, [0.1, 0.9]) if len(numbers) else (0, 0)
    far = np.abs(numbers - (low + high) / 2) > _FAR * (high - low)
    return np.unique(numbers[far & (low < high and numbers[~far].var() < numbers.var() / 4)])


def _is_amount(named: Named, column: Column, numbers: np.ndarray, given: np.ndarray, people: int) -> bool:
    known = np.isfinite(numbers)
    if 2 * known[column.codes].sum() <= given[column.codes].sum():
        return False
    few = known.sum() <= min(_MOST_CODES, math.ceil(people / _LEAST_SHARING))
    return not are_codes(named.column, column.values, numbers[known], bool(few))
