"""A report's answer, findings, headline tables and warnings, for the terminal."""

from collections.abc import Sequence

from rich.console import Console

from avgrid.report.opening import Opening
from avgrid.report.parts import Section, Table, text_of
from avgrid.report.terms import Glossary
from avgrid.terminal import print_table, say

_MOST_ROWS = 120
_MOST_FINDINGS = 6  # of those that are not significant
_MOST_WARNINGS = 12


def print_report(
    console: Console,
    sections: Sequence[Section],
    findings: Sequence[str],
    warnings: Sequence[str],
    page: str = "report.html",
    opening: Opening | None = None,
) -> None:
    if opening:
        _print_answer(console, opening)
    tables = [table for section in sections for table in section.tables if table.in_terminal]
    glossary = Glossary()
    for table in tables:
        _print_table(console, glossary.explained(table) if opening else table)
    console.print()
    for finding in opening.significant if opening else ():
        say(console, finding)
    rest = opening.other_findings if opening else findings
    for finding in rest[:_MOST_FINDINGS]:
        say(console, finding)
    if len(rest) > _MOST_FINDINGS:
        say(console, f"{len(rest) - _MOST_FINDINGS} more findings are in {page}.")
    for warning in warnings[:_MOST_WARNINGS]:
        say(console, f"Warning: {warning}")
    if len(warnings) > _MOST_WARNINGS:
        say(console, f"{len(warnings) - _MOST_WARNINGS} more warnings are in {page}.")
    if opening and tables:  # which have scrolled the answer away
        console.print()
        say(console, f"In short: {opening.answer}")


def _print_answer(console: Console, opening: Opening) -> None:
    console.print()
    points = (f"{label}: {text}" for label, text in opening.points)
    for text in filter(None, [opening.about, opening.answer, opening.numbers, *points, opening.also]):
        say(console, text)


def _print_table(console: Console, table: Table) -> None:
    rows = [[*map(text_of, row)] for row in table.rows[:_MOST_ROWS]]
    print_table(console, table.title, table.left, table.right, rows)
    if len(table.rows) > _MOST_ROWS:
        say(console, f"{len(table.rows) - _MOST_ROWS:,} more rows are in tables/{table.name}.md.")
    for note in table.notes:
        say(console, note)
