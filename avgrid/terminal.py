"""Lines and tables for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from avgrid.errors import printable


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
