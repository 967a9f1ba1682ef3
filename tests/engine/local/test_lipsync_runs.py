"""Wav2Lip → mouth crop → Whisper-Flamingo through `avgrid run`, with seeded weights."""

from collections import Counter

import av
import numpy as np
import pytest
import soundfile
import torch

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
