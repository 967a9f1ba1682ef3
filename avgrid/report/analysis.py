"""All the tables of a report, from scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avgrid.models.base import grouped
from avgrid.report import layout
from avgrid.report.family import Family, Line, percent
from avgrid.report.scores import STATES, Attributes, Scores
from avgrid.stats.shuffles import draws_for
from avgrid.study.analysis import Analysis

ROW = ("stage", "model", "noise", "video", "field")
# Each table's columns, after ROW and the `within` attributes.
_PAIR = (
    "compare",
    "metric",
    "highest",
    "lowest",
    "gap",
    "low",
    "high",
    "p_value",
    "p_adjusted",
    "p_within_clip",
    "note",
)
COLUMNS = {
    "overall": ("metric", "cells", "value", "note", *STATES),
    "groups": ("compare", "group", "metric", "units", "cells", "value", "low", "high", "note", *STATES),
    "pairs": _PAIR,
    "gaps": _PAIR,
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


def analyse(scores: Sequence[Scores], attributes: Attributes, analysis: Analysis, seed: int) -> Report:
    rows = [row for each in scores for row in layout.rows(each, attributes, analysis.within)]
    families = [
        Family(row, shuffle, metric, analysis)
        for row in rows
        for shuffle in layout.layouts(row, attributes, analysis)
        for metric in row.metrics
    ]
    count = sum(family.metric == analysis.primary_metric and bool(family.tested.any()) for family in families)
    draws = draws_for(count, analysis.alpha)
    by_family = [family.pairs(count, draws, seed) for family in families]
    return Report(
        overall=[_overall(row, metric) for row in rows for metric in row.metrics],
        groups=[line for family in families for line in family.groups()],
        pairs=[line for lines in by_family for line in lines],
        gaps=[
            _widest(pairs) for lines in by_family for pairs in grouped(lines, lambda line: line["compare"])
        ],
        alpha=analysis.alpha,
        families=count,
        draws=draws,
    )


def _overall(row: Scores, metric: str) -> Line:
    scored = row.scored
    total, weight = (part[scored].sum(dtype=float) for part in row.metrics[metric])
    notes = [] if scored.all() else [f"{(~scored).sum()} of {len(scored)} cells failed or are pending"]
    if scored.any() and not weight:
        notes.append("the references hold no words")
    line = {
        "metric": metric,
        "cells": int(scored.sum()),
        "value": percent(total / weight if weight else np.nan),
    }
    return row.row | line | {"note": "; ".join(notes)} | row.states()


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
