"""Answers on their way from a worker to the store."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from avgrid.runs.store import Store, Stored

_EVERY_S = 1.0  # bounds both the answers that a death can lose and the number of files
_OVERDUE_S = 2.0


class AnswerWriter:
    """Gathers answers for a second, and commits them from a thread of its own. Both callbacks run there.

    With `on_error`, a commit that fails is reported, and later ones are still tried. Without it, the first
    failure ends the writing, and `flush` raises it.
    """

    def __init__(
        self,
        store: Store,
        on_commit: Callable[[list[Stored]], object],
        on_error: Callable[[Exception], object] | None = None,
    ) -> None:
        self._store, self._on_commit, self._on_error = store, on_commit, on_error
        self._thread, self._lock, self._hurry = ThreadPoolExecutor(1), threading.Lock(), threading.Event()
        self._waiting: dict[str, list[Stored]] = {}  # by partition
        self._last_commit: Future[None] | None = None
        self._oldest = math.inf  # when the oldest answer that is not yet stored was added
        self._error: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(wait=False)
        self.flush()

    def add(self, partition: str, answers: Sequence[Stored]) -> None:
        """Never waits, so an event loop may call it."""
        with self._lock:
            if not self._waiting:
                self._hurry = threading.Event()
                self._last_commit = self._thread.submit(self._commit, self._hurry, time.monotonic())
            self._waiting.setdefault(partition, []).extend(answers)

    def is_behind(self) -> bool:
        """Whether storage is slow or has failed. The worker should then flush before it does more."""
        return self._error is not None or time.monotonic() - self._oldest > _OVERDUE_S

    def flush(self) -> None:
        """Commit all that was added so far, and wait for it."""
        with self._lock:
            self._hurry.set()
            commit = self._last_commit
        if commit:
            commit.result()
        if self._error:
            raise self._error

    async def stored(self, *, hurry: bool) -> None:
        """Wait, in an event loop, until all that was added so far is committed."""
        if hurry:
            self._hurry.set()
        if self._last_commit:
            await asyncio.shield(asyncio.wrap_future(self._last_commit))

    def _commit(self, hurry: threading.Event, since: float) -> None:
        self._oldest = since
        hurry.wait(since + _EVERY_S - time.monotonic())
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        try:
            if not self._error:
                for partition, answers in waiting.items():
                    self._store.commit(partition, answers)
                self._on_commit([answer for answers in waiting.values() for answer in answers])
        except Exception as error:
            if self._on_error:
                self._on_error(error)
            else:
                self._error = error
        finally:
            self._oldest = math.inf
