"""What a figure shows, as plain data."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from avgrid.analysis.lines import Line
from avgrid.models.base import grouped

MOST_SERIES = 6  # that can be told apart
_STRICTER = "A hollow mark's interval can leave out 0, since the test is corrected for more comparisons."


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
    on_page: bool = True  # as well as in the files
    signs: str = ""  # those after its number that the chart's foot explains


def in_order(points: Sequence[Point], series: Sequence[str], rising: bool = False) -> list[Point]:
    """Rows by their values, with the untested last, and the series always in one order."""
    places, sign = {name: n for n, name in enumerate(series)}, 1 if rising else -1

    def rank(row: list[Point]) -> tuple[bool, float]:
        tested = [point for point in row if point.tested]
        values = [point.value for point in tested or row if point.value is not None]
        return not tested, sign * sum(values) / len(values) if values else float("inf")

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
    rising: bool = False  # the lowest row first, where that is the worst
    # What the key calls each kind of mark. Without `weak`, every mark is filled.
    strong: str = ""
    weak: str = ""
    beside: str = ""
    untested: str = "(too few to test)"
    # At its foot:
    context: str = ""  # what the page says in its title
    note: str = ""
    signs: Mapping[str, str] = field(default_factory=dict)
    left_out: str = ""

    @property
    def points(self) -> list[Point]:
        return [point for panel in self.panels for point in panel.points]

    @property
    def explained(self) -> str:
        """Its note, the signs that it uses, and what it leaves out."""
        points = self.points
        used = {sign for point in points for sign in point.signs}
        parts = [self.note, *(f"{sign} {text}" for sign, text in self.signs.items() if sign in used)]
        hollow = (p for p in points if self.weak and p.tested and not p.strong)
        if any(p.low is not None and p.high is not None and not p.low <= 0 <= p.high for p in hollow):
            parts.append(_STRICTER)
        return " ".join(filter(None, [*parts, self.left_out]))

    @property
    def foot(self) -> str:
        return f"{self.context} {self.explained}".strip()

    def only(self, wanted: Callable[[Point], bool]) -> "Chart":
        panels = (replace(panel, points=[*filter(wanted, panel.points)]) for panel in self.panels)
        if self.kind == "dots":
            panels = (replace(x, points=in_order(x.points, self.series, self.rising)) for x in panels)
        return replace(self, panels=[panel for panel in panels if panel.points])
