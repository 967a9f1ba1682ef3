"""What a run's batch jobs have on a service at once, which limits their tokens and their files."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from avgrid.runs.spending.batch_record import Batch


class Queue(NamedTuple):
    quota: Hashable  # tokens are counted for each model
    project: Hashable  # and files for all of them
    batches: list[Batch]


class Backlog:
    def __init__(self) -> None:
        self.turn = threading.Lock()  # held from looking for room until it is taken
        self._queues: dict[int, Queue] = {}

    @contextmanager
    def joined(self, queue: Queue) -> Iterator[None]:
        self._queues[id(queue)] = queue
        try:
            yield
        finally:
            del self._queues[id(queue)]

    def beside(self, own: Queue) -> tuple[list[Batch], list[Batch]]:
        """The jobs of its quota, and those of its project."""
        jobs = [(queue, batch) for queue in list(self._queues.values()) for batch in list(queue.batches)]
        return (
            [batch for queue, batch in jobs if queue.quota == own.quota],
            [batch for queue, batch in jobs if queue.project == own.project],
        )
