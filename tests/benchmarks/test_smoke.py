"""Each benchmark at its smoke size. They check their own results, and raise if the two sides disagree."""

import os
import shutil

import pytest

from support.benchmarks import smoke


@pytest.mark.slow
def test_scale(tmp_path):
    figures = smoke("scale", tmp_path)
    assert [figure["work"].split(",")[0] for figure in figures[:3]] == ["plan", "resume", "report"]
    assert 0.05 < figures[3]["value"] < 4


@pytest.mark.slow
def test_whisper_gives_the_pipelines_transcript(tmp_path):
    assert "1 of 1 transcripts are equal" in smoke("whisper", tmp_path)[0]["note"]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the baseline needs the ffmpeg program")
def test_video(tmp_path):
    (figure,) = smoke("video", tmp_path)
    assert figure["work"].startswith("4 files") and figure["baseline"] > 0


@pytest.mark.slow
def test_a_laptops_run_gives_the_scripts_transcript(tmp_path):
    assert "1 of 1 transcripts are equal" in smoke("laptop", tmp_path)[0]["note"]


@pytest.mark.slow
def test_analyze(tmp_path):
    beside_jiwer, larger, memory = smoke("analyze", tmp_path)
    assert beside_jiwer["baseline"] > 0 and larger["work"] == "8,000 rows" and 0.05 < memory["value"] < 2


@pytest.mark.slow
def test_engine(tmp_path):
    assert smoke("engine", tmp_path)[0]["work"].startswith("40 cells")


@pytest.mark.slow
def test_the_tuned_grid_gives_the_plain_networks_answers(tmp_path, monkeypatch):
    """The GPU's path, on the CPU, and on a host without PyAV or the services' clients."""
    for absent in ("av", "openai"):
        (tmp_path / f"{absent}.py").write_text("raise ModuleNotFoundError(__name__)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    note = smoke("grid", tmp_path, "--set=tuning=all")[0]["note"]
    assert "4 of 4 answers equal" in note and "on: crops" in note and "on: graphs" in note


@pytest.mark.slow
def test_float32_moves_nothing(tmp_path):
    pixels, logits = smoke("precision", tmp_path)
    assert pixels["value"] <= 1 and logits["value"] < 1e-3


@pytest.mark.slow
def test_sounds(tmp_path):
    figures = {figure["work"]: figure for figure in smoke("sounds", tmp_path)}
    assert 0 < figures["gain"]["value"] < figures["opus"]["value"] and figures["gain"]["baseline"] > 0
