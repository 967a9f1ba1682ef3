"""The subgroup search: its tests against scipy's and enumeration, its error rate and its power."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from avgrid.analysis.attributes import Labels
from avgrid.tasks.transcribe.metrics import WER
from support import searches
from support.searches import SCORE, row, search, table


def found(result):
    return [line["subgroup"] for line in result.lines if line["outcome"] == "found"]


def people(values, metric=SCORE, weights=1, failed=False, **columns):
    labels = Labels({"clip": table("clip", columns)}, {})
    return [row({"clip": np.arange(len(values))}, metric, np.asarray(values), weights, failed)], labels


def test_the_correction_is_that_of_every_arrangement():
    values = np.array([2.9, 2.3, 1.4, 1.9, 0.2, 1.1, 0.7, 1.6, -0.3, 0.5, 0.0, 1.0])
    line = search(*people(values, a=np.arange(12) // 6), draws=20_000).lines[0]

    def least(first):
        sides = values[list(first)], np.delete(values, first)
        return stats.ttest_ind(*sides, equal_var=False).pvalue / 2

    every = np.array([least(first) for first in combinations(range(12), 6)])
    assert line["subgroup"] == "a=0" and line["gap"] == pytest.approx(values[:6].mean() - values[6:].mean())
    assert line["p_value"] == pytest.approx(every[0])
    assert line["p_adjusted"] == pytest.approx(np.mean(every <= every[0]), abs=0.006)


def test_it_lists_each_set_of_people_once_and_counts_the_small():
    rng = np.random.default_rng(0)
    columns = {name: rng.choice(["x", "y", "z", ""], 90, p=[0.45, 0.3, 0.15, 0.1]) for name in "abcd"}
    columns["e"], values = np.char.upper(columns["a"]), rng.normal(size=90)
    sets, small = {}, 0
    for some in (some for depth in (1, 2, 3) for some in combinations(columns, depth)):
        labels = list(zip(*(columns[name] for name in some), strict=True))
        for own in filter(all, set(labels)):
            members = frozenset(at for at, each in enumerate(labels) if each == own)
            if len(members) < 5:
                small += 1
            else:
                sets.setdefault(members, " × ".join(map("=".join, zip(some, own, strict=True))))
    result = search(*people(values, **columns))
    lines = {line["subgroup"]: line for line in result.lines}
    assert len(result.lines) == len(sets) and result.left_out["small"] == small
    for members, name in sets.items():
        expected = values[list(members)].mean(), np.delete(values, list(members)).mean()
        assert (lines[name]["value"], lines[name]["rest_value"]) == pytest.approx(expected)
    assert "the same people as e=X" in lines["a=x"]["note"]


def test_the_order_of_rows_changes_nothing():
    rng = np.random.default_rng(0)
    values, columns, order = rng.normal(size=80), searches.labelled(rng, 80), rng.permutation(80)
    first = search(*people(values, **columns)).lines
    second = search(*people(values[order], **{name: each[order] for name, each in columns.items()})).lines
    assert [x["p_adjusted"] for x in first] == [x["p_adjusted"] for x in second]


@pytest.mark.parametrize(
    ("design", "more", "against"),
    [
        (searches.speakers, {"gap": 30}, "everyone else"),
        (searches.speakers, {"gap": 60, "kind": "accuracy"}, "everyone else"),
        (searches.speakers, {"gap": 30, "varying": True}, "other speakers on such clips"),
        (searches.grid, {"gap": 30}, "other faces on such clips"),
        (searches.PLAIN["5 sentences of 60, at random"], {"gap": 30}, "everyone else"),
    ],
)
def test_it_names_the_planted_subgroup_and_not_its_relatives(design, more, against):
    result = search(*design(np.random.default_rng(0), **more))
    relatives = [line for line in result.lines if line["outcome"] == "overlaps"]
    assert found(result) == ["a=0 × b=0"] and {line["explained_by"] for line in relatives} == {"a=0 × b=0"}
    (line,) = (line for line in result.lines if line["outcome"] == "found")
    assert line["against"] == against and 0 < line["low"] < more["gap"] < line["high"]


def test_two_subgroups_are_both_named_and_one_that_is_served_better_is_not():
    rng = np.random.default_rng(0)
    own = searches.labelled(rng, 600)
    a, b, c = own["a"], own["b"], own["c"]
    values = (
        rng.normal(size=600)
        + 1.5 * (a == 0)
        + 2 * ((b == 1) & (c == 1))
        - 1.5 * ((a == 4) & (b == 0) & (c == 0))
    )
    assert sorted(found(search(*people(values, **own)))) == ["a=0", "b=1 × c=1"]


def test_a_kind_of_clips_is_set_against_the_same_peoples_others():
    rng, speaker = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    place = np.tile(["car", "car", "home", "home"], 30)
    values = rng.normal(0, 5, 30)[speaker] + rng.normal(size=120) + (place == "car")
    line = search(*people(values, speaker=speaker, place=place)).lines[0]
    means = values.reshape(30, 2, 2).mean(axis=2)
    assert (line["subgroup"], line["outcome"]) == ("place=car", "found")
    assert line["p_value"] == pytest.approx(stats.ttest_rel(*means.T, alternative="greater").pvalue, rel=0.01)


def test_a_rare_kind_of_clips_that_missed_the_bad_answers_by_luck_makes_no_finding():
    speaker, place = np.divmod(np.arange(400), 20)
    errors = np.where(place == 1 + speaker % 19, 9 + speaker % 3, 0)  # a third of studies would look so
    lines = search(*people(errors, WER, 10, speaker=speaker, a=(place == 0).astype(int))).lines
    assert lines[0]["gap"] > 5 and lines[0]["p_value"] > 0.1
    assert found(search(*searches.rare_clips(np.random.default_rng(0), gap=40))) == ["a=1"]


def test_more_rows_cost_power_unless_they_are_copies():
    rng = np.random.default_rng(0)
    own = searches.labelled(rng, 200)
    (first,), labels = people(rng.normal(size=200) + 0.3 * (own["a"] == 0), **own)
    others = [people(rng.normal(size=200), **own)[0][0] for _ in range(4)]
    alone, copies, all_rows = (
        search(rows, labels, draws=999).lines[0]["p_adjusted"]
        for rows in ([first], [first] * 5, [first, *others])
    )
    assert copies == alone and all_rows > 2 * alone


def test_a_group_with_one_hard_sentence_of_its_own_is_not_tested():
    rng, a = np.random.default_rng(0), np.arange(60) % 2
    scores = row({"clip": np.arange(60)}, WER, rng.poisson(2 + 6 * a), 20, sentence=a)
    lines = search([scores], Labels({"clip": table("clip", {"a": a})}, {})).lines
    assert len(lines) == 2 and all(x["p_adjusted"] is None and "not tested" in x["note"] for x in lines)


def test_a_gap_that_lost_answers_could_make_is_undecided():
    rng, a = np.random.default_rng(0), np.arange(600) % 2
    errors = rng.poisson(3, 600)
    result = search(*people(errors, WER, 10, (a == 0) & (errors > 3), a=a))
    assert result.lines[0]["p_adjusted"] <= 0.05 and result.lines[0]["outcome"] == "undecided"


def alarms(name, runs):
    rng, design = np.random.default_rng(0), (searches.PLAIN | searches.LOPSIDED)[name]
    results = [search(*design(rng), seed=seed, draws=99) for seed in range(runs)]
    share = np.mean([any((x["p_adjusted"] or 1) <= 0.05 for x in each.lines) for each in results])
    print(f"\n{name}: {np.mean([len(x.lines) for x in results]):.0f} subgroups, {100 * share:.1f}% alarm")
    return share


def test_a_null_search_seldom_alarms():
    assert alarms("400 speakers, 5 clips each", 20) <= 0.2


@pytest.mark.slow
@pytest.mark.parametrize("name", searches.PLAIN)
def test_a_search_of_200_null_subgroups_alarms_in_about_one_study_of_twenty(name):
    assert 0.015 <= alarms(name, 400) <= 0.075


@pytest.mark.slow
@pytest.mark.parametrize("name", searches.LOPSIDED)
def test_the_level_holds_in_lopsided_designs(name):
    assert alarms(name, 300) <= 0.075


@pytest.mark.slow
def test_a_planted_subgroup_is_mostly_found_and_named():
    rng = np.random.default_rng(0)
    named = [found(search(*searches.speakers(rng, gap=12), seed=seed)) for seed in range(100)]
    some, alone = np.mean([bool(each) for each in named]), np.mean([x == ["a=0 × b=0"] for x in named])
    print(
        f"\n12 points in 27 of 400 speakers: an alarm in {100 * some:.0f}%, named alone in {100 * alone:.0f}%"
    )
    assert some >= 0.85 and alone >= 0.75
