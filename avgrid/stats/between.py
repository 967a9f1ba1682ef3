"""The test that shuffles whole units, and so supports claims about groups of people."""

import numpy as np

from avgrid.stats import shuffles, welch


def whole_unit_p(
    totals: np.ndarray,
    weights: np.ndarray,
    members: np.ndarray,
    pairs: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each pair's p-value, corrected over all `pairs` of the groups in `members` (units × groups).

    The statistic is the pair's Welch p-value, so that a small group's wild t cannot drown the family.
    """
    groups, pairs = np.unique(pairs, return_inverse=True)
    pairs, members = pairs.reshape(-1, 2), members[:, groups]
    tested = np.flatnonzero(members.any(axis=1))
    profiles = shuffles.Profiles.of(members[tested])
    # Sorted by value too, so that the result depends on no id and no order of rows.
    order = np.lexsort((weights[tested], totals[tested], profiles.of_unit))
    labels, totals, weights = profiles.of_unit[order], totals[tested][order], weights[tested][order]
    starts, sizes = np.flatnonzero(np.diff(labels, prepend=-1)), members.sum(axis=0)
    terms = welch.moments(totals, weights)

    def gaps(orders: np.ndarray) -> welch.Estimate:
        sums = [np.add.reduceat(term[orders], starts, axis=1) @ profiles.members for term in terms]
        return welch.gaps(welch.from_sums(np.stack(sums), sizes), pairs)

    every = shuffles.every_order(labels) if shuffles.arrangements(labels) <= draws else None
    least = np.empty(draws if every is None else len(every))
    for part in shuffles.chunks(len(least), max(len(labels), len(pairs))):
        some = shuffles.random_orders(len(labels), len(least[part]), rng) if every is None else every[part]
        least[part] = gaps(some).least_p()
    return shuffles.p_values(-gaps(np.arange(len(labels))[None]).p()[0], -least, exact=every is not None)
