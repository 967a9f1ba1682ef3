"""Tiny models of each family on the real engine, against fresh engines and against transformers."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support import tiny_chat
from support.on_vllm import picture, planned, request, sound, video

pytestmark = pytest.mark.vllm
QWEN3, GEMMA = (pytest.param(name, marks=pytest.mark.slow) for name in ("qwen3_omni", "gemma3n"))

FPS = {"qwen2_5_omni": 5, "qwen3_omni": 2}  # not the rates that they assume
SAME = 1e-3  # in a log-probability
SMALL = {"shortest_edge": 64 * 64, "longest_edge": 64 * 64}


@pytest.fixture(scope="module")
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    processor, net = getattr(tiny_chat, request.param)(folder)
    qwen = request.param.startswith("qwen")
    small = {"min_pixels": 64 * 64, "max_pixels": 64 * 64}
    options = {"fps": FPS[request.param], "processor": small} if qwen else {"max_frames": 2}
    settings = planned(folder, max_tokens=1, system="Be brief", **options)
    chat = settings.load("cpu")
    with closing(chat.engine):
        yield SimpleNamespace(chat=chat, settings=settings, processor=processor, net=net, qwen=qwen)


def logprobs(output):
    return {token: entry.logprob for token, entry in output.outputs[0].logprobs[0].items()}


def distance(output, other):
    first, second = logprobs(output), logprobs(other)
    return max(abs(first[token] - second[token]) for token in first.keys() & second.keys())


def by_transformers(model, images=(), frames=None, audio=None):
    """The prompt's tokens and the next token's log-probabilities, without vLLM or avgrid."""
    parts = [{"type": "image"} for _ in images]
    media, woven = {"images": list(images) or None, "audio": None if audio is None else [audio]}, {}
    if frames is not None:
        parts.append({"type": "video"})
        woven = {"use_audio_in_video": audio is not None}
        media |= {
            "videos": [frames],
            "videos_kwargs": {"fps": model.settings.fps, "size": dict(SMALL)},
            **woven,
        }
        if audio is not None:
            media["audio_from_video_indices"] = [0]
    elif audio is not None:
        parts.append({"type": "audio"})
    if model.qwen:
        media["images_kwargs"] = {"size": dict(SMALL)}
    turns = [
        {"role": "system", "content": [{"type": "text", "text": "Be brief"}]},
        {"role": "user", "content": [*parts, {"type": "text", "text": "Say"}]},
    ]
    text = model.processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    inputs = model.processor(text=text, add_special_tokens=False, return_tensors="pt", **media)
    with torch.no_grad():
        logits = model.net(**inputs, **woven).logits
    return inputs["input_ids"][0].tolist(), logits[0, -1].log_softmax(-1)


@pytest.mark.parametrize("model", ["qwen2_5_omni", QWEN3, GEMMA], indirect=True)
def test_each_kind_of_input_gives_what_transformers_gives(model, outputs):
    voice, face, other, clip = sound(0, 4), picture(1), picture(2), video(3, 4)
    sampled = clip[np.arange(0, 100, 25 / model.settings.fps).astype(int)]
    shown = {"frames": sampled} if model.qwen else {"images": [clip[25], clip[75]]}
    cases = {
        "text": (request(), {}),
        "sound": (request(audio=voice), {"audio": voice}),
        "still with sound": (request(image=face, audio=voice), {"images": [face], "audio": voice}),
        "pair": (request(image=face, image2=other), {"images": [face, other]}),
        "silent video": (request(frames=clip), shown),
        "video with sound": (request(frames=clip, image=clip[50], audio=voice), shown | {"audio": voice}),
    }
    answers = model.chat([asked for asked, _ in cases.values()])
    assert [answer.error for answer in answers] == [None] * len(cases)
    errors = {}
    for (name, (_, media)), output in zip(cases.items(), outputs, strict=True):
        tokens, expected = by_transformers(model, **media)
        assert output.prompt_token_ids == tokens, name
        errors[name] = max(abs(value - expected[token].item()) for token, value in logprobs(output).items())
    assert errors == pytest.approx(dict.fromkeys(cases, 0), abs=SAME)


@pytest.mark.parametrize("model", [QWEN3], indirect=True)
def test_qwen3_hears_past_its_feature_extractors_30_s(model):
    shorter, longer = model.chat([request(audio=sound(0, seconds)) for seconds in (30, 34)])
    assert longer.input_tokens - shorter.input_tokens == 4 * 13


def pairings():
    """Each is longer than a block of the prefix cache."""
    return [
        request(frames=video(0, 6), audio=sound(0, 6)),
        request(frames=video(0, 6), audio=sound(1, 6)),  # as long as the first, so their tokens are equal
        request(frames=video(1, 6), audio=sound(0, 6)),
        request(frames=video(0, 6), audio=sound(0, 5)),
    ]


@pytest.mark.parametrize("model", ["qwen2_5_omni", QWEN3], indirect=True)
def test_each_pairing_of_video_and_sound_gives_what_a_fresh_engine_gives(model, outputs):
    for pairing in pairings():
        model.chat.engine.close()
        model.chat([pairing])
    fresh = outputs.copy()
    assert min(distance(fresh[0], other) for other in fresh[1:]) > 10 * SAME
    outputs.clear()
    for pairing in pairings():
        model.chat([pairing])
    model.chat(pairings())
    assert [distance(a, b) for a, b in zip(outputs, 2 * fresh, strict=True)] == pytest.approx(
        np.zeros(8), abs=SAME
    )
    assert {output.num_cached_tokens for output in outputs} == {0}


@pytest.mark.parametrize("model", ["qwen2_5_omni"], indirect=True)
def test_with_its_prefix_cache_vllm_answers_for_the_wrong_soundtrack(model, outputs, monkeypatch):
    """Why the caches are off, and proof that the test above can fail."""
    model.chat(pairings()[:2])
    monkeypatch.setitem(model.settings.engine, "enable_prefix_caching", True)  # a study may not
    cached = model.settings.load("cpu")
    with closing(cached.engine):
        for pairing in pairings()[:2]:
            cached([pairing])
    first, second, cached_first, cached_second = outputs
    assert distance(first, cached_first) < SAME
    assert cached_second.num_cached_tokens > 0 and distance(second, cached_second) > 10 * SAME
