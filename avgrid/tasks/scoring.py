"""The seam between a task and the statistics: a scorer turns a batch of answers into counts."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as default
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from avgrid.tasks.metrics import Counts, Metric

UNSCORED = ("failed", "pending")  # the statuses that are our trouble, and not the model's behaviour
OWN_NORMALISER = "own"  # in place of a normaliser's name, for a user's function


class ScoredStage(Protocol):
    name: str
    task: str  # what its answers are: transcripts, replies to the study's task, or a judge's verdicts
    prompt: str | None


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    normaliser: str
    fillers: Sequence[str]
    named_metrics: Collection[str]  # a costly metric is computed only if the study names it
    truth_column: Callable[[str], str]  # from a user's name for a column to its name in a batch
    has_values: Callable[[str, str], bool]  # whether any answer of a stage fills one of the stored columns
    own_normaliser: Callable[[str], str] | None = None  # from a text to its words, with spaces between
    # The cells of a stage's text control, in batches. None for a stage that has none.
    text_control: Callable[[str], Iterable[pa.Table] | None] = lambda stage: None


class ScoreColumn(NamedTuple):
    """A column that a scorer adds to cells.parquet."""

    name: str
    type: pa.DataType
    meaning: str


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
    truths: Sequence[str] | None = None  # the references, spelled as a right `prediction` would be


class Scorer:
    """One instance scores all the stages of its task, a batch at a time."""

    columns: ClassVar[Sequence[ScoreColumn]] = ()
    stored: ClassVar[Sequence[str]] = ()  # further columns of the answer store that it reads

    def score(self, stage: ScoredStage, cells: pa.Table) -> Iterable[Scored]:
        """`cells` has the manifest's columns, status, answer, error, reference and the attributes."""
        raise NotImplementedError

    def warnings(self) -> list[str]:
        """About all that it has scored."""
        return []


def with_empty(statuses: pa.Array, blank: pa.Array) -> pa.Array:
    """An answer of nothing but reasoning or special tokens is empty."""
    import pyarrow.compute as pc  # which a worker would otherwise load with its stage's settings

    return pc.if_else(pc.and_(pc.equal(statuses, "ok"), blank.fill_null(False)), "empty", statuses)
