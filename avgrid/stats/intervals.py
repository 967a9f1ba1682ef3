"""Intervals for rates and their gaps, beyond Welch's."""

from typing import NamedTuple

import numpy as np
from scipy import special

from avgrid.stats.welch import Estimate

_Z95 = 1.959964


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray


def around(estimate: Estimate, alpha: float) -> Interval:
    margin = estimate.margin(alpha)
    return Interval(estimate.value - margin, estimate.value + margin)


def score(estimate: Estimate, trials: np.ndarray, alpha: float) -> Interval:
    """Wilson's interval, on as many independent trials as would give the units' variance.

    Units that show no spread say nothing of how their trials hang together, and the trials count in full.
    """
    share, z = np.clip(estimate.value, 0, 1), special.ndtri(1 - alpha / 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        effective = share * (1 - share) * (z / estimate.margin(alpha)) ** 2
        clustered = (effective > 0) & (trials > estimate.freedom + 1.5)
        pull = z * z / np.where(clustered, effective, trials)
        centre = (share + pull / 2) / (1 + pull)
        half = np.sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull)
    return Interval(np.where(share == 0, 0, centre - half), np.where(share == 1, 1, centre + half))


def score_gaps(groups: Estimate, trials: np.ndarray, pairs: np.ndarray, alpha: float) -> Interval:
    """Newcombe's interval for the first of each pair less the second, from their score intervals."""
    low, high = score(groups, trials, alpha)
    share, (first, second) = np.clip(groups.value, 0, 1), pairs.T
    below, above, gap = share - low, high - share, groups.value[first] - groups.value[second]
    return Interval(gap - np.hypot(below[first], above[second]), gap + np.hypot(above[first], below[second]))


def cell_margin(totals: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> float:
    """The first paper's ±: 1.96 standard errors, from the weighted spread of cells taken as independent."""
    used = weights > 0
    if (cells := shares[used].sum()) < 1.5:
        return np.nan
    rates = totals[used] / weights[used]
    spread = np.average((rates - totals.sum() / weights.sum()) ** 2, weights=weights[used])
    return float(_Z95 * np.sqrt(spread / cells))


def both_ways(first: Estimate, second: Estimate) -> Estimate:
    """One value's uncertainty when two crossed kinds of unit are both sampled. It errs on the wide side."""
    variance = first.variance + second.variance
    parts = sum(each.variance**2 / np.maximum(each.freedom, 1) for each in (first, second))
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = np.where(variance > 0, variance**2 / parts, first.freedom)
    return Estimate(first.value, variance, np.where(first.freedom > 0, freedom, 0))
