"""One metric in one row under one kind of shuffle: its groups' values, its pairs' gaps, and their tests."""

from itertools import combinations
from typing import Any

import numpy as np

from avgrid.report.layout import Layout
from avgrid.report.scores import Scores
from avgrid.stats import between, stratified, units, welch
from avgrid.stats.paired import Paired
from avgrid.study.analysis import Analysis

Line = dict[str, Any]  # of an output table. What cannot be estimated is None
FEW_UNITS = 20


def percent(rate: float) -> float | None:
    return 100 * float(rate) if np.isfinite(rate) else None


class Family:
    def __init__(self, scores: Scores, layout: Layout, metric: str, analysis: Analysis) -> None:
        self.scores, self.layout, self.metric, self._analysis = scores, layout, metric, analysis
        self._scored = scores.scored
        self._totals, self._weights = (part[self._scored].astype(float) for part in scores.metrics[metric])
        self._unit, self._count = layout.unit[self._scored], int(layout.unit.max()) + 1
        self._notes: list[str] = []
        # The groups of all comparisons, side by side.
        self._groups = [(each, place) for each in layout.comparisons for place in range(len(each.groups))]
        both = [
            p
            for p in combinations(range(len(self._groups)), 2)
            if self._groups[p[0]][0] is self._groups[p[1]][0]
        ]
        self._pairs = np.array(both, dtype=int).reshape(-1, 2)
        if layout.shuffled is None:
            self._estimate_between()
        else:
            self._estimate_within(layout.shuffled)
        self.tested = (self._pair_units >= analysis.min_units) & np.isfinite(self._gaps.value)

    def _members(self, owner: np.ndarray, count: int) -> np.ndarray:
        """Owners × groups, for the owner of each scored cell."""
        members = np.zeros((count, len(self._groups)), dtype=bool)
        for column, (comparison, place) in enumerate(self._groups):
            members[owner[comparison.group[self._scored] == place], column] = True
        return members

    def _estimate_between(self) -> None:
        parts = (self._totals, self._weights, self._unit)
        fits = (units.adjusted(*parts, item[self._scored], self._count) for item in self.layout.items)
        fit = next((fit for fit in fits if fit), None)
        self._units = fit or units.pooled(*parts, self._count)
        if not fit and self.layout.crossed:
            self._notes.append(
                f"some {self.layout.noun} share no scored clip with the rest, so none can be compared"
            )
            self._units.totals[:] = np.nan
        elif self._units.adjusted:
            self._notes.append(f"adjusted, because the {self.layout.noun} did not all meet the same items")
        self._in_group = self._members(self._unit, self._count) & (self._units.weights > 0)[:, None]
        self._sizes = self._in_group.sum(axis=0)
        self._values = welch.of_groups(self._units.totals, self._units.weights, self._in_group)
        self._gaps = welch.gaps(self._values, self._pairs)
        self._pair_units = self._sizes[self._pairs].min(axis=1, initial=self._count)

    def _estimate_within(self, shuffled: np.ndarray) -> None:
        clip, count = shuffled[self._scored], int(shuffled.max()) + 1
        clips, members = units.pooled(self._totals, self._weights, clip, count), self._members(clip, count)
        unit_of_clip = np.zeros(count, dtype=int)
        unit_of_clip[shuffled] = self.layout.unit
        totals, weights = np.zeros((2, self._count, len(self._groups)))
        np.add.at(totals, unit_of_clip, clips.totals[:, None] * members)
        np.add.at(weights, unit_of_clip, clips.weights[:, None] * members)
        self._sizes = (weights > 0).sum(axis=0)
        self._values = welch.from_sums(welch.moments(totals, weights).sum(axis=1), self._sizes)
        self._paired = Paired(clips.totals, clips.weights, unit_of_clip, members)
        self._gaps, self._pair_units = self._paired.gaps(self._pairs), self._paired.shared_units(self._pairs)

    def groups(self) -> list[Line]:
        lines = []
        margins = self._values.margin(self._analysis.alpha)
        for (comparison, place), size, value, margin in zip(
            self._groups, self._sizes, self._values.value, margins, strict=True
        ):
            cells = comparison.group == place
            scored = int((cells & self._scored).sum())
            notes = [*self._caveats(size, value, margin), *self._notes, *comparison.notes]
            if unscored := int(cells.sum()) - scored:
                notes.append(f"{unscored} of {cells.sum()} cells failed or are pending")
            line: Line = {
                "compare": comparison.name,
                "group": comparison.groups[place],
                "metric": self.metric,
            }
            line |= {"units": int(size), "cells": scored, "value": percent(value)}
            line |= {"low": percent(np.maximum(value - margin, 0)), "high": percent(value + margin)}
            lines.append(self.scores.row | line | {"note": "; ".join(notes)} | self.scores.states(cells))
        return lines

    def pairs(self, families: int, draws: int, seed: int) -> list[Line]:
        """`families` is the number that Bonferroni's correction spans."""
        p_values, p_within = np.full((2, len(self._pairs)), np.nan)
        if self.tested.any():
            p_values[self.tested], p_within[self.tested] = self._test(self._pairs[self.tested], draws, seed)
        # The widest pair is chosen after looking, so the intervals must hold for all pairs at once.
        margins = self._gaps.margin(self._analysis.alpha / max(1, self.tested.sum()))
        lines = []
        for index, pair in enumerate(self._pairs):
            gap, margin, p = (
                self._gaps.value[index],
                margins[index] if self.tested[index] else np.nan,
                p_values[index],
            )
            (comparison, high), (_, low) = (self._groups[side] for side in (pair[::-1] if gap < 0 else pair))
            notes = [*self._caveats(self._pair_units[index], gap, margin), *self._notes, *comparison.notes]
            if self.layout.shuffled is not None:
                notes.append(
                    f"measured within the {self._pair_units[index]} {self.layout.noun} who are in both groups"
                )
            line: Line = {"compare": comparison.name, "metric": self.metric}
            line |= {
                "highest": comparison.groups[high],
                "lowest": comparison.groups[low],
                "gap": percent(abs(gap)),
            }
            line |= {"low": percent(abs(gap) - margin), "high": percent(abs(gap) + margin)}
            tests = {
                "p_value": p,
                "p_adjusted": np.minimum(1, p * families),
                "p_within_clip": p_within[index],
            }
            line |= {name: None if np.isnan(value) else float(value) for name, value in tests.items()}
            lines.append(self.scores.row | line | {"note": "; ".join(notes)})
        return lines

    def _test(self, pairs: np.ndarray, draws: int, seed: int) -> tuple[np.ndarray, np.ndarray | float]:
        rng = np.random.default_rng(seed)
        if self.layout.shuffled is not None:
            return self._paired.p(pairs, draws, rng), np.nan
        p_values = between.whole_unit_p(
            self._units.totals, self._units.weights, self._in_group, pairs, draws, rng
        )
        if not self.layout.crossed:
            return p_values, np.nan
        item = self.layout.items[0]
        shape = (self._count, int(item.max()) + 1)
        place = np.ravel_multi_index((self._unit, item[self._scored]), shape)
        sums = [
            np.bincount(place, part, shape[0] * shape[1]).reshape(shape)
            for part in (self._totals, self._weights, None)
        ]
        with np.errstate(invalid="ignore"):  # repeats are averaged, and a missing cell becomes NaN
            totals, weights = sums[0] / sums[2], sums[1] / sums[2]
        return p_values, stratified.within_item_p(totals, weights, self._in_group, pairs, draws, rng)

    def _caveats(self, size: int, value: float, margin: float) -> list[str]:
        noun, least = self.layout.noun, self._analysis.min_units
        if not size:
            return [f"no scored {noun}"]
        if size < least:
            return [f"not tested: fewer than {least} {noun}"]
        if np.isfinite(value) and np.isnan(margin):
            return [f"no interval: the {noun} do not differ"]
        return [f"rough interval: fewer than {FEW_UNITS} {noun}"] if size < FEW_UNITS else []
