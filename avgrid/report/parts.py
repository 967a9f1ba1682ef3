"""The parts of a report, in a form that the terminal, the page and the files are all made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from avgrid.analysis.lines import Line
from avgrid.analysis.wording import BLANK

if TYPE_CHECKING:
    from avgrid.report.render.plots.drawing import Drawing


class Linked(NamedTuple):
    """A table's text that leads, on the page, to the answers behind lines of the main tables."""

    text: str
    lines: Sequence[Line]


@dataclass(frozen=True)
class Table:
    """For people to read: on the page, and as tables/NAME.md and .tex. A float gets two decimals."""

    name: str
    title: str
    left: Sequence[str]  # the heads of the columns of words
    right: Sequence[str]  # and of numbers
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()
    in_terminal: bool = False


@dataclass(frozen=True)
class Data:
    """For programs to read: NAME.csv."""

    name: str
    columns: Sequence[str]
    lines: Sequence[Line]


@dataclass(frozen=True)
class Figure:
    """On the page, and as plots/NAME.svg and .pdf."""

    name: str
    title: str
    drawing: "Drawing" = field(repr=False)

    @property
    def note(self) -> str:
        """What its signs mean, and what it leaves out on the page."""
        return self.drawing.on_page.explained


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()  # plain paragraphs
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    data: Sequence[Data] = ()
    warnings: Sequence[str] = ()
    findings: Sequence[str] = ()  # sentences for the top of the page
    # Sentences that end the finding of a gap, by its row, comparison, and highest and lowest group.
    remarks: Mapping[tuple[object, ...], str] = field(default_factory=dict)
    html: str = field(default="", repr=False)  # goes into the page as it is, so its maker escapes all text


def text_of(value: object) -> str:
    if isinstance(value, Linked):
        return value.text
    return (
        BLANK if value is None or value == "" else f"{value:.2f}" if isinstance(value, float) else str(value)
    )
