"""Whether a condition widens a gap: the findings, and their table."""

from collections.abc import Iterator, Sequence

from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.results import Results
from avgrid.analysis.widening import COLUMNS
from avgrid.analysis.wording import (
    BLANK,
    amount,
    counted,
    equals_p,
    in_points,
    in_sentence,
    level,
    listed,
    number,
    p_value,
    quoted,
    row_name,
    span,
    starred,
    varying,
)
from avgrid.models.base import grouped
from avgrid.report.gap_words import behind
from avgrid.report.opening import Significant
from avgrid.report.parts import Data, Figure, Linked, Section, Table
from avgrid.report.sections.headlines import by_metric

_MOST_IN_TERMINAL = 12  # rows
_MOST_STARRED = 3  # pairs of one comparison


def is_shown(line: Line) -> bool:
    return bool(line["outcome"] != "undecided")


def section(results: Results, figures: Sequence[Figure]) -> Section:
    lines = results.report.widening
    data = [Data("widening", [*results.row_names, *COLUMNS], lines)]
    return Section("Does the gap widen?", figures=figures, tables=list(_tables(results)), data=data)


def _size(line: Line) -> float:
    return abs(line["change"] or 0)


def _level(line: Line) -> str:
    return line[line["changed"]] or BLANK


def _tables(results: Results) -> Iterator[Table]:
    report, shown, rest = results.report, [], []
    tested = (line for line in report.widening if line["p_value"] is not None)
    for some in grouped(tested, lambda line: (results.place(line), line["changed"], line["compare"])):
        found = sorted(filter(is_shown, some), key=_size, reverse=True)[:_MOST_STARRED]
        shown += found
        rest += [] if found else [max(some, key=_size)]
    names = varying(report.overall, results.row_names)
    for suffix, lines in by_metric(results, [*shown, *rest]):
        rows = [
            [
                *(line[name] for name in (*names, "baseline", "compare", "group", "other_group")),
                line["outcome"] if is_shown(line) else None,
                *(number(line[name]) for name in ("gap_before", "gap_after")),
                Linked(
                    starred(number(line["change"], "+"), is_shown(line)),
                    [line, line | {"group": line["other_group"]}],
                ),
                *(span(line), p_value(line["p_adjusted"])),
            ]
            for line in lines
        ]
        notes = [
            f"* p_adjusted ≤ {report.alpha:g}: paired on the cells that both conditions scored, with people "
            "as the evidence. Tests and intervals are corrected over all pairs, conditions and models. A gap "
            f"is positive where “group” {behind([results.metrics[lines[0]['metric']]])}. widening.csv has "
            "every pair."
        ]
        yield Table(
            f"widening{suffix}",
            f"The largest changes of gaps in {in_points(results.metrics[lines[0]['metric']])}",
            [*names, "baseline", "compare", "group", "other group", "the gap"],
            ["before", "after", "change", f"{level(report.alpha)} interval", "p_adjusted"],
            rows,
            notes,
            is_shown(lines[0]) and len(rows) <= _MOST_IN_TERMINAL,
        )


def changes_shown(results: Results) -> list[str]:
    """A finding for each model, comparison and kind of change, however many conditions there are."""
    lines = filter(is_shown, results.report.widening)
    alike = grouped(
        sorted(lines, key=lambda x: (on_these_clips(x, results), -_size(x))),
        lambda x: tuple(x[name] for name in ("stage", "model", "field", "changed", "compare", "outcome")),
    )
    alike.sort(key=lambda some: some[0]["outcome"] == "narrows")
    return [Significant(" ".join([*_change(some[0], results), *_others(some, results)])) for some in alike]


def changes_not_shown(results: Results) -> list[str]:
    of_axes = grouped(results.report.widening, lambda line: (line["changed"], line["baseline"]))
    return list(filter(None, (" ".join(_not_shown(lines, results)) for lines in of_axes)))


def on_these_clips(line: Line, results: Results) -> bool:
    return bool(notes_of(line, "few_clips")) or (line["p_new_clips"] or 0) > results.report.alpha


def _change(line: Line, results: Results) -> Iterator[str]:
    metric, alpha, axis = results.metrics[line["metric"]], results.report.alpha, line["changed"]
    names = [name for name in varying(results.report.overall, results.row_names) if name != axis]
    worse, better = ("worse", "better") if metric.has_direction else ("lower", "higher")
    before, after = (worse if line[name] >= 0 else better for name in ("gap_before", "gap_after"))
    interval = f"{level(alpha)} interval {span(line)}, " if line["low"] is not None else ""
    yield (
        f"{row_name(line, names)}: {axis} {_level(line)} {line['outcome']} the gap by {line['compare']}. "
        f"The {in_sentence(metric)} is {amount(abs(line['gap_before']), metric)} {before} "
        f"for {quoted(line['group'])} than for {quoted(line['other_group'])} "
        f"under {line['baseline'] or BLANK}, and {number(abs(line['gap_after']))} {after} "
        f"under {_level(line)} "
        f"(a change of {number(line['change'], '+')}, {interval}adjusted p {equals_p(line['p_adjusted'])})."
    )
    if metric.has_direction:
        yield _costs(line, results)
    if metric.has_direction and None not in (line["ratio_before"], line["ratio_after"]):
        yield _as_ratio(line, results)
    if notes_of(line, "ceiling"):
        end = "the worst possible score" if metric.has_direction else "the end of the scale"
        yield f"But a group is near {end}, where any gap closes."
    if notes_of(line, "fragile"):
        capped = number(line["change_capped"], "+")
        yield f"But answers longer than their references make most of it ({capped} with errors capped)."
    if line["missing_low"] is not None and line["missing_low"] <= 0 <= line["missing_high"]:
        yield f"But missing answers could account for it ({span(line, 'missing_low', 'missing_high')})."
    if notes_of(line, "different_clips"):
        yield "The groups have different clips, so this holds only if neither's are more easily spoilt."
    elif notes_of(line, "few_clips"):
        yield "It holds for new people on these clips, which are too few to speak for others."
    elif on_these_clips(line, results):
        yield "It holds for new people on these clips, but is not shown for new clips."


def _as_ratio(line: Line, results: Results) -> str:
    """A gap in points grows by itself when all errors are multiplied, but their ratio then stays."""
    metric, before, after = results.metrics[line["metric"]], line["ratio_before"], line["ratio_after"]
    moves = f"The ratio of their errors goes from {before:.2f} to {after:.2f}"
    if line["p_ratio"] is None:
        return f"{moves}."
    if line["p_ratio"] <= results.report.alpha:
        if (after - before) * line["change"] < 0:
            return f"{moves}, so as a ratio the gap moves the other way."
        return f"{moves}, so it is not just that all errors were multiplied."
    best = metric.shown(metric.best) or 0
    then, now = (line[when] + line[f"other_{when}"] - 2 * best for when in ("before", "after"))
    if line["gap_before"] * (now / then - 1) / line["change"] >= 0.5:
        return f"{moves}, so all errors may merely have been multiplied."
    return f"{moves}, though as a ratio the change is not significant."


def _costs(line: Line, results: Results) -> str:
    metric, parts = results.metrics[line["metric"]], []
    both = [(quoted(line["group"]), line["cost"]), (quoted(line["other_group"]), line["other_cost"])]
    (first, more), (second, less) = sorted(both, key=lambda each: -each[1])
    if more > 0:
        parts.append(f"costs {first} {amount(more, metric)}")
        parts.append(f"{second} {number(less)}" if less >= 0 else f"helps {second} by {number(-less)}")
    else:
        parts.append(f"helps {second} by {amount(-less, metric)}")
        parts.append(f"{first} by {number(-more)}")
    sentence = f"It {' and '.join(parts)}"
    if notes_of(line, "within_units"):
        return f"{sentence}. The change is measured within the same people, so it can differ from these."
    if line["cost_ratio"] is None:
        return f"{sentence}."
    ratio, low, high = (line[f"cost_ratio{end}"] for end in ("", "_low", "_high"))
    return f"{sentence}, so {first} pays {ratio:.1f} times as much ({low:.1f} to {high:.1f})."


def _others(lines: list[Line], results: Results) -> Iterator[str]:
    """`lines` are the changes of one kind, of which the first has been told."""
    names = varying(lines, results.row_names)
    here, *elsewhere = grouped(lines, results.place)
    if len(here) > 1:
        yield f"It {here[0]['outcome']} the gap of {counted(len(here) - 1, 'more pair')} too."
    if elsewhere:
        own = [*dict.fromkeys([lines[0]["changed"], *(x for x in names if x not in ("stage", "model"))])]
        for some in grouped((x[0] for x in elsewhere), lambda line: line["pays_more"]):
            where = (_level(x) if len(own) == 1 else f"({row_name(x, own)})" for x in some)
            way = "goes against" if results.metrics[some[0]["metric"]].has_direction else "is downward for"
            yield (
                f"A gap by {some[0]['compare']} also {some[0]['outcome']} under {listed(where, 4)}, "
                f"where the change {way} {quoted(some[0]['pays_more'])}."
            )


def _not_shown(lines: list[Line], results: Results) -> Iterator[str]:
    """Of one axis and baseline. Not finding a change is never given as there being none."""
    axis, names = lines[0]["changed"], varying(results.report.overall, results.row_names)
    by_level = grouped(lines, _level)
    tested = [[x for x in some if x["p_value"] is not None] for some in by_level]
    if quiet := [x for some in tested if not any(map(is_shown, some)) for x in some]:
        yield (
            f"No gap is shown to change under {axis} {listed(map(_level, quiet), 4)}, "
            f"against {quiet[0]['baseline'] or BLANK}."
        )
        if bounded := [x for x in quiet if x["low"] is not None]:
            line = max(bounded, key=lambda x: max(-x["low"], x["high"]))
            metric, most = results.metrics[line["metric"]], max(-line["low"], line["high"])
            size = "any size" if metric.percent and most >= 100 else f"up to {amount(most, metric)}"
            yield (
                f"The intervals leave room for a change of {size} "
                f"({row_name(line, names)}, {quoted(line['group'])} against {quoted(line['other_group'])})."
            )
    if doubtful := [x for x in lines if results.significant(x) and not is_shown(x)]:
        yield (
            f"Under {axis} {listed(map(_level, doubtful), 4)}, a gap changes among the answered cells, but "
            "the groups lost unequal shares of answers, which could make all of that."
        )
    if untested := [some[0] for some, own in zip(by_level, tested, strict=True) if not own]:
        reasons = (note.text for x in untested for note in notes_of(x, "not_estimable", "not_tested"))
        yield (
            f"Whether a gap changes under {axis} {listed(map(_level, untested), 4)} could not be tested on "
            f"the cells shared with {untested[0]['baseline'] or BLANK} ({next(reasons, 'no estimate')})."
        )
