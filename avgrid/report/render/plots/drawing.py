"""A chart in each of its forms, drawn when it is first asked for."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from avgrid.analysis.lines import Line
from avgrid.report.render.plots.chart import Chart


class Forms(NamedTuple):
    svg: bytes
    pdf: bytes
    tiles: list[str]  # for the page, which sets as many side by side as fit
    lacking: str  # the letters that no font here has


@dataclass(frozen=True, eq=False)
class Drawing:
    name: str
    title: str
    chart: Chart  # with all of its rows
    left_out: str = ""  # what the files say of the rows that they lack
    left_off_page: str = ""  # and what the page says, if it lacks more

    @cached_property
    def shown(self) -> Chart:
        return replace(self.chart.only(lambda point: point.shown), left_out=self.left_out)

    @cached_property
    def on_page(self) -> Chart:
        if not self.left_off_page:
            return self.shown
        return replace(self.shown.only(lambda point: point.on_page), left_out=self.left_off_page)

    @property
    def lines(self) -> list[Line]:
        """Those that its marks on the page lead to."""
        return [point.line for point in self.on_page.points]

    @property
    def forms(self) -> Forms | None:
        return self._drawn[0]

    @property
    def failure(self) -> str:
        return self._drawn[1]

    @cached_property
    def _drawn(self) -> tuple[Forms | None, str]:
        if os.environ.get("AVGRID_NO_FIGURES", "0") not in ("", "0"):
            return None, ""
        try:
            return self._draw(), ""
        except Exception as error:  # whatever ails matplotlib or a font must not cost the report its numbers
            return None, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"

    def _draw(self) -> Forms:
        from avgrid.report.render.plots import markup, sheet

        drawn = sheet.draw(self.shown)
        svg, tiles = markup.of(drawn, self.name, self.title)
        if self.on_page is not self.shown:
            _, tiles = markup.of(sheet.draw(self.on_page), self.name, self.title)
        return Forms(svg, drawn.figure.saved("pdf"), tiles, drawn.lacking)
