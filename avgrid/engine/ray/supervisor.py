"""The driver's eye on a running stage: it reports progress, and ends an execution that should not go on."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from avgrid import signals
from avgrid.engine.local.tally import Report, Tally
from avgrid.engine.ray import capacity, sizing
from avgrid.engine.ray.actors import Line
from avgrid.engine.ray.sizing import Layout

_POLL_S = 0.5
_GRACE_S = 20  # for the batches in hand. Kubernetes and Slurm kill after 30
STALL_S = 20.0  # in which no worker loads or works


class Supervisor:
    def __init__(
        self, handle: Any, on_progress: Callable[[int, int], None], on_note: Callable[[str], None]
    ) -> None:
        self.handle, self.tally = handle, cast(Tally, Line(handle))
        self._on_progress, self._on_note = on_progress, on_note
        self.ended = threading.Event()

    def look(self) -> Report:
        if reason := signals.reason():
            self.tally.stop(reason)
        report = self.tally.report()
        for note in report.notes:
            self._on_note(note)
        self._on_progress(report.done, report.failed)
        return report

    @contextmanager
    def watching(self, layout: Layout) -> Iterator[None]:
        """Within this block, `ended` is set when the execution is to be ended."""
        self.ended.clear()
        over = threading.Event()
        watcher = threading.Thread(target=signals.in_this_run(self._watch), args=(layout, over), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join(timeout=5)

    def _watch(self, layout: Layout, over: threading.Event) -> None:
        deadline, lost = None, capacity.lost()
        try:
            while not over.wait(_POLL_S):
                report = self.look()
                if report.stop:
                    if deadline is None and report.working and signals.reason():
                        self._on_note("finishing the batches in hand. A second Ctrl-C does not wait.")
                    deadline = deadline or time.monotonic() + _GRACE_S
                    if not report.working or time.monotonic() > deadline:
                        break
                elif report.quiet_s > STALL_S:
                    # Ray would wait for ever to restart a lost actor, while the other pool holds the rest.
                    if capacity.lost() - lost:
                        break
                    self._on_note(
                        f"waiting to start {layout.needs()}. "
                        f"The cluster has {sizing.summary(capacity.nodes())}, with {capacity.free()} free."
                    )
            else:
                return  # it ended by itself, so any error is its own
        except ray.exceptions.RayError:
            pass  # without the tally no worker can go on
        self.ended.set()


@contextmanager
def supervise(
    on_progress: Callable[[int, int], None], on_note: Callable[[str], None]
) -> Iterator[Supervisor]:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    handle = ray.remote(num_cpus=0, scheduling_strategy=here)(Tally).remote()
    try:
        yield Supervisor(handle, on_progress, on_note)
    finally:
        ray.kill(handle)
