"""How many actors a stage gets, and what each reserves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Pools:
    lipsync: int
    model: int
    cpus: float  # reserved by each actor
    gpus: float
    threads: int


def size_pools(
    nodes: Sequence[tuple[float, float]], blocks: int, lipsync: bool, workers: int | None
) -> Pools:
    """Fit a stage on nodes of (CPUs, GPUs) so that all of its actors can run at once."""
    gpus = int(sum(node_gpus for _, node_gpus in nodes))
    cores = [cpus for cpus, node_gpus in nodes if cpus and (node_gpus or not gpus)] or [1]
    places = gpus or len(cores)  # each GPU, or else each machine, holds one model
    # Lip-sync and a model take about equally long for a block, so they get half each.
    lipsyncers = min(blocks, max(1, places // 2)) if lipsync else 0
    models = min(blocks, workers or max(1, places - lipsyncers))
    actors = lipsyncers + models
    a_node = math.ceil(actors / len(cores))
    return Pools(
        lipsync=lipsyncers,
        model=models,
        # Pools that reserve every CPU leave none for reading the manifest, and Ray then hangs silently.
        cpus=0 if gpus else _rounded_down(min(cores) / (a_node + 0.5)),
        # Equal shares always pack; unequal ones can strand an actor.
        gpus=_rounded_down(1 / math.ceil(actors / gpus)) if gpus else 0,
        threads=max(1, int(min(cores) // a_node)),
    )


def _rounded_down(share: float) -> float:
    """Ray takes whole numbers, or fractions below one with at most four decimals."""
    return math.floor(share) if share >= 1 else math.floor(share * 1000) / 1000
