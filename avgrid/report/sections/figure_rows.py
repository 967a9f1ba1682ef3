"""Which rows a figure shows, in what order, and how it says what it leaves out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from avgrid.analysis.estimates.pairs import FOUND
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import BLANK, heading, number, row_name, span, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Figure
from avgrid.report.render.plots.chart import MOST_SERIES, Chart, Panel, Point, in_order
from avgrid.report.render.plots.drawing import Drawing
from avgrid.tasks.metrics import Metric
from avgrid.tasks.respond.metrics import is_of_verdicts
from avgrid.tasks.scoring import UNSCORED

_MOST_MARKS = 90  # of a figure, unless more are significant
INCOMPLETE = {"†": "Some cells failed or are pending."}


def figure_of(name: str, title: str, chart: Chart, left_out: str, left_off_page: str = "") -> Figure:
    return Figure(name, title, Drawing(name, title, chart, left_out, left_off_page))


def narrowed(figure: Figure, how: str) -> Figure:
    """With words on how its rows were chosen: in its title, and at the foot of its files."""
    drawing = replace(figure.drawing, chart=replace(figure.drawing.chart, context=f"{how}."))
    return replace(figure, title=f"{figure.title}. {how}", drawing=drawing)


def higher_is_better(metric: Metric) -> bool:
    return metric.has_direction and metric.higher_is_better


def axis_of(metric: Metric) -> str:
    return heading(metric) + "; higher is better" * higher_is_better(metric)


def signed(point: Point, signs: str, meanings: Mapping[str, str]) -> Point:
    """With signs after its number."""
    told = " ".join([f"{point.told}.", *(meanings[sign] for sign in signs)])
    return point._replace(text=point.text + signs, told=told, signs=signs) if signs else point


def is_found(results: Results, pair: Line) -> bool:
    return results.significant(pair) or pair.get("outcome") in FOUND


class Rows:
    """Names the report's rows: the model as a series, and the rest in a panel's heading."""

    def __init__(self, results: Results) -> None:
        self._results, overall = results, results.report.overall
        self.names = varying(overall, results.row_names)
        stages = {(line["stage"], line["model"]) for line in overall}
        if len(stages) == len({model for _, model in stages}):
            self.names = [name for name in self.names if name != "stage"]
        self.models = list(dict.fromkeys(map(self.model, overall)))
        self.side_by_side = len(self.models) <= MOST_SERIES
        self._found = {
            (results.place(pair), pair["compare"], pair[side])
            for pair in results.main(results.report.pairs)
            if is_found(results, pair)
            for side in ("highest", "lowest")
        }

    def model(self, line: Line) -> str:
        return str(line["model"])

    def judge(self, line: Line) -> str:
        """A stage that scores other models. It heads a panel, so a model looks the same under each."""
        if "stage" not in self.names or line["stage"] == line["model"]:
            return ""
        return f"{'judged by' if is_of_verdicts(line['metric']) else 'stage'} {line['stage']}"

    def name(self, line: Line, *but: str) -> str:
        """Its row, but for some columns."""
        names = [name for name in self.names if name not in ("stage", *but)]
        return ", ".join(filter(None, [row_name(line, names), self.judge(line)]))

    def series(self, line: Line) -> str:
        return self.model(line) if self.side_by_side else ""

    def rest(self, line: Line, *shown: str) -> str:
        """What neither its series nor the `shown` columns say of its row."""
        return self.name(line, *shown, *["model"] * self.side_by_side)

    def heading(self, line: Line) -> str:
        return ", ".join(filter(None, [f"By {line['compare']}", self.rest(line)]))

    def in_a_gap(self, line: Line) -> bool:
        """Whether a group is on either side of a significant gap."""
        return (self._results.place(line), line.get("compare"), line.get("group")) in self._found

    def point(
        self, line: Line, step: str, series: str, value: str = "value", *, strong: bool = False
    ) -> Point:
        results = self._results
        if value == "value":
            tested = "group" not in line or line["units"] >= results.analysis.min_units
        else:
            tested = line["p_value"] is not None
        tested = tested and line[value] is not None
        text = number(line[value]).replace("-", "−")
        told = f"{', '.join(filter(None, [series, step or BLANK]))}: {number(line[value])}"
        told += f" ({span(line)})" * (line["low"] is not None) + ", significant" * strong
        point = Point(
            line,
            step,
            series,
            line[value],
            line["low"],
            line["high"],
            text + "*" * strong if tested or line[value] is None else f"({text})",
            told + ", not tested" * (not tested),
            results.anchor(line),
            strong,
            tested,
        )
        incomplete = value == "value" and any(line.get(state) for state in UNSCORED)
        return signed(point, "†" * incomplete, INCOMPLETE)

    def panels(self, points: Iterable[Point], head: Callable[[Line], str]) -> list[Panel]:
        return [
            Panel(head(some[0].line), in_order(some, self.models))
            for some in grouped(points, lambda point: head(point.line))
        ]


def cut(panels: Sequence[Panel], needed: Callable[[Point], bool], table: str) -> tuple[list[Panel], str]:
    """Every row with a `needed` point stays, and its panel leads. Tested rows fill what room is left."""
    panels = sorted(panels, key=lambda panel: not any(map(needed, panel.points)))
    rows = [(n, row) for n, x in enumerate(panels) for row in grouped(x.points, lambda point: point.step)]

    def rank(both: tuple[int, list[Point]]) -> tuple[object, ...]:
        n, row = both
        size = max(point.line.get("units", 0) for point in row)
        return not any(map(needed, row)), not any(point.tested for point in row), n, -size

    kept, marks = set[tuple[int, str]](), 0
    for n, row in sorted(rows, key=rank):
        if marks + len(row) > _MOST_MARKS and kept and not any(map(needed, row)):
            break
        kept.add((n, row[0].step))
        marks += len(row)
    panels = [
        replace(panel, points=[point._replace(shown=(n, point.step) in kept) for point in panel.points])
        for n, panel in enumerate(panels)
    ]
    return panels, left_out(len(kept), len(rows), "rows", table)


def cut_whole(
    panels: Sequence[Panel], needed: Callable[[Point], bool], table: str, most: int
) -> tuple[list[Panel], str]:
    """As `cut`, but panel by panel. They keep their order."""
    ranked = sorted(range(len(panels)), key=lambda n: not any(map(needed, panels[n].points)))
    kept = {n for place, n in enumerate(ranked) if place < most or any(map(needed, panels[n].points))}
    panels = [
        panel if n in kept else replace(panel, points=[p._replace(shown=False) for p in panel.points])
        for n, panel in enumerate(panels)
    ]
    return panels, left_out(len(kept), len(panels), "panels", table)


def left_out(shown: int, total: int, what: str, table: str) -> str:
    if shown == total:
        return ""
    return f"This shows {shown:,} of {total:,} {what}, with every significant one. {table} has them all."
