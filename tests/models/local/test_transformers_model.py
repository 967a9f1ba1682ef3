"""`type: transformers`, on real models."""

import jiwer
import numpy as np
import pytest
from PIL import Image

import avgrid
from avgrid.models.local.transformers_model import HubModel
from support.real import common_voice_clips
from support.studies import cells, toy_study, write_study, write_table

SMOLVLM = {
    "type": "transformers",
    "model": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    "processor": {"do_image_splitting": False},
    "max_tokens": 24,
}
WAV2VEC2 = {"type": "transformers", "model": "facebook/wav2vec2-base-960h"}


def loaded(settings):
    model = HubModel.model_validate(settings)
    model.identify({})
    return model, model.load("cpu")


def test_a_ctc_recogniser_transcribes_real_speech(tmp_path, data, without_ray):
    clips = [clip for clip in common_voice_clips(data) if clip["accent"] == "United States English"][:2]
    write_table(tmp_path / "clips.csv", clips)
    avgrid.run(
        write_study(tmp_path, clips="clips.csv", models={"ctc": WAV2VEC2}), tmp_path / "run", quiet=True
    )
    said = {cell["clip_id"]: cell["answer"].lower() for cell in cells(tmp_path / "run")}
    assert (
        jiwer.cer([clip["text"].lower() for clip in clips], [said[clip["clip_id"]] for clip in clips]) < 0.3
    )


def test_a_text_model_answers_and_says_when_it_was_cut_off():
    model, answer = loaded({"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "max_tokens": 12})
    assert model.consumes() == {"text"}
    questions = ["What is the capital of France?", "Tell me a long story."]
    short, long = answer([avgrid.Request(text=text) for text in questions])
    assert (short.status, long.status) == ("ok", "truncated")
    assert "Paris" in short.text
    assert answer([avgrid.Request(text=questions[1])]) == [long]  # padding changes nothing


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "transformers", "model": "openai/whisper-tiny", "system": "Hi"}, "no use for `system`"),
        (WAV2VEC2 | {"max_tokens": 5}, "no use for `max_tokens`"),
        (WAV2VEC2 | {"language": "en"}, "cannot be told a language"),
        (SMOLVLM | {"language": "en"}, "no use for `language`"),
        (SMOLVLM | {"inputs": ["audio"]}, "no encoder for audio"),
        (SMOLVLM, "Make it the `second` of a cascade"),
    ],
)
def test_settings_that_a_model_cannot_honour_are_refused(tmp_path, settings, message):
    with pytest.raises(avgrid.InputError, match=message):
        avgrid.plan(toy_study(tmp_path, models={"m": settings}))


@pytest.mark.slow
def test_each_request_of_a_batch_is_answered_from_its_own_picture():
    _, answer = loaded(SMOLVLM)
    colours = ["red", "blue", "red"]
    requests = [
        avgrid.Request(
            text="What colour is this picture?",
            image=np.asarray(Image.new("RGB", (64, 64), colour)),
            picture_key=colour,
        )
        for colour in colours
    ]
    together = answer(requests)
    assert all(colour in reply.text.lower() for colour, reply in zip(colours, together, strict=True))
    assert answer(requests[1:2]) == together[1:2]
