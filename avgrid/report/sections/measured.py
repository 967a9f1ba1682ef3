"""What was measured of each group's clips, and where groups differ in it."""

from collections.abc import Iterator, Sequence

import numpy as np

from avgrid.analysis.estimates.measured import Measure, of_frames
from avgrid.analysis.results import Results
from avgrid.analysis.sources.base import AnswerSource
from avgrid.analysis.wording import row_name
from avgrid.models.base import grouped
from avgrid.report.parts import Section, Table
from avgrid.study import measured
from avgrid.study.controls import Named

_TITLE = "Measured attributes"


def section(results: Results, source: AnswerSource) -> Section:
    labels, analysis = results.labels, results.analysis
    frames = [family.frame for family in results.families]
    found = of_frames(frames, labels, analysis.min_units, analysis.alpha)
    text = [
        f"{name.partition('.')[2]} has no bins, so it was cut at {' and '.join(f'{x:g}' for x in cuts)}."
        for name, cuts in labels.cuts.items()
    ]
    warnings = list(_differences(results, found))
    if source.folder and not labels.were_measured:
        # Such a folder does not say whether its samples have sound.
        (warnings if "clip" in labels.tables else text).append(
            "This run is from before avgrid measured each recording's duration, level, noise and pace. "
            "To get them, run the study again: no model is called."
        )
    return Section(_TITLE, text=text, tables=[_table(results, found)] if found else [], warnings=warnings)


def _row_names(results: Results, found: Sequence[Measure]) -> list[str]:
    """Those that tell apart the rows of one comparison."""
    same = grouped(found, lambda each: each.comparison.name)
    rows = [[each.frame.scores.row for each in some] for some in same]
    return [
        name
        for name in results.row_names
        if name != "stage" and any(len({row[name] for row in some}) > 1 for some in rows)
    ]


def _shown(name: str, value: float) -> str:
    return f"{value:z.{1 if measured.DECIMALS[name] < 3 else 2}f}" if np.isfinite(value) else ""


def _table(results: Results, found: Sequence[Measure]) -> Table:
    names, heads, rows = _row_names(results, found), list(dict.fromkeys(x.name for x in found)), []
    for own in grouped(found, lambda each: id(each.comparison)):
        row, comparison, by_name = own[0].frame.scores.row, own[0].comparison, {x.name: x for x in own}
        for at, group in enumerate(comparison.groups):
            means = (
                _shown(name, each.means[at]) + "*" * (at in each.pairs) if (each := by_name.get(name)) else ""
                for name in heads
            )
            rows.append([*(row[name] for name in names), comparison.name, group, *means])
    notes = [
        "Means, with each person counted once. * It differs from another group's by an amount that matters, "
        f"with p ≤ {results.report.alpha:g} after Bonferroni's correction."
    ]
    return Table("measured", "The groups' clips", [*names, "compare", "group"], heads, rows, notes)


def _differences(results: Results, found: Sequence[Measure]) -> Iterator[str]:
    """One for each comparison, of each attribute's widest pair."""
    held = {measured.bare(Named.parse(each).name) for each in results.analysis.control_for}
    differing = [each for each in found if len(each.pairs) and each.name not in held]
    for of_comparison in grouped(differing, lambda each: each.comparison.name):
        said = {}
        for each, *_ in grouped(of_comparison, lambda each: each.name):
            pair = each.pairs[np.diff(each.means[each.pairs]).argmin()]
            sides = (f"{_shown(each.name, each.means[at])} for {each.comparison.groups[at]}" for at in pair)
            where = row_name(each.frame.scores.row, _row_names(results, found))
            said[each.name] = f"{each.name} ({where and f'{where}: '}{' against '.join(sides)})"
        remedy = f"`control_for: [{', '.join(said)}]` to `analysis`"
        if results.labels.unit_noun:
            remedy = f"--control-for {','.join(said)} (control_for in Python)"
        yield (
            f"The groups by {of_comparison[0].comparison.name} also differ in {' and '.join(said.values())}, "
            f"which could make or hide a gap. To allow for that, add {remedy}."
        )
