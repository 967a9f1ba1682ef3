"""The GPU's paths under fake CUDA tensors, which show a wrong device or type, and any wait for the device."""

import weakref

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import DynamicOutputShapeException
from torch.nn import functional as F
from transformers.modeling_outputs import BaseModelOutput

from avgrid.models.base import Request
from avgrid.models.local.flamingo import Flamingo
from avgrid.models.local.transformers_model import HubModel
from avgrid.models.local.whisper import Whisper
from avgrid.nets import decoding
from avgrid.nets.decoding import Pair, decode
from avgrid.nets.flamingo import WhisperFlamingo
from avgrid.nets.streams import Streams
from avgrid.nets.tuning import NAMES, Tuning
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.stimuli.face.lipsync import LipSync
from support import weights
from support.fake_gpu import HostAccess, fake_gpu

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of PyTorch")
BOX, LANDMARKS = (85, 71, 167, 193), np.array([(107, 115), (145, 114), (127, 136), (112, 151), (145, 153)])
SOUND = np.random.default_rng(0).uniform(-0.5, 0.5, 8000).astype(np.float32)
PHOTOGRAPH = np.random.default_rng(0).integers(0, 256, (256, 256, 3), dtype=np.uint8)


@pytest.fixture
def gpu():
    with fake_gpu() as found:
        yield found


def streams(*names):
    found = Streams(torch.device("cuda"), Tuning(names))
    found.tuning.on = list(names)
    return found


def live_for(gpu, *counts):
    """At each step so many pairs are live. After the last, none is."""
    left, zeros = list(counts), gpu.values
    gpu.values = lambda tensor: (
        torch.arange(len(tensor)) < left.pop(0) if left and tensor.dtype == torch.bool else zeros(tensor)
    )


def test_the_fake_gpu_finds_a_wrong_device_and_a_wrong_type(gpu):
    ones = torch.ones(2, 2, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        ones + torch.ones(2, 2)
    with pytest.raises(TypeError, match="two types"):
        F.linear(ones, ones.half())


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x.any() and x,
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x + torch.tensor([1.0], device="cuda"),
    ],
)
def test_the_fake_gpu_finds_what_a_graph_cannot_hold(gpu, fault):
    ones, calls = torch.ones(2, device="cuda"), []
    with pytest.raises((HostAccess, DynamicOutputShapeException)):
        streams("graphs").record(lambda: calls.append(1) or (len(calls) > 1 and fault(ones)))


@pytest.mark.parametrize("width", [1, 3])
def test_a_recorded_step_never_touches_the_host_and_each_replay_is_followed_by_one_read(
    gpu, width, monkeypatch
):
    net = (
        WhisperFlamingo.from_state(weights.state("whisper_flamingo_tiny_keys")).tuned().to("cuda", torch.half)
    )
    audio, video = net.hear(torch.zeros(2, 80, 50)), net.watch(np.zeros((3, 4, 96, 96), np.uint8))
    pairs = [Pair(0, 0), Pair(1, 0), Pair(1, 1), Pair(0, 2), Pair(0, 2)]  # uneven, so that rows need seats
    monkeypatch.setattr(decoding, "_STEPS_A_RECORDING", 1)
    live_for(gpu, 5, 5, 5, 1, 0, 0, 1, 1)  # the zeros are read of the pairs that are dropped
    gpu.events.clear()
    assert len(decode(net, audio, video, pairs, 50259, width, streams("graphs"))) == 5
    recording = ["side waits for main", "on side", "wait", "capture", "off side", "main waits for side"]
    steps = gpu.events[gpu.events.index("read") :]
    assert steps[:12] == ["read", *recording, "read", "replay", "read", "replay", "read"]
    assert steps.count("capture") == 2 and steps.count("replay") == 4


@pytest.mark.parametrize(
    "precision",
    [
        "float16",
        pytest.param("float32", marks=pytest.mark.slow),
        pytest.param("bfloat16", marks=pytest.mark.slow),
    ],
)
def test_flamingo_and_its_checks(gpu, precision, tmp_path):
    torch.save(weights.state("whisper_flamingo_tiny_keys"), tmp_path / "f.pt")
    model, notes = Flamingo(checkpoint=str(tmp_path / "f.pt"), precision=precision), []
    model.identify({})
    transcribe, tuning = model.load("cuda"), Tuning(NAMES, notes.append)
    transcribe.check_tuning(tuning, frames_left=0)
    assert (tuning.on, notes) == (["copies", "graphs"], [])
    moving = np.zeros((12, 96, 96), np.uint8)
    for mouth in (moving, np.broadcast_to(moving[0], moving.shape), None):
        live_for(gpu, 2, 2)
        gpu.events.clear()
        requests = [Request(audio=SOUND, audio_key=key, mouth=mouth, picture_key="p") for key in "ab"]
        assert len(transcribe(requests)) == 2 and "replay" in gpu.events
        assert ("kept for main" in gpu.events) == (mouth is not None)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_wav2lip_and_its_checks(gpu, precision):
    sync, notes = LipSync(Wav2Lip.from_state(weights.state("keys_wav2lip")), "cuda", precision), []
    tuning = Tuning(NAMES, notes.append)
    sync.check_tuning(tuning, frames_left=0, mouths_only=True)
    # The photograph shows at the edge of OpenCV's crops, and the fake ones are all zeros.
    assert "copies" in tuning and not any("raised" in note for note in notes)
    tuning.on = ["crops", "copies"]
    faces, clip = (
        [sync.encode_face(PHOTOGRAPH, BOX, LANDMARKS)] * 2,
        sync.encode_clip(np.ones(4000, np.int16)),
    )
    assert [crops.shape for crops in sync.film(faces, clip)] == [(len(clip), 96, 96)] * 2
    assert [patches.shape for patches in sync.draw(faces, clip)] == [(len(clip), 96, 96, 3)] * 2


def test_lip_sync_batches_across_faces_and_draws_the_next_group_before_it_waits_for_the_last(gpu):
    sync, tuning = LipSync(Wav2Lip.from_state(weights.state("keys_wav2lip")), "cuda", "float16"), Tuning()
    sync.check_tuning(tuning, 0, mouths_only=True)
    tuning.on, sync.frames_at_once = ["crops", "copies"], 256
    faces = [sync.encode_face(PHOTOGRAPH, BOX, LANDMARKS + shift / 4) for shift in range(10)]
    assert all(face.camera for face in faces)
    clip = sync.encode_clip(np.ones(92_000, np.int16))
    gpu.events.clear()
    assert len(clip) == 141 and len(list(sync.film(faces, clip))) == 10
    last_layers = [event[1] for event in gpu.events if event[0] == "conv" and event[2] == 32]
    assert last_layers == [256, 256, 256, 256, 256, 192]  # seven faces and then three, in round numbers
    assert not {"read", "upload"} & set(gpu.events)
    first_wait = gpu.events.index("wait")
    assert not any(event[0] == "conv" for event in gpu.events[first_wait:])


def test_a_graph_ends_before_its_successor_begins_but_the_first_keeps_the_pool(gpu, monkeypatch):
    class Graph:
        def __init__(self):
            alive.add(self)

        capture_begin = capture_end = pool = replay = lambda *_, **__: None

    alive, seen, recorder = weakref.WeakSet(), [], streams("graphs")
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    replays = [recorder.record(lambda: seen.append(len(alive))) for _ in range(4)]
    assert seen == [1, 1] + [2] * 6 and len(replays) == 4


def test_a_copy_is_ordered_against_the_work_on_its_tensor(gpu):
    copier = streams("copies")
    tensor = copier.upload([np.zeros((2, 3), np.uint8)] * 4)
    assert (tensor.shape, tensor.is_cuda) == ((4, 2, 3), True)
    assert gpu.events == ["on side", "upload", "off side", "main waits for side", "kept for main"]
    gpu.events.clear()
    fetch = copier.download(tensor)
    assert gpu.events == ["side waits for main", "on side", "download", "off side", "kept for side"]
    assert fetch().shape == (4, 2, 3) and gpu.events[-1] == "wait"


def loaded(kind, **settings):
    model = kind(precision="float16", **settings)
    model.identify({})
    return model.load("cuda")


def test_whisper_short_and_long_with_its_language_detected(gpu):
    transcribe, zeros = loaded(Whisper, model="openai/whisper-tiny"), gpu.values
    net, end = transcribe._net, 50257

    def generate(encoder_outputs=None, input_features=None, attention_mask=None, **options):
        """One step of the real network, on what `generate` is given."""
        assert attention_mask is None or attention_mask.is_cuda
        heard = encoder_outputs or BaseModelOutput(net.get_encoder()(input_features[..., :3000])[0])
        start = torch.zeros(len(heard[0]), 1, dtype=torch.long, device="cuda")
        assert net(encoder_outputs=heard, decoder_input_ids=start).logits.is_cuda
        tokens = torch.full((len(start), 1), end)
        segments = [[{"result": {"sequences": tokens[0]}}]]
        return tokens if encoder_outputs else {"sequences": tokens, "segments": segments}

    net.generate = generate
    gpu.values = lambda tensor: zeros(tensor) + 50259 * (tensor.dtype == torch.long)  # English
    answers = transcribe([Request(audio=SOUND), Request(audio=np.tile(SOUND, 61)), Request(audio=SOUND)])
    assert [(answer.status, answer.language) for answer in answers] == [("empty", "en")] * 3


def test_a_chat_models_prompts_and_pictures(gpu):
    name, options = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct", {"do_image_splitting": False}
    answer, given = loaded(HubModel, model=name, processor=options), []

    def generate(input_ids, attention_mask, pixel_values, pixel_attention_mask, **options):
        given.extend([input_ids, attention_mask, pixel_values, pixel_attention_mask])
        answer._net.model.vision_model.embeddings.patch_embedding(pixel_values.flatten(0, 1))
        return F.pad(input_ids, (0, 1))

    answer._net.generate = generate
    assert len(answer([Request(text="Who?", image=PHOTOGRAPH, picture_key=key) for key in "ab"])) == 2
    assert [tensor.is_cuda for tensor in given] == [True] * 4
    assert (given[0].dtype, given[2].dtype) == (torch.long, torch.half)


def test_a_ctc_recogniser(gpu):
    assert len(loaded(HubModel, model="facebook/wav2vec2-base-960h")([Request(audio=SOUND)])) == 1


@pytest.mark.parametrize("kind", ["raises", "disagrees"])
def test_faulty_copies_are_turned_off(gpu, kind, monkeypatch):
    """The other optimisations run on a CPU, where tests/engine/test_fallback.py breaks them."""
    if kind == "raises":
        monkeypatch.setattr(torch.cuda, "stream", None)
    else:  # what is read plainly is all nines, and what is copied on the side all zeros
        gpu.values = lambda tensor: torch.full(tensor.shape, 9 * (tensor.dim() > 0), dtype=tensor.dtype)
    sync, notes = LipSync(Wav2Lip.from_state(weights.state("keys_wav2lip")), "cuda"), []
    sync.check_tuning(tuning := Tuning(["copies"], notes.append), 0, mouths_only=False)
    assert not tuning.on and ("raised" if kind == "raises" else "differs") in notes[0]
    faces, clip = [sync.encode_face(PHOTOGRAPH, BOX)], sync.encode_clip(np.ones(4000, np.int16))
    assert len(list(sync.draw(faces, clip))) == 1
