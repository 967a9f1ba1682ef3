"""A tuning's steps and validations: a bar in a terminal, and a plain line now and then in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from avgrid import signals, terminal
from avgrid.errors import InputError
from avgrid.tuning.job import Began, Job, Refused, Stepped, Validation

_LOG_EVERY_S = 30


class TuningProgress:
    def __init__(self, console: Console, job: Job) -> None:
        self._console, self._job = console, job
        self._line, self._logged = "waiting for the workers to start", time.monotonic()
        self._has_begun = self._is_stopping = False
        self._steps, self._seconds = 0, 0.0
        columns = (BarColumn(bar_width=20), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task(self._line, total=job.steps)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    @property
    def clips_per_s(self) -> float | None:
        return self._steps * self._job.options.batch_size / self._seconds if self._seconds else None

    def hear(self, message: object) -> None:
        """Take what a worker has told, or None."""
        if isinstance(message, Refused):
            raise InputError(*message.problems)
        if isinstance(message, Began):
            self._begin(message)
        elif isinstance(message, Stepped):
            self._step(message)
        elif isinstance(message, Validation):
            group = max(message.rates, key=message.rates.__getitem__, default="none")
            self._say(
                f"{f'Step {message.step:,}' if message.step else 'Base'}: validation WER "
                f"{message.overall:.1f}%, and {message.worst:.1f}% in the worst group ({group})"
            )
        if signals.reason() and self._has_begun and not self._is_stopping:
            self._is_stopping = True
            self._say("Stopping after this step, with a checkpoint. A second Ctrl-C does not wait.")
        if not self._console.is_terminal and time.monotonic() - self._logged >= _LOG_EVERY_S:
            self._say(self._line)

    def _begin(self, began: Began) -> None:
        if self._has_begun:
            self._say("A worker was lost, and all have started again.")
        self._has_begun, self._line = True, f"step {began.step:,}/{self._job.steps:,}"
        start = f", from the checkpoint of step {began.step:,}" if began.step else ""
        self._say(
            f"Training for {self._job.steps:,} steps on {self._job.options.workers} × {began.device}{start}"
        )
        self._bar.update(self._task, completed=began.step, description=self._line)

    def _step(self, stepped: Stepped) -> None:
        self._steps, self._seconds = self._steps + 1, self._seconds + stepped.seconds
        left = timedelta(seconds=round((self._job.steps - stepped.step) * self._seconds / self._steps))
        self._line = (
            f"step {stepped.step:,}/{self._job.steps:,}, loss {stepped.loss:.3f}, "
            f"{self.clips_per_s or 0:,.1f} clips/s, {left} of training left"
        )
        self._bar.update(self._task, completed=stepped.step, description=self._line)

    def _say(self, text: str) -> None:
        self._logged = time.monotonic()
        terminal.say(self._console, text)
