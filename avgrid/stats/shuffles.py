"""Arrangements of units among groups: every one of them where there are few, and random ones otherwise."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

_TIE = 1e-9
_CHUNK_VALUES = 1 << 20
_MOST_KEPT = 1 << 26  # places in orders, of two bytes each


class Profiles(NamedTuple):
    """Units that are in just the same groups share a profile. A shuffle deals units out among profiles."""

    of_unit: np.ndarray
    members: np.ndarray  # profiles × groups

    @classmethod
    def of(cls, members: np.ndarray) -> "Profiles":
        distinct, of_unit = np.unique(members, axis=0, return_inverse=True)
        return cls(of_unit.ravel(), distinct.astype(float))


def draws_for(families: int, alpha: float) -> int:
    """Enough for the smallest p-value to lie well under alpha, even after Bonferroni."""
    return max(10_000, math.ceil(20 * families / alpha))


def arrangements(labels: np.ndarray) -> int:
    count, left = 1, len(labels)
    for size in np.bincount(labels).tolist():
        count *= math.comb(left, size)
        left -= size
    return count


def every_order(labels: np.ndarray) -> np.ndarray:
    """For each distinct arrangement, which unit takes the place of each unit."""

    def deal(units: Sequence[int], sizes: Sequence[int]) -> Iterator[tuple[int, ...]]:
        if len(sizes) == 1:
            yield tuple(units)
            return
        for hand in combinations(units, sizes[0]):
            taken = set(hand)
            yield from (
                hand + rest for rest in deal([unit for unit in units if unit not in taken], sizes[1:])
            )

    orders = np.array(list(deal(range(len(labels)), np.unique(labels, return_counts=True)[1].tolist())))
    return orders[:, np.argsort(np.argsort(labels, kind="stable"))]


def random_orders(count: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    orders = np.tile(np.arange(count), (draws, 1))
    return rng.permuted(orders, axis=1, out=orders)


class KeptOrders:
    """For tests that all start from one seed. Drawing the orders takes longer than the rest of a test."""

    def __init__(self, seed: int) -> None:
        self.seed, self._orders = seed, np.empty((0, 0), np.uint16)

    def of(self, count: int, draws: int) -> np.ndarray | None:
        """What `random_orders` gives for the seed, unless that is too much to keep."""
        if count * draws > _MOST_KEPT or count > 1 << 16:
            return None
        if self._orders.shape != (draws, count):
            rng, self._orders = np.random.default_rng(self.seed), np.empty((draws, count), np.uint16)
            for part in chunks(draws, count):
                self._orders[part] = random_orders(count, part.stop - part.start, rng)
        return self._orders


def sums(orders: np.ndarray, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Orders × labels × columns: the sums of `values` (units × columns) that each order deals to each label.

    `labels` is sorted. An order is then a ready-made run of rows of a sparse matrix.
    """
    draws, count = orders.shape
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    bounds = np.append((np.arange(draws)[:, None] * count + starts).ravel(), draws * count)
    dealer = sparse.csr_array((np.ones(orders.size), orders.ravel(), bounds), (draws * len(starts), count))
    return np.asarray(dealer @ values).reshape(draws, len(starts), -1)


def chunks(draws: int, width: int) -> Iterator[slice]:
    """Runs of draws that fit in a few megabytes."""
    step = max(1, _CHUNK_VALUES // width)
    return (slice(start, min(start + step, draws)) for start in range(0, draws, step))


def p_values(observed: np.ndarray, extremes: np.ndarray, exact: bool) -> np.ndarray:
    """Single-step max-T: how often a family's largest statistic reaches each observed one."""
    reached = len(extremes) - np.searchsorted(np.sort(extremes), observed - _TIE * np.abs(observed))
    # An enumeration already holds the observed arrangement. Random draws get it added, so p is never 0.
    return reached / len(extremes) if exact else (1 + reached) / (1 + len(extremes))
