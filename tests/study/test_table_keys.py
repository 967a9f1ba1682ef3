"""A study's tables as people have them: under other names, without ids, in shards, or in memory."""

import json
import random
import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import yaml

import avgrid
from avgrid.errors import InputError
from avgrid.study import design
from avgrid.study.spec import Study
from fake_models import WORDS
from support.studies import answers, avgrid_cli, avgrid_process, read_csv, toy_study, write_study, write_table

MODELS = {"m": {"type": "fake"}}


@pytest.fixture
def rows(tmp_path):
    toy_study(tmp_path, face_count=2, clip_count=4)
    return read_csv(tmp_path / "clips.csv")


def prepared(folder, **tables):
    return design.prepare(str(write_study(folder, models=MODELS, **tables)))


def items(folder, **tables):
    found = prepared(folder, **tables).materials.items
    return {name: (item.content, item.text, dict(item.attributes)) for name, item in found.items()}


def saved(path, rows, **renamed):
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(rows).rename(columns=renamed).to_json(path, orient="records", lines=True)
    return str(path)


def test_mapped_columns_give_the_clean_tables_items(tmp_path, rows):
    rows = [row | {"raw": "ONE, TWO"} for row in rows]
    names = {"clip_id": "ID", "audio": "audio_filepath", "text": "Norm Text", "speaker": "who"}
    saved(tmp_path / "lists" / "m.json", rows, **names, raw="text")
    clips = {"file": "lists/m.json", "columns": names, "folder": "."}
    assert items(tmp_path, clips=clips) == items(tmp_path, clips="clips.csv")
    assert "Its own text is left out" in " ".join(prepared(tmp_path, clips=clips).notes)


def test_a_column_can_serve_twice_change_places_or_be_left_out(tmp_path, rows):
    columns = {"item": "text", "accent": "speaker", "speaker": "accent", "clip_id": None}
    (name, (_, text, labels)), *_ = items(tmp_path, clips={"file": "clips.csv", "columns": columns}).items()
    assert (name, text) == ("c0.wav", WORDS)
    assert labels == {"clip.item": WORDS, "clip.accent": "s0", "clip.speaker": "a"}


@pytest.mark.parametrize("key", ["clips", "samples", "faces"])
def test_the_mapping_that_a_message_shows_is_the_one_that_works(tmp_path, rows, key):
    table = read_csv(tmp_path / "faces.csv") if key == "faces" else rows
    saved(tmp_path / "my table.json", table, audio="audio_filepath", text="sentence", image="file_name")
    others = {"clips": "clips.csv"} if key == "faces" else {}
    with pytest.raises(InputError) as raised:
        prepared(tmp_path, **others, **{key: "my table.json"})
    shown = yaml.safe_load(re.search(rf"{key}: {{.*", str(raised.value))[0])
    materials = prepared(tmp_path, **others, **shown).materials
    assert len(materials.faces if key == "faces" else materials.items) == len(table)


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ({"file": "clips.csv", "columns": {"speaker": "acent"}}, "clips.columns: .*Did you mean 'accent'"),
        ({"file": "clips.csv", "columns": {"acent": None}}, "clips.columns: .*no column 'acent'"),
        ({"file": "faces.csv", "columns": {"image": "audio"}}, "avgrid's name comes first: audio: image"),
        ({"file": "clips.csv", "colums": {}}, r"line \d+: clips: unknown key 'colums'. Did you mean"),
        ({"file": "clips.csv", "folder": "nowhere"}, "clips.folder: .*nowhere is not a folder"),
        ({"file": {"a": 1}}, "clips.file: give a path"),
        ({"columns": {}}, "the key 'file' is missing"),
        (["clips.csv", "c*.csv"], "clips.csv is given twice"),
        (["clips.csv", "faces.csv"], "are not parts of one table"),
        ([], "at least 1 item"),
        ("x*.csv", "matches no file"),
        (".", "is a folder. Name its tables"),
    ],
    ids=range(12),
)
def test_a_bad_table_key_names_its_cause(tmp_path, rows, clips, message):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, clips=clips)


def test_made_ids_are_readable_and_stay_when_rows_move_or_come(tmp_path, rows):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/c0.wav").write_bytes((tmp_path / "c3.wav").read_bytes())
    table = [
        {"audio": "c0.wav", "text": "a"},
        {"audio": "c0.wav", "text": "b", "start_s": 0.05},
        {"audio": "c0.wav", "text": "c", "end_s": 0.2},
        {"audio": str(tmp_path / "c0.wav"), "text": "d"},
        {"audio": "../c1.wav", "text": "e"},
        {"audio": "../c1.wav", "text": "f"},
    ]

    def ids(table):
        return {
            text: name
            for name, (_, text, _) in items(tmp_path, clips=saved(tmp_path / "lists/m.json", table)).items()
        }

    first = ids(table)
    assert [first[text] for text in "abc"] == ["c0.wav", "c0.wav@0.05", "c0.wav@0-0.2"]
    assert re.fullmatch(r"c0\.wav#\w{8}", first["d"]) and len(set(first.values())) == 6
    more = [*table, {"audio": "../c2.wav", "text": "g"}, table[0]]
    random.Random(0).shuffle(more)
    assert ids(more).items() > first.items()
    assert "1 rows repeat an earlier one" in " ".join(prepared(tmp_path, clips="lists/m.json").notes)


def test_shards_are_one_table_whose_faults_name_their_file(tmp_path, rows):
    for number in range(2):
        saved(tmp_path / f"test-0000{number}-of-00002.json", rows[2 * number : 2 * number + 2])
    assert items(tmp_path, clips="test-*.json") == items(tmp_path, clips="clips.csv")
    assert "only 1 of the 2 files" in " ".join(prepared(tmp_path, clips="test-00000-*.json").notes)
    saved(tmp_path / "test-00001-of-00002.json", [rows[2], rows[0]])
    with pytest.raises(
        InputError, match=r"00001-of-00002.json, row 2: duplicate .* in \S*00000-of-00002.json, row 1"
    ):
        prepared(tmp_path, clips="test-*.json")


def test_one_relative_path_in_two_shards_folders_is_two_files(tmp_path, rows):
    for number in range(2):
        saved(tmp_path / f"part [{number}]" / "m.json", [{"audio": "1.wav", "text": "one"}])
        (tmp_path / f"c{number}.wav").rename(tmp_path / f"part [{number}]" / "1.wav")
    for clips in ("**/m.json", ["part [0]/*.json", "part [1]/m.json"]):
        assert len({content for content, _, _ in items(tmp_path, clips=clips).values()}) == 2


@pytest.mark.parametrize("name", ["speaker_id", "client_id", "spk", "SpeakerID"])
def test_speakers_under_another_name_are_still_speakers(tmp_path, rows, name):
    people = ["aB", "Ab", "aB", "NA"]
    saved(
        tmp_path / "m.json",
        [row | {"speaker": who} for row, who in zip(rows, people, strict=True)],
        speaker=name,
    )
    found = prepared(tmp_path, clips="m.json", analysis={"within": [name]})
    assert [clip.attributes["clip.speaker"] for clip in found.materials.items.values()] == people
    assert "is taken to be the speaker" in " ".join(found.notes)
    alone = prepared(tmp_path, clips={"file": "m.json", "columns": {"speaker": None}})
    assert "clip.speaker" not in alone.materials.items["c0"].attributes


def test_finding_the_subjects_does_not_change_which_samples_balance_chooses(tmp_path, rows):
    table = [
        {"sample_id": n, "audio": "c0.wav", "text": "a", "group": "g", "speaker": max(n, 25)}
        for n in range(30)
    ]
    samples, balance = saved(tmp_path / "m.json", table), {"by": ["group"], "per_group": 5}
    found = items(tmp_path, samples=samples, balance=balance)
    assert list(found) == list(
        items(tmp_path, samples={"file": samples, "columns": {"subject": None}}, balance=balance)
    )
    assert all(labels["sample.subject"] == labels["sample.speaker"] for _, _, labels in found.values())


def test_a_clip_that_the_filter_leaves_out_may_be_too_short_to_hear(tmp_path, rows):
    write_table(tmp_path / "clips.csv", [row | {"end_s": 0.1 if row is rows[0] else ""} for row in rows])
    with pytest.raises(InputError, match="or set `clip_filter"):
        prepared(tmp_path, clips="clips.csv")
    assert list(items(tmp_path, clips="clips.csv", clip_filter={"min_s": 0.19})) == ["c1", "c2", "c3"]


def run_given(monkeypatch, folder, **given):
    study = Study.model_validate({"name": "test", "models": MODELS, **given}, context={"folder": str(folder)})
    monkeypatch.setattr(design, "load_study", lambda path: study)
    avgrid.run(folder / "none.yaml", folder / "memory", quiet=True)
    return folder / "memory"


@pytest.mark.parametrize("show", [avgrid_cli, pytest.param(avgrid_process, marks=pytest.mark.slow)])
def test_tables_in_memory_give_the_files_run_and_export_later(tmp_path, rows, monkeypatch, without_ray, show):
    avgrid.run(tmp_path / "study.yaml", tmp_path / "files", quiet=True)
    assert json.loads((tmp_path / "files/run.json").read_text())["study"]["clips"] == str(
        tmp_path / "clips.csv"
    )
    clips = pd.DataFrame(rows).assign(file=lambda frame: frame.pop("audio").map(Path), email="a@b.example")
    run = run_given(
        monkeypatch,
        tmp_path,
        clips={"file": clips.set_index("clip_id"), "columns": {"audio": "file", "email": None}},
        faces=pa.Table.from_pylist(read_csv(tmp_path / "faces.csv")),
        analysis={"compare": ["colour"]},
    ).rename(tmp_path / "moved")
    assert answers(run) == answers(tmp_path / "files")
    assert read_csv(run / "report/groups.csv") == read_csv(tmp_path / "files/report/groups.csv")
    assert not any("a@b" in pd.read_parquet(path).to_csv() for path in run.glob("inputs/*"))
    monkeypatch.undo()
    shown = show("show", run, "--export", tmp_path / "later")
    assert shown.code == 0, shown.err
    avgrid.show(tmp_path / "files", export=tmp_path / "now")
    exported = [
        {p.name: p.read_bytes() for p in (tmp_path / name).glob("[!.]*")} for name in ("later", "now")
    ]
    assert exported[0] == exported[1] != {}


def test_media_in_memory_are_answered_and_not_kept(tmp_path, rows, monkeypatch, without_ray):
    avgrid.run(write_study(tmp_path, clips="clips.csv", models=MODELS), tmp_path / "files", quiet=True)
    audio = [{"bytes": (tmp_path / row["audio"]).read_bytes(), "path": None} for row in rows]
    run = run_given(monkeypatch, tmp_path, clips=pd.DataFrame(rows).assign(audio=audio))
    assert answers(run) == answers(tmp_path / "files")
    assert not list(run.glob("staged/*")) and len(list(run.glob("inputs/*"))) == 1
    with pytest.raises(InputError, match="media in memory, which a run folder does not keep"):
        avgrid.show(run, export=tmp_path / "out")


def test_a_bare_speaker_is_the_faces_if_only_they_have_that_column(tmp_path, rows, without_ray):
    faces = [row | {"speaker": row["face_id"]} for row in read_csv(tmp_path / "faces.csv")]
    study = {"faces": saved(tmp_path / "f.json", faces), "analysis": {"compare": ["speaker"]}}
    clips = saved(tmp_path / "m.json", rows, speaker="speaker_id")
    avgrid.run(write_study(tmp_path, clips=clips, models=MODELS, **study), tmp_path / "run", quiet=True)
    groups = {row["group"] for row in read_csv(tmp_path / "run/report/groups.csv")}
    assert groups == {face["speaker"] for face in faces}
    for clips in (rows, [row | {"speaker_id": "1"} for row in rows]):
        with pytest.raises(InputError, match="both tables have 'speaker'"):
            prepared(tmp_path, clips=saved(tmp_path / "m.json", clips), **study)


def test_subjects_by_which_clips_are_compared_are_no_people(tmp_path, rows):
    clips = saved(tmp_path / "m.json", rows, speaker="session", accent="subject")
    for compared, has_people in (("subject", False), ("session", True)):
        _, _, labels = items(tmp_path, clips=clips, analysis={"compare": [compared]})["c0"]
        assert ("clip.speaker" in labels) == has_people


def test_splits_in_memory_are_told_from_a_table_with_odd_values(tmp_path, rows):
    frame = pd.DataFrame(rows).assign(odd=[{(1, 2): 3}] * len(rows))
    study = {"name": "test", "models": MODELS}
    found = design.prepare(study | {"clips": {"file": frame, "folder": tmp_path}})
    assert list(found.materials.items) == [row["clip_id"] for row in rows]
    with pytest.raises(InputError, match=r"Give one of them, as in data\['test'\]"):
        design.prepare(study | {"clips": {"test": frame}})
