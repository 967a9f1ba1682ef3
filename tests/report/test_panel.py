"""The panel of answers in a real browser, and the `avgrid show` command that it offers."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zlib
from contextlib import chdir

import numpy as np
import pyarrow.parquet as pq
import pytest

import avgrid
from avgrid.errors import InputError
from avgrid.report.render import choice, commands, html
from avgrid.report.sections.respond import pca
from support import spoken
from support.browser import offline_page
from support.panels import all_sides, as_the_shell_reads, check_commands, response, sides_of
from support.samples import classify, sample_study, scripted, write_swatch
from support.studies import avgrid_cli, cells, write_table
from support.transcripts import analyzed, faces, one, speakers

pytestmark = pytest.mark.end_to_end
ODD = ['O\'Brien, "Jr" = $HOME `x`!', "a × b", "two\nlines \x1b[0m हिन्दी"]


@pytest.fixture(scope="module")
def browser():
    with offline_page() as page:
        yield page


@pytest.fixture
def page(browser):
    browser.set_viewport_size({"width": 1280, "height": 720})
    browser.emulate_media(color_scheme="light")
    return browser


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Two models, odd labels, a blank `within` value, and a speaker who changes accent and is left out."""
    folder = tmp_path_factory.mktemp("odd")
    rows = []
    for seed, model in enumerate(["old", "new = 'best'"]):
        own = speakers(
            dict(zip(ODD, (0.3 - seed / 10, 0.05, 0.02), strict=True)), 12, 8, seed=seed, model=model
        )
        for number, row in enumerate(own):
            person = number // 8
            row |= {"answer": "xy"[person % 2], "a=b": "" if person % 12 < 6 else "-lab"}
        own[0] |= {"accent": ODD[1], "hypothesis": "all wrong"}
        rows += own
    write_table(folder / "t.csv", rows)
    compare = ["accent", ["accent", "answer"]]
    with chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AVGRID_NO_FIGURES", "1")
        report = avgrid.analyze(
            "t.csv",
            "runs/my laptop",
            unit="speaker",
            compare=compare,
            within=["a=b"],
            metrics=["cer"],
            quiet=True,
        )
    return folder, report


def visit(page, report):
    page.goto(f"{report.as_uri()}/report.html")


def test_the_offered_commands_return_the_cells_on_show(page, odd):
    folder, _ = odd
    visit(page, out := folder / "runs/my laptop")
    sides = all_sides(page)
    words = [as_the_shell_reads(side["command"]) for side in sides[::13]]
    assert (
        any("a=b=" in each for each in words)
        and len({each[each.index("--metric") + 1] for each in words}) > 2
    )
    of_groups = [side for side in sides if "accent" in side["command"]]
    assert {side["name"] for side in of_groups} >= {*ODD, f"{ODD[1]} × x"}
    check_commands([*of_groups[::5], *sides[::13]], out)


@pytest.mark.slow
def test_a_shared_page_names_its_folder_from_where_it_was_made_and_no_more(page, odd, tmp_path):
    folder, _ = odd
    text = (folder / "runs/my laptop/report.html").read_text()
    assert folder.name not in text and str(folder.parent) not in text
    page.goto(shutil.copy(folder / "runs/my laptop/report.html", tmp_path / "mailed.html").as_uri())
    side = sides_of(page.locator("table [data-show]").first)[0]
    assert side["command"].startswith("avgrid show 'runs/my laptop' --where")
    script = f'avgrid() {{ {shlex.quote(sys.executable)} -m avgrid "$@"; }}\n{side["command"]}'
    done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True, check=True)
    table = pq.read_table(folder / "runs/my laptop/cells.parquet")["clip_id"].to_pylist()
    shown = [table[place] for place in side["worst"] + side["random"]]
    assert re.findall(r"clip_id=(.*?) · ", done.stdout) == shown


def test_no_home_or_bucket_is_named(tmp_path, monkeypatch):
    (home := tmp_path / "home/anna").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    run = str(home / "work/runs/a")
    for here, expected in [(home, "work/runs/a"), (home.parent, "a"), (os.sep, "a"), (sys.prefix, "a")]:
        monkeypatch.chdir(here)
        assert commands.shown_as(run) == expected
    assert commands.shown_as(str(home)) == commands.shown_as("s3://private/runs/a?region=x") == "RUN"
    monkeypatch.chdir(home)
    assert (commands.shown_as(str(home / "-x")), commands.shown_as(str(home))) == ("./-x", ".")


def test_every_metric_counts_the_cells_that_its_table_does(page, odd):
    folder, report = odd
    visit(page, folder / "runs/my laptop")
    data = json.loads(page.locator("#examples").text_content())
    titles = set()
    for row, group, metric, status, count, *_ in data["numbers"].values():
        (_, options), (compare, label, _), (title, _, option, _) = (
            data["rows"][row], data["groups"][group], data["metrics"][metric]
        )  # fmt: skip
        if not status:
            wanted = {
                "model": "old" if "=old" in options else "new = 'best'",
                "a=b": "-lab" * ("-lab" in options),
            }
            wanted |= {"compare": compare, "group": label} if compare else {}
            assert (
                count
                == one(report.groups if compare else report.overall, option.split()[1], **wanted)["cells"]
            )
            titles.add(title)
    assert {"word error rate", "character error rate", "refusal rate"} <= titles
    refusals = next(side for side in all_sides(page) if "--metric refusal_rate" in side["command"])
    assert "0 fall short" in refusals["tally"] and not refusals["worst"] and refusals["random"]


@pytest.mark.slow
def test_a_false_match_rate_lists_only_the_pairs_that_could_be_one(page, tmp_path, without_ray):
    for number in range(2):
        write_swatch(tmp_path / f"{number}.png", number)
    rows = [{"same": str(n < 8), "tone": "ab"[n % 2], "image": f"{int(n % 3 == 0)}.png"} for n in range(20)]
    task, models = classify(same={"type": "boolean"}), {"m": scripted("false", "true")}
    study = sample_study(tmp_path, rows, task=task, models=models, analysis={"compare": ["tone"]})
    avgrid.run(study, tmp_path / "run", quiet=True)
    visit(page, tmp_path / "run/report")
    sides = [side for side in all_sides(page) if "--metric false_match_rate" in side["command"]]
    check_commands(sides, tmp_path / "run/report")
    side = next(side for side in sides if side["name"] == "a")
    assert side["tally"].startswith("10 cells. The false match rate rests on 6 of them.")
    assert "2 fall short" in side["tally"] and len(side["worst"]) == 6


def test_a_score_without_a_good_end_has_no_worst(page, tmp_path, monkeypatch):
    monkeypatch.setenv("AVGRID_NO_FIGURES", "1")
    rows = [{"speaker": f"s{n}", "accent": "ab"[n % 2], "pitch": 100 + n} for n in range(40)]
    analyzed(tmp_path, rows, score="pitch")
    visit(page, tmp_path / "out")
    page.locator("table [data-show]").first.click()
    said = page.locator("#answers").inner_text()
    assert "The lowest" in said and "worst" not in said and "that both have" not in said


def test_a_paired_difference_opens_both_models(page, odd):
    visit(page, out := odd[0] / "runs/my laptop")
    sides = sides_of(page.locator("#table-contrasts [data-show]").first)
    models = pq.read_table(out / "cells.parquet")["model"].to_pylist()
    assert [{models[place] for place in side["worst"]} for side in sides] == [{"new = 'best'"}, {"old"}]
    assert sides[0]["name"].startswith("new") and sides[1]["name"].startswith("old")
    assert page.locator("#answers .paired").get_attribute("hidden") is None


@pytest.mark.slow
def test_many_faces_do_not_repeat_one_transcript_and_no_video_is_their_baseline(page, tmp_path):
    rows = faces({"a": 0.2, "b": 0.05}, size=20, video="still")
    rows += [row | {"face": "", "group": "", "video": "none"} for row in faces({"a": 0.01}, size=1)]
    analyzed(tmp_path, rows)
    visit(page, tmp_path / "out")
    table = pq.read_table(tmp_path / "out/cells.parquet").to_pylist()
    seen, heard = sides_of(page.locator("#table-contrasts [data-show]").first)
    assert {table[place]["video"] for place in heard["worst"]} == {"none"} and "--varied" in seen["command"]
    assert (
        len({(table[at]["clip_id"], table[at]["errors"]) for at in seen["worst"]}) == len(seen["worst"]) > 5
    )
    check_commands([side for side in all_sides(page) if "--metric wer " in side["command"]], tmp_path / "out")
    page.locator("svg [data-show]").first.press("Enter")
    assert page.locator("#answers .cell").first.is_visible()


def test_the_keyboard_opens_it_and_only_a_click_outside_closes_it(page, odd):
    visit(page, odd[0] / "runs/my laptop")
    dialog, number = page.locator("#answers"), page.locator("table [data-show]").first
    page.evaluate("""(anchor) => document.body.insertAdjacentHTML("afterbegin",
        `<svg><g id="mark" tabindex="0" data-show="${anchor}"><rect width="9" height="9"/></g></svg>`)
    """, number.get_attribute("data-show"))  # fmt: skip
    for mark, key in ((number, "Enter"), (page.locator("#mark"), "Enter"), (page.locator("#mark"), " ")):
        mark.press(key)
        assert dialog.is_visible() and dialog.evaluate("(e) => e.contains(document.activeElement)")
        page.keyboard.press("Escape")
        page.wait_for_function("(e) => e === document.activeElement", arg=mark.element_handle())
        assert not dialog.is_visible()
    number.click()
    box = dialog.bounding_box()
    for inset in (0.5, 8):
        page.mouse.click(box["x"] + inset, box["y"] + 200)
    page.mouse.down()
    page.mouse.move(2, 2)
    page.mouse.up()
    assert dialog.is_visible()
    page.mouse.click(2, 2)
    assert not dialog.is_visible()


def test_on_a_dark_phone_close_stays_in_view(page, odd):
    page.set_viewport_size({"width": 390, "height": 700})
    page.emulate_media(color_scheme="dark")
    visit(page, odd[0] / "runs/my laptop")
    page.locator("#table-contrasts [data-show]").first.dispatch_event("click")
    page.locator("#answers .cell").last.scroll_into_view_if_needed()
    assert page.locator("#answers .body").evaluate(
        "(e) => e.scrollTop > 700 && e.scrollWidth <= e.clientWidth"
    )
    close = page.get_by_role("button", name="Close").bounding_box()
    assert close["y"] >= 0 and close["y"] + close["height"] < 700 and close["x"] + close["width"] <= 390
    colours = "(e) => [getComputedStyle(e).color, getComputedStyle(e).backgroundColor]"
    assert page.locator("#answers").evaluate(colours) == page.locator("body").evaluate(colours)


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 10_000])
def test_the_examples_keep_to_their_room(page, tmp_path, monkeypatch, room):
    def tight(name, results, opening, sections, notes, examples):
        return html.page(name, results, opening, sections, notes, lambda lines, _: examples(lines, room))

    monkeypatch.setattr("avgrid.report.build.page", tight)
    rows = speakers({"a": 0.3, "b": 0.05}, clips=8)
    analyzed(tmp_path, [row | {"hypothesis": row["hypothesis"] + " <&> é"} for row in rows])
    visit(page, tmp_path / "out")
    assert 0.7 * room < len(page.locator("#examples").text_content().encode()) <= max(room, 200)
    page.locator("table [data-show]").first.dispatch_event("click")
    if room:
        check_commands([side for side in all_sides(page) if side["worst"]][:3], tmp_path / "out")
    else:
        assert "no room" in page.locator("#answers").inner_text()


@pytest.mark.slow
def test_a_judged_number_shows_the_scores_as_given_and_whole_responses(page, tmp_path, server_without_ray):
    def respond(call):
        if spoken.is_judging(call):
            return spoken.verdict(call)
        return f"{response(np.random.default_rng(zlib.crc32(call.audio.tobytes())))} {spoken.advice(call, 4)}"

    server_without_ray.respond = respond
    spoken.write_clips(tmp_path, accents=2, prompts=2)
    avgrid.run(spoken.spoken_study(tmp_path, server_without_ray), tmp_path / "run", quiet=True)
    visit(page, tmp_path / "run/report")
    table, judges = cells(tmp_path / "run"), set()
    sides = [
        side for side in all_sides(page) if "accent=" in side["command"] and "status" not in side["command"]
    ]
    check_commands(sides[::3], tmp_path / "run/report")
    data = json.loads(page.locator("#examples").text_content())
    for _, _, metric, status, *_, worst, others in data["numbers"].values():
        title, percent, *_ = data["metrics"][metric]
        for place, score in [*worst, *others] if title.startswith("helpfulness") and not status else ():
            assert score == pytest.approx(table[place]["judge_score"] * (100 if percent else 1), abs=0.1)
            judges.add(table[place]["stage"])
    assert judges == {"j.pointwise", "j.pairwise", "j.best_worst"}

    anchor = next(a for a, n in data["numbers"].items() if data["metrics"][n[2]][0] == "helpfulness, rating")
    page.locator(f"[data-show~='{anchor}']").first.dispatch_event("click")
    first = page.locator("#answers .cell").first
    cell = table[int(first.get_attribute("data-position"))]
    assert first.locator(".score").inner_text() == f"helpfulness, rating: {cell['judge_score']:g}"
    assert "respect, rating: " in first.inner_text() and "Counted." in first.inner_text()
    folded = first.bounding_box()["height"]
    first.get_by_role("button", name="Show all").first.click()
    assert len(cell["answer"]) > 2_000 and cell["answer"] in first.inner_text()
    assert first.bounding_box()["height"] > 2 * folded


@pytest.mark.slow
def test_the_map_gives_whole_responses_pins_them_and_tells_groups_by_shape(
    page, tmp_path, server_without_ray, monkeypatch
):
    monkeypatch.setattr(
        pca, "_embedded", lambda texts, _: np.random.default_rng(0).normal(size=(len(texts), 4))
    )
    server_without_ray.respond = lambda call: response(
        np.random.default_rng(zlib.crc32(call.audio.tobytes()))
    )
    spoken.write_clips(tmp_path, prompts=1)
    study = spoken.spoken_study(tmp_path, server_without_ray, task={"type": "respond"}, judges={})
    avgrid.run(study, tmp_path / "run", quiet=True)
    answers = {cell["answer"] for cell in cells(tmp_path / "run")}
    visit(page, tmp_path / "run/report")
    marks = page.locator("#pca-map path")
    looks = {(mark.get_attribute("fill"), mark.get_attribute("d").partition("m")[2]) for mark in marks.all()}
    assert len(looks) == len({shape for _, shape in looks}) == 3

    def reading():
        page.wait_for_function("document.getElementById('pca-text').textContent")
        return page.locator("#pca-text").text_content().partition("\n\n")[2]

    marks.first.click(force=True)
    pinned = reading()
    marks.last.hover(force=True)
    assert reading() == pinned and pinned in answers and "Pinned" in page.inner_text("#pca-state")
    page.keyboard.press("Escape")
    marks.last.hover(force=True, position={"x": 2, "y": 2})
    assert reading() != pinned
    seen = set()
    for key in ["Home", *["ArrowRight"] * (len(answers) - 1)]:
        page.keyboard.press(key)
        seen.add(reading())
    assert seen == answers


def test_the_map_takes_fewer_responses_rather_than_cut_them(monkeypatch):
    monkeypatch.setattr(pca, "_MOST_PACKED", 30_000)
    rng = np.random.default_rng(0)
    texts = [response(rng) for _ in range(300)]
    count, packed = pca.packed_texts(texts)
    assert 50 < count < len(texts) and len(packed) < 30_000 + 65_536
    assert [*map(json.loads, zlib.decompress(packed).splitlines())] == texts[:count]


def test_the_worst_are_those_of_a_full_sort_and_the_draw_is_even():
    harms = np.random.default_rng(0).integers(0, 5, 500).astype(float)
    for count in (0, 1, 150, 500, 600):
        assert choice.worst(harms, count).tolist() == np.argsort(-harms, kind="stable")[:count].tolist()
    drawn = choice.at_random(choice.lots(np.arange(100_000)), 1_000, np.arange(10))
    for tenth in (drawn // 10_000, drawn % 10):
        assert 65 < np.bincount(tenth).min() <= np.bincount(tenth).max() < 135


def test_show_labels_its_header_and_ranks_by_the_metric_named(tmp_path):
    rows = speakers({"a": 0.1}, size=3)
    rows[0] |= {"reference": "a b c d e f", "hypothesis": "x y z w v f"}
    rows[1] |= {
        "reference": " ".join("abcdefghij") + " incomprehensibilities" * 4,
        "hypothesis": " ".join("abcdefghij"),
    }
    analyzed(
        tmp_path, [row | {"hypothesis": row["reference"]} if n > 1 else row for n, row in enumerate(rows)]
    )
    header = avgrid_cli("show", out := tmp_path / "out", "-n", 1).out.splitlines()[0]
    assert header.startswith("model=answers · field=transcript · clip_id=row 2 · ")
    assert "accent=a" in header and "speaker=a0" in header and "errors: 5 in 6 words" in header
    (cell,) = avgrid.show(out, count=1, metric="cer")
    assert cell["errors"] == 4 and cell["metric_value"] == pytest.approx(100 * 88 / 107)
    with pytest.raises(InputError, match="Did you mean 'deletion_rate'"):
        avgrid.show(out, metric="deletion_rat")
    assert avgrid_cli("show", out, "-n", 0).code == 2
    (out / "cell_scores.npz").unlink()
    with pytest.raises(InputError, match="Make the report again"):
        avgrid.show(out, metric="cer")
