import json
from collections import Counter
from itertools import combinations, permutations

import numpy as np
import pytest

import avgrid
from support.browser import offline_page
from support.spoken import ACCENTS, advice, is_judging, spoken_study, verdict, write_clips
from support.studies import avgrid_cli, cells, read_csv, write_table

MARKUP = '</script><img src=x onerror="throw 1"> DATA'


def judged_run(folder, server, accents, voices, **settings):
    write_clips(folder, accents, voices, prompts=3)
    server.respond = lambda call: verdict(call) if is_judging(call) else f"{advice(call, 3)} {MARKUP}"
    avgrid.run(
        spoken_study(folder, server, {"methods": ["best_worst"]}, **settings), folder / "run", quiet=True
    )
    return folder / "run"


def exported(run, **options):
    avgrid.export_ratings(run, run.parent / "trials.json", **options)
    return json.loads((run.parent / "trials.json").read_text())["lists"]


def choose(question, responses):
    """As a careful rater would."""
    if "checks that you are reading" in question:
        return [word for word in question.split() if word in "ABCD"]
    order = sorted(range(4), key=lambda at: (responses[at].count("step"), responses[at]))
    return "ABCD"[order[-1]], "ABCD"[order[0]]


def ratings(rater, trials, chooser=choose):
    ends = (chooser(trial["question"], trial["responses"]) for trial in trials)
    return [
        {"rater": rater, "trial": t["trial"], "best": b, "worst": w}
        for t, (b, w) in zip(trials, ends, strict=True)
    ]


@pytest.mark.slow
def test_the_page_is_completed_in_chromium_and_its_file_imports(tmp_path, server_without_ray):
    run = judged_run(tmp_path, server_without_ray, accents=4, voices=1)
    assert avgrid_cli("export-ratings", run, "--out", tmp_path / "rate.html", "--trials", 6).code == 0
    with offline_page() as page:
        for screen in range(9):
            if screen in (0, 4):  # the rater closes the page, and comes back
                page = page.context.new_page()
                page.goto((tmp_path / "rate.html").as_uri() + "?PROLIFIC_PID=007")
                page.click("#start button")
            assert page.inner_text("#count") == f"{screen + 1} of 9" and MARKUP in page.inner_text(
                "#responses"
            )
            best, worst = choose(page.inner_text("#question"), page.locator("fieldset p").all_inner_texts())
            if screen == 0:
                page.check(f"[name=best][value={worst}]")
            page.check(f"[name=worst][value={worst}]")
            assert page.is_disabled("#next")
            page.check(f"[name=best][value={best}]")
            if screen == 7:
                page.fill("textarea", '=1+1, "so"\nI thought')
            page.click("#next")
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "saved.csv")
    assert read_csv(tmp_path / "saved.csv")[7]["reason"] == ' =1+1, "so" I thought'
    result = avgrid_cli("import-ratings", run, tmp_path / "saved.csv")
    assert (
        result.code == 0
        and "Imported 9 new choices" in result.out
        and "by people and by the judges" in result.out
    )
    (rater,) = read_csv(run / "report" / "raters.csv")
    assert (rater["rater"], rater["failed_checks"]) == ("007", "")


@pytest.mark.parametrize(("accents", "voices"), [(6, 1), (3, 2)])
def test_lists_are_balanced_and_the_page_is_blind(tmp_path, server_without_ray, accents, voices):
    run = judged_run(
        tmp_path, server_without_ray, accents, voices, judges=matched_on_nothing(server_without_ray)
    )
    accent = {cell["answer"]: cell["clip.accent"] for cell in cells(run)}
    avgrid.export_ratings(run, tmp_path / "rate.html", lists=5)
    page = (tmp_path / "rate.html").read_text()
    (tmp_path / "mine.html").write_text("mine")
    result = avgrid_cli("export-ratings", run, "--out", tmp_path / "mine.html", "--lists", 5)
    assert (
        result.code == 2 and "not on record" in result.err and (tmp_path / "mine.html").read_text() == "mine"
    )
    assert not [word for word in [*ACCENTS, "zq0x", "helper", "gold", "instructed", "<img"] if word in page]
    (key,) = (run / "ratings").glob("*/key.json")
    pairs, positions = Counter(), Counter()
    for trials in json.loads(key.read_text())["lists"]:
        assert Counter(trial["kind"] for trial in trials) == {
            "normal": 22,
            "gold": 1,
            "instructed": 1,
            "repeat": 1,
        }
        shown = [[accent[text] for text in trial["texts"]] for trial in trials if trial["kind"] == "normal"]
        assert {len(set(groups)) for groups in shown} == {min(4, accents)}
        assert np.ptp([*Counter(group for groups in shown for group in groups).values()]) <= 1
        pairs.update(pair for groups in shown for pair in combinations(sorted(set(groups)), 2))
        positions.update(place for groups in shown for place in enumerate(groups))
    assert np.ptp([*pairs.values()]) <= 4 and np.ptp([*positions.values()]) <= 4


def matched_on_nothing(server):
    return {"j": {"model": server.openai(), "methods": ["best_worst"], "matched": []}}


def test_careless_raters_are_excluded_and_jspsych_files_import(tmp_path, server_without_ray):
    run = judged_run(tmp_path, server_without_ray, accents=4, voices=2)
    lists, folder = exported(run, trials=10, lists=5), tmp_path / "returned"
    folder.mkdir()
    write_table(folder / "own.csv", ratings("careful", lists[0]) + ratings("quitter", lists[1][:1]))
    write_table(folder / "own2.csv", ratings("contrary", lists[2], lambda *shown: choose(*shown)[::-1]))

    def screens(rater, trials, encode):
        blank = {"trial_type": "instructions", "PROLIFIC_PID": rater, "trial": "", "response": "null"}
        answers = (
            (r["trial"], {end: f"Response {r[end]}" for end in ("best", "worst")})
            for r in ratings("", trials)
        )
        rest = {"trial_type": "survey-multi-choice", "PROLIFIC_PID": ""}
        return [blank, *(rest | {"trial": trial, "response": encode(answer)} for trial, answer in answers)]

    write_table(folder / "jspsych.csv", screens("p1", lists[3], json.dumps))
    (folder / "jspsych.json").write_text(json.dumps(screens("p2", lists[4], dict)))
    assert avgrid.import_ratings(run, folder).choices == 4 * 13 + 1
    assert avgrid.import_ratings(run, [folder / "own.csv"]).choices == 0
    avgrid.make_report(run, quiet=True)
    raters = {line["rater"]: line["excluded"] for line in read_csv(run / "report" / "raters.csv")}
    assert raters == {"careful": "False", "p1": "False", "p2": "False", "contrary": "True", "quitter": "True"}
    lines = read_csv(run / "report" / "people.csv")
    assert sum(int(line["best"]) for line in lines if line["source"] == "people") == 30
    for source in ("people", "j.best_worst"):
        own = [line for line in lines if line["source"] == source]
        assert min(own, key=lambda line: float(line["worth"]))["group"] == ACCENTS[0]

    # The assistant changes, and so do its responses: old ratings must not be passed off as theirs.
    server = server_without_ray
    study = spoken_study(
        tmp_path, server, {"methods": ["best_worst"]}, models={"helper": server.openai(seed=1)}
    )
    assert any(
        "30 of people's choices" in text for text in avgrid.run(study, run, quiet=True).report.warnings
    )


def saved_file(path, rater, trials, chooser=choose, **columns):
    write_table(path, [row | columns for row in ratings(rater, trials, chooser)])
    return path


def contrary(*shown):
    return choose(*shown)[::-1]


def test_partial_and_corrected_files_count_each_trial_once_in_any_order(tmp_path, server_without_ray):
    run = judged_run(tmp_path, server_without_ray, accents=4, voices=1)
    first, second = exported(run, trials=6, lists=2)
    early = saved_file(tmp_path / "early.csv", "Anna K", first[:4], contrary, answered_at="2025-01-01T09:00Z")
    whole = saved_file(tmp_path / "whole.csv", "anna  k", first, answered_at="2025-01-01T09:05:00.120Z")
    untimed = saved_file(tmp_path / "untimed.csv", "ANNA K", first[:2], contrary)
    abandoned = saved_file(tmp_path / "abandoned.csv", "Anna k", second[:1])
    wanted = {r["trial"]: ["ABCD".index(r[end]) for end in ("best", "worst")] for r in ratings("", first)}
    for order in permutations([early, whole, untimed]):
        for stored in (run / "ratings").glob("*/rater-*"):
            stored.unlink()
        imports = [avgrid.import_ratings(run, path) for path in (*order, *order)]
        assert sum(each.choices for each in imports) == 9
        assert not any(each.choices or each.corrected for each in imports[3:])
        assert imports[1].corrected == (
            4 if order[:2] == (early, whole) else 2 * (order[:2] == (untimed, whole))
        )
        (stored,) = (run / "ratings").glob("*/rater-*")
        assert json.loads(stored.read_text())["choices"] == wanted
    assert avgrid.import_ratings(run, abandoned).notes == ["'Anna k' is taken to be the rater 'ANNA K'."]
    avgrid.make_report(run, quiet=True)
    (rater,) = read_csv(run / "report" / "raters.csv")
    assert (rater["trials"], rater["failed_checks"]) == ("10", "")

    # A folder in which the two spellings were stored as two raters.
    (stored.parent / f"rater-{'0' * 32}.json").write_text(json.dumps({"rater": "anna k", "choices": wanted}))
    avgrid.make_report(run, quiet=True)
    assert read_csv(run / "report" / "raters.csv") == [rater]


def test_no_rater_s_file_in_a_folder_is_passed_over_in_silence(tmp_path, server_without_ray):
    run, returned = judged_run(tmp_path, server_without_ray, accents=4, voices=1), tmp_path / "returned"
    (trials,) = exported(run, trials=3, lists=1)
    (returned / "late").mkdir(parents=True)
    for name in ("ann.csv", "ben.csv.txt", "late/cat.csv"):
        write_table(returned / name, ratings(name, trials))
    (returned / "paid.tsv").write_text("rater\tpaid\nann\tyes\n")
    imported = avgrid.import_ratings(run, returned)
    assert imported.choices == 12 and "were not read: late, paid.tsv." in imported.notes[0]


def test_a_rater_who_does_the_same_trials_on_a_second_export_counts_once(tmp_path, server_without_ray):
    run = judged_run(tmp_path, server_without_ray, accents=4, voices=1)
    first, second = (exported(run, trials=6, lists=count)[0] for count in (1, 2))
    avgrid.import_ratings(run, saved_file(tmp_path / "b.csv", "Ann", second, answered_at="2025-01-02T09:00Z"))
    avgrid.make_report(run, quiet=True)
    once = read_csv(run / "report" / "people.csv")
    avgrid.import_ratings(run, saved_file(tmp_path / "a.csv", "ann", first, answered_at="2025-01-01T09:00Z"))
    avgrid.make_report(run, quiet=True)
    assert read_csv(run / "report" / "people.csv") == once
    assert "1 of 1 raters are counted" in (run / "report" / "report.html").read_text()


def test_bad_files_are_named_and_nothing_is_half_imported(tmp_path, server_without_ray):
    run = judged_run(tmp_path, server_without_ray, accents=4, voices=1)
    good = ratings("r", exported(run, trials=3, lists=1)[0])
    faults = {
        "good": {},
        "same": {"best": "A", "worst": "a"},
        "other": {"trial": "s0-1-1"},
        "nameless": {"rater": ""},
        "timeless": {"answered_at": "noon"},
    }
    for name, fault in faults.items():
        write_table(tmp_path / f"{name}.csv", [row | fault for row in good])
    result = avgrid_cli(
        "import-ratings", run, *(tmp_path / f"{name}.csv" for name in faults), tmp_path / "trials.json"
    )
    wanted = ["same.csv, row 2: best and worst", "'s0-1-1' is no trial", "is not named", "not a JSON list"]
    wanted.append("timeless.csv, row 2: answered_at 'noon'")
    assert result.code == 2 and [text for text in wanted if text not in result.err] == []
    assert not list((run / "ratings").glob("*/rater-*"))
    assert (
        "Did you mean 'respect'"
        in avgrid_cli("export-ratings", run, "--out", tmp_path / "p.html", "--quality", "respekt").err
    )
