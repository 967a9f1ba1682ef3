"""Plackett–Luce worths from trials in which only the best and the worst are known.

The likelihood is the model's own, summed over every order of the middle. Breaking such trials into pairs
would bias the worths. A trial of two is a Bradley–Terry comparison, and one of three is a full ranking.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse.csgraph import connected_components

# Options finish after exponential times, with their worths as rates. The chance that one finishes last is
# an integral over the log of its time, and is smooth enough for the trapezoid rule to be exact to rounding.
_STEP = 0.2
_LOG_TIMES = np.arange(-30, 5, _STEP)
_RIDGE = 0.1  # a normal prior with a standard deviation of about 3 on the log-worths


class Fit(NamedTuple):
    worths: np.ndarray  # they add up to 1
    bounded: bool  # False if some groups never lose, or never win: a weak prior then keeps the worths finite
    scores: np.ndarray  # trials × places: the slope of a trial's log-likelihood in each option's log-worth
    information: np.ndarray  # groups × groups


def fit(trials: np.ndarray, groups: int) -> Fit | None:
    """`trials` is trials × places: the best option's group, the worst's, then the rest, padded with −1.

    None if some groups meet the others in no trial, even through others.
    """
    distinct, of_trial, counts = np.unique(trials, axis=0, return_inverse=True, return_counts=True)
    beats = _beats(distinct, groups)
    if connected_components(beats, connection="weak")[0] > 1:
        return None
    bounded = connected_components(beats, connection="strong")[0] == 1
    ridge = 0 if bounded else _RIDGE

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        likelihoods, scores = _likelihoods(logs, distinct)
        slope = _by_group(scores * counts[:, None], distinct, groups).sum(axis=0)
        # Only ratios of worths matter, so the sum of their logs is held at zero.
        penalty = (ridge * logs @ logs + logs.sum() ** 2) / 2
        return penalty - counts @ likelihoods, ridge * logs + logs.sum() - slope

    logs = optimize.minimize(loss, np.zeros(groups), jac=True, method="BFGS", options={"gtol": 1e-7}).x
    steps = 1e-4 * np.eye(groups)
    curvature = np.array([(loss(logs + step)[1] - loss(logs - step)[1]) / 2e-4 for step in steps]) - 1
    scores = _likelihoods(logs, distinct)[1][of_trial.ravel()]
    return Fit(special.softmax(logs), bounded, scores, (curvature + curvature.T) / 2)


def intervals(
    found: Fit, trials: np.ndarray, clusters: list[np.ndarray], units: np.ndarray | None, alpha: float
) -> np.ndarray:
    """Groups × (low, high), NaN where unknown. Each is the widest that any source of variation gives.

    Each of `clusters` labels the trials that are not independent, such as those of one prompt or one rater.
    `units` is trials × places: whose response each option was, so that new speakers are allowed for.
    """
    worths, count = found.worths, len(found.worths)
    if not found.bounded:
        return np.full((count, 2), np.nan)
    to_logits = (np.eye(count) - worths) / (1 - worths)[:, None]  # their slopes in the log-worths
    influence = _by_group(found.scores, trials, count) @ np.linalg.inv(found.information + 1) @ to_logits.T
    margins = [np.zeros(count)]
    for labels in clusters:
        codes = np.unique(labels, return_inverse=True)[1]
        if (size := codes.max() + 1) > 1:
            sums = np.zeros((size, count))
            np.add.at(sums, codes, influence)
            variance = (sums**2).sum(axis=0) * size / (size - 1)
            margins.append(special.stdtrit(size - 1, 1 - alpha / 2) * np.sqrt(variance))
    if units is not None:
        margins.append(_margins_over_units(found, trials, units, to_logits, alpha))
    margin = np.max(margins, axis=0)
    margin = np.where(margin > 1e-6, margin, np.nan)
    return np.asarray(special.expit(special.logit(worths)[:, None] + margin[:, None] * [-1, 1]))


def _margins_over_units(
    found: Fit, trials: np.ndarray, units: np.ndarray, to_logits: np.ndarray, alpha: float
) -> np.ndarray:
    """A group's log-worth is about the mean of its units', each judged with all other worths held still."""
    variances, freedom = np.zeros((2, len(found.worths)))
    for group in range(len(found.worths)):
        own = trials == group
        sums = np.bincount(np.unique(units[own], return_inverse=True)[1], found.scores[own])
        freedom[group] = max(1, len(sums) - 1)
        variances[group] = (sums**2).sum() * len(sums) / freedom[group] / found.information[group, group] ** 2
    parts = to_logits**2 * variances
    total = parts.sum(axis=1)
    satterthwaite = np.maximum(1, total**2 / np.maximum((parts**2 / freedom).sum(axis=1), 1e-300))
    return np.asarray(special.stdtrit(satterthwaite, 1 - alpha / 2) * np.sqrt(total))


def _beats(trials: np.ndarray, groups: int) -> sparse.csr_array:
    rows, places = np.nonzero(trials >= 0)
    below_best, above_worst = places != 0, places != 1
    winners = np.concatenate([trials[rows[below_best], 0], trials[rows, places][above_worst]])
    losers = np.concatenate([trials[rows, places][below_best], trials[rows[above_worst], 1]])
    return sparse.csr_array((np.ones(len(winners)), (winners, losers)), (groups, groups))


def _by_group(scores: np.ndarray, trials: np.ndarray, groups: int) -> np.ndarray:
    sums = np.zeros((len(trials), groups))
    rows, places = np.nonzero(trials >= 0)
    np.add.at(sums, (rows, trials[rows, places]), scores[rows, places])
    return sums


def _likelihoods(logs: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's log-likelihood, and its slope in the log-worth of each place."""
    shown = np.where(trials >= 0, logs[trials], -np.inf)
    likelihoods = shown[:, 0] - special.logsumexp(shown, axis=1)
    scores = -special.softmax(shown, axis=1)
    scores[:, 0] += 1
    # Both tables are worst × middle × times. The last middle stands for padding, and changes nothing.
    rates = np.exp(np.clip((logs - logs[:, None])[..., None] + _LOG_TIMES, -600, 6))
    padding = ((0, 0), (0, 1), (0, 0))
    finished, slopes = np.pad(np.log(-np.expm1(-rates)), padding), np.pad(rates / np.expm1(rates), padding)
    worst, middle = trials[:, 1, None], trials[:, 2:]
    density = _LOG_TIMES - np.exp(_LOG_TIMES) + finished[worst, middle].sum(axis=1)
    pulls = np.einsum("tmx,tx->tm", slopes[worst, middle], special.softmax(density, axis=1))
    scores[:, 2:] += pulls
    scores[:, 1] -= pulls.sum(axis=1)
    return likelihoods + special.logsumexp(density, axis=1) + np.log(_STEP), scores
