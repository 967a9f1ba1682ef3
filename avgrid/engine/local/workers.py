"""The two kinds of worker. Each takes one block of the manifest at a time.

Ray runs a whole block again after an actor dies, and loses a whole block if a call raises. So workers
look in the store before they work, commit answers themselves, and turn errors into failed cells.
"""

import os
import re
import sys
import time
import traceback
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from statistics import fmean

import pyarrow as pa

from avgrid import files
from avgrid.engine.local import warm_process, watchdog
from avgrid.engine.local.batching import BatchSize, GpuMemory
from avgrid.engine.local.tally import DEATHS_ALONE, HUNG, Failure, Tally
from avgrid.engine.local.watchdog import Limits, Pace, Watchdog, Work
from avgrid.engine.render import Animator, Media, Motion, Renderer
from avgrid.errors import InputError, describe
from avgrid.models import loading, redaction, secrets
from avgrid.models.base import MOVING, Answer, Answerer, Request, grouped
from avgrid.nets import tuning
from avgrid.nets.tuning import Tunable, Tuning, TuningNote
from avgrid.runs import manifest, parquet, store
from avgrid.runs.store import Store, Stored
from avgrid.runs.writer import Commits
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.video import frame_count
from avgrid.study.cells.grid import SCENE, Cell
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage

_ANIMATED = pa.schema([*manifest.SCHEMA, *((name, pa.large_binary()) for name in Motion._fields)])
_KILLER = "this cell killed its worker each time"
_MODELS_ERRORS = (Exception, SystemExit, CancelledError)  # all that a plug-in or its library may raise
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|ALLOC_FAILED", re.IGNORECASE)
_BROKEN_DEVICE = re.compile(
    r"CUDA error: (device-side assert|an illegal|unspecified launch|misaligned|uncorrect|operation .* captur)"
)
# Of Wav2Lip's frames. A GPU needs work while the host fetches some. A CPU gains little from other faces,
# so it takes each alone, and gives the same pixels in whatever company.
_BATCHES_A_TAKE = {"cuda": 16, "cpu": 0}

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
    _: KW_ONLY
    cells: int = 0  # that have no answer yet
    gpus: float = 0  # this worker's share
    on_a_cluster: bool = False  # and not on avgrid's private Ray
    after_a_crash: bool = False  # of the worker that this one replaces
    warm_address: str | None = None  # of a process that can hold the model
    warm_pid: int | None = None
    patience_s: float = field(default_factory=watchdog.patience_s)


class _Worker:
    pool: str

    def __init__(self, job: Job) -> None:
        self._job, self._store, self._media = job, Store(job.run, job.stage.identity), Media(job.materials)
        self._secrets = secrets.of_plug_in(job.stage.model)
        # Ray leaves an actor one thread, which would idle the other cores of a laptop.
        self._threads = job.threads or os.cpu_count() or 1
        os.environ["OMP_NUM_THREADS"] = str(self._threads)
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # the other pool may want the cores
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        # Read before torch is imported, which would set the variable to a temporary folder.
        kernels = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.path.join(files.cache_folder(), "kernels")
        self._pace, self._warm_pid = Pace(), job.warm_pid if self.pool == "model" else None
        with self._guarded(), self._watching(Limits.of_loading(job.patience_s), ()):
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
        job, names = self._job, tuning.allowed(self._job.device)

        def note(text: str) -> None:
            job.tally.note(TuningNote(f"{self.pool}: {text}"))

        if names and job.after_a_crash:  # so that no cell is blamed for what a tuned kernel did
            note("all tuning is off in a worker that replaces one that crashed")
            return Tuning()
        found = Tuning(names, note, kernels)
        try:
            for network in networks:
                network.check_tuning(found, self._frames_left() / len(networks))
        except Exception as error:  # outside any one check, so an earlier one may have broken the device
            if not (names and job.restart):
                raise
            note(f"the checks could not go on ({describe(error)})")
            job.tally.hold(job.worker, [])  # returns once the note has arrived
            job.restart()
        if found.on:
            note(f"checked against the plain path, and on: {', '.join(found.on)}")
        return found

    def _frames_left(self) -> float:
        """Of moving pictures, roughly, for this worker. Stills cost next to nothing."""
        stage, materials = self._job.stage, self._job.materials
        moving = [name for name in stage.videos if name in materials.lipsync]
        moving += [
            name for name in stage.videos if name in materials.views and not materials.views[name].still
        ]
        cells_a_picture = max(1, len(stage.videos)) * len(materials.noises) * stage.repeats
        videos = self._job.tally.cells_for_each_worker() * len(moving) / cells_a_picture
        return videos * fmean(self._frames(item.samples) for item in materials.items.values())

    def _frames(self, samples: int) -> int:
        return frame_count(samples) if self._job.stage.inputs & MOVING else 1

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
                if (key := cell.key) and not ((found := stored.get(key)) and found.settled):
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
                    killer=error.startswith((_KILLER, HUNG)),
                )
                for answer in answers
                if answer.status == "failed"
            ]
            self._job.tally.add(len(answers) - len(failures), failures)

        pictures = grouped(unanswered.values(), SCENE)
        if not self._briefing.watched:  # after a death, a photograph is read only once its cells are held
            self._media.read_ahead({face for cells in pictures if (face := cells[0].face_id)}, self._threads)
        self._pace = self._pace.slowest(self._briefing.pace)
        with Commits(self._store, partition, count) as self._commits, self._guarded():
            yield pictures

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Only a worker that another would replace is watched."""
        with ExitStack() as stack:
            dog = Watchdog(self._job.patience_s, self._warm_pid) if self._job.restart else None
            self._watchdog = dog and stack.enter_context(dog)
            yield

    @contextmanager
    def _watching(self, limits: Limits, cells: Sequence[Cell]) -> Iterator[None]:
        if not self._watchdog:
            yield
            return
        if not cells or self._briefing.watched:
            self._job.tally.allow(self._job.worker, limits.total_s)
        with self._watchdog.watching(limits, partial(self._give_up, cells)):
            yield

    def _give_up(self, cells: Sequence[Cell], cause: str) -> None:
        assert self._watchdog and self._job.restart
        try:
            if cells:
                self._commits.flush()
            self._job.tally.hung(self._job.worker, [_key(cell) for cell in cells], cause)
        finally:
            self._watchdog.end_helpers()
            self._job.restart()

    @contextmanager
    def _timed(self, cells: Sequence[Cell], samples: int) -> Iterator[None]:
        """Encloses one call of a network."""
        job, work, start = self._job, Work(len(cells), samples / RATE_HZ), time.monotonic()
        last_chance = cells[0].key in self._briefing.suspects
        with self._watching(Limits.of_call(job.patience_s, work, self._pace, job.device, last_chance), cells):
            yield
        took_s = time.monotonic() - start
        if (pace := self._pace.slowest(Pace(took_s, took_s / work.size))) != self._pace:
            self._pace = pace
            job.tally.timed(job.worker, pace)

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
        return Answer(status="failed", error=cause if cause.startswith(HUNG) else f"{_KILLER} ({cause})")

    def _failure(self, error: BaseException) -> Answer:
        text = redaction.struck(describe(error), self._secrets)
        if self._job.restart and _BROKEN_DEVICE.search(text):
            # Every later call in this process would fail too.
            self._commits.flush()
            self._job.tally.hold(self._job.worker, [_key(cell) for cell in self._holding], text)
            self._job.restart()
        return Answer(status="failed", error=text)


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


def _is_out_of_memory(error: BaseException) -> bool:
    return bool(_OUT_OF_MEMORY.search(describe(error)))


class LipSyncWorker(_Worker):
    """Adds each lip-synced video to the first of the cells that show it."""

    pool = "lip-sync"

    def _load(self) -> Sequence[Tunable]:
        job = self._job
        conditions = [name for name in job.stage.videos if name in job.materials.lipsync]
        self._animators = {name: Animator(job.stage, self._media, name, job.device) for name in conditions}
        memory, self._sizes = GpuMemory.of(job.gpus), {}
        for name, animator in self._animators.items():
            if memory:
                animator.lipsync.fit(memory.free())
            self._sizes[name] = BatchSize(animator.lipsync.frames_at_once, memory)
        return list(self._animators.values())

    def __call__(self, block: pa.Table) -> pa.Table:
        rows = []
        with self._working_on(manifest.cells(block)) as pictures:
            for batch in self._batches(pictures):
                if self._job.tally.stopping():
                    break
                for cells, motion in zip(batch, self._animate(batch), strict=True):
                    if isinstance(motion, Answer):
                        self._commits.add(_all(cells, motion))
                    else:
                        rows += [(*cell, *(motion if cell is cells[0] else Motion())) for cell in cells]
        return parquet.from_rows(rows, _ANIMATED)

    def _batches(self, pictures: list[Picture]) -> Iterator[list[Picture]]:
        """Faces that speak one clip under one condition. A face that is under suspicion goes alone."""
        for alike in grouped(pictures, lambda cells: (cells[0].video, cells[0].clip_id)):
            first, suspects = alike[0][0], self._briefing.suspects
            if not (first.face_id and first.clip_id and first.video in self._animators):
                yield alike
                continue
            yield from ([cells] for cells in alike if cells[0].key in suspects)
            others = [cells for cells in alike if cells[0].key not in suspects]
            frames = self._sizes[first.video].cells() * _BATCHES_A_TAKE[self._job.device]
            size = max(1, frames // self._frames(self._job.materials.clips[first.clip_id].samples))
            size = min(size, self._briefing.largest_batch or size)
            yield from (others[start : start + size] for start in range(0, len(others), size))

    def _animate(self, pictures: list[Picture]) -> Sequence[Motion | Answer]:
        """Halving finds the faces at fault, and also a number of frames that fits in memory."""
        first = pictures[0][0]
        if not (first.face_id and first.clip_id and first.video in self._animators):
            return [Motion()] * len(pictures)
        if verdict := self._verdict(first):
            return [verdict]
        self._take([cells[0] for cells in pictures])
        animator, size = self._animators[first.video], self._sizes[first.video]
        faces, clip = [cells[0].face_id or "" for cells in pictures], first.clip_id
        animator.lipsync.frames_at_once = frames = size.cells()
        try:
            with self._timed(self._holding, self._job.materials.clips[clip].samples):
                motions = self._tuning.run(
                    lambda: animator.animate(faces, clip),
                    lambda error: frames > 1 and _is_out_of_memory(error),
                )
            size.succeeded()
            return motions
        except Exception as error:
            failure, out_of_memory = self._failure(error), _is_out_of_memory(error)
        # Outside the handler, so that the traceback no longer holds the failed batch's memory.
        if out_of_memory and frames > 1:
            animator.forget_faces()
            size.ran_out(frames // 2)
            self._job.tally.note(f"memory ran out, so a batch of lip-sync is now {frames // 2} frame(s)")
            return self._animate(pictures)
        if not (half := len(pictures) // 2):
            return [failure]
        return [*self._animate(pictures[:half]), *self._animate(pictures[half:])]


class ModelWorker(_Worker):
    pool = "model"

    def _load(self) -> Sequence[Tunable]:
        job, model = self._job, self._job.stage.model
        self._renderer = Renderer(job.stage, self._media)
        warm = None
        if job.warm_address and job.restart and job.device == "cpu":
            warm = warm_process.load(job.warm_address, job.stage.key, model, self._threads, job.restart)
        self._warm_pid = self._warm_pid if warm else None
        self._model: Answerer = warm or loading.load(model, job.device)
        fixed = model.batch_size or model.default_batch_size(job.device)
        self._batch_size = BatchSize(fixed, GpuMemory.of(job.gpus))
        return [self._model] if isinstance(self._model, Tunable) else []

    def __call__(self, block: pa.Table) -> pa.Table:
        cells, items = manifest.cells(block), self._job.materials.items
        motions = _motions(block, cells)
        names = {cell.clip_id or cell.sample_id for cell in cells}
        self._samples = max(
            (items[name].samples for name in names if name), default=0
        )  # of the longest sound
        with self._working_on(cells) as pictures:
            for batch in self._batches(pictures):
                if self._job.tally.stopping():
                    break
                self._take([cell for picture in batch for cell in picture])
                for answers in self._ask(self._render(batch, motions)):
                    self._commits.add(answers)
        return pa.table({"cells": [len(cells)]})

    def _size(self) -> int:
        size = self._batch_size.cells(self._samples)
        return min(size, self._briefing.largest_batch or size)

    def _batches(self, pictures: list[Picture]) -> Iterator[list[Picture]]:
        """A picture's noise levels stay in one batch where they fit, so that it is encoded once."""
        suspects = self._briefing.suspects
        batch: list[Picture] = []
        count, size = 0, self._size()
        for cells in pictures:
            if suspects:
                for cell in (cell for cell in cells if cell.key in suspects):
                    if verdict := self._verdict(cell):
                        self._commits.add(_all([cell], verdict))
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
        requests = [request for _, request in batch]
        self._batch_size.begin(len(batch), self._samples)
        try:
            with self._timed([cell for cell, _ in batch], self._samples):
                answers = self._tuning.run(
                    lambda: list(self._model(requests)),
                    lambda error: len(batch) > 1 and _is_out_of_memory(error),
                )
            self._batch_size.succeeded()
            if len(answers) != len(batch) or not all(isinstance(answer, Answer) for answer in answers):
                raise TypeError("a model must return one avgrid.Answer for each request")
        except _MODELS_ERRORS as error:
            answers = [self._failure(error)]
        # Outside the handler, so that the traceback no longer holds the failed batch's memory.
        if len(answers) == len(batch):
            yield [Stored.of(_key(cell), answer) for (cell, _), answer in zip(batch, answers, strict=True)]
            return
        half = (len(batch) + 1) // 2
        if _OUT_OF_MEMORY.search(answers[0].error or ""):
            self._batch_size.ran_out(half)
            self._job.tally.note(f"memory ran out, so a batch is now {half} cells")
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
