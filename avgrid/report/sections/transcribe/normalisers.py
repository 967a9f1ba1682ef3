"""Whether the findings survive the other normalisers."""

from collections.abc import Iterator, Sequence

from avgrid.analysis.cells import Scoring
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.transcripts import normalisers
from avgrid.analysis.wording import level, listed, number, p_value, quoted, row_name, span, starred, varying
from avgrid.models.base import grouped
from avgrid.report.opening import Caveat, Significant
from avgrid.report.parts import Data, Section, Table

_PAIR = ("compare", "highest", "lowest")
_MOST_GAPS = 60


def section(results: Results, scoring: Scoring) -> Section:
    lines = normalisers.lines(results, scoring.path, scoring.source.study["seed"])
    columns = results.row_columns(normalisers.COLUMNS)
    written = [line | {column: line["pair"][name] for name, column in columns.items()} for line in lines]
    data = [Data("normalisers", [*columns.values(), *normalisers.COLUMNS], written)]
    if not lines:
        return Section("Other normalisers", data=data)
    names = varying(results.report.overall, results.row_names)
    by_pair = grouped(lines, lambda line: _key(results, line))  # the report's own normaliser first
    shown = sorted(by_pair, key=lambda some: (not some[0]["significant"], -some[0]["gap"]))[:_MOST_GAPS]
    rows = [
        [
            *(line["pair"][name] for name in (*names, *_PAIR)),
            line["normaliser"],
            starred(number(line["gap"]), line["significant"]),
            span(line),
            p_value(line["p_adjusted"]),
        ]
        for some in shown
        for line in some
    ]
    heads = ["gap", f"{level(results.report.alpha)} interval", "p_adjusted"]
    notes = ["A negative gap has turned over."]
    if len(shown) < len(by_pair):
        notes.append(f"normalisers.csv has {len(by_pair) - len(shown):,} more pairs.")
    left = [*map(columns.__getitem__, names), *_PAIR, "normaliser"]
    table = Table("normalisers", "Gaps under each normaliser", left, heads, rows, notes)
    text = (
        "The same answers were scored and tested again under each normaliser that suits their references. "
        f"With over {normalisers.FEW_CELLS:,} cells, that is done only in rows that have a significant gap. "
        "The findings rest on the first normaliser, and no correction spans the others."
    )
    return Section(
        "Other normalisers",
        [text],
        tables=[table],
        data=data,
        findings=list(_found_only_by_others(results, by_pair, names)),
        remarks={_key(results, own): _survival(others) for own, *others in by_pair if own["significant"]},
    )


def _key(results: Results, line: Line) -> tuple[object, ...]:
    return results.place(line["pair"]), *(line[name] for name in _PAIR)


def _survival(others: Sequence[Line]) -> str:
    if lost := [line for line in others if not (line["significant"] and line["gap"] > 0)]:
        return Caveat(f"But it depends on the normaliser, and is not shown under {_under(lost)}.")
    return (
        f"It survives every other normaliser that suits the text ({listed(x['normaliser'] for x in others)})."
    )


def _found_only_by_others(results: Results, by_pair: list[list[Line]], names: Sequence[str]) -> Iterator[str]:
    """One pair of each comparison in which the report's own normaliser shows no gap."""
    for pairs in grouped(by_pair, lambda some: _key(results, some[0])[:2]):
        own, *others = max(pairs, key=lambda some: sum(line["significant"] for line in some))
        shown = [line for line in others if line["significant"]]
        if shown and not any(some[0]["significant"] for some in pairs):
            yield Significant(
                f"{row_name(own['pair'], names)}: by {own['compare']}, the gap of "
                f"{quoted(own['highest'])} over {quoted(own['lowest'])} depends on the normaliser. "
                f"It is not shown under {_under([own])}, and is significant under {_under(shown)}."
            )


def _under(lines: Sequence[Line]) -> str:
    return ", ".join(
        f"`{line['normaliser']}` ({number(line['gap'])}, adjusted p {p_value(line['p_adjusted'])})"
        for line in lines
    )
