"""Each group's count of wins and losses, and its Plackett–Luce worth."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from avgrid.analysis.judged.verdicts import Outcome, Responses, Verdicts
from avgrid.analysis.lines import Line
from avgrid.analysis.wording import level
from avgrid.models.base import grouped
from avgrid.report.parts import Data, Section, Table
from avgrid.stats import plackett_luce
from avgrid.study.analysis import Analysis

ALL_MODELS = "(all)"
COLUMNS = ("group", "trials", "best", "worst", "ties", "best_minus_worst", "worth", "low", "high", "note")


class Choice(NamedTuple):
    """An outcome with its responses' groups and speakers: the best's, the worst's, then the rest's."""

    groups: list[str]
    units: list[int]
    tied: bool
    clusters: tuple[object, ...]  # its prompt, and for a person's choice the rater


class Labeller:
    def __init__(self, responses: Mapping[str, Responses], compare: Sequence[str]) -> None:
        self._stages = {
            name: (r.groups(compare), r.units(compare), r.prompts) for name, r in responses.items()
        }

    def __call__(self, outcome: Outcome, *clusters: object) -> Choice:
        (groups, units, prompts), places = self._stages[outcome.judged], outcome.places
        return Choice(
            [groups[p] for p in places], units[places].tolist(), outcome.tied, (prompts[places[0]], *clusters)
        )


def estimate(choices: Sequence[Choice], analysis: Analysis) -> list[Line]:
    """A line for each group."""
    shown = Counter(group for choice in choices for group in choice.groups)
    best, worst = (Counter(c.groups[end] for c in choices if not c.tied) for end in (0, 1))
    ties = Counter(group for choice in choices if choice.tied for group in choice.groups)
    groups = sorted(shown)
    values, note = _fit(choices, groups, analysis) if choices else (np.empty((0, 3)), "")
    lines = []
    for group, found in zip(groups, values, strict=True):
        counts = shown[group], best[group], worst[group], ties[group], best[group] - worst[group]
        ends = (float(value) if np.isfinite(value) else None for value in found)
        lines.append(dict(zip(COLUMNS, (group, *counts, *ends, note), strict=True)))
    return lines


def _fit(choices: Sequence[Choice], groups: list[str], analysis: Analysis) -> tuple[np.ndarray, str]:
    if any(choice.tied for choice in choices):  # a tie is half a win each way, so the rest count twice
        other = [c._replace(groups=c.groups[::-1], units=c.units[::-1]) if c.tied else c for c in choices]
        choices = [*choices, *other]
    trials, units = np.full((2, len(choices), max(len(choice.groups) for choice in choices)), -1)
    for row, choice in enumerate(choices):
        trials[row, : len(choice.groups)] = [groups.index(group) for group in choice.groups]
        units[row, : len(choice.units)] = choice.units
    if len(groups) < 2 or not (found := plackett_luce.fit(trials, len(groups))):
        return np.full((len(groups), 3), np.nan), "not estimable: some groups never meet the others"
    enough = min(len(set(units[trials == group])) for group in range(len(groups))) >= analysis.min_units
    clusters = [np.array(labels) for labels in zip(*(choice.clusters for choice in choices), strict=True)]
    ends = plackett_luce.intervals(found, trials, clusters, units if enough else None, analysis.alpha)
    if not found.bounded:
        note = "no interval: some groups always win or always lose, so a weak prior keeps the worths finite"
    elif np.isnan(ends).any():
        note = "no interval: too few prompts, or the verdicts do not vary"
    else:
        note = (
            "" if enough else f"the interval is for these voices only: a group has under {analysis.min_units}"
        )
    return np.column_stack([found.worths, ends]), note


def worth_cells(line: Line | None) -> list[str | None]:
    if not line or line["worth"] is None:
        return [None, None]
    return [f"{line['worth']:.3f}", line["low"] and f"{line['low']:.3f} to {line['high']:.3f}"]


def wording_of(outcome: Outcome, responses: Mapping[str, Responses]) -> str | None:
    return responses[outcome.judged].wordings[outcome.places[0]]


def prompt_column(responses: Mapping[str, Responses]) -> list[str]:
    return ["prompt"] if any(own.wordings[0] for own in responses.values()) else []


def sections(
    judges: Sequence[Verdicts], responses: Mapping[str, Responses], analysis: Analysis
) -> Iterator[Section]:
    lines, tables, worded = [], list[Table](), prompt_column(responses)
    names = ["model", *worded, "group"]
    for judge in (judge for judge in judges if judge.method != "pointwise"):
        label, own = Labeller(responses, judge.settings.compare), list[Line]()
        for quality in judge.qualities:
            outcomes = list(judge.outcomes(quality))
            models = {some[0].judged: some for some in grouped(outcomes, lambda outcome: outcome.judged)}
            for model, some in (models | ({ALL_MODELS: outcomes} if len(models) > 1 else {})).items():
                row = {"stage": judge.name, "model": model, "quality": quality}
                for alike in grouped(some, lambda outcome: wording_of(outcome, responses)):
                    wording = dict.fromkeys(worded, wording_of(alike[0], responses))
                    own += [row | wording | line for line in estimate([*map(label, alike)], analysis)]
        lines += own
        if main := [line for line in own if line["quality"] == judge.primary]:
            counts = ["trials", "best", "worst", "ties" if judge.method == "pairwise" else "best_minus_worst"]
            rows = [[*(x[name] for name in (*names, *counts)), *worth_cells(x)] for x in main]
            heads = [
                *(name.replace("_", " ") for name in counts),
                "worth",
                f"{level(analysis.alpha)} interval",
            ]
            notes = list(dict.fromkeys(f"Note, {x['model']}: {x['note']}." for x in main if x["note"]))
            title = f"Worths in {judge.primary.replace('_', ' ')}, by {judge.name}"
            tables.append(Table(f"worths_{len(tables) + 1}", title, names, heads, rows, notes))
    if lines:
        text = (
            "A group's Plackett–Luce worth is its chance of being best among one response of each group. "
            f"All conditions{' of a wording' if worded else ''} are pooled. The intervals are not "
            "corrected for the number of groups: findings rest on the gaps above. "
            "The other qualities are in worths.csv."
        )
        yield Section(
            "Worths",
            [text],
            tables=tables,
            data=[Data("worths", ["stage", "model", *worded, "quality", *COLUMNS], lines)],
        )
