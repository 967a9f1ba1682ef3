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
    observed: np.ndarray | None = None,
    kept: shuffles.KeptOrders | None = None,
) -> np.ndarray:
    """Each pair's p-value, corrected over all `pairs` of the groups in `members` (units × groups).

    The statistic is the pair's Welch p-value, so that a small group's wild t cannot drown the family.
    Give it as `observed` where comparisons adjust the units' totals in different ways.
    """
    groups, pairs = np.unique(pairs, return_inverse=True)
    pairs, members = pairs.reshape(-1, 2), members[:, groups]
    tested = members.any(axis=1)
    profiles, sizes = shuffles.Profiles.of(members[tested]), members.sum(axis=0)
    labels, totals, weights = np.sort(profiles.of_unit), totals[tested], weights[tested]
    # Sorted by value too, so that the result depends on no id and no order of rows.
    order = np.lexsort((weights, totals, profiles.of_unit))
    terms = np.ascontiguousarray(welch.moments(totals[order], weights[order]).T)

    def gaps(orders: np.ndarray) -> welch.Estimate:
        sums = (profiles.members.T @ shuffles.sums(orders, labels, terms)).transpose(2, 1, 0)
        # Draws lie side by side in memory, which makes picking each pair's groups a plain copy.
        return welch.gaps(welch.from_sums(np.ascontiguousarray(sums).transpose(0, 2, 1), sizes), pairs)

    every = shuffles.every_order(labels) if shuffles.arrangements(labels) <= draws else None
    ready = kept.of(len(labels), draws) if kept and every is None else every
    least = np.empty(draws if every is None else len(every))
    for part in shuffles.chunks(len(least), max(len(labels), 8 * len(pairs))):
        count = part.stop - part.start
        some = shuffles.random_orders(len(labels), count, rng) if ready is None else ready[part]
        least[part] = gaps(some).least_p()
    if observed is None:
        observed = gaps(np.arange(len(labels))[None]).p()[0]
    return shuffles.p_values(-observed, -least, exact=every is not None)
