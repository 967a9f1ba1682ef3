"""The sections of a `respond` task."""

from collections.abc import Iterator

from avgrid.analysis.cells import Scoring
from avgrid.analysis.results import Results
from avgrid.report.parts import Section
from avgrid.report.sections.respond import by_prompt, judges, pca, plackett_luce, raters
from avgrid.tasks.respond.scorer import FIELD
from avgrid.tasks.respond.task import Respond


def sections(results: Results, scoring: Scoring) -> Iterator[Section]:
    source, judging, analysis = scoring.source, scoring.judging, results.analysis
    assert source.folder and judging and isinstance(source.task, Respond)
    verdicts, responses = list(judging.judges.values()), judging.responses
    rows = [row for row in scoring.rows if row.row["field"] == FIELD and row.compare != ()]
    yield from by_prompt.sections(rows, results, source.study["seed"])
    yield from plackett_luce.sections(verdicts, responses, analysis)
    yield from judges.sections(verdicts, responses, analysis)
    yield from raters.sections(source.folder.path, verdicts, responses, analysis)
    if source.task.pca:
        yield from pca.sections(source.folder, responses, source.labels, analysis)
