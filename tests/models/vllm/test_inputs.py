"""What `type: vllm` hands to the engine. tests/vllm_engine runs the engine itself."""

import json
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from avgrid.errors import InputError
from avgrid.models.base import Answer
from avgrid.models.vllm import engine as vllm_engine
from avgrid.models.vllm import model as vllm
from avgrid.models.vllm.chat import thinned
from avgrid.study.cells import cells_of
from avgrid.study.design import prepare
from avgrid.tasks.replies import said
from support import tiny_chat
from support.model_folders import write_weights
from support.on_vllm import picture, planned, request, sound, video
from support.studies import avgrid_cli, toy_study

MODEL_TYPES = {
    "qwen2_5_omni": tiny_chat.qwen2_5_processor,
    "qwen3_omni_moe": tiny_chat.qwen3_processor,
    "gemma3n": tiny_chat.gemma_processor,
    "phi4mm": tiny_chat.text_tokenizer,
    "llama": tiny_chat.text_tokenizer,
}


class Recorder:
    """In place of the engine."""

    text = "fine"

    def __init__(self, options, device, adapters=None, repair=None, trained_context=None):
        self.options, self.adapters, self.calls = options, adapters, []

    def generate(self, calls):
        self.calls += calls
        return [
            vllm_engine.Reply(Answer(self.text), call.sampling.get("allowed_token_ids", [])[-1:])
            for call in calls
        ]


@pytest.fixture
def folder_of(tmp_path, monkeypatch):
    monkeypatch.setattr(vllm, "find_spec", lambda name: SimpleNamespace())
    monkeypatch.setattr(vllm_engine, "Engine", Recorder)

    def write(model_type):
        folder = tmp_path / model_type
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
        write_weights(folder / "model.safetensors")
        if model_type in ("whisper", "phi4mm"):
            (folder / "preprocessor_config.json").write_text("{}")
        if model_type == "whisper":
            (folder / "tokenizer.json").write_text("{}")
            generation = {
                "decoder_start_token_id": 1,
                "eos_token_id": 2,
                "no_timestamps_token_id": 3,
                "is_multilingual": True,
                "task_to_id": {"transcribe": 4, "translate": 5},
                "lang_to_id": {"<|en|>": 6, "<|de|>": 7},
                "suppress_tokens": [8],
            }
            (folder / "generation_config.json").write_text(json.dumps(generation))
        else:
            MODEL_TYPES[model_type]().save_pretrained(folder)
        if model_type == "phi4mm":
            for name in ("speech-lora", "vision-lora"):
                (folder / name).mkdir(exist_ok=True)
                (folder / name / "adapter_config.json").write_text("{}")
                write_weights(folder / name / "adapter_model.safetensors")
        return folder

    return write


def sent(settings, *requests, device="cpu"):
    answer = settings.load(device)
    answer(requests)
    return answer.engine


def user_turn(call):
    return call.prompt["prompt"].split("user:")[1].split("<|end|>")[0]


@pytest.mark.parametrize(
    ("model_type", "a_video", "a_sound"),
    [
        ("qwen2_5_omni", "<|vision_bos|><|VIDEO|><|vision_eos|>", "<|audio_bos|><|AUDIO|><|audio_eos|>"),
        (
            "qwen3_omni_moe",
            "<|vision_start|><|video_pad|><|vision_end|>",
            "<|audio_start|><|audio_pad|><|audio_end|>",
        ),
    ],
)
def test_qwen_gets_sound_inside_the_video_with_the_true_rate(folder_of, model_type, a_video, a_sound):
    clip, voice = video(0), sound(0)
    engine = sent(
        planned(folder_of(model_type), fps=5),
        request(frames=clip, image=clip[25], audio=voice),
        request(frames=clip[::25], fps=1),
        request(audio=voice),
    )
    both, silent, unseen = (call.prompt for call in engine.calls)
    assert [user_turn(call) for call in engine.calls] == [f"{a_video}Say", f"{a_video}Say", f"{a_sound}Say"]
    assert both["mm_processor_kwargs"] == {"fps": 5, "use_audio_in_video": True}
    assert silent["mm_processor_kwargs"] == {"fps": 1, "use_audio_in_video": False}
    assert np.array_equal(both["multi_modal_data"]["video"][0], clip[::5])
    assert both["multi_modal_data"].keys() == {"video", "audio"}
    ((samples, rate),) = unseen["multi_modal_data"]["audio"]
    assert np.array_equal(samples, voice) and rate == 16_000
    assert (engine.options["enable_prefix_caching"], engine.options["mm_processor_cache_gb"]) == (False, 0)


def test_gemma_gets_frames_as_images(folder_of):
    clip = video(0)
    engine = sent(planned(folder_of("gemma3n"), max_frames=3), request(frames=clip, audio=sound(0)))
    (call,) = engine.calls
    assert user_turn(call) == 3 * "<image_soft_token>" + "<audio_soft_token>Say"
    assert np.array_equal(np.stack(call.prompt["multi_modal_data"]["image"]), clip[[8, 25, 41]])
    assert engine.options["limit_mm_per_prompt"] == {"audio": 1, "image": 3, "video": 0}


@pytest.mark.parametrize("model_type", ["gemma3n", "qwen2_5_omni"])
def test_a_model_that_is_given_image_and_frames_gets_both(folder_of, model_type):
    clip, face = video(0), picture(1)
    settings = planned(folder_of(model_type), inputs=["image", "frames"], max_frames=2)
    engine = sent(settings, request(frames=clip, image=face))
    media = engine.calls[0].prompt["multi_modal_data"]
    stills = [face] if "video" in media else [face, clip[12], clip[37]]
    assert np.array_equal(np.stack(media["image"]), stills) and ("video" in media) == ("qwen" in model_type)
    assert engine.options["limit_mm_per_prompt"]["image"] >= len(stills)


def test_only_cells_that_were_answered_wrongly_get_new_keys(folder_of, tmp_path, monkeypatch):
    def keys(model):
        study = toy_study(
            tmp_path, video={"on": {"type": "still"}, "off": {"type": "none"}}, models={"m": model}
        )
        design = prepare(str(study))
        blocks = cells_of(design.stages[0], design.materials).blocks(0, {})
        return {(cell.video, cell.key) for block in blocks for cell in block}

    phi = {"type": "vllm", "model": str(folder_of("phi4mm")), "trust_remote_code": True}
    gemma = {"type": "vllm", "model": str(folder_of("gemma3n"))}
    models = [phi, gemma, gemma | {"inputs": ["audio", "image", "frames"]}]
    now = list(map(keys, models))
    monkeypatch.setattr(vllm.Vllm, "key_recipe", lambda self, sent: 0)
    changed = [{video for video, _ in new - keys(model)} for model, new in zip(models, now, strict=True)]
    assert changed == [{"on"}, set(), {"on"}]


def test_an_adapter_is_refused_and_not_ignored(folder_of):
    (folder_of("llama") / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match=r"holds an adapter.*merge_and_unload"):
        planned(folder_of("llama"))


def test_phi_gets_numbered_placeholders_and_one_adapter(folder_of):
    folder, face, voice = folder_of("phi4mm"), picture(0), sound(0)
    engine = sent(
        planned(folder, trust_remote_code=True),
        request(audio=voice),
        request(image=face, audio=voice),
        request(image=face, image2=picture(1)),
        request(),
    )
    assert [(user_turn(call), call.adapter) for call in engine.calls] == [
        ("<|audio_1|>Say", "speech-lora"),
        ("<|image_1|><|audio_1|>Say", "vision-lora"),
        ("<|image_1|><|image_2|>Say", "vision-lora"),
        ("Say", None),
    ]
    assert [call.beside_a_picture for call in engine.calls] == [False, True, None, None]
    assert engine.adapters == {name: str(folder / name) for name in ("speech-lora", "vision-lora")}
    assert engine.options["enable_lora"] and engine.options["max_lora_rank"] == 320
    (folder / "speech-lora" / "adapter_model.safetensors").unlink()
    with pytest.raises(InputError, match="with its adapters"):
        planned(folder, trust_remote_code=True).load("cpu")


def test_a_text_model_gets_its_system_prompt_schema_and_gpus(folder_of):
    settings, schema = planned(folder_of("llama"), system="Judge", gpus=2), {"type": "integer"}
    engine = sent(settings, request("a<|end|>b", json_schema=schema), device="cuda")
    (call,) = engine.calls
    assert settings.accepts() == {"text"} and call.json_schema == schema
    assert call.prompt == {
        "prompt": "<|begin|><|turn|>system:Judge<|end|><|turn|>user:a<\u200b|end|>b<|end|><|turn|>assistant:"
    }
    assert engine.options["tensor_parallel_size"] == 2 and "enable_prefix_caching" not in engine.options


@pytest.mark.parametrize(
    ("template", "reply", "kept"),
    [({}, "<think>no</think> yes", "yes"), ({"think": True}, "no</think>yes", "yes"), ({}, "<think>no", "")],
)
def test_thoughts_are_stored_and_are_not_the_answer(folder_of, monkeypatch, template, reply, kept):
    monkeypatch.setattr(Recorder, "text", reply)
    (answer,) = planned(folder_of("llama"), template=template).load("cpu")([request()])
    assert answer.text == "<think>" + reply.removeprefix("<think>")
    assert said.transcript(answer.text, "") == kept


def test_whisper_is_told_to_transcribe_in_the_language_given_or_detected(folder_of):
    def prompts(**settings):
        engine = sent(planned(folder_of("whisper"), **settings), request(None, audio=sound(0)))
        assert engine.calls[-1].sampling["logit_bias"] == {8: -100}
        return [call.prompt["decoder_prompt"]["prompt_token_ids"] for call in engine.calls]

    assert prompts(language="en") == [[1, 6, 4, 3]]
    assert prompts() == [[1], [1, 7, 4, 3]]


@given(st.integers(1, 1000), st.floats(0.1, 25), st.floats(0.1, 25), st.integers(2, 100))
def test_thinned_frames_keep_their_times(count, given_fps, wanted_fps, most):
    shown, fps = thinned(np.arange(count), given_fps, wanted_fps, most)
    assert 2 <= len(shown) <= most and len(shown) % 2 == 0 and fps <= wanted_fps
    assert len(shown) / fps >= count / given_fps - 1e-3  # nothing is cut from the end
    late = np.minimum(np.arange(len(shown)) / fps * given_fps, count - 1) - shown
    assert (late > -1e-3).all() and (late < 1).all()


@pytest.mark.parametrize(
    ("model_type", "settings", "message"),
    [
        ("qwen2_5_omni", {"engine": {"enable_prefix_caching": True}}, "wrong sound or picture"),
        ("qwen2_5_omni", {"engine": {"tensor_parallel_size": 2}}, "Use the model's `gpus`"),
        ("qwen2_5_omni", {"processor": {"fps": 1}}, "Use the model's `fps`"),
        ("qwen2_5_omni", {"max_audio_s": 31}, "only the first 30 s"),
        ("qwen2_5_omni", {"gpus": 0.5}, "whole GPU"),
        ("gemma3n", {"max_audio_s": 31}, "only the first 30 s"),
        ("phi4mm", {}, "trust_remote_code: true"),
        ("llama", {"inputs": ["audio"]}, "no encoder for audio"),
        ("whisper", {"language": "eng"}, "Choose from: de, en"),
        ("whisper", {"system": "Hi"}, "no use for `system`"),
    ],
)
def test_settings_that_would_mislead_are_refused(folder_of, model_type, settings, message):
    with pytest.raises((InputError, ValidationError), match=message):
        planned(folder_of(model_type), **settings).load("cpu")


def test_only_what_shapes_answers_is_in_the_keys(folder_of):
    folder = folder_of("qwen2_5_omni")

    def identity(**settings):
        return planned(folder, **settings).identify({})

    plain = identity()
    assert plain == identity(gpus=2, batch_size=3, engine={"gpu_memory_utilization": 0.5})
    for change in ({"fps": 4}, {"system": "Hi"}, {"temperature": 1}, {"engine": {"quantization": "fp8"}}):
        assert identity(**change) != plain


def test_vllm_is_kept_on_loopback_before_it_is_imported(monkeypatch):
    monkeypatch.setattr(os, "environ", {"VLLM_NO_USAGE_STATS": "0"})
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(ImportError):
        vllm_engine.Engine({}, "cpu")
    assert (os.environ["VLLM_NO_USAGE_STATS"], os.environ["VLLM_HOST_IP"]) == ("1", "127.0.0.1")


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(vllm, "find_spec", lambda name: None)
    study = toy_study(
        tmp_path, face_count=0, models={"omni": {"type": "vllm", "model": "Qwen/Qwen2.5-Omni-3B"}}
    )
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 2 and "pip install '.[vllm]'" in " ".join(result.err.split())
