"""How many actors a stage gets, and what each reserves. Arithmetic only: no Ray."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from avgrid.models.placement import Placement

_EPSILON = 1e-6


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0
    accelerator: str | None = None
    id: str = ""


@dataclass(frozen=True)
class Pool:
    least: int
    first: int  # started at once
    most: int
    cpus: float  # reserved by each actor
    gpus: float
    accelerator: str | None
    threads: int

    def can_use(self, node: Node) -> bool:
        return (
            node.cpus >= self.cpus and node.gpus >= self.gpus and self.accelerator in (None, node.accelerator)
        )

    def each(self) -> str:
        if not self.gpus:
            return _counted(self.cpus, "CPU")
        return _counted(self.gpus, f"{self.accelerator} GPU" if self.accelerator else "GPU")


@dataclass(frozen=True)
class Layout:
    model: Pool
    lipsync: Pool | None = None
    in_turns: bool = False  # the pools do not fit together

    @property
    def pools(self) -> list[Pool]:
        return [self.model, self.lipsync] if self.lipsync else [self.model]

    def smallest(self) -> list[Pool]:
        """An entry for each actor that must run at once."""
        return [pool for pool in self.pools[: 1 if self.in_turns else 2] for _ in range(pool.least)]

    def fits(self, nodes: Sequence[Node]) -> bool:
        cpus = [node.cpus for node in nodes]
        gpus = [[1.0] * int(node.gpus) for node in nodes]
        for pool in self.smallest():
            share, count = min(pool.gpus, 1), math.ceil(pool.gpus)
            for at, node in enumerate(nodes):
                free = [gpu for gpu, left in enumerate(gpus[at]) if left >= share - _EPSILON][:count]
                if pool.can_use(node) and cpus[at] >= pool.cpus - _EPSILON and len(free) == count:
                    cpus[at] -= pool.cpus
                    for gpu in free:
                        gpus[at][gpu] -= share
                    break
            else:
                return False
        return True

    def needs(self) -> str:
        text = f"{_counted(self.model.least, 'worker')} with {self.model.each()}"
        text += " each" if self.model.least > 1 else ""
        return (
            f"{text}, and {self.lipsync.each()} for lip-sync" if self.lipsync and not self.in_turns else text
        )

    def describe(self, nodes: Sequence[Node]) -> str:
        turns = " Lip-sync and the model take turns." if self.in_turns else ""
        workers = f"{_counted(self.model.first, 'worker')} with {self.model.each()} each"
        return f"starting {workers}. The cluster has {summary(nodes)}.{turns}"


def layouts(
    model: Placement, lipsync: bool, nodes: Sequence[Node], blocks: int, elastic: bool = False
) -> Iterator[Layout]:
    """The ways to run a stage, best first. The nodes may not hold all of them; an autoscaler might."""
    least = min(blocks, model.workers or model.min_workers or 1)
    most = min(blocks, model.workers or model.max_workers or blocks)
    kind = model.accelerator_type
    gpus = int(sum(node.gpus for node in nodes if kind in (None, node.accelerator)))

    def on_gpus(least: int, most: int, share: float) -> Pool:
        pool = Pool(least, least, most, 0, share, kind, 1)
        usable = [node for node in nodes if pool.can_use(node)]
        room = sum(_room(node.gpus, share) for node in usable)
        threads = min((int(node.cpus // _room(node.gpus, share)) for node in usable), default=1)
        return replace(pool, first=max(least, min(most, room)), threads=max(1, threads))

    if model.gpus != 0:
        each = model.gpus or model.whole_gpus() or 1
        alone = on_gpus(least, most, each)
        if lipsync:
            # Lip-sync and a model take about equally long for a block, so they get half each.
            # Equal shares always pack; unequal ones can strand an actor.
            share = min(each, 1)
            room, ratio = _room(gpus, share), round(each / share)
            pairs = max(1, min(room // (1 + ratio), room - least * ratio))
            lips = on_gpus(1, min(blocks, most if elastic else pairs), share)
            left = (room - min(pairs, lips.most)) // ratio
            first = max(least, min(alone.first, left))
            # One starts first, so that on a busy cluster lip-sync cannot take all that is free.
            yield Layout(replace(alone, first=first, most=most if elastic else first), replace(lips, first=1))
        else:
            yield Layout(alone)
        if model.gpus is None and not model.whole_gpus() and least + lipsync > max(1, gpus):
            share = _rounded_down(1 / math.ceil((least + lipsync) / max(1, gpus)))
            yield Layout(on_gpus(least, least, share), on_gpus(1, 1, share) if lipsync else None)
        if lipsync:
            yield Layout(alone, on_gpus(1, blocks, 1), in_turns=True)
        if model.gpus or kind or gpus:
            return
    elif lipsync:
        yield Layout(_on_cpus(model, False, nodes, blocks, elastic).model, on_gpus(1, blocks, 1))
    yield _on_cpus(model, lipsync, nodes, blocks, elastic)


def _on_cpus(model: Placement, lipsync: bool, nodes: Sequence[Node], blocks: int, elastic: bool) -> Layout:
    """By default each machine holds one actor, with all its cores. A small head node holds none."""
    largest = max((node.cpus for node in nodes), default=0)
    cores = [node.cpus for node in nodes if node.cpus and 2 * node.cpus >= largest] or [1]
    lipsyncers = min(blocks, max(1, len(cores) // 2)) if lipsync else 0
    least = min(blocks, model.workers or model.min_workers or 1)
    filling = max(least, len(cores) - lipsyncers)
    most = min(blocks, model.workers or model.max_workers or filling)
    first = min(most, filling) if elastic else most  # an autoscaler adds machines for the rest
    a_node = math.ceil((lipsyncers + first) / len(cores))
    # Some is left over, so that other tasks can still run.
    cpus = _rounded_down(min(cores) / (a_node + 0.5))
    # Lip-sync uses the same cores as the models: the two seldom take equally long, and one would idle.
    threads = max(1, int(min(cores) // math.ceil(first / len(cores))))
    return Layout(
        Pool(least, first, most, cpus, 0, None, threads),
        Pool(1, lipsyncers, lipsyncers, cpus, 0, None, threads) if lipsync else None,
    )


def summary(nodes: Sequence[Node]) -> str:
    kinds = sorted({node.accelerator for node in nodes if node.gpus and node.accelerator})
    gpus = _counted(sum(node.gpus for node in nodes), "GPU") + (f" ({', '.join(kinds)})" if kinds else "")
    return f"{_counted(sum(node.cpus for node in nodes), 'CPU')} and {gpus} on {_counted(len(nodes), 'node')}"


def _room(gpus: float, share: float) -> int:
    """How many actors so many GPUs hold. A fraction cannot span two."""
    return int(gpus // share) if share >= 1 else int(gpus) * int(1 / share + _EPSILON)


def _rounded_down(share: float) -> float:
    """Ray takes whole numbers, or fractions below one with at most four decimals."""
    return math.floor(share) if share >= 1 else max(1, math.floor(share * 1000)) / 1000


def _counted(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'s' if number > 1 or not number else ''}"
