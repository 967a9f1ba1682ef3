"""A weighted least-squares fit of group + controls, made again without each unit.

The label with the most values is absorbed, so it costs nothing to have thousands. The jackknife is exact, and
is what statsmodels calls HC3 where each unit has one row.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from avgrid.stats.rates import ROUNDING
from avgrid.stats.shuffles import chunks
from avgrid.stats.units import compact

MOST_COLUMNS = 2500  # time grows with their cube
_COLLINEAR = 1e-10  # the share of a column's spread below which nothing of it is left
_RIDGE = 1e-9  # for a unit that alone has some label


class TooManyColumnsError(Exception):
    """Two labels have very many values each."""


class Regression:
    """The arrays have one entry a row, whose rate is its total over its weight.

    `unit` and `group` count from 0. Each value of each of `labels` must have some weight.
    """

    def __init__(
        self,
        totals: np.ndarray,
        weights: np.ndarray,
        unit: np.ndarray,
        group: np.ndarray,
        count: int,
        numbers: Sequence[np.ndarray] = (),
        labels: Sequence[np.ndarray] = (),
    ) -> None:
        level, *others = _distinct(labels) or [np.zeros(len(unit), dtype=np.int32)]
        if sum(int(each.max()) for each in others) > MOST_COLUMNS:
            raise TooManyColumnsError
        self._unit, self._level, self._weights = unit, level, weights
        columns = [indicators(group, count), *map(indicators, others)]
        columns += [sparse.csr_array((x - x.mean())[:, None] / x.std()) for x in numbers if np.ptp(x)]
        self._design = design = sparse.hstack(columns, format="csr")
        weighted, self._levels = sparse.diags_array(weights) @ design, indicators(level)
        self._of_level = np.bincount(level, weights)
        sums = self._levels.T @ weighted
        self._means = means = sparse.csr_array(sparse.diags_array(1 / self._of_level) @ sums)

        squares = (design.T @ weighted).toarray()
        size = np.sqrt(np.where(np.diag(squares) > 0, np.diag(squares), 1))
        spreads, axes = linalg.eigh((squares - (sums.T @ means).toarray()) / np.outer(size, size))
        kept = spreads > _COLLINEAR
        # In this basis the columns are orthonormal, once each level's mean is taken off.
        self._basis = basis = axes[:, kept] / np.sqrt(spreads[kept]) / size[:, None]
        self._free = axes[:count, ~kept] * (size[:count].min() / size[:count, None])

        usual = (np.bincount(level, totals) / self._of_level)[level]
        centred = totals - weights * usual
        slopes = basis @ (basis.T @ (design.T @ centred))
        fitted = design @ slopes - (means @ slopes)[level]
        self._residuals = centred - weights * fitted
        self.values = slopes[:count]  # of the groups. Only their differences have a meaning
        self.effects = usual + fitted - self.values[group]  # of each row's controls; likewise

    def separable(self, pairs: np.ndarray) -> np.ndarray:
        """Whether the controls leave any way to tell each pair's groups apart."""
        return np.array([np.abs(self._free[a] - self._free[b]).max(initial=0) < 1e-6 for a, b in pairs])

    def loadings(self, owner: np.ndarray) -> np.ndarray:
        """Owners × groups: how the values move when the rate of all of an owner's rows rises by 1."""
        moves = self._basis @ self._basis[: len(self.values)].T
        of_owner = indicators(owner).T @ sparse.diags_array(self._weights)
        return np.asarray(of_owner @ self._design @ moves - of_owner @ self._levels @ (self._means @ moves))

    @cached_property
    def moved(self) -> np.ndarray:
        """Units × groups: the values, less those of a fit without the unit."""
        found = np.zeros((int(self._unit.max()) + 1, len(self.values)))
        means = self._means @ self._basis
        for units, rows in self._batches() if self._basis.size else ():
            scaled, pull = self._without(rows, means)
            across = scaled.transpose(0, 2, 1)
            if rows.shape[1] < scaled.shape[2]:  # Woodbury's identity gives the smaller system
                shift = pull + across @ _solve(scaled @ across, scaled @ pull)
            else:
                shift = _solve(across @ scaled, pull)
            found[units] = shift[..., 0] @ self._basis[: len(self.values)].T
        return np.where(np.abs(found) > ROUNDING / 100, found, 0)

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Units that have equally many rows, and those rows in the order of their levels."""
        order, sizes = np.lexsort((self._level, self._unit)), np.bincount(self._unit)
        starts = np.cumsum(sizes) - sizes
        for size in np.unique(sizes[sizes > 0]):
            units = np.flatnonzero(sizes == size)
            for some in chunks(len(units), size * self._basis.shape[1]):
                yield units[some], order[starts[units[some], None] + np.arange(size)]

    def _without(self, rows: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each unit adds to the normal equations: a root of the matrix, and the right side.

        A unit also moves the mean of each level that it meets, by its share of that level.
        """
        flat = rows.ravel()
        level, weights = self._level[flat], self._weights[flat]
        centred = self._design[flat] @ self._basis - means[level]
        begins = (np.diff(level, prepend=-1) != 0) | (np.arange(len(flat)) % rows.shape[1] == 0)
        starts, meeting = np.flatnonzero(begins), np.cumsum(begins) - 1
        own, whole = np.add.reduceat(weights, starts), self._of_level[level[starts]]
        rest = np.where(own < whole * (1 - _RIDGE), whole - own, np.inf)
        sums = (indicators(meeting).T @ (centred * weights[:, None]))[meeting]
        root = 1 / (rest + np.sqrt(rest * whole))
        scaled = (centred + sums * root[meeting, None]) * np.sqrt(weights)[:, None]
        pull = (centred + sums / rest[meeting, None]) * self._residuals[flat, None]
        return scaled.reshape(*rows.shape, -1), pull.reshape(*rows.shape, -1).sum(axis=1)[..., None]


def indicators(codes: np.ndarray, count: int | None = None) -> sparse.csr_array:
    """Rows × values."""
    shape = (len(codes), count or int(codes.max()) + 1)
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape)


def determines(label: np.ndarray, other: np.ndarray) -> bool:
    """Whether rows with one value of `label` have one value of `other`."""
    of_value = np.zeros(int(label.max()) + 1, dtype=other.dtype)
    of_value[label] = other
    return bool((of_value[label] == other).all())


def _distinct(labels: Sequence[np.ndarray]) -> list[np.ndarray]:
    """From the one with most values down, less those that an earlier one determines."""
    found: list[np.ndarray] = []
    for label in sorted((compact(each)[1] for each in labels), key=lambda each: -each.max()):
        if not any(determines(earlier, label) for earlier in found):
            found.append(label)
    return found


def _solve(leverage: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.linalg.solve((1 + _RIDGE) * np.eye(leverage.shape[-1]) - leverage, right)
