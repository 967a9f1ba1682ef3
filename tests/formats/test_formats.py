"""Run folders that earlier releases wrote open whole, and resume without a call. Never write one again."""

import shutil
from pathlib import Path

import pytest

import avgrid
from avgrid.engine.ray import cluster
from avgrid.runs.record import FORMAT_VERSION
from support.studies import read_csv

HERE = Path(__file__).parent
STUDIES = sorted(HERE.glob("*/*.yaml"))


def values(lines):
    names = ("stage", "model", "noise", "video", "field", "prompt", "compare", "group", "metric")
    found = (line for line in lines if line["value"] not in (None, ""))
    return {tuple(line.get(name) for name in names): float(line["value"]) for line in found}


def test_every_format_has_a_folder():
    assert {int(study.parent.name) for study in STUDIES} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_earlier_run_opens_and_resumes(study, tmp_path, monkeypatch):
    folder = shutil.copytree(study.parent, tmp_path / "copy")
    run = folder / study.stem
    then = values(read_csv(run / "report" / "groups.csv"))
    monkeypatch.setattr(cluster, "connect", lambda: pytest.fail("a stored answer was not found"))

    assert avgrid.status(run).complete
    for report in (
        avgrid.make_report(run, quiet=True),
        avgrid.run(folder / study.name, run, quiet=True).report,
    ):
        now = values(report.groups)
        assert then and {place: now[place] for place in then} == pytest.approx(then)
    assert not (run / "earlier").exists()  # it has moved, and is the same study
