"""The level that a study writes as `{file, snr_db}`."""

from collections.abc import Collection
from typing import Any

import numpy as np
from pydantic import Field

from avgrid import files
from avgrid.errors import InputError
from avgrid.settings import File
from avgrid.stimuli.items import Item
from avgrid.stimuli.media import audio
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.sound.base import Sound


class Noise(Sound):
    """The start of one file, as Whisper-Flamingo's evaluation adds it."""

    file: File
    snr_db: float = Field(ge=-60, le=100)
    """Speech over noise, in decibels, each measured over the whole clip."""

    keyed_by_hand = ("file", "snr_db")
    _hidden_from: int | None = None  # see `audio.Recording.hidden_from`

    def check(self, items: Collection[Item], longest_s: float) -> None:
        if files.is_folder(self.file):
            raise InputError(f"{self.file} is a folder. Write `folder` in place of `file`.")
        data = files.read(self.file)
        recording = audio.Recording(data, self.file)
        pcm = recording.part(longest_s=longest_s).pcm
        audio.check_audible(pcm, self.file)
        shortest = min((item.samples for item in items if item.samples), default=len(pcm))
        if audio.is_silent(pcm[:shortest]):
            raise InputError(
                f"{self.file} is silent for its first {shortest / audio.RATE_HZ:.1f} s, "
                "which is all that the shortest clip gets. Trim its start."
            )
        self.sources[self.file] = files.Source.of(self.file, data)
        self._hidden_from = recording.hidden_from

    def key_parts(self, item: Item) -> dict[str, Any]:
        parts: dict[str, Any] = {"noise": {"file": self.sources[self.file].sha256, "snr_db": self.snr_db}}
        if (hidden_from := self._hidden_from) is not None and item.samples > hidden_from:
            parts["taken apart"] = True
        return parts

    def apply(self, pcm: np.ndarray, media: Media) -> np.ndarray:
        return mix(pcm, media.pcm(self.sources[self.file]), self.snr_db)


def mix(speech: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Add the start of `noise`, looped if it is short, as Whisper-Flamingo's evaluation does. All int16."""
    excerpt = np.resize(noise, len(speech))
    if audio.is_silent(speech) or audio.is_silent(excerpt):
        raise ValueError("silence has no signal-to-noise ratio")
    signal, added = speech.astype(np.float32), excerpt.astype(np.float32)
    # Decibels measure power, and the gain applies to amplitude: hence 20, not 10.
    gain = np.sqrt(np.mean(signal**2) / np.mean(added**2)) / np.float32(10 ** (snr_db / 20))
    mixed = signal + gain * added
    high, low = mixed.max(), mixed.min()
    if high > 32767 or low < -32768:
        # Scaling the whole mix keeps the ratio; clipping would not.
        mixed *= 32767 / high if high >= -low else -32768 / low
    return np.clip(mixed, -32768, 32767).astype(np.int16)
