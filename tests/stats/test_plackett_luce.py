from itertools import permutations

import choix
import numpy as np
import pytest
from scipy import optimize, special

from avgrid.stats import plackett_luce

PLANTED = np.array([0.30, 0.22, 0.18, 0.14, 0.10, 0.06])


def rankings(rng, count, size, logs=None):
    logs = np.log(PLANTED) if logs is None else logs
    shown = np.argsort(rng.random((count, len(logs))))[:, :size]
    return np.take_along_axis(shown, np.argsort(-logs[shown] - rng.gumbel(size=shown.shape)), 1)


def ends(ranked):
    return np.column_stack([ranked[:, 0], ranked[:, -1], np.sort(ranked[:, 1:-1])])


@pytest.mark.parametrize("size", [2, 3])
def test_agrees_with_choix_where_best_and_worst_give_the_whole_ranking(size):
    ranked = rankings(np.random.default_rng(size), 300, size)
    theirs = special.softmax(choix.ilsr_rankings(6, ranked.tolist(), tol=1e-12))
    assert plackett_luce.fit(ends(ranked), 6).worths == pytest.approx(theirs, abs=1e-6)


def test_agrees_with_choix_likelihood_summed_over_every_order_of_the_middle():
    rng = np.random.default_rng(0)
    five, three = ends(rankings(rng, 25, 5)), ends(rankings(rng, 25, 3))
    trials = np.vstack([five, np.pad(three, ((0, 0), (0, 2)), constant_values=-1)])

    def loss(free):
        logs = np.append(free, 0)
        return -sum(
            special.logsumexp(
                [
                    choix.log_likelihood_rankings([(best, *order, worst)], logs)
                    for order in permutations(m for m in middle if m >= 0)
                ]
            )
            for best, worst, *middle in trials.tolist()
        )

    ours = np.log(plackett_luce.fit(trials, 6).worths)
    assert np.abs(optimize.approx_fprime(ours[:-1] - ours[-1], loss, 1e-6)).max() < 1e-3
    assert np.abs(optimize.approx_fprime(np.zeros(5), loss, 1e-6)).max() > 1


@pytest.mark.parametrize("size", [4, 6])
def test_recovers_planted_worths(size):
    trials = ends(rankings(np.random.default_rng(1), 20_000, size))
    assert plackett_luce.fit(trials, 6).worths == pytest.approx(PLANTED, abs=0.006)


def coverage(voice_spread, by_voice):
    rng, covered, truth = np.random.default_rng(2), [], np.full(3, 1 / 3)
    for _ in range(80):
        quality = rng.normal(0, voice_spread, (3, 6))
        voices = rng.integers(6, size=(240, 3))
        order = np.argsort(-quality[np.arange(3), voices] - rng.gumbel(size=(240, 3)))[:, [0, 2, 1]]
        units = np.take_along_axis(voices + 6 * np.arange(3), order, 1) if by_voice else None
        found = plackett_luce.fit(order, 3)
        low, high = plackett_luce.intervals(found, order, [np.arange(240) % 40], units, 0.05).T
        covered.append((low < truth) & (truth < high))
    return np.mean(covered)


def test_intervals_cover_and_allow_for_voices_that_differ():
    assert 0.91 <= coverage(0, by_voice=False) <= 0.99
    assert coverage(0.7, by_voice=False) < 0.7
    assert coverage(0.7, by_voice=True) >= 0.91


def test_a_group_that_always_loses_gets_a_small_worth_and_no_interval():
    trials = np.array([[0, 2, 1], [1, 2, 0]] * 20)
    found = plackett_luce.fit(trials, 3)
    assert not found.bounded and found.worths[2] < 0.01
    assert np.isnan(plackett_luce.intervals(found, trials, [np.arange(40)], None, 0.05)).all()


def test_groups_that_never_meet_have_no_worths():
    assert plackett_luce.fit(np.array([[0, 1], [1, 0], [2, 3], [3, 2]]), 4) is None
