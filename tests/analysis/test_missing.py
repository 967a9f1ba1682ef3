"""Rows that a table has lost, and rows that its design never had."""

import numpy as np
import pytest

import avgrid
from support.transcripts import analyzed, heard, one


def read(pick, size=40, **columns):
    return [
        {"speaker": f"{group}{n}", "accent": group, "item": f"s{item}", **columns}
        | heard(10, (n + item) % 3, f"s{item}w")
        for group in "ab"
        for n in range(size)
        for item in pick(group, n)
    ]


def missing(folder, rows, metric="wer", where=None, **settings):
    groups = analyzed(folder, rows, **settings).groups
    return [
        line["missing"] for line in groups if ({"metric": metric} | (where or {})).items() <= line.items()
    ]


def some(count, of, *seed):
    return np.random.default_rng([*map(hash, seed)]).choice(of, count, replace=False)


@pytest.mark.parametrize("item", ["item", None])
@pytest.mark.parametrize(
    ("pick", "expected"),
    [
        (lambda group, n: some(17, 20, n) if group == "b" else range(20), [0, 15]),
        (lambda group, n: some(7, 20, n) if group == "b" else range(20), [0, 65]),
        (lambda group, n: range(15 if group == "b" else 20), [0, 25]),
        (lambda group, n: some(16 + n % 3, 20, n, ord(group)), [15.125, 15.125]),
        (lambda group, n: 10 * (n % 2) + (some(9, 10, n) if group == "b" else np.arange(10)), [0, 10]),
        (lambda group, n: 10 * (n % 3) + np.arange(10), [0, 0]),
        (lambda group, n: some(30, 40, n, ord(group)), [0, 0]),
        (lambda group, n: some(1 + n % 12, 60, n, ord(group)), [0, 0]),
    ],
    ids=["some", "most", "whole items", "everyone", "of two lists", "three lists", "as many each", "sparse"],
)
def test_holes_are_told_from_a_design(tmp_path, item, pick, expected):
    assert missing(tmp_path, read(pick), item=item) == pytest.approx(expected)


def test_holes_in_one_condition_within_speakers_are_that_conditions(tmp_path):
    rows = read(lambda *_: range(10), room="quiet")
    rows += read(lambda group, n: some(8, 10, n) if n % 2 else range(10), room="noisy")
    assert missing(tmp_path, rows, item="item", compare=["room"]) == pytest.approx([10, 0])


def test_rows_that_only_another_model_has_weigh_as_their_references_or_as_their_people(tmp_path):
    rows = read(lambda group, n: [1000 * ord(group) + n])
    long = [{"speaker": f"more{n}", "accent": "b", "item": "x"} | heard(120, 0, f"m{n}w") for n in range(10)]
    rows = [row | {"model": "x"} for row in rows + long] + [row | {"model": "y"} for row in rows]
    assert missing(tmp_path, rows, where={"model": "y"}) == pytest.approx([0, 75])
    assert missing(tmp_path, rows, "wer_per_person", {"model": "y"}) == pytest.approx([0, 20])


def test_a_large_group_without_scores_is_not_skipped_as_small(tmp_path):
    rows = read(lambda *_: range(3))
    rows += [row | {"speaker": f"c{n}", "accent": "c", "reference": ""} for n, row in enumerate(rows[:30])]
    assert one(analyzed(tmp_path, rows).groups, group="c")["units"] == 0
    assert avgrid.gate(tmp_path / "out", max_gap=90, skip_small_groups=True).outcome == "inconclusive"


def test_speakers_who_read_few_sentences_are_a_rows_units(tmp_path):
    whole = one(analyzed(tmp_path, read(lambda *_: range(4)), item="item").overall)
    assert whole["units"] == 80 and whole["low"] < 10 < whole["high"]
