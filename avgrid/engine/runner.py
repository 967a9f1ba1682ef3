"""Running a design's stages. Ray starts only if a cell needs an answer.

Local models take turns, on the main thread. Each service runs beside them in a thread of its own, so that
no model waits for another's quota.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property, partial

import pyarrow.compute as pc
from rich.console import Console
from rich.text import Text

from avgrid import signals, storage_retry
from avgrid.engine.control import Control, ControlDied, StageStopped
from avgrid.engine.job import Job
from avgrid.engine.local.warm_process import WarmProcess
from avgrid.engine.local.workers import MakeWorker, ModelWorker
from avgrid.engine.pools import LocalWork, Pools, RunningStage
from avgrid.engine.progress import StageProgress
from avgrid.engine.ray import cluster
from avgrid.engine.service.batch import leftovers
from avgrid.engine.service.control import ServiceControl
from avgrid.engine.service.stage import Services
from avgrid.engine.unpack import Unpacker
from avgrid.engine.watcher import Watcher
from avgrid.errors import InputError, Problems, printable
from avgrid.models.services.base import Service
from avgrid.runs.folder import RunFolder
from avgrid.runs.manifest import BlockPlace
from avgrid.study import cost
from avgrid.study.design import Design
from avgrid.study.stages import Stage

_PATIENCE_S = 20  # after an interruption, for the calls in flight, which are paid for either way
_LOCAL_POLL_S, _SERVICE_POLL_S = 0.5, 0.2  # a service is paid until it hears of an interruption


def answer_all(folder: RunFolder, design: Design, console: Console) -> list[str]:
    """Answer every cell that has no answer, or only a failure. Return why any stage stopped early."""
    with ExitStack() as stack:
        return _Run(folder, design, console, stack).finish()


def open_pools() -> AbstractContextManager[Pools]:
    from avgrid.engine.ray import pipeline  # imports Ray, which must see the environment that `connect` sets

    return pipeline.ray_pools()


def _follows(stage: Stage, earlier: Stage) -> bool:
    """At once, stages that share answers would pay twice, and those of one model spend its budget twice."""
    model = stage.model
    one_budget = (
        isinstance(model, Service) and model.budget_usd is not None and model.shares_budget(earlier.model)
    )
    return one_budget or bool({*earlier.folders} & {*stage.folders}) or earlier.name in stage.needs


class _Run:
    def __init__(self, folder: RunFolder, design: Design, console: Console, stack: ExitStack) -> None:
        self._folder, self._design, self._console, self._stack = folder, design, console, stack
        self._waiting = list(design.stages)
        self._running: dict[Future[None], Stage] = {}
        self._gpu_turn = threading.Lock()  # a local stage, or lip-sync for a service
        self._over = threading.Event()  # tells the services to stop
        self._stops: list[str] = []
        self._refusals = Problems()
        self._unpacker = stack.enter_context(closing(Unpacker(folder.path, design.materials)))
        self._warm = stack.enter_context(closing(WarmProcess()))

    def finish(self) -> list[str]:
        self._check_keys()
        self._stops += leftovers.settle(self._folder.path, self._design.stages, self._say)
        try:
            while (self._waiting or self._running) and not signals.reason():
                if stage := self._next():
                    self._waiting.remove(stage)
                    self._begin(stage)
                for ended in wait(self._running, 0 if stage else 0.2, FIRST_COMPLETED).done:
                    del self._running[ended]
                    ended.result()
                if not self._waiting:  # services may go on for days
                    self._warm.close()
        except Exception:
            self._wind_down()
            raise
        self._wind_down()
        self._refusals.raise_any()
        return self._stops

    def _check_keys(self) -> None:
        """A missing key is found before anything is spent. A stage that is complete needs none."""
        problems = Problems()
        for stage in self._design.stages:
            with problems.at(stage.name):
                try:
                    if isinstance(stage.model, Service):
                        stage.model.read_key()
                except InputError:
                    if self._open_blocks(stage)[1] < self._folder.stage(stage.name).cells:
                        raise
        problems.raise_any()

    def _next(self) -> Stage | None:
        """Services start first, since they leave the main thread free."""
        busy = list(self._running.values())
        ready = [
            stage
            for place, stage in enumerate(self._waiting)
            if not any(_follows(stage, other) for other in busy + self._waiting[:place])
        ]
        return min(ready, key=lambda stage: not isinstance(stage.model, Service), default=None)

    def _open_blocks(self, stage: Stage) -> tuple[list[BlockPlace], int]:
        blocks, done = [], 0
        for block in self._folder.blocks(stage.name):
            done += pc.sum(block.settled()).as_py() or 0
            if block.is_open():
                blocks.append(block.place)
        return blocks, done

    def _begin(self, stage: Stage) -> None:
        if stage.needs:
            self._folder.refresh(self._design, stage)
        blocks, done = self._open_blocks(stage)
        if not blocks and not leftovers.under_way(self._folder.path, stage):
            return
        self._unpacker.unpack(blocks)
        if signals.reason():
            return
        self._folder.note_libraries(stage)
        progress = StageProgress(self._console, stage.name, self._folder.stage(stage.name).cells, done)
        if isinstance(stage.model, Service):
            for note in cost.cautions(stage, self._design.materials):
                self._say(f"Note: {note}")
            self._running[signals.in_background(self._run_service, self._services, stage, progress)] = stage
            return
        while not self._gpu_turn.acquire(timeout=0.2):
            if signals.reason():
                return
        try:
            with progress:
                self._run_local(stage, blocks, self._folder.stage(stage.name).cells - done, progress)
                self._recount(stage, progress)
        finally:
            self._gpu_turn.release()

    def _recount(self, stage: Stage, progress: StageProgress) -> None:
        """Workers count answers, and cells that are alike share one."""
        if progress.short and not signals.reason():
            progress.recount(self._open_blocks(stage)[1])

    @cached_property
    def _pools(self) -> Pools:
        self._stack.enter_context(cluster.connect())
        return self._stack.enter_context(open_pools())

    @contextmanager
    def _started(self, stage: Stage, progress: StageProgress) -> Iterator[RunningStage]:
        """Give a stage its control actor and its watcher."""

        def on_note(text: str) -> None:
            progress.note(text)
            self._folder.keep_note(stage.name, text)

        if isinstance(stage.model, Service):
            actor, poll_s = self._pools.start_control(ServiceControl, stage.model.outage_s), _SERVICE_POLL_S
        else:
            actor, poll_s = self._pools.start_control(Control), _LOCAL_POLL_S
        with actor as control, Watcher(control, progress.update, on_note, self._over, poll_s) as watcher:
            yield RunningStage(
                Job(self._folder.path, stage, self._unpacker.materials, control), self._pools, watcher
            )

    def _run_local(self, stage: Stage, blocks: list[BlockPlace], cells: int, progress: StageProgress) -> None:
        def run(worker: MakeWorker) -> None:
            with self._started(stage, progress) as running:
                running.run_local(LocalWork(blocks, cells, worker, stage.model))

        warm = self._warm.prepare(stage.key, stage.model)  # first, so that it loads while Ray starts
        try:
            try:
                run(partial(ModelWorker, warm=warm))
            except ControlDied:
                if not warm or signals.reason():
                    raise
                # Short of memory, Ray kills its own processes, and cannot see that the model is in another.
                self._warm.close()
                progress.note("starting again, with the model in its worker")
                run(ModelWorker)
        except StageStopped as stop:
            if stop.bad_input:
                raise InputError(f"{stage.name}: {stop}") from stop
            self._stops.append(f"{stage.name}: {stop}")

    @cached_property
    def _services(self) -> Services:
        return Services(self._folder, self._design, self._pools, self._gpu_turn, self._say)

    def _run_service(self, services: Services, stage: Stage, progress: StageProgress) -> None:
        try:
            with progress:
                with self._started(stage, progress) as running:
                    services.run(running)
                self._recount(stage, progress)
        except (StageStopped, InputError) as error:
            if storage_retry.cause_of(error):  # storage is down for every stage
                raise
            if isinstance(error, InputError) or error.bad_input:
                self._refusals.append(f"{stage.name}: {error}")
            else:
                self._stops.append(f"{stage.name}: {error}")
            if len(self._running) > 1 or self._waiting or self._gpu_turn.locked():  # the end may be days away
                self._say(f"{stage.name} stopped: {error}")

    def _wind_down(self) -> None:
        """Each service starts no further call, stores the answers to those in flight, and ends."""
        if "_services" not in vars(self):
            return
        self._over.set()
        deadline = time.monotonic() + _PATIENCE_S
        while wait(self._running, 0.2).not_done and time.monotonic() < deadline:
            continue
        if all(future.done() for future in self._running):
            self._services.close()

    def _say(self, text: str) -> None:
        self._console.print(Text(printable(text)), soft_wrap=True)
