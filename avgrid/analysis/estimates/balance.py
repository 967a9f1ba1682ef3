"""How alike groups are in a control, and whether they overlap in it. Each person counts once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from avgrid.analysis.controls import Control
from avgrid.analysis.lines import Line

MOST_LABELS = 12  # that get a line each
_LEAST_SHARING = 3  # people of each group who have a label that the other group has
_MOST_TRIMMED = 20


class People(NamedTuple):
    """An owner is one unit in one group."""

    owner: np.ndarray  # of each row
    share: np.ndarray  # of its owner's cells that each row holds
    group: np.ndarray  # of each owner
    sizes: np.ndarray  # each group's owners


class Balance:
    """`overlaps` and `covered` are groups × groups.

    `covered` is the share of one group that lies within the other's range, or has a label that it has.
    """

    def __init__(self, control: Control, codes: np.ndarray, people: People) -> None:
        self.control, self._sizes = control, np.maximum(people.sizes, 1)
        shape = (len(people.sizes), len(control.labels if control.numbers is None else control.numbers))
        self._mass = sparse.csr_array((people.share, (people.group[people.owner], codes)), shape)
        self._mass.sum_duplicates()
        if control.numbers is None:
            self.overlaps, self.covered = self._of_labels(codes, people)
        else:
            self.overlaps, self.covered = self._of_numbers(control.numbers)

    def _of_labels(self, codes: np.ndarray, people: People) -> tuple[np.ndarray, np.ndarray]:
        has = (self._mass > 0).astype(float).T
        met = sparse.csr_array((people.share, (people.owner, codes)), (len(people.group), has.shape[0]))
        shared, sharing, covered = (met @ has).toarray(), *np.zeros((2, len(self._sizes), len(self._sizes)))
        np.add.at(sharing, people.group, shared > 0)
        np.add.at(covered, people.group, shared)
        enough = sharing >= np.minimum(_LEAST_SHARING, self._sizes)[:, None]
        return enough & enough.T, covered / self._sizes[:, None]

    def _of_numbers(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Strays make no overlap, so the ranges must meet without each group's outermost people."""
        count, mass = len(self._sizes), self._mass
        present = np.flatnonzero(np.diff(mass.indptr))
        own = {group: slice(*mass.indptr[group : group + 2]) for group in present}
        least, most, low, high, self._means, self._variances = np.full((6, count), np.nan)
        covered = np.zeros((count, count))
        for group, at in own.items():
            least[group], most[group] = numbers[mass.indices[at][[0, -1]]]
        for group, at in own.items():
            values, weights, size = numbers[mass.indices[at]], mass.data[at], self._sizes[group]
            below = np.r_[0, np.cumsum(weights)]
            trimmed = np.clip(max(np.ceil(size / 20), min(3, size // 5)), 1, _MOST_TRIMMED) - 0.5
            low[group], high[group] = values[np.searchsorted(below, [trimmed, size - trimmed]) - 1]
            inside = below[np.searchsorted(values, most, "right")] - below[np.searchsorted(values, least)]
            covered[group] = inside / size
            self._means[group] = mean = np.average(values, weights=weights)
            self._variances[group] = weights @ (values - mean) ** 2 / max(1, size - 1)
        reaches = high[:, None] >= low
        return reaches & reaches.T, covered

    def overlap(self, first: int, second: int) -> float:
        return float(min(self.covered[first, second], self.covered[second, first], 1))

    def lines(self, highest: int, lowest: int) -> Iterator[Line]:
        """A number's means, or each label's percentages. A label with many values has its overlap alone."""
        control, pair = self.control, [highest, lowest]
        common = {"control": control.name, "overlap": 100 * self.overlap(highest, lowest)}
        if control.numbers is not None:
            yield common | _line(None, self._means[pair], self._variances[pair])
            return
        indptr, indices = self._mass.indptr, self._mass.indices
        present = np.union1d(*(indices[indptr[group] : indptr[group + 1]] for group in pair))
        if len(present) > MOST_LABELS:
            yield common | _line(None, *np.full((2, 2), np.nan))
            return
        shares = np.minimum(self._mass[pair][:, present].toarray() / self._sizes[pair, None], 1)
        for code, both in zip(present, 100 * shares.T, strict=True):
            yield common | _line(control.labels[code], both, both * (100 - both))


def _line(label: str | None, means: np.ndarray, variances: np.ndarray) -> Line:
    difference, spread = means[0] - means[1], np.sqrt(variances.mean())
    rounding = 1e-7 * np.abs(means).max()
    standardised = 0 if abs(difference) <= rounding else difference / spread if spread > rounding else np.nan
    numbers = {"highest_mean": means[0], "lowest_mean": means[1], "standardised_difference": standardised}
    return {"label": label} | {name: float(x) if np.isfinite(x) else None for name, x in numbers.items()}
