"""The report's standard figures."""

from collections.abc import Iterator, Mapping

from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import heading, in_points, level, number, row_name, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Figure
from avgrid.report.render import svg
from avgrid.report.render.svg import Point
from avgrid.report.sections.headlines import by_metric, intersections, leading_pairs
from avgrid.study.spec import NO_VIDEO

_MOST_LINES = 240  # of a forest plot; the tables have the rest
_MOST_PANELS = 48
_MOST_SQUARES = 200  # of a panel


def _forest(
    results: Results, name: str, title: str, axis: str, points: list[tuple[Line, Point]], key: list[str]
) -> Figure:
    names = varying(results.report.overall, results.row_names)
    if len(points) > _MOST_LINES:
        title += f" (the first {_MOST_LINES} of {len(points):,})"
    blocks = [
        (row_name(some[0][0], names), [point for _, point in some])
        for some in grouped(points[:_MOST_LINES], lambda both: results.place(both[0]))
    ]
    return Figure(name, title, svg.forest(title, axis, blocks, key))


def _point(results: Results, line: Line, label: str, value: str) -> tuple[Line, Point]:
    strong = "p_adjusted" in line and results.significant(line)
    return line, Point(
        label, line[value], line["low"], line["high"], results.anchor(line), strong, line.get("gap_capped")
    )


def _key(results: Results) -> list[str]:
    return ["not significant", f"significant: adjusted p ≤ {results.report.alpha:g}"]


def gaps(results: Results) -> Iterator[Figure]:
    for suffix, lines in by_metric(results, leading_pairs(results)):
        metric = results.metrics[lines[0]["metric"]]
        points = [_point(results, x, f"{x['compare']}: {x['highest']} − {x['lowest']}", "gap") for x in lines]
        key = _key(results)
        if metric.can_run_away:
            key.append("with errors capped at the reference's length, if different")
        title = f"The largest gaps, each with its {level(results.report.alpha)} interval"
        yield _forest(
            results,
            f"gaps{suffix}",
            title,
            f"Gap in {in_points(metric)}",
            points,
            key,
        )


def groups(results: Results) -> Iterator[Figure]:
    """Faces have the heat map, since their groups' values would lie too close to tell apart here."""
    of_people = {
        c.name for f in results.families if not f.frame.layout.crossed for c in f.frame.layout.comparisons
    }
    for suffix, lines in by_metric(results, [x for x in results.report.groups if x["compare"] in of_people]):
        metric = results.metrics[lines[0]["metric"]]
        points = [_point(results, x, f"{x['compare']}: {x['group']} ({x['units']})", "value") for x in lines]
        title = f"Each group, with its number of units and its {level(results.report.alpha)} interval"
        yield _forest(results, f"groups{suffix}", title, heading(metric), points, [])


def heat_maps(results: Results) -> Iterator[Figure]:
    names, least = varying(results.report.overall, results.row_names), results.analysis.min_units
    for grid in intersections(results):
        if len(grid.columns) * len(grid.rows) > _MOST_SQUARES:
            continue
        panels = []
        for squares in grid.panels[:_MOST_PANELS]:
            points = {
                place: Point(
                    f"({number(line['value'])})" if line["units"] < least else number(line["value"]),
                    None if line["units"] < least else line["value"],
                    anchor=results.anchor(line),
                )
                for place, line in squares.items()
            }
            panels.append((row_name(next(iter(squares.values())), names), points))
        title = f"{heading(grid.metric)} by {grid.compare}. Groups too small to test are in brackets"
        yield Figure(f"heat_map{grid.suffix}", title, svg.heat_maps(title, grid.columns, grid.rows, panels))


def seeing(results: Results, baselines: Mapping[str, str]) -> Iterator[Figure]:
    changes = [
        line
        for line in results.report.contrasts
        if line["compare"] is None
        and line["video"] != NO_VIDEO
        and (line["changed"], line["baseline"])
        in (("video", NO_VIDEO), ("cascade", baselines.get(line["stage"])))
    ]
    names = varying(results.report.overall, results.row_names)
    for suffix, lines in by_metric(results, changes[:_MOST_LINES]):
        metric = results.metrics[lines[0]["metric"]]
        points = []
        for line in lines:
            label = row_name(line, names)
            if line["changed"] == "cascade":
                label += f" − {line['baseline']}"
            points.append(_point(results, line, label, "difference")[1])
        title = f"Audio-visual less audio-only, paired, with its {level(results.report.alpha)} interval"
        axis = f"Change in {in_points(metric)} when the model sees the picture"
        yield Figure(f"audio_visual{suffix}", title, svg.forest(title, axis, [("", points)], _key(results)))


def lead(results: Results, line: Line) -> Figure | None:
    """The first screen's figure: the groups of a gap's attribute, under its conditions, for each model."""
    same = [name for name in results.row_names if name not in ("stage", "model")] + ["compare", "metric"]
    lines = [x for x in results.report.groups if all(x[name] == line.get(name) for name in same)]
    if not any(x["value"] is not None for x in lines):
        return None
    axis = heading(results.metrics[line["metric"]])
    points = [_point(results, x, x["group"], "value") for x in lines]
    title = f"{axis} by {line['compare']}, with {level(results.report.alpha)} intervals"
    return _forest(results, "lead", title, axis, points, [])
