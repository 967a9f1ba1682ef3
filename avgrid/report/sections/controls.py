"""Raw and controlled gaps side by side, and the balance of their groups."""

from collections.abc import Iterator

from avgrid.analysis.estimates.balance import MOST_LABELS
from avgrid.analysis.lines import BALANCE, Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import (
    in_points,
    level,
    listed,
    number,
    p_value,
    row_name,
    span,
    starred,
    varying,
)
from avgrid.models.base import grouped
from avgrid.report.controlled import brought_out, hidden_gaps, is_shown, pair_of
from avgrid.report.opening import Significant
from avgrid.report.parts import Data, Section, Table
from avgrid.report.sections import headlines

_CAUTION = (
    "A control can remove part of a real harm. If a group speaks more slowly, or has cheaper microphones, "
    "and the model fails on those, its people are still served worse: the raw gap is what they meet."
)
_MOST_NOTES = 12
_MOST_IN_TERMINAL = 16  # rows of balance


def section(results: Results) -> Section:
    if not results.controls:
        return Section("Controls")
    hidden = hidden_gaps(results)
    shown = [*headlines.leading_pairs(results)]
    shown += [line for line in hidden if not any(line is other for other in shown)]
    names = varying(results.report.overall, results.row_names)
    return Section(
        "Controls",
        tables=[*_gap_tables(results, shown), *_balance_table(results, shown)],
        data=[Data("balance", [*results.row_names, *BALANCE], results.report.balance)],
        findings=[Significant(f"{row_name(line, names)}: {brought_out(results, line)}") for line in hidden],
    )


def _gap_tables(results: Results, shown: list[Line]) -> Iterator[Table]:
    interval = f"{level(results.report.alpha)} interval"
    for suffix, lines in headlines.by_metric(results, shown):
        names = [*varying(lines, results.row_names), "compare", "highest", "lowest"]
        fewer = any(
            x["uncontrolled_gap"] is not None and number(x["uncontrolled_gap"]) != number(x["gap"])
            for x in lines
        )
        rows = [
            [
                *(line[name] for name in names),
                headlines.gap_cell(results, line),
                span(line),
                *[number(line["uncontrolled_gap"])] * fewer,
                starred(number(line["controlled_gap"]), is_shown(results, line)),
                span(line, "controlled_low", "controlled_high"),
                p_value(line["controlled_p"]),
            ]
            for line in lines
        ]
        heads = ["raw", interval, *["without blanks"] * fewer, "controlled", interval, "controlled_p"]
        notes = [
            f"The controls are {listed(map(str, results.controls), 20)}. A negative gap has reversed.",
            _CAUTION,
        ]
        own = list(
            dict.fromkeys(
                f"Note, {x['highest']} against {x['lowest']}: {x['controlled_note']}."
                for x in lines
                if x["controlled_note"]
            )
        )
        notes += own[:_MOST_NOTES] + ["More notes are in pairs.csv."] * (len(own) > _MOST_NOTES)
        title = f"Raw and controlled gaps in {in_points(results.metrics[lines[0]['metric']])}"
        yield Table(f"controlled{suffix}", title, names, heads, rows, notes, True)


def _balance_table(results: Results, shown: list[Line]) -> Iterator[Table]:
    """Rows that have the same people have the same balance, which is given once."""
    wanted = {pair_of(results, line) for line in shown}
    lines = [line for line in results.report.balance if pair_of(results, line) in wanted]

    def cells(line: Line) -> tuple[object, ...]:
        mark = "" if line["label"] is None else "%"
        means = (None if line[n] is None else f"{line[n]:.4g}{mark}" for n in ("highest_mean", "lowest_mean"))
        return (
            *(line[name] for name in ("compare", "highest", "lowest", "control", "label")),
            *(*means, line["standardised_difference"], f"{line['overlap']:.0f}%"),
        )

    alike = list(grouped(lines, cells))
    agree = len(alike) == len({cells(line)[:5] for line in lines})
    names = [] if agree else varying(lines, results.row_names)
    rows = [[*(x[n] for n in names), *cells(x)] for x in ([some[0] for some in alike] if agree else lines)]
    notes = [
        "Each person counts once. The difference is in standard deviations. Overlap is the smaller share of "
        "a group that lies within the other's range, or has a label that the other has. A label with more "
        f"than {MOST_LABELS} values has only that."
    ]
    if rows:
        left = [*names, "compare", "highest", "lowest", "control", "label"]
        right = ["in highest", "in lowest", "difference", "overlap"]
        yield Table(
            "balance", "Balance of the controls", left, right, rows, notes, len(rows) <= _MOST_IN_TERMINAL
        )
