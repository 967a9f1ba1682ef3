"""Answers on their way from an event loop to the store."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol

from avgrid.errors import describe
from avgrid.models.base import Answer, grouped
from avgrid.runs.store import Store, Stored
from avgrid.study.cells.grid import Cell

_EVERY_S = 1  # bounds both the answers that a death can lose and the number of files
_OVERDUE_S = 2


class Keyed(Protocol):
    @property
    def key(self) -> str | None: ...

    @property
    def partition(self) -> str: ...


def commit(store: Store, answers: Sequence[tuple[Keyed, Answer]]) -> tuple[int, int]:
    """Store answers, and count those done and those failed."""
    for some in grouped(answers, lambda pair: pair[0].partition):
        store.commit(some[0][0].partition, [Stored.of(str(cell.key), answer) for cell, answer in some])
    failed = sum(answer.status == "failed" for _, answer in answers)
    return len(answers) - failed, failed


def failure(error: Exception | str) -> Answer:
    return Answer(status="failed", error=error if isinstance(error, str) else describe(error))


class Outbox:
    def __init__(
        self,
        run: str,
        on_commit: Callable[[int, int], Awaitable[object]],
        on_loss: Callable[[str], Awaitable[object]],
    ) -> None:
        self._store, self._on_commit, self._on_loss = Store(run), on_commit, on_loss
        self._waiting: list[tuple[Cell, Answer]] = []
        self._oldest: list[float] = []  # when each lot that is being written, or waits, was begun
        self._latest: asyncio.Task[None] | None = None
        self._hurry = asyncio.Event()

    def add(self, cell: Cell, answer: Answer) -> None:
        if not self._waiting:
            self._oldest.append(time.monotonic())
            self._hurry.clear()
            self._latest = asyncio.create_task(self._send(self._latest))
        self._waiting.append((cell, answer))

    async def flushed(self, *, hurry: bool = False) -> None:
        """Wait until all that was added so far is stored."""
        if hurry:
            self._hurry.set()
        if self._latest:
            await asyncio.shield(self._latest)

    async def keeping_up(self) -> None:
        """Wait while storage is slow, so that no more is paid for than can be kept."""
        while self._oldest and time.monotonic() - self._oldest[0] > _OVERDUE_S:
            await self.flushed(hurry=True)

    async def _send(self, before: asyncio.Task[None] | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._hurry.wait(), _EVERY_S)
        if before:
            await before
        lot, self._waiting = self._waiting, []
        try:
            await self._on_commit(*await asyncio.to_thread(commit, self._store, lot))
        except Exception as error:
            await self._on_loss(f"answers cannot be stored ({describe(error)}). Make room in the run folder.")
        finally:
            self._oldest.pop(0)
