import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from avgrid.nets import mel
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.stimuli.face import lipsync
from support import weights

GOLDEN = weights.golden("wav2lip")
IMAGE = np.ascontiguousarray(GOLDEN["image_bgr"][..., ::-1])
BOX = tuple(GOLDEN["box_y1y2x1x2"][[2, 0, 3, 1]].tolist())


def seeded():
    return Wav2Lip.from_state(weights.state("keys_wav2lip"))


def test_the_weight_recipe_gives_its_check_values():
    state = weights.state("keys_wav2lip")
    assert_allclose(
        state["output_block.1.weight"].flatten()[:3], [0.0718984, -0.2672277, 0.1582236], atol=1e-7
    )
    variance = state["audio_encoder.0.conv_block.1.running_var"]
    assert_allclose(variance[:3], [1.0221171, 1.4311028, 1.3628324], atol=1e-7)


def test_tensors_have_the_released_names_and_shapes():
    with torch.device("meta"):
        shapes = {name: list(value.shape) for name, value in Wav2Lip().state_dict().items()}
    assert shapes == weights.golden_json("keys_wav2lip")


def test_mel_matches_the_original():
    assert_allclose(mel.mel_filters(800, 55, 7600), GOLDEN["mel_basis"], atol=1e-7)
    assert_allclose(mel.wav2lip_mel(GOLDEN["pcm"] / 32768), GOLDEN["mel"], atol=1e-4, rtol=0)
    assert mel.wav2lip_frame_starts(len(GOLDEN["pcm"])) == GOLDEN["chunk_starts"].tolist()


@pytest.mark.parametrize(("samples", "frames"), [(3000, 2), (16_000, 22), (64_000, 97), (80_000, 122)])
def test_frame_counts_match_the_original(samples, frames):
    assert len(mel.wav2lip_frame_starts(samples)) == frames


def test_a_clip_shorter_than_one_window_is_refused():
    with pytest.raises(ValueError, match="at least 3,000 samples"):
        mel.wav2lip_frame_starts(2999)


def test_the_generator_matches_the_original():
    net, face = seeded(), lipsync.face_input(IMAGE, BOX)
    assert_allclose(face, GOLDEN["face_input"], atol=1e-6)
    starts = GOLDEN["chunk_starts"][GOLDEN["frame_index"]]
    audio = net.encode_audio(torch.from_numpy(np.stack([GOLDEN["mel"][None, :, s : s + 16] for s in starts])))
    features = net.encode_face(torch.from_numpy(face)[None])
    assert_allclose(audio.flatten(1), GOLDEN["audio_embedding"], atol=1e-4, rtol=0)
    assert_allclose(features[-1].flatten(), GOLDEN["face_bottleneck"], atol=1e-4, rtol=0)
    assert_allclose(net.decode(audio, features), GOLDEN["generator_output"], atol=1e-4, rtol=0)


def test_frames_match_the_original_from_samples_to_pixels():
    sync = lipsync.LipSync(seeded(), "cpu")
    clip = sync.encode_clip(GOLDEN["pcm"])
    assert len(clip) == 15
    (patches,) = sync.draw([sync.encode_face(IMAGE, BOX)], clip[GOLDEN["frame_index"]])
    frames = np.stack(list(lipsync.paste(IMAGE, BOX, patches)))
    assert np.abs(frames[..., ::-1].astype(int) - GOLDEN["frames_bgr"]).max() <= 1


def test_nan_is_not_drawn_as_black():
    state = weights.state("keys_wav2lip") | {"output_block.1.bias": torch.full((3,), torch.nan)}
    sync = lipsync.LipSync(Wav2Lip.from_state(state), "cpu")
    with pytest.raises(FloatingPointError):
        list(sync.draw([sync.encode_face(IMAGE, BOX)], sync.encode_clip(GOLDEN["pcm"][:3000])))
