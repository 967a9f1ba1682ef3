"""Three kinds of plot, as SVG in which every mark can lead to its answers.

Shape, dash or a printed number always says what colour says. The colours are Okabe and Ito's.
"""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from avgrid.analysis.wording import number, starred
from avgrid.errors import printable

INK, FAINT, RULE = "#1c1f23", "#5b636b", "#dde1e5"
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


def _mark(x: float, y: float, shape: str, colour: str, filled: bool = True) -> str:
    place = f"translate({x:.1f} {y:.1f})"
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

    def __init__(self, values: Iterable[float | None], start: float, end: float) -> None:
        known = [value for value in values if value is not None] or [0]
        low, high = min(known), max(known)
        rough = (high - low) / 6 if high - low > 1e-9 else 0.5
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


def curves(
    title: str,
    axes: tuple[str, str],
    steps: Sequence[str],
    panels: Sequence[tuple[str, dict[str, list[Point]]]],
) -> str:
    """A panel's series by name. A point's label is its place among `steps`."""
    names = list(dict.fromkeys(name for _, series in panels for name in series))
    shapes, across = list(_SHAPES.values()), min(3, len(panels))
    width, height, top = min(560.0, _WIDTH / across), 270, 14 + 20 * math.ceil(len(names) / 3)
    values = [point.value for _, series in panels for points in series.values() for point in points]
    parts = []

    def drawn(name: str, places: list[tuple[float, float, str]]) -> list[str]:
        n = names.index(name)
        colour, path = _SERIES[n % len(_SERIES)], " ".join(f"{x:.1f},{y:.1f}" for x, y, _ in places)
        style = {"fill": "none", "stroke": colour, "stroke_width": 2, "stroke_dasharray": _DASHES[n % 4]}
        marks = (_tag("g", _mark(x, y, shapes[n % 5], colour), data_show=anchor) for x, y, anchor in places)
        return [_tag("polyline", points=path, **style), *marks]

    for n, name in enumerate(names):
        x, y = 14 + n % 3 * _WIDTH / 3, 14 + n // 3 * 20
        parts += [*drawn(name, [(x, y, ""), (x + 36, y, "")]), _text(x + 48, y, name, _WIDTH / 3 - 60)]
    for place, (heading, series) in enumerate(panels):
        left, first = place % across * width + 56, top + place // across * height
        up, inner = _Axis([0, *values], first + height - 56, first + 28), width - 76
        at = {step: left + inner * (n + 0.5) / len(steps) for n, step in enumerate(steps)}
        parts.append(_text(left, first + 10, heading, inner, font_weight="bold"))
        for tick in up.ticks:
            parts += [_line(left, up(tick), left + inner, up(tick))]
            parts += [_text(left - 6, up(tick), f"{tick:g}", text_anchor="end", fill=FAINT)]
        parts += (
            _text(x, first + height - 42, step, inner / len(at), text_anchor="middle")
            for step, x in at.items()
        )
        parts.append(_text(left + inner / 2, first + height - 22, axes[0], text_anchor="middle", fill=FAINT))
        turn = f"translate({left - 44:.1f} {first + height / 2 - 14:.1f}) rotate(-90)"
        parts.append(_text(0, 0, axes[1], transform=turn, text_anchor="middle", fill=FAINT))
        for name, points in series.items():
            parts += drawn(
                name, sorted((at[p.label], up(p.value), p.anchor) for p in points if p.value is not None)
            )
    return _svg(title, _WIDTH, top + height * math.ceil(len(panels) / across), parts)
