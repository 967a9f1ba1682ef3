"""Gemini's Batch API: cutting jobs to the limits, submitting them, and finding them again."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from avgrid.engine.control import StageStopped
from avgrid.engine.pools import RunningStage, ServiceWork
from avgrid.engine.service.batch.backlog import Backlog, Queue
from avgrid.engine.service.batch.collecting import Collector, Outcomes
from avgrid.engine.service.batch.request_files import Packer
from avgrid.engine.service.health import turned_down
from avgrid.engine.service.order import OpenCells, scenes_of
from avgrid.engine.service.video_cache import VideoCache
from avgrid.errors import InputError
from avgrid.models.base import Answer
from avgrid.models.services.base import Usage
from avgrid.models.services.charges import Charge, Reserves, Tariff
from avgrid.models.services.client import CallError, failure
from avgrid.models.services.gemini import Gemini
from avgrid.runs import manifest
from avgrid.runs.folder import RunFolder
from avgrid.runs.spending.batch_record import Batch, Entry, Records
from avgrid.runs.spending.totals import Budget
from avgrid.study import cost
from avgrid.study.cells.base import Cell, Scene

_CELLS = 2000
_DOUBT_S = 30  # for a job that was being created to show in the service's list
_OUTAGE_POLLS = 5
_FILE_BYTES = 1500 << 20  # the service takes 2 GB, and a line may hold 100 MB
_PROJECT_BYTES = 18 * 10**9  # it keeps 20 GB
_TOKEN_MARGIN = 1.1


class Batches:
    def __init__(
        self,
        running: RunningStage,
        workers: int,
        budget: Callable[[], Budget],
        backlog: Backlog,
        say: Callable[[str], None],
        stage_key: str,
    ) -> None:
        """`stage_key` is the stage's own, or that of a folder which it borrows from."""
        job, self._running, self._workers = running.job, running, workers
        assert isinstance(job.service, Gemini)
        # The study may have left batch mode since these jobs were submitted.
        self._model, key = job.service.model_copy(update={"batch": True}), job.service_control.key()
        self._job, self._read_budget, self._backlog, self._say = job, budget, backlog, say
        self._budget, self._records = budget(), Records(job.run, stage_key)
        self._reserves = Reserves(Tariff.of(self._model), self._budget.seen)
        self._collector = Collector(self._records, self._model, key, self._reserves)
        self._client = self._collector.client
        self._open = [batch for batch in self._records.all() if batch.sent]
        self._queue = Queue(tuple(self._model.quota_name(key)), (self._model.address, key), self._open)
        self._earlier = {batch.label for batch in self._open}  # whose reservations `_budget` holds
        self._spent = Charge()  # besides that
        self._failures = Counter[str]()
        self._again = self._accepted = False
        self._failed_polls, self._well_at = 0, time.monotonic()
        self._said = ""

    def run(self, folder: RunFolder, videos: VideoCache) -> None:
        with self._working():
            if not self._open:
                self._try_key()
            self._again = True
            while self._again:
                self._again = False
                with closing(videos.waves(self._running, self._wanted(folder))) as waves:
                    for scenes in waves:
                        with self._job.stopping_on_error():
                            self._submit(deque(scenes))
                self._await_all()

    def finish(self) -> None:
        with self._working():
            self._await_all()

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._backlog.joined(self._queue):
            self._delete_unsent()
            try:
                yield
            except Exception:
                with suppress(OSError, InputError):
                    self._delete_unsent()
                raise
            self._delete_unsent()

    def _delete_unsent(self) -> None:
        for batch in self._records.all():
            if not batch.sent:
                self._collector.discard(batch)

    def _await_all(self) -> None:
        while self._open:
            self._poll()
            if self._open:
                self._wait_a_poll()

    def _try_key(self) -> None:
        """Before hours of rendering."""
        try:
            self._client.try_key()
        except Exception as error:
            self._stop_if_lasting(self._client.call_error(error))

    def _wanted(self, folder: RunFolder) -> Iterator[Scene]:
        taken = {entry.key for batch in self._open for entry in batch.entries}
        taken |= {key for key, count in self._failures.items() if count >= self._model.attempts}
        scenes = OpenCells(folder, self._job.stage).scenes()
        return filter(None, ([cell for cell in scene if cell.key not in taken] for scene in scenes))

    def _submit(self, scenes: deque[Scene]) -> None:
        while scenes:
            blocks = []
            if self._backlog.turn.acquire(timeout=0.2):
                try:
                    if blocks := self._cut(scenes):
                        scenes.extendleft(reversed(self._pack(blocks)))
                finally:
                    self._backlog.turn.release()
            if not blocks:
                self._wait_a_poll()
            self._poll()

    def _cut(self, scenes: deque[Scene]) -> list[list[Cell]]:
        """Take the cells of as many jobs as there is room for.

        A job cannot be stopped at the budget, so each of its cells counts at the most that it can cost.
        The last cells go one at a time, so that only one can pass it.
        """
        of_quota, of_project = self._backlog.beside(self._queue)
        files = (_PROJECT_BYTES - sum(batch.bytes for batch in of_project)) // _FILE_BYTES
        room, size = min(files, self._model.batch_jobs - len(self._open)), self._model.batch_size or _CELLS
        left_tokens = self._model.batch_tokens - sum(batch.tokens for batch in of_quota)
        left_usd, blocks = self._left_usd(), list[list[Cell]]()
        while scenes and room > 0:
            scene, idle = scenes[0], not (blocks or of_quota)
            usage = self._estimate(scene[0])
            most_usd, tokens = self._reserves.most(usage).usd, self._tokens(usage)
            # A scene is split only where that is the one way on.
            fit = min(len(scene), left_tokens // tokens, left_usd // most_usd if most_usd else math.inf)
            if fit < len(scene) and not idle:
                break
            if fit < 1 and (likely_usd := self._reserves.likely_usd(usage)) > left_usd:
                raise StageStopped(self._budget.refusal(self._spent, likely_usd))
            scene = scene[: max(1, int(fit))]
            if not blocks or len(blocks[-1]) + len(scene) > size:
                if len(blocks) == room:
                    break
                blocks.append([])
            blocks[-1] += scene
            scenes.extendleft(filter(None, [scenes.popleft()[len(scene) :]]))
            left_tokens, left_usd = left_tokens - len(scene) * tokens, left_usd - len(scene) * most_usd
        return blocks

    def _left_usd(self) -> float:
        new = (batch.reserved for batch in self._open if batch.label not in self._earlier)
        owed_usd = sum(reserved.usd for reserved in new if reserved)
        return self._budget.left_usd(self._spent) - owed_usd

    def _estimate(self, cell: Cell) -> Usage:
        return self._model.estimate(cost.size_of(self._job.stage, self._job.materials, cell))

    def _tokens(self, usage: Usage) -> float:
        return _TOKEN_MARGIN * max(1, self._reserves.seen.input_miss) * max(1, usage.input_tokens)

    def _pack(self, blocks: list[list[Cell]]) -> list[Scene]:
        """Make and upload a file for each block, and return the scenes for which the files had no room."""
        cells, left = {cell.key: cell for block in blocks for cell in block}, []
        work = ServiceWork([manifest.as_table(block) for block in blocks], Packer, _FILE_BYTES, self._workers)
        for row in self._running.run_service(work):
            left += [cells[key] for key in row["left"]]
            if row["label"]:
                batch = self._records.read(row["label"])
                batch.reserved = Charge()
                for usage in (self._estimate(cells[entry.key]) for entry in batch.entries):
                    batch.reserved = batch.reserved.plus(self._reserves.most(usage))
                    batch.tokens += self._tokens(usage)
                self._open.append(batch)
        return scenes_of(left)

    def _wait_a_poll(self) -> None:
        cells = sum(len(batch.entries) for batch in self._open)
        text = f"waiting for {len(self._open)} batch job(s) of {cells:,} cells, which outlive a stopped run."
        text = text if self._open else "waiting for room, which other stages' batch jobs take up."
        if text != self._said:
            self._say(f"{self._job.stage.name}: {text}")
        self._said = text
        until = time.monotonic() + self._model.poll_s
        while (left_s := until - time.monotonic()) > 0:
            self._job.raise_if_stopped()
            time.sleep(min(left_s, 0.5))

    def _poll(self) -> None:
        errors, tried = [], list(self._open)
        for batch in tried:
            self._job.raise_if_stopped()
            try:
                if not batch.sent:
                    self._create(batch)
                elif not batch.name:
                    self._look_for(batch)
                elif (outcomes := self._collector.outcomes(batch, batch.name)) is not None:
                    self._close(batch, outcomes)
            except CallError as error:
                self._stop_if_lasting(error, batch)
                errors.append(error)
        if not tried or len(errors) < len(tried):
            self._failed_polls, self._well_at = 0, time.monotonic()
            return
        self._failed_polls += 1
        if self._failed_polls < _OUTAGE_POLLS or time.monotonic() - self._well_at < self._model.outage_s:
            return
        if errors[0].kind == "throttled" and not any(batch.sent for batch in tried):
            raise StageStopped(
                f"the service takes no batch job ({errors[0]}). Wait, or lower `batch_tokens`."
            )
        raise StageStopped(f"the Batch API keeps failing ({errors[0]}). The next run finds its jobs again.")

    def _stop_if_lasting(self, error: CallError, batch: Batch | None = None) -> None:
        denied = error.kind in ("denied", "forbidden")
        if batch and batch.name and denied:
            raise StageStopped(
                f"the job {batch.name} cannot be read ({error}). Use the key that submitted it, "
                f"or delete {self._records.path(batch.label)} to pay for its cells again."
            )
        if denied:
            self._job.control.stop(turned_down(error.text), not self._accepted)
            self._job.raise_if_stopped()
        if error.kind == "exhausted" and not any(other.name for other in self._open):
            raise StageStopped(f"{error}. Run again when it is renewed.")
        if error.kind == "rejected" and batch and not batch.name:
            raise StageStopped(f"the service rejected a batch job ({error}). Check the model's settings.")

    def _create(self, batch: Batch) -> None:
        """Creating a job is not idempotent. So the intent is recorded first, and the name straight after."""
        doubt_s = min(_DOUBT_S, self._model.timeout_s)
        batch.doubt_until = time.time() + doubt_s
        self._records.save(batch)
        try:
            with self._client.explained():
                batch.name = self._client.create_batch(batch.file, batch.label)
        except CallError as error:
            may_exist = error.kind == "transient" or error.billed
            batch.doubt_until = time.time() + doubt_s if may_exist else None
            self._records.save(batch)
            raise
        self._accepted = True
        self._records.save(batch)

    def _look_for(self, batch: Batch) -> None:
        never_created = self._collector.look_for(batch)
        if batch.name:
            self._records.save(batch)
        elif never_created:  # its file may have expired by now, so its cells are packed anew
            lost = CallError("transient", "a batch job could not be submitted")
            self._close(batch, [(entry, lost) for entry in batch.entries])

    def _fail(self, entry: Entry, error: CallError) -> Answer:
        self._failures[entry.key] += 1 if error.kind == "transient" else self._model.attempts
        self._again |= self._failures[entry.key] < self._model.attempts
        return failure(error)

    def _close(self, batch: Batch, outcomes: Outcomes) -> None:
        self._spent = self._spent.plus(self._collector.count(batch, outcomes))
        new = self._collector.store(
            [(entry, self._fail(entry, it) if isinstance(it, CallError) else it) for entry, it in outcomes]
        )
        done = sum(answer.status != "failed" for _, answer in new)
        given_up = sum(self._failures[entry.key] >= self._model.attempts for entry, _ in new)
        self._job.control.count(done, given_up)
        self._collector.discard(batch)
        self._open.remove(batch)
        if batch.label in self._earlier:
            self._budget, self._spent = self._read_budget(), Charge()
            self._earlier = {batch.label for batch in self._open if batch.sent}
