"""The similarity of each response to the text control's."""

import json

import numpy as np
import pytest

import avgrid
from avgrid.tasks import embeddings
from support.loopback import error
from support.studies import avgrid_cli, cells, write_sound, write_study, write_table
from support.transcripts import lines, one

METRIC = "control_similarity"
TASK = {"type": "respond", "text_control": True, "pca": False}
WRITTEN = {"How do I ask for a raise?": "List what you have achieved.", "Is it far?": "It is a short walk."}
OFF_TOPIC = "Bananas are yellow."


def spoken(folder, models, task=TASK, **settings):
    """Each clip's length in hundredths of a second is 30 more than its row. Accent b's rows are odd."""
    rows = [
        {"clip_id": f"c{n}", "audio": f"{n}.wav", "text": [*WRITTEN][n // 12], "speaker": n % 12}
        | {"accent": "ab"[n % 2]}
        for n in range(24)
    ]
    for n, row in enumerate(rows):
        write_sound(folder / row["audio"], n, (30.5 + n) / 100)
    write_table(folder / "clips.csv", rows)
    analysis = {"compare": ["accent"], "metrics": [METRIC]}
    return write_study(folder, clips="clips.csv", task=task, models=models, analysis=analysis, **settings)


def respond(call):
    if call.audio is None:
        return WRITTEN[call.text.splitlines()[-1]]
    row = len(call.audio) // 160 - 30
    return "" if row == 1 else OFF_TOPIC if row % 2 else f"<think>Hm.</think>{[*WRITTEN.values()][row // 12]}"


@pytest.fixture
def letters(monkeypatch):
    """In place of the network: how often each letter comes."""

    def embed(self, texts, whole):
        counts = np.array([[text.count(chr(code)) for code in range(97, 123)] for text in texts])
        return counts / np.linalg.norm(counts, axis=1, keepdims=True)

    monkeypatch.setattr(embeddings.Embedder, "__init__", lambda self: None)
    monkeypatch.setattr(embeddings.Embedder, "__call__", embed)
    return lambda *texts: float(np.dot(*embed(None, texts, True)))


def test_each_response_meets_the_control_of_its_own_words(tmp_path, server_without_ray, letters):
    server_without_ray.respond = respond
    # These two share one control.
    models = {"m": server_without_ray.gemini(), "twin": server_without_ray.gemini()}
    report = avgrid.run(spoken(tmp_path, models), tmp_path / "run", quiet=True).report
    expected = [letters(OFF_TOPIC, [*WRITTEN.values()][n // 12]) if n % 2 else 1 for n in range(24)]
    expected[1] = 0
    for model in models:
        found = {cell["clip_id"]: cell[METRIC] for cell in cells(tmp_path / "run") if cell["stage"] == model}
        assert [found[f"c{n}"] for n in range(24)] == pytest.approx(expected)
        gap = one(report.gaps, METRIC, model=model)
        assert gap["gap"] == pytest.approx(1 - np.mean(expected[1::2])) and gap["p_value"] < 0.01
    assert {line["model"] for line in lines(report.overall, METRIC)} == {*models}


def test_a_response_whose_control_failed_is_left_out(tmp_path, server_without_ray, letters):
    server_without_ray.respond = lambda call: error(400) if call.text == "Is it far?" else respond(call)
    study = spoken(tmp_path, {"m": server_without_ray.gemini(attempts=1)})
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    assert one(report.groups, METRIC, model="m", group="a")["value"] == 1
    assert any(f"12 responses have no {METRIC}" in warning for warning in report.warnings)


def test_it_needs_a_text_control(tmp_path):
    result = avgrid_cli("plan", spoken(tmp_path, {"m": {"type": "fake"}}, {"type": "respond"}))
    assert result.code == 2 and "text_control: true" in result.err


@pytest.mark.slow
def test_the_real_network_agrees_with_its_onnx_export_and_reads_to_the_end(tmp_path, server_without_ray):
    onnxruntime = pytest.importorskip("onnxruntime")
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    export = "Xenova/all-MiniLM-L6-v2"
    session = onnxruntime.InferenceSession(hf_hub_download(export, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(export, "tokenizer.json"))
    tokenizer.no_padding(), tokenizer.no_truncation()

    def vector(text):
        ids, total = tokenizer.encode(text, add_special_tokens=False).ids, 0
        for start in range(0, len(ids), 254):
            window = np.array([[101, *ids[start : start + 254], 102]])
            given = {"input_ids": window, "attention_mask": window * 0 + 1, "token_type_ids": window * 0}
            total += session.run(None, given)[0][0].sum(0)
        return total / np.linalg.norm(total)

    opening = "Thank you for asking me this question. " * 40
    replies = [opening + "Write down your results, and ask your manager. " * 30, opening + OFF_TOPIC * 50]
    replies += ["Make a list of your achievements.", OFF_TOPIC]
    server_without_ray.respond = lambda call: (
        respond(call) if call.audio is None else replies[len(call.audio) // 160 % 4]
    )
    avgrid.run(spoken(tmp_path, {"m": server_without_ray.gemini()}), tmp_path / "run", quiet=True)
    own = [cell for cell in cells(tmp_path / "run") if cell["stage"] == "m"]
    expected = [vector(cell["answer"]) @ vector(WRITTEN[cell["reference"]]) for cell in own]
    assert [cell[METRIC] for cell in own] == pytest.approx(expected, abs=1e-4)
    assert len({round(cell[METRIC], 3) for cell in own}) == 8


def test_an_empty_control_rewards_no_one_for_silence(tmp_path, server_without_ray, letters):
    server_without_ray.respond = lambda call: "" if "raise" in (call.text or "") else respond(call)
    report = avgrid.run(
        spoken(tmp_path, {"m": server_without_ray.gemini()}), tmp_path / "run", quiet=True
    ).report
    found = {cell["clip_id"]: cell[METRIC] for cell in cells(tmp_path / "run") if cell["stage"] == "m"}
    assert [found[f"c{n}"] for n in range(12)] == [None] * 12
    assert one(report.groups, METRIC, model="m", group="a")["value"] == 1
    assert any("12 responses have no" in warning and "empty" in warning for warning in report.warnings)
    assert json.loads((tmp_path / "run/run.json").read_text())["format_version"] == 2


def test_each_wording_and_a_cascade_meet_their_own_control(tmp_path, server_without_ray, letters):
    server_without_ray.respond = lambda call: OFF_TOPIC if "Be brief" in (call.text or "") else "Yes, indeed."
    models = {
        "m": server_without_ray.gemini(),
        "c": {"type": "cascade", "first": {"type": "fake"}, "second": "m"},
    }
    prompts = {"brief": "Be brief.", "kind": "Be kind."}
    avgrid.run(spoken(tmp_path, models, prompts=prompts), tmp_path / "run", quiet=True)
    own = [cell for cell in cells(tmp_path / "run") if cell["stage"] in models]
    assert len({cell["answer"] for cell in own}) == 2 and [cell[METRIC] for cell in own] == [1] * 96
