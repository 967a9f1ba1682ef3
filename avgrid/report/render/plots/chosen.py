"""A figure with the rows and the size that a caller chooses."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

from avgrid.analysis.lines import Line
from avgrid.analysis.wording import listed
from avgrid.errors import InputError, suggestion
from avgrid.report.render.plots.chart import Chart
from avgrid.report.render.plots.drawing import Drawing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = Literal["all"] | Mapping[str, Any] | Callable[[Line], object] | None
_LEAST, _MOST = 2.5, 200  # inches


def draw(drawing: Drawing, rows: Rows, width: float | str | None, height: float | None) -> "Figure":
    from avgrid.report.render.plots import sheet

    named = {"column": sheet.COLUMN, "page": sheet.PAGE}.get(width) if isinstance(width, str) else None
    wide = named or _points(width, _LEAST, "width is 'column', 'page', or")
    return sheet.draw(_chart(drawing, rows), wide, _points(height, 0.5, "height is")).figure


def _points(inches: object, least: float, rule: str) -> float | None:
    if inches is None:
        return None
    if isinstance(inches, bool) or not isinstance(inches, Real) or not least <= float(inches) <= _MOST:
        raise InputError(f"{rule} a number of inches from {least} to {_MOST}, not {inches!r}.")
    return 72 * float(inches)


def _chart(drawing: Drawing, rows: Rows) -> Chart:
    if rows is None:
        return drawing.shown
    if isinstance(rows, str) and rows == "all":
        return drawing.chart.only(lambda _: True)
    if isinstance(rows, Mapping):
        wanted = _matching(rows, [point.line for point in drawing.chart.points])
    elif callable(rows):
        wanted = rows
    else:
        raise InputError(f"rows is 'all', a dictionary of columns and values, or a function, not {rows!r}.")
    chart = drawing.chart.only(lambda point: bool(wanted(dict(point.line))))
    if not chart.panels:
        raise InputError("no row of this figure meets all of `rows`.")
    panels = [replace(x, behind=[p for p in x.behind if wanted(dict(p.line))]) for x in chart.panels]
    return replace(chart, panels=panels)


def _values(line: Line, column: str) -> set[str]:
    """A gap has two groups."""
    columns = ("highest", "lowest") if column == "group" and "highest" in line else (column,)
    return {str(line[name]) for name in columns if line.get(name) is not None}


def _matching(rows: Mapping[str, Any], lines: list[Line]) -> Callable[[Line], object]:
    wanted: dict[str, set[str]] = {}
    for column, given in rows.items():
        known = sorted({value for line in lines for value in _values(line, column)})
        if not known:
            nearest = suggestion(str(column), list(lines[-1]))
            raise InputError(f"this figure's rows have no '{column}'. {nearest}")
        several = isinstance(given, Iterable) and not isinstance(given, str)
        wanted[column] = set(map(str, given if several else [given]))
        if unknown := sorted(wanted[column] - {*known}):
            raise InputError(f"this figure has no {column} '{unknown[0]}'. It has {listed(known, 20)}.")

    def matches(line: Line) -> bool:
        """One group chooses its gaps to any other, and several choose the gaps among them."""
        return all(
            len(_values(line, column) & values) >= max(1, min(len(values), len(_values(line, column))))
            for column, values in wanted.items()
        )

    return matches
