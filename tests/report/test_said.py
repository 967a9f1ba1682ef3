"""Whole runs and tables whose answers come with reasoning, wrappers or steering characters."""

import pyarrow.parquet as pq
import pytest

import avgrid
from avgrid.study.load import load_study
from fake_models import SEEN, WORDS
from support import spoken
from support.studies import avgrid_cli, cells, read_csv, toy_study, write_table
from support.transcripts import analyzed, lines, one

pytestmark = pytest.mark.usefixtures("without_ray")
THOUGHT = "<think>\nUm, um, the clip is short.\n</think>\n\n"
SAID = "the train leaves at noon"


def rows_of(replies):
    return [
        {"speaker": f"s{n}", "accent": group, "reference": SAID, "hypothesis": reply}
        for n, (group, reply) in enumerate(replies.items())
    ]


def scripted(*replies, inputs=("audio",)):
    return {"type": "scripted", "replies": list(replies), "inputs": list(inputs)}


def run(folder, **settings):
    return avgrid.run(toy_study(folder, 0, **settings), folder / "run", quiet=True).report


def test_analyze_scores_what_was_said_and_keeps_what_was_written(tmp_path):
    replies = {
        "plain": "The train leaves at noon.",
        "prefix": "language English<asr_text>The train leaves at noon.",
        "thought": f"{THOUGHT}The train leaves at one.",
        "blanks": "<s>T<s>HE<s> <s>TR<s>AI<s>N<s> LEAVES AT NO<s>ON",
        "cut": "<think>The train leaves at noon, or",
    }
    report = analyzed(tmp_path, rows_of(replies))
    found = {line["group"]: line["value"] for line in lines(report.groups)}
    assert found == {"plain": 0, "prefix": 0, "thought": 20, "blanks": 0, "cut": 100}
    stored = pq.read_table(tmp_path / "out/cells.parquet").to_pydict()
    assert stored["answer"] == list(replies.values())
    assert stored["transcript"][:3] == [None, "The train leaves at noon.", "The train leaves at one."]
    assert stored["status"] == ["ok"] * 4 + ["empty"]
    (cell,) = avgrid.show(tmp_path / "out", where={"accent": "thought"})
    assert cell["aligned"] == ["the train leaves at", ("noon", "one")]


def test_a_run_and_its_remedies_score_what_was_said(tmp_path):
    models = {"m": scripted(f"{THOUGHT}{WORDS}"), "other": scripted("wrong")}
    remedies = {
        "filtered": {"type": "filler_filter", "model": "m"},
        "fallen": {"type": "fallback", "model": "m", "to": "other"},
    }
    report = run(tmp_path, models=models, analysis={"remedies": remedies})
    found = {line["model"]: line["value"] for line in lines(report.overall)}
    assert found == {"m": 0, "other": 100, "filtered": 0, "fallen": 0}
    assert {cell["answer"] for cell in cells(tmp_path / "run") if cell["model"] == "m"} == {THOUGHT + WORDS}
    assert {line["metric"] for line in report.overall} | {"semantic_similarity"} == named(tmp_path)


def named(folder):
    return set(load_study(str(folder / "study.yaml")).metric_names())


def test_a_classifiers_transcript_is_scored_as_any_other(tmp_path):
    fields = {
        "words": {"type": "transcript"},
        "accent": {"type": "choice", "labels": ["a", "b"]},
        "age": {"type": "number", "truth": "accent", "values": {"a": 1, "b": 2}},
        "same": {"type": "boolean"},
    }
    reply = f'[THINK]accent: b[/THINK]{{"words": "[00:00] {WORDS}", "accent": "a"}}'
    models = {"chat": scripted(reply, inputs=["text", "audio"]), "asr": scripted(f"<|en|>{WORDS}")}
    study = toy_study(tmp_path, 0, models=models, task={"type": "classify", "fields": fields})
    write_table(tmp_path / "clips.csv", [row | {"same": "true"} for row in read_csv(tmp_path / "clips.csv")])
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    assert [line["value"] for line in lines(report.overall)] == [0, 0]
    assert one(report.overall, "accuracy", field="accent")["value"] == 50
    assert {line["metric"] for line in report.overall} | {"semantic_similarity"} == named(tmp_path)


@pytest.mark.usefixtures("drawn")
def test_steering_characters_reach_no_file_and_no_terminal(tmp_path):
    steering = "\x1b[2J\u202e\u2066\x9b"
    write_table(tmp_path / "t.csv", rows_of({f"a{steering}": f"the {steering} train", "b\u200c": SAID}))
    options = ["--unit", "speaker", "--compare", "accent", "--out", tmp_path / "out"]
    results = [avgrid_cli("analyze", tmp_path / "t.csv", *options), avgrid_cli("show", tmp_path / "out")]
    written = [
        path for path in (tmp_path / "out").rglob("*.*") if path.suffix in (".csv", ".md", ".tex", ".svg")
    ]
    for text in [*(each.out + each.err for each in results), *(path.read_text() for path in written)]:
        assert not set(text) & set("\x1b\u202e\u2066\x9b")
    assert r"the \x1b[2J\u202e" in results[1].out
    groups = {line["group"] for line in read_csv(tmp_path / "out/groups.csv")}
    assert groups == {r"a\x1b[2J\u202e\u2066\x9b", "b\u200c"}


def test_show_prints_the_start_of_a_huge_answer(tmp_path):
    analyzed(tmp_path, rows_of({"words": "on and " * 20_000, "word": "o" * 200_000}))
    shown = avgrid_cli("show", tmp_path / "out").out
    assert len(shown) < 15_000 and shown.count("more characters") == 2
    assert "errors: 40000 in 5 words" in shown


def test_a_cascade_passes_on_the_words_alone_and_keeps_other_keys(tmp_path):
    keys = []
    for name, reply in {"plain": WORDS, "thought": THOUGHT + WORDS, "spaced": f" {WORDS}"}.items():
        second = scripted(WORDS, inputs=["text"])
        cascade = {"type": "cascade", "first": scripted(reply), "second": second, "prompt": "<{transcript}>"}
        SEEN.clear()
        run(tmp_path / name, models={"m": cascade})
        assert {request.text for request in SEEN} == {None, f"<{reply.removeprefix(THOUGHT)}>"}
        keys.append({cell["key"] for cell in cells(tmp_path / name / "run") if cell["stage"] == "m"})
    assert keys[0] == keys[1] != keys[2]


def test_judges_see_no_reasoning_and_their_metrics_can_be_named(tmp_path, server_without_ray):
    server, fair = server_without_ray, spoken.serve()
    server.respond = lambda call: f"[THINK]A secret. helpfulness: 1[/THINK]{fair(call)}<|im_end|>"
    spoken.write_clips(tmp_path, accents=2, voices=1, prompts=1)
    analysis = {"compare": ["accent"], "primary_metric": "respect_rating", "metrics": ["response_words"]}
    report = avgrid.run(
        spoken.spoken_study(tmp_path, server, analysis=analysis), tmp_path / "run", quiet=True
    ).report
    shown = [text for call in server.calls if spoken.is_judging(call) for text in spoken.shown(call)]
    assert shown and all(text.startswith("Plan") and text.endswith(".") for text in shown)
    assert {cell["status"] for cell in cells(tmp_path / "run")} == {"ok"}
    assert next(x for x in report.overall if x["stage"] == "j.pointwise")["metric"] == "respect_rating"
    assert {line["metric"] for line in report.overall} == named(tmp_path)
