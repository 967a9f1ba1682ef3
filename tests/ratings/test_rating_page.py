"""The rating page, as raters use it."""

import json

import pytest

import avgrid
from avgrid.ratings.offline import person_key
from support.browser import offline_page
from support.spoken import advice, is_judging, spoken_study, verdict, write_clips
from support.studies import read_csv

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, server_without_ray):
    write_clips(tmp_path, 4, 1, prompts=3)
    server_without_ray.respond = lambda call: verdict(call) if is_judging(call) else advice(call, 3)
    study = spoken_study(tmp_path, server_without_ray, {"methods": ["best_worst"]})
    avgrid.run(study, tmp_path / "run", quiet=True)
    avgrid.export_ratings(tmp_path / "run", tmp_path / "rate.html", trials=3)
    return tmp_path / "run"


def new_tab(page, run, rater):
    tab = page.context.new_page()
    tab.on("pageerror", lambda error: pytest.fail(str(error)))
    tab.goto((run.parent / "rate.html").as_uri())
    tab.fill("#person", rater)
    tab.click("#start button")
    return tab


def pick(tab, best, worst):
    tab.check(f"[name=best][value={best}]")
    tab.check(f"[name=worst][value={worst}]")


def answer(tab, best, worst):
    pick(tab, best, worst)
    tab.click("#next")


def screen(tab):
    picked = tab.eval_on_selector_all("#responses :checked", "all => all.map(x => `${x.name} ${x.value}`)")
    return tab.inner_text("#count"), sorted(picked)


def save(tab, path):
    with tab.expect_download() as download:
        tab.click("#save")
    download.value.save_as(path)
    return [row["best"] + row["worst"] for row in read_csv(path)]


def test_work_survives_a_reload_a_second_tab_and_another_spelling(run, tmp_path):
    with offline_page() as page:
        first, stale = new_tab(page, run, "Anna K"), new_tab(page, run, " anna  k")
        for ends in ("AB", "BC", "CD"):
            answer(first, *ends)
        first.check("[name=best][value=D]")
        first.reload()
        assert screen(first) == ("4 of 6", ["best D"]) and first.inner_text("#who") == "Anna K"

        # The tab that was left open on the first screen learns of the answers, and loses none of them.
        stale.wait_for_selector("#done:text('3 of 6')")
        assert screen(stale) == ("1 of 6", ["best A", "worst B"])
        stale.click("#next")
        assert save(stale, tmp_path / "early.csv") == ["AB", "BC", "CD"]
        assert screen(new_tab(page, run, "ANNA K")) == ("4 of 6", [])

        for _ in range(2):
            first.click("#back")
        first.reload()
        assert screen(first) == ("2 of 6", ["best B", "worst C"])
        answer(first, "C", "A")
        first.click("#next")
        for _ in range(3):
            answer(first, "D", "A")
        first.click("#reopen")
        answer(first, "B", "A")
        assert save(first, tmp_path / "whole.csv") == ["AB", "CA", "CD", "DA", "DA", "BA"]

        first.click("#leave")
        first.fill("#person", "Ben")
        first.click("#start button")
        assert screen(first) == ("1 of 6", []) and first.is_disabled("#save")
    assert avgrid.import_ratings(run, tmp_path / "early.csv").choices == 3
    imported = avgrid.import_ratings(run, [tmp_path / "whole.csv", tmp_path / "early.csv"])
    assert (imported.choices, imported.corrected, imported.notes) == (3, 1, [])


def test_any_name_is_an_id(run, tmp_path):
    names = ["o'brien", "राहुल", "=李 <b>", 'a/b, "c"', "İlkay Straße"]
    with offline_page() as page:
        assert new_tab(page, run, " - ").is_visible("#start")
        for number, name in enumerate(names):
            tab = new_tab(page, run, name)
            answer(tab, "A", "B")
            assert save(tab, tmp_path / "returned" / f"{number}.csv") == ["AB"]
            assert tab.evaluate("personKey", name) == person_key(name)
            tab.close()
        assert screen(new_tab(page, run, "O’Brien"))[0] == "2 of 6"
    avgrid.import_ratings(run, tmp_path / "returned")
    avgrid.make_report(run, quiet=True)
    assert sorted(row["rater"].lstrip(" '") for row in read_csv(run / "report" / "raters.csv")) == sorted(
        names
    )


def test_the_first_release_s_progress_and_files_go_on(run, tmp_path):
    avgrid.export_ratings(run, tmp_path / "trials.json", trials=3)
    study = json.loads((tmp_path / "trials.json").read_text())
    rows = [["Anna K", trial["trial"], "A", "B", "3.5", ""] for trial in study["lists"][7][:2]]
    lines = [
        "\ufeffrater,trial,best,worst,seconds,reason",
        *('"' + '","'.join(row) + '"' for row in rows),
        "",
    ]
    (tmp_path / "old.csv").write_bytes("\r\n".join(lines).encode())
    assert avgrid.import_ratings(run, tmp_path / "old.csv").choices == 2
    with offline_page() as page:
        page.goto((tmp_path / "rate.html").as_uri())
        stored = [f"{study['study']} Anna K", json.dumps({"list": 7, "rows": rows})]
        page.evaluate("([key, value]) => localStorage[key] = value", stored)
        tab = new_tab(page, run, "Anna K")
        tab.click("#back")
        answer(tab, "C", "D")
        answer(tab, "A", "D")
        assert save(tab, tmp_path / "new.csv") == ["AB", "CD", "AD"]
    imported = avgrid.import_ratings(run, tmp_path / "new.csv")
    assert (imported.choices, imported.corrected, imported.notes) == (1, 1, [])


def test_a_browser_that_keeps_nothing_says_so_and_still_saves(run, tmp_path):
    with offline_page() as page:
        page.context.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
        tab = new_tab(page, run, "Anna")
        answer(tab, "A", "B")
        assert tab.is_visible("#unkept") and save(tab, tmp_path / "saved.csv") == ["AB"]
