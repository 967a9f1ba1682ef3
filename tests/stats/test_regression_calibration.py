"""The regression gate's wrong verdicts, over simulated pairs of runs. `-s` prints the manual's figures."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from avgrid.analysis.comparing.group_changes import group_changes
from avgrid.analysis.comparing.pairing import Pairing
from avgrid.analysis.comparing.regression import verdict
from avgrid.tasks.metrics import Counts
from support import designs
from support.simulations import ACCURACY, ANALYSIS, LIMIT, factors, grid, of_cells


def with_totals(study, totals):
    ((metric, counts),) = study.scores.metrics.items()
    return replace(study.scores, metrics={metric: Counts(totals, counts.weights)})


def twice(design, rng, worse):
    """The same people and clips, without and with the design's gap in the first group."""
    seed = rng.integers(1 << 32)
    first, second = (design(np.random.default_rng(seed), gap=gap) for gap in (0, worse))
    higher_is_better = next(iter(first.scores.metrics)).higher_is_better
    return first.labels, *[second.scores, first.scores][:: -1 if higher_is_better else 1]


def people(rng, worse, sizes=(150, 150), clips=10, spread=0.5, rare=0, wild=0, by_sentence=0, lost=0):
    """The first group gets `worse`: broadly, but for shares that come from `rare` people and `wild` cells."""
    speaker = np.repeat(np.arange(sum(sizes)), clips)
    group = np.repeat(np.arange(len(sizes)), sizes)[speaker]
    sentence = np.resize(np.arange(clips), len(speaker)) if by_sentence else None
    level = 0.1 * factors(rng, 0.5, sum(sizes))[speaker]
    more = worse / 100 * (group == 0)
    broad = (1 - rare - wild) * more * factors(rng, spread, sum(sizes))[speaker]
    broad *= factors(rng, by_sentence, clips)[sentence] if by_sentence else 1
    before, after = rng.poisson(20 * level), rng.poisson(20 * (level + broad))
    after = np.where(rng.random(sum(sizes))[speaker] < rare * more / 0.9, 20, after)
    after += 100 * (rng.random(len(speaker)) < wild * more / 5)
    study = of_cells(speaker, group, before, 20, 10, 0, sentence=sentence)
    failed = (after > before) & (rng.random(len(speaker)) < lost)  # in the baseline, which the gate allows
    return study.labels, with_totals(study, after), replace(study.scores, state=np.where(failed, 5, 0))


def flips(rng, worse, size, noise=0.0):
    """One answer a person. Some right ones turn wrong, and by `noise` as many turn each way."""
    group, draw = np.repeat([0, 1], size), rng.random(2 * size)
    before = draw < 0.6
    after = (before & (draw >= worse / 100 * (group == 0) + noise)) | (draw > 1 - noise)
    study = of_cells(np.arange(2 * size), group, before.astype(int), 1, 60, 0, ACCURACY)
    return study.labels, with_totals(study, after.astype(int)), study.scores


def alike(rng, worse):
    """Eight people a group. Seven in ten get worse by the same amount, and the rest do not change."""
    group, before = np.repeat([0, 1], 8), np.full(16, 20.0)
    study = of_cells(np.arange(16), group, before, 100, 20, 0)
    after = before + worse / 0.7 * (rng.random(16) < 0.7) * (group == 0)
    return study.labels, with_totals(study, after), study.scores


def by_clip(rng, worse, clips):
    """The model changes on each clip for all of a group's faces alike."""
    study = grid(rng, [100, 100], clips=clips)
    (totals, words), index = *study.scores.metrics.values(), study.scores.index
    more = rng.poisson(words[:clips] * worse / 100 * factors(rng, 0.5, clips))[index["clip"]]
    return study.labels, with_totals(study, totals + more * (index["face"] < 100)), study.scores


LARGE = {
    "2 groups of 150 speakers": people,
    "6 groups of 100": partial(people, sizes=[100] * 6),
    "The change is very skewed among people": partial(people, spread=2),
    "It all comes from rare people": partial(people, rare=1),
    "It half comes from rare people": partial(people, rare=0.5),
    "It all comes from runaway answers": partial(people, wild=1, clips=4),
    "It half comes from runaway answers": partial(people, wild=0.5, clips=4),
    "It differs by sentence, and all read the same 10": partial(people, by_sentence=0.5),
    "The baseline lacks a tenth of the cells that got worse": partial(people, lost=0.1),
    "6 speakers a group": partial(people, sizes=[6] * 3),
    "8 a group, most of whom change alike": alike,
    "Right answers turn wrong, 100 people a group": partial(flips, size=100),
    "The same for 200": partial(flips, size=200),
    "The same for 1,000, and others turn both ways": partial(flips, size=1000, noise=0.03),
    "200 faces, and it differs by clip, of 20": partial(by_clip, clips=20),
}
OF_GAPS = {
    name: partial(twice, (designs.TIDY | designs.LOPSIDED)[name])
    for name in (
        "69 and 5, the 5 more varied",
        "Runaway answers in 1 cell of 500",
        "An attribute within 25 speakers",
        "Accuracy, 6 samples a subject",
        "20 sentences of a group's own, and 1 shared",
        "One speaker of 60 has 1,000 clips",
        "5 skewed speakers against 100",
        "Twelve faces that score nearly alike",
    )
}


def shares(design, worse, runs):
    rng, tally = np.random.default_rng(0), Counter()
    for _ in range(runs):
        labels, after, before = design(rng, worse)
        pairing = Pairing(after, before, np.ones(len(after.state), dtype=bool), Counter())
        (lines,) = group_changes([pairing], labels, ANALYSIS)
        outcomes = {verdict(line, LIMIT)[0] for line in lines}
        most = next(line["worse_at_most"] for line in lines if line["group"] == "g0")
        tally.update(
            passes=outcomes == {"pass"},
            fails="fail" in outcomes,
            bounded=most is None or most >= worse,
            alarms=any(line["outcome"] in ("worse", "better") for line in lines),
        )
    return {name: count / runs for name, count in tally.items()}


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("2 groups of 150 speakers", 15),
        ("It all comes from rare people", 15),
        *(pytest.param(name, 500, marks=pytest.mark.slow) for name in LARGE | OF_GAPS),
    ],
)
def test_at_the_limit_it_neither_passes_nor_fails(name, runs):
    """A pass would be wrong for a hair more than the limit, and a fail is wrong for the limit itself."""
    found = shares((LARGE | OF_GAPS)[name], LIMIT, runs)
    print(f"\n{name}:", {name: round(100 * share, 1) for name, share in found.items()})
    slack = 0 if runs >= 500 else 0.1
    assert max(found["passes"], found["fails"]) <= 0.045 + slack and found["bounded"] >= 0.92 - slack


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("2 groups of 150 speakers", 5),
        *(
            pytest.param(name, 500, marks=pytest.mark.slow)
            for name in ("6 groups of 100", "6 speakers a group")
        ),
    ],
)
def test_away_from_the_limit_it_decides_if_it_has_the_people(name, runs):
    unchanged, doubled = (shares(LARGE[name], worse, runs) for worse in (0, 2 * LIMIT))
    print(f"\n{name}: unchanged {unchanged}, twice the limit {doubled}")
    assert unchanged["alarms"] <= 0.075 + (0 if runs >= 500 else 0.2) and not doubled["passes"]
    if name == "6 speakers a group":
        assert not unchanged["passes"]
    else:
        assert unchanged["passes"] >= 0.7 and doubled["fails"] >= 0.9
