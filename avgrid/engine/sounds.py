"""The sounds of clips and samples. They are asked for in a random order, and a decoder only goes forward."""

import tempfile
import threading
import weakref
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from typing import IO

import numpy as np

from avgrid import files
from avgrid.stimuli.media import audio
from avgrid.study.materials import Materials
from avgrid.tables.spans import Span

_KEPT_BYTES = 2 << 30  # 18 hours


class Sounds:
    """A file with several parts is decoded once, and its parts wait in a temporary file."""

    def __init__(self, materials: Materials) -> None:
        self._materials, self._lock = materials, threading.Lock()
        self._places: dict[tuple[files.Source, Span], tuple[int, int]] = {}  # offset and size, in bytes
        self._kept_bytes = 0

    @cached_property
    def _waiting(self) -> dict[files.Source, dict[Span, int]]:
        """Of the files that have not been opened, each part and its number of samples."""
        parts = defaultdict[files.Source, dict[Span, int]](dict)
        for item in self._materials.items.values():
            if item.samples and (item.start_s or item.end_s):
                parts[item.audio][Span(item.start_s, item.end_s)] = item.samples
        return parts

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def decode(
        self, source: files.Source, start_s: float | None = None, end_s: float | None = None
    ) -> np.ndarray:
        with self._lock:
            parts = self._waiting.pop(source, {})
            if len(parts) > 1 and self._kept_bytes + 2 * sum(parts.values()) <= _KEPT_BYTES:
                with suppress(OSError):  # a full disk only costs time
                    self._keep(source, sorted(parts, key=lambda span: span.start_s or 0))
            if place := self._places.get((source, Span(start_s, end_s))):
                self._file.seek(place[0])
                return np.frombuffer(self._file.read(place[1]), np.int16)
        return audio.decode(source.read(), source.path, start_s, end_s)

    def _keep(self, source: files.Source, spans: list[Span]) -> None:
        recording = audio.Recording(source.read(), source.path)
        for span in spans:
            data = recording.part(*span).pcm.tobytes()
            self._file.seek(self._kept_bytes)
            if self._file.write(data) == len(data):
                self._places[source, span] = self._kept_bytes, len(data)
                self._kept_bytes += len(data)
