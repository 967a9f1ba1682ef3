"""What run.json and the report must not hold, and what an earlier release left in a folder."""

import json

import numpy as np
import pytest

import avgrid
from avgrid import hub
from avgrid.api.export import export_stimuli
from avgrid.runs.folder import RunFolder
from avgrid.runs.store import Store, Stored
from avgrid.study import prompt_checks
from avgrid.study.design import prepare
from avgrid.tasks import embeddings
from avgrid.tasks.transcribe import normalisers
from support.studies import cells, toy_study
from support.transcripts import analyzed, as_before_the_record, speakers
from troubled_models import Troubled

HUSH = "Zq8LmXv2Rt9KbN4wYc7H"


def holding(run, text):
    found = [path.name for path in run.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
    return found + [cell for cell in cells(run) if text in str(cell)]


def test_a_plug_ins_secrets_are_in_no_file_and_its_stimuli_can_be_exported(
    tmp_path, monkeypatch, without_ray
):
    def refuse(model, request):
        raise ValueError(f"{model.api_key} and {model.word.get_secret_value()} are refused")

    monkeypatch.setattr(Troubled, "identify", avgrid.Model.identify)
    monkeypatch.setattr(Troubled, "_answer", refuse)
    model = {"type": "troubled", "api_key": f"a{HUSH}", "word": f"b{HUSH}", "server": f"ws://me:{HUSH}@x/"}
    avgrid.run(toy_study(tmp_path, 2, 1, models={"m": model}), run := tmp_path / "run", quiet=True)
    assert not holding(run, HUSH) and "are refused" in cells(run)[0]["error"]
    assert avgrid.show(run, export=tmp_path / "files")[0]["files"]


def test_the_stimuli_of_a_study_that_plan_refuses_today_are_exported(tmp_path, monkeypatch, without_ray):
    models, prompt = {"m": {"type": "fake", "inputs": ["text", "audio"]}}, "They are from {accent}."
    with monkeypatch.context() as then:
        then.setattr(prompt_checks, "check", lambda *given: [])
        study = toy_study(tmp_path, 0, 1, models=models, task={"prompt": prompt})
        avgrid.run(study, run := tmp_path / "run", quiet=True)
    record = json.loads((run / "run.json").read_text())
    record["study"]["analysis"]["metrics"] = ["accuracy"]
    (run / "run.json").write_text(json.dumps(record))
    key = cells(run)[0]["key"]
    export_stimuli(RunFolder.open(str(run)), [key], str(tmp_path / "files"))
    assert (tmp_path / "files" / f"{key}.txt").read_text() == prompt


def test_a_services_secret_is_in_no_file_nor_in_a_copy_of_an_earlier_report(tmp_path, server_without_ray):
    model = server_without_ray.openai(extra_body={"api_key": HUSH})
    avgrid.run(study := toy_study(tmp_path, 2, 1, models={"m": model}), run := tmp_path / "run", quiet=True)
    assert not holding(run, HUSH) and avgrid.show(run, export=tmp_path / "files")[0]["files"]

    as_before_the_record(run / "report")  # and before secrets were hidden
    for path in (run / "run.json", run / "report/report.html"):
        path.write_text(path.read_text().replace("[secret]", HUSH))
    assert sorted(holding(run, HUSH)) == ["report.html", "run.json"]
    avgrid.make_report(run, quiet=True)
    assert holding(run, HUSH) == ["run.json"]
    avgrid.run(toy_study(study.parent, 2, 1, name="another"), run, quiet=True)
    assert not holding(run, HUSH)


@pytest.mark.parametrize("kind", ["openai", "gemini"])
def test_a_services_error_that_was_stored_as_an_answer_is_asked_again(tmp_path, server_without_ray, kind):
    server = server_without_ray
    study, run = toy_study(tmp_path, 4, 1, models={"m": getattr(server, kind)()}), tmp_path / "run"
    (block,) = RunFolder.create(str(run), prepare(str(study))).blocks("m")
    ends = [("empty", None), ("ok", "insufficient_system_resource"), ("empty", "stop"), ("refused", None)]
    keys = block.table["key"].to_pylist()
    old = [
        Stored(k, status, "", None, 1, finish_reason=end) for k, (status, end) in zip(keys, ends, strict=True)
    ]
    Store(str(run)).commit(block.table["partition"][0].as_py(), old)
    assert (avgrid.status(run).done, avgrid.status(run).failed) == (2, 2)
    found = avgrid.run(study, run, quiet=True).answers
    assert (found.asked, found.reused, len(server.paid)) == (2, 2, 2)
    assert [{c["key"]: c["status"] for c in cells(run)}[key] for key in keys] == [
        "ok",
        "ok",
        "empty",
        "refused",
    ]


def test_the_spelling_list_and_the_embeddings_are_pinned_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_commit", lambda *_: pytest.fail("the hub was asked for its latest"))
    monkeypatch.setattr(
        "avgrid.tasks.transcribe.scorer.Embedder", lambda: lambda texts: np.ones((len(texts), 1))
    )
    normalisers._english.cache_clear()
    analyzed(tmp_path, speakers({"a": 0.1}, size=2), normaliser="english", metrics=["semantic_similarity"])
    provenance = (tmp_path / "out/tables/provenance.md").read_text()
    assert normalisers.SPELLINGS_COMMIT in provenance and embeddings.COMMIT in provenance


def test_a_label_cannot_turn_the_pages_text_round(tmp_path):
    analyzed(tmp_path, speakers({"a\u202e": 0.1, "b": 0.4}, size=5, clips=1))
    page = (tmp_path / "out/report.html").read_text()
    assert "\u202e" not in page.partition('<script id="examples"')[0]
