"""The order in which a service is asked, such that cells which always fail keep no other from its turn."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa

from avgrid.engine.service.health import IN_A_ROW, Spread
from avgrid.models.base import grouped
from avgrid.runs import manifest
from avgrid.runs.folder import RunFolder
from avgrid.study.cells.base import SCENE, Cell, Scene
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage

_SCENE_CELLS = 16
_SURVEYED_CELLS = 200_000  # bounds the driver's memory


def scenes_of(cells: Iterable[Cell]) -> list[Scene]:
    return grouped(cells, SCENE)


def in_blocks(scenes: Iterable[Scene], size: int) -> list[pa.Table]:
    """Each block has as many whole scenes as fit in `size` cells, and at least one."""
    blocks: list[list[Cell]] = []
    for scene in scenes:
        if not blocks or len(blocks[-1]) + len(scene) > size:
            blocks.append([])
        blocks[-1] += scene
    return [manifest.as_table(block) for block in blocks]


def item_of(cell: Cell) -> str:
    """What a cell has most in common with its neighbours. A judge's cells stand alone."""
    return cell.item_id or str(cell.key)


class OpenCells:
    """The cells without an answer, each key once. Those that failed come last, the longest untried first."""

    def __init__(self, folder: RunFolder, stage: Stage) -> None:
        self._folder, self._stage = folder, stage
        self.answered = False  # whether any cell so far has an answer
        self.failed_ns: dict[str | None, int] = {}

    def scenes(self) -> Iterator[Scene]:
        seen: set[str] = set()
        failed: list[Scene] = []
        for block in self._folder.blocks(self._stage.name):
            fresh: list[Cell] = []
            again: list[Cell] = []
            for cell, found in zip(manifest.cells(block.table), block.answers, strict=True):
                if found and found.settled:
                    self.answered = True
                elif cell.key and cell.key not in seen:
                    seen.add(cell.key)
                    (again if found else fresh).append(cell)
                    if found:
                        self.failed_ns[cell.key] = found.answered_ns
            yield from _bounded(fresh)
            failed += _bounded(again)
        yield from sorted(failed, key=lambda scene: min(self.failed_ns[cell.key] for cell in scene))

    def varied_first(self) -> tuple[Spread, Iterator[Scene]]:
        """The first few cells differ in clip and condition, so that wrong settings show soon."""
        scenes, ahead, cells = self.scenes(), [], 0
        items, videos = set[str](), set[str]()
        wanted = set(self._stage.videos)
        if self._stage.faceless:
            wanted.add(NO_VIDEO)
        for scene in scenes:
            ahead.append(scene)
            items.update(map(item_of, scene))
            videos.add(scene[0].video)
            cells += len(scene)
            if cells >= _SURVEYED_CELLS or (len(items) >= IN_A_ROW and videos >= wanted):
                spread = Spread(len(items), frozenset(videos), math.inf, self.answered)
                break
        else:
            spread = Spread(len(items), frozenset(videos), cells, self.answered)
        # Cells that failed before are no fair trial while there are others.
        fresh = [scene for scene in ahead if scene[0].key not in self.failed_ns]
        first = _varied(fresh or ahead, max(IN_A_ROW, len(videos)))
        keys = {cell.key for cell in first}
        # The rest of their scenes follow, while the videos are at hand.
        ahead.sort(key=lambda scene: not any(cell.key in keys for cell in scene))
        rest = filter(None, ([cell for cell in scene if cell.key not in keys] for scene in ahead))
        return spread, chain(([cell] for cell in first), rest, scenes)


def _varied(scenes: list[Scene], count: int) -> list[Cell]:
    one_of_each = (scene[at] for at in range(_SCENE_CELLS) for scene in scenes if at < len(scene))
    alike = grouped(one_of_each, lambda cell: (item_of(cell), cell.video))
    left, chosen = [deque(cells) for cells in alike], list[Cell]()
    items, videos = Counter[str](), Counter[str]()
    while len(chosen) < count and (left := [cells for cells in left if cells]):
        cell = min(
            left, key=lambda c: (c[0].video in videos, items[item_of(c[0])], videos[c[0].video])
        ).popleft()
        items[item_of(cell)] += 1
        videos[cell.video] += 1
        chosen.append(cell)
    return chosen


def _bounded(cells: list[Cell]) -> list[Scene]:
    """All of a judge's cells are one scene, and so are a thousand repeats."""
    return [
        scene[at : at + _SCENE_CELLS]
        for scene in scenes_of(cells)
        for at in range(0, len(scene), _SCENE_CELLS)
    ]
