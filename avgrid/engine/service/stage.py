"""Running a stage whose model is a service: by a pool of callers, or through the Batch API."""

import math
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from avgrid import files
from avgrid.engine.control import ControlDied, StageStopped
from avgrid.engine.pools import Pools, RunningStage, ServiceWork
from avgrid.engine.service.batch import jobs, leftovers
from avgrid.engine.service.batch.backlog import Backlog
from avgrid.engine.service.caller import BLOCKS_AT_ONCE, Caller, CallSettings
from avgrid.engine.service.limiter import Limits
from avgrid.engine.service.order import OpenCells, in_blocks
from avgrid.engine.service.pool_size import pool_size
from avgrid.engine.service.video_cache import VideoCache
from avgrid.models.services.charges import Tariff
from avgrid.runs.folder import RunFolder
from avgrid.runs.spending.budgets import Budgets
from avgrid.study.design import Design


class Services:
    """What the service stages of one run share. Each stage calls `run` in a thread of its own."""

    def __init__(
        self,
        folder: RunFolder,
        design: Design,
        pools: Pools,
        gpu_turn: threading.Lock,
        say: Callable[[str], None],
    ) -> None:
        self._folder, self._pools, self._say = folder, pools, say
        self._models = [stage.model for stage in design.stages]
        self._budgets, self._backlog = Budgets(folder.path, design), Backlog()
        self._videos = VideoCache(folder.path, gpu_turn)

    def close(self) -> None:
        self._videos.clear()

    def run(self, running: RunningStage) -> None:
        try:
            self._answer(running)
        except StageStopped:
            running.job.raise_if_stopped()  # the first reason, of which this one may be only an effect
            raise

    def _answer(self, running: RunningStage) -> None:
        job, stage, model = running.job, running.job.stage, running.job.service
        key, limits = model.read_key(), Limits(*model.limits_among(self._models))
        size = pool_size(stage, job.materials, limits, self._pools.cores())
        limiter = self._pools.limiter(files.digest(model.quota_name(key)))
        job.service_control.keep_key(key)
        self._pools.check_paths(job)
        budget = partial(self._budgets.budget, stage)
        batches = partial(jobs.Batches, running, size.workers, budget, self._backlog, self._say)
        for name in leftovers.under_way(job.run, stage):
            if not model.batched or name in stage.borrows:
                batches(name).finish()  # they are paid for
        if model.batched:
            batches(stage.key).run(self._folder, self._videos)
        else:
            self._call(running, size.workers, CallSettings(limiter, limits, size.concurrency))

    def _call(self, running: RunningStage, workers: int, settings: CallSettings) -> None:
        job, control = running.job, running.job.service_control
        cells = OpenCells(self._folder, job.stage)
        spread, scenes = cells.varied_first()
        budget, spending = self._budgets.budget(job.stage), self._budgets.spending_file(job.stage)
        control.open(budget, Tariff.of(job.service), spending.save, spread, workers)
        try:
            with closing(self._videos.waves(running, scenes)) as waves:
                for wave in waves:
                    with job.stopping_on_error():
                        keys = [cell.key for scene in wave for cell in scene]
                        if cells.answered:
                            control.excuse([key for key in keys if key in cells.failed_ns])
                        # Small enough that each worker gets its part, and large enough to fill its calls.
                        size = math.ceil(
                            min(len(keys) / (workers * BLOCKS_AT_ONCE), settings.concurrency / 2)
                        )
                        work = ServiceWork(in_blocks(wave, size), Caller, settings, workers, BLOCKS_AT_ONCE)
                        job.raise_if_stopped()
                        running.run_service(work)
                        job.raise_if_stopped()
        finally:
            with suppress(ControlDied):
                control.close()
