"""The driver's thread for one stage. It shows progress, passes Ctrl-C on, and says when pools may end."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from avgrid import signals
from avgrid.engine.control import Control, ControlDied, Report

_GRACE_S = 20  # for the batches in hand. Kubernetes and Slurm kill after 30


class Watcher:
    def __init__(
        self,
        control: Control,
        on_progress: Callable[[int, int], None],
        on_note: Callable[[str], None],
        run_is_over: threading.Event,
        poll_s: float,
    ) -> None:
        self.report, self.note = Report(), on_note  # the latest report
        self._control, self._on_progress, self._run_is_over = control, on_progress, run_is_over
        self._poll_s, self._deadline = poll_s, math.inf
        self._lock, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        self._thread = signals.in_background(self._watch)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        with suppress(ControlDied, TimeoutError):
            self._thread.result(timeout=5)

    def look(self) -> Report:
        with self._lock:
            if signals.reason() or self._run_is_over.is_set():
                self._control.stop("it was interrupted.")
            self.report = report = self._control.report()
            for note in report.notes:
                self.note(note)
            self._on_progress(report.done, report.failed)
            if report.stop and self._deadline == math.inf:
                self._deadline = time.monotonic() + _GRACE_S
                if report.working and signals.reason():
                    self.note("finishing the batches in hand. A second Ctrl-C does not wait.")
            return report

    def local_pools_may_end(self) -> bool:
        """Once the stage has stopped, and its batches in hand are stored or have had their time."""
        if self._thread.done() and isinstance(self._thread.exception(), ControlDied):
            return True  # no worker can go on
        return bool(self.report.stop) and (not self.report.working or time.monotonic() > self._deadline)

    def service_pool_may_end(self) -> bool:
        """Calls in flight are paid for, so they are always awaited, even if the control actor has died."""
        return bool(self.report.stop) and not self.report.calling

    def _watch(self) -> None:
        while not self._closed.wait(self._poll_s):
            self.look()
        self.look()
