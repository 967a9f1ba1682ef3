"""What a metric is. Each task lists its own."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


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
    usual: tuple[float, float] | None = None  # where scores lie, on a scale whose ends nobody has stated
    # False if `higher_is_better` only orders the cells, and no one may be called worse served by it.
    has_direction: bool = field(default=True, compare=False)

    def ends(self, counts: "Counts") -> tuple[float, float]:
        """The least and most that one person could score: the bounds, or 0 and 100%, or the cells' range."""
        used = counts.weights > 0
        seen = counts.totals[used] / counts.weights[used] if used.any() and not self.percent else np.r_[0, 1]
        seen, (low, high) = np.r_[seen, self.usual or ()], self.bounds
        return low if math.isfinite(low) else seen.min(), high if math.isfinite(high) else seen.max()

    def errors(self, counts: "Counts") -> np.ndarray:
        """Of a rate that counts errors, or what is left of 100% after them."""
        return counts.weights - counts.totals if self.higher_is_better else counts.totals

    @property
    def has_best(self) -> bool:
        return math.isfinite(self.bounds[self.higher_is_better])

    @property
    def best(self) -> float:
        """A perfect score, or 0 if the scale has no such end."""
        return self.bounds[self.higher_is_better] if self.has_best else 0

    @property
    def worst(self) -> float | None:
        end = self.bounds[not self.higher_is_better]
        return end if math.isfinite(end) else None

    @property
    def is_share_of_one(self) -> bool:
        return not self.percent and (0, 1) in (self.bounds, self.usual)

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


def share(name: str, title: str, *, higher_is_better: bool = False, tested: bool = False) -> Metric:
    """A metric that counts how many of some trials have a property."""
    return Metric(
        name, title, higher_is_better=higher_is_better, bounds=(0, 1), proportion=True, tested=tested
    )
