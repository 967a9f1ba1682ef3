"""Keeping the count on disk ahead of the calls, so that no death can lose one, and no call need wait."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from avgrid.models.services.charges import Charge, Extremes
from avgrid.runs.spending.spending_file import Spending

_EVERY_S = 1
_AHEAD_S = 3  # of spending at the recent pace
_MORE_IN_FLIGHT = 1.5

Save = Callable[[Spending], Awaitable[None]]


class _Moment(NamedTuple):
    at: float
    settled: Charge
    reserved: Charge


class Journal:
    def __init__(self, save: Save) -> None:
        self._save, self._seen = save, Extremes()
        self._recent = deque([_Moment(_now(), Charge(), Charge())])
        self._safe = Charge()  # on disk, whether or not the write under way gets there
        self._writing: asyncio.Task[None] | None = None
        self._began, self._took_s = _now(), 0.0
        self._error: Exception | None = None

    def note(self, settled: Charge, reserved: Charge, seen: Extremes) -> None:
        self._seen = seen
        self._recent.append(_Moment(_now(), settled, reserved))
        while self._recent[0].at < _now() - max(_AHEAD_S, 4 * self._took_s):
            self._recent.popleft()
        if not self._covered() or _now() - self._began >= _EVERY_S:
            self._start(self._ahead)

    async def written(self) -> None:
        """Wait until the disk holds at least what was noted last. Raises if it cannot."""
        while not self._covered():
            await self._wait(self._ahead)

    async def close(self) -> None:
        """Put the exact count in place of what was written ahead."""
        if self._writing:
            await asyncio.shield(self._writing)
        if any(self._safe) or any(self._counted()):
            await self._wait(self._counted)

    def _counted(self) -> Charge:
        return self._recent[-1].settled.plus(self._recent[-1].reserved)

    def _covered(self) -> bool:
        return self._safe.covers(self._counted())

    def _ahead(self) -> Charge:
        settled = self._recent[-1].settled
        peak = Charge(*map(max, zip(*(moment.reserved for moment in self._recent), strict=True)))
        more = Charge(*(max(0, part) for part in settled.plus(self._recent[0].settled, -1)))
        more = more.plus(peak, _MORE_IN_FLIGHT)
        return settled.plus(more._replace(assumed_usd=more.usd))

    async def _wait(self, figure: Callable[[], Charge]) -> None:
        self._start(figure)
        if self._writing:
            await asyncio.shield(self._writing)
        if self._error:
            raise self._error

    def _start(self, figure: Callable[[], Charge]) -> None:
        if not (self._writing or self._error):
            charge, self._began = figure(), _now()
            self._safe = Charge(*map(min, self._safe, charge))
            self._writing = asyncio.create_task(self._write(charge))

    async def _write(self, charge: Charge) -> None:
        try:
            await self._save(Spending(charge=charge, seen=self._seen))
            self._safe, self._took_s = charge, _now() - self._began
        except Exception as error:
            self._error = error
        self._writing = None


def _now() -> float:
    return asyncio.get_running_loop().time()
