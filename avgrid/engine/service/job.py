"""What a service stage's workers are given, and the cells that they work through."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from avgrid.engine.service.limiter import Limits
from avgrid.errors import describe
from avgrid.models.base import grouped
from avgrid.models.services.base import Service
from avgrid.runs import manifest, parquet
from avgrid.study.cells.grid import SCENE, Cell
from avgrid.study.design import Materials
from avgrid.study.stages import Stage

Scene = list[Cell]  # cells that show one picture


class Halted(Exception):
    """A stage cannot go on. What it committed is kept."""


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, Halted) else describe(error)


class Handle(Protocol):
    """An object in another process."""

    async def tell(self, method: str, *args: Any) -> Any: ...

    def ask(self, method: str, *args: Any) -> Any:
        """The same, outside an event loop."""


@dataclass(frozen=True, kw_only=True)
class Job:
    run: str
    stage: Stage
    model: Service
    materials: Materials
    ledger: Handle
    limiter: Handle
    limits: Limits
    workers: int
    concurrency: int
    file_bytes: int = 0  # at which a batch job's file is cut

    def go_on(self) -> None:
        if reason := self.ledger.ask("state").stopped:
            raise Halted(reason)

    @contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        """Tell the ledger, so that a wave which is being rendered meanwhile is given up."""
        try:
            yield
        except Exception as error:
            self.ledger.ask("stop", reason_for(error))
            raise


def scenes_of(cells: Iterable[Cell]) -> list[Scene]:
    return grouped(cells, SCENE)


def in_shares(scenes: Iterable[Scene], size: int) -> Iterator[list[Cell]]:
    """Whole scenes, as many as fit in `size` cells, and at least one."""
    share: list[Cell] = []
    for scene in scenes:
        if share and len(share) + len(scene) > size:
            yield share
            share = []
        share += scene
    if share:
        yield share


def as_table(cells: Sequence[Cell]) -> pa.Table:
    return parquet.from_rows(cells, manifest.SCHEMA)
