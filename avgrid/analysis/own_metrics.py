"""Adding what users' own functions give to the cells that a task has scored."""

import math
from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.analysis.sources.base import AnswerSource
from avgrid.errors import InputError
from avgrid.study.functions import OwnMetric, OwnNormaliser
from avgrid.tasks.given import has_direction, higher_is_better, usual_range
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.replies import said
from avgrid.tasks.scoring import UNSCORED, ScoreColumn, Scored

NORMALISED = (
    ScoreColumn("normalised_reference", pa.string(), "The reference's words, under your own normaliser."),
    ScoreColumn("normalised_answer", pa.string(), "The answer's."),
)


class OwnFunctions:
    def __init__(self, source: AnswerSource) -> None:
        own = source.analysis.normaliser
        self.normaliser = cache(source.call(own)) if isinstance(own, OwnNormaliser) else None
        self.columns = NORMALISED if self.normaliser else ()
        self._metrics = [_Measure(each, source.call(each)) for each in source.analysis.own_metrics()]

    def added_to(self, scored: Scored, batch: pa.Table, of_the_task: bool) -> Scored:
        """Metrics are for answers to the study's task, and not for verdicts or what a cascade overheard."""
        metrics = self._metrics if of_the_task else []
        if not (scored.metrics and (metrics or self.normaliser)):
            return scored
        cells = list(_texts(scored, batch))
        scored = replace(scored, metrics={**scored.metrics, **dict(m.of(cells) for m in metrics)})
        if not (self.normaliser and "errors" in scored.columns):
            return scored
        words = {
            column.name: [cell and self.normaliser(cell[side]) for cell in cells]
            for side, column in enumerate(NORMALISED)
        }
        return replace(scored, columns={**scored.columns, **words})

    def settled(self, metrics: dict[Metric, Counts]) -> dict[Metric, Counts]:
        """A function's kind of result is known only once it has met every cell."""
        final = {each.placeholder: each.metric for each in self._metrics}
        return {final.get(metric, metric): counts for metric, counts in metrics.items()}


def _texts(scored: Scored, batch: pa.Table) -> Iterator[tuple[str, str] | None]:
    """Each cell's reference and what the model said, or None if it has no answer."""
    batch = batch if scored.rows is None else batch.take(scored.rows)

    def column(name: str) -> pa.Array:
        return pa.array(scored.columns[name] if name in scored.columns else batch[name], pa.string())

    if "prediction" in scored.columns:
        answers = column("prediction").to_pylist()
    elif "transcript" in scored.columns:
        answers = pc.coalesce(column("transcript"), column("answer")).to_pylist()
    elif "errors" in scored.columns:
        answers = column("answer").to_pylist()
    else:
        answers = [said.response(text or "") for text in column("answer").to_pylist()]
    references, statuses = scored.truths or column("reference").to_pylist(), column("status").to_pylist()
    for reference, answer, status in zip(references, answers, statuses, strict=True):
        yield None if status in UNSCORED else (reference or "", answer or "")


class _Measure:
    def __init__(self, own: OwnMetric, call: Callable[..., Any]) -> None:
        self._own, self._call = own, call
        self.placeholder = Metric(own.name, own.name.replace("_", " "))
        self._are_pairs: bool | None = None
        self._numbers = array("d")

    def of(self, cells: list[tuple[str, str] | None]) -> tuple[Metric, Counts]:
        parts = {cell: self._parts(self._call(*cell)) if cell else (0, 0) for cell in dict.fromkeys(cells)}
        return self.placeholder, Counts(*np.array([parts[cell] for cell in cells], dtype=float).T)

    def _parts(self, result: float | list[float] | None) -> tuple[float, float]:
        if result is None:
            return 0, 0
        if self._are_pairs not in (None, isinstance(result, list)):
            raise InputError(f"{self._own.function} returns both numbers and pairs. Return one kind.")
        self._are_pairs = isinstance(result, list)
        if isinstance(result, list):
            return result[0], result[1]
        self._numbers.append(result)
        return result, 1

    @cached_property
    def metric(self) -> Metric:
        numbers = np.asarray(self._numbers)
        binary = not self._are_pairs and bool(np.isin(numbers, (0, 1)).all())
        return replace(
            self.placeholder,
            percent=bool(self._are_pairs),
            higher_is_better=higher_is_better([self._own.name], self._own.lower_is_better),
            has_direction=has_direction([self._own.name], self._own.lower_is_better),
            bounds=(0, 1) if binary else (-math.inf if (numbers < 0).any() else 0, math.inf),
            proportion=binary,
            usual=usual_range(self._own.name, numbers) if len(numbers) else None,
        )
