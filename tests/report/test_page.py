"""report.html in a real browser, and text that stays text in every file."""

import csv
import re
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from support.browser import offline_page
from support.studies import avgrid_cli
from support.transcripts import analyzed, faces

HTML = "</script><img src=x onerror=document.title='run'><!--"
LATEX = r"\input{x} 50% $a_b^c$ & #1 ~"
FORMULA = '=HYPERLINK("x")|*a*'


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    rows = faces({HTML: 0.4, LATEX: 0.1, FORMULA: 0.1}, size=10, model=FORMULA)
    rows = [row | {"side": "lr"[int(row["face"][-1]) % 2]} for row in rows]
    rows[0] |= {"reference": "The cat sat down.", "hypothesis": f"the bat sat {HTML} {LATEX} {FORMULA}"}
    analyzed(folder, rows, compare=["group", ["group", "side"]], normaliser="paper")  # it keeps the markup
    return folder / "out"


@pytest.fixture
def page():
    with offline_page() as page:
        yield page


def test_the_page_stands_alone_and_leads_from_a_gap_to_its_transcripts(page, out, tmp_path):
    page.goto(shutil.copy(out / "report.html", tmp_path / "alone.html").as_uri())
    headings = page.locator("h2").all_inner_texts()
    assert (headings[0], headings[-1]) == ("Findings", "Methods")
    assert f"“{HTML}” is served worse than" in page.locator("#findings").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.locator("#table-table2 [data-show]").first.click()
    worse = page.locator("dialog .side").first
    assert page.locator("dialog .side").count() == 2 and worse.locator("h3").inner_text() == HTML
    worst = worse.locator(".cell").first
    assert worst.locator("del").first.inner_text() == "cat" and HTML in worst.inner_text()
    command = shlex.split(worse.locator("code").inner_text())
    assert "the bat sat" in avgrid_cli("show", out, *command[3:]).out
    page.keyboard.press("Escape")

    page.locator("#plot-heat_map g[data-show]").first.click()
    assert " × " in page.locator("dialog h3").inner_text()
    dead = """() => {
        const known = JSON.parse(document.getElementById("examples").textContent).numbers;
        const marks = [...document.querySelectorAll("[data-show]")];
        const anchors = marks.flatMap((e) => e.dataset.show.split(" "));
        return [anchors.length, anchors.filter((anchor) => !known[anchor]).length];
    }"""
    links, broken = page.evaluate(dead)
    assert links > 100 and not broken
    assert page.locator("img").count() == 0 and page.title() != "run"


def test_text_stays_text_in_csv_markdown_and_svg(out):
    for path in out.glob("*.csv"):
        with open(path, newline="", encoding="utf-8") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
    assert f"'{FORMULA[:5]}" in (out / "groups.csv").read_text()
    html = MarkdownIt("commonmark").enable("table").render((out / "tables/groups.md").read_text())
    cells = list(ElementTree.fromstring(f"<div>{html}</div>").iter("td"))
    assert {HTML, LATEX, FORMULA} <= {cell.text for cell in cells} and not any(map(len, cells))
    for path in out.glob("plots/*.svg"):
        tags = {element.tag.rpartition("}")[2] for element in ElementTree.parse(path).iter()}
        assert tags <= {"svg", "title", "rect", "g", "path", "text", "defs", "use", "clipPath"}


def test_text_stays_text_in_latex(out):
    table = (out / "tables/groups.tex").read_text().replace(r"\allowbreak{}", "")
    assert r"\textbackslash{}input\{x\} 50\% \$a\_b\textasciicircum{}c\$ \& \#1 \textasciitilde{}" in table
    rows = [line for line in table.splitlines() if line.endswith(r"\\") and "multicolumn" not in line]
    assert len({len(re.findall(r"(?<!\\)&", line)) for line in rows}) == 1


def test_the_latex_tables_compile(out, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs")
    body = "".join(path.read_text() + r"\clearpage" + "\n" for path in out.glob("tables/*.tex"))
    head = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{head}\n{body}\\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-1000:]
