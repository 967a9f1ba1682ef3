"""Fixtures for models behind an API. tests/conftest.py or a test module imports them."""

import asyncio
import inspect
import threading
from contextlib import contextmanager, nullcontext

import pytest

from avgrid.engine.ray import service_actors
from avgrid.engine.service.limiter import Limiter
from support.loopback import KEY, Loopback


@pytest.fixture
def server(monkeypatch):
    """A `Loopback`, whose key is in the environment. Set `server.respond` to shape its replies."""
    for name in ("GEMINI_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, KEY)
    with Loopback() as loopback:
        yield loopback


@pytest.fixture
def server_without_ray(server, without_ray, monkeypatch):
    """The same, with the real callers, ledger and limiter on an event loop of this process."""
    loop, limiters = asyncio.new_event_loop(), {}
    thread = threading.Thread(target=loop.run_forever, daemon=True)

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    class Handle:
        def __init__(self, target):
            self._target = target

        async def tell(self, method, *args):
            return await getattr(self._target, method)(*args)

        def ask(self, method, *args):
            return run(self.tell(method, *args))

    @contextmanager
    def started(kind, *args):
        yield Handle(kind(*args))

    async def call_all(workers, shares, at_once):
        async def drain(worker):
            while shares:
                await worker(shares.pop(0))

        lanes = [drain(worker) for _ in range(at_once) for worker in workers]
        outcomes = await asyncio.gather(*lanes, return_exceptions=True)
        for worker in workers:
            await worker.close()
        for error in filter(None, outcomes):
            raise error

    def in_turn(worker, shares):
        return [row for share in shares for row in worker(share).to_pylist()]

    def run_pool(kind, job, shares, at_once=1):
        if not inspect.iscoroutinefunction(kind.__call__):
            return in_turn(kind(job), shares)
        run(call_all([kind(job) for _ in range(job.workers)], list(shares), at_once))
        return []

    monkeypatch.setattr(service_actors, "session", nullcontext)
    monkeypatch.setattr(service_actors, "cores", lambda: 2)
    monkeypatch.setattr(service_actors, "started", started)
    monkeypatch.setattr(
        service_actors, "shared_limiter", lambda quota: limiters.setdefault(quota, Handle(Limiter()))
    )
    monkeypatch.setattr(service_actors, "run_pool", run_pool)
    monkeypatch.setattr(service_actors, "check_reach", lambda job: None)
    thread.start()
    yield server
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
