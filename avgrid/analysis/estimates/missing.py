"""How much of each group has no answer: cells that failed or are pending, and rows that a table lacks."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from avgrid.analysis import layout
from avgrid.analysis.attributes import Labels
from avgrid.analysis.layout import Comparison, Layout
from avgrid.analysis.scores import STATES, Scores
from avgrid.models.base import grouped
from avgrid.stats import holes, items
from avgrid.stats.units import compact
from avgrid.study.analysis import Analysis
from avgrid.tasks.metrics import Counts, Metric

_MOST_REPEATED = 0.1  # of cells. Where people have one sentence more often, the sentences are no list


class _Holes(NamedTuple):
    item_of_cell: np.ndarray
    meetings: np.ndarray  # of each item, with a unit
    unit: np.ndarray
    item: np.ndarray

    def weights(self, of_cells: np.ndarray) -> np.ndarray:
        """A hole weighs as its item does for those who met it."""
        return np.asarray((np.bincount(self.item_of_cell, of_cells) / self.meetings)[self.item])


class Missing:
    """Of one row. The cells of `scores` after the first `listed` are those that only other models have."""

    def __init__(self, scores: Scores, layouts: Sequence[Layout], listed: int | None = None) -> None:
        self.scores, self._listed = scores, len(scores.state) if listed is None else listed
        self._comparisons = {each.name: (design, each) for design in layouts for each in design.comparisons}
        self._holes: dict[str, _Holes | None] = {}
        for design in layouts:
            of_units = _find_holes(scores, design, None) if design.shuffled is None else None
            for each in design.comparisons:
                self._holes[each.name] = (
                    of_units if design.shuffled is None else _find_holes(scores, design, each)
                )

    def shares(self, compare: str, metric: Metric) -> dict[str, float]:
        """Of each group's weight, or of each person's on average if each counts once."""
        design, comparison = self._comparisons[compare]
        count = len(comparison.groups)
        if self.scores.scored.all() and not self._holes[compare]:
            return dict.fromkeys(comparison.groups, 0.0)
        weights, unit, group = self._weights(metric), design.unit, comparison.group
        lost = np.where(self.scores.scored, 0, weights)
        if found := self._holes[compare]:
            more = found.weights(weights)
            unit, group = np.r_[unit, found.unit], np.r_[group, self._group_of_holes(compare)]
            weights, lost = np.r_[weights, more], np.r_[lost, more]
        if metric.per_person:
            lost, weights = Counts(lost, weights).evened(compact(unit * np.int64(count + 1) + group + 1)[1])
        lost, whole = (np.bincount(group + 1, part, count + 1)[1:] for part in (lost, weights))
        return dict(zip(comparison.groups, (lost / np.maximum(whole, 1e-300)).tolist(), strict=True))

    @cached_property
    def listing(self) -> dict[tuple[str, str], tuple[int, int]]:
        """For each comparison and group: its units, scored or not, and its cells that have no row."""
        found: dict[tuple[str, str], tuple[int, int]] = {}
        for name, (design, comparison) in self._comparisons.items():
            count = len(comparison.groups) + 1
            of_units = compact(design.unit * np.int64(count) + comparison.group + 1)[0] % count
            of_cells = np.r_[comparison.group[self._listed :], self._group_of_holes(name)] + 1
            units, cells = (np.bincount(part, minlength=count)[1:].tolist() for part in (of_units, of_cells))
            found |= {(name, group): (units[at], cells[at]) for at, group in enumerate(comparison.groups)}
        return found

    def of_row(self, metric: Metric, person: np.ndarray) -> tuple[float, int]:
        """The whole row's share, and its cells that are not listed. `person` is each cell's."""
        found = max(filter(None, self._holes.values()), key=lambda each: len(each.unit), default=None)
        if self.scores.scored.all() and not found:
            return 0, 0
        weights = self._weights(metric)
        counts = Counts(np.where(self.scores.scored, 0, weights), weights)
        lost, whole = (part.sum() for part in (counts.evened(person) if metric.per_person else counts))
        more = found.weights(weights) if found else np.zeros(0)
        share = (lost + more.sum()) / max(whole + more.sum(), 1e-300)
        return float(share), len(weights) - self._listed + len(more)

    def _weights(self, metric: Metric) -> np.ndarray:
        """A cell without a score weighs as its reference does, or else as the average cell."""
        weights, scored = self.scores.metrics[metric].weights.astype(float), self.scores.scored
        return np.where(scored | (weights > 0), weights, weights[scored].mean() if scored.any() else 1)

    def _group_of_holes(self, compare: str) -> np.ndarray:
        (design, comparison), found = self._comparisons[compare], self._holes[compare]
        if not found:
            return np.zeros(0, dtype=int)
        by_unit = design.shuffled is None
        of_cell, of_hole = (design.unit, found.unit) if by_unit else (found.item_of_cell, found.item)
        group = np.full(of_cell.max() + 1, -1)
        np.maximum.at(group, of_cell, comparison.group)
        return np.asarray(group[of_hole])


def of_rows(
    rows: Sequence[Scores], layouts: Sequence[Sequence[Layout]], labels: Labels, analysis: Analysis
) -> Iterator[Missing]:
    def condition(at: int) -> tuple[str, ...]:
        return tuple(value for name, value in rows[at].row.items() if name not in ("stage", "model"))

    others: dict[int, list[Scores]] = {}
    # A run's manifests list every cell, so only a table from elsewhere can lack what another model has.
    for places in grouped(range(len(rows)), condition) if labels.unit_noun else ():
        if len({(len(rows[at].state), int(rows[at].stimulus().sum())) for at in places}) > 1:
            others |= {at: [rows[other] for other in places if other != at] for at in places}
    for at, row in enumerate(rows):
        whole = _with_cells_of(row, others.get(at, []))
        own = layouts[at] if whole is row else layout.layouts(whole, labels, analysis)
        yield Missing(whole, own, len(row.state))


def _with_cells_of(row: Scores, others: list[Scores]) -> Scores:
    whole = row
    for other in others:
        # A model that was tried on other clips altogether lacks nothing.
        if other.index.keys() != row.index.keys() or np.isin(row.stimulus(), other.stimulus()).mean() < 0.5:
            continue
        if len(lacking := np.flatnonzero(~np.isin(other.stimulus(), whole.stimulus()))):
            more = other.take(lacking)
            more.state[:] = STATES.index("pending")
            whole = Scores.joined([whole, more])
    return whole


def _find_holes(scores: Scores, design: Layout, within: Comparison | None) -> _Holes | None:
    """`within` is a comparison inside units, in which an item under another label is another item."""
    if design.shares_items:
        item = design.items[0]
    elif scores.sentence is not None:
        item = np.unique(scores.sentence, return_inverse=True)[1]
    else:
        return None
    if within:
        item = compact(item * np.int64(len(within.groups) + 1) + within.group + 1)[1]
    count = int(item.max()) + 1
    if count == len(item) or items.is_complete(design.unit, item):
        return None
    unit, met = np.divmod(np.unique(design.unit * np.int64(count) + item), count)
    if not design.shares_items and len(unit) < (1 - _MOST_REPEATED) * len(np.unique(scores.stimulus() >> 32)):
        return None
    found = holes.find(unit, met)
    return _Holes(item, np.bincount(met), *found) if len(found[0]) else None
