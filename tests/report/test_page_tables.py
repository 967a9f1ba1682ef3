"""The page's tables in a real browser: sorted, filtered, shortened and worked by keyboard."""

import pytest

from avgrid.report.parts import Linked, Section, Table
from avgrid.report.render import html
from avgrid.report.render.page_tables import for_page
from support.browser import offline_page
from support.pages import faults_of_layout, on_a4

pytestmark = pytest.mark.end_to_end


@pytest.fixture(scope="module")
def page():
    with offline_page() as page:
        yield page


@pytest.fixture
def shown(page, tmp_path):
    def shown(left, right, rows, width=1280):
        sections = [Section("Tables", tables=[Table("t", "A table", left, right, rows)])]
        (tmp_path / "page.html").write_text(html.plain_page("A study", "", [], [], sections), "utf-8")
        page.emulate_media(media="null")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((tmp_path / "page.html").as_uri())

    return shown


def column(page, place):
    return page.locator(f"tbody tr:visible td:nth-child({place})").all_text_contents()


@pytest.mark.parametrize(
    ("of_labels", "ordered"),
    [
        (False, ["−4", "-3.50*", "+0.25", "9.5†", "12.3%", "100.00", "1,200"]),
        (False, ["<.0001", "0.0001", "<.001", "0.0010", "0.0500", "1.0000"]),
        (False, ["-10.00 to 3.00", "-2.00 to -1.00", "-2.00 to 0.50", "9.00 to 9.50", "9.00 to 12.00"]),
        (False, ["2.00", "*sw 9.00", "10.00 ±1.00", "w† 11.00", "12.00 (1.00 or more)"]),
        (True, ["-10 dB", "-5 dB", "0 dB", "5 dB", "10 dB", "clean"]),
        (True, ["<30", "30 to <50", "50+", "Éwé", "m2", "m10", "zulu"]),
        (True, ["a_db_-10", "a_db_-5", "a_db_0", "a_db_10", "b_s_0.25", "b_s_0.5", "gpt-4", "gpt-5"]),
    ],
)
def test_a_column_sorts_by_its_numbers_with_blanks_last(page, shown, of_labels, ordered):
    mixed = [*ordered[1::2], "–", *ordered[::2][::-1]]
    heads = (["name", "value"], []) if of_labels else (["name"], ["value"])
    shown(*heads, [["row", value] for value in mixed])
    head = page.get_by_role("columnheader", name="value")
    head.get_by_role("button").focus()
    steps = {"ascending": [*ordered, "–"], "descending": [*ordered[::-1], "–"], None: mixed}
    for order, expected in steps.items():
        page.keyboard.press("Enter")
        assert (head.get_attribute("aria-sort"), column(page, 2)) == (order, expected)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_long_table_is_filtered_and_never_folds_a_significant_row(page, shown, width):
    groups = ["male", "female", "Yorùbá (Ọ̀yọ́)", "普通话"]
    rows = [[f"m{n // 4}", groups[n % 4], f"{n}.00" + "*" * (n == 77)] for n in range(80)]
    shown(["model", "group"], ["gap"], rows, width)
    assert column(page, 3) == [*(f"{n}.00" for n in range(15)), "77.00*"]
    page.get_by_role("button", name="Show 64 more, none of them significant").click()
    assert len(column(page, 3)) == 80

    search, count = page.get_by_role("searchbox"), page.get_by_role("status")
    for query, group in {"MALE": "male", "yoruba (": groups[2], "通": groups[3]}.items():
        search.fill(query)
        assert column(page, 2) == [group] * 20 and count.inner_text() == f"20 of 80 rows match “{query}”"
    search.fill("female m19")
    assert column(page, 3) == ["77.00*"]
    search.fill("")
    page.get_by_label("Significant only").check()
    assert column(page, 3) == ["77.00*"] and count.inner_text() == "1 of 80 rows are significant"
    page.emulate_media(media="print")
    assert count.is_visible() and not search.is_visible()


def test_a_long_table_prints_every_row_and_its_heads_on_every_sheet(page, shown, tmp_path):
    shown(["group"], ["gap"], [[f"g{n}", f"{n}.25"] for n in range(150)])
    sheets = on_a4(page, tmp_path / "page.pdf")
    assert len(sheets) > 1 and all("group gap" in sheet for sheet in sheets)
    assert all(f"g{n} {n}.25" in "".join(sheets) for n in range(150))


def test_a_shortened_table_says_so_and_keeps_its_significant_rows(page, shown):
    shown(["group"], ["gap"], [[f"g{n}", f"{n}.00" + "*" * (n == 1_190)] for n in range(1_200)])
    assert "holds 1,001 of this table's 1,200 rows" in page.locator(".shortened").inner_text()
    assert column(page, 1)[-1] == "g1190"
    page.get_by_role("searchbox").fill("g1100")
    assert page.get_by_role("status").inner_text() == "0 of 1,001 rows on this page match “g1100”"


def test_every_mark_of_a_finding_keeps_its_row():
    kept = [["1.00*", ""], ["-1.00*‡†", ""], ["w 3.00", ""], ["*s† -3.00", ""], ["1.00", "<.0001"]]
    kept += [["1.00", "0.0490"], [Linked("1.00", [{"id": "in a gap"}]), ""]]
    others = [["1.00†", ""], ["† 3.00", ""], ["1.00", "0.0510"], [Linked("1.00", [{"id": "other"}]), ""]]
    rows = [[f"row {n} of 5*", *numbers] for n, numbers in enumerate([*others, *kept])]
    table = Table("t", "", ["group"], ["gap", "p_adjusted"], rows)
    found = for_page(table, 0, 0.05, lambda line: line["id"], {"in a gap"})
    assert [row.cells[0].text for row in found.rows] == [row[0] for row in rows[len(others) :]]
    assert [row.significant for row in found.rows] == [True] * 4 + [False] * 3


def test_tables_are_shortened_until_the_page_is_small_enough():
    rows = [[f"{n} {'x ' * 400}", "1.00" + "*" * (n == 999)] for n in range(1_000)]
    tables = [Table(f"t{n}", "A table", ["group"], ["gap"], rows) for n in range(7)]
    text = html.plain_page("A study", "", [], [], [Section("Tables", tables=tables)])
    assert len(text.encode()) < html.MOST_BYTES
    assert text.count("holds 251 of this table's 1,000 rows") == text.count("<td>1.00*</td>") == 7


@pytest.mark.parametrize("width", [320, 700, 1280])
def test_odd_heads_and_labels_stay_whole_and_stay_text(page, shown, width):
    heads = ['"; } </style><script>document.title="run"</script>\\', "हिन्दी बोलने वाले", "W" * 40, "a_b"]
    rows = [[label, "f" * 64, 1.0, "1.00 to 2.00", 3, None] for label in ("普通话" * 20, "العربية الفصحى")]
    shown(["group", "hash"], heads, rows, width)
    assert page.locator("th").all_text_contents()[2:] == heads and page.title() != "run"
    assert not faults_of_layout(page)
    if width == 320:
        above = page.locator("td").nth(2).evaluate("cell => getComputedStyle(cell, '::before').content")
        assert '</style><script>document.title=\\"run\\"' in above


def test_words_among_numbers_stay_beneath_them_in_either_order(page, shown):
    shown(["name"], ["value"], [["row", value] for value in ("–", "none", "2.0", "3.0", "1.0")])
    for expected in (["1.0", "2.0", "3.0"], ["3.0", "2.0", "1.0"]):
        page.get_by_role("button", name="value").click()
        assert column(page, 2) == [*expected, "none", "–"]
