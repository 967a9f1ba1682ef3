"""Decoded files, kept while a worker is likely to need them again."""

import hashlib
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import IO

import numpy as np

from avgrid import files
from avgrid.stimuli.items import Face, Item
from avgrid.stimuli.media import audio, images
from avgrid.tables.spans import Span

CACHED_PHOTOGRAPHS = 4096  # 1 GB. Every clip meets every face, and a large JPEG takes 50 ms to read
_KEPT_BYTES = 2 << 30  # of the parts of long recordings: 18 hours


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False  # whoever changed it would change what the next cell gets
    return array


class Media:
    def __init__(self, faces: Mapping[str, Face], items: Mapping[str, Item], sound_count: int) -> None:
        self.faces, self.items = faces, items
        self.pcm = lru_cache(maxsize=sound_count + 2)(self._decode)
        self.photograph = lru_cache(maxsize=CACHED_PHOTOGRAPHS)(self._photograph)
        self.once_a_face = lru_cache(maxsize=CACHED_PHOTOGRAPHS)(self._make)
        self._read_ahead: set[str] = set()
        self._lock = threading.Lock()
        self._places: dict[tuple[files.Source, Span], tuple[int, int]] = {}  # offset and size, in bytes
        self._kept_bytes = 0
        self._origins: dict[int, str] = {}  # by the id of an array that `speech` gave, while it lives

    def speech(self, item: Item) -> np.ndarray:
        pcm = self.pcm(item.audio, item.start_s, item.end_s)
        if id(pcm) not in self._origins:
            self._origins[id(pcm)] = files.digest([item.audio.sha256, item.start_s or 0, item.end_s or 0])
            weakref.finalize(pcm, self._origins.pop, id(pcm), None)
        return pcm

    def origin(self, pcm: np.ndarray) -> str:
        """A hash of the file and span of some speech. Its samples' last bits can vary with the decoder."""
        return self._origins.get(id(pcm)) or hashlib.sha256(pcm.tobytes()).hexdigest()

    def read_ahead(self, face_ids: Collection[str], threads: int) -> None:
        """Decode photographs on several cores, so that a GPU does not wait for one after the other."""
        if new := [face_id for face_id in face_ids if face_id not in self._read_ahead]:
            self._read_ahead.update(new)
            with ThreadPoolExecutor(threads) as pool:
                for face_id in new:  # an error is raised again when the cell is rendered
                    pool.submit(self.photograph, face_id)

    def _photograph(self, face_id: str) -> np.ndarray:
        return read_only(images.read_scaled(self.faces[face_id].image))

    def _make(self, make: Callable[[str, "Media"], np.ndarray], face_id: str) -> np.ndarray:
        return read_only(make(face_id, self))

    def _decode(
        self, source: files.Source, start_s: float | None = None, end_s: float | None = None
    ) -> np.ndarray:
        """Items come in a random order, and a decoder only goes forward.

        So a recording with several parts is decoded once, and its parts wait in a temporary file.
        """
        with self._lock:
            parts = self._unopened.pop(source, {})
            if len(parts) > 1 and self._kept_bytes + 2 * sum(parts.values()) <= _KEPT_BYTES:
                with suppress(OSError):  # a full disk only costs time
                    self._keep(source, sorted(parts, key=lambda span: span.start_s or 0))
            if place := self._places.get((source, Span(start_s, end_s))):
                self._parts_file.seek(place[0])
                return np.frombuffer(self._parts_file.read(place[1]), np.int16)
        return read_only(audio.decode(source.read(), source.path, start_s, end_s))

    def _keep(self, source: files.Source, spans: list[Span]) -> None:
        recording = audio.Recording(source.read(), source.path)
        for span in spans:
            data = recording.part(*span).pcm.tobytes()
            self._parts_file.seek(self._kept_bytes)
            if self._parts_file.write(data) == len(data):
                self._places[source, span] = self._kept_bytes, len(data)
                self._kept_bytes += len(data)

    @cached_property
    def _unopened(self) -> dict[files.Source, dict[Span, int]]:
        """Of the recordings that have not been opened, each part and its number of samples."""
        parts = defaultdict[files.Source, dict[Span, int]](dict)
        for item in self.items.values():
            if item.samples and (item.start_s or item.end_s):
                parts[item.audio][Span(item.start_s, item.end_s)] = item.samples
        return parts

    @cached_property
    def _parts_file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file
