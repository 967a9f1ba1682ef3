"""What reaches a model from a samples table."""

import io
from collections import Counter

import av
import numpy as np
import pytest
import soundfile
from PIL import Image

import avgrid
import fake_models
from avgrid.study.design import prepare
from support.samples import classify, frame_numbers, sample_study, scripted, write_ramp, write_swatch
from support.studies import avgrid_cli, read_csv, write_sound, write_table

TASK = classify(kind={"type": "choice", "labels": ["a", "b"]})


@pytest.fixture
def sent(tmp_path, without_ray):
    def run(rows, inputs, **settings):
        fake_models.SEEN.clear()
        models = {"m": scripted("a", inputs=["text", *inputs])}
        rows = [{"kind": "a"} | row for row in rows]
        study = sample_study(tmp_path, rows, **{"task": TASK, "models": models} | settings)
        assert avgrid.run(study, tmp_path / "run", quiet=True).status.complete
        return list(fake_models.SEEN)

    return run


def test_a_pair_of_images_arrives_unaltered_and_in_order(tmp_path, sent):
    pixels = [np.random.default_rng(n).integers(0, 256, (301 + n, 77, 3), dtype=np.uint8) for n in range(2)]
    for n, array in enumerate(pixels):
        Image.fromarray(array).save(tmp_path / f"{n}.png")
    (request,) = sent([{"image": "0.png", "image2": "1.png"}], ["image", "audio"])
    assert np.array_equal(request.image, pixels[0])
    assert np.array_equal(request.image2, pixels[1])
    assert request.audio is None


def test_a_recording_is_cut_to_its_start_and_end(tmp_path, sent):
    write_sound(tmp_path / "a.wav", 0, seconds=3)
    (request,) = sent([{"audio": "a.wav", "start_s": "0:01", "end_s": "1.5"}], ["image", "audio"])
    assert np.array_equal(
        request.audio, soundfile.read(tmp_path / "a.wav", dtype="float32")[0][16_000:24_000]
    )


def test_a_whole_mp4_arrives_byte_for_byte(tmp_path, sent):
    write_ramp(tmp_path / "v.mp4")
    (request,) = sent([{"video": "v.mp4"}], ["video", "image"])
    assert request.video == (tmp_path / "v.mp4").read_bytes()
    assert request.audio is None
    assert request.image is None


def test_part_of_a_video_can_go_without_its_sound(tmp_path, sent):
    write_ramp(tmp_path / "v.mp4")
    mute = {"mute": {"type": "natural", "sound": False}}
    (request,) = sent([{"video": "v.mp4", "start_s": 1, "end_s": 1.4}], ["video"], video=mute)
    with av.open(io.BytesIO(request.video)) as container:
        assert not container.streams.audio
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert frame_numbers(frames) == list(range(25, 35))


def test_a_model_without_video_input_gets_evenly_spaced_frames(tmp_path, sent):
    write_ramp(tmp_path / "v.mp4", seconds=2.56, sound=False)
    (request,) = sent([{"video": "v.mp4"}], ["frames", "audio"])
    assert frame_numbers(request.frames) == list(range(1, 64, 2))
    assert request.fps == pytest.approx(12.5)


def test_a_video_can_stand_for_its_middle_frame_or_its_sound(tmp_path, sent):
    write_ramp(tmp_path / "v.mp4")
    conditions = {"frame": {"type": "still", "sound": False}, "voice": {"type": "none"}}
    voice, frame = sent([{"video": "v.mp4"}], ["video", "image", "audio"], video=conditions)
    assert frame_numbers([frame.image]) == [25]
    assert frame.audio is None
    assert voice.image is None
    assert len(voice.audio) == pytest.approx(32_000, abs=1024)


def test_segments_of_one_file_have_keys_of_their_own(tmp_path, sent):
    write_ramp(tmp_path / "v.mp4", sound=False)
    spans = [(0, 0.4), (1, 1.4), (1, 1.4)]
    requests = sent([{"video": "v.mp4", "start": start, "end": end} for start, end in spans], ["frames"])
    assert sorted(frame_numbers(request.frames)[0] for request in requests) == [0, 25]


def test_all_problems_of_a_samples_table_are_listed(tmp_path):
    write_ramp(tmp_path / "v.mp4")
    rows = [
        {"video": "v.mp4", "start_s": 5, "end_s": "", "kind": "a"},
        {"video": "gone.mp4", "start_s": "", "end_s": "", "kind": "a"},
        {"video": "v.mp4", "start_s": "soon", "end_s": "", "kind": "a"},
        {"video": "v.mp4", "start_s": 1, "end_s": 0.5, "kind": "a"},
        {"video": "v.mp4", "start_s": "", "end_s": "", "kind": "c"},
    ]
    result = avgrid_cli("plan", sample_study(tmp_path, rows, task=TASK, models={"m": scripted("a")}))
    assert result.code == 2
    assert all(f"row {number}" in result.err for number in range(2, 7))
    assert "Add it to `labels` or to `unscored`" in result.err


def test_a_balanced_sample_is_seeded_and_spread_over_subjects(tmp_path):
    write_swatch(tmp_path / "x.png", 0)
    subjects = {"a": ["a0"] * 20 + ["a1", "a2", "a3"], "b": [f"b{n}" for n in range(30)]}
    rows = [
        {"image": "x.png", "kind": kind, "subject": name}
        for kind, names in subjects.items()
        for name in names
    ]

    def chosen(seed):
        balance = {"by": ["kind"], "per_group": 6}
        study = sample_study(
            tmp_path, rows, task=TASK, models={"m": scripted("a")}, balance=balance, seed=seed
        )
        samples = prepare(str(study)).materials.items
        return {name: sample.attributes["sample.subject"] for name, sample in samples.items()}

    counts = Counter(chosen(0).values())
    assert [counts[f"a{n}"] for n in range(4)] == [3, 1, 1, 1]
    assert sum(name.startswith("b") for name in counts) == 6
    assert chosen(0) == chosen(0) != chosen(1)


def test_transition_clips_are_two_equal_parts_with_different_labels(tmp_path):
    segments = [
        (0, 3, "sitting"),
        (3, 4, "standing"),
        (4, 9, "Standing"),
        (9, 15, "waving"),
        (16, 20, "sitting"),
    ]
    rows = [{"video": "v.mp4", "start_s": s, "end_s": e, "action": a, "subject": "p"} for s, e, a in segments]
    write_table(tmp_path / "segments.csv", rows[::-1])
    out = tmp_path / "samples.csv"
    assert avgrid_cli("transitions", tmp_path / "segments.csv", "--label", "action", "--out", out).code == 0
    assert [(float(r["start_s"]), float(r["end_s"]), r["action"], r["subject"]) for r in read_csv(out)] == [
        (2, 4, "sitting|standing", "p"),
        (4, 14, "Standing|waving", "p"),
    ]
