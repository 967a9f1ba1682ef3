"""Many overlapping subgroups, each against the rest, and the least p-value that chance gives among them.

Totals are turned so that more is worse, and every p-value is one-sided.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from avgrid.stats import shuffles, welch

# Of the variance that as many people have on average. A few who score alike by luck would drown the search.
_LEAST_SPREAD = 0.1
_BACKFITS = 20


class Sample(NamedTuple):
    """Each unit's total and weight, and which subgroups are tested on them."""

    totals: np.ndarray
    weights: np.ndarray
    members: sparse.csr_array  # subgroups × profiles


def against_rest(sample: Sample, profile: np.ndarray) -> welch.Estimate:
    terms = welch.moments(sample.totals, sample.weights)
    sums = np.array([np.bincount(profile, each, sample.members.shape[1]) for each in terms])
    return _against_rest((sample.members @ sums.T).T, terms.sum(axis=1))


def _from_sums(sums: np.ndarray) -> welch.Estimate:
    """With Kish's number of units, so that one who outweighs the others gives no wild t."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return welch.from_sums(sums, np.where(sums[1] > 1e-9, sums[1] ** 2 / sums[4], 0))


def _against_rest(sums: np.ndarray, whole: np.ndarray) -> welch.Estimate:
    everyone = _from_sums(whole)
    floor = _LEAST_SPREAD * everyone.variance * (everyone.freedom + 1)
    own, rest = _from_sums(sums), _from_sums(whole.reshape(-1, *[1] * (sums.ndim - 1)) - sums)
    with np.errstate(divide="ignore", invalid="ignore"):
        first, second = (np.maximum(side.variance, floor / (side.freedom + 1)) for side in (own, rest))
        freedom = (first + second) ** 2 / (first**2 / own.freedom + second**2 / rest.freedom)
    known = (own.freedom > 1e-6) & (rest.freedom > 1e-6) & (floor > 0)
    return welch.Estimate(
        np.where(known, own.value - rest.value, 0),
        np.where(known, first + second, 1),
        np.where(known, np.maximum(freedom, 1), 1),
    )


def differences(own: np.ndarray, rest: np.ndarray, evenly: bool) -> np.ndarray:
    """Each unit's gap between its own cells in a subgroup and its others. All are totals above weights."""
    both = np.maximum(own[1] + rest[1], 1e-300)
    found = np.array([own[0] * rest[1] - rest[0] * own[1], own[1] * rest[1]]) / both
    return found / np.where(found[1] > 0, found[1], np.inf) if evenly else found


def within_units(totals: np.ndarray, weights: np.ndarray, signs: np.ndarray) -> welch.Estimate:
    """Draws × subgroups, from `differences` (units × subgroups) and `signs` (draws × units)."""
    weight, squares = weights.sum(axis=0), (totals * totals).sum(axis=0)
    sums = signs @ totals, weight, squares, signs @ (totals * weights), (weights * weights).sum(axis=0)
    found = _from_sums(np.array(np.broadcast_arrays(*sums)))
    known = (found.freedom > 1e-6) & (squares > 0)
    variance = np.maximum(found.variance, _LEAST_SPREAD * squares / np.maximum(weight * weight, 1e-300))
    return welch.Estimate(
        np.where(known, found.value, 0), np.where(known, variance, 1), np.maximum(found.freedom, 1)
    )


def lopsided_variance(
    totals: np.ndarray, weights: np.ndarray, unit: np.ndarray, inside: np.ndarray, counting: np.ndarray
) -> float:
    """The least variance of a gap within units, from cells. `counting` is each unit's weight in the gap.

    A few cells hide their skew, which no swap of sides shows. So as far as a unit's sides differ in size,
    they are taken to vary as all of its cells do.
    """
    side = 2 * unit + inside
    total, weight, cells = (np.bincount(side, x, 2 * len(counting)) for x in (totals, weights, weights > 0))
    squares = np.bincount(unit, (totals - weights * (total / np.maximum(weight, 1e-300))[side]) ** 2)
    used = (counting > 0) & ((cells := cells[::2] + cells[1::2]) > 2)
    rest, own = weight.reshape(-1, 2)[used].T
    variance = (squares * cells)[used] / (cells[used] - 2) / (own * rest) * np.abs(own - rest) / (own + rest)
    return float(counting[used] ** 2 @ variance / counting.sum() ** 2)


def one_sided(p: np.ndarray, gap: np.ndarray) -> np.ndarray:
    return np.where(gap > 0, p / 2, 1 - p / 2)


def _least(gaps: welch.Estimate) -> np.ndarray:
    return gaps._replace(value=np.maximum(gaps.value, 0)).least_p() / 2


def least_of_shuffles(
    samples: Sequence[Sample], profile: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Each draw deals the units out among the profiles, in the same way for all `samples`."""
    # Sorted by value too, so that the result depends on no id and no order of rows.
    order = np.lexsort((*(part for each in samples for part in (each.weights, each.totals)), profile))
    terms = [np.ascontiguousarray(welch.moments(x.totals[order], x.weights[order]).T) for x in samples]
    least, labels = np.ones(draws), profile[order]
    widest = max(max(each.members.shape) for each in samples)
    for part in shuffles.chunks(draws, max(len(profile), 32 * widest)):
        orders = shuffles.random_orders(len(profile), part.stop - part.start, rng)
        for sample, own in zip(samples, terms, strict=True):
            dealt = shuffles.sums(orders, labels, own).transpose(1, 2, 0)
            sums = (sample.members @ dealt.reshape(len(dealt), -1)).reshape(-1, *dealt.shape[1:])
            gaps = _against_rest(np.ascontiguousarray(sums.transpose(1, 2, 0)), own.sum(axis=0))
            least[part] = np.minimum(least[part], _least(gaps))
    return least


def least_of_swaps(
    totals: np.ndarray, weights: np.ndarray, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Each draw turns some units' `differences` over, in the same way for all subgroups."""
    order = np.lexsort((weights.sum(axis=1), totals.sum(axis=1)))
    totals, weights, least = totals[order], weights[order], np.ones(draws)
    for part in shuffles.chunks(draws, max(len(totals), 8 * totals.shape[1])):
        signs = rng.choice([-1.0, 1.0], (part.stop - part.start, len(totals)))
        least[part] = _least(within_units(totals, weights, signs))
    return least


def net_of_items(totals: np.ndarray, weights: np.ndarray, unit: np.ndarray, item: np.ndarray) -> np.ndarray:
    """Cells' totals as if all were of the average item, by a fit of unit + item that knows no label."""
    of_item, of_unit = (np.maximum(np.bincount(each, weights), 1e-300) for each in (item, unit))
    levels = np.zeros(len(of_unit))
    for _ in range(_BACKFITS):
        effects = np.bincount(item, totals - weights * levels[unit]) / of_item
        levels = np.bincount(unit, totals - weights * effects[item]) / of_unit
    return np.asarray(totals - weights * (effects - np.average(effects, weights=of_item))[item])


def imbalance(
    weights: np.ndarray, unit: np.ndarray, item: np.ndarray, profile: np.ndarray, members: sparse.csr_array
) -> np.ndarray:
    """How unlike the rest's each subgroup's items are, as a multiple of what dealing them at random gives."""
    met = sparse.csr_array((weights, (unit, item)), (len(profile), int(item.max()) + 1))
    places = (profile, np.arange(len(profile)))
    adder = sparse.csr_array((np.ones(len(profile)), places), (members.shape[1], len(profile)))
    shares, squares = adder @ met, adder @ met.multiply(met).sum(axis=1)
    overlap, weight = shares @ shares.T, shares.sum(axis=1)
    own, rest = members @ weight, weight.sum() - members @ weight
    inside, with_all = (members @ overlap).multiply(members).sum(axis=1), members @ overlap.sum(axis=1)
    outside = overlap.sum() - 2 * with_all + inside
    unlike = inside / own**2 - 2 * (with_all - inside) / (own * rest) + outside / rest**2
    return np.asarray(unlike / (members @ squares / own**2 + (squares.sum() - members @ squares) / rest**2))
