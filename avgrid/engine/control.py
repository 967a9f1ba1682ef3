"""A stage's control actor: the counts so far, the notes for the user, and the decision to stop.

It runs on the driver's node, so it outlives any worker, and so it also keeps track of local workers' deaths.
Nothing in it is needed to resume a run: the answers are in the store.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from avgrid.engine.local.blame import HUNG, Blame, Failure, FailureStreak, WorkerState
from avgrid.engine.local.watchdog import Pace

_IDLE_DEATHS = 4  # of one worker in a row, with no cell to blame


class StageStopped(Exception):
    """A stage cannot go on. What it committed is kept."""

    def __init__(self, reason: str, bad_input: bool = False) -> None:
        super().__init__(reason)
        self.bad_input = bad_input  # whether the user must correct something, rather than run again


class ControlDied(StageStopped):
    """The stage's control actor is gone."""


class Stop(NamedTuple):
    reason: str
    bad_input: bool = False


class BlockPlan(NamedTuple):
    """How a local worker is to go about its next block."""

    after_a_death: bool  # then each worker says which cells it holds before it starts on them
    suspects: dict[str, int]  # cells to take one at a time, and how many workers each has killed alone
    causes: dict[str, str]  # of those deaths, by cell
    largest_batch: int | None
    again: bool  # a worker has begun this block before
    pace: Pace


class Report(NamedTuple):
    done: int = 0
    failed: int = 0
    notes: Sequence[str] = ()  # since the last report
    stop: Stop | None = None
    working: int = 0  # local workers that have begun a block and not ended it
    quiet_s: float = 0  # since any local worker was loading or working
    calling: bool = False  # a living worker has calls to a service in flight, or their answers to commit


class Control:
    def __init__(self) -> None:
        self._done = self._failed = 0
        self._notes: list[str] = []
        self._stop: Stop | None = None
        # The rest is about local workers.
        self._workers: dict[str, WorkerState] = defaultdict(WorkerState)
        self._working: set[str] = set()
        self._heard = time.monotonic()
        self._after_a_death = False
        self._blame, self._streak = Blame(self.note), FailureStreak()
        self._pace: dict[str, Pace] = defaultdict(Pace)  # by pool
        self._begun: set[tuple[str, str]] = set()  # pools and blocks
        self._finished: set[int] = set()
        self._failed_keys: set[str] = set()  # a replayed block fails the same cells again
        self._cells_left = 0

    def count(self, done: int, failed: int) -> None:
        self._done += done
        self._failed += failed

    def note(self, text: str) -> None:
        self._notes.append(text)

    def stop(self, reason: str, bad_input: bool = False) -> None:
        """Only the first reason is kept."""
        self._stop = self._stop or Stop(reason, bad_input)

    def stopping(self) -> bool:
        return self._stop is not None

    def first_stop(self) -> Stop | None:
        return self._stop

    def report(self) -> Report:
        notes, self._notes = self._notes, []
        quiet_s = time.monotonic() - self._heard
        return Report(self._done, self._failed, notes, self._stop, len(self._working), quiet_s)

    # What the driver says about the local pools.

    def new_blocks(self) -> None:
        """A service's stage gives its local pools several sets of blocks, one for each wave of videos."""
        self._finished, self._streak = set(), FailureStreak()

    def finished_blocks(self) -> set[int]:
        return self._finished

    def new_pools(self, cells: int) -> None:
        """Any earlier workers are gone, and the next ones have this many cells to answer."""
        self._workers.clear()
        self._working.clear()
        self._heard, self._cells_left = time.monotonic(), cells

    # What local workers say, roughly in the order in which they say it.

    def arrive(self, worker: str, pool: str, node: str) -> str | None:
        """Ray restarts an actor under the same id, so a second arrival tells of a death. Returns its node."""
        self._heard = time.monotonic()
        self._working.discard(worker)
        dead, self._workers[worker] = self._workers.get(worker), WorkerState(pool, node)
        if dead is None:
            return None
        self._after_a_death = True
        if dead.node == node:
            dead.explain_silence()
        if dead.hung:
            self.note(f"{dead.cause}. Another worker has taken its place")
        else:
            self.note("a worker died, and another has taken its place")
        if dead.holding:
            self._blame.add_death(dead, same_node=dead.node == node)
        elif dead.node == node:
            self._workers[worker].idle_deaths = deaths = dead.idle_deaths + 1
            if deaths >= _IDLE_DEATHS:
                cause = f"The last time, {dead.cause}." if dead.hung else "It may need more memory."
                self.stop(f"a worker died {deaths} times before it could take a cell. {cause}")
        return dead.node

    def heartbeat(self, worker: str) -> bool:
        """A worker is loading or working. Returns whether it is to stop."""
        self._heard = time.monotonic()
        if worker in self._workers:
            self._workers[worker].heard = self._heard
        return self.stopping()

    def cells_for_each_worker(self) -> float:
        workers = max(Counter(worker.pool for worker in self._workers.values()).values(), default=1)
        return max(0, self._cells_left) / workers

    def begin(self, worker: str, block: str = "") -> BlockPlan:
        if not self._stop:
            self._working.add(worker)
        pool, blame = self._workers[worker].pool, self._blame
        again = (pool, block) in self._begun
        self._begun.add((pool, block))
        largest_batch = blame.largest_batch.get(pool)
        return BlockPlan(
            self._after_a_death, blame.suspects[pool], blame.causes, largest_batch, again, self._pace[pool]
        )

    def hold(self, worker: str, keys: Sequence[str], cause: str | None = None) -> None:
        """Blame these cells if the worker dies now. It gives a `cause` if it is about to end itself."""
        state = self._workers[worker]
        state.holding, state.cause, state.idle_deaths = keys, cause, 0

    def allow(self, worker: str, limit_s: float) -> None:
        """If the worker is silent for this long, it holds the interpreter's lock and will be killed."""
        state = self._workers[worker]
        state.limit_s, state.heard = limit_s, time.monotonic()

    def hung(self, worker: str, keys: Sequence[str], cause: str) -> None:
        state = self._workers[worker]
        state.holding, state.cause = keys, f"{HUNG}: {cause}"

    def timed(self, worker: str, pace: Pace) -> None:
        pool = self._workers[worker].pool
        self._pace[pool] = self._pace[pool].slowest(pace)

    def add(self, done: int, failures: Sequence[Failure]) -> None:
        """Count committed answers, and stop the stage if nearly all of the latest have failed."""
        first_time = [failure for failure in failures if failure.key not in self._failed_keys]
        self._failed_keys.update(failure.key for failure in first_time)
        self.count(done, len(first_time))
        self._cells_left -= done + len(first_time)
        if reason := self._streak.add(done, first_time):
            self.stop(reason)

    def end(self, worker: str, finished_block: int | None = None) -> None:
        self.hold(worker, ())
        self._working.discard(worker)
        self._heard = time.monotonic()
        if finished_block is not None:
            self._finished.add(finished_block)
