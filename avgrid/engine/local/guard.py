"""A local worker's defence against cells that hang or kill it.

A worker that hangs, or whose GPU is broken, stores what it has and ends its process. Ray starts another. From
then on workers tell the control actor which cells they hold, so that the next death can be blamed on those.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from avgrid.engine.control import BlockPlan
from avgrid.engine.job import Job
from avgrid.engine.local.blame import DEATHS_ALONE, HUNG
from avgrid.engine.local.watchdog import Limits, Pace, Watchdog, Work
from avgrid.errors import describe
from avgrid.models import redaction, secrets
from avgrid.models.base import Answer
from avgrid.models.own.command import Command
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.study.cells.base import Cell

KILLER = "this cell killed its worker each time"
_BROKEN_DEVICE = re.compile(
    r"CUDA error: (device-side assert|an illegal|unspecified launch|misaligned|uncorrect|operation .* captur)"
)


@dataclass(frozen=True, kw_only=True)
class Process:
    """Where one local worker runs."""

    name: str = ""  # by which the control actor knows it
    pool: str = ""
    device: str = "cpu"
    gpus: float = 0  # its fraction or number of them
    threads: int | None = None  # None gives it all the cores of its machine
    restart: Callable[[], None] | None = None  # ends this process, if another would take its place
    after_a_crash: bool = False  # of the worker that this one replaces


class Guard:
    def __init__(self, job: Job, process: Process, helper_pid: int | None) -> None:
        self.helper_pid = helper_pid  # of another process that computes for this worker
        self._job, self._process = job, process
        self._secrets = secrets.of_plug_in(job.stage.model)
        self._pace = Pace()
        self._holding: Sequence[Cell] = ()

    @contextmanager
    def loading(self) -> Iterator[None]:
        with self._watchdog_running(), self._limited(Limits.of_loading(self._job.patience_s), ()):
            yield

    @contextmanager
    def block(self, plan: BlockPlan, flush: Callable[[], None]) -> Iterator[None]:
        """Encloses the work on one block. `flush` stores the answers so far."""
        self._plan, self._flush, self._pace = plan, flush, self._pace.slowest(plan.pace)
        with self._watchdog_running():
            yield

    @contextmanager
    def call(self, cells: Sequence[Cell], samples: int) -> Iterator[None]:
        """Encloses one call of a network, for cells whose sound is this long."""
        job, work, start = self._job, Work(len(cells), samples / RATE_HZ), time.monotonic()
        last_chance = cells[0].key in self._plan.suspects
        limits = Limits.of_call(job.patience_s, work, self._pace, self._process.device, last_chance)
        if isinstance(model := job.stage.model, Command):  # it has a limit of its own, and may well idle
            limits = Limits(limits.idle_s + model.timeout_s, limits.total_s + model.timeout_s)
        with self._limited(limits, cells):
            yield
        took_s = time.monotonic() - start
        if (pace := self._pace.slowest(Pace(took_s, took_s / work.size))) != self._pace:
            self._pace = pace
            job.control.timed(self._process.name, pace)

    def hold(self, cells: Sequence[Cell]) -> None:
        """Say which cells are to blame if this process now dies. It costs a call, so only after a death."""
        self._holding = cells
        if self._plan.after_a_death:
            if self._plan.suspects:
                self._flush()  # or a killer's neighbours would die with it each time
            self._job.control.hold(self._process.name, _keys(cells))

    def known_killer(self, cell: Cell) -> Answer | None:
        """The failure to store for a cell that has killed too many workers to be tried again."""
        if self._plan.suspects.get(str(cell.key), 0) < DEATHS_ALONE:
            return None
        cause = self._plan.causes.get(str(cell.key), "a crash, or the machine's memory ran out")
        return Answer(status="failed", error=cause if cause.startswith(HUNG) else f"{KILLER} ({cause})")

    def failure(self, error: BaseException) -> Answer:
        """The failure to store for an error, unless every later call in this process would fail too."""
        text = redaction.struck(describe(error), self._secrets)
        if self._process.restart and _BROKEN_DEVICE.search(text):
            self._flush()
            self._job.control.hold(self._process.name, _keys(self._holding), text)
            self._process.restart()
        return Answer(status="failed", error=text)

    @contextmanager
    def _watchdog_running(self) -> Iterator[None]:
        if not self._process.restart:
            yield
            return
        with Watchdog(self._job.patience_s, self.helper_pid) as self._watchdog:
            yield

    @contextmanager
    def _limited(self, limits: Limits, cells: Sequence[Cell]) -> Iterator[None]:
        if not (restart := self._process.restart):  # only a worker that another would replace is watched
            yield
            return
        if not cells or self._plan.after_a_death:
            self._job.control.allow(self._process.name, limits.total_s)
        with self._watchdog.watching(limits, partial(self._give_up, cells, restart)):
            yield

    def _give_up(self, cells: Sequence[Cell], restart: Callable[[], None], cause: str) -> None:
        try:
            if cells:
                self._flush()
            self._job.control.hung(self._process.name, _keys(cells), cause)
        finally:
            self._watchdog.end_helpers()
            restart()


def _keys(cells: Sequence[Cell]) -> list[str]:
    return [str(cell.key) for cell in cells]
