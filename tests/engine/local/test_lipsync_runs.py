"""Wav2Lip → mouth crop → Whisper-Flamingo through `avgrid run`, with seeded weights."""

from collections import Counter

import av
import numpy as np
import pytest
import soundfile
import torch
import yaml

import avgrid
from avgrid.api.export import export_stimuli
from avgrid.nets.flamingo import WhisperFlamingo
from avgrid.nets.wav2lip import Wav2Lip
from avgrid.runs.folder import RunFolder
from avgrid.stimuli.face.detect import Detector
from avgrid.stimuli.media import audio
from support import weights
from support.real import YUNET, common_voice_clips, london_faces
from support.studies import answers, avgrid_cli, cells, write_study, write_table

FACES, CLIPS = 2, 2


@pytest.fixture(scope="module")
def study(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("lipsync")
    torch.save({"state_dict": weights.state("keys_wav2lip")}, folder / "wav2lip.pth")
    torch.save({"state_dict": weights.state("whisper_flamingo_tiny_keys")}, folder / "flamingo.pt")
    clips = common_voice_clips(data)[:CLIPS]
    for clip in clips:  # the loudest third of a second: Wav2Lip costs 8 GFLOP a frame
        with open(clip["audio"], "rb") as file:
            pcm = audio.decode(file.read(), clip["audio"])
        start = max(0, int(np.abs(pcm).argmax()) - 2400)
        clip["audio"] = f"{clip['clip_id']}.wav"
        soundfile.write(folder / clip["audio"], pcm[start : start + 4800], 16_000)
    write_table(folder / "clips.csv", clips)
    write_table(folder / "faces.csv", london_faces(data)[:FACES])
    return write_study(
        folder,
        faces="faces.csv",
        clips="clips.csv",
        detector={"yunet": str(data(YUNET))},
        noise={
            "clean": None,
            "babble": {"file": str(data("babble-restaurant/coffee-shop.ogg")), "snr_db": 5},
        },
        video={
            "lipsync": {"type": "wav2lip", "checkpoint": "wav2lip.pth"},
            "still": {"type": "still"},
            "off": {"type": "none"},
        },
        models={"flamingo": {"type": "whisper_flamingo", "checkpoint": "flamingo.pt", "max_tokens": 6}},
    )


@pytest.fixture
def counted_run(study, without_ray, monkeypatch):
    calls = Counter()

    def count(owner, name, size=lambda argument: 1):
        original = getattr(owner, name)

        def counting(self, argument, *rest, **options):
            calls[name] += size(argument)
            return original(self, argument, *rest, **options)

        monkeypatch.setattr(owner, name, counting)

    count(Detector, "find")
    count(Wav2Lip, "encode_face", len)
    count(Wav2Lip, "encode_audio", len)
    count(Wav2Lip, "decode", len)
    count(WhisperFlamingo, "hear", len)
    count(WhisperFlamingo, "watch", len)
    assert avgrid.run(study, study.parent / "counted", quiet=True).status.complete
    return calls


def test_each_shared_step_runs_once(study, counted_run, tmp_path):
    frames = 5  # in 0.3 s
    # Each noise, at most once in the block without faces and once in the clip's own.
    assert CLIPS * 2 <= counted_run.pop("hear") <= CLIPS * 2 * 2
    assert counted_run == {
        "find": FACES,
        "encode_face": FACES,
        "encode_audio": CLIPS * frames,
        "decode": FACES * CLIPS * frames,
        "watch": FACES * CLIPS * 2,  # each video, for both noises
    }

    run = study.parent / "counted"
    chosen = {cell["video"]: cell["key"] for cell in cells(run)}
    export_stimuli(RunFolder.open(str(run)), chosen.values(), str(tmp_path))
    with av.open(tmp_path / f"{chosen['lipsync']}.mouth.mp4") as container:
        assert [frame.to_ndarray(format="gray").shape for frame in container.decode()] == [(96, 96)] * frames
    assert [path.suffix for path in tmp_path.glob(f"{chosen['none']}*")] == [".wav"]


@pytest.mark.slow
def test_two_pools_on_ray_give_the_same_answers(study, request):
    result = avgrid_cli("run", study, "--out", study.parent / "run")
    assert result.code == 0, result.err
    found = cells(study.parent / "run")
    assert Counter(cell["video"] for cell in found) == {"lipsync": 8, "still": 8, "none": 4}
    assert all(cell["answer"] and cell["errors"] for cell in found)  # seeded weights talk nonsense

    request.getfixturevalue("counted_run")
    assert answers(study.parent / "run") == answers(study.parent / "counted")


@pytest.mark.slow
def test_effects_on_ray_leave_the_plain_answers_as_they_are(study, request, tmp_path):
    settings = yaml.safe_load(study.read_text())
    lips = settings["video"]["lipsync"]
    settings["noise"]["slow"] = [{"type": "speed", "factor": 0.7}]
    effects = {"masked": ["covered_mouth"], "late": [{"type": "shift", "ms": 80}]}
    settings["video"] = {name: lips | {"effects": some} for name, some in effects.items()} | settings["video"]
    (with_effects := study.with_name("effects.yaml")).write_text(yaml.safe_dump(settings, sort_keys=False))
    result = avgrid_cli("run", with_effects, "--out", run := study.parent / "effects")
    assert result.code == 0, result.err
    said = {cell["key"]: cell["answer"] for cell in cells(run)}
    assert len(said) == CLIPS * 3 * (4 * FACES + 1)

    request.getfixturevalue("without_ray")
    avgrid.run(study, study.parent / "plain", quiet=True)
    assert {(cell["key"], cell["answer"]) for cell in cells(study.parent / "plain")} < said.items()
    key = next(cell["key"] for cell in cells(run) if (cell["video"], cell["noise"]) == ("masked", "slow"))
    export_stimuli(RunFolder.open(str(run)), [key], str(tmp_path))
    with av.open(tmp_path / f"{key}.mouth.mp4") as container:
        middles = [frame.to_ndarray(format="gray")[40:70, 30:66] for frame in container.decode()]
    assert len(middles) == 7 and np.ptp(middles) < 16
