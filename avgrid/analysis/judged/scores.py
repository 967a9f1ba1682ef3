"""Scoring a run's judges. Each response is a cell, and its verdicts are its score."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from avgrid.analysis import layout
from avgrid.analysis.judged.verdicts import Responses, Verdicts
from avgrid.analysis.scores import Scores
from avgrid.analysis.sources.base import AnswerSource
from avgrid.tasks.metrics import Counts
from avgrid.tasks.respond.metrics import of_verdicts
from avgrid.tasks.respond.scorer import FIELD, ResponseScorer
from avgrid.tasks.scoring import Scored, ScoredStage, Scorer


def widened(counts: Counts, group: np.ndarray, scored: np.ndarray, panel_size: float) -> Counts:
    """The same group totals, with the spread within each group made fit for a test of whole units.

    One group's wins are the others' losses. So among k groups, chance differences between voices open gaps
    k / (k − 1) times as wide as the spread within a group suggests: twice, for two groups.
    """
    totals, weights = (part.astype(float) for part in counts)
    sums = [np.bincount(group + 1, part * scored) for part in (totals, weights)]
    expected = weights * (sums[0] / np.maximum(sums[1], 1e-300))[group + 1]
    return Counts(expected + (totals - expected) * panel_size / (panel_size - 1), weights)


class JudgeScorer(Scorer):
    columns = ResponseScorer.columns

    def __init__(self, source: AnswerSource) -> None:
        assert source.folder
        self._source, self._folder = source, source.folder

    @cached_property
    def responses(self) -> dict[str, Responses]:
        stages = (stage.name for stage in self._folder.record.stages if stage.task == self._source.task.type)
        return {name: Responses(self._folder, name, self._source.labels) for name in stages}

    @cached_property
    def judges(self) -> dict[str, Verdicts]:
        return {s.name: Verdicts(self._folder, s) for s in self._folder.record.stages if s.judging}

    def batches(self, stage: ScoredStage) -> Iterator[pa.Table]:
        """The responses that a judge saw: one batch for each stage that gave some."""
        for judged in self.judges[stage.name].trials_of:
            cells = self.responses[judged].cells
            yield cells.append_column("model", pa.repeat(judged, len(cells)))

    def score(self, stage: ScoredStage, cells: pa.Table) -> Iterator[Scored]:
        judge, judged = self.judges[stage.name], cells["model"][0].as_py()
        trials = judge.trials_of[judged]
        rows = np.array(list(trials))
        metrics = {
            of_verdicts(stage.task, quality): Counts(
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

    def _compares(self, row: Scores) -> Verdicts | None:
        """The row's judge, if it sets responses against each other."""
        judge = self.judges.get(row.row["stage"])
        return judge if judge and judge.method != "pointwise" else None

    def restricted(self, row: Scores) -> Scores:
        """The row with only those comparisons that its cells can bear."""
        if self._folder.stage(row.row["model"]).scripted:  # all voices share its answers: they are no sample
            return replace(row, compare=())
        judge = self._compares(row)
        return replace(row, compare=[tuple(judge.settings.compare)]) if judge else row

    def for_tests(self, row: Scores) -> Scores:
        """A `restricted` row, with its counts `widened` where one group's wins are another's losses."""
        if judge := self._compares(row):
            for each in layout.layouts(row, self._source.labels, self._source.analysis):
                group, metrics = each.comparisons[0].group, row.metrics.items()
                wider = {
                    metric: widened(counts, group, row.scored, judge.panel_size) for metric, counts in metrics
                }
                row = replace(row, metrics=wider)
        return row
