"""What the statistics are computed from, whether it came from a run or from elsewhere."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from avgrid.models.base import STATUSES

STATES = (*STATUSES, "pending")
UNSCORED = ("failed", "pending")


class Counts(NamedTuple):
    """A metric's parts for each cell. A rate is the sum of one over the sum of the other."""

    totals: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Scores:
    """The cells of one model under one condition. All arrays have one entry a cell."""

    row: dict[str, str]  # stage, model, noise, video and field; then any `within` values
    index: dict[
        str, np.ndarray
    ]  # for `face` and `clip`, the cell's row in that table. No `face` without video
    state: np.ndarray  # a place in STATES
    metrics: dict[str, Counts]

    @property
    def scored(self) -> np.ndarray:
        return ~np.isin(self.state, [STATES.index(state) for state in UNSCORED])

    def take(self, cells: np.ndarray) -> Self:
        return replace(
            self,
            index={table: rows[cells] for table, rows in self.index.items()},
            state=self.state[cells],
            metrics={
                name: Counts(totals[cells], weights[cells])
                for name, (totals, weights) in self.metrics.items()
            },
        )

    def states(self, cells: np.ndarray | slice = slice(None)) -> dict[str, int]:
        return dict(zip(STATES, np.bincount(self.state[cells], minlength=len(STATES)).tolist(), strict=True))


# Each attribute's full name, and its text in each row of its table. A blank is "".
Attributes = dict[str, np.ndarray]
