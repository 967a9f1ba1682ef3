"""One metric's estimates on a frame. Values, intervals, tests, contrasts, gate and power all start here."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.layout import Comparison
from avgrid.analysis.lines import Note
from avgrid.analysis.scores import scale_of
from avgrid.stats import items, new_clips, rates, unseen
from avgrid.stats.intervals import Gaps, satterthwaite
from avgrid.stats.paired import Paired
from avgrid.stats.rates import Rates
from avgrid.tasks.metrics import Counts, Metric


class _Part(NamedTuple):
    """One comparison. The arrays have an entry for each unit of each group."""

    values: Rates
    unit: np.ndarray
    group: np.ndarray
    totals: np.ndarray
    weights: np.ndarray
    by_item: items.Fit | None


class Fit:
    def __init__(self, frame: Frame, metric: Metric, counts: Counts, least: int) -> None:
        self._frame, self._metric, self.least = frame, metric, least
        self._within, self._item = frame.layout.shuffled is not None, frame.uneven_items
        self.counts = counts.evened(frame.unit) if metric.per_person and not self._within else counts
        self._of_owner = Counts(*(np.bincount(frame.owner, part, frame.owners) for part in self.counts))
        self._parts = {each.name: self._part(each) for each, _, _ in frame.comparisons()}
        nothing = rates.estimate(np.zeros(0), np.zeros(0), np.zeros(0, dtype=int), 0)
        self.values = Rates.joined([nothing, *(part.values for part in self._parts.values())])
        if not frame.layout.crossed and frame.labels.has_faces:
            self.values = self.values._replace(trials=self.values.trials / frame.scores.faces)
        self.paired = None
        if self._within:
            self.paired = Paired(*self._of_owner, frame.unit_of_owner, frame.members, metric.per_person)
        self.__dict__.pop("_by_item", None)  # it is as large as the cells

    def notes(self, comparison: Comparison) -> list[Note]:
        if self._parts[comparison.name].by_item:
            return [
                Note(
                    "design",
                    f"adjusted, because the {self._frame.layout.noun} did not all meet the same items",
                )
            ]
        return []

    def is_adjusted(self, comparison: Comparison) -> bool:
        return self._parts[comparison.name].by_item is not None

    def net_of_items(self, comparison: Comparison) -> Counts:
        """The cells' counts as if all had been of the average item."""
        (totals, weights), by_item = self.counts, self._parts[comparison.name].by_item
        return Counts(totals - weights * by_item.effects[self._item] if by_item else totals, weights)

    def leverage(self, comparison: Comparison, first: int, second: int) -> np.ndarray:
        """What 1 more in each cell's total adds to one group's value less another's.

        Every gap is linear in the totals, so this splits it exactly among any parts of them.
        """
        frame, weights, scale = self._frame, self.counts.weights, self._frame.scores.shares
        if self._metric.per_person and not self._within:
            scale = Counts(scale, frame.scores.counts(self._metric).weights).evened(frame.unit).totals
        group = frame.group_of_owner[comparison.name][frame.owner]
        if self._within:
            group = np.where(self._of_owner.weights[frame.owner] > 0, group, -1)
            one, other = (np.bincount(frame.unit, weights * (group == at)) for at in (first, second))
            share = one * other / np.maximum(one + other, 1e-300)
            share = (share > 0).astype(float) if self._metric.per_person else share
            one, other = (share / share.sum() / np.maximum(side, 1e-300) for side in (one, other))
            return np.asarray(
                scale * ((group == first) * one[frame.unit] - (group == second) * other[frame.unit])
            )
        part = self._parts[comparison.name]
        if part.by_item and self._item is not None:
            own = np.append(part.by_item.inverse[first] - part.by_item.inverse[second], 0)[group]
            of_item = np.bincount(self._item, own * weights) * part.by_item.per_item
            return np.asarray(scale * (group >= 0) * (own - of_item[self._item]))
        one, other = (part.weights[part.group == at].sum() for at in (first, second))
        return np.asarray(scale * ((group == first) / one - (group == second) / other))

    def _part(self, comparison: Comparison) -> _Part:
        frame, count = self._frame, len(comparison.groups)
        of_owner = frame.group_of_owner[comparison.name]
        unit = np.flatnonzero(of_owner >= 0)
        group, totals, weights = of_owner[unit], *(part[unit] for part in self._of_owner)
        by_item = None
        if self._within:
            entries, entry = np.unique(frame.unit_of_owner[unit] * count + group, return_inverse=True)
            unit, group = np.divmod(entries, count)
            totals, weights = np.bincount(entry, totals), np.bincount(entry, weights)
            if self._metric.per_person:
                totals, weights = Counts(totals, weights).evened(np.arange(len(entries)))
        elif self._item is not None and len(unit):
            cells = Counts(*(part[unit] for part in self._by_item))
            if by_item := items.fit(*cells, group, count, self.least):
                totals = totals - cells.weights @ by_item.effects
        values = rates.estimate(totals, weights, group, count)
        if by_item:
            value = np.where(values.units > 0, by_item.values, np.nan)
            variance = np.where(values.units > 1, np.diag(by_item.covariance), 0)
            values = values._replace(value=value, variance=variance)
        if self._metric.runaway_length:
            errors = self._metric.errors(self.counts)
            wild = np.flatnonzero(unseen.is_runaway(errors, self.counts.weights))
            wild = wild[of_owner[frame.owner[wild]] >= 0]
            unmet = unseen.unmet_variance(errors[wild], of_owner[frame.owner[wild]], values.trials)
            values = values._replace(unmet=unmet)
        return _Part(values, unit, group, totals, weights, by_item)

    @cached_property
    def _by_item(self) -> tuple[sparse.csr_array, ...]:
        assert self._item is not None
        shape = (self._frame.count, int(self._item.max()) + 1)
        return tuple(
            sparse.csr_array((part.astype(float), (self._frame.unit, self._item)), shape)
            for part in self.counts
        )

    @cached_property
    def gaps(self) -> Gaps:
        pairs = self._frame.pairs
        gaps = Gaps.between(self.values, pairs, scale_of(self._metric))
        if self.paired:
            inside = self.paired.gaps(pairs)
            value = np.where(np.abs(inside.value) <= rates.ROUNDING, 0, inside.value)
            return replace(gaps, value=value, variance=inside.variance, freedom=inside.freedom, within=inside)
        for comparison, groups, own in self._frame.comparisons():
            if by_item := self._parts[comparison.name].by_item:
                places = tuple((pairs[own] - groups.start).T)
                gaps.variance[own] = items.of_pairs(by_item.covariance)[places]
                freedom = gaps.freedom[own]
                gaps.freedom[own] = np.maximum(freedom * by_item.linked[places], np.minimum(freedom, 1))
                gaps.independent[own] = False
        return gaps

    @cached_property
    def pair_sizes(self) -> np.ndarray:
        """The units of each pair's smaller group, or those that are in both."""
        gaps = self.gaps
        return np.minimum(gaps.first.units, gaps.second.units) if gaps.within is None else gaps.within.units

    @cached_property
    def pair_effective(self) -> np.ndarray:
        gaps = self.gaps
        if gaps.within is not None:
            return gaps.within.effective
        return np.minimum(gaps.first.effective, gaps.second.effective)

    def by_unit(self) -> Counts:
        """Units × groups, and 0 outside a unit's groups."""
        found = Counts(*np.zeros((2, self._frame.count, len(self._frame.groups))))
        for comparison, groups, _ in self._frame.comparisons():
            part = self._parts[comparison.name]
            found.totals[part.unit, part.group + groups.start] = part.totals
            found.weights[part.unit, part.group + groups.start] = part.weights
        return found

    @cached_property
    def new_clips(self) -> tuple[Gaps, new_clips.NewClips]:
        """The gaps' uncertainty if the clips were drawn anew too."""
        frame, gaps, count = self._frame, self.gaps, len(self._frame.pairs)
        found = new_clips.NewClips(*np.zeros((3, count)), *np.zeros((3, count), dtype=bool))
        for comparison, groups, own in frame.comparisons():
            part, group = self._parts[comparison.name], frame.group_of_owner[comparison.name][frame.owner]
            used = (group >= 0) & (self.counts.weights > 0)
            if frame.clips is None or not used.any() or not own.any():
                continue
            totals, weights, unit, group = (
                each[used] for each in (*self.net_of_items(comparison), frame.unit, group)
            )
            residuals = totals - weights * part.values.value[group]
            if self._within:  # a person's own level is no part of such a gap
                residuals -= weights * np.bincount(unit, residuals)[unit] / np.bincount(unit, weights)[unit]
            estimates = new_clips.estimate(
                *(residuals, weights, unit, frame.clips[used], group, len(comparison.groups)),
                frame.pairs[own] - groups.start,
                part.by_item.inverse if part.by_item else None,
                part.by_item is not None and frame.layout.shares_items,
            )
            for whole, some in zip(found, estimates, strict=True):
                whole[own] = some
        with np.errstate(divide="ignore", invalid="ignore"):
            of_clips = np.where(found.doubt > 0, found.variance**2 / found.doubt, np.inf)
        freedom = satterthwaite((gaps.variance, gaps.freedom), (found.variance, of_clips))
        # A few clips that happen to be alike must not pass for proof that clips do not matter.
        freedom = np.where(found.different, np.minimum(freedom, found.freedom), freedom)
        wider = replace(gaps, more=found.variance, freedom=np.minimum(freedom, gaps.freedom))
        return wider, found
