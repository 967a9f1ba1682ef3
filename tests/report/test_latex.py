"""The report's tables in a two-column paper."""

import re
import shutil
import subprocess

import pytest

from avgrid.report.parts import Table
from avgrid.report.render.latex import as_latex
from support.pages import CENSUS, MODELS

NOTE = "* p_adjusted ≤ 0.05: whole units were shuffled."
SMALL = Table("table1", "Table 1. Error rate (%)", ["model"], ["change"], [["a--b", "-1.50*"]], [NOTE])


def numbered(name, labels, columns, rows):
    """Every number in it is different."""
    body = [[*labels, *(f"{row}.{column:02}" for column in range(columns))] for row in range(rows)]
    left, right = ["label"] * len(labels), [CENSUS[n % 4] for n in range(columns)]
    return Table(name, name, left, right, body, [NOTE] * 6)


def compiled(folder, tables, options="twocolumn", packages="booktabs"):
    """The paper's text. Fails if anything runs into a margin or off a page."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex, with booktabs, and pdftotext")
    head = rf"\documentclass[{options}]{{article}}\usepackage{{{packages}}}\begin{{document}}"
    body = "".join(map(as_latex, tables))
    (folder / "paper.tex").write_text(
        f"{head}\nSee Table~\\ref{{tab:table1}}.\n{body}\\end{{document}}", "utf-8"
    )
    for _ in range(2):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-1000:]
    assert not re.findall(r"Overfull.*|Float too large.*|undefined references", done.stdout)
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, text=True)


def test_the_paper_numbers_a_table_and_its_notes_stand_beneath():
    text = as_latex(SMALL)
    assert r"\caption{Error rate (\%).}\label{tab:table1}" in text and "Table 1" not in text
    assert text.index(r"\end{tabular}") < text.index("whole units")
    assert r"\begin{table}" in text and "a-{}-b & $-$1.50{*}" in text


def test_wide_and_long_tables_fit_two_columns_and_lose_no_number(tmp_path):
    tables = [
        numbered("Wide", [MODELS[0], *CENSUS[:2]], 14, 9),
        numbered("Labels", [*MODELS, *CENSUS, *CENSUS, "0123456789abcdef" * 4], 3, 1),
        numbered("Long", ["a"], 1, 2_500),
    ]
    text = compiled(tmp_path, [*tables, SMALL])
    assert "See Table 4." in text and "Table 4: Error rate (%)." in text and "Table 3, continued" in text
    numbers = [cell for table in tables for row in table.rows for cell in row[len(table.left) :]]
    assert sorted(re.findall(r"(?<!\S)\d+\.\d\d(?!\S)", text)) == sorted(numbers)


def test_labels_that_rows_share_become_headings_where_room_is_short(tmp_path):
    rows = [[model, group, *[f"{n}.00 to 99.00"] * 5] for n, model in enumerate(MODELS) for group in CENSUS]
    text = compiled(tmp_path, [Table("table1", "Gaps", ["model", "group"], [*"abcde"], rows)])
    found = re.findall(r"model: \S+|\d(?=\.00 to)", text)
    assert found == [f"model: {MODELS[0]}", *"0" * 20, f"model: {MODELS[1]}", *"1" * 20]


def test_a_wide_table_shrinks_to_a_narrow_page_that_has_graphicx(tmp_path):
    text = compiled(tmp_path, [SMALL, numbered("Wide", CENSUS[:2], 6, 2)], "onecolumn", "booktabs,graphicx")
    assert "1.05" in text


def test_every_latin_letter_and_sign_compiles_and_other_scripts_stay_as_they_are(tmp_path):
    names = [
        "Hawaiʻi",
        "Tiếng Việt ở Hải Dương",
        "Ọ̀yọ́",
        "Que\u0301bec",
        "Śląsk Þór",
        "μ-law ≈ 😀",
        "Azərbaycan",
    ]
    blocks = [*range(0xA1, 0x250), *range(0x1E00, 0x1F00), *range(0x2000, 0x2060)]
    letters = [" ".join(map(chr, blocks[at : at + 8])) for at in range(0, len(blocks), 8)]
    table = Table("table1", names[1], ["label"], ["n"], [[label, 1] for label in [*names, *letters]])
    text = compiled(tmp_path, [table])
    assert "Hawai‘i" in text and "Az(U+0259)rbaycan" in text
    assert "हिन्दी Ελλάδα" in as_latex(Table("t", "t", ["label"], [], [["हिन्दी Ελλάδα"]]))
