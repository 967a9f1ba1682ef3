"""One stage as one Ray Data execution: manifest → lip-sync pool → model pool → store."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
import ray.data
from ray.data.block import BlockMetadata

from avgrid.engine import manifest
from avgrid.engine.manifest import BlockPlace
from avgrid.engine.pools import size_pools
from avgrid.engine.workers import Job, LipSyncWorker, ModelWorker
from avgrid.errors import InputError, describe
from avgrid.study.design import Materials
from avgrid.study.stages import Stage

_RESTARTS = 2  # by default Ray restarts an actor for ever, even if one cell kills it every time


class StageStopped(Exception):
    """A stage could not go on. What it committed is kept."""


def run_stage(
    run: str,
    stage: Stage,
    materials: Materials,
    blocks: Sequence[BlockPlace],
    on_progress: Callable[[int, int], None],
) -> None:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    pools = size_pools(
        [(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes],
        len(blocks),
        lipsync=any(video in materials.lipsync for video in stage.videos),
        workers=stage.model.workers,
    )
    with _quiet(), _tally(on_progress) as tally:
        device = "cuda" if pools.gpus else "cpu"
        job = Job(run, stage, materials, device, pools.threads, tally.add.remote, partial(_stop, tally))
        dataset = ray.data.read_datasource(_Manifest(blocks), override_num_blocks=len(blocks), num_cpus=0.01)
        _configure(dataset.context)
        for worker, size in ((LipSyncWorker, pools.lipsync), (ModelWorker, pools.model)):
            if size:
                dataset = dataset.map_batches(
                    worker,
                    fn_constructor_args=[job],
                    batch_size=None,  # a whole block
                    batch_format="pyarrow",
                    compute=ray.data.ActorPoolStrategy(size=size, max_tasks_in_flight_per_actor=2),
                    num_cpus=pools.cpus,
                    num_gpus=pools.gpus,
                    max_restarts=_RESTARTS,
                    max_task_retries=_RESTARTS,
                )
        try:
            dataset.materialize()  # one count a block; the answers are already in the store
        except Exception as error:
            reason, bad_input = ray.get(tally.reason.remote()) or (_cause(error), False)
            raise (InputError if bad_input else StageStopped)(f"{stage.name}: {reason}") from error


class _Manifest(ray.data.Datasource):
    """One read task a block. Ray's parquet reader would merge or split them, and so undo the sharing."""

    def __init__(self, blocks: Sequence[BlockPlace]) -> None:
        super().__init__()
        self._blocks = blocks

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None)
        return [ray.data.ReadTask(partial(_read, place), unknown) for place in self._blocks]


def _read(place: BlockPlace) -> list[Any]:
    return [manifest.read_block(place)]


def _configure(context: ray.data.DataContext) -> None:
    context.target_max_block_size = None  # blocks are already capped, and must stay whole
    context.execution_no_progress_timeout_s = -1  # a block can take hours on a CPU
    context.enable_progress_bars = context.print_on_execution_start = False
    context.max_consecutive_actor_init_deaths = 0


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.RayActorError):
        return f"a worker died {_RESTARTS + 1} times. If memory ran out, lower `batch_size` or `workers`."
    lines = [line for line in str(error).splitlines() if line.strip()]
    return lines[-1].strip() if isinstance(error, ray.exceptions.RayError) and lines else describe(error)


@contextmanager
def _quiet() -> Iterator[None]:
    """Ray's messages stay in its own log files."""
    consoles = [
        handler
        for name in ("ray", "ray.data")
        for handler in logging.getLogger(name).handlers
        if isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler)
    ]
    levels = [handler.level for handler in consoles]
    for handler in consoles:
        handler.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for handler, level in zip(consoles, levels, strict=True):
            handler.setLevel(level)


class _Tally:
    """Hears from the workers in mid-block. A block's own output appears only when all of it is done."""

    def __init__(self) -> None:
        self._done = self._failed = 0
        self._reason: tuple[str, bool] | None = None

    def add(self, done: int, failed: int) -> None:
        self._done += done
        self._failed += failed

    def counts(self) -> tuple[int, int]:
        return self._done, self._failed

    def stop(self, reason: str, bad_input: bool) -> None:
        self._reason = self._reason or (reason, bad_input)

    def reason(self) -> tuple[str, bool] | None:
        return self._reason


def _stop(tally: Any, reason: str, bad_input: bool) -> None:
    ray.get(tally.stop.remote(reason, bad_input))


@contextmanager
def _tally(on_progress: Callable[[int, int], None]) -> Iterator[Any]:
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
        ray.get_runtime_context().get_node_id(), False
    )
    tally = ray.remote(num_cpus=0, scheduling_strategy=here)(_Tally).remote()
    finished = threading.Event()

    def watch() -> None:
        try:
            while not finished.wait(0.5):
                on_progress(*ray.get(tally.counts.remote()))
            on_progress(*ray.get(tally.counts.remote()))
        except ray.exceptions.RayError:
            return  # the run goes on without its progress line

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield tally
    finally:
        finished.set()
        watcher.join(timeout=5)
        ray.kill(tally)
