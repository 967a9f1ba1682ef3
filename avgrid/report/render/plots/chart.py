"""What a figure shows, as plain data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from avgrid.analysis.lines import Line
from avgrid.models.base import grouped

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


def in_order(points: Sequence[Point], series: Sequence[str]) -> list[Point]:
    """Rows from the highest value down, with the untested last, and the series always in one order."""
    places = {name: n for n, name in enumerate(series)}

    def rank(row: list[Point]) -> tuple[bool, float]:
        tested = [point for point in row if point.tested]
        values = [point.value for point in tested or row if point.value is not None]
        return not tested, -sum(values) / len(values) if values else float("inf")

    rows = sorted(grouped(points, lambda point: point.step), key=rank)
    return [point for row in rows for point in sorted(row, key=lambda point: places.get(point.series, 0))]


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
    note: str = ""  # at its foot

    @property
    def points(self) -> list[Point]:
        return [point for panel in self.panels for point in panel.points]

    def only(self, wanted: Callable[[Point], bool]) -> "Chart":
        panels = (replace(panel, points=[*filter(wanted, panel.points)]) for panel in self.panels)
        if self.kind == "dots":
            panels = (replace(panel, points=in_order(panel.points, self.series)) for panel in panels)
        return replace(self, panels=[panel for panel in panels if panel.points])
