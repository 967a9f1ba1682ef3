"""The report's standard figures."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import counted, heading, in_points, level, row_name
from avgrid.models.base import grouped
from avgrid.report.parts import Figure
from avgrid.report.render.plots.chart import Chart, Panel, Point
from avgrid.report.sections.figure_rows import Rows, cut, cut_whole, figure_of, is_found
from avgrid.report.sections.headlines import by_metric, intersections
from avgrid.study.spec import NO_VIDEO

_MOST_SIGNIFICANT = 600  # pairs. Of more, each comparison of each row keeps its widest
_MOST_SQUARES = 240  # of a heat map, unless more panels have a significant gap
_LEAD_MARKS, _LEAD_MODELS = 12, 4  # what a phone's first screen holds


def _intervals(results: Results) -> str:
    return f"with {level(results.report.alpha)} intervals"


def _differences(axis: str, panels: list[Panel], rows: Rows) -> Chart:
    chart = Chart("dots", axis, panels, rows.models, from_zero=True, beside="errors capped")
    return replace(chart, strong="significant*", weak="not significant", untested="(not tested)")


def gaps(results: Results) -> Iterator[Figure]:
    """Each significant pair, or else a comparison's widest, beside the same pair of the other models."""
    rows = Rows(results)

    def pair(line: Line) -> tuple[object, ...]:
        return rows.heading(line), frozenset((line["highest"], line["lowest"]))

    def comparison(line: Line) -> tuple[object, ...]:
        return results.place(line), line["compare"]

    for suffix, lines in by_metric(results, results.report.pairs):
        metric = results.metrics[lines[0]["metric"]]
        found = sorted((x for x in lines if is_found(results, x)), key=lambda x: -x["gap"])
        with_one = set(map(comparison, found))
        widest = [
            x for x in results.report.gaps if x["metric"] == metric.name and comparison(x) not in with_one
        ]
        leaders = {pair(x): x for x in reversed([*found, *results.main(widest)])}
        points = [_gap(results, rows, x, leaders[key]) for x in lines if (key := pair(x)) in leaders]
        drawn = found if len(found) <= _MOST_SIGNIFICANT else [x[0] for x in grouped(found, comparison)]
        needed = {id(x) for x in drawn}
        panels = rows.panels(points, rows.heading)
        panels, note = cut(panels, lambda point, needed=needed: id(point.line) in needed, "pairs.csv")  # type: ignore[misc]
        if note and len(drawn) < len(found):
            note = (
                f"{len(found):,} gaps are significant, so this shows the widest one for each model, "
                "condition and attribute. pairs.csv has them all."
            )
        title = f"The significant gaps, or else the widest, {_intervals(results)}"
        chart = _differences(f"Gap in {in_points(metric)}", panels, rows)
        if any(x["outcome"] == "gap_on_these_clips" for x in found):
            chart = replace(chart, note="° This gap is shown for these clips only.")
        yield figure_of(f"gaps{suffix}", title, chart, note)


def _gap(results: Results, rows: Rows, line: Line, leader: Line) -> Point:
    """Negative if this model has the two groups the other way round."""
    turned = line
    if line["highest"] != leader["highest"]:
        ends = {"gap": "gap", "low": "high", "high": "low", "gap_capped": "gap_capped"}
        turned = line | {new: None if line[old] is None else -line[old] for new, old in ends.items()}
    label, strong = f"{leader['highest']} − {leader['lowest']}", results.significant(line)
    point = rows.point(turned, label, rows.series(line), "gap", strong=strong)
    if line["outcome"] == "gap_on_these_clips":
        point = point._replace(text=f"{point.text}°", told=f"{point.told}, on these clips only")
    return point._replace(line=line, beside=turned["gap_capped"])


def groups(results: Results) -> Iterator[Figure]:
    rows = Rows(results)
    for suffix, lines in by_metric(results, results.report.groups):
        axis, points = heading(results.metrics[lines[0]["metric"]]), []
        for some in grouped(lines, lambda line: (rows.heading(line), line["group"])):
            least, most = (extreme(line["units"] for line in some) for extreme in (min, max))
            label = f"{some[0]['group']} (n\u00a0=\u00a0{f'{least:,}–' * (least < most)}{most:,})"
            points += [rows.point(line, label, rows.series(line)) for line in some]
        panels, note = cut(rows.panels(points, rows.heading), lambda p: rows.in_a_gap(p.line), "groups.csv")
        title = f"{axis} of each group, {_intervals(results)}"
        chart = Chart("dots", axis, panels, rows.models, note=f"n is the number of {_noun(results)}.")
        yield figure_of(f"groups{suffix}", title, chart, note)


def _noun(results: Results) -> str:
    return " or ".join(dict.fromkeys(family.frame.layout.noun for family in results.families))


def lead(results: Results, line: Line) -> Figure | None:
    """The first screen's figure: the groups of a gap's attribute, under its conditions, for each model."""
    rows = Rows(results)
    same = [*(name for name in results.row_names if name not in ("stage", "model")), "compare", "metric"]
    lines = [x for x in results.report.groups if all(x[name] == line.get(name) for name in same)]
    points = [rows.point(x, x["group"], rows.model(x)) for x in lines if x["value"] is not None]
    if not points:
        return None
    models = sorted(dict.fromkeys(p.series for p in points), key=lambda name: name != rows.model(line))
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
    points = [point._replace(shown=point.step in kept and point.series in drawn) for point in points]
    if not any(point.shown for point in points):
        return None
    parts = [
        f"{shown} of {counted(total, noun)}"
        for shown, total, noun in ((len(kept), len(ranked), "group"), (len(drawn), len(models), "model"))
        if shown < total
    ]
    note = f"This shows {' and '.join(parts)}." if parts else ""
    axis = heading(results.metrics[line["metric"]])
    where = row_name(line, [name for name in rows.names if name not in rows.own])
    title = ", ".join(filter(None, [f"{axis} by {line['compare']}", where, _intervals(results)]))
    return figure_of("lead", title, Chart("dots", axis, rows.panels(points, lambda _: ""), rows.models), note)


def heat_maps(results: Results) -> Iterator[Figure]:
    rows = Rows(results)
    for grid in intersections(results):
        turned = len(grid.columns) > len(grid.rows)  # a column is narrow, and has room for more rows
        down, across = (grid.columns, grid.rows) if turned else (grid.rows, grid.columns)
        panels = []
        for squares in grid.panels:
            places = ((a, b, squares.get((a, b) if turned else (b, a))) for a in down for b in across)
            points = [rows.point(x, a, b, strong=rows.in_a_gap(x)) for a, b, x in places if x]
            panels.append(Panel(row_name(points[0].line, rows.names), points, columns=across))
        panels = [x for some in grouped(panels, lambda x: rows.rest(x.points[0].line)) for x in some]
        most = max(1, min(12, _MOST_SQUARES // len(panels[0].points)))
        panels, note = cut_whole(panels, lambda point: point.strong, "groups.csv", most)
        axis = heading(grid.metric)
        chart = Chart("heat", axis, panels, strong="* in a significant gap")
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
        axis = f"Change in {in_points(results.metrics[lines[0]['metric']])} when the model sees the picture"
        title = f"Audio-visual less audio-only, paired, {_intervals(results)}"
        yield figure_of(f"audio_visual{suffix}", title, _differences(axis, panels, rows), note)
