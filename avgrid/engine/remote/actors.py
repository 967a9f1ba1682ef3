"""All that service stages ask of Ray, which is imported only once `cluster.connect` has set it up."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from avgrid.engine.remote.job import Halted, Handle, Job
from avgrid.engine.remote.limiter import Limiter

_REPLAYS = 3  # of a share whose worker died
_LIMITER_TRIES = 5
_ACCELERATOR = "ray.io/accelerator-type"
_limiters: dict[str, Any] = {}  # a named actor ends when its maker lets go of it


@contextmanager
def session() -> Iterator[None]:
    """Held by the main thread while any service stage runs."""
    from avgrid.engine import execution

    try:
        with execution.quiet():
            yield
    finally:
        _limiters.clear()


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
    """Found by name, so that other jobs on the cluster share it. Whoever finds it dead starts the next."""

    name: str

    def find(self) -> Any:
        options = {"name": self.name, "namespace": "avgrid", "get_if_exists": True}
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


def on_cpus(worker: type, job: Job, shares: Sequence[pa.Table], at_once: int = 1) -> list[dict[str, Any]]:
    """Give each share to a `worker(job)`, and return their rows. They reserve nothing, so they always fit."""
    import ray
    import ray.data

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    kinds = [node.get("Labels", {}).get(_ACCELERATOR) for node in nodes]
    options: dict[str, Any] = {"num_cpus": 0, "runtime_env": job.model.runtime_env}
    if any(kinds) and not all(kinds):  # a worker that waits there would keep a GPU node from being given back
        options["label_selector"] = {_ACCELERATOR: f"!in({','.join(sorted(set(filter(None, kinds))))})"}
    pool = ray.data.ActorPoolStrategy(
        size=min(job.workers, len(shares)),
        max_concurrent_calls_per_actor=at_once,
        max_tasks_in_flight_per_actor=at_once,
    )
    return _map(worker, [job], shares, compute=pool, **{k: v for k, v in options.items() if v is not None})


def on_gpus(worker: type, job: Job, shares: Sequence[pa.Table]) -> list[dict[str, Any]]:
    """The same for `worker(job, device, threads)`: one a GPU, or else one a machine, freed at the end."""
    import ray
    import ray.data

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    gpus = int(ray.cluster_resources().get("GPU", 0))
    places = gpus or len(nodes) or 1
    threads = max(1, math.floor(cores() / places))
    pool = ray.data.ActorPoolStrategy(size=min(places, len(shares)), max_tasks_in_flight_per_actor=2)
    arguments = [job, "cuda" if gpus else "cpu", threads]
    return _map(worker, arguments, shares, compute=pool, num_cpus=0, num_gpus=min(1, gpus))


def _map(
    worker: type, arguments: list[Any], shares: Sequence[pa.Table], **options: Any
) -> list[dict[str, Any]]:
    import ray
    import ray.data

    from avgrid.engine import execution

    dataset = ray.data.from_arrow(list(shares))
    execution.configure(dataset.context)
    dataset = dataset.map_batches(
        worker,
        fn_constructor_args=arguments,
        batch_size=None,
        batch_format="pyarrow",
        max_restarts=-1,  # over days, any number of nodes may be taken away
        max_task_retries=_REPLAYS,
        **options,
    )
    try:
        return list(dataset.take_all())
    except ray.exceptions.RayActorError as error:
        raise Halted(
            f"a worker died {_REPLAYS + 1} times. If memory ran out, lower `concurrency`."
        ) from error
    except Exception as error:
        raise Halted(
            next(filter(str.strip, reversed(str(error).splitlines())), repr(error)).strip()
        ) from error
