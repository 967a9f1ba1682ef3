"""What a Ray cluster has, and what its autoscaler can add."""

import time
from collections.abc import Callable
from functools import cache
from typing import Any

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

from avgrid import signals
from avgrid.engine.ray.sizing import Layout, Node, Pool

_ACCELERATOR = "accelerator_type:"
_POLL_S = 0.5
_FIRST_REPORT_S = 45
_REFUSALS = 2  # in a row, by the autoscaler. One can come from a node that it is just taking away


def nodes() -> list[Node]:
    found = []
    for node in ray.nodes():
        if node["Alive"]:
            has = node["Resources"]
            kinds = (name.removeprefix(_ACCELERATOR) for name in has if name.startswith(_ACCELERATOR))
            found.append(Node(has.get("CPU", 0), has.get("GPU", 0), next(kinds, None), node["NodeID"]))
    return found


def lost() -> set[str]:
    return {node["NodeID"] for node in ray.nodes() if not node["Alive"]}


def free() -> str:
    has = ray.available_resources()
    return f"{has.get('CPU', 0):g} CPUs and {has.get('GPU', 0):g} GPUs"


def _autoscaler() -> Any:
    """Its last report. A job cannot learn its node types and limits, only what it made of a request."""
    reply = ray._private.worker.global_worker.gcs_client.get_cluster_status(timeout_s=30)
    return GetClusterStatusReply.FromString(reply).autoscaling_state


def is_elastic() -> bool:
    """Whether version 2 of the autoscaler is at work, as it is under KubeRay and `ray up`."""
    if not is_autoscaler_v2(fetch_from_server=True):
        return False
    # A job can start before the autoscaler's first report. Or it is chosen, and was never started.
    return _has_reported(ray.get_runtime_context().get_node_id())


@cache
def _has_reported(_cluster: str) -> bool:
    deadline = time.monotonic() + _FIRST_REPORT_S
    while not _autoscaler().last_seen_cluster_resource_state_version:
        if time.monotonic() > deadline or signals.reason():
            return False
        time.sleep(_POLL_S)
    return True


def _bundle(pool: Pool) -> dict[str, float]:
    wanted = {
        "CPU": pool.cpus,
        "GPU": pool.gpus,
        f"{_ACCELERATOR}{pool.accelerator}": pool.accelerator and 0.001,
    }
    return {name: amount for name, amount in wanted.items() if amount}


def add(layout: Layout, on_note: Callable[[str], None]) -> bool:
    """Have the autoscaler add the nodes that a layout's smallest pools need. False if it never could."""
    group = ray.util.placement_group([_bundle(pool) for pool in layout.smallest()])
    try:
        seen, refusals = _autoscaler().last_seen_cluster_resource_state_version, 0
        while refusals < _REFUSALS and not signals.reason():
            if layout.fits(nodes()):
                return True
            time.sleep(_POLL_S)
            state = _autoscaler()
            if state.last_seen_cluster_resource_state_version != seen:
                seen = state.last_seen_cluster_resource_state_version
                refused = any(
                    group.id.hex() in gang.details for gang in state.infeasible_gang_resource_requests
                )
                refusals = refusals + 1 if refused else 0
                if not refused and (state.pending_instances or state.pending_instance_requests):
                    on_note(f"waiting for the autoscaler to add nodes for {layout.needs()}")
                for failed in state.failed_instance_requests[:1]:
                    on_note(f"waiting for a node of type {failed.ray_node_type_name}: {failed.reason}")
        return False
    finally:
        ray.util.remove_placement_group(group)
