"""Voxtral under `type: transformers`. It needs mistral-common, which only vLLM's environment has."""

import numpy as np
import pytest

import avgrid
from avgrid.models.local.transformers_model import HubModel

pytestmark = [pytest.mark.vllm, pytest.mark.slow]
CLIPS = [np.random.default_rng(n).uniform(-0.3, 0.3, n).astype("f4") for n in (16_000, 50_001)]


def answers(folder, **settings):
    model = HubModel(model=str(folder), **settings)
    model.identify({})
    return model.load("cpu")([avgrid.Request(audio=clip) for clip in CLIPS])


def said(processor, net, inputs, **limit):
    reply = net.generate(**inputs, do_sample=False, **limit)[:, inputs.input_ids.shape[1] :]
    return processor.batch_decode(reply, skip_special_tokens=True)[0].strip()


def test_voxtral_gets_its_own_request(tmp_path):
    from support import tiny_recognisers

    processor, net = tiny_recognisers.build("voxtral", tmp_path)
    asked = {"language": "de", "model_id": "any", "sampling_rate": 16_000, "format": ["WAV"]}
    expected = [
        said(processor, net, processor.apply_transcription_request([clip], **asked), max_new_tokens=12)
        for clip in CLIPS
    ]
    assert [answer.text for answer in answers(tmp_path, language="de", max_tokens=12)] == expected
    assert expected[0] != expected[1]
    with pytest.raises(avgrid.InputError, match="Check `language`"):
        answers(tmp_path, language="xx")


def test_voxtral_realtime_writes_until_the_sound_ends(tmp_path):
    from support import tiny_recognisers

    processor, net = tiny_recognisers.build("voxtral_realtime", tmp_path)
    expected = [said(processor, net, processor(clip, return_tensors="pt")) for clip in CLIPS]
    assert answers(tmp_path) == [avgrid.Answer(text) for text in expected] and all(expected)
    assert [answer.status for answer in answers(tmp_path, max_tokens=5)] == ["truncated"] * 2
