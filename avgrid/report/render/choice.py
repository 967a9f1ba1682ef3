"""Which cells stand for a number. The page and `avgrid show` both choose here, so that they agree."""

from collections.abc import Callable

import numpy as np

from avgrid.analysis.summary import MetricFacts
from avgrid.tasks.metrics import Counts, Metric

_LEAST = np.finfo(float).min
_SEARCHED = 2_000  # of the worst cells, for ones that differ


def harm(metric: Metric | MetricFacts, counts: Counts) -> np.ndarray:
    """How much each cell takes from a perfect score. Where there is none, its own score ranks it."""
    totals, weights = (np.asarray(part, dtype=float) for part in counts)
    excess = (totals - metric.best * weights) * (-1 if metric.higher_is_better else 1)
    if metric.has_best:
        return np.asarray(excess)
    return np.asarray(np.divide(excess, weights, np.full(len(excess), _LEAST), where=weights > 0))


def counted(counts: Counts) -> np.ndarray:
    """Which cells add anything to a metric. A true match, for one, cannot be a false match."""
    return np.asarray((counts.totals != 0) | (counts.weights != 0))


def worst(
    harms: np.ndarray, count: int, items: Callable[[np.ndarray], np.ndarray] | None = None
) -> np.ndarray:
    """Places in `harms`, the worst first, and of equals the earliest.

    Many faces give a hard clip the same transcript, and one of them says it all. So with `items`, which
    numbers the clips at some places, a cell is passed over if an earlier one has its clip and its harm.
    """
    if items is None:
        return _lowest(-harms, count)
    top = _lowest(-harms, max(count, _SEARCHED))
    kinds = np.empty(len(top), dtype=complex)
    kinds.real, kinds.imag = items(top), harms[top]
    return np.asarray(top[np.sort(np.unique(kinds, return_index=True)[1])][:count])


def lots(positions: np.ndarray) -> np.ndarray:
    """A fixed random number for each row of cells.parquet, by the mixing function of SplitMix64."""
    mixed = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def at_random(drawn: np.ndarray, count: int, taken: np.ndarray) -> np.ndarray:
    """Places in `drawn`, the cells' `lots`, other than those `taken`. A longer draw extends a shorter one."""
    first = _lowest(drawn, count + len(taken))
    return np.asarray(first[~np.isin(first, taken)][:count])


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    """As the start of a stable `argsort`, without sorting the rest."""
    places = np.arange(min(count, len(values)))
    if 0 < count < len(values):
        last = np.partition(values, count - 1)[count - 1]
        below = np.flatnonzero(values < last)
        places = np.r_[below, np.flatnonzero(values == last)[: count - len(below)]]
    return np.asarray(places[np.argsort(values[places], kind="stable")])
