"""Lip-synced videos for services: rendered in waves to the run folder, so that no GPU waits for an API.

A wave is as many videos as fit in the model's `wave_mb`. One is made while the last is being sent.
"""

import re
import threading
import uuid
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import wait
from dataclasses import astuple, dataclass, field

import pyarrow as pa

from avgrid import files, signals
from avgrid.engine.job import Job
from avgrid.engine.local.guard import Process
from avgrid.engine.pools import LocalWork, RunningStage
from avgrid.engine.render import Renderer
from avgrid.engine.service.order import in_blocks
from avgrid.models.base import Input, grouped
from avgrid.models.placement import Placement
from avgrid.models.services.client import Message
from avgrid.runs import manifest, parquet
from avgrid.runs.manifest import BlockPlace
from avgrid.stimuli.media.video import frame_count
from avgrid.stimuli.picture.base import Motion
from avgrid.study.cells.base import Cell, Scene

_FOLDER = "staged"
_RECORD = re.compile(r"[0-9a-f]{32}\.txt")
_OWN = re.compile(r"(wave-)?[0-9a-f]{32}\.parquet")
_WAVE_CELLS = 200_000  # bounds the driver's memory
_FIRST_WAVE = 32  # videos. Waves start small, so that a bad key shows before hours of rendering
_GROWTH = 8
_BLOCK_CELLS = 128
_LEAST_BLOCKS = 16  # so that a small wave is still shared among GPUs
_BYTES_A_FRAME: dict[Input, int] = {"video": 4096, "frames": 96 * 96 * 3}


def _name(job: Job, cell: Cell) -> str | None:
    """Of the scene's video, if it is lip-synced. It follows from the content, so models can share it."""
    if not (cell.face_id and (animation := job.lipsynced.get(cell.video))):
        return None
    picture, face = job.materials.pictures[animation.videos[0]], job.materials.faces[cell.face_id]
    drawn = [picture.network_key(), face.image.sha256, astuple(face.geometry), sorted(animation.forms)]
    return f"{files.digest([drawn, job.materials.items[cell.item_id].content])}.parquet"


def _bytes(job: Job, cell: Cell) -> int:
    """A generous estimate of the scene's staged file."""
    frames = frame_count(job.materials.items[cell.item_id].samples)
    forms = job.lipsynced[cell.video].forms
    return _BYTES_A_FRAME["frames"] + frames * sum(_BYTES_A_FRAME.get(form, 0) for form in forms)


class MessageMaker:
    """Makes the messages of a scene, on a CPU."""

    def __init__(self, job: Job) -> None:
        self._job, self._renderer = job, Renderer(job.stage, job.materials, job.materials.new_cache())

    def messages(self, scene: Scene) -> list[Message]:
        motion = None
        if name := _name(self._job, scene[0]):
            table = parquet.open_file(files.join(self._job.run, _FOLDER, name)).read(use_threads=False)
            motion = Motion(*parquet.to_rows(table, Motion._fields)[0])
        requests = self._renderer.requests(scene, motion)
        return [Message.of(request, self._job.service.most_frames()) for request in requests]


class VideoWriter:
    """Stands behind the lip-sync pool where a local model would, and writes the videos to the run folder."""

    def __init__(self, job: Job, process: Process) -> None:
        self._job = job

    def __call__(self, block: pa.Table) -> pa.Table:
        for row, cell in enumerate(manifest.cells(block)):
            motion = block.slice(row, 1).select(Motion._fields)
            if any(not column.null_count for column in motion.columns):
                path = files.join(self._job.run, _FOLDER, str(_name(self._job, cell)))
                files.write(path, parquet.to_bytes([motion]))
        return pa.table({"cells": [len(block)]})


@dataclass
class _Wave:
    scenes: list[Scene] = field(default_factory=list)
    videos: dict[str, Cell] = field(default_factory=dict)  # with the first cell that shows each


class _OwnFiles:
    """The names of the staged files, written before they are. Anything else in that folder is the user's."""

    def __init__(self, run: str) -> None:
        self._staged, self._folder = files.join(run, _FOLDER), files.join(run, "services", _FOLDER)
        self._lists = [
            files.join(self._folder, n) for n in files.listing(self._folder) if _RECORD.fullmatch(n)
        ]
        lines = (line for path in self._lists for line in files.read(path).decode(errors="replace").split())
        self._names = set(filter(_OWN.fullmatch, lines))

    def add(self, names: list[str]) -> None:
        self._lists.append(path := files.join(self._folder, f"{uuid.uuid4().hex}.txt"))
        files.write(path, "\n".join(names).encode())
        self._names.update(names)

    def present(self) -> set[str]:
        return self._names.intersection(files.listing(self._staged)) if self._names else set()

    def clear(self) -> None:
        for path in [*(files.join(self._staged, name) for name in self.present()), *self._lists]:
            files.remove(path)


class VideoCache:
    """A run's staged videos. Stages that keep pace share them, and none waits for a slower one."""

    def __init__(self, run: str, gpu_turn: threading.Lock) -> None:
        self._folder, self._gpu_turn = files.join(run, _FOLDER), gpu_turn
        self._lock = threading.Lock()
        self._own = _OwnFiles(run)
        self._present = self._own.present()  # a killed run's are used again
        self._holds = Counter[str]()
        self._stages: set[str] = set()
        # Kept for the stages that have yet to show them, oldest first: bytes, and those stages.
        self._spare: dict[str, tuple[int, set[str]]] = {}

    def waves(self, running: RunningStage, scenes: Iterable[Scene]) -> Generator[list[Scene], None, None]:
        """Scenes whose videos are ready. The next wave is rendered while the caller is on this one."""
        job = running.job
        plan = _plan(job, scenes)
        with self._lock:
            self._stages.add(job.stage.name)
        coming = signals.in_background(self._prepare, running, plan)
        try:
            while wave := coming.result():
                coming = signals.in_background(self._prepare, running, plan)
                try:
                    if wave.scenes:
                        yield wave.scenes
                finally:
                    self._release(job, wave)
        finally:
            wait([coming])  # the stage has stopped by now, which ends any rendering
            if not coming.exception() and (unused := coming.result()):
                self._release(job, unused)
            with self._lock:
                self._stages.discard(job.stage.name)

    def clear(self) -> None:
        self._own.clear()

    def _prepare(self, running: RunningStage, plan: Iterator[_Wave]) -> _Wave | None:
        job = running.job
        if not (wave := next(plan, None)):
            return None
        with self._lock:
            self._holds.update(wave.videos.keys())
        while self._missing(job, wave):
            job.raise_if_stopped()
            if self._gpu_turn.acquire(timeout=0.2):
                try:
                    self._render(running, self._missing(job, wave))  # another stage may have made some
                finally:
                    self._gpu_turn.release()
                break
        failed = {scene[0] for scene in self._missing(job, wave)}  # and stored as such
        wave.scenes = [scene for scene in wave.scenes if scene[0] not in failed]
        return wave

    def _render(self, running: RunningStage, scenes: list[Scene]) -> None:
        job = running.job
        if not scenes:
            return
        by_video = grouped(scenes, lambda scene: _name(job, scene[0]))
        scenes = [[cell for scene in some for cell in scene] for some in by_video]
        cells = sum(map(len, scenes))
        size = max(1, min(_BLOCK_CELLS, cells // _LEAST_BLOCKS))
        clips = grouped(scenes, lambda scene: scene[0].partition)
        blocks = [block for some in clips for block in in_blocks(some, size)]
        name = f"wave-{uuid.uuid4().hex}.parquet"
        path = files.join(self._folder, name)
        with self._lock:
            self._own.add([name, *(str(_name(job, scene[0])) for scene in scenes)])
        files.write(path, parquet.to_bytes(blocks))
        try:
            places = [BlockPlace(path, number) for number in range(len(blocks))]
            running.run_local(LocalWork(places, cells, VideoWriter, Placement(gpus=0)))
        finally:
            files.remove(path)
        with self._lock:
            self._present = self._own.present()

    def _missing(self, job: Job, wave: _Wave) -> list[Scene]:
        with self._lock:
            absent = wave.videos.keys() - self._present
        return [scene for scene in wave.scenes if _name(job, scene[0]) in absent] if absent else []

    def _release(self, job: Job, wave: _Wave) -> None:
        with self._lock:
            self._holds -= Counter(wave.videos.keys())
            for name, cell in wave.videos.items():
                size, waiting = self._spare.get(name) or (_bytes(job, cell), set(self._stages))
                self._spare[name] = size, waiting - {job.stage.name}
            room = job.service.wave_mb * 1e6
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
    most_videos = _WAVE_CELLS if job.service.batched else _FIRST_WAVE
    for scene in scenes:
        name = _name(job, scene[0])
        more = _bytes(job, scene[0]) if name and name not in wave.videos else 0
        full = len(wave.videos) >= most_videos or size + more > job.service.wave_mb * 1e6
        if cells >= _WAVE_CELLS or (more and wave.videos and full):
            yield wave
            wave, cells, size, most_videos = _Wave(), 0, 0, most_videos * _GROWTH
        wave.scenes.append(scene)
        cells, size = cells + len(scene), size + more
        if name:
            wave.videos.setdefault(name, scene[0])
    if wave.scenes:
        yield wave
