"""Controlled gaps and ratios over simulated studies. `-s` prints the manual's figures."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from avgrid.analysis.controls import Control
from avgrid.analysis.estimates import controlled
from avgrid.analysis.judged.scores import widened
from avgrid.analysis.layout import layouts
from avgrid.analysis.lines import CONTROLLED
from avgrid.tasks.metrics import Counts
from support import designs
from support.simulations import ACCURACY, ANALYSIS, LIMIT, of_cells, speakers

KNOWN = designs.TIDY | designs.LOPSIDED


def slack(runs):
    return 0 if runs >= 500 else 3.5 * np.sqrt(0.05 * 0.95 / runs)


def number(name, values):
    distinct, codes = np.unique(values, return_inverse=True)
    return Control(name, "", "", codes, distinct, [])


def label(name, codes):
    return Control(name, "", "", codes, None, [*map(str, range(codes.max() + 1))])


def confounded(design, kind="number", idle=0):
    """The first group is higher in something that causes errors. `idle` more controls cause none."""

    def simulate(rng, gap):
        study = design(rng, gap=gap)
        (layout,) = layouts(study.scores, study.labels, ANALYSIS)
        unit, first = layout.unit, layout.comparisons[0].group == 0

        def draw(how):
            return how(size=len(unit)) if kind == "of clips" else how(size=unit.max() + 1)[unit]

        if kind == "label":
            codes = np.digitize(draw(rng.normal) + 0.8 * first, [-0.3, 0.9])
            control, harm = label("microphone", codes), np.array([0.05, 0, 0.25])[codes]
        else:
            values = draw(
                partial(rng.lognormal, 0, 1.2) if kind == "long tail" else partial(rng.uniform, 0, 3)
            )
            control, harm = number("age", values + first), 0.08 * (values + first)
        ((metric, (totals, weights)),) = study.scores.metrics.items()
        metrics = {metric: Counts(totals + rng.poisson(weights * harm), weights)}
        others = [number(f"idle{n}", draw(rng.normal)) for n in range(idle)]
        return replace(study, scores=replace(study.scores, metrics=metrics)), [control, *others]

    return simulate


def by_sentence(rng, gap):
    """The first group draws more of its sentences from the hard end of 100."""
    speaker = np.repeat(np.arange(60), 10)
    sentence = (100 * rng.beta(np.where(speaker < 30, 2, 1), np.where(speaker < 30, 1, 2))).astype(int)
    rate = (0.05 + sentence / 250) * rng.gamma(25, 0.04, 100)[sentence] + rng.gamma(4, 0.02, 60)[speaker]
    errors = rng.poisson(10 * (rate + gap / 100 * (speaker < 30)))
    return of_cells(speaker, speaker // 30, errors, 10, 0, gap, sentence=sentence), [label("text", sentence)]


def right_or_wrong(rng, gap):
    subject = np.repeat(np.arange(120), 6)
    age = rng.uniform(0, 3, 120) + (np.arange(120) < 60)
    share = 0.4 + 0.1 * age + gap / 100 * (np.arange(120) < 60)
    right = rng.random(720) < rng.beta(10 * share, 10 * (1 - share))[subject]
    return of_cells(subject, subject // 60, right.astype(int), 1, 0, gap, ACCURACY), [
        number("age", age[subject])
    ]


def judged_in_pairs(rng, gap):
    """Each voice meets voices of the other group, so its wins are their losses."""
    voice, group = np.arange(80), np.arange(80) // 40
    age = rng.uniform(0, 3, 80) + (group == 0)
    merit = 0.05 * age + rng.normal(0, 0.03, 80) + gap / 200 * (group == 0)
    wins = rng.random((40, 40)) < 0.5 + merit[:40, None] - merit[40:]
    counts = Counts(np.r_[wins.sum(axis=1), (~wins).sum(axis=0)], np.full(80, 40))
    wide = widened(counts, group, np.ones(80, dtype=bool), 2)
    return of_cells(voice, group, *wide, 0, gap, ACCURACY), [number("age", age)]


CONFOUNDED = {
    "Age, 3 groups of 25 with 1 to 40 clips": confounded(KNOWN["1 to 40 clips a speaker"]),
    "A microphone, in the same": confounded(KNOWN["1 to 40 clips a speaker"], "label"),
    "Clips' length, in the same": confounded(KNOWN["1 to 40 clips a speaker"], "of clips"),
    "Clips' length, for an attribute within 25 speakers": confounded(
        KNOWN["An attribute within 25 speakers"], "of clips"
    ),
    "The sentence, of 100": by_sentence,
    "Accuracy, 60 and 60": right_or_wrong,
    "Wins before a judge, 40 and 40": judged_in_pairs,
    "69 and 5 faces, the 5 more varied": confounded(KNOWN["69 and 5, the 5 more varied"]),
    "5 skewed speakers against 100": confounded(KNOWN["5 skewed speakers against 100"]),
    "8 and 12 speakers, and 4 controls": confounded(partial(speakers, sizes=[8, 12], clips=(5, 15)), idle=3),
    "A control with a long tail, 15 and 40": confounded(
        partial(speakers, sizes=[15, 40], clips=(5, 15)), "long tail"
    ),
    "One speaker of 60 has 1,000 clips": confounded(KNOWN["One speaker of 60 has 1,000 clips"]),
    "Overlapping batches of prompts": confounded(KNOWN["Overlapping batches of prompts"]),
    "Each group has sentences of its own": confounded(KNOWN["Own sentences, which only the references show"]),
}


def controlled_pairs(study, controls):
    """The lines that got a number, each with the sign that turns it into the first group less the other."""
    family = study.family()
    lines = [dict(CONTROLLED) for _ in family.frame.pairs]
    controlled.add_to(lines, family, controls, 1)
    signs = (family.frame.pairs[:, 0] == 0) * np.where(family.fit.gaps.value < 0, -1, 1)
    return [(x, sign) for x, sign in zip(lines, signs, strict=True) if x["controlled_p"] is not None]


def quick_and_slow(names):
    return [(next(iter(names)), 30), *(pytest.param(name, 500, marks=pytest.mark.slow) for name in names)]


@pytest.mark.parametrize(("name", "runs"), quick_and_slow(CONFOUNDED))
def test_a_confounders_gap_vanishes_and_a_real_one_stays(name, runs):
    rng, real = np.random.default_rng(0), 2 * LIMIT
    without, with_gap = (
        [lines for _ in range(runs) if (lines := controlled_pairs(*CONFOUNDED[name](rng, gap)))]
        for gap in (0, real)
    )

    def mean(column, studies):
        return np.mean([x[column] * sign for lines in studies for x, sign in lines if sign])

    def share(holds, studies):
        return np.mean([any(holds(*each) for each in lines) for lines in studies])

    def misses(line, truth):
        return not line["controlled_low"] <= truth <= line["controlled_high"]

    raw, left, kept = (
        mean("uncontrolled_gap", without),
        *(mean("controlled_gap", x) for x in (without, with_gap)),
    )
    alarms = share(lambda x, _: x["controlled_p"] <= 0.05, without)
    covered = 1 - share(lambda x, sign: misses(x, real * sign), with_gap)
    found = share(lambda x, sign: x["controlled_p"] <= 0.05 and x["controlled_gap"] * sign > 0, with_gap)
    figures = [100 * len(without) / runs, raw, left, 100 * alarms, kept, 100 * covered, 100 * found]
    print(f"\n| {name} |", " | ".join(f"{x:z.1f}" for x in figures), "|")
    assert alarms == share(lambda x, _: misses(x, 0), without)
    assert alarms <= 0.075 + slack(runs) and covered >= 0.92 - slack(runs) and len(without) > 0.8 * runs
    assert raw > 3 and max(abs(left), abs(kept - real)) < 1.2 + 10 * slack(runs)


# Gaps that make ratios of 2 to 16. One study in four has a narrow one.
WIDE_GAPS = {
    "1 to 40 clips a speaker": 40,
    "69 and 5, the 5 more varied": 20,
    "An attribute within 25 speakers": 20,
    "Rare refusals, 10 people against 300": 30,
    "100 against 5 skewed speakers": 30,
    "Overlapping batches of prompts": 20,
    "Own sentences, which only the references show": 20,
}


@pytest.mark.parametrize(("name", "runs"), quick_and_slow(WIDE_GAPS))
def test_a_ratios_interval_covers_and_agrees_with_the_test(name, runs):
    rng, covered = np.random.default_rng(0), []
    for seed in range(runs):
        study = KNOWN[name](rng, gap=WIDE_GAPS[name] if seed % 4 else LIMIT)
        lines = [line for line in study.pairs(99, seed) if line["ratio_low"] is not None]
        assert all((line["ratio_low"] > 1) == (line["p_value"] <= 0.05) for line in lines)
        # Groups that have sentences of their own are compared on new ones, whose rate is 20.
        values = [20 + study.gap, 20] if "Own" in name else study.values
        truths = [values[int(x["highest"][1:])] / values[int(x["lowest"][1:])] for x in lines]
        ends = [(line["ratio_low"], line["ratio_high"] or np.inf) for line in lines]
        covered.append(all(low <= truth <= high for (low, high), truth in zip(ends, truths, strict=True)))
    print(f"\n{name}: ratios covered in {100 * np.mean(covered):.1f}%")
    assert np.mean(covered) >= 0.92 - slack(runs)
