"""What the statistics are computed from, whether it came from a run or from elsewhere."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from avgrid.models.base import STATUSES
from avgrid.stats.intervals import Scale
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.scoring import UNSCORED

STATES = (*STATUSES, "pending")
ROW = ("stage", "model", "noise", "video", "field")
PROMPT = "prompt"  # follows ROW where there are wordings. It is blank for a model that gets none


def row_names(lines: Sequence[Mapping[str, object]], within: Sequence[str]) -> list[str]:
    """The columns that name the rows of a report with these lines."""
    worded = lines and PROMPT in lines[0] and PROMPT not in within
    return [*ROW, *([PROMPT] if worded else []), *within]


def scale_of(metric: Metric) -> Scale:
    return Scale(*metric.bounds, counted=metric.percent, proportion=metric.proportion)


@dataclass(frozen=True)
class Scores:
    """The cells of one model under one condition. All arrays have one entry a cell."""

    row: dict[str, str]  # the values of ROW; then any PROMPT; then any `within` values
    index: dict[
        str, np.ndarray
    ]  # the cell's row in the `clip` or `sample` table, and in `face` if it has one
    state: np.ndarray  # a place in STATES
    metrics: dict[Metric, Counts]  # the first is primary, unless the study names another
    position: np.ndarray  # its row in cells.parquet
    repeated: bool = False  # whether cells were asked more than once
    compare: Collection[tuple[str, ...]] | None = None  # if only some of the study's comparisons apply
    sentence: np.ndarray | None = None  # of transcripts: a number that equal references share

    @cached_property
    def scored(self) -> np.ndarray:
        return np.array([state not in UNSCORED for state in STATES])[self.state]

    @property
    def items(self) -> str:
        """Which table holds what was heard or seen."""
        return "sample" if "sample" in self.index else "clip"

    @cached_property
    def faces(self) -> int:
        """How many faces each clip was shown with. They make it no more of a sample of speech."""
        return int(np.count_nonzero(np.bincount(self.index["face"]))) if "face" in self.index else 1

    def stimulus(self) -> np.ndarray:
        """A number that the repeats of a cell share, as do its counterparts in other rows."""
        item = self.index[self.items].astype(np.int64)
        return item << 32 | self.index["face"] if "face" in self.index else item << 32

    @cached_property
    def shares(self) -> np.ndarray:
        """Of the scored cells. The repeats of a cell share one cell's weight."""
        if not self.repeated:
            return np.broadcast_to(1.0, int(self.scored.sum()))
        _, cell, repeats = np.unique(self.stimulus()[self.scored], return_inverse=True, return_counts=True)
        return np.asarray(1 / repeats[cell])

    def counts(self, metric: Metric) -> Counts:
        """Of the scored cells, each by its share."""
        return Counts(*(part[self.scored] * self.shares for part in self.metrics[metric]))

    def take(self, cells: np.ndarray) -> Self:
        return replace(
            self,
            index={table: rows[cells] for table, rows in self.index.items()},
            state=self.state[cells],
            metrics={
                metric: Counts(totals[cells], weights[cells])
                for metric, (totals, weights) in self.metrics.items()
            },
            position=self.position[cells],
            sentence=None if self.sentence is None else self.sentence[cells],
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        first, sentences = parts[0], [part.sentence for part in parts if part.sentence is not None]
        return replace(
            first,
            index={table: np.concatenate([part.index[table] for part in parts]) for table in first.index},
            state=np.concatenate([part.state for part in parts]),
            metrics={
                metric: Counts(
                    *map(np.concatenate, zip(*(part.metrics[metric] for part in parts), strict=True))
                )
                for metric in first.metrics
            },
            position=np.concatenate([part.position for part in parts]),
            repeated=any(part.repeated for part in parts),
            sentence=np.concatenate(sentences) if sentences else None,
        )

    def states(self, cells: np.ndarray | slice = slice(None)) -> dict[str, int]:
        return dict(zip(STATES, np.bincount(self.state[cells], minlength=len(STATES)).tolist(), strict=True))
