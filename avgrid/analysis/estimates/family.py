"""One metric in one row under one kind of shuffle: its groups' values, and which pairs are tested."""

from functools import cached_property

import numpy as np

from avgrid.analysis.estimates import bounds
from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.estimates.missing import Missing
from avgrid.analysis.estimates.robustness import runaway_notes
from avgrid.analysis.scores import Line, scale_of
from avgrid.stats import intervals
from avgrid.stats.rates import Rates
from avgrid.study.analysis import Analysis
from avgrid.tasks.metrics import Metric
from avgrid.tasks.scoring import UNSCORED

FEW_UNITS = 20


class Family:
    def __init__(
        self, frame: Frame, metric: Metric, analysis: Analysis, primary: bool, missing: Missing
    ) -> None:
        self.frame, self.metric, self.primary, self.analysis = frame, metric, primary, analysis
        self._missing = missing
        counts = frame.scores.counts(metric)
        self.fit = fit = Fit(frame, metric, counts, analysis.min_units)
        shares = {each.name: missing.shares(each.name, metric) for each in frame.layout.comparisons}
        self.missing = np.array([shares[each.name][each.groups[place]] for each, place in frame.groups])
        self.doubts = bounds.Doubts.of(fit.values, metric, fit.counts, self.missing, analysis.alpha)
        self.notes = [*runaway_notes(metric, counts), *frame.layout.notes]
        self.paper = np.full(len(frame.groups), np.nan)
        for group in range(len(frame.groups)) if metric.name == "wer" else ():
            cells = frame.cells(group)
            self.paper[group] = intervals.cell_margin(
                *(part[cells] for part in (*counts, frame.scores.shares))
            )

    @cached_property
    def tested(self) -> np.ndarray:
        """For each pair."""
        gaps = self.fit.gaps
        enough = (self.fit.pair_sizes >= self.analysis.min_units) & np.isfinite(gaps.value)
        return enough & ~self.inseparable if enough.any() else enough

    @cached_property
    def inseparable(self) -> np.ndarray:
        """The pairs whose groups have different clips, and too few to tell their effect from the group's."""
        clips = self.fit.new_clips[1]
        return np.asarray(clips.different & ~clips.known)

    def groups(self, checks: int = 1) -> list[Line]:
        """`checks` is the number of values in the whole report, which a gate's `fail` is corrected for."""
        frame, metric, lines = self.frame, self.metric, []
        own = value_lines(
            self.fit.values, None, metric, self.doubts, self.analysis, checks, frame.layout.noun
        )
        for index, ((comparison, place), (line, notes)) in enumerate(zip(frame.groups, own, strict=True)):
            states, value, paper = frame.states[index], self.fit.values.value[index], self.paper[index]
            notes += [*self.fit.notes(comparison), *self.notes, *comparison.notes]
            people, not_listed = self._missing.listing[comparison.name, comparison.groups[place]]
            notes += missing_notes(states, not_listed)
            line |= {"units_listed": people}
            head: Line = {
                "compare": comparison.name,
                "group": comparison.groups[place],
                "metric": metric.name,
            }
            line |= {"cells": sum(count for state, count in states.items() if state not in UNSCORED)}
            line |= {"missing": 100 * float(self.missing[index]), "note": "; ".join(notes)}
            line |= shown(metric, paper_low=value - paper, paper_high=value + paper)
            lines.append(frame.scores.row | head | line | states)
        return lines


def level_for_failing(alpha: float, checks: int, effective: np.ndarray) -> np.ndarray:
    """Bonferroni's, and stricter for few people, whose intervals can miss mostly on one side."""
    return np.asarray(alpha / max(2, checks) * np.clip(effective / FEW_UNITS, 0.1, 1))


def value_lines(
    rates: Rates,
    freedom: np.ndarray | None,
    metric: Metric,
    doubts: bounds.Doubts,
    analysis: Analysis,
    checks: int,
    noun: str,
) -> list[tuple[Line, list[str]]]:
    """The columns and notes that a group and a whole row have in common."""
    interval, sure = (
        intervals.Interval(
            *np.where(
                rates.units >= analysis.min_units,
                intervals.of_rates(rates, scale_of(metric), alpha, freedom),
                np.nan,
            )
        )
        for alpha in (analysis.alpha, level_for_failing(analysis.alpha, checks, rates.effective))
    )
    reach = np.clip(bounds.of_values(rates.value, interval, doubts), *metric.bounds)
    sure_ends = np.clip(bounds.widened(sure, doubts.missing), *metric.bounds)
    found = []
    for at in range(len(rates.value)):
        own = rates.take(at)
        line: Line = {"units": int(own.units), "effective_units": float(own.effective)}
        line |= shown(metric, value=own.value, low=interval.low[at], high=interval.high[at])
        line |= shown(metric, at_least=reach[0, at], at_most=reach[1, at])
        line |= shown(metric, corrected_low=sure_ends[0, at], corrected_high=sure_ends[1, at])
        notes = caveats(
            noun, analysis.min_units, line["units"], rates.effective[at], rates.tied[at], interval.high[at]
        )
        found.append((line, notes))
    return found


def caveats(noun: str, least: int, size: int, effective: float, tied: float, high: float) -> list[str]:
    if not size:
        return [f"not estimable: no scored {noun} count towards it"]
    if size < least:
        return [f"not tested: fewer than {least} {noun}, so no interval is estimable"]
    if np.isnan(high):
        return [f"no interval: the {noun} do not differ"]
    if tied == 1:
        return [f"rough interval: the {noun} do not differ, so it allows for a share of them that could"]
    if 2 * effective < min(size, 2 * FEW_UNITS):
        return [
            f"wide interval: a few of the {size} {noun} outweigh the rest, so they count as {effective:.1f}"
        ]
    return [f"rough interval: fewer than {FEW_UNITS} {noun}"] if size < FEW_UNITS else []


def missing_notes(states: dict[str, int], not_listed: int) -> list[str]:
    notes = []
    if unscored := sum(states[state] for state in UNSCORED):
        notes.append(f"{unscored} of {sum(states.values())} cells failed or are pending")
    if not_listed:
        notes.append(f"{not_listed} cells that others have are absent from the table")
    return notes


def shown(metric: Metric, **values: float | np.ndarray) -> Line:
    return {name: metric.shown(float(value)) for name, value in values.items()}
