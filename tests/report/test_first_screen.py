"""Every plain sentence of the first screen follows from the numbers."""

import re

import numpy as np
import pytest

import avgrid
from avgrid.errors import describe
from support.first_screen import first_screen, scores, text_of, unfolded
from support.spoken import ACCENTS, serve, spoken_study, write_clips
from support.studies import avgrid_cli, read_csv, toy_study, write_table
from support.transcripts import analyzed, faces, heard, one, speakers


def test_a_gap_is_told_with_both_rates_in_the_page_the_notebook_and_the_terminal(tmp_path):
    report = analyzed(tmp_path, speakers({"us": 0.1, "indian": 0.3}, clips=8) + speakers({"wales": 0.9}, 2))
    said, gap = first_screen(report), one(report.gaps)
    assert said["verdict"] == (
        "The model serves speakers whose accent is “indian” worse than those whose accent is “us”."
    )
    worse, better = (one(report.groups, group=name)["value"] for name in ("indian", "us"))
    assert said["numbers"] == (
        f"The word error rate (errors per 100 words) is {worse:.2f}% for “indian” (12 speakers) and "
        f"{better:.2f}% for “us” (12), a gap of {gap['gap']:.2f} points."
    )
    assert f"{gap['low']:.2f} to {gap['high']:.2f} points" in said["How sure"]
    assert "Not tested, so not cleared: “wales”." in said["also"]
    assert "Models" not in said and "Conditions" not in said
    assert text_of(report._repr_html_()).split("answers.csv")[1].strip().startswith(said["verdict"])
    options = ["--unit", "speaker", "--compare", "accent", "--out", tmp_path / "cli"]
    out = avgrid_cli("analyze", tmp_path / "answers.csv", *options).out
    assert out.index(said["verdict"]) < out.index("Table 1") and out.count("One unit out: ") == 1


@pytest.mark.parametrize(
    ("column", "told", "claim"),
    [
        ("errors", None, "whose accent is “b” worse"),
        ("accuracy", None, "whose accent is “a” worse"),
        ("latency", True, "whose accent is “b” worse"),
        ("latency", None, "The “latency” score is higher when accent is “b” than when it is “a”"),
    ],
)
def test_worse_is_said_only_where_a_score_has_a_bad_end(tmp_path, column, told, claim):
    report = analyzed(tmp_path, scores({"a": 10, "b": 30}, column), score=column, lower_is_better=told)
    assert claim in first_screen(report)["verdict"]
    assert ("worse" in report.findings[0]) == ("worse" in claim)


def test_no_gap_never_reads_as_fair(tmp_path):
    report = analyzed(tmp_path, speakers({"a": 0.1, "b": 0.1}, size=9))
    said = first_screen(report)
    assert said["verdict"] == "The study is too small to tell whether any group by accent is served worse."
    assert f"up to {one(report.pairs)['gap_at_most']:.2f} points" in said["How sure"]
    size = int(re.search(r"About (\d+) speakers in each group", said["What would do"])[1])
    report = analyzed(tmp_path, speakers({"a": 0.1, "b": 0.1}, size=size))
    said = first_screen(report)
    assert f"gaps above {one(report.pairs)['gap_at_most']:.2f} points" in said["verdict"]
    assert "does not show that the model is fair" in said["Limits"] and not unfolded(report)


def test_a_pilot_says_what_size_would_do_and_names_no_correction(tmp_path):
    said = first_screen(analyzed(tmp_path, speakers({"a": 0.1, "b": 0.5}, size=3)))
    assert "too small to tell" in said["verdict"] and "at least 5 speakers" in said["What would do"]
    assert int(re.search(r"very roughly (\d+)", said["What would do"])[1]) > 70
    assert "Bonferroni" not in (tmp_path / "out/tables/table2.md").read_text()
    assert "--compare" in first_screen(analyzed(tmp_path, speakers({"a": 0.1}), compare=[]))["What would do"]


def test_a_gap_of_one_clip_or_within_people_is_claimed_for_no_more(tmp_path):
    rows = faces({"a": 0.1, "b": 0.1}, size=20)
    rows = [x | heard(20, 15, "c0w") if (x["group"], x["clip"]) == ("b", "c0") else x for x in rows]
    assert first_screen(analyzed(tmp_path, rows))["verdict"].startswith(
        "On these clips, the model serves faces"
    )
    rows = [x | {"room": "nq"[n % 2]} for n, x in enumerate(speakers({"a": 0.1}, size=20))]
    rows = [x | heard(20, n // 4 % 3 + 4 * (x["room"] == "n") + n % 3) for n, x in enumerate(rows)]
    said = first_screen(analyzed(tmp_path, rows, compare=["room"]))
    assert "the same speakers worse when room is “n” than when it is “q”" in said["verdict"]


@pytest.mark.parametrize("column", ["errors", "accuracy"])
def test_models_are_ranked_and_stand_side_by_side(tmp_path, column):
    means = {"low": {"a": 10, "b": 30}, "high": {"a": 20, "b": 40}}
    rows = [x for n, (name, own) in enumerate(means.items()) for x in scores(own, column, seed=n, model=name)]
    report = analyzed(tmp_path, rows, score=column)
    said, (best, other) = first_screen(report), ("low", "high") if column == "errors" else ("high", "low")
    (difference,) = (abs(x["difference"]) for x in report.contrasts if x["compare"] is None)
    assert said["verdict"].startswith("Both models serve")
    assert said["Models"].startswith(f"“{best}” is better overall") and f"{difference:.2f}" in said["Models"]
    assert any(f"“{best}” does better than “{other}”" in text for text in unfolded(report))
    low, high = (one(report.groups, "score", group="b", model=name)["value"] for name in means)
    assert re.search(rf"b +\| +{low:.2f} \| +{high:.2f}", (tmp_path / "out/tables/models.md").read_text())


def test_a_model_that_wins_only_in_quiet_is_not_just_called_better(tmp_path):
    means = {
        ("x", "clean"): (10, 30),
        ("y", "clean"): (30, 30),
        ("x", "loud"): (70, 90),
        ("y", "loud"): (40, 40),
    }
    rows = [
        row
        for n, ((model, noise), (a, b)) in enumerate(means.items())
        for row in scores({"a": a, "b": b}, seed=n, model=model, noise=noise)
    ]
    said = first_screen(analyzed(tmp_path, rows, score="errors"))
    assert said["verdict"].startswith("The model “x”") and said["verdict"].endswith("(noise “clean”).")
    assert said["Models"].startswith("“x” is better") and "But “y” beats “x” (noise “loud”)" in said["Models"]
    assert "shown only in “x”." in said["Models"] and "No change in this gap" in said["Conditions"]


@pytest.mark.parametrize("column", ["errors", "accuracy", "latency"])
@pytest.mark.parametrize(
    ("phone", "verb"), [((10, 70), "widens"), ((60, 20), "reverses"), ((25, 30), "narrows")]
)
def test_a_condition_changes_the_gap_that_the_answer_names(tmp_path, column, phone, verb):
    rows = scores({"a": 10, "b": 30}, column, noise="clean")
    rows += scores(dict(zip("ab", phone, strict=True)), column, seed=1, noise="phone")
    report = analyzed(tmp_path, rows, score=column)
    before, after = (
        one(report.groups, "score", group="b", noise=noise)["value"]
        - one(report.groups, "score", group="a", noise=noise)["value"]
        for noise in ("clean", "phone")
    )
    said = first_screen(report)["Conditions"]
    assert f"noise “phone” {verb} this gap from {before:.2f} to {after:.2f}." in said


def test_controls_that_take_a_gap_away_say_so(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        x | {"age": rng.normal(30 + 15 * (x["accent"] == "b"), 8)} for x in scores({"a": 0, "b": 0}, size=40)
    ]
    rows = [x | {"errors": x["errors"] + x["age"]} for x in rows]
    said = first_screen(analyzed(tmp_path, rows, score="errors", control_for="age"))
    assert said["Controls"].startswith("Allowing for age, the gap is no longer shown.")


def test_no_significant_finding_is_folded_or_cut(tmp_path):
    rows = [x for n in range(10) for x in scores({"a": 10, "b": 30}, size=20, seed=n, site=f"s{n}")]
    rows = [x | {"speaker": x["speaker"] + x["site"]} for x in rows]
    assert len(unfolded(analyzed(tmp_path, rows, score="errors", within=["site"]))) == 10
    write_table(tmp_path / "t.csv", rows)
    options = ["--unit", "speaker", "--compare", "accent", "--within", "site", "--score", "errors"]
    out = avgrid_cli("analyze", tmp_path / "t.csv", *options, "--out", tmp_path / "cli").out
    assert out.count("“b” is served worse than “a”") == 10


def test_two_voices_an_accent_lead_with_what_these_voices_show(tmp_path, server, server_without_ray):
    write_clips(tmp_path, voices=2, prompts=12)
    server.respond = serve(worse_by=4)
    study = spoken_study(
        tmp_path, server, {"methods": ["best_worst", "pointwise"]}, about="Made-up <voices>."
    )
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    said = first_screen(report)
    assert said["about"] == "Made-up <voices>." and "The helpfulness rating (1 to 5) is" in said["numbers"]
    assert f"serves these “{ACCENTS[0]}” voices worse" in said["verdict"] and "too few" in said["verdict"]
    lines = read_csv(tmp_path / "run/report/these_voices.csv")
    rows = {x["stage"] for x in lines if float(x["p_adjusted"]) <= 0.05}
    assert len(unfolded(report)) == len(rows) == 2
    assert all(type(text) is str for text in report.findings)


def test_each_term_is_explained_once_on_the_page(tmp_path):
    analyzed(tmp_path, speakers({"a": 0.1, "b": 0.3}))
    page = text_of((tmp_path / "out/report.html").read_text())
    for term in ("Unit", "Cell", "Capped", "One unit out", "Adjusted p", "Interval"):
        assert len(re.findall(rf"(?<![a-z] ){term}: ", page)) == 1, term


def test_a_long_error_is_cut_after_a_word():
    assert describe(OSError("the hub is unreachable"), 15) == "OSError: the hub is …"


@pytest.mark.parametrize("compared", ["colour", "variant"])
def test_a_plan_notes_an_empty_column_only_if_it_is_compared(tmp_path, compared):
    study = toy_study(tmp_path, analysis={"compare": [compared]})
    write_table(tmp_path / "clips.csv", [row | {"variant": ""} for row in read_csv(tmp_path / "clips.csv")])
    result = avgrid_cli("plan", study)
    assert ("variant" in result.out + result.err) == (compared == "variant")


def test_a_subgroup_that_a_search_finds_is_the_answer(tmp_path):
    rows = scores({"a": 10, "b": 10, "c": 30})
    report = analyzed(tmp_path, rows, score="errors", compare=[], search="accent")
    (found,), said = (x for x in report.subgroups if x["outcome"] == "found"), first_screen(report)
    assert said["verdict"] == f"The model serves the subgroup “{found['subgroup']}” worse than everyone else."
    assert (
        f"{found['value']:.2f} for this subgroup (14 speakers) and {found['rest_value']:.2f}"
        in said["numbers"]
    )


def test_a_gap_that_only_controls_show_is_not_hidden_behind_no_gap(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        x | {"age": rng.normal(40 - 10 * (x["accent"] == "b"), 8)} for x in scores({"a": 0, "b": 10}, size=40)
    ]
    rows = [x | {"errors": x["errors"] + x["age"]} for x in rows]
    report = analyzed(tmp_path, rows, score="errors", control_for="age")
    said, size = first_screen(report), abs(one(report.pairs, "score")["controlled_gap"])
    assert said["verdict"].endswith("But a gap shows once controls are applied.")
    assert f"{size:.2f} higher for “b” than for “a”" in said["Controls"]


def test_a_gap_that_missing_answers_could_make_is_not_claimed(tmp_path):
    rows = faces({"a": 0.2, "b": 0.2}, size=30, clips=10)
    lost = [row["group"] == "a" and row["hypothesis"].count("x") > 5 for row in rows]
    rows = [x | {"status": "failed" if bad else "ok"} for x, bad in zip(rows, lost, strict=True)]
    said = first_screen(analyzed(tmp_path, rows))
    assert said["verdict"].startswith("Too many answers are missing to tell")
    assert f"Answers are missing: {sum(lost)} of 600." in said["also"]
