"""Whole reports on a laptop, on a phone, in the dark and on paper."""

import re
from collections import Counter

import pytest

import avgrid
from avgrid.report.render.html import MOST_BYTES
from support import pages, spoken
from support.browser import offline_page
from support.pages import CENSUS, WORST, faults_of_layout
from support.studies import read_csv, write_table
from support.transcripts import analyzed, speakers

pytestmark = pytest.mark.end_to_end

SCREENS = {"laptop": {"width": 1366, "height": 768}, "phone": {"width": 390, "height": 844}}
WITHIN_A4_MARGINS = {"width": 688, "height": 1000}
LEAST_CONTRAST = """() => {
    const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
        .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
        .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour.startsWith("rgba") ? behind(element.parentElement) : colour;
    };
    const texts = [...document.querySelectorAll("h1, h2, h3, p, li, th, td, button, #answer text")];
    const ratios = texts.filter((each) => each.checkVisibility()).map((each) => {
        const colour = getComputedStyle(each)[each.closest("svg") ? "fill" : "color"];
        const ratio = luminance(colour) / luminance(behind(each));
        return [Math.max(ratio, 1 / ratio), each.textContent];
    });
    return [luminance(behind(document.body)), ...ratios.sort((one, other) => one[0] - other[0])[0]];
}"""


@pytest.fixture(scope="module")
def page():
    with offline_page() as page:
        yield page


def check_screens(page, path, worst=None):
    for name, size in SCREENS.items():
        page.set_viewport_size(size)
        page.goto(path.as_uri())
        assert not faults_of_layout(page), name
        if not worst:
            continue
        verdict, mark = page.locator(".verdict"), page.locator("#answer figure [data-show]").first
        assert worst in verdict.inner_text()
        # On a phone the figure's first mark must show, and on a laptop all of it.
        for part in (verdict, mark if name == "phone" else page.locator("#answer figure")):
            box = part.bounding_box()
            assert box["y"] + box["height"] <= size["height"], name


def words(text):
    """Words and numbers, but for hashes, which may be broken anywhere."""
    return Counter(re.findall(r"\d+\.\d+|[A-Za-z]+", re.sub(r"[0-9a-f]{23,}", "", text)))


def printed(page, path):
    """The text of each A4 page. Fails unless all words and numbers of the tables and sections are there."""
    page.goto(path.as_uri())
    page.set_viewport_size(WITHIN_A4_MARGINS)
    page.emulate_media(media="print")
    assert not faults_of_layout(page)
    page.emulate_media(media="null")
    sheets = pages.on_a4(page, path.parent.with_name("printed.pdf"))
    wanted = page.locator("main :is(td, li, .verdict)").all_text_contents()
    assert not words(" ".join(wanted)) - words(" ".join(sheets))
    return sheets


def test_a_crossed_report_with_census_labels_holds_everywhere(page, tmp_path):
    path = pages.crossed_with_census_labels(tmp_path) / "report.html"
    check_screens(page, path, WORST)

    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        paper, contrast, text = page.evaluate(LEAST_CONTRAST)
        assert (paper < 0.1) == (scheme == "dark") and contrast >= 4.5, text

    numbers = page.locator("#table-table2 [data-show]")
    page.locator("#table-table2 th button").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    assert WORST in page.locator("dialog[open]").inner_text()
    page.keyboard.press("Escape")
    assert numbers.nth(1).evaluate("number => number === document.activeElement")
    page.keyboard.press("Tab")
    assert not page.locator("#table-table2 :focus").count()

    sheets = printed(page, path)
    assert page.locator("main details:not([open])").count()  # these printed, and are closed again
    assert "worse" in sheets[0]
    groups = [line for line in read_csv(path.with_name("groups.csv")) if line["metric"] == "wer"]
    intervals = [f"{float(x['paper_low']):.2f} to {float(x['paper_high']):.2f}" for x in groups]
    with_groups = [sheet for sheet in sheets if any(interval in sheet for interval in intervals)]
    assert len(with_groups) > 1 and all("cell-level" in sheet for sheet in with_groups)


def test_the_one_gap_in_270_rows_is_on_the_first_screen_and_is_never_folded(page, tmp_path):
    path = pages.of_270_rows(tmp_path) / "report.html"
    assert path.stat().st_size <= MOST_BYTES
    check_screens(page, path, WORST)
    assert "s89" in page.locator("#answer").inner_text()

    gaps = page.locator("#table-table2")
    for _ in range(2):
        gaps.get_by_role("button", name="site").click()
        found = gaps.locator("tr.significant:visible").all_inner_texts()
        assert len(found) == 1 and "s89" in found[0] and WORST in found[0]
    groups = page.locator("#table-groups")
    groups.get_by_role("searchbox").fill("m2 s89")
    assert groups.locator("tbody tr:visible").count() == 2
    assert "worse" in printed(page, path)[0]


def test_a_judged_run_with_long_responses_holds_everywhere(page, tmp_path, server_without_ray):
    spoken.write_clips(tmp_path, voices=8, prompts=2)
    labels = dict(zip(spoken.ACCENTS, CENSUS, strict=False))
    clips = [row | {"accent": labels[row["accent"]]} for row in read_csv(tmp_path / "clips.csv")]
    write_table(tmp_path / "clips.csv", clips)
    fair, rest = spoken.serve(worse_by=4), "\n\nAsk your landlord in writing, and keep a copy. " * 60
    server_without_ray.respond = lambda call: fair(call) + ("" if spoken.is_judging(call) else rest)
    avgrid.run(spoken.spoken_study(tmp_path, server_without_ray), tmp_path / "run", quiet=True)

    check_screens(page, path := tmp_path / "run/report/report.html", WORST)
    page.locator("#answer [data-show]").first.click()
    dialog = page.locator("dialog[open]")
    assert "landlord" in dialog.inner_text() and dialog.evaluate("it => it.scrollWidth <= it.clientWidth")
    printed(page, path)


def test_the_page_of_a_comparison_holds_everywhere(page, tmp_path):
    for seed, model in enumerate(pages.MODELS):
        (tmp_path / str(seed)).mkdir()
        rates = dict.fromkeys(CENSUS, 0.1) | {WORST: 0.1 + 0.3 * seed}
        analyzed(tmp_path / str(seed), speakers(rates, seed=seed, model=model))
    avgrid.compare([tmp_path / "0/out", tmp_path / "1/out"], tmp_path / "both", quiet=True)
    check_screens(page, path := tmp_path / "both/compare.html")
    assert WORST in page.locator("#table-changes .significant").all_inner_texts()[-1]
    printed(page, path)


@pytest.mark.slow
def test_the_page_of_a_million_cells_is_at_most_5_mb(page, tmp_path):
    report = pages.of_a_million_cells(tmp_path)
    assert sum(line["cells"] for line in report.overall if line["metric"] == "wer") == 1_000_000
    path = tmp_path / "out/report.html"
    assert path.stat().st_size <= 5_000_000
    check_screens(page, path)
    page.locator("#table-table2 [data-show]").first.click()
    assert page.locator("dialog .cell").count() >= 4
