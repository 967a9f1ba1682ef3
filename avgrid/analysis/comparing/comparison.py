"""All the numbers of `avgrid compare`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from avgrid.analysis.changes import gap_changes
from avgrid.analysis.comparing import pairing
from avgrid.analysis.comparing.group_changes import COUNTS, group_changes
from avgrid.analysis.comparing.overview import Entry, Matchers, overview
from avgrid.analysis.comparing.pairing import Pairing
from avgrid.analysis.comparing.sides import Side
from avgrid.analysis.comparing.stimuli import Matcher
from avgrid.analysis.lines import Line
from avgrid.analysis.wording import listed, row_name, varying
from avgrid.tasks.metrics import Metric

HEAD = ("run", "baseline_run", "baseline")


@dataclass(frozen=True, kw_only=True)
class Numbers:
    entries: list[Entry]
    changes: list[Line] = field(default_factory=list)
    gap_changes: list[Line] = field(default_factory=list)
    metrics: dict[str, Metric] = field(default_factory=dict)
    row_names: list[str]
    warnings: list[str]
    alpha: float


def compare_sides(sides: Sequence[Side], pairs: Mapping[str, str]) -> Numbers:
    """Each model meets its counterpart in the first earlier folder with which it shares cells."""
    matchers, warnings = cache(Matcher), list[str]()
    later = sides[1:] or sides
    pairing.check_pairs(
        pairs,
        [model for side in later for model in side.models],
        [model for side in sides[:-1] or sides for model in side.models],
    )
    met = {
        side: list(_met(side, sides[: sides.index(side)] or sides, pairs, matchers, warnings))
        for side in later
    }
    met = {side: some for side, some in met.items() if some}
    names = [name for some in met.values() for _, each in some for name in each.row.row]
    alpha = min(side.analysis.alpha for side in sides)
    numbers = Numbers(
        entries=overview(sides, matchers),
        row_names=list(dict.fromkeys(names)),
        warnings=warnings,
        alpha=alpha,
    )
    for side, some in met.items():
        analysis, found = side.analysis.model_copy(update={"alpha": alpha}), [each for _, each in some]
        heads = [
            dict.fromkeys(numbers.row_names, "")
            | dict(zip(HEAD, (side.label, base.label, each.base.row["model"]), strict=True))
            for base, each in some
        ]
        for head, lines in zip(heads, group_changes(found, side.labels, analysis, len(met)), strict=True):
            numbers.changes.extend(head | line for line in lines)
        numbers.metrics.update({each.metric.name: each.metric for each in found})
        paired = [(head, each) for head, each in zip(heads, found, strict=True) if each.shared.any()]
        both = [(each.row.take(each.in_base), each.base.take(each.in_base)) for _, each in paired]
        stricter = analysis.model_copy(update={"alpha": alpha / len(met)})
        tested = gap_changes(both, side.labels, stricter, side.source.study["seed"])
        for (head, _), lines in zip(paired, tested, strict=True):
            numbers.gap_changes.extend(head | _over_all_runs(line, len(met)) for line in lines)
    return numbers


def _over_all_runs(line: Line, runs: int) -> Line:
    adjusted = {
        name: line[name] and min(1.0, line[name] * runs) for name in ("p_adjusted", "p_ratio", "p_new_clips")
    }
    return line | adjusted | {"note": str(line["note"])}


def _met(
    side: Side, earlier: Sequence[Side], pairs: Mapping[str, str], matchers: Matchers, warnings: list[str]
) -> Iterator[tuple[Side, Pairing]]:
    waiting, shares_with = list(side.rows), []
    for base in earlier:
        matcher, models = matchers(side, base), pairing.meetings(side, base, pairs)
        for row in list(waiting):
            model = models.get(row.row["model"])
            other = pairing.counterpart(matcher, row, model) if model else None
            if other and (found := pairing.pairings(matcher, row, other, side.primary(row))):
                if base not in shares_with:
                    shares_with.append(base)
                    warnings += pairing.relabelled(matcher, row, other)
                warnings += pairing.reworded(matcher, row.row, other.row)
                waiting = [each for each in waiting if each is not row]
                yield from ((base, each) for each in found)
    if side in earlier:
        return
    names = varying([row.row for row in side.rows], list(side.rows[0].row))
    if shares_with and waiting:
        alone = listed((row_name(row.row, names) for row in waiting), 8)
        warnings.append(
            f"These rows of {side.label} have no baseline with the same model's name, field, noise, video, "
            f"wording and cells: {alone}. --pair names a model's baseline."
        )
    fields = {row.row["field"] for row in side.rows}
    for base in earlier if not shares_with else ():
        if fields.isdisjoint(row.row["field"] for row in base.rows):
            continue
        matcher = matchers(side, base)
        if any(pairing.shares_cells(matcher, row) for row in side.rows):
            warnings.append(
                f"{side.label} shares cells with {base.label}, but no model's name. For their paired "
                f"changes, say which meets which, as in --pair {side.models[0]}={base.models[0]}."
            )
        elif len(earlier) == 1 or side.source.study["name"] == base.source.study["name"]:
            why = pairing.why_none_is_shared(matcher, side.rows)
            warnings.append(f"{side.label} shares no cell with {base.label}: {why}.")


def shared_lines(numbers: Numbers) -> list[Line]:
    names = [*HEAD, *numbers.row_names, *COUNTS]
    return [{name: line[name] for name in names} for line in numbers.changes if not line["compare"]]
