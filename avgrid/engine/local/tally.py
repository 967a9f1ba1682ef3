"""What a stage's workers have in common: the count so far, the cells under suspicion, and the word to stop.

On Ray this is an actor on the driver's node, so it outlives any worker. It is advice, not record: the
answers are in the store.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from avgrid.engine.local.watchdog import Pace

DEATHS_ALONE = 2  # a cell that was all that a worker held at this many deaths has failed
HUNG = "the model hung"  # begins the cause of such a death
_IDLE_DEATHS = 4  # of one worker in a row, with no cell to blame

# A stage stops once this much has failed with hardly a success in between.
_STREAK_CELLS = 100
_STREAK_ITEMS = 3  # one bad clip fails a whole block, and is no reason to stop
_STREAK_KILLERS = 8  # each costs several loads of the model
_HARDLY = 0.05


class Failure(NamedTuple):
    key: str
    item: str  # the clip or sample
    error: str
    new: bool  # an earlier run's failures come first in a resume, and must not stop it
    killer: bool = False


class Stop(NamedTuple):
    reason: str
    bad_input: bool = False


class Briefing(NamedTuple):
    """How a worker is to go about its next block."""

    watched: bool  # since a worker died, each says what it holds before it starts on it
    suspects: dict[str, int]  # cells to take one at a time, and how many deaths each has caused so
    causes: dict[str, str]
    largest_batch: int | None
    again: bool  # a worker has begun this block before
    pace: Pace


class Report(NamedTuple):
    done: int
    failed: int
    notes: list[str]
    stop: Stop | None
    working: int  # workers that have begun a block and not ended it
    quiet_s: float  # since any worker was loading or working


@dataclass
class _Worker:
    pool: str
    node: str
    holding: Sequence[str] = ()
    cause: str | None = None
    idle_deaths: int = 0
    heard: float = field(default_factory=time.monotonic)
    limit_s: float = math.inf  # of silence, after which it ends itself


@dataclass
class _Streak:
    done: int = 0
    killers: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    items: set[str] = field(default_factory=set)


class Tally:
    def __init__(self) -> None:
        self._done = 0
        self._failed: set[str] = set()  # a replayed block fails the same cells again
        self._streak = _Streak()
        self._stop: Stop | None = None
        self._notes: list[str] = []
        self._begun: set[tuple[str, str]] = set()
        self._finished: set[int] = set()
        self._workers: dict[str, _Worker] = {}
        self._working: set[str] = set()
        self._heard = time.monotonic()
        self._watched = False
        self._suspects: dict[str, dict[str, int]] = defaultdict(dict)  # by pool
        self._causes: dict[str, str] = {}
        self._unexplained = 0  # deaths of batches in which no one cell proved fatal
        self._largest_batch: dict[str, int] = {}  # by pool
        self._pace: dict[str, Pace] = defaultdict(Pace)  # by pool
        self._expected = 0  # cells done or failed, once the execution in hand has ended

    def expect(self, cells: int) -> None:
        self._expected = self._done + len(self._failed) + cells

    def cells_for_each_worker(self) -> float:
        workers = max(Counter(worker.pool for worker in self._workers.values()).values(), default=1)
        return max(0, self._expected - self._done - len(self._failed)) / workers

    def arrive(self, worker: str, pool: str, node: str) -> str | None:
        """Ray restarts an actor under the same id, so a second arrival tells of a death. Returns its node."""
        self._heard = time.monotonic()
        self._working.discard(worker)
        dead, self._workers[worker] = self._workers.get(worker), _Worker(pool, node)
        if dead is None:
            return None
        self._watched = True
        if not dead.cause and dead.node == node and self._heard - dead.heard > dead.limit_s:
            dead.cause = f"{HUNG}: it held Python's lock for over {timedelta(seconds=round(dead.limit_s))}"
        if hung := (dead.cause or "").startswith(HUNG):
            self.note(f"{dead.cause}. Another worker has taken its place")
        else:
            self.note("a worker died, and another has taken its place")
        if dead.holding:
            self._blame(dead, same_node=dead.node == node)
        elif dead.node == node:
            self._workers[worker].idle_deaths = deaths = dead.idle_deaths + 1
            if deaths >= _IDLE_DEATHS:
                cause = f"The last time, {dead.cause}." if hung else "It may need more memory."
                self.stop(f"a worker died {deaths} times before it could take a cell. {cause}")
        return dead.node

    def _blame(self, dead: _Worker, same_node: bool) -> None:
        suspects, alone = self._suspects[dead.pool], len(dead.holding) == 1
        for key in dead.holding:
            # A suspect has had a longer limit, and to wait for it once more would teach nothing.
            sure = alone and key in suspects and (dead.cause or "").startswith(HUNG)
            suspects[key] = DEATHS_ALONE if sure else suspects.get(key, 0) + alone
            if dead.cause:
                self._causes[key] = dead.cause
        if alone:
            self._unexplained = 0
        elif same_node:
            self._unexplained += 1
            if self._unexplained > 1:
                self._unexplained, self._largest_batch[dead.pool] = 0, (half := len(dead.holding) // 2)
                self.note(f"whole batches kill workers, so a batch is now at most {half} cells")

    def begin(self, worker: str, block: str = "") -> Briefing:
        if not self._stop:
            self._working.add(worker)
        pool = self._worker(worker).pool
        again = (pool, block) in self._begun
        self._begun.add((pool, block))
        return Briefing(
            self._watched,
            self._suspects[pool],
            self._causes,
            self._largest_batch.get(pool),
            again,
            self._pace[pool],
        )

    def hold(self, worker: str, keys: Sequence[str], cause: str | None = None) -> None:
        """`cause` is the worker's own word on why it is about to die."""
        state = self._worker(worker)
        state.holding, state.cause, state.idle_deaths = keys, cause, 0

    def allow(self, worker: str, limit_s: float) -> None:
        """A worker that holds the interpreter's lock ends without a word, after this much silence."""
        state = self._worker(worker)
        state.limit_s, state.heard = limit_s, time.monotonic()

    def hung(self, worker: str, keys: Sequence[str], cause: str) -> None:
        state = self._worker(worker)
        state.holding, state.cause = keys, f"{HUNG}: {cause}"

    def timed(self, worker: str, pace: Pace) -> None:
        pool = self._worker(worker).pool
        self._pace[pool] = self._pace[pool].slowest(pace)

    def end(self, worker: str, finished_block: int | None = None) -> None:
        self.hold(worker, ())
        self._working.discard(worker)
        self._heard = time.monotonic()
        if finished_block is not None:
            self._finished.add(finished_block)

    def _worker(self, worker: str) -> _Worker:
        return self._workers.setdefault(worker, _Worker("", ""))

    def add(self, done: int, failures: Sequence[Failure]) -> None:
        self._done += done
        streak = self._streak
        streak.done += done
        for failure in failures:
            if failure.new and failure.key not in self._failed:
                streak.errors[failure.error] += 1
                streak.items.add(failure.item)
                streak.killers += failure.killer
            self._failed.add(failure.key)
        failed = streak.errors.total()
        if streak.done > _HARDLY * (streak.done + failed):
            self._streak = _Streak()
        elif streak.killers >= _STREAK_KILLERS or (
            failed >= _STREAK_CELLS and len(streak.items) >= _STREAK_ITEMS
        ):
            error, count = streak.errors.most_common(1)[0]
            self.stop(
                f"{failed:,} of the last {failed + streak.done:,} cells failed, "
                f"{count:,} of them with: {error}"
            )

    def note(self, text: str) -> None:
        self._notes.append(text)

    def stop(self, reason: str, bad_input: bool = False) -> None:
        self._stop = self._stop or Stop(reason, bad_input)

    def stopping(self) -> bool:
        return self._stop is not None

    def pulse(self, worker: str = "") -> bool:
        """A worker is loading or working. Returns whether it is to stop."""
        self._heard = time.monotonic()
        if worker in self._workers:
            self._workers[worker].heard = self._heard
        return self.stopping()

    def start_over(self) -> set[int]:
        """The pools are being replaced. Returns the blocks that are finished."""
        self._workers.clear()
        self._working.clear()
        self._heard = time.monotonic()
        return self._finished

    def report(self) -> Report:
        notes, self._notes = self._notes, []
        quiet_s = time.monotonic() - self._heard
        return Report(self._done, len(self._failed), notes, self._stop, len(self._working), quiet_s)
