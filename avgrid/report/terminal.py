"""A report's two headline tables, for the terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from avgrid.errors import printable
from avgrid.report.analysis import COLUMNS, ROW, Report
from avgrid.report.family import Line
from avgrid.study.spec import NO_VIDEO

BLANK = "–"


def output() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = 240  # a log does not wrap
    return console


def plain(text: object) -> Text:
    """Text that can neither style nor steer a terminal."""
    return Text(printable(text))


def say(console: Console, text: object) -> None:
    console.print(plain(text), soft_wrap=True)


def print_table(
    console: Console, title: str, left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """`left` heads the columns of words, and `right` those of numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in left:
        table.add_column(plain(name), overflow="fold")
    for name in right:
        table.add_column(plain(name), justify="right", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console.print()
    say(console, title)
    console.print(table)


def print_report(console: Console, report: Report, baselines: Mapping[str, str]) -> None:
    """`baselines` names, for a cascade, the stage that stands in if it has no cells without video."""
    within = [name for name in report.overall[0] if name not in (*ROW, *COLUMNS["overall"])]
    _print_overall(console, report, within, baselines)
    if report.gaps:
        _print_gaps(console, report, within)
    elif report.groups:
        say(console, "No comparison has two groups, so there are no gaps.")


def _number(value: float | None, form: str = ".1f") -> str:
    return BLANK if value is None else format(value, form)


def _p(value: float | None) -> str:
    return "<.0001" if value is not None and value < 0.0001 else _number(value, ".4f")


def _print_overall(console: Console, report: Report, within: list[str], baselines: Mapping[str, str]) -> None:
    def place(line: Line) -> tuple[str, ...]:
        return line["noise"], *(line[name] for name in within)

    heard = {(line["stage"], *place(line)): line for line in report.overall if line["video"] == NO_VIDEO}
    seeing = {line["stage"] for line in report.overall if line["video"] != NO_VIDEO}
    rows = []
    notes: dict[str, None] = {}

    def value(line: Line | None) -> str:
        if line and line["note"]:
            notes["† Some cells failed or are pending, so this is not comparable."] = None
        return _number(line["value"]) + "†" * bool(line["note"]) if line else BLANK

    for line in report.overall:
        stage = line["stage"]
        if line["video"] == NO_VIDEO and stage in seeing:
            continue
        seen, alone = (None if line["video"] == NO_VIDEO else line), heard.get((stage, *place(line)))
        if not alone and (alone := heard.get((baselines.get(stage), *place(line)))):
            notes[f"The audio-only figures of {stage} are those of its first model, {alone['stage']}."] = None
        known = seen and alone and None not in (seen["value"], alone["value"])
        change = _number(seen["value"] - alone["value"], "+.1f") if known and seen and alone else BLANK
        rows.append(
            [
                stage,
                *(part or BLANK for part in place(line)),
                line["video"],
                value(seen),
                value(alone),
                change,
            ]
        )
    title = "Table 1. Word error rate (%), audio-visual against audio-only"
    print_table(
        console, title, ["model", "noise", *within, "video"], ["audio-visual", "audio-only", "change"], rows
    )
    for note in notes:
        say(console, note)


def _print_gaps(console: Console, report: Report, within: list[str]) -> None:
    def starred(line: Line) -> bool:
        return line["p_adjusted"] is not None and line["p_adjusted"] <= report.alpha

    names = ["model", "noise", *within, "video", "compare", "highest", "lowest"]
    rows = [
        [
            *(line[name] or BLANK for name in names),
            _number(line["gap"]) + ("*" if starred(line) else " "),
            BLANK if line["low"] is None else f"{line['low']:.1f} to {line['high']:.1f}",
            _p(line["p_adjusted"]),
            _p(line["p_within_clip"]),
        ]
        for line in report.gaps
    ]
    numbers = ["gap", f"{100 * (1 - report.alpha):g}% interval", "p_adjusted", "p_within_clip"]
    print_table(console, "Table 2. Largest gaps in word error rate (points)", names, numbers, rows)
    say(
        console,
        f"* p_adjusted ≤ {report.alpha:g}: whole units shuffled {report.draws:,} times at most, "
        f"max-T within each family, Bonferroni across {report.families}.",
    )
    if others := sum(map(starred, report.pairs)) - sum(map(starred, report.gaps)):
        say(
            console,
            f"{others} narrower gap{'s are' if others > 1 else ' is'} significant too: see pairs.csv.",
        )
    notes = dict.fromkeys(
        f"{line['compare']}: {note}" for line in report.gaps for note in line["note"].split("; ") if note
    )
    for note in list(notes)[:12]:
        say(console, f"Note, {note}.")
    if len(notes) > 12:
        say(console, "More notes are in gaps.csv.")
