"""How much of a gap hangs on one unit."""

import numpy as np


def shifts(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Units × columns: how each column's rate moves when one unit is left out. 0 if none would be left."""
    total, weight = totals.sum(axis=0), weights.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        moved = (total - totals) / (weight - weights) - total / weight
    return np.where((weight - weights > 1e-9 * weight) & np.isfinite(moved), moved, 0)


def without_unit(gap: float, moved: np.ndarray) -> tuple[float, int]:
    """The size of a gap without the unit that props it up most, and that unit. Negative if it turns over."""
    left = (gap + moved) * (-1 if gap < 0 else 1)
    return float(left.min()), int(left.argmin())
