"""What a figure shows, as plain data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from avgrid.analysis.lines import Line

MOST_SERIES = 6  # that can be told apart


class Point(NamedTuple):
    line: Line  # by whose columns callers choose it
    step: str  # its row, or its place along a curve
    series: str  # in a heat map, its column
    value: float | None
    low: float | None = None
    high: float | None = None
    text: str = ""  # printed beside it
    told: str = ""  # in a tooltip, and by a screen reader
    anchor: str = ""
    strong: bool = False
    tested: bool = True  # only these set the scale
    beside: float | None = None  # a second estimate
    shown: bool = True  # unless the caller chooses rows


class Steps(NamedTuple):
    """The places along a curve's axis of conditions."""

    title: str
    labels: Mapping[str, str]  # by the points' `step`, in order
    apart: Collection[str] = ()  # those that no line joins


@dataclass(frozen=True)
class Panel:
    heading: str
    points: Sequence[Point]  # in the order of their rows
    steps: Steps | None = None
    behind: Sequence[Point] = ()  # curves in grey, to compare with
    columns: Sequence[str] = ()  # of a heat map, in order


@dataclass(frozen=True)
class Chart:
    kind: Literal["dots", "curves", "heat"]
    axis: str
    panels: Sequence[Panel]
    series: Sequence[str] = ()  # in the order of their looks, which figures share
    from_zero: bool = False  # for differences
    # What the key calls each kind of mark. Without `weak`, every mark is filled.
    strong: str = ""
    weak: str = ""
    beside: str = ""
    untested: str = "(too few to test)"

    @property
    def points(self) -> list[Point]:
        return [point for panel in self.panels for point in panel.points]

    def only(self, wanted: Callable[[Point], bool]) -> "Chart":
        panels = (replace(panel, points=[*filter(wanted, panel.points)]) for panel in self.panels)
        return replace(self, panels=[panel for panel in panels if panel.points])
