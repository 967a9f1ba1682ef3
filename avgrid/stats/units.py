"""From cells to one total and one weight for each unit."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

_SOLVER_ERROR = 1e-8


class Units(NamedTuple):
    totals: np.ndarray
    weights: np.ndarray
    adjusted: bool = False  # whether differences in the items that units met were taken out


def compact(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes, and each one's place among them: `np.unique` in linear time."""
    present = np.bincount(codes) > 0
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[codes]


def pooled(totals: np.ndarray, weights: np.ndarray, unit: np.ndarray, count: int) -> Units:
    return Units(np.bincount(unit, totals, count), np.bincount(unit, weights, count))


def adjusted(
    totals: np.ndarray, weights: np.ndarray, unit: np.ndarray, item: np.ndarray, count: int
) -> Units | None:
    """Each unit's total as if all had met the same items, from a weighted fit of unit + item.

    Pooling would blame a unit for meeting harder items, and subtracting item means would shrink true gaps.
    None if some units share no item with the rest, even through others.
    """
    plain = pooled(totals, weights, unit, count)
    used = weights > 0
    if not used.any():
        return plain
    units, rows = compact(unit[used])
    columns = compact(item[used])[1]
    met = sparse.csr_array((weights[used].astype(float), (rows, columns)))
    of_unit, of_item = met.sum(axis=1), met.sum(axis=0)
    if met.nnz == met.shape[0] * met.shape[1] and np.allclose(
        met.toarray(), np.outer(of_unit, of_item) / met.sum(), 1e-9, 0
    ):
        return plain
    if connected_components(sparse.block_array([[None, met], [met.T, None]]), directed=False)[0] > 1:
        return None
    item_totals = np.bincount(columns, totals[used])
    # The normal equations with the item effects eliminated. They fix the unit effects up to a constant.
    shape = (len(units), len(units))
    system = LinearOperator(shape, lambda x: of_unit * x - met @ (met.T @ x / of_item), dtype=float)
    target = np.bincount(rows, totals[used]) - met @ (item_totals / of_item)
    scale = sparse.diags_array(1 / of_unit)
    effects, failed = cg(system, target, rtol=1e-11, atol=1e-11 * np.abs(item_totals).sum(), M=scale)
    if failed:
        return None
    item_effects = (item_totals - met.T @ effects) / of_item
    # Items count as in a complete grid, however many of their cells are missing.
    level = np.average(item_effects, weights=of_item / (met > 0).sum(axis=0))
    fitted = np.bincount(unit[~used], totals[~used], count).astype(
        float
    )  # insertions against an empty reference
    # The solver's error must not pass for spread among units without a fault, nor carry a share past 0 or 1.
    rates = effects + level
    fitted[units] += np.where(np.abs(rates - rates.round()) < _SOLVER_ERROR, rates.round(), rates) * of_unit
    return Units(fitted, plain.weights, adjusted=True)
