"""The two kinds of actor. Each takes one block of the manifest at a time.

Ray runs a whole block again after an actor dies, and loses a whole block if a call raises. So workers
look in the store before they work, commit answers themselves, and turn errors into failed cells.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from avgrid.engine import manifest, parquet
from avgrid.engine.render import Animator, Media, Motion, Renderer
from avgrid.engine.store import Store, Stored
from avgrid.errors import InputError, describe
from avgrid.models.base import Answer, Answerer, Request, grouped
from avgrid.study.design import Materials
from avgrid.study.grid import Cell
from avgrid.study.stages import Stage

_COMMIT_EVERY_S = 1.0  # bounds both the work that a death can lose and the number of files
_ANIMATED = pa.schema([*manifest.SCHEMA, *((name, pa.large_binary()) for name in Motion._fields)])


@dataclass(frozen=True)
class Job:
    run: str
    stage: Stage
    materials: Materials
    device: str
    threads: int | None  # None leaves each worker the cores of its machine
    on_commit: Callable[[int, int], object]  # cells done, and cells failed
    on_stop: Callable[[str, bool], object]  # why the stage cannot go on, and whether that is bad input


class _Worker:
    def __init__(self, job: Job) -> None:
        self._job, self._store, self._media = job, Store(job.run), Media(job.materials)
        # Ray leaves an actor one thread, which would idle the other cores of a laptop.
        threads = job.threads or os.cpu_count() or 1
        os.environ["OMP_NUM_THREADS"] = str(threads)
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        try:
            self._load()
        except Exception as error:
            job.on_stop(describe(error), isinstance(error, InputError))
            raise
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
            torch.backends.cudnn.allow_tf32 = False  # `float32` in a key must mean the same on a GPU

    def _load(self) -> None:
        raise NotImplementedError

    def _pictures(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """The cells that still need an answer, grouped by what they show. Identical files are asked once."""
        stored = self._store.answers(cells[0].partition) if cells else {}
        unanswered: dict[str, Cell] = {}
        for cell in cells:
            if cell.key and not (cell.key in stored and stored[cell.key].settled):
                unanswered.setdefault(cell.key, cell)
        return grouped(unanswered.values(), lambda cell: cell.scene)

    def _commit(self, partition: str, answers: list[Stored]) -> None:
        if answers:
            self._store.commit(partition, answers)
            done = sum(answer.settled for answer in answers)
            self._job.on_commit(done, len(answers) - done)


def _stored(cell: Cell, answer: Answer) -> Stored:
    assert cell.key
    return Stored.of(cell.key, answer)


def _failure(error: Exception) -> Answer:
    return Answer(status="failed", error=describe(error))


class LipSyncWorker(_Worker):
    """Adds each lip-synced video to the first of the cells that show it."""

    def _load(self) -> None:
        job = self._job
        conditions = [name for name in job.stage.videos if name in job.materials.lipsync]
        self._animators = {name: Animator(job.stage, self._media, name, job.device) for name in conditions}

    def __call__(self, block: pa.Table) -> pa.Table:
        rows = []
        for cells in self._pictures(manifest.cells(block)):
            first, motion = cells[0], Motion()
            if first.face_id and first.clip_id and first.video in self._animators:
                try:
                    motion = self._animators[first.video].animate(first.face_id, first.clip_id)
                except Exception as error:
                    self._commit(first.partition, [_stored(cell, _failure(error)) for cell in cells])
                    continue
            rows += [(*cell, *(motion if cell is first else Motion())) for cell in cells]
        return parquet.from_rows(rows, _ANIMATED)


class ModelWorker(_Worker):
    def _load(self) -> None:
        job = self._job
        self._renderer = Renderer(job.stage, self._media)
        self._batch_size = job.stage.model.batch_size or job.stage.model.default_batch_size(job.device)
        self._model: Answerer = job.stage.model.load(job.device)

    def __call__(self, block: pa.Table) -> pa.Table:
        cells = manifest.cells(block)
        finished: list[Stored] = []
        committed_at = time.monotonic()
        for answers in self._answers(self._pictures(cells), _motions(block, cells)):
            finished += answers
            if time.monotonic() - committed_at >= _COMMIT_EVERY_S:
                self._commit(cells[0].partition, finished)
                finished, committed_at = [], time.monotonic()
        if finished:
            self._commit(cells[0].partition, finished)
        return pa.table({"cells": [len(cells)]})

    def _answers(
        self, pictures: list[list[Cell]], motions: dict[tuple[str, str | None], Motion]
    ) -> Iterator[list[Stored]]:
        batch: list[tuple[Cell, Request]] = []
        for cells in pictures:
            first = cells[0]
            # A picture's noise levels stay in one batch where they fit, so that it is encoded once.
            if batch and len(batch) + len(cells) > self._batch_size:
                yield from self._ask(batch)
                batch = []
            try:
                motion = (
                    motions[first.video, first.face_id]
                    if first.video in self._job.materials.lipsync
                    else None
                )
                batch += zip(cells, self._renderer.requests(cells, motion), strict=True)
            except Exception as error:
                yield [_stored(cell, _failure(error)) for cell in cells]
        yield from self._ask(batch)

    def _ask(self, batch: list[tuple[Cell, Request]]) -> Iterator[list[Stored]]:
        for start in range(0, len(batch), self._batch_size):
            yield from self._ask_or_halve(batch[start : start + self._batch_size])

    def _ask_or_halve(self, batch: list[tuple[Cell, Request]]) -> Iterator[list[Stored]]:
        """Halving finds the cells at fault, and also a size that fits in memory."""
        try:
            answers = list(self._model([request for _, request in batch]))
            if len(answers) != len(batch) or not all(isinstance(answer, Answer) for answer in answers):
                raise TypeError("a model must return one avgrid.Answer for each request")
        except Exception as error:
            answers = [_failure(error)]
        # Outside the handler, so that the traceback no longer holds the failed batch's memory.
        if len(answers) == len(batch):
            yield [_stored(cell, answer) for (cell, _), answer in zip(batch, answers, strict=True)]
        else:
            yield from self._ask_or_halve(batch[: len(batch) // 2])
            yield from self._ask_or_halve(batch[len(batch) // 2 :])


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
