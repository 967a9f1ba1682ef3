"""The main tables of a report, from scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from avgrid import files
from avgrid.analysis import controls, layout
from avgrid.analysis.attributes import Labels
from avgrid.analysis.controls import Control
from avgrid.analysis.estimates import bounds, controlled, missing, pairs
from avgrid.analysis.estimates.family import Family, missing_notes, shown, value_lines
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.estimates.overall import Everyone
from avgrid.analysis.estimates.robustness import runaway_notes
from avgrid.analysis.lines import PAIR, Line, Note, Notes
from avgrid.analysis.scores import PROMPT, STATES, Scores, row_names
from avgrid.analysis.search import whole as whole_search
from avgrid.analysis.wording import decimals_for, first_few
from avgrid.models.base import grouped
from avgrid.stats import intervals
from avgrid.stats.shuffles import draws_for
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import full_name
from avgrid.study.spec import NO_VIDEO
from avgrid.tasks.metrics import Metric

# Each table's columns, after those that name its row.
_VALUE = (
    *("metric", "units", "cells", "value", "low", "high", "note", *STATES, "paper_low", "paper_high"),
    *("effective_units", "missing", "at_least", "at_most", "corrected_low", "corrected_high"),
)
COLUMNS = {
    "overall": _VALUE,
    "groups": ("compare", "group", *_VALUE, "units_listed"),
    "pairs": PAIR,
    "gaps": PAIR,
}


@dataclass(frozen=True, kw_only=True)
class Report:
    """The lines of the CSV tables of the same names, as dictionaries. A blank is None."""

    overall: list[Line]
    groups: list[Line]
    pairs: list[Line]
    gaps: list[Line]
    alpha: float
    families: int  # that Bonferroni's correction spans
    draws: int
    contrasts: list[Line] = field(default_factory=list)
    widening: list[Line] = field(default_factory=list)
    balance: list[Line] = field(default_factory=list)
    subgroups: list[Line] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Subject(NamedTuple):
    """The cells that one number is about."""

    place: tuple[str, ...]
    compare: str | None
    group: str | None
    metric: str
    status: str | None

    @property
    def anchor(self) -> str:
        return files.digest(self)[:12]


@dataclass(frozen=True, kw_only=True)
class Results:
    """A report with what it was computed from."""

    report: Report
    analysis: Analysis
    labels: Labels
    rows: list[Scores]  # split by `within`
    families: list[Family]  # of the primary metrics
    controls: Sequence[Control] = ()
    metrics: dict[str, Metric]
    primary: dict[tuple[str, str], str]  # the metric of each stage and field
    search: whole_search.Search | None = None

    @property
    def row_names(self) -> list[str]:
        return row_names(self.report.overall, self.analysis.within)

    @property
    def decimals(self) -> int:
        """Two, unless a primary metric is on a scale so small that they would hide its gaps."""
        sizes: dict[str, float] = {}
        for line in self.main([*self.report.overall, *self.report.groups]):
            if line["value"] and not self.metrics[line["metric"]].percent:
                sizes[line["metric"]] = max(abs(line["value"]), sizes.get(line["metric"], 0))
        return decimals_for(sizes.values())

    def row_columns(self, taken: Sequence[str]) -> dict[str, str]:
        """Each of `row_names` as a column. A `within` attribute that is `taken` gets its full name."""
        known = self.labels.attributes
        return {name: full_name(name, known) if name in taken else name for name in self.row_names}

    def place(self, line: Line) -> tuple[str, ...]:
        """The row of a line."""
        return tuple(line[name] for name in self.row_names)

    def subjects(self, line: Line) -> list[Subject]:
        """Both groups of a pair, both rows of a paired difference, or else the line's one group or row."""
        groups = [line["highest"], line["lowest"]] if "highest" in line else [line.get("group")]
        places = [self.place(line), self._baseline(line)] if "changed" in line else [self.place(line)]
        return [
            Subject(place, line.get("compare"), group, line["metric"], line.get("status"))
            for group in groups
            for place in places
        ]

    def _baseline(self, line: Line) -> tuple[str, ...]:
        """The row that a line of contrasts.csv or widening.csv is set against."""
        changed, name = line["changed"], line["baseline"]
        if changed not in ("model", "cascade"):
            return self.place(line | {changed: name})
        base = line | {"model": name}
        if changed == "cascade":
            base |= {"stage": name, "video": NO_VIDEO}
        elif line["stage"] == line["model"]:  # and is not a judge, who scores both
            base |= {"stage": name}
        # A model that gets no wording is the baseline of every wording.
        return self.place(base if self.place(base) in self._places else base | {PROMPT: ""})

    @cached_property
    def _places(self) -> set[tuple[str, ...]]:
        return {self.place(row.row) for row in self.rows}

    def anchor(self, line: Line) -> str:
        """As an element's `data-show`, this opens the line's answers on the page."""
        return " ".join(subject.anchor for subject in self.subjects(line))

    def main(self, lines: Sequence[Line]) -> list[Line]:
        """The lines of the primary metrics."""
        return [line for line in lines if self.primary[line["stage"], line["field"]] == line["metric"]]

    def significant(self, line: Line) -> bool:
        return line["p_adjusted"] is not None and line["p_adjusted"] <= self.report.alpha


def primary_of(metrics: Collection[Metric], analysis: Analysis) -> Metric:
    return next((metric for metric in metrics if metric.name == analysis.primary_name()), next(iter(metrics)))


def analyse(rows: list[Scores], labels: Labels, analysis: Analysis, seed: int) -> Results:
    """`rows` are already split by the `within` attributes."""
    frames = [[Frame(row, each, labels) for each in layout.layouts(row, labels, analysis)] for row in rows]
    checks = len(rows) + sum(len(frame.groups) for own in frames for frame in own)
    overall, groups, families = [], [], []
    lacking = missing.of_rows(rows, [[frame.layout for frame in own] for own in frames], labels, analysis)
    for row, own, lacks in zip(rows, frames, lacking, strict=True):
        main = primary_of(row.metrics, analysis)
        for frame in own:
            for metric in dict.fromkeys([main, *row.metrics]):
                family = Family(frame, metric, analysis, metric == main, lacks)
                groups += family.groups(checks)
                if family.primary or metric.tested or analysis.wants(metric.name):
                    families.append(family)
        overall += _overall(row, labels, analysis, checks, lacks)
    count = sum(family.primary and bool(family.tested.any()) for family in families)
    draws = draws_for(count, analysis.alpha)
    by_family = [pairs.lines(family, count, draws, seed) for family in families]
    held = controls.read(analysis, labels, max((frame.count for own in frames for frame in own), default=0))
    balance = [
        controlled.add_to(own, each, held, count) for own, each in zip(by_family, families, strict=True)
    ]
    search = None
    if analysis.search:
        search = whole_search.run(
            [(x, primary_of(x.metrics, analysis)) for x in rows], labels, analysis, seed
        )
    report = Report(
        subgroups=search.lines if search else [],
        overall=overall,
        groups=groups,
        pairs=[line for lines in by_family for line in lines],
        gaps=[_widest(some) for lines in by_family for some in grouped(lines, lambda line: line["compare"])],
        balance=[line for lines in balance for line in lines],
        alpha=analysis.alpha,
        families=count,
        draws=draws,
    )
    return Results(
        report=report,
        analysis=analysis,
        labels=labels,
        search=search,
        rows=rows,
        families=[family for family in families if family.primary],
        controls=held,
        metrics={metric.name: metric for row in rows for metric in row.metrics},
        primary={
            (row.row["stage"], row.row["field"]): primary_of(row.metrics, analysis).name for row in rows
        },
    )


def _overall(
    row: Scores, labels: Labels, analysis: Analysis, checks: int, lacks: missing.Missing
) -> list[Line]:
    whole, states, lines = Everyone(row, labels), row.states(), []
    person = (whole if lacks.scores is row else Everyone(lacks.scores, labels)).person
    for metric in dict.fromkeys([primary_of(row.metrics, analysis), *row.metrics]):
        counts = whole.counts(metric)
        (found, freedom), (lost, not_listed) = whole.estimate(counts), lacks.of_row(metric, person)
        doubts = bounds.Doubts.of(whole.sample(counts), metric, counts, np.array([lost]), analysis.alpha)
        ((estimate, notes),) = value_lines(found, freedom, metric, doubts, analysis, checks, whole.noun)
        paper = intervals.cell_margin(*counts, row.shares) if metric.name == "wer" else np.nan
        line = {**estimate} | shown(
            metric, paper_low=found.value[0] - paper, paper_high=found.value[0] + paper
        )
        notes += [*runaway_notes(metric, counts), *missing_notes(states, not_listed)]
        line |= {"cells": int(row.scored.sum()), "missing": 100 * lost, "note": Notes.joining(notes)}
        lines.append(row.row | {"metric": metric.name} | line | states)
    return lines


def _widest(lines: list[Line]) -> Line:
    """The widest tested pair: a group too small to test would otherwise hide every finding."""
    tested = [line for line in lines if line["p_value"] is not None]
    widest = max(tested or lines, key=lambda line: -1 if line["gap"] is None else line["gap"])
    everyone, compared = (
        {line[side] for line in some for side in ("highest", "lowest")} for some in (lines, tested)
    )
    if tested and (others := sorted(everyone - compared)):
        left_out = Note("design", f"leaves out untested groups: {first_few(others, 5)}")
        return widest | {"note": Notes.joining([*widest["note"].parts, left_out])}
    return widest
