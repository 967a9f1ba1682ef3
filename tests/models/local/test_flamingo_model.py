from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from avgrid.errors import InputError
from avgrid.models.base import Request
from avgrid.models.local.flamingo import Flamingo
from avgrid.nets.flamingo import Sizes, WhisperFlamingo
from avgrid.stimuli.media import audio
from support import real, weights

TINY = "openai/whisper-tiny"
# From transformers' names to OpenAI's, in this order.
RENAMES = {
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_tokens": "token_embedding",
    "embed_positions.weight": "positional_embedding",
}


def flamingo(path, **settings):
    model = Flamingo(checkpoint=str(path), **settings)
    model.identify({})
    return model.load("cpu")


def save(state, path):
    torch.save({"state_dict": {f"model.{name}": value for name, value in state.items()}}, path)
    return path


def mouths(seed, frames):
    return np.random.default_rng(seed).integers(0, 256, (frames, 96, 96), dtype=np.uint8)


@pytest.fixture(scope="module")
def whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained(TINY).eval()


@pytest.fixture(scope="module")
def whisper_state(whisper):
    state = whisper.model.state_dict()
    for theirs, ours in RENAMES.items():
        state = {name.replace(theirs, ours): value for name, value in state.items()}
    return state


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    """The golden network, made to depend so much on the lips that every picture gets its own words."""
    state = weights.state("whisper_flamingo_tiny_keys") | {
        "encoder.video_projection_scalar": torch.tensor(30.0)
    }
    return save(state, tmp_path_factory.mktemp("flamingo") / "seeded.pt")


def test_with_whispers_weights_and_closed_gates_it_transcribes_as_transformers_does(
    data, whisper, whisper_state, tmp_path
):
    with torch.device("meta"):
        shapes = WhisperFlamingo(Sizes(384, 4, video_layers=1, video_mlp_width=64)).state_dict()
    added = {
        name: weights.tensor(name, tuple(value.shape)) * (not name.endswith("_gate"))
        for name, value in shapes.items()
        if name not in whisper_state
    }
    transcribe = flamingo(save(whisper_state | added, tmp_path / "closed.pt"))
    processor = transformers.WhisperProcessor.from_pretrained(TINY)
    for clip in real.common_voice_clips(data)[:2]:
        samples = audio.to_float(audio.decode(Path(clip["audio"]).read_bytes(), "clip"))
        features = processor(samples, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True)
        tokens = whisper.generate(**features, language="en", task="transcribe")
        expected = processor.decode(tokens[0], skip_special_tokens=True).strip()
        padded = {"audio": np.pad(samples, (0, 480_000 - len(samples))), "audio_key": clip["clip_id"]}
        answers = transcribe([Request(**padded, mouth=mouths(0, 3), picture_key="a"), Request(**padded)])
        assert len(expected.split()) >= 3
        assert [(answer.text, answer.status) for answer in answers] == [(expected, "ok")] * 2


@pytest.mark.parametrize("beam_size", [1, 2])
def test_a_mixed_batch_is_answered_as_each_cell_is_alone(seeded, beam_size):
    sounds = [np.random.default_rng(n).uniform(-1, 1, 4000).astype(np.float32) / 30**n for n in range(2)]
    pictures = {"a": mouths(1, 4), "b": mouths(2, 4) // 4, "c": mouths(3, 6), None: None}
    pictures["still"] = np.broadcast_to(mouths(4, 1) | 192, (6, 96, 96))
    requests = [
        Request(audio=sound, audio_key=str(n), mouth=picture, picture_key=key)
        for key, picture in pictures.items()
        for n, sound in enumerate(sounds)
    ]
    del requests[1]  # as in a resumed run, where a picture may lack only some of its sounds
    transcribe = flamingo(seeded, beam_size=beam_size, max_tokens=5)
    together = transcribe(requests)
    assert together == [transcribe([request])[0] for request in requests]
    assert len({answer.text for answer in together}) >= 5
    assert {answer.status for answer in together} == {"truncated"}


def test_a_checkpoint_without_a_video_encoder_needs_audio_only(whisper_state, tmp_path):
    path = save(whisper_state, tmp_path / "audio.pt")
    with pytest.raises(InputError, match="Set `audio_only: true`"):
        flamingo(path)
    (answer,) = flamingo(path, audio_only=True, max_tokens=2)([Request(audio=np.ones(4000), audio_key="k")])
    assert answer.text


def test_an_unknown_language_is_refused_while_planning(seeded):
    with pytest.raises(InputError, match="no language 'translate'"):
        Flamingo(checkpoint=str(seeded), language="translate").identify({})
