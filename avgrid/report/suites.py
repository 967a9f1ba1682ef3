"""Keeps the report of many conditions readable. Its files, and the page's tables, still hold every row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from avgrid.analysis.estimates.pairs import FOUND
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.widening import Condition
from avgrid.analysis.wording import BLANK, heading, listed, number, row_name, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Figure, Linked, Section, Table
from avgrid.report.sections.headlines import by_metric

_MOST_LEVELS = 8  # on one axis, for each row to have findings of its own
_MOST_IN_TERMINAL = 30  # rows of a table
_MARKS = {"widens": "w", "narrows": "n", "reverses": "r"}


class Suite:
    """The rows of a crowded axis are folded into a sentence for each model, and one table."""

    def __init__(self, results: Results, conditions: Sequence[Condition]) -> None:
        self._results, report = results, results.report
        self._folded = {
            results.place(each.row.row)
            for some in grouped(conditions, lambda each: each.axis)
            if len({each.row.row[each.axis] for each in some}) >= _MOST_LEVELS
            for each in some
        }
        self._pairs = [x for x in results.main(report.pairs) if results.place(x) in self._folded]
        self.brief = results  # with the clean rows, and of the others each comparison's widest gap
        if self._folded:
            found = (line for line in self._pairs if line["outcome"] in FOUND)
            widest = {
                self._comparison(max(some, key=lambda x: (x["outcome"] == "gap", x["gap"])))
                for some in grouped(found, lambda x: (*_model(x), x["compare"]))
            }
            pairs, gaps, groups = (
                [x for x in lines if results.place(x) not in self._folded or self._comparison(x) in widest]
                for lines in (report.pairs, report.gaps, report.groups)
            )
            self.brief = replace(results, report=replace(report, pairs=pairs, gaps=gaps, groups=groups))

    def _comparison(self, line: Line) -> tuple[str, ...]:
        return *self._results.place(line), line["compare"]

    def findings(self) -> Iterator[str]:
        results = self._results
        names = varying(results.report.overall, results.row_names)
        own = [name for name in names if name in ("stage", "model", "field")]
        rest = [name for name in names if name not in own]
        for lines in grouped(self._pairs, _model):
            parts = []
            for some in grouped(lines, lambda line: line["compare"]):
                found = grouped((line for line in some if line["outcome"] in FOUND), results.place)
                where = [x[0][rest[0]] if len(rest) == 1 else f"({row_name(x[0], rest)})" for x in found]
                under = f"{len(found)} ({listed(where, 3)})" if found else "none"
                if any(line["p_value"] is not None for line in some):
                    parts.append(f"by {some[0]['compare']} under {under}")
            if parts:
                count = len(grouped(lines, results.place))
                yield (
                    f"{row_name(lines[0], own)}: of the {count} other conditions, a gap is found "
                    f"{'; '.join(parts)}. pairs.csv says what each can and cannot rule out."
                )

    def titled(self, figures: Sequence[Figure]) -> list[Figure]:
        """Of figures that were drawn from `brief`."""
        more = ". Of many conditions, only the clean one and those with the widest gaps" * bool(self._folded)
        return [replace(figure, title=figure.title + more) for figure in figures]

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
            if any(line["failed"] or line["pending"] for line in lines):
                note += " † Some cells failed or are pending."
            title = f"{heading(results.metrics[lines[0]['metric']])} under each condition"
            yield Table(f"conditions{suffix}", title, rest, models, rows, [note], True)


def _model(line: Line) -> tuple[str, ...]:
    return line["stage"], line["model"], line["field"]
