"""Two attributes' intersection. Colour is the distance from a panel's median, on one scale for all."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from statistics import median

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba

from avgrid.report.render.plots.chart import Chart, Point
from avgrid.report.render.plots.lettering import height, longest_word, width, wrapped
from avgrid.report.render.plots.tile import EDGE, FAINT, INK, RULE, Key, Target, Tile

_BELOW, _ABOVE = "#3d9bd6", "#e08a00"
_DEEPEST = 0.6  # opacity, which leaves the numbers readable on a light page and a dark one


def tiles(chart: Chart, room: float) -> Iterator[Tile]:
    values = [[p.value for p in x.points if p.tested and p.value is not None] for x in chart.panels]
    middles = [median(some or [0]) for some in values]
    reach = max((abs(x - mid) for some, mid in zip(values, middles, strict=True) for x in some), default=0)
    points, inner = chart.points, room - 2 * EDGE
    rows = {point.step: wrapped(point.step, 0.36 * room) for point in points}
    left = EDGE + 5 + max(map(width, rows.values()))
    body = room - left - EDGE
    needed = 4 + max(max(width(p.text), min(body / 2 - 4, longest_word(p.series))) for p in points)
    square = {"marker": "s", "markersize": 7, "markeredgewidth": 0, "alpha": _DEEPEST, "ls": ""}
    entries = [
        (f"{reach:.3g} {side} the median", square | {"color": colour})
        for side, colour in (("below", _BELOW), ("above", _ABOVE))
        if reach
    ]
    for panel, middle in zip(chart.panels, middles, strict=True):
        columns = [name for name in panel.columns if any(p.series == name for p in panel.points)]
        parts = math.ceil(len(columns) / max(1, body // needed))
        each = math.ceil(len(columns) / parts)
        for start in range(0, len(columns), each):
            heads = {name: wrapped(name, body / each - 3) for name in columns[start : start + each]}
            own = [point for point in panel.points if point.series in heads]
            labels = {point.step: rows[point.step] for point in own}
            heading = ", ".join(filter(None, [chart.axis, panel.heading])) + " (continued)" * bool(start)
            marks = {chart.strong: any(p.strong for p in own), chart.untested: any(not p.tested for p in own)}
            key = Key([*entries, *((text, {"ls": ""}) for text, used in marks.items() if used)], inner)
            yield Tile(
                sum(6 + height(label or " ") for label in labels.values()),
                4 + max(map(height, heads.values())),
                4,
                left,
                EDGE + body * (1 - len(heads) / each),
                partial(_draw, own, labels, heads, middle, reach or 1),
                wrapped(heading, inner, bold=True),
                key,
            )


def _draw(
    points: Sequence[Point],
    rows: dict[str, str],
    heads: dict[str, str],
    middle: float,
    reach: float,
    axes: Axes,
) -> list[Target]:
    edges = [0.0, *accumulate(6 + height(label or " ") for label in rows.values())]
    spans = {name: (edges[n], edges[n + 1]) for n, name in enumerate(rows)}
    at, targets, colours = {name: n for n, name in enumerate(heads)}, [], []
    for point in points:
        x, y = at[point.series], spans[point.step]
        amount = (point.value - middle) / reach if point.tested and point.value is not None else 0
        colours.append(to_rgba(_BELOW if amount < 0 else _ABOVE, round(_DEEPEST * abs(amount), 2)))
        axes.text(x + 0.5, sum(y) / 2 + 2.6, point.text, ha="center", color=INK if point.tested else FAINT)
        targets.append(Target(point, (x, x + 1), y))
    boxes = [[(a, top), (b, top), (b, bottom), (a, bottom)] for _, (a, b), (top, bottom) in targets]
    axes.add_collection(
        PolyCollection(boxes, facecolors=colours, edgecolors=RULE, lw=0.5, clip_on=False), autolim=False
    )
    axes.set_xticks([n + 0.5 for n in at.values()], list(heads.values()))
    axes.set_yticks([sum(span) / 2 for span in spans.values()], list(rows.values()), va="center")
    axes.set(xlim=(0, len(heads)), ylim=(edges[-1], 0))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return targets
