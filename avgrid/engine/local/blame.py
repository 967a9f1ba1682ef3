"""Which cells kill local workers, and whether so many cells fail that their stage should stop."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

DEATHS_ALONE = 2  # a cell that was all that a worker held at this many deaths has failed
HUNG = "the model hung"  # begins the cause of such a death

# A stage stops once this much has failed with hardly a success in between.
_STREAK_CELLS = 100
_STREAK_ITEMS = 3  # one bad clip fails a whole block, and is no reason to stop
_STREAK_KILLERS = 8  # each costs several loads of the model
_HARDLY = 0.05


@dataclass
class WorkerState:
    pool: str = ""
    node: str = ""
    holding: Sequence[str] = ()  # the keys of its cells
    cause: str | None = None  # of its death
    idle_deaths: int = 0  # in a row, while it held no cell
    heard: float = field(default_factory=time.monotonic)
    limit_s: float = math.inf  # of silence, after which it is killed

    @property
    def hung(self) -> bool:
        return (self.cause or "").startswith(HUNG)

    def explain_silence(self) -> None:
        """A worker that hangs with the interpreter's lock dies without giving a cause."""
        if not self.cause and time.monotonic() - self.heard > self.limit_s:
            self.cause = f"{HUNG}: it held Python's lock for over {timedelta(seconds=round(self.limit_s))}"


class Blame:
    """The cells that a worker held at its death are suspects. Each is then tried alone."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.suspects: dict[str, dict[str, int]] = defaultdict(dict)  # by pool and key: deaths caused alone
        self.causes: dict[str, str] = {}  # by key
        self.largest_batch: dict[str, int] = {}  # by pool
        self._note = note
        self._unexplained = 0  # deaths of batches in which no one cell proved fatal

    def add_death(self, dead: WorkerState, same_node: bool) -> None:
        suspects, alone = self.suspects[dead.pool], len(dead.holding) == 1
        for key in dead.holding:
            if alone and dead.hung and key in suspects:
                suspects[key] = DEATHS_ALONE  # it had a longer limit, so another wait would teach nothing
            else:
                suspects[key] = suspects.get(key, 0) + (1 if alone else 0)
            if dead.cause:
                self.causes[key] = dead.cause
        if alone:
            self._unexplained = 0
        elif same_node:
            self._unexplained += 1
            if self._unexplained > 1:
                self._unexplained = 0
                self.largest_batch[dead.pool] = half = len(dead.holding) // 2
                self._note(f"whole batches kill workers, so a batch is now at most {half} cells")


class Failure(NamedTuple):
    key: str
    item: str  # the clip or sample
    error: str
    new: bool  # an earlier run's failures come first in a resume, and must not stop it
    killer: bool = False


class FailureStreak:
    """Keeps totals, since a streak on too few items to stop its stage can last for all of their cells."""

    def __init__(self) -> None:
        self._done = self._failed = self._killers = 0
        self._errors, self._items = Counter[str](), set[str]()

    def add(self, done: int, failures: Sequence[Failure]) -> str | None:
        """Returns a reason to stop, if there is one."""
        self._done += done
        for failure in failures:
            if failure.new:
                self._failed += 1
                self._killers += failure.killer
                self._errors[failure.error] += 1
                self._items.add(failure.item)
        failed, tried = self._failed, self._failed + self._done
        if self._done > _HARDLY * tried:
            self._done = self._failed = self._killers = 0
            self._errors.clear()
            self._items.clear()
            return None
        if self._killers < _STREAK_KILLERS and (failed < _STREAK_CELLS or len(self._items) < _STREAK_ITEMS):
            return None
        error, count = self._errors.most_common(1)[0]
        return f"{failed:,} of the last {tried:,} cells failed, {count:,} of them with: {error}"
