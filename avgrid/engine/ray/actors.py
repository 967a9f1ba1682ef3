"""A worker as a Ray Data actor, and its line to the tally.

Between actors, a block of the manifest travels as one row, so that Ray neither splits nor merges it.
"""

import dataclasses
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, cast

import pyarrow as pa
import ray

from avgrid import files
from avgrid.engine.local.tally import Tally
from avgrid.engine.local.workers import Job, cause_of_stop
from avgrid.engine.ray import capacity
from avgrid.engine.ray.shared_paths import Probe
from avgrid.errors import InputError, describe
from avgrid.runs import manifest
from avgrid.runs.manifest import BlockPlace

MakeWorker = Callable[[Job], Callable[[pa.Table], pa.Table]]
_PULSE_S = 0.5


def ticket(number: int, place: BlockPlace) -> pa.Table:
    """The first pool reads its blocks itself: a read task would need a CPU that the pools may hold."""
    return pa.table({"number": [number], "path": [place.path], "row_group": [place.row_group]})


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


class Line:
    """The tally's methods, called on its actor."""

    _UNANSWERED = frozenset({"add", "end", "expect", "note", "timed"})  # nothing waits for these

    def __init__(self, handle: Any) -> None:
        self._handle, self._stopping = handle, False

    def stopping(self) -> bool:
        return self._stopping

    def pulse(self, worker: str) -> bool:
        if self._call("pulse", worker):
            self._stopping = True
        return self._stopping

    def stop(self, reason: str, bad_input: bool = False) -> None:
        self._stopping = True  # the next block may begin before the next pulse
        self._call("stop", reason, bad_input)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._call, name)

    def _call(self, name: str, *args: Any) -> Any:
        result = getattr(self._handle, name).remote(*args)
        return None if name in self._UNANSWERED else ray.get(result)


class _Notes(logging.Handler):
    """A worker's warnings belong in the driver's log, which is the one that users read."""

    def __init__(self, tally: Tally) -> None:
        super().__init__(logging.WARNING)
        self._tally = tally

    def emit(self, record: logging.LogRecord) -> None:
        self._tally.note(record.getMessage())


def _load(make: MakeWorker, job: Job) -> Callable[[pa.Table], pa.Table]:
    """Only on its user's own machine may a worker make do with the CPU. Elsewhere a GPU would be billed."""
    trouble = "Ray counts a GPU that PyTorch cannot use. Check the driver, and PyTorch's build."
    needs_a_gpu = job.on_a_cluster or job.stage.model.gpus or job.stage.model.accelerator_type
    try:
        worker = make(job)
    except Exception as error:
        if not _lacks_its_gpu(job):
            raise
        if needs_a_gpu:
            raise RuntimeError(f"{trouble} To use the CPU, set `gpus: 0`. ({describe(error)})") from error
    else:
        if needs_a_gpu and _lacks_its_gpu(job):  # many a loader falls back on the CPU without a word
            raise RuntimeError(f"{trouble} To use the CPU, set `gpus: 0`.")
        return worker
    job.tally.note(f"a worker is on the CPU: {trouble}")
    return make(dataclasses.replace(job, device="cpu", gpus=0))


def _lacks_its_gpu(job: Job) -> bool:
    torch = sys.modules.get("torch")
    return bool(job.device == "cuda" and torch and not torch.cuda.is_available())


class Actor:
    def __init__(self, cargo: tuple[MakeWorker, Job, Probe], tally: Any, pool: str, last: bool) -> None:
        make, job, probe = cargo
        context = ray.get_runtime_context()
        self._name, self._last, self._tally = context.get_actor_id(), last, cast(Tally, Line(tally))
        self._busy = threading.Event()
        died_on = self._tally.arrive(self._name, pool, context.get_node_id())
        logging.getLogger("avgrid").addHandler(_Notes(self._tally))
        threading.Thread(target=self._pulse, daemon=True).start()
        with self._at_work():
            try:
                if problems := probe.problems():
                    raise InputError(*problems)
                job = dataclasses.replace(
                    job,
                    tally=self._tally,
                    worker=self._name,
                    restart=partial(os._exit, 1),
                    after_a_crash=died_on is not None and died_on not in capacity.lost(),
                )
                self._worker = _load(make, job)
                gc.freeze()  # or each full collection would walk through all that has been imported
            except (Exception, SystemExit) as error:
                self._tally.stop(describe(error), isinstance(error, InputError))
                raise

    def __call__(self, row: pa.Table) -> pa.Table:
        number = row["number"][0].as_py()
        with self._at_work():
            try:
                block = self._worker(_unpacked(row))
            except Exception as error:
                # Cells' own errors are stored. This one is no cell's, and no other block would pass.
                self._tally.stop(cause_of_stop(error))
                self._tally.end(self._name)
                raise
            self._tally.end(self._name, number if self._last and not self._tally.stopping() else None)
        return pa.table({"number": [number]}) if self._last else _packed(number, block)

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        self._busy.set()
        try:
            yield
        finally:
            self._busy.clear()

    def _pulse(self) -> None:
        with suppress(ray.exceptions.RayError):
            while self._busy.wait():
                self._tally.pulse(self._name)
                time.sleep(_PULSE_S)
