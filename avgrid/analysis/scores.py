"""What the statistics are computed from, whether it came from a run or from elsewhere."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from avgrid.models.base import STATUSES
from avgrid.stats.intervals import Scale

STATES = (*STATUSES, "pending")
UNSCORED = ("failed", "pending")
ROW = ("stage", "model", "noise", "video", "field")
Line = dict[str, Any]  # of an output table. What cannot be estimated is None


@dataclass(frozen=True)
class Metric:
    """A ratio of two sums over cells. A mean is one too: each cell weighs 1."""

    name: str
    title: str  # as it stands within a sentence
    percent: bool = True
    higher_is_better: bool = False
    bounds: tuple[float, float] = (0, math.inf)  # before any scaling to percent
    proportion: bool = False  # totals are some of the weights' trials, which calls for score intervals
    tested: bool = False  # whether its gaps are tested even if the study does not name it
    can_run_away: bool = False  # whether one cell's total can be many times its weight
    runaway_length: int = 0  # of an answer that runs away, in the weights' unit; 0 if that cannot hurt
    per_person: bool = False  # whether each person's cells are scaled to weigh the same in all

    @property
    def scale(self) -> Scale:
        return Scale(*self.bounds, counted=self.percent, proportion=self.proportion)

    def ends(self, counts: "Counts") -> tuple[float, float]:
        """The least and most that one person could score: the bounds, or 0 and 100%, or the cells' range."""
        used = counts.weights > 0
        seen = counts.totals[used] / counts.weights[used] if used.any() and not self.percent else np.r_[0, 1]
        low, high = self.bounds
        return low if math.isfinite(low) else seen.min(), high if math.isfinite(high) else seen.max()

    def errors(self, counts: "Counts") -> np.ndarray:
        """Of a rate that counts errors, or what is left of 100% after them."""
        return counts.weights - counts.totals if self.higher_is_better else counts.totals

    @property
    def best(self) -> float:
        """A perfect score, or 0 if the scale has no such end."""
        end = self.bounds[self.higher_is_better]
        return end if math.isfinite(end) else 0

    def shown(self, value: float) -> float | None:
        return (100 if self.percent else 1) * float(value) + 0.0 if np.isfinite(value) else None


class Counts(NamedTuple):
    """A metric's parts for each cell. A rate is the sum of one over the sum of the other."""

    totals: np.ndarray
    weights: np.ndarray

    def evened(self, owner: np.ndarray) -> "Counts":
        """Scaled so that every owner weighs as much as the average one."""
        own = np.bincount(owner, self.weights)
        scale = np.divide(own.sum() / max(1, np.count_nonzero(own)), own, np.zeros(len(own)), where=own > 0)
        return Counts(self.totals * scale[owner], self.weights * scale[owner])


@dataclass(frozen=True)
class Scores:
    """The cells of one model under one condition. All arrays have one entry a cell."""

    row: dict[str, str]  # the values of ROW; then any `within` values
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
