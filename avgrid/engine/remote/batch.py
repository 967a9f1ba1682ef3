"""Gemini's Batch API: submitting jobs, finding them again, and storing their answers. The driver polls."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from pydantic import ValidationError

from avgrid import files
from avgrid.engine.folder import RunFolder
from avgrid.engine.remote import actors, estimate
from avgrid.engine.remote.job import Halted, Job, Scene, as_table, in_shares, open_scenes
from avgrid.engine.remote.ledger import budget_spent, turned_down
from avgrid.engine.remote.outbox import commit, failure
from avgrid.engine.remote.packing import Batch, Entry, Packer
from avgrid.engine.remote.staging import Staging
from avgrid.engine.store import Store
from avgrid.errors import InputError
from avgrid.models.base import Answer, grouped
from avgrid.models.gemini import Gemini
from avgrid.models.wire import Kind, Size, Trouble
from avgrid.study.grid import SCENE

_CELLS = 2000
_DOUBT_S = 30  # for a job that was being created to show in the service's list
_OUTAGE_POLLS = 5
_OUTPUT_MARGIN = 1.5


def _folder(job: Job) -> str:
    return files.join(job.run, "services", "batches", job.stage.key[:16])


def under_way(job: Job) -> bool:
    return bool(files.listing(_folder(job)))


class Batches:
    def __init__(self, job: Job, spent_usd: float, say: Callable[[str], None]) -> None:
        assert isinstance(job.model, Gemini)
        # The study may have left batch mode since these jobs were submitted.
        self._model = job.model.model_copy(update={"batch": True})
        self._job, self._spent_usd, self._say = job, spent_usd, say
        self._client = self._model.connect(job.ledger.ask("key"))
        self._open = [self._read(name) for name in files.listing(_folder(job))]
        self._unsent: set[str] = set()  # labels of this run that the service certainly lacks
        self._failures = Counter[str]()
        self._again = self._accepted = False
        self._failed_polls, self._well_at = 0, time.monotonic()
        self._said = ""
        self._billed = Counter[str]()
        for answer in Store(job.run).history(job.stage.key) if job.model.budget_usd is not None else ():
            self._learn(answer.input_tokens, answer.output_tokens)

    def run(self, folder: RunFolder, staging: Staging) -> None:
        if not self._open:
            self._try_key()
        self._again = True
        while self._again:
            self._again = False
            with closing(staging.waves(self._job, self._wanted(folder))) as waves:
                for scenes in waves:
                    with self._job.stopping_on_error():
                        self._submit(deque(scenes))
            self.finish()

    def finish(self) -> None:
        while self._open:
            self._poll()
            self._rest()

    def _try_key(self) -> None:
        """Before hours of rendering."""
        try:
            self._client.try_key()
        except Exception as error:
            self._stop_if_lasting(self._client.trouble(error))

    def _wanted(self, folder: RunFolder) -> Iterator[Scene]:
        taken = {entry.key for batch in self._open for entry in batch.entries}
        taken |= {key for key, count in self._failures.items() if count >= self._model.attempts}
        scenes = (
            [cell for cell in scene if cell.key not in taken]
            for scene in open_scenes(folder, self._job.stage.name)
        )
        return filter(None, scenes)

    def _submit(self, scenes: deque[Scene]) -> None:
        size = self._model.batch_size or _CELLS
        while scenes:
            room = max(0, self._model.batch_jobs - len(self._open))
            shares = list(in_shares(self._affordable(scenes, room * size), size))
            for share in reversed(shares[room:]):  # whole scenes may not fill a job
                scenes.extendleft(reversed(grouped(share, SCENE)))
            if shares:
                for row in actors.run_pool(Packer, self._job, [as_table(share) for share in shares[:room]]):
                    self._open.append(batch := Batch.model_validate_json(row["batch"]))
                    self._unsent.add(batch.label)
            elif not self._open:
                raise Halted(budget_spent(self._spent_usd, self._model.budget_usd or 0))
            else:
                self._rest()
            self._poll()

    def _affordable(self, scenes: deque[Scene], most_cells: int) -> list[Scene]:
        left_usd = math.inf
        if (budget_usd := self._model.budget_usd) is not None:
            owed_usd = sum(self._reserve(entry.size) for batch in self._open for entry in batch.entries)
            left_usd = budget_usd - self._spent_usd - owed_usd
        taken = []
        while scenes and most_cells > 0:
            size = estimate.size_of(self._job.stage, self._job.materials, scenes[0][0])
            if (left_usd := left_usd - len(scenes[0]) * self._reserve(size)) < 0:
                break
            most_cells -= len(scenes[0])
            taken.append(scenes.popleft())
        return taken

    def _reserve(self, size: Size) -> float:
        """A job cannot be stopped at the budget. So until there are bills to go by, replies count in full."""
        usage = self._model.estimate(size)._replace(output_tokens=self._model.max_tokens)
        if count := self._billed["answers"]:
            usage = usage._replace(
                input_tokens=max(usage.input_tokens, self._billed["input"] / count),
                output_tokens=min(usage.output_tokens, _OUTPUT_MARGIN * self._billed["output"] / count),
            )
        return self._model.cost_usd(usage) or 0

    def _learn(self, input_tokens: int | None, output_tokens: int | None) -> None:
        if input_tokens is not None:
            self._billed.update(answers=1, input=input_tokens, output=output_tokens or 0)

    def _rest(self) -> None:
        if not self._open:
            return
        cells = sum(len(batch.entries) for batch in self._open)
        text = f"waiting for {len(self._open)} batch job(s) of {cells:,} cells, which outlive a stopped run."
        if text != self._said:
            self._say(text)
        self._said = text
        until = time.monotonic() + self._model.poll_s
        while (left_s := until - time.monotonic()) > 0:
            self._job.go_on()
            time.sleep(min(left_s, 0.5))

    def _poll(self) -> None:
        troubles, tried = [], list(self._open)
        for batch in tried:
            self._job.go_on()
            try:
                if batch.name:
                    self._collect(batch, batch.name)
                elif batch.label in self._unsent:
                    self._create(batch)
                else:
                    self._look_for(batch)
            except Trouble as trouble:
                self._stop_if_lasting(trouble, batch)
                troubles.append(trouble)
        if not tried or len(troubles) < len(tried):
            self._failed_polls, self._well_at = 0, time.monotonic()
            return
        self._failed_polls += 1
        if self._failed_polls >= _OUTAGE_POLLS and time.monotonic() - self._well_at >= self._model.outage_s:
            raise Halted(f"the Batch API keeps failing ({troubles[0]}). The next run finds its jobs again.")

    def _stop_if_lasting(self, trouble: Trouble, batch: Batch | None = None) -> None:
        if batch and batch.name and trouble.kind == "denied":
            raise Halted(
                f"the job {batch.name} cannot be read ({trouble}). Use the key that submitted it, "
                f"or delete {self._path(batch.label)} to pay for its cells again."
            )
        if trouble.kind == "denied":
            self._job.ledger.ask("stop", turned_down(trouble.text), not self._accepted)
            self._job.go_on()
        if trouble.kind == "exhausted" and not any(other.name for other in self._open):
            raise Halted(f"{trouble}. Run again when it is renewed.")
        if trouble.kind == "rejected" and batch and not batch.name:
            raise Halted(f"the service rejected a batch job ({trouble}). Check the model's settings.")

    def _create(self, batch: Batch) -> None:
        """Creating a job is not idempotent. So the intent is recorded first, and the name straight after."""
        doubt_s = min(_DOUBT_S, self._model.timeout_s)
        batch.doubt_until = time.time() + doubt_s
        self._save(batch)
        try:
            with self._explained():
                batch.name = self._client.create_batch(batch.file, batch.label)
        except Trouble as trouble:
            if trouble.kind == "transient":  # the job may exist all the same
                batch.doubt_until = time.time() + doubt_s
                self._unsent.remove(batch.label)
                self._save(batch)
            else:
                files.remove(self._path(batch.label))
            raise
        self._accepted = True
        self._save(batch)

    def _look_for(self, batch: Batch) -> None:
        sure = time.time() >= (batch.doubt_until or 0)
        with self._explained():
            batch.name = self._client.find_batch(batch.label)
        if batch.name:
            self._save(batch)
        elif sure:  # its file may have expired by now, so its cells are packed anew
            lost = Trouble("transient", "a batch job could not be submitted")
            self._close(batch, [(entry, self._fail(entry, lost)) for entry in batch.entries])

    def _collect(self, batch: Batch, name: str) -> None:
        with self._explained():
            state = self._client.batch_state(name)
            if not state.ended:
                return
            replies = self._client.batch_replies(state.results) if state.results else {}
        # A whole job that failed, expired or was cancelled would only do so again.
        kind: Kind = "transient" if replies else "rejected"
        missing = Trouble(kind, f"the batch job ended as '{state.state}' without this answer")
        answers = []
        for entry in batch.entries:
            try:
                with self._explained():
                    if entry.key not in replies:
                        raise missing
                    answers.append(
                        (entry, self._client.batch_answer(replies[entry.key], entry.size, batch.tasked))
                    )
            except Trouble as trouble:
                answers.append((entry, self._fail(entry, trouble)))
        self._close(batch, answers)

    def _fail(self, entry: Entry, trouble: Trouble) -> Answer:
        self._failures[entry.key] += 1 if trouble.kind == "transient" else self._model.attempts
        self._again |= self._failures[entry.key] < self._model.attempts
        return failure(trouble.text)

    def _close(self, batch: Batch, answers: list[tuple[Entry, Answer]]) -> None:
        store = Store(self._job.run)
        for some in grouped(answers, lambda pair: pair[0].partition):
            stored = store.answers(some[0][0].partition)  # a killed run may have got this far
            new = [
                (entry, answer)
                for entry, answer in some
                if not (entry.key in stored and stored[entry.key].settled)
            ]
            done, _ = commit(store, new)
            given_up = sum(self._failures[entry.key] >= self._model.attempts for entry, _ in new)
            self._job.ledger.ask("count", done, given_up)
            for _, answer in new:
                self._spent_usd += answer.cost_usd or 0
                self._learn(answer.input_tokens, answer.output_tokens)
        files.remove(self._path(batch.label))
        self._open.remove(batch)
        self._client.delete(*batch.uploads)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._client.trouble(error) from None

    def _path(self, label: str) -> str:
        return files.join(_folder(self._job), f"{label}.json")

    def _save(self, batch: Batch) -> None:
        files.write(self._path(batch.label), batch.model_dump_json().encode())

    def _read(self, name: str) -> Batch:
        try:
            return Batch.model_validate_json(files.read(path := files.join(_folder(self._job), name)))
        except ValidationError:
            raise InputError(
                f"{path} is damaged. Restore it, or delete it to pay for that job's cells again."
            ) from None
