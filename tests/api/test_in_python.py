import pandas as pd
import pyarrow as pa
import pytest
import yaml

import avgrid
from support.studies import answers, toy_study
from support.transcripts import analyzed, speakers


def test_a_dict_gives_what_its_file_gives(tmp_path, without_ray, monkeypatch):
    path = toy_study(tmp_path, noise={"loud": {"file": "noise.wav", "snr_db": 0}})
    study = yaml.safe_load(path.read_text()) | {"clips": tmp_path / "clips.csv"}
    monkeypatch.chdir(tmp_path)
    assert avgrid.plan(study) == avgrid.plan(path)
    assert avgrid.check(study, quiet=True).passed
    outcome = avgrid.run(study, "run", quiet=True)
    found = answers(tmp_path / "run")
    assert avgrid.run(path, "run", quiet=True).answers.asked == 0
    assert answers(tmp_path / "run") == found and not (tmp_path / "run/earlier").exists()
    assert len(repr(outcome)) < 300 and "8 of 8 cells" in outcome._repr_html_()


def test_a_dicts_problems_name_their_keys():
    study = {"name": "x", "clips": "c.csv", "models": {"m": {"type": "whisper", "modle": "a"}}, "repeats": 0}
    with pytest.raises(avgrid.InputError) as raised:
        avgrid.plan(study)
    first, second = raised.value.problems
    assert first == "the study: models.m: unknown key 'modle'. Did you mean 'model'?"
    assert second.startswith("the study: repeats: ")
    with pytest.raises(avgrid.InputError, match="a file's path or a dict, and not a DataFrame"):
        avgrid.plan(pd.DataFrame())


def test_a_reports_tables_equal_its_files(tmp_path):
    rows = speakers({"<b>a": 0.1, "b": 0.3}, model="x") + speakers({"<b>a": 0.1, "b": 0.2}, model="y")
    report = analyzed(tmp_path, rows)
    for name in ("overall", "groups", "pairs", "gaps", "contrasts"):
        saved, found = pd.read_csv(tmp_path / f"out/{name}.csv"), report.to_pandas(name)
        assert list(found) == list(saved) and len(found) == len(saved) > 0
        numbers = found.select_dtypes("number")
        pd.testing.assert_frame_equal(numbers, saved[list(numbers)], check_dtype=False)
    assert report.to_arrow().schema.field("p_within_clip").type == pa.float64()
    assert report.to_arrow("cells").num_rows == len(rows)
    with pytest.raises(avgrid.InputError, match="Did you mean 'groups'"):
        report.to_arrow("group")
    assert len(repr(report)) < 250 and "whose accent is “b” worse" in repr(report)
    page = report._repr_html_()
    assert "&lt;b&gt;a" in page and "<b>" not in page and f"{report.gaps[0]['gap']:.2f}" in page
    analyzed(tmp_path, rows[:4])
    with pytest.raises(avgrid.InputError, match="now holds another report"):
        report.to_arrow("cells")


def test_a_table_in_memory_is_analyzed_as_its_file_is(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.3}, model="m")
    rows[0]["hypothesis"], rows[1]["hypothesis"], rows[2]["accent"] = None, "NA", None
    wanted, frame = analyzed(tmp_path, rows), pd.DataFrame(rows).astype({"accent": "category"})
    for table in (frame.set_index("speaker"), pa.table(frame)):
        assert (
            avgrid.analyze(table, tmp_path / "more", unit="speaker", compare="accent", quiet=True) == wanted
        )
    assert avgrid.gate(tmp_path / "more", max_gap=1).outcome == "fail"
    with pytest.raises(avgrid.InputError, match="the table has no column 'person'"):
        avgrid.analyze(frame, tmp_path / "more", unit="person")
    for slip in ({"score": frame.speaker.str.len()}, {"weight": frame.speaker}, {"item": ["clip"]}):
        with pytest.raises(avgrid.InputError, match="takes a column's name"):
            avgrid.analyze(frame, tmp_path / "more", unit="speaker", **slip)
    with pytest.raises(avgrid.InputError, match="not a list"):
        avgrid.analyze(rows, tmp_path / "more", unit="speaker")
