"""What a Ray cluster has, and what its autoscaler can add."""

import time
from collections.abc import Callable
from functools import cache

import ray

from avgrid import signals
from avgrid.engine.ray import internals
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


def off_the_gpu_nodes() -> dict[str, str] | None:
    """A label selector. A worker that waited on a GPU node would keep the autoscaler from giving it back."""
    kinds = {node.accelerator for node in nodes() if node.cpus}
    named = sorted(filter(None, kinds))
    return {"ray.io/accelerator-type": f"!in({','.join(named)})"} if named and None in kinds else None


def is_elastic() -> bool:
    """Whether version 2 of the autoscaler is at work, as it is under KubeRay and `ray up`."""
    if not internals.has_autoscaler_v2():
        return False
    # A job can start before the autoscaler's first report. Or it is chosen, and was never started.
    return _has_reported(ray.get_runtime_context().get_node_id())


@cache
def _has_reported(_cluster: str) -> bool:
    deadline = time.monotonic() + _FIRST_REPORT_S
    while not internals.AutoscalerReport().version:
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
        seen, refusals = internals.AutoscalerReport().version, 0
        while refusals < _REFUSALS and not signals.reason():
            if layout.fits(nodes()):
                return True
            time.sleep(_POLL_S)
            report = internals.AutoscalerReport()
            if report.version != seen:
                seen = report.version
                refused = any(group.id.hex() in details for details in report.refused_groups)
                refusals = refusals + 1 if refused else 0
                if not refused and report.adding_nodes:
                    on_note(f"waiting for the autoscaler to add nodes for {layout.needs()}")
                for node_type, reason in report.failed_nodes[:1]:
                    on_note(f"waiting for a node of type {node_type}: {reason}")
        return False
    finally:
        ray.util.remove_placement_group(group)
