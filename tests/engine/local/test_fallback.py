"""A fault in each optimisation, through `avgrid run`. The answers must be the plain path's."""

import json
import sys

import pytest
import torch
from PIL import Image

import avgrid
from avgrid.engine.control import Control
from avgrid.engine.job import Job
from avgrid.engine.local import workers
from avgrid.engine.local.guard import Process
from avgrid.nets import compiling, tuning
from avgrid.nets.streams import Streams
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.stimuli.face.mouth_on_device import Camera
from avgrid.stimuli.media.cache import Media
from avgrid.study.design import prepare
from support import weights
from support.studies import answers, avgrid_cli, read_csv, toy_study, write_sound, write_table

pytestmark = pytest.mark.usefixtures("without_ray")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fallback")
    torch.save(weights.state("keys_wav2lip"), folder / "w.pth")
    # So that every picture gets its own words.
    lips = {"encoder.video_projection_scalar": torch.tensor(30.0)}
    torch.save(weights.state("whisper_flamingo_tiny_keys") | lips, folder / "f.pt")
    made = toy_study(
        folder,
        face_count=2,
        clip_count=1,
        video={"lips": {"type": "wav2lip", "checkpoint": "w.pth"}},
        models={"m": {"type": "whisper_flamingo", "checkpoint": "f.pt", "max_tokens": 6}},
    )
    write_sound(folder / "c0.wav", 0, seconds=0.2)
    for face, colour in (("f0", "black"), ("f1", "white")):  # most of a crop lies outside the box below
        Image.new("RGB", (64, 64), colour).save(folder / f"{face}.png")
    geometry = {"box": "26 30 38 42", "landmarks": "27 28 37 29 32 34 28 38 36 39"}
    write_table(folder / "faces.csv", [row | geometry for row in read_csv(folder / "faces.csv")])
    return made


@pytest.fixture
def plain(study, monkeypatch):
    monkeypatch.delenv(tuning.VARIABLE, raising=False)
    out = study.parent / "plain"
    assert avgrid.run(study, out, quiet=True).status.complete
    assert len({cell[-1] for cell in answers(out)}) == 2 and not notes_of(out)
    return answers(out)


def notes_of(run):
    return json.loads((run / "run.json").read_text())["tuning"].get("m", [])


def break_tuning(monkeypatch, name, fault):
    """`fault` is given the tuned path's result, and returns what takes its place."""
    if name == "crops":
        monkeypatch.setattr(Camera, "crops", lambda *given, real=Camera.crops: fault(real(*given)))
    elif name == "compile":
        monkeypatch.setattr(compiling, "_FIRST_COMPILE_S", 0)
        monkeypatch.setattr(torch, "compile", lambda function, **_: lambda *given: fault(function(*given)))
    else:

        def record(streams, step):
            step()
            if "graphs" not in streams.tuning:
                return step
            return lambda: step() or step.__self__.beams.totals.copy_(fault(step.__self__.beams.totals))

        monkeypatch.setattr(Streams, "record", record)


def raising(result):
    raise RuntimeError("no such kernel")


@pytest.mark.parametrize("name", ["crops", "graphs", "compile"])
@pytest.mark.parametrize(
    "kind",
    ["disagrees", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("raises", "raises later"))],
)
def test_a_faulty_optimisation_is_turned_off_and_costs_no_cell(
    study, plain, tmp_path, monkeypatch, name, kind
):
    begun, begin = [], Control.begin
    monkeypatch.setattr(Control, "begin", lambda *given: begun.append(1) or begin(*given))
    fault, reason = {
        "raises": (raising, "its check raised RuntimeError: no such kernel"),
        "disagrees": (lambda result: result // 2, "it differs from the plain path"),
        "raises later": (lambda result: raising(result) if begun else result, "it raised RuntimeError"),
    }[kind]
    break_tuning(monkeypatch, name, fault)
    monkeypatch.setenv(tuning.VARIABLE, "all" if name == "compile" else "crops,graphs")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr("avgrid.stimuli.face.lipsync._CPU_FRAMES", 4)
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 0 and answers(tmp_path / "run") == plain
    off = [note for note in notes_of(tmp_path / "run") if "is off" in note]
    assert off and all(f"`{name}` is off: {reason}" in note and note in result.err for note in off)


def test_what_was_on_is_recorded_and_outlasts_a_resume(study, plain, tmp_path, monkeypatch):
    monkeypatch.setenv(tuning.VARIABLE, "all")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setitem(workers._BATCHES_A_CALL, "cpu", 16)
    monkeypatch.setattr(torch, "compile", raising)  # two cells would never repay it
    for _ in range(2):
        avgrid.run(study, tmp_path / "run", quiet=True)
        assert answers(tmp_path / "run") == plain
        assert [
            note.replace(": checked against the plain path, and on", "")
            for note in notes_of(tmp_path / "run")
        ] == [
            "lip-sync: crops",
            "model: graphs",
        ]


def test_a_worker_that_replaces_a_crashed_one_takes_the_plain_path(study, monkeypatch, tmp_path):
    monkeypatch.setenv(tuning.VARIABLE, "graphs")
    design = prepare(str(study))
    job = Job(str(tmp_path), design.stages[0], design.materials)
    assert workers.ModelWorker(job, Process())._tuning.on == ["graphs"]
    assert workers.ModelWorker(job, Process(after_a_crash=True))._tuning.on == []
    assert "replaces one that crashed" in job.control.report().notes[-1]


def test_a_check_that_breaks_the_device_ends_the_worker_and_not_the_stage(study, monkeypatch, tmp_path):
    monkeypatch.setenv(tuning.VARIABLE, "graphs")
    monkeypatch.setattr(torch, "randn", lambda *_, **__: raising(None))  # the first call after that check
    design = prepare(str(study))
    job = Job(str(tmp_path), design.stages[0], design.materials)
    with pytest.raises(SystemExit):
        workers.ModelWorker(job, Process(restart=sys.exit))
    assert "the checks could not go on" in job.control.report().notes[-1]


def test_lip_sync_draws_fewer_frames_at_once_when_memory_runs_out(study, plain, tmp_path, monkeypatch):
    def decode(net, audio, *rest, real=Wav2Lip.decode, **options):
        if len(audio) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(net, audio, *rest, **options)

    monkeypatch.setattr(Wav2Lip, "decode", decode)
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 0 and "a batch of lip-sync is now 1 frame(s)" in result.err
    assert answers(tmp_path / "run") == plain


def test_one_face_that_cannot_be_drawn_fails_alone(study, plain, tmp_path, monkeypatch):
    def photograph(media, face_id, real=Media._photograph):
        return raising(None) if face_id == "f0" else real(media, face_id)

    monkeypatch.setattr(Media, "_photograph", photograph)
    monkeypatch.setitem(workers._BATCHES_A_CALL, "cpu", 16)  # both faces in one batch, as on a GPU
    status = avgrid.run(study, tmp_path / "run", quiet=True).status
    assert (status.done, status.failed) == (1, 1)
    assert [cell for cell in answers(tmp_path / "run") if cell in plain] == [plain[1]]


def test_a_mistyped_tuning_is_refused_before_the_run(study, tmp_path, monkeypatch):
    monkeypatch.setenv(tuning.VARIABLE, "crops,graph")
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 2 and "holds 'graph'" in result.err


def test_plan_says_when_float32_will_cost_much(study, monkeypatch):
    assert not any("float32" in note for note in avgrid.plan(study).notes)
    monkeypatch.setattr("avgrid.api.plan._MANY_CELLS", 2)
    assert "set `precision: float16` on video.lips and its model" in avgrid.plan(study).notes[-1]
    half = study.read_text().replace("checkpoint: w.pth", "checkpoint: w.pth\n    precision: float16")
    study.with_name("half.yaml").write_text(half.replace("max_tokens: 6", "precision: float16"))
    assert not any("float32" in note for note in avgrid.plan(study.with_name("half.yaml")).notes)
