"""A family's pairs of groups: their gaps, tests and bounds, and what each allows one to say."""

from typing import NamedTuple

import numpy as np

from avgrid.analysis.estimates import bounds, ratios
from avgrid.analysis.estimates.family import Family, caveats, level_for_failing
from avgrid.analysis.estimates.robustness import Robustness
from avgrid.analysis.lines import CONTROLLED, Line, Note, Notes, Outcome, Pair
from avgrid.stats import between, intervals, stratified, welch
from avgrid.stats.intervals import Gaps, Interval
from avgrid.stats.shuffles import KeptOrders
from avgrid.tasks.metrics import Counts

FOUND: tuple[Outcome, ...] = ("gap", "gap_on_these_clips")
UNEVEN_LOSS = 2  # as a ratio of two groups' missing shares


class _Claim(NamedTuple):
    """A test with its intervals. They leave out 0 just where the test rejects."""

    p: np.ndarray  # corrected within the family
    together: Interval  # for all of the family's pairs at once
    alone: Interval
    sure: Interval  # for all families at once

    def where(self, chosen: np.ndarray, other: "_Claim") -> "_Claim":
        ends = (Interval(*np.where(chosen, a, b)) for a, b in zip(self[1:], other[1:], strict=True))
        return _Claim(np.where(chosen, self.p, other.p), *ends)


def lines(family: Family, families: int, draws: int, seed: int) -> list[Line]:
    """`families` is the number that Bonferroni's correction spans."""
    frame, fit, metric, analysis = family.frame, family.fit, family.metric, family.analysis
    if not len(frame.pairs):
        return []
    tested, families, by_unit = family.tested, max(1, families), fit.by_unit()
    shuffled, p_within = np.full((2, len(tested)), np.nan)
    if tested.any():
        shuffled[tested], p_within[tested] = _shuffle(family, by_unit, draws, seed)
    clips, (people, new_clips, main) = fit.new_clips[1], _claims(family, shuffled, families)
    has_new_clips = clips.shared & clips.known
    strict = new_clips.where(has_new_clips, main)
    doubts, useful = family.doubts.of_gaps(frame.pairs), useful_gap(family)
    at_most, causes = bounds.of_gaps(fit.gaps.value, people.alone, strict.alone, doubts, useful)
    sure, with_missing = (bounds.widened(ends, doubts.missing) for ends in (strict.sure, main.together))
    at_least = np.maximum(np.maximum(sure.low, -sure.high), 0)

    def ends(interval: Interval, index: int) -> tuple[float | None, float | None]:
        """Turned, like the gap itself, so that the higher group comes first."""
        low, high = interval.low[index], interval.high[index]
        if fit.gaps.value[index] < 0:
            low, high = -high, -low
        return metric.shown(low), metric.shown(high)

    level = intervals.level_of_each(analysis.alpha, independent_tests(family))
    as_ratios = list(ratios.columns(family, by_unit, main.together, level))
    robustness, found = Robustness(frame, metric, fit, by_unit), []
    for index, pair in enumerate(frame.pairs):
        gap, size, paper = fit.gaps.value[index], fit.pair_sizes[index], np.hypot(*family.paper[pair])
        (comparison, highest), (_, lowest) = (frame.groups[at] for at in (pair[::-1] if gap < 0 else pair))
        significant = np.minimum(1, main.p[index] * families) <= analysis.alpha
        by_missing = abs(gap) <= doubts.missing[int(gap < 0)][index]
        outcome: Outcome = "undecided"
        cause: bounds.Cause = causes[index]
        if significant and by_missing and is_uneven(family, pair):
            cause = "missing_answers"
        elif significant:
            outcome = "gap" if strict.p[index] * families <= analysis.alpha else "gap_on_these_clips"
            if clips.shared[index] and not clips.known[index]:
                outcome = "gap_on_these_clips"
        elif at_most[index] < useful:
            outcome = "ruled_out"

        checked = robustness.of_pair(index, significant)
        notes = [] if family.primary else [Note("exploratory", "not the primary metric")]
        notes += [*checked.notes, *pair_caveats(family, index, main.together)]
        notes += [*fit.notes(comparison), *family.notes, *comparison.notes]
        if fit.paired:
            text = f"measured within the {size} {frame.layout.noun} who are in both groups"
            notes.append(Note("design", text))
        low, high = ends(main.together, index)
        clips_low, clips_high = ends(new_clips.together, index) if has_new_clips[index] else (None, None)
        missing_low, missing_high = ends(with_missing, index) if family.missing[pair].any() else (None, None)
        line = Pair(
            compare=comparison.name,
            metric=metric.name,
            highest=comparison.groups[highest],
            lowest=comparison.groups[lowest],
            gap=metric.shown(abs(gap)),
            paper_low=metric.shown(abs(gap) - paper),
            paper_high=metric.shown(abs(gap) + paper),
            gap_at_least=metric.shown(at_least[index]),
            gap_at_most=metric.shown(at_most[index]),
            low=low,
            high=high,
            new_clips_low=clips_low,
            new_clips_high=clips_high,
            missing_low=missing_low,
            missing_high=missing_high,
            p_value=known(main.p[index]),
            p_adjusted=known(np.minimum(1, main.p[index] * families)),
            p_new_clips=known(new_clips.p[index]) if has_new_clips[index] else None,
            p_within_clip=known(p_within[index]),
            outcome=outcome,
            limited_by=cause if np.isfinite(at_most[index]) else None,
            effective_units=float(fit.pair_effective[index]),
            gap_capped=checked.capped,
            gap_without_unit=checked.without_unit,
            influential_unit=checked.unit,
            note=Notes.joining(notes),
        )
        found.append({**frame.scores.row, **line, **as_ratios[index], **CONTROLLED})
    return found


def tests(family: Family, families: int, draws: int, kept: KeptOrders) -> tuple[np.ndarray, Interval]:
    """Each pair's `p_adjusted` and interval as `lines` gives them, but not turned, and nothing else."""
    fit, tested, families = family.fit, family.tested, max(1, families)
    shuffled = np.full(len(tested), np.nan)
    if tested.any():
        shuffled[tested] = whole_unit_p(family, fit.by_unit(), draws, np.random.default_rng(kept.seed), kept)
    *_, main = _claims(family, shuffled, families)
    return np.minimum(1, main.p * families), main.together


def known(p: float) -> float | None:
    return None if np.isnan(p) else float(p)


def useful_gap(family: Family) -> float:
    """The least gap that matters, before any scaling to percent."""
    metric, given = family.metric, family.analysis.useful_gap
    if given is not None and family.primary:
        return given / (100 if metric.percent else 1)
    low, high = (0, 1) if metric.percent else metric.usual or metric.ends(family.fit.counts)
    return 0.05 * (high - low)


def independent_tests(family: Family) -> float:
    """What the family's tested pairs amount to."""
    pairs, alpha = family.frame.pairs, family.analysis.alpha
    return sum(
        intervals.independent_tests(len(np.unique(pairs[own & family.tested])), alpha)
        for _, _, own in family.frame.comparisons()
    )


def _claims(family: Family, shuffled: np.ndarray, families: int) -> tuple[_Claim, _Claim, _Claim]:
    """For new people, for new clips too, and whichever of the two each pair's verdict rests on."""
    wider, clips = family.fit.new_clips
    people = new_clips = _claim(family, family.fit.gaps, shuffled, families)
    if clips.variance.any() or clips.different.any():  # the latter have fewer degrees of freedom in any case
        new_clips = _claim(family, wider, shuffled, families)
    # Between groups that have different clips, a gap "on these clips" is no gap between people.
    return people, new_clips, new_clips.where(clips.different, people)


def _claim(family: Family, gaps: Gaps, shuffled: np.ndarray, families: int) -> _Claim:
    """A gap needs both the permutation test and the estimator's own, which does not assume like groups."""
    alpha, tests, tested = family.analysis.alpha, independent_tests(family), family.tested
    p = np.maximum(shuffled, intervals.corrected(gaps.p(), tests)) if tested.any() else shuffled

    def ends(level: float | np.ndarray, rejects: np.ndarray) -> Interval:
        low, high = np.where(tested, gaps.interval(level), np.nan)
        return Interval(
            np.where(rejects, low, np.minimum(low, 0)), np.where(rejects, high, np.maximum(high, 0))
        )

    strictest = level_for_failing(alpha / max(1, tests), families, family.fit.pair_effective)
    # The widest pair is chosen after looking, so the intervals must hold for all pairs at once.
    return _Claim(
        p,
        ends(intervals.level_of_each(alpha, tests), p <= alpha),
        ends(alpha, tested),
        ends(strictest, p * families <= alpha),
    )


def whole_unit_p(
    family: Family, by_unit: Counts, draws: int, rng: np.random.Generator, kept: KeptOrders | None = None
) -> np.ndarray:
    """The permutation test of the tested pairs, corrected within the family."""
    frame, fit = family.frame, family.fit
    pairs = frame.pairs[family.tested]
    if fit.paired:
        return fit.paired.p(pairs, draws, rng)
    members, observed = by_unit.weights > 0, None
    own = members.argmax(axis=1)[:, None]  # any of a unit's groups holds its total and weight
    totals, weights = (np.take_along_axis(part, own, 1)[:, 0] for part in by_unit)
    if len(frame.layout.comparisons) > 1 and frame.uneven_items is not None:
        groups = welch.from_sums(welch.moments(*by_unit).sum(axis=1), fit.values.units)
        observed = welch.gaps(groups, pairs).p()
    return between.whole_unit_p(totals, weights, members, pairs, draws, rng, observed, kept)


def _shuffle(family: Family, by_unit: Counts, draws: int, seed: int) -> tuple[np.ndarray, np.ndarray | float]:
    """The tested pairs' p-values from shuffles of whole units, and from shuffles within each clip."""
    frame, fit, rng = family.frame, family.fit, np.random.default_rng(seed)
    p_values = whole_unit_p(family, by_unit, draws, rng)
    if not frame.layout.crossed:
        return p_values, np.nan
    pairs, members = frame.pairs[family.tested], by_unit.weights > 0
    shape = (frame.count, int(frame.items[0].max()) + 1)
    place = np.ravel_multi_index((frame.unit, frame.items[0]), shape)
    totals, weights, cells = (
        np.bincount(place, part, shape[0] * shape[1]).reshape(shape) for part in (*fit.counts, None)
    )
    totals[cells == 0] = weights[cells == 0] = np.nan
    return p_values, stratified.within_item_p(totals, weights, members, pairs, draws, rng)


def is_uneven(family: Family, pair: np.ndarray) -> bool:
    less, more = np.sort(family.missing[pair])
    return bool(more > UNEVEN_LOSS * less)


def pair_caveats(family: Family, index: int, interval: Interval) -> list[Note]:
    fit, noun, least = family.fit, family.frame.layout.noun, family.analysis.min_units
    size, gaps = int(fit.pair_sizes[index]), fit.gaps
    if size >= least and family.inseparable[index]:
        return [Note("not_tested", "the groups have different clips, and too few to tell the two apart")]
    tied = (
        min(gaps.first.tied[index], gaps.second.tied[index])
        if gaps.within is None
        else gaps.within.tied[index]
    )
    notes = caveats(noun, least, size, fit.pair_effective[index], tied, interval.high[index])
    if size >= least and fit.new_clips[1].different[index]:
        notes.append(
            Note("different_clips", "the groups have different clips", "the test allows for new clips too")
        )
    return notes
