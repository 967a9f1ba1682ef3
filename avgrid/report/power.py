"""Planning a study's size from a pilot's report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from rich.console import Console

from avgrid.errors import InputError
from avgrid.models.base import grouped
from avgrid.report.analysis import Results
from avgrid.report.family import Family
from avgrid.report.robustness import runaway_notes
from avgrid.report.scores import Line
from avgrid.report.summary import Summary
from avgrid.report.terminal import print_table, say
from avgrid.report.wording import number, row_name, varying
from avgrid.stats import power, welch
from avgrid.stats.units import compact


@dataclass(frozen=True, kw_only=True)
class Power:
    """`lines` have a row's columns, compare, metric, noun, units (a group), clips (a unit), gap and note."""

    power: float
    alpha: float
    families: int
    lines: list[Line]


def spreads(results: Results) -> list[Line]:
    """What a report keeps of each comparison, so that planning needs no cells."""
    return [line for family in results.families if len(family.frame.pairs) for line in _spreads(family)]


def _spreads(family: Family) -> Iterator[Line]:
    frame, fit, layout = family.frame, family.fit, family.frame.layout
    scores = frame.scores
    clips, clip = compact(scores.index[scores.items][scores.scored])
    _, first, meeting = np.unique(frame.unit.astype(np.int64) * len(clips) + clip, True, True)
    counts = scores.counts(family.metric)
    totals, weights = (np.bincount(meeting, part, len(first)) for part in counts)
    for comparison in layout.comparisons:
        own = np.array([each is comparison for each, _ in frame.groups], dtype=bool)
        used = (comparison.group[scores.scored][first] >= 0) & (weights > 0)
        if fit.paired:
            own = own[frame.pairs[:, 0]]
        variance, freedom = _pooled(fit.gaps if fit.paired else fit.values, own)
        spread = None
        if variance > 0 and fit.paired:
            spread = power.Spread(
                variance, None, int(used.sum()) / len(fit.paired.units), freedom // int(own.sum())
            )
        elif variance > 0:
            item = frame.items[0][first][used] if layout.shares_items else None
            spread = power.split(
                variance, freedom, totals[used], weights[used], frame.unit[first][used], item
            )
        if len(comparison.groups) > 1:
            yield scores.row | {
                "compare": comparison.name,
                "metric": family.metric.name,
                "noun": layout.noun,
                "rough": bool(runaway_notes(family.metric, counts)),
                "paired": bool(fit.paired),
                "pairs": len(frame.pairs),
                "spread": spread and spread._asdict(),
            }


def _pooled(estimates: welch.Estimate, chosen: np.ndarray) -> tuple[float, int]:
    """The variance of one unit, and its degrees of freedom."""
    chosen = chosen & (estimates.freedom > 0) & np.isfinite(estimates.value)
    variance, freedom = estimates.variance[chosen], estimates.freedom[chosen]
    return float((variance * (freedom + 1) * freedom).sum() / max(1, freedom.sum())), int(freedom.sum())


def plan_power(
    summary: Summary, chosen: list[Line], units: Sequence[int], clips: Sequence[int], wanted: float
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
            lines.append(head | {"units": None, "clips": None, "gap": None, "note": note})
            continue
        notes = [f"the pilot is small, so gaps could be {power.doubt(spread.freedom):.1f} times these"]
        notes *= spread.freedom < 30
        notes += ["the pilot cannot tell what more clips would bring"] * (spread.within is None)
        notes += ["runaway answers make much of the pilot's spread, so these are rough"] * kept["rough"]
        met = max(1, round(spread.items))
        for size in units:
            for count in (clips or [met, 2 * met, 5 * met, 10 * met]) if spread.within is not None else [met]:
                why = _out_of_reach(size, kept, families, summary)
                gap = power.detectable(
                    spread.of_unit(count), size, alpha, families * kept["pairs"], wanted, kept["paired"]
                )
                shown = None if why else gap * (100 if summary.metrics[kept["metric"]].percent else 1)
                lines.append(
                    head | {"units": size, "clips": count, "gap": shown, "note": "; ".join(why + notes)}
                )
    return Power(power=wanted, alpha=alpha, families=families, lines=lines)


def _out_of_reach(units: int, kept: Line, families: int, summary: Summary) -> list[str]:
    if units < summary.analysis.min_units:
        return [f"groups under {summary.analysis.min_units} are not tested"]
    # Two groups have only so many arrangements, and the most extreme one's p-value is the least possible.
    if not kept["paired"] and kept["pairs"] == 1 and units < 30:
        reachable = 2 * families / math.comb(2 * units, units) <= summary.analysis.alpha
        return [] if reachable else [f"no gap between groups of {units} can be significant after correction"]
    return []


def print_power(console: Console, found: Power) -> None:
    columns = list(found.lines[0])
    names = varying(found.lines, columns[: columns.index("compare")])
    for lines in grouped(found.lines, lambda line: (row_name(line, names), line["compare"])):
        first = lines[0]
        title = f"{row_name(first, names)}: the smallest gap in {first['metric']} by {first['compare']}"
        rows = grouped(lines, lambda line: line["units"])
        heads = [f"{first['noun']} a group", *(f"{line['clips']} clips each" for line in rows[0])]
        if first["units"]:
            print_table(
                console, title, [], heads, ([r[0]["units"], *(number(x["gap"]) for x in r)] for r in rows)
            )
        else:
            say(console, f"{title}:")
        for note in dict.fromkeys(note for line in lines for note in line["note"].split("; ") if note):
            say(console, f"Note: {note}.")
    console.print()
    say(
        console,
        f"Each gap is found with a chance of {100 * found.power:g}%, at the level {found.alpha:g}, after "
        f"correction for all pairs in {found.families} famil{'ies' if found.families > 1 else 'y'}.",
    )
