"""A pool of actors for work outside a run. Items and results travel through Ray, so no disk is shared.

This module imports Ray, so import it only after `cluster.connect`.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import ray
import ray.data

from avgrid.engine.ray import capacity, pipeline, shared_paths, sizing
from avgrid.errors import InputError, describe
from avgrid.models.placement import Placement
from avgrid.signals import RunStopped

Load = Callable[[str], Callable[[Any], Any]]  # from `cpu` or `cuda` to a function of one item

_MOST_A_BLOCK = 8


def mapped(
    load: Load, items: Sequence[Any], placement: Placement, on_note: Callable[[str], None]
) -> Iterator[tuple[int, Any]]:
    """Each item's place and result, as they come. Raises `RunStopped` if the workers fail."""
    pool = _pool(placement, len(items), on_note)
    size = max(1, min(_MOST_A_BLOCK, len(items) // (4 * pool.first)))
    numbered = list(enumerate(items))
    blocks = [_packed(numbered[start : start + size]) for start in range(0, len(items), size)]
    with pipeline.ray_pools():  # which keeps Ray's messages in its own files
        dataset = ray.data.from_blocks(blocks)
        dataset.context.execution_no_progress_timeout_s = -1
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        dataset.context.max_consecutive_actor_init_deaths = 0
        dataset = dataset.map_batches(
            _Actor,
            fn_constructor_args=[shared_paths.portable(load), "cuda" if pool.gpus else "cpu", pool.threads],
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=pool.least,
                initial_size=pool.first,
                max_size=pool.most,
                max_tasks_in_flight_per_actor=2,
            ),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
            max_task_retries=2,  # by default, an item that kills its worker is tried for ever
        )
        try:
            for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for results in map(pickle.loads, batch["block"].to_pylist()):
                    if isinstance(results, Exception):
                        raise results
                    yield from results
        except ray.exceptions.RayError as error:
            raise RunStopped(describe(error)) from error


def check(placement: Placement, items: int) -> None:
    """Raise `InputError` if the pool can never fit. A cluster that can grow is not asked to yet."""
    if not capacity.is_elastic():
        _pool(placement, items, lambda note: None)


def _pool(placement: Placement, items: int, on_note: Callable[[str], None]) -> sizing.Pool:
    nodes, elastic = capacity.nodes(), capacity.is_elastic()
    for layout in sizing.layouts(placement, False, nodes, items, elastic):
        if layout.fits(nodes) or (elastic and capacity.add(layout, on_note)):
            on_note(layout.describe(capacity.nodes()))
            return layout.model
    raise InputError(
        f"It needs {layout.needs()}, and the cluster has {sizing.summary(nodes)}. "
        "Add nodes, or change `workers` or `gpus`."
    )


def _packed(value: object) -> pa.Table:
    """One row, so that Ray does not split it."""
    return pa.table({"block": [pickle.dumps(value)]})


class _Actor:
    def __init__(self, load: Load, device: str, threads: int) -> None:
        self._load, self._device, self._threads = load, device, threads

    @cached_property
    def _work(self) -> Callable[[Any], Any]:
        import torch

        torch.set_num_threads(self._threads)
        return self._load(self._device)

    def __call__(self, rows: pa.Table) -> pa.Table:
        try:
            blocks = map(pickle.loads, rows["block"].to_pylist())
            return _packed([(place, self._work(item)) for block in blocks for place, item in block])
        except InputError as error:  # as a result, since Ray would wrap its words in a traceback
            return _packed(error)
        except Exception as error:
            return _packed(RunStopped(describe(error)))
