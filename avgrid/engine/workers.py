"""The two kinds of worker. Each takes one block of the manifest at a time.

Ray runs a whole block again after an actor dies, and loses a whole block if a call raises. So workers
look in the store before they work, commit answers themselves, and turn errors into failed cells.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from avgrid.engine import manifest, parquet
from avgrid.engine.commits import Commits
from avgrid.engine.render import Animator, Media, Motion, Renderer
from avgrid.engine.store import Store, Stored
from avgrid.engine.tally import DEATHS_ALONE, Failure, Tally
from avgrid.errors import describe
from avgrid.models.base import Answer, Answerer, Request, grouped
from avgrid.study.grid import Cell
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage

_ANIMATED = pa.schema([*manifest.SCHEMA, *((name, pa.large_binary()) for name in Motion._fields)])
_KILLER = "this cell killed its worker each time"
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|ALLOC_FAILED", re.IGNORECASE)
_BROKEN_DEVICE = re.compile(
    r"CUDA error: (device-side assert|an illegal|unspecified launch|misaligned|uncorrect)"
)
_CALM_BATCHES = 100  # then a halved batch is doubled again: one long clip should not slow all the rest

Picture = list[Cell]  # cells that show the same picture


@dataclass(frozen=True)
class Job:
    run: str
    stage: Stage
    materials: Materials
    device: str = "cpu"
    threads: int | None = None  # None leaves each worker the cores of its machine
    tally: Tally = field(default_factory=Tally)
    worker: str = ""  # its name to the tally
    restart: Callable[[], None] | None = None  # ends this process, where another would take its place


class _Worker:
    def __init__(self, job: Job) -> None:
        self._job, self._store, self._media = job, Store(job.run), Media(job.materials)
        # Ray leaves an actor one thread, which would idle the other cores of a laptop.
        threads = job.threads or os.cpu_count() or 1
        os.environ["OMP_NUM_THREADS"] = str(threads)
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # the other pool may want the cores
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        self._load()
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
            torch.backends.cudnn.allow_tf32 = False  # `float32` in a key must mean the same on a GPU

    def _load(self) -> None:
        raise NotImplementedError

    @contextmanager
    def _working_on(self, cells: Sequence[Cell]) -> Iterator[list[Picture]]:
        """Gives the cells that still need an answer. Identical files are asked once."""
        cells = [cell for cell in cells if cell.key]
        partition, name = (cells[0].partition, _key(cells[0])) if cells else ("", "")
        self._briefing = self._job.tally.begin(self._job.worker, name)
        unanswered: dict[str, Cell] = {}
        failed_before: set[str] = set()
        if cells and not self._job.tally.stopping():
            # All of a stage's samples share a partition. To list it for each block would take quadratic time.
            stored = self._store.answers(partition, fresh=self._briefing.again)
            for cell in cells:
                if not ((found := stored.get(key := _key(cell))) and found.settled):
                    unanswered.setdefault(key, cell)
                    if found:
                        failed_before.add(key)

        def count(answers: list[Stored]) -> None:
            failures = [
                Failure(
                    answer.key,
                    unanswered[answer.key].clip_id or unanswered[answer.key].sample_id or "",
                    error := answer.error or "no reason given",
                    new=answer.key not in failed_before,
                    killer=error.startswith(_KILLER),
                )
                for answer in answers
                if not answer.settled
            ]
            self._job.tally.add(len(answers) - len(failures), failures)

        with Commits(self._store, partition, count) as self._commits:
            yield grouped(unanswered.values(), lambda cell: cell.scene)

    def _take(self, cells: Sequence[Cell]) -> None:
        """Say which cells are to blame if this process now dies. It costs a call, so only after a death."""
        self._holding = cells
        if self._briefing.watched:
            if self._briefing.suspects:
                self._commits.flush()  # or a killer's neighbours would die with it each time
            self._job.tally.hold(self._job.worker, [_key(cell) for cell in cells])

    def _verdict(self, cell: Cell) -> Answer | None:
        if self._briefing.suspects.get(_key(cell), 0) < DEATHS_ALONE:
            return None
        cause = self._briefing.causes.get(_key(cell), "a crash, or the machine's memory ran out")
        return Answer(status="failed", error=f"{_KILLER} ({cause})")

    def _failure(self, error: Exception) -> Answer:
        text = describe(error)
        if self._job.restart and _BROKEN_DEVICE.search(text):
            # Every later call in this process would fail too.
            self._commits.flush()
            self._job.tally.hold(self._job.worker, [_key(cell) for cell in self._holding], text)
            self._job.restart()
        return Answer(status="failed", error=text)


def _key(cell: Cell) -> str:
    assert cell.key
    return cell.key


def _all(cells: Sequence[Cell], answer: Answer) -> list[Stored]:
    return [Stored.of(_key(cell), answer) for cell in cells]


class LipSyncWorker(_Worker):
    """Adds each lip-synced video to the first of the cells that show it."""

    def _load(self) -> None:
        job = self._job
        conditions = [name for name in job.stage.videos if name in job.materials.lipsync]
        self._animators = {name: Animator(job.stage, self._media, name, job.device) for name in conditions}

    def __call__(self, block: pa.Table) -> pa.Table:
        rows = []
        with self._working_on(manifest.cells(block)) as pictures:
            for cells in pictures:
                if self._job.tally.stopping():
                    break
                motion = self._animate(cells[0])
                if isinstance(motion, Answer):
                    self._commits.add(_all(cells, motion))
                else:
                    rows += [(*cell, *(motion if cell is cells[0] else Motion())) for cell in cells]
        return parquet.from_rows(rows, _ANIMATED)

    def _animate(self, cell: Cell) -> Motion | Answer:
        if not (cell.face_id and cell.clip_id and cell.video in self._animators):
            return Motion()
        if verdict := self._verdict(cell):
            return verdict
        self._take([cell])
        try:
            return self._animators[cell.video].animate(cell.face_id, cell.clip_id)
        except Exception as error:
            return self._failure(error)


class ModelWorker(_Worker):
    _fitting: int | None = None  # the batch size since memory ran out
    _calm = 0

    def _load(self) -> None:
        job = self._job
        self._renderer = Renderer(job.stage, self._media)
        self._batch_size = job.stage.model.batch_size or job.stage.model.default_batch_size(job.device)
        self._model: Answerer = job.stage.model.load(job.device)

    def __call__(self, block: pa.Table) -> pa.Table:
        cells = manifest.cells(block)
        motions = _motions(block, cells)
        with self._working_on(cells) as pictures:
            for batch in self._batches(pictures):
                if self._job.tally.stopping():
                    break
                self._take([cell for picture in batch for cell in picture])
                for answers in self._ask(self._render(batch, motions)):
                    self._commits.add(answers)
        return pa.table({"cells": [len(cells)]})

    def _size(self) -> int:
        return min(filter(None, (self._batch_size, self._fitting, self._briefing.largest_batch)))

    def _batches(self, pictures: list[Picture]) -> Iterator[list[Picture]]:
        """A picture's noise levels stay in one batch where they fit, so that it is encoded once."""
        suspects = self._briefing.suspects
        batch: list[Picture] = []
        count = 0
        for cells in pictures:
            if suspects:
                for cell in (cell for cell in cells if cell.key in suspects):
                    if verdict := self._verdict(cell):
                        self._commits.add(_all([cell], verdict))
                    else:
                        yield [[cell]]
                cells = [cell for cell in cells if cell.key not in suspects]
            if batch and count + len(cells) > self._size():
                yield batch
                batch, count = [], 0
            if cells:
                batch.append(cells)
                count += len(cells)
        if batch:
            yield batch

    def _render(
        self, pictures: list[Picture], motions: dict[tuple[str, str | None], Motion]
    ) -> list[tuple[Cell, Request]]:
        batch: list[tuple[Cell, Request]] = []
        for cells in pictures:
            video, face_id = cells[0].video, cells[0].face_id
            try:
                motion = motions[video, face_id] if video in self._job.materials.lipsync else None
                batch += zip(cells, self._renderer.requests(cells, motion), strict=True)
            except Exception as error:
                self._commits.add(_all(cells, self._failure(error)))
        return batch

    def _ask(self, batch: list[tuple[Cell, Request]]) -> Iterator[list[Stored]]:
        while batch:
            size = self._size()
            yield from self._ask_or_halve(batch[:size])
            batch = batch[size:]

    def _ask_or_halve(self, batch: list[tuple[Cell, Request]]) -> Iterator[list[Stored]]:
        """Halving finds the cells at fault, and also a size that fits in memory."""
        try:
            answers = list(self._model([request for _, request in batch]))
            if len(answers) != len(batch) or not all(isinstance(answer, Answer) for answer in answers):
                raise TypeError("a model must return one avgrid.Answer for each request")
        except Exception as error:
            answers = [self._failure(error)]
        # Outside the handler, so that the traceback no longer holds the failed batch's memory.
        if len(answers) == len(batch):
            self._calm += 1
            if self._fitting and self._calm >= _CALM_BATCHES:
                self._fitting, self._calm = min(2 * self._fitting, self._batch_size), 0
            yield [Stored.of(_key(cell), answer) for (cell, _), answer in zip(batch, answers, strict=True)]
            return
        half = (len(batch) + 1) // 2
        if _OUT_OF_MEMORY.search(answers[0].error or ""):
            self._fitting, self._calm = half, 0
            self._job.tally.note(f"memory ran out, so a batch is now {half} cells")
            if self._job.device == "cuda" and (torch := sys.modules.get("torch")):
                torch.cuda.empty_cache()
        yield from self._ask(batch[:half])
        yield from self._ask(batch[half:])


def _motions(block: pa.Table, cells: Sequence[Cell]) -> dict[tuple[str, str | None], Motion]:
    if Motion._fields[0] not in block.column_names:
        return {}
    columns = (
        [value.as_buffer() if value.is_valid else None for value in block[name]] for name in Motion._fields
    )
    motions = (Motion(*parts) for parts in zip(*columns, strict=True))
    return {
        (cell.video, cell.face_id): motion for cell, motion in zip(cells, motions, strict=True) if any(motion)
    }
