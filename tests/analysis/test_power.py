import json

import pytest

import avgrid
from support.studies import avgrid_cli
from support.transcripts import analyzed, faces, speakers


def test_more_faces_and_clips_find_smaller_gaps_and_more_rows_need_larger_ones(tmp_path):
    rows = faces({"a": 0.2, "b": 0.2}, size=3, model="x")
    analyzed(tmp_path, rows)
    result = avgrid_cli("power", tmp_path / "out", "--faces", "4,10,40", "--clips", "6,24", "--json")
    gaps = {(line["units"], line["clips"]): line["gap"] for line in json.loads(result.out)["lines"]}
    assert gaps[4, 6] is None and gaps[10, 6] > gaps[10, 24] > gaps[40, 24] > 0
    assert "the pilot is small" in avgrid_cli("power", tmp_path / "out").out

    analyzed(tmp_path, [row | {"model": model} for model in "xyzuvwq" for row in rows])
    found = avgrid.power(tmp_path / "out", units=[5, 10], clips=[6], where={"model": "x"})
    assert found.families == 7 and found.lines[1]["gap"] > 1.2 * gaps[10, 6]
    assert found.lines[0]["gap"] is None  # 7 × 2 of the 252 arrangements is over 5%


def test_a_gap_comes_with_a_range_and_groups_may_be_unequal(tmp_path):
    analyzed(tmp_path, speakers({"a": 0.2, "b": 0.2}, size=30))
    result = avgrid_cli("power", tmp_path / "out", "--units", "10,155,10:300", "--clips", 4, "--json")
    small, large, unequal = json.loads(result.out)["lines"]
    assert (unequal["units"], unequal["other_units"]) == (10, 300)
    assert small["gap"] > unequal["gap"] > 2 * large["gap"]
    assert all(line["gap_low"] < line["gap"] < line["gap_high"] for line in (small, large, unequal))
    assert "10 and 300" in avgrid_cli("power", tmp_path / "out", "--units", "10:300").out


def test_one_clip_a_speaker_cannot_say_what_more_would_bring(tmp_path):
    analyzed(tmp_path, speakers({"a": 0.2, "b": 0.2}, clips=1))
    (line,) = avgrid.power(tmp_path / "out", units=[20], clips=[1, 10]).lines
    assert line["clips"] == 1 and "cannot tell what more clips" in line["note"]


def test_an_attribute_within_speakers_is_planned_as_paired(tmp_path):
    rows = speakers({"a": 0.05, "b": 0.5}, size=30)
    rows = [row | {"style": "fh"[(n + n // 4) % 2]} for n, row in enumerate(rows)]  # each sentence has both
    gap = analyzed(tmp_path, rows, compare=["style"]).gaps[0]
    (line,) = avgrid.power(tmp_path / "out", units=[60]).lines
    assert line["gap"] == pytest.approx((gap["high"] - gap["gap"]) * (2.0 + 0.85) / 2.0, rel=0.01)


@pytest.mark.parametrize(
    "options",
    [["--faces", "ten"], ["--faces", "1"], ["--faces", "10:"], ["--faces", "1:30"], ["--power", "80"], []],
)
def test_what_cannot_be_planned_is_refused(tmp_path, options):
    analyzed(tmp_path, speakers({"a": 0.2} | ({"b": 0.2} if options else {}), size=3))
    assert avgrid_cli("power", tmp_path / "out", *options).code == 2
