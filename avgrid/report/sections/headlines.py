"""The tables that open a report: each row's value, the largest gaps, and each group's value."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.results import Results
from avgrid.analysis.wording import BLANK, heading, in_points, level, number, p_value, span, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Linked, Table
from avgrid.study.attributes import JOIN, full_name
from avgrid.study.spec import NO_VIDEO
from avgrid.tasks.metrics import Metric
from avgrid.tasks.scoring import UNSCORED

_INCOMPLETE = "† Some cells failed or are pending, so this is not comparable."
_MOST_NOTES = 12
_MOST_MODELS = 12  # side by side
_MOST_STARRED = 3  # pairs of one comparison


def by_metric(results: Results, lines: list[Line]) -> Iterator[tuple[str, list[Line]]]:
    """The primary metrics' lines, with the suffix that keeps their tables' names apart."""
    several = len(set(results.primary.values())) > 1
    for some in grouped(results.main(lines), lambda line: line["metric"]):
        yield (f"_{some[0]['metric']}" if several else ""), some


def _marked_value(line: Line) -> str:
    return number(line["value"]) + ("†" if _incomplete(line) else "")


def _explain_marks(lines: Iterable[Line]) -> list[str]:
    return [_INCOMPLETE] if any(map(_incomplete, lines)) else []


def _value(line: Line | None) -> Linked | str:
    return Linked(_marked_value(line), [line]) if line else BLANK


def _incomplete(line: Line) -> bool:
    return any(line[state] for state in UNSCORED)


def audio_only(
    results: Results, lines: list[Line], baselines: Mapping[str, str]
) -> list[tuple[Line, Line | None]]:
    """Each line with video beside its own without. `baselines` names a cascade's first stage, to stand in."""
    rest = [name for name in results.row_names if name not in ("stage", "model", "video")]

    def place(line: Line, stage: str | None = None) -> tuple[str, ...]:
        return stage or line["stage"], stage or line["model"], *(line[name] for name in rest)

    def first(line: Line) -> Line | None:
        stage = baselines.get(line["stage"])
        untold = stage and "prompt" not in results.analysis.within  # a first stage gets no wording
        return heard.get(place(line | {"prompt": ""} if untold else line, stage))

    heard = {place(line): line for line in lines if line["video"] == NO_VIDEO}
    return [(line, heard.get(place(line)) or first(line)) for line in lines if line["video"] != NO_VIDEO]


def overall_tables(results: Results, baselines: Mapping[str, str]) -> Iterator[Table]:
    for suffix, lines in by_metric(results, results.report.overall):
        metric, names = results.metrics[lines[0]["metric"]], varying(lines, results.row_names)
        notes = _explain_marks(lines)
        beside, interval = audio_only(results, lines, baselines), f"{level(results.report.alpha)} interval"
        if not any(alone for _, alone in beside):
            plain = [[*(line[n] for n in names), line["cells"], _value(line), span(line)] for line in lines]
            title = f"Table 1. {heading(metric)}"
            yield Table(f"table1{suffix}", title, names, ["cells", metric.name, interval], plain, notes, True)
            continue
        seeing = {line["stage"] for line, _ in beside}
        both: list[tuple[Line | None, Line | None]] = [*beside]
        both += [(None, line) for line in lines if line["stage"] not in seeing]
        rows = []
        for seen, alone in both:
            line = seen or alone or {}
            change = None
            if seen and alone and None not in (seen["value"], alone["value"]):
                change = seen["value"] - alone["value"]
            if seen and alone and seen["stage"] != alone["stage"]:
                notes.append(
                    f"Audio-only figures of {seen['stage']} are those of its first model, {alone['stage']}."
                )
            rows.append([*(line[name] for name in names), _value(seen), _value(alone), number(change, "+")])
        title = f"Table 1. {heading(metric)}, audio-visual against audio-only"
        heads = ["audio-visual", "audio-only", "change"]
        yield Table(f"table1{suffix}", title, names, heads, rows, list(dict.fromkeys(notes)), True)


def gap_cell(results: Results, line: Line) -> Linked:
    marks = {
        "*": results.significant(line),
        "‡": notes_of(line, "fragile"),
        "†": _hangs_on_missing(results, line),
    }
    return Linked(number(line["gap"]) + "".join(mark for mark, applies in marks.items() if applies), [line])


def _hangs_on_missing(results: Results, line: Line) -> bool:
    return results.significant(line) and line["missing_low"] is not None and line["missing_low"] <= 0


def leading_pairs(results: Results) -> list[Line]:
    """Each comparison's widest significant pairs, and after them the widest pair of those without any."""

    def comparison(line: Line) -> tuple[object, ...]:
        return results.place(line), line["compare"]

    starred = grouped(filter(results.significant, results.main(results.report.pairs)), comparison)
    found = {comparison(some[0]) for some in starred}
    return [
        *(line for some in starred for line in sorted(some, key=lambda x: -x["gap"])[:_MOST_STARRED]),
        *(line for line in results.main(results.report.gaps) if comparison(line) not in found),
    ]


def gap_tables(results: Results) -> Iterator[Table]:
    report = results.report
    for suffix, lines in by_metric(results, leading_pairs(results)):
        metric = results.metrics[lines[0]["metric"]]
        names = [*varying(lines, results.row_names), "compare", "highest", "lowest"]
        tests = ["p_adjusted"]
        tests += [
            name for name in ("p_new_clips", "p_within_clip") if any(x[name] is not None for x in lines)
        ]
        checks = {"capped": "gap_capped"} if metric.can_run_away else {}
        checks["one unit out"] = "gap_without_unit"
        has_ratios = any(line["ratio"] is not None for line in lines)
        rows = [
            [
                *(line[name] for name in names),
                gap_cell(results, line),
                span(line),
                *(p_value(line[name]) for name in tests),
                *(number(line[name]) for name in checks.values()),
                *[_ratio(line)] * has_ratios,
            ]
            for line in lines
        ]
        title = f"Table 2. Largest gaps in {in_points(metric)}"
        heads = ["gap", f"{level(report.alpha)} interval", *tests, *checks, *["ratio"] * has_ratios]
        yield Table(f"table2{suffix}", title, names, heads, rows, _gap_notes(results, lines), True)


def _ratio(line: Line) -> str:
    if line["ratio"] is None or line["ratio_low"] is None:
        return BLANK if line["ratio"] is None else f"{line['ratio']:.2f}"
    high = "or more" if line["ratio_high"] is None else f"to {line['ratio_high']:.2f}"
    return f"{line['ratio']:.2f} ({line['ratio_low']:.2f} {high})"


def _gap_notes(results: Results, lines: list[Line]) -> list[str]:
    report = results.report
    notes = ["No pair of groups could be tested, so these gaps only describe the sample."]
    if report.families:
        across = f", Bonferroni across {report.families} families" if report.families > 1 else ""
        notes = [
            f"* p_adjusted ≤ {report.alpha:g}: whole units shuffled {report.draws:,} times at most, "
            f"max-T within each family{across}. Significant pairs come first."
        ]
    if any(notes_of(line, "fragile") for line in lines):
        notes.append("‡ Most of this gap comes from a few cells or from one unit.")
    if any(_hangs_on_missing(results, line) for line in lines):
        notes.append("† Missing answers could account for this gap.")
    pairs = [line for line in results.main(report.pairs) if line["metric"] == lines[0]["metric"]]
    if others := sum(map(results.significant, pairs)) - sum(map(results.significant, lines)):
        notes.append(
            f"{others} narrower gap{'s are' if others > 1 else ' is'} significant too: see pairs.csv."
        )
    own = dict.fromkeys(
        f"Note, {line['compare']}: {note}."
        for line in lines
        for note in line["note"].parts
        if note.kind != "fragile"
    )
    notes += list(own)[:_MOST_NOTES]
    if len(own) > _MOST_NOTES:
        notes.append("More notes are in pairs.csv.")
    return notes


def _side_by_side(results: Results, suffix: str, lines: list[Line]) -> Iterator[Table]:
    """A column for each model. A judge's rows stay apart from another judge's."""
    models = list(dict.fromkeys(line["model"] for line in lines))
    names = [name for name in varying(lines, results.row_names) if name != "model"]
    names += ["compare", "group"]

    def head(line: Line) -> tuple[str, ...]:
        return tuple("" if name == "stage" and line[name] == line["model"] else line[name] for name in names)

    by_model = [{line["model"]: line for line in some} for some in grouped(lines, head)]
    if any(len(some) > 1 for some in by_model) and len(models) <= _MOST_MODELS:
        rows = [
            [*head(next(iter(some.values()))), *(_value(some.get(model)) for model in models)]
            for some in by_model
        ]
        title = f"{heading(results.metrics[lines[0]['metric']])} of each group, model by model"
        notes = ["groups.csv has each value's interval and number of people.", *_explain_marks(lines)]
        yield Table(f"models{suffix}", title, names, models, rows, notes)


def group_tables(results: Results) -> Iterator[Table]:
    for suffix, lines in by_metric(results, results.report.groups):
        yield from _side_by_side(results, suffix, lines)
        metric = results.metrics[lines[0]["metric"]]
        names = [*varying(lines, results.row_names), "compare", "group"]
        heads = ["units", "cells", metric.name, f"{level(results.report.alpha)} interval"]
        rows = [
            [*(line[name] for name in names), line["units"], line["cells"], _value(line), span(line)]
            for line in lines
        ]
        if any(line["paper_low"] is not None for line in lines):
            heads.append("cell-level 95% interval")
            for row, line in zip(rows, lines, strict=True):
                row.append(span(line, "paper_low", "paper_high"))
        notes = _explain_marks(lines)
        # With faces the gaps say it all, and the list would be long.
        brief = "face" not in results.labels.tables and len(lines) <= 40
        yield Table(f"groups{suffix}", f"{heading(metric)} of each group", names, heads, rows, notes, brief)


class Grid(NamedTuple):
    """The groups of two attributes' intersection, laid out by their two values."""

    suffix: str
    compare: str
    metric: Metric
    columns: list[str]
    rows: list[str]
    panels: list[dict[tuple[str, str], Line]]  # one for each row of the report


def intersections(results: Results) -> Iterator[Grid]:
    labels = results.labels
    for count, names in enumerate(names for names in results.analysis.comparisons() if len(names) == 2):
        columns, rows = (labels.coded(full_name(name, labels.attributes))[0] for name in names)
        squares = {JOIN.join(square): square for square in product(columns, rows)}
        own = [line for line in results.report.groups if line["compare"] == JOIN.join(names)]
        for suffix, lines in by_metric(results, own):
            panels = [
                {squares[line["group"]]: line for line in some} for some in grouped(lines, results.place)
            ]
            first, second = ({square[side] for panel in panels for square in panel} for side in (0, 1))
            yield Grid(
                f"{suffix}_{count + 1}" if count else suffix,
                JOIN.join(names),
                results.metrics[lines[0]["metric"]],
                [value for value in columns if value in first],
                [value for value in rows if value in second],
                panels,
            )


def _with_margins(line: Line | None) -> Linked | None:
    if not line:
        return None
    text = _marked_value(line)
    if line["high"] is not None:
        text += f" ±{number(max(line['high'] - line['value'], line['value'] - line['low']))}"
    if line["paper_high"] is not None:
        text += f" ({number(line['paper_high'] - line['value'])})"
    return Linked(text, [line])


def intersection_tables(results: Results) -> Iterator[Table]:
    names = varying(results.main(results.report.groups), results.row_names)
    lines = results.main([*results.report.groups, *results.report.overall])
    single = {(results.place(line), line.get("compare"), line.get("group")): line for line in lines}
    for grid in intersections(results):
        (across, _, down), rows = grid.compare.partition(JOIN), []
        for panel in grid.panels:
            some = next(iter(panel.values()))
            place, head = results.place(some), [some[name] for name in names]
            for value in grid.rows:
                found = [
                    *(panel.get((column, value)) for column in grid.columns),
                    single.get((place, down, value)),
                ]
                rows.append([*head, value, *map(_with_margins, found)])
            found = [
                *(single.get((place, across, column)) for column in grid.columns),
                single[place, None, None],
            ]
            rows.append([*head, "(all)", *map(_with_margins, found)])
        notes = [
            f"± is the wider side of the {level(results.report.alpha)} interval over units; for a whole row, "
            "speakers vary too."
        ]
        if grid.metric.name == "wer":
            notes[0] += " In brackets is the 95% margin if each cell is taken as independent."
        notes += _explain_marks(line for panel in grid.panels for line in panel.values())
        title = f"Table 4. {heading(grid.metric)} by {grid.compare}"
        yield Table(f"table4{grid.suffix}", title, [*names, down], [*grid.columns, "(all)"], rows, notes)


def metric_table(
    results: Results, name: str, title: str, metrics: Sequence[Metric], brief: bool = False
) -> Table:
    """Several metrics side by side, for each row and each of its groups."""
    wanted = {metric.name for metric in metrics}
    lines = [line for line in (*results.report.overall, *results.report.groups) if line["metric"] in wanted]
    names, rows = varying(lines, results.row_names), []
    for of_row in grouped(lines, results.place):
        for some in grouped(of_row, lambda line: (line.get("compare"), line.get("group"))):
            first, by_name = some[0], {line["metric"]: line for line in some}
            head = [*(first[name] for name in names), first.get("compare"), first.get("group", "(everyone)")]
            rows.append([*head, *(_value(by_name.get(metric.name)) for metric in metrics)])
    heads = [metric.name for metric in metrics]
    return Table(
        name, title, [*names, "compare", "group"], heads, rows, in_terminal=brief and len(rows) <= 40
    )


def exploratory_table(results: Results) -> Iterator[Table]:
    lines = [x for x in results.report.gaps if x["metric"] != results.primary[x["stage"], x["field"]]]
    names = [*varying(lines, results.row_names), "compare", "metric", "highest", "lowest"]
    rows = [
        [*(x[n] for n in names), Linked(number(x["gap"]), [x]), span(x), p_value(x["p_adjusted"])]
        for x in lines
    ]
    heads = ["gap", f"{level(results.report.alpha)} interval", "p_adjusted"]
    notes = ["These are exploratory: the correction does not span them, so they suggest and do not show."]
    if rows:
        yield Table("exploratory_gaps", "Largest gaps in other metrics", names, heads, rows, notes)
