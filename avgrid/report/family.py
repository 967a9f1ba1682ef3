"""One metric in one row under one kind of shuffle: its groups' values, its pairs' gaps, and their tests."""

import numpy as np

from avgrid.report.frame import Frame
from avgrid.report.robustness import Robustness, runaway_notes
from avgrid.report.scores import UNSCORED, Line, Metric
from avgrid.stats import between, intervals, stratified, welch
from avgrid.study.analysis import Analysis

FEW_UNITS = 20
EXPLORATORY = "exploratory: not the primary metric"


class Family:
    def __init__(self, frame: Frame, metric: Metric, analysis: Analysis, primary: bool) -> None:
        self.frame, self.metric, self.primary, self._analysis = frame, metric, primary, analysis
        counts = frame.scores.counts(metric)
        self.fit = fit = frame.fit(counts)
        self._trials = fit.weights.sum(axis=0) / (1 if frame.layout.crossed else frame.scores.faces)
        self._notes = [*fit.notes, *runaway_notes(metric, counts), *frame.layout.notes]
        self.tested = (fit.pair_sizes >= analysis.min_units) & np.isfinite(fit.gaps.value)
        self._paper = np.full(len(frame.groups), np.nan)
        for group in range(len(frame.groups)) if metric.name == "wer" else ():
            cells = frame.cells(group)
            self._paper[group] = intervals.cell_margin(
                *(part[cells] for part in (*counts, frame.scores.shares))
            )

    def groups(self) -> list[Line]:
        frame, fit, metric, lines = self.frame, self.fit, self.metric, []
        lows, highs = value_intervals(metric, fit.values, self._trials, self._analysis)
        for index, (comparison, place) in enumerate(frame.groups):
            states, value, paper = frame.states[index], fit.values.value[index], self._paper[index]
            cells, unscored = sum(states.values()), sum(states[state] for state in UNSCORED)
            notes = self._caveats(fit.sizes[index], value, fit.values.variance[index], highs[index])
            notes += [*self._notes, *comparison.notes]
            notes += [f"{unscored} of {cells} cells failed or are pending"] * bool(unscored)
            line: Line = {"compare": comparison.name, "group": comparison.groups[place]}
            line |= {"metric": metric.name, "units": int(fit.sizes[index]), "cells": cells - unscored}
            line |= _shown(metric, value=value, low=lows[index], high=highs[index])
            line |= _shown(metric, paper_low=value - paper, paper_high=value + paper)
            lines.append(frame.scores.row | line | {"note": "; ".join(notes)} | states)
        return lines

    def pairs(self, families: int, draws: int, seed: int) -> list[Line]:
        """`families` is the number that Bonferroni's correction spans."""
        frame, fit, metric, lines = self.frame, self.fit, self.metric, []
        p_values, p_within = np.full((2, len(frame.pairs)), np.nan)
        if self.tested.any():
            p_values[self.tested], p_within[self.tested] = self._test(frame.pairs[self.tested], draws, seed)
        p_adjusted = np.minimum(1, p_values * max(1, families))
        robustness = Robustness(frame, metric, frame.scores.counts(metric), fit)
        ends = np.where(self.tested, self._gap_intervals(), np.nan)
        for index, pair in enumerate(frame.pairs):
            gap, size, paper = fit.gaps.value[index], fit.pair_sizes[index], np.hypot(*self._paper[pair])
            (comparison, highest), (_, lowest) = (
                frame.groups[side] for side in (pair[::-1] if gap < 0 else pair)
            )
            low, high = -ends[::-1, index] if gap < 0 else ends[:, index]
            robust, fragile = robustness.of_pair(index, p_adjusted[index] <= self._analysis.alpha)
            notes = [EXPLORATORY] * (not self.primary) + fragile
            notes += [
                *self._caveats(size, gap, fit.gaps.variance[index], high),
                *self._notes,
                *comparison.notes,
            ]
            if fit.paired:
                notes.append(f"measured within the {size} {frame.layout.noun} who are in both groups")
            line: Line = {"compare": comparison.name, "metric": metric.name}
            line |= {"highest": comparison.groups[highest], "lowest": comparison.groups[lowest]}
            line |= _shown(metric, gap=abs(gap), low=low, high=high)
            line |= _shown(metric, paper_low=abs(gap) - paper, paper_high=abs(gap) + paper)
            tests = {"p_value": p_values, "p_adjusted": p_adjusted, "p_within_clip": p_within}
            line |= {name: None if np.isnan(p[index]) else float(p[index]) for name, p in tests.items()}
            lines.append(frame.scores.row | line | robust | {"note": "; ".join(notes)})
        return lines

    def _gap_intervals(self) -> np.ndarray:
        # The widest pair is chosen after looking, so the intervals must hold for all pairs at once.
        fit, alpha = self.fit, self._analysis.alpha / max(1, self.tested.sum())
        plain = np.array(intervals.around(fit.gaps, alpha))
        score = np.array(intervals.score_gaps(fit.values, self._trials, self.frame.pairs, alpha))
        if fit.paired:
            score += fit.gaps.value - welch.gaps(fit.values, self.frame.pairs).value
        elif self.metric.proportion:
            return score
        shares = _is_share(self.metric, fit.values.value)[self.frame.pairs].all(axis=1)
        return np.where(np.isnan(plain) & shares, score, plain)

    def _test(self, pairs: np.ndarray, draws: int, seed: int) -> tuple[np.ndarray, np.ndarray | float]:
        frame, fit, rng = self.frame, self.fit, np.random.default_rng(seed)
        if fit.paired:
            return fit.paired.p(pairs, draws, rng), np.nan
        members = fit.weights > 0
        own = members.argmax(axis=1)[:, None]  # any of a unit's groups holds its total and weight
        totals, weights = (np.take_along_axis(part, own, 1)[:, 0] for part in (fit.totals, fit.weights))
        p_values = between.whole_unit_p(totals, weights, members, pairs, draws, rng)
        if not frame.layout.crossed:
            return p_values, np.nan
        shape = (frame.count, int(frame.items[0].max()) + 1)
        place = np.ravel_multi_index((frame.unit, frame.items[0]), shape)
        totals, weights, cells = (
            np.bincount(place, part, shape[0] * shape[1]).reshape(shape)
            for part in (*frame.scores.counts(self.metric), None)
        )
        totals[cells == 0] = weights[cells == 0] = np.nan
        return p_values, stratified.within_item_p(totals, weights, members, pairs, draws, rng)

    def _caveats(self, size: int, value: float, variance: float, high: float) -> list[str]:
        return caveats(self.frame.layout.noun, self._analysis.min_units, size, value, variance, high)


def caveats(noun: str, least: int, size: int, value: float, variance: float, high: float) -> list[str]:
    if not size:
        return [f"not estimable: no scored {noun} count towards it"]
    if size == 1:
        return [f"not tested, and no interval is estimable: fewer than {least} {noun}"]
    if size < least:
        return [f"not tested: fewer than {least} {noun}"]
    if np.isfinite(value) and np.isnan(high):
        return [f"no interval: the {noun} do not differ"]
    if np.isfinite(value) and not variance:
        return [f"rough interval: the {noun} do not differ, so it takes each word or trial as independent"]
    return [f"rough interval: fewer than {FEW_UNITS} {noun}"] if size < FEW_UNITS else []


def value_intervals(
    metric: Metric, values: welch.Estimate, trials: np.ndarray, analysis: Analysis
) -> np.ndarray:
    """The low and the high ends. Units that all score alike get a score interval, if the rate allows one."""
    plain = np.array(intervals.around(values, analysis.alpha))
    units = values.freedom + 1
    by_score = np.isnan(plain[0]) & _is_share(metric, values.value) & (units >= analysis.min_units)
    by_score |= metric.proportion & (units > 1)
    return np.clip(np.where(by_score, intervals.score(values, trials, analysis.alpha), plain), *metric.bounds)


def _is_share(metric: Metric, values: np.ndarray) -> np.ndarray:
    return np.asarray(metric.percent & (values >= 0) & (values <= 1))


def _shown(metric: Metric, **values: float) -> Line:
    return {name: metric.shown(value) for name, value in values.items()}
