"""The async worker that calls a service. It takes several blocks of cells at a time, and commits them."""

import asyncio
import dataclasses
import random
import time
import uuid
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import tenacity

from avgrid.engine.job import AsyncHandle, Job, reason_for
from avgrid.engine.render import each_or_failure
from avgrid.engine.service.health import FailedCall
from avgrid.engine.service.limiter import Limits
from avgrid.engine.service.order import item_of, scenes_of
from avgrid.engine.service.video_cache import MessageMaker
from avgrid.errors import describe
from avgrid.models.base import Answer
from avgrid.models.services.base import Usage
from avgrid.models.services.charges import Bill
from avgrid.models.services.client import CallError, Message, failure, may_pass
from avgrid.runs import manifest
from avgrid.runs.store import Store, Stored
from avgrid.runs.writer import AnswerWriter
from avgrid.study.cells.base import Cell, Scene

BLOCKS_AT_ONCE = 8
_HEARTBEAT_S = 0.2
_JITTER = random.Random()  # the global generator is seeded for a user's effect, in another thread
_HELD_BYTES = 256 << 20  # of rendered media, waiting or in flight
_THROTTLES_AN_ATTEMPT = 10  # a 429 is the quota's doing, and hardly counts against a cell


class CallSettings(NamedTuple):
    limiter: AsyncHandle
    limits: Limits
    concurrency: int  # calls in flight from each worker


class Caller:
    def __init__(self, job: Job, settings: CallSettings) -> None:
        self._job, self._model, self._name = job, job.service, uuid.uuid4().hex
        self._limiter, self._limits, self._concurrency = settings
        with job.stopping_on_error():
            self._maker = MessageMaker(job)
            self._client = self._model.connect(job.service_control.key())
        self._renderer = ThreadPoolExecutor(1)  # its caches are for one thread
        self._writer = AnswerWriter(Store(job.run), self._count, self._cannot_store)
        self._in_flight = asyncio.Semaphore(self._concurrency)
        # One request at a time to each shared actor, so that a stop leaves no queue behind there.
        self._rendering, self._pacing = asyncio.Lock(), asyncio.Lock()
        self._room, self._stopped = asyncio.Event(), asyncio.Event()
        self._held_cells = self._held_bytes = 0
        self._heartbeats: asyncio.Task[None] | None = None
        self._warm, self._rendering_s = False, 0.0
        self._set_aside: dict[str, str] = {}

    async def __call__(self, block: pa.Table) -> pa.Table:
        if self._stopped.is_set():
            return pa.table({"cells": [0]})
        self._heartbeats = self._heartbeats or asyncio.create_task(self._send_heartbeats())
        cells = manifest.cells(block)
        name = cells[0].key
        try:
            # Ray runs a block again after its worker's death, answered cells included.
            if await self._tell_control("begin_calls", self._name, name):
                await self._heartbeat()  # that death may have been one too many
                store = Store(self._job.run, self._job.stage.identity, self._job.stage.borrows)
                cells = await asyncio.to_thread(store.unanswered, cells)
            await self._answer_all(cells)
        except Exception as error:
            await self._stop(reason_for(error))
        await self._writer.stored(hurry=not self._held_cells)
        await self._tell_control("end_calls", name)
        return pa.table({"cells": [len(cells)]})

    async def close(self) -> None:
        if self._heartbeats:
            self._heartbeats.cancel()
        self._renderer.shutdown()
        await self._client.close()

    async def _answer_all(self, cells: list[Cell]) -> None:
        calls: list[asyncio.Task[None]] = []
        async with self._rendering:
            for scene in scenes_of(cells):
                while self._held_cells >= 2 * self._concurrency or self._held_bytes >= _HELD_BYTES:
                    self._room.clear()
                    await self._room.wait()
                if self._stopped.is_set():
                    break
                calls += await self._start(scene)
        await asyncio.gather(*calls)

    async def _start(self, scene: Scene) -> list[asyncio.Task[None]]:
        loop, started = asyncio.get_running_loop(), time.monotonic()
        try:
            if skipped := self._skipped(scene[0]):
                raise skipped
            made = await loop.run_in_executor(self._renderer, each_or_failure, self._maker.messages, scene)
        except Exception as error:
            for cell in scene:
                self._save(cell, failure(error))
            return []
        self._rendering_s += time.monotonic() - started
        calls = []
        for cell, message in zip(scene, made, strict=True):
            if isinstance(message, Exception):
                self._save(cell, failure(message))
                continue
            self._held_cells += 1
            self._held_bytes += message.media_bytes
            calls.append(asyncio.create_task(self._answer(cell, message)))
        return calls

    async def _answer(self, cell: Cell, message: Message) -> None:
        try:
            if last_error := await self._call_with_retries(cell, message):
                self._save(cell, failure(last_error))
        except Exception as error:
            await self._stop(reason_for(error))
        finally:
            self._held_cells -= 1
            self._held_bytes -= message.media_bytes
            self._room.set()

    async def _call_with_retries(self, cell: Cell, message: Message) -> CallError | None:
        """Returns why the cell failed. None if it is answered, or the stage stopped before it could fail."""
        attempts = self._model.attempts
        faults: list[CallError] = []  # the errors that count against this cell. A 429 does not

        async def attempt() -> CallError | bool:
            if self._stopped.is_set():
                return False
            async with self._in_flight:
                if skipped := self._skipped(cell):
                    faults.insert(0, skipped)  # the cell's own error says more, if it has one
                    return False
                outcome = await self._call_once(cell, message)
            if isinstance(outcome, CallError) and outcome.kind not in ("throttled", "denied", "exhausted"):
                faults.append(outcome)
            return outcome

        def backoff_s(state: tenacity.RetryCallState) -> float:
            error = _outcome(state)
            if error.kind == "throttled":
                return 0  # the limiter holds every call back
            wait_s = self._model.backoff_s * 2 ** min(len(faults) - 1, 4) * _JITTER.uniform(0.5, 1)
            return max(wait_s, error.delay_s or 0)

        def out_of_attempts(state: tenacity.RetryCallState) -> bool:
            throttles = state.attempt_number - len(faults)
            return len(faults) >= attempts or throttles >= _THROTTLES_AN_ATTEMPT * attempts

        outcome: CallError | bool = await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(may_pass),
            wait=backoff_s,
            stop=out_of_attempts,
            sleep=self._sleep_unless_stopped,
            retry_error_callback=_outcome,
        )(attempt)
        if isinstance(outcome, CallError) and outcome.kind == "throttled":
            return outcome
        return faults[-1] if faults and outcome is not True else None

    async def _sleep_unless_stopped(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)

    def _skipped(self, cell: Cell) -> CallError | None:
        if not cell.item_id or not (text := self._set_aside.get(item_of(cell))):
            return None
        return CallError(
            "transient", f"left for the next run, since calls with {item_of(cell)} kept failing ({text})"
        )

    async def _call_once(self, cell: Cell, message: Message) -> CallError | bool:
        """Returns the call's error, or else whether it was made."""
        if self._stopped.is_set():
            return False
        call, started, sent = uuid.uuid4().hex, time.monotonic(), False
        try:
            async with self._client.uploaded(message) as sendable:
                if not (ticket := await self._turn(call, self._model.estimate(message.size))):
                    await self._tell_control("withdraw", call)
                    return False
                started, sent, warm, self._warm = time.monotonic(), True, self._warm, True
                answer = await self._ask(sendable)
                latency_s = time.monotonic() - started
                self._save(cell, dataclasses.replace(answer, latency_s=latency_s))
        except Exception as error:
            explained = self._client.call_error(error)
            await self._report(call, cell, explained, time.monotonic() - started, sent)
            return explained
        bill = Bill.of(answer)
        counted = bill and bill.input_tokens and bill.input_tokens + (bill.output_tokens or 0)
        await asyncio.gather(
            # An SDK sets itself up within its first call, which may have left just before its reply.
            self._limiter.call_async("settle", ticket, counted, latency_s if warm else 0),
            self._tell_control("answered", call, bill),
        )
        return True

    async def _ask(self, message: Message) -> Answer:
        """An SDK's own timeout is for each read, which a reply that drips never reaches."""
        try:
            async with asyncio.timeout(timeout_s := self._model.timeout_s):
                return await self._client.ask(message)
        except TimeoutError:
            raise CallError("transient", f"the call timed out after {timeout_s:g} s", billed=True) from None

    async def _turn(self, call: str, estimate: Usage) -> str | None:
        """Only the call at the head of the queue reserves, so that it goes by the latest bills."""
        async with self._pacing:
            while self._writer.is_behind():  # so that no more is paid for than can be kept
                await self._writer.stored(hurry=True)
            if self._stopped.is_set():
                return None
            if (tokens := await self._tell_control("admit", self._name, call, estimate)) is None:
                self._stopped.set()
                return None
            turn = asyncio.ensure_future(self._limiter.call_async("acquire", self._limits, tokens))
            stop = asyncio.ensure_future(self._stopped.wait())
            await asyncio.wait([turn, stop], return_when=asyncio.FIRST_COMPLETED)
            turn.cancel()
            stop.cancel()
            return None if self._stopped.is_set() else str(turn.result())

    async def _report(self, call: str, cell: Cell, error: CallError, took_s: float, sent: bool) -> None:
        if error.kind == "throttled":
            await self._limiter.call_async("pause", error.delay_s)
        bill, about = Bill.of(error) if sent else None, (str(cell.key), item_of(cell), cell.video)
        failed = FailedCall(error.kind, error.text, error.delay_s, took_s, bill, *about)
        if await self._tell_control("unanswered", call, failed):
            self._stopped.set()

    def _save(self, cell: Cell, answer: Answer) -> None:
        self._writer.add(cell.partition, [Stored.of(str(cell.key), answer)])

    def _count(self, answers: list[Stored]) -> None:
        done = sum(answer.settled for answer in answers)
        self._from_the_writers_thread(self._tell_control("count", done, len(answers) - done))

    def _cannot_store(self, error: Exception) -> None:
        reason = f"answers cannot be stored ({describe(error)}). Make room in the run folder."
        self._from_the_writers_thread(self._stop(reason))

    def _from_the_writers_thread(self, work: Coroutine[Any, Any, Any]) -> None:
        assert self._heartbeats
        asyncio.run_coroutine_threadsafe(work, self._heartbeats.get_loop()).result()

    async def _stop(self, reason: str) -> None:
        self._stopped.set()
        await self._tell_control("stop", reason)

    async def _tell_control(self, method: str, *args: Any) -> Any:
        """Without the control actor nothing new may be spent, but answers in hand are still stored."""
        try:
            return await self._job.service_control.call_async(method, *args)
        except Exception:
            self._stopped.set()
            return None

    async def _heartbeat(self) -> bool:
        """Returns whether the control actor lives."""
        if reply := await self._tell_control("caller_heartbeat", self._name, self._rendering_s):
            stopped, self._set_aside = reply
            if stopped:
                self._stopped.set()
        return reply is not None

    async def _send_heartbeats(self) -> None:
        while await self._heartbeat():
            await asyncio.sleep(_HEARTBEAT_S)


def _outcome(state: tenacity.RetryCallState) -> CallError:
    assert state.outcome
    return state.outcome.result()
