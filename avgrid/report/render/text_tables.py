"""The report's tables as files: CSV, Markdown and LaTeX. Text stays text in each."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from avgrid.errors import printable
from avgrid.report.parts import Data, Section, Table, text_of
from avgrid.report.render.latex import as_latex

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_MARKDOWN = re.compile(r"[\\`*_\[\]|~$#!]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def as_csv(data: Data) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, data.columns))
    writer.writerows([_cell(line[column]) for column in data.columns] for line in data.lines)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.10g}"
    if not isinstance(value, str):
        return value
    # A spreadsheet would run such text as a formula.
    formula = value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value)
    return ("'" if formula else "") + printable(value, lines=True)


def _markdown(value: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text_of(value))).translate(_ENTITIES)


def as_markdown(table: Table) -> str:
    heads, *rows = (map(_markdown, row) for row in [[*table.left, *table.right], *table.rows])
    rule = [":--"] * len(table.left) + ["--:"] * len(table.right)
    body = "\n".join(f"| {' | '.join(row)} |" for row in [heads, rule, *rows])
    return "\n\n".join([f"**{_markdown(table.title)}**", body, *map(_markdown, table.notes)]) + "\n"


def files_of(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    for section in sections:
        yield from ((f"{data.name}.csv", as_csv(data)) for data in section.data)
        for table in section.tables:
            yield f"tables/{table.name}.md", as_markdown(table)
            yield f"tables/{table.name}.tex", as_latex(table)
