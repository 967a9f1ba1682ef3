"""The within-clip permutation test, beside scipy's."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import stats

from avgrid.stats.stratified import within_item_p
from benchmarks.support import Bench, Figure, timed

_WORDS = 12


def run(bench: Bench) -> Iterator[Figure]:
    faces, clips = bench.size("faces", 500, 40), bench.size("clips", 50, 10)
    groups, draws = bench.size("groups", 10, 4), bench.size("draws", 10_000, 2000)
    rng = np.random.default_rng(0)
    errors = rng.binomial(_WORDS, rng.uniform(0.05, 0.4, clips), (faces, clips)).astype(float)
    members = np.arange(faces)[:, None] % groups == np.arange(groups)
    pairs = np.array(list(combinations(range(groups), 2)))

    def ours() -> float:
        return within_item_p(errors, np.full_like(errors, _WORDS), members, pairs, draws, rng).min()

    def widest_gap(*samples: np.ndarray, axis: int) -> np.ndarray:
        return np.ptp([sample.mean(axis=(-2, -1)) for sample in samples], axis=0) / _WORDS

    def theirs() -> float:
        # scipy deals one shuffle to all of an array's rows, so each clip gets a call of its own.
        sums = sum(
            stats.permutation_test(
                [errors[chosen, clip] for chosen in members.T],
                lambda *samples, axis: np.stack([s.mean(axis=axis) for s in samples], axis=-1),
                vectorized=True,
                n_resamples=draws,
                batch=1000,
                rng=rng,
            ).null_distribution
            for clip in range(clips)
        )
        observed = widest_gap(*(errors[chosen] for chosen in members.T), axis=-1)
        return (1 + (np.ptp(sums, axis=1) / clips / _WORDS >= observed - 1e-12).sum()) / (1 + draws)

    our_s, our_p = sorted(timed(ours) for _ in range(3))[1]
    their_s, their_p = timed(theirs)
    if abs(our_p - their_p) > 5 * np.sqrt(0.5 / draws):  # five standard errors of the difference, at most
        raise AssertionError(f"the two tests disagree: p = {our_p} and {their_p}")
    yield Figure(
        f"{faces} faces × {clips} clips, {groups} groups, {draws:,} draws",
        draws / our_s,
        "draws/s",
        beside="scipy.stats.permutation_test, vectorised",
        baseline=draws / their_s,
        at_least=20,
        note=f"{our_s:.2f} s against {their_s:.2f} s; widest gap's p = {our_p:.3f} and {their_p:.3f}",
    )
