"""What a service stage's workers are given, and the cells that they work through."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from avgrid.engine import manifest, parquet
from avgrid.engine.folder import RunFolder
from avgrid.engine.remote.limiter import Limits
from avgrid.errors import describe
from avgrid.models.base import grouped
from avgrid.models.service import Service
from avgrid.study.design import Materials
from avgrid.study.grid import SCENE, Cell
from avgrid.study.stages import Stage

Scene = list[Cell]  # cells that show one picture
_SCENE_CELLS = 16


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


def open_scenes(folder: RunFolder, stage: str) -> Iterator[Scene]:
    """The cells without an answer, each key once.

    Cells that failed before come last, so that any which always fail cannot keep a run from the rest.
    """
    seen: set[str] = set()
    failed: list[Scene] = []
    for block in folder.blocks(stage):
        fresh: list[Cell] = []
        again: list[Cell] = []
        for cell, found in zip(manifest.cells(block.table), block.answers, strict=True):
            if cell.key and cell.key not in seen and not (found and found.settled):
                seen.add(cell.key)
                (again if found else fresh).append(cell)
        yield from _bounded(fresh)
        failed += _bounded(again)
    yield from failed


def _bounded(cells: list[Cell]) -> list[Scene]:
    """All of a judge's cells are one scene, and so are a thousand repeats."""
    return [
        scene[at : at + _SCENE_CELLS]
        for scene in scenes_of(cells)
        for at in range(0, len(scene), _SCENE_CELLS)
    ]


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
