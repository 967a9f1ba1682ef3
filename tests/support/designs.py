"""The designs on which the statistics are calibrated. Each takes a generator and a true gap in points."""

from functools import partial

import numpy as np

from support.simulations import alike, grid, rarely, readers, speakers, subjects


def _own_and_shared(shared):
    return lambda number, group: np.r_[np.arange(20) + 20 * group, 40 + np.arange(shared)]


def _at_random(rng, sizes, read, pool, **more):
    return readers(rng, sizes, lambda *_: rng.choice(pool, read, replace=False), **more)


def _long_tailed(rng, sizes, sigma, **more):
    return speakers(
        rng, sizes, np.ceil(rng.lognormal(1, sigma, sum(sizes))).clip(1, 1000).astype(int), **more
    )


def _refusals(rng, sizes, gap):
    return subjects(rng, sizes, samples=1, share=0.02, gap=gap)


def _set_against_free(rng, sentences, gap=0.0):
    def pick(number, group):
        return np.arange(sentences) if group else sentences + 10 * number + np.arange(10)

    return readers(rng, [40, 40], pick, named=False, hardness=0.4, gap=gap)


TIDY = {
    "Face effects, 4 groups of 25": partial(grid, sizes=[25] * 4),
    "Unequal groups, 69 and 5": partial(grid, sizes=[69, 5]),
    "Unequal spreads, 30 and 30": partial(grid, sizes=[30, 30], spreads=[0.1, 0.4]),
    "69 and 5, the 5 more varied": partial(grid, sizes=[69, 5], spreads=[0.1, 0.4]),
    "69 and 5, the 69 more varied": partial(grid, sizes=[69, 5], spreads=[0.4, 0.1]),
    "Runaway answers in 1 cell of 500": partial(grid, sizes=[25] * 4, runaway=0.002),
    "One group loses its hard clips": partial(grid, sizes=[25] * 4, lose=lambda hard, _: hard > 1),
    "1 to 40 clips a speaker": partial(speakers, sizes=[25] * 3),
    "An attribute within 25 speakers": partial(speakers, sizes=[25], clips=(6, 12), within=True),
    "Accuracy, 6 samples a subject": partial(subjects, sizes=[25] * 3),
}
LOPSIDED = {
    "Rare refusals, 10 people against 300": partial(_refusals, sizes=[10, 300]),
    "20 sentences of a group's own, and 1 shared": partial(readers, sizes=[20, 20], pick=_own_and_shared(1)),
    "20 of its own, and 5 shared": partial(readers, sizes=[20, 20], pick=_own_and_shared(5)),
    "Overlapping batches of prompts": partial(
        readers, sizes=[20, 20], pick=lambda n, _: np.arange(10) + 2 * n
    ),
    "One stray clip links two lists": partial(
        readers, sizes=[20, 20], pick=lambda n, group: np.arange(20 + (n == 0)) + 20 * group
    ),
    "5 sentences of 60, at random": partial(_at_random, sizes=[20, 20], read=5, pool=60),
    "Own sentences, which only the references show": partial(
        readers, sizes=[20, 20], pick=lambda _, group: np.arange(10) + 10 * group, named=False, hardness=0.5
    ),
    "One group reads 3 set sentences, the other free ones": partial(_set_against_free, sentences=3),
    "The same with 2 set sentences": partial(_set_against_free, sentences=2),
    "One speaker of 60 has 1,000 clips": partial(
        speakers, sizes=[30, 30], clips=[1000] + [5] * 59, spreads=0.5
    ),
    "Clips a speaker with a long tail": partial(_long_tailed, sizes=[30, 30], sigma=1.5, spreads=0.5),
    "5 speakers with hardly an error, against 100": partial(
        speakers, sizes=[5, 100], clips=(1, 1), spreads=1, rate=0.01, words=(10, 10)
    ),
    "Twelve faces that score nearly alike": partial(alike, sizes=[6, 6]),
    "5 skewed speakers against 100": partial(
        speakers, sizes=[5, 100], clips=(10, 10), spreads=[1.2, 0.3], rate=0.15
    ),
    "100 against 5 skewed speakers": partial(
        speakers, sizes=[100, 5], clips=(10, 10), spreads=[0.3, 1.2], rate=0.15
    ),
}
# `p_value` speaks of these clips, and `p_new_clips` of others.
NEW_CLIPS = {"Each clip favours one group": partial(grid, sizes=[25, 25], spreads=0.1, interaction=0.3)}
# No test can hold. The bounds must, and the findings.
MISSING = {
    "One group's bad answers fail": partial(grid, sizes=[25] * 4, lose=lambda _, errors: errors > 3),
    "One group's bad rows are absent": partial(
        grid, sizes=[80] * 2, lose=lambda _, errors: errors > 3, absent=True
    ),
}
# The whole gap comes from what a sample may not meet, so no interval from its spread can hold.
UNSEEN = {
    f"A few of {size} speakers are served very badly": partial(
        rarely, sizes=[size, 4 * size], clips=1, words=200, errors=160, of_people=True
    )
    for size in (10, 70)
} | {
    f"Rare hallucinations in {size} speakers' 5 clips": partial(
        rarely, sizes=[size, size], clips=5, words=10, errors=100, of_people=False
    )
    for size in (30, 130)
}


def generated(seed):
    """A lopsided design: its sizes, skew, weights, sharing and missing rows are drawn from the seed."""
    rng = np.random.default_rng([seed, 1])
    sizes = rng.choice([5, 6, 8, 12, 20, 40, 100], rng.integers(2, 5)).tolist()
    common = {"sizes": sizes, "spreads": rng.choice([0.15, 0.3, 0.6, 1.0], len(sizes)).tolist()}
    common |= {"rate": float(rng.choice([0.03, 0.1, 0.3])), "lost": float(rng.choice([0, 0, 0.05, 0.3]))}
    kind, read = seed % 5, int(rng.choice([5, 10, 20]))
    if kind == 0:
        return partial(speakers, clips=(1, int(rng.choice([1, 3, 30]))), **common)
    if kind == 1:
        return partial(_long_tailed, sigma=float(rng.choice([0.7, 1.2, 1.8])), **common)
    common["named"] = bool(rng.integers(2))
    if kind == 2:
        return partial(_at_random, read=read, pool=read * int(rng.choice([1, 2, 6])), **common)
    if kind == 3:
        step = int(rng.choice([read // 2, read - 1, read]))
        return partial(readers, pick=lambda _, group: np.arange(read) + step * group, **common)
    return partial(
        subjects, sizes=sizes, samples=int(rng.choice([1, 3, 20])), share=float(rng.choice([0.03, 0.5, 0.9]))
    )
