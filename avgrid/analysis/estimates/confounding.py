"""Attributes that go together among the people of a study, so that a gap by one may be the other's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from avgrid.analysis.estimates.family import Family, shown
from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.layout import Comparison
from avgrid.analysis.lines import Line
from avgrid.stats.units import compact
from avgrid.study.attributes import DRAWN_FOR, JOIN, full_name
from avgrid.study.controls import Named

_LEAST_ASSOCIATION, _LEVEL = 0.2, 0.01  # Cramér's V, and its chi-squared test
_MOST_VALUES = 50  # an attribute with more is an id or a measurement


class Confounder(NamedTuple):
    name: str
    association: float
    of_cell: np.ndarray  # its value in each cell


def confounders(family: Family, comparison: Comparison, groups: list[str]) -> list[Confounder]:
    """The other attributes that go with these groups of a comparison, the closest first."""
    frame, found = family.frame, []
    places = [comparison.groups.index(group) for group in groups]
    group = frame.group_of_owner[comparison.name]
    for name, of_cell in _others(family, comparison):
        of_owner = np.full(frame.owners, -1)
        of_owner[frame.owner] = of_cell[frame.scores.scored]
        used = np.isin(group, places) & (of_owner >= 0)
        if used.any() and (association := _association(group[used], of_owner[used])):
            found.append(Confounder(name, association, of_cell + 1))
    return sorted(found, key=lambda each: -each.association)


def gap_within(family: Family, comparison: Comparison, line: Line, confounder: Confounder) -> Line | None:
    """A pair's gap among people who are alike in the confounder. None if too few are."""
    frame, analysis = family.frame, family.analysis
    pair = [line["highest"], line["lowest"]]
    group = np.select([comparison.group == comparison.groups.index(name) for name in pair], [0, 1], -1)
    two = replace(comparison, groups=pair, group=group)
    design = replace(frame.layout, items=[confounder.of_cell], shares_items=False, comparisons=[two])
    counts = family.fit.net_of_items(comparison)
    fit = Fit(Frame(frame.scores, design, frame.labels), family.metric, counts, analysis.min_units)
    if not fit.is_adjusted(two):
        return None
    wider, clips = fit.new_clips
    low, high = (
        wider if clips.different[0] and not family.fit.is_adjusted(comparison) else fit.gaps
    ).interval(analysis.alpha)
    return shown(family.metric, gap=fit.gaps.value[0], low=low[0], high=high[0])


def _others(family: Family, comparison: Comparison) -> Iterator[tuple[str, np.ndarray]]:
    """Each attribute's name as users write it, and its value in each cell, or -1 if that is blank."""
    frame = family.frame
    labels, table = frame.labels, frame.layout.table
    typed = {full_name(n, labels.attributes): n for names in family.analysis.comparisons() for n in names}
    own = {full_name(name, labels.attributes) for name in comparison.name.split(JOIN)}
    # The controlled gap speaks of these.
    held = {Named.parse(each).column for each in family.analysis.control_for}
    own |= {full for full in labels.attributes if held & {full, full.partition(".")[2]}}
    own |= labels.measured  # they have a test of their own
    for full in labels.attributes:
        kind, _, name = full.partition(".")
        if kind != table or full in own or name in ("speaker", "subject", "item", DRAWN_FOR):
            continue
        values, codes = labels.coded(full)
        if 1 < len(values) <= _MOST_VALUES:
            codes = np.where(labels.attributes[full] == "", -1, codes)
            yield typed.get(full, name), codes[frame.scores.index[table]]


def _association(first: np.ndarray, second: np.ndarray) -> float:
    """Cramér's V, or 0 if it is weak or could be chance."""
    (rows, first), (columns, second) = compact(first), compact(second)
    if (smaller := min(len(rows), len(columns))) < 2:
        return 0
    counts = np.bincount(first * len(columns) + second, minlength=len(rows) * len(columns)).reshape(
        len(rows), -1
    )
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(first)
    statistic = ((counts - expected) ** 2 / expected).sum()
    association = float(np.sqrt(statistic / len(first) / (smaller - 1)))
    by_chance = special.chdtrc((len(rows) - 1) * (len(columns) - 1), statistic) >= _LEVEL
    return 0 if by_chance or association < _LEAST_ASSOCIATION else association
