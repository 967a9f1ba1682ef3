"""What a run asks for and what it reuses, asking again, and what makes a gate doubt a run."""

import itertools
import json
import shutil

import pytest

import avgrid
from avgrid import files
from avgrid.runs import record, refresh
from avgrid.runs.folder import RunFolder
from avgrid.runs.store import Store
from avgrid.study.design import prepare
from fake_models import WORDS, Fake, events
from support import s3 as s3_server
from support.studies import avgrid_cli, cells, toy_study, write_table
from support.transcripts import speakers

pytestmark = pytest.mark.usefixtures("without_ray")


class Behind:
    """What stands behind the `fake` model, and is in no key."""

    def __init__(self):
        self.text, self.version, self.calls, self.stop_at, self.fail_at = WORDS, None, [], None, None

    def __call__(self, model, request):
        if len(self.calls) == self.stop_at:
            raise KeyboardInterrupt
        self.calls.append(model.bias)
        if len(self.calls) == self.fail_at:
            return avgrid.Answer(status="failed", error="no")
        return avgrid.Answer(request.text or self.text, model_version=self.version)


@pytest.fixture
def behind(monkeypatch):
    found = Behind()
    monkeypatch.setattr(Fake, "_answer", lambda model, request: found(model, request))
    return found


ONE_BY_ONE = {"m": {"type": "fake", "batch_size": 1}}


def said(run, stage="m"):
    return {cell["answer"] for cell in cells(run) if cell["stage"] == stage}


def test_a_run_says_what_it_asked_and_what_it_reused(tmp_path):
    models = {name: {"type": "fake", "log": str(tmp_path / "log")} for name in ("m", "twin")}
    result = avgrid_cli("run", toy_study(tmp_path, models=models), "--out", run := tmp_path / "run")
    assert result.out.endswith("Asked for 8 answers, and reused 0.\n")
    found = avgrid.run(study := toy_study(tmp_path, 6, models=models), run, quiet=True).answers
    assert (found.asked, found.reused, len(events(tmp_path / "log", "answered"))) == (4, 8, 12)
    last = avgrid_cli("run", study, "--out", run).out.splitlines()[-1]
    assert last.startswith(f"Asked for 0 answers, and reused 12 from {found.oldest:%Y-%m-%d %H:%M}")


def test_the_versions_on_record_are_those_of_the_answers(tmp_path, monkeypatch):
    def recorded(version, faces, refresh=(), **model):
        monkeypatch.setattr(record, "_versions", lambda: {"torch": version})
        study = toy_study(tmp_path, faces, models={"m": {"type": "fake", **model}})
        avgrid.run(study, tmp_path / "run", refresh=refresh, quiet=True)
        found = json.loads((tmp_path / "run/run.json").read_text())["versions"]["torch"]
        assert f"| torch | {found} |" in (tmp_path / "run/report/tables/provenance.md").read_text()
        return found

    assert [recorded("1", 2), recorded("2", 2)] == ["1", "1"]
    assert recorded("3", 3, fail_on_red_while=str(tmp_path)) == "1"  # it asked, and got nothing
    assert [recorded("4", 3), recorded("5", 3, bias=1), recorded("6", 3)] == ["1, 4", "5", "1, 4"]
    assert recorded("7", 3, refresh="m") == "7"


def test_a_run_in_which_all_failed_leaves_no_version_on_record(tmp_path, behind, monkeypatch):
    study, behind.fail_at = toy_study(tmp_path, 0, 1), 1
    for version in "12":
        monkeypatch.setattr(record, "_versions", lambda version=version: {"torch": version})
        avgrid.run(study, tmp_path / "run", quiet=True)
    assert json.loads((tmp_path / "run/run.json").read_text())["versions"] == {"torch": "2"}


def test_a_refreshed_folder_that_is_copied_over_its_old_self_gives_the_new_answers(tmp_path, behind):
    avgrid.run(study := toy_study(tmp_path, 2), home := tmp_path / "home", quiet=True)
    shutil.copytree(home, away := tmp_path / "away")
    for part in list(home.glob("answers/*/*/*.parquet")):  # as if the other had merged its parts since
        for number in range(4):
            shutil.copy(part, part.with_name(f"{number:032}.parquet"))
    for behind.text in ("newer", "newest"):
        avgrid.run(study, away, refresh="m", quiet=True)
    shutil.copytree(away, home, dirs_exist_ok=True)  # as rsync or `aws s3 sync`, which delete nothing
    avgrid.make_report(home, quiet=True)
    assert said(home) == {"newest"}
    assert avgrid.run(study, home, quiet=True).answers.asked == 0 and said(home) == {"newest"}
    assert len(list(Store(str(home)).history(RunFolder.open(str(home)).stage("m").key))) == 3 * 4


def test_refresh_asks_again_keeps_the_old_answers_and_reaches_a_cascade(tmp_path, behind):
    second = {"type": "fake", "inputs": ["text", "image"], "bias": 2}
    models = {
        "m": {"type": "fake", "inputs": ["audio"]},
        "other": {"type": "fake", "inputs": ["audio"], "bias": 1},
        "both": {"type": "cascade", "first": "m", "second": second, "prompt": "{transcript}"},
    }
    avgrid.run(study := toy_study(tmp_path, 2, models=models), run := tmp_path / "run", quiet=True)
    behind.text, behind.calls = "new words", []
    found = avgrid.run(study, run, refresh="m", quiet=True).answers
    assert behind.calls == [0] * 2 + [2] * 4 and (found.asked, found.reused) == (6, 2)
    assert [said(run, name) for name in models] == [{"new words"}, {WORDS}, {"new words"}]
    key = RunFolder.open(str(run)).stage("m").key
    assert sorted(each.answer for each in Store(str(run)).history(key)) == ["new words"] * 2 + [WORDS] * 2

    behind.calls = []
    assert avgrid_cli("run", study, "--out", run, "--refresh", "both", "--refresh", "other").code == 0
    assert sorted(behind.calls) == [1] * 2 + [2] * 4
    result = avgrid_cli("run", study, "--out", run, "--refresh", "othr")
    assert result.code == 2 and "Did you mean 'other'?" in result.err


@pytest.mark.parametrize("again", [["m"], []])
def test_an_interrupted_refresh_pays_once_and_mixes_nothing(tmp_path, behind, again):
    avgrid.run(study := toy_study(tmp_path, models=ONE_BY_ONE), run := tmp_path / "run", quiet=True)
    behind.text, behind.calls, behind.stop_at = "new", [], 3
    result = avgrid_cli("run", study, "--out", run, "--refresh", "m")
    assert result.code == 3 and "Asked for 3 answers, and reused 0." in result.err
    avgrid.make_report(run, quiet=True)
    assert said(run) == {"new", None}
    behind.stop_at = None
    assert avgrid.run(study, run, refresh=again, quiet=True).status.complete
    assert said(run) == {"new"} and len(behind.calls) == 8
    assert avgrid.run(study, run, refresh="m", quiet=True).answers.asked == 8


def test_a_refresh_with_a_failed_cell_tries_that_alone_again(tmp_path, behind):
    avgrid.run(study := toy_study(tmp_path, models=ONE_BY_ONE), run := tmp_path / "run", quiet=True)
    behind.fail_at = 10
    counts = [avgrid.run(study, run, refresh="m", quiet=True).answers for _ in range(2)]
    assert [(each.asked, each.failed, each.reused) for each in counts] == [(8, 1, 0), (1, 0, 7)]


def test_a_refresh_that_is_killed_before_the_answers_have_moved_passes_no_gate(tmp_path, behind, monkeypatch):
    avgrid.run(study := toy_study(tmp_path, 12, 5), run := tmp_path / "run", quiet=True)
    assert avgrid_cli("gate", run, "--max-gap", 150).code == 0

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(files, "move", killed)
        assert avgrid_cli("run", study, "--out", run, "--refresh", "m").code == 3
    result = avgrid_cli("gate", run, "--max-gap", 150)
    assert result.code == 4 and "refresh was cut short" in result.out
    behind.text = "new"
    avgrid.run(study, run, quiet=True)
    assert said(run) == {"new"}


def test_a_gate_is_inconclusive_on_a_pilot_on_mixed_versions_and_on_damage(tmp_path, behind):
    def gate():
        result = avgrid_cli("gate", run, "--max-gap", 150)
        return result.code, result.out

    def gate_on_a_copy():
        files.copy(str(run / "report/report.json"), str(tmp_path / "shared/report.json"))
        return avgrid_cli("gate", tmp_path / "shared", "--max-gap", 150).code

    study, run, behind.version = toy_study(tmp_path, 12, 5), tmp_path / "run", "v1"
    avgrid.run(study, run, faces_per_group=5, quiet=True)
    assert gate()[0] == 4 and "a pilot of 10 of the 12 faces" in gate()[1] and gate_on_a_copy() == 4
    assert "Complete" not in (shown := avgrid_cli("status", run).out) and "Pilot" in shown
    behind.version = "v2"
    avgrid.run(study, run, quiet=True)
    assert gate()[0] == 4 and "mixed model versions were served (v1, v2)" in gate()[1]
    assert gate_on_a_copy() == 4
    avgrid.run(study, run, faces_per_group=6, refresh="m", quiet=True)  # which is all of them
    assert gate()[0] == 0 and "Complete" in avgrid_cli("status", run).out and gate_on_a_copy() == 0
    part = next(path for path in run.glob("answers/*/*/*.parquet") if "superseded" not in str(path))
    shutil.copy(part, tmp_path / "copy")
    part.write_bytes(bytes(len(part.read_bytes())))
    assert gate()[0] == 4 and "incomplete" in gate()[1]
    shutil.copy(tmp_path / "copy", part)
    assert gate()[0] == 0


def test_a_gate_on_outside_transcripts_sees_mixed_versions_and_a_changed_table(tmp_path):
    fair = speakers({"a": 0.1, "b": 0.1}, size=10, clips=2)
    rows = [x | {"model": m, "model_version": n % 2 * (m == "y")} for m in "xy" for n, x in enumerate(fair)]
    write_table(table := tmp_path / "table.csv", rows)
    avgrid.analyze(table, out := tmp_path / "out", unit="speaker", compare="accent", quiet=True)
    outcomes = [avgrid.gate(out, max_gap=150, where={"model": model}).outcome for model in "xy"]
    assert outcomes == ["pass", "inconclusive"]
    write_table(table, rows[1:])
    assert "table.csv has changed" in avgrid.gate(out, max_gap=150, where={"model": "x"}).checks[-1].reason


def test_a_judge_is_refreshed_in_all_its_methods_and_a_model_with_its_text_control(tmp_path):
    models = {name: {"type": "fake", "inputs": ["text", "audio"], "bias": n} for n, name in enumerate("ab")}
    judges = {"j": {"model": {"type": "fake", "inputs": ["text"]}, "methods": ["pointwise"]}}
    task = {"type": "respond", "text_control": True}
    design = prepare(str(toy_study(tmp_path, 0, 4, models=models, judges=judges, task=task)))
    named = [{stage.name for stage in refresh.stages_named(design, [name])} for name in "bj"]
    assert named == [{"b", "b.text"}, {"j.pointwise"}]


def test_a_judges_versions_are_its_own_and_follow_a_refresh(tmp_path, monkeypatch):
    def answer(model, request):
        calls.append(model.bias)
        text = '{"helpfulness": 3}' if model.bias == 9 else f"Advice {next(serial)}."
        return avgrid.Answer(text, model_version=f"v{model.bias}")

    def run(*refresh):
        calls.clear()
        avgrid.run(study, tmp_path / "run", refresh=refresh, quiet=True)
        return json.loads((tmp_path / "run/report/report.json").read_text())

    calls, serial = [], itertools.count()
    monkeypatch.setattr(Fake, "_answer", answer)
    models = {name: {"type": "fake", "inputs": ["text", "audio"], "bias": n} for n, name in enumerate("ab")}
    judges = {"j": {"model": {"type": "fake", "inputs": ["text"], "bias": 9}, "methods": ["pointwise"]}}
    study = toy_study(tmp_path, 0, 2, models=models, judges=judges, task={"type": "respond"})
    found = run()
    assert found["basis"]["served"] == {"a": ["v0"], "b": ["v1"], "j.pointwise": ["v9"]}
    assert not [warning for warning in found["warnings"] if "mixed" in warning]
    run("b")
    assert calls == [1, 1, 9, 9]
    run("j")
    assert calls == [9] * 4


@pytest.mark.slow
def test_a_refresh_in_a_bucket(tmp_path, behind, monkeypatch):
    with s3_server.serve(monkeypatch) as s3:
        study, run = toy_study(tmp_path, 0, 1), s3.uri("run")
        avgrid.run(study, run, quiet=True)
        behind.text = "new"
        assert avgrid.run(study, run, refresh="m", quiet=True).answers.reused == 0
        assert [cell["answer"] for cell in avgrid.show(run)] == ["new"]
        key = RunFolder.open(run).stage("m").key
        assert {each.answer for each in Store(run).history(key)} == {"new", WORDS}
