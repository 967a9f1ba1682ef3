"""Two models or two conditions, compared on the cells that both answered."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from avgrid.models.base import grouped
from avgrid.report import layout
from avgrid.report.analysis import Results, over_units, primary_of
from avgrid.report.frame import Frame
from avgrid.report.scores import Counts, Line, Metric, Scores
from avgrid.report.sections import Data, Linked, Section, Table
from avgrid.report.wording import level, number, p_value, span, varying
from avgrid.stats import intervals, welch
from avgrid.study.spec import NO_VIDEO

COLUMNS = (
    *("changed", "baseline", "compare", "group", "other_group", "metric", "units"),
    *("difference", "low", "high", "p_value", "p_adjusted", "note"),
)
_MOST_FOR_ALL_PAIRS = 6  # of more models or conditions, each meets the first only
_ITEM = 32  # bits below the item in a stimulus's number


def contrasts(results: Results, baselines: Mapping[str, str]) -> list[Line]:
    """Each row less its baseline: over everyone, in each group, and in each gap between groups."""
    lines = []
    for changed, base, row in _pairs(results, baselines):
        metric = primary_of(row.metrics, results.analysis)
        if metric in base.metrics and (change := _change(row, base, metric)):
            named = base.row["model" if changed == "cascade" else changed]
            head = row.row | {"changed": changed, "baseline": named}
            lines += [head | line for line in _lines(*change, results)]
    tested = [line for line in lines if line["compare"] is None and line["p_value"] is not None]
    for line in tested:
        line["p_adjusted"] = min(1.0, line["p_value"] * len(tested))
    return lines


def _pairs(results: Results, baselines: Mapping[str, str]) -> Iterator[tuple[str, Scores, Scores]]:
    def rest(row: Scores, *changed: str) -> tuple[str, ...]:
        own_stage = "model" in changed and row.row["stage"] == row.row["model"]
        return tuple("" if n in changed or (n == "stage" and own_stage) else v for n, v in row.row.items())

    for changed in ("model", "video", "noise"):
        for rows in grouped(results.rows, lambda row, changed=changed: rest(row, changed)):  # type: ignore[misc]
            rows.sort(key=lambda row: row.row["video"] != NO_VIDEO)
            pairs = (
                combinations(rows, 2)
                if len(rows) <= _MOST_FOR_ALL_PAIRS
                else ((rows[0], r) for r in rows[1:])
            )
            yield from ((changed, base, row) for base, row in pairs)
    heard = {
        (r.row["stage"], rest(r, "model", "video")): r for r in results.rows if r.row["video"] == NO_VIDEO
    }
    for row in (row for row in results.rows if row.row["video"] != NO_VIDEO):
        if first := heard.get((baselines.get(row.row["stage"], ""), rest(row, "model", "video"))):
            yield "cascade", first, row


def _by_stimulus(row: Scores, metric: Metric) -> tuple[np.ndarray, np.ndarray, Counts]:
    """The sorted stimuli that were scored, a cell of each, and their counts."""
    stimuli, first, which = np.unique(row.stimulus()[row.scored], return_index=True, return_inverse=True)
    counts = Counts(*(np.bincount(which, part, len(stimuli)) for part in row.counts(metric)))
    return stimuli, np.flatnonzero(row.scored)[first], counts


def _change(row: Scores, base: Scores, metric: Metric) -> tuple[Scores, bool] | None:
    """Cells whose one metric is the difference, and whether that holds within any group of them too."""
    if "face" in base.index and "face" not in row.index:
        return None
    (stimuli, cells, own), (known, _, other) = _by_stimulus(row, metric), _by_stimulus(base, metric)
    if not len(known):
        return None
    wanted = stimuli if "face" in base.index else stimuli >> _ITEM << _ITEM
    place = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    shared = known[place] == wanted
    (totals, weights), (base_totals, base_weights) = (
        (p[shared] for p in own),
        (p[place[shared]] for p in other),
    )
    if not (weights.sum() and base_weights.sum()):
        return None
    if alike := bool(np.allclose(weights, base_weights)):
        change = totals - base_totals
    else:  # the other ratio, linearised and put on this one's weights
        rate, scale = base_totals.sum() / base_weights.sum(), weights.sum() / base_weights.sum()
        change = totals - rate * weights - (base_totals - rate * base_weights) * scale
    difference = replace(metric, bounds=(-math.inf, math.inf))
    bare = replace(row, metrics={}, repeated=False).take(cells[shared])
    return replace(bare, metrics={difference: Counts(change, weights)}), alike


def _lines(change: Scores, by_group: bool, results: Results) -> Iterator[Line]:
    (metric,), analysis = change.metrics, results.analysis
    counts = change.counts(metric)

    def line(found: welch.Estimate, units: int, noun: str, alpha: float, *names: str) -> Line:
        tested = units >= analysis.min_units and np.isfinite(found.value)
        low, high = intervals.around(found, alpha) if tested else (np.nan, np.nan)
        # A t test needs some spread to go by.
        p = float(found.p()) if tested and (found.variance > 0 or found.value == 0) else None
        notes = ["exploratory"] * bool(names)
        notes += [f"not tested: fewer than {analysis.min_units} {noun}"] * bool(units < analysis.min_units)
        notes += [f"no interval: the {noun} do not differ"] * bool(tested and np.isnan(low))
        ends = {"difference": found.value, "low": low, "high": high}
        return (
            dict(zip(("compare", "group", "other_group"), [*names, None, None, None], strict=False))
            | {name: metric.shown(float(end)) for name, end in ends.items()}
            | {"metric": metric.name, "units": int(units), "p_value": p, "p_adjusted": None}
            | {"note": "; ".join(notes)}
        )

    people = layout.of_people(change, results.labels)
    whole = over_units(counts, people.unit, change.index.get("face"))
    yield line(whole, int((np.bincount(people.unit, counts.weights) > 0).sum()), people.noun, analysis.alpha)
    for each in layout.layouts(change, results.labels, analysis) if by_group else ():
        frame = Frame(change, each, results.labels)
        fit = frame.fit(counts)
        names = [(comparison.name, comparison.groups[place]) for comparison, place in frame.groups]
        for at, name in enumerate(names):
            yield line(_one(fit.values, at), fit.sizes[at], each.noun, analysis.alpha, *name)
        tested = np.flatnonzero(fit.pair_sizes >= analysis.min_units).tolist()
        for at in tested:
            (compare, group), (_, other) = (names[side] for side in frame.pairs[at])
            alpha = analysis.alpha / len(tested)
            yield line(_one(fit.gaps, at), fit.pair_sizes[at], each.noun, alpha, compare, group, other)


def _one(estimates: welch.Estimate, at: int) -> welch.Estimate:
    return welch.Estimate(*(part[at] for part in estimates))


def section(results: Results) -> Section:
    lines = results.report.contrasts
    data = [Data("contrasts", [*results.row_names, *COLUMNS], lines)]
    if not (whole := [line for line in lines if line["compare"] is None]):
        return Section("Models and conditions, paired", data=data)
    names = varying(results.report.overall, results.row_names)
    rows = [
        [
            *(line[name] for name in names),
            line["baseline"]
            if line["changed"] in ("model", "cascade")
            else f"{line['changed']} {line['baseline']}",
            line["metric"],
            Linked(number(line["difference"], "+") + "*" * results.significant(line), [line]),
            *(span(line), p_value(line["p_adjusted"]), line["units"]),
        ]
        for line in whole
    ]
    heads = ["difference", f"{level(results.report.alpha)} interval", "p_adjusted", "units"]
    notes = [
        f"* p_adjusted ≤ {results.report.alpha:g}: a paired t test over speakers or subjects, and faces if "
        "any, with Bonferroni's correction. contrasts.csv has the change in each group and each gap."
    ]
    brief = len(rows) <= 12 and "face" not in results.labels.tables
    title = "Paired differences, each row less its baseline"
    table = Table("contrasts", title, [*names, "baseline", "metric"], heads, rows, notes, brief)
    return Section("Models and conditions, paired", tables=[table], data=data)
