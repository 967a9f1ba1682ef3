"""Every private name of Ray that avgrid uses. A release of Ray may change any, so a test checks each.

Importing this module imports Ray, which must first see the environment that `cluster.connect` sets.
"""

import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import ray
from ray._private import ray_constants, services, utils, worker

_end_conditions: dict[str, Callable[[], bool]] = {}  # here, as a dataset's context is sent to every actor


@contextmanager
def _replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def without_raylet_logs() -> AbstractContextManager[None]:
    """Raylets report each death at length, past `logging` and `log_to_driver`, and some only at shutdown."""
    return _replaced(worker, "_worker_logs_enabled", False)


def on_loopback() -> AbstractContextManager[None]:
    """Ray reads its variable for this once, and the caller may have imported Ray before it was set."""
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


def in_own_process_groups() -> AbstractContextManager[None]:
    """`timeout` sends SIGTERM to a whole process group, and Ray must outlive it to store what is in hand."""
    # Where the kernel does not end Ray's processes with the driver, Ray relies on the group for that.
    if sys.platform == "linux" and utils.detect_fate_sharing_support():
        return _replaced(services, "ConsolePopen", partial(services.ConsolePopen, process_group=0))
    return nullcontext()


def has_autoscaler_v2() -> bool:
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    return bool(is_autoscaler_v2(fetch_from_server=True))


class AutoscalerReport:
    """The latest. A job cannot learn the autoscaler's limits, only what it made of a request."""

    def __init__(self) -> None:
        from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

        reply = worker.global_worker.gcs_client.get_cluster_status(timeout_s=30)
        state = GetClusterStatusReply.FromString(reply).autoscaling_state
        self.version: int = state.last_seen_cluster_resource_state_version  # 0 before its first report
        self.adding_nodes = bool(state.pending_instances or state.pending_instance_requests)
        self.refused_groups = [group.details for group in state.infeasible_gang_resource_requests]
        self.failed_nodes = [
            (node.ray_node_type_name, node.reason) for node in state.failed_instance_requests
        ]


class Ended(Exception):
    """An execution was ended on request."""


def materialize(dataset: "ray.data.Dataset", ended: Callable[[], bool]) -> "ray.data.Dataset":
    """Execute a dataset. Once `ended()` is true its actors are killed, even if none has started."""
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    name = uuid.uuid4().hex

    class EndOnRequest(ExecutionCallback):
        def on_execution_step(self, executor: Any) -> None:
            _raise_if_ended(name)

    _end_conditions[name] = ended
    dataset.context.custom_execution_callback_classes = [EndOnRequest]
    try:
        return dataset.materialize()
    finally:
        del _end_conditions[name]


def _raise_if_ended(name: str) -> None:
    if (ended := _end_conditions.get(name)) and ended():
        raise Ended
