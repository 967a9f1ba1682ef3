"""One row's subgroups: their gaps and their own p-values, before any correction for the search."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from avgrid.analysis.attributes import Labels
from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.layout import Comparison, Layout
from avgrid.analysis.lines import Note
from avgrid.analysis.scores import Scores, scale_of
from avgrid.analysis.search.subgroups import Between, Name, Subgroups, Within
from avgrid.stats import new_clips, rates, search, shuffles, welch
from avgrid.stats.intervals import Gaps
from avgrid.stats.units import compact
from avgrid.study.analysis import Analysis
from avgrid.tasks.metrics import Counts, Metric


class Measured(NamedTuple):
    """A subgroup less those whom it is set against, as an entry of `gaps`."""

    gaps: Gaps
    at: int
    p: float  # two-sided; NaN if it cannot be tested
    notes: list[Note]


@dataclass(frozen=True)
class Subgroup:
    name: Name
    kind: Between | Within
    at: int  # among those of its kind
    measured: Measured
    p: float  # one-sided, for being served worse
    cells: int
    missing: tuple[float, float]  # the shares of its cells and of the others' that have no score

    def inside(self) -> np.ndarray:
        return self.kind.inside(self.at) if isinstance(self.kind, Between) else self.kind.cells


class Row:
    def __init__(
        self, scores: Scores, metric: Metric, labels: Labels, analysis: Analysis, turned: bool = False
    ) -> None:
        """`turned` looks for subgroups at the other end of the scale."""
        self.scores, self.metric, self._labels, self._least = scores, metric, labels, analysis.min_units
        self.sign = -1 if metric.higher_is_better != turned else 1
        self._counts = Counts(*np.zeros((2, len(scores.state))))
        self._counts.totals[scores.scored], self._counts.weights[scores.scored] = scores.counts(metric)
        self.listed = Subgroups(scores, self._counts.weights > 0, labels, analysis)
        self._frames: dict[str, tuple[Frame, np.ndarray]] = {}
        self.subgroups = [
            *(each for kind in self.listed.between for each in self._between(kind)),
            *map(self._within, self.listed.within),
        ]

    def sample(self, kind: Between, kept: np.ndarray | bool = True) -> search.Sample:
        """Of the `kept` cells, turned so that more is worse."""
        totals, weights = self._of_units(kind.design, self._net(kind.design)[1], kind.cells & kept)
        if self.metric.per_person:
            totals, weights = Counts(totals, weights).evened(np.arange(len(totals)))
        return search.Sample(self.sign * totals, weights, kind.members)

    def differences(self, kind: Within, kept: np.ndarray | bool = True) -> np.ndarray:
        totals = self.sign * self._counts.totals
        own, rest = (self._of_units(kind.design, totals, side & kept) for side in (kind.cells, ~kind.cells))
        return search.differences(own, rest, self.metric.per_person)

    def statistics(self, kind: Between | Within, kept: np.ndarray | bool = True) -> welch.Estimate:
        """Those that the shuffles take, for each subgroup of a kind."""
        if isinstance(kind, Between):
            return search.against_rest(self.sample(kind, kept), kind.profile)
        totals, weights = self.differences(kind, kept)[..., None]
        return search.within_units(totals, weights, np.ones(len(totals)))

    def _of_units(self, design: Layout, totals: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(design.unit, part * cells) for part in (totals, self._counts.weights)])

    def _net(self, design: Layout) -> tuple[Frame, np.ndarray]:
        """With the cells' totals, net of their items if the units did not all meet the same ones."""
        if design.table not in self._frames:
            frame, totals = Frame(self.scores, design, self._labels), self._counts.totals.copy()
            if (item := frame.uneven_items) is not None:
                counts = self.scores.counts(self.metric)
                totals[self.scores.scored] = search.net_of_items(*counts, frame.unit, item)
            self._frames[design.table] = frame, totals
        return self._frames[design.table]

    def _between(self, kind: Between) -> Iterator[Subgroup]:
        design, scored, own = kind.design, self.scores.scored, self.statistics(kind)
        shuffled, has_other_items = search.one_sided(own.p(), own.value), self._has_other_items(kind)
        cells, lost = (
            np.bincount(kind.profile[design.unit], kind.cells & some) for some in (scored, ~scored)
        )
        inside = np.array([kind.members @ cells, kind.members @ lost])
        outside = np.array([[cells.sum()], [lost.sum()]]) - inside
        missing = np.array([side[1] / side.sum(axis=0) for side in (inside, outside)]).T.tolist()
        for at, (name, measured) in enumerate(zip(kind.names, self._pooled(kind), strict=True)):
            least = shuffled[at]
            if has_other_items[at]:
                measured, least = self._fitted(design, kind.inside(at), kind.cells), 0
            p = np.maximum(least, self._p(measured))
            yield Subgroup(name, kind, at, measured, float(p), int(inside[0, at]), tuple(missing[at]))

    def _within(self, kind: Within) -> Subgroup:
        scored, own = self.scores.scored, self.statistics(kind)
        design = replace(kind.design, shuffled=compact(self.scores.index[kind.design.table])[1])
        measured = self._fitted(design, kind.cells, np.ones_like(scored))
        least = search.lopsided_variance(*self._counts, design.unit, kind.cells, self.differences(kind)[1])
        own = own._replace(variance=np.maximum(own.variance, least))
        p = np.maximum(search.one_sided(own.p(), own.value)[0], self._p(measured))
        missing = 1 - scored[kind.cells].mean(), 1 - scored[~kind.cells].mean()
        return Subgroup(kind.name, kind, 0, measured, float(p), int(scored[kind.cells].sum()), missing)

    def _p(self, measured: Measured) -> np.ndarray:
        return search.one_sided(np.array(measured.p), self.sign * measured.gaps.value[measured.at])

    def _has_other_items(self, kind: Between) -> np.ndarray:
        frame, found = self._net(kind.design)[0], np.zeros(len(kind.names), dtype=bool)
        weights = (self._counts.weights * kind.cells)[self.scores.scored]
        for item in (frame.uneven_items, frame.clips):
            if item is not None:
                unlike = search.imbalance(weights, frame.unit, item, kind.profile, kind.members)
                found |= unlike > new_clips.MOST_IMBALANCE
        return found

    def _pooled(self, kind: Between) -> Iterator[Measured]:
        """By the report's estimator, for many subgroups at once."""
        totals, weights, members = self.sample(kind)
        notes = []
        if self._net(kind.design)[0].uneven_items is not None:
            notes = [
                Note("design", f"adjusted, because the {kind.design.noun} did not all meet the same items")
            ]
        for some in shuffles.chunks(len(kind.names), len(totals)):
            outside = members[some].toarray()[:, kind.profile] == 0
            count = len(outside)
            group = (outside + 2 * np.arange(count)[:, None]).ravel()
            values = rates.estimate(
                np.tile(self.sign * totals, count), np.tile(weights, count), group, 2 * count
            )
            if not kind.design.crossed and self._labels.has_faces:
                values = values._replace(trials=values.trials / self.scores.faces)
            gaps = Gaps.between(values, np.arange(2 * count).reshape(-1, 2), scale_of(self.metric))
            yield from (Measured(gaps, at, p, notes) for at, p in enumerate(gaps.p()))

    def _fitted(self, design: Layout, inside: np.ndarray, among: np.ndarray) -> Measured:
        """As a pair of groups would be, with the fit of group + item and the allowance for new clips."""
        two = Comparison("", ["inside", "outside"], np.where(among, ~inside, -1), [])
        totals, weights = self.scores.counts(self.metric)
        counts = Counts(totals * among[self.scores.scored], weights * among[self.scores.scored])
        frame = Frame(self.scores, replace(design, comparisons=[two]), self._labels)
        fit = Fit(frame, self.metric, counts, self._least)
        (wider, clips), notes = fit.new_clips, fit.notes(two)
        if fit.paired:
            notes.append(
                Note("design", f"measured within the {fit.pair_sizes[0]} {design.noun} who have both")
            )
        if not clips.different[0]:
            return Measured(fit.gaps, 0, fit.gaps.p()[0], notes)
        if not clips.known[0]:
            note = Note("not_tested", "it has other clips than the rest, and too few to tell the two apart")
            return Measured(fit.gaps, 0, np.nan, [note])
        notes.append(
            Note("different_clips", "it has other clips than the rest", "the test allows for new clips")
        )
        return Measured(wider, 0, wider.p()[0], notes)
