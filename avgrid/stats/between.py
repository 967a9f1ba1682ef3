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
    `totals` and `weights` may be rows × units. The rows then share draws, and each gets what it would alone.
    """
    groups, pairs = np.unique(pairs, return_inverse=True)
    pairs, members = pairs.reshape(-1, 2), members[:, groups]
    tested = members.any(axis=1)
    profiles, sizes = shuffles.Profiles.of(members[tested]), members.sum(axis=0)
    labels = np.sort(profiles.of_unit)
    rows = []
    for total, weight in zip(
        np.atleast_2d(totals)[:, tested], np.atleast_2d(weights)[:, tested], strict=True
    ):
        # Sorted by value too, so that the result depends on no id and no order of rows.
        order = np.lexsort((weight, total, profiles.of_unit))
        rows.append(welch.moments(total[order], weight[order]))
    terms = np.ascontiguousarray(np.concatenate(rows).T)

    def gaps(orders: np.ndarray) -> list[welch.Estimate]:
        sums = (profiles.members.T @ shuffles.sums(orders, labels, terms)).transpose(2, 1, 0)
        # Draws lie side by side in memory, which makes picking each pair's groups a plain copy.
        by_row = (
            np.ascontiguousarray(sums).transpose(0, 2, 1).reshape(len(rows), -1, len(orders), len(groups))
        )
        return [welch.gaps(welch.from_sums(row, sizes), pairs) for row in by_row]

    every = shuffles.every_order(labels) if shuffles.arrangements(labels) <= draws else None
    least = np.empty((len(rows), draws if every is None else len(every)))
    for part in shuffles.chunks(least.shape[1], max(len(labels), len(pairs) * max(8, len(rows)))):
        count = part.stop - part.start
        some = shuffles.random_orders(len(labels), count, rng) if every is None else every[part]
        least[:, part] = [row.least_p() for row in gaps(some)]
    p_values = [
        shuffles.p_values(-observed.p()[0], -extremes, exact=every is not None)
        for observed, extremes in zip(gaps(np.arange(len(labels))[None]), least, strict=True)
    ]
    return np.reshape(p_values, (*totals.shape[:-1], len(pairs)))
