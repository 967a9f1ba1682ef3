"""One row less another, cell by cell."""

import math
from dataclasses import replace

import numpy as np

from avgrid.analysis.scores import Scores
from avgrid.stats import intervals
from avgrid.stats.intervals import Gaps
from avgrid.stats.rates import ROUNDING, Rates
from avgrid.tasks.metrics import Counts, Metric

_ITEM = 32  # bits below the item in a stimulus's number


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
