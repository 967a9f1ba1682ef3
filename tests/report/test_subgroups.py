"""The subgroup search as users ask for it."""

import numpy as np
import pyarrow as pa
import pytest

import avgrid
from avgrid.errors import InputError
from support.studies import avgrid_cli, read_csv, toy_study, write_table


def scores(gap):
    rng, rows = np.random.default_rng(0), []
    for number in range(240):
        own = {"accent": "abc"[number % 3], "gender": "fm"[number % 2], "age": int(rng.integers(18, 78))}
        score = rng.normal(3, 0.5) - gap * (own["accent"] == "b" and own["age"] >= 60)
        rows.append({"speaker": f"s{number}", **own, "rating": score})
    return rows


def test_the_command_finds_a_subgroup_without_any_comparison(tmp_path):
    write_table(tmp_path / "t.csv", scores(1.5))
    done = avgrid_cli(
        *("analyze", tmp_path / "t.csv", "--unit", "speaker", "--score", "rating", "--higher-is-better"),
        *("--search", "Accent,gender", "--search", "age", "--bins", "age=40,60", "--out", tmp_path / "out"),
    )
    (line,) = (x for x in read_csv(tmp_path / "out/subgroups.csv") if x["outcome"] == "found")
    assert done.code == 0 and line["subgroup"] == "Accent=b × age=60+"
    assert float(line["gap"]) == pytest.approx(float(line["rest_value"]) - float(line["value"]))
    assert "is overstated" in done.out and "The search tested 47 subgroups" in done.out
    assert "No comparison" not in done.out
    assert "Accent=b × age=60+" in (tmp_path / "out/report.html").read_text()


def test_numbers_are_cut_into_thirds_and_finding_nothing_rules_out_nothing(tmp_path):
    table = pa.Table.from_pylist(scores(0))
    report = avgrid.analyze(
        table, tmp_path, unit="speaker", score="rating", lower_is_better=False, search="age", quiet=True
    )
    assert all(70 <= units <= 90 for units in report.to_arrow("subgroups")["units"].to_pylist())
    assert report.headline == "No subgroup stood out among the 3 searched, which rules out no gap."
    assert "rules out no gap" in report.findings[0]


def test_codes_stay_labels_and_decimal_commas_are_numbers_and_an_idle_attribute_is_named(tmp_path):
    rows = [
        x | {"site": n % 12, "pace": f"{1 + n / 64:g}".replace(".", ","), "remark": f"r{n}"}
        for n, x in enumerate(scores(0))
    ]
    table = pa.Table.from_pylist([x | {"rating": x["rating"] + (x["site"] == 7)} for x in rows])
    settings = {"unit": "speaker", "score": "rating", "lower_is_better": True, "quiet": True}
    report = avgrid.analyze(table, tmp_path, search="site,pace,remark", **settings)
    assert [x["subgroup"] for x in report.subgroups if x["outcome"] == "found"] == ["site=7"]
    thirds = [x["units"] for x in report.subgroups if x["subgroup"].startswith("pace")]
    assert len(thirds) == 3 and sum(thirds) == 240
    assert "subgroups by site, pace, and" in report.findings[-2]
    assert report.findings[-1].startswith("No subgroup by remark could be tested")
    report = avgrid.analyze(table, tmp_path, compare="pace", bins={"pace": [2]}, **settings)
    assert [x["units"] for x in report.groups] == [64, 176]


def test_plan_checks_the_names(tmp_path):
    with pytest.raises(InputError, match=r"analysis.search: no table has a column 'acent'. Did you mean"):
        avgrid.plan(toy_study(tmp_path, analysis={"search": ["colour", "acent"]}))


def test_a_run_that_is_too_small_to_search_says_so(tmp_path, without_ray):
    study = toy_study(tmp_path, analysis={"search": ["colour", "accent"]})
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    assert report.subgroups == [] and "No subgroup by colour, accent could be tested" in report.findings[0]
