"""Two models or two conditions, compared on the cells that both answered."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import combinations, compress

import numpy as np

from avgrid.analysis import layout
from avgrid.analysis.changes import against_zero, paired_change
from avgrid.analysis.estimates.family import shown
from avgrid.analysis.estimates.fit import Fit
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.estimates.overall import Everyone
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results, primary_of
from avgrid.analysis.scores import PROMPT, Scores
from avgrid.models.base import grouped
from avgrid.stats import intervals
from avgrid.stats.intervals import Gaps
from avgrid.study.spec import NO_VIDEO

COLUMNS = (
    *("changed", "baseline", "compare", "group", "other_group", "metric", "units"),
    *("difference", "low", "high", "p_value", "p_adjusted", "note"),
)
_MOST_FOR_ALL_PAIRS = 6  # of more models or conditions, each meets the first only


def paired_differences(results: Results, baselines: Mapping[str, str]) -> list[Line]:
    """Each row less its baseline: over everyone, in each group, and in each gap between groups."""
    lines = []
    for changed, base, row in _pairs(results, baselines):
        if changed == PROMPT and row.compare == ():  # a text control's voices share its answers
            continue
        metric = primary_of(row.metrics, results.analysis)
        if metric in base.metrics and (change := paired_change(row, base, metric)):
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

    # The stages that get no wording. Their rows meet those of every wording.
    untold = set[str]()
    if PROMPT in results.row_names and PROMPT not in results.analysis.within:
        untold = {r.row["stage"] for r in results.rows} - {
            r.row["stage"] for r in results.rows if r.row[PROMPT]
        }
    any_wording = [PROMPT] if untold else []

    bases = {**baselines, **{name: remedy.model for name, remedy in results.analysis.remedies.items()}}
    for rows in grouped(results.rows, lambda row: rest(row, "model", *any_wording)):
        yield from (("model", *pair) for pair in _of_models(rows, untold, bases))
    for changed in ("video", "noise", PROMPT):
        for rows in grouped(results.rows, lambda row, changed=changed: rest(row, changed)):  # type: ignore[misc]
            rows.sort(key=lambda row: row.row["video"] != NO_VIDEO)
            yield from ((changed, *pair) for pair in _among(rows, {}))
    heard = {
        (r.row["stage"], rest(r, "model", "video", *any_wording)): r
        for r in results.rows
        if r.row["video"] == NO_VIDEO
    }
    for row in (row for row in results.rows if row.row["video"] != NO_VIDEO):
        place = baselines.get(row.row["stage"], ""), rest(row, "model", "video", *any_wording)
        if first := heard.get(place):
            yield "cascade", first, row


def _among(rows: Sequence[Scores], bases: Mapping[str, str]) -> Iterable[tuple[Scores, Scores]]:
    """However many there are, a stage meets the one that `bases` says it builds on."""
    return (
        (base, row)
        for base, row in combinations(rows, 2)
        if len(rows) <= _MOST_FOR_ALL_PAIRS
        or base is rows[0]
        or bases.get(row.row["stage"]) == base.row["stage"]
    )


def _of_models(
    rows: Sequence[Scores], untold: Set[str], bases: Mapping[str, str]
) -> Iterator[tuple[Scores, Scores]]:
    """An untold row is the baseline of a told one, so that the line names the wording."""
    wordings = dict.fromkeys(row.row[PROMPT] for row in rows if untold and row.row["stage"] not in untold)
    if not wordings:
        yield from _among(rows, bases)
    for count, wording in enumerate(wordings):
        asked = [r for r in rows if r.row["stage"] in untold or r.row[PROMPT] == wording]
        for base, row in _among(asked, bases):
            if row.row["stage"] not in untold:
                yield base, row
            elif base.row["stage"] not in untold:
                yield row, base
            elif not count:
                yield base, row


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
    for line in lines(against_zero(whole, freedom), whole.units, everyone.noun):
        yield dict.fromkeys(("compare", "group", "other_group")) | line
    for each in layout.layouts(change, labels, analysis) if by_group else ():
        frame = Frame(change, each, labels)
        fit = Fit(frame, metric, counts, analysis.min_units)
        names = [(comparison.name, comparison.groups[place]) for comparison, place in frame.groups]
        own = lines(against_zero(fit.values, fit.values.freedom), fit.values.units, each.noun)
        yield from (exploratory(line, *name) for line, name in zip(own, names, strict=True))
        tested = fit.pair_sizes >= analysis.min_units
        gaps = lines(replace(fit.gaps, scale=intervals.Scale()), fit.pair_sizes, each.noun, int(tested.sum()))
        for line, (first, second) in compress(zip(gaps, frame.pairs, strict=True), tested):
            yield exploratory(line, names[first][0], names[first][1], names[second][1])
