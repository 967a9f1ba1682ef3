"""Differences and ratios of two rates."""

import numpy as np

from avgrid.stats.intervals import Interval

_MOST_CORRELATION = 0.999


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


def interval(
    top: np.ndarray,
    bottom: np.ndarray,
    of_top: Interval,
    of_bottom: Interval,
    of_gap: Interval,
    correlation: np.ndarray,
) -> Interval:
    """Fieller's: the ratios r for which top − r × bottom could be 0. The upper end may be infinite.

    That difference's margin joins the two rates' own, scaled so that at r = 1 it is the gap's.
    """
    gap, correlation = top - bottom, np.clip(correlation, -_MOST_CORRELATION, _MOST_CORRELATION)

    def terms(first: np.ndarray, second: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of a r² − 2 b r + c = 0, and the root of its discriminant."""
        first, second = np.nan_to_num(first), np.nan_to_num(second)
        neither = first + second <= 0
        first, second = np.where(neither, top, first), np.where(neither, bottom, second)
        both = correlation * first * second
        scale = margin**2 / (first**2 + second**2 - 2 * both)
        a, b, c = bottom**2 - scale * second**2, top * bottom - scale * both, top**2 - scale * first**2
        return a, b, c, np.sqrt(np.maximum(b * b - a * c, 0))

    with np.errstate(divide="ignore", invalid="ignore"):
        _, b, c, root = terms(top - of_top.low, of_bottom.high - bottom, gap - of_gap.low)
        low = np.where(c > 0, c / (b + root), 0)
        # Where both rates could be 0, the ratios that hold can fall into two pieces.
        low = np.select([of_gap.low > 0, of_gap.low == 0], [np.maximum(low, 1 + 1e-9), 1], np.minimum(low, 1))
        a, b, _, root = terms(of_top.high - top, bottom - of_bottom.low, of_gap.high - gap)
        high = np.where(a > 0, np.maximum((b + root) / a, top / bottom), np.inf)
    return Interval(*np.where(np.isnan(of_gap.low), np.nan, [low, high]))
