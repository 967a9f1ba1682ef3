"""Decoded files, kept while a worker is likely to need them again."""

import hashlib
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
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
_KEPT_BYTES = 2 << 30  # in one temporary file: 18 hours


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False  # whoever changed it would change what the next cell gets
    return array


class Spool:
    """Sounds that wait in a temporary file, as far as there is room. A full disk only costs time."""

    def __init__(self) -> None:
        self._places: dict[Hashable, tuple[int, int]] = {}  # offset and size, in bytes
        self._bytes = 0

    def has_room(self, samples: int) -> bool:
        return self._bytes + 2 * samples <= _KEPT_BYTES

    def put(self, name: Hashable, pcm: np.ndarray) -> None:
        if not self.has_room(len(pcm)):
            return
        with suppress(OSError):
            self._file.seek(self._bytes)
            if self._file.write(pcm.tobytes()) == pcm.nbytes:
                self._places[name] = self._bytes, pcm.nbytes
                self._bytes += pcm.nbytes

    def get(self, name: Hashable) -> np.ndarray | None:
        if not (place := self._places.get(name)):
            return None
        self._file.seek(place[0])
        return np.frombuffer(self._file.read(place[1]), np.int16)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class Media:
    def __init__(self, faces: Mapping[str, Face], items: Mapping[str, Item], sound_count: int) -> None:
        self.faces, self.items = faces, items
        self.pcm = lru_cache(maxsize=sound_count + 2)(self._decode)
        self.photograph = lru_cache(maxsize=CACHED_PHOTOGRAPHS)(self._photograph)
        self.once_a_face = lru_cache(maxsize=CACHED_PHOTOGRAPHS)(self._make)
        self._read_ahead: set[str] = set()
        self._lock = threading.Lock()
        self._parts = Spool()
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
            if len(parts) > 1 and self._parts.has_room(sum(parts.values())):
                recording = audio.Recording(source.read(), source.path)
                for span in sorted(parts, key=lambda span: span.start_s or 0):
                    self._parts.put((source, span), recording.part(*span).pcm)
            if (pcm := self._parts.get((source, Span(start_s, end_s)))) is not None:
                return pcm
        return read_only(audio.decode(source.read(), source.path, start_s, end_s))

    @cached_property
    def _unopened(self) -> dict[files.Source, dict[Span, int]]:
        """Of the recordings that have not been opened, each part and its number of samples."""
        parts = defaultdict[files.Source, dict[Span, int]](dict)
        for item in self.items.values():
            if item.samples and (item.start_s or item.end_s):
                parts[item.audio][Span(item.start_s, item.end_s)] = item.samples
        return parts
