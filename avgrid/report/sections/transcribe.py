"""What transcripts add to a report: their further metrics, and the answers that are no transcripts."""

from collections.abc import Iterator

from avgrid.analysis.cells import Scoring
from avgrid.analysis.results import Results
from avgrid.report.parts import Section
from avgrid.report.sections.headlines import metric_table
from avgrid.tasks.transcribe.metrics import METRICS, ODD_RATES, SIMILARITY


def sections(results: Results, scoring: Scoring) -> Iterator[Section]:
    odd_rates = list(ODD_RATES.values())
    measures = [metric for metric in METRICS if metric not in odd_rates]
    if not results.analysis.wants(SIMILARITY.name):
        measures.remove(SIMILARITY)
    brief = bool(results.analysis.metrics) and "face" not in results.labels.tables
    tables = [metric_table(results, "metrics", "Every measure of the transcripts", measures, brief)]
    names = {metric.name for metric in odd_rates}
    text = "No answer was flagged as a refusal, a sound description, an echo of the prompt or runaway text."
    if any(line["value"] for line in results.report.overall if line["metric"] in names):
        tables.append(metric_table(results, "oddities", "Odd answers (% of cells)", odd_rates))
        text = "Odd answers are flagged by English phrases and by length. They are scored like any other."
    yield Section("Transcripts", [text], tables=tables)
