"""The report's error rates, intervals and power, over simulated studies. `-s` prints the manual's figures."""

import numpy as np
import pytest
from scipy import stats

from avgrid.report import health
from avgrid.report.analysis import analyse
from avgrid.report.power import plan_power, spreads
from avgrid.report.summary import summarise
from avgrid.stats import intervals, power, welch
from support.simulations import ANALYSIS, CASES, calibrate, grid, speakers

BIASED = "one group loses its bad answers"


def margin(share, runs):
    """Of a simulated share, wide enough for a dozen of them to be checked at once."""
    return 3 * np.sqrt(share * (1 - share) / runs)


@pytest.mark.parametrize("runs", [40, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", [case for case in CASES if case != BIASED])
def test_null_studies_hold_the_level_and_intervals_cover_or_say_that_they_are_rough(case, runs):
    found = calibrate(case, runs)
    print(f"\n{case}:", {name: round(100 * float(share), 1) for name, share in found.items()})
    assert found["alarms"] <= 0.05 + margin(0.05, runs)
    assert found["gaps_covered"] >= 0.95 - margin(0.95, runs)
    assert found["values_covered"] >= 0.95 - margin(0.95, runs) or found["rough"] > 0.9
    assert runs < 500 or found["alarms"] > 0.01  # a test that never rejects would pass the rest


@pytest.mark.parametrize("runs", [30, pytest.param(200, marks=pytest.mark.slow)])
def test_failures_that_depend_on_the_answer_break_the_level_and_are_warned_of(runs):
    found, rng = calibrate(BIASED, runs), np.random.default_rng(0)
    print(f"\n{BIASED}:", {name: round(100 * float(share), 1) for name, share in found.items()})
    assert found["alarms"] > 0.15
    for study in (CASES[BIASED](rng) for _ in range(20)):
        assert health.is_uneven(study.family().groups())


def predicted(pilot, units, clips):
    results = analyse([pilot.scores], pilot.labels, ANALYSIS.model_copy(update={"min_units": 1000}), 0)
    summary = summarise(results, spreads(results), "").model_copy(update={"analysis": ANALYSIS})
    return plan_power(summary, summary.spreads, [units], [clips], 0.8).lines[0]["gap"]


DESIGNS = {
    "2 groups of 20 faces, 20 clips": (lambda rng, n, m, **more: grid(rng, [n] * 2, clips=m, **more), 20, 20),
    "4 groups of 50 faces, 60 clips": (lambda rng, n, m, **more: grid(rng, [n] * 4, clips=m, **more), 50, 60),
    "3 groups of 40 speakers, 3 clips": (
        lambda rng, n, m, **more: speakers(rng, [n] * 3, (m, m), **more),
        40,
        3,
    ),
}


@pytest.mark.parametrize("runs", [40, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_gap_that_power_names_is_found_four_times_in_five(design, runs):
    simulate, units, clips = DESIGNS[design]
    rng = np.random.default_rng(0)
    gap = predicted(simulate(rng, 400, 20), units, clips)  # a large pilot, so that its own noise is small
    pairs = (simulate(rng, units, clips, gap=gap).family().pairs(1, 199, seed)[0] for seed in range(runs))
    found = np.mean([line["p_adjusted"] <= 0.05 and line["highest"] == "g0" for line in pairs])
    print(f"\n{design}: a gap of {gap:.2f} is found in {100 * found:.0f}%")
    assert found == pytest.approx(0.8, abs=margin(0.8, runs))


def test_the_detectable_gap_is_the_textbooks():
    # Cohen's tables: an effect of half a standard deviation needs 64 a group, or 34 pairs.
    assert power.detectable(1, 64, 0.05, 1, 0.8, paired=False) == pytest.approx(0.5, abs=0.002)
    assert power.detectable(1, 34, 0.05, 1, 0.8, paired=True) == pytest.approx(0.5, abs=0.006)


@pytest.mark.parametrize("right", [0, 1, 7, 20])
def test_one_trial_a_unit_gives_wilsons_interval(right):
    found = welch.of_groups((np.arange(20) < right).astype(float), np.ones(20), np.ones((20, 1), dtype=bool))
    ends = np.ravel(intervals.score(found, np.array([20]), 0.05))
    assert ends == pytest.approx(stats.binomtest(right, 20).proportion_ci(method="wilson"))


def test_trials_that_agree_within_a_unit_count_as_about_one():
    right = 50.0 * (np.arange(20) < 7)
    found = welch.of_groups(right, np.full(20, 50.0), np.ones((20, 1), dtype=bool))
    ends = np.ravel(intervals.score(found, np.array([1000]), 0.05))
    assert ends == pytest.approx(stats.binomtest(7, 20).proportion_ci(method="wilson"), abs=0.025)
