"""The smallest gap that a study of a given size can be expected to find."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from avgrid.stats.units import compact


class Spread(NamedTuple):
    """Variances of a rate. A unit that meets m items has `between` + `within` / m."""

    between: float
    within: float | None  # None if the pilot cannot tell the two apart; `between` then holds both
    items: float  # that a unit met in the pilot, on average
    freedom: int

    def of_unit(self, items: float) -> float:
        return self.between + (self.within or 0) / items


def split(
    variance: float,
    freedom: int,
    totals: np.ndarray,
    weights: np.ndarray,
    unit: np.ndarray,
    item: np.ndarray | None,
) -> Spread:
    """Divide the `variance` among a group's units into what more items would shrink, and what they would not.

    The arrays have an entry for each meeting of a unit and an item. `item` is given where units share them.
    """
    units, unit = compact(unit)
    residuals, left = totals.astype(float), len(totals) - len(units)
    owners = [unit] if item is None else [unit, compact(item)[1]]
    left -= 0 if item is None else int(owners[1].max())
    for owner in owners * (1 if item is None else 10):  # a few sweeps fit unit + item where cells are missing
        residuals -= weights * (np.bincount(owner, residuals) / np.bincount(owner, weights))[owner]
    items = len(totals) / len(units)
    if left < 5:
        return Spread(variance, None, items, freedom)
    within = float(np.square(residuals).sum() / left / weights.mean() ** 2)
    return Spread(max(0, variance - within / items), within, items, freedom)


def detectable(variance: float, units: int, alpha: float, tests: int, power: float, paired: bool) -> float:
    """The gap between two groups of `units` that is found with chance `power`, at the level alpha / tests.

    `variance` is that of a unit's rate, or, if `paired`, of its difference between the groups.
    """
    freedom = units - 1 if paired else 2 * units - 2
    critical = special.stdtrit(freedom, 1 - alpha / tests / 2)

    def missed(shift: float) -> float:
        return float(np.nan_to_num(special.nctdtr(freedom, shift, critical))) - (1 - power)

    shift = optimize.brentq(missed, 0, 4 * critical + 10)
    return float(shift * math.sqrt(variance * (1 if paired else 2) / units))


def doubt(freedom: int) -> float:
    """How many times larger the true spread could be than the pilot's: a one-sided 90% bound."""
    return math.sqrt(freedom / special.chdtri(freedom, 0.9))
