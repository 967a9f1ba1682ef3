"""Two models or two conditions, compared on the cells that both answered."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, compress

import numpy as np

from avgrid.analysis import layout
from avgrid.analysis.estimates.family import shown
from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.estimates.overall import Everyone
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results, primary_of
from avgrid.analysis.scores import Scores
from avgrid.models.base import grouped
from avgrid.stats import intervals
from avgrid.stats.intervals import Gaps
from avgrid.stats.rates import ROUNDING, Rates
from avgrid.study.spec import NO_VIDEO
from avgrid.tasks.metrics import Counts, Metric

COLUMNS = (
    *("changed", "baseline", "compare", "group", "other_group", "metric", "units"),
    *("difference", "low", "high", "p_value", "p_adjusted", "note"),
)
_MOST_FOR_ALL_PAIRS = 6  # of more models or conditions, each meets the first only
_ITEM = 32  # bits below the item in a stimulus's number


def paired_differences(results: Results, baselines: Mapping[str, str]) -> list[Line]:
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
    difference = replace(metric, bounds=(-math.inf, math.inf), proportion=False, runaway_length=0)
    bare = replace(row, metrics={}, repeated=False).take(cells[shared])
    return replace(bare, metrics={difference: Counts(change, weights)}), alike


def _lines(change: Scores, by_group: bool, results: Results) -> Iterator[Line]:
    (metric,), analysis, labels = change.metrics, results.analysis, results.labels
    counts = change.counts(metric)

    def lines(found: Gaps, units: np.ndarray, noun: str, tests: float = 1) -> Iterator[Line]:
        ends = found.interval(intervals.level_of_each(analysis.alpha, tests))
        p_values = intervals.corrected(found.p(), tests)
        for value, low, high, p, size in zip(found.value, *ends, p_values, units, strict=True):
            note = ""
            if size < analysis.min_units:
                low, high, p, note = (
                    np.nan,
                    np.nan,
                    np.nan,
                    f"not tested: fewer than {analysis.min_units} {noun}",
                )
            elif np.isnan(low):  # a t test needs some spread to go by
                p, note = 1 if value == 0 else np.nan, f"no interval: the {noun} do not differ"
            yield shown(metric, difference=value, low=low, high=high) | {
                "metric": metric.name,
                "units": int(size),
                "p_value": None if np.isnan(p) else float(p),
                "p_adjusted": None,
                "note": note,
            }

    def exploratory(line: Line, compare: str, group: str, other: str | None = None) -> Line:
        note = "; ".join(filter(None, ["exploratory", line["note"]]))
        return line | {"compare": compare, "group": group, "other_group": other, "note": note}

    everyone = Everyone(change, labels)
    whole, freedom = everyone.estimate(everyone.counts(metric))
    for line in lines(_against_zero(whole, freedom), whole.units, everyone.noun):
        yield dict.fromkeys(("compare", "group", "other_group")) | line
    for each in layout.layouts(change, labels, analysis) if by_group else ():
        frame = Frame(change, each, labels)
        fit = Fit(frame, metric, counts, analysis.min_units)
        names = [(comparison.name, comparison.groups[place]) for comparison, place in frame.groups]
        own = lines(_against_zero(fit.values, fit.values.freedom), fit.values.units, each.noun)
        yield from (exploratory(line, *name) for line, name in zip(own, names, strict=True))
        tested = fit.pair_sizes >= analysis.min_units
        gaps = lines(replace(fit.gaps, scale=intervals.Scale()), fit.pair_sizes, each.noun, int(tested.sum()))
        for line, (first, second) in compress(zip(gaps, frame.pairs, strict=True), tested):
            yield exploratory(line, names[first][0], names[first][1], names[second][1])


def _against_zero(changes: Rates, freedom: np.ndarray) -> Gaps:
    value = np.where(np.abs(changes.value) <= ROUNDING, 0, changes.value)
    paired = np.zeros(len(value), dtype=bool)
    return Gaps(value, changes.variance, freedom, changes, changes, intervals.Scale(), paired, changes)
