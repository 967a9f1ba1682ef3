"""Figures of the conditions: curves along each sweep, and what the other conditions cost each group."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.results import Results
from avgrid.analysis.widening import Condition, sweeps_of
from avgrid.analysis.wording import BLANK, heading, in_points, level, listed, row_name, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Figure
from avgrid.report.render import svg
from avgrid.report.render.svg import Panel, Point, Steps
from avgrid.report.sections.headlines import by_metric
from avgrid.report.sections.widening import is_shown
from avgrid.study.sweeps import Sweep

_MOST_PANELS = 48
_MOST_TOGETHER = 4  # groups in one panel. Of more, each has its own
_MOST_GROUPS = 24
_MOST_NAMED = 4  # levels outside any sweep, in one panel
_SETTINGS = {"snr_db": "signal-to-noise ratio (dB)"}


class Curves:
    def __init__(self, results: Results, study: Mapping[str, Any], conditions: Sequence[Condition]) -> None:
        self._results, self._taken, self._capped = results, set[str](), list[str]()
        self._sweeps = list(sweeps_of(results, study))
        self._swept = {(sweep.axis, name) for sweep in self._sweeps for name in sweep.levels}
        self._clean = {(axis, row.row[axis]): base.row[axis] for axis, row, base in reversed(conditions)}
        self._changed = {
            (results.place(line), line["changed"], line["metric"], line["compare"], line[side])
            for line in filter(is_shown, results.report.widening)
            for side in ("group", "other_group")
        }

    def noise(self) -> Iterator[Figure]:
        """Over everyone: a panel for each sweep, and for the levels outside any."""
        results = self._results
        drawn = list(by_metric(results, results.report.overall))
        if any(map(_runs_away, results.main(results.report.overall))):
            drawn.append(("_capped", [x for x in results.report.overall if x["metric"] == "capped_wer"]))
        for suffix, lines in drawn:
            own = [name for name in varying(lines, results.row_names) if name in ("stage", "model", "video")]
            each = [self._steps(sweep, lines) for sweep in self._sweeps if sweep.axis == "noise"]
            levels = [("noise", name) for name in dict.fromkeys(line["noise"] for line in lines)]
            others = [level for level in levels if level in self._clean and level not in self._swept]
            for start in range(0, len(others), _MOST_NAMED):
                names = [self._clean[others[start]], *(name for _, name in others[start:][:_MOST_NAMED])]
                each.append(Steps("Noise", {name: name or BLANK for name in names}, apart=names))
            panels = []
            for steps in each:
                for name, some in self._by_rest(
                    [x for x in lines if x["noise"] in steps.labels], "noise", *own
                ):
                    series = {
                        row_name(points[0], own): [self._point(line, "noise") for line in points]
                        for points in grouped(some, lambda line, own=own: row_name(line, own))  # type: ignore[misc]
                    }
                    panels.append(Panel(name, steps, series))
            if panels:
                axis = heading(results.metrics[lines[0]["metric"]])
                title = f"{axis} under each level of noise, with {level(results.report.alpha)} intervals"
                title += _first_of(panels)
                self._capped += ["noise_capped"] * (suffix == "_capped")
                yield Figure(f"noise{suffix}", title, svg.curves(title, axis, panels[:_MOST_PANELS]))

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
        panels, across, remark = self._panels(lines, sweep.axis, steps)
        if panels:
            axis, compare = heading(self._results.metrics[lines[0]["metric"]]), lines[0]["compare"]
            title = f"{axis} by {compare}, along the sweep '{sweep.name}'{remark}"
            drawn = svg.curves(title, axis, panels, self._key(panels), across)
            name = self._name("sweep", sweep.name, compare, suffix)
            self._capped += [name] * (suffix == "_capped")
            yield Figure(name, title, drawn)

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
                baselines = list(dict.fromkeys(line["baseline"] or BLANK for line in pairs))
                labels = {
                    x[axis]: (x[axis] or BLANK) + f" − {x['baseline']}" * (len(baselines) > 1) for x in pairs
                }
                panels, across, remark = self._panels(self._of_each_group(pairs), axis, Steps("", labels))
                against = f" against {baselines[0]}" * (len(baselines) == 1)
                title = f"What each {axis} condition costs{against}, by {compare}{remark}"
                scale = f"Cost in {in_points(metric)}"
                if panels:
                    name = self._name("costs", axis, compare, suffix)
                    yield Figure(name, title, svg.dots(title, scale, panels, self._key(panels), across))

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
        return [found[key] for x in groups if (key := (self._results.place(x), x["group"])) in found]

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

    def _by_rest(self, lines: list[Line], *shown: str) -> list[tuple[str, list[Line]]]:
        """Lines that differ only in what a panel shows, with a name for the rest of their row."""
        names = varying(self._results.report.overall, self._results.row_names)
        rest = [name for name in names if name not in shown]
        return [(row_name(some[0], rest), some) for some in grouped(lines, lambda x: row_name(x, rest))]

    def _point(self, line: Line, axis: str) -> Point:
        results = self._results
        about = results.place(line), axis, line["metric"], line.get("compare"), line.get("group")
        changed = about in self._changed
        return Point(line[axis], line["value"], line["low"], line["high"], results.anchor(line), changed)

    def _panels(self, lines: list[Line], axis: str, steps: Steps) -> tuple[list[Panel], int, str]:
        """With how many stand side by side, and the title's end, which says what is left out."""
        lines = [line for line in lines if line["value"] is not None]
        rows = [row for row in self._by_rest(lines, axis) if {x[axis] for x in row[1]} - {*steps.apart}]
        sizes = {x[0]["group"]: max(y["units"] for y in x) for x in grouped(lines, lambda x: x["group"])}
        kept, remark = list(sizes), f", with {level(self._results.report.alpha)} intervals"
        if len(kept) > _MOST_TOGETHER:
            most = min(_MOST_GROUPS, max(_MOST_TOGETHER, _MOST_PANELS // max(1, len(rows))))
            enough = [name for name in sizes if sizes[name] >= self._results.analysis.min_units] or kept
            kept = sorted(enough, key=lambda name: -sizes[name])[:most]
            remark += f". The {len(kept)} largest of {len(sizes)} groups" * (len(kept) < len(sizes))
        panels, owners = [], list[int]()
        for name, some in rows:
            series = {
                own[0]["group"]: [self._point(line, axis) for line in own]
                for own in grouped((x for x in some if x["group"] in kept), lambda x: x["group"])
            }
            whole = Panel(name, steps, series)
            if len(kept) <= _MOST_TOGETHER:
                panels += [whole] if series else []
                continue
            owners += map([*sizes].index, series)
            panels += (
                replace(whole, heading=f"{group} ({name})", series={"": own}, behind=[*series.values()])
                for group, own in series.items()
            )
        across = {2: 2, 4: 4}.get(len(rows), 3)
        if len(kept) > _MOST_TOGETHER and len(rows) == 1:
            across = 4
        elif len(kept) > _MOST_TOGETHER and len(rows) == across:  # a line of panels for each group
            panels = [
                panel for _, panel in sorted(zip(owners, panels, strict=True), key=lambda both: both[0])
            ]
        return panels[:_MOST_PANELS], across, remark + _first_of(panels)

    def _key(self, panels: Sequence[Panel]) -> str:
        changed = any(p.strong for panel in panels for points in panel.series.values() for p in points)
        parts = ["Grey: the other groups."] * bool(panels[0].behind)
        parts += [f"* A gap changes here: adjusted p ≤ {self._results.report.alpha:g}."] * changed
        return "  ".join(parts)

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


def _first_of(panels: Sequence[Panel]) -> str:
    return f" (the first {_MOST_PANELS} of {len(panels):,} panels)" * (len(panels) > _MOST_PANELS)
