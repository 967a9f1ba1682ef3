"""Whether a condition widens a gap: the numbers against independent oracles, the findings and the figures."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import avgrid
from report.test_run_reports import answered, less, number
from support.studies import avgrid_cli, read_csv, toy_study, write_table
from support.transcripts import analyzed, faces, heard, lines, one, speakers


def under(seed=0, size=12, **rates):
    """The same speakers under each level of noise, with each accent's chance of an error there."""
    return [
        row
        for at, (noise, (a, b)) in enumerate(rates.items())
        for row in speakers({"a": a, "b": b}, size, seed=seed + at, noise=noise)
    ]


def rates(rows, noise, accent):
    """Each speaker's, in percent."""
    own = [x["hypothesis"].count("x") for x in rows if (x["noise"], x["accent"]) == (noise, accent)]
    return np.reshape(own, (-1, 4)).sum(axis=1) * 100 / 80


def finding(report, word):
    (found,) = (text for text in report.findings if word in text)
    return found


def test_a_planted_interaction_is_found_and_agrees_with_welchs_test(tmp_path):
    rows = under(hall=(0.2, 0.2), Clean=(0.1, 0.1), phone=(0.5, 0.25))
    report = analyzed(tmp_path, rows)
    assert [(x["noise"], x["baseline"], x["outcome"]) for x in report.widening] == [
        ("hall", "Clean", "undecided"),
        ("phone", "Clean", "widens"),
    ]
    for line in report.widening:
        costs = [
            rates(rows, line["noise"], x) - rates(rows, "Clean", x)
            for x in (line["group"], line["other_group"])
        ]
        oracle = stats.ttest_ind(*costs, equal_var=False)
        assert [line["cost"], line["other_cost"]] == pytest.approx([*map(np.mean, costs)])
        assert [line["low"], line["high"]] == pytest.approx(
            oracle.confidence_interval(1 - 0.05 / 2), rel=0.02
        )
        assert [line["cost_low"], line["cost_high"]] == pytest.approx(
            stats.ttest_1samp(costs[0], 0).confidence_interval(), rel=0.02
        )
        assert line["p_adjusted"] == pytest.approx(min(1, 2 * max(oracle.pvalue, 1 / 10_001)), rel=0.02)
        assert line["gap_after"] - line["gap_before"] == pytest.approx(line["change"])
    said = finding(report, "widens")
    assert f"It costs “a” {line['cost']:.2f} points and “b” {line['other_cost']:.2f}, so “a” pays" in said
    assert "not just that all errors were multiplied" in said
    assert finding(report, "No gap is shown to change under noise hall, against Clean")
    assert [x["pays_more"] for x in read_csv(tmp_path / "out/widening.csv")][1] == "a"
    assert report.to_arrow("widening").num_rows == 2


def test_a_change_is_the_interaction_of_a_regression_with_a_term_for_each_speaker(tmp_path):
    rng, rows = np.random.default_rng(0), under(clean=(0.2, 0.1), phone=(0.4, 0.2))
    lost = {row["clip"] for row in rows if rng.random() < 0.3}
    rows = [x | {"status": "failed" if x["noise"] == "phone" and x["clip"] in lost else "ok"} for x in rows]
    line = one(analyzed(tmp_path, rows).widening)
    kept = [row for row in rows if row["clip"] not in lost]
    speaker = np.unique([x["speaker"] for x in kept], return_inverse=True)[1]
    phone, a = (
        np.array([x[name] == value for x in kept]) for name, value in (("noise", "phone"), ("accent", "a"))
    )
    terms = np.c_[phone & a, phone, np.eye(speaker.max() + 1)[speaker]].astype(float)
    fit = sm.OLS([5 * x["hypothesis"].count("x") for x in kept], terms).fit()
    assert (line["group"], line["change"]) == ("a", pytest.approx(fit.params[0]))
    assert line["missing_low"] < line["low"]


@pytest.mark.parametrize(
    "clean, phone, outcome, pays_more, words",
    [
        ((0.4, 0.1), (0.4, 0.35), "narrows", "b", "It costs “b”"),
        ((0.3, 0.1), (0.3, 0.6), "reverses", "b", "points better for “b” than for “a” under clean"),
        ((0.3, 0.1), (0.75, 0.25), "widens", "a", "all errors may merely have been multiplied"),
        ((0.5, 0.1), (0.98, 0.97), "narrows", "b", "near the worst possible score"),
        ((0.5, 0.2), (0.1, 0.1), "narrows", "b", "It helps “a” by"),
    ],
)
@pytest.mark.parametrize("metric", ["wer", pytest.param("word_accuracy", marks=pytest.mark.slow)])
def test_the_finding_says_what_happens_and_to_whom(tmp_path, metric, clean, phone, outcome, pays_more, words):
    report = analyzed(tmp_path, under(clean=clean, phone=phone), primary_metric=metric)
    line, said = one(report.widening, metric), finding(report, f"noise phone {outcome} the gap by accent")
    assert (line["outcome"], line["pays_more"]) == (outcome, pays_more)
    assert words in said
    assert ("worst possible" in said) == (phone[0] > 0.9) and ("merely" in said) == (outcome == "widens")


def test_a_metric_where_higher_is_better_gives_the_same_costs_and_ratios(tmp_path):
    rows = under(clean=(0.2, 0.1), phone=(0.6, 0.25))
    (errors,), (right,) = (
        analyzed(tmp_path, rows, primary_metric=x).widening for x in ("wer", "word_accuracy")
    )
    for name in (
        "change",
        "low",
        "high",
        "gap_before",
        "cost",
        "cost_low",
        "cost_ratio",
        "ratio_after",
        "p_ratio",
    ):
        assert right[name] == pytest.approx(errors[name], rel=1e-3)
    assert right["after"] == pytest.approx(100 - errors["after"]) and right["group"] == "a"


def test_rates_whose_denominators_change_are_compared_group_by_group(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        x
        | {
            "hypothesis": "uh " * rng.poisson(3 if (x["noise"], x["accent"]) == ("phone", "a") else 1)
            + "so " * 6
        }
        for x in under(clean=(0, 0), phone=(0, 0))
    ]
    report = analyzed(tmp_path, rows, primary_metric="filler_rate")
    value = {(x["noise"], x["group"]): x["value"] for x in lines(report.groups, "filler_rate")}
    line = one(report.widening, "filler_rate", outcome="widens", group="a")
    assert line["cost"] == pytest.approx(value["phone", "a"] - value["clean", "a"])
    assert line["gap_after"] == pytest.approx(value["phone", "a"] - value["phone", "b"])


@pytest.mark.usefixtures("drawn")
def test_runaway_answers_that_make_a_change_are_named(tmp_path):
    rows = under(snr20=(0.1, 0.1), snr10=(0.1, 0.1), snr0=(0.1, 0.1))
    for row in (x for x in rows if (x["noise"], x["accent"], x["clip"][-1]) == ("snr0", "a", "0")):
        row["hypothesis"] += " la" * 100
    report = analyzed(tmp_path, rows)
    assert "answers longer than their references make most of it" in finding(report, "widens")
    plain, capped = ((tmp_path / f"out/plots/sweep_snr_accent{x}.svg").read_text() for x in ("", "_capped"))
    worst = [float(re.search(r"a, snr0: ([\d.]+)", each)[1]) for each in (plain, capped)]
    assert worst[0] > 125 and worst[1] < 40
    assert "plots/noise_capped.svg, plots/sweep_snr_accent_capped.svg" in finding(report, "bend the curves")
    assert "Capped word error rate" in (tmp_path / "out/plots/noise_capped.svg").read_text()


def scored(tmp_path, **errors):
    """Each level has the scores of accent a's speakers, and of accent b's."""
    rows = [
        {"speaker": f"{accent}{n}", "accent": accent, "noise": noise, "errors": value}
        for noise, both in errors.items()
        for accent, values in zip("ab", both, strict=True)
        for n, value in enumerate(values)
    ]
    return analyzed(tmp_path, rows, score="errors")


def test_five_people_who_seem_spared_get_no_verdict_and_five_who_pay_more_do(tmp_path):
    many, few = np.linspace(12, 18, 30), np.array([0.05, 0.1, 0.15, 1.2, 3.5])
    assert stats.ttest_ind(many, few, equal_var=False).pvalue < 1e-5
    clean = np.zeros(30), np.zeros(5)
    spared, hit = scored(tmp_path, clean=clean, hall=(many, few), phone=(many, few + 40)).widening
    # Five costs with the others' mean, and twice that as their spread, average as little this often.
    assert spared["p_value"] == pytest.approx(stats.gamma(5 / 4, scale=15 * 4 / 5).cdf(few.mean()))
    assert (spared["outcome"], spared["low"]) == ("undecided", 0) and "spared by luck" in spared["note"]
    assert (hit["outcome"], hit["pays_more"]) == ("widens", "b")


def test_a_gap_that_is_not_shown_after_correction_has_no_sign_to_reverse(tmp_path):
    own = np.linspace(10, 20, 20)
    assert 0.025 < stats.ttest_ind(own, own + 2.2).pvalue < 0.05
    worse = own + own[::-1] * 2 + 10, own * 1.1 + 12
    report = scored(tmp_path, clean=(own, own + 2.2), **dict.fromkeys(["hall", "phone", "wind"], worse))
    assert [x["outcome"] for x in report.widening] == ["widens"] * 3


@pytest.mark.usefixtures("drawn")
def test_a_tables_sweeps_may_have_other_digits_and_dashes_in_their_names(tmp_path):
    own = np.linspace(10, 20, 5)
    names = ["clean", "rt60_0.3", "rt60_1.2", "rt60_0.6", "babble-10", "babble-0", "babble-5"]
    scored(tmp_path, **dict.fromkeys([*names, "snr5", "snr-5", "snr0"], (own, own)))
    for name, steps in {"rt60": "0.3 0.6 1.2", "babble": "0 5 10", "snr": "-5 0 5"}.items():
        texts = ElementTree.parse(tmp_path / f"out/plots/sweep_{name}_accent.svg").findall(".//{*}text")
        assert f" {steps} clean " in " ".join(["", *(text.text or "" for text in texts)])


@pytest.mark.usefixtures("drawn")
def test_many_conditions_lose_no_significant_finding(tmp_path):
    rng, rows = np.random.default_rng(0), []
    costs = {"phone": (60, 10), "hall": (10, 40)} | dict.fromkeys(["clean", *"pqrstu", "lost"], (0, 0))
    for noise, both in costs.items():
        rows += [
            {"speaker": f"{accent}{n}", "accent": accent, "room": f"r{n % 2}", "noise": noise}
            | {"errors": "" if noise == "lost" else n % 5 + cost * rng.uniform(0.9, 1.1)}
            for accent, cost in zip("ab", both, strict=True)
            for n in range(14)
        ]
    report = analyzed(tmp_path, rows, score="errors", control_for="room", search="accent")
    assert "“b” is served worse than “a”" in (said := finding(report, "noise hall: by accent"))
    assert "Controlled for room, it remains" in said
    assert "also widens under hall, where the change goes against “b”" in finding(report, "phone widens")
    assert finding(report, "under 2 (phone, hall), and none could be tested under 1 (lost)")
    assert finding(report, "noise hall: the search found") in report.findings[:6]
    assert "noise hall" in (tmp_path / "out/plots/gaps.svg").read_text()
    assert re.search(r"hall *\| *\\?\*sw ", (tmp_path / "out/tables/conditions.md").read_text())


def test_what_cannot_be_tested_is_said(tmp_path):
    small = analyzed(tmp_path, under(size=3, clean=(0.1, 0.1), phone=(0.9, 0.1)))
    assert one(small.widening)["p_value"] is None and one(small.widening)["change"] > 50
    assert "fewer than 5 speakers" in finding(small, "Whether a gap changes under noise phone")
    rows = under(clean=(0.1, 0.1), phone=(0.9, 0.1))
    apart = analyzed(tmp_path, [x | {"speaker": x["speaker"] + x["noise"]} for x in rows])
    assert one(apart.widening)["change"] is None and finding(apart, "could not be tested on the cells shared")


def test_a_change_that_a_few_sentences_make_is_not_claimed_of_people(tmp_path):
    """Each accent reads three sentences of its own, and the telephone ruins one of them."""
    rng = np.random.default_rng(0)
    rows = [
        {"speaker": f"{accent}{n}", "accent": accent, "noise": noise}
        | heard(
            20,
            rng.binomial(20, 0.9 if (noise, accent, clip) == ("phone", "a", 0) else 0.1),
            f"{accent}{clip}w",
        )
        for noise in ("clean", "phone")
        for accent in "ab"
        for n in range(12)
        for clip in range(3)
    ]
    line = one(analyzed(tmp_path, rows).widening)
    assert line["change"] > 20 and line["outcome"] == "undecided" and "different clips" in line["note"]


def test_a_ratio_of_costs_has_fiellers_interval_and_none_near_zero(tmp_path):
    report = analyzed(tmp_path, under(clean=(0.1, 0.1), phone=(0.6, 0.3), hall=(0.5, 0.1)))
    line = one(report.widening, noise="phone")

    def beyond(r, own, other):
        margins = line[f"cost_{own}"] - line["cost"], line[f"other_cost_{other}"] - line["other_cost"]
        return abs(line["cost"] - r * line["other_cost"]) - np.hypot(margins[0], r * margins[1])

    ratio = line["cost"] / line["other_cost"]
    ends = (
        optimize.brentq(beyond, 0, ratio, ("low", "high")),
        optimize.brentq(beyond, ratio, 99, ("high", "low")),
    )
    assert [line[f"cost_ratio{end}"] for end in ("", "_low", "_high")] == pytest.approx([ratio, *ends])
    assert one(report.widening, noise="hall", outcome="widens")["cost_ratio"] is None


def test_a_tables_faces_are_compared_between_pictures_and_not_with_audio_alone(tmp_path):
    rows = faces({"a": 0.1, "b": 0.1}, video="still") + faces({"a": 0.5, "b": 0.1}, seed=1, video="dark")
    rows += [row | {"face": "", "group": "", "video": "none"} for row in rows[:6]]
    line = one(analyzed(tmp_path, rows).widening)
    assert (line["video"], line["baseline"], line["outcome"], line["units"]) == ("dark", "still", "widens", 8)


@pytest.mark.usefixtures("drawn")
def test_a_run_sets_each_condition_against_its_own_clean_one(tmp_path):
    study = toy_study(
        tmp_path,
        24,
        2,
        noise={"loud": [{"type": "gain", "db": [6, 12]}], "as_recorded": None},
        video={
            "dim": {"type": "still", "effects": [{"type": "darkness", "stops": 3}]},
            "plain": {"type": "still"},
        },
    )

    def answer(stage, cell):
        face = number(cell["face_id"])
        return less(face % 3 + (cell["noise"] == "loud_db_12") * (face % 2 == 0) * (4 + face % 4 // 2))

    report = avgrid.make_report(answered(study, answer), quiet=True)
    assert {(x["changed"], x["baseline"]) for x in report.widening} == {
        ("noise", "as_recorded"),
        ("video", "plain"),
    }
    shown = [
        (x["noise"], x["video"], x["pays_more"], x["change"])
        for x in report.widening
        if x["outcome"] != "undecided"
    ]
    assert shown == [("loud_db_12", video, "red", pytest.approx(45)) for video in ("dim", "plain")]
    assert "also widens under (noise loud_db_12, video plain)" in finding(report, "widens the gap by colour")

    plots = tmp_path / "run/report/plots"
    assert {"noise", "sweep_loud_colour", "costs_video_colour"} <= {path.stem for path in plots.iterdir()}
    curves = (plots / "sweep_loud_colour.svg").read_text()
    for x in lines(report.groups):
        assert f"{x['group']}, {x['noise']}: {x['value']:.2f} ({x['low']:.2f} to {x['high']:.2f})" in curves


def test_a_wording_is_set_against_the_usual_prompt(tmp_path):
    study = toy_study(
        tmp_path,
        0,
        24,
        prompts={"told": "From {clip.accent}.", "usual": None},
        models={"m": {"type": "fake", "inputs": ["text", "audio"]}},
        analysis={"compare": ["accent"]},
    )

    def answer(stage, cell):
        clip = number(cell["clip_id"])
        return less(clip % 3 + (cell["wording"] == "told") * (clip % 2) * (4 + clip % 4 // 2))

    line = one(avgrid.make_report(answered(study, answer), quiet=True).widening)
    assert (line["prompt"], line["baseline"], line["outcome"], line["pays_more"]) == (
        "told",
        "usual",
        "widens",
        "b",
    )


@pytest.mark.slow
def test_a_suite_of_many_conditions_stays_readable(tmp_path):
    accents = ["a", "b", "c", "d", "e", "<f> & $g"]
    levels = [
        "clean",
        *(f"snr{n}" for n in range(0, 30, 5)),
        *(f"../{letter}" for letter in "abcdefghijklmnop"),
    ]
    rows = [
        row | {"model": model, "noise": noise}
        for at, noise in enumerate(levels)
        for model in ("old", "new")
        for row in speakers({x: 0.1 + 0.5 * (x == "a" and at % 2) for x in accents}, 10, 2, seed=at)
    ]
    write_table(tmp_path / "answers.csv", rows)
    options = ["--unit", "speaker", "--compare", "accent", "--out", tmp_path / "out"]
    result = avgrid_cli("analyze", tmp_path / "answers.csv", *options)
    assert result.code == 0 and len(result.out.splitlines()) < 90 and "widens the gap" in result.out
    found = read_csv(tmp_path / "out/widening.csv")
    assert len(found) == 2 * 22 * 15
    assert {(x["noise"], x["pays_more"]) for x in found if x["outcome"] != "undecided"} == {
        (x, "a") for x in levels[1::2]
    }
    page = (tmp_path / "out/report.html").read_text()
    assert len(re.findall("<li>.*?“a” is served worse than", page)) == 2 * len(levels[1::2])
    plots = {path.stem: ElementTree.parse(path) for path in (tmp_path / "out/plots").glob("*.svg")}
    assert set(plots) == {"lead", "gaps", "groups", "noise", "sweep_snr_accent", "costs_noise_accent"}


def test_a_change_that_most_people_share_exactly_is_inside_its_interval(tmp_path):
    """Nobody in the sample pays more than 30 points, which does not show that nobody could."""
    rows = [
        {"speaker": f"{accent}{n}", "accent": accent, "noise": noise} | heard(20, errors)
        for accent in "ab"
        for n in range(12)
        for noise, errors in (("clean", 2), ("phone", 8 if accent == "a" else 2))
    ]
    line = one(analyzed(tmp_path, rows).widening)
    assert line["change"] == pytest.approx(30) and line["low"] < 29 and line["high"] > 31
