"""The one estimator: a ratio of sums, with the variance of a jackknife that leaves out one unit at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ROUNDING = 1e-8  # a deviation below this is left from arithmetic, and is no spread among units
_ENOUGH_DIFFERING = 5  # units that differ from the rest, for their spread to be known
_UNITS_BEFORE_SKEW = 4  # the skew of fewer is noise


class Rates(NamedTuple):
    """Arrays with one entry a group."""

    value: np.ndarray
    variance: np.ndarray
    third: np.ndarray  # the value's third moment
    units: np.ndarray
    effective: np.ndarray  # Kish's number: as many units of equal weight would give the same variance
    freedom: np.ndarray
    trials: np.ndarray  # the words, or whatever else the rate is a share of
    tied: np.ndarray  # 1 if all units score alike, and falling to 0 as more of them differ
    lower: np.ndarray  # for a tied group, how far the units of all groups lie below it: a root mean square
    higher: np.ndarray
    unmet: (
        np.ndarray
    )  # the variance of the runaway answers that other groups met, and this one by luck did not

    def take(self, groups: np.ndarray | int) -> "Rates":
        return Rates(*(part[groups] for part in self))

    @classmethod
    def joined(cls, parts: Sequence["Rates"]) -> "Rates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def estimate(totals: np.ndarray, weights: np.ndarray, group: np.ndarray, count: int) -> Rates:
    """The arrays have an entry for each unit of each group. Equal weights give a mean's variance."""

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, count)

    weights = weights.astype(float)
    weight, units = summed(weights), np.bincount(group[weights > 0], minlength=count)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = summed(totals) / np.where(weight > 0, weight, np.nan)
        moved = (totals - value[group] * weights) / (weight[group] - weights)  # when the unit is left out
        moved = np.where((units[group] > 1) & (np.abs(moved) > ROUNDING), moved, 0)
        effective, freedom = counts_of_units(weight, summed(weights**2), summed(weights**4))
        freedom = np.where(units > 1, np.maximum(freedom, 1), 0)
        kept = np.maximum(units - 1, 0) / np.maximum(units, 1)
        squares = moved * moved
        third = summed(squares * moved) * kept**3 * trust_in_skew(effective)
    used = weights > 0
    own = totals[used] / weights[used]
    tied = np.maximum(1 - (units - _most_alike(own, group[used], count)) / _ENOUGH_DIFFERING, 0)
    lower, higher = np.zeros((2, count))
    for at in np.flatnonzero((tied > 0) & (units > 0)):
        distance = own - value[at]
        lower[at], higher[at] = (np.sqrt(np.mean(np.maximum(side * distance, 0) ** 2)) for side in (-1, 1))
    variance = summed(squares) * kept
    return Rates(
        value, variance, third, units, effective, freedom, weight, tied, lower, higher, np.zeros(count)
    )


def counts_of_units(
    total: np.ndarray, squares: np.ndarray, fourths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Kish's number and the degrees of freedom, from the sums of the weights and of their powers."""
    with np.errstate(divide="ignore", invalid="ignore"):
        effective = np.nan_to_num(total * total / squares)
        # Satterthwaite's count is right if rates vary alike, and Kish's if heavy units' rates vary less.
        return effective, np.sqrt(effective * squares**2 / fourths) - 1


def trust_in_skew(effective: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(1 - _UNITS_BEFORE_SKEW / effective, 0))


def of_everyone(totals: np.ndarray, weights: np.ndarray, unit: np.ndarray) -> Rates:
    """One group of all units, from their cells."""
    totals, weights = np.bincount(unit, totals), np.bincount(unit, weights)
    return estimate(totals, weights, np.zeros(len(totals), dtype=np.intp), 1)


def _most_alike(values: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """How many units share each group's commonest value."""
    order = np.argsort(values)
    order = order[np.argsort(group[order].astype(np.min_scalar_type(count)), kind="stable")]
    values, group = values[order], group[order]
    starts = np.flatnonzero((np.diff(group, prepend=-1) != 0) | (np.diff(values, prepend=0) > 100 * ROUNDING))
    most = np.zeros(count, dtype=int)
    np.maximum.at(most, group[starts], np.diff(starts, append=len(values)))
    return most
