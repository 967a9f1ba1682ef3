"""Attributes under `within` that are named like columns of the report."""

import csv

import numpy as np
import pandas as pd
import pytest

import avgrid


@pytest.mark.parametrize(
    "name",
    [
        "cost",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("outcome", "ratio", "label", "subgroup", "run")
        ),
    ],
)
def test_each_table_keeps_the_attribute_beside_its_own_column(tmp_path, name):
    rng = np.random.default_rng(0)
    people = [{"who": n, "accent": "ab"[n % 2], name: "xy"[n // 12], "age": 20 + n} for n in range(24)]
    table = pd.DataFrame(
        person | {"id": f"c{person['who']}", "noise": noise, "score": rng.normal(50, 5)}
        for person in people
        for noise in ("clean", "phone")
    )
    settings = {
        "unit": "who",
        "compare": "accent",
        "score": "score",
        "control_for": "age",
        "search": "accent",
    }
    avgrid.analyze(table, tmp_path / "a", within=[name], quiet=True, **settings)
    avgrid.analyze(table, tmp_path / "b", within=[name], quiet=True, **settings)
    avgrid.compare([tmp_path / "a", tmp_path / "b"], tmp_path / "c", quiet=True)
    found = {}
    for path in [*tmp_path.glob("a/*.csv"), *tmp_path.glob("c/*changes.csv")]:
        header, *lines = csv.reader(path.read_text().splitlines())
        assert len(set(header)) == len(header), path
        column = header.index(f"clip.{name}" if f"clip.{name}" in header else name)
        found[path.stem] = {line[column] for line in lines}
    assert {"pairs", "widening", "balance", "subgroups", "changes"} <= found.keys()
    assert all(values == {"x", "y"} for values in found.values()), found
