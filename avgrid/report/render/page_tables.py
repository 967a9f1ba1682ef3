"""A table as the page shows it: which of its rows, and how much room its columns need."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len

from avgrid.analysis.lines import Line
from avgrid.errors import printable
from avgrid.report.parts import Linked, Table, text_of

# A star, or the letters that stand before a value in the table of conditions.
_FOUND = re.compile(r"\d[†‡]*\*|^[*cnrsw]+†? [-–\d]")
_P_VALUE = re.compile(r"<?(\d*\.\d+)")
# Widths are in digits, which is the `ch` of CSS.
_LONGEST_WORD = 22  # a longer one, such as a hash, may be broken anywhere
_LONGEST_NUMBER = 24  # with its interval; a longer text is words
_NARROWEST_LABEL = 11
_WIDEST_HEAD = 20  # above a number, where each row is a block of its own
_PADDING = 2
_STEP = 5  # tables of about the same width share their rules of style
_BREAK = re.compile(r"\s+|(?<=[A-Za-z]-)(?=[A-Za-z])")


class Cell(NamedTuple):
    text: str
    anchor: str  # of the answers behind it, if any


class Row(NamedTuple):
    cells: list[Cell]
    significant: bool


class Column(NamedTuple):
    head: str
    of_words: bool
    least: int  # its width with every line broken that may be
    whole: int  # with labels broken, and numbers on one line
    on_two_lines: int
    in_block: int  # where each row is a block of its own, with heads above its numbers
    has_long_words: bool


@dataclass(frozen=True)
class PageTable:
    table: Table
    columns: list[Column]
    rows: list[Row]

    @property
    def left_out(self) -> int:
        return len(self.table.rows) - len(self.rows)

    @property
    def least_width(self) -> int:
        """With less room, each row becomes a block of its own."""
        return _rounded_up([column.least for column in self.columns])

    @property
    def whole_width(self) -> int:
        """With less room, intervals take two lines."""
        return _rounded_up([column.whole for column in self.columns])


def _rounded_up(widths: Sequence[int]) -> int:
    return _STEP * math.ceil((sum(widths) + _PADDING * len(widths)) / _STEP)


def for_page(
    table: Table,
    most_rows: int,
    alpha: float = 0.0,
    anchor: Callable[[Line], str] = lambda _: "",
    in_gaps: Collection[str] = (),
) -> PageTable:
    """Its first rows and every significant one.

    Others stay too, unmarked: exploratory rows under `alpha`, and groups whose anchors are `in_gaps`.
    """

    def stays(head: str, value: object) -> bool:
        if isinstance(value, Linked):
            return bool(in_gaps) and any(anchor(line) in in_gaps for line in value.lines)
        p_value = _P_VALUE.fullmatch(text_of(value)) if head == "p_adjusted" else None
        return p_value is not None and float(p_value[1]) <= alpha

    rows = []
    for place, values in enumerate(table.rows):
        numbers = values[len(table.left) :]
        significant = any(_FOUND.search(text_of(value)) for value in numbers)
        if significant or place < most_rows or any(map(stays, table.right, numbers)):
            rows.append(Row([_cell(value, anchor) for value in values], significant))
    columns = [
        _column(printable(head), place < len(table.left), {row.cells[place].text for row in rows})
        for place, head in enumerate([*table.left, *table.right])
    ]
    return PageTable(table, columns, rows)


def _cell(value: object, anchor: Callable[[Line], str]) -> Cell:
    lines = value.lines if isinstance(value, Linked) else ()
    return Cell(text_of(value), " ".join(map(anchor, lines)))


def _column(head: str, of_words: bool, values: Collection[str]) -> Column:
    texts = [printable(text) for text in values]
    longest = max(map(cell_len, texts), default=0)
    of_head = _BREAK.split(head.replace("_", "_ "))  # the page lets a head break after an underscore
    words = [*of_head, *(word for text in texts for word in _BREAK.split(text))]
    word = max(map(cell_len, words))
    least = min(word, _LONGEST_WORD)
    if of_words or longest > _LONGEST_NUMBER:
        whole = least = max(least, min(longest, _NARROWEST_LABEL))
    else:
        whole = max(least, longest)
    on_two_lines = max(least, math.ceil(0.63 * whole))
    of_small_head = min(math.ceil(0.85 * cell_len(head)), _WIDEST_HEAD)
    in_block = max(whole, min(longest, _LONGEST_NUMBER), of_small_head)
    return Column(
        head,
        of_words or longest > _LONGEST_NUMBER,
        least,
        whole,
        on_two_lines,
        in_block,
        word > _LONGEST_WORD,
    )


def css_string(text: str) -> str:
    """Quoted so that nothing in it can end the string, its rule or the style element."""
    escaped = re.sub(r"[^\w ]", lambda found: f"\\{ord(found[0]):06x} ", printable(text))
    return f'"{escaped}"'
