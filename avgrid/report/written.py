"""A report as callers in Python get it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from avgrid import files
from avgrid.analysis import summary
from avgrid.analysis.results import Report
from avgrid.errors import InputError, printable, suggestion
from avgrid.report.parts import Data, Figure
from avgrid.report.render.plots import chosen

if TYPE_CHECKING:
    import matplotlib.figure

# A column that is blank throughout has the type that it would have had.
_OF_TEXT = {
    "compare",
    "group",
    "other_group",
    "pays_more",
    "note",
    "limited_by",
    "influential_unit",
    "word",
    "heard",
    "label",
    "explained_by",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class WrittenReport(Report):
    path: str = field(compare=False)  # of its folder
    headline: str = field(compare=False)
    _data: Mapping[str, Data] = field(compare=False)
    _figures: Mapping[str, Figure] = field(compare=False)
    _html: str = field(compare=False)
    _sha256: str = field(compare=False)  # of its report.json

    def to_arrow(self, name: str = "gaps") -> pa.Table:
        """One of the report's tables, by its file's name: `gaps`, `groups`, `cells` and so on."""
        if name == "cells":
            if files.sha256(files.join(self.path, summary.NAME)) != self._sha256:
                raise InputError(
                    f"{self.path} now holds another report, and so its cells. Make this one again, "
                    "in a folder of its own."
                )
            with files.open_input(files.join(self.path, "cells.parquet")) as file:
                return pq.ParquetFile(file).read()
        if name not in self._data:
            raise InputError(f"the report has no table '{name}'. {suggestion(name, [*self._data, 'cells'])}")
        data = self._data[name]
        return pa.table({column: _array(column, [x[column] for x in data.lines]) for column in data.columns})

    def to_pandas(self, name: str = "gaps") -> Any:
        """As `to_arrow`, but a DataFrame."""
        return self.to_arrow(name).to_pandas()

    @property
    def figures(self) -> dict[str, str]:
        """The title of each figure, by the name that `figure` takes."""
        return {name: figure.title for name, figure in self._figures.items()}

    def figure(
        self,
        name: str,
        *,
        rows: chosen.Rows = None,
        width: float | Literal["column", "page"] | None = None,
        height: float | None = None,
    ) -> "matplotlib.figure.Figure":
        """One of the report's figures, drawn anew, to restyle and save. Sizes are in inches.

        `rows` is "all"; or the values that columns must have, as in `{"group": ["us", "indian"]}`; or a
        function that is given each line of the figure's table and says whether to draw it.
        """
        if name not in self._figures:
            known = f"Its figures are: {', '.join(self._figures) or 'none'}."
            raise InputError(f"the report has no figure '{name}'. {known}")
        return chosen.draw(self._figures[name].drawing, rows, width, height)

    def __repr__(self) -> str:
        return f"<Report in {printable(self.path)}: {self.headline}>"

    def _repr_html_(self) -> str:
        return self._html


def _array(column: str, values: list[Any]) -> pa.Array:
    if values and all(value is None for value in values):
        return pa.nulls(len(values), pa.string() if column in _OF_TEXT else pa.float64())
    if any(isinstance(value, str) for value in values):  # a judge's verdict is a number or a letter
        return pa.array([None if value is None else str(value) for value in values])
    return pa.array(values)
