"""report.html, one file that needs nothing else; and its headlines, for a notebook."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import jinja2

from avgrid.analysis.lines import Line
from avgrid.analysis.results import Report, Results
from avgrid.errors import printable
from avgrid.report.findings import tally
from avgrid.report.opening import Opening
from avgrid.report.parts import Linked, Section, Table, text_of
from avgrid.report.render import page_figures
from avgrid.report.render.page_tables import PageTable, css_string, for_page
from avgrid.report.render.private import without_folders

MOST_BYTES = 5_000_000  # of the page, without any sound and pictures
_PANEL_BYTES = 60_000  # kept for the panel's own markup and script
_MOST_BEFORE_ANSWERS = 3_500_000  # bytes, so that the answers behind the numbers have room
_LINK_BYTES = 200  # about what the panel needs to know of a number, before any of its answers
_MOST_ROWS = (1_000, 250, 60)  # of a table, besides its significant ones: the first that fits


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("avgrid.report.render"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value, lines=True) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters["text"] = text_of
    environment.filters["css_string"] = css_string
    return environment


def page(
    name: str,
    results: Results,
    opening: Opening,
    sections: Sequence[Section],
    notes: Sequence[str],
    examples: Callable[[Sequence[Line], int], object],
) -> str:
    """`examples` makes the panel's data, from the lines that the page links to and the bytes left."""
    report = _for_sharing(results.report)
    significant = filter(results.significant, results.main(report.pairs))
    in_gaps = {subject.anchor for line in significant for subject in results.subjects(line)}
    text = _within_size(
        [each for each in sections if each.text or each.figures or each.tables or each.html],
        partial(for_page, alpha=report.alpha, anchor=results.anchor, in_gaps=in_gaps),
        name=name,
        report=report,
        headline=tally(results),
        opening=opening,
        notes=notes,
        examples=True,
        tiles=page_figures.tiles_of([*opening.figures, *(x for each in sections for x in each.figures)]),
    )
    room = max(0, MOST_BYTES - _PANEL_BYTES - len(text.encode(errors="replace")))
    linked = _linked(text, results, opening, sections)
    panel = _environment().get_template("panel.html").render(examples=examples(linked, room))
    before, end, after = text.rpartition("</body>")
    return f"{before}{panel}\n{end}{after}"


def _for_sharing(report: Report) -> Report:
    return replace(report, warnings=[*map(without_folders, report.warnings)])


def plain_page(
    name: str, headline: str, findings: Sequence[str], warnings: Sequence[str], sections: Sequence[Section]
) -> str:
    """A page of tables, without any answers behind its numbers."""
    return _within_size(
        [each for each in sections if each.tables],
        for_page,
        name=name,
        report={"findings": findings, "warnings": [*map(without_folders, warnings)]},
        headline=headline,
        opening=None,
        notes=[],
        examples=None,
    )


def _within_size(
    sections: Sequence[Section], shown: Callable[[Table, int], PageTable], **rest: object
) -> str:
    """The page without its panel, with tables as long as leave room for that."""
    template = _environment().get_template("report.html")
    for most_rows in _MOST_ROWS:
        tables = [[shown(table, most_rows) for table in section.tables] for section in sections]
        text = template.render(
            sections=list(zip(sections, tables, strict=True)),
            tables=list(chain.from_iterable(tables)),
            most_rows=_MOST_ROWS[0],
            **rest,
        )
        if len(text.encode(errors="replace")) + _LINK_BYTES * len(_anchors(text)) <= _MOST_BEFORE_ANSWERS:
            break
    return text


def _anchors(text: str) -> set[str]:
    return {anchor for anchors in re.findall(r'data-show="([^"]*)"', text) for anchor in anchors.split()}


def _linked(text: str, results: Results, opening: Opening, sections: Sequence[Section]) -> list[Line]:
    """The lines to which the page's numbers and marks lead."""
    wanted = _anchors(text)
    cells = (cell for section in sections for table in section.tables for row in table.rows for cell in row)
    in_tables = (line for cell in cells if isinstance(cell, Linked) for line in cell.lines)
    figures = chain(opening.figures, *(section.figures for section in sections))
    in_figures = (line for figure in figures for line in figure.drawing.lines)
    lines = []
    for line in chain(in_tables, in_figures):
        if not wanted:
            break
        anchors = results.anchor(line).split()
        if not wanted.isdisjoint(anchors):
            wanted.difference_update(anchors)
            lines.append(line)
    return lines


def for_notebooks(
    name: str, results: Results, opening: Opening, sections: Sequence[Section], shown_as: str
) -> str:
    """What the terminal shows. It holds no answers and no script, since notebooks are passed around."""
    return (
        _environment()
        .get_template("notebook.html")
        .render(
            name=name,
            report=_for_sharing(results.report),
            headline=tally(results),
            opening=opening,
            tables=[table for section in sections for table in section.tables if table.in_terminal],
            most=12,
            most_rows=60,
            shown_as=shown_as,
        )
    )
