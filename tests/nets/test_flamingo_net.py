import pytest
import torch
from numpy.testing import assert_allclose

from avgrid.nets import flamingo
from avgrid.nets.flamingo import Sizes, WhisperFlamingo
from avgrid.nets.mel import whisper_mel
from avgrid.nets.weights import CheckpointError
from support import weights

GOLDEN = weights.golden("whisper_flamingo_tiny")
MEL, CROPS, TOKENS = (torch.from_numpy(GOLDEN[name])[None] for name in ("mel", "roi", "tokens"))
VIDEO = "encoder.video_model."


def tiny_state():
    return weights.state("whisper_flamingo_tiny_keys")


@pytest.fixture(scope="module")
def net():
    return WhisperFlamingo.from_state(tiny_state())


def matches(found, name):
    assert_allclose(found[0], GOLDEN[name], atol=1e-4, rtol=0, err_msg=name)


def logits(net, video):
    return net.decoder.logits(net.decoder(TOKENS, net.hear(MEL), video))[..., ::25]


@pytest.mark.parametrize(("size", "sizes"), [("small", Sizes(768, 12)), ("medium", Sizes(1024, 24))])
def test_tensors_have_the_released_names_and_shapes(size, sizes):
    keys = weights.golden_json(f"keys_mwhisper_flamingo_{size}")
    released = {name.removeprefix("model."): shape for name, shape in keys.items()}
    with torch.device("meta"):
        ours = {name: list(value.shape) for name, value in WhisperFlamingo(sizes).state_dict().items()}
        loaded = WhisperFlamingo.from_state({name: torch.empty(shape) for name, shape in released.items()})
    unused = [name for name in released if name.startswith(flamingo.UNUSED)]
    assert len(unused) == 6
    assert ours == {name: shape for name, shape in released.items() if name not in unused}
    assert loaded.sizes == sizes


def test_the_audio_encoder_matches_the_original(net):
    matches([whisper_mel(GOLDEN["pcm"] / 32768)], "mel")
    matches(net.encoder.audio(MEL), "audio_features")


def test_the_lip_encoder_matches_the_original_at_every_stage(net):
    lips, seen = net.encoder.video_model, {}
    stages = {
        "resnet_out": lips.feature_extractor_video["resnet"],
        "fused": lips.post_extract_proj,
        "avhubert_out": lips,
    }
    hooks = [
        module.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
        for name, module in stages.items()
    ]
    matches(net.encoder.video(CROPS), "video_features")
    for name, hook in zip(stages, hooks, strict=True):
        hook.remove()
        matches(seen[name], name)


def test_the_decoder_matches_the_original(net):
    matches(net.decoder(TOKENS, net.hear(MEL), net.watch(CROPS)), "decoder_hidden")
    matches(logits(net, net.watch(CROPS)), "logits_av")
    matches(logits(net, None), "logits_gates_bypassed")
    zeros = [block.gated_x_attn.remember(torch.zeros(1, 13, 128)) for block in net.decoder.blocks]
    matches(logits(net, zeros), "logits_zero_video_features")


def test_the_tuned_network_matches_the_original():
    net = WhisperFlamingo.from_state(tiny_state()).tuned()
    assert not any("BatchNorm" in type(module).__name__ for module in net.modules())
    matches(net.encoder.video(CROPS), "video_features")


@pytest.mark.parametrize("frames", [1, 4, 5, 6, 9])
def test_a_still_is_encoded_as_if_every_frame_were_given(net, frames):
    stills = CROPS[0, :2, None]
    plain = net.encoder.video(stills.repeat(1, frames, 1, 1))
    torch.testing.assert_close(net.encoder.video(stills, frames), plain, atol=2e-5, rtol=0)


def test_an_english_checkpoint_with_its_deeper_video_keys_is_the_same_network():
    deeper = {name.replace(VIDEO, VIDEO + "w2v_model."): value for name, value in tiny_state().items()}
    net = WhisperFlamingo.from_state(deeper)
    matches(logits(net, net.watch(CROPS)), "logits_av")


def test_an_audio_only_checkpoint_is_the_network_without_its_gates():
    visual = ("video", "gate", ".ff")
    state = {name: value for name, value in tiny_state().items() if not any(part in name for part in visual)}
    matches(logits(WhisperFlamingo.from_state(state), None), "logits_gates_bypassed")


def test_a_lost_gate_is_refused_and_not_left_closed():
    state = {name: value for name, value in tiny_state().items() if name != "decoder.blocks.1.attn_gate"}
    with pytest.raises(CheckpointError, match=r"1 missing \(first: decoder.blocks.1.attn_gate"):
        WhisperFlamingo.from_state(state)


def test_audio_past_30_s_is_refused_and_not_cut(net):
    with pytest.raises(ValueError, match="at most 30 s"):
        net.hear(torch.zeros(1, 80, 3001))
