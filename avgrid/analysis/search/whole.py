"""The search over all rows of a report: one correction for all of it, and the subgroups that stand out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from avgrid.analysis.attributes import Labels
from avgrid.analysis.estimates.pairs import UNEVEN_LOSS
from avgrid.analysis.lines import Line, Note, Notes
from avgrid.analysis.scores import Scores
from avgrid.analysis.search.row import Row, Subgroup
from avgrid.analysis.search.subgroups import Between, Within
from avgrid.analysis.wording import listed
from avgrid.models.base import grouped
from avgrid.stats import search, shuffles, unseen
from avgrid.stats.intervals import Interval
from avgrid.stats.units import compact
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import JOIN, full_name
from avgrid.tasks.metrics import Metric

COLUMNS = (
    *("metric", "subgroup", "against", "units", "cells", "value", "rest_units", "rest_value"),
    *("gap", "low", "high", "p_value", "p_adjusted", "outcome", "explained_by", "note", "direction"),
)
EVERYONE = "everyone else"
_PRICE_OF_DEPTH = 2  # in a squared z, as Akaike's criterion charges for a parameter
_LEAST_INDEPENDENT = 0.1  # the share of a row's subgroups that always count as tests of their own


@dataclass(frozen=True)
class Search:
    lines: list[Line]  # of subgroups.csv
    left_out: Counter[str]
    notes: list[str]
    draws: int
    idle: list[str]  # the attributes of which no subgroup could be tested


def run(
    rows: Sequence[tuple[Scores, Metric]], labels: Labels, analysis: Analysis, seed: int, draws: int = 0
) -> Search:
    """Each row comes with its primary metric."""
    draws = draws or max(2000, math.ceil(20 / analysis.alpha))
    searched = [Row(scores, metric, labels, analysis) for scores, metric in rows if scores.compare is None]
    notes = [note for row in searched for note in row.listed.notes]
    if len(searched) < len(rows):
        notes.append(
            "Not searched: a judge's rankings, which hold only between the groups that met, and text "
            "controls, whose answers all voices share."
        )
    # A score without a good end is searched at both, under one correction.
    sides = [
        [row] if row.metric.has_direction else [row, Row(row.scores, row.metric, labels, analysis, True)]
        for row in searched
    ]
    least = _least_p([row for rows in sides for row in rows], labels, draws, np.random.default_rng(seed))
    return Search(
        [line for rows in sides for line in _of_either_end(rows, least, analysis.alpha)],
        sum((row.listed.left_out for row in searched), Counter()),
        list(dict.fromkeys(notes)),
        draws,
        _idle(searched, labels, analysis),
    )


def _idle(rows: Sequence[Row], labels: Labels, analysis: Analysis) -> list[str]:
    names = [each.name for row in rows for each in row.subgroups if not math.isnan(each.p)]
    names += [name for row in rows for x in row.listed.between for some in x.twins.values() for name in some]
    parts = {part for name in names for part in name}
    typed = {full_name(name, labels.attributes): name for name in analysis.search}.values()
    return [name for name in typed if not any(part.startswith(f"{name}=") for part in parts)]


def _least_p(rows: Sequence[Row], labels: Labels, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Of each draw. Rows that have the same people shuffle them alike, so like models cost little power."""
    samples: dict[tuple[object, ...], list[tuple[np.ndarray, search.Sample]]] = defaultdict(list)
    differences: dict[tuple[object, ...], list[np.ndarray]] = defaultdict(list)

    def people(row: Row, table: str) -> tuple[str, bytes]:
        present = compact(row.scores.index[table])[0]
        if table != "face":
            present = np.unique(labels.named_or_alone(labels.person(table))[present])
        return table, present.tobytes()

    for row in rows:
        known = {table: people(row, table) for table in row.scores.index}
        for kind in row.listed.between:
            samples[known[kind.design.table], kind.profile.tobytes()].append((kind.profile, row.sample(kind)))
        for clips in row.listed.within:
            differences[known[clips.design.table]].append(row.differences(clips))
    found = [np.ones(draws)]
    found += [
        search.least_of_shuffles([x for _, x in each], each[0][0], draws, rng) for each in samples.values()
    ]
    for each in differences.values():
        totals, weights = np.stack(each, axis=-1)
        found.append(search.least_of_swaps(totals, weights, draws, rng))
    # Among very skewed people hardly any shuffle stands out, yet a subgroup that is less skewed would.
    tests = max([1, *(len(row.subgroups) * _LEAST_INDEPENDENT for row in rows)])
    least = np.sort(np.min(found, axis=0))
    return np.minimum(least, np.arange(1, draws + 1) / draws / tests) if tests > 1 else least


def _of_either_end(rows: Sequence[Row], least: np.ndarray, alpha: float) -> list[Line]:
    """Each subgroup once, at the end that it leans to."""
    lines = [line for row in rows for line in _lines(row, least, alpha)]
    if len(rows) == 1:
        return lines
    lines.sort(key=lambda x: (x["p_value"] is None, x["p_value"] or 0, -(x["gap"] or 0)))
    return [some[0] for some in grouped(lines, lambda line: (line["subgroup"], line["against"]))]


def _lines(row: Row, least: np.ndarray, alpha: float) -> Iterator[Line]:
    metric, subgroups = row.metric, sorted(row.subgroups, key=lambda each: np.nan_to_num(each.p, nan=2))
    adjusted = shuffles.p_values(-np.array([each.p for each in subgroups]), -least, exact=False)
    level = max(np.sort(least)[max(0, int(alpha * (len(least) + 1)) - 1)], 1e-12)  # that a subgroup must pass
    passed = [each for each, p in zip(subgroups, adjusted, strict=True) if p <= alpha and each.p < 0.5]
    ends = metric.ends(row.scores.counts(metric))
    doubtful = {each.name for each in passed if _could_be_missing(each, row.sign, ends)}
    explained = _explain(row, [each for each in passed if each.name not in doubtful], level)
    intervals: dict[int, Interval] = {}
    for subgroup, p in zip(subgroups, adjusted.tolist(), strict=True):
        (gaps, at, _, notes), name, tested = subgroup.measured, subgroup.name, not math.isnan(subgroup.p)
        if id(gaps) not in intervals:
            intervals[id(gaps)] = gaps.interval(min(2 * level, alpha))
        low, high = sorted(row.sign * end[at] if tested else np.nan for end in intervals[id(gaps)])
        if isinstance(subgroup.kind, Between) and (twins := subgroup.kind.twins.get(name)):
            notes = [*notes, Note("same_people", f"the same people as {listed(map(JOIN.join, twins), 2)}")]
        if name in doubtful:
            notes = [*notes, Note("missing", "missing answers could account for it")]
        outcome = "not_found" if name not in explained else "overlaps" if explained[name] else "found"
        yield row.scores.row | {
            "metric": metric.name,
            "subgroup": JOIN.join(name),
            "against": _against(subgroup.kind),
            "units": int(gaps.first.units[at]),
            "cells": subgroup.cells,
            "value": metric.shown(gaps.first.value[at]),
            "rest_units": int(gaps.second.units[at]),
            "rest_value": metric.shown(gaps.second.value[at]),
            "gap": metric.shown(row.sign * gaps.value[at]),
            "direction": "higher" if row.sign > 0 else "lower",
            "low": metric.shown(low if p <= alpha else min(low, 0)),
            "high": metric.shown(high),
            "p_value": subgroup.p if tested else None,
            "p_adjusted": (p if subgroup.p < 0.5 else 1.0) if tested else None,
            "outcome": "undecided" if name in doubtful or not tested else outcome,
            "explained_by": JOIN.join(explained.get(name, ())) or None,
            "note": Notes.joining(notes),
            "noun": subgroup.kind.design.noun,
        }


def _against(kind: Between | Within) -> str:
    if isinstance(kind, Within):
        return f"the same {kind.design.noun} otherwise"
    return f"other {kind.design.noun} on such clips" if kind.of_some_clips else EVERYONE


def _could_be_missing(subgroup: Subgroup, sign: int, ends: tuple[float, float]) -> bool:
    """Whether one side lost twice the other's share of answers, and those could make the whole gap."""
    gaps, at, *_ = subgroup.measured
    values = np.array([gaps.first.value[at], gaps.second.value[at]])
    below, above = unseen.missing(values, np.array(subgroup.missing), *ends)
    reach = below[0] + above[1] if sign > 0 else above[0] + below[1]
    return bool(
        max(subgroup.missing) > UNEVEN_LOSS * min(subgroup.missing) and sign * gaps.value[at] <= reach
    )


def _explain(row: Row, passed: list[Subgroup], level: float) -> dict[tuple[str, ...], tuple[str, ...]]:
    """For each, the subgroup without whose cells it no longer stands out; or nothing, if it is one itself."""
    found: dict[tuple[str, ...], tuple[str, ...]] = {}
    kept, last = np.ones(len(row.scores.state), dtype=bool), None
    while passed:
        kinds = {id(each.kind): each.kind for each in passed}
        own = {key: row.statistics(kind, kept) for key, kind in kinds.items()}
        p = {key: search.one_sided(each.p(), each.value) for key, each in own.items()}
        if last:
            gone = last.inside()
            for each in passed:
                if p[id(each.kind)][each.at] > level and (each.inside() & gone).any():
                    found[each.name] = last.name
        if not (passed := [each for each in passed if each.name not in found]):
            break
        # About the squared z that has the same p-value, which would itself round to 0.
        squared = {key: x.freedom * np.log1p(x.t() ** 2 / x.freedom) for key, x in own.items()}
        last = max(passed, key=lambda x: squared[id(x.kind)][x.at] - _PRICE_OF_DEPTH * len(x.name))
        found[last.name], kept = (), kept & ~last.inside()
        passed = [each for each in passed if each is not last]
    return found
