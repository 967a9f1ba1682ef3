"""Which clip is heard at each point of a training, and in which condition.

A draw follows from its number and the seed alone. So a resumed training, and each of several workers, can
start anywhere.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from avgrid.errors import InputError, suggestion
from avgrid.tuning.options import Options


class Draw(NamedTuple):
    clip: str
    level: str
    epoch: int


def clip_weights(groups: Sequence[str], options: Options) -> list[float]:
    """For each training clip, whose group is given."""
    sizes, weights = Counter(groups), {}
    spelled = {_plain(group): group for group in sorted(sizes) if group}
    for name, weight in options.weights.items():
        if (group := spelled.get(_plain(name))) is None:
            raise InputError(f"--weight: there is no group '{name}'. {suggestion(name, spelled.values())}")
        weights[group] = weight
    if options.balance:  # clips without a group are no group, and keep the share that they have
        mean_size = (len(groups) - sizes[""]) / len(spelled)
        weights = {group: weights.get(group, 1) * mean_size / sizes[group] for group in sizes if group}
    return [weights.get(group, 1) for group in groups]


def _plain(group: str) -> str:
    return " ".join(group.casefold().replace(" x ", " × ").split())


class Draws:
    """An epoch has as many draws as there are clips. With equal weights, it has each clip once."""

    def __init__(self, weights: Mapping[str, float], levels: Sequence[str], seed: int) -> None:
        self._clips, self._levels, self._seed = list(weights), list(levels), seed
        self._weights = np.array(list(weights.values()))
        self._latest: tuple[int, np.ndarray, np.ndarray] | None = None

    def __getitem__(self, number: int) -> Draw:
        epoch, place = divmod(number, len(self._clips))
        if not self._latest or self._latest[0] != epoch:
            self._latest = epoch, *self._epoch(epoch)
        _, clips, levels = self._latest
        return Draw(self._clips[clips[place]], self._levels[levels[place]], epoch)

    def _epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Systematic sampling: each clip comes within one of the number of times that its weight asks for."""
        rng, count = np.random.default_rng([self._seed, epoch]), len(self._clips)
        order = rng.permutation(count)
        ends = np.cumsum(self._weights[order]) * count / self._weights.sum()
        chosen = order[np.searchsorted(ends[:-1], np.arange(count) + rng.uniform(1e-6, 1 - 1e-6))]
        return rng.permutation(chosen), rng.permutation((np.arange(count) + epoch) % len(self._levels))
