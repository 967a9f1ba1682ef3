"""What `avgrid compare` writes: its tables, its findings and its page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from avgrid import files, owned, terminal
from avgrid.analysis.changes import GapChange
from avgrid.analysis.comparing import group_changes
from avgrid.analysis.comparing.comparison import HEAD, Numbers, shared_lines
from avgrid.analysis.comparing.regression import shared_note
from avgrid.analysis.lines import Line
from avgrid.analysis.scores import STATES
from avgrid.analysis.wording import (
    BLANK,
    heading,
    level,
    number,
    p_value,
    span,
    starred,
    varying,
    with_decimals,
)
from avgrid.errors import InputError
from avgrid.report.gap_words import behind
from avgrid.report.parts import Data, Section, Table
from avgrid.report.render import text_tables
from avgrid.report.render.html import plain_page
from avgrid.report.render.terminal import print_report

PAGE = "compare.html"
_NAMES = ("table1", "shared", "changes", "gap_changes")
FILES = [
    PAGE,
    "overall.csv",
    *(path for name in _NAMES for path in (f"{name}.csv", f"tables/{name}.md", f"tables/{name}.tex")),
]
_OF_VALUES = ("model", "value", "low", "high", "units", "cells", *STATES, "note")
_MOST_IN_TERMINAL = 40


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The lines of the CSV tables of the same names, as dictionaries. A blank is None."""

    path: str
    table1: list[Line]
    overall: list[Line]
    shared: list[Line]
    changes: list[Line]
    gap_changes: list[Line]
    findings: list[str]
    warnings: list[str]


def write(
    numbers: Numbers, title: str, warnings: Sequence[str], folder: owned.Folder, quiet: bool
) -> Comparison:
    values = [line | {"before": line["value"]} for entry in numbers.entries for line in entry.values.values()]
    metrics = {entry.metric.name: entry.metric for entry in numbers.entries} | numbers.metrics
    with with_decimals(group_changes.decimals_of([*values, *numbers.changes], metrics)):
        sections = [_overview(numbers), _changes(numbers)]
        headline, findings = _headline(numbers), list(_findings(numbers))
    warnings = list(dict.fromkeys([*warnings, *numbers.warnings]))
    texts = dict(text_tables.files_of(sections)) | {
        PAGE: plain_page(title, headline, findings, warnings, sections)
    }
    try:
        with folder.replacing(FILES, last=PAGE) as scratch:
            for name, text in texts.items():
                files.write(files.join(scratch, name), text.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"{folder.path} cannot be written to ({error}). Give another folder.") from error
    if not quiet:
        console = terminal.output()
        print_report(console, sections, [headline, *findings], warnings, PAGE)
        terminal.say(console, f"The comparison is {files.join(folder.path, PAGE)}")
    lines = {
        data.name: [{name: line[name] for name in data.columns} for line in data.lines]
        for section in sections
        for data in section.data
    }
    return Comparison(path=folder.path, findings=[headline, *findings], warnings=warnings, **lines)


def _overview(numbers: Numbers) -> Section:
    entries, heads = numbers.entries, list(numbers.entries[0].head)
    models = list(dict.fromkeys(model for entry in entries for model in entry.values))
    columns = {model: f"model {model}" if model in heads else model for model in models}
    wide = [
        entry.head | {columns[model]: entry.values.get(model, {}).get("value") for model in models}
        for entry in entries
    ]
    names = [*(["modality"] if any(line["modality"] for line in wide) else []), "task", "field", "dataset"]
    names += [
        name for name in ("judge", "noise", "video", "prompt") if len({x[name] for x in wide} - {""}) > 1
    ]
    if len({tuple(line[name] for name in (*names, "metric")) for line in wide}) < len(wide):
        names += [name for name in ("judge", "run") if name not in names and len({x[name] for x in wide}) > 1]

    def cell(line: Line | None) -> str:
        if not line:
            return BLANK
        return number(line["value"]) + ("†" if line["failed"] + line["pending"] else "")

    rows = [
        [
            *(entry.head[name] for name in names),
            heading(entry.metric)
            + (f", within ±{entry.head['tolerance']}" if entry.head["tolerance"] else ""),
            *(cell(entry.values.get(model)) for model in models),
        ]
        for entry in entries
    ]
    notes = ["Each value is over all of a run's own cells. overall.csv has the intervals."]
    if any(text.endswith("†") for row in rows for text in row[-len(models) :]):
        notes.append("† Some cells failed or are pending, and are left out.")
    table = Table("table1", "All tasks, data sets and models", [*names, "metric"], models, rows, notes, True)
    values = [line for entry in entries for line in entry.values.values()]
    data = [Data("table1", [*heads, *columns.values()], wide), Data("overall", [*heads, *_OF_VALUES], values)]
    return Section("Side by side", tables=[table], data=data)


def _names(numbers: Numbers) -> list[str]:
    """The columns that tell the pairs of rows apart."""
    lines = numbers.changes
    runs = [name for name in ("run", "baseline_run") if len({line[name] for line in lines}) > 1]
    renamed = ["baseline"] if any(line["baseline"] != line["model"] for line in lines) else []
    return [*runs, *varying(lines, numbers.row_names), *renamed]


def _changes(numbers: Numbers) -> Section:
    head, shared = [*HEAD, *numbers.row_names], shared_lines(numbers)
    data = [
        Data("shared", [*head, *group_changes.COUNTS], shared),
        Data("changes", [*head, *group_changes.COLUMNS], numbers.changes),
        Data("gap_changes", [*head, *GapChange.__annotations__], numbers.gap_changes),
    ]
    if not shared:
        return Section("Paired changes", data=data)
    names, alpha = _names(numbers), numbers.alpha

    def tested(line: Line) -> list[object]:
        change = starred(number(line["change"], "+"), line["outcome"] not in (None, "undecided"))
        return [change, span(line), p_value(line["p_adjusted"]), line["units"]]

    def row(line: Line, *own: object) -> list[object]:
        return [*(line[name] for name in names), *own]

    ends = ["change", f"{level(alpha)} interval", "p_adjusted", "units"]
    groups = Table(
        "changes",
        "Each group's change on the shared cells",
        [*names, "group", "metric"],
        ["before", "after", *ends],
        [
            row(x, _group(x), x["metric"], number(x["before"]), number(x["after"]), *tested(x))
            for x in numbers.changes
        ],
        [
            f"* p_adjusted ≤ {alpha:g}: a paired test over people, corrected over this table."
            " The intervals are not corrected."
        ],
        len(numbers.changes) <= _MOST_IN_TERMINAL,
    )
    gaps = Table(
        "gap_changes",
        "Each gap's change on the shared cells",
        [*names, "gap", "metric"],
        ["before", "after", *ends],
        [
            row(x, _gap(x), x["metric"], number(x["gap_before"]), number(x["gap_after"]), *tested(x))
            for x in numbers.gap_changes
        ],
        [
            f"A gap is positive where the first group {behind(numbers.metrics.values())}. Intervals and "
            "p_adjusted are corrected over this table."
        ],
        0 < len(numbers.gap_changes) <= _MOST_IN_TERMINAL,
    )
    counts = Table(
        "shared",
        "Cells that are shared, and left out",
        names,
        ["shared", "failed or pending", "only in the run", "only in its baseline"],
        [row(line, *(line[name] for name in group_changes.COUNTS)) for line in shared],
    )
    runs = dict.fromkeys(f"{line['run']} less {line['baseline_run']}" for line in shared)
    return Section(
        "Paired changes", [f"A change is {', or '.join(runs)}."], tables=[groups, gaps, counts], data=data
    )


def _group(line: Line) -> str:
    return f"{line['compare']}: {line['group']}" if line["compare"] else "everyone"


def _gap(line: Line) -> str:
    return f"{line['compare']}: {line['group']} against {line['other_group']}"


def _headline(numbers: Numbers) -> str:
    if not numbers.changes:
        return "No model has a baseline on shared cells, so no change is tested."
    outcomes = [line["outcome"] for line in numbers.changes if line["compare"]]
    if not outcomes:
        return "No groups are compared, so only the change over everyone is tested."
    said = []
    directed = [numbers.metrics[line["metric"]].has_direction for line in numbers.changes if line["compare"]]
    if count := directed.count(True):
        said.append(
            f"Groups that are shown to fare worse: {outcomes.count('worse')} of {count}. "
            f"Better: {outcomes.count('better')}."
        )
    if count := directed.count(False):
        said.append(
            f"Where nothing says which end of a score is good, it is higher for {outcomes.count('higher')} "
            f"of {count} groups, and lower for {outcomes.count('lower')}."
        )
    return " ".join(said)


def _findings(numbers: Numbers) -> Iterator[str]:
    if not numbers.changes:
        return
    yield shared_note(shared_lines(numbers))
    others = [name for name in _names(numbers) if name not in (*HEAD, "model")]

    def about(line: Line) -> str:
        rest = "".join(f", {name} {line[name]}" for name in others if line[name])
        new, old = (
            " of ".join(dict.fromkeys([line[model], line[run]]))
            for model, run in (("model", "run"), ("baseline", "baseline_run"))
        )
        return f"{new} against {old}{rest}"

    def title(line: Line) -> str:
        return numbers.metrics[line["metric"]].title

    def sized(line: Line, before: str, after: str) -> str:
        return (
            f"went from {number(line[before])} to "
            f"{number(line[after])} (p_adjusted {p_value(line['p_adjusted'])})."
        )

    def groups(outcome: str) -> Iterator[str]:
        lines = sorted(
            (x for x in numbers.changes if x["outcome"] == outcome), key=lambda x: -abs(x["change"])
        )
        return (
            f"{about(x)}: {outcome} for {_group(x)}. The {title(x)} {sized(x, 'before', 'after')}"
            for x in lines
        )

    for outcome in ("worse", "higher", "lower"):
        yield from groups(outcome)
    for line in (line for line in numbers.gap_changes if line["outcome"] != "undecided"):
        sizes = sized(line, "gap_before", "gap_after")
        yield f"{about(line)}: the gap {line['outcome']} for {_gap(line)}. In {title(line)}, it {sizes}"
    yield from groups("better")
