"""The accent audit's own study file, on real recognisers and real speech."""

import shutil
from pathlib import Path

import pytest

import avgrid
from support.studies import avgrid_cli, cells
from support.transcripts import lines, one

JOB = Path(__file__).parents[2] / "jobs/accent_audit.yaml"


@pytest.mark.slow
def test_whisper_base_and_its_remedies_on_common_voice(tmp_path, data, without_ray):
    study, run = Path(shutil.copy(JOB, tmp_path)), tmp_path / "run"
    study.write_text(study.read_text().replace("min_s: 5", "min_s: 1"))  # so that few clips make whole groups
    chosen = ["--languages", "en", "--accents", "us,indian", "--per-accent", 5, "--per-speaker", 1]
    table = tmp_path / "data/accent_clips.csv"
    assert avgrid_cli("import", "common-voice", data("common-voice"), *chosen, "--out", table).code == 0
    report = avgrid.run(study, run, quiet=True).report
    models = ["whisper-base", "base-beams", "base-hybrid.first", "base-hybrid"]
    models += ["base-filtered", "base-rescored"]
    assert [line["model"] for line in lines(report.gaps) if line["p_adjusted"]] == models
    for model in models:
        assert (
            0
            < one(report.overall, "cer", model=model)["value"]
            < one(report.overall, model=model)["value"]
            < 60
        )
    # By sentence-transformers' own `encode`, on this model's transcripts.
    found = one(report.overall, "semantic_similarity", model="whisper-base")["value"]
    assert found == pytest.approx(0.734, abs=0.02)
    for model, baseline in (("base-rescored", "base-beams"), ("base-hybrid", "base-hybrid.first")):
        assert one(report.contrasts, model=model, baseline=baseline, compare=None)["units"] == 10
    assert len(cells(run)) == 60 and avgrid_cli("gate", run, "--max-gap", 1).code == 4
