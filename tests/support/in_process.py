"""`Pools` without Ray: the real workers, control actor and limiter, in the test's own process."""

import asyncio
import copy
import dataclasses
import inspect
import threading
from contextlib import contextmanager, suppress
from functools import partial

from avgrid.engine.job import Handle
from avgrid.engine.local.guard import Process
from avgrid.engine.local.workers import LIP_SYNC, MODEL, LipSyncWorker, WorkerHost
from avgrid.engine.service.limiter import Limiter
from avgrid.runs import manifest


class Died(BaseException):
    """Raised in a local worker, this stands for the end of its process."""


class _Actor(Handle):
    """Its methods run on one event loop, as an async actor's do."""

    def __init__(self, target, run):
        self._target, self._run = target, run

    def call(self, method, *args):
        return self._run(self.call_async(method, *args))

    async def call_async(self, method, *args):
        result = getattr(self._target, method)(*args)
        return await result if inspect.isawaitable(result) else result


class InProcessPools:
    def __init__(self):
        self.restart = None  # set it to what a local worker calls to end its process, and they are watched
        self._loop, self._limiters = asyncio.new_event_loop(), {}
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def cores(self):
        return 2

    @contextmanager
    def start_control(self, kind, *args):
        yield _Actor(kind(*args), self._run)

    def limiter(self, quota):
        return self._limiters.setdefault(quota, _Actor(Limiter(), self._run))

    def check_paths(self, job):
        pass

    def run_local(self, job, work, watcher):
        job.control.new_pools(work.cells)
        left = list(enumerate(work.blocks))
        try:
            while left and not watcher.look().stop:
                with suppress(Died):  # as on Ray: a new worker of the same name, and the whole block again
                    self._work_through(left, job, work, watcher)
        except Exception:
            if not job.control.stopping():
                raise

    def _work_through(self, left, job, work, watcher):
        if self.restart:  # what the model did to itself ends with its process
            job = dataclasses.replace(job, stage=copy.deepcopy(job.stage))
        hosts = [self._host(job, LIP_SYNC, LipSyncWorker)] if job.lipsynced else []
        hosts.append(self._host(job, MODEL, work.worker))
        while left and not watcher.look().stop:
            number, place = left[0]
            block = manifest.read_block(place)
            for host in hosts:
                block = host.run(number, lambda block=block: block)
            left.pop(0)

    def _host(self, job, pool, make):
        process = Process(name=pool, pool=pool, threads=2, restart=self.restart)
        job.control.arrive(process.name, pool, "node")
        return WorkerHost(job, process, partial(make, job, process))

    def run_service(self, job, work, watcher):
        if not inspect.iscoroutinefunction(work.worker.__call__):
            worker = work.worker(job, work.settings)
            return [row for block in work.blocks for row in worker(block).to_pylist()]
        workers = [work.worker(job, work.settings) for _ in range(work.workers)]
        self._run(_call_all(workers, list(work.blocks), work.blocks_at_once))
        return []


async def _call_all(workers, blocks, at_once):
    async def drain(worker):
        while blocks:
            await worker(blocks.pop(0))

    lanes = [drain(worker) for _ in range(at_once) for worker in workers]
    outcomes = await asyncio.gather(*lanes, return_exceptions=True)
    for worker in workers:
        await worker.close()
    for error in filter(None, outcomes):
        raise error
