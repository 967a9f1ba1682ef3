"""report.html, one file that needs nothing else; and its headlines, for a notebook."""

import shlex
from collections.abc import Callable, Sequence
from functools import cache

import jinja2

from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.errors import printable
from avgrid.report.findings import headline
from avgrid.report.opening import Opening
from avgrid.report.parts import Linked, Section, text_of

MOST_BYTES = 5_000_000  # of the page, without any sound and pictures
_PANEL_BYTES = 60_000  # kept for the panel's own markup and script
_MOST_ROWS = 500  # of a table; its files have the rest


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
    environment.tests["linked"] = lambda value: isinstance(value, Linked)
    return environment


def page(
    name: str,
    results: Results,
    opening: Opening,
    sections: Sequence[Section],
    notes: Sequence[str],
    examples: Callable[[Sequence[Line], int], object] | str,
    shown_as: str = "",
) -> str:
    """`examples` makes the panel's data, from the lines that the page links to and the bytes left."""
    if isinstance(examples, str):
        from avgrid.report.render.examples import examples as chosen

        path, command = f"{examples}/cells.parquet", f"avgrid show {shlex.quote(shown_as)}"
        return page(name, results, opening, sections, notes, lambda x, _: chosen(results, x, path, command))
    report = results.report
    cells = (cell for s in sections for table in s.tables for row in table.rows[:_MOST_ROWS] for cell in row)
    linked = [line for cell in cells if isinstance(cell, Linked) for line in cell.lines]
    plotted = results.main([*report.overall, *report.gaps, *report.groups[:20_000]])
    text = (
        _environment()
        .get_template("report.html")
        .render(
            name=name,
            report=report,
            headline=headline(results),
            opening=opening,
            notes=notes,
            sections=[each for each in sections if each.text or each.figures or each.tables or each.html],
            most_rows=_MOST_ROWS,
            anchor=lambda cell: " ".join(map(results.anchor, cell.lines)),
            examples=True,
        )
    )
    room = max(0, MOST_BYTES - _PANEL_BYTES - len(text.encode(errors="replace")))
    panel = _environment().get_template("panel.html").render(examples=examples([*plotted, *linked], room))
    before, end, after = text.rpartition("</body>")
    return f"{before}{panel}\n{end}{after}"


def plain_page(
    name: str, headline: str, findings: Sequence[str], warnings: Sequence[str], sections: Sequence[Section]
) -> str:
    """A page of tables, without any answers behind its numbers."""
    return (
        _environment()
        .get_template("report.html")
        .render(
            name=name,
            report={"findings": findings, "warnings": warnings},
            headline=headline,
            opening=None,
            notes=[],
            sections=[each for each in sections if each.tables],
            most_rows=_MOST_ROWS,
            examples=None,
        )
    )


def for_notebooks(
    name: str, results: Results, opening: Opening, sections: Sequence[Section], shown_as: str
) -> str:
    """What the terminal shows. It holds no answers and no script, since notebooks are passed around."""
    return (
        _environment()
        .get_template("notebook.html")
        .render(
            name=name,
            report=results.report,
            headline=headline(results),
            opening=opening,
            tables=[table for section in sections for table in section.tables if table.in_terminal],
            most=12,
            most_rows=60,
            shown_as=shown_as,
        )
    )
