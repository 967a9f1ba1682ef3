"""Paired differences between models, and between conditions: their table and findings."""

from collections.abc import Iterator

from avgrid.analysis.contrasts import COLUMNS
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import (
    amount,
    counted,
    equals_p,
    in_sentence,
    level,
    listed,
    number,
    p_value,
    quoted,
    span,
    starred,
    varying,
)
from avgrid.models.base import grouped
from avgrid.report.gap_words import Lookup, the_model
from avgrid.report.opening import Significant
from avgrid.report.parts import Data, Linked, Section, Table
from avgrid.tasks.metrics import Metric
from avgrid.tasks.respond.metrics import is_relative

_OF_MODELS = ("model", "cascade")


def section(results: Results) -> Section:
    lines = results.report.contrasts
    data = [Data("contrasts", [*results.row_names, *COLUMNS], lines)]
    if not (whole := [line for line in lines if line["compare"] is None]):
        return Section("Models and conditions, paired", data=data)
    names = varying(results.report.overall, results.row_names)
    rows = [
        [
            *(line[name] for name in names),
            line["baseline"] if line["changed"] in _OF_MODELS else f"{line['changed']} {line['baseline']}",
            line["metric"],
            Linked(starred(number(line["difference"], "+"), results.significant(line)), [line]),
            *(span(line), p_value(line["p_adjusted"]), line["units"]),
        ]
        for line in whole
    ]
    heads = ["difference", f"{level(results.report.alpha)} interval", "p_adjusted", "units"]
    notes = [
        f"* p_adjusted ≤ {results.report.alpha:g}: a paired test over speakers or subjects, and faces if "
        "any, with Bonferroni's correction. contrasts.csv has the change in each group and each gap."
    ]
    brief = len(rows) <= 12 and "face" not in results.labels.tables
    title = "Paired differences, each row less its baseline"
    table = Table("contrasts", title, [*names, "baseline", "metric"], heads, rows, notes, brief)
    return Section(
        "Models and conditions, paired", tables=[table], data=data, findings=list(_findings(results))
    )


def between_models(results: Results) -> list[Line]:
    """Each pair of models, over everyone."""
    return [line for line in _over_everyone(results) if line["changed"] == "model"]


def _over_everyone(results: Results) -> list[Line]:
    """Without the scores that rank one row's responses among themselves, and so cannot tell rows apart."""
    lines = results.report.contrasts
    return [line for line in lines if line["compare"] is None and not is_relative(line["metric"])]


def ranked(line: Line, metric: Metric) -> tuple[str, str]:
    """The better of the two models or conditions, and then the other. Or else the higher first."""
    own = line["model" if line["changed"] == "cascade" else line["changed"]]
    leads = (line["difference"] > 0) == (metric.higher_is_better or not metric.has_direction)
    return (own, line["baseline"]) if leads else (line["baseline"], own)


def doubts(lookup: Lookup, line: Line) -> Iterator[str]:
    """What a difference over everyone must not be repeated without."""
    metric = lookup.metric(line)
    first, second = map(quoted, ranked(line, metric))
    if lost := lost_by_leader(lookup, line):
        yield f"But {first} lacks {number(lost)}% of its answers, which could account for that."
    if not metric.has_direction:
        return
    groups = lookup.by_group(line)
    turned = [
        quoted(x["group"]) if x["compare"] == groups[0]["compare"] else f"{x['compare']} {quoted(x['group'])}"
        for x in groups
        if x["p_value"] * len(groups) <= lookup.results.report.alpha
        and x["difference"] * line["difference"] < 0
    ]
    if turned:
        yield f"But for {listed(turned, 3)}, it is {second} that does better."


def lost_by_leader(lookup: Lookup, line: Line) -> float:
    """The percentage of answers that the better row lacks, if to fail on hard ones could have made it so."""
    metric = lookup.metric(line)
    own, base = (lookup.overall(subject.place) for subject in lookup.results.subjects(line))
    if not own or not base:
        return 0
    leader, other = (base, own) if ranked(line, metric)[0] == line["baseline"] else (own, base)
    scores = next(row for row in lookup.results.rows if lookup.place(row.row) == lookup.place(leader))
    low, high = metric.ends(scores.counts(metric))
    reach = (leader["missing"] - other["missing"]) / 100 * (metric.shown(high - low) or 0)
    return float(leader["missing"]) if reach >= abs(line["difference"]) else 0


def _findings(results: Results) -> Iterator[str]:
    """One for each two models that differ, and one for each model and kind of condition."""

    def kind(line: Line) -> tuple[object, ...]:
        if line["changed"] in _OF_MODELS:
            return line["changed"], line["metric"], ranked(line, results.metrics[line["metric"]])
        return line["changed"], line["stage"], line["model"], line["field"]

    lookup, shown = Lookup(results), filter(results.significant, _over_everyone(results))
    in_order = sorted(shown, key=lambda x: (x["changed"] not in _OF_MODELS, -abs(x["difference"])))
    for line, *others in grouped(in_order, kind):
        metric, axis = lookup.metric(line), line["changed"]
        first, second = map(quoted, ranked(line, metric))
        low, high = sorted(abs(line[end]) for end in ("low", "high"))
        way = "lower" if metric.has_direction and not metric.higher_is_better else "higher"
        size = (
            f"the {in_sentence(metric)} is {amount(abs(line['difference']), metric)} {way} "
            f"({level(results.report.alpha)} interval {number(low)} to {number(high)}, "
            f"adjusted p {equals_p(line['p_adjusted'])})"
        )
        verb = "does better" if metric.has_direction else "scores higher"
        if axis in _OF_MODELS:
            text = f"Overall, the model {first} {verb} than {second}{lookup.where(line)}: {size}."
            if others:
                text += f" It does so in {counted(len(others), 'more row')} too."
        else:
            text = (
                f"Overall, {the_model(lookup, line)} {verb} with {axis} {first} than with "
                f"{second}{lookup.where(line, axis)}: {size}."
            )
            if others:
                rest = (
                    " than with ".join(map(quoted, ranked(x, metric))) + lookup.where(x, axis) for x in others
                )
                text += f" It also {verb} with {listed(rest, 4, '; ')}."
        yield Significant(" ".join([text, *doubts(lookup, line)]))
