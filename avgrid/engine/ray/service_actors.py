"""All that service stages ask of Ray, which is imported only once `cluster.connect` has set it up."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from avgrid.engine.ray import shared_paths
from avgrid.engine.service.job import Halted, Handle, Job
from avgrid.engine.service.limiter import Limiter

_REPLAYS = 3  # of a share whose worker died
_LIMITER_TRIES = 30
_ACCELERATOR = "ray.io/accelerator-type"
_limiters: dict[str, Any] = {}  # a named actor ends when its maker lets go of it
_sessions: set[object] = set()  # of runs in this process
_lock = threading.Lock()


@contextmanager
def session() -> Iterator[None]:
    """Held by the main thread while any service stage runs."""
    from avgrid.engine.ray import internals

    with _lock:
        _sessions.add(own := object())
    try:
        with internals.quiet():
            yield
    finally:
        with _lock:
            _sessions.remove(own)
            if not _sessions:
                _limiters.clear()


def check_reach(job: Job) -> None:
    shared_paths.check(job.run, job.materials)


def cores() -> int:
    import ray

    return int(ray.cluster_resources().get("CPU", 1))


def _on_this_node(kind: type) -> Any:
    """The driver's node outlives the workers' nodes, and may have no CPU to reserve."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=here)(kind)


@dataclass(frozen=True)
class _Actor:
    actor: Any

    async def tell(self, method: str, *args: Any) -> Any:
        return await getattr(self.actor, method).remote(*args)

    def ask(self, method: str, *args: Any) -> Any:
        import ray

        try:
            return ray.get(getattr(self.actor, method).remote(*args))
        except ray.exceptions.RayActorError as error:
            raise Halted("the process that counts its spending died.") from error


@contextmanager
def started(kind: type, *args: Any) -> Iterator[Handle]:
    import ray

    actor = _on_this_node(kind).remote(*args)
    try:
        yield _Actor(actor)
    finally:
        if ray.is_initialized():  # after a second Ctrl-C it is not, and a call would start it again
            ray.kill(actor)


@dataclass(frozen=True)
class _SharedLimiter:
    """Found by name, so that other jobs on the cluster share it. If its maker ends, a user makes the next."""

    name: str

    def find(self) -> Any:
        options: dict[str, Any] = {"name": self.name, "namespace": "avgrid", "get_if_exists": True}
        # A killed actor keeps its name while its maker lives, so Ray must be the one to start it again.
        options["max_restarts"] = -1
        _limiters[self.name] = _on_this_node(Limiter).options(**options).remote()
        return _limiters[self.name]

    async def tell(self, method: str, *args: Any) -> Any:
        import ray

        for _ in range(_LIMITER_TRIES):
            actor = _limiters.get(self.name) or await asyncio.to_thread(self.find)
            try:
                return await getattr(actor, method).remote(*args)
            except ray.exceptions.RayActorError:
                await asyncio.sleep(1)
                if _limiters.get(self.name) is actor:
                    del _limiters[self.name]
        raise Halted("the limiter died again and again.")

    def ask(self, method: str, *args: Any) -> Any:
        return asyncio.run(self.tell(method, *args))


def shared_limiter(quota: str) -> Handle:
    limiter = _SharedLimiter(f"limiter-1-{quota}")  # the number is that of its methods' signatures
    if limiter.name not in _limiters:
        limiter.find()
    return limiter


def run_pool(worker: type, job: Job, shares: Sequence[pa.Table], at_once: int = 1) -> list[dict[str, Any]]:
    """Give each share to a `worker(job)`, and return their rows. They reserve nothing, so they always fit."""
    import ray
    import ray.data

    from avgrid.engine.ray import internals

    pool = ray.data.ActorPoolStrategy(
        size=min(job.workers, len(shares)),
        max_concurrent_calls_per_actor=at_once,
        max_tasks_in_flight_per_actor=at_once,
    )
    dataset = ray.data.from_blocks(list(shares))
    internals.configure(dataset.context)
    dataset = dataset.map_batches(
        worker,
        fn_constructor_args=[shared_paths.portable(job)],
        batch_size=None,
        batch_format="pyarrow",
        compute=pool,
        num_cpus=0,
        runtime_env=job.model.runtime_env,
        label_selector=_off_the_gpu_nodes(),
        max_restarts=-1,  # over days, any number of nodes may be taken away
        max_task_retries=_REPLAYS,
    )
    try:
        blocks = internals.materialize(dataset, partial(_idle, job.ledger)).to_arrow_refs()
    except ray.exceptions.RayActorError as error:
        raise Halted("its workers keep dying. If memory ran out, lower `concurrency`.") from error
    except Exception as error:
        lines = reversed(str(error).splitlines())
        raise Halted(next(filter(str.strip, lines), repr(error)).strip()[:400]) from error
    return [row for block in ray.get(blocks) for row in block.to_pylist()]


def _idle(ledger: Handle) -> bool:
    """Whether the stage has stopped, and its calls in flight are stored."""
    try:
        return bool(ledger.ask("state").idle)
    except Halted:  # without the ledger, workers pass over the remaining shares by themselves
        return False


def _off_the_gpu_nodes() -> dict[str, str] | None:
    """A worker that waited there would keep the autoscaler from giving the node back."""
    from avgrid.engine.ray import capacity

    kinds = {node.accelerator for node in capacity.nodes() if node.cpus}
    named = sorted(filter(None, kinds))
    return {_ACCELERATOR: f"!in({','.join(named)})"} if named and None in kinds else None
