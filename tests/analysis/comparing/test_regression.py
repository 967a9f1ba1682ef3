import json
import shutil

import pytest

import avgrid
from support.comparing import against, folder, steady, swatch_run
from support.samples import classify, scripted
from support.spoken import is_judging, spoken_study, verdict, write_clips
from support.studies import avgrid_cli
from support.transcripts import faces, speakers

SIZES = {"a": 20, "b": 20}
LOOSE = 20  # a limit that groups of 20 can pass


def two_models(root, old, new, **settings):
    rows = [row | {"model": name} for name, some in (("old", old), ("new", new)) for row in some]
    return folder(root, "both", rows, **settings)


@pytest.mark.slow
def test_a_pass_and_a_fail_must_each_be_shown(tmp_path):
    old, new = (folder(tmp_path, n, speakers({"a": 0.1, "b": b})) for n, b in (("old", 0.1), ("new", 0.4)))
    line = avgrid.compare([old, new], tmp_path / "both", quiet=True).changes[2]
    least, most = line["worse_at_least"], line["worse_at_most"]
    assert line["group"] == "b" and 15 < least < line["low"] < line["high"] < most
    limits = [least - 0.01, least + 0.01, most - 0.01, most + 0.01]
    assert [against(new, old, limit)[0] for limit in limits] == [1, 4, 4, 0]
    assert against(old, new, 5)[1]["accent: b"]["value"] == pytest.approx(-line["change"])


def test_identical_answers_pass_once_few_enough_people_could_differ(tmp_path):
    same = steady({"few": 8, "many": 75}, clips=1)
    code, checks = against(two_models(tmp_path, same, same), "old", 5)
    assert code == 4 and checks["accent: many"]["outcome"] == "pass"
    assert checks["accent: few"]["outcome"] == "inconclusive"
    assert against(tmp_path / "both/out", "old", 5, "--where", "group=many")[0] == 0


@pytest.mark.parametrize("metric", ["wer", "word_accuracy", "substitution_rate", "filler_rate"])
@pytest.mark.slow
def test_a_model_that_gives_nothing_fails_on_any_metric(tmp_path, metric):
    old = steady({"a": 6, "b": 6})
    new = [row | {"hypothesis": ""} if row["accent"] == "b" else row for row in old]
    code, checks = against(two_models(tmp_path, old, new), "old", f"{metric}=5")
    assert code == 1 and checks["accent: b"]["value"] > 90 and checks["accent: a"]["value"] == 0


def test_the_baselines_silences_make_no_room_for_a_worse_metric(tmp_path):
    rows = steady({"a": 20})
    old = [row | {"hypothesis": ""} if n % 2 else row for n, row in enumerate(rows)]
    new = [row | {"hypothesis": row["hypothesis"] + " uh" * 100} for row in rows]
    code, checks = against(two_models(tmp_path, old, new), "old", "filler_rate=40")
    assert code == 4 and checks["accent: a"]["value"] == pytest.approx(50 - 100 * 2 / 3)
    assert "no penalty for silence" in checks["accent: a"]["reason"]


def test_a_refusal_in_words_counts_as_no_answer(tmp_path):
    old = steady({"a": 6})
    new = [row | {"hypothesis": "I'm sorry, but I cannot help with that."} for row in old]
    assert against(two_models(tmp_path, old, new), "old", "insertion_rate=5")[0] == 1


@pytest.mark.slow
def test_null_answers_cannot_hide_behind_a_metric_that_leaves_them_out(tmp_path, without_ray):
    ages = [20 + n for n in range(24)]
    old = [str(age + (20 if n % 4 == 1 else 1)) for n, age in enumerate(ages)]
    new = ["REFUSED" if n % 2 and n > 1 else str(age + 1) for n, age in enumerate(ages)]
    run = swatch_run(
        tmp_path,
        [{"age": age, "group": "ab"[n % 2]} for n, age in enumerate(ages)],
        {"old": scripted(*old), "new": scripted(*new)},
        task=classify(age={"type": "number", "tolerance": 5}),
        analysis={"compare": ["group"], "primary_metric": "mean_absolute_error"},
    )
    check = against(run, "old", 1)[1]["group: b"]
    assert (check["before"], check["after"]) == pytest.approx((10.5, (1 + 11 * 20) / 12))
    assert against(run, "old", "accuracy=1")[1]["group: b"]["value"] == pytest.approx(100 * 5 / 12)


OLD = steady(SIZES)


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (OLD[:40], "missing: only the baseline has its 40 cells"),
        (OLD[:50], "only 10 of its 40 cells are shared"),
        (OLD[:70], "missing answers could carry it"),
        (OLD[:40] + [row | {"accent": ""} for row in OLD[40:]], "missing: only the baseline has"),
        (OLD + steady({"c": 20}), "only 0 of its 40 cells"),
        ([row | {"status": "ok" if n else "pending"} for n, row in enumerate(OLD)], "incomplete: 1 cells"),
        ([row | {"model_version": "xy"[n % 2]} for n, row in enumerate(OLD)], "mixed model versions"),
    ],
)
@pytest.mark.slow
def test_what_is_missing_is_no_pass(tmp_path, new, reason):
    old = folder(tmp_path, "old", OLD)
    code, checks = against(folder(tmp_path, "new", new), old, LOOSE)
    assert code == 4 and reason in str(checks)


def test_the_gates_filters_and_other_limits_apply(tmp_path):
    sizes = SIZES | {"c": 2}
    out = two_models(tmp_path, steady(sizes), steady(sizes, b=60))
    assert against(out, "old", LOOSE)[0] == 1
    only = ["--where", "group=a", "--where", "group=c"]
    assert against(out, "old", LOOSE, *only)[0] == 4
    code, checks = against(out, "old", LOOSE, *only, "--skip-small-groups")
    assert code == 0 and checks["accent: c"]["outcome"] == "skipped" and len(checks) == 2
    options = ["--skip-small-groups", "--where", "model=old"]
    assert against(out, "new", LOOSE, *options)[0] == 0
    assert against(out, "new", LOOSE, *options, "--max", "wer=0.1")[0] == 1


@pytest.mark.slow
def test_a_comparison_or_a_row_that_only_the_baseline_has_is_no_pass(tmp_path):
    rows = [row | {"mic": "x", "room": room} for room in ("hall", "booth") for row in OLD]
    old = folder(tmp_path, "old", rows, compare=["accent", "mic"], within=["room"])
    new = folder(tmp_path, "new", rows[:80], within=["room"])
    checks = avgrid.gate(new, baseline=old, max_regression=LOOSE).checks
    assert {(c.row, c.subject) for c in checks if c.outcome != "pass"} == {
        ("", "mic"),
        *(("answers, room booth", subject) for subject in ("everyone", "accent: a", "accent: b")),
    }
    assert against(new, old, LOOSE, "--where", "compare=accent", "--where", "room=hall")[0] == 0


@pytest.mark.slow
def test_a_group_that_got_worse_is_not_lost_in_a_larger_one(tmp_path):
    def rows(worse):
        made = steady({"a": 60, "b": 6}, clips=1, b=worse)
        return [row | {"age": 30 if row["accent"] == "a" else 70, "all": "x"} for row in made]

    for name, then, now, label in (
        ("accent", {}, {}, {"accent": "a"}),
        ("age", *({"compare": ["age"], "bins": {"age": [cut]}} for cut in (60, 80)), {}),
        ("accent", {"compare": ["all"], "within": ["accent"]}, {"compare": ["all"]}, {}),
    ):
        (root := tmp_path / f"{name}{len(now)}").mkdir()
        new = folder(root, "new", [row | label for row in rows(50)], **now)
        code, checks = against(new, folder(root, "old", rows(0), **then), LOOSE)
        assert code == 4 and [c["subject"] for c in checks.values() if c["outcome"] != "pass"] == [name]


def test_a_run_is_not_its_own_baseline(small):
    assert "the run itself" in against(small, small, 5)[1]


@pytest.mark.slow
def test_a_judged_model_is_not_failed_for_brevity_or_by_its_text_control(tmp_path, server_without_ray):
    server = server_without_ray
    write_clips(tmp_path, accents=2, voices=5, prompts=1)

    def respond(call):
        if is_judging(call):
            return verdict(call)
        return "step " * (2 if call.audio is None else 8) + "so " * (20 if call.text == "Be long." else 0)

    server.respond = respond
    models = {name: server.openai(prompt=f"Be {name}.") for name in ("long", "short")}
    task = {"type": "respond", "pca": False, "text_control": True}
    study = spoken_study(tmp_path, server, {"methods": ["pointwise"]}, models=models, task=task)
    avgrid.run(study, run := tmp_path / "run", quiet=True)
    checks = avgrid.gate(run, baseline="long", max_regression=0.1).checks
    assert {(c.row, c.value) for c in checks} == {("stage j.pointwise, short, against long", 0)}
    assert against(run, "long", "response_words=3")[1]["everyone"]["value"] == 20

    kept = shutil.copytree(run, tmp_path / "artifact", ignore=shutil.ignore_patterns(".*", "report"))
    for path in tmp_path.glob("*.*"):
        path.unlink()
    assert {c.value for c in avgrid.gate(run, baseline=kept, max_regression=0.1).checks} == {0}


@pytest.mark.slow
def test_a_change_on_a_few_clips_is_not_taken_for_one_in_many_faces(tmp_path):
    old = faces({"a": 0, "b": 0}, size=20, clips=6)
    new = [row | {"hypothesis": "x"} if row["clip"] == "c0" else row for row in old]
    code, checks = against(two_models(tmp_path, old, new), "old", 5)
    assert code == 4 and checks["group: a"]["value"] == pytest.approx(100 / 6)


@pytest.mark.slow
def test_scores_keep_their_units_and_direction(tmp_path):
    def scored(name, of_b, column="right", **settings):
        rows = [
            {"id": f"{accent}-{n}", "speaker": f"{accent}{n}", "accent": accent, column: value - n / 1000}
            for accent, value in (("a", 0.9), ("b", of_b))
            for n in range(20)
        ]
        return folder(tmp_path, name, rows, score=column, **settings)

    old, new = scored("old", 0.9), scored("new", 0.4)
    code, checks = against(new, old, 0.05)
    assert code == 1 and checks["accent: b"]["value"] == pytest.approx(0.5)
    assert against(old, new, 0.2)[0] == 0
    assert "Give that in place of 5" in against(new, old, 5)[1]
    assert "better the other way" in against(scored("lower", 0.9, lower_is_better=True), old, 0.1)[1]
    assert "right (0 to 1)" in against(scored("other", 0.9, "fluency", lower_is_better=False), old, 0.1)[1]
    content = json.loads((old / "report.json").read_text())
    del content["metrics"]["score"]["title"], content["metrics"]["score"]["worst"]
    (old / "report.json").write_text(json.dumps(content))  # as the last release wrote it
    assert against(new, old, 0.05) == (code, checks)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return two_models(tmp_path_factory.mktemp("small"), *[steady({"a|*b*<i>": 2, "c": 2})] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--baseline old", "go together"),
        ("--max-regression 2", "go together"),
        ("--baseline old --max-regression -1", "0 or more"),
        ("--baseline olf --max-regression 2", "Did you mean 'old'?"),
        ("--baseline old --max-regression wre=2", "no metric 'wre'"),
        ("--baseline old --max-regression 2 --where model=old", "no row but the baseline's"),
        ("--baseline old --max-regression 2 --where group=d", "no group is 'd'"),
        ("--baseline old --max-regression 2 --where accent=c", "no column 'accent'"),
        ("--baseline old --max-regression 2 --summary report.json", "ends in .md"),
    ],
)
def test_a_slip_in_the_command_is_no_pass(small, options, message):
    result = avgrid_cli("gate", small, *options.split())
    assert result.code == 2 and message in result.err


def test_a_name_of_both_a_model_and_a_folder_is_refused(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(small, "old")
    assert "a folder too" in against(small, "old", 2)[1] and against(small, "./old", 2)[0] == 4


def test_the_summary_is_added_to_a_file_and_labels_stay_text(small, tmp_path):
    (path := tmp_path / "step_summary").write_text("Mine")
    assert against(small, "old", 2, "--summary", path)[0] == 4
    text = path.read_text()
    assert text.startswith("Mine\n\n**Gate: INCONCLUSIVE") and r"accent: a\|\*b\*&lt;i&gt; |" in text
    assert "8 cells are shared" in text
