"""What a report claims, and what its first tables show."""

import re

import numpy as np
import pytest
from scipy import stats

from support.studies import read_csv
from support.transcripts import analyzed, faces, heard, lines, one, speakers


def test_a_study_finds_a_gap_rules_gaps_out_or_is_too_small_to_tell(tmp_path):
    (found,) = analyzed(tmp_path, speakers({"a": 0.1, "b": 0.3}, clips=8)).findings
    assert "“b” is served worse than “a”" in found and "holds for new clips too" in found
    (small,) = analyzed(tmp_path, speakers({"a": 0.1, "b": 0.1}, size=9)).findings
    assert "too small to tell" in small and "ruled out by" not in small
    assert "The study cannot tell whether there is a gap" in (tmp_path / "out/report.html").read_text()
    size = int(re.search(r"About (\d+) speakers a group would find or rule out 5.00 points", small)[1])
    report = analyzed(tmp_path, speakers({"a": 0.1, "b": 0.1}, size=size))
    assert "ruled out in 1 of 1 tested comparison." in (tmp_path / "out/report.html").read_text()
    bound = one(report.pairs)["gap_at_most"]
    assert report.findings == [
        f"answers: gaps in word error rate above {bound:.2f} points are ruled out by accent."
    ]
    assert (
        "too small" in analyzed(tmp_path, speakers({"a": 0.1, "b": 0.1}, size=size), useful_gap=1).findings[0]
    )


def test_the_table_leads_with_the_significant_pair_and_gaps_csv_keeps_the_widest(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.16}, size=60)
    rows += [x | heard(20, 19 * (n < 8), f"c{n % 4}w") for n, x in enumerate(speakers({"wild": 0}, size=5))]
    report = analyzed(tmp_path, rows)
    assert one(report.gaps)["highest"] == "wild" and one(report.gaps)["p_adjusted"] > 0.05
    first = (tmp_path / "out/tables/table2.md").read_text().split("\n\n")[1].splitlines()[2]
    assert re.search(r"\| b +\| a +\| +[\d.]+\\?\*", first)


def test_a_gap_that_another_attribute_explains_names_it(tmp_path):
    rows = speakers({"us": 0.1, "indian": 0.3}, size=60)
    for n, row in enumerate(rows):
        row["gender"] = "fm"[(n // 4 % 5 == 0) == (row["accent"] == "indian")]
    report = analyzed(tmp_path, rows, compare=["accent", "gender"])
    by_accent, by_gender = (
        [*map(float, re.search(r"alike in that, the gap is (\S+) \((\S+) to (\S+)\)", text).groups())]
        for text in report.findings
    )
    assert "also differ in accent" in report.findings[1]
    assert by_accent[1] < 20 < by_accent[2] and by_gender[1] < 0 < by_gender[2] < 4
    assert any("accent and gender are confounded" in text for text in report.warnings)
    alike = [row | {"gender": row["accent"][0]} for row in rows]
    assert "cannot be told apart" in analyzed(tmp_path, alike, compare=["accent", "gender"]).findings[0]


def test_a_gap_within_speakers_says_so(tmp_path):
    rows = [x | {"room": "nq"[n % 2]} for n, x in enumerate(speakers({"a": 0.1}, size=20))]
    rows = [x | heard(20, n // 4 % 3 + 4 * (x["room"] == "n") + n % 3) for n, x in enumerate(rows)]
    assert "within the same speakers" in analyzed(tmp_path, rows, compare=["room"]).findings[0]


def test_a_gap_that_one_clip_makes_is_claimed_for_these_clips_only(tmp_path):
    rows = faces({"a": 0.1, "b": 0.1}, size=20)
    rows = [x | heard(20, 15, "c0w") if (x["group"], x["clip"]) == ("b", "c0") else x for x in rows]
    report = analyzed(tmp_path, rows)
    gap = one(report.gaps)
    assert gap["p_value"] < 0.001 and gap["p_new_clips"] > 0.2 and gap["new_clips_low"] < 0 < gap["low"]
    assert gap["outcome"] == "gap_on_these_clips" and "is not shown for new clips" in report.findings[0]


def test_groups_that_read_different_sentences_are_tested_across_sentences(tmp_path):
    rng, hard = np.random.default_rng(0), {"a": [1, 9, 2, 14, 1, 3], "b": [12, 2, 10, 1, 15, 4]}
    rows = [
        {"speaker": f"{accent}{n}", "accent": accent}
        | heard(20, errors + rng.integers(2), f"{accent}{clip}w")
        for accent in "ab"
        for n in range(20)
        for clip, errors in enumerate(hard[accent])
    ]
    gap = one(analyzed(tmp_path, rows).gaps)
    assert gap["gap"] > 10 and gap["p_value"] == gap["p_new_clips"] > 0.3 and "different clips" in gap["note"]
    report = analyzed(tmp_path, rows[::6])
    assert one(report.gaps)["p_value"] is None and "too few to tell the two apart" in report.findings[0]


def test_two_sentences_that_happen_to_be_alike_do_not_show_that_sentences_are_alike(tmp_path):
    rows = [
        {"speaker": f"{accent}{n}", "accent": accent} | heard(20, errors + n % 3, f"{accent}{clip}w")
        for accent, errors in {"a": 2, "b": 3}.items()
        for n in range(21)
        for clip in range(2)
    ]
    gap = one(analyzed(tmp_path, rows).gaps)
    # Over people alone, t is 3.9. Two sentences a group leave it two degrees of freedom, and not forty.
    t = stats.ttest_ind(np.arange(21) % 3 + 1, np.arange(21) % 3).statistic
    assert gap["gap"] == pytest.approx(5) and gap["outcome"] == "undecided"
    assert gap["p_value"] == pytest.approx(2 * stats.t.sf(t, 2), rel=0.1)


def test_one_speaker_who_shares_no_sentence_blanks_no_one(tmp_path):
    rows = faces({"a": 0.1, "b": 0.5}, size=20)
    report = analyzed(tmp_path, [*rows, {"face": "odd", "group": "a", "clip": "own"} | heard(20, 2)])
    assert one(report.gaps)["gap"] == pytest.approx(one(analyzed(tmp_path, rows).gaps)["gap"], abs=1e-4)
    assert "“b” is served worse than “a”" in report.findings[0]


@pytest.mark.parametrize("absent", [False, True])
def test_missing_answers_bound_the_gap_and_withhold_the_finding(tmp_path, absent):
    whole = faces({"a": 0.2, "b": 0.2}, size=30, clips=10)
    lost = [row["group"] == "a" and row["hypothesis"].count("x") > 5 for row in whole]
    truth = one(analyzed(tmp_path, whole).gaps)["gap"]
    rows = [
        x | {"status": "failed" if bad else "ok"}
        for x, bad in zip(whole, lost, strict=True)
        if not (bad and absent)
    ]
    report = analyzed(tmp_path, rows)
    gap, share = one(report.gaps), sum(lost) / 300
    assert one(report.groups, group="a")["missing"] == pytest.approx(100 * share)
    value = one(report.groups, group="a")["value"]
    assert gap["low"] > truth and gap["missing_low"] == pytest.approx(gap["low"] - share * (100 - value))
    assert gap["missing_high"] == pytest.approx(gap["high"] + share * value)
    assert gap["outcome"] == "undecided" and "too many answers are missing" in report.findings[0]


def test_a_group_too_small_to_test_has_a_value_and_no_interval(tmp_path):
    analyzed(tmp_path, speakers({"a": 0.1}) + speakers({"b": 0.3}, size=3))
    small = one(read_csv(tmp_path / "out/groups.csv"), group="b")
    assert float(small["value"]) > 20 and small["low"] == small["high"] == small["at_most"] == ""


def test_one_changed_word_hardly_moves_the_interval_of_faces_that_score_alike(tmp_path):
    rows = [
        x | heard(10, int(x["clip"][1:]) % 4, x["clip"]) for x in faces({"a": 0, "b": 0}, size=6, clips=8)
    ]
    before = one(analyzed(tmp_path, rows).gaps)
    after = one(analyzed(tmp_path, [rows[0] | heard(10, 1, "c0"), *rows[1:]]).gaps)
    assert after["high"] - after["low"] == pytest.approx(before["high"] - before["low"], rel=0.15)


def test_wer_per_person_counts_each_once_and_capped_wer_caps_each_cell(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.3}, clips=2)
    rows += [rows[0] | heard(20, 20, f"more{n}w") for n in range(200)]
    rows[1]["hypothesis"] = "x " * 100
    report = analyzed(tmp_path, rows, metrics=["wer_per_person", "capped_wer"])
    own = {}
    for row in rows[:24] + rows[48:]:
        own.setdefault(row["speaker"], []).append(row["hypothesis"].count("x"))
    values = {line["metric"]: line for line in report.groups if line["group"] == "a"}
    assert values["wer_per_person"]["value"] == pytest.approx(5 * np.mean([*map(np.mean, own.values())]))
    assert values["capped_wer"]["value"] == pytest.approx(
        5 * np.minimum(np.concatenate([*own.values()]), 20).mean()
    )
    assert values["wer"]["effective_units"] < 1.3 and values["wer_per_person"][
        "effective_units"
    ] == pytest.approx(12)
    assert all(lines(report.pairs, name)[0]["p_value"] for name in ("wer_per_person", "capped_wer"))
    assert any("`wer_per_person` counts each person once" in text for text in report.warnings)
