"""A block's answers on their way to the store."""

import threading
from collections.abc import Callable, Iterable
from typing import Self

from avgrid.runs.store import Store, Stored

_EVERY_S = 1.0  # bounds both the work that a death can lose and the number of files


class Commits:
    """Commits from a thread of its own, so that finished answers do not wait for the next batch to end."""

    def __init__(self, store: Store, partition: str, on_commit: Callable[[list[Stored]], None]) -> None:
        self._store, self._partition, self._on_commit = store, partition, on_commit
        self._waiting: list[Stored] = []
        self._lock = threading.Lock()  # held through an outage, which pauses the worker
        self._closed = threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()
        self.flush()

    def add(self, answers: Iterable[Stored]) -> None:
        with self._lock:
            self._waiting += answers
            if self._error:
                raise self._error

    def flush(self) -> None:
        with self._lock:
            if self._error:
                raise self._error
            if self._waiting:
                try:
                    self._store.commit(self._partition, self._waiting)
                except Exception as error:
                    self._error = error
                    raise
                committed, self._waiting = self._waiting, []
                self._on_commit(committed)

    def _keep_up(self) -> None:
        while not self._closed.wait(_EVERY_S):
            try:
                self.flush()
            except Exception as error:
                self._error = error  # for the worker's own thread to raise
                return
