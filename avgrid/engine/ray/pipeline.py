"""A stage's pools as Ray Data executions.

    local model:  blocks of the manifest → lip-sync pool → model pool
    service:      blocks of cells → pool of callers

Workers commit their own answers, so no execution ends in a write. This module imports Ray, so import it
only after `cluster.connect`.
"""

import asyncio
import dataclasses
import gc
import inspect
import logging
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, cast

import pyarrow as pa
import ray
import ray.data
import tenacity
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from avgrid import files, signals
from avgrid.engine.control import Control, ControlDied, StageStopped
from avgrid.engine.job import AsyncHandle, Handle, Job
from avgrid.engine.local.guard import Process
from avgrid.engine.local.workers import LIP_SYNC, MODEL, LipSyncWorker, MakeWorker, Worker, WorkerHost
from avgrid.engine.pools import LocalWork, Pools, ServiceWork
from avgrid.engine.ray import capacity, cluster, internals, shared_paths, sizing
from avgrid.engine.ray.sizing import Layout, Pool
from avgrid.engine.service.limiter import Limiter
from avgrid.engine.watcher import Watcher
from avgrid.errors import InputError, describe
from avgrid.runs import manifest
from avgrid.runs.manifest import BlockPlace

_FRUITLESS_TRIES = 3  # executions in a row that fail without an answer
_BLOCKS_A_TURN = 64  # when pools take turns: up to 16 GB in Ray's object store, which spills to disk
_STALL_S = 20.0  # in which no worker loads or works
_HEARTBEAT_S = 0.5
_LIMITER_TRIES = 30

# Shared by the runs of this process.
_limiters: dict[str, Any] = {}  # a named actor ends when its maker lets go of it
_while_any_runs, _runs = ExitStack(), 0
_runs_lock, _two_pools_lock = threading.Lock(), threading.Lock()


@contextmanager
def ray_pools() -> Iterator[Pools]:
    """Until this process's last run has ended, Ray's messages stay in its own log files."""
    global _runs
    with _runs_lock:
        if not _runs:
            _while_any_runs.callback(_limiters.clear)
            _while_any_runs.enter_context(warnings.catch_warnings(action="ignore"))
            for handler in logging.getLogger("ray").handlers + logging.getLogger("ray.data").handlers:
                if isinstance(handler, logging.StreamHandler) and not isinstance(
                    handler, logging.FileHandler
                ):
                    _while_any_runs.callback(handler.setLevel, handler.level)
                    handler.setLevel(logging.CRITICAL)
        _runs += 1
    try:
        yield RayPools()
    finally:
        with _runs_lock:
            _runs -= 1
            if not _runs:
                _while_any_runs.close()


class RayPools:
    def cores(self) -> int:
        return int(ray.cluster_resources().get("CPU", 1))

    @contextmanager
    def start_control(self, kind: type[Control], *args: Any) -> Iterator[Control]:
        actor = _on_this_node(kind).remote(*args)
        is_async = bool(inspect.getmembers(kind, inspect.iscoroutinefunction))
        try:
            yield cast(Control, _ControlHandle(actor, keeps_order=not is_async))
        finally:
            if ray.is_initialized():  # after a second Ctrl-C it is not, and a call would start it again
                ray.kill(actor)

    def limiter(self, quota: str) -> AsyncHandle:
        limiter = _LimiterHandle(f"limiter-1-{quota}")  # the number is that of its methods' signatures
        limiter.find()
        return limiter

    def check_paths(self, job: Job) -> None:
        usable = [node.id for node in capacity.nodes() if node.cpus or node.gpus]
        shared_paths.check(job.run, job.materials, usable)

    def run_local(self, job: Job, work: LocalWork, watcher: Watcher) -> None:
        """Ray replaces workers and nodes within one execution. Only where that fails is there a second."""
        left, layout, fruitless = dict(enumerate(work.blocks)), None, 0
        while left and (layout := _lay_out(job, work, len(left), layout, watcher.note)):
            before, failure = watcher.report, None
            with _one_pair_of_pools(layout):
                try:
                    _execute(job, work, layout, left, watcher)
                    return
                except internals.Ended:
                    pass
                except Exception as error:
                    failure = error
            report = watcher.look()
            if report.stop:
                return
            if report.done + report.failed > before.done + before.failed:
                fruitless = 0
            elif failure:
                fruitless += 1
            if failure and (fruitless >= _FRUITLESS_TRIES or _is_environment(failure)):
                raise StageStopped(_cause(failure)) from failure
            finished = job.control.finished_blocks()
            if left := {number: place for number, place in left.items() if number not in finished}:
                cause = _cause(failure) if failure else "nodes were lost"
                watcher.note(f"starting the workers again ({cause})")

    def run_service(self, job: Job, work: ServiceWork, watcher: Watcher) -> list[dict[str, Any]]:
        """Ray restarts workers without limit. The control actor stops a stage whose block keeps failing."""
        dataset = _dataset(work.blocks).map_batches(
            work.worker,
            fn_constructor_args=[shared_paths.portable(job), work.settings],
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                size=min(work.workers, len(work.blocks)),
                max_concurrent_calls_per_actor=work.blocks_at_once,
                max_tasks_in_flight_per_actor=work.blocks_at_once,
            ),
            num_cpus=0,
            runtime_env=job.stage.model.runtime_env,
            label_selector=capacity.off_the_gpu_nodes(),
        )
        try:
            blocks = internals.materialize(dataset, watcher.service_pool_may_end).to_arrow_refs()
        except Exception as error:
            raise StageStopped(_cause(error)) from error
        return [row for block in ray.get(blocks) for row in block.to_pylist()]


def _dataset(blocks: Sequence[pa.Table]) -> ray.data.Dataset:
    dataset = ray.data.from_blocks(list(blocks))
    context = dataset.context
    context.target_max_block_size = None  # blocks are already capped, and must stay whole
    context.execution_no_progress_timeout_s = -1  # a block can take hours on a CPU
    context.enable_progress_bars = context.print_on_execution_start = False
    context.memory_usage_poll_interval_s = None  # a thread for each block, whose figures nothing reads
    context.max_consecutive_actor_init_deaths = 0
    return dataset


def _is_environment(error: Exception) -> bool:
    return isinstance(error, ray.exceptions.RuntimeEnvSetupError)


def _cause(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if _is_environment(error):
        said = [line for line in lines[-3:] if not line.startswith(('File "', "raise "))]
        return f"its `runtime_env` could not be set up ({' '.join(said)[-400:]})"
    if found := re.search("FAIL.* serialization: (.*)", str(error)):  # Ray's own account runs to pages
        return f"it cannot be sent to workers ({found[1]}). Make such things in the model's `load`."
    return lines[-1][:400] if isinstance(error, ray.exceptions.RayError) and lines else describe(error)


# One execution of the local pools.


def _lay_out(
    job: Job, work: LocalWork, blocks: int, before: Layout | None, on_note: Callable[[str], None]
) -> Layout | None:
    """The best layout that the cluster has room for, or can make room for. None if the run is interrupted."""
    elastic = capacity.is_elastic()
    while not signals.reason():
        nodes = capacity.nodes()
        options = [
            layout
            for layout in sizing.layouts(work.placement, bool(job.lipsynced), nodes, blocks, elastic)
            if layout.model.gpus or not (before and before.model.gpus)  # lost GPUs are worth waiting for
        ]
        for layout in options:
            if layout.fits(nodes):
                usable = [node.id for node in nodes if any(pool.can_use(node) for pool in layout.pools)]
                shared_paths.check(job.run, job.materials, usable)
                if elastic or len(nodes) > 1 or layout.in_turns:
                    on_note(layout.describe(nodes))
                return layout
            if elastic and capacity.add(layout, on_note):
                break  # to size the pools for the new nodes
        else:
            if signals.reason():
                break
            short = f"{options[-1].needs()}. The cluster has {sizing.summary(nodes)}"
            if not before:
                limit = "its autoscaler cannot add that" if elastic else "no autoscaler"
                raise InputError(
                    f"{job.stage.name} needs {short}, and {limit}. Add nodes, or change the model's "
                    "`gpus`, `accelerator_type`, `workers` or `min_workers`."
                )
            on_note(f"waiting for {short}.")
            time.sleep(1)
    return None


@contextmanager
def _one_pair_of_pools(layout: Layout) -> Iterator[None]:
    """Two runs in this process could each get a lip-sync pool, and wait for ever for a model's."""
    held = False
    while layout.lipsync and not held and not signals.reason():
        held = _two_pools_lock.acquire(timeout=0.2)
    try:
        yield
    finally:
        if held:
            _two_pools_lock.release()


def _execute(
    job: Job, work: LocalWork, layout: Layout, blocks: Mapping[int, BlockPlace], watcher: Watcher
) -> None:
    probe, private = shared_paths.Probe.of(job.run, job.materials), cluster.is_private()
    lost_before, judged = capacity.lost(), None

    def through(
        dataset: ray.data.Dataset, name: str, make: MakeWorker, pool: Pool, **options: Any
    ) -> ray.data.Dataset:
        process = Process(
            pool=name, device="cuda" if pool.gpus else "cpu", gpus=pool.gpus, threads=pool.threads
        )
        return dataset.map_batches(
            Actor,
            fn_constructor_args=[shared_paths.portable((job, make, probe)), process, private],
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=pool.least,
                initial_size=pool.first,
                max_size=pool.most,
                max_tasks_in_flight_per_actor=2,
            ),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            accelerator_type=pool.accelerator,
            **options,
        )

    def ended() -> bool:
        """Ray asks many times a second, so each report is looked at only once for a stall."""
        nonlocal judged
        report = watcher.report
        if report is not judged and report.quiet_s > _STALL_S and not report.stop:
            judged = report
            # Ray would wait for ever to restart a lost actor, while the other pool holds the rest.
            if capacity.lost() - lost_before:
                return True
            watcher.note(
                f"waiting to start {layout.needs()}. "
                f"The cluster has {sizing.summary(capacity.nodes())}, with {capacity.free()} free."
            )
        return watcher.local_pools_may_end()

    # The first pool reads its blocks itself: a read task would need a CPU that the pools may hold.
    rows = [
        pa.table({"number": [number], "path": [place.path], "row_group": [place.row_group]})
        for number, place in blocks.items()
    ]
    size = _BLOCKS_A_TURN if layout.in_turns else len(rows)
    for start in range(0, len(rows), size):
        turn = rows[start : start + size]
        job.control.new_pools(work.cells * len(turn) // len(work.blocks))
        judged = watcher.report  # it is from before these pools
        dataset = _dataset(turn)
        if layout.lipsync:
            dataset = through(dataset, LIP_SYNC, LipSyncWorker, layout.lipsync)
        if layout.in_turns:
            dataset = internals.materialize(dataset, ended)
        dataset = through(dataset, MODEL, work.worker, layout.model, runtime_env=work.placement.runtime_env)
        internals.materialize(dataset, ended)


class Actor:
    """A local worker's process. Blocks travel as one row each, so that Ray neither splits nor merges them."""

    def __init__(
        self, task: tuple[Job, MakeWorker, shared_paths.Probe], process: Process, private: bool
    ) -> None:
        job, make, probe = task
        context, self._busy = ray.get_runtime_context(), threading.Event()
        name, self._last = context.get_actor_id(), process.pool == MODEL
        died_on = job.control.arrive(name, process.pool, context.get_node_id())
        crashed = died_on is not None and died_on not in capacity.lost()
        process = dataclasses.replace(process, name=name, restart=partial(os._exit, 1), after_a_crash=crashed)
        logging.getLogger("avgrid").addHandler(_WarningsAsNotes(job.control))
        threading.Thread(target=self._send_heartbeats, args=(job.control, name), daemon=True).start()

        def load() -> Worker:
            if problems := probe.problems():
                raise InputError(*problems)
            return _load(make, job, process, private)

        with self._at_work():
            self._host = WorkerHost(job, process, load)
            gc.freeze()  # or each full collection would walk through all that has been imported

    def __call__(self, row: pa.Table) -> pa.Table:
        number = row["number"][0].as_py()
        with self._at_work():
            block = self._host.run(number, partial(_unpacked, row))
        return pa.table({"number": [number]}) if self._last else _packed(number, block)

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        self._busy.set()
        try:
            yield
        finally:
            self._busy.clear()

    def _send_heartbeats(self, control: Control, name: str) -> None:
        with suppress(ControlDied):
            while self._busy.wait():
                control.heartbeat(name)
                time.sleep(_HEARTBEAT_S)


def _load(make: MakeWorker, job: Job, process: Process, private: bool) -> Worker:
    """Only on its user's own machine may a worker make do with the CPU. Elsewhere a GPU would be billed."""
    problem = "Ray counts a GPU that PyTorch cannot use. Check the driver, and PyTorch's build."
    needs_a_gpu = not private or job.stage.model.gpus or job.stage.model.accelerator_type
    try:
        worker = make(job, process)
    except Exception as error:
        if not _lacks_its_gpu(process):
            raise
        if needs_a_gpu:
            raise RuntimeError(f"{problem} To use the CPU, set `gpus: 0`. ({describe(error)})") from error
    else:
        if needs_a_gpu and _lacks_its_gpu(process):  # many a loader falls back on the CPU without a word
            raise RuntimeError(f"{problem} To use the CPU, set `gpus: 0`.")
        return worker
    job.control.note(f"a worker is on the CPU: {problem}")
    return make(job, dataclasses.replace(process, device="cpu", gpus=0))


def _lacks_its_gpu(process: Process) -> bool:
    torch = sys.modules.get("torch")
    return bool(process.device == "cuda" and torch and not torch.cuda.is_available())


def _packed(number: int, block: pa.Table) -> pa.Table:
    # `combine_chunks` copies even a single chunk, and a block's videos are a quarter of a gigabyte.
    columns = [part.chunk(0) if part.num_chunks == 1 else part.combine_chunks() for part in block.columns]
    rows = pa.StructArray.from_arrays(columns, fields=list(block.schema))
    return pa.table({"number": [number], "block": pa.LargeListArray.from_arrays([0, len(rows)], rows)})


def _unpacked(row: pa.Table) -> pa.Table:
    if "block" in row.column_names:
        return pa.Table.from_struct_array(row["block"][0].values)
    place = BlockPlace(row["path"][0].as_py(), row["row_group"][0].as_py())
    return files.patiently(place.path, lambda: manifest.read_block(place))


class _WarningsAsNotes(logging.Handler):
    """A worker's warnings belong in the driver's log, which is the one that users read."""

    def __init__(self, control: Control) -> None:
        super().__init__(logging.WARNING)
        self._control = control

    def emit(self, record: logging.LogRecord) -> None:
        self._control.note(record.getMessage())


# The actors beside the pools.


def _on_this_node(kind: type) -> Any:
    """The driver's node outlives the workers' nodes, and may have no CPU to reserve."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=here)(kind)


class _ControlHandle(Handle):
    # Nothing waits for these, provided that the actor takes its calls in order. An async one does not.
    _ONE_WAY = frozenset({"add", "end", "new_blocks", "new_pools", "note", "timed"})

    def __init__(self, actor: Any, keeps_order: bool) -> None:
        self._actor, self._keeps_order, self._stopping = actor, keeps_order, False

    def stopping(self) -> bool:
        """As of the last heartbeat. Workers ask before each batch, so it must cost no call."""
        return self._stopping

    def heartbeat(self, worker: str) -> None:
        if self.call("heartbeat", worker):
            self._stopping = True

    def stop(self, reason: str, bad_input: bool = False) -> None:
        self._stopping = True  # the next block may begin before the next heartbeat
        self.call("stop", reason, bad_input)

    def call(self, method: str, *args: Any) -> Any:
        if not ray.is_initialized():
            raise ControlDied("Ray has stopped.")
        result = getattr(self._actor, method).remote(*args)
        if self._keeps_order and method in self._ONE_WAY:
            return None
        try:
            return ray.get(result)
        except ray.exceptions.RayTaskError:  # the method raised, and the actor lives
            raise
        except ray.exceptions.RayError as error:
            raise ControlDied(f"Ray has stopped ({_cause(error)})") from error

    async def call_async(self, method: str, *args: Any) -> Any:
        return await getattr(self._actor, method).remote(*args)


class _LimiterHandle:
    """Found by name, so that other jobs on the cluster share it. If its maker ends, a user makes the next."""

    def __init__(self, name: str) -> None:
        self._name = name

    def find(self) -> Any:
        if not (actor := _limiters.get(self._name)):
            # A killed actor keeps its name while its maker lives, so Ray must be the one to start it again.
            options = {"name": self._name, "namespace": "avgrid", "get_if_exists": True, "max_restarts": -1}
            actor = _limiters[self._name] = _on_this_node(Limiter).options(**options).remote()
        return actor

    async def call_async(self, method: str, *args: Any) -> Any:
        actor = None
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(ray.exceptions.RayActorError),
            wait=tenacity.wait_fixed(1),
            stop=tenacity.stop_after_attempt(_LIMITER_TRIES),
            retry_error_callback=lambda _: None,
        ):
            if actor and _limiters.get(self._name) is actor:  # it has just failed
                del _limiters[self._name]
            actor = _limiters.get(self._name) or await asyncio.to_thread(self.find)
            with attempt:
                return await getattr(actor, method).remote(*args)
        raise StageStopped("the limiter died again and again.")
