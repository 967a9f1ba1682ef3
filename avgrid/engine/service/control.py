"""The control actor of a service's stage. It also admits each call within the budget, and counts its bill."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from avgrid.engine.control import Control, Report
from avgrid.engine.service.health import FailedCall, Health, RenderingLoad, Spread
from avgrid.engine.service.token_reserve import TokenReserve
from avgrid.errors import InputError, describe
from avgrid.models.services.base import Usage
from avgrid.models.services.charges import Bill, Charge, Reserves, Tariff
from avgrid.runs.spending.journal import Journal, Save
from avgrid.runs.spending.totals import Budget

_SILENT_S = 15  # a worker that has not been heard from for this long is dead
_BLOCK_TRIES = 4  # Ray would run a block that kills its worker for ever


class _Admitted(NamedTuple):
    worker: str
    estimate: Usage
    reserved: Charge
    since: float


class ServiceControl(Control):
    def __init__(self, outage_s: float) -> None:
        super().__init__()
        self._key: str | None = None
        self._health, self._tokens, self._changed = Health(outage_s), TokenReserve(), asyncio.Event()
        self._in_flight: dict[str, _Admitted] = {}
        self._written_off: dict[str, _Admitted] = {}
        self._settled = self._reserved = Charge()
        self._callers: dict[str, float] = {}  # when each was last heard from
        self._rendering_s: dict[str, float] = {}  # by caller
        self._rendering_load = RenderingLoad(1)
        self._blocks: dict[str, str | None] = {}  # each block that has begun, and the caller that is on it
        self._tries = Counter[str]()  # of each block that has not ended

    # The key passes through here because Ray records an actor's arguments and environment, but not its calls.
    def keep_key(self, key: str | None) -> None:
        self._key = key

    def key(self) -> str | None:
        return self._key

    def open(self, budget: Budget, tariff: Tariff, save: Save, spread: Spread, workers: int) -> None:
        """Before the first `admit`."""
        self._budget, self._reserves, self._journal = budget, Reserves(tariff, budget.seen), Journal(save)
        self._health.spread, self._rendering_load = spread, RenderingLoad(workers)

    async def close(self) -> None:
        with suppress(OSError, InputError):  # what was written ahead stands
            await self._journal.close()

    def excuse(self, keys: Sequence[str]) -> None:
        self._health.excuse(keys)

    def stop(self, reason: str, bad_input: bool = False) -> None:
        super().stop(reason, bad_input)
        self._changed.set()

    def report(self) -> Report:
        self._write_off_the_silent()
        if advice := self._rendering_load.advice(self._done + self._failed, sum(self._rendering_s.values())):
            self.note(advice)
        return super().report()._replace(calling=any(self._blocks.values()))

    def caller_heartbeat(self, caller: str, rendering_s: float) -> tuple[bool, dict[str, str]]:
        """Returns whether the stage has stopped, and the items that are set aside, with the reasons."""
        self._callers[caller], self._rendering_s[caller] = _now(), rendering_s
        self._write_off_the_silent()
        return self.stopping(), dict(self._health.set_aside)

    def begin_calls(self, caller: str | None, block: str) -> bool:
        """Returns whether the block was begun before. `caller` is None if a stop need not wait for it."""
        again = block in self._blocks
        if dead := self._blocks.get(block):
            self._write_off(dead)
        self._blocks[block] = caller
        if caller:
            self._callers[caller] = _now()
        self._tries[block] += 1
        if self._tries[block] > _BLOCK_TRIES:
            self.stop("its workers keep dying. If memory ran out, lower `concurrency`.")
        return again

    def end_calls(self, block: str) -> None:
        self._blocks[block] = None
        del self._tries[block]

    async def admit(self, worker: str, call: str, estimate: Usage) -> float | None:
        """Reserve a call's cost on disk, and return the tokens to reserve for it. None after a stop.

        Calls overlap only while the budget covers the most that all of them can cost. After that they go one
        at a time, so that only one can pass it. So they do until the first answer, when a bad key shows.
        """
        while not self.stopping():
            left_usd = self._budget.left_usd(self._settled)
            most = self._reserves.most(estimate)
            fits = self._reserved.usd + most.usd <= left_usd
            if (
                not (self._in_flight or fits)
                and (likely_usd := self._reserves.likely_usd(estimate)) > left_usd
            ):
                self.stop(self._budget.refusal(self._settled, likely_usd))
            elif not self._in_flight or (fits and self._health.answered):
                return await self._reserve(call, _Admitted(worker, estimate, most, _now()))
            else:
                self._changed.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), 1)
        return None

    def answered(self, call: str, bill: Bill | None) -> None:
        self._health.success()
        if (admitted := self._settle(call, bill)) and bill:
            tokens, guess = (bill.input_tokens or 0) + (bill.output_tokens or 0), admitted.estimate.tokens
            self._tokens.add(tokens / guess if bill.input_tokens and guess else 1, admitted.since, _now())

    def unanswered(self, call: str, failed: FailedCall) -> bool:
        """Take note of a call without an answer, and say whether the stage has stopped."""
        self._settle(call, failed.bill)
        if stop := self._health.failure(failed, _now()):
            self.stop(*stop)
        return self.stopping()

    def withdraw(self, call: str) -> None:
        self._settle(call, None)

    async def _reserve(self, call: str, admitted: _Admitted) -> float | None:
        self._in_flight[call], self._reserved = admitted, self._reserved.plus(admitted.reserved)
        self._tell_journal()
        try:
            await self._journal.written()
        except (OSError, InputError) as error:
            self.stop(f"its spending cannot be written ({describe(error)}). Make room in the run folder.")
            self._settle(call, None)
            return None
        return self._tokens.scale(max(1, len(self._in_flight))) * admitted.estimate.tokens

    def _settle(self, call: str, bill: Bill | None) -> _Admitted | None:
        if admitted := self._written_off.pop(call, None):  # its worker was only slow
            self._settled = self._settled.plus(admitted.reserved, -1)
        elif not (admitted := self._release(call)):
            return None
        if bill is not None:
            self._settled = self._settled.plus(self._reserves.settle(admitted.estimate, bill))
        self._tell_journal()
        return admitted

    def _release(self, call: str) -> _Admitted | None:
        self._changed.set()
        if admitted := self._in_flight.pop(call, None):
            self._reserved = self._reserved.plus(admitted.reserved, -1) if self._in_flight else Charge()
        return admitted

    def _tell_journal(self) -> None:
        self._journal.note(self._settled, self._reserved, self._reserves.seen)

    def _write_off_the_silent(self) -> None:
        for dead in [name for name, heard in self._callers.items() if _now() - heard > _SILENT_S]:
            self._write_off(dead)

    def _write_off(self, worker: str) -> None:
        """A dead worker's calls were probably paid for."""
        self._callers.pop(worker, None)
        for call, admitted in list(self._in_flight.items()):
            if admitted.worker == worker:
                self._release(call)
                self._written_off[call], self._settled = admitted, self._settled.plus(admitted.reserved)
                self._tell_journal()
        self._blocks = {block: None if owner == worker else owner for block, owner in self._blocks.items()}


def _now() -> float:
    return asyncio.get_running_loop().time()
