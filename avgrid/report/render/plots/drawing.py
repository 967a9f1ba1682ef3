"""A chart in each of its forms, drawn when it is first asked for."""

import os
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from avgrid.analysis.lines import Line
from avgrid.report.render.plots.chart import Chart


class Forms(NamedTuple):
    svg: bytes
    pdf: bytes
    tiles: list[str]  # for the page, which sets as many side by side as fit
    marks: int
    lacking: str  # the letters that no font here has


class Drawing:
    def __init__(self, name: str, title: str, chart: Chart, left_out: str) -> None:
        self._name, self._title, self.chart, self._left_out = name, title, chart, left_out

    @cached_property
    def shown(self) -> Chart:
        note = f"{self.chart.note} {self._left_out}".strip()
        return replace(self.chart.only(lambda point: point.shown), note=note)

    @property
    def lines(self) -> list[Line]:
        """Those that its marks lead to."""
        return [point.line for point in self.shown.points]

    @cached_property
    def forms(self) -> Forms | None:
        if os.environ.get("AVGRID_NO_FIGURES", "0") not in ("", "0"):
            return None
        from avgrid.report.render.plots import markup, sheet

        drawn = sheet.draw(self.shown)
        svg, tiles = markup.of(drawn, self._name, self._title)
        marks = sum(len(tile.targets) for tile in drawn.tiles)
        return Forms(svg, drawn.figure.saved("pdf"), tiles, marks, drawn.lacking)
