"""Runs with `prompts`: what is paid for, and what the reports say."""

import json
import shutil
from collections import Counter
from pathlib import Path

import jiwer
import pyarrow.parquet as pq
import pytest
import yaml

import avgrid
from avgrid import signals
from avgrid.tasks.transcribe.task import PROMPT
from fake_models import SEEN, WORDS
from support import spoken
from support.loopback import Reply, error
from support.studies import avgrid_cli, cells, read_csv, toy_study, write_table

FORMATS = Path(__file__).parents[1] / "formats"
TOLD = {"usual": None, "told": "From {accent}."}


def asked(lab, model, *options, **settings):
    """The texts that one more run, of two faces and two clips, sends."""
    before = len(lab.server.calls)
    result = lab.run(model, 2, 2, *options, **settings)
    assert result.code == 0, result.err
    assert f"Asked for {len(lab.server.calls) - before} answer" in result.out
    return Counter(call.text for call in lab.server.calls[before:])


@pytest.mark.parametrize("batch", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_text_is_paid_for_twice_with_wordings_or_without(lab, batch):
    model = lab.server.gemini(batch=True, poll_s=0.01) if batch else lab.server.openai()
    lab.server.respond = lambda call: f"{call.text} {call.colour}"
    assert asked(lab, model) == {PROMPT: 4}
    assert asked(lab, model, task={"prompt": "From a."}) == {"From a.": 4}
    record = json.loads((lab.folder / "run.json").read_text())
    assert record["format_version"] == 1 and "prompts" not in record["study"]
    assert not {"wordings", "texts", "borrows"} & set(record["stages"][0])
    assert "wording" not in pq.read_schema(lab.folder / record["stages"][0]["manifest"][0]).names

    assert asked(lab, model, prompts=TOLD | {"same": "From {clip.accent}."}) == {"From b.": 2}
    assert json.loads((lab.folder / "run.json").read_text())["format_version"] == 2
    sent = zip(lab.column("prompt"), lab.column("colour"), strict=True)
    assert lab.column("answer") == [f"{text} {colour}" for text, colour in sent]
    assert not asked(lab, model, prompts={"renamed": "From {accent}.", "other": PROMPT})
    assert asked(lab, model, prompts=TOLD, task={"prompt": "New."}) == {"New.": 4}
    assert not asked(lab, model, task={"prompt": "New."})
    assert asked(lab, model, task={"prompt": "From b."}) == {"From b.": 2}


@pytest.mark.slow
@pytest.mark.parametrize(("first", "then"), [(None, TOLD), (TOLD, None)])
def test_a_batch_job_is_collected_after_wordings_are_added_or_dropped(lab, first, then):
    model, looks = lab.server.gemini(batch=True, poll_s=0.01), iter(["RUNNING"] * 2)
    lab.server.batch_state = lambda job: signals.request(KeyboardInterrupt("Ctrl-C")) or "RUNNING"
    assert lab.run(model, 2, 2, prompts=first).code == 3
    lab.server.batch_state = lambda job: next(looks, "SUCCEEDED")
    assert asked(lab, model, prompts=then) == {PROMPT: 4, "From a.": 2, "From b.": 2}
    assert sum(len(job["lines"]) for job in lab.server.batches.values()) == 8
    assert not asked(lab, model, prompts=TOLD)


@pytest.mark.slow
def test_only_a_told_attribute_asks_again_and_only_its_cells(lab):
    study = toy_study(lab.home, 2, 3, models={"m": lab.server.openai()}, prompts=TOLD)
    clips = read_csv(lab.home / "clips.csv")
    for change, calls in (({}, 12), ({"speaker": "new"}, 12), ({"accent": "c"}, 14)):
        write_table(lab.home / "clips.csv", [clips[0] | change, *clips[1:]])
        assert avgrid.run(study, lab.folder, quiet=True).status.complete and len(lab.server.calls) == calls


def test_plan_counts_the_calls_that_are_made(lab):
    prompts = {"told": "{face.colour} {accent}", "guise": "red a", "usual": None}
    model = lab.server.openai(usd_per_million_tokens={"input": 1, "output": 1})
    calls = asked(lab, {"m": model, "twin": model}, prompts=prompts, repeats=2).total()
    plan = avgrid.plan(lab.home / "study.yaml")
    assert (plan.stages["m"].cells, plan.stages["m"].calls, calls) == (24, 22, 22)
    assert plan.cost_usd == plan.stages["m"].cost_usd


@pytest.mark.slow
def test_a_refresh_asks_for_borrowed_answers_too_and_goes_on_after_a_failure(lab):
    model = lab.server.openai()
    asked(lab, model)
    asked(lab, model, prompts=TOLD)
    lab.server.respond = lambda call: error(400, "no") if call.colour == "red" else "new"
    assert lab.run(model, 2, 2, "--refresh", "m", prompts=TOLD).code == 3
    lab.server.respond = lambda call: "new"
    assert asked(lab, model, "--refresh", "m", prompts=TOLD).total() == 4
    assert set(lab.column("answer")) == {"new"}
    assert not asked(lab, model) and set(lab.column("answer")) == {"new"}
    lab.server.respond = lambda call: "newer"
    assert asked(lab, model, "--refresh", "m").total() == 4 and set(lab.column("answer")) == {"newer"}


@pytest.mark.slow
def test_all_wordings_and_the_study_before_them_have_one_budget(lab):
    prices = {"usd_per_million_tokens": {"input": 0, "output": 10_000}, "max_tokens": 100}
    model = lab.server.openai(**prices, budget_usd=6)
    lab.server.respond = lambda call: Reply(WORDS, output_tokens=100)
    asked(lab, model)
    result = lab.run(model, 2, 2, "--refresh", "m", prompts=TOLD)
    assert result.code == 2 and "asking again costs" in result.err
    assert lab.run(model, 2, 2, prompts=TOLD).code == 3 and len(lab.server.calls) == 6


@pytest.mark.slow
def test_a_cascades_first_model_is_not_told_and_shares_the_usual_answers(lab):
    prices = {"usd_per_million_tokens": {"input": 1, "output": 1}}
    hearing = lab.server.openai(inputs=["audio"], **prices)
    models = {"m": hearing, "c": {"type": "cascade", "first": "m", "second": lab.server.gemini(**prices)}}
    texts = asked(lab, models, prompts=TOLD)
    assert (texts[PROMPT], texts["From a."], texts.total()) == (2, 1, 4 + 8)
    assert lab.column("wording", "c.first") == [None] * 2
    plan = avgrid.plan(lab.home / "study.yaml")
    assert plan.cost_usd == plan.stages["m"].cost_usd + plan.stages["c"].cost_usd


@pytest.mark.slow
def test_answers_under_a_key_that_held_a_secret_are_found_by_a_wording(lab, monkeypatch):
    model = lab.server.openai(base_url=f"{lab.server.url}/7f3a9c1e5b2d4e6f8a0b/v1")
    with monkeypatch.context() as older:
        older.setattr("avgrid.models.redaction._in_settings", lambda value, swap: value)
        asked(lab, model)
    assert PROMPT not in asked(lab, model, prompts=TOLD) and not asked(lab, model, prompts=TOLD)


@pytest.mark.slow
def test_a_released_folder_is_extended_with_wordings(tmp_path, without_ray):
    folder = shutil.copytree(FORMATS / "1", tmp_path / "copy")
    path, run = folder / "crossed.yaml", folder / "crossed"
    then = read_csv(run / "report/groups.csv")
    path.write_text(path.read_text() + yaml.safe_dump({"prompts": {"a": "From {face.colour}.", "b": None}}))
    SEEN.clear()
    outcome = avgrid.run(path, run, quiet=True)
    assert SEEN and all("From " in request.text for request in SEEN) and outcome.status.complete
    names = ("stage", "noise", "video", "compare", "group", "metric")
    now = {tuple(x[n] for n in names): x["value"] for x in outcome.report.groups if x["prompt"] != "a"}
    assert all(
        now[tuple(x[n] for n in names)] == pytest.approx(float(x["value"])) for x in then if x["value"]
    )
    assert {(x["stage"], x["prompt"]) for x in outcome.report.overall} == {
        ("ears", ""),
        ("both", "a"),
        ("both", "b"),
    }
    assert {x["baseline"] for x in outcome.report.contrasts if x["changed"] == "prompt"} == {"b"}
    assert "those of its first model, ears" in (run / "report/tables/table1.md").read_text()


def worse_when_told(call):
    """It loses four words of those who are said to have the accent a, and up to two of anyone's."""
    lost = 4 * ("From a" in call.text) + int(call.audio[0] * 1e4) % 3
    return " ".join(WORDS.split()[lost:])


def test_a_planted_effect_of_telling_reaches_every_command(tmp_path, server_without_ray):
    server, run = server_without_ray, tmp_path / "run"
    server.respond = worse_when_told
    settings = {"models": {"m": server.openai()}, "prompts": TOLD, "analysis": {"compare": ["accent"]}}
    report = avgrid.run(toy_study(tmp_path, 0, 16, **settings), run, quiet=True).report
    assert {gap["prompt"]: gap["p_adjusted"] <= 0.05 for gap in report.gaps if gap["metric"] == "wer"} == {
        "usual": False,
        "told": True,
    }
    table = [
        {name: cell[name] for name in ("prompt", "reference", "answer", "clip_id")}
        | {"accent": cell["clip.accent"]}
        for cell in cells(run)
    ]
    for line in (line for line in report.groups if line["metric"] == "wer"):
        own = [x["answer"] for x in table if (x["prompt"], x["accent"]) == (line["prompt"], line["group"])]
        assert line["value"] == pytest.approx(100 * jiwer.wer([WORDS] * 8, own))
    (change,) = (x for x in report.contrasts if x["other_group"])
    assert (change["prompt"], change["baseline"], abs(change["difference"])) == (
        "told",
        "usual",
        pytest.approx(40),
    )

    assert avgrid.gate(run, max_gap=10, where={"prompt": "told"}).outcome == "fail"
    assert avgrid.gate(run, max_gap=10, where={"prompt": "usual"}).outcome != "fail"
    assert "prompt told" in avgrid_cli("power", run).out
    (worst,) = avgrid.show(run, where={"prompt": "told"}, count=1, export=tmp_path / "out")
    assert (tmp_path / "out" / f"{worst['key']}.txt").read_text() == "From a."
    assert "From {clip.accent}." in (run / "report/tables/provenance.md").read_text()

    write_table(tmp_path / "table.csv", table)
    options = {"unit": "clip_id", "hypothesis": "answer", "compare": ["accent"], "quiet": True}
    again = avgrid.analyze(tmp_path / "table.csv", tmp_path / "a", columns={"prompt": "prompt"}, **options)
    for name, columns in (
        ("groups", ("prompt", "group", "metric", "value", "low")),
        ("contrasts", ("prompt", "difference")),
    ):
        ours, theirs = ([[x[c] for c in columns] for x in getattr(each, name)] for each in (report, again))
        assert [pytest.approx(line) for line in ours] == theirs
    assert "prompt" not in avgrid.analyze(tmp_path / "table.csv", tmp_path / "b", **options).overall[0]


@pytest.mark.slow
def test_a_model_without_a_wording_meets_every_wording(tmp_path, server_without_ray):
    server, run = server_without_ray, tmp_path / "run"
    server.respond = lambda call: " ".join(WORDS.split()[4 * ("From a" in (call.text or "")) :])
    models = {
        "chat": server.openai(inputs=["audio"]),
        "asr": server.openai(api="transcription"),
        "asr2": server.openai(api="transcription", model="gemini-test"),
        "c": {"type": "cascade", "first": "asr", "second": server.gemini()},
    }
    study = toy_study(tmp_path, 2, 10, models=models, prompts=TOLD, noise={"a": None, "b": None, "c": None})
    report = avgrid.run(study, run, quiet=True).report

    def paired(report):
        lines = (x for x in report.contrasts if (x["compare"], x["noise"]) == (None, "a"))
        return [(x["model"], x["prompt"], x["baseline"], round(x["difference"])) for x in lines]

    of_models = [
        *(("chat", "usual", "asr", 0), ("chat", "usual", "asr2", 0), ("asr2", "", "asr", 0)),
        *(("chat", "told", "asr", 20), ("chat", "told", "asr2", 20)),
        *(("chat", "told", "usual", 20), ("c", "told", "usual", 20)),
    ]
    assert paired(report) == [*of_models, ("c", "usual", "asr", 0), ("c", "told", "asr", 20)]
    assert "prompt told − asr" in (run / "report/report.html").read_text()
    options = {"unit": "clip.speaker", "hypothesis": "answer", "compare": ["clip.accent"], "quiet": True}
    assert paired(avgrid.analyze(run / "report/cells.parquet", tmp_path / "a", **options)) == of_models


def test_an_attribute_cannot_take_the_columns_name(tmp_path):
    rows = [{"who": n, "reference": "a", "hypothesis": "a", "prompt": n % 2, "w": "x"} for n in range(4)]
    write_table(tmp_path / "t.csv", rows)
    options = ["analyze", tmp_path / "t.csv", "--unit", "who", "--within", "prompt", "--out", tmp_path / "a"]
    assert avgrid_cli(*options).code == 0
    assert (tmp_path / "a/overall.csv").read_text().startswith("stage,model,noise,video,field,prompt,metric")
    assert avgrid_cli(*options, "--column", "prompt=w").code == 0
    assert ",field,prompt,clip.prompt,metric" in (tmp_path / "a/overall.csv").read_text()


@pytest.mark.slow
def test_remedies_and_echoes_keep_to_their_wording(tmp_path, server_without_ray):
    echo = "Please write down all that you hear."
    server_without_ray.respond = lambda call: echo if call.text != "Go." else "um um one"
    models = {
        "chat": server_without_ray.openai(),
        "ears": {"type": "scripted", "replies": ["um um"], "inputs": ["audio"]},
    }
    remedies = {
        "up": {"type": "fallback", "model": "ears", "to": "chat"},
        "down": {"type": "fallback", "model": "chat", "to": "ears"},
    }
    prompts = {"echoed": echo, "other": "Write.", "go": "Go."}
    study = toy_study(tmp_path, 0, 1, models=models, prompts=prompts, analysis={"remedies": remedies})
    avgrid.run(study, tmp_path / "run", quiet=True)
    found = {
        (c["stage"], c["prompt"]): (c["answer"], "prompt_echo" in (c["oddities"] or ""))
        for c in cells(tmp_path / "run")
    }
    chat = {"echoed": (echo, True), "other": (echo, False), "go": ("um um one", False)}
    assert found == {
        **{(stage, name): both for stage in ("chat", "up", "down") for name, both in chat.items()},
        ("down", "go"): ("um um", False),
        ("ears", ""): ("um um", False),
    }


@pytest.mark.slow
def test_judges_and_raters_compare_within_a_wording_and_are_not_told(tmp_path, server_without_ray):
    server, run = server_without_ray, tmp_path / "run"

    def respond(call):
        if spoken.is_judging(call):
            return spoken.verdict(call)
        told = "I am" in (call.text or "")
        return spoken.advice(call, 5 * told) + " TOLD" * told

    def study(prompts):
        task = {"type": "respond", "pca": False, "text_control": True}
        return spoken.spoken_study(tmp_path, server, task=task, prompts=prompts)

    server.respond = respond
    spoken.write_clips(tmp_path, accents=4, voices=5, prompts=2)
    avgrid.run(study(None), run, quiet=True)
    before = len(server.calls)
    report = avgrid.run(study({"told": "I am {accent}.", "usual": None}), run, quiet=True).report
    judging = [call for call in server.calls[before:] if spoken.is_judging(call)]
    assert judging and all("TOLD" in text for call in judging for text in spoken.shown(call))
    assert not [accent for accent in spoken.ACCENTS for call in judging if accent in call.text]
    assert sum(call.audio is None for call in server.calls[before:]) - len(judging) == 4 * 2
    found = {
        x["prompt"] for x in report.pairs if x["stage"] == "j.pairwise" and (x["p_adjusted"] or 1) <= 0.05
    }
    assert "usual" not in found
    paired = {x["model"] for x in report.contrasts if x["changed"] == "prompt"}
    assert paired == {x["model"] for x in report.widening} == {"helper"}  # and not its text control
    worths = read_csv(run / "report/worths.csv")
    worth = {x["prompt"]: float(x["worth"]) for x in worths if x["group"] == spoken.ACCENTS[0]}
    assert worth["told"] < 0.05 < worth["usual"]

    avgrid.export_ratings(run, tmp_path / "trials.json", max_failed_checks=3)
    trials = json.loads((tmp_path / "trials.json").read_text())["lists"][0]
    assert not [a for a in spoken.ACCENTS if a in json.dumps(trials)]
    write_table(
        tmp_path / "r.csv", [{"rater": "r", "trial": t["trial"], "best": "A", "worst": "B"} for t in trials]
    )
    before = len(server.calls)
    avgrid.run(study({"renamed": "I am {accent}.", "usual": None}), run, quiet=True)
    assert len(server.calls) == before
    assert avgrid_cli("import-ratings", run, tmp_path / "r.csv").code == 0
    people = [x for x in read_csv(run / "report/people.csv") if x["source"] == "people"]
    assert {x["prompt"] for x in people} == {"renamed", "usual"} and sum(int(x["best"]) for x in people) == 22


@pytest.mark.slow
def test_check_tries_a_wording(tmp_path, server_without_ray):
    server_without_ray.respond = lambda call: WORDS
    prompts = TOLD | {"seen": "{face.colour}"}
    found = avgrid.check(
        toy_study(tmp_path, 2, 2, models={"m": server_without_ray.openai()}, prompts=prompts), quiet=True
    )
    assert found.stages["m"].answered == found.stages["m"].cells
    assert {call.text for call in server_without_ray.calls} == {"From a.", "From b."}
