"""Running the stages whose model is a service. Each has a thread, a ledger and a pool of its own."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from avgrid import files, signals
from avgrid.engine.ray import service_actors
from avgrid.engine.service import staffing
from avgrid.engine.service.background import in_background
from avgrid.engine.service.batch import jobs, leftovers
from avgrid.engine.service.batch.backlog import Backlog
from avgrid.engine.service.caller import SHARES_AT_ONCE, Caller
from avgrid.engine.service.job import Halted, Job, Scene, as_table, in_shares
from avgrid.engine.service.ledger import Ledger
from avgrid.engine.service.limiter import Limits
from avgrid.engine.service.order import OpenCells
from avgrid.engine.service.video_cache import Staging
from avgrid.errors import InputError
from avgrid.models.services.base import Service
from avgrid.models.services.charges import Tariff
from avgrid.runs.folder import RunFolder
from avgrid.runs.spending.budgets import Books
from avgrid.study.design import Design
from avgrid.study.stages import Stage


class Services:
    def __init__(
        self, folder: RunFolder, design: Design, gpu_turn: threading.Lock, say: Callable[[str], None]
    ) -> None:
        self._folder, self._design, self._say = folder, design, say
        self._stages = [stage for stage in design.stages if isinstance(stage.model, Service)]
        self._books, self._backlog = Books(folder.path, design), Backlog()
        self._staging = Staging(folder.path, gpu_turn, self._note)
        self._interrupted = threading.Event()

    def _note(self, stage: str, text: str) -> None:
        self._say(f"{stage}: {text}")
        self._folder.keep_note(stage, text)

    def interrupt(self) -> None:
        """Every stage starts no further call, stores the answers to those in flight, and ends."""
        self._interrupted.set()

    def close(self) -> None:
        self._staging.clear()

    def run(self, stage: Stage, on_progress: Callable[[int, int], None]) -> None:
        """Raises `Halted` if the stage stops early, and `InputError` if the service refuses it outright."""
        model = stage.model
        assert isinstance(model, Service)
        key = model.read_key()
        limits = Limits(*model.limits_among(s.model for s in self._stages))
        with service_actors.started(Ledger, model.outage_s) as ledger:
            staff = staffing.staff(stage, self._design.materials, limits, service_actors.cores())
            job = Job(
                run=self._folder.path,
                stage=stage,
                model=model,
                materials=self._design.materials,
                ledger=ledger,
                limiter=service_actors.shared_limiter(files.digest(model.quota_name(key))),
                limits=limits,
                workers=staff.workers,
                concurrency=staff.concurrency,
            )
            try:
                ledger.ask("keep_key", key)
                service_actors.check_reach(job)
                with self._watched(job, on_progress):
                    self._answer(job)
            except Halted as stop:
                state = ledger.ask("state")
                raise (InputError if state.bad_input else Halted)(state.stopped or str(stop)) from stop

    def _answer(self, job: Job) -> None:
        if job.model.batched or leftovers.under_way(job.run, job.stage.key):
            budget = partial(self._books.budget, job.stage)
            batches = jobs.Batches(
                job, budget, self._backlog, lambda text: self._say(f"{job.stage.name}: {text}")
            )
            if job.model.batched:
                return batches.run(self._folder, self._staging)
            batches.finish()  # they are paid for
        cells = OpenCells(self._folder, job.stage)
        spread, scenes = cells.scouts_first()
        budget_now, sheet = self._books.budget(job.stage), self._books.sheet(job.stage)
        job.ledger.ask("open", budget_now, Tariff.of(job.model), sheet.save, spread)
        try:
            with closing(self._staging.waves(job, scenes)) as waves:
                for wave in waves:
                    with job.stopping_on_error():
                        if cells.answered:
                            keys = (cell.key for scene in wave for cell in scene)
                            job.ledger.ask("excuse", [key for key in keys if key in cells.failed_ns])
                        self._call(job, wave)
        finally:
            with suppress(Halted):
                job.ledger.ask("close")

    def _call(self, job: Job, scenes: list[Scene]) -> None:
        # Small enough that each worker gets its part, and large enough to fill its calls.
        even = math.ceil(sum(map(len, scenes)) / (job.workers * SHARES_AT_ONCE))
        shares = [as_table(share) for share in in_shares(scenes, min(even, math.ceil(job.concurrency / 2)))]
        job.go_on()
        service_actors.run_pool(Caller, job, shares, SHARES_AT_ONCE)
        job.go_on()

    @contextmanager
    def _watched(self, job: Job, on_progress: Callable[[int, int], None]) -> Iterator[None]:
        ledger, strain, finished = job.ledger, staffing.Strain(job.workers), threading.Event()

        def watch() -> None:
            last = False
            while not last:
                last = finished.wait(0.2)
                if self._interrupted.is_set() or signals.reason():
                    ledger.ask("stop", "it was interrupted.")
                state = ledger.ask("state")
                on_progress(state.done, state.failed)
                if note := strain.note(state.done + state.failed, state.rendering_s):
                    self._say(f"{job.stage.name}: {note}")

        watcher = in_background(watch)
        try:
            yield
        finally:
            finished.set()
            with suppress(Halted):
                watcher.result()
