"""Ray Data as avgrid needs it: blocks kept whole, no log noise, and executions that can be ended."""

import logging
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback

_ENDS_WHEN = "avgrid_ends_when"
_conditions: dict[str, Callable[[], bool]] = {}  # kept here because the context is sent to every actor
_quiet = ExitStack()
_quiet_users = 0
_lock = threading.Lock()


class Ended(Exception):
    """An execution was ended on request."""


def configure(context: ray.data.DataContext) -> None:
    context.target_max_block_size = None  # blocks are already capped, and must stay whole
    context.execution_no_progress_timeout_s = -1  # a block can take hours on a CPU
    context.enable_progress_bars = context.print_on_execution_start = False
    context.memory_usage_poll_interval_s = None  # a thread for each block, whose figures nothing reads
    context.max_consecutive_actor_init_deaths = 0


class _EndsWhen(ExecutionCallback):
    def on_execution_step(self, executor: Any) -> None:
        if (ended := _conditions.get(executor._data_context.get_config(_ENDS_WHEN))) and ended():
            raise Ended


def materialize(dataset: ray.data.Dataset, ended: Callable[[], bool]) -> ray.data.Dataset:
    """Execute a dataset. Once `ended()` is true its actors are killed, even if none has started."""
    name = uuid.uuid4().hex
    _conditions[name] = ended
    dataset.context.set_config(_ENDS_WHEN, name)
    dataset.context.custom_execution_callback_classes = [_EndsWhen]
    try:
        return dataset.materialize()
    finally:
        del _conditions[name]


@contextmanager
def quiet() -> Iterator[None]:
    """Ray's messages stay in its own log files, until the last thread that wants so has left."""
    global _quiet_users
    with _lock:
        _quiet_users += 1
        if _quiet_users == 1:
            _quiet.enter_context(warnings.catch_warnings(action="ignore"))
            for name in ("ray", "ray.data"):
                for handler in logging.getLogger(name).handlers:
                    if isinstance(handler, logging.StreamHandler) and not isinstance(
                        handler, logging.FileHandler
                    ):
                        _quiet.callback(handler.setLevel, handler.level)
                        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        with _lock:
            _quiet_users -= 1
            if not _quiet_users:
                _quiet.close()
