"""Each optimisation against the plain path, on the CPU."""

import math

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

from avgrid.models.base import Request
from avgrid.models.local.flamingo import Flamingo
from avgrid.nets import compiling, tuning
from avgrid.nets.tuning import Tuning
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.stimuli.face.lipsync import LipSync
from avgrid.study.design import prepare
from support import weights
from support.studies import read_csv, toy_study, write_table

ALL = ["crops", "copies", "graphs", "compile"]


@pytest.mark.parametrize(
    ("variable", "on_a_gpu", "on_a_cpu"),
    [
        ("", ALL, []),
        ("all", ALL, ALL),
        ("none", [], []),
        ("Graphs, crops", ["crops", "graphs"], ["crops", "graphs"]),
    ],
)
def test_all_is_on_by_default_on_a_gpu(monkeypatch, variable, on_a_gpu, on_a_cpu):
    monkeypatch.setenv(tuning.VARIABLE, variable)
    assert (tuning.allowed("cuda"), tuning.allowed("cpu")) == (on_a_gpu, on_a_cpu)


@pytest.mark.parametrize(
    ("tuned", "reason"),
    [
        ([1.0, 2.5], "differs from the plain path by 0.5"),
        ([1.0, np.nan], "differs from the plain path by nan"),
        ([1.0], "differs from the plain path by inf"),
        ([1.0, 2.1], None),
    ],
)
def test_a_check_compares_with_the_plain_path(tuned, reason):
    notes = []
    found = Tuning(ALL, notes.append)
    found.check("graphs", lambda: [np.zeros(1), np.array(tuned if "graphs" in found else [1, 2])], 0.2)
    assert ("graphs" in found) == (not notes) == (reason is None)
    assert reason is None or reason in notes[0]


def checked(notes):
    found = Tuning(ALL, notes.append)
    for name in ALL:
        found.check(name, lambda: [np.zeros(1)])
    return found


def test_an_error_of_the_plain_path_too_turns_nothing_off():
    found = checked(notes := [])
    with pytest.raises(ZeroDivisionError):
        found.run(lambda: 1 / 0)
    assert (found.on, notes) == (ALL, [])


def test_errors_that_take_two_optimisations_cost_no_result_and_soon_end():
    found = checked(notes := [])
    assert [found.run(lambda: 1 / (len(found.on) < 2)) for _ in range(4)] == [1] * 4
    assert found.on == [] and "keeps raising errors, such as ZeroDivisionError" in notes[0]


def test_what_failed_for_one_network_is_not_turned_on_by_another():
    found = Tuning(ALL)
    found.check("compile", lambda: [np.array(["compile" in found], float)])
    found.check("compile", lambda: [np.zeros(1)])
    assert "compile" not in found


@pytest.mark.parametrize("size", [64, 256, 2048])
def test_a_gpus_batches_have_few_sizes_and_cover_everything(size):
    sizes = set()
    for count in range(1, 3 * size, 7):
        parts = compiling.batches(count, size, torch.device("meta"))
        assert count <= sum(map(len, parts)) < count + 64
        sizes |= set(map(len, parts))
        assert torch.cat(compiling.batches(count, size, torch.device("cpu"))).tolist() == [*range(count)]
    assert sizes == set(range(64, size + 1, 64))


@pytest.mark.parametrize("tuned", [[], ["crops"]])
def test_faces_drawn_together_get_the_crops_that_each_gets_alone_from_whole_frames(tmp_path, tuned):
    torch.save(weights.state("keys_wav2lip"), tmp_path / "w.pth")
    models = {
        name: {"type": "fake", "inputs": ["audio", *inputs]}
        for name, inputs in (("part", ["mouth"]), ("whole", ["mouth", "frames"]))
    }
    video = {"lips": {"type": "wav2lip", "checkpoint": "w.pth"}}
    study = toy_study(tmp_path, 3, 1, models=models, video=video, analysis=None)
    geometries = [
        {"box": f"{20 - n} 16 44 {50 + 4 * n}", "landmarks": f"27 28 37 29 32 34 {28 - n} 38 36 39"}
        for n in range(3)
    ]
    write_table(tmp_path / "faces.csv", [*map(dict.__or__, read_csv(tmp_path / "faces.csv"), geometries)])
    design, faces, found = prepare(str(study)), ["f0", "f1", "f2"], Tuning(tuned)
    lips, media = design.materials.pictures["lips"], design.materials.new_cache()
    part, whole = (lips.animator(stage.viewer, media, "cpu") for stage in design.stages)
    part.check_tuning(found, frames_left=0)
    part.lipsync.frames_at_once = 3  # a face has five frames, so batches and groups both end within the three
    assert found.on == tuned
    for face, motion in zip(faces, part.animate(faces, "c0"), strict=True):
        alone = np.frombuffer(whole.animate([face], "c0")[0].mouth, "u1")
        moved = np.abs(np.frombuffer(motion.mouth, "u1").astype(int) - alone)
        assert alone.std() > 5 and moved.max() <= 1 and moved.mean() < 0.002


def test_compiling_must_repay_and_is_cheaper_once_its_kernels_are_on_disk(tmp_path, monkeypatch):
    clock = iter(range(1000))  # a sample takes a second
    monkeypatch.setattr(compiling, "time", type("Clock", (), {"perf_counter": lambda: next(clock)}))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")

    def compiles(samples_left, like):
        found = Tuning(["compile"], folder=str(tmp_path))
        compiling.check(found, "net", lambda: like, like, samples_left)
        return "compile" in found

    single, half = torch.ones(1), torch.ones(1).half()
    assert [compiles(left, single) for left in (150, 500, 150, 50)] == [False, True, True, False]
    assert not compiles(150, half)


@pytest.mark.slow
def test_inductors_kernels_give_the_plain_paths_output_at_any_size_and_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "")
    notes, rng = [], np.random.default_rng(0)
    torch.save(weights.state("whisper_flamingo_tiny_keys"), tmp_path / "f.pt")
    model = Flamingo(checkpoint=str(tmp_path / "f.pt"), max_tokens=2)
    model.identify({})

    def networks():
        torch.compiler.reset()
        counters.clear()
        found = Tuning(["compile"], notes.append, str(tmp_path))
        sync = LipSync(Wav2Lip.from_state(weights.state("keys_wav2lip")), "cpu")
        transcribe = model.load("cpu")
        sync.check_tuning(found, math.inf, mouths_only=True)
        transcribe.check_tuning(found, math.inf)
        assert (found.on, notes) == (["compile"], [])
        return found, sync, transcribe

    found, sync, transcribe = networks()
    assert counters["inductor"]["fxgraph_cache_miss"] == 6
    golden, points = weights.golden("whisper_flamingo_tiny"), np.array([(107, 115), (145, 114), (127, 136)])
    points = np.r_[points, [(112, 151), (145, 153)]]
    sync.frames_at_once = 32  # a CPU's kernels are for 16 frames or more
    for count, box, samples in ((6, (80, 60, 175, 200), 4000), (1, (90, 80, 160, 180), 15_000)):
        photographs = rng.integers(0, 256, (count, 256, 256, 3), dtype=np.uint8)
        faces = [sync.encode_face(photograph, box, points) for photograph in photographs]
        clip = sync.encode_clip(rng.integers(-9000, 9000, samples, dtype=np.int16))
        with torch.profiler.profile() as profile:
            tuned = np.stack(list(sync.film(faces, clip)))
        assert sum("Call CompiledFxGraph" in event.name for event in profile.events()) == 5
        found.on = []
        moved = np.abs(tuned.astype(int) - np.stack(list(sync.film(faces, clip))))
        found.on = ["compile"]
        assert moved.max() <= 1 and moved.mean() < 0.002
    with torch.profiler.profile() as profile:  # as a worker calls it
        transcribe([Request(audio=np.ones(4000), mouth=golden["roi"], picture_key=key) for key in "ab"])
    assert sum("Call CompiledFxGraph" in event.name for event in profile.events()) == 1
    with torch.inference_mode():
        features = transcribe._net.encoder.video([golden["roi"]] * 2)
    np.testing.assert_allclose(features[0], golden["video_features"], atol=1e-4, rtol=0)

    networks()
    assert (counters["inductor"]["fxgraph_cache_hit"], counters["inductor"]["fxgraph_cache_miss"]) == (6, 0)
