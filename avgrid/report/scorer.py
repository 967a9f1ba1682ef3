"""The seam between a task and the report: a scorer turns a stage's answers into counts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as default
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from avgrid.analysis.attributes import Labels
from avgrid.analysis.results import Results
from avgrid.analysis.scores import Counts, Metric, Scores
from avgrid.report.parts import Section
from avgrid.runs import answers
from avgrid.runs.folder import RunFolder, StageRecord
from avgrid.study.analysis import Analysis


@dataclass(frozen=True)
class Context:
    study: dict[str, Any]  # as run.json holds it
    analysis: Analysis
    labels: Labels
    folder: RunFolder | None  # None for an outside table


@dataclass(frozen=True)
class Scored:
    """One field of a batch of cells. Every array has one entry for each of `rows`."""

    field: str
    # The first is primary. The counts of failed and pending cells are ignored. With no metrics at all, the
    # cells go into cells.parquet alone.
    metrics: Mapping[Metric, Counts]
    # Values for the scorer's own columns, or in place of the batch's: model, status, reference and so on.
    columns: Mapping[str, Any] = default(default_factory=dict)
    rows: np.ndarray | None = None  # which of the batch's cells, each any number of times; all by default
    sentence: np.ndarray | None = None  # of transcripts: a number that equal references share


class Scorer:
    """One instance scores all the stages that it takes, and is then asked for its sections."""

    columns: ClassVar[Sequence[pa.Field]] = ()  # its own, in cells.parquet
    stored: ClassVar[Sequence[pa.Field]] = ()  # further columns of the answer store that it reads
    cells_path: str  # of the cells.parquet that is being made, for `sections` to read

    def __init__(self, context: Context) -> None:
        self.context = context

    @classmethod
    def takes(cls, stage: StageRecord, study: Mapping[str, Any]) -> bool:
        raise NotImplementedError

    def batches(self, stage: StageRecord) -> Iterable[pa.Table]:
        """A run's cells, for `score`. A task whose manifest is not one of cells lays them out itself."""
        assert self.context.folder
        return answers.batches(self.context.folder, stage.name, self.stored)

    def score(self, stage: StageRecord, cells: pa.Table) -> Iterable[Scored]:
        """`cells` has the manifest's columns, status, answer, error, reference and the attributes."""
        raise NotImplementedError

    def prepare(self, row: Scores) -> Scores:
        """A last change to a row, after the split by `within` and before any statistics."""
        return row

    def sections(self, results: Results) -> Iterable[Section]:
        return ()
