"""Controlled gaps, their balance and ratios, against statsmodels and a published audit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import avgrid
from avgrid.errors import InputError
from support.studies import avgrid_cli, read_csv, toy_study, write_table
from support.transcripts import analyzed, heard, one, speakers

RAW = ["gap", "low", "high", "p_value", "p_within_clip", "p_new_clips", "note"]


def clips(people=36, each=4, groups="abc", seed=0):
    """The later groups are older, and have longer clips. Both cause errors, as does the microphone."""
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(people), each)
    group = who % len(groups)
    table = pd.DataFrame({"speaker": [f"s{n}" for n in who], "accent": np.array([*groups])[group]})
    table["age"] = rng.integers(20, 60, people)[who] + 4 * group
    table["mic"] = np.array([*"xyz"])[who // len(groups) % 3]
    table["length"] = rng.uniform(1, 9, len(who)).round(2) + group / 2
    table["prompt"] = [f"p{n}" for _ in range(people) for n in rng.choice(3 * each, each, replace=False)]
    table["room"] = np.resize(["loud", "quiet", "quiet", "loud", "quiet"], len(who))
    table["size"] = rng.integers(5, 30, len(who))
    level = table.age / 4 + table.length + 3 * (table.mic == "y") + 4 * group + rng.normal(0, 2, people)[who]
    return table.assign(loss=level + 3 * (table.room == "loud") + rng.normal(0, 2, len(who)))


def report_of(table, folder, **settings):
    settings = {"unit": "speaker", "compare": "accent", "score": "loss", "weight": "size"} | settings
    return avgrid.analyze(table, folder, quiet=True, **settings)


def by_statsmodels(table, terms, line, weights="size"):
    """The pair's coefficient, and its error from fitting again without each speaker."""

    def gap(some):
        formula = f"loss ~ C({line['compare']}, Treatment('{line['lowest']}')) + {terms}"
        return smf.wls(formula, some, weights=some[weights]).fit().params.filter(like=f"T.{line['highest']}]")

    whole = gap(table).item()
    moved = [gap(table[table.speaker != name]).item() - whole for name in table.speaker.unique()]
    return pytest.approx([whole, np.linalg.norm(moved)], rel=1e-6)


def estimate(line):
    return [line["controlled_gap"], line["controlled_se"]]


@pytest.fixture
def markl(data):
    return pd.read_csv(data("markl-saa/amazon.csv")).query("snr_db < 50")


@pytest.mark.parametrize(
    ("scoring", "published"),
    [
        ({"score": "sclite_wer"}, (8.60, 5.14)),
        ({"normaliser": "paper"}, (8.60, 5.14)),
        ({"normaliser": "ascii"}, (8.57, 5.10)),  # it takes thing's for things, in eight transcripts
    ],
)
def test_markls_published_gap(markl, tmp_path, scoring, published):
    controls = ["sex", "age", "syllables_per_s"]
    report = avgrid.analyze(
        markl, tmp_path, unit="speaker", compare="english_is", control_for=controls, quiet=True, **scoring
    )
    (line,) = report.pairs
    assert (line["gap"], line["controlled_gap"]) == pytest.approx(published, abs=0.01)
    assert line["controlled_se"] == pytest.approx(1.47, abs=0.005)
    assert "shrinks to" in report.findings[0] and "real harm" in report.findings[0]
    ages = markl.groupby("english_is").age
    (age,) = (x for x in report.balance if x["control"] == "age")
    assert [age["lowest_mean"], age["highest_mean"]] == pytest.approx([*ages.mean()])
    spread = np.sqrt(ages.var().mean())
    assert age["standardised_difference"] == pytest.approx(ages.mean().diff().iloc[1] / spread)


def test_every_pair_of_markls_languages_has_statsmodels_coefficient_and_hc3_error(markl, tmp_path):
    settings = {"compare": "first_language", "score": "sclite_wer", "weight": None}
    report = report_of(markl, tmp_path, control_for="sex, Age,syllables_per_s", **settings)
    fit = smf.ols("sclite_wer ~ 0 + first_language + sex + age + syllables_per_s", markl).fit(cov_type="HC3")
    assert len(report.pairs) == 55
    for line in report.pairs:
        test = fit.t_test("first_language[{highest}] - first_language[{lowest}]".format(**line))
        assert estimate(line) == pytest.approx([test.effect.item(), test.sd.item()], rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "terms"),
    [
        ({"control_for": ["age", "length", "mic", "prompt"]}, "age + length + mic + prompt"),
        ({"control_for": ["length"], "item": "prompt"}, "length + prompt"),
        ({"control_for": ["length", "age", "prompt"], "compare": "room"}, "length + prompt + speaker"),
    ],
    ids=["between people", "adjusted for items", "within people"],
)
def test_clips_of_one_speaker_are_one_piece_of_evidence(tmp_path, settings, terms):
    table = clips(people=18, each=6)
    line = report_of(table, tmp_path, **settings).gaps[0]
    assert estimate(line) == by_statsmodels(table, terms, line)
    assert line["uncontrolled_gap"] == pytest.approx(line["gap"], rel=1e-6)


@pytest.mark.parametrize("compare", ["accent", "room"])
@pytest.mark.parametrize("metric", ["wer", "wer_per_person"])
def test_a_control_that_never_varies_gives_the_raw_gap(tmp_path, compare, metric):
    rows, rng = speakers({"a": 0.1, "b": 0.2}, size=6, clips=5, city="x"), np.random.default_rng(0)
    for n, row in enumerate(rows):
        row |= heard(size := rng.integers(5, 30), rng.integers(size), f"c{n}w") | {"room": "lq"[n % 2]}
    rows[0] |= {"reference": "", "hypothesis": "three more words"}
    report = analyzed(tmp_path, rows, compare=[compare], control_for="city", primary_metric=metric)
    line = one(report.pairs, metric)
    assert line["controlled_gap"] == pytest.approx(line["gap"]) and not line["controlled_note"]


@pytest.mark.slow
def test_controls_change_no_raw_number_and_are_corrected_across_rows(tmp_path):
    table = clips(groups="ab").assign(prompt=np.resize([*"pqrs"], 144))
    other = table.assign(model="n", length=table.length[::-1].to_numpy(), loss=table.loss + table.age % 3)
    both = pd.concat([table.assign(model="m"), other])
    for design in ({}, {"item": "prompt"}):
        plain, report = (report_of(both, tmp_path, control_for=x, **design) for x in ([], ["length"]))
        assert [[x[n] for n in RAW] for x in plain.pairs] == [[x[n] for n in RAW] for x in report.pairs]
        assert plain.contrasts == report.contrasts and plain.pairs[0]["controlled_gap"] is None
    (alone,) = report_of(other, tmp_path, control_for="length", item="prompt").pairs
    assert estimate(report.pairs[1]) == pytest.approx(estimate(alone))
    assert report.pairs[1]["controlled_p"] == pytest.approx(2 * alone["controlled_p"])


@pytest.mark.parametrize(
    "column",
    [
        lambda t: t.age + 100 * (t.accent == "b"),
        lambda t: t.age + 100 * ((t.accent == "b") != t.speaker.isin(["s0", "s1"])),
        lambda t: t.accent.str.upper(),
        lambda t: t.accent.where(t.speaker != "s0", "b"),
        lambda t: t.speaker,
    ],
    ids=["numbers", "numbers with strays", "the same label", "one stray label", "the person"],
)
def test_groups_that_do_not_overlap_get_no_number(tmp_path, column):
    report = report_of(clips(groups="ab").assign(z=column), tmp_path, control_for=["mic", "z"])
    (line,) = report.pairs
    assert {line[f"controlled_{name}"] for name in ("gap", "low", "high", "p")} == {None}
    assert line["controlled_note"] == "not estimable: the groups do not overlap in z"
    assert "do not overlap in z" in report.findings[0]


@pytest.mark.slow
def test_controls_that_are_collinear_with_each_other_or_with_the_group(tmp_path):
    table = clips(groups="ab").assign(born=lambda t: 2020 - t.age, maker=lambda t: t.mic == "x")
    once, twice = (
        report_of(table, tmp_path, control_for=x).pairs[0] for x in ("age,mic", "age,born,mic,maker")
    )
    assert estimate(twice) == pytest.approx(estimate(once))
    table["born"] += table.accent == "b"
    (line,) = report_of(table, tmp_path, control_for="age,born").pairs
    assert line["controlled_gap"] is None and "in age, born taken together" in line["controlled_note"]


@pytest.mark.slow
def test_what_is_compared_is_not_controlled_for_and_what_it_determines_parts_only_some_pairs(tmp_path):
    table = clips(people=54).assign(native=lambda t: t.accent == "a")
    report = report_of(table, tmp_path, compare=["mic", ["accent", "mic"]], control_for=["mic", "age"])
    without = report_of(table, tmp_path, compare=["mic", ["accent", "mic"]], control_for=["age"])
    assert [*map(estimate, report.pairs)] == [*map(estimate, without.pairs)]
    assert "not controlled for mic, which is compared" in report.pairs[0]["controlled_note"]
    for line in report_of(table, tmp_path, control_for="native").pairs:
        assert line["controlled_gap"] == (None if line["lowest"] == "a" else pytest.approx(line["gap"]))


def test_blanks_and_stray_words_are_left_out_of_both_gaps_that_are_set_side_by_side(tmp_path):
    table = clips(groups="ab").astype({"age": object})
    table.loc[table.speaker == "s1", "age"], table.loc[table.speaker == "s2", "age"] = "", "unknown"
    report = report_of(table, tmp_path, control_for="age")
    (line,), (rest,) = report.pairs, report_of(table.drop(range(4, 12)), tmp_path, control_for="age").pairs
    assert [line["uncontrolled_gap"], *estimate(line)] == pytest.approx([rest["gap"], *estimate(rest)])
    assert line["controlled_note"] == "leaves out 8 of 144 cells, for a blank age"
    assert f"blank control, it is {rest['gap']:.2f}" in report.findings[0]
    assert any("count as blank: unknown" in text for text in report.warnings)
    for blank in (table.accent == "b", table.accent != ""):
        (line,) = report_of(table.assign(age=table.age.mask(blank)), tmp_path, control_for="age").pairs
        assert line["controlled_gap"] is None and "age is blank" in line["controlled_note"]


@pytest.mark.slow
def test_codes_ranges_and_bins_are_labels_unless_the_user_says_otherwise(tmp_path):
    table = clips(groups="ab").assign(z=lambda t: t.mic.map({"x": 1, "y": 2, "z": 3}))
    table["band"] = np.where(table.age < 40, "20-39", "40-69")

    def gap(control, **more):
        return report_of(table, tmp_path, control_for=control, **more).pairs[0]["controlled_gap"]

    for control, terms in {"z": "mic", "z:number": "z", "band": "band"}.items():
        fit = smf.wls(f"loss ~ accent + {terms}", table, weights=table["size"]).fit()
        assert gap(control) == pytest.approx(fit.params["accent[T.b]"])
    table["commas"] = (table.age / 7).map("{:.6f}".format).str.replace(".", ",")
    assert gap("commas") == pytest.approx(gap("age"), rel=1e-4)
    assert gap("age", bins={"age": [40]}) == pytest.approx(gap("band"))


@pytest.mark.parametrize(
    "written",
    [lambda x: f"{x / 8:.3f}".replace(".", ","), lambda x: f"{25 * x:,}", "{} %".format],
    ids=["three decimals", "thousands", "percent"],
)
def test_numbers_are_numbers_however_they_are_written(tmp_path, written):
    table = clips(groups="ab")
    (line,) = report_of(table.assign(z=table.age.map(written)), tmp_path, control_for="z").pairs
    fit = smf.wls("loss ~ accent + age", table, weights=table["size"]).fit()
    assert line["controlled_gap"] == pytest.approx(fit.params["accent[T.b]"])


def test_a_code_for_no_answer_is_blank_and_other_far_values_are_named(tmp_path):
    table = clips(groups="ab")
    odd = table.speaker.isin(["s1", "s2"])
    coded, slipped = (
        report_of(table.assign(age=table.age.mask(odd, x)), tmp_path, control_for="age") for x in (999, 1985)
    )
    fit = smf.wls("loss ~ accent + age", table[~odd], weights=table["size"][~odd]).fit()
    assert coded.pairs[0]["controlled_gap"] == pytest.approx(fit.params["accent[T.b]"])
    assert "count as blank: 999" in coded.warnings[-1] and "hardly" not in " ".join(coded.warnings)
    assert "hardly controlled for: 1985." in slipped.warnings[-1]


def test_a_finding_says_when_the_groups_hardly_overlap(tmp_path):
    table = clips(people=60, groups="ab").assign(age=lambda t: t.age + 22 * (t.accent == "b"))
    (finding,) = report_of(table, tmp_path, control_for="age").findings
    assert "But less than half of a group overlaps with the other in age." in finding


@pytest.mark.parametrize(
    ("effect", "said"),
    [
        (20, "it remains: "),
        (3, "it shrinks to"),
        (0, "no longer shown"),
        (-2, "it reverses: -"),
        (-4, "a gap shows only when controlled for age"),
    ],
)
def test_findings_say_what_became_of_the_gap(tmp_path, effect, said):
    rng, second = np.random.default_rng(1), np.arange(200) % 2
    age = np.repeat(rng.uniform(20, 40, 100), 2) + 8 * second
    loss = age / 2 + effect * second + rng.normal(0, 1, 200)
    table = pd.DataFrame({"speaker": range(200), "accent": second, "age": age, "loss": loss, "size": 1})
    findings = " ".join(report_of(table, tmp_path, control_for="age").findings)
    assert said in findings and "explain" not in findings


def test_the_command_takes_controls_and_names_a_wrong_one(tmp_path):
    clips().to_csv(tmp_path / "t.csv")
    command = ["analyze", tmp_path / "t.csv", "--unit=speaker", "--compare=accent", "--score=loss"]
    command += ["--out", tmp_path / "out", "--control-for", "age,mic", "--control-for"]
    assert avgrid_cli(*command, "length").code == 0
    assert set(pd.read_csv(tmp_path / "out/balance.csv").control) == {"age", "mic", "length"}
    assert "real harm" in (tmp_path / "out/tables/controlled.md").read_text()
    assert avgrid_cli(*command, "lenght").code == 2
    with pytest.raises(InputError, match="Did you mean 'length'"):
        report_of(clips(), tmp_path, control_for="lenght")


@pytest.mark.slow
def test_a_study_is_controlled_for_faces_clips_sentences_and_what_is_measured(tmp_path, without_ray):
    video = {"still": {"type": "still"}, "off": {"type": "none"}}
    settings = {"video": video, "models": {"m": {"type": "fake", "bias": 4}}}
    study = toy_study(tmp_path, 12, 10, analysis={"compare": ["colour"], "control_for": "aeg"}, **settings)
    faces = [face | {"age": 20 + 7 * n % 23} for n, face in enumerate(read_csv(tmp_path / "faces.csv"))]
    write_table(tmp_path / "faces.csv", faces)
    refused = avgrid_cli("plan", study)
    assert refused.code == 2 and "analysis.control_for: no table has a column 'aeg'" in refused.err

    analysis = {"compare": ["colour", "accent"], "control_for": ["age", "text", "duration_s"]}
    study = toy_study(tmp_path, 12, 10, analysis=analysis, **settings)
    write_table(tmp_path / "faces.csv", faces)
    report = avgrid.run(study, tmp_path / "run", quiet=True).report
    cells = report.to_pandas("cells").query("video == 'still'")
    people = cells.groupby("face_id").agg({"total": "sum", "weight": "sum", "face.age": "first"})
    people = people.set_axis(["errors", "words", "age"], axis=1).astype(float)
    people["red"] = cells.groupby("face_id")["face.colour"].first() == "red"
    fit = smf.ols("I(100 * errors / words) ~ red + age", people).fit(cov_type="HC3")
    expected = [fit.params["red[T.True]"], fit.bse["red[T.True]"]]
    assert estimate(one(report.pairs, compare="colour")) == pytest.approx(expected)
    assert "faces' attributes" in one(report.pairs, compare="accent", video="none")["controlled_note"]


@pytest.mark.slow
def test_the_sentence_and_its_words_need_no_column(tmp_path):
    rows = [
        x | heard(8 + n % 5, n % 5 + n % 3, f"c{n % 5}w") for n, x in enumerate(speakers({"a": 0, "b": 0}))
    ]
    table = pd.DataFrame(rows).assign(
        size=8 + np.arange(96) % 5, errors=np.arange(96) % 5 + np.arange(96) % 3
    )
    for control, terms in {"sentence": "reference", "reference": "reference", "words": "size"}.items():
        fit = smf.wls(f"I(100 * errors / size) ~ accent + {terms}", table, weights=table["size"]).fit()
        line = one(analyzed(tmp_path, rows, control_for=control).pairs)
        assert line["controlled_gap"] == pytest.approx(
            fit.params["accent[T.b]"] * (1 if line["highest"] == "b" else -1)
        )


@pytest.mark.slow
def test_a_ratio_has_fiellers_interval_or_the_reason_for_none(tmp_path):
    spread = stats.norm.ppf((np.arange(200) + 0.5) / 200)
    table = pd.DataFrame({"speaker": range(400), "accent": np.repeat([*"ab"], 200), "size": 1})
    table["loss"] = np.r_[20 + 5 * spread, 50 + 5 * spread]
    (line,) = report_of(table, tmp_path).pairs
    assert line["ratio"] == pytest.approx(2.5)
    for end in (line["ratio_low"], line["ratio_high"]):
        test = stats.ttest_ind(table.loss[200:], end * table.loss[:200], equal_var=False)
        assert test.pvalue == pytest.approx(0.05, abs=0.001)
    for loss, more, reason in [
        (table.loss - 30, {}, "does not start at 0"),
        (table.loss, {"scale": (1, 100)}, "does not start at 0"),
        (table.loss * (table.accent == "b"), {}, "not above 0"),
    ]:
        (line,) = report_of(table.assign(loss=loss), tmp_path, **more).pairs
        assert line["ratio"] is None and reason in line["ratio_note"]
    (line,) = report_of(table.assign(loss=table.loss * (table.speaker >= 199)), tmp_path).pairs
    assert line["ratio_low"] > 1 and line["ratio_high"] is None and "no upper end" in line["ratio_note"]
