"""One row less another, cell by cell, and the test of what that does to each gap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from avgrid.analysis import layout
from avgrid.analysis.attributes import Labels
from avgrid.analysis.estimates import bounds, pairs
from avgrid.analysis.estimates.family import Family
from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.estimates.missing import Missing
from avgrid.analysis.layout import Layout
from avgrid.analysis.lines import Line, Note, Notes
from avgrid.analysis.results import primary_of
from avgrid.analysis.scores import STATES, Scores
from avgrid.stats import intervals, ratios, unseen
from avgrid.stats.intervals import Gaps, Interval
from avgrid.stats.rates import ROUNDING, Rates
from avgrid.stats.shuffles import draws_for
from avgrid.study.analysis import Analysis
from avgrid.tasks.metrics import Counts, Metric

Outcome = Literal["widens", "narrows", "reverses", "undecided"]

_ITEM = 32  # bits below the item in a stimulus's number
_CEILING = 0.75  # of the way from a perfect score to the worst
_WIDEST_RATIO = 4  # of the two ends of an interval, for a ratio of costs to be given
# Unbounded, and in no sense a count of trials.
_CHANGE = Metric("change", "change", percent=False, bounds=(-math.inf, math.inf))


class GapChange(TypedDict):
    """What a row does to one gap of its baseline. Gaps and costs are positive where `group` fares worse."""

    compare: str
    metric: str
    group: str  # the worse served, in the row where the gap is wider
    other_group: str
    units: int
    gap_before: float | None
    gap_after: float | None
    change: float | None
    low: float | None
    high: float | None
    p_value: float | None  # corrected within the family
    p_adjusted: float | None  # and across all of them, as the interval is
    outcome: Outcome
    pays_more: str | None
    note: Notes
    before: float | None
    after: float | None
    cost: float | None
    cost_low: float | None
    cost_high: float | None
    other_before: float | None
    other_after: float | None
    other_cost: float | None
    other_cost_low: float | None
    other_cost_high: float | None
    cost_ratio: float | None  # the larger over the smaller
    cost_ratio_low: float | None
    cost_ratio_high: float | None
    ratio_before: float | None  # of the groups' errors
    ratio_after: float | None
    p_ratio: float | None
    p_new_clips: float | None
    missing_low: float | None
    missing_high: float | None
    change_capped: float | None


def _by_stimulus(row: Scores, metric: Metric) -> tuple[np.ndarray, np.ndarray, Counts]:
    """The sorted stimuli that were scored, a cell of each, and their counts."""
    stimuli, first, which = np.unique(row.stimulus()[row.scored], return_index=True, return_inverse=True)
    counts = Counts(*(np.bincount(which, part, len(stimuli)) for part in row.counts(metric)))
    return stimuli, np.flatnonzero(row.scored)[first], counts


def paired_change(row: Scores, base: Scores, metric: Metric) -> tuple[Scores, bool] | None:
    """Cells whose one metric is the difference, and whether that holds within any group of them too."""
    if "face" in base.index and "face" not in row.index:
        return None
    (stimuli, cells, own), (known, _, other) = _by_stimulus(row, metric), _by_stimulus(base, metric)
    if not len(known):
        return None
    wanted = stimuli if "face" in base.index else stimuli >> _ITEM << _ITEM
    place = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    shared = known[place] == wanted
    (totals, weights), (base_totals, base_weights) = (
        (p[shared] for p in own),
        (p[place[shared]] for p in other),
    )
    if not (weights.sum() and base_weights.sum()):
        return None
    if alike := bool(np.allclose(weights, base_weights)):
        change = totals - base_totals
    else:  # the other ratio, linearised and put on this one's weights
        rate, scale = base_totals.sum() / base_weights.sum(), weights.sum() / base_weights.sum()
        change = totals - rate * weights - (base_totals - rate * base_weights) * scale
    difference = replace(metric, bounds=(-math.inf, math.inf), proportion=False, runaway_length=0)
    bare = replace(row, metrics={}, repeated=False).take(cells[shared])
    return replace(bare, metrics={difference: Counts(change, weights)}), alike


def against_zero(changes: Rates, freedom: np.ndarray) -> Gaps:
    value = np.where(np.abs(changes.value) <= ROUNDING, 0, changes.value)
    paired = np.zeros(len(value), dtype=bool)
    return Gaps(value, changes.variance, freedom, changes, changes, intervals.Scale(), paired, changes)


def gap_changes(
    both: Sequence[tuple[Scores, Scores]], labels: Labels, analysis: Analysis, seed: int
) -> list[list[Line]]:
    """For each row and baseline, a `GapChange` for each pair of groups, corrected over all of them."""
    changes = [list(_changes(row, base, labels, analysis)) for row, base in both]
    families = max(1, sum(change.could_reject for some in changes for change in some))
    return [[line for change in some for line in change.lines(families, seed)] for some in changes]


def _changes(row: Scores, base: Scores, labels: Labels, analysis: Analysis) -> Iterator["_Change"]:
    metric = primary_of(row.metrics, analysis)
    if metric not in base.metrics or not base.index.keys() <= row.index.keys():
        return
    cells, before, after = _matched(row, base, metric)
    alike = np.allclose(before.weights[cells.scored], after.weights[cells.scored])
    for each in layout.layouts(cells, labels, analysis):
        if each.table not in base.index:  # without a picture there was no gap between faces
            continue
        for part in [each] if alike else [replace(each, comparisons=[one]) for one in each.comparisons]:
            if any(len(comparison.groups) > 1 for comparison in part.comparisons):
                yield _Change(cells, part, labels, analysis, metric, before, after)


def _matched(row: Scores, base: Scores, metric: Metric) -> tuple[Scores, Counts, Counts]:
    """Each cell that either row lists, as failed unless both scored it, and its counts in each of them."""
    same_tables = base.index.keys() == row.index.keys()
    bare = [replace(each, metrics={}, repeated=False) for each in ((row, base) if same_tables else (row,))]
    listed = Scores.joined(bare)
    stimuli, first = np.unique(listed.stimulus(), return_index=True)
    shared, found = np.ones(len(stimuli), dtype=bool), []
    for each, wanted in ((base, stimuli if same_tables else stimuli >> _ITEM << _ITEM), (row, stimuli)):
        known, _, counts = _by_stimulus(each, metric)
        place = np.searchsorted(known, wanted)
        scored = np.r_[known, -1][place] == wanted
        shared &= scored
        found.append(Counts(*(np.r_[part, 0.0][place] * scored for part in counts)))
    state = np.where(shared, STATES.index("ok"), STATES.index("failed"))
    return replace(listed.take(first), state=state), found[0], found[1]


class _Sides(NamedTuple):
    """The first five have a line for the baseline, and one for the row."""

    values: np.ndarray  # of each group
    errors: np.ndarray  # its distance from a perfect score
    at_ceiling: np.ndarray
    gaps: np.ndarray  # of each pair
    clear: np.ndarray  # whether the gap's corrected interval leaves out 0; known only where a gap turns over
    costs: np.ndarray  # lines for each group's cost, and the ends of its interval
    missing: unseen.Allowance  # how far cells without a score could move each pair's change


class _Change:
    """One family of pairs of groups, on the cells that a row and its baseline both scored."""

    def __init__(
        self,
        cells: Scores,
        design: Layout,
        labels: Labels,
        analysis: Analysis,
        metric: Metric,
        before: Counts,
        after: Counts,
    ) -> None:
        self._metric, self._analysis, scored = metric, analysis, cells.scored
        self._change = replace(_CHANGE, per_person=metric.per_person)
        self._before, self._after = (Counts(*(part[scored] for part in each)) for each in (before, after))
        low, high = metric.ends(Counts(*map(np.concatenate, zip(self._before, self._after, strict=True))))
        self._span = high - low
        self._reach = self._span if metric.percent or metric.worst is not None else math.inf
        totals, weights = np.zeros(len(scored)), np.maximum(before.weights, after.weights)
        self._group = design.comparisons[0].group[scored] + 1  # it matters only if the weights differ
        totals[scored], weights[scored] = ratios.difference(*self._after, *self._before, self._group)
        cells = replace(cells, metrics={self._change: Counts(totals, weights)})
        self._frame = Frame(cells, design, labels)
        self._family = Family(self._frame, self._change, analysis, True, Missing(cells, [design]))
        # A model that cannot hear the condition gives the same scores, and should cost the others no power.
        self.could_reject = bool(self._family.tested.any() and (np.abs(totals) > ROUNDING).any())

    def _fit(self, metric: Metric, counts: Counts) -> Fit:
        return Fit(self._frame, metric, counts, self._analysis.min_units)

    def _test(self, fit: Fit, level: float) -> tuple[np.ndarray, Interval, np.ndarray]:
        """P-values within the family, intervals at `level` for each pair, and p-values for new clips."""
        (wider, clips), tests = fit.new_clips, pairs.independent_tests(self._family)
        gaps, wider = (each.of_costs(self._analysis.alpha, level) for each in (fit.gaps, wider))
        p, interval = gaps.p(), gaps.interval(level)
        for_new_clips = wider.p() if clips.variance.any() or clips.different.any() else p
        if clips.different.any():  # then a change "on these clips" may be the sentences', not the people's
            p = np.where(clips.different, for_new_clips, p)
            interval = Interval(*np.where(clips.different, wider.interval(level), interval))
        tested = self._family.tested
        return (
            np.where(tested, intervals.corrected(p, tests), np.nan),
            Interval(*np.where(tested, interval, np.nan)),
            np.where(tested & clips.shared & clips.known, intervals.corrected(for_new_clips, tests), np.nan),
        )

    def _p_ratio(self, errors: np.ndarray, wanted: np.ndarray, level: float) -> np.ndarray:
        """Whether the ratio of two groups' errors changes. `errors` are all groups', before and after."""
        found, metric = np.full(len(wanted), np.nan), self._metric
        wanted = wanted & (errors[:, self._frame.pairs] > ROUNDING).all(axis=(0, 2))
        for comparison, groups, own in self._frame.comparisons():
            if not (wanted & own).any():
                continue
            group = comparison.group[self._frame.scores.scored]
            rates = np.where(errors > ROUNDING, errors, 1)[:, groups][:, group]
            before, after = (
                (_worse(metric) * (each.totals - metric.best * each.weights), each.weights)
                for each in (self._before, self._after)
            )
            counts = Counts(*ratios.log_ratio(*after, rates[1], *before, rates[0]))
            found[wanted & own] = self._test(self._fit(self._change, counts), level)[0][wanted & own]
        return found

    def lines(self, families: int, seed: int) -> Iterator[Line]:
        family, frame, shown, alpha = self._family, self._frame, self._metric.shown, self._analysis.alpha
        fit, tested, worse = family.fit, family.tested, _worse(self._metric)
        level = intervals.level_of_each(alpha / families, tests := pairs.independent_tests(family))
        p, interval, p_new_clips = self._test(fit, level)
        by_t_test = p * families <= alpha
        p = np.maximum(p, intervals.corrected(fit.gaps.p_of_the_spared(self._reach), tests))
        by_estimator = p * families <= alpha
        if by_estimator.any():  # elsewhere the shuffles could change no verdict
            rng, draws = np.random.default_rng(seed), draws_for(families, alpha)
            p[tested] = np.maximum(p[tested], pairs.whole_unit_p(family, fit.by_unit(), draws, rng))
        significant = p * families <= alpha
        interval = Interval(
            np.where(significant, interval.low, np.minimum(interval.low, 0)),
            np.where(significant, interval.high, np.maximum(interval.high, 0)),
        )
        sides = self._sides(significant, level)
        p_ratio, capped = self._p_ratio(sides.errors, significant, level), self._capped()
        with_missing = bounds.widened(interval, sides.missing)

        for index, pair in enumerate(frame.pairs):
            change, gaps = fit.gaps.value[index], sides.gaps[:, index]
            turned = worse * gaps[np.argmax(np.abs(gaps))] < 0
            (first, second), sign = pair[::-1] if turned else pair, -worse if turned else worse
            (comparison, place), (_, other_place) = frame.groups[first], frame.groups[second]
            more, less = (first, second) if sign * change > 0 else (second, first)
            outcome: Outcome = "undecided"
            notes = self._caveats(index, interval)
            if significant[index]:
                outcome = self._outcome(index, sides, capped[index], notes)
            elif by_estimator[index]:
                notes.append(Note("design", "the permutation test does not bear it out"))
            elif by_t_test[index]:
                notes.append(Note("design", f"so few {frame.layout.noun} could seem spared by luck"))
            (low, high), (missing_low, missing_high) = (
                map(shown, np.sort([sign * each.low[index], sign * each.high[index]]))
                for each in (interval, with_missing)
            )
            times = _cost_ratio(sides.costs[:, more], sides.costs[:, less])
            if not tested[index] or self._own_clips(index):
                times = (np.nan,) * 3
            errors = [
                a / b if b > ROUNDING and a >= 0 else np.nan for a, b in sides.errors[:, [first, second]]
            ]
            lacking = family.missing[pair].any()
            line = GapChange(
                compare=comparison.name,
                metric=self._metric.name,
                group=comparison.groups[place],
                other_group=comparison.groups[other_place],
                units=int(fit.pair_sizes[index]),
                gap_before=shown(sign * gaps[0]),
                gap_after=shown(sign * gaps[1]),
                change=shown(sign * change),
                low=low,
                high=high,
                p_value=pairs.known(p[index]),
                p_adjusted=_adjusted(p[index], families),
                outcome=outcome,
                pays_more=comparison.groups[frame.groups[more][1]] if abs(change) > 0 else None,
                note=Notes.joining([*notes, *fit.notes(comparison), *family.notes, *comparison.notes]),
                before=shown(sides.values[0, first]),
                after=shown(sides.values[1, first]),
                cost=shown(sides.costs[0, first]),
                cost_low=shown(sides.costs[1, first]),
                cost_high=shown(sides.costs[2, first]),
                other_before=shown(sides.values[0, second]),
                other_after=shown(sides.values[1, second]),
                other_cost=shown(sides.costs[0, second]),
                other_cost_low=shown(sides.costs[1, second]),
                other_cost_high=shown(sides.costs[2, second]),
                cost_ratio=pairs.known(times[0]),
                cost_ratio_low=pairs.known(times[1]),
                cost_ratio_high=pairs.known(times[2]),
                ratio_before=pairs.known(errors[0]),
                ratio_after=pairs.known(errors[1]),
                p_ratio=_adjusted(p_ratio[index], families),
                p_new_clips=_adjusted(np.maximum(p[index], p_new_clips[index]), families),
                missing_low=missing_low if lacking else None,
                missing_high=missing_high if lacking else None,
                change_capped=shown(sign * capped[index]),
            )
            yield {**frame.scores.row, **line}

    def _sides(self, significant: np.ndarray, level: float) -> _Sides:
        fit, metric, analysis, worse = self._family.fit, self._metric, self._analysis, _worse(self._metric)
        before = self._fit(metric, self._before)
        values = np.array([before.values.value, before.values.value + fit.values.value])
        gaps = np.array([before.gaps.value, before.gaps.value + fit.gaps.value])
        clear = np.zeros(gaps.shape, dtype=bool)
        if (significant & (gaps[0] * gaps[1] < 0)).any():
            both = (before, self._fit(metric, self._after))
            clear = np.array([np.prod(each.gaps.interval(level), axis=0) > 0 for each in both])
        ends = np.array(against_zero(fit.values, fit.values.freedom).interval(analysis.alpha))
        ends = np.where(fit.values.units >= analysis.min_units, ends, np.nan)
        costs = np.vstack([worse * fit.values.value, np.sort(worse * ends, axis=0)])
        errors = worse * (values - metric.best) if metric.has_best else np.full(values.shape, np.nan)
        lost = unseen.missing(fit.values.value, self._family.missing, -self._span, self._span)
        missing = bounds.Doubts(lost, lost, lost).of_gaps(self._frame.pairs).missing
        at_ceiling = errors >= _CEILING * self._reach
        return _Sides(values, errors, at_ceiling, gaps, clear, costs, missing)

    def _own_clips(self, index: int) -> bool:
        return bool(self._family.fit.new_clips[1].different[index])

    def _caveats(self, index: int, interval: Interval) -> list[Note]:
        fit, notes = self._family.fit, pairs.pair_caveats(self._family, index, interval)
        if fit.paired:
            who = f"{fit.pair_sizes[index]} {self._frame.layout.noun}"
            notes.append(Note("within_units", f"measured within the {who} who are in both groups"))
        clips = fit.new_clips[1]
        if self._family.tested[index] and clips.shared[index] and not clips.known[index]:
            notes.append(Note("few_clips", "the clips are too few to speak for others"))
        return notes

    def _outcome(self, index: int, sides: _Sides, capped: float, notes: list[Note]) -> Outcome:
        """Of a significant change. What casts doubt on it is added to `notes`."""
        change, pair, gaps = (
            self._family.fit.gaps.value[index],
            self._frame.pairs[index],
            sides.gaps[:, index],
        )
        if abs(change) <= sides.missing[int(change < 0)][index] and pairs.is_uneven(self._family, pair):
            notes.append(Note("missing", "the groups lost unequal shares of answers, which could make it"))
            return "undecided"
        if capped * np.sign(change) < abs(change) / 2:
            notes.append(Note("fragile", "answers longer than their references make most of it"))
        smaller, larger = np.argsort(np.abs(gaps))
        if sides.at_ceiling[smaller, pair].any():
            notes.append(Note("ceiling", "a group is near the worst score, where any gap closes"))
        # A gap that starts or ends as mere noise has no sign to reverse.
        if gaps[0] * gaps[1] < 0 and (
            sides.clear[smaller, index] or 2 * abs(gaps[smaller]) > abs(gaps[larger])
        ):
            return "reverses"
        return "widens" if larger else "narrows"

    def _capped(self) -> np.ndarray:
        """The changes, with each cell's errors capped at its reference's length."""
        if not self._metric.can_run_away:
            return np.full(len(self._frame.pairs), np.nan)
        after, before = (Counts(np.minimum(*each), each.weights) for each in (self._after, self._before))
        return self._fit(self._change, Counts(*ratios.difference(*after, *before, self._group))).gaps.value


def _cost_ratio(more: np.ndarray, less: np.ndarray) -> tuple[float, ...]:
    """With its interval, from each cost with its own. NaN unless both are clear of 0 and it is narrow."""
    if not (more[1] > 0 and less[1] > 0):
        return (np.nan,) * 3
    margins = np.hypot(more[1:] - more[0], less[:0:-1] - less[0])  # below and above, as for any two groups
    of_gap = Interval(*(more[0] - less[0] + margins * [-1, 1]))
    low, high = ratios.interval(
        more[0], less[0], Interval(*more[1:]), Interval(*less[1:]), of_gap, np.zeros(())
    )
    return (more[0] / less[0], float(low), float(high)) if high <= _WIDEST_RATIO * low else (np.nan,) * 3


def _worse(metric: Metric) -> int:
    return -1 if metric.higher_is_better else 1


def _adjusted(p: float, families: int) -> float | None:
    return pairs.known(np.minimum(1, p * families))
