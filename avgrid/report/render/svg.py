"""Four kinds of plot, as SVG in which every mark can lead to its answers.

Shape, dash or a printed number always says what colour says. The colours are Okabe and Ito's.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np

from avgrid.analysis.wording import number, starred
from avgrid.errors import printable

INK, FAINT, RULE = "#1c1f23", "#5b636b", "#dde1e5"
_GREY, _BAND = "#b4bac0", "#f5f7f8"
BLUE, VERMILION = "#0072b2", "#d55e00"
_SERIES = (BLUE, VERMILION, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("", "6 3", "2 3", "8 3 2 3")
_SHAPES = {
    "circle": "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0z",
    "square": "M-4.5-4.5h9v9h-9z",
    "triangle": "M0-5.5l5.5 10h-11z",
    "diamond": "M0-6l6 6-6 6-6-6z",
    "wedge": "M0 5.5l5.5-10h-11z",
}
_CROSS = "M-3-3l6 6m0-6l-6 6"
_WIDTH = 980
_LETTER = 6.7  # pixels, on average, at the size used


class Point(NamedTuple):
    label: str
    value: float | None
    low: float | None = None
    high: float | None = None
    anchor: str = ""
    strong: bool = False
    beside: float | None = None  # drawn as a cross


def _tag(name: str, content: str = "", /, **attributes: object) -> str:
    given = (
        f' {key.replace("_", "-")}="{f"{value:.1f}" if isinstance(value, float) else escape(str(value))}"'
        for key, value in attributes.items()
        if value != ""
    )
    return f"<{name}{''.join(given)}>{content}</{name}>"


def _safe(text: str) -> str:
    return escape(printable(text).replace("\ufffe", "").replace("\uffff", ""))  # XML has no such characters


def _text(x: float, y: float, text: str, room: float = _WIDTH, **style: object) -> str:
    most = max(4, int(room / _LETTER))
    shown = _safe(text) if len(text) <= most else _safe(text[: most - 1]) + "…" + _tag("title", _safe(text))
    return _tag("text", shown, x=x, y=y + 4.0, **{"fill": INK} | style)


def _line(x1: float, y1: float, x2: float, y2: float, colour: str = RULE, **style: object) -> str:
    return _tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **style)


def _mark(x: float, y: float, shape: str, colour: str, filled: bool = True, small: bool = False) -> str:
    place = f"translate({x:.1f} {y:.1f})" + " scale(.65)" * small
    return _tag(
        "path", d=shape, transform=place, stroke=colour, stroke_width=1.6, fill=colour if filled else "#fff"
    )


def _svg(title: str, width: float, height: float, parts: Iterable[str]) -> str:
    body = (
        _tag("title", _safe(title)) + _tag("rect", width="100%", height="100%", fill="#fff") + "".join(parts)
    )
    size = {"viewBox": f"0 0 {width:.0f} {height:.0f}", "width": round(width), "height": round(height)}
    font = {"font_family": "Helvetica, Arial, sans-serif", "font_size": 12}
    return _tag("svg", body, xmlns="http://www.w3.org/2000/svg", role="img", **size, **font)


class _Axis:
    """Round ticks that span the values, mapped onto pixels."""

    def __init__(self, values: Iterable[float | None], start: float, end: float, about: int = 6) -> None:
        known = [value for value in values if value is not None] or [0]
        low, high = min(known), max(known)
        rough = (high - low) / about if high - low > 1e-9 else 0.5
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough)
        first = math.floor(low / step)
        self.ticks = [n * step for n in range(first, max(first + 1, math.ceil(high / step)) + 1)]
        self._pixels = start, end

    def __call__(self, value: float) -> float:
        start, end = self._pixels
        return start + (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]) * (end - start)


def forest(
    title: str, axis_title: str, blocks: Sequence[tuple[str, Sequence[Point]]], key: Sequence[str]
) -> str:
    """`key` says what a plain mark, a strong mark and a cross mean, as far as they are used."""
    points = [point for _, some in blocks for point in some]
    left = min(440.0, 30 + _LETTER * max(len(point.label) for point in points))
    x = _Axis([0, *(v for p in points for v in (p.value, p.low, p.high, p.beside))], left + 15, _WIDTH - 195)
    parts, y = [], 44.0 if key else 16.0
    for heading, some in blocks:
        if heading:
            parts.append(_text(8, y, heading, font_weight="bold"))
            y += 20
        for point in some:
            parts.append(_tag("g", _forest_row(point, x, y, left), data_show=point.anchor))
            y += 20
        y += 6
    top, grid = 32 if key else 4, []
    for tick in x.ticks:
        grid += [_line(x(tick), top, x(tick), y - 8, RULE if tick else FAINT)]
        grid += [_text(x(tick), y + 4, f"{tick:g}", text_anchor="middle", fill=FAINT)]
    grid.append(_text((left + _WIDTH - 180) / 2, y + 24, axis_title, text_anchor="middle"))
    marks, at = (
        [(_SHAPES["circle"], BLUE, False), (_SHAPES["square"], VERMILION, True), (_CROSS, INK, False)],
        14.0,
    )
    for words, mark in zip(key, marks, strict=False):
        grid += [_mark(at, 14, *mark), _text(at + 11, 14, words, fill=FAINT)]
        at += 30 + _LETTER * len(words)
    return _svg(title, _WIDTH, y + 40, [*grid, *parts])


def _forest_row(point: Point, x: _Axis, y: float, left: float) -> str:
    colour, numbers = VERMILION if point.strong else BLUE, "not estimable"
    parts = [
        _tag("rect", x=0, y=y - 10, width=_WIDTH, height=20, fill_opacity=0),
        _text(20, y, point.label, left - 20),
    ]
    if point.value is not None:
        numbers = starred(number(point.value), point.strong)
        if point.low is not None and point.high is not None:
            parts.append(_line(x(point.low), y, x(point.high), y, colour, stroke_width=2))
            numbers += f"  ({number(point.low)} to {number(point.high)})"
        else:
            numbers += "  (no interval)"
        parts.append(
            _mark(x(point.value), y, _SHAPES["square" if point.strong else "circle"], colour, point.strong)
        )
    if point.beside is not None and point.value is not None and abs(x(point.beside) - x(point.value)) > 2:
        parts.append(_mark(x(point.beside), y, _CROSS, INK))
    return "".join([*parts, _text(_WIDTH - 8, y, numbers, text_anchor="end")])


def heat_maps(
    title: str,
    columns: Sequence[str],
    rows: Sequence[str],
    panels: Sequence[tuple[str, dict[tuple[str, str], Point]]],
) -> str:
    """A panel's points by column and row. Colour is the distance from its median, on one scale for all."""
    values = [[p.value for p in points.values() if p.value is not None] or [0] for _, points in panels]
    middles = [float(np.median(some)) for some in values]
    reach = (
        max(abs(value - middle) for some, middle in zip(values, middles, strict=True) for value in some) or 1
    )
    left, wide = (
        min(130.0, 16 + _LETTER * max(map(len, rows))),
        min(96.0, 14 + _LETTER * max(7, *map(len, columns))),
    )
    width, height = left + wide * len(columns) + 24, 62 + 30 * len(rows)
    width = max(width, min(_WIDTH / 2, 16 + _LETTER * max(len(name) for name, _ in panels)))
    across, parts = max(1, min(len(panels), int(_WIDTH // width))), []
    for place, ((heading, points), middle) in enumerate(zip(panels, middles, strict=True)):
        x, y = place % across * width, 34 + place // across * height
        parts.append(_text(x + 8, y + 10, heading, width - 8, font_weight="bold"))
        parts += (
            _text(x + left - 6, y + 57 + 30 * n, row, left, text_anchor="end") for n, row in enumerate(rows)
        )
        for n, column in enumerate(columns):
            centre = x + left + wide * (n + 0.5)
            parts.append(_text(centre, y + 31, column, wide, text_anchor="middle"))
            for m, row in enumerate(rows):
                point = points.get((column, row), Point("", None))
                fill = "#fff" if point.value is None else _shade((point.value - middle) / reach)
                box = _tag(
                    "rect", x=centre - wide / 2, y=y + 42 + 30 * m, width=wide - 2, height=28, fill=fill
                )
                words = _text(centre, y + 56 + 30 * m, point.label or "–", text_anchor="middle")
                parts.append(_tag("g", box + words, data_show=point.anchor))
    parts += (
        _tag("rect", x=56 + 12 * n, y=6, width=12, height=14, fill=_shade(n / 5 - 1)) for n in range(11)
    )
    parts += [_text(50, 13, f"−{number(reach)}", text_anchor="end", fill=FAINT)]
    parts += [_text(194, 13, f"+{number(reach)} from the panel's median", fill=FAINT)]
    return _svg(title, max(420, across * width), 30 + height * math.ceil(len(panels) / across), parts)


def _shade(amount: float) -> str:
    """From blue at −1 through pale grey to orange at 1, all light enough for dark text."""
    pale, end = np.array([243, 243, 243]), np.array([86, 180, 233] if amount < 0 else [230, 159, 0])
    return "#" + bytes(np.rint(pale + (end - pale) * abs(amount)).astype(np.uint8)).hex()


class Steps(NamedTuple):
    """The places along a panel's axis of conditions."""

    title: str
    labels: Mapping[str, str]  # by the label of the points that stand there, in order
    apart: Collection[str] = ()  # those that no line joins


@dataclass(frozen=True)
class Panel:
    heading: str
    steps: Steps
    series: Mapping[str, Sequence[Point]]  # by name, which is blank where the heading says it
    behind: Sequence[Sequence[Point]] = ()  # drawn in grey, to compare with


class _Series:
    """Each series' look, which is the same in all panels, and the key to them."""

    def __init__(self, panels: Sequence[Panel], key: str, joined: bool) -> None:
        self._names = list(dict.fromkeys(name for panel in panels for name in panel.series))
        self.parts: list[str] = []
        x, y = 14.0, 14.0
        for name in filter(None, self._names):
            room = min(_WIDTH / 2, 72 + _LETTER * len(name))
            x, y = (14, y + 20) if x + room > _WIDTH else (x, y)
            self.parts += [self.line(name, [(x, y), (x + 36, y)])] * joined
            self.parts += [self.mark(name, x + 18, y), _text(x + 44, y, name, room - 44)]
            x += room
        if key:
            x, y = (14, y + 20) if x + _LETTER * len(key) > _WIDTH else (x, y)
            self.parts.append(_text(x, y, key, fill=FAINT))
        self.bottom = y + 14 if self.parts else 0

    def colour(self, name: str) -> str:
        return _SERIES[self._names.index(name) % len(_SERIES)]

    def line(self, name: str, places: Iterable[tuple[float, float]]) -> str:
        return _path(places, self.colour(name), 1.6, _DASHES[self._names.index(name) % len(_DASHES)])

    def mark(self, name: str, x: float, y: float) -> str:
        """Small, so that it hides little of its interval."""
        shape = [*_SHAPES.values()][self._names.index(name) % len(_SHAPES)]
        return _mark(x, y, shape, self.colour(name), small=True)


def _path(places: Iterable[tuple[float, float]], colour: str, width: float, dashes: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    return _tag(
        "polyline", points=path, fill="none", stroke=colour, stroke_width=width, stroke_dasharray=dashes
    )


def _spanned(panels: Sequence[Panel], *more: float) -> list[float]:
    """The ends of an axis. One wild interval must not flatten all the curves."""
    points = [p for panel in panels for some in panel.series.values() for p in some if p.value is not None]
    values = [*more, *(p.value for p in points if p.value is not None)] or [0]
    ends = [end for p in points for end in (p.low, p.high) if end is not None]
    widths = [p.high - p.low for p in points if p.low is not None and p.high is not None]
    room = max((max(values) - min(values)) / 3, float(np.median(widths or [0])))
    return [max(min(values + ends), min(values) - room), min(max(values + ends), max(values) + room)]


def _whisker(point: Point, axis: _Axis, place: Callable[[float], tuple[float, float]], colour: str) -> str:
    """`place` takes a pixel along the axis. An end beyond the axis is an arrow."""
    if point.low is None or point.high is None:
        return ""
    ends = [min(max(end, axis.ticks[0]), axis.ticks[-1]) for end in (point.low, point.high)]
    (x1, y1), (x2, y2) = places = [place(axis(end)) for end in ends]
    parts, angle = (
        [_line(x1, y1, x2, y2, colour, stroke_width=1.4)],
        math.degrees(math.atan2(y2 - y1, x2 - x1)),
    )
    for (x, y), end, whole, turn in zip(places, ends, (point.low, point.high), (180, 0), strict=True):
        if abs(end - whole) > 1e-9:
            moved = f"translate({x:.1f} {y:.1f}) rotate({angle + turn:.0f})"
            parts.append(_tag("path", d="M-5-3.5l5 3.5-5 3.5", transform=moved, stroke=colour, fill="none"))
    return "".join(parts)


def _told(name: str, point: Point, content: str) -> str:
    """A mark that gives its numbers when pointed at, and its answers when selected."""
    interval = f" ({number(point.low)} to {number(point.high)})" if point.low is not None else ""
    words = ", ".join(filter(None, [name, point.label])) + f": {number(point.value)}{interval}"
    return _tag("g", _tag("title", _safe(words)) + content, data_show=point.anchor)


def _starred(panel: Panel) -> list[str]:
    return list(dict.fromkeys(p.label for points in panel.series.values() for p in points if p.strong))


def curves(title: str, axis_title: str, panels: Sequence[Panel], key: str = "", across: int = 3) -> str:
    """Values upwards, on one scale for all panels. A point's label is its place among the steps."""
    looks, span, small = _Series(panels, key, joined=True), _spanned(panels), bool(panels[0].behind)
    most_steps = max(len(panel.steps.labels) for panel in panels)
    across = min(len(panels), across, 2 if most_steps > 10 else across)
    width, height, parts = min(560.0, (_WIDTH - 20) / across), 210 if small else 290, looks.parts
    for place, panel in enumerate(panels):
        left, top = 60 + place % across * width, looks.bottom + place // across * height
        up = _Axis(span, top + height - 62, top + 36)
        parts += _curve_panel(panel, looks, up, left, top, width - 52)
        if place % across == 0:
            turn = f"translate(12 {top + height / 2 - 14:.1f}) rotate(-90)"
            parts.append(_text(0, 0, axis_title, height, transform=turn, text_anchor="middle", fill=FAINT))
    return _svg(title, _WIDTH, looks.bottom + height * math.ceil(len(panels) / across), parts)


def _curve_panel(
    panel: Panel, looks: _Series, up: _Axis, left: float, top: float, width: float
) -> Iterator[str]:
    steps, bottom = panel.steps, up(up.ticks[0])
    each = width / len(steps.labels)
    at = {step: left + each * (n + 0.5) for n, step in enumerate(steps.labels)}
    yield _text(left, top + 12, panel.heading, width + 30, font_weight="bold")
    for tick in up.ticks:
        yield _line(left, up(tick), left + width, up(tick))
        yield _text(left - 6, up(tick), f"{tick:g}", text_anchor="end", fill=FAINT)
    # Labels that would touch take two lines in turn, and then only some are written.
    longest = min(14, max(map(len, steps.labels.values()))) * _LETTER + 4
    for n, (step, label) in enumerate(steps.labels.items()):
        lines = 1 if longest <= each else 2
        every = 1 if steps.apart == [*at] else math.ceil(min(longest, 40) / (lines * each))
        if n % every == 0 or step in steps.apart:
            y = bottom + 13 + 13 * (n // every % lines)
            yield _text(
                at[step], y, label, max(longest, each) if every > 1 else lines * each, text_anchor="middle"
            )
    yield _text(left + width / 2, bottom + 42, steps.title, width + 40, text_anchor="middle", fill=FAINT)
    yield from (
        _text(at[step], top + 30, "*", text_anchor="middle", font_size=18) for step in _starred(panel)
    )

    def placed(points: Sequence[Point], shift: float = 0) -> list[tuple[float, float, Point]]:
        return sorted((at[p.label] + shift, up(p.value), p) for p in points if p.value is not None)

    for points in map(placed, panel.behind):
        yield _path(((x, y) for x, y, p in points if p.label not in steps.apart), _GREY, 1)
        yield from (_line(x - 6, y, x + 6, y, _GREY) for x, y, p in points if p.label in steps.apart)
    apart = min(7.0, 0.6 * each / len(panel.series))
    for n, (name, own) in enumerate(panel.series.items()):
        points = placed(own, apart * (n - (len(panel.series) - 1) / 2))
        yield looks.line(name, ((x, y) for x, y, p in points if p.label not in steps.apart))
        for x, y, point in points:
            whisker = _whisker(point, up, lambda pixel, x=x: (x, pixel), looks.colour(name))  # type: ignore[misc]
            yield _told(name, point, whisker + looks.mark(name, x, y))


def dots(title: str, axis_title: str, panels: Sequence[Panel], key: str = "", across: int = 3) -> str:
    """Values sideways, and a band for each of the steps, which all panels share."""
    looks, span, labels = _Series(panels, key, joined=False), _spanned(panels, 0), panels[0].steps.labels
    margin, across = min(260.0, 20 + _LETTER * max(map(len, labels.values()))), min(across, len(panels))
    band = 10 + 11 * max(len(panel.series) for panel in panels)
    width, height, parts = min(560.0, (_WIDTH - margin) / across), 74 + band * len(labels), looks.parts
    for place, panel in enumerate(panels):
        left, top = margin + place % across * width, looks.bottom + place // across * height + 26
        x, bottom = (
            _Axis(span, left + 14, left + width - 32, 5 if across > 3 else 8),
            top + band * len(labels),
        )
        at = {step: top + band * (n + 0.5) for n, step in enumerate(labels)}
        parts.append(_text(left, top - 14, panel.heading, width - 8, font_weight="bold"))
        for n, (step, y) in enumerate(at.items()):
            parts += [_tag("rect", x=left, y=y - band / 2, width=width - 12, height=band, fill=_BAND)] * (
                n % 2 == 0
            )
            parts += [_text(margin - 8, y, labels[step], margin - 10, text_anchor="end")] * (
                place % across == 0
            )
        for tick in x.ticks:
            parts.append(_line(x(tick), top, x(tick), bottom, RULE if tick else FAINT))
            parts.append(_text(x(tick), bottom + 11, f"{tick:g}", text_anchor="middle", fill=FAINT))
        parts += [
            _text(
                (margin + across * width + margin) / 2,
                bottom + 30,
                axis_title,
                text_anchor="middle",
                fill=FAINT,
            )
        ] * (place % across == 0)
        parts += (_text(left + width - 25, at[step] + 4, "*", font_size=18) for step in _starred(panel))
        others = [(x(p.value), at[p.label]) for points in panel.behind for p in points if p.value is not None]
        parts += (_line(value, y - 7, value, y + 7, _GREY, stroke_width=1.5) for value, y in others)
        for n, (name, points) in enumerate(panel.series.items()):
            for point in points:
                y = at[point.label] + 11 * (n - (len(panel.series) - 1) / 2)
                if point.value is not None:
                    whisker = _whisker(point, x, lambda pixel, y=y: (pixel, y), looks.colour(name))  # type: ignore[misc]
                    parts.append(_told(name, point, whisker + looks.mark(name, x(point.value), y)))
    return _svg(title, _WIDTH, looks.bottom + height * math.ceil(len(panels) / across), parts)
