"""Agreement with what Google and OpenAI say of their models, and the settings' share of the keys."""

from pathlib import Path

import pytest

from avgrid.models.services.client import Size
from avgrid.models.services.gemini import Gemini
from avgrid.study.design import prepare
from avgrid.study.load import load_study
from support.studies import toy_study
from support.wire import ask, identified, key

JOBS = Path(__file__).parents[3] / "jobs"
OBJECT = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}}
REORDERED = {"type": "object", "properties": dict(reversed(OBJECT["properties"].items()))}


@pytest.mark.parametrize(
    ("name", "sound", "picture"),
    [
        ("gemini-3.8-flash", 250, 1120),
        ("models/gemini-2.5-flash", 250, 1120),
        ("gemini-2.5-flash-lite", 320, 258),
    ],
)
def test_tokens_are_estimated_for_the_model_that_answers(name, sound, picture):
    model = Gemini(model=name)
    assert model.estimate(Size(audio_s=10)).input_tokens == sound
    assert model.estimate(Size(pictures=1)).input_tokens == picture


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"thinking_level": "minimal"}, "Its lowest is `low`"),
        ({"fps": 10, "media_processing": "agentic"}, "only with `media_processing: static`"),
    ],
)
def test_what_gemini_would_refuse_or_ignore_is_refused_first(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        Gemini(model="gemini-3.8-flash", **settings)


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"type": "gemini", "model": "gemini-3.5-flash"}, "retired"),
        ({"type": "gemini", "model": "gemini-3.7-flash"}, "retired"),
        ({"type": "gemini", "model": "gemini-3.5-flash-lite"}, None),
        ({"type": "openai", "model": "whisper-1"}, "2027-02-26"),
        ({"type": "openai", "model": "gpt-4o-mini-tts"}, "2027-01-06"),
        ({"type": "openai", "model": "whisper-1", "base_url": "http://127.0.0.1:1/v1"}, None),
    ],
)
def test_models_that_are_going_are_pointed_out(settings, note, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    notes = identified(settings)[0].notes(set(), False)
    assert note in notes[0] if note else not notes


def test_no_job_names_a_retired_gemini():
    studies = [load_study(str(path)) for path in JOBS.glob("**/*.yaml") if "models:" in path.read_text()]
    models = [model for study in studies for model in study.models.values() if isinstance(model, Gemini)]
    assert len(models) == 8
    for model in models:
        model.identify({})
        assert "retired" not in " ".join(model.notes(set(), False))


def test_a_model_that_cannot_see_is_sent_no_picture(lab):
    lab.server.models = ["gpt-audio-1.5"]
    assert lab.run(lab.server.openai(model="gpt-audio-1.5"), 2, 1).code == 0
    assert [[kind for kind, _ in call.media] for call in lab.server.calls] == [["audio/wav"]]


def test_gpt_transcribe_gets_its_language_as_a_list_and_under_a_new_key(server):
    server.models = ["gpt-transcribe"]
    settings = server.openai(model="gpt-transcribe", api="transcription", language="cy")
    assert ask(settings).text == "hello"
    assert server.calls[0].settings == {"response_format": "json", "languages[]": "cy"}
    assert identified(settings)[1]["languages"] == ["cy"]


def test_the_order_of_properties_is_in_the_key_unless_it_is_sorted(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    model = {"type": "openai", "model": "x", "json_schema": OBJECT, "answer_field": "a"}
    assert prepare(str(toy_study(tmp_path, models={"m": model}))).stages[0].key[:16] == "44fa537c1b9928d9"

    def nested(inner):
        return {"properties": {"properties": {"type": "array", "items": inner}}}

    assert key(json_schema=OBJECT, answer_field="a") != key(json_schema=REORDERED, answer_field="a")
    assert key(json_schema=nested(OBJECT)) != key(json_schema=nested(REORDERED))
    assert key(extra_body={"guided_json": OBJECT}) != key(extra_body={"guided_json": REORDERED})
    keywords_swapped = dict(reversed(REORDERED.items()))
    assert key(extra_body={"guided_json": keywords_swapped}) == key(extra_body={"guided_json": REORDERED})
