"""Noticing that a model has hung, without taking a slow one for hung.

A call that uses no CPU time has minutes. One that computes has far longer, since it may only be slow. Both
limits follow the slowest call that has ended so far. A worker that passes a limit ends, and Ray replaces it.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple, Self

import psutil

from avgrid.engine.local import heartbeat
from avgrid.errors import InputError

_DEFAULT_PATIENCE_S = 120.0
_AT_WORK = 0.01  # of a core, in one thread or child process. Ray's own threads stay well under this
_LEAST_WORK_S = 0.2  # the kernel counts in hundredths
_MOST_CELLS = 16  # a larger batch is on a GPU, or is quick
_FETCHING_BYTES_S = 10_000  # a download or a slow disk takes next to no CPU time


def patience_s() -> float:
    """The shortest limit. All others are multiples of it."""
    given = os.environ.get("AVGRID_MODEL_PATIENCE_S") or _DEFAULT_PATIENCE_S
    with suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise InputError(f"AVGRID_MODEL_PATIENCE_S is '{given}'. Give a number of seconds above 0, or inf.")


class Work(NamedTuple):
    cells: int
    sound_s: float  # of each

    @property
    def size(self) -> float:
        return self.cells * max(1.0, self.sound_s)


class Pace(NamedTuple):
    """The slowest of the calls that have ended."""

    call_s: float = 0
    unit_s: float = 0  # for each cell and second of sound

    def slowest(self, other: "Pace") -> "Pace":
        return Pace(*map(max, self, other))


class Limits(NamedTuple):
    idle_s: float  # on end, without using the CPU
    total_s: float  # the only limit on a call that holds the interpreter's lock, which cannot be looked at
    may_fetch: bool = False  # so that it is not idle while the machine reads from a disk or the network

    @classmethod
    def of_loading(cls, patience_s: float) -> Self:
        """A compilation or a download can take hours, and another worker may be the one that does it."""
        return cls(15 * patience_s, math.inf, may_fetch=True)

    @classmethod
    def of_call(cls, patience_s: float, work: Work, pace: Pace, device: str, last_chance: bool) -> Self:
        cells = min(work.cells, _MOST_CELLS) * max(1.0, work.sound_s / 30)
        idle_s, total_s = (
            patience_s * (1 + cells / 2),
            patience_s * (10 + 5 * cells if device == "cpu" else 10),
        )
        expected_s = max(pace.call_s, pace.unit_s * work.size)
        if last_chance:
            return cls(2 * max(idle_s, 20 * expected_s), 2 * max(total_s, 20 * expected_s))
        if not expected_s:
            return cls(idle_s, total_s)
        # A reply that runs on to the token limit can take a hundred times as long as any before it.
        total_s = min(max(5 * patience_s, 200 * expected_s), max(total_s, 20 * expected_s))
        return cls(max(patience_s, 20 * expected_s), total_s)


@dataclass
class _Call:
    limits: Limits
    on_hang: Callable[[str], None]
    heard: float = field(default_factory=time.monotonic)
    total_s: float = 0
    idle_s: float = 0
    cpu_s: dict[int, float] = field(default_factory=dict)  # when it was last seen to work
    fetched_bytes: int = 0  # by then


class Watchdog:
    """Its thread lasts as long as its `with` block. `helper` is a process that computes for this one."""

    def __init__(self, patience_s: float, helper: int | None = None) -> None:
        self._tick_s, self._helper = min(5.0, patience_s / 8), helper
        self._call: _Call | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_watch, name="avgrid-watchdog", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()

    @contextmanager
    def watching(self, limits: Limits, on_hang: Callable[[str], None]) -> Iterator[None]:
        """`on_hang` gets the cause, in another thread, and is to end this process."""
        with self._lock:
            self._call = _Call(limits, on_hang)
            self._renew_deadline(self._call)
        try:
            yield
        finally:
            with self._lock:
                self._call = None
                self._renew_deadline(None)

    def end_helpers(self) -> None:
        """One that has hung would otherwise keep its memory, or its GPU."""
        for process in self._helpers():
            with suppress(psutil.Error):
                process.kill()

    def _renew_deadline(self, call: _Call | None) -> None:
        """Code that holds the interpreter's lock stops our thread, so another process keeps time too."""
        heartbeat.allow(call.limits.total_s + 8 * self._tick_s if call else math.inf)

    def _keep_watch(self) -> None:
        while not self._closed.wait(self._tick_s):
            if not (call := self._call) or time.monotonic() - call.heard < self._tick_s / 2:
                continue
            cause = self._look(call)
            with self._lock:  # held to the end, so that a call which returns just now takes no further cell
                if self._call is call:
                    self._renew_deadline(call)
                    if cause:
                        call.on_hang(cause)

    def _look(self, call: _Call) -> str | None:
        now, cpu_s = time.monotonic(), self._cpu_times()
        passed_s = min(now - call.heard, 2 * self._tick_s)  # the machine may have slept, or been paused
        call.heard, call.total_s, call.idle_s = now, call.total_s + passed_s, call.idle_s + passed_s
        # Over the whole limit, so that a moment's work by one of Ray's threads is no sign of life.
        used_s = max((spent - call.cpu_s.get(name, 0) for name, spent in cpu_s.items()), default=math.inf)
        fetched_bytes = _fetched_bytes() if call.limits.may_fetch else 0
        fetching = fetched_bytes - call.fetched_bytes > _FETCHING_BYTES_S * call.limits.idle_s
        if not call.cpu_s or fetching or used_s >= max(_AT_WORK * call.limits.idle_s, _LEAST_WORK_S):
            call.idle_s, call.cpu_s, call.fetched_bytes = 0, cpu_s, fetched_bytes
        if call.idle_s > call.limits.idle_s:
            return f"it used no CPU time for {timedelta(seconds=round(call.idle_s))}"
        if call.total_s > call.limits.total_s:
            return f"it gave no answer in {timedelta(seconds=round(call.total_s))}"
        return None

    def _cpu_times(self) -> dict[int, float]:
        """By thread or process. Empty where the system does not tell."""
        try:
            threads = psutil.Process().threads()
        except psutil.Error:
            return {}
        found = {each.id: each.user_time + each.system_time for each in threads}
        found[0] = sum(os.times()[:4]) - sum(found.values())  # threads and programs that have ended
        found.pop(threading.get_native_id(), None)
        for process in self._helpers():
            with suppress(psutil.Error):
                found[-process.pid] = sum(process.cpu_times()[:4])
        return found

    def _helpers(self) -> list[psutil.Process]:
        found = psutil.Process().children(recursive=True)
        with suppress(psutil.Error):
            found += [psutil.Process(self._helper)] if self._helper else []
        return found


def _fetched_bytes() -> int:
    """By the whole machine, so far. Ray's own talk on the loopback interface is left out."""
    counts = []
    with suppress(OSError, NotImplementedError, psutil.Error):
        cards = psutil.net_io_counters(pernic=True)
        counts += [card.bytes_recv for name, card in cards.items() if name not in ("lo", "lo0")]
        counts += [disks.read_bytes] if (disks := psutil.disk_io_counters()) else []
    return sum(counts)
