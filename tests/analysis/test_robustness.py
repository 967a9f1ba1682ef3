"""What stands beside each gap, and paired comparisons."""

import pytest
from scipy import stats

from support.transcripts import analyzed, faces, heard, lines, one, speakers


def test_one_runaway_answer_is_seen_through(tmp_path):
    rows = faces({"a": 0.1, "b": 0.1})
    rows[0] |= heard(20, 20, "c0w")
    plain = one(analyzed(tmp_path, rows).gaps)
    without = one(analyzed(tmp_path, [row for row in rows if row["face"] != "a0"]).gaps)
    rows[0]["hypothesis"] += " x" * 600
    report = analyzed(tmp_path, rows)
    gap = one(report.gaps)
    assert gap["highest"] == plain["highest"] == "a" and gap["gap"] == pytest.approx(plain["gap"] + 62.5)
    assert gap["gap_capped"] == pytest.approx(plain["gap"])
    assert gap["influential_unit"] == "a0"
    assert gap["gap_without_unit"] == pytest.approx(without["gap"] * (1 if without["highest"] == "a" else -1))
    assert gap["p_adjusted"] > 0.05
    assert any("1 cell makes most of this gap" in text for text in report.warnings)
    assert any("Runaway answers make much of the spread" in text for text in report.warnings)


def test_a_broad_gap_draws_no_warning(tmp_path):
    report = analyzed(tmp_path, faces({"a": 0.1, "b": 0.2}, size=20))
    gap = one(report.gaps)
    assert (
        not report.warnings and gap["gap_capped"] == gap["gap"] > gap["gap_without_unit"] > 0.9 * gap["gap"]
    )


def test_other_metrics_are_exploratory_and_leave_the_correction_alone(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.14})
    alone, more = analyzed(tmp_path, rows), analyzed(tmp_path, rows, metrics=["cer"])
    assert one(more.gaps) == one(alone.gaps) and one(more.gaps, "cer")["note"].startswith("exploratory")
    assert [line["metric"] for line in analyzed(tmp_path, rows, primary_metric="cer").gaps] == ["cer"]


def totals(rows):
    found = {}
    for row in rows:
        found[row["speaker"]] = found.get(row["speaker"], 0) + 100 * row["hypothesis"].count("x") / 80
    return list(found.values())


def test_two_models_are_compared_by_a_paired_t_test_over_speakers(tmp_path):
    old, new = (
        speakers({"a": 0.1, "b": 0.3}, model="old"),
        speakers({"a": 0.1, "b": 0.2}, seed=1, model="new"),
    )
    report = analyzed(tmp_path, old + new[::-1])
    found, oracle = one(report.contrasts, compare=None), stats.ttest_rel(totals(new), totals(old))
    assert (found["model"], found["changed"], found["baseline"]) == ("new", "model", "old")
    assert [found["p_value"], found["low"], found["high"]] == pytest.approx(
        [oracle.pvalue, *oracle.confidence_interval()]
    )
    changes = [after - before for before, after in zip(totals(old), totals(new), strict=True)]
    assert one(report.contrasts, group="b", other_group=None)["difference"] == pytest.approx(
        sum(changes[12:]) / 12
    )
    closing = stats.ttest_ind(changes[:12], changes[12:], equal_var=False)
    assert one(report.contrasts, group="a", other_group="b")["p_value"] == pytest.approx(closing.pvalue)


def test_a_contrast_uses_only_the_cells_that_both_answered(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.6}, model="old")
    report = analyzed(tmp_path, rows + [row | {"model": "new"} for row in rows[:60]])
    assert one(report.overall, model="new")["value"] < one(report.overall, model="old")["value"] - 10
    assert {line["difference"] for line in report.contrasts} == {0}


def test_a_contrast_of_rates_with_different_denominators_is_their_difference(tmp_path):
    rows = speakers({"a": 0.1}, model="old")
    rows += [row | {"model": "new", "hypothesis": "uh " * (n % 4) + "well"} for n, row in enumerate(rows)]
    report = analyzed(tmp_path, rows, primary_metric="filler_rate")
    assert one(report.contrasts, "filler_rate")["difference"] == pytest.approx(60)


def test_faces_do_not_multiply_the_evidence_against_audio_only(tmp_path):
    def interval(size):
        seen = [x | heard(20, int(x["clip"][1:]), x["clip"]) for x in faces({"a": 0}, size, video="still")]
        alone = [x | {"face": "", "group": "", "video": "none"} | heard(20, 1, x["clip"]) for x in seen[:6]]
        (found,) = lines(analyzed(tmp_path, seen + alone).contrasts, compare=None, baseline="none")
        return found["difference"], found["low"], found["high"]

    oracle = stats.ttest_1samp([5 * (errors - 1) for errors in range(6)], 0).confidence_interval()
    assert interval(4) == pytest.approx((7.5, *oracle)) == interval(40)
