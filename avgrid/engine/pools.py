"""What a stage needs of Ray. `ray/pipeline.py` provides it, and tests provide it in their own process."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from avgrid import signals
from avgrid.engine.control import Control, StageStopped
from avgrid.engine.job import AsyncHandle, Job
from avgrid.engine.local.workers import MakeWorker
from avgrid.engine.watcher import Watcher
from avgrid.models.placement import Placement
from avgrid.runs.manifest import BlockPlace


class LocalWork(NamedTuple):
    """Blocks that pass through the lip-sync pool, if the stage has one, and then a pool of `worker`."""

    blocks: Sequence[BlockPlace]
    cells: int  # in them that have no answer yet
    worker: MakeWorker
    placement: Placement


class ServiceWork(NamedTuple):
    """Blocks for a pool of `worker(job, settings)`, which reserves no CPU and so always fits."""

    blocks: Sequence[pa.Table]
    worker: Callable[[Job, Any], Any]
    settings: Any
    workers: int
    blocks_at_once: int = 1  # in each worker. Above 1 for an async one


class Pools(Protocol):
    def cores(self) -> int: ...

    def start_control(self, kind: type[Control], *args: Any) -> AbstractContextManager[Control]: ...

    def limiter(self, quota: str) -> AsyncHandle:
        """The `Limiter` of this name, which all stages and runs on the cluster share."""

    def check_paths(self, job: Job) -> None:
        """Raise `InputError` if a node does not see the run folder or the inputs."""

    def run_local(self, job: Job, work: LocalWork, watcher: Watcher) -> None:
        """Returns when all blocks are finished, or the stage has stopped."""

    def run_service(self, job: Job, work: ServiceWork, watcher: Watcher) -> list[dict[str, Any]]:
        """Returns the rows that the workers gave."""


@dataclass(frozen=True)
class RunningStage:
    """A stage on the driver, for as long as its control actor and its watcher live."""

    job: Job
    pools: Pools
    watcher: Watcher

    def run_local(self, work: LocalWork) -> None:
        """Raises `StageStopped` if blocks are left, unless the whole run was interrupted."""
        self.job.control.new_blocks()
        self.pools.run_local(self.job, work, self.watcher)
        stop = self.watcher.look().stop
        if stop and len(self.job.control.finished_blocks()) < len(work.blocks) and not signals.reason():
            raise StageStopped(*stop)

    def run_service(self, work: ServiceWork) -> list[dict[str, Any]]:
        return self.pools.run_service(self.job, work, self.watcher)
