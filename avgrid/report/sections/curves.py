"""Figures of the conditions: curves along each sweep, and what the other conditions cost each group."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.results import Results
from avgrid.analysis.widening import Condition, sweeps_of
from avgrid.analysis.wording import BLANK, heading, in_points, level, listed
from avgrid.models.base import grouped
from avgrid.report.parts import Figure
from avgrid.report.render.plots.chart import MOST_SERIES, Chart, Panel, Point, Steps
from avgrid.report.sections.figure_rows import Rows, axis_of, cut, cut_whole, figure_of
from avgrid.report.sections.headlines import by_metric
from avgrid.report.sections.widening import is_shown
from avgrid.study.attributes import JOIN
from avgrid.study.sweeps import Sweep
from avgrid.tasks.metrics import Metric

_MOST_PANELS = 8  # unless more have a significant gap, or one that changes
_TOGETHER = 4  # groups in one panel, where there are too many for one
_MOST_NAMED = 4  # levels outside any sweep, in one panel
_SETTINGS = {"snr_db": "signal-to-noise ratio (dB)"}
_CHANGES = "* a gap changes here"


class Curves:
    def __init__(self, results: Results, study: Mapping[str, Any], conditions: Sequence[Condition]) -> None:
        self._results, self._taken, self._capped = results, set[str](), list[str]()
        self._rows, self._intervals = Rows(results), f"with {level(results.report.alpha)} intervals"
        self._sweeps = list(sweeps_of(results, study))
        self._swept = {(sweep.axis, name) for sweep in self._sweeps for name in sweep.levels}
        self._clean = {(axis, row.row[axis]): base.row[axis] for axis, row, base in reversed(conditions)}
        self._changed = {
            (results.place(line), line["changed"], line["metric"], line["compare"], line[side])
            for line in filter(is_shown, results.report.widening)
            for side in ("group", "other_group")
        }

    def noise(self) -> Iterator[Figure]:
        """For each sweep, and for the levels outside any: the models over everyone, and then each group."""
        results, rows = self._results, self._rows
        drawn = list(by_metric(results, results.report.overall))
        if any(map(_runs_away, results.main(results.report.overall))):
            drawn.append(("_capped", [x for x in results.report.overall if x["metric"] == "capped_wer"]))
        for suffix, lines in drawn:
            each = [self._steps(sweep, lines) for sweep in self._sweeps if sweep.axis == "noise"]
            levels = [("noise", name) for name in dict.fromkeys(line["noise"] for line in lines)]
            others = [level for level in levels if level in self._clean and level not in self._swept]
            for start in range(0, len(others), _MOST_NAMED):
                names = [self._clean[others[start]], *(name for _, name in others[start:][:_MOST_NAMED])]
                each.append(Steps("Noise", {name: name or BLANK for name in names}))
            places, metric = set(map(results.place, lines)), lines[0]["metric"]
            groups = [
                x for x in results.report.groups if x["metric"] == metric and results.place(x) in places
            ]
            groups = [line for line in groups if JOIN not in line["compare"]] or groups
            panels = []
            for steps in each:
                along = (x for x in lines if x["noise"] in steps.labels and x["value"] is not None)
                for some in grouped(along, lambda line: rows.rest(line, "noise")):
                    name = ", ".join(filter(None, ["Everyone", rows.rest(some[0], "noise")]))
                    if len(rows.models) > 1 or not groups:
                        panels.append(
                            Panel(name, [self._point(x, "noise", rows.series(x)) for x in some], steps)
                        )
                for some in grouped(
                    (x for x in groups if x["noise"] in steps.labels), lambda x: x["compare"]
                ):
                    panels += self._panels(some, "noise", steps)
            if panels:
                scale = results.metrics[metric]
                self._capped += ["noise_capped"] * (suffix == "_capped")
                yield self._curves(
                    f"noise{suffix}", f"{heading(scale)} under each level of noise", scale, panels
                )

    def of_groups(self) -> Iterator[Figure]:
        """Where runaway answers bend the curves, they are drawn again with each cell's errors capped."""
        results = self._results
        capped = [line for line in results.report.groups if line["metric"] == "capped_wer"]
        for suffix, of_metric in by_metric(results, results.report.groups):
            for sweep in self._sweeps:
                steps = self._steps(sweep, of_metric)
                along = (line for line in of_metric if line[sweep.axis] in steps.labels)
                for lines in grouped(along, lambda line: line["compare"]):
                    yield from self._along(sweep, steps, lines, suffix)
                    if any(map(_runs_away, lines)):
                        same = {(results.place(line), line["compare"]) for line in lines}
                        again = [x for x in capped if (results.place(x), x["compare"]) in same]
                        yield from self._along(sweep, steps, again, "_capped")

    def _along(self, sweep: Sweep, steps: Steps, lines: list[Line], suffix: str) -> Iterator[Figure]:
        if panels := self._panels(lines, sweep.axis, steps):
            metric, compare = self._results.metrics[lines[0]["metric"]], lines[0]["compare"]
            name = self._name("sweep", sweep.name, compare, suffix)
            self._capped += [name] * (suffix == "_capped")
            title = f"{heading(metric)} by {compare}, along the sweep '{sweep.name}'"
            yield self._curves(name, title, metric, panels)

    def _curves(self, name: str, title: str, metric: Metric, panels: list[Panel]) -> Figure:
        first = panels[0].points[0]

        def needed(point: Point) -> bool:
            of_everyone = point is first and "group" not in point.line
            return of_everyone or point.strong or self._rows.in_a_gap(point.line)

        panels, note = cut_whole(panels, needed, "groups.csv", _MOST_PANELS)
        note = note.replace("every significant one", "every one in which a gap is significant or changes")
        chart = Chart("curves", axis_of(metric), panels, self._rows.models, strong=_CHANGES)
        return figure_of(name, f"{title}, {self._intervals}", chart, note)

    def advice(self) -> list[str]:
        """A finding that leads to the capped curves, once the figures are drawn."""
        if not self._capped:
            return []
        plots = listed((f"plots/{name}.svg" for name in self._capped), 3)
        return [
            "Runaway answers bend the curves of the word error rate, and can hide gaps and their changes. "
            f"See the curves with each cell's errors capped: {plots}. To test that way, run the study again "
            "with `primary_metric: capped_wer` under `analysis`, which calls no model, or give `analyze` "
            "`--primary-metric capped_wer`."
        ]

    def costs(self) -> Iterator[Figure]:
        results = self._results
        outside = [x for x in results.report.widening if (x["changed"], x[x["changed"]]) not in self._swept]
        for suffix, of_metric in by_metric(results, outside):
            metric = results.metrics[of_metric[0]["metric"]]
            for pairs in grouped(of_metric, lambda line: (line["changed"], line["compare"])):
                axis, compare = pairs[0]["changed"], pairs[0]["compare"]
                yield from self._costs(pairs, self._name("costs", axis, compare, suffix), in_points(metric))

    def _costs(self, pairs: list[Line], name: str, scale: str) -> Iterator[Figure]:
        rows, axis = self._rows, pairs[0]["changed"]

        def condition(line: Line) -> str:
            against = f"{line[axis] or BLANK} against {line['baseline'] or BLANK}"
            return ", ".join(filter(None, [against, rows.rest(line, axis)]))

        lines = [line for line in self._of_each_group(pairs) if line["value"] is not None]
        if points := [
            rows.point(x, x["group"], rows.series(x), strong=self._changes(x, axis)) for x in lines
        ]:
            panels, note = cut(rows.panels(points, condition), lambda point: point.strong, "widening.csv")
            chart = Chart("dots", f"Cost in {scale}", panels, rows.models, from_zero=True, strong=_CHANGES)
            title = (
                f"What each {axis} condition costs in {scale}, by {pairs[0]['compare']}, {self._intervals}"
            )
            yield figure_of(name, title, chart, note)

    def _of_each_group(self, pairs: list[Line]) -> list[Line]:
        """The costs in lines of widening.csv, as lines of groups.csv have their values."""
        found: dict[tuple[tuple[str, ...], str], Line] = {}
        for line in sorted(pairs, key=lambda line: -line["units"]):
            for side in ("", "other_"):
                if (key := (self._results.place(line), line[f"{side}group"])) not in found:
                    ends = {end: line[f"{side}cost_{end}"] for end in ("low", "high")}
                    found[key] = line | ends | {"group": line[f"{side}group"], "value": line[f"{side}cost"]}
        compare = pairs[0]["compare"]
        groups = (x for x in self._results.main(self._results.report.groups) if x["compare"] == compare)
        keyed = (((self._results.place(line), line["group"]), line["units"]) for line in groups)
        return [found[key] | {"units": units} for key, units in keyed if key in found]

    def _steps(self, sweep: Sweep, lines: list[Line]) -> Steps:
        """In rising order, with the clean level at the end whose scores are nearer its own."""
        ordered = sorted(sweep.levels, key=sweep.levels.__getitem__)
        labels = {name: f"{sweep.levels[name]:g}" for name in ordered}
        setting = _SETTINGS.get(sweep.setting, sweep.setting)
        title = ": ".join(filter(None, [sweep.name * (sweep.name != sweep.setting), setting]))
        clean = self._clean.get((sweep.axis, ordered[0]), ordered[0])
        if clean in labels:
            return Steps(title, labels)

        def mean(name: str) -> float:
            values = [x["value"] for x in lines if x[sweep.axis] == name and x["value"] is not None]
            return float(sum(values) / max(1, len(values)))

        first, last = (abs(mean(name) - mean(clean)) for name in (ordered[0], ordered[-1]))
        apart = {clean: clean or BLANK}
        return Steps(title, labels | apart if last <= first else apart | labels, [clean])

    def _changes(self, line: Line, axis: str) -> bool:
        about = self._results.place(line), axis, line["metric"], line.get("compare"), line.get("group")
        return about in self._changed

    def _point(self, line: Line, axis: str, series: str) -> Point:
        return self._rows.point(line, line[axis], series, strong=self._changes(line, axis))

    def _panels(self, lines: list[Line], axis: str, steps: Steps) -> list[Panel]:
        """A line for each group of one attribute, and the models' panels side by side."""
        rows, compare = self._rows, lines[0]["compare"]
        points = [self._point(line, axis, line["group"]) for line in lines if line["value"] is not None]
        every = grouped(points, lambda point: point.series)
        parts = [[own[0].series for own in every]]
        if len(every) > MOST_SERIES:  # the untested come last, so they are the first to be cut
            every.sort(
                key=lambda own: (
                    not any(p.strong for p in own),
                    not any(rows.in_a_gap(p.line) for p in own),
                    -max(p.line["units"] for p in own),
                )
            )
            parts = [
                [own[0].series for own in every[n:][:_TOGETHER]] for n in range(0, len(every), _TOGETHER)
            ]
        of_rows = [
            some
            for alike in grouped(points, lambda point: rows.rest(point.line, axis))
            for some in grouped(alike, lambda point: rows.model(point.line))
            if len({point.step for point in some}) > 1
        ]
        panels = []
        for part in parts:
            for some in of_rows:
                if own := [point for name in part for point in some if point.series == name]:
                    behind = [point for point in some if point.series not in part and point.tested]
                    panels.append(Panel(f"By {compare}, {rows.name(own[0].line, axis)}", own, steps, behind))
        return panels

    def _name(self, *parts: str) -> str:
        """For a file, so nothing of a user's names but letters and digits."""
        name = stem = "_".join(
            filter(None, (re.sub("[^a-z0-9]+", "_", x.lower())[:40].strip("_") for x in parts))
        )
        for count in range(2, len(self._taken) + 2):
            name = f"{stem}_{count}" if name in self._taken else name
        self._taken.add(name)
        return name


def _runs_away(line: Line) -> bool:
    return line["metric"] == "wer" and bool(notes_of(line, "runaways"))
