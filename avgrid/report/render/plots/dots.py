"""Estimates sideways: a row for each group or gap, and in it a mark for each model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D

from avgrid.models.base import grouped
from avgrid.report.render.plots import tile
from avgrid.report.render.plots.chart import Chart, Point
from avgrid.report.render.plots.lettering import height, longest_word, width, wrapped
from avgrid.report.render.plots.tile import EDGE, FAINT, INK, PAPER, SHADE, Key, Scale, Target, Tile

_PITCH = 8.6  # from one mark of a row to the next
_USUAL, _TALLEST = 300, 540  # of a tile. Only the second splits a panel
_BESIDE: dict[str, Any] = {"color": INK, "marker": "|", "markersize": 5.5, "markeredgewidth": 0.9, "ls": ""}


class _Row(NamedTuple):
    label: str
    points: Sequence[Point]  # none for a heading
    above: float  # the height of a label that stands above the marks

    @property
    def height(self) -> float:
        return 3.5 + max(height(self.label), self.above + _PITCH * len(self.points))


def tiles(chart: Chart, room: float) -> Iterator[Tile]:
    points, scale, inner = chart.points, Scale(chart), room - 2 * EDGE - 4
    looks = tile.looks(chart, list(dict.fromkeys(point.series for point in points)))
    right = EDGE + 7 + max(width(point.text) for point in points)
    labels, column = {point.step for point in points}, min(0.4 * room, 0.8 * room - right - 10)
    # Long labels would leave the marks no room, so they stand above them.
    above = any(longest_word(x) > column or wrapped(x, column).count("\n") > 1 for x in labels)
    texts = {label: wrapped(label, inner if above else column) for label in labels}
    left = EDGE + 6 + (0 if above else max(map(width, texts.values())) + 2)
    axis = wrapped(chart.axis, inner)
    for rows in _packed(chart, texts, above, inner):
        own = [point for row in rows for point in row.points]
        key = Key(_entries(chart, own, looks, scale), inner)
        draw = partial(_draw, chart, rows, looks, scale, axis, (left, room - left - right, right))
        yield Tile(sum(row.height for row in rows), 0, 17 + height(axis), left, right, draw, key=key)


def _packed(chart: Chart, texts: dict[str, str], above: bool, room: float) -> list[list[_Row]]:
    packed: list[list[_Row]] = [[]]
    for panel in chart.panels:
        head = [_Row(wrapped(panel.heading, room, bold=True), [], 0)] * bool(panel.heading)
        rows = [
            _Row(texts[some[0].step], some, height(texts[some[0].step]) * above)
            for some in grouped(panel.points, lambda point: point.step)
        ]
        used, needed = (sum(row.height for row in some) for some in (packed[-1], rows))
        if used and used + needed > (_USUAL if used > _USUAL / 3 else _TALLEST):
            packed.append([])
        share, used = needed / (needed // _TALLEST + 1), 0
        packed[-1] += head
        for row in rows:
            if used >= share:
                packed.append([_Row(wrapped(f"{panel.heading} (continued)", room, bold=True), [], 0)])
                used = 0
            packed[-1].append(row)
            used += row.height
    return packed


def _apart(point: Point, scale: Scale) -> bool:
    if point.beside is None or point.value is None or not point.tested:
        return False
    return abs(point.beside - point.value) > (scale.high - scale.low) / 50


def _entries(
    chart: Chart, points: Sequence[Point], looks: dict[str, dict[str, Any]], scale: Scale
) -> list[tuple[str, dict[str, Any]]]:
    names, dot = {point.series for point in points}, {"color": INK, "marker": "o", "markersize": 4, "ls": ""}
    kinds = [
        (chart.strong, dot if chart.weak else {"ls": ""}, any(p.strong for p in points)),
        (chart.weak, dot | {"markerfacecolor": PAPER}, any(p.tested and not p.strong for p in points)),
        (chart.untested, tile.UNTESTED, any(not p.tested for p in points)),
        (chart.beside, _BESIDE, any(_apart(p, scale) for p in points)),
    ]
    return [
        *((name, look | {"ls": ""}) for name, look in looks.items() if name in names),
        *((text, look) for text, look, used in kinds if used),
        *scale.arrows(points, upright=False),
    ]


def _draw(
    chart: Chart,
    rows: Sequence[_Row],
    looks: dict[str, dict[str, Any]],
    scale: Scale,
    axis: str,
    widths: tuple[float, float, float],
    axes: Axes,
) -> list[Target]:
    left, body, right = widths
    start, end, pad = (EDGE - left) / body, 1 + (right - EDGE) / body, 2 / body
    across = axes.get_yaxis_transform()
    top, placed, bands, shaded = 0.0, list[tuple[float, Point]](), [], True
    for row in rows:
        bottom = top + row.height
        if not row.points:
            style: dict[str, Any] = {"fontweight": "bold", "bbox": {"facecolor": PAPER, "lw": 0, "pad": 1.5}}
            axes.text(
                start + pad, (top + bottom) / 2 + 0.5, row.label, transform=across, va="center", **style
            )
        else:
            y = top + 2 + row.above / 2 if row.above else (top + bottom) / 2
            colour = INK if any(point.tested for point in row.points) else FAINT
            behind = {"facecolor": SHADE if shaded else PAPER, "lw": 0, "pad": 0.5} if row.above else None
            axes.text(start + pad, y, row.label, transform=across, va="center", color=colour, bbox=behind)
            first = (top + row.above + bottom - _PITCH * (len(row.points) - 1)) / 2
            placed += [(first + _PITCH * n, point) for n, point in enumerate(row.points)]
            bands += [[(start, top), (end, top), (end, bottom), (start, bottom)]] * shaded
        top, shaded = bottom, not (shaded and row.points)
    axes.add_collection(
        PolyCollection(bands, transform=across, facecolors=SHADE, lw=0, clip_on=False, zorder=0),
        autolim=False,
    )
    for y, point in placed:
        colour = INK if point.tested else FAINT
        axes.text(end - pad, y + 2.6, point.text, transform=across, ha="right", color=colour)
    for some in grouped(placed, lambda both: (both[1].series, both[1].strong or not chart.weak)):
        point = some[0][1]
        hollow = {"markerfacecolor": PAPER} if chart.weak and not point.strong else {}
        tile.draw_estimates(axes, scale, some, looks[point.series] | hollow, upright=False)
    if second := [(point.beside, y) for y, point in placed if _apart(point, scale)]:
        axes.add_line(Line2D(*zip(*second, strict=True), **_BESIDE, zorder=4))
    if chart.from_zero:
        axes.add_line(Line2D([0, 0], [0, top], color=FAINT, lw=0.7, zorder=1.8))
    ticks = scale.ticks(int(body // max(19, 9 + max(map(width, scale.ticks(5).values()), default=0))))
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set(xlim=(scale.low, scale.high), ylim=(top, 0), yticks=[])
    axes.grid(axis="x")
    axes.spines["left"].set_visible(False)
    half = width(axis) / 2 / body
    axes.set_xlabel(axis, x=max(start + half, min(0.5, end - half)))
    x = tuple(scale.low + share * (scale.high - scale.low) for share in (start, end))
    return [Target(point, (x[0], x[1]), (y - _PITCH / 2, y + _PITCH / 2)) for y, point in placed]
