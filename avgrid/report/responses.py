"""Scoring a `respond` task: the responses' lengths, and each judge's verdicts, a response to a cell."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from avgrid.analysis import layout
from avgrid.analysis.judged.verdicts import Responses, Verdicts
from avgrid.analysis.results import Results
from avgrid.analysis.scores import Counts, Metric, Scores
from avgrid.report.parts import Section
from avgrid.report.scorer import Context, Scored, Scorer
from avgrid.report.sections.respond import by_prompt, pca, plackett_luce, raters
from avgrid.report.sections.respond import judges as judge_checks
from avgrid.report.transcripts import with_empty
from avgrid.runs.folder import StageRecord
from avgrid.runs.parquet import column
from avgrid.tasks.metrics import of_verdicts
from avgrid.tasks.respond.judging import METHODS

FIELD = "response"
LENGTH = Metric("response_words", "words in a response", percent=False, higher_is_better=True)
# Each method's metric: the end of its title, whether it is in percent, and its bounds.
_MEASURES = {
    "pointwise": ("rating", False, (1, 5)),
    "pairwise": ("win rate", True, (0, 1)),
    "best_worst": ("best minus worst", True, (-1, 1)),
}


def metric_of(method: str, quality: str) -> Metric:
    title, percent, bounds = _MEASURES[method]
    name, title = of_verdicts(method, quality), f"{quality.replace('_', ' ')}, {title}"
    return Metric(name, title, percent, higher_is_better=True, bounds=bounds, tested=True)


def widened(counts: Counts, group: np.ndarray, scored: np.ndarray, panel_size: float) -> Counts:
    """The same group totals, with the spread within each group made fit for a test of whole units.

    One group's wins are the others' losses. So among k groups, chance differences between voices open gaps
    k / (k − 1) times as wide as the spread within a group suggests: twice, for two groups.
    """
    totals, weights = (part.astype(float) for part in counts)
    sums = [np.bincount(group + 1, part * scored) for part in (totals, weights)]
    expected = weights * (sums[0] / np.maximum(sums[1], 1e-300))[group + 1]
    return Counts(expected + (totals - expected) * panel_size / (panel_size - 1), weights)


class ResponseScorer(Scorer):
    columns = (
        column("response_words", pa.int32(), "The length of a response."),
        column("judge_score", pa.float64(), "The primary quality's rating, or mean outcome over its trials."),
        column("judge_reply", pa.string(), "What a pointwise judge wrote. `answer` holds the response."),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.folder
        self._folder = context.folder
        self._plain: list[Scores] = []  # the rows before `widened`

    @classmethod
    def takes(cls, stage: StageRecord, study: Mapping[str, Any]) -> bool:
        return stage.task in ("respond", *METHODS)

    @cached_property
    def _responses(self) -> dict[str, Responses]:
        stages = (stage.name for stage in self._folder.record.stages if stage.task == "respond")
        return {name: Responses(self._folder, name, self.context.labels) for name in stages}

    @cached_property
    def _judges(self) -> dict[str, Verdicts]:
        return {s.name: Verdicts(self._folder, s) for s in self._folder.record.stages if s.judging}

    def batches(self, stage: StageRecord) -> Iterator[pa.Table]:
        if not stage.judging:
            yield self._responses[stage.name].cells
            return
        for judged in self._judges[stage.name].trials_of:
            cells = self._responses[judged].cells
            yield cells.append_column("model", pa.repeat(judged, len(cells)))

    def score(self, stage: StageRecord, cells: pa.Table) -> Iterator[Scored]:
        if not stage.judging:
            own = self._responses[stage.name]
            lengths = {
                "response_words": pa.array(own.words, mask=~own.answered),
                "status": with_empty(cells["status"], pa.array(own.words == 0)),
            }
            yield Scored(FIELD, {LENGTH: Counts(own.words, np.ones_like(own.words))}, lengths)
            return
        judge, judged = self._judges[stage.name], cells["model"][0].as_py()
        trials = judge.trials_of[judged]
        rows = np.array(list(trials))
        metrics = {
            metric_of(stage.task, quality): Counts(
                *(p[rows] for p in judge.counts(quality, judged, len(cells)))
            )
            for quality in judge.qualities
        }
        totals, weights = next(iter(metrics.values()))
        errors = judge.cells["error"].to_pylist()
        columns = {
            "status": [judge.status(numbers) for numbers in trials.values()],
            "error": [next(filter(None, (errors[n] for n in numbers)), None) for numbers in trials.values()],
            "judge_score": pa.array(totals / np.maximum(weights, 1), mask=weights == 0),
            "model_version": judge.cells["model_version"].take([numbers[0] for numbers in trials.values()]),
        }
        if stage.task == "pointwise":
            columns["judge_reply"] = judge.cells["answer"].take([number for (number,) in trials.values()])
        yield Scored(FIELD, metrics, columns, rows)

    def prepare(self, row: Scores) -> Scores:
        judge = self._judges.get(row.row["stage"])
        if self._folder.stage(row.row["model"]).scripted:  # all voices share its answers: they are no sample
            return replace(row, compare=())
        if not judge or judge.method == "pointwise":
            self._plain.append(row)
            return row
        self._plain.append(row := replace(row, compare=[tuple(judge.settings.compare)]))
        for each in layout.layouts(row, self.context.labels, self.context.analysis):
            group, metrics = each.comparisons[0].group, row.metrics.items()
            wider = {
                metric: widened(counts, group, row.scored, judge.panel_size) for metric, counts in metrics
            }
            row = replace(row, metrics=wider)
        return row

    def sections(self, results: Results) -> Iterable[Section]:
        study, judges = self.context.study, list(self._judges.values())
        yield from by_prompt.sections(self._plain, results, study["seed"])
        yield from plackett_luce.sections(judges, self._responses, results.analysis)
        yield from judge_checks.sections(judges, self._responses, results.analysis)
        yield from raters.sections(self._folder.path, judges, self._responses, results.analysis)
        if study["task"].get("pca", True):
            yield from pca.sections(self._folder, self._responses, self.context.labels, results.analysis)
