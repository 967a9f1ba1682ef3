"""Planning a study's size from a pilot's report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from avgrid.analysis.estimates import pairs
from avgrid.analysis.estimates.family import Family
from avgrid.analysis.estimates.robustness import runaway_notes
from avgrid.analysis.layout import Comparison
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.summary import Summary
from avgrid.errors import InputError
from avgrid.stats import intervals, power, unseen
from avgrid.stats.units import compact

Size = int | tuple[int, int]  # of each group, or of two unequal ones
_GAPS = ("gap", "gap_low", "gap_high")
_CHANCE = 0.8
# Of a useful gap, for the people and the answers that a sample has not met. The rest is for chance.
_ROOM, _ROOM_FOR_RUNAWAYS = 0.6, 0.8
_MISSED = 0.1  # the chance that a pilot lacks more runaway answers than a range allows for
_FEW_DEGREES = 30


@dataclass(frozen=True, kw_only=True)
class Power:
    """`lines` have a row's columns, compare, metric and noun; units and other_units (the two groups' sizes),
    clips (a unit's), gap, gap_low, gap_high and note.
    """

    power: float
    alpha: float
    families: int
    lines: list[Line]
    decimals: int = 2  # with which the report writes its numbers


def spreads(results: Results) -> list[Line]:
    """What a report keeps of each comparison, so that planning needs no cells."""
    return [line for family in results.families if len(family.frame.pairs) for line in _spreads(family)]


def _spreads(family: Family) -> Iterator[Line]:
    frame, layout = family.frame, family.frame.layout
    for comparison in layout.comparisons:
        if len(comparison.groups) > 1:
            spread = _spread(family, comparison)
            yield frame.scores.row | {
                "compare": comparison.name,
                "metric": family.metric.name,
                "noun": layout.noun,
                "rough": bool(runaway_notes(family.metric, family.fit.counts)),
                "paired": bool(family.fit.paired),
                "tests": _tests(family),
                "spread": spread and spread._asdict(),
            }


def _tests(family: Family) -> float:
    """The full study tests every pair, even of groups that the pilot leaves too small."""
    sizes = [len(comparison.groups) for comparison in family.frame.layout.comparisons]
    return sum(intervals.independent_tests(size, family.analysis.alpha) for size in sizes)


def _among_units(family: Family, comparison: Comparison) -> tuple[float, float]:
    frame, fit = family.frame, family.fit
    groups, own = next((groups, own) for each, groups, own in frame.comparisons() if each is comparison)
    if fit.paired:
        totals, weights = fit.paired.differences(frame.pairs[own])
    else:
        totals, weights = (part[:, groups] for part in fit.by_unit())
    used = np.nonzero(weights)
    floor = -math.inf if fit.paired else family.metric.bounds[0]
    variance, freedom = power.among_units(totals[used] / weights[used], used[1], floor)
    return variance, max(1, freedom / (own.sum() if fit.paired else 1))


def _spread(family: Family, comparison: Comparison) -> power.Spread | None:
    frame, fit, metric, scores = family.frame, family.fit, family.metric, family.frame.scores
    variance, freedom = _among_units(family, comparison)
    if not variance:
        return None
    clips, clip = compact(scores.index[scores.items][scores.scored])
    _, first, meeting = np.unique(frame.unit.astype(np.int64) * len(clips) + clip, True, True)
    totals, weights = (np.bincount(meeting, part, len(first)) for part in scores.counts(metric))
    used = (comparison.group[scores.scored][first] >= 0) & (weights > 0)
    if fit.paired:
        spread = power.Spread(variance, None, int(used.sum()) / len(fit.paired.units), variance, freedom)
    else:
        item = frame.items[0][first][used] if frame.layout.shares_items else None
        spread = power.split(variance, freedom, totals[used], weights[used], frame.unit[first][used], item)
    if not metric.runaway_length:
        return spread
    size = unseen.runaway_size(metric.errors(fit.counts), fit.counts.weights, metric.runaway_length)
    variance_of_a_clip = -math.log(_MISSED) / used.sum() * (size / weights[used].mean()) ** 2
    return spread._replace(unseen=float(variance_of_a_clip * (4 if fit.paired else 1)))


def units_needed(family: Family, comparison: Comparison, line: Line, families: int) -> int:
    """How many people a group, each with as many clips, would decide a pair that the study left open."""
    metric, alpha, paired = family.metric, family.analysis.alpha, bool(family.fit.paired)
    useful, scale = pairs.useful_gap(family), 100 if metric.percent else 1
    suggestive, gap = line["p_value"] <= alpha, line["gap"] / scale
    aim = gap if suggestive else min(useful, max(gap, useful - gap))
    level = alpha / families / max(1, pairs.independent_tests(family))
    sizes = [power.units_for(_among_units(family, comparison)[0], aim, level, _CHANCE, paired)]
    sizes.append(1.2 * line["effective_units"])
    values, counts = family.fit.values, family.fit.counts
    own = [at for at, (each, _) in enumerate(family.frame.groups) if each is comparison and values.units[at]]
    if not suggestive:  # what is unseen shrinks as 1 over the number of people
        low, high = metric.ends(family.fit.counts)
        farthest = np.maximum(values.value[own] - low, high - values.value[own]).max()
        wild = 0.0
        if metric.runaway_length:
            longest = unseen.runaway_size(metric.errors(counts), counts.weights, metric.runaway_length)
            wild = longest / np.median(values.trials[own] / values.units[own])
        sizes.append(-math.log(alpha / 2) * max(farthest / _ROOM, wild / _ROOM_FOR_RUNAWAYS) / useful)
    # Those are people of equal weight. Where a few have most of the answers, it takes more.
    uneven = max(1, (values.units[own] / values.effective[own]).max())
    least = next(size for size in count(2) if _can_reach((size, size), paired, level))
    size = max(least, math.ceil(round(max(sizes) * uneven, 6)))
    step = 10 ** max(0, len(str(size)) - 2)
    return math.ceil(size / step) * step


def _can_reach(units: tuple[int, ...], paired: bool, level: float) -> bool:
    """There are only so many arrangements, and the most extreme one's p-value is the least possible."""
    if paired or min(units) >= 30:
        return True
    return (2 if units[0] == units[1] else 1) / math.comb(sum(units), units[0]) <= level


def plan_power(
    summary: Summary,
    chosen: list[Line],
    units: Sequence[tuple[int, ...]],
    clips: Sequence[int],
    wanted: float,
) -> Power:
    if not chosen:
        raise InputError("the pilot compares no two groups. Name an attribute that has them under `compare`.")
    alpha = summary.analysis.alpha
    # The full study tests every family, even those whose groups the pilot leaves too small.
    families = len({(summary.place(line), line["noun"], line["paired"]) for line in summary.spreads})
    lines = []
    for kept in chosen:
        head = {name: kept[name] for name in (*summary.row_names, "compare", "metric", "noun")}
        spread = kept["spread"] and power.Spread(**kept["spread"])
        if not spread:
            note = f"not estimable: no two {kept['noun']} of a group differ in the pilot"
            lines.append(head | dict.fromkeys(("units", "other_units", "clips", *_GAPS)) | {"note": note})
            continue
        notes = _notes(spread, kept)
        met, scale = max(1, round(spread.items)), 100 if summary.metrics[kept["metric"]].percent else 1
        level = alpha / families / kept["tests"]
        for size in units:
            why = _out_of_reach(size, kept, families, summary)
            # The gap of a unit of variance. Paired groups are the same people, so the smaller counts.
            gap = scale * power.detectable(1, (min(size),) if kept["paired"] else size, level, wanted)
            for each in (clips or [met, 2 * met, 5 * met, 10 * met]) if spread.within is not None else [met]:
                variances = (spread.of_unit(each), *spread.range_of_unit(each))
                line: Line = {"units": size[0], "other_units": size[1], "clips": each}
                line |= {
                    name: None if why else gap * math.sqrt(v)
                    for name, v in zip(_GAPS, variances, strict=True)
                }
                lines.append(head | line | {"note": "; ".join(why + notes)})
    return Power(power=wanted, alpha=alpha, families=families, lines=lines, decimals=summary.decimals)


def _notes(spread: power.Spread, kept: Line) -> list[str]:
    notes = []
    if spread.freedom < _FEW_DEGREES:
        notes.append("the pilot is small, so go by the range")
    if spread.within is None:
        notes.append("the pilot cannot tell what more clips would bring")
    if kept["rough"]:
        notes.append("runaway answers make much of the pilot's spread, so these are rough")
    elif spread.unseen / spread.items > spread.of_pilot:
        notes.append("the upper ends allow for runaway answers that the pilot could have missed")
    return notes


def _out_of_reach(units: tuple[int, ...], kept: Line, families: int, summary: Summary) -> list[str]:
    if min(units) < summary.analysis.min_units:
        return [f"groups under {summary.analysis.min_units} are not tested"]
    if kept["tests"] == 1 and not _can_reach(units, kept["paired"], summary.analysis.alpha / families):
        return [f"no gap between groups of {group_sizes(*units)} can be significant after correction"]
    return []


def group_sizes(first: int, second: int) -> str:
    return str(first) if first == second else f"{first} and {second}"
