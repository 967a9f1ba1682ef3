"""Scores that another harness gave. No study has this task: `analyze --score` does."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from avgrid.tasks.base import Task
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.scoring import ScoreColumn, Scored, ScoredStage, Scorer, ScoringOptions

NAME = "score"  # of the field, the metric and the column
_ERROR_RATE = re.compile(r"(?<![a-z])([wcmsd]er|wil|error.?rate)(?![a-z])")
_OF_ERRORS = re.compile(r"[wcmsd]er|wil|err|errs|errors?|loss|wrong|incorrect|mistakes?|distance")
_OF_MERIT = re.compile(r"acc|accuracy|correct|right|exact|bleu|chrf|mos|quality|similarity")


def higher_is_better(names: Sequence[str], lower_is_better: bool | None) -> bool:
    """As the user says, or else unless all the scores' names speak of errors."""
    if lower_is_better is not None:
        return not lower_is_better
    return not all(any(map(_OF_ERRORS.fullmatch, re.findall("[a-z]+", name.lower()))) for name in names)


def has_direction(names: Sequence[str], lower_is_better: bool | None) -> bool:
    """Whether the user or the scores' names say which end is good. A `latency` or a `score` does not."""
    if lower_is_better is not None or not higher_is_better(names, None):
        return True
    words = [re.findall("[a-z]+", name.lower()) for name in names]
    return all(
        any(map(_OF_MERIT.fullmatch, own)) and not any(map(_OF_ERRORS.fullmatch, own)) for own in words
    )


def usual_range(name: str, scores: np.ndarray) -> tuple[float, float] | None:
    """Good scores must not make the scale look short, nor a few wild ones make it look long."""
    if scores.min() >= 0 and _ERROR_RATE.search(name.lower()):
        of_flawed = np.median(scores[scores > 0]) if scores.any() else 0  # most clips may be perfect
        return 0, 100 if max(np.quantile(scores, 0.9), of_flawed) > 3 else 1
    if scores.min() >= 0 and scores.max() <= 1:
        return 0, 1
    low, high = np.quantile(scores, [0.05, 0.95]).tolist()
    return (low, high) if low < high else None


class GivenScores(Task):
    type: Literal["given"] = "given"
    metric: Metric

    def metrics(self) -> Sequence[Metric]:
        return [self.metric]

    def scorer(self, options: ScoringOptions) -> Scorer:
        return _Scorer(self.metric)


class _Scorer(Scorer):
    columns = (ScoreColumn(NAME, pa.float64(), "As the table gave it."),)

    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def score(self, stage: ScoredStage, cells: pa.Table) -> Iterator[Scored]:
        yield Scored(NAME, {self._metric: Counts(np.asarray(cells["total"]), np.asarray(cells["weight"]))})
