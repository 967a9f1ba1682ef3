"""Running a design's stages. Ray starts only if a cell needs an answer.

Local models take turns, on the main thread. Each service runs beside them in a thread of its own, so that
no model waits for another's quota.
"""

import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property

import pyarrow.compute as pc
from rich.console import Console
from rich.text import Text

from avgrid import signals, storage_retry
from avgrid.engine.local.warm_process import WarmProcess
from avgrid.engine.local.workers import Job
from avgrid.engine.progress import StageProgress
from avgrid.engine.ray import cluster, service_actors
from avgrid.engine.service.background import in_background
from avgrid.engine.service.batch import leftovers
from avgrid.engine.service.job import Halted
from avgrid.engine.service.stage import Services
from avgrid.errors import InputError, Problems, printable
from avgrid.models.services.base import Service
from avgrid.runs.folder import RunFolder
from avgrid.runs.manifest import BlockPlace
from avgrid.study import cost
from avgrid.study.design import Design
from avgrid.study.stages import Stage

_PATIENCE_S = 20  # after an interruption, for the calls in flight, which are paid for either way


def answer_all(folder: RunFolder, design: Design, console: Console) -> list[str]:
    """Answer every cell that has no answer, or only a failure. Return why any stage stopped early."""
    with ExitStack() as stack:
        return _Run(folder, design, console, stack).finish()


def _follows(stage: Stage, earlier: Stage) -> bool:
    """At once, stages with one key would pay twice, and those of one model spend its budget twice."""
    model = stage.model
    one_budget = (
        isinstance(model, Service) and model.budget_usd is not None and model.shares_budget(earlier.model)
    )
    return one_budget or earlier.key == stage.key or earlier.name in stage.needs


class _Run:
    def __init__(self, folder: RunFolder, design: Design, console: Console, stack: ExitStack) -> None:
        self._folder, self._design, self._console, self._stack = folder, design, console, stack
        self._waiting = list(design.stages)
        self._running: dict[Future[None], Stage] = {}
        self._gpu_turn = threading.Lock()  # a local stage, or the rendering of one wave for a service
        self._stops: list[str] = []
        self._refusals = Problems()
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
        if not blocks and not leftovers.under_way(self._folder.path, stage.key):
            return
        self._folder.note_libraries(stage)
        progress = StageProgress(self._console, stage.name, self._folder.stage(stage.name).cells, done)
        if isinstance(stage.model, Service):
            for note in cost.cautions(stage, self._design.materials):
                self._say(f"Note: {note}")
            self._running[in_background(self._run_service, self._services, stage, progress)] = stage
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

    def _run_local(self, stage: Stage, blocks: list[BlockPlace], cells: int, progress: StageProgress) -> None:
        warm_address = self._warm.prepare(stage.key, stage.model)
        self._stack.enter_context(cluster.connect())
        from avgrid.engine.ray import (
            pipeline,  # imports Ray, which must see the environment that connect sets
        )

        def on_note(text: str) -> None:
            progress.note(text)
            self._folder.keep_note(stage.name, text)

        job = Job(self._folder.path, stage, self._design.materials, cells=cells)
        warmed = replace(job, warm_address=warm_address, warm_pid=self._warm.pid)
        try:
            try:
                pipeline.run_stage(warmed, blocks, progress.update, on_note)
            except pipeline.RayStopped:
                if not warm_address or signals.reason():
                    raise
                # Short of memory, Ray kills its own processes, and cannot see that the model is in another.
                self._warm.close()
                on_note("starting again, with the model in its worker")
                pipeline.run_stage(job, blocks, progress.update, on_note)
        except pipeline.StageStopped as stop:
            self._stops.append(str(stop))

    @cached_property
    def _services(self) -> Services:
        self._stack.enter_context(cluster.connect())
        self._stack.enter_context(service_actors.session())
        return Services(self._folder, self._design, self._gpu_turn, self._say)

    def _run_service(self, services: Services, stage: Stage, progress: StageProgress) -> None:
        try:
            with progress:
                services.run(stage, progress.update)
                self._recount(stage, progress)
        except (Halted, InputError) as error:
            if storage_retry.cause_of(error):  # storage is down for every stage
                raise
            (self._stops if isinstance(error, Halted) else self._refusals).append(f"{stage.name}: {error}")
            if len(self._running) > 1 or self._waiting or self._gpu_turn.locked():  # the end may be days away
                self._say(f"{stage.name} stopped: {error}")

    def _wind_down(self) -> None:
        if "_services" not in vars(self):
            return
        self._services.interrupt()
        deadline = time.monotonic() + _PATIENCE_S
        while wait(self._running, 0.2).not_done and time.monotonic() < deadline:
            continue
        if all(future.done() for future in self._running):
            self._services.close()

    def _say(self, text: str) -> None:
        self._console.print(Text(printable(text)), soft_wrap=True)
