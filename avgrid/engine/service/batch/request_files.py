"""The actor that renders cells into files of requests for the Batch API, and uploads them."""

import random
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO, TypeVar

import pyarrow as pa
import tenacity

from avgrid.engine.control import StageStopped
from avgrid.engine.job import Job
from avgrid.engine.render import each_or_failure
from avgrid.engine.service.order import scenes_of
from avgrid.engine.service.video_cache import MessageMaker
from avgrid.models.services.client import CallError, Message, failure, may_pass
from avgrid.models.services.gemini import Gemini
from avgrid.runs import manifest
from avgrid.runs.spending.batch_record import Batch, Entry, Records, Sender
from avgrid.runs.store import Store, Stored
from avgrid.runs.writer import AnswerWriter
from avgrid.study.cells.base import Cell

Result = TypeVar("Result")
_ROW = pa.schema([("label", pa.string()), ("left", pa.list_(pa.string()))])


class Packer:
    def __init__(self, job: Job, file_bytes: int) -> None:
        model, key = job.service, job.service_control.key()
        assert isinstance(model, Gemini)
        self._job, self._file_bytes, self._maker = job, file_bytes, MessageMaker(job)
        self._client, self._sender = model.connect(key), Sender.of(model, key)

    def __call__(self, block: pa.Table) -> pa.Table:
        """Record one file, and name the cells that it had no room for.

        Nothing is submitted here, because Ray may run a block twice.
        """
        left = deque(cell for scene in scenes_of(manifest.cells(block)) for cell in scene)
        name, uploads = left[0].key, list[str]()
        self._job.service_control.begin_calls(None, name)
        try:
            if batch := self._pack(self._messages(left), uploads):
                Records(self._job.run, self._job.stage.key).save(batch)
        except Exception:
            self._client.delete(*uploads)
            raise
        self._job.service_control.end_calls(name)
        row = {"label": batch and batch.label, "left": [cell.key for cell in left]}
        return pa.Table.from_pylist([row], _ROW)

    def _messages(self, left: deque[Cell]) -> Iterator[tuple[Cell, Message]]:
        for scene in scenes_of(left):
            self._job.raise_if_stopped()
            try:
                messages = each_or_failure(self._maker.messages, scene)
            except Exception as error:
                self._fail([left.popleft() for _ in scene], error)
                continue
            for message in messages:
                if isinstance(message, Exception):
                    self._fail([left.popleft()], message)
                else:
                    yield left.popleft(), message

    def _fail(self, cells: list[Cell], error: Exception) -> None:
        with AnswerWriter(Store(self._job.run), lambda lost: self._job.control.count(0, len(lost))) as writer:
            for cell in cells:
                writer.add(cell.partition, [Stored.of(str(cell.key), failure(error))])

    def _pack(self, messages: Iterator[tuple[Cell, Message]], uploads: list[str]) -> Batch | None:
        entries: list[Entry] = []
        size = 0
        with tempfile.TemporaryFile() as lines:
            for cell, message in messages:
                before = len(uploads)
                size += lines.write(self._with_retries(self._client.batch_line, cell.key, message, uploads))
                if len(uploads) > before:  # its media were too large for the line
                    size += message.media_bytes
                entries.append(Entry(str(cell.key), cell.partition, message.size))
                if size >= self._file_bytes:
                    break
            if not entries:
                return None
            file = self._with_retries(self._upload, lines, uploads)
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

    def _with_retries(self, upload: Callable[..., Result], *args: object) -> Result:
        model = self._job.service

        def attempt() -> Result:
            with self._client.explained():
                return upload(*args)

        def backoff_s(state: tenacity.RetryCallState) -> float:
            error = state.outcome and state.outcome.exception()
            assert isinstance(error, CallError)
            doubling_s = tenacity.wait_exponential(model.backoff_s, max=16 * model.backoff_s)(state)
            return min(error.delay_s or doubling_s, 60) * random.uniform(1, 1.5)

        def sleep(seconds: float) -> None:
            time.sleep(seconds)
            self._job.raise_if_stopped()

        retry, stop = tenacity.retry_if_exception(may_pass), tenacity.stop_after_attempt(model.attempts)
        try:
            return tenacity.Retrying(sleep=sleep, stop=stop, wait=backoff_s, retry=retry, reraise=True)(
                attempt
            )
        except CallError as error:
            self._job.control.stop(reason := f"an upload failed ({error}).")
            raise StageStopped(reason) from None
