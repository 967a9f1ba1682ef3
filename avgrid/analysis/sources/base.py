"""What a report is made from."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from avgrid.analysis.attributes import Labels
from avgrid.runs.folder import RunFolder
from avgrid.runs.record import StageRecord
from avgrid.study.analysis import Analysis
from avgrid.study.functions import OwnFunction
from avgrid.tasks.base import Task

KEPT = "table."  # starts the name in cells.parquet of each further column of a user's table


class AnswerSource:
    """The answers of a run, or of a user's table."""

    study: dict[str, Any]  # as run.json holds it
    task: Task
    analysis: Analysis
    labels: Labels
    stages: Sequence[StageRecord]
    notes: Sequence[str]  # on how the input was read
    paths: Sequence[str]  # of the user's tables, which the notes may name
    fingerprint: str  # changes when the answers do
    kept: Sequence[str] = ()  # further columns of the batches, which go into cells.parquet as they are
    worded: bool = False  # whether the report has a column `prompt`, from the batches' `wording`
    folder: RunFolder | None = None  # if they are a run's

    def batches(self, stage: StageRecord, stored: Sequence[str] = ()) -> Iterator[pa.Table]:
        """The manifest's columns, each cell's answer so far, and any further `stored` columns of it."""
        raise NotImplementedError

    def call(self, function: OwnFunction) -> Callable[..., Any]:
        """What stands for a user's metric or normaliser while these answers are scored."""
        return function.call

    def release(self) -> None:
        """Let go of what only `batches` needs."""
