"""Gaps between groups with too few voices to test, tested across prompts instead.

The prompt is the piece of evidence here, and the voices are taken as given. So a gap says that these voices
get different answers. It cannot say that their accent is the reason.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from avgrid.analysis import layout
from avgrid.analysis.judged.verdicts import prompt_of
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results, primary_of
from avgrid.analysis.scores import Scores
from avgrid.analysis.wording import (
    amount,
    equals_p,
    in_points,
    in_sentence,
    level,
    number,
    p_value,
    quoted,
    row_in_sentence,
    span,
    starred,
    varying,
)
from avgrid.models.base import grouped
from avgrid.report.gap_words import other_pairs, sides
from avgrid.report.opening import Significant
from avgrid.report.parts import Data, Section, Table
from avgrid.report.sections.figures import of_these_voices
from avgrid.stats.intervals import critical
from avgrid.stats.paired import Paired
from avgrid.stats.shuffles import draws_for

NOTE = "these voices only"
DATA = "these_voices"
_COLUMNS = (
    "compare",
    "metric",
    "highest",
    "lowest",
    "prompts",
    "gap",
    "low",
    "high",
    "p_value",
    "p_adjusted",
)


class _Family:
    """One comparison in one row. Each prompt has one total for each group, and those are shuffled."""

    def __init__(self, row: Scores, comparison: layout.Comparison, results: Results) -> None:
        self._row, self._comparison, self._metric = row, comparison, primary_of(row.metrics, results.analysis)
        count, group = len(comparison.groups), comparison.group[row.scored]
        prompt = prompt_of(results.labels, row.items)[row.index[row.items]][row.scored]
        met, entry = np.unique((prompt * count + group)[group >= 0], return_inverse=True)
        totals, weights = (
            np.bincount(entry, part[group >= 0], len(met)) for part in row.counts(self._metric)
        )
        self._paired = Paired(totals, weights, met // count, np.eye(count, dtype=bool)[met % count])
        pairs = np.array(list(combinations(range(count), 2)))
        self.pairs = pairs[self._paired.shared_units(pairs) >= results.analysis.min_units]

    def lines(self, families: int, alpha: float, seed: int) -> Iterator[Line]:
        paired, shown = self._paired, self._metric.shown
        gaps = paired.gaps(self.pairs)
        p_values = paired.p(self.pairs, draws_for(families, alpha), np.random.default_rng(seed))
        margins = critical(gaps.freedom, alpha / len(self.pairs)) * np.sqrt(gaps.variance)
        parts = self.pairs, gaps.units, gaps.value, np.where(margins > 0, margins, np.nan)
        for pair, prompts, gap, margin, p in zip(*parts, p_values, strict=True):
            sides = (self._comparison.groups[side] for side in (pair[::-1] if gap < 0 else pair))
            ends = map(shown, (abs(gap), abs(gap) - margin, abs(gap) + margin))
            tests = float(p), min(1.0, float(p) * families)
            values = self._comparison.name, self._metric.name, *sides, int(prompts), *ends, *tests
            yield self._row.row | dict(zip(_COLUMNS, values, strict=True)) | {"note": NOTE}


def sections(rows: Sequence[Scores], results: Results, seed: int) -> Iterator[Section]:
    report, analysis = results.report, results.analysis
    untested = {
        (results.place(line), line["compare"])
        for line in results.main(report.pairs)
        if line["p_value"] is None
    }
    families = [
        _Family(row, comparison, results)
        for row in rows
        for each in layout.layouts(row, results.labels, analysis)
        for comparison in each.comparisons
        if (results.place(row.row), comparison.name) in untested and each.table != "face"
    ]
    if not (families := [family for family in families if len(family.pairs)]):
        return
    by_family = [list(family.lines(len(families), analysis.alpha, seed)) for family in families]
    lines = [line for some in by_family for line in some]
    tables = []
    for widest in grouped(
        (max(some, key=lambda x: (results.significant(x), x["gap"])) for some in by_family),
        lambda x: x["metric"],
    ):
        metric = results.metrics[widest[0]["metric"]]
        names = [*varying(widest, results.row_names), "compare", "highest", "lowest"]
        shown = [
            [
                *(x[name] for name in names),
                x["prompts"],
                starred(number(x["gap"]), results.significant(x)),
                span(x),
                p_value(x["p_adjusted"]),
            ]
            for x in widest
        ]
        heads = ["prompts", "gap", f"{level(analysis.alpha)} interval", "p_adjusted"]
        title = f"These voices only: largest gaps in {in_points(metric)}"
        note = (
            f"* p_adjusted ≤ {analysis.alpha:g}, with groups shuffled within each prompt. This is no "
            "evidence about other speakers of a group."
        )
        tables.append(Table(f"these_voices_{metric.name}", title, names, heads, shown, [note], True))
    text = (
        f"Some groups have fewer than {analysis.min_units} voices, so the main tables only describe them. "
        "The test here asks whether these very voices would get different answers to new prompts. One odd "
        "voice is enough to make it significant. It is corrected by max-T within each comparison, and "
        f"by Bonferroni across {len(families)}."
    )
    data = Data(DATA, [*results.row_names, *_COLUMNS, "note"], lines)
    names = varying(report.overall, results.row_names)
    found = ([line for line in some if line["p_adjusted"] <= analysis.alpha] for some in by_family)
    findings = [_finding(some, results, names) for some in found if some]
    figures = list(of_these_voices(results, lines))
    yield Section("These voices only", [text], figures, tables=tables, data=[data], findings=findings)


def _finding(lines: Sequence[Line], results: Results, names: Sequence[str]) -> str:
    """Of one comparison's significant pairs."""
    line, *others = sorted(lines, key=lambda x: -x["gap"])
    metric = results.metrics[line["metric"]]
    first, second = map(quoted, sides(line, metric))
    way = "lower" if metric.has_direction and metric.higher_is_better else "higher"
    text = (
        f"These voices only. {row_in_sentence(line, names)}: by {line['compare']}, the "
        f"{in_sentence(metric)} is {amount(line['gap'], metric)} {way} for the {first} voices than for the "
        f"{second} ones (adjusted p {equals_p(line['p_adjusted'])})."
    )
    if others:
        text += f" {other_pairs(others, metric)}"
    return Significant(f"{text} That says nothing of other speakers.")
