"""What transcripts add to a report: further metrics, answers that are no transcripts, and what makes gaps."""

from collections.abc import Iterator

from avgrid.analysis.cells import Scoring
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import first_few, level, number, row_name, span, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Linked, Section, Table
from avgrid.report.sections.headlines import metric_table
from avgrid.report.sections.transcribe import normalisers, words
from avgrid.tasks.transcribe.metrics import FLAG_RATES, METRICS, ODD_RATES, SIMILARITY


def sections(results: Results, scoring: Scoring) -> Iterator[Section]:
    if "wer" not in results.metrics:  # a classification without a transcript among its fields
        return
    yield words.section(results, scoring)
    yield normalisers.section(results, scoring)
    odd_rates = list(ODD_RATES.values())
    measures = [metric for metric in METRICS if metric not in (*odd_rates, *FLAG_RATES.values())]
    if not results.analysis.wants(SIMILARITY.name):
        measures.remove(SIMILARITY)
    brief = bool(results.analysis.metrics) and "face" not in results.labels.tables
    tables = [metric_table(results, "metrics", "Every measure of the transcripts", measures, brief)]
    tables.append(_flag_table(results))
    names = {metric.name for metric in odd_rates}
    text = "No answer was flagged as a refusal, a sound description, an echo of the prompt or runaway text."
    if any(line["value"] for line in results.report.overall if line["metric"] in names):
        tables.append(metric_table(results, "oddities", "Odd answers (% of cells)", odd_rates))
        text = "Odd answers are flagged by English phrases and by length. They are scored like any other."
    yield Section("Transcripts", [text], tables=tables, warnings=list(_wrong_language(results)))


def _flag_table(results: Results) -> Table:
    def with_interval(line: Line) -> Linked:
        return Linked(number(line["value"]) + ("" if line["low"] is None else f" ({span(line)})"), [line])

    report = results.report
    wanted = [metric.name for metric in FLAG_RATES.values() if metric.name in results.metrics]
    lines = [line for line in (*report.overall, *report.groups) if line["metric"] in wanted]
    names, rows = varying(lines, results.row_names), []
    for of_row in grouped(lines, results.place):
        for some in grouped(of_row, lambda line: (line.get("compare"), line.get("group"))):
            first, by_name = some[0], {line["metric"]: line for line in some}
            head = [*(first[name] for name in names), first.get("compare"), first.get("group", "(everyone)")]
            rows.append([*head, first["units"], *(with_interval(by_name[name]) for name in wanted)])
    notes = [
        f"In brackets is the {level(report.alpha)} interval over units. A transcript is unusable if its word "
        "error rate is over 50%. The other two flags come from the texts alone: read the answers behind them."
    ]
    title = "Unusable, invented and wrong-language transcripts (% of cells)"
    return Table("unusable", title, [*names, "compare", "group"], ["units", *wanted], rows, notes)


def _wrong_language(results: Results) -> Iterator[str]:
    overall, metric = results.report.overall, FLAG_RATES["wrong_language"]
    names = varying(overall, results.row_names)
    lines = sorted(
        (x for x in overall if x["metric"] == metric.name and x["value"]), key=lambda x: -x["value"]
    )
    if found := [f"{row_name(line, names)} ({number(line['value'])}% of cells)" for line in lines]:
        yield (
            f"Some transcripts seem to be in the wrong language or script: {first_few(found, 3, '; ')}. "
            "`avgrid show --where wrong_language=true` prints them."
        )
