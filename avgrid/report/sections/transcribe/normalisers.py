"""Whether the findings survive the other normalisers."""

from collections.abc import Iterator, Sequence

from avgrid.analysis.cells import Scoring
from avgrid.analysis.estimates.pairs import FOUND
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.transcripts import normalisers
from avgrid.analysis.wording import level, listed, number, p_value, row_name, span, starred, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Data, Section, Table

_PAIR = ("compare", "highest", "lowest")
_MOST_GAPS = 60


def section(results: Results, scoring: Scoring) -> Section:
    lines = normalisers.lines(results, scoring.path, scoring.source.study["seed"])
    data = [Data("normalisers", [*results.row_names, *normalisers.COLUMNS], lines)]
    if not lines:
        return Section("Other normalisers", data=data)
    names = varying(results.report.overall, results.row_names)
    by_pair = grouped(lines, lambda line: _key(results, line))  # the report's own normaliser first
    shown = sorted(by_pair, key=lambda some: (not some[0]["significant"], -some[0]["gap"]))[:_MOST_GAPS]
    rows = [
        [
            *(line[name] for name in (*names, *_PAIR, "normaliser")),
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
    table = Table(
        "normalisers", "Gaps under each normaliser", [*names, *_PAIR, "normaliser"], heads, rows, notes
    )
    text = (
        "The same answers were scored and tested again under each normaliser that suits their references. "
        f"With over {normalisers.FEW_CELLS:,} cells, that is done only in rows that have a significant gap. "
        "The findings rest on the first normaliser, and no correction spans the others."
    )
    findings = list(_findings(results, by_pair, names))
    return Section("Other normalisers", [text], tables=[table], data=data, findings=findings)


def _key(results: Results, line: Line) -> tuple[object, ...]:
    return results.place(line), *(line[name] for name in _PAIR)


def _findings(results: Results, by_pair: list[list[Line]], names: Sequence[str]) -> Iterator[str]:
    """Of each comparison, the pair that its finding names; or one that only another normaliser finds."""
    outcomes = {_key(results, line): line["outcome"] for line in results.main(results.report.pairs)}
    survivors, fallen = [], 0
    for pairs in grouped(by_pair, lambda some: _key(results, some[0])[:2]):
        if found := [some for some in pairs if outcomes[_key(results, some[0])] in FOUND]:
            own, *others = max(found, key=lambda x: (outcomes[_key(results, x[0])] == "gap", x[0]["gap"]))
            if not (lost := [line for line in others if not (line["significant"] and line["gap"] > 0)]):
                survivors.append([line["normaliser"] for line in others])
                continue
            fallen += 1
            yield (
                f"{_about(own, names)} depends on the normaliser. It is shown under {_under([own])}, "
                f"and not under {_under(lost)}."
            )
        elif not any(some[0]["significant"] for some in pairs) and (
            hidden := [some for some in pairs if any(line["significant"] for line in some)]
        ):
            own, *others = max(hidden, key=lambda some: sum(line["significant"] for line in some))
            yield (
                f"{_about(own, names)} depends on the normaliser. It is not shown under {_under([own])}, "
                f"and is significant under {_under([line for line in others if line['significant']])}."
            )
    if survivors:
        which = "Each other gap" if fallen else "Each gap" if len(survivors) > 1 else "The gap"
        tried = listed(name for some in survivors for name in some)
        yield f"{which} that the findings name survives every other normaliser that suits its text ({tried})."


def _about(line: Line, names: Sequence[str]) -> str:
    return (
        f"{row_name(line, names)}: by {line['compare']}, the gap of {line['highest']} over {line['lowest']}"
    )


def _under(lines: Sequence[Line]) -> str:
    return ", ".join(
        f"`{line['normaliser']}` ({number(line['gap'])}, adjusted p {p_value(line['p_adjusted'])})"
        for line in lines
    )
