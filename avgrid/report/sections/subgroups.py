"""The subgroups that a search found to be served worse."""

from collections.abc import Iterator, Sequence

from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.results import Results
from avgrid.analysis.search.whole import COLUMNS, EVERYONE, Search
from avgrid.analysis.wording import (
    counted,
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
from avgrid.report.opening import Significant
from avgrid.report.parts import Data, Section, Table

_TITLE = "Subgroup search"
_MOST_FINDINGS = 3  # of a row
_NEAREST = 3  # shown where none was found


def section(results: Results) -> Section:
    if not (search := results.search):
        return Section(_TITLE)
    data = [Data("subgroups", [*results.row_names, *COLUMNS], search.lines)]
    tested = [line for line in search.lines if line["p_value"] is not None]
    scope = _scope(results, search, tested)
    if not tested:
        finding = f"No subgroup by {listed(results.analysis.search)} could be tested, so nothing is known."
        return Section(_TITLE, data=data, findings=[" ".join([finding, *scope[1:]])])
    names = varying(results.report.overall, results.row_names)
    found = [line for line in tested if line["outcome"] == "found"]
    shown = [line for line in tested if line["outcome"] in ("found", "undecided")]
    rows = [
        [
            *(line[name] for name in (*names, "subgroup", "against", "units")),
            *(number(line["value"]), number(line["rest_value"])),
            *(
                starred(number(line["gap"]), line["outcome"] == "found"),
                span(line),
                p_value(line["p_adjusted"]),
            ),
        ]
        for line in shown or sorted(tested, key=lambda line: line["p_value"])[:_NEAREST]
    ]
    directed = all(results.metrics[line["metric"]].has_direction for line in tested)
    heads = [
        "units",
        "value",
        "the rest",
        "worse by" if directed else "differs by",
        f"{level(results.report.alpha)} interval",
        "p_adjusted",
    ]
    title = f"Subgroups that {'are served worse' if directed else 'stand out'}"
    title = title if found else "The subgroups that came nearest to standing out"
    notes = [
        f"* p_adjusted ≤ {results.report.alpha:g}, over the whole search. subgroups.csv has all subgroups.",
        " ".join(scope),
    ]
    return Section(
        _TITLE,
        text=[
            "Each subgroup was set against the rest by a one-sided test of Welch's statistic. The p-values "
            f"were corrected over all subgroups and rows by the max-T method, with {search.draws:,} shuffles "
            "of whole units. The intervals allow for the search too."
            + " A score that has no good end was searched at both ends."
            * (not directed)
        ],
        tables=[Table("subgroups", title, [*names, "subgroup", "against"], heads, rows, notes, True)],
        data=data,
        findings=list(_findings(results, search, tested, names)),
    )


def _scope(results: Results, search: Search, tested: Sequence[Line]) -> list[str]:
    rows = len({results.place(line) for line in tested})
    said = [f"{counted(len(tested), 'subgroup')} tested{f' in {rows} rows' if rows > 1 else ''}."]
    reasons = {
        f"with fewer than {results.analysis.min_units} units in or outside them": search.left_out["small"],
        "with the same people as another": search.left_out["same"],
        "whose clips are too few and unlike the others'": len(search.lines) - len(tested),
    }
    if left_out := [f"{count} {reason}" for reason, count in reasons.items() if count]:
        said.append(f"Left out: {'; '.join(left_out)}.")
    return [*said, *search.notes]


def _findings(
    results: Results, search: Search, tested: Sequence[Line], names: Sequence[str]
) -> Iterator[str]:
    used = [name for name in results.analysis.search if name not in search.idle]
    scope = f"{counted(len(tested), 'subgroup')} by {listed(used)}"
    directed = all(results.metrics[line["metric"]].has_direction for line in tested)
    stands_out = "is served worse" if directed else "stands out"
    for lines in grouped(tested, results.place):
        where, found = row_name(lines[0], names), [line for line in lines if line["outcome"] == "found"]
        for line in found[:_MOST_FINDINGS]:
            yield Significant(f"{where}: {' '.join(_found(results, line, lines))}")
        if others := [line["subgroup"] for line in found[_MOST_FINDINGS:]]:
            yield Significant(f"{where}: these stand out too: {', '.join(map(quoted, others))}.")
        if doubtful := [line["subgroup"] for line in lines if line["outcome"] == "undecided"]:
            yield f"{where}: too many answers are missing to tell if {listed(doubtful, 2)} {stands_out}."
    if any(line["outcome"] == "found" for line in tested):
        yield (
            f"The search tested {scope}, and its p-values allow for that. A gap that is found by search is "
            "overstated, since it was picked for being large: go by the interval, or measure it anew."
        )
    else:
        yield (
            f"A search of {scope} found none that {stands_out}. That rules out no gap, least of all in "
            "small subgroups."
        )
    if search.idle:
        yield f"No subgroup by {listed(search.idle)} could be tested, so nothing is known of those."


def _found(results: Results, line: Line, of_row: Sequence[Line]) -> Iterator[str]:
    metric = results.metrics[line["metric"]]
    verb = "is served worse than" if metric.has_direction else "differs from"
    yield (
        f"the search found that {quoted(line['subgroup'])} ({line['units']} {line['noun']}) {verb} "
        f"{line['against']}: the {in_sentence(metric)} is {number(line['gap'])}{' points' * metric.percent} "
        f"{line['direction']} ({level(results.report.alpha)} interval "
        f"{span(line)}, adjusted p = {line['p_adjusted']:.2g})."
    )
    if count := sum(other["explained_by"] == line["subgroup"] for other in of_row):
        yield f"It accounts for {counted(count, 'overlapping subgroup')} too."
    yield from (f"They are {note.text}." for note in notes_of(line, "same_people"))
    if notes_of(line, "different_clips") and line["against"] == EVERYONE:
        yield "It has other clips than the rest, so this holds only if they were not chosen to be harder."
