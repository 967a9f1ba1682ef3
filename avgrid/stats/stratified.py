"""The first paper's test: labels shuffled afresh within each item, and the raw gap as the statistic.

It takes each cell for a piece of evidence, so it raises false alarms when units differ among themselves.
"""

import math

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
    patterns, pattern_of = np.unique(present, axis=1, return_inverse=True)
    strata = [
        (profiles.of_unit[units], residuals[units][:, pattern_of.ravel() == index])
        for index, units in enumerate(patterns.T)
    ]

    def gaps(sums: np.ndarray) -> np.ndarray:
        rates = sums / group_weights
        return np.round(np.abs(rates[..., pairs[:, 0]] - rates[..., pairs[:, 1]]), 12)

    count = len(profiles.members)
    exact = sum(
        math.log(shuffles.arrangements(labels)) * some.shape[1] for labels, some in strata
    ) <= math.log(draws + 0.5)
    if exact:
        rounds = iter([_every_sum(strata, count)])
    else:
        sizes = (min(_ROUND_DRAWS, draws - start) for start in range(0, draws, _ROUND_DRAWS))
        rounds = (_random_sums(strata, count, size, rng) for size in sizes)
    extremes = np.concatenate([gaps(sums @ profiles.members).max(axis=1) for sums in rounds])
    return shuffles.p_values(gaps(residuals.sum(axis=1) @ members), extremes, exact)


Strata = list[tuple[np.ndarray, np.ndarray]]  # profiles and residuals, for each set of units that items have


def _sums(labels: np.ndarray, residuals: np.ndarray, count: int) -> np.ndarray:
    """Items × shuffles × profiles, from labels of shuffles × units."""
    return np.stack([residuals.T @ (labels == profile).T.astype(float) for profile in range(count)], axis=2)


def _every_sum(strata: Strata, count: int) -> np.ndarray:
    total = np.zeros((1, count))
    for labels, residuals in strata:
        for sums in _sums(labels[np.argsort(shuffles.every_order(labels), axis=1)], residuals, count):
            total = (total[:, None] + sums).reshape(-1, count)
    return total


def _random_sums(strata: Strata, count: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """One pool of shuffles meets all items in a matrix product. Each then deals from it on its own."""
    items = sum(residuals.shape[1] for _, residuals in strata)
    pool = draws if items < 10 else min(draws, _POOL)  # few items would mix a small pool too little
    total = np.zeros((draws, count))
    for labels, residuals in strata:
        shuffled = rng.permuted(np.broadcast_to(labels, (pool, len(labels))), axis=1)
        for part in shuffles.chunks(residuals.shape[1], pool * count // 4 + 1):
            # A shuffle of its own for each item, or the pool's quirks would add up over items.
            for sums in _sums(shuffled, rng.permuted(residuals[:, part], axis=0), count):
                total += sums if items == 1 else sums[rng.permutation(draws) % pool]
    return total
