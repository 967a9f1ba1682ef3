"""The two kinds of worker. Each takes one block of the manifest at a time.

Ray runs a whole block again after an actor dies, and loses a whole block if a call raises. So workers
look in the store before they work, commit answers themselves, and turn errors into failed cells.
"""

import os
import re
import sys
import traceback
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from statistics import fmean

import pyarrow as pa

from avgrid import files
from avgrid.engine.job import Job
from avgrid.engine.local import warm_process
from avgrid.engine.local.batching import BatchSize, GpuMemory
from avgrid.engine.local.blame import HUNG, Failure
from avgrid.engine.local.guard import KILLER, Guard, Process
from avgrid.engine.render import Renderer, each_or_failure
from avgrid.errors import InputError, describe
from avgrid.models import loading
from avgrid.models.base import Answer, Answerer, Request, grouped
from avgrid.nets import tuning
from avgrid.nets.tuning import Tunable, Tuning, TuningNote
from avgrid.runs import manifest, parquet, store
from avgrid.runs.store import Store, Stored
from avgrid.runs.writer import AnswerWriter
from avgrid.stimuli.media.video import frame_count
from avgrid.stimuli.picture.base import Motion
from avgrid.study.cells.base import SCENE, Cell, Scene

LIP_SYNC, MODEL = "lip-sync", "model"  # the pools
_ANIMATED = pa.schema([*manifest.SCHEMA, *((name, pa.large_binary()) for name in Motion._fields)])
_MODELS_ERRORS = (Exception, SystemExit, CancelledError)  # all that a plug-in or its library may raise
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|ALLOC_FAILED", re.IGNORECASE)
# Of Wav2Lip's frames. A GPU needs work while the host fetches some. A CPU gains little from other faces,
# so it takes each alone, and gives the same pixels in whatever company.
_BATCHES_A_CALL = {"cuda": 16, "cpu": 0}

Worker = Callable[[pa.Table], pa.Table]
MakeWorker = Callable[[Job, Process], Worker]


class WorkerHost:
    """Holds a pool's worker. An error that escapes it is no cell's, so it stops the whole stage."""

    def __init__(self, job: Job, process: Process, load: Callable[[], Worker]) -> None:
        self._control, self._process = job.control, process
        try:
            self._worker = load()
        except (Exception, SystemExit) as error:
            self._control.stop(describe(error), isinstance(error, InputError))
            raise

    def run(self, number: int, read: Callable[[], pa.Table]) -> pa.Table:
        """Work on the block of this number, and return it for the next pool."""
        try:
            block = self._worker(read())
        except Exception as error:
            self._control.stop(cause_of_stop(error))
            self._control.end(self._process.name)
            raise
        finished = self._process.pool == MODEL and not self._control.stopping()
        self._control.end(self._process.name, number if finished else None)
        return block


class _Worker:
    def __init__(self, job: Job, process: Process, helper_pid: int | None = None) -> None:
        self._job, self._process, self._guard = job, process, Guard(job, process, helper_pid)
        self._store = Store(job.run, job.stage.identity, job.stage.borrows)
        self._media = job.materials.new_cache()
        # Ray leaves an actor one thread, which would idle the other cores of a laptop.
        self._threads = process.threads or os.cpu_count() or 1
        os.environ["OMP_NUM_THREADS"] = str(self._threads)
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # the other pool may want the cores
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        # Read before torch is imported, which would set the variable to a temporary folder.
        kernels = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.path.join(files.cache_folder(), "kernels")
        with self._guard.loading():
            self._start(kernels)

    def _start(self, kernels: str) -> None:
        networks = self._load()
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(self._threads)
            torch.backends.cudnn.allow_tf32 = False  # `float32` in a key must mean the same on a GPU
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length of clip and of batch
        self._tuning = self._check_tuning(networks, kernels) if networks else Tuning()

    def _load(self) -> Sequence[Tunable]:
        """Returns what has a tuned path."""
        raise NotImplementedError

    def _check_tuning(self, networks: Sequence[Tunable], kernels: str) -> Tuning:
        job, process, names = self._job, self._process, tuning.allowed(self._process.device)

        def note(text: str) -> None:
            job.control.note(TuningNote(f"{process.pool}: {text}"))

        if names and process.after_a_crash:  # so that no cell is blamed for what a tuned kernel did
            note("all tuning is off in a worker that replaces one that crashed")
            return Tuning()
        found = Tuning(names, note, kernels)
        try:
            for network in networks:
                network.check_tuning(found, self._frames_left() / len(networks))
        except Exception as error:  # outside any one check, so an earlier one may have broken the device
            if not (names and process.restart):
                raise
            note(f"the checks could not go on ({describe(error)})")
            job.control.hold(process.name, [])  # returns once the note has arrived
            process.restart()
        if found.on:
            note(f"checked against the plain path, and on: {', '.join(found.on)}")
        return found

    def _frames_left(self) -> float:
        """Of moving pictures, roughly, for this worker. Stills cost next to nothing."""
        stage, materials = self._job.stage, self._job.materials
        cells_a_picture = max(1, len(stage.videos)) * len(materials.sounds) * len(stage.asks) * stage.repeats
        videos = self._job.control.cells_for_each_worker() * self._moving_pictures() / cells_a_picture
        return videos * fmean(self._frames(item.samples) for item in materials.items.values())

    def _moving_pictures(self) -> int:
        return sum(self._job.materials.pictures[name].moves for name in self._job.stage.videos)

    def _frames(self, samples: int) -> int:
        return frame_count(samples) if self._job.stage.viewer.sees_motion else 1

    @contextmanager
    def _working_on(self, cells: Sequence[Cell]) -> Iterator[list[Scene]]:
        """Gives the cells that still need an answer. Identical files are asked once."""
        cells = [cell for cell in cells if cell.key]
        self._partition, name = (cells[0].partition, _key(cells[0])) if cells else ("", "")
        self._plan = self._job.control.begin(self._process.name, name)
        unanswered: dict[str, Cell] = {}
        failed_before: set[str] = set()
        if cells and not self._job.control.stopping():
            # All of a stage's samples share a partition. To list it for each block would take quadratic time.
            stored = self._store.answers(self._partition, fresh=self._plan.again)
            for cell in cells:
                found = stored.get(key := _key(cell))
                if not (found and found.settled):
                    unanswered.setdefault(key, cell)
                    if found:
                        failed_before.add(key)

        def count(answers: list[Stored]) -> None:
            failures = []
            for answer in (answer for answer in answers if answer.status == "failed"):
                cell, error = unanswered[answer.key], answer.error or "no reason given"
                new, killer = answer.key not in failed_before, error.startswith((KILLER, HUNG))
                failures.append(Failure(answer.key, cell.item_id, error, new, killer))
            self._job.control.add(len(answers) - len(failures), failures)

        scenes = grouped(unanswered.values(), SCENE)
        if not self._plan.after_a_death:  # after a death, a photograph is read only once its cells are held
            faces = (cells[0].face_id for cells in scenes)
            self._media.read_ahead(set(filter(None, faces)), self._threads)
        self._writer = AnswerWriter(self._store, count)
        with self._writer, self._guard.block(self._plan, self._writer.flush):
            yield scenes

    def _save(self, answers: list[Stored]) -> None:
        self._writer.add(self._partition, answers)
        if self._writer.is_behind():
            self._writer.flush()


def cause_of_stop(error: Exception) -> str:
    """Of an error that escapes a worker."""
    within = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
    if isinstance(error, OSError | InputError) and within & {store.__name__, manifest.__name__}:
        return f"the run folder could not be used ({describe(error)})"
    return f"a worker failed ({describe(error)})"


def _key(cell: Cell) -> str:
    assert cell.key
    return cell.key


def _all(cells: Sequence[Cell], answer: Answer) -> list[Stored]:
    return [Stored.of(_key(cell), answer) for cell in cells]


def _drawn_as(job: Job, cell: Cell) -> str:
    """The first of the video conditions that share their lip-sync with the cell's."""
    return job.lipsynced[cell.video].videos[0] if cell.video in job.lipsynced else cell.video


def _is_out_of_memory(error: BaseException) -> bool:
    return bool(_OUT_OF_MEMORY.search(describe(error)))


class LipSyncWorker(_Worker):
    """Adds each lip-synced video to the first of the cells that show it, with whatever effects."""

    def _load(self) -> Sequence[Tunable]:
        job, process = self._job, self._process
        self._animators = {
            name: job.materials.pictures[name].animator(job.stage.viewer, self._media, process.device, forms)
            for name, (videos, forms) in job.lipsynced.items()
            if name == videos[0]
        }
        memory, self._sizes = GpuMemory.of(process.gpus), {}
        for name, animator in self._animators.items():
            if memory:
                animator.lipsync.fit(memory.free())
            self._sizes[name] = BatchSize(animator.lipsync.frames_at_once, memory)
        return list(self._animators.values())

    def _moving_pictures(self) -> int:
        return len(self._animators)

    def __call__(self, block: pa.Table) -> pa.Table:
        rows = []
        with self._working_on(manifest.cells(block)) as scenes:
            for batch in self._batches(scenes):
                if self._job.control.stopping():
                    break
                for cells, motion in zip(batch, self._animate(batch), strict=True):
                    if isinstance(motion, Answer):
                        self._save(_all(cells, motion))
                    else:
                        rows += [(*cell, *(motion if cell is cells[0] else Motion())) for cell in cells]
        return parquet.from_rows(rows, _ANIMATED)

    def _batches(self, scenes: list[Scene]) -> Iterator[list[Scene]]:
        """Faces that speak one clip through one network. A face that is under suspicion goes alone."""
        for alike in grouped(scenes, lambda cells: (_drawn_as(self._job, cells[0]), cells[0].clip_id)):
            first, suspects = alike[0][0], self._plan.suspects
            if not (first.face_id and first.clip_id and first.video in self._job.lipsynced):
                yield alike
                continue
            alike = grouped((cell for cells in alike for cell in cells), attrgetter("face_id"))
            yield from ([cells] for cells in alike if cells[0].key in suspects)
            others = [cells for cells in alike if cells[0].key not in suspects]
            frames = self._sizes[_drawn_as(self._job, first)].cells() * _BATCHES_A_CALL[self._process.device]
            size = max(1, frames // self._frames(self._job.materials.items[first.clip_id].samples))
            size = min(size, self._plan.largest_batch or size)
            yield from (others[start : start + size] for start in range(0, len(others), size))

    def _animate(self, scenes: list[Scene]) -> Sequence[Motion | Answer]:
        """Halving finds the faces at fault, and also a number of frames that fits in memory."""
        first = scenes[0][0]
        if not (first.face_id and first.clip_id and first.video in self._job.lipsynced):
            return [Motion()] * len(scenes)
        if failure := self._guard.known_killer(first):
            return [failure]
        held = [cells[0] for cells in scenes]
        self._guard.hold(held)
        name = _drawn_as(self._job, first)
        animator, size = self._animators[name], self._sizes[name]
        faces, clip = [cells[0].face_id or "" for cells in scenes], first.clip_id
        animator.lipsync.frames_at_once = frames = size.cells()
        try:
            with self._guard.call(held, self._job.materials.items[clip].samples):
                motions = self._tuning.run(
                    lambda: animator.animate(faces, clip),
                    lambda error: frames > 1 and _is_out_of_memory(error),
                )
            size.succeeded()
            return motions
        except Exception as error:
            failure, out_of_memory = self._guard.failure(error), _is_out_of_memory(error)
        # Outside the handler, so that the traceback no longer holds the failed batch's memory.
        if out_of_memory and frames > 1:
            animator.forget_faces()
            size.ran_out(frames // 2)
            self._job.control.note(f"memory ran out, so a batch of lip-sync is now {frames // 2} frame(s)")
            return self._animate(scenes)
        if not (half := len(scenes) // 2):
            return [failure]
        return [*self._animate(scenes[:half]), *self._animate(scenes[half:])]


class ModelWorker(_Worker):
    def __init__(self, job: Job, process: Process, warm: warm_process.Address | None = None) -> None:
        self._warm = warm
        super().__init__(job, process, warm.pid if warm else None)

    def _load(self) -> Sequence[Tunable]:
        job, process, model = self._job, self._process, self._job.stage.model
        self._renderer = Renderer(job.stage, job.materials, self._media)
        warm = None
        if self._warm and process.restart and process.device == "cpu":
            warm = warm_process.load(self._warm, job.stage.key, model, self._threads, process.restart)
        if not warm:
            self._guard.helper_pid = None
        self._model: Answerer = warm or loading.load(model, process.device)
        fixed = model.batch_size or model.default_batch_size(process.device)
        self._batch_size = BatchSize(fixed, GpuMemory.of(process.gpus))
        return [self._model] if isinstance(self._model, Tunable) else []

    def __call__(self, block: pa.Table) -> pa.Table:
        cells, items = manifest.cells(block), self._job.materials.items
        motions = _motions(self._job, block, cells)
        names = {cell.item_id for cell in cells}
        # Of the longest sound.
        samples = max((items[name].samples for name in names if name), default=0)
        self._samples = max(
            (sound.length(samples) for sound in self._job.materials.sounds.values()), default=0
        )
        with self._working_on(cells) as scenes:
            for batch in self._batches(scenes):
                if self._job.control.stopping():
                    break
                self._guard.hold([cell for scene in batch for cell in scene])
                for answers in self._ask(self._render(batch, motions)):
                    self._save(answers)
        return pa.table({"cells": [len(cells)]})

    def _size(self) -> int:
        size = self._batch_size.cells(self._samples)
        return min(size, self._plan.largest_batch or size)

    def _batches(self, scenes: list[Scene]) -> Iterator[list[Scene]]:
        """A picture's noise levels stay in one batch where they fit, so that it is encoded once."""
        suspects = self._plan.suspects
        batch: list[Scene] = []
        count, size = 0, self._size()
        for cells in scenes:
            if suspects:
                for cell in (cell for cell in cells if cell.key in suspects):
                    if failure := self._guard.known_killer(cell):
                        self._save(_all([cell], failure))
                    else:
                        yield [[cell]]
                cells = [cell for cell in cells if cell.key not in suspects]
            if batch and count + len(cells) > size:
                yield batch
                batch, count, size = [], 0, self._size()
            if cells:
                batch.append(cells)
                count += len(cells)
        if batch:
            yield batch

    def _render(
        self, scenes: list[Scene], motions: dict[tuple[str, str | None], Motion]
    ) -> list[tuple[Cell, Request]]:
        batch: list[tuple[Cell, Request]] = []
        for cells in scenes:
            video, face_id = _drawn_as(self._job, cells[0]), cells[0].face_id
            try:
                motion = motions[video, face_id] if self._job.materials.pictures[video].animated else None
                requests = each_or_failure(partial(self._renderer.requests, motion=motion), cells)
            except Exception as error:
                self._save(_all(cells, self._guard.failure(error)))
                continue
            for cell, request in zip(cells, requests, strict=True):
                if isinstance(request, Request):
                    batch.append((cell, request))
                else:
                    self._save(_all([cell], self._guard.failure(request)))
        return batch

    def _ask(self, batch: list[tuple[Cell, Request]]) -> Iterator[list[Stored]]:
        while batch:
            size = self._size()
            yield from self._ask_or_halve(batch[:size])
            batch = batch[size:]

    def _ask_or_halve(self, batch: list[tuple[Cell, Request]]) -> Iterator[list[Stored]]:
        """Halving finds the cells at fault, and also a size that fits in memory."""
        requests = [request for _, request in batch]
        self._batch_size.begin(len(batch), self._samples)
        try:
            with self._guard.call([cell for cell, _ in batch], self._samples):
                answers = self._tuning.run(
                    lambda: list(self._model(requests)),
                    lambda error: len(batch) > 1 and _is_out_of_memory(error),
                )
            self._batch_size.succeeded()
            if len(answers) != len(batch) or not all(isinstance(answer, Answer) for answer in answers):
                raise TypeError("a model must return one avgrid.Answer for each request")
        except _MODELS_ERRORS as error:
            answers = [self._guard.failure(error)]
        # Outside the handler, so that the traceback no longer holds the failed batch's memory.
        if len(answers) == len(batch):
            yield [Stored.of(_key(cell), answer) for (cell, _), answer in zip(batch, answers, strict=True)]
            return
        half = (len(batch) + 1) // 2
        if _OUT_OF_MEMORY.search(answers[0].error or ""):
            self._batch_size.ran_out(half)
            self._job.control.note(f"memory ran out, so a batch is now {half} cells")
        yield from self._ask(batch[:half])
        yield from self._ask(batch[half:])


def _motions(job: Job, block: pa.Table, cells: Sequence[Cell]) -> dict[tuple[str, str | None], Motion]:
    if Motion._fields[0] not in block.column_names:
        return {}
    columns = (
        [value.as_buffer() if value.is_valid else None for value in block[name]] for name in Motion._fields
    )
    motions = (Motion(*parts) for parts in zip(*columns, strict=True))
    pairs = zip(cells, motions, strict=True)
    return {(_drawn_as(job, cell), cell.face_id): motion for cell, motion in pairs if any(motion)}
