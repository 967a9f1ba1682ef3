"""The actor that renders cells into files of requests for the Batch API, and uploads them."""

import random
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, TypeVar

import pyarrow as pa
from pydantic import BaseModel

from avgrid.engine import manifest
from avgrid.engine.remote.job import Halted, Job, scenes_of
from avgrid.engine.remote.outbox import commit, failure
from avgrid.engine.remote.staging import Composer
from avgrid.engine.store import Store
from avgrid.models.gemini import Gemini
from avgrid.models.wire import Message, Size
from avgrid.study.grid import Cell

Result = TypeVar("Result")
_FILE_BYTES = 1500 << 20  # the service takes 2 GB, and a line may hold 100 MB


class Entry(NamedTuple):
    key: str
    partition: str
    size: Size


class Batch(BaseModel):
    """A job's record in the run folder, from before it is submitted until its answers are stored."""

    label: str  # ours, by which it can be found if the service's name for it is lost
    file: str
    uploads: list[str]  # to delete afterwards
    entries: list[Entry]
    tasked: bool  # whether the replies follow the task's schema
    name: str | None = None
    doubt_until: float | None = None  # set once it may have been submitted; seconds since 1970


class Packer:
    def __init__(self, job: Job) -> None:
        assert isinstance(job.model, Gemini)
        self._job, self._composer = job, Composer(job)
        self._client = job.model.connect(job.ledger.ask("key"))

    def __call__(self, share: pa.Table) -> pa.Table:
        """Nothing is submitted here, because Ray may run a share twice."""
        messages, batches = self._messages(manifest.cells(share)), []
        while batch := self._pack(messages):
            batches.append(batch.model_dump_json())
        return pa.table({"batch": pa.array(batches, pa.string())})

    def _messages(self, cells: list[Cell]) -> Iterator[tuple[Cell, Message]]:
        for scene in scenes_of(cells):
            self._job.go_on()
            try:
                messages = self._composer.messages(scene)
            except Exception as error:
                lost = [(cell, failure(error)) for cell in scene]
                self._job.ledger.ask("count", *commit(Store(self._job.run), lost))
            else:
                yield from zip(scene, messages, strict=True)

    def _pack(self, messages: Iterator[tuple[Cell, Message]]) -> Batch | None:
        entries: list[Entry] = []
        uploads: list[str] = []
        with tempfile.TemporaryFile() as lines:
            for cell, message in messages:
                lines.write(self._patiently(self._client.batch_line, cell.key, message, uploads))
                entries.append(Entry(str(cell.key), cell.partition, message.size))
                if lines.tell() > _FILE_BYTES:
                    break
            if not entries:
                return None
            file = self._patiently(self._upload, lines, uploads)
        label, tasked = f"avgrid-{uuid.uuid4().hex}", bool(self._job.stage.json_schema)
        return Batch(label=label, file=file, uploads=uploads, entries=entries, tasked=tasked)

    def _upload(self, lines: IO[bytes], uploads: list[str]) -> str:
        lines.seek(0)
        return self._client.upload_batch(lines, uploads)

    def _patiently(self, work: Callable[..., Result], *args: object) -> Result:
        model = self._job.model
        for attempt in range(model.attempts):
            try:
                return work(*args)
            except Exception as error:
                trouble = self._client.trouble(error)
            if trouble.kind not in ("transient", "throttled"):
                break
            time.sleep(
                min(trouble.delay_s or model.backoff_s * 2 ** min(attempt, 4), 60) * random.uniform(1, 1.5)
            )
            self._job.go_on()
        self._job.ledger.ask("stop", reason := f"an upload failed ({trouble}).")
        raise Halted(reason)
