"""A user's function as a sound effect."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from avgrid.errors import InputError
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.own_effect import OwnEffect
from avgrid.stimuli.sound.base import SoundEffect

_SLACK = 640  # samples, a frame of video: what a filter or a codec may add or drop at the end
_LOUDEST = 100  # times full scale. More is on the scale of 16-bit integers


class OwnSoundEffect(SoundEffect, OwnEffect):
    type: Literal["python"]
    speed_factor: float = Field(1, ge=0.25, le=4)
    """How much faster the words come after it, if it changes their speed."""

    @property
    def speed(self) -> float:
        return self.speed_factor

    def key_parts(self) -> dict[str, Any]:
        return {"own": self.sha256}

    def offered(self, seed: int) -> dict[str, Any]:
        rates = dict.fromkeys(("sample_rate", "sampling_rate", "sr"), RATE_HZ)
        return super().offered(seed) | rates | {"speed_factor": self.speed_factor}

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        return self._changed(sound, int(rng.integers(2**32)))

    def trial(self) -> np.ndarray:
        """Two seconds of a vowel whose pitch glides, with pauses."""
        time = np.arange(2 * RATE_HZ) / RATE_HZ
        phase = 2 * np.pi * (110 * time + 20 * time**2)
        vowel = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 41))
        return self._changed((0.2 * vowel * np.maximum(0, np.sin(6 * np.pi * time))).astype(np.float32), 0)

    def _changed(self, sound: np.ndarray, seed: int) -> np.ndarray:
        result, length = self.call(sound, seed), self.length(len(sound))
        try:
            changed = np.squeeze(np.asarray(result))
        except (TypeError, ValueError, RuntimeError):
            changed = np.asarray(None)
        if changed.dtype.kind != "f" or changed.ndim != 1 or not np.all(np.abs(changed) < _LOUDEST):
            raise InputError(f"{self.label} must return one channel of finite floats, with full scale at 1.")
        if abs(len(changed) - length) > _SLACK:
            raise InputError(
                f"{self.label} returned {len(changed):,} samples where {length:,} were due. Keep the rate at "
                "16 kHz, and cut off any tail. If it changes the speed, say by how much in `speed_factor`."
            )
        return np.pad(changed[:length], (0, max(0, length - len(changed))))
