"""The first paper's test: labels shuffled afresh within each item, and the raw gap as the statistic.

It takes each cell for a piece of evidence, so it raises false alarms when units differ among themselves.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from avgrid.stats import shuffles

_ROUND_DRAWS = 10_000
_POOL = 2_000


def within_item_p(
    totals: np.ndarray,
    weights: np.ndarray,
    members: np.ndarray,
    pairs: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """P-values corrected over all `pairs`. `totals` and `weights` are units × items, NaN where missing."""
    groups, pairs = np.unique(pairs, return_inverse=True)
    pairs, members = pairs.reshape(-1, 2), members[:, groups]
    tested = members.any(axis=1)
    items = ~np.isnan(totals[tested]).all(axis=0)
    totals, weights, members = totals[tested][:, items], weights[tested][:, items], members[tested]
    present = ~np.isnan(totals)
    # Taking out item means changes no gap of a complete grid, and centres the shuffles of an incomplete one.
    residuals = np.nan_to_num(totals - np.nanmean(totals, axis=0))
    group_weights = np.nansum(weights, axis=1) @ members
    profiles = shuffles.Profiles.of(members)
    alike = defaultdict(list)
    for item, pattern in enumerate(present.T):
        alike[pattern.tobytes()].append(item)
    strata = []
    for columns in alike.values():
        units = np.flatnonzero(present[:, columns[0]])
        units = units[np.argsort(profiles.of_unit[units], kind="stable")]
        strata.append((profiles.of_unit[units], residuals[units[:, None], columns]))

    def gaps(sums: np.ndarray) -> np.ndarray:
        rates = np.ascontiguousarray((sums / group_weights).T)
        return np.abs(rates[pairs[:, 0]] - rates[pairs[:, 1]])

    count = len(profiles.members)
    exact = sum(
        math.log(shuffles.arrangements(labels)) * some.shape[1] for labels, some in strata
    ) <= math.log(draws + 0.5)
    rounds: Iterator[np.ndarray]
    if exact:
        rounds = iter([_every_sum(strata, count)])
    else:
        sizes = (min(_ROUND_DRAWS, draws - start) for start in range(0, draws, _ROUND_DRAWS))
        rounds = (_random_sums(strata, count, size, rng) for size in sizes)
    extremes = np.concatenate([gaps(sums @ profiles.members).max(axis=0) for sums in rounds])
    # A gap of zero differs from another by rounding alone.
    return shuffles.p_values(gaps(residuals.sum(axis=1) @ members) - 1e-12, extremes, exact)


Strata = list[tuple[np.ndarray, np.ndarray]]  # sorted profiles and residuals, for each set of items' units


def _sums(orders: np.ndarray, labels: np.ndarray, residuals: np.ndarray, count: int) -> np.ndarray:
    """Items × orders × profiles."""
    sums = np.zeros((residuals.shape[1], len(orders), count))
    sums[..., np.unique(labels)] = shuffles.sums(orders, labels, residuals).transpose(2, 0, 1)
    return sums


def _every_sum(strata: Strata, count: int) -> np.ndarray:
    total = np.zeros((1, count))
    for labels, residuals in strata:
        for sums in _sums(shuffles.every_order(labels), labels, residuals, count):
            total = (total[:, None] + sums).reshape(-1, count)
    return total


def _random_sums(strata: Strata, count: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """One pool of shuffles meets all items in a matrix product. Each then deals from it on its own."""
    items = sum(residuals.shape[1] for _, residuals in strata)
    pool = draws if items < 10 else min(draws, _POOL)  # few items would mix a small pool too little
    total, turns = np.zeros((draws, count)), np.arange(draws) % pool
    for labels, residuals in strata:
        runs = shuffles.chunks(pool, len(labels))
        orders = [shuffles.random_orders(len(labels), run.stop - run.start, rng) for run in runs]
        for part in shuffles.chunks(residuals.shape[1], pool * count // 4 + 1):
            # A shuffle of its own for each item, or the pool's quirks would add up over items.
            mixed = np.ascontiguousarray(rng.permuted(residuals[:, part], axis=0))
            for sums in np.concatenate([_sums(some, labels, mixed, count) for some in orders], axis=1):
                total += sums.take(rng.permutation(turns), axis=0)
    return total
