import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import avgrid
from avgrid.tables.numbers import read_numbers
from support.studies import avgrid_cli, write_table
from support.transcripts import analyzed, one, speakers


def rated(size=12, seed=0, **columns):
    rng = np.random.default_rng(seed)
    return [
        {"utt_id": f"{accent}{n}-{clip}", "speaker": f"{accent}{n}", "accent": accent, **columns}
        | {"rating": int(np.clip(round(rng.normal(mean, 1)), 1, 5)), "seconds": round(rng.uniform(1, 9), 2)}
        for accent, mean in {"a": 4, "b": 2.5}.items()
        for n in range(size)
        for clip in range(3)
    ]


def test_ready_made_error_rates_give_what_their_transcripts_give(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.3}, words=20) + speakers({"a": 0.1, "b": 0.3}, words=7, seed=1)
    for row in rows:
        row["n"], row["edits"] = len(row["reference"].split()), row["hypothesis"].split().count("x")
        row["wer"] = row["edits"] / row["n"]
    wanted = one(analyzed(tmp_path, rows).gaps)
    as_rates = one(analyzed(tmp_path, rows, score="wer", weight="n").gaps, "score")
    as_counts = one(analyzed(tmp_path, rows, score="edits", per="n").gaps, "score")
    for name in ("gap", "low", "high"):
        assert 100 * as_rates[name] == pytest.approx(as_counts[name]) == pytest.approx(wanted[name])
    assert as_rates["p_value"] == as_counts["p_value"] == wanted["p_value"]


@pytest.mark.parametrize("factor", [1, 1e-6, 1e6])
def test_a_value_is_the_weighted_mean_whatever_the_weights_unit(tmp_path, factor):
    rows = [row | {"w": row["seconds"] * factor} for row in rated()]
    report = analyzed(tmp_path, rows, score="rating", weight="w")
    for accent, own in pd.DataFrame(rows).groupby("accent"):
        wanted = np.average(own.rating, weights=own.seconds)
        assert one(report.groups, "score", group=accent)["value"] == pytest.approx(wanted)
    plain = analyzed(tmp_path, rows, score="rating", weight="seconds")
    assert one(report.gaps, "score") == pytest.approx(one(plain.gaps, "score"))


def test_one_right_or_wrong_a_person_gets_wilsons_interval(tmp_path):
    words = {True: "TRUE", False: "false"}
    rows = [{"speaker": n, "accent": "ab"[n % 2], "ok": words[n % 2 == 0 or n % 3 == 0]} for n in range(60)]
    found = one(analyzed(tmp_path, rows, score="ok").groups, "score", group="b")
    wanted = stats.binomtest(10, 30).proportion_ci(method="wilson")
    assert (found["value"], found["low"], found["high"]) == pytest.approx((1 / 3, *wanted))


def test_markls_own_scores(data, tmp_path):
    path = data("markl-saa/amazon.csv")
    report = avgrid.analyze(
        path, tmp_path, unit="speaker", compare="english_is", score="sclite_wer", quiet=True
    )
    means = pd.read_csv(path).groupby("english_is").sclite_wer.mean()
    assert one(report.overall, "score")["value"] == pytest.approx(21.76, abs=0.005)
    assert one(report.gaps, "score")["gap"] == pytest.approx(means.max() - means.min())


@pytest.mark.parametrize(
    ("name", "options", "worst"),
    [
        ("rating", [], 1),
        ("rating", ["--lower-is-better"], 5),
        ("WER", [], 5),
        ("WER", ["--higher-is-better"], 1),
    ],
)
def test_the_worst_cells_follow_the_direction(tmp_path, name, options, worst):
    write_table(tmp_path / "t.csv", [{name: row.pop("rating")} | row for row in rated(size=5)])
    common = ["--unit", "speaker", "--out", tmp_path / "out"]
    assert avgrid_cli("analyze", tmp_path / "t.csv", "--score", name, *options, *common).code == 0
    assert avgrid.show(tmp_path / "out", count=1)[0]["score"] == worst


def test_a_blank_score_is_missing_and_never_zero(tmp_path):
    rows = rated()
    rows[0]["rating"], rows[1]["rating"] = "", "NaN"
    report = analyzed(tmp_path, rows, score="rating")
    line = one(report.overall, "score")
    assert line["failed"] == 2
    assert line["value"] == pytest.approx(np.mean([row["rating"] for row in rows[2:]]))
    assert avgrid.gate(tmp_path / "out", max_gap=4).outcome == "inconclusive"


def test_small_scores_are_written_with_the_decimals_that_they_need(tmp_path):
    report = analyzed(tmp_path, [row | {"loss": row["rating"] / 1000} for row in rated()], score="loss")
    gap = f"{one(report.gaps, 'score')['gap']:.5f}"
    assert float(gap) > 0 and f"a gap of {gap} " in report.findings[0]
    assert gap in avgrid_cli("gate", tmp_path / "out", "--max-gap", "0.0001").out


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"rating": "good"}, {}, "row 4: 'good' in rating is not a number"),
        ({"rating": "inf"}, {}, "row 4: 'inf' in rating is not a number"),
        ({"rating": "1,000"}, {}, "row 4: '1,000' in rating has a comma"),
        ({"rating": "40%"}, {}, "row 2: .* has no % sign"),
        ({"rating": -1}, {"scale": (1, 5)}, "row 4: rating is outside --scale"),
        ({"seconds": -1}, {"weight": "seconds"}, "row 4: seconds is blank or negative"),
        ({"seconds": ""}, {"weight": "seconds"}, "row 4: seconds is blank or negative"),
        ({}, {"weight": "rating"}, "different columns"),
        ({}, {"normaliser": "paper"}, "takes the scores as they are"),
        ({}, {"score": (), "weight": "seconds"}, "are for --score"),
    ],
)
def test_bad_scores_are_refused(tmp_path, changes, settings, message):
    rows = rated(size=5)
    rows[2] |= changes
    with pytest.raises(avgrid.InputError, match=message):
        analyzed(tmp_path, rows, **{"score": "rating"} | settings)


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=8))
def test_numbers_read_alike_however_they_were_saved(hundredths):
    values = [each / 100 for each in hundredths]
    spellings = [
        repr,
        "{:.2f}".format,
        "{:.8E}".format,
        lambda value: f"{value:.2f}".replace(".", ",").replace("-", "−"),
        lambda value: f"{100 * value:.0f} %",
    ]
    for spell in spellings:
        texts = pa.chunked_array([[*map(spell, values)]])
        assert read_numbers(texts, "x", str).values == pytest.approx(values)


def two_models():
    """The second is 1 better on every clip, lacks some, and lists them in another order."""
    first = rated(model="old")
    second = [row | {"model": "new", "rating": row["rating"] + 1} for row in first if row["rating"] > 1]
    return first + second[::-1]


def test_models_are_paired_by_the_tables_ids(tmp_path):
    rows = [{"id": number} | row for number, row in enumerate(two_models())]
    report = analyzed(tmp_path, rows, score="rating")
    assert one(report.contrasts, "score", compare=None)["difference"] == pytest.approx(1)
    assert one(report.overall, "score", model="new")["missing"] > 0


def test_models_that_cannot_be_paired_are_refused(tmp_path):
    rows = [{"what": row.pop("utt_id")} | row for row in two_models()]
    with pytest.raises(avgrid.InputError, match="--column id=COL"):
        analyzed(tmp_path, rows, score="rating")
    report = analyzed(tmp_path, rows, score="rating", columns={"id": "what"})
    assert one(report.contrasts, "score", compare=None)["difference"] == pytest.approx(1)


def test_ids_and_other_columns_are_kept_for_show(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.3}, size=5)
    rows = [
        row | {"utt_id": f"{n:03}", "Mic Type": f"m{n % 4}", "errors": "theirs"} for n, row in enumerate(rows)
    ]
    analyzed(tmp_path, rows)
    out = tmp_path / "out"
    (cell,) = avgrid.show(out, where={"utt_id": "007"})
    assert (cell["clip_id"], cell["reference"], cell["table.mic_type"]) == ("007", rows[7]["reference"], "m3")
    assert cell["errors"] == rows[7]["hypothesis"].split().count("x")
    shown = json.loads(avgrid_cli("show", out, "--where", "Mic Type=m1", "-n", 99, "--json").out)
    assert sorted(each["clip_id"] for each in shown) == [row["utt_id"] for row in rows[1::4]]
    assert "mic_type=m3" in avgrid_cli("show", out, "--where", "clip_id=007").out
    assert "theirs" not in (out / "report.html").read_text()


@pytest.mark.parametrize("unit", [1, 100])
def test_a_few_people_with_good_scores_pass_no_gate(tmp_path, unit):
    rows = [row | {"wer": unit * (0.04 + row["seconds"] / 1000)} for row in rated(size=10)]
    assert one(analyzed(tmp_path, rows, score="wer").gaps, "score")["outcome"] == "undecided"
    assert avgrid.gate(tmp_path / "out", max_gap=0.05 * unit).outcome == "inconclusive"


def test_one_wild_score_does_not_make_large_gaps_harmless(tmp_path):
    rows = [row | {"delay": row["seconds"]} for row in rated(size=150)]
    rows[0]["delay"] = 1000
    gap = one(analyzed(tmp_path, rows, score="delay").gaps, "score")
    assert gap["gap_at_most"] < 50 and gap["outcome"] == "undecided"


def test_points_are_refused_where_they_would_hide_any_gap_between_shares(tmp_path):
    rows = [row | {"wer": row["rating"] / 6} for row in rated()]
    analyzed(tmp_path, rows, score="wer")
    assert avgrid.gate(tmp_path / "out", max_gap=0.05).outcome == "fail"
    for limits in ({"max_gap": 5}, {"ceilings": {"score": 5}}):
        with pytest.raises(avgrid.InputError, match=r"5 points are 0\.05"):
            avgrid.gate(tmp_path / "out", **limits)
    with pytest.raises(avgrid.InputError, match=r"useful_gap: .*5 points are 0\.05"):
        analyzed(tmp_path, rows, score="wer", useful_gap=5)


def test_error_rates_in_percent_are_known_though_most_clips_are_perfect(tmp_path):
    rows = [row | {"wer": 0 if n % 15 else 10} for n, row in enumerate(rated())]
    analyzed(tmp_path, rows, score="wer")
    assert avgrid.gate(tmp_path / "out", max_gap=5).outcome == "inconclusive"


def test_a_light_cell_with_a_good_score_is_not_among_the_worst(tmp_path):
    rows = [row | {"Checked": row["rating"] > 1} for row in rated(size=5)]
    rows[0]["seconds"] = 0
    frame, out = pd.DataFrame(rows), tmp_path / "out"
    avgrid.analyze(frame, out, unit="speaker", score="rating", weight="seconds", quiet=True)
    shown = [cell["score"] for cell in avgrid.show(out, count=99)]
    assert shown == [*sorted(frame.rating[1:]), rows[0]["rating"]]
    assert len(avgrid.show(out, where={"Checked": np.True_}, count=99)) == frame.Checked.sum()


def test_a_weight_with_a_point_among_decimal_commas_may_be_thousands(tmp_path):
    rows = [row | {"rating": "2,5", "ms": "950" if n else "1.200"} for n, row in enumerate(rated(size=2))]
    with pytest.raises(avgrid.InputError, match=r"row 2: '1\.200' in ms has a point"):
        analyzed(tmp_path, rows, score="rating", weight="ms")
