"""A chart's tiles on one matplotlib figure, at a journal's width. Sizes are in points."""

import io
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from avgrid.errors import InputError
from avgrid.report.render.plots import curves, dots, heat, lettering
from avgrid.report.render.plots.chart import Chart, Point
from avgrid.report.render.plots.tile import EDGE, FAINT, INK, RULE, Tile

COLUMN, PAGE = 240.0, 504.0  # 85 mm and 178 mm
_GUTTER = PAGE - 2 * COLUMN
_PAGE_HEIGHT = 650
_TALLEST = 14_000  # readers of PDF open no page of more than 200 inches
_KINDS = {"dots": dots.tiles, "curves": curves.tiles, "heat": heat.tiles}
_SAVING = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "avgrid"}
_STYLE: dict[Any, Any] = {
    **{name: value for name, value in matplotlib.rcParamsDefault.items() if not name.startswith("backend")},
    **_SAVING,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], FAINT),
    **dict.fromkeys(["axes.linewidth", "grid.linewidth", "xtick.major.width", "ytick.major.width"], 0.5),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size", "xtick.major.pad", "ytick.major.pad"], 2),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon", "text.parse_math"], False),
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1,
    "legend.labelspacing": 0.2,
    "axes.labelpad": 2,
    "axes.axisbelow": True,
    "font.size": lettering.SIZE,
    "grid.color": RULE,
    "axes.facecolor": "none",
    "lines.markeredgewidth": 0.8,
    "lines.solid_capstyle": "butt",
}
_LOCK = threading.RLock()

Box = tuple[float, float, float, float]  # left, top, width and height, from the figure's upper left corner


@contextmanager
def _settings(values: Mapping[Any, Any]) -> Iterator[None]:
    """matplotlib takes some settings only from its global table, so they stand there for a moment."""
    with _LOCK, matplotlib.rc_context(dict(values)):
        yield


@contextmanager
def _quietly() -> Iterator[None]:
    """The page says which letters are lacking. Nothing else that is said of fonts is the user's to mend."""
    loggers = [logging.getLogger(name) for name in ("matplotlib.font_manager", "fontTools")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


class Sheet(Figure):
    """A figure that is saved as journals ask, and that a notebook shows without pyplot."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with _settings(_SAVING):
            super().savefig(*args, **kwargs)

    def saved(self, kind: str) -> bytes:
        """The same bytes each time, whatever the user's own settings."""
        undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
        with _settings(_STYLE), _quietly():
            self.savefig(file := io.BytesIO(), format=kind, dpi=150, metadata=undated)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.saved("png")


class Placed(NamedTuple):
    id: str
    box: Box
    targets: list[tuple[Point, Box]]


class Drawn(NamedTuple):
    figure: Sheet
    tiles: list[Placed]
    lacking: str


def draw(chart: Chart, width: float | None = None, height: float | None = None) -> Drawn:
    """Without a width it fills one column, or two if a page is too short for that, or else more."""
    with _settings(_STYLE), _quietly():
        letters = lettering.Lettering(_texts(chart))
        matplotlib.rcParams["font.family"] = letters.families
        width, room, lines = _arranged(chart, width)
        around = [max(_head(tile) + tile.bottom for tile in line) for line in lines]
        note = lettering.wrapped(chart.foot, width - 2 * EDGE)
        foot = lettering.height(note) + 3 * bool(note)
        stretch = _stretch(lines, [*around, foot], height)
        heights = [max(_height(tile, stretch) for tile in line) for line in lines]
        figure = Sheet(figsize=(width / 72, (height or sum(heights) + foot) / 72), dpi=72)
        if note:
            figure.text(EDGE / width, 1 / figure.bbox.height, note, color=FAINT, va="bottom", gid="note")
        placed: list[Placed] = []
        for row, line in enumerate(lines):
            for column, tile in enumerate(line):
                box = column * (room + _GUTTER), sum(heights[:row]), room, _height(tile, stretch)
                placed.append(_place(figure, f"tile-{len(placed)}", tile, box))
        figure.set_dpi(200)
    return Drawn(figure, placed, letters.lacking)


def _texts(chart: Chart) -> Iterator[str]:
    yield from (chart.axis, chart.foot)
    for panel in chart.panels:
        yield from (panel.heading, panel.steps.title if panel.steps else "")
        yield from (text for point in panel.points for text in (point.step, point.series))


def _head(tile: Tile) -> float:
    return 3 + _heading(tile) + (tile.key.height if tile.key else 0) + tile.top


def _heading(tile: Tile) -> float:
    return lettering.height(tile.heading) + 2 * bool(tile.heading)


def _height(tile: Tile, stretch: float = 1) -> float:
    return _head(tile) + stretch * tile.body + tile.bottom


def _arranged(chart: Chart, width: float | None) -> tuple[float, float, list[list[Tile]]]:
    """The figure's width, a tile's, and the tiles line by line."""
    across = max(1, int(((width or COLUMN) + _GUTTER) // (0.85 * COLUMN + _GUTTER)))
    while True:
        room = ((width or COLUMN) + _GUTTER) / across - _GUTTER
        tiles = list(_KINDS[chart.kind](chart, room))
        if len(tiles) >= across:
            break
        across = len(tiles)
    if width is None and len(tiles) > 1 and sum(map(_height, tiles)) > _PAGE_HEIGHT:
        across = 2
        while across < len(tiles) and sum(max(map(_height, x)) for x in _lines(tiles, across)) > _TALLEST:
            across += 1
        width = across * (COLUMN + _GUTTER) - _GUTTER
    return width or COLUMN, room, _lines(tiles, across)


def _lines(tiles: list[Tile], across: int) -> list[list[Tile]]:
    return [tiles[n : n + across] for n in range(0, len(tiles), across)]


def _stretch(lines: list[list[Tile]], around: list[float], height: float | None) -> float:
    if height is None:
        return 1
    bodies, least = sum(max(tile.body for tile in line) for line in lines), lines[0][0].least
    if height < (needed := sum(around) + least * bodies):
        raise InputError(
            f"this figure needs a height of {needed / 72 + 0.05:.1f} inches, or its labels would overlap. "
            "Give that, or choose fewer rows."
        )
    return (height - sum(around)) / bodies


def _place(figure: Sheet, name: str, tile: Tile, box: Box) -> Placed:
    (x, y, room, tall), (width, height) = box, figure.bbox.size
    wide, high = room - tile.left - tile.right, tall - _head(tile) - tile.bottom
    foot = height - y - tall + tile.bottom
    axes = figure.add_axes(((x + tile.left) / width, foot / height, wide / width, high / height), gid=name)
    axes.set_autoscale_on(False)
    targets, start, top = tile.draw(axes), (EDGE - tile.left) / wide, 1 + (_head(tile) - 3) / high
    # A given place spares matplotlib from measuring every label to find one.
    axes.set_title(tile.heading, x=start, y=top, pad=0, ha="left", va="top", fontsize="medium", weight="bold")
    axes.xaxis.set_label_coords(axes.xaxis.label.get_position()[0], (2 - tile.bottom) / high)
    axes.xaxis.label.set_verticalalignment("bottom")
    axes.yaxis.set_label_coords(start, 0.5)
    axes.yaxis.label.set_verticalalignment("top")
    if tile.key:
        tile.key.draw(axes, (start, top - _heading(tile) / high))
    boxes = []
    for point, xs, ys in targets:
        (a, b), (c, d) = axes.transData.transform([*zip(xs, ys, strict=True)])
        boxes.append((point, (min(a, c), height - max(b, d), abs(c - a), abs(d - b))))
    return Placed(name, box, boxes)
