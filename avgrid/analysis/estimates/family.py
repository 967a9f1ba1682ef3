"""One metric in one row under one kind of shuffle: its groups' values, and which pairs are tested."""

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from avgrid.analysis.estimates import bounds
from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.estimates.missing import Missing
from avgrid.analysis.estimates.robustness import runaway_notes
from avgrid.analysis.lines import Estimate, Line, Note, Notes
from avgrid.analysis.scores import scale_of
from avgrid.stats import intervals
from avgrid.stats.rates import Rates
from avgrid.study.analysis import Analysis
from avgrid.tasks.metrics import Counts, Metric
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

    def rescored(self, counts: Counts) -> "Family":
        """With other counts for the scored cells."""
        frame, whole = copy(self.frame), Counts(*np.zeros((2, len(self.frame.scores.state))))
        whole.totals[frame.scores.scored], whole.weights[frame.scores.scored] = counts
        frame.scores = replace(frame.scores, metrics={self.metric: whole})
        return Family(frame, self.metric, self.analysis, self.primary, self._missing)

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
        for index, ((comparison, place), (estimate, notes)) in enumerate(zip(frame.groups, own, strict=True)):
            states, value, paper = frame.states[index], self.fit.values.value[index], self.paper[index]
            notes += [*self.fit.notes(comparison), *self.notes, *comparison.notes]
            people, not_listed = self._missing.listing[comparison.name, comparison.groups[place]]
            notes += missing_notes(states, not_listed)
            line: Line = {
                "compare": comparison.name,
                "group": comparison.groups[place],
                "metric": metric.name,
                **estimate,
                "units_listed": people,
                "cells": sum(count for state, count in states.items() if state not in UNSCORED),
                "missing": 100 * float(self.missing[index]),
                "note": Notes.joining(notes),
                **shown(metric, paper_low=value - paper, paper_high=value + paper),
            }
            lines.append(frame.scores.row | line | states)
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
) -> list[tuple[Estimate, list[Note]]]:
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
        units, effective = int(rates.units[at]), float(rates.effective[at])
        estimate = Estimate(
            units=units,
            effective_units=effective,
            value=metric.shown(rates.value[at]),
            low=metric.shown(interval.low[at]),
            high=metric.shown(interval.high[at]),
            at_least=metric.shown(reach[0, at]),
            at_most=metric.shown(reach[1, at]),
            corrected_low=metric.shown(sure_ends[0, at]),
            corrected_high=metric.shown(sure_ends[1, at]),
        )
        notes = caveats(noun, analysis.min_units, units, effective, rates.tied[at], interval.high[at])
        found.append((estimate, notes))
    return found


def caveats(noun: str, least: int, size: int, effective: float, tied: float, high: float) -> list[Note]:
    if not size:
        return [Note("not_estimable", f"no scored {noun} count towards it")]
    if size < least:
        return [Note("not_tested", f"fewer than {least} {noun}", "no interval is estimable")]
    if np.isnan(high):
        return [Note("no_interval", f"the {noun} do not differ")]
    if tied == 1:
        return [Note("tied_units", f"the {noun} do not differ", "it allows for a share of them that could")]
    if 2 * effective < min(size, 2 * FEW_UNITS):
        text = f"a few of the {size} {noun} outweigh the rest"
        return [Note("uneven_units", text, f"they count as {effective:.1f}")]
    return [Note("few_units", f"fewer than {FEW_UNITS} {noun}")] if size < FEW_UNITS else []


def missing_notes(states: dict[str, int], not_listed: int) -> list[Note]:
    notes = []
    if unscored := sum(states[state] for state in UNSCORED):
        notes.append(Note("missing", f"{unscored} of {sum(states.values())} cells failed or are pending"))
    if not_listed:
        notes.append(Note("missing", f"{not_listed} cells that others have are absent from the table"))
    return notes


def shown(metric: Metric, **values: float | np.ndarray) -> Line:
    return {name: metric.shown(float(value)) for name, value in values.items()}
