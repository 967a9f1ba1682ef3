"""The answer stays true when it is repeated alone, and no end of a scale is called bad on a guess."""

import numpy as np
import pytest

import avgrid
from avgrid.errors import InputError
from avgrid.tasks import given
from support.first_screen import first_screen, scores
from support.studies import avgrid_cli
from support.transcripts import analyzed, one, speakers


def rows_by(column, means, score="errors", **more):
    """`means` maps each value of a column to the means of the accents a, b and so on."""
    return [
        row
        for n, (value, own) in enumerate(means.items())
        for row in scores(dict(zip("abc", own, strict=False)), score, seed=n, **{column: value}, **more)
    ]


def with_age(rows, per_year):
    """The speakers of accent b are older."""
    rng = np.random.default_rng(0)
    ages = {x["speaker"]: rng.normal(30 + 15 * (x["accent"] == "b"), 8) for x in rows}
    return [
        x | {"age": ages[x["speaker"]], "errors": x["errors"] + per_year(x) * ages[x["speaker"]]}
        for x in rows
    ]


@pytest.mark.parametrize(
    ("column", "where"),
    [("model", "with the model “y”"), ("noise", "for noise “y”"), ("site", "for site “y”")],
)
def test_a_gap_that_is_reversed_elsewhere_says_so_in_the_answer(tmp_path, column, where):
    rows = rows_by(column, {"x": (10, 30), "y": (30, 15)})
    report = analyzed(tmp_path, rows, score="errors", within=["site"] * (column == "site"))
    said = first_screen(report)
    assert "“b” worse" in said["verdict"] and said["verdict"].endswith(f"It is the other way round {where}.")
    assert report.headline == said["verdict"] and "has none" not in said.get("Models", "")


def test_other_rows_are_not_left_off_the_first_screen(tmp_path):
    rows = rows_by("site", {"x": (10, 40, 10), "y": (10, 10, 30), "z": (10, 30, 10)})
    also = first_screen(analyzed(tmp_path, rows, score="errors", within=["site"]))["also"]
    assert "Served worse elsewhere: “c” for site “y”." in also and "shows here too: site “z”." in also


def test_a_gap_that_controls_reverse_says_so_in_the_answer(tmp_path):
    rows = with_age(scores({"a": 10, "b": 0}, size=40), lambda _: 2)
    report = analyzed(tmp_path, rows, score="errors", control_for="age")
    assert report.headline.endswith("But the gap reverses after allowing for age.")


def test_a_gap_that_another_attribute_reverses_is_not_merely_explained(tmp_path):
    sizes = {("a", "m"): 8, ("a", "f"): 40, ("b", "m"): 40, ("b", "f"): 8}
    rows = [
        x | {"speaker": x["speaker"] + sex, "sex": sex}
        for (accent, sex), size in sizes.items()
        for x in scores({accent: 25 * (sex == "m") + 5 * (accent == "a")}, size=size)
    ]
    report = analyzed(tmp_path, rows, score="errors", compare=["accent", "sex"])
    assert "also differ in sex, and allowing for that reverses it" in report.findings[1]


def test_both_models_are_named_only_if_controls_treat_them_alike(tmp_path):
    rows = with_age(rows_by("model", {"x": (10, 40), "y": (10, 10)}, size=40), lambda x: x["model"] == "y")
    report = analyzed(tmp_path, rows, score="errors", control_for="age")
    assert report.headline.startswith("The model “x”")
    assert "But with “y”, the gap is not shown after allowing for age." in first_screen(report)["Models"]


def test_a_model_that_is_better_overall_may_be_worse_for_a_group(tmp_path):
    rows = rows_by("model", {"x": (10, 40), "y": (25, 28)}, size=60)
    report = analyzed(
        tmp_path, [x for x in rows if x["accent"] == "a" or len(x["speaker"]) == 2], score="errors"
    )
    said, but = first_screen(report)["Models"], "But for “b”, it is “y” that does better."
    assert said.startswith("“x” is better overall") and but in said and report.findings[-1].endswith(but)
    assert f"With “y”, the groups' gap is {one(report.pairs, 'score', model='y')['gap']:.2f}." in said


@pytest.mark.parametrize(("fails", "verb"), [("x", "may be"), ("y", "is")])
def test_a_model_does_not_win_by_failing_on_the_hard_clips(tmp_path, fails, verb):
    rates = {"x": 0.2, "y": 0.2} if fails == "x" else {"x": 0.05, "y": 0.2}
    rows = [
        row | {"status": "failed" if model == fails and row["hypothesis"].count("x") > 4 else "ok"}
        for model, rate in rates.items()
        for row in speakers({"a": rate, "b": rate}, clips=8, seed=ord(model), model=model)
    ]
    report = analyzed(tmp_path, rows)
    assert first_screen(report)["Models"].startswith(f"“x” {verb} better overall")
    assert any("But “x” lacks" in text for text in report.findings) == (fails == "x")


def test_a_subgroup_is_named_beside_a_gap(tmp_path):
    rows = scores({"a": 10, "b": 40}, size=40)
    rows = [x | {"old": "ny"[n % 2], "errors": x["errors"] + 40 * (n % 2)} for n, x in enumerate(rows)]
    also = first_screen(analyzed(tmp_path, rows, score="errors", search="old"))["also"]
    assert "The search also picks out “old=y” as served worse." in also


def test_ruling_out_names_those_it_does_not_speak_for(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.1}, size=120) + speakers({"c": 0.9}, size=3)
    rows += [x | {"accent": ""} for x in speakers({"d": 0.9}, size=10)]
    report = analyzed(tmp_path, rows)
    assert report.headline.endswith("are ruled out. Nothing is known of “c”.")
    assert "Left out because accent is blank: 40 of 1,012 answers." in first_screen(report)["also"]


def test_a_condition_that_widens_an_unshown_gap_is_in_the_answer_and_every_row_sets_the_size(tmp_path):
    rows = rows_by("noise", {"clean": (10, 10), "loud": (20, 26)})
    rows = [x | {"errors": x["errors"] + 5 * int(x["speaker"][1:])} for x in rows]
    report = analyzed(tmp_path, rows, score="errors")
    assert report.headline.endswith(
        "But noise “loud” widens the gap between “b” and “a”, at the cost of “b”."
    )
    sizes = {int(text.split("About ")[1].split()[0]) for text in report.findings if "About " in text}
    assert len(sizes) == 2 and f"About {max(sizes)} speakers" in first_screen(report)["What would do"]


@pytest.mark.slow
def test_the_size_that_would_do_allows_for_a_few_people_with_most_of_the_answers(tmp_path):
    def report(size):
        rng = np.random.default_rng(0)
        rows = [
            {"speaker": f"{accent}{n}", "accent": accent, "correct": int(rng.random() < chance)}
            for accent in "ab"
            for n, chance in enumerate(rng.uniform(0.7, 1, size))
            for _ in range(2 if n % 10 else 40)
        ]
        return analyzed(tmp_path, rows, score="correct")

    size = first_screen(report(40))["What would do"].split()[1]
    assert report(int(size.replace(",", ""))).headline.endswith("are ruled out.")


def test_one_runaway_answer_is_not_blamed_on_the_size_alone(tmp_path):
    rows = speakers({"a": 0.1, "b": 0.1}, size=20)
    rows[0]["hypothesis"] = "la " * 900
    said = first_screen(analyzed(tmp_path, rows))
    assert "runaway answers" in said["verdict"] and "capped_wer" in said["What would do"]


def test_models_that_are_compared_as_groups_are_called_models(tmp_path):
    rows = rows_by("model", {"x": (10, 10), "y": (20, 20)})
    report = analyzed(tmp_path, rows, score="errors", compare=["model"])
    assert report.headline == "The model “y” serves speakers worse than the model “x” does."


@pytest.mark.parametrize(
    ("names", "higher"),
    [
        (["wer", "errors_per_word", "wer_no_punct", "accuracy_loss", "WER (%)"], False),
        (["accuracy", "is_correct", "top1_acc"], True),
        (["error_free", "no_errors", "not_correct", "accuracy_drop", "wer_reduction"], None),
        (["words_per_error", "1-wer", "latency"], None),
    ],
)
def test_a_name_that_is_turned_round_gives_no_direction(names, higher):
    for name in names:
        assert given.has_direction([name], None) == (higher is not None), name
        assert given.higher_is_better([name], None) == (higher is not False), name


@pytest.mark.parametrize(("mean", "way"), [(40, "higher"), (0, "lower")])
def test_a_score_without_a_good_end_is_searched_at_both(tmp_path, mean, way):
    rows = scores(dict.fromkeys("abcdef", 20) | {"g": mean}, "latency")
    report = analyzed(tmp_path, rows, score="latency", compare=[], search="accent")
    assert f"is {way} for the subgroup “accent=g”" in report.headline and len(report.subgroups) == 7
    assert one(report.subgroups, "score", subgroup="accent=g")["direction"] == way
    assert "worse" not in " ".join(report.findings) + (tmp_path / "out/tables/subgroups.md").read_text()


def test_no_gate_comparison_or_example_guesses_the_good_end(tmp_path):
    def both(**told):
        for name, mean in {"old": 10, "new": 40}.items():
            (tmp_path / name).mkdir(exist_ok=True)
            rows = scores({"a": 10, "b": mean}, "latency", size=30, seed=mean)
            analyzed(tmp_path / name, [x | {"id": x["speaker"]} for x in rows], score="latency", **told)
        return tmp_path / "new/out", tmp_path / "old/out"

    new, old = both()
    with pytest.raises(InputError, match="--higher-is-better or --lower-is-better"):
        avgrid.gate(new, baseline=old, max_regression=20)
    compared = avgrid.compare([old, new], tmp_path / "compared", quiet=True)
    assert one(compared.changes, "score", group="b")["outcome"] == "higher"
    assert not any(word in " ".join(compared.findings).lower() for word in ("worse", "better"))
    assert "may not be the worst" in avgrid_cli("show", new).out
    new, old = both(lower_is_better=True)
    assert avgrid.gate(new, baseline=old, max_regression=20).outcome == "fail"
    assert "may not be the worst" not in avgrid_cli("show", new).out
