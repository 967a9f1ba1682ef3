"""Whole studies on a tiny Qwen2.5-Omni, from the files to the report."""

import json

import pytest

from support import tiny_chat
from support.on_vllm import ON_CPU
from support.studies import avgrid_cli, cells, toy_study, write_picture, write_sound, write_study, write_table

pytestmark = [pytest.mark.vllm, pytest.mark.slow]


@pytest.fixture
def omni(tmp_path):
    tiny_chat.qwen2_5_omni(tmp_path / "omni")
    small = {"min_pixels": 56 * 56, "max_pixels": 56 * 56}
    return {"type": "vllm", "model": "omni", "precision": "float32", "engine": ON_CPU, "processor": small}


def placeholders(outputs):
    return sorted([o.prompt.count(f"<|{kind}|>") for kind in ("AUDIO", "IMAGE", "VIDEO")] for o in outputs)


def test_a_grid_of_faces_and_clips(omni, outputs, tmp_path, without_ray):
    study = toy_study(
        tmp_path,
        face_count=2,
        clip_count=1,
        noise={"clean": None, "hiss": {"file": "noise.wav", "snr_db": 0}},
        video={"still": {"type": "still"}, "audio_only": {"type": "none"}},
        models={"omni": omni | {"max_tokens": 2}},
    )
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 0, result.err
    assert [cell["status"] for cell in cells(tmp_path / "run")] == ["truncated"] * 6
    assert len({round(output.outputs[0].cumulative_logprob, 4) for output in outputs}) == 6
    assert placeholders(outputs) == [[0, 0, 1]] * 4 + [[1, 0, 0]] * 2


@pytest.mark.parametrize("kind", ["pair with sound", "video"])
def test_samples_are_classified_within_the_schema(kind, omni, outputs, data, tmp_path, without_ray):
    write_picture(tmp_path / "red.png", 0, "red")
    write_picture(tmp_path / "blue.png", 1, "blue")
    write_sound(tmp_path / "hiss.wav", 0)
    media, expected = {
        "pair with sound": ({"image": "red.png", "image2": "blue.png", "audio": "hiss.wav"}, [1, 2, 0]),
        "video": ({"video": str(data("grid-videos/bbaf2n.mpg"))}, [0, 0, 1]),
    }[kind]
    write_table(tmp_path / "samples.csv", [{"sample_id": "one", "a": "x", **media}])
    task = {
        "type": "classify",
        "constrained": True,
        "fields": {"a": {"type": "choice", "labels": ["x", "y"]}},
    }
    study = write_study(tmp_path, samples="samples.csv", task=task, models={"omni": omni})
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 0, result.err
    (cell,) = cells(tmp_path / "run")
    assert cell["status"] == "ok" and json.loads(cell["answer"]) in ({"a": "x"}, {"a": "y"})
    assert placeholders(outputs) == [expected]
    tokenizer = tiny_chat.qwen2_5_processor().tokenizer
    assert tokenizer.audio_token_id in outputs[0].prompt_token_ids  # a video's own sound is heard too
