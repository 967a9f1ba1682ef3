"""A table for a paper. It needs booktabs alone, and fits one column or both of a two-column page."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby

from avgrid.errors import printable
from avgrid.report.parts import Table, text_of
from avgrid.report.render.latex_letters import for_any_engine

# Widths are in em of \footnotesize. They suit Computer Modern at 10 points and Times at 11.
_COLUMN = 24.0
_PAGE = 50.0
_GUTTER = 0.8  # between two columns
_NARROWEST_LABEL = 6.0
_LONGEST_NUMBER = 11.0  # with its interval; a longer text is words
_LONGEST_WORD = 14  # letters; a longer one may be broken
_MOST_LINES = 48  # of a float, which cannot run over a page
_MOST_WAITING = 12  # floats, of which LaTeX can hold only so many
_NUMBERED = re.compile(r"^Table \d+\. ")
_MINUS = re.compile(r"(?<![^\s(])-(?=\.?\d)")
_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "…": r"\ldots{}", "†": r"\dag{}", "‡": r"\ddag{}"}
    | {"×": r"$\times$", "−": "$-$", "±": r"$\pm$", "≤": r"$\leq$", "≥": r"$\geq$"}
)


@dataclass(frozen=True)
class _Column:
    head: str
    texts: list[str]
    is_label: bool
    width: float = 0.0

    @cached_property
    def natural(self) -> float:
        return max(map(_width, [self.head, *self.texts]))

    @cached_property
    def least(self) -> float:
        """Its width with its head and its words on several lines. Numbers stay whole."""
        longest = max(map(_width, self.texts), default=0.0)
        word = max(_width(piece) for text in {self.head, *self.texts} for piece in _pieces(text))
        of_words = self.is_label or longest > _LONGEST_NUMBER
        return max(word, min(longest, _NARROWEST_LABEL) if of_words else longest)


def as_latex(table: Table) -> str:
    """Columns that do not fit go beneath the others, and rows that do not fit go on in another float."""
    columns, headings = _with_headings(list(_columns(table)))
    narrow = _comfortable(columns) <= _COLUMN
    environment, room = ("table", _COLUMN) if narrow else ("table*", _PAGE)
    label = "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", table.name)
    spare = _MOST_LINES - sum(_lines(note, room) for note in table.notes)
    panels = [_fitted(panel, room) for panel in _panels(columns)]
    floats = _floats(panels, headings, max(spare, _MOST_LINES // 3))

    lines = [r"% Needs \usepackage{booktabs}."]
    for count, tabulars in enumerate(floats):
        if count and count % _MOST_WAITING == 0:
            lines.append(r"\clearpage")
        lines += [rf"\begin{{{environment}}}[tp]", r"\centering"]
        if count:
            lines.append(rf"\tablename~\ref{{{label}}}, continued\par")
        else:
            lines.append(rf"\caption{{{_escaped(_NUMBERED.sub('', table.title))}.}}\label{{{label}}}")
        lines += [r"\footnotesize", rf"\setlength{{\tabcolsep}}{{{_GUTTER / 2}em}}", *tabulars]
        if table.notes and count == len(floats) - 1:
            lines += [r"\smallskip\raggedright", *(rf"{_breakable(note)}\par" for note in table.notes)]
        lines.append(rf"\end{{{environment}}}")
    return "\n".join(lines) + "\n"


def _columns(table: Table) -> Iterator[_Column]:
    for at, head in enumerate([*table.left, *table.right]):
        texts, is_label = [printable(text_of(row[at])) for row in table.rows], at < len(table.left)
        yield _Column(printable(head), texts if is_label else [_MINUS.sub("−", x) for x in texts], is_label)


def _with_headings(columns: list[_Column]) -> tuple[list[_Column], list[str]]:
    """Where room is short, labels that runs of rows share leave their columns, and head those runs."""
    count = len(columns[0].texts)
    if _comfortable(columns) > _PAGE:
        for taken in range(sum(column.is_label for column in columns) - 1, 0, -1):
            labels = ([f"{column.head}: {text}" for text in column.texts] for column in columns[:taken])
            headings = ["; ".join(row) for row in zip(*labels, strict=True)]
            if len(list(groupby(headings))) <= count / 2:
                return columns[taken:], headings
    return columns, [""] * count


def _panels(columns: list[_Column]) -> list[list[_Column]]:
    """As many columns of numbers as fit the page at a time, each time with the labels."""
    labels = [column for column in columns if column.is_label]
    numbers = columns[len(labels) :]
    if _least(columns) > _PAGE and _least(labels) > 0.7 * _PAGE:
        texts = ["; ".join(row) for row in zip(*(column.texts for column in labels), strict=True)]
        labels = [_Column("; ".join(column.head for column in labels), texts, True)]
        room = 0.6 * _PAGE
    else:
        room = _PAGE - _least(labels) - _GUTTER
    # The least room that needs no further panel evens them out, and leaves the most to the labels.
    panels = min((_packed(numbers, room * share / 20) for share in range(10, 21)), key=len)
    return [[*labels, *panel] for panel in panels]


def _packed(columns: Sequence[_Column], room: float) -> list[list[_Column]]:
    panels: list[list[_Column]] = [[]]
    for column in columns:
        if panels[-1] and _least([*panels[-1], column]) > room:
            panels.append([])
        panels[-1].append(column)
    return panels


def _total(widths: Sequence[float]) -> float:
    return sum(widths) + _GUTTER * (len(widths) - 1)


def _least(columns: Sequence[_Column]) -> float:
    return _total([column.least for column in columns])


def _comfortable(columns: Sequence[_Column]) -> float:
    """Their width with no text on more than about two lines."""
    return _total([max(column.least, 0.6 * column.natural) for column in columns])


def _fitted(columns: list[_Column], room: float) -> list[_Column]:
    """Each column gets the same share of what it lacks to stand on one line."""
    widths = [(column.least, column.natural) for column in columns]
    lacking = sum(natural - least for least, natural in widths)
    share = min(1.0, max(0.0, room - _least(columns)) / lacking) if lacking else 1.0
    return [
        replace(column, width=least + share * (natural - least))
        for column, (least, natural) in zip(columns, widths, strict=True)
    ]


def _floats(panels: Sequence[list[_Column]], headings: Sequence[str], most_lines: int) -> list[list[str]]:
    floats: list[list[str]] = [[]]
    used = 0.0
    for columns in panels:
        of_heads = 2 + max(_lines(column.head, column.width) for column in columns)  # with the rules
        width = _total([column.width for column in columns])
        body = list(zip(*(column.texts for column in columns), strict=True))
        heights = [max(map(_lines, texts, (column.width for column in columns))) for texts in body]
        spaced = max(heights, default=1) > 1  # or rows of several lines would run together
        rows: list[str] = []
        used += of_heads
        for at, (texts, height, heading) in enumerate(zip(body, heights, headings, strict=True)):
            of_heading = 0.5 + _lines(heading, width) if heading else 0
            if used + height + of_heading > most_lines and (rows or floats[-1]):
                floats[-1] += _tabular(columns, rows) if rows else []
                floats.append([])
                rows, used = [], of_heads
            if heading and (not rows or heading != headings[at - 1]):
                text = (
                    rf"\parbox[t]{{{width:.1f}em}}{{\raggedright\itshape\strut {_breakable(heading)}\strut}}"
                )
                rows += [r"\addlinespace"] if rows else []
                rows.append(rf"\multicolumn{{{len(columns)}}}{{@{{}}l@{{}}}}{{{text}}} \\")
                used += of_heading
            elif rows and spaced:
                rows.append(r"\addlinespace[2pt]")
                used += 0.25
            rows.append(_row(texts, columns, "t"))
            used += height
        floats[-1] += _tabular(columns, rows)
    return floats


def _tabular(columns: Sequence[_Column], rows: Sequence[str]) -> list[str]:
    sides = "".join("l" if column.is_label else "r" for column in columns)
    heads = _row([column.head for column in columns], columns, "b")
    return [
        rf"\smallskip\sbox0{{\begin{{tabular}}{{@{{}}{sides}@{{}}}}",
        *(r"\toprule", heads, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        # For a page with less room than most, if the paper loads graphicx.
        r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\usebox0\par",
    ]


def _row(texts: Sequence[str], columns: Sequence[_Column], baseline: str) -> str:
    cells = []
    for text, column in zip(texts, columns, strict=True):
        if _lines(text, column.width) == 1:
            cells.append(_escaped(text))
            continue
        side = r"\raggedright" if column.is_label else r"\raggedleft"
        cells.append(rf"\parbox[{baseline}]{{{column.width:.1f}em}}{{{side}\strut {_breakable(text)}\strut}}")
    return " & ".join(cells) + r" \\"


def _escaped(text: str) -> str:
    escaped = re.sub("-(?=-)", "-\0", printable(text)).translate(_ESCAPES).replace("\0", "{}")
    return for_any_engine(escaped)


def _breakable(text: str) -> str:
    words = printable(text).split(" ")
    return " ".join(r"\allowbreak{}".join(map(_escaped, _pieces(word))) for word in words)


def _pieces(text: str) -> Iterator[str]:
    """What stands between the places where a line may end. A word keeps the space after it."""
    for piece in re.split(r"(?<= )|(?<=\w[A-Za-z][-/_])(?=\w)", text):
        if len(piece.rstrip()) > _LONGEST_WORD:
            import regex

            yield from regex.findall(r"\X{1,8}", piece)  # a letter keeps its marks
        else:
            yield piece


def _lines(text: str, width: float) -> int:
    if _width(text) <= width + 1e-6:
        return 1
    lines, line = 1, ""
    for piece in _pieces(text):
        if line and _width(line + piece) > width:
            lines, line = lines + 1, ""
        line += piece
    return lines


@lru_cache(maxsize=4096)
def _width(text: str) -> float:
    return sum(map(_letter_width, text.rstrip()))


def _letter_width(letter: str) -> float:
    if "(U+" in for_any_engine(letter):
        return 4.8
    if letter in "MW@…" or unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    if letter.isupper() or letter in "mw%&#+=<>×±−≤≥":
        return 0.8
    if letter in " ijlf.,:;'!-":
        return 0.32
    return 0.4 if letter in "rst()" else 0.56 if letter in "bdhknpquvxy" else 0.5
