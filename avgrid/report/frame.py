"""A row's scored cells under one kind of shuffle, and the estimates that any metric has on them."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from avgrid.report.labels import Labels
from avgrid.report.layout import Layout
from avgrid.report.scores import Counts, Scores
from avgrid.stats import units, welch
from avgrid.stats.paired import Paired


class Fit(NamedTuple):
    """One metric's estimates. `totals` and `weights` are units × groups, and 0 outside a unit's groups."""

    totals: np.ndarray
    weights: np.ndarray
    values: welch.Estimate
    gaps: welch.Estimate
    sizes: np.ndarray  # units of each group
    pair_sizes: np.ndarray
    notes: list[str]
    paired: Paired | None = None


class Frame:
    def __init__(self, scores: Scores, layout: Layout, labels: Labels) -> None:
        self.scores, self.layout, self._labels = scores, layout, labels
        self.unit, self.count = layout.unit[scores.scored], int(layout.unit.max()) + 1
        self.items = [item[scores.scored] for item in layout.items]
        # The groups of all comparisons, side by side.
        self.groups = [(each, place) for each in layout.comparisons for place in range(len(each.groups))]
        both = combinations(enumerate(each.name for each, _ in self.groups), 2)
        self.pairs = np.array([(a, b) for (a, one), (b, other) in both if one == other], int).reshape(-1, 2)
        self.states = [scores.states(each.group == place) for each, place in self.groups]
        self._owner = self.unit if layout.shuffled is None else layout.shuffled[scores.scored]
        owners = self.count if layout.shuffled is None else int(layout.shuffled.max()) + 1
        self.members = np.zeros((owners, len(self.groups)), dtype=bool)
        for column in range(len(self.groups)):
            self.members[self._owner[self.cells(column)], column] = True
        self._complete = [_is_complete(self.unit, item) for item in self.items]

    def cells(self, group: int) -> np.ndarray:
        """Which scored cells a group has."""
        comparison, place = self.groups[group]
        return np.asarray((comparison.group == place)[self.scores.scored])

    def unit_name(self, unit: int) -> str:
        table = self.layout.table
        return self._labels.name(table, int(self.scores.index[table][np.argmax(self.layout.unit == unit)]))

    def fit(self, counts: Counts) -> Fit:
        return self._between(counts) if self.layout.shuffled is None else self._within(counts)

    def _units(self, counts: Counts) -> tuple[units.Units, list[str]]:
        noun = self.layout.noun
        for item, complete in zip(self.items, self._complete, strict=True):
            if complete:
                break
            if fit := units.adjusted(*counts, self.unit, item, self.count):
                return fit, [f"adjusted, because the {noun} did not all meet the same items"] * fit.adjusted
            if self.layout.crossed:
                blank = units.Units(
                    np.full(self.count, np.nan), np.bincount(self.unit, counts[1], self.count)
                )
                return blank, [f"some {noun} share no scored clip with the rest, so none can be compared"]
        return units.pooled(*counts, self.unit, self.count), []

    def _between(self, counts: Counts) -> Fit:
        own, notes = self._units(counts)
        totals, weights = (part[:, None] * self.members for part in own[:2])
        sizes = (weights > 0).sum(axis=0)
        values = welch.from_sums(welch.moments(own.totals, own.weights) @ self.members, sizes)
        pair_sizes = sizes[self.pairs].min(axis=1, initial=self.count)
        return Fit(totals, weights, values, welch.gaps(values, self.pairs), sizes, pair_sizes, notes)

    def _within(self, counts: Counts) -> Fit:
        clips = units.pooled(*counts, self._owner, len(self.members))
        unit_of_clip = np.zeros(len(self.members), dtype=int)
        unit_of_clip[self.layout.shuffled] = self.layout.unit
        totals, weights = np.zeros((2, self.count, len(self.groups)))
        np.add.at(totals, unit_of_clip, clips.totals[:, None] * self.members)
        np.add.at(weights, unit_of_clip, clips.weights[:, None] * self.members)
        sizes = (weights > 0).sum(axis=0)
        values = welch.from_sums(welch.moments(totals, weights).sum(axis=1), sizes)
        paired = Paired(clips.totals, clips.weights, unit_of_clip, self.members)
        gaps, pair_sizes = paired.gaps(self.pairs), paired.shared_units(self.pairs)
        return Fit(totals, weights, values, gaps, sizes, pair_sizes, [], paired)


def _is_complete(unit: np.ndarray, item: np.ndarray) -> bool:
    """Whether every unit met every item, and in the same proportions."""
    if not len(unit):
        return True
    (rows, unit), (columns, item) = units.compact(unit), units.compact(item)
    if len(rows) * len(columns) > len(unit):
        return False
    met = np.bincount(unit.astype(np.int64) * len(columns) + item, minlength=len(rows) * len(columns))
    met = met.reshape(len(rows), -1)
    return bool((met * len(unit) == np.outer(met.sum(axis=1), met.sum(axis=0))).all())
