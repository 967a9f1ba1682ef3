"""Estimates along an axis of conditions: a tile for each panel, and a line for each series."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from avgrid.models.base import grouped
from avgrid.report.render.plots import tile
from avgrid.report.render.plots.chart import Chart, Panel, Point, Steps
from avgrid.report.render.plots.lettering import height, longest_word, width, wrapped
from avgrid.report.render.plots.tile import EDGE, GREY, Key, Scale, Target, Tile

_BODY = 104


def tiles(chart: Chart, room: float) -> Iterator[Tile]:
    scale, inner, axis = Scale(chart), room - 2 * EDGE, wrapped(chart.axis, _BODY + 10)
    left, right = EDGE + height(axis) + 9 + max(map(width, scale.ticks(5).values()), default=0), EDGE + 2
    for panel in chart.panels:
        assert panel.steps
        used = {point.step for point in panel.points}
        steps = panel.steps._replace(labels={k: v for k, v in panel.steps.labels.items() if k in used})
        looks = tile.looks(chart, list(dict.fromkeys(point.series for point in panel.points)))
        tested = {point.series for point in panel.points if point.tested}
        entries = [
            (name, look if name in tested else look | {"marker": "x", "alpha": 0.5})
            for name, look in looks.items()
        ]
        entries += [("other groups", {"color": GREY, "lw": 0.6})] * bool(panel.behind)
        entries += scale.arrows(panel.points, upright=True)
        entries += [(chart.untested, tile.UNTESTED)] * any(not point.tested for point in panel.points)
        entries += [(chart.strong, {"ls": ""})] * any(point.strong for point in panel.points)
        body = room - left - right
        labels, upright = _labels(steps, body / len(steps.labels))
        title = wrapped(steps.title + ", not to scale" * _is_uneven(steps), body)
        bottom = 9 + height(title) + max(map(width if upright else height, labels))
        draw = partial(_draw, panel, steps._replace(title=title), labels, upright, looks, scale, axis)
        heading, key = wrapped(panel.heading, inner, bold=True), Key(entries, inner, handle=2.4)
        yield Tile(_BODY, 5, bottom, left, right, draw, heading, key, least=0.5)


def _is_uneven(steps: Steps) -> bool:
    """Levels stand equally far apart, whatever their numbers."""
    try:
        levels = [float(label) for step, label in steps.labels.items() if step not in steps.apart]
    except ValueError:
        return False
    return not all(math.isclose(a, b, rel_tol=1e-3) for a, b in pairwise(y - x for x, y in pairwise(levels)))


def _labels(steps: Steps, each: float) -> tuple[list[str], bool]:
    """With whether they are turned on end, as they are if their words would touch."""
    if max(map(longest_word, steps.labels.values())) <= each - 2:
        return [wrapped(label, each - 2) for label in steps.labels.values()], False
    every = math.ceil(8 / each)  # more than 1 only along a sweep, whose labels are numbers
    labels = [
        x if n % every == 0 or step in steps.apart else "" for n, (step, x) in enumerate(steps.labels.items())
    ]
    room = max(60, 1.3 * max(map(width, labels)) / max(1, each // 10))
    return [wrapped(label, room) for label in labels], True


def _draw(
    panel: Panel,
    steps: Steps,
    labels: Sequence[str],
    upright: bool,
    looks: dict[str, dict[str, Any]],
    scale: Scale,
    axis: str,
    axes: Axes,
) -> list[Target]:
    at = {step: n for n, step in enumerate(steps.labels)}

    def join(curves: Sequence[Sequence[Point]], shift: float, **style: Any) -> None:
        """A level whose value is lacking, or off the scale, leaves a break."""
        joined, x, y = [step for step in at if step not in steps.apart], list[float](), list[float]()
        for curve in curves:
            values = {
                p.step: p.value for p in curve if p.value is not None and scale.clipped(p.value) == p.value
            }
            x += [math.nan, *(at[step] + shift for step in joined)]
            y += [math.nan, *(values.get(step, math.nan) for step in joined)]
        axes.add_line(Line2D(x[1:], y[1:], **style))

    if panel.behind:
        join(grouped(panel.behind, lambda point: point.series), 0, color=GREY, lw=0.5)
    targets, apart, reach = [], min(0.5 / len(looks), 0.02 * len(at)), (scale.high - scale.low) / 20
    for n, (name, look) in enumerate(looks.items()):
        points, shift = [p for p in panel.points if p.series == name], apart * (n - (len(looks) - 1) / 2)
        join([points], shift, **look | {"marker": "", "alpha": 1 if any(p.tested for p in points) else 0.5})
        placed = sorted(((at[point.step] + shift, point) for point in points), key=lambda both: both[0])
        tile.draw_estimates(axes, scale, placed, look | {"markersize": 3.4}, upright=True)
        half = apart / 2 if len(looks) > 1 else 0.3
        for x, point in placed:
            y = scale.clipped(point.value or 0)
            targets.append(Target(point, (x - half, x + half), (y - reach, y + reach)))
    for x in sorted({at[point.step] for point in panel.points if point.strong}):
        axes.text(x, 0.97, "*", transform=axes.get_xaxis_transform(), ha="center", fontsize=10)
    ticks = scale.ticks(5)
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_xticks(range(len(at)), labels, rotation=90 * upright)
    axes.set(xlim=(-0.5, len(at) - 0.5), ylim=(scale.low, scale.high), xlabel=steps.title, ylabel=axis)
    axes.grid(axis="y")
    return targets
