"""Differences and ratios of two rates on the same cells, as totals and weights that the estimator takes."""

import math

import numpy as np


def difference(
    totals: np.ndarray, weights: np.ndarray, base: np.ndarray, base_weights: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's ratio of sums is its rate less its base rate. Unlike weights call for the delta method."""
    if np.allclose(weights, base_weights):
        return totals - base, weights
    mean = (weights + base_weights) / 2
    sides = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for own, of in ((totals, weights), (base, base_weights)):
            weight = np.bincount(group, of)
            rate, scale = (
                (np.bincount(group, own) / weight)[group],
                (np.bincount(group, mean) / weight)[group],
            )
            sides.append(rate * mean + (own - rate * of) * scale)
    known = np.isfinite(sides[0] - sides[1])
    return np.where(known, sides[0] - sides[1], 0), mean * known


def log_ratio(
    totals: np.ndarray,
    weights: np.ndarray,
    rate: np.ndarray,
    base: np.ndarray,
    base_weights: np.ndarray,
    base_rate: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's ratio of sums is the logarithm of its `rate` over its `base_rate`, by the delta method."""
    mean = (weights + base_weights) / 2
    return mean * np.log(rate / base_rate) + totals / rate - weights - base / base_rate + base_weights, mean


def of_estimates(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float]:
    """A ratio with its interval, from each estimate with its own. NaN unless both are clearly above 0.

    With symmetric intervals this is Fieller's, for independent estimates.
    """
    (a, a_low, a_high), (b, b_low, b_high) = first, second
    if not (a_low > 0 and b_low > 0 and b_high < 2 * b):
        return math.nan, math.nan, math.nan

    def end(own: float, other: float, side: int) -> float:
        top, bottom = own * (2 * a - own), other * (2 * b - other)
        return (a * b + side * math.sqrt(max(0, (a * b) ** 2 - top * bottom))) / bottom

    return a / b, end(a_low, b_high, -1), end(a_high, b_low, 1)
