"""Lip-synced videos on their way to services. A flat colour stands in for Wav2Lip's drawing."""

import threading
import time
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from avgrid.engine.service import video_cache
from avgrid.files import Source
from avgrid.stimuli import checkpoints
from avgrid.stimuli.media import video
from avgrid.stimuli.media.images import Geometry
from avgrid.stimuli.picture.base import Motion
from avgrid.stimuli.picture.lip_synced import LipSyncVideo
from avgrid.study import design
from fake_models import WORDS
from support.loopback import error
from support.studies import avgrid_cli, toy_study, write_table

LIPSYNC = {"lipsync": {"type": "wav2lip", "checkpoint": "noise.wav"}}
NOISE = {"clean": None, "hiss": {"file": "noise.wav", "snr_db": 0}}
FOUR_VIDEOS_MB = 0.25


@pytest.fixture
def drawn(lab, monkeypatch):
    """Each video that was rendered, and how many were staged then."""
    made = []

    class Animator:
        def __init__(self, viewer, media, device, forms):
            self._media, self._forms, self.lipsync = media, forms, SimpleNamespace(frames_at_once=1)

        def check_tuning(self, tuning, frames_left):
            pass

        def animate(self, face_ids, clip_id):
            (face_id,) = face_ids
            if (lab.home / f"{face_id}.fails").exists():
                raise ValueError("cannot draw")
            made.append(((face_id, clip_id), len(list(lab.folder.glob("staged/[0-9a-f]*")))))
            colour = self._media.photograph(face_id).mean((0, 1)).astype(np.uint8)
            patches = np.full((5, 96, 96, 3), colour).tobytes() if "frames" in self._forms else None
            return [Motion(patches, track=video.encode_picture([np.full((16, 16, 3), colour)] * 5))]

    monkeypatch.setattr(LipSyncVideo, "animator", Animator)
    monkeypatch.setattr(checkpoints, "inspect", lambda path, trusted: Source.of(path))
    monkeypatch.setattr(design, "_locate_faces", lambda *_: None)
    lab.server.respond = lambda call: f"{call.colour} {len(call.frames)}"
    return made


def test_a_video_serves_every_noise_and_model_and_is_removed(lab, drawn):
    models = {"g": lab.server.gemini(), "o": lab.server.openai(inputs=["video"])}
    both_begun = threading.Event()
    say = lab.server.respond

    def respond(call):
        if len({call.api for call in lab.server.calls}) == 2:
            both_begun.set()
        return both_begun.wait(60) and say(call)

    lab.server.respond = respond
    assert lab.run(models, 4, 2, video=LIPSYNC, noise=NOISE).code == 0
    assert lab.column("answer") == [f"{colour} 5" for colour in lab.column("colour")]
    assert len(lab.server.calls) == 32 and list(Counter(made for made, _ in drawn).values()) == [1] * 8
    assert not list(lab.folder.glob("staged/*"))


def test_a_video_serves_every_effect_and_speed_across_waves(lab, drawn, monkeypatch):
    def boxed(study, stages, materials, *_):
        whole = Geometry(box=(0, 0, 256, 256))
        materials.faces = {name: replace(face, geometry=whole) for name, face in materials.faces.items()}

    monkeypatch.setattr(design, "_locate_faces", boxed)
    blurred = {"blurred": LIPSYNC["lipsync"] | {"effects": [{"type": "blur", "sigma": [1, 2]}]}}
    noise = {"clean": None, "slow": [{"type": "speed", "factor": 0.5}]}
    assert lab.run(lab.server.gemini(wave_mb=1), 6, 1, video=LIPSYNC | blurred, noise=noise).code == 0
    frames = [{"clean": 5, "slow": 10}[noise] for noise in lab.column("noise")]
    assert lab.column("answer") == [f"{c} {n}" for c, n in zip(lab.column("colour"), frames, strict=True)]
    assert len(lab.server.calls) == 36 and len(drawn) == 6


def test_a_slow_service_lets_no_videos_pile_up(lab, drawn):
    say = lab.server.respond
    lab.server.respond = lambda call: time.sleep(0.1) or say(call)
    assert lab.run(lab.server.gemini(wave_mb=FOUR_VIDEOS_MB, concurrency=1), 10, 2, video=LIPSYNC).code == 0
    assert len(drawn) == 20 and 4 <= max(staged for _, staged in drawn) < 8


def test_a_stuck_model_neither_holds_up_another_nor_keeps_its_videos(lab, drawn):
    def respond(call):
        while call.api == "chat" and sum(other.api == "gemini" for other in lab.server.paid) < 24:
            time.sleep(0.05)
        return WORDS

    lab.server.respond = respond
    small = {"wave_mb": FOUR_VIDEOS_MB, "inputs": ["video"]}
    assert (
        lab.run({"g": lab.server.gemini(**small), "o": lab.server.openai(**small)}, 12, 2, video=LIPSYNC).code
        == 0
    )
    assert len(lab.server.paid) == 48 and max(staged for _, staged in drawn) < 5 * 4


def test_a_video_that_cannot_be_made_fails_its_cells_alone(lab, drawn):
    (lab.home / "f1.fails").touch()
    result = lab.run(lab.server.gemini(), 4, 1, video=LIPSYNC, noise=NOISE)
    assert result.code == 3 and "2 failed in m: ValueError: cannot draw" in result.err
    assert len(lab.server.calls) == 6


def test_a_bad_key_shows_after_the_first_small_waves(lab, drawn, monkeypatch):
    monkeypatch.setattr(video_cache, "_FIRST_WAVE", 1)
    lab.server.respond = lambda call: error(401)
    assert lab.run(lab.server.gemini(), 12, 2, video=LIPSYNC).code == 2
    assert len(drawn) <= 1 + 8


def test_batch_jobs_get_their_videos_in_waves_too(lab, drawn):
    model = lab.server.gemini(batch=True, poll_s=0.01, wave_mb=FOUR_VIDEOS_MB)
    assert lab.run(model, 6, 2, video=LIPSYNC).code == 0
    assert lab.column("answer") == [f"{colour} 5" for colour in lab.column("colour")]
    assert len(lab.server.batches) == 3


def test_parts_of_one_file_get_videos_of_their_own(lab, drawn):
    study = toy_study(lab.home, 2, 1, models={"m": lab.server.gemini()}, video=LIPSYNC)
    parts = [
        {"clip_id": f"p{n}", "audio": "noise.wav", "start_s": n / 2, "end_s": n / 2 + 0.3} for n in (0, 1)
    ]
    write_table(lab.home / "clips.csv", [part | {"text": WORDS} for part in parts])
    assert avgrid_cli("run", study, "--out", lab.folder).code == 0 and len({made for made, _ in drawn}) == 4


def test_the_users_files_among_the_staged_videos_stay(lab, drawn):
    assert lab.run(lab.server.gemini(), 2, 1).code == 0
    own = [lab.folder / "staged" / name for name in ("notes.txt", f"{'0' * 32}.parquet")]
    own[0].parent.mkdir()
    for path in own:
        path.write_text("mine")
    assert lab.run(lab.server.gemini(), 2, 1, video=LIPSYNC).code == 0 and len(drawn) == 2
    assert {path: path.read_text() for path in lab.folder.glob("staged/*")} == dict.fromkeys(own, "mine")
