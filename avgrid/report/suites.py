"""Keeps the report of many conditions readable. Its files, and the page's tables, still hold every row."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from avgrid.analysis.estimates.pairs import FOUND
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.widening import Condition
from avgrid.analysis.wording import BLANK, heading, listed, number, row_name, varying
from avgrid.models.base import grouped
from avgrid.report.controlled import hidden_gaps
from avgrid.report.findings import findings
from avgrid.report.parts import Figure, Linked, Section, Table
from avgrid.report.sections.figure_rows import narrowed
from avgrid.report.sections.headlines import by_metric
from avgrid.report.sections.widening import changes_not_shown, changes_shown

_LEADING = 3
_MOST_LEVELS = 8  # on one axis, for each row to have findings of its own
_MOST_IN_TERMINAL = 30  # rows of a table
_MARKS = {"widens": "w", "narrows": "n", "reverses": "r"}


class Suite:
    """What is not significant on a crowded axis is folded into a sentence for each model, and one table."""

    def __init__(self, results: Results, conditions: Sequence[Condition]) -> None:
        self._results = results
        self._folded = {
            results.place(each.row.row)
            for some in grouped(conditions, lambda each: each.axis)
            if len({each.row.row[each.axis] for each in some}) >= _MOST_LEVELS
            for each in some
        }
        self._pairs = [x for x in results.main(results.report.pairs) if results.place(x) in self._folded]
        found = (line for line in self._pairs if line["outcome"] in FOUND)
        self._widest = {
            self._comparison(max(some, key=lambda x: (x["outcome"] == "gap", x["gap"])))
            for some in grouped(found, lambda x: (*_model(x), x["compare"]))
        }
        self._significant = set(map(self._comparison, filter(results.significant, self._pairs)))
        self.brief = self._only(self._significant)

    def _comparison(self, line: Line) -> tuple[str, ...]:
        return *self._results.place(line), line["compare"]

    def _only(self, comparisons: Collection[tuple[str, ...]], clean: bool = True) -> Results:
        """These comparisons of the folded rows, and with `clean` all of the other rows."""
        results, report = self._results, self._results.report
        if clean and not self._folded:
            return results
        pairs, gaps, groups = (
            [
                x
                for x in lines
                if self._comparison(x) in comparisons or (clean and results.place(x) not in self._folded)
            ]
            for lines in (report.pairs, report.gaps, report.groups)
        )
        return replace(results, report=replace(report, pairs=pairs, gaps=gaps, groups=groups))

    def findings(self, sections: Sequence[Section], advice: Sequence[str]) -> list[str]:
        """The terminal shows the first few, so each kind leads with some, and what was found comes first."""
        results, remarks, leading = self._results, [x.remarks for x in sections], self._only(self._widest)
        of_rows, others = findings(leading, remarks), self._significant - self._widest
        found = (x for x in results.main(leading.report.pairs) if x["outcome"] in FOUND)
        gaps = len(grouped(found, self._comparison))
        return [
            *(*of_rows[: min(gaps, _LEADING)], *changes_shown(results), *of_rows[_LEADING:gaps], *advice),
            *of_rows[gaps:_LEADING],
            *(text for each in sections for text in each.findings),
            *(*self._summaries(), *changes_not_shown(results), *of_rows[max(gaps, _LEADING) :]),
            *(findings(self._only(others, clean=False), remarks) if others else ()),
        ]

    def _summaries(self) -> Iterator[str]:
        results = self._results
        names = varying(results.report.overall, results.row_names)
        own = [name for name in names if name in ("stage", "model", "field")]
        rest = [name for name in names if name not in own]

        def under(rows: list[list[Line]]) -> str:
            where = [x[0][rest[0]] if len(rest) == 1 else f"({row_name(x[0], rest)})" for x in rows]
            return f"under {len(rows)} ({listed(where, 3)})" if rows else "under none"

        for lines in grouped(self._pairs, _model):
            parts = []
            for some in grouped(lines, lambda line: line["compare"]):
                rows = grouped(some, results.place)
                found = [row for row in rows if any(line["outcome"] in FOUND for line in row)]
                untested = [row for row in rows if all(line["p_value"] is None for line in row)]
                if len(untested) < len(rows):
                    but = f", and none could be tested {under(untested)}" * bool(untested)
                    parts.append(f"by {some[0]['compare']} {under(found)}{but}")
            if parts:
                count = len(grouped(lines, results.place))
                yield (
                    f"{row_name(lines[0], own)}: of the {count} other conditions, a gap is found "
                    f"{'; '.join(parts)}. pairs.csv says what each can and cannot rule out."
                )

    def titled(self, figures: Sequence[Figure]) -> list[Figure]:
        """Of figures that were drawn from `brief`."""
        more = "Of many conditions, only the clean one and those with a significant gap"
        return [narrowed(figure, more) if self._folded else figure for figure in figures]

    def shortened(self, sections: list[Section]) -> list[Section]:
        """With one table of all conditions, which stands in for the long ones in the terminal."""
        if not self._folded:
            return sections

        def brief(table: Table) -> Table:
            return replace(table, in_terminal=table.in_terminal and len(table.rows) <= _MOST_IN_TERMINAL)

        rest = (replace(each, tables=[*map(brief, each.tables)]) for each in sections)
        return [Section("Conditions", tables=list(self._tables())), *rest]

    def _tables(self) -> Iterator[Table]:
        results = self._results
        marks: dict[tuple[str, ...], set[str]] = {}
        for line in results.report.widening:
            marks.setdefault(results.place(line), set()).add(_MARKS.get(line["outcome"], ""))
        for line in results.main(results.report.pairs):
            marks.setdefault(results.place(line), set()).add("*" * (line["outcome"] in FOUND))
        found = {
            "c": hidden_gaps(results) if results.controls else [],
            "s": [line for line in results.report.subgroups if line["outcome"] == "found"],
        }
        for mark, some in found.items():
            for line in some:
                marks.setdefault(results.place(line), set()).add(mark)

        def cell(line: Line) -> Linked:
            lacking = "†" * bool(line["failed"] or line["pending"])
            own = "".join(sorted(marks.get(results.place(line), ())))
            return Linked(f"{own}{lacking} {number(line['value'])}".strip(), [line])

        for suffix, lines in by_metric(results, results.report.overall):
            names = varying(lines, results.row_names)
            own = [name for name in names if name in ("stage", "model")]
            rest = [name for name in names if name not in own]
            models = list(dict.fromkeys(row_name(line, own) for line in lines))
            rows = []
            for some in grouped(lines, lambda line, rest=rest: row_name(line, rest)):  # type: ignore[misc]
                cells = {row_name(line, own): cell(line) for line in some}
                rows.append([*(some[0][name] for name in rest), *(cells.get(name, BLANK) for name in models)])
            note = "* A gap was found. The condition widens (w), narrows (n) or reverses (r) a gap."
            note += " c: A gap shows only when controlled." * bool(found["c"])
            note += " s: The search found a subgroup." * bool(found["s"])
            if any(line["failed"] or line["pending"] for line in lines):
                note += " † Some cells failed or are pending."
            title = f"{heading(results.metrics[lines[0]['metric']])} under each condition"
            yield Table(f"conditions{suffix}", title, rest, models, rows, [note], True)


def _model(line: Line) -> tuple[str, ...]:
    return line["stage"], line["model"], line["field"]
