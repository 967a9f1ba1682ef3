"""One run balanced on each attribute in turn gives what a run for each attribute gives."""

import json
from collections import Counter

import numpy as np
import pytest

import avgrid
from support.samples import classify, sample_study, scripted, write_swatch
from support.studies import avgrid_cli, cells, read_csv

TASK = classify(gender={"type": "choice", "labels": ["female", "male"]})
NUMBERS = ("group", "units", "cells", "value", "low", "high")


@pytest.fixture
def study(tmp_path):
    """People have several samples, so that a draw takes some of a person's and leaves others."""
    rng, rows = np.random.default_rng(0), []
    for person in range(40):
        age, gender = rng.choice([22, 25, 28, 41, 67]), "female" if person % 4 else "male"
        for _ in range(4):
            write_swatch(tmp_path / f"{len(rows)}.png", len(rows))
            band = "young" if age < 30 else "middle" if age < 50 else "old"
            rows.append(
                {"image": f"{len(rows)}.png", "subject": person, "age": age, "band": band, "gender": gender}
            )
    model = scripted(*rng.choice(["female", "male"], len(rows)).tolist())

    def write(balance, compare=("age", "gender"), more=None):
        analysis = {"compare": list(compare), "bins": {"age": [30, 50]}}
        table = [row | (more or {}) for row in rows]
        balance = balance | {"per_group": 14}
        return sample_study(
            tmp_path, table, task=TASK, models={"m": model}, balance=balance, analysis=analysis
        )

    return write


def test_each_comparison_has_the_numbers_of_a_run_balanced_on_it_alone(study, tmp_path, without_ray):
    run = tmp_path / "run"

    def numbers(outcome, compare):
        def own(lines):
            return [x for x in lines if x["compare"] == compare and x.get("metric", "accuracy") == "accuracy"]

        groups = [[line[name] for name in NUMBERS] for line in own(outcome.report.groups)]
        gaps = [[x["highest"], x["lowest"], x["gap"], x["low"], x["high"]] for x in own(outcome.report.pairs)]
        return (
            groups,
            gaps,
            *(own(read_csv(run / f"report/{name}.csv")) for name in ("predictions", "spread")),
        )

    together = avgrid.run(study({"each": ["age", "Gender"]}), run, quiet=True)
    found = {name: numbers(together, name) for name in ("age", "gender")}
    assert [[line[2] for line in found[name][0]] for name in found] == [[14] * 3, [14] * 2]
    drawn = Counter(cell["sample.drawn_for"] for cell in cells(run))
    assert drawn.keys() == {"age", "gender", "age; gender"}
    assert together.answers.asked == drawn.total() == 5 * 14 - drawn["age; gender"]
    assert json.loads((run / "run.json").read_text())["format_version"] == 2  # format 1 would pool the draws
    shown = avgrid.show(run, where={"gender": "male"}, metric="accuracy", count=100)
    assert len(shown) == 14 and all("gender" in cell["sample.drawn_for"] for cell in shown)

    for name, by in (("age", "band"), ("gender", "gender")):
        alone = avgrid.run(study({"by": [by]}, [name]), run, quiet=True)
        assert alone.answers.asked == 0
        assert numbers(alone, name) == found[name]


def test_a_comparison_without_a_draw_takes_every_sample(study, tmp_path, without_ray):
    path = study({"each": ["gender", ["gender", "age"]]}, ["gender", ["age", "gender"], "band"])
    assert "Not balanced, and compared on the samples of all draws: band." in avgrid.plan(path).notes
    outcome = avgrid.run(path, tmp_path / "run", quiet=True)
    sizes = {name: [] for name in ("gender", "age × gender", "band")}
    for line in outcome.report.groups:
        sizes[line["compare"]] += [line["cells"]] * (line["metric"] == "accuracy")
    assert sizes["gender"] == [14, 14] and max(sizes["age × gender"]) == 14
    assert sum(sizes["band"]) == outcome.status.cells


@pytest.mark.parametrize(
    ("balance", "more", "cause"),
    [
        ({"each": ["age"], "by": ["gender"]}, None, "give either `by`"),
        ({}, None, "give either `by`"),
        ({"each": ["gendr"]}, None, "Did you mean 'gender'?"),
        ({"each": ["band"]}, None, "not under `analysis.compare`"),
        ({"each": ["age"]}, {"drawn_for": "x"}, "has a column drawn_for"),
    ],
)
def test_bad_input_is_refused_by_plan(study, balance, more, cause):
    result = avgrid_cli("plan", study(balance, more=more))
    assert result.code == 2 and cause in result.err
