import json

import pytest

import avgrid
from avgrid.study import groups
from support.studies import avgrid_cli, toy_study, write_table


def test_an_id_like_column_is_refused_unless_it_is_cut_into_bins(tmp_path):
    rows = [{"speaker": n, "age": n, "reference": "a b", "hypothesis": "a"} for n in range(2000)]
    write_table(tmp_path / "table.csv", rows)
    command = [
        "analyze",
        tmp_path / "table.csv",
        "--unit",
        "speaker",
        "--compare",
        "age",
        "--out",
        tmp_path / "o",
    ]
    result = avgrid_cli(*command)
    assert result.code == 2 and "age has 2,000 groups, and at most 300" in result.err
    assert not (tmp_path / "o").exists()
    assert avgrid_cli(*command, "--bins", "age=1000").code == 0


def test_plan_run_and_report_count_the_groups_of_each_row(tmp_path, monkeypatch, without_ray):
    study, run = toy_study(tmp_path, 0, 6, analysis={"compare": ["speaker"]}), tmp_path / "run"
    avgrid.run(study, run, quiet=True)
    monkeypatch.setattr(groups, "MOST_GROUPS", 3)
    for refused in (
        lambda: avgrid.plan(study),
        lambda: avgrid.run(study, run),
        lambda: avgrid.make_report(run),
    ):
        with pytest.raises(avgrid.InputError, match="speaker has 6 groups"):
            refused()
    toy_study(tmp_path, 0, 6, analysis={"compare": ["speaker"], "within": ["accent"]})
    avgrid.run(study, run, quiet=True)
    assert json.loads((run / "report/report.json").read_text())["groups"]
