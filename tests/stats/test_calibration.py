"""The report's error rates, intervals and power, over simulated studies. `-s` prints the manual's figures."""

import csv
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from avgrid.analysis.contrasts import paired_differences
from avgrid.analysis.estimates import pairs
from avgrid.analysis.power import plan_power, spreads
from avgrid.analysis.results import analyse
from avgrid.analysis.summary import summarise
from avgrid.tasks.transcribe.counting import TranscriptCounter
from support import designs
from support.simulations import ANALYSIS, LIMIT, calibrate, grid, of_cells, speakers

RUNS = [20, pytest.param(500, marks=pytest.mark.slow)]
GENERATED = {f"generated {seed}": designs.generated(seed) for seed in range(20)}


def margin(share, runs):
    """Of a simulated share, wide enough for dozens of them to be checked at once."""
    return 3.5 * np.sqrt(share * (1 - share) / runs)


def measured(name, design, runs):
    """The shares, and the slack that few runs need. The verdicts must hold in every design."""
    found, slack = calibrate(design, runs), 0 if runs >= 500 else margin(0.05, runs)
    print(f"\n{name}:", {name: round(100 * share, 1) for name, share in found.items()})
    assert max(found["wrong_passes"], found["wrong_fails"]) <= 0.045 + slack
    assert found["found_for_new_clips"] <= 0.075 + slack and found["bounded"] >= 0.92 - slack
    return found, slack


def holds(name, design, runs):
    found, slack = measured(name, design, runs)
    assert found["alarms"] <= 0.075 + slack
    assert min(found["covered"], found["values_covered"]) >= 0.92 - slack
    return found


@pytest.mark.parametrize("runs", RUNS)
@pytest.mark.parametrize("name", designs.TIDY | designs.LOPSIDED)
def test_tests_intervals_and_verdicts_hold(name, runs):
    assert holds(name, (designs.TIDY | designs.LOPSIDED)[name], runs)["tested"] == 1


@pytest.mark.parametrize("runs", [pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", GENERATED)
def test_they_hold_in_generated_designs(name, runs):
    """Among twenty designs, chance alone takes one past a limit. That one gets four times the studies."""
    try:
        holds(name, GENERATED[name], runs)
    except AssertionError:
        holds(name, GENERATED[name], 4 * runs)


@pytest.mark.parametrize("runs", RUNS)
def test_they_hold_for_real_speakers_dealt_5_against_60(data, runs):
    def rows(name):
        with open(data("artie-asr-results") / name, encoding="utf-8", newline="") as file:
            return {row["path"][:-4]: row for row in csv.DictReader(file, delimiter="\t")}

    said, heard = rows("artie-bias-corpus.tsv"), rows("predictions/deepspeech/v0-7-3.tsv")
    clips = [clip for clip in said if clip in heard]
    texts = [
        {"reference": said[x]["sentence"], "answer": heard[x]["prediction"], "status": "ok"} for x in clips
    ]
    counts = TranscriptCounter("paper", ["uh"]).count(pa.Table.from_pylist(texts), None)
    speaker = np.unique([said[clip]["client_id"] for clip in clips], return_inverse=True)[1]

    def dealt(rng, gap):
        place = rng.permutation(speaker.max() + 1)[speaker]
        kept = place < 65
        group, words = (place[kept] >= 5).astype(int), counts["words"][kept]
        errors = counts["errors"][kept] + rng.poisson(words * gap / 100 * (group == 0))
        return of_cells(
            place[kept], group, errors, words, 100 * counts["errors"].sum() / counts["words"].sum(), gap
        )

    holds("Real speakers, dealt 5 against 60", dealt, runs)


@pytest.mark.parametrize("runs", RUNS)
@pytest.mark.parametrize("name", designs.NEW_CLIPS)
def test_a_gap_that_depends_on_the_clips_is_not_claimed_for_new_ones(name, runs):
    found, slack = measured(name, designs.NEW_CLIPS[name], runs)
    assert min(found["new_clips_covered"], found["new_clips_covered_at_limit"]) >= 0.92 - slack


@pytest.mark.parametrize("runs", RUNS)
@pytest.mark.parametrize("name", designs.MISSING)
def test_where_bad_answers_are_missing_no_gap_is_claimed_and_the_bounds_hold(name, runs):
    found, slack = measured(name, designs.MISSING[name], runs)
    assert found["found"] <= 0.075 + slack and found["alarms"] >= 0.1
    assert min(found["missing_covered"], found["missing_covered_at_limit"]) >= 0.92 - slack


@pytest.mark.parametrize("runs", RUNS)
@pytest.mark.parametrize("name", designs.UNSEEN)
def test_what_a_sample_has_not_met_gives_no_pass(name, runs):
    holds(name, designs.UNSEEN[name], runs)


@pytest.mark.parametrize("runs", [60, pytest.param(500, marks=pytest.mark.slow)])
def test_six_equal_groups_of_150_mostly_pass(runs):
    rng, speaker = np.random.default_rng(0), np.arange(900)
    studies = (
        of_cells(speaker, speaker // 150, rng.poisson(10 * rng.gamma(5, 0.2, 900)), 50, 20, 0)
        for _ in range(runs)
    )
    passes = np.mean(
        [max(line["gap_at_most"] for line in study.pairs(draws=19)) < LIMIT for study in studies]
    )
    print(f"\nsix groups of 150 pass in {100 * passes:.0f}%")
    assert passes > 0.5 - (0 if runs >= 500 else 0.1)


# A gap that is found in about three studies of four, and the power that the estimator's own test may cost.
# Three designs lose more than 3 points, as the manual says.
GAPS = dict(zip(designs.TIDY, [4.6, 9.5, 4.7, 14, 6, 7, 4.6, 7.5, 7.5, -14], strict=True))
COSTLY = {
    "Accuracy, 6 samples a subject": 0.05,
    "69 and 5, the 5 more varied": 0.07,
    "Runaway answers in 1 cell of 500": 0.11,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", designs.TIDY)
def test_little_power_is_lost_against_the_permutation_test_alone(name):
    rng, found = np.random.default_rng(0), []
    for seed in range(400):
        family = designs.TIDY[name](rng, gap=GAPS[name]).family()
        alone, _ = pairs._shuffle(family, family.fit.by_unit(), 999, seed)
        found.append([(p <= 0.05).any() for p in (alone, pairs._claim(family, family.fit.gaps, alone, 1).p)])
    alone, both = np.mean(found, axis=0)
    print(f"\n{name}: {100 * alone:.1f}% against {100 * both:.1f}%")
    assert 0.5 < alone < 0.95 and both >= alone - COSTLY.get(name, 0.03)


@pytest.mark.parametrize("runs", RUNS)
def test_equal_models_seldom_differ_where_one_speaker_has_most_clips(runs):
    rng, speaker, alarms = np.random.default_rng(0), np.repeat(np.arange(60), [1000] + [5] * 59), 0
    for _ in range(runs):
        both = [
            of_cells(speaker, speaker // 30, rng.poisson(2 * rng.gamma(25, 0.04, 60)[speaker]), 10, 20, 0)
            for _ in "ab"
        ]
        rows = [
            replace(x.scores, row=x.scores.row | {"stage": m, "model": m})
            for m, x in zip("ab", both, strict=True)
        ]
        results = analyse(rows, both[0].labels, ANALYSIS.model_copy(update={"compare": []}), 0)
        alarms += paired_differences(results, {})[0]["p_value"] <= 0.05
    print(f"\nequal models differ in {100 * alarms / runs:.1f}%")
    assert alarms / runs <= 0.075 + (0 if runs >= 500 else margin(0.05, runs))


def planned(pilot, units, clips):
    results = analyse([pilot.scores], pilot.labels, ANALYSIS.model_copy(update={"min_units": 10**6}), 0)
    summary = summarise(results, spreads(results), "", None).model_copy(update={"analysis": ANALYSIS})
    return plan_power(summary, summary.spreads, [units], [clips], 0.8).lines[0]


def _speakers(rng, sizes, clips, **more):
    return speakers(rng, sizes, (clips, clips), **more)


PLANS = {
    "2 groups of 20 faces, 20 clips": (grid, [20, 20], 20),
    "4 groups of 50 faces, 60 clips": (grid, [50] * 4, 60),
    "10 faces against 100, 20 clips": (grid, [10, 100], 20),
    "3 groups of 40 speakers, 3 clips": (_speakers, [40] * 3, 3),
}


@pytest.mark.parametrize("runs", [20, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PLANS)
def test_the_gap_that_power_names_is_found_nearly_four_times_in_five(name, runs):
    (simulate, sizes, clips), rng = PLANS[name], np.random.default_rng(0)
    # A large pilot, so that its own noise is small.
    gap = planned(simulate(rng, [400] * len(sizes), clips=20), sizes[:2], clips)["gap"]
    lines = (simulate(rng, sizes, clips=clips, gap=gap).pairs(199, seed)[0] for seed in range(runs))
    found = np.mean([line["p_adjusted"] <= 0.05 and line["highest"] == "g0" for line in lines])
    print(f"\n{name}: a gap of {gap:.2f} is found in {100 * found:.0f}%")
    assert 0.75 - margin(0.8, runs) < found < 0.8 + margin(0.8, runs)  # a worse group also varies more


@pytest.mark.parametrize("runs", [30, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("pilot", ["even", "uneven", "runaway"])
def test_the_range_of_a_small_pilot_holds_the_gap_that_a_large_one_names(pilot, runs):
    rng = np.random.default_rng(0)
    simulate = partial(speakers, rng, spreads=0.5, runaway=0.003 * (pilot == "runaway"))
    truth, held = planned(simulate([8000] * 2, (5, 5)), (50, 50), 5)["gap"], []
    for _ in range(runs):
        clips = np.ceil(rng.lognormal(1, 1.5, 40)).clip(1, 300).astype(int) if pilot == "uneven" else (5, 5)
        line = planned(simulate([20] * 2, clips), (50, 50), 5)
        held.append(line["gap_low"] <= truth <= line["gap_high"])
    print(f"\nthe range of an {pilot} pilot holds in {100 * np.mean(held):.0f}%")
    assert np.mean(held) >= 0.9 - margin(0.9, runs)
