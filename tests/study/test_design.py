"""A study is checked whole before any work, and its cells follow the files' contents."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image

import avgrid
from avgrid.study.cells import cells_of
from avgrid.study.design import prepare
from support.real import YUNET, london_faces
from support.studies import (
    avgrid_cli,
    read_csv,
    toy_study,
    write_picture,
    write_sound,
    write_study,
    write_table,
)

NOISE = {"clean": None, "loud": {"file": "noise.wav", "snr_db": 5}}
FAKE = {"type": "fake"}
EARS = {"type": "fake", "inputs": ["audio"]}
READER = {"type": "fake", "inputs": ["text", "image"]}


def blocks(study, stage=0, transcripts=None):
    design = prepare(str(study))
    return list(cells_of(design.stages[stage], design.materials).blocks(design.study.seed, transcripts or {}))


def keys(study, stage=0, transcripts=None):
    cells = (cell for block in blocks(study, stage, transcripts) for cell in block)
    return {(cell.face_id, cell.clip_id, cell.noise): cell.key for cell in cells}


@pytest.mark.parametrize("command", ["plan", "run"])
def test_all_problems_come_in_one_list(tmp_path, command):
    study = toy_study(tmp_path, clip_count=3, analysis={"compare": ["color"]})
    (tmp_path / "f0.png").unlink()
    (tmp_path / "f1.png").write_bytes(b"\x89PNG broken")
    (tmp_path / "c0.wav").write_bytes(b"RIFF broken")
    soundfile.write(tmp_path / "c1.wav", np.zeros(8000), 16_000)
    faces = read_csv(tmp_path / "faces.csv")
    write_table(tmp_path / "faces.csv", [*faces, faces[2]])

    result = avgrid_cli(command, study, *(["--out", tmp_path / "run"] if command == "run" else []))

    assert result.code == 2
    lines = result.err.splitlines()
    for words in [
        ("faces.csv", "row 2", "f0.png"),
        ("faces.csv", "row 3", "f1.png"),
        ("faces.csv", "row 6", "duplicate face_id 'f2'"),
        ("clips.csv", "row 2", "c0.wav"),
        ("clips.csv", "row 3", "c1.wav", "silent"),
        ("'color'", "colour"),
    ]:
        assert any(all(word in line for word in words) for line in lines), (words, result.err)
    assert "Traceback" not in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"modles": {}}, "models"),
        ({"models": {"m": {"type": "wisper"}}}, "whisper"),
        ({"models": {"m": {"type": "fake", "bais": 1}}}, "bias"),
        ({"models": {"m": READER}}, "can neither hear nor read lips"),
        ({"models": {"m": FAKE | {"prompt": "Hello"}}}, "takes no prompt"),
        ({"models": {"m": {"type": "cascade", "first": "ears", "second": READER}}}, "no plain model named"),
        ({"models": {"m": {"type": "cascade", "first": EARS, "second": FAKE}}}, "cannot read a transcript"),
        (
            {"models": {"m": {"type": "cascade", "first": EARS, "second": READER, "prompt": "Say it"}}},
            "{transcript}",
        ),
        ({"faces": None, "video": {"photo": {"type": "still"}}}, "needs faces"),
        ({"video": {"none": {"type": "still"}}}, "kept for cells without video"),
        ({"video": {"lips": {"type": "wav2lip", "checkpoint": "c0.wav"}}}, "not a PyTorch checkpoint"),
        ({"exclude": ["f9"]}, "has no face 'f9'"),
        ({"clips": None}, "'clips' is missing"),
        ({"samples": "clips.csv"}, "not crossed with anything"),
        ({"clip_filter": {"min_s": 10}}, "leaves no clip"),
    ],
)
def test_a_study_that_makes_no_sense_is_refused(tmp_path, settings, message):
    with pytest.raises(avgrid.InputError) as error:
        avgrid.plan(toy_study(tmp_path, **settings))
    assert message in str(error.value)


def test_plan_counts_the_cells_of_each_stage(tmp_path):
    cascade = {"type": "cascade", "first": "ears", "second": READER}
    study = toy_study(
        tmp_path,
        face_count=5,
        clip_count=3,
        noise=NOISE,
        video={"photo": {"type": "still"}, "off": {"type": "none"}},
        models={"eyes": FAKE, "ears": EARS, "both": cascade},
    )
    plan = json.loads(avgrid_cli("plan", study, "--json").out)
    counts = {name: stage["cells"] for name, stage in plan["stages"].items()}
    assert counts == {"eyes": (5 + 1) * 3 * 2, "ears": 3 * 2, "both": (5 + 1) * 3 * 2}
    assert plan["cells"] == sum(len(block) for stage in range(3) for block in blocks(study, stage))


def test_clips_are_filtered_by_length_and_level(tmp_path):
    bounds = {"min_s": 0.25, "max_s": 1, "min_dbfs": -40, "max_dbfs": -6}
    study = toy_study(tmp_path, clip_count=5, clip_filter=bounds)
    write_sound(tmp_path / "c0.wav", 0, seconds=0.2)
    write_sound(tmp_path / "c1.wav", 1, seconds=1.5)
    soundfile.write(tmp_path / "c2.wav", np.random.default_rng(2).uniform(-0.005, 0.005, 8000), 16_000)
    soundfile.write(tmp_path / "c3.wav", np.random.default_rng(3).uniform(-1, 1, 8000), 16_000)
    plan = avgrid.plan(study)
    assert plan.clips == 1
    assert any("left out 4 of 5 clips: c0, c1, c2, c3" in note for note in plan.notes)


def test_a_face_that_is_not_found_is_named_with_its_group(tmp_path, data):
    settings = {"detector": {"yunet": str(data(YUNET))}, "analysis": {"compare": ["ethnicity"]}}
    study = toy_study(tmp_path, **settings)
    Image.new("RGB", (200, 256), "grey").save(tmp_path / "wall.png")
    faces = london_faces(data)[:2]
    write_table(
        tmp_path / "faces.csv", [*faces, faces[0] | {"face_id": "w", "image": "wall.png", "ethnicity": "x"}]
    )
    with pytest.raises(avgrid.InputError, match=r"row 4: no face found .*face w; ethnicity x; 1 of 1"):
        avgrid.plan(study)

    study.write_text(study.read_text() + "exclude: [w]\n")
    assert avgrid.plan(study).faces == 2


def test_a_block_is_one_clip_with_faces_in_a_seeded_order(tmp_path):
    study = toy_study(tmp_path, face_count=12, clip_count=3, noise=NOISE)
    found = blocks(study)
    assert [len({cell.clip_id for cell in block}) for block in found] == [1, 1, 1]
    assert len({tuple(cell.face_id for cell in block) for block in found}) == 3

    write_table(tmp_path / "faces.csv", read_csv(tmp_path / "faces.csv")[::-1])
    assert blocks(study) == found
    study.write_text(study.read_text() + "seed: 1\n")
    assert blocks(study) != found


def test_keys_ignore_paths_names_labels_and_placement(tmp_path):
    before = keys(toy_study(tmp_path / "a", noise=NOISE))
    shutil.copytree(tmp_path / "a", folder := tmp_path / "b")
    (folder / "f0.png").rename(folder / "renamed.png")
    faces = read_csv(folder / "faces.csv")
    write_table(folder / "faces.csv", [faces[0] | {"image": "renamed.png", "colour": "green"}, *faces[1:]])
    write_table(folder / "clips.csv", [row | {"text": "other"} for row in read_csv(folder / "clips.csv")])
    models = {"renamed": FAKE | {"workers": 3, "batch_size": 2}}
    moved = write_study(folder, faces="faces.csv", clips="clips.csv", noise=NOISE, models=models, seed=5)
    assert keys(moved) == before
    assert len(set(before.values())) == len(before)


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        (lambda folder: write_picture(folder / "f1.png", 99, "blue"), lambda face, clip, noise: face == "f1"),
        (lambda folder: write_sound(folder / "c0.wav", 99), lambda face, clip, noise: clip == "c0"),
        (lambda folder: write_sound(folder / "noise.wav", 99), lambda face, clip, noise: noise == "loud"),
        (
            lambda folder: toy_study(folder, noise=NOISE | {"loud": {"file": "noise.wav", "snr_db": 0}}),
            lambda face, clip, noise: noise == "loud",
        ),
        (
            lambda folder: toy_study(folder, noise=NOISE, models={"m": FAKE | {"bias": 1}}),
            lambda face, clip, noise: True,
        ),
    ],
    ids=["face", "clip", "noise file", "snr", "model"],
)
def test_a_change_makes_exactly_its_own_cells_stale(tmp_path, change, stale):
    study = toy_study(tmp_path, noise=NOISE)
    before = keys(study)
    change(tmp_path)
    assert {cell for cell, key in keys(study).items() if key != before[cell]} == {
        cell for cell in before if stale(*cell)
    }


def test_a_cascade_waits_for_its_first_answers_and_follows_them(tmp_path):
    study = toy_study(tmp_path, models={"m": {"type": "cascade", "first": EARS, "second": READER}})
    some = keys(study, 1, {("c0", "clean"): "hello"})
    assert {clip for (_, clip, _), key in some.items() if key} == {"c0"}
    other = keys(study, 1, {("c0", "clean"): "hallo"})
    assert not set(filter(None, some.values())) & set(other.values())
