"""One manifest gives the same clips whether it is imported or is a study's table."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import soundfile

from avgrid.errors import InputError
from avgrid.stimuli.media import audio
from avgrid.study.design import prepare
from support.corpora import cut, imported, record
from support.studies import write_study


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    record(folder / "stereo.wav", 2, channels=2)
    return folder, {"long": record(folder / "long.wav", 0, 4), "short": record(folder / "short.wav", 1, 1)}


def manifest(folder, sounds, rows, column="path"):
    lines = ({column: str(sounds[0] / f"{name}.wav"), "text": "A", **row} for name, row in rows)
    (folder / "m.json").write_text("\n".join(map(json.dumps, lines)))
    return folder / "m.json"


def direct(folder, column="path", key="clips", **columns):
    table = {"file": "m.json", "columns": {"audio": column, **columns}}
    study = write_study(folder, **{key: table}, models={"m": {"type": "fake"}})
    return list(prepare(str(study)).materials.items.values())


def heard(items):
    return [audio.decode(item.media["audio"].read(), "", item.start_s, item.end_s) for item in items]


@pytest.mark.parametrize(
    ("rows", "parts"),
    [
        ([("long", {"start_ms": 500, "end_ms": 1500})], [(0.5, 1.5)]),
        ([("long", {"Start (ms)": n, "durationMs": 250}) for n in (0, 500)], [(0, 0.25), (0.5, 0.75)]),
        ([("long", {"start": 2, "end": 3, "duration": 1})], [(2, 3)]),
        ([("long", {"segment_start_time": "0:02", "duration": 0.5})], [(2, 2.5)]),
        ([("long", {"onset": 1, "offset": 2, "duration": 1})], [(1, 2)]),
        ([("short", {"start_ms": 12_000_500, "end_ms": 12_001_500})], [(0, None)]),
        ([("short", {"offset": 90, "duration": 1})], [(0, None)]),
        ([("short", {"offset": 0.1, "duration": 0.9})], [(0.1, None)]),
        ([("long", {"word_start": 1, "word_end": 2})], [(0, None)]),
        ([("long", {"start": "12.03.2021", "end": "13.03.2021"})], [(0, None)]),
    ],
    ids=range(10),
)
def test_times(tmp_path, sounds, rows, parts):
    expected = [cut(sounds[1][name], *part) for (name, _), part in zip(rows, parts, strict=True)]
    imported("nemo", manifest(tmp_path, sounds, rows), tmp_path).hears(*expected)
    for key in ("clips", "samples") if "start" not in rows[0][1] else ("clips",):
        np.testing.assert_equal(heard(direct(tmp_path, key=key)), expected)


@pytest.mark.parametrize(("row", "part"), [({"duration": 1.5}, (0, 1.5)), ({"offset": 3}, (3, None))])
def test_only_in_nemos_manifests_does_half_of_its_pair_count(tmp_path, sounds, row, part):
    pcm = sounds[1]["long"]
    for column, expected in (("audio_filepath", cut(pcm, *part)), ("path", pcm)):
        imported("folder", manifest(tmp_path, sounds, [("long", row)], column), tmp_path).hears(expected)
        np.testing.assert_equal(heard(direct(tmp_path, column)), [expected])


def test_milliseconds_that_are_mapped_stay_milliseconds(tmp_path, sounds):
    path = manifest(tmp_path, sounds, [("long", {"start_ms": 0, "end_ms": 3500})])
    columns, expected = {"start_s": "start_ms", "end_s": "end_ms"}, cut(sounds[1]["long"], 0, 3.5)
    imported("folder", path, tmp_path, columns=columns).hears(expected)
    np.testing.assert_equal(heard(direct(tmp_path, **columns)), [expected])


def test_a_stream_that_states_no_length_is_measured(tmp_path, sounds):
    soundfile.write(path := tmp_path / "long.wav", sounds[1]["long"], 16_000)
    path.write_bytes((data := path.read_bytes())[:40] + bytes(4) + data[44:])
    manifest(tmp_path, [tmp_path], [("long", {"start": 1, "end": 2})])
    np.testing.assert_equal(heard(direct(tmp_path)), [cut(sounds[1]["long"], 1, 2)])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("long", {"start": 500, "end": 1500})], "milliseconds, samples or frames"),
        ([("long", {"start_sample": 8000, "end_sample": 16000})], "milliseconds, samples or frames"),
        ([("long", {"start_ms": "1,000", "end_ms": "2,000"})], "is not a time"),
        ([("short", {"offset": n, "duration": 1}) for n in (0, 1)], "lasts 1.00 s"),
        ([("long", {"start_ms": "1 000", "end_ms": "2 000"})], "is not a time"),
        ([("long", {"start_ms": "1.000", "end_ms": "2.000"})], "lasts 0.00 s"),
        ([("long", {"offset": offset, "duration": 1}) for offset in ("#REF!", 2)], "is not a time"),
    ],
    ids=range(7),
)
def test_unclear_times_are_refused(tmp_path, sounds, rows, cause):
    with pytest.raises(InputError, match=cause):
        imported("folder", manifest(tmp_path, sounds, rows), tmp_path)
    with pytest.raises(InputError, match=cause):
        direct(tmp_path)


@pytest.mark.parametrize(("name", "value"), [("channel", "B"), ("channel_selector", 0)])
def test_one_side_of_a_call_is_never_heard_with_the_other(tmp_path, sounds, name, value):
    manifest(tmp_path, sounds, [("short", {name: value}), ("stereo", {name: value})])
    with pytest.raises(InputError, match=f"^[^\n]*row 2: {name} is {value}, but a study hears all 2"):
        direct(tmp_path)
    assert len(direct(tmp_path, **{name: None})) == 2


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_forms_of_json_and_names_of_speakers(tmp_path, sounds, orient):
    paths = [str(sounds[0] / f"{name}.wav") for name in ("long", "short")]
    frame = pd.DataFrame({"path": paths, "text": ["A", "B"], "person_id": ["07", "7"]})
    (tmp_path / "m.json").write_bytes(gzip.compress(frame.to_json(orient=orient).encode()))
    expected = [("A", "07"), ("B", "7")]
    assert imported("nemo", tmp_path / "m.json", tmp_path).column("text", "speaker") == expected
    assert [(item.text, item.attributes["clip.speaker"]) for item in direct(tmp_path)] == expected


def test_a_speaker_that_is_an_object_is_its_id(tmp_path, sounds):
    path = manifest(tmp_path, sounds, [(name, {"speaker": {"id": 7, "mood": name}}) for name in sounds[1]])
    assert imported("nemo", path, tmp_path).column("speaker") == ["7", "7"]
    assert [item.attributes["clip.speaker"] for item in direct(tmp_path)] == ["7", "7"]


def test_a_namesake_on_the_disk_never_stands_in_for_an_embedded_recording(tmp_path, sounds):
    record(tmp_path / "a.wav", 5)
    held = {"bytes": (sounds[0] / "short.wav").read_bytes(), "path": "a.wav"}
    pd.DataFrame({"audio": [held], "text": ["A"]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="Use `avgrid import huggingface`"):
        imported("folder", tmp_path / "t.parquet", tmp_path)
