"""Groups' rates as if all had met the same items, from a weighted fit of group + item.

Pooling would blame a group for meeting harder items, and subtracting item means would shrink true gaps.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from avgrid.stats.rates import ROUNDING
from avgrid.stats.shuffles import chunks

# A faint pull of the items' effects towards 0. It fixes their mean, so each rate is that on the average item.
_RIDGE = 1e-8
_LEAST_LINKING_UNITS = 3


class Fit(NamedTuple):
    values: np.ndarray  # of each group
    effects: np.ndarray  # of each item
    inverse: np.ndarray  # groups × groups: how the values move with the groups' residuals
    covariance: np.ndarray  # of the values, by a jackknife that fits again without each unit
    linked: np.ndarray  # groups × groups: the share of a pair's effective units that bear on its gap
    per_item: np.ndarray  # 1 over each item's weight


def is_complete(unit: np.ndarray, item: np.ndarray) -> bool:
    """Whether every unit met every item, and in the same proportions. Both count from 0 without holes."""
    if not len(unit):
        return True
    rows, columns = int(unit.max()) + 1, int(item.max()) + 1
    if rows * columns > len(unit):
        return False
    met = np.bincount(unit.astype(np.int64) * columns + item, minlength=rows * columns).reshape(rows, -1)
    return bool((met * len(unit) == np.outer(met.sum(axis=1), met.sum(axis=0))).all())


def fit(
    totals: sparse.csr_array, weights: sparse.csr_array, group: np.ndarray, count: int, least: int
) -> Fit | None:
    """`totals` and `weights` are units × items, with the same entries, and `group` is each unit's.

    None if two groups of `least` units share no item, even through others, or only by a unit or two.
    """
    members = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (count, len(group)))
    met, of_unit = (members @ weights).toarray(), weights.sum(axis=1)
    of_item, of_group = met.sum(axis=0), met.sum(axis=1)
    readers = np.bincount(weights.indices[weights.data > 0], minlength=len(of_item))
    if not readers.any():
        return None
    # Items count as in a complete grid, however many of their cells are missing.
    ridge = _RIDGE * of_item / np.maximum(readers, 1) * readers[readers > 0].mean()
    per_item = _reciprocal(of_item + ridge, readers > 0)
    system = np.diag(np.where(of_group > 0, of_group, 1)) - (met * per_item) @ met.T
    inverse, item_totals = np.linalg.inv(system), totals.sum(axis=0)
    values = inverse @ (members @ totals.sum(axis=1) - met @ (item_totals * per_item))
    effects = (item_totals - values @ met) * per_item
    # The system is nearly singular in the level that all values share, which is therefore set outright.
    level = np.average(effects, weights=ridge)
    values, effects = values + level, np.where(readers > 0, effects - level, 0)

    sizes = members @ (of_unit > 0).astype(float)
    loadings = (members.T.toarray() * of_unit[:, None] - weights @ (met * per_item).T) @ inverse
    pooled = (members @ of_unit**2) * _reciprocal(of_group**2, of_group > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        linked = np.minimum(np.nan_to_num(np.add.outer(pooled, pooled) / of_pairs(loadings.T @ loadings)), 1)
    island = connected_components(met @ met.T, directed=False)[1]
    for one, other in combinations(np.flatnonzero(sizes >= least), 2):
        linking = linked[one, other] / max(pooled[one], pooled[other])
        if island[one] != island[other] or (linking < _LEAST_LINKING_UNITS and linked[one, other] < 0.5):
            return None

    unit, item = np.repeat(np.arange(len(group)), np.diff(weights.indptr)), weights.indices
    residuals = totals.data - weights.data * (values[group[unit]] + effects[item])
    left = _reciprocal(of_item[item] + ridge[item] - weights.data, readers[item] > (weights.data > 0))
    moved = _left_out(system, met, weights, residuals, per_item[item], left, group, sizes)
    moved = np.where(np.abs(moved) > 10 * ROUNDING, moved, 0)
    kept = np.maximum(sizes - 1, 0) / np.maximum(sizes, 1)
    values = np.where(np.abs(values - values.round()) < 10 * ROUNDING, values.round(), values)
    return Fit(values, effects, inverse, (moved.T * kept[group]) @ moved, linked, per_item)


def of_pairs(covariance: np.ndarray) -> np.ndarray:
    """The variance of each group's value less each other's."""
    own = np.diag(covariance)
    return np.maximum(np.add.outer(own, own) - 2 * covariance, 0)


def _left_out(
    system: np.ndarray,
    met: np.ndarray,
    weights: sparse.csr_array,
    residuals: np.ndarray,
    per_item: np.ndarray,
    per_rest: np.ndarray,
    group: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """Units × groups: how the values move without each unit, by taking its cells out of the equations.

    `per_item` and `per_rest` are, for each cell, 1 over its item's weight with and without it.
    """

    def by_unit(values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, weights.indices, weights.indptr), weights.shape)

    count, own = len(system), weights.data
    targets = by_unit(residuals * per_rest) @ met.T
    targets[np.arange(len(group)), group] -= by_unit(residuals * (1 + own * per_rest)).sum(axis=1)
    crossed, lost = by_unit(own * per_rest) @ met.T, by_unit(own * (1 + own * per_rest)).sum(axis=1)
    shrunk, moved = by_unit(per_item - per_rest), np.zeros((len(group), count))
    for units in chunks(len(group), count * count):
        rows, at = np.arange(units.stop - units.start), group[units]
        systems = np.tile(system, (len(rows), 1, 1))
        for items in chunks(met.shape[1], count * count):
            products = met.T[items, :, None] * met.T[items, None, :]
            systems += (shrunk[units][:, items] @ products.reshape(-1, count * count)).reshape(systems.shape)
        systems[rows, at, :] += crossed[units]
        systems[rows, :, at] += crossed[units]
        systems[rows, at, at] -= lost[units]
        systems[sizes[at] < 2] = system  # a group of one has no variance, and lends none
        moved[units] = np.linalg.solve(systems, targets[units, :, None])[..., 0]
    return moved


def _reciprocal(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros(len(values)), where=known)
