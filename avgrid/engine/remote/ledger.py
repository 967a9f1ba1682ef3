"""What the workers of one stage must agree on: its spending, its health, and whether it has stopped."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from avgrid.engine.remote.token_reserve import TokenReserve

_SILENT_S = 15  # a worker that has not been heard from for this long is dead
_OUTAGE_ROUNDS = 5  # so that bad luck at a slow pace is no outage
_REJECTIONS = 20  # in a row, before any answer: the settings are at fault, and not the cells
_LONGEST_PAUSE_S = 900


class Price(NamedTuple):
    tokens: float
    usd: float


class Spent(NamedTuple):
    """By earlier runs."""

    usd: float = 0
    dearest_usd: float = 0  # of one answer


class State(NamedTuple):
    done: int
    failed: int
    stopped: str | None
    bad_input: bool
    idle: bool  # no living worker has calls in flight, or answers to commit
    rendering_s: float  # by all workers


class _Lease(NamedTuple):
    worker: str
    estimate: Price
    usd: float  # reserved
    since: float


class Ledger:
    def __init__(self, budget_usd: float | None, spent: Spent, outage_s: float) -> None:
        self._budget_usd = math.inf if budget_usd is None else budget_usd
        (self._spent_usd, self._dearest_usd), self._outage_s = spent, outage_s
        self._key: str | None = None
        self._changed = asyncio.Event()
        self._leases: dict[str, _Lease] = {}
        self._misses: deque[float] = deque(maxlen=200)  # of recent answers' costs, billed over estimated
        self._tokens = TokenReserve()
        self._heard: dict[str, float] = {}
        self._rendering_s: dict[str, float] = {}
        self._shares: dict[str, str | None] = {}  # each share of cells that has begun, and who is on it
        self._done = self._failed = self._rejections = self._rounds = 0
        self._failing_since = self._failed_at = -math.inf
        self._stopped: str | None = None
        self._bad_input = False

    # Ray records an actor's arguments and environment, but not its calls.
    async def keep_key(self, key: str | None) -> None:
        self._key = key

    async def key(self) -> str | None:
        return self._key

    async def state(self, worker: str | None = None, rendering_s: float = 0) -> State:
        """A worker asks several times a second, which shows that it lives."""
        if worker:
            self._heard[worker], self._rendering_s[worker] = _now(), rendering_s
        for dead in [name for name, heard in self._heard.items() if _now() - heard > _SILENT_S]:
            self._write_off(dead)
        idle = bool(self._stopped) and not any(self._shares.values())
        rendered_s = sum(self._rendering_s.values())
        return State(self._done, self._failed, self._stopped, self._bad_input, idle, rendered_s)

    async def stop(self, reason: str, bad_input: bool = False) -> None:
        if not self._stopped:
            self._stopped, self._bad_input = reason, bad_input
            self._changed.set()

    async def recount(self, spent: Spent) -> None:
        self._spent_usd, self._dearest_usd = spent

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

    async def admit(self, worker: str, call: str, estimate: Price) -> float | None:
        """Reserve a call's cost, and return the tokens to reserve for it. None if the stage has stopped.

        Until the first answer, calls go one at a time: that is when a bad key or a wrong estimate shows.
        """
        while not self._stopped:
            usd = max(self._misses) * estimate.usd if self._misses else max(estimate.usd, self._dearest_usd)
            reserved = sum(lease.usd for lease in self._leases.values()) if usd else 0
            affordable = self._spent_usd + reserved + usd <= self._budget_usd + 1e-9
            if affordable and (self._misses or not self._leases):
                self._leases[call] = _Lease(worker, estimate, usd, _now())
                return self._tokens.scale(len(self._leases)) * estimate.tokens
            if not self._leases:
                await self.stop(budget_spent(self._spent_usd, self._budget_usd))
                break
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), 1)
        return None

    async def answered(self, call: str, billed: Price) -> None:
        self._rounds = 0
        if lease := self._release(call):  # otherwise it was written off at its reserve
            self._spent_usd += billed.usd
            self._tokens.add(_miss(billed.tokens, lease.estimate.tokens), lease.since, _now())
            self._misses.append(_miss(billed.usd, lease.estimate.usd))

    async def troubled(self, call: str, kind: str, text: str, delay_s: float | None, took_s: float) -> bool:
        """Take note of a call without an answer, and say whether the stage has stopped."""
        self._release(call)
        if kind == "denied":
            await self.stop(turned_down(text), bad_input=not self._misses)
        elif kind == "exhausted":
            await self.stop(f"{text}. Run again when it is renewed.")
        elif (delay_s or 0) > _LONGEST_PAUSE_S:
            await self.stop(f"the service asks for a wait of {(delay_s or 0) / 60:,.0f} minutes ({text}).")
        elif kind == "rejected":
            self._rejections += 1
            if self._rejections >= _REJECTIONS and not self._misses:
                await self.stop(f"the service rejected every call ({text}). Check the model's settings.")
        elif _now() - took_s >= self._failed_at:  # calls that were in flight together are one round
            self._rounds, self._failed_at = self._rounds + 1, _now()
            if self._rounds == 1:
                self._failing_since = _now() - took_s
            if self._rounds >= _OUTAGE_ROUNDS and _now() - self._failing_since >= self._outage_s:
                await self.stop(f"the service has given no answer for {self._outage_s:g} s ({text}).")
        return bool(self._stopped)

    async def withdraw(self, call: str) -> None:
        self._release(call)

    def _release(self, call: str) -> _Lease | None:
        self._changed.set()
        return self._leases.pop(call, None)

    def _write_off(self, worker: str) -> None:
        """A dead worker's calls were probably paid for."""
        self._heard.pop(worker, None)
        for call, lease in list(self._leases.items()):
            if lease.worker == worker:
                self._spent_usd += lease.usd
                self._release(call)
        self._shares = {share: None if owner == worker else owner for share, owner in self._shares.items()}


def _miss(paid: float, guess: float) -> float:
    return paid / guess if paid and guess else 1


def turned_down(text: str) -> str:
    return f"the service turned the call down ({text}). Check the key, `model` and `base_url`."


def budget_spent(spent_usd: float, budget_usd: float) -> str:
    return (
        f"${spent_usd:,.4f} of its budget of ${budget_usd:,g} is spent, and the next call might pass it. "
        "Raise `budget_usd` to go on."
    )


def _now() -> float:
    return asyncio.get_running_loop().time()
