"""Whether a gap would stand without its runaway answers, its oddest unit or its worst few cells."""

from typing import NamedTuple

import numpy as np

from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.lines import Note
from avgrid.stats import influence, unseen
from avgrid.tasks.metrics import Counts, Metric

_FEW_CELLS = 5
_RUNAWAY_SHARE = 0.05


class Checked(NamedTuple):
    capped: float | None  # the gap with each cell's errors capped at its reference's length
    without_unit: float | None  # the least that leaving out one unit leaves of it
    unit: str | None
    notes: list[Note]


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

    def of_pair(self, index: int, significant: bool) -> Checked:
        frame, fit, shown = self._frame, self._fit, self._metric.shown
        gap, (first, second) = fit.gaps.value[index], frame.pairs[index]
        if not np.isfinite(gap):
            return Checked(None, None, None, [])
        capped, left, name, cause = np.nan, np.nan, None, None
        if self._capped is not None and self._worst is not None:
            capped = self._capped[index] * (-1 if gap < 0 else 1)
            worst = self._worst[second if gap < 0 else first]
            few = int(np.searchsorted(worst, abs(gap) / 2, side="right")) + 1
            # Any gap that is mere noise is small enough to hang on a few cells.
            stands_out = gap != 0 and (significant or capped < abs(gap) / 2)
            if stands_out and few <= len(worst):
                cause = f"{few} cells make" if few > 1 else "1 cell makes"
            elif stands_out and capped < abs(gap) / 2:
                cause = "answers longer than their references make"
        if fit.pair_sizes[index] > 1:
            moved = self._moved[:, index] if fit.paired else self._moved[:, first] - self._moved[:, second]
            left, unit = influence.without_unit(gap, moved)
            if left < abs(gap) - 1e-12:
                name = frame.unit_name(fit.paired.units[unit] if fit.paired else unit)
            if significant and left < abs(gap) / 2 and not cause:
                cause = f"one of the {frame.layout.noun} makes"
        notes = [Note("fragile", f"{cause} most of this gap")] if cause else []
        return Checked(shown(capped), shown(left), name, notes)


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


def runaway_notes(metric: Metric, counts: Counts) -> list[Note]:
    """A mean's interval cannot be trusted when rare, huge values make much of the spread."""
    if not metric.can_run_away:
        return []
    totals, weights = counts
    wild = unseen.is_runaway(totals, weights)
    if not wild.any() or np.square(totals[wild]).sum() < _RUNAWAY_SHARE * np.square(totals).sum():
        return []
    return [Note("runaways", "runaway answers make much of the spread")]
