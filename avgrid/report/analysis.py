"""The main tables of a report, from scores."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from avgrid import files
from avgrid.models.base import grouped
from avgrid.report import layout
from avgrid.report.family import Family, caveats, value_intervals
from avgrid.report.frame import Frame
from avgrid.report.labels import Labels
from avgrid.report.robustness import runaway_notes
from avgrid.report.scores import ROW, STATES, Counts, Line, Metric, Scores
from avgrid.stats import intervals, units, welch
from avgrid.stats.shuffles import draws_for
from avgrid.study.analysis import Analysis

# Each table's columns, after ROW and the `within` attributes.
_VALUE = ("metric", "units", "cells", "value", "low", "high", "note", *STATES, "paper_low", "paper_high")
_PAIR = (
    *("compare", "metric", "highest", "lowest", "gap", "low", "high"),
    *("p_value", "p_adjusted", "p_within_clip", "note"),
    *("gap_capped", "gap_without_unit", "influential_unit", "paper_low", "paper_high"),
)
COLUMNS = {"overall": _VALUE, "groups": ("compare", "group", *_VALUE), "pairs": _PAIR, "gaps": _PAIR}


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
    metrics: dict[str, Metric]
    primary: dict[tuple[str, str], str]  # the metric of each stage and field

    @property
    def row_names(self) -> list[str]:
        return [*ROW, *self.analysis.within]

    def place(self, line: Line) -> tuple[str, ...]:
        """The row of a line."""
        return tuple(line[name] for name in self.row_names)

    def subjects(self, line: Line) -> list[Subject]:
        """Both groups of a pair, or the one group or whole row of any other line."""
        groups = [line["highest"], line["lowest"]] if "highest" in line else [line.get("group")]
        return [
            Subject(self.place(line), line.get("compare"), group, line["metric"], line.get("status"))
            for group in groups
        ]

    def anchor(self, line: Line) -> str:
        """As an element's `data-show`, this opens the line's answers on the page."""
        return " ".join(subject.anchor for subject in self.subjects(line))

    def main(self, lines: Sequence[Line]) -> list[Line]:
        """The lines of the primary metrics."""
        return [line for line in lines if self.primary[line["stage"], line["field"]] == line["metric"]]

    def significant(self, line: Line) -> bool:
        return line["p_adjusted"] is not None and line["p_adjusted"] <= self.report.alpha


def primary_of(metrics: Collection[Metric], analysis: Analysis) -> Metric:
    return next((metric for metric in metrics if metric.name == analysis.primary_metric), next(iter(metrics)))


def analyse(rows: list[Scores], labels: Labels, analysis: Analysis, seed: int) -> Results:
    """`rows` are already split by the `within` attributes."""
    groups, families = [], []
    for row in rows:
        main = primary_of(row.metrics, analysis)
        for frame in (Frame(row, each, labels) for each in layout.layouts(row, labels, analysis)):
            for metric in dict.fromkeys([main, *row.metrics]):
                family = Family(frame, metric, analysis, primary=metric == main)
                groups += family.groups()
                if family.primary or metric.tested or analysis.wants(metric.name):
                    families.append(family)
    count = sum(family.primary and bool(family.tested.any()) for family in families)
    draws = draws_for(count, analysis.alpha)
    by_family = [family.pairs(count, draws, seed) for family in families]
    report = Report(
        overall=[line for row in rows for line in _overall(row, labels, analysis)],
        groups=groups,
        pairs=[line for lines in by_family for line in lines],
        gaps=[
            _widest(pairs) for lines in by_family for pairs in grouped(lines, lambda line: line["compare"])
        ],
        alpha=analysis.alpha,
        families=count,
        draws=draws,
    )
    return Results(
        report=report,
        analysis=analysis,
        labels=labels,
        rows=rows,
        families=[family for family in families if family.primary],
        metrics={metric.name: metric for row in rows for metric in row.metrics},
        primary={
            (row.row["stage"], row.row["field"]): primary_of(row.metrics, analysis).name for row in rows
        },
    )


def over_units(counts: Counts, unit: np.ndarray, face: np.ndarray | None) -> welch.Estimate:
    """A rate whose uncertainty comes from its people, and from its faces too if it has any."""

    def estimate(owner: np.ndarray) -> welch.Estimate:
        own = units.pooled(*counts, owner, 0)
        return welch.from_sums(welch.moments(own.totals, own.weights).sum(axis=1), (own.weights > 0).sum())

    return estimate(unit) if face is None else intervals.both_ways(estimate(unit), estimate(face))


def _overall(row: Scores, labels: Labels, analysis: Analysis) -> list[Line]:
    people, scored, states, lines = layout.of_people(row, labels), row.scored, row.states(), []
    unit, face = people.unit[scored], row.index["face"][scored] if "face" in row.index else None
    missing = [] if scored.all() else [f"{(~scored).sum()} of {len(scored)} cells failed or are pending"]
    for metric in dict.fromkeys([primary_of(row.metrics, analysis), *row.metrics]):
        counts = row.counts(metric)
        found, size = over_units(counts, unit, face), int((np.bincount(unit, counts.weights) > 0).sum())
        low, high = value_intervals(metric, found, counts.weights.sum() / row.faces, analysis)
        paper = intervals.cell_margin(*counts, row.shares) if metric.name == "wer" else np.nan
        ends = {"value": found.value, "low": low, "high": high}
        ends |= {"paper_low": found.value - paper, "paper_high": found.value + paper}
        notes = caveats(
            people.noun, analysis.min_units, size, float(found.value), float(found.variance), high
        )
        notes += [*runaway_notes(metric, counts), *missing]
        line: Line = {
            "metric": metric.name,
            "units": size,
            "cells": int(scored.sum()),
            "note": "; ".join(notes),
        }
        lines.append(row.row | line | {name: metric.shown(float(end)) for name, end in ends.items()} | states)
    return lines


def _widest(pairs: list[Line]) -> Line:
    """The widest tested pair: a group too small to test would otherwise hide every finding."""
    tested = [line for line in pairs if line["p_value"] is not None]
    widest = max(tested or pairs, key=lambda line: -1 if line["gap"] is None else line["gap"])
    everyone, compared = (
        {line[side] for line in some for side in ("highest", "lowest")} for some in (pairs, tested)
    )
    if tested and (others := sorted(everyone - compared)):
        named = ", ".join(others[:5]) + (", …" if len(others) > 5 else "")
        return widest | {
            "note": "; ".join(filter(None, [widest["note"], f"leaves out untested groups: {named}"]))
        }
    return widest
