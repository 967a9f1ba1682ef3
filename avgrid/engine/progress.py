"""Cells done, rate and time left: a bar in a terminal, and a plain line now and then in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LOG_EVERY_S = 30


class StageProgress:
    def __init__(self, console: Console, stage: str, cells: int, done: int) -> None:
        self._console, self._stage, self._cells, self._before = console, stage, cells, done
        self._done = self._failed = 0
        self._started = self._logged = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._rate: float | None = None
        columns = (BarColumn(bar_width=20), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task(self._line(), total=cells, completed=done)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        else:
            self._print(self._line())
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()
        self._print(f"{self._counts()} in {timedelta(seconds=round(time.monotonic() - self._started))}")

    def update(self, done: int, failed: int) -> None:
        """Take the number of cells that this run has done and failed so far."""
        now, tried = time.monotonic(), done + failed
        if tried > self._done + self._failed:
            # Timed from the first answers, so that loading the model does not count.
            since, then = self._first or (self._started, 0)
            self._rate = (tried - then) / max(now - since, 1e-3)
            self._first = self._first or (now, tried)
        self._done, self._failed = done, failed
        self._bar.update(self._task, completed=self._before + tried, description=self._line())
        if not self._console.is_terminal and now - self._logged >= _LOG_EVERY_S:
            self._logged = now
            self._print(self._line())

    def _counts(self) -> str:
        failed = f", {self._failed:,} failed" if self._failed else ""
        return f"{self._stage}: {min(self._cells, self._before + self._done):,}/{self._cells:,} cells{failed}"

    def _line(self) -> str:
        if not self._rate:
            return f"{self._counts()}, starting"
        left = max(0, self._cells - self._before - self._done - self._failed) / self._rate
        return f"{self._counts()}, {self._rate:,.1f} cells/s, {timedelta(seconds=round(left))} left"

    def _print(self, line: str) -> None:
        self._console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
