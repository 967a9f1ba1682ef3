"""The actor that renders cells into files of requests for the Batch API, and uploads them."""

import random
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO, TypeVar

import pyarrow as pa

from avgrid.engine.service.job import Halted, Job, scenes_of
from avgrid.engine.service.outbox import commit, failure
from avgrid.engine.service.video_cache import Composer
from avgrid.models.services.client import Message
from avgrid.models.services.gemini import Gemini
from avgrid.runs import manifest
from avgrid.runs.spending.batch_record import Batch, Entry, Records, Sender
from avgrid.runs.store import Store
from avgrid.study.cells.grid import Cell

Result = TypeVar("Result")
_ROW = pa.schema([("label", pa.string()), ("left", pa.list_(pa.string()))])


class Packer:
    def __init__(self, job: Job) -> None:
        assert isinstance(job.model, Gemini)
        self._job, self._composer, key = job, Composer(job), job.ledger.ask("key")
        self._client, self._sender = job.model.connect(key), Sender.of(job.model, key)

    def __call__(self, share: pa.Table) -> pa.Table:
        """Record one file, and name the cells that it had no room for.

        Nothing is submitted here, because Ray may run a share twice.
        """
        left, uploads = (
            deque(cell for scene in scenes_of(manifest.cells(share)) for cell in scene),
            list[str](),
        )
        try:
            if batch := self._pack(self._messages(left), uploads):
                Records(self._job.run, self._job.stage.key).save(batch)
        except Exception:
            self._client.delete(*uploads)
            raise
        row = {"label": batch and batch.label, "left": [cell.key for cell in left]}
        return pa.Table.from_pylist([row], _ROW)

    def _messages(self, left: deque[Cell]) -> Iterator[tuple[Cell, Message]]:
        for scene in scenes_of(left):
            self._job.go_on()
            try:
                messages = self._composer.messages(scene)
            except Exception as error:
                lost = [(left.popleft(), failure(error)) for _ in scene]
                self._job.ledger.ask("count", *commit(Store(self._job.run), lost))
            else:
                yield from ((left.popleft(), message) for message in messages)

    def _pack(self, messages: Iterator[tuple[Cell, Message]], uploads: list[str]) -> Batch | None:
        entries: list[Entry] = []
        size = 0
        with tempfile.TemporaryFile() as lines:
            for cell, message in messages:
                before = len(uploads)
                size += lines.write(self._patiently(self._client.batch_line, cell.key, message, uploads))
                size += message.media_bytes if len(uploads) > before else 0
                entries.append(Entry(str(cell.key), cell.partition, message.size))
                if size >= self._job.file_bytes:
                    break
            if not entries:
                return None
            file = self._patiently(self._upload, lines, uploads)
        return Batch(
            label=f"avgrid-{uuid.uuid4().hex}",
            file=file,
            uploads=uploads,
            entries=entries,
            tasked=bool(self._job.stage.json_schema),
            sender=self._sender,
            bytes=size,
        )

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
