"""How often a gap's change is claimed, and covered, in simulations. `-s` prints the manual's figures."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from avgrid.analysis.changes import gap_changes
from avgrid.analysis.scores import STATES
from avgrid.tasks.metrics import Counts
from support import designs
from support.simulations import ANALYSIS, RATE, factors, grid, readers, speakers, subjects

pytestmark = pytest.mark.slow

COST = 0.15  # of a condition, for every group
PLANTED = 15  # points that the first group pays besides


def spoilt(rng, study, more=0, spreads=0.4, hardness=0, churn=0.3, runaway=0, lose=None, times=None):
    """The study's cells under a condition, which harms some people and sentences more than others."""
    scores, labels = study.scores, study.labels
    ((metric, (totals, weights)),) = scores.metrics.items()
    table = "face" if "face" in scores.index else "clip"
    rows = scores.index[table]
    person = rows if table == "face" else labels.coded("clip.speaker")[1][rows]
    names, codes = labels.coded(f"{table}.group")
    group = np.array([int(name[1:]) for name in names])[codes[rows]]
    spread = np.zeros(person.max() + 1)
    spread[person] = np.broadcast_to(spreads, len(names))[group]
    cost = (COST + more / 100 * (group == 0)) * factors(rng, spread)[person]
    if hardness:
        sentence = scores.index["clip"] if scores.sentence is None else scores.sentence
        cost *= factors(rng, hardness, sentence.max() + 1)[sentence]
    if times:
        after = totals + rng.poisson(totals * (times - 1))
    elif metric.proportion:
        after = totals * (rng.random(len(totals)) > cost / 0.9)
    else:  # a share of the errors is made anew, as if by chance
        after = rng.binomial(totals, 1 - churn) + rng.poisson(weights * (cost + churn * RATE))
        after += 100 * (rng.random(len(after)) < runaway)
    failed = (group == 0) & lose(after - totals) & (rng.random(len(after)) < 0.6) if lose else False
    state = np.where(failed, STATES.index("failed"), scores.state)
    return replace(scores, metrics={metric: Counts(after, weights)}, state=state)


def changes(rng, design, conditions, **how):
    study = design(rng)
    both = [(spoilt(rng, study, **how), study.scores) for _ in range(conditions)]
    return [line for some in gap_changes(both, study.labels, ANALYSIS, 0) for line in some]


def claimed(line):
    return line["outcome"] != "undecided"


def own_sentences(_, group):
    return np.arange(10) + 10 * group


EVEN = partial(speakers, clips=(10, 10))
DESIGNS = {
    "3 groups of 25 speakers, 1 to 40 clips each": (partial(speakers, sizes=[25] * 3), {}),
    "A gap of 15 points that stays": (partial(EVEN, sizes=[30, 30], gap=15), {"churn": 0}),
    "69 and 5 speakers, the 5 more varied": (partial(EVEN, sizes=[69, 5]), {"spreads": [0.2, 0.7]}),
    "Skewed costs, 30 and 30 speakers": (partial(EVEN, sizes=[30, 30]), {"spreads": [1.2, 0.3]}),
    "Runaway answers in 1 cell of 200": (partial(EVEN, sizes=[25, 25]), {"runaway": 0.005}),
    "One speaker of 60 has 1,000 clips": (designs.LOPSIDED["One speaker of 60 has 1,000 clips"], {}),
    "3 groups of 20 faces that share each sound": (partial(grid, sizes=[20] * 3), {"hardness": 0.3}),
    "Each group has sentences of its own": (
        partial(readers, sizes=[20, 20], pick=own_sentences, named=False, hardness=0),
        {"hardness": 0.5},
    ),
    "5 sentences of 60, at random": (designs.LOPSIDED["5 sentences of 60, at random"], {}),
    "An attribute within 25 speakers": (designs.TIDY["An attribute within 25 speakers"], {}),
    "Accuracy, 6 samples a subject": (partial(subjects, sizes=[25] * 3), {}),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_null_designs_hold_their_level_and_a_planted_change_is_covered(name):
    (design, how), rng = DESIGNS[name], np.random.default_rng(0)
    alarms = covered = found = 0
    for _ in range(500):
        lines = changes(rng, design, 2, **how)
        assert all(claimed(x) == (x["low"] * x["high"] > 0) for x in lines)
        alarms += any(map(claimed, lines)) / 500
    for _ in range(200):
        lines = changes(rng, design, 1, more=PLANTED, **how)
        truths = [PLANTED * ((x["group"] == "g0") - (x["other_group"] == "g0")) for x in lines]
        covered += all(x["low"] <= truth <= x["high"] for x, truth in zip(lines, truths, strict=True)) / 200
        found += any(claimed(x) and x["pays_more"] == "g0" for x in lines) / 200
    print(f"\n| {name} | {100 * alarms:.1f} | {100 * covered:.1f} | {100 * found:.1f} |")
    assert alarms <= 0.075 and covered >= 0.92 and found > 2 * 0.075


@pytest.mark.parametrize("sizes, spreads", [([30, 30], [1.2, 0.3]), ([40, 6], [0.3, 0.8])])
def test_twenty_conditions_hold_the_level_together(sizes, spreads):
    rng, design = np.random.default_rng(0), partial(EVEN, sizes=sizes)
    alarms = np.mean([any(map(claimed, changes(rng, design, 20, spreads=spreads))) for _ in range(300)])
    print(f"\n20 conditions, {sizes}: {100 * alarms:.1f}")
    assert alarms <= 0.075


@pytest.mark.parametrize("size, spread", [(5, 1.5), (8, 2)])
def test_a_few_people_with_very_skewed_costs_hold_the_level(size, spread):
    rng, design = np.random.default_rng(0), partial(speakers, sizes=[30, size], clips=(40, 40))
    alarms = np.mean([any(map(claimed, changes(rng, design, 20, spreads=[0.3, spread]))) for _ in range(100)])
    print(f"\n20 conditions, {size} speakers with a spread of {spread}: {100 * alarms:.1f}")
    assert alarms <= 0.075


def test_errors_that_are_only_multiplied_seldom_change_their_ratio():
    rng, design = np.random.default_rng(0), partial(EVEN, sizes=[30, 30], gap=20)
    lines = [changes(rng, design, 1, times=2)[0] for _ in range(300)]
    widens = np.mean([line["outcome"] == "widens" for line in lines])
    as_ratio = np.mean([line["p_ratio"] is not None and line["p_ratio"] <= 0.05 for line in lines])
    print(f"\nerrors doubled: widens in {100 * widens:.1f}, as a ratio in {100 * as_ratio:.1f}")
    assert widens > 0.95 and as_ratio <= 0.075


def test_where_one_group_loses_its_worst_answers_no_change_is_claimed_and_the_bounds_hold():
    rng, design = np.random.default_rng(0), partial(grid, sizes=[40, 40])
    lines = [changes(rng, design, 1, lose=lambda change: change > 3)[0] for _ in range(300)]
    alarms, claims = np.mean([[line["p_adjusted"] <= 0.05, claimed(line)] for line in lines], axis=0)
    covered = np.mean([line["missing_low"] <= 0 <= line["missing_high"] for line in lines])
    print(
        f"\nlost answers: p ≤ 0.05 in {100 * alarms:.1f}, claimed in {100 * claims:.1f}, {100 * covered:.1f}"
    )
    assert alarms > 0.2 and claims <= 0.075 and covered >= 0.92
