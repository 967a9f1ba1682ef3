"""One worker's batches, from any step on."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from avgrid import files
from avgrid.stimuli.media import audio
from avgrid.stimuli.media.cache import Media
from avgrid.study.materials import Materials
from avgrid.tuning.draws import Draw, Draws
from avgrid.tuning.job import Job
from avgrid.tuning.learner import Learner


class Sounds(Media):
    """An audit gives a recording the same noise every time. A training gives it another in each epoch."""

    def __init__(self, materials: Materials, seed: int) -> None:
        super().__init__({}, materials.items, len(materials.condition_sources()))
        self._levels, self._seed, self._epoch = materials.sounds, seed, 0

    def origin(self, pcm: np.ndarray) -> str:
        return files.digest([super().origin(pcm), self._seed, self._epoch])

    def of(self, draw: Draw) -> np.ndarray:
        self._epoch = draw.epoch
        return audio.to_float(self._levels[draw.level].apply(self.speech(self.items[draw.clip]), self))


class Batches:
    """The next one is made while the network works on this one."""

    def __init__(self, job: Job, learner: Learner, rank: int, first_step: int) -> None:
        self._job, self._learner, self._rank = job, learner, rank
        self._first = first_step * job.options.accumulate
        self._draws = Draws(job.weights, list(job.materials.sounds), job.options.seed)
        self._sounds = Sounds(job.materials, job.options.seed)

    def __len__(self) -> int:
        return self._job.steps * self._job.options.accumulate

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(self._make, self._first)
            for number in range(self._first, len(self)):
                ready = coming.result()
                if number + 1 < len(self):
                    coming = ahead.submit(self._make, number + 1)
                yield ready

    def _make(self, number: int) -> dict[str, Any]:
        size = self._job.options.clips_a_pass
        start = (number * self._job.options.workers + self._rank) * size
        draws = [self._draws[each] for each in range(start, start + size)]
        targets = [self._job.targets[draw.clip] for draw in draws]
        return self._learner.batch([*map(self._sounds.of, draws)], targets)
