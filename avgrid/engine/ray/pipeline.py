"""One stage as one Ray Data execution: manifest → lip-sync pool → model pool → store."""

import dataclasses
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ray
import ray.data

from avgrid import signals
from avgrid.engine.local.workers import Job, LipSyncWorker, ModelWorker
from avgrid.engine.ray import actors, capacity, cluster, internals, shared_paths, sizing
from avgrid.engine.ray.actors import MakeWorker
from avgrid.engine.ray.sizing import Layout, Pool
from avgrid.engine.ray.supervisor import Supervisor, supervise
from avgrid.errors import InputError, describe
from avgrid.models.placement import Placement
from avgrid.runs.manifest import BlockPlace

_FRUITLESS_TRIES = 3  # executions in a row that fail without an answer
_WAVE_BLOCKS = 64  # when pools take turns: up to 16 GB in Ray's object store, which spills to disk
_two_pools = threading.Lock()

OnNote = Callable[[str], None]


class StageStopped(Exception):
    """A stage could not go on. What it committed is kept."""


class RayStopped(StageStopped):
    """The stage's tally is gone."""


def run_stage(
    job: Job,
    blocks: Sequence[BlockPlace],
    on_progress: Callable[[int, int], None],
    on_note: OnNote = lambda text: None,
    worker: MakeWorker | None = None,
) -> None:
    """Answer the blocks' open cells. A `worker` stands in for the model, and runs on CPUs."""
    job, stage = dataclasses.replace(job, on_a_cluster=not cluster.is_private()), job.stage
    placement = Placement(gpus=0) if worker else stage.model
    left, layout, fruitless, tried = dict(enumerate(blocks)), None, 0, 0
    with internals.quiet(), supervise(on_progress, on_note) as supervisor:
        # Ray replaces workers and nodes within one execution. Only where that fails is there a second.
        while left and (layout := _lay_out(job, placement, len(left), layout, on_note)):
            failure = None
            try:
                with _turn(layout), supervisor.watching(layout):
                    rest = dataclasses.replace(job, cells=job.cells * len(left) // len(blocks))
                    _execute(rest, worker or ModelWorker, placement, layout, left, supervisor)
                left = {}
            except Exception as error:
                failure = None if supervisor.ended.is_set() else error
            try:
                report, finished = supervisor.look(), supervisor.tally.start_over()
            except ray.exceptions.RayError as error:
                raise RayStopped(f"{stage.name}: Ray has stopped ({_cause(error)})") from error
            if signals.reason():
                return
            if report.stop and len(finished) < len(blocks):
                kind = InputError if report.stop.bad_input else StageStopped
                raise kind(f"{stage.name}: {report.stop.reason}") from failure
            fruitless = 0 if report.done + report.failed > tried else fruitless + bool(failure)
            if failure and (fruitless >= _FRUITLESS_TRIES or _is_environment(failure)):
                raise StageStopped(f"{stage.name}: {_cause(failure)}") from failure
            tried = report.done + report.failed
            if left := {number: place for number, place in left.items() if number not in finished}:
                on_note(f"starting the workers again ({_cause(failure) if failure else 'nodes were lost'})")


@contextmanager
def _turn(layout: Layout) -> Iterator[None]:
    """Two runs in this process could each get a lip-sync pool, and wait for ever for a model's."""
    held = False
    while layout.lipsync and not held and not signals.reason():
        held = _two_pools.acquire(timeout=0.2)
    try:
        yield
    finally:
        if held:
            _two_pools.release()


def _lay_out(
    job: Job, placement: Placement, blocks: int, before: Layout | None, on_note: OnNote
) -> Layout | None:
    """The best layout that the cluster has room for, or can make room for. None if the run is halted."""
    lipsync = any(video in job.materials.lipsync for video in job.stage.videos)
    elastic = capacity.is_elastic()
    while not signals.reason():
        nodes = capacity.nodes()
        options = [
            layout
            for layout in sizing.layouts(placement, lipsync, nodes, blocks, elastic)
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


def _execute(
    job: Job,
    worker: MakeWorker,
    placement: Placement,
    layout: Layout,
    blocks: Mapping[int, BlockPlace],
    supervisor: Supervisor,
) -> None:
    probe = shared_paths.Probe.of(job.run, job.materials)

    def through(dataset: ray.data.Dataset, make: MakeWorker, pool: Pool, **options: Any) -> ray.data.Dataset:
        last = make is not LipSyncWorker
        device = "cuda" if pool.gpus else "cpu"
        placed = dataclasses.replace(job, device=device, gpus=pool.gpus, threads=pool.threads)
        cargo = shared_paths.portable((make, placed, probe))
        return dataset.map_batches(
            actors.Actor,
            fn_constructor_args=[cargo, supervisor.handle, "model" if last else "lip-sync", last],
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

    tickets = [actors.ticket(number, place) for number, place in blocks.items()]
    size = _WAVE_BLOCKS if layout.in_turns else len(tickets)
    for start in range(0, len(tickets), size):
        wave = tickets[start : start + size]
        supervisor.tally.expect(job.cells * len(wave) // len(tickets))
        dataset = ray.data.from_blocks(wave)
        internals.configure(dataset.context)
        if layout.lipsync:
            dataset = through(dataset, LipSyncWorker, layout.lipsync)
        if layout.in_turns:
            dataset = internals.materialize(dataset, supervisor.ended.is_set)
        dataset = through(dataset, worker, layout.model, runtime_env=placement.runtime_env)
        internals.materialize(dataset, supervisor.ended.is_set)  # the answers are already in the store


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
