"""What the findings and the first screen both need to know of a pair of groups."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from avgrid.analysis.estimates.family import Family
from avgrid.analysis.layout import Comparison
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import listed, number, quoted, varying
from avgrid.models.base import grouped
from avgrid.tasks.metrics import Metric
from avgrid.tasks.respond.metrics import is_of_verdicts

_MOST_PAIRS = 3  # that one finding spells out


def sides(line: Line, metric: Metric) -> tuple[str, str]:
    """The group that is served worse, and then the other. Where neither is, the higher comes first."""
    if metric.has_direction and metric.higher_is_better:
        return line["lowest"], line["highest"]
    return line["highest"], line["lowest"]


def behind(metrics: Iterable[Metric]) -> str:
    """What a group does whose gap, in a table of changes, is positive."""
    directed = {metric.has_direction for metric in metrics}
    if len(directed) > 1:
        return "fares worse, or scores lower if the score has no good end"
    return "scores lower" if False in directed else "fares worse"


def other_pairs(lines: Sequence[Line], metric: Metric) -> str:
    """Names every group that is behind another."""
    by_group = grouped((sides(line, metric) for line in lines), lambda pair: pair[0])
    named = (f"{quoted(some[0][0])} than {listed(quoted(other) for _, other in some)}" for some in by_group)
    way = "served worse" if metric.has_direction else "higher"
    count = f"{len(lines)} more pair{'s differ' if len(lines) > 1 else ' differs'}"
    if len(lines) > _MOST_PAIRS:
        behind = ", ".join(quoted(some[0][0]) for some in by_group)
        return f"{count} too ({way} than some other group: {behind}). pairs.csv has each pair."
    return f"{count} too ({way}: {'; '.join(named)})."


def differs(value: float | None, other: float | None, gap: float) -> bool:
    """Whether a gap is not simply the difference of its groups' values."""
    return value is None or other is None or number(abs(abs(value - other) - gap)) != number(0)


class Lookup:
    """A report's lines by their row, and the words that name a row."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._names = results.row_names

    def place(self, line: Line) -> tuple[str, ...]:
        return tuple(line[name] for name in self._names)

    @cached_property
    def _groups(self) -> dict[tuple[object, ...], Line]:
        lines = self.results.main(self.results.report.groups)
        return {(self.place(x), x["compare"], x["group"]): x for x in lines}

    @cached_property
    def _families(self) -> dict[tuple[object, ...], tuple[Family, Comparison]]:
        return {
            (self.place(family.frame.scores.row), comparison.name): (family, comparison)
            for family in self.results.families
            for comparison in family.frame.layout.comparisons
        }

    @cached_property
    def conditions(self) -> list[str]:
        """The columns that tell one model's rows apart."""
        names = varying(self.results.report.overall, self._names)
        return [name for name in names if name not in ("stage", "model")]

    @cached_property
    def models(self) -> set[str]:
        return {line["model"] for line in self.results.report.overall}

    @cached_property
    def _overall(self) -> dict[tuple[str, ...], Line]:
        return {self.place(line): line for line in self.results.main(self.results.report.overall)}

    def overall(self, place: tuple[str, ...]) -> Line | None:
        return self._overall.get(place)

    def by_group(self, contrast: Line) -> list[Line]:
        """A difference between two rows, in each group that could be tested."""
        return [
            line
            for line in self.results.report.contrasts
            if (line["baseline"], line["changed"]) == (contrast["baseline"], contrast["changed"])
            and line["compare"] is not None
            and line["other_group"] is None
            and line["p_value"] is not None
            and self.place(line) == self.place(contrast)
        ]

    def metric(self, line: Line) -> Metric:
        return self.results.metrics[line["metric"]]

    def group(self, pair: Line, name: str) -> Line:
        return self._groups[self.place(pair), pair["compare"], name]

    def family(self, pair: Line) -> tuple[Family, Comparison]:
        return self._families[self.place(pair), pair["compare"]]

    def where(self, line: Line, but: str = "") -> str:
        """Such as " (noise “phone”)", or nothing if the model has one row."""
        parts = [f"{name} {quoted(line[name])}" for name in self.conditions if name != but]
        if line["stage"] != line["model"]:
            parts.append(
                f"{'judged by' if is_of_verdicts(line['metric']) else 'stage'} {quoted(line['stage'])}"
            )
        return f" ({', '.join(parts)})" if parts else ""


def the_model(lookup: Lookup, line: Line) -> str:
    """A table's only model is named after the file, which says nothing."""
    if lookup.results.labels.unit_noun and len(lookup.models) == 1:
        return "the model"
    return f"the model {quoted(line['model'])}"


def setting(lookup: Lookup, line: Line) -> str:
    """Such as "with the model “x” (noise “phone”)" or "for site “north”". Nothing for a single row."""
    model, where = the_model(lookup, line), lookup.where(line)
    if model != "the model":
        return f"with {model}{where}"
    return f"for {where[2:-1]}" if where else ""


def in_setting(lookup: Lookup, line: Line, claim: str) -> str:
    return ", ".join(filter(None, [setting(lookup, line), claim]))
