"""The report's standard figures."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import counted, heading, in_points, in_sentence, level, row_name
from avgrid.models.base import grouped
from avgrid.report.parts import Figure
from avgrid.report.render.plots.chart import Chart, Panel, Point
from avgrid.report.sections.figure_rows import (
    INCOMPLETE,
    Rows,
    axis_of,
    cut,
    cut_whole,
    figure_of,
    higher_is_better,
    is_found,
    narrowed,
    signed,
)
from avgrid.report.sections.headlines import by_metric, gap_cell, intersections
from avgrid.study.attributes import JOIN
from avgrid.study.spec import NO_VIDEO
from avgrid.tasks.metrics import Metric

_MOST_ON_PAGE = 600  # significant pairs. Of more, it has the widest of each comparison of each row
_MOST_SQUARES = 240  # of a heat map, unless more panels have a significant gap
_LEAD_MARKS, _LEAD_MODELS = 12, 4  # what a phone's first screen holds
_DOUBTS = {
    "‡": "Most of this gap comes from a few cells or from one person.",
    "†": "Missing answers could account for this gap.",
    "°": "This gap is shown for these clips only.",
}


def _intervals(results: Results) -> str:
    return f"with {level(results.report.alpha)} intervals"


def _differences(axis: str, panels: list[Panel], rows: Rows, metric: Metric) -> Chart:
    note = "Higher scores are better." * higher_is_better(metric)
    chart = Chart("dots", axis, panels, rows.models, from_zero=True, beside="errors capped", note=note)
    return replace(chart, strong="significant*", weak="not significant", untested="(not tested)")


def _values(panels: list[Panel], rows: Rows, metric: Metric) -> Chart:
    """Those who are served worst come first."""
    return Chart(
        "dots", axis_of(metric), panels, rows.models, rising=higher_is_better(metric), signs=INCOMPLETE
    )


def gaps(results: Results) -> Iterator[Figure]:
    for suffix, lines in by_metric(results, results.report.pairs):
        widest = [x for x in results.main(results.report.gaps) if x["metric"] == lines[0]["metric"]]
        yield _gaps(results, f"gaps{suffix}", lines, widest, "pairs.csv")


def of_these_voices(results: Results, pairs: list[Line]) -> Iterator[Figure]:
    """Of the lines of these_voices.csv."""
    for suffix, lines in by_metric(results, pairs):
        alike = grouped(lines, lambda line: (results.place(line), line["compare"]))
        widest = [max(some, key=lambda line: line["gap"]) for some in alike]
        figure = _gaps(results, f"these_voices{suffix}", lines, widest, "these_voices.csv")
        yield narrowed(figure, "These voices only, across prompts: this says nothing of other speakers")


def _gaps(results: Results, name: str, lines: list[Line], widest: list[Line], table: str) -> Figure:
    """Each significant pair, or else a comparison's widest, beside the same pair of the other models."""
    rows, metric = Rows(results), results.metrics[lines[0]["metric"]]

    def pair(line: Line) -> tuple[object, ...]:
        return rows.heading(line), frozenset((line["highest"], line["lowest"]))

    def comparison(line: Line) -> tuple[object, ...]:
        return results.place(line), line["compare"]

    found = sorted((x for x in lines if is_found(results, x)), key=lambda x: -x["gap"])
    with_one, needed = set(map(comparison, found)), set(map(id, found))
    widest = [x for x in widest if comparison(x) not in with_one]
    leaders = {pair(x): x for x in reversed([*found, *widest])}
    points = [_gap(results, rows, x, leaders[key]) for x in lines if (key := pair(x)) in leaders]
    on_page = ""
    if len(found) > _MOST_ON_PAGE:
        kept = {pair(some[0]) for some in grouped(found, comparison)}
        if any(pair(line) not in kept for line in found):
            points = [point._replace(on_page=pair(point.line) in kept) for point in points]
            on_page = (
                f"{len(found):,} gaps are significant. This page shows the widest for each model, condition "
                f"and attribute, and plots/{name}.pdf shows them all."
            )
    panels, note = cut(rows.panels(points, rows.heading), lambda point: id(point.line) in needed, table)
    title = f"The significant gaps in {in_sentence(metric)}, or else the widest, {_intervals(results)}"
    chart = _differences(f"Gap in {in_points(metric)}", panels, rows, metric)
    return figure_of(name, title, replace(chart, signs=_DOUBTS), note, on_page)


def _gap(results: Results, rows: Rows, line: Line, leader: Line) -> Point:
    """Negative if this model has the two groups the other way round."""
    turned = line
    if line["highest"] != leader["highest"]:
        ends = {"gap": "gap", "low": "high", "high": "low", "gap_capped": "gap_capped"}
        turned = line | {new: None if line.get(old) is None else -line[old] for new, old in ends.items()}
    label, strong = f"{leader['highest']} − {leader['lowest']}", results.significant(line)
    point = rows.point(turned, label, rows.series(line), "gap", strong=strong)
    if "outcome" in line:  # as Table 2 marks it
        marks = gap_cell(results, line).text + "°" * (line["outcome"] == "gap_on_these_clips")
        point = signed(point, "".join(sign for sign in _DOUBTS if sign in marks), _DOUBTS)
    return point._replace(line=line, beside=turned.get("gap_capped"))


def groups(results: Results) -> Iterator[Figure]:
    rows = Rows(results)
    for suffix, lines in by_metric(results, results.report.groups):
        metric, points = results.metrics[lines[0]["metric"]], []
        for some in grouped(lines, lambda line: (rows.heading(line), line["group"])):
            least, most = (extreme(line["units"] for line in some) for extreme in (min, max))
            label = f"{some[0]['group']} (n\u00a0=\u00a0{f'{least:,}–' * (least < most)}{most:,})"
            points += [rows.point(line, label, rows.series(line)) for line in some]
        panels, note = cut(rows.panels(points, rows.heading), lambda p: rows.in_a_gap(p.line), "groups.csv")
        title = f"{heading(metric)} of each group, {_intervals(results)}"
        chart = replace(_values(panels, rows, metric), note=f"n is the number of {_noun(results)}.")
        yield figure_of(f"groups{suffix}", title, chart, note)


def _noun(results: Results) -> str:
    return " or ".join(dict.fromkeys(family.frame.layout.noun for family in results.families))


def lead(results: Results, line: Line, change: Line | None = None) -> Figure | None:
    """The first screen's figure: the groups of a gap's attribute, under its conditions, for each model.

    Given a line of widening.csv that changes the gap, it shows both of its conditions if they fit.
    """
    rows = Rows(results)
    same = [*(name for name in results.row_names if name not in ("stage", "model")), "compare", "metric"]

    def points_of(row: Line) -> list[Point]:
        lines = (x for x in results.report.groups if all(x[name] == row.get(name) for name in same))
        lines = (x for x in lines if x["value"] is not None and rows.judge(x) == rows.judge(row))
        return [rows.point(x, x["group"], rows.model(x)) for x in lines]

    if not (points := points_of(line)):
        return None
    with_gaps = {point.series for point in points if rows.in_a_gap(point.line)}
    models = sorted(
        dict.fromkeys(p.series for p in points), key=lambda x: (x != rows.model(line), x not in with_gaps)
    )
    drawn, pair = models[:_LEAD_MODELS], (line.get("highest"), line.get("lowest"))

    def rank(row: list[Point]) -> tuple[object, ...]:
        significant, tested = any(rows.in_a_gap(p.line) for p in row), any(p.tested for p in row)
        return row[0].step not in pair, not significant, not tested, -max(p.line["units"] for p in row)

    ranked = sorted(grouped(points, lambda point: point.step), key=rank)
    tested = [row for row in ranked if row[0].step in pair or any(point.tested for point in row)]
    # A long label takes as much room as a few marks.
    each = len(drawn) + max(len(row[0].step) for row in ranked) // 30
    most = max(2, _LEAD_MARKS // each)
    kept = {row[0].step for row in (tested if any(p.tested for p in points) else ranked)[:most]}
    axis = change["changed"] if change and 2 * (each * len(kept) + 1) <= _LEAD_MARKS else ""
    if change and axis:
        points = [p for name in (change["baseline"], change[axis]) for p in points_of(line | {axis: name})]
    points = [point._replace(shown=point.step in kept and point.series in drawn) for point in points]
    if not any(point.shown for point in points):
        return None
    parts = [
        f"{shown} of {counted(total, noun)}"
        for shown, total, noun in ((len(kept), len(ranked), "group"), (len(drawn), len(models), "model"))
        if shown < total
    ]
    note = f"This shows {' and '.join(parts)}." if parts else ""
    note += " Others have gaps too." * any(rows.in_a_gap(p.line) and not p.shown for p in points)
    metric = results.metrics[line["metric"]]
    where = ", ".join(filter(None, [line["compare"], rows.name(line, "model", axis)]))
    panels = rows.panels(points, lambda x: row_name(x, [axis] if axis else []))
    chart = replace(_values(panels, rows, metric), context=f"By {where}.")
    return figure_of("lead", f"{heading(metric)} by {where}, {_intervals(results)}", chart, note)


def heat_maps(results: Results) -> Iterator[Figure]:
    rows = Rows(results)
    for grid in intersections(results):
        turned = len(grid.columns) > len(grid.rows)  # a column is narrow, and has room for more rows
        down, across = (grid.columns, grid.rows) if turned else (grid.rows, grid.columns)
        panels = []
        for squares in grid.panels:
            places = ((a, b, squares.get((a, b) if turned else (b, a))) for a in down for b in across)
            points = [rows.point(x, a, b, strong=rows.in_a_gap(x)) for a, b, x in places if x]
            panels.append(Panel(rows.name(points[0].line), points, columns=across))
        panels = [x for some in grouped(panels, lambda x: rows.rest(x.points[0].line)) for x in some]
        most = max(1, min(12, _MOST_SQUARES // len(panels[0].points)))
        panels, note = cut_whole(panels, lambda point: point.strong, "groups.csv", most)
        axis = heading(grid.metric)
        sides = "Columns: {}. Rows: {}.".format(*grid.compare.partition(JOIN)[:: -2 if turned else 2])
        chart = Chart("heat", axis, panels, strong="* in a significant gap", note=sides, signs=INCOMPLETE)
        yield figure_of(f"heat_map{grid.suffix}", f"{axis} by {grid.compare}", chart, note)


def seeing(results: Results, baselines: Mapping[str, str]) -> Iterator[Figure]:
    changes = [
        line
        for line in results.report.contrasts
        if line["compare"] is None
        and line["video"] != NO_VIDEO
        and (line["changed"], line["baseline"])
        in (("video", NO_VIDEO), ("cascade", baselines.get(line["stage"])))
    ]
    rows = Rows(results)
    for suffix, lines in by_metric(results, changes):
        points = []
        for line in lines:
            label = rows.rest(line) or f"video {line['video']}"
            label += f" − {line['baseline']}" * (line["changed"] == "cascade")
            strong = results.significant(line)
            points.append(rows.point(line, label, rows.series(line), "difference", strong=strong))
        panels, note = cut(rows.panels(points, lambda _: ""), lambda point: point.strong, "contrasts.csv")
        metric = results.metrics[lines[0]["metric"]]
        axis = f"Change in {in_points(metric)} when the model sees the picture"
        title = f"{heading(metric)}: audio-visual less audio-only, paired, {_intervals(results)}"
        yield figure_of(f"audio_visual{suffix}", title, _differences(axis, panels, rows, metric), note)
