"""What all kinds of chart are made of. A tile is one pair of axes with its heading, key and labels.

Shape, dash or a printed number always says what colour says. The colours are Okabe and Ito's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from avgrid.report.render.plots.chart import MOST_SERIES, Chart, Point
from avgrid.report.render.plots.lettering import SIZE, height, width, wrapped

INK, FAINT, RULE, SHADE, PAPER, GREY = "#1c1f23", "#565e66", "#d5dade", "#f1f4f7", "#ffffff", "#9aa1a8"
SERIES = ("#0072b2", "#d55e00", "#008a65", "#b85c90", "#a87400", "#30343a")
_MARKERS = "os^DvP*Xdph"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 2.5)), (0, (7, 1.5)))
UNTESTED: dict[str, Any] = {
    "color": FAINT,
    "marker": "x",
    "markersize": 3.4,
    "markeredgewidth": 0.7,
    "ls": "",
}
_ARROW: dict[str, Any] = {"markersize": 3, "markeredgewidth": 0}
EDGE = 2.0  # left blank at a tile's sides


class Target(NamedTuple):
    """The box, in the axes' data, that leads to a point's answers."""

    point: Point
    x: tuple[float, float]
    y: tuple[float, float]


@dataclass(frozen=True)
class Tile:
    body: float  # the axes' height, and the room around them
    top: float
    bottom: float
    left: float
    right: float
    draw: Callable[[Axes], list[Target]]
    heading: str = ""
    key: "Key | None" = None
    least: float = field(default=1, kw_only=True)  # share of `body` that it can be squeezed to


def looks(chart: Chart, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """A series looks the same in every figure, as long as there are looks enough."""
    shared = len(chart.series) <= MOST_SERIES and set(names) <= set(chart.series)
    order = [name for name in chart.series if name in names] if shared else names
    places = {name: (chart.series if shared else names).index(name) for name in order}
    return {name: _look(n) for name, n in places.items()}


def _look(place: int) -> dict[str, Any]:
    """Colours come round again with other shapes."""
    turn, n = divmod(place, MOST_SERIES)
    marker = _MARKERS[(n + turn) % len(_MARKERS)]
    return {"color": SERIES[n], "marker": marker, "markersize": 4, "ls": _DASHES[n], "lw": 1}


class Key:
    def __init__(self, entries: Sequence[tuple[str, dict[str, Any]]], room: float, handle: float = 1) -> None:
        """`handle` is the width of an entry's sample, in ems."""
        self._handle, sample = handle, (handle + 0.4) * SIZE
        self._entries = [(wrapped(text, room - sample), look) for text, look in entries if text]
        self._across, self.height = 1, 0.0
        for across in range(len(self._entries), 0, -1):
            each, longer = divmod(len(self._entries), across)
            starts = [n * each + min(n, longer) for n in range(across + 1)]
            columns = [[text for text, _ in self._entries[a:b]] for a, b in pairwise(starts)]
            wide = sum(sample + SIZE + max(map(width, column)) for column in columns) - SIZE
            if wide <= room or across == 1:
                self._across = across
                self.height = 3 + max(sum(height(text) + 1.5 for text in column) for column in columns)
                break

    def draw(self, axes: Axes, corner: tuple[float, float]) -> None:
        if self._entries:
            axes.legend(
                [Line2D([], [], **look) for _, look in self._entries],
                [text for text, _ in self._entries],
                loc="upper left",
                bbox_to_anchor=corner,
                ncols=self._across,
                handlelength=self._handle,
            )


class Scale:
    """Spans the tested values. Neither an untested group nor one wild interval may flatten the rest."""

    def __init__(self, chart: Chart) -> None:
        known = [point for point in chart.points if point.value is not None]
        points = [point for point in known if point.tested] or known
        values = [x for p in points for x in (p.value, p.beside) if x is not None] + [0.0] * chart.from_zero
        values = values or [0.0]
        ends = [(p, end) for p in points for end in (p.low, p.high) if end is not None]
        usual = median([abs(end - (p.value or 0)) for p, end in ends] or [0])
        values += [end for p, end in ends if p.strong and chart.weak]  # a finding's interval is whole
        room, every = max((max(values) - min(values)) / 5, 2 * usual), [*values, *(end for _, end in ends)]
        low, high = max(min(every), min(values) - room), min(max(every), max(values) + room)
        margin = 0.05 * (high - low if not math.isclose(low, high, abs_tol=1e-12) else abs(high) * 4 or 20)
        self.low, self.high = low - margin, high + margin

    def ticks(self, most: int) -> dict[float, str]:
        found = MaxNLocator(max(2, most), steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        ticks = [float(x) for x in found if self.low <= x <= self.high]
        return {x: f"{round(x, 12):z.10g}".replace("-", "−") for x in ticks}

    def clipped(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def arrows(self, points: Sequence[Point], *, upright: bool) -> list[tuple[str, dict[str, Any]]]:
        """The key's entry for them, if any of these points ends in one."""
        known = (p for p in points if p.value is not None)
        ends = [x for p in known for x in ((p.low, p.high) if p.tested else (p.value,)) if x is not None]
        if all(self.low <= end <= self.high for end in ends):
            return []
        marker = (">^" if max(ends) > self.high else "<v")[upright]
        return [("beyond the axis", _ARROW | {"color": FAINT, "marker": marker, "ls": ""})]


def draw_estimates(
    axes: Axes, scale: Scale, placed: Sequence[tuple[float, Point]], look: dict[str, Any], *, upright: bool
) -> None:
    """Marks with their intervals, each at its place across the scale. What leaves it ends in an arrow."""

    def marks(found: list[tuple[float, float]], style: dict[str, Any]) -> None:
        if found:
            places, values = zip(*found, strict=True)
            both = (places, values) if upright else (values, places)
            style = style | {"ls": "", "clip_on": False, "zorder": 3}
            axes.add_line(Line2D(*both, **style))

    known = [(at, p, p.value) for at, p in placed if p.value is not None]
    spans = [(at, p.low, p.high) for at, p, _ in known if p.tested and None not in (p.low, p.high)]
    ends = [[(at, end) for end in span if end is not None] for at, *span in spans]
    if ends:
        lines = [[(at, scale.clipped(x))[:: 1 if upright else -1] for at, x in both] for both in ends]
        axes.add_collection(
            LineCollection(lines, colors=look["color"], linewidths=0.8, clip_on=False), autolim=False
        )
    untested = [(at, value) for at, p, value in known if not p.tested]
    every = [*untested, *(end for both in ends for end in both)]
    arrow = _ARROW | {"color": look["color"]}
    marks([(at, scale.low) for at, x in every if x < scale.low], arrow | {"marker": "<v"[upright]})
    marks([(at, scale.high) for at, x in every if x > scale.high], arrow | {"marker": ">^"[upright]})
    marks([(at, x) for at, x in untested if scale.clipped(x) == x], UNTESTED | {"color": look["color"]})
    marks([(at, value) for at, p, value in known if p.tested], look)
