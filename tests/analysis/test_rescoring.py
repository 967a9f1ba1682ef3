"""Rescoring a recogniser's filtered alternatives with a language model."""

import json

import numpy as np
import pytest

import avgrid
from avgrid.analysis.sources import rescoring
from avgrid.models.local import language_model
from support.model_folders import hollow
from support.studies import avgrid_cli, cells, write_sound, write_study, write_table

GPT2 = "distilbert/distilgpt2"
# By the clip's length in seconds.
ALTERNATIVES = {
    "1": [
        ["Um, I want to by a car.", -0.30],
        ["I want to, uh, by a car.", -0.31],
        ["I want to buy a car.", -0.35],
    ],
    "2": [["Zebras uh quibble.", -0.1], ["Thank you very much.", -3.0]],
    "3": [["Um", -0.2]],
}


@pytest.fixture
def study(tmp_path):
    rows = [{"clip_id": f"c{n}", "audio": f"{n}.wav", "text": "I want to buy a car"} for n in ALTERNATIVES]
    for n, row in enumerate(rows, 1):
        write_sound(tmp_path / row["audio"], n, n)
    write_table(tmp_path / "clips.csv", rows)
    hollow(tmp_path / "lm", architectures=["GPT2LMHeadModel"])
    hollow(tmp_path / "bert", architectures=["BertForMaskedLM"])

    def write(recogniser=None, **settings):
        remedies = {
            "filtered": {"type": "filler_filter", "model": "m"},
            "rescored": {"type": "rescore", "model": "m", "language_model": "lm"} | settings,
        }
        models = {"m": recogniser or {"type": "detailed", "alternatives": ALTERNATIVES}}
        return write_study(tmp_path, clips="clips.csv", models=models, analysis={"remedies": remedies})

    return write


def transcripts(run, stage="rescored"):
    return [x["answer"] for x in sorted(cells(run), key=lambda x: x["clip_id"]) if x["stage"] == stage]


def test_the_weight_decides_and_changing_it_loads_no_model(study, tmp_path, without_ray, monkeypatch):
    loads, run = [], tmp_path / "run"

    def load(repository):
        loads.append(repository)
        return lambda texts: np.array([-3.0 if "buy" in text or "Thank" in text else -5.0 for text in texts])

    monkeypatch.setattr(rescoring, "LanguageModel", load)
    avgrid.run(study(), run, quiet=True)
    assert transcripts(run) == ["I want to buy a car.", "Zebras quibble.", ""]
    assert avgrid.run(study(weight=2), run, quiet=True).answers.asked == 0
    assert transcripts(run) == ["I want to buy a car.", "Thank you very much.", ""]
    avgrid.run(study(weight=0), run, quiet=True)
    assert transcripts(run) == transcripts(run, "filtered") and len(loads) == 1
    hollow(tmp_path / "lm", 1, architectures=["GPT2LMHeadModel"])
    avgrid.run(study(), run, quiet=True)
    assert len(loads) == 2


WHISPER = {"type": "whisper", "model": "openai/whisper-tiny", "alternatives": True}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"recogniser": {"type": "fake"}}, "nothing to choose from"),
        ({"recogniser": WHISPER}, "Add `beam_size: 5`"),
        ({"recogniser": WHISPER | {"beam_size": 2, "timestamps": True}}, "List it once for each"),
        ({"language_model": "bert"}, "Give a causal language model"),
        ({"language_model": "./nowhere"}, "is not a folder"),
        ({"model": "other"}, "no model is named 'other'"),
        ({"weight": -1}, "weight"),
    ],
)
def test_bad_input_is_refused_by_plan(study, settings, cause):
    result = avgrid_cli("plan", study(**settings))
    assert result.code == 2 and cause in result.err


@pytest.mark.slow
def test_gpt2_mends_a_homophone_and_scores_as_its_own_loss_does(study, tmp_path, without_ray):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    avgrid.run(study(language_model=GPT2), tmp_path / "run", quiet=True)
    assert transcripts(tmp_path / "run") == ["I want to buy a car.", "Zebras quibble.", ""]
    assert f"{GPT2}@main" in json.loads((tmp_path / "run/run.json").read_text())["pins"]

    texts = ["", "word " * 700, *(text for own in ALTERNATIVES.values() for text, _ in own)]
    net, tokenizer = AutoModelForCausalLM.from_pretrained(GPT2), AutoTokenizer.from_pretrained(GPT2)
    coded = (tokenizer(f"<|endoftext|>{text}<|endoftext|>", return_tensors="pt").input_ids for text in texts)
    with torch.no_grad():
        expected = [-float(net(tokens, labels=tokens).loss) for tokens in coded]
    found = language_model.LanguageModel(language_model.find(GPT2, None, {}))(texts)
    assert found == pytest.approx(expected, abs=1e-3)


def likes_loops_and_silence(texts):
    """As GPT-2 does. It dislikes a stop that stands alone."""
    once = {"Kate loves China.": -7, "Kate loves China tea.": -6, "Kate loves China tea .": -9}
    return np.array([once.get(text, -0.5) for text in texts])


@pytest.mark.parametrize(
    ("alternatives", "chosen"),
    [
        (["Kate loves China.", "Kate loves China. Kate loves China."], "Kate loves China."),
        (["Kate loves China.", "Kate loves loves loves China."], "Kate loves China."),
        (["Kate loves China.", "", "Um.", "..."], "Kate loves China."),
        (["", "Thank you."], ""),
        (["Kate loves China.", "Kate loves China tea um."], "Kate loves China tea ."),
    ],
)
def test_no_beam_gains_by_looping_or_saying_nothing(
    study, tmp_path, without_ray, monkeypatch, alternatives, chosen
):
    monkeypatch.setattr(rescoring, "LanguageModel", lambda _: likes_loops_and_silence)
    own = [[text, -0.3 - 0.01 * place] for place, text in enumerate(alternatives)]
    model = {"type": "detailed", "alternatives": ALTERNATIVES | {"1": own}}
    avgrid.run(study(model), tmp_path / "run", quiet=True)
    assert transcripts(tmp_path / "run")[0] == chosen
    assert json.loads((tmp_path / "run/run.json").read_text())["format_version"] == 2


def test_a_whole_beam_in_place_of_one_cut_off_is_no_runaway(study, tmp_path, without_ray, monkeypatch):
    monkeypatch.setattr(rescoring, "LanguageModel", lambda _: likes_loops_and_silence)
    own = [["Kate loves China. " * 9, -0.3], ["Kate loves China tea.", -0.31]]
    model = {"type": "detailed", "alternatives": ALTERNATIVES | {"1": own}, "status": "truncated"}
    avgrid.run(study(model), tmp_path / "run", quiet=True)
    found = {
        x["stage"]: (x["status"], x["oddities"]) for x in cells(tmp_path / "run") if x["clip_id"] == "c1"
    }
    assert found["m"] == ("truncated", "runaway") and found["rescored"] == ("ok", None)
