"""One quota's requests and tokens a minute. A cluster has one limiter for each quota."""

import asyncio
import heapq
import math
import uuid
from dataclasses import dataclass
from typing import NamedTuple

_WINDOW_S = 60
# A service counts a call when it arrives: before its reply and, we assume, within this time of its start.
# Calls that take longer get 60 / 61 = 98.4% of the quota. Each refusal adds as much, for a slow uplink.
_TRANSIT_S = 1
_LONGEST_TRANSIT_S = 3
_CATCH_UP_S = 1  # a late start is made up for, within this much of the even pace
_LONGEST_GUESS_S = 60


class Limits(NamedTuple):
    requests: int | None  # a minute
    tokens: int | None


@dataclass
class _Call:
    counts_until: float
    tokens: float
    seconds_a_token: float


class Limiter:
    """Spaces calls evenly, and also keeps every 60-second window within the limits.

    Even spacing lets a new limiter follow a lost one, whose last minute it does not know.
    """

    def __init__(self) -> None:
        self._queue = asyncio.Lock()  # first come, first served
        self._window: dict[str, _Call] = {}
        self._ends: list[tuple[float, str]] = []  # a heap of each `counts_until` that a call has had
        self._tokens = 0.0
        self._next_request = self._next_token = self._paused_until = -math.inf
        self._guess_s, self._transit_s = 1.0, _TRANSIT_S

    async def acquire(self, limits: Limits, tokens: float) -> str:
        """Wait for a turn to make a call of about this size. Returns a ticket for `settle`."""
        async with self._queue:
            while (wait_s := self._wait_s(limits, tokens)) > 0:
                await asyncio.sleep(min(max(wait_s, 0.001), 0.2))  # a settled call can end the wait sooner
            now, ticket = _now(), uuid.uuid4().hex
            call = _Call(now + self._transit_s + _WINDOW_S, tokens, _spacing_s(limits.tokens))
            self._window[ticket] = call
            heapq.heappush(self._ends, (call.counts_until, ticket))
            self._tokens += tokens
            self._next_request = max(self._next_request, now - _CATCH_UP_S) + _spacing_s(limits.requests)
            self._next_token = max(self._next_token, now - _CATCH_UP_S) + tokens * call.seconds_a_token
            return ticket

    async def settle(self, ticket: str, tokens: float | None, started_s_ago: float) -> None:
        """The service has answered, and `tokens` replaces the estimate.

        On a busy machine a call starts long after its turn, and so stays in the service's window for longer.
        """
        if _now() >= self._paused_until:
            self._guess_s = 1
        if not (call := self._window.get(ticket)):
            return
        call.counts_until = _now() - max(0, started_s_ago - self._transit_s) + _WINDOW_S
        heapq.heappush(self._ends, (call.counts_until, ticket))
        if tokens is not None:
            self._tokens += tokens - call.tokens
            self._next_token += (tokens - call.tokens) * call.seconds_a_token
            call.tokens = tokens

    async def pause(self, delay_s: float | None) -> None:
        """Hold back everyone. Where the service names no delay, each pause in a row is twice as long."""
        if _now() >= self._paused_until:
            self._transit_s = min(self._transit_s + _TRANSIT_S, _LONGEST_TRANSIT_S)
        if delay_s is None:
            if _now() < self._paused_until:  # calls that were in flight together are one refusal
                return
            delay_s, self._guess_s = self._guess_s, min(2 * self._guess_s, _LONGEST_GUESS_S)
        self._paused_until = max(self._paused_until, _now() + delay_s)

    def _wait_s(self, limits: Limits, tokens: float) -> float:
        now = _now()
        until = max(self._next_request, self._next_token, self._paused_until)
        while self._ends and self._ends[0][0] <= now:
            _, ticket = heapq.heappop(self._ends)
            if (call := self._window.get(ticket)) and call.counts_until <= now:
                self._tokens -= self._window.pop(ticket).tokens
        full = len(self._window) >= (limits.requests or math.inf)
        if self._window and (full or self._tokens + tokens > (limits.tokens or math.inf)):
            until = max(until, self._ends[0][0])
        return until - now


def _spacing_s(a_minute: int | None) -> float:
    return _WINDOW_S / a_minute if a_minute else 0


def _now() -> float:
    return asyncio.get_running_loop().time()
