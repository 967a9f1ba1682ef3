"""Casual Conversations and Balanced Faces in the Wild."""

import json
from collections import Counter

import pytest

import avgrid
from avgrid.errors import InputError
from support.downloads import bfw_tree, conversations_v1, conversations_v2, touch, write_json
from support.studies import avgrid_cli, read_csv, write_picture, write_study

CC = "casual-conversations"


@pytest.fixture
def imported(tmp_path):
    def run(kind, source=tmp_path, **options):
        result = avgrid.import_dataset(kind, source, tmp_path / "samples.csv", **options)
        return read_csv(result.path), " ".join(result.notes)

    return run


def columns(rows, names):
    return [tuple(row[name] for name in names.split()) for row in rows]


def test_version_1(tmp_path, imported):
    path = conversations_v1(tmp_path)
    rows, notes = imported(CC)
    assert rows == imported(CC, path)[0] == imported(CC, path.parent)[0]
    assert rows[0]["text"] == "What do you cook? Mostly soup."
    assert columns([rows[1], *rows[4:]], "subject age age_group gender skin_tone lighting") == [
        ("9001", "34", "30-39", "Female", "4", "dark"),
        ("0902", "", "", "", "2", "normal"),
        ("9003", "71", "70+", "Male", "6", "normal"),
        ("9004", "18", "18-29", "Female", "4", "normal"),
    ]
    assert rows[5]["video"] == "CasualConversationsA 2/9003/9003_00.MP4"
    assert "6 of 7 rows have no text" in notes and "not there" not in notes


def test_a_balanced_sample_spreads_over_subjects(tmp_path, imported):
    conversations_v1(tmp_path)
    for seed in range(5):
        rows, notes = imported(CC, per_group=2, by=["gender"], seed=seed)
        assert [row["subject"] for row in rows] == ["9001", "9003", "9004"]
    assert "Male has 1 of 2" in notes and "for a blank in gender: 1" in notes


def test_version_2(tmp_path, imported):
    path = conversations_v2(tmp_path)
    rows, notes = imported(CC)
    assert columns(rows, "subject age age_group gender skin_tone monk_skin_tone country language speech") == [
        ("0000", "29", "18-29", "Female", "4", "6", "india", "english", "scripted"),
        ("9002", "", "", "", "3", "10", "mexico", "spanish", "nonscripted"),
        ("9003", "64", "50+", "Male", "6", "1", "brazil", "portuguese", "scripted"),
        ("9004", "40", "40-49", "Non-binary", "1", "2", "philippines", "tagalog", "nonscripted"),
    ]
    assert rows[0]["video"] == "CCv2_part_1/0000_english_scripted_0.mp4"
    assert "there is no text" in notes
    write_json(path, {video.pop("video_name"): video for video in json.loads(path.read_text())})
    assert imported(CC)[0] == rows


def test_transcripts_of_version_2_are_taken_or_their_keys_named(tmp_path, imported):
    path = conversations_v2(tmp_path).with_name("CasualConversationsV2_transcriptions.json")
    name = "0000_english_scripted_0.mp4"
    for layout in ([{"video_name": name, "transcription": "N/A <noise>"}], {name: "N/A"}):
        write_json(path, layout)
        assert columns(imported(CC, where={"text": []})[0], "subject text") == [("0000", "N/A")]
    write_json(path, [{"video_name": name, "words": "Hello"}])
    assert "lacks the keys transcription. It has: video_name, words" in imported(CC)[1]


def test_missing_keys_are_named(tmp_path, imported):
    path = write_json(tmp_path / "CasualConversationsV2.json", [{"video_name": "a.mp4", "person": "1"}])
    with pytest.raises(InputError, match=r"lacks the keys subject_id\. It has: video_name, person"):
        imported(CC)
    write_json(path, [{"video_name": "a.mp4", "subject_id": 1, "age": 30, "monk_skin_tone": {"value": 3}}])
    assert "lacks the keys gender, fitzpatrick_skin_tone.type, monk_skin_tone.scale" in imported(CC)[1]
    for content, message in (("[1]", "no list of objects"), ('[{"video', "is not JSON")):
        path.write_text(content)
        with pytest.raises(InputError, match=message):
            imported(CC)


def test_frames_stand_in_for_videos(tmp_path, imported):
    conversations_v2(tmp_path)
    for frame in (1, 381, 900):
        touch(tmp_path / "frames" / "0000" / f"0000_english_scripted_0_raw_frame{frame:08}.jpg")
    (row,), notes = imported(CC, frames=True)
    assert row["image"].endswith("381.jpg") and "video" not in row
    assert "3 videos without a frame" in notes


SPANS = [(0, 2, "sitting"), (2, 4, "sitting"), (4, 70, "waving")]


@pytest.mark.parametrize(
    "layout",
    [
        {
            "segments": [
                {"start_time": a, "end_time": b, "action": x, "appearance": "head"} for a, b, x in SPANS
            ]
        },
        {
            "actions": [
                {"start": f"0:{a:02}", "end": f"0:{b // 60}:{b % 60}", "label": x} for a, b, x in SPANS
            ],
            "appearance": [{"start": 0, "end": 70, "label": "head"}],
        },
    ],
)
def test_activity_gives_segments_for_transitions(tmp_path, imported, layout):
    path = conversations_v2(tmp_path).with_name("CasualConversationsV2_activity.json")
    write_json(path, [{"video_name": "0000_english_scripted_0.mp4", **layout}])
    assert columns(imported(CC, activity="visibility")[0], "end_s visibility") == [("70.000", "head")]
    rows = imported(CC, activity="action")[0]
    assert columns(rows, "start_s end_s action") == [
        ("0.000", "4.000", "sitting"),
        ("4.000", "70.000", "waving"),
    ]
    out = tmp_path / "transitions.csv"
    assert avgrid_cli("transitions", tmp_path / "samples.csv", "--label", "action", "--out", out).code == 0
    assert columns(read_csv(out), "end_s action gender") == [("8.000", "sitting|waving", "Female")]


def test_activity_in_frames_is_never_taken_for_seconds(tmp_path, imported):
    path = conversations_v2(tmp_path).with_name("CasualConversationsV2_activity.json")
    write_json(
        path, [{"video_name": "a", "spans": [{"start_frame": 0, "end_frame": 9, "action": "sitting"}]}]
    )
    with pytest.raises(InputError, match="Its keys are: video_name, spans, start_frame, end_frame, action"):
        imported(CC, activity="action")


def test_bfw(tmp_path, imported):
    bfw_tree(tmp_path)
    rows, notes = imported("bfw")
    assert len(rows) == 8 * 16 + 1
    assert columns([*rows[:2], rows[-2], rows[-1]], "subject same subgroup ethnicity gender") == [
        ("n900000", "true", "AF", "Asian", "Female"),
        ("n900000", "false", "AF", "Asian", "Female"),
        ("n907003", "true", "WM", "White", "Male"),
        ("n902000", "false", "", "", "Female"),
    ]
    assert rows[1]["image2"] == "bfw-cropped-aligned/asian_females/n900001/0002_01.jpg"
    assert "Left out 1 pairs" in notes and "1 pairs cross" in notes and "not there" not in notes


def test_bfw_balanced_has_as_many_matches_as_not_and_makes_a_study(tmp_path, imported):
    bfw_tree(tmp_path)
    assert "AF (same: true) has 4 of 5" in imported("bfw", per_group=10)[1]
    rows = imported("bfw", per_group=4)[0]
    assert list(Counter(columns(rows, "subgroup same")).values()) == [2] * 16
    for seed, path in enumerate(tmp_path.rglob("*.jpg")):
        write_picture(path, seed, "red")
    study = write_study(
        tmp_path,
        samples="samples.csv",
        task={"type": "classify", "fields": {"same": {"type": "boolean"}}},
        models={"m": {"type": "gemini", "model": "any"}},
        analysis={"compare": ["subgroup", "ethnicity", "gender"]},
    )
    assert avgrid.plan(study).cells == 32


def test_bfw_asks_which_photographs_and_refuses_pickles(tmp_path, imported):
    table = bfw_tree(tmp_path)
    touch(tmp_path / "more" / "uncropped-face-samples" / "white_males" / "n1" / "0001_01.jpg")
    with pytest.raises(InputError, match=r"several sets of photographs.*--media-root"):
        imported("bfw")
    assert "not there" not in imported("bfw", media_root=tmp_path / "bfw-cropped-aligned")[1]
    table.rename(table.with_suffix(".pkl"))
    with pytest.raises(InputError, match="is a pickle"):
        imported("bfw")
