"""A report's headline tables and warnings, for the terminal."""

from collections.abc import Sequence

from rich.console import Console

from avgrid.report.opening import Opening
from avgrid.report.parts import Section, text_of
from avgrid.terminal import print_table, say

_MOST_ROWS = 120
_MOST_FINDINGS = 6
_MOST_WARNINGS = 12


def print_report(
    console: Console,
    sections: Sequence[Section],
    findings: Sequence[str],
    warnings: Sequence[str],
    page: str = "report.html",
    opening: Opening | None = None,
) -> None:
    for table in (table for section in sections for table in section.tables if table.in_terminal):
        rows = [[*map(text_of, row)] for row in table.rows[:_MOST_ROWS]]
        print_table(console, table.title, table.left, table.right, rows)
        if len(table.rows) > _MOST_ROWS:
            say(console, f"{len(table.rows) - _MOST_ROWS:,} more rows are in tables/{table.name}.md.")
        for note in table.notes:
            say(console, note)
    console.print()
    for finding in findings[:_MOST_FINDINGS]:
        say(console, finding)
    if len(findings) > _MOST_FINDINGS:
        say(console, f"{len(findings) - _MOST_FINDINGS} more findings are in {page}.")
    for warning in warnings[:_MOST_WARNINGS]:
        say(console, f"Warning: {warning}")
    if len(warnings) > _MOST_WARNINGS:
        say(console, f"{len(warnings) - _MOST_WARNINGS} more warnings are in {page}.")
