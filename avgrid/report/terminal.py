"""A report's headline tables and warnings, for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from avgrid.errors import printable
from avgrid.report.sections import Section, text_of

_MOST_ROWS = 120
_MOST_FINDINGS = 6
_MOST_WARNINGS = 12


def output() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = 240  # a log does not wrap
    return console


def plain(text: object) -> Text:
    """Text that can neither style nor steer a terminal."""
    return Text(printable(text))


def say(console: Console, text: object) -> None:
    console.print(plain(text), soft_wrap=True)


def print_table(
    console: Console, title: str, left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """`left` heads the columns of words, and `right` those of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in left:
        table.add_column(plain(name), overflow="fold")
    for name in right:
        table.add_column(plain(name), justify="right", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console.print()
    say(console, title)
    console.print(table)


def print_report(
    console: Console, sections: Sequence[Section], findings: Sequence[str], warnings: Sequence[str]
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
        say(console, f"{len(findings) - _MOST_FINDINGS} more findings are in report.html.")
    for warning in warnings[:_MOST_WARNINGS]:
        say(console, f"Warning: {warning}")
    if len(warnings) > _MOST_WARNINGS:
        say(console, f"{len(warnings) - _MOST_WARNINGS} more warnings are in report.html.")
