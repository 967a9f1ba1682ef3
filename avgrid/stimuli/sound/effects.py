"""Effects on a sound's level, band, speed and pitch."""

from typing import Literal

import numpy as np
import soxr
from pydantic import Field

from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.sound.base import SoundEffect


class Gain(SoundEffect):
    type: Literal["gain"]
    db: float = Field(ge=-60, le=60)

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        return np.clip(sound * 10 ** (self.db / 20), -1, 1)


class Speed(SoundEffect):
    type: Literal["speed"]
    factor: float = Field(ge=0.5, le=2)

    @property
    def speed(self) -> float:
        return self.factor

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        return np.resize(soxr.resample(sound, self.factor, 1), self.length(len(sound)))
