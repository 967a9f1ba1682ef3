"""What the workers of one stage must agree on: its spending, its health, and whether it has stopped."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from avgrid.engine.service.health import Health, Setback, Spread
from avgrid.engine.service.token_reserve import TokenReserve
from avgrid.errors import InputError, describe
from avgrid.models.services.base import Usage
from avgrid.models.services.charges import Bill, Charge, Reserves, Tariff
from avgrid.runs.spending.journal import Journal, Save
from avgrid.runs.spending.totals import Budget

_SILENT_S = 15  # a worker that has not been heard from for this long is dead


class State(NamedTuple):
    done: int
    failed: int
    stopped: str | None
    bad_input: bool
    idle: bool  # no living worker has calls in flight, or answers to commit
    rendering_s: float  # by all workers
    set_aside: dict[str, str]


class _Lease(NamedTuple):
    worker: str
    estimate: Usage
    reserved: Charge
    since: float


class Ledger:
    def __init__(self, outage_s: float) -> None:
        self._key: str | None = None
        self._health, self._tokens, self._changed = Health(outage_s), TokenReserve(), asyncio.Event()
        self._leases: dict[str, _Lease] = {}
        self._written_off: dict[str, _Lease] = {}
        self._settled = self._reserved = Charge()
        self._heard: dict[str, float] = {}
        self._rendering_s: dict[str, float] = {}
        self._shares: dict[str, str | None] = {}  # each share of cells that has begun, and who is on it
        self._done = self._failed = 0
        self._stopped: str | None = None
        self._bad_input = False

    # Ray records an actor's arguments and environment, but not its calls.
    async def keep_key(self, key: str | None) -> None:
        self._key = key

    async def key(self) -> str | None:
        return self._key

    async def open(self, budget: Budget, tariff: Tariff, save: Save, spread: Spread) -> None:
        """Before the first `admit`."""
        self._budget, self._reserves, self._journal = budget, Reserves(tariff, budget.seen), Journal(save)
        self._health.spread = spread

    async def close(self) -> None:
        with suppress(OSError, InputError):  # what was written ahead stands
            await self._journal.close()

    async def excuse(self, keys: Sequence[str]) -> None:
        self._health.excuse(keys)

    async def state(self, worker: str | None = None, rendering_s: float = 0) -> State:
        """A worker asks several times a second, which shows that it lives."""
        if worker:
            self._heard[worker], self._rendering_s[worker] = _now(), rendering_s
        for dead in [name for name, heard in self._heard.items() if _now() - heard > _SILENT_S]:
            self._write_off(dead)
        idle = bool(self._stopped) and not any(self._shares.values())
        rendered_s, aside = sum(self._rendering_s.values()), dict(self._health.set_aside)
        return State(self._done, self._failed, self._stopped, self._bad_input, idle, rendered_s, aside)

    async def stop(self, reason: str, bad_input: bool = False) -> None:
        if not self._stopped:
            self._stopped, self._bad_input = reason, bad_input
            self._changed.set()

    async def count(self, done: int, failed: int) -> None:
        self._done += done
        self._failed += failed

    async def begin(self, worker: str, share: str) -> bool:
        """Whether this share was begun before, by a worker that has died."""
        again = share in self._shares
        if earlier := self._shares.get(share):
            self._write_off(earlier)
        self._shares[share], self._heard[worker] = worker, _now()
        return again

    async def end(self, share: str) -> None:
        self._shares[share] = None

    async def admit(self, worker: str, call: str, estimate: Usage) -> float | None:
        """Reserve a call's cost on disk, and return the tokens to reserve for it. None after a stop.

        Calls overlap only while the budget covers the most that all of them can cost. After that they go one
        at a time, so that only one can pass it. So they do until the first answer, when a bad key shows.
        """
        while not self._stopped:
            left_usd = self._budget.left_usd(self._settled)
            most = self._reserves.most(estimate)
            fits = self._reserved.usd + most.usd <= left_usd
            if not (self._leases or fits) and (likely_usd := self._reserves.likely_usd(estimate)) > left_usd:
                await self.stop(self._budget.refusal(self._settled, likely_usd))
            elif not self._leases or (fits and self._health.answered):
                return await self._lease(call, _Lease(worker, estimate, most, _now()))
            else:
                self._changed.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), 1)
        return None

    async def answered(self, call: str, bill: Bill | None) -> None:
        self._health.answer()
        if (lease := self._settle(call, bill)) and bill:
            tokens, guess = (bill.input_tokens or 0) + (bill.output_tokens or 0), lease.estimate.tokens
            self._tokens.add(tokens / guess if bill.input_tokens and guess else 1, lease.since, _now())

    async def troubled(self, call: str, setback: Setback) -> bool:
        """Take note of a call without an answer, and say whether the stage has stopped."""
        self._settle(call, setback.bill)
        if stop := self._health.setback(setback, _now()):
            await self.stop(*stop)
        return bool(self._stopped)

    async def withdraw(self, call: str) -> None:
        self._settle(call, None)

    async def _lease(self, call: str, lease: _Lease) -> float | None:
        self._leases[call], self._reserved = lease, self._reserved.plus(lease.reserved)
        self._note()
        try:
            await self._journal.written()
        except (OSError, InputError) as error:
            await self.stop(
                f"its spending cannot be written ({describe(error)}). Make room in the run folder."
            )
            self._settle(call, None)
            return None
        return self._tokens.scale(max(1, len(self._leases))) * lease.estimate.tokens

    def _settle(self, call: str, bill: Bill | None) -> _Lease | None:
        if lease := self._written_off.pop(call, None):  # its worker was only slow
            self._settled = self._settled.plus(lease.reserved, -1)
        elif not (lease := self._release(call)):
            return None
        if bill is not None:
            self._settled = self._settled.plus(self._reserves.settle(lease.estimate, bill))
        self._note()
        return lease

    def _release(self, call: str) -> _Lease | None:
        self._changed.set()
        if lease := self._leases.pop(call, None):
            self._reserved = self._reserved.plus(lease.reserved, -1) if self._leases else Charge()
        return lease

    def _note(self) -> None:
        self._journal.note(self._settled, self._reserved, self._reserves.seen)

    def _write_off(self, worker: str) -> None:
        """A dead worker's calls were probably paid for."""
        self._heard.pop(worker, None)
        for call, lease in list(self._leases.items()):
            if lease.worker == worker:
                self._release(call)
                self._written_off[call], self._settled = lease, self._settled.plus(lease.reserved)
                self._note()
        self._shares = {share: None if owner == worker else owner for share, owner in self._shares.items()}


def _now() -> float:
    return asyncio.get_running_loop().time()
