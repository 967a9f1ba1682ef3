"""Whether a gap would stand without its runaway answers, its oddest unit or its worst few cells."""

import numpy as np

from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.scores import Line
from avgrid.stats import influence, unseen
from avgrid.tasks.metrics import Counts, Metric

FRAGILE = "fragile"  # starts each note that the report raises as a warning
_FEW_CELLS = 5
_RUNAWAY_SHARE = 0.05


class Robustness:
    def __init__(self, frame: Frame, metric: Metric, fit: Fit, by_unit: Counts) -> None:
        self._frame, self._metric, self._fit = frame, metric, fit
        self._capped = self._worst = None
        if fit.paired:
            self._moved = influence.shifts(*fit.paired.differences(frame.pairs))
        else:
            self._moved = influence.shifts(*by_unit)
        if metric.can_run_away:
            capped = Counts(np.minimum(*fit.counts), fit.counts.weights)
            self._capped = Fit(frame, metric, capped, fit.least).gaps.value
            self._worst = _worst_cells(frame, fit.counts)

    def of_pair(self, index: int, significant: bool) -> tuple[Line, list[str]]:
        """The pair's columns, and its notes."""
        frame, fit, shown = self._frame, self._fit, self._metric.shown
        gap, (first, second) = fit.gaps.value[index], frame.pairs[index]
        line: Line = dict.fromkeys(("gap_capped", "gap_without_unit", "influential_unit"))
        if not np.isfinite(gap):
            return line, []
        notes = []
        if self._capped is not None and self._worst is not None:
            capped = self._capped[index] * (-1 if gap < 0 else 1)
            line["gap_capped"] = shown(capped)
            worst = self._worst[second if gap < 0 else first]
            few = int(np.searchsorted(worst, abs(gap) / 2, side="right")) + 1
            # Any gap that is mere noise is small enough to hang on a few cells.
            stands_out = gap != 0 and (significant or capped < abs(gap) / 2)
            if stands_out and few <= len(worst):
                notes.append(f"{FRAGILE}: {few} cell{'s make' if few > 1 else ' makes'} most of this gap")
            elif stands_out and capped < abs(gap) / 2:
                notes.append(f"{FRAGILE}: answers longer than their references make most of this gap")
        if fit.pair_sizes[index] > 1:
            moved = self._moved[:, index] if fit.paired else self._moved[:, first] - self._moved[:, second]
            left, unit = influence.without_unit(gap, moved)
            line["gap_without_unit"] = shown(left)
            if left < abs(gap) - 1e-12:
                line["influential_unit"] = frame.unit_name(fit.paired.units[unit] if fit.paired else unit)
            if significant and left < abs(gap) / 2 and not notes:
                notes.append(f"{FRAGILE}: one of the {frame.layout.noun} makes most of this gap")
        return line, notes


def _worst_cells(frame: Frame, counts: Counts) -> list[np.ndarray]:
    """For each group, how much its rate owes to its worst cell, its worst two, and so on."""
    totals, weights = counts
    item = frame.items[0] if frame.layout.crossed else np.zeros(len(totals), dtype=int)
    usual = np.bincount(item, np.minimum(totals, weights)) / np.maximum(np.bincount(item, weights), 1e-300)
    excess, found = np.maximum(totals - usual[item] * weights, 0), []
    for group in range(len(frame.groups)):
        own = excess[cells := frame.cells(group)]
        few = min(_FEW_CELLS, max(1, len(own) // 10), len(own))
        worst = -np.sort(np.partition(-own, few - 1)[:few]) if few else own
        found.append(np.cumsum(worst) / max(weights[cells].sum(), 1e-300))
    return found


def runaway_notes(metric: Metric, counts: Counts) -> list[str]:
    """A mean's interval cannot be trusted when rare, huge values make much of the spread."""
    if not metric.can_run_away:
        return []
    totals, weights = counts
    wild = unseen.is_runaway(totals, weights)
    if not wild.any() or np.square(totals[wild]).sum() < _RUNAWAY_SHARE * np.square(totals).sum():
        return []
    return ["rough interval: runaway answers make much of the spread"]
