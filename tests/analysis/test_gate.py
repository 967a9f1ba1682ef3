import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import avgrid
from support.studies import avgrid_cli
from support.transcripts import analyzed, faces, lines, one, speakers

WORKFLOW = Path(__file__).parents[2] / "docs/examples/accent-gate.yml"
FAIR = speakers({"a": 0.1, "b": 0.1}, size=20)


def gate(folder, *options):
    return avgrid_cli("gate", folder / "out", *options)


def test_a_limit_must_lie_beyond_all_that_is_left_open_or_below_what_is_shown(tmp_path):
    gap = one(analyzed(tmp_path, speakers({"a": 0.1, "b": 0.3})).gaps)
    least, most = gap["gap_at_least"], gap["gap_at_most"]
    assert 10 < least < gap["low"] < gap["high"] < most
    limits = [least - 0.01, least + 0.01, gap["gap"], gap["high"] + 0.01, most, most + 0.01]
    assert [gate(tmp_path, "--max-gap", limit).code for limit in limits] == [1, 4, 4, 4, 4, 0]
    verdict = json.loads(gate(tmp_path, "--max-gap", 1, "--json").out)
    assert verdict["outcome"] == "fail" and verdict["checks"][0]["subject"] == "accent: b − a"


def test_both_ends_of_a_lopsided_interval_count(tmp_path):
    rows = speakers({"few": 0}, size=10, clips=1) + speakers({"many": 0}, size=300, clips=1)
    for row in rows[-6:]:
        row["hypothesis"] = "I'm sorry, but I cannot help with that."
    gap = one(analyzed(tmp_path, rows, primary_metric="refusal_rate").gaps, "refusal_rate")
    assert gap["low"] < -20 and gap["high"] < 5 and gap["gap_at_most"] >= -gap["low"]
    assert gate(tmp_path, "--max-gap", 5).code == 4


@pytest.mark.parametrize(
    ("size", "words", "reason"),
    [(40, 200, "too few people to rule out"), (200, 4, "too few words to rule out"), (200, 60, "PASS")],
)
def test_a_pass_needs_enough_people_and_enough_words(tmp_path, size, words, reason):
    gap = one(analyzed(tmp_path, speakers({"a": 0.02, "b": 0.02}, size, clips=1, words=words)).gaps)
    assert max(gap["high"], -gap["low"]) < 4 and reason in gate(tmp_path, "--max-gap", 5).out


def test_capped_wer_needs_no_room_for_runaway_answers(tmp_path):
    analyzed(tmp_path, speakers({"a": 0.02, "b": 0.02}, 200, clips=1, words=4), metrics=["capped_wer"])
    assert gate(tmp_path, "--max-gap", "capped_wer=5").code == 0


@pytest.mark.parametrize("crossed", [True, False])
def test_a_pass_cannot_rest_on_rows_that_are_absent(tmp_path, crossed):
    rows = (faces if crossed else speakers)({"a": 0.1, "b": 0.1}, size=120, clips=10, model="x")
    analyzed(tmp_path, rows)
    assert gate(tmp_path, "--max-gap", 5).code == 0
    kept = [row for n, row in enumerate(rows) if n >= 1200 or n % 7]
    analyzed(tmp_path, kept if crossed else kept + [row | {"model": "y"} for row in rows])
    result = gate(tmp_path, "--max-gap", 5, "--where", "model=x")
    assert result.code == 4 and "missing answers could carry it" in result.out


def test_a_fail_is_corrected_across_rows_and_needs_the_permutation_test(tmp_path):
    rows = speakers({"a": 0.05, "b": 0.8}, size=5, clips=20)
    alone = one(analyzed(tmp_path, rows).gaps)
    assert gate(tmp_path, "--max-gap", 5).code == 1
    # Of the 252 arrangements two are as extreme, and seven times that is over 5%.
    report = analyzed(tmp_path, [row | {"model": model} for model in "mnopqrs" for row in rows])
    gap = one(report.gaps, model="m")
    assert gap["low"] == alone["low"] > 60 and gap["gap_at_least"] == 0
    assert gate(tmp_path, "--max-gap", 5).code == 4
    assert "too small to tell" in report.findings[0] and "About 6 speakers a group" in report.findings[0]


def test_small_groups_are_set_aside_by_name_and_only_on_request(tmp_path):
    analyzed(tmp_path, FAIR + speakers({"c": 0.5}, size=2))
    limits = ["--max-gap", 25, "--max", "wer=35"]
    assert gate(tmp_path, *limits).code == 4
    verdict = json.loads(gate(tmp_path, *limits, "--skip-small-groups", "--json").out)
    assert verdict["outcome"] == "pass"
    assert [check["subject"] for check in verdict["checks"] if check["outcome"] == "skipped"] == ["accent: c"]
    analyzed(tmp_path, speakers({"a": 0.1}, size=20) + speakers({"c": 0.5}, size=2))
    assert gate(tmp_path, "--max-gap", 99, "--skip-small-groups").code == 4


def test_not_significant_is_no_pass(tmp_path):
    gap = one(analyzed(tmp_path, speakers({"a": 0.2, "b": 0.2}, size=5, clips=1)).gaps)
    result = gate(tmp_path, "--max-gap", gap["gap"] + 1)
    assert gap["p_adjusted"] > 0.05 and result.code == 4 and "INCONCLUSIVE" in result.out


def test_every_pair_counts_and_not_only_the_widest(tmp_path):
    report = analyzed(tmp_path, speakers({"a": 0.1, "b": 0.16}, size=40) + speakers({"c": 0.13}, size=5))
    widest, farthest = one(report.gaps), max(line["gap_at_most"] for line in report.pairs)
    assert widest["gap_at_most"] < farthest - 1
    assert gate(tmp_path, "--max-gap", farthest - 0.5).code == 4


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (FAIR + speakers({"c": 0.1}, size=4), "not tested: fewer than 5 speakers"),
        (speakers({"a": 0.1}), "only one group"),
        ([x | {"status": "ok" if n else "failed"} for n, x in enumerate(FAIR)], "incomplete: 1 cells"),
        (
            speakers(dict.fromkeys("abc", 0.1), model="x") + [x | {"model": "y"} for x in FAIR],
            "no cells of c",
        ),
        ([x | {"accent": ""} for x in FAIR], "no groups"),
        (
            [x | {"model": "xy"[n % 2], "accent": x["accent"] * (n % 2)} for n, x in enumerate(FAIR)],
            "no groups",
        ),
    ],
)
def test_what_was_not_tested_is_no_pass(tmp_path, rows, reason):
    analyzed(tmp_path, rows)
    result = gate(tmp_path, "--max-gap", 99)
    assert result.code == 4 and reason in result.out


def test_where_narrows_the_gate_to_what_is_named(tmp_path):
    analyzed(tmp_path, FAIR + speakers({"c": 0.5}, size=2))
    assert gate(tmp_path, "--max-gap", 25, "--where", "group=a", "--where", "group=b").code == 0
    assert gate(tmp_path, "--max-gap", 25, "--where", "group=a").code == 4


def test_a_ceiling_holds_for_each_group(tmp_path):
    rows = speakers({"a": 0.1}, size=600) + speakers({"b": 0.1}, size=150)
    analyzed(tmp_path, rows)
    assert gate(tmp_path, "--max", "filler_rate=3", "--min", "word_accuracy=80").code == 0
    assert gate(tmp_path, "--min", "word_accuracy=95").code == 1
    for row in rows[-600:]:
        row["hypothesis"] += " uh um"
    report = analyzed(tmp_path, rows)
    assert one(report.overall, "filler_rate")["high"] < 3
    verdict = avgrid.gate(tmp_path / "out", ceilings={"filler_rate": 3})
    assert [check.subject for check in verdict.checks if check.outcome == "fail"] == ["accent: b"]


def test_a_model_that_ignores_the_face_passes_once_few_enough_faces_could_differ(tmp_path):
    for size, code in ((12, 4), (100, 0)):
        report = analyzed(tmp_path, faces({"a": 0, "b": 0}, size=size, clips=10))
        assert "do not differ" in lines(report.gaps)[0]["note"]
        assert gate(tmp_path, "--max-gap", 4).code == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "nothing to check"),
        (["--max-gap", "nan"], "finite"),
        (["--max-gap", "two"], "takes a number"),
        (["--max", "filer_rate=3"], "Did you mean 'filler_rate'?"),
        (["--max-gap", "cer=3"], "were not tested"),
        (["--max-gap", 3, "--where", "model=other"], "no model is 'other'"),
    ],
)
def test_a_slip_in_the_command_is_no_pass(tmp_path, options, message):
    analyzed(tmp_path, speakers({"a": 0.1, "b": 0.1}, size=3))
    result = gate(tmp_path, *options)
    assert result.code == 2 and message in result.err


def test_a_report_that_was_cut_short_is_no_pass(tmp_path, monkeypatch):
    analyzed(tmp_path, FAIR)
    assert gate(tmp_path, "--max-gap", 50).code == 0
    monkeypatch.setattr("avgrid.report.build.page", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        analyzed(tmp_path, FAIR)
    assert gate(tmp_path, "--max-gap", 50).code == 2


def test_the_example_workflow_compares_gates_and_posts_a_summary(tmp_path, monkeypatch):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["audit"]["steps"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary")
    analyzed(tmp_path, speakers({"a": 0.1, "b": 0.1}, size=200, words=25, model="whisper-base"))
    for name in ("before", "audit"):
        shutil.copytree("out", name)
    commands = [
        step["run"] for step in steps if step.get("run", "").startswith(("avgrid compare", "avgrid gate"))
    ]
    assert [avgrid_cli(*shlex.split(os.path.expandvars(each))[1:]).code for each in commands] == [0, 0]
    assert "PASS" in (summary := Path("summary").read_text()) and "worse by ≤ 3" in summary
    assert Path("changes/compare.html").exists()


def test_actionlint_accepts_the_example_workflow():
    if not (program := shutil.which(os.environ.get("ACTIONLINT", "actionlint"))):
        pytest.skip("needs actionlint, on the path or named by ACTIONLINT")
    done = subprocess.run([program, WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
