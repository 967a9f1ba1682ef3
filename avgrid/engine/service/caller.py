"""The async actor that calls a service. It takes several shares of cells at a time, and commits them."""

import asyncio
import dataclasses
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import pyarrow as pa

from avgrid.engine.service.health import Setback
from avgrid.engine.service.job import Job, Scene, reason_for, scenes_of
from avgrid.engine.service.order import item_of
from avgrid.engine.service.outbox import Outbox, failure
from avgrid.engine.service.video_cache import Composer
from avgrid.errors import describe
from avgrid.models.base import Answer, grouped
from avgrid.models.services.base import Usage
from avgrid.models.services.charges import Bill
from avgrid.models.services.client import Message, Trouble
from avgrid.runs import manifest
from avgrid.runs.store import Store
from avgrid.study.cells.grid import Cell

SHARES_AT_ONCE = 8
_PULSE_S = 0.2
_HELD_BYTES = 256 << 20  # of rendered media, waiting or in flight
_THROTTLES_AN_ATTEMPT = 10  # a 429 is the quota's doing, and hardly counts against a cell


class Caller:
    def __init__(self, job: Job) -> None:
        self._job, self._model, self._name = job, job.model, uuid.uuid4().hex
        try:
            self._composer = Composer(job)
            self._client = job.model.connect(job.ledger.ask("key"))
        except Exception as error:
            job.ledger.ask("stop", describe(error))
            raise
        self._renderer = ThreadPoolExecutor(1)  # its caches are for one thread
        self._outbox = Outbox(job.run, lambda *counts: self._note("count", *counts), self._stop)
        self._in_flight = asyncio.Semaphore(job.concurrency)
        # One request at a time to each shared actor, so that a stop leaves no queue behind there.
        self._rendering, self._pacing = asyncio.Lock(), asyncio.Lock()
        self._room, self._stopped = asyncio.Event(), asyncio.Event()
        self._held_cells = self._held_bytes = 0
        self._pulse: asyncio.Task[None] | None = None
        self._warm, self._rendering_s = False, 0.0
        self._set_aside: dict[str, str] = {}

    async def __call__(self, share: pa.Table) -> pa.Table:
        if self._stopped.is_set():
            return pa.table({"cells": [0]})
        self._pulse = self._pulse or asyncio.create_task(self._beat())
        cells = manifest.cells(share)
        name = cells[0].key
        try:
            if await self._note("begin", self._name, name):
                cells = await asyncio.to_thread(self._unanswered, cells)
            await self._answer_all(cells)
        except Exception as error:
            await self._stop(reason_for(error))
        await self._outbox.flushed(hurry=not self._held_cells)
        await self._note("end", name)
        return pa.table({"cells": [len(cells)]})

    async def close(self) -> None:
        if self._pulse:
            self._pulse.cancel()
        self._renderer.shutdown()
        await self._client.close()

    def _unanswered(self, cells: list[Cell]) -> list[Cell]:
        """Ray runs a share again after its worker's death, answered cells included."""
        left = []
        for some in grouped(cells, lambda cell: cell.partition):
            stored = Store(self._job.run, self._job.stage.identity).answers(some[0].partition)
            left += [cell for cell in some if not ((found := stored.get(str(cell.key))) and found.settled)]
        return left

    async def _answer_all(self, cells: list[Cell]) -> None:
        calls: list[asyncio.Task[None]] = []
        async with self._rendering:
            for scene in scenes_of(cells):
                while self._held_cells >= 2 * self._job.concurrency or self._held_bytes >= _HELD_BYTES:
                    self._room.clear()
                    await self._room.wait()
                if self._stopped.is_set():
                    break
                calls += await self._start(scene)
        await asyncio.gather(*calls)

    async def _start(self, scene: Scene) -> list[asyncio.Task[None]]:
        loop, started = asyncio.get_running_loop(), time.monotonic()
        try:
            if trouble := self._given_up(scene[0]):
                raise trouble
            messages = await loop.run_in_executor(self._renderer, self._composer.messages, scene)
        except Exception as error:
            for cell in scene:
                self._outbox.add(cell, failure(error.text if isinstance(error, Trouble) else error))
            return []
        self._rendering_s += time.monotonic() - started
        self._held_cells += len(scene)
        self._held_bytes += sum(message.media_bytes for message in messages)
        return [asyncio.create_task(self._answer(*pair)) for pair in zip(scene, messages, strict=True)]

    async def _answer(self, cell: Cell, message: Message) -> None:
        try:
            if trouble := await self._persist(cell, message):
                self._outbox.add(cell, failure(trouble.text))
        except Exception as error:
            await self._stop(reason_for(error))
        finally:
            self._held_cells -= 1
            self._held_bytes -= message.media_bytes
            self._room.set()

    async def _persist(self, cell: Cell, message: Message) -> Trouble | None:
        """Try until the cell is answered, or return why it failed. One that met only 429s stays open."""
        failures = throttles = 0
        fault = None
        while not self._stopped.is_set():
            async with self._in_flight:
                if given_up := self._given_up(cell):
                    return fault or given_up
                outcome = await self._attempt(cell, message)
            if not isinstance(outcome, Trouble):
                return None if outcome else fault
            if outcome.kind == "throttled":
                if (throttles := throttles + 1) >= _THROTTLES_AN_ATTEMPT * self._model.attempts:
                    return outcome
            elif outcome.kind in ("transient", "rejected", "forbidden", "unreadable"):
                fault, failures = outcome, failures + 1
                if outcome.kind != "transient" or failures >= self._model.attempts:
                    break
                wait_s = self._model.backoff_s * 2 ** min(failures - 1, 4) * random.uniform(0.5, 1)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopped.wait(), max(wait_s, outcome.delay_s or 0))
        return fault

    def _given_up(self, cell: Cell) -> Trouble | None:
        if not (cell.clip_id or cell.sample_id) or not (text := self._set_aside.get(item_of(cell))):
            return None
        return Trouble(
            "transient", f"left for the next run, since calls with {item_of(cell)} kept failing ({text})"
        )

    async def _attempt(self, cell: Cell, message: Message) -> Trouble | bool:
        """One call: its trouble, or whether it was made."""
        if self._stopped.is_set():
            return False
        call, started, sent = uuid.uuid4().hex, time.monotonic(), False
        try:
            async with self._client.uploaded(message) as sendable:
                if not (ticket := await self._turn(call, self._model.estimate(message.size))):
                    await self._note("withdraw", call)
                    return False
                started, sent, warm, self._warm = time.monotonic(), True, self._warm, True
                answer = await self._ask(sendable)
                latency_s = time.monotonic() - started
                self._outbox.add(cell, dataclasses.replace(answer, latency_s=latency_s))
        except Exception as error:
            trouble = self._client.trouble(error)
            await self._report(call, cell, trouble, time.monotonic() - started, sent)
            return trouble
        bill = Bill.of(answer)
        counted = bill and bill.input_tokens and bill.input_tokens + (bill.output_tokens or 0)
        await asyncio.gather(
            # An SDK sets itself up within its first call, which may have left just before its reply.
            self._job.limiter.tell("settle", ticket, counted, latency_s if warm else 0),
            self._note("answered", call, bill),
        )
        return True

    async def _ask(self, message: Message) -> Answer:
        """An SDK's own timeout is for each read, which a reply that drips never reaches."""
        try:
            async with asyncio.timeout(timeout_s := self._model.timeout_s):
                return await self._client.ask(message)
        except TimeoutError:
            raise Trouble("transient", f"the call timed out after {timeout_s:g} s", billed=True) from None

    async def _turn(self, call: str, estimate: Usage) -> str | None:
        """Only the call at the head of the queue reserves, so that it goes by the latest bills."""
        async with self._pacing:
            await self._outbox.keeping_up()
            if self._stopped.is_set():
                return None
            if (tokens := await self._note("admit", self._name, call, estimate)) is None:
                self._stopped.set()
                return None
            turn = asyncio.ensure_future(self._job.limiter.tell("acquire", self._job.limits, tokens))
            stop = asyncio.ensure_future(self._stopped.wait())
            await asyncio.wait([turn, stop], return_when=asyncio.FIRST_COMPLETED)
            turn.cancel()
            stop.cancel()
            return None if self._stopped.is_set() else str(turn.result())

    async def _report(self, call: str, cell: Cell, trouble: Trouble, took_s: float, sent: bool) -> None:
        if trouble.kind == "throttled":
            await self._job.limiter.tell("pause", trouble.delay_s)
        bill, about = Bill.of(trouble) if sent else None, (str(cell.key), item_of(cell), cell.video)
        setback = Setback(trouble.kind, trouble.text, trouble.delay_s, took_s, bill, *about)
        if await self._note("troubled", call, setback):
            self._stopped.set()

    async def _stop(self, reason: str) -> None:
        self._stopped.set()
        await self._note("stop", reason)

    async def _note(self, method: str, *args: Any) -> Any:
        """Tell the ledger. Without it nothing new may be spent, but answers in hand are still stored."""
        try:
            return await self._job.ledger.tell(method, *args)
        except Exception:
            self._stopped.set()
            return None

    async def _beat(self) -> None:
        while state := await self._note("state", self._name, self._rendering_s):
            self._set_aside = state.set_aside
            if state.stopped:
                self._stopped.set()
            await asyncio.sleep(_PULSE_S)
