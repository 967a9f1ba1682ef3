"""Lip-synced videos for services: rendered in waves to the run folder, so that no GPU waits for an API."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import wait
from dataclasses import dataclass, field

import pyarrow as pa

from avgrid import files
from avgrid.engine import manifest, parquet
from avgrid.engine.remote import actors
from avgrid.engine.remote.background import in_background
from avgrid.engine.remote.job import Job, Scene, as_table, in_shares, scenes_of
from avgrid.engine.remote.outbox import commit, failure
from avgrid.engine.render import Animator, Media, Motion, Renderer
from avgrid.engine.store import Store
from avgrid.errors import describe
from avgrid.models.base import VISUAL, Input
from avgrid.models.wire import Message
from avgrid.stimuli.video import frame_count
from avgrid.study import grid
from avgrid.study.grid import Cell

_FOLDER = "staged"
_WAVE_CELLS = 200_000  # bounds the driver's memory
_FIRST_WAVE = 32  # videos. Waves start small, so that a bad key shows before hours of rendering
_GROWTH = 8
_SHARE = 64  # videos
_BYTES_A_FRAME: dict[Input, int] = {"video": 4096, "frames": 96 * 96 * 3}
_MOTION = pa.schema([(name, pa.large_binary()) for name in Motion._fields])
_ERRORS = pa.schema([("name", pa.string()), ("error", pa.string())])


def _name(job: Job, cell: Cell) -> str | None:
    """Of the scene's video, if it is lip-synced. It follows from the content, so models can share it."""
    if not (cell.face_id and cell.clip_id and cell.video in job.materials.lipsync):
        return None
    picture = grid.picture_key(job.materials, job.stage, cell.face_id, cell.video)
    clip = job.materials.clips[cell.clip_id].audio.sha256
    return f"{files.digest([picture, clip, sorted(job.stage.inputs & VISUAL)])}.parquet"


def _bytes(job: Job, cell: Cell) -> int:
    """A generous estimate of the scene's staged file."""
    frames = frame_count(job.materials.clips[str(cell.clip_id)].samples)
    return _BYTES_A_FRAME["frames"] + frames * sum(_BYTES_A_FRAME.get(kind, 0) for kind in job.stage.inputs)


class Composer:
    """Makes the messages of a scene, on a CPU."""

    def __init__(self, job: Job) -> None:
        self._job, self._renderer = job, Renderer(job.stage, Media(job.materials))

    def messages(self, scene: Scene) -> list[Message]:
        motion = None
        if name := _name(self._job, scene[0]):
            table = parquet.open_file(files.join(self._job.run, _FOLDER, name)).read(use_threads=False)
            motion = Motion(*parquet.to_rows(table, Motion._fields)[0])
        requests = self._renderer.requests(scene, motion)
        return [Message.of(request, self._job.model.max_frames) for request in requests]


class Stager:
    """The actor that renders a wave. It returns the videos that it could not make."""

    def __init__(self, job: Job, device: str, threads: int) -> None:
        self._job, media = job, Media(job.materials)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        conditions = [name for name in job.stage.videos if name in job.materials.lipsync]
        try:
            self._animators = {name: Animator(job.stage, media, name, device) for name in conditions}
        except Exception as error:
            job.ledger.ask("stop", describe(error))
            raise
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(threads)
            torch.backends.cudnn.allow_tf32 = False  # `float32` in a key must mean the same on a GPU

    def __call__(self, share: pa.Table) -> pa.Table:
        errors = []
        for cell in manifest.cells(share):
            self._job.go_on()
            name = str(_name(self._job, cell))
            try:
                motion = self._animators[cell.video].animate(str(cell.face_id), str(cell.clip_id))
            except Exception as error:
                errors.append((name, describe(error)))
                continue
            data = parquet.to_bytes([parquet.from_rows([motion], _MOTION)])
            files.write(files.join(self._job.run, _FOLDER, name), data)
        return parquet.from_rows(errors, _ERRORS)


@dataclass
class _Wave:
    scenes: list[Scene] = field(default_factory=list)
    videos: dict[str, Cell] = field(default_factory=dict)  # with the first cell that shows each


class Staging:
    """A run's staged videos. Stages that keep pace share them, and none waits for a slower one."""

    def __init__(self, run: str, gpu_turn: threading.Lock) -> None:
        self._folder, self._gpu_turn = files.join(run, _FOLDER), gpu_turn
        self._lock = threading.Lock()
        self._present = set(files.listing(self._folder))  # a killed run's are used again
        self._holds = Counter[str]()
        self._stages: set[str] = set()
        # Kept for the stages that have yet to show them, oldest first: bytes, and those stages.
        self._spare: dict[str, tuple[int, set[str]]] = {}

    def waves(self, job: Job, scenes: Iterable[Scene]) -> Generator[list[Scene], None, None]:
        """Scenes whose videos are ready. The next wave is rendered while the caller is on this one."""
        plan = _plan(job, scenes)
        with self._lock:
            self._stages.add(job.stage.name)
        coming = in_background(self._prepare, job, plan)
        try:
            while wave := coming.result():
                coming = in_background(self._prepare, job, plan)
                try:
                    if wave.scenes:
                        yield wave.scenes
                finally:
                    self._release(job, wave)
        finally:
            wait([coming])  # the ledger has stopped by now, which ends any rendering
            if not coming.exception() and (unused := coming.result()):
                self._release(job, unused)
            with self._lock:
                self._stages.discard(job.stage.name)

    def clear(self) -> None:
        for name in files.listing(self._folder):
            files.remove(files.join(self._folder, name))

    def _prepare(self, job: Job, plan: Iterator[_Wave]) -> _Wave | None:
        if not (wave := next(plan, None)):
            return None
        with self._lock:
            self._holds.update(wave.videos.keys())
        if errors := self._render(job, wave):
            shown = [(cell, _name(job, cell)) for scene in wave.scenes for cell in scene]
            lost = [(cell, failure(errors[name])) for cell, name in shown if name in errors]
            job.ledger.ask("count", *commit(Store(job.run), lost))
            wave.scenes = scenes_of(cell for cell, name in shown if name not in errors)
        return wave

    def _render(self, job: Job, wave: _Wave) -> dict[str | None, str]:
        while self._missing(wave):
            job.go_on()
            if not self._gpu_turn.acquire(timeout=0.2):
                continue
            try:
                missing = self._missing(wave)  # another stage may just have made them
                size = max(1, min(_SHARE, len(missing) // 8))
                shares = [as_table(share) for share in in_shares(([cell] for cell in missing.values()), size)]
                rows = actors.on_gpus(Stager, job, shares) if shares else []
                errors = {row["name"]: row["error"] for row in rows}
                with self._lock:
                    self._present |= missing.keys() - errors.keys()
                return errors
            finally:
                self._gpu_turn.release()
        return {}

    def _missing(self, wave: _Wave) -> dict[str, Cell]:
        with self._lock:
            return {name: cell for name, cell in wave.videos.items() if name not in self._present}

    def _release(self, job: Job, wave: _Wave) -> None:
        with self._lock:
            self._holds -= Counter(wave.videos.keys())
            for name, cell in wave.videos.items():
                size, waiting = self._spare.get(name) or (_bytes(job, cell), set(self._stages))
                self._spare[name] = size, waiting - {job.stage.name}
            room = job.model.wave_mb * 1e6
            for name, (size, waiting) in reversed(list(self._spare.items())):
                if name in self._holds:
                    continue
                if waiting & self._stages and size <= room:
                    room -= size
                else:
                    del self._spare[name]
                    self._present.discard(name)
                    files.remove(files.join(self._folder, name))


def _plan(job: Job, scenes: Iterable[Scene]) -> Iterator[_Wave]:
    wave, cells, size = _Wave(), 0, 0
    # A batch job answers hours later, so nothing is gained by starting small.
    most_videos = _WAVE_CELLS if job.model.batched else _FIRST_WAVE
    for scene in scenes:
        name = _name(job, scene[0])
        more = _bytes(job, scene[0]) if name else 0
        full = len(wave.videos) >= most_videos or size + more > job.model.wave_mb * 1e6
        if cells >= _WAVE_CELLS or (name and wave.videos and full):
            yield wave
            wave, cells, size, most_videos = _Wave(), 0, 0, most_videos * _GROWTH
        wave.scenes.append(scene)
        cells, size = cells + len(scene), size + more
        if name:
            wave.videos.setdefault(name, scene[0])
    if wave.scenes:
        yield wave
