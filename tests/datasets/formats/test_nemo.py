import gzip
import json

import pytest

import avgrid
from avgrid.errors import InputError
from support.corpora import cut, imported, record
from support.studies import avgrid_cli, read_csv, write_table


def manifest(path, *rows):
    path.write_text("".join(json.dumps({"text": "Hello", **row}) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("form", ["lines", "list", "gzip", "utf-16"])
def test_parts_and_fields(tmp_path, form):
    long, short = record(tmp_path / "wav/long.wav", 0, seconds=3), record(tmp_path / "wav/001.flac", 1, 0.54)
    rows = [
        {"audio_filepath": "wav/long.wav", "duration": 1.25, "text": "NA", "speaker": "007"},
        {"audio_filepath": "wav/long.wav", "offset": 1.5, "duration": 0.5, "text": "null", "speaker": 7},
        {"audio_filepath": "wav/long.wav", "offset": 2, "text": "Él", "meta": {"Age": 30}, "tokens": [1]},
        {"audio_filepath": str(tmp_path / "wav/001.flac"), "duration": 0.5, "text": "1.0", "speaker": "007"},
    ]
    lines = json.dumps(rows, indent=1) if form == "list" else "\r\n".join(map(json.dumps, rows))
    data = lines.encode("utf-16" if form == "utf-16" else "utf-8")
    (path := tmp_path / "test_manifest.json").write_bytes(gzip.compress(data) if form == "gzip" else data)
    found = imported("nemo", path, tmp_path)
    assert found.column("clip_id", "text", "speaker", "meta_age") == [
        ("long_0000000", "NA", "007", ""),
        ("long_0001500", "null", "7", ""),
        ("long_0002000", "Él", "", "30"),
        ("001", "1.0", "007", ""),
    ]
    found.hears(cut(long, 0, 1.25), cut(long, 1.5, 2), cut(long, 2), short)
    assert "who speaks in 1 of 4 clips" in found.notes and "lists or bytes: tokens" in found.notes


@pytest.mark.parametrize(("duration", "end_s"), [(1.5, 1.5), (1, 1), (2, None), (2.55, None), (1000, None)])
def test_a_duration_alone_cuts_only_a_file_that_is_plainly_longer(tmp_path, duration, end_s):
    pcm = record(tmp_path / "a.wav", 0, seconds=2.6)
    path = manifest(tmp_path / "m.json", {"audio_filepath": "a.wav", "duration": duration})
    imported("nemo", path, tmp_path).hears(cut(pcm, 0, end_s))


@pytest.mark.parametrize(
    ("field", "labels"),
    [("channel_selector", (1, 0)), ("channel", (1, 0)), ("channel", (2, 1)), ("channel", "BA")],
)
def test_channels(tmp_path, field, labels):
    left, right = record(tmp_path / "a.wav", 0, channels=2)
    path = manifest(tmp_path / "m.json", *({"audio_filepath": "a.wav", field: label} for label in labels))
    imported("nemo", path, tmp_path).hears(right, left)


def test_only_the_rows_that_are_kept_are_written_out_and_always_alike(tmp_path):
    record(tmp_path / "a.wav", 0, seconds=4, channels=2, rate=8000)
    rows = (
        {"audio_filepath": "a.wav", "offset": n, "duration": 1, "channel": "AB"[n % 2], "who": f"0{n % 2}"}
        for n in range(4)
    )
    manifest(tmp_path / "dev_manifest.json", {"audio_filepath": "a.wav"})
    manifest(tmp_path / "test_manifest.json", *rows)
    write_table(tmp_path / "people.csv", [{"ID": "00", "Gender": "f"}, {"ID": "01", "Gender": "m"}])
    command = ["import", "nemo", tmp_path, "--out", tmp_path / "c.csv", "--column", "speaker=who"]
    command += ["--speakers", tmp_path / "people.csv"]
    assert "several manifests: dev, test" in avgrid_cli(*command).err
    assert avgrid_cli(*command, "--split", "test", "--per-group", 1).code == 0
    few = read_csv(tmp_path / "c.csv")
    assert sorted(row["gender"] for row in few) == ["f", "m"]
    assert len(list(tmp_path.glob("c_audio/*"))) == 2
    assert avgrid_cli(*command, "--split", "test").code == 0
    assert all(row in read_csv(tmp_path / "c.csv") for row in few)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"audio_filepath": "a.wav", "text": "A"}\n{"audio_filepath": "a.w', "row 2: this is not a JSON"),
        ('{"audio_filepath": "a.wav", "text": "A", "text": "B"}', "'text' twice"),
        ('{"audio_filepath": "a.wav", "text": "A", "Text": "B"}', "'text' appears twice"),
        (
            '{"audio_filepath": "a.wav", "pred_text": "A"}',
            "no column of text, but .*pred_text.* --column text=",
        ),
        ('{"audio_filepath": "a.wav", "text": "A", "offset": -1}', "row 1: the offset '-1' is not a time"),
        ('{"audio_filepath": "a.wav", "text": "A", "channel": 1}', "counts from 0 or from 1"),
        ('{"audio_filepath": "a.wav", "text": ""}', "no clip to write"),
        ('{"audio_filepath": "a.wav", "text": "A"}\n{"text": "B"}', "row 2: it names no file"),
        ('{"audio_filepath": "a.wav", "text": "A"}\n{"audio_filepath": "a.wav", "text": ["B"]}', "lists"),
        ("[1]", "row 1: this is not a JSON object"),
        ("", "has no rows"),
    ],
)
def test_faults_are_named(tmp_path, content, cause):
    record(tmp_path / "a.wav", 0, channels=2)
    (tmp_path / "m.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        avgrid.import_dataset("nemo", tmp_path / "m.json", tmp_path / "clips.csv")
