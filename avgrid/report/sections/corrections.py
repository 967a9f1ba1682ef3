"""How many references people have checked by ear, and corrected, in each group."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.report.parts import Data, Section, Table
from avgrid.study import reviewed
from avgrid.study.attributes import JOIN, full_name

_TITLE = "References checked by ear"
_COUNTS = ("references", "heard", *reviewed.STATUSES)
_HEADS = ("references", "heard", "right as written", "corrected", "disputed", "unclear")
_UNEVEN = 0.1  # between two groups' shares of references that were heard


def section(results: Results) -> Section:
    tables = results.labels.tables
    kind = next((kind for kind, table in tables.items() if reviewed.STATUS in table.column_names), None)
    if kind is None:
        return Section(_TITLE)
    statuses = tables[kind][reviewed.STATUS].to_pylist()
    everyone = _line(None, None, statuses)
    comparisons = list(_comparisons(results, kind, statuses))
    lines = [everyone, *(line for some in comparisons for line in some)]
    rows = [[x["compare"] or "all", x["group"], *(f"{x[name]:,}" for name in _COUNTS)] for x in lines]
    notes = ["Disputed means that the listeners disagreed, and unclear that they could not tell."]
    if everyone["disputed"]:
        notes.append(
            "A disputed reference keeps any correction from an earlier round, and counts as disputed."
        )
    if everyone["heard"] < everyone["references"]:
        notes.append(
            "Unless the clips were picked at random, these counts do not say how many of the other "
            "references are wrong, and the corrections favour the models whose errors picked the clips."
        )
    return Section(
        _TITLE,
        tables=[
            Table("corrections", f"{_TITLE}, in each group", ["compare", "group"], _HEADS, rows, notes, True)
        ],
        data=[Data("corrections", ["compare", "group", *_COUNTS], lines)],
        warnings=[text for some in comparisons for text in _uneven(some)] if everyone["corrected"] else [],
    )


def _line(compare: str | None, group: str | None, statuses: Sequence[str]) -> Line:
    counts = Counter(statuses)
    found = {status: counts[status] for status in reviewed.STATUSES}
    totals = {"references": len(statuses), "heard": sum(found.values())}
    return {"compare": compare, "group": group, **totals, **found}


def _comparisons(results: Results, kind: str, statuses: Sequence[str]) -> Iterator[list[Line]]:
    """Faces share all the clips, so only the clips' own attributes make groups here."""
    labels, analysis = results.labels, results.analysis
    for names in dict.fromkeys([*analysis.comparisons(), *((name,) for name in analysis.within)]):
        columns = [full_name(name, labels.attributes) for name in names]
        if not all(column.startswith(f"{kind}.") for column in columns):
            continue
        values, codes = zip(*map(labels.coded, columns), strict=True)
        members = defaultdict[tuple[int, ...], list[str]](list)
        for status, *code in zip(statuses, *codes, strict=True):
            members[tuple(code)].append(status)
        lines = []
        for code_of_group, own in sorted(members.items()):
            parts = [texts[place] for texts, place in zip(values, code_of_group, strict=True)]
            if all(parts):
                lines.append(_line(JOIN.join(names), JOIN.join(parts), own))
        if lines:
            yield lines


def _uneven(lines: Sequence[Line]) -> Iterator[str]:
    def share(line: Line) -> float:
        return float(line["heard"] / line["references"])

    least, most = min(lines, key=share), max(lines, key=share)
    if share(most) - share(least) > _UNEVEN:
        yield (
            f"People checked {share(most):.0%} of the references of {most['compare']} '{most['group']}' and "
            f"{share(least):.0%} of those of '{least['group']}'. Corrections may have changed their gap for "
            "that reason alone."
        )
