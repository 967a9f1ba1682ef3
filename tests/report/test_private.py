"""A page names no folder of its maker, and `show` takes no scores from another report."""

import shutil

import pytest

import avgrid
from avgrid.errors import InputError
from avgrid.report.render.private import without_folders
from support.studies import cells, toy_study, write_sound
from support.transcripts import analyzed, speakers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/srv/My Studies/asr.py", line 3', 'File "…/asr.py", line 3'),
        ("/home/anna/a/b.wav is not in /home/anna.", "…/b.wav is not in …."),
        ("--model=/mnt/w/m.bin ~/a/b file:///a/b/c /a/b and /c/d", "--model=…/m.bin …/b …/c …/b and …/d"),
        ("s3://private/a/b.wav or gs://private", "…/b.wav or …"),
        ("and/or 1/2/3 https://example.org/v1/chat </a> openai/whisper ./a/b/c a / b / c", None),
    ],
)
def test_a_path_keeps_its_last_part(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/anna")
    assert without_folders(text) == (expected or text)


def test_a_program_and_its_failures_name_no_folder(tmp_path, without_ray):
    program = tmp_path / "asr"
    program.write_text(
        '#!/bin/sh\nif [ "$(wc -c < "$1")" -gt 20000 ]; then echo "$0: too long" >&2; exit 1; fi\necho one\n'
    )
    program.chmod(0o755)
    model = {"type": "command", "run": [str(program), "{audio}"], "version": "1"}
    study = toy_study(tmp_path, 0, 4, models={"m": model})
    write_sound(tmp_path / "c3.wav", 3, seconds=1)
    avgrid.run(study, tmp_path / "run", quiet=True)
    assert any(f"{program}: too long" in (cell["error"] or "") for cell in cells(tmp_path / "run"))
    report = tmp_path / "run/report"
    assert "…/asr: too long" in (report / "report.html").read_text()
    for path in [report / "report.html", *report.glob("tables/*.md")]:
        assert str(tmp_path.parent) not in path.read_text().replace("\\", "")


def test_ids_that_are_paths_name_no_folder(tmp_path):
    rows = [row | {"clip": f"/data/private/{row['clip']}.wav"} for row in speakers({"a": 0.2}, size=2)]
    analyzed(tmp_path, rows, columns={"id": "clip"})
    page = (tmp_path / "out/report.html").read_text()
    assert "…/a0-0.wav" in page and "/data/private" not in page


@pytest.mark.parametrize("name", ["cell_scores.npz", "cells.parquet"])
def test_a_file_of_another_report_is_refused(tmp_path, name):
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        analyzed(tmp_path / str(seed), speakers({"a": 0.2}, size=2, seed=seed))
    shutil.copy(tmp_path / "0/out" / name, tmp_path / "1/out")
    with pytest.raises(InputError, match=f"{name} is missing, or is not the one"):
        avgrid.show(tmp_path / "1/out", metric="wer")
