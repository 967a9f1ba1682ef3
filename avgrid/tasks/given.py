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
# Words that turn the sense of the next one, or of any before them, or leave it in doubt.
_BEFORE = re.compile(r"no|not|non|zero|without|neg|negative|inv|inverse|minus|delta|1|100")
_AFTER = re.compile(
    r"free|drop|decrease|reduction|gain|improvement|change|delta|diff|fixed|corrected|issues|std|sd|var"
)


def _good_end(name: str) -> int:
    """1 if a name says that higher is better, -1 if lower, and 0 if it does not plainly say."""
    words = re.findall(r"[a-z]+|^1(?:00)?(?= ?-)", name.lower())
    words = words[: words.index("per")] if "per" in words[1:] else words
    for sign, kind in ((-1, _OF_ERRORS), (1, _OF_MERIT)):
        for at, word in enumerate(words):
            if kind.fullmatch(word):
                turned = (at and _BEFORE.fullmatch(words[at - 1])) or any(map(_AFTER.fullmatch, words[at:]))
                return 0 if turned else sign
    return 0


def higher_is_better(names: Sequence[str], lower_is_better: bool | None) -> bool:
    """As the user says, or else unless all the scores' names speak of errors."""
    if lower_is_better is not None:
        return not lower_is_better
    return set(map(_good_end, names)) != {-1}


def has_direction(names: Sequence[str], lower_is_better: bool | None) -> bool:
    """Whether the user or the scores' names say which end is good. A `latency` or a `score` does not."""
    return lower_is_better is not None or set(map(_good_end, names)) in ({1}, {-1})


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
