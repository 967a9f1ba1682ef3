"""Effects on a sound's level, band, speed and pitch, and lost packets. None of them delays it."""

import math
from typing import Annotated, Literal, Self

import numpy as np
import soxr
from pydantic import Field, model_validator

from avgrid.stimuli.condition import NOT_IN_PERCENT
from avgrid.stimuli.media import audio
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.sound import signals
from avgrid.stimuli.sound.base import SoundEffect


class Gain(SoundEffect):
    type: Literal["gain"]
    db: float = Field(ge=-60, le=60)
    """What would pass full scale is clipped, as in a recorder."""

    def is_idle(self) -> bool:
        return not self.db

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        return np.clip(sound * 10 ** (self.db / 20), -1, 1)


class Clipping(SoundEffect):
    type: Literal["clipping"]
    share: Annotated[float, Field(ge=0, le=0.9), NOT_IN_PERCENT]
    """Of the samples that are not zero, however loud the recording is."""

    def is_idle(self) -> bool:
        return not self.share

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        sound = sound - signals.offset(sound)
        heard = sound[audio.to_pcm(sound) != 0]  # an earlier filter leaves rounding errors in silence
        if not len(heard):
            return sound
        ceiling = np.quantile(np.abs(heard), 1 - self.share)
        return signals.as_loud(np.clip(sound, -ceiling, ceiling), sound)


class Band(SoundEffect):
    type: Literal["band"]
    low_hz: float | None = Field(None, ge=20, lt=RATE_HZ // 2)
    """What is lower is removed."""
    high_hz: float | None = Field(None, ge=100, le=RATE_HZ // 2)
    """What is higher is removed."""

    @model_validator(mode="after")
    def _is_a_band(self) -> Self:
        if self.low_hz is None and self.high_hz is None:
            raise ValueError("a band needs low_hz, high_hz or both. Add one.")
        if (self.low_hz or 0) >= (self.high_hz or math.inf):
            raise ValueError("low_hz is not below high_hz, which leaves no band. Correct them.")
        return self

    def is_idle(self) -> bool:
        return self.low_hz is None and self.high_hz == RATE_HZ / 2

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        return signals.band(sound, self.low_hz, None if self.high_hz == RATE_HZ / 2 else self.high_hz)


class PacketLoss(SoundEffect):
    type: Literal["packet_loss"]
    rate: Annotated[float, Field(ge=0, le=0.9), NOT_IN_PERCENT]
    """The share of each clip's packets that become silence."""
    burst: float = Field(1, ge=1, le=100)
    """How many packets one loss takes, on average."""
    packet_ms: float = Field(20, ge=2.5, le=200)

    def is_idle(self) -> bool:
        return not self.rate

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        size = round(self.packet_ms * RATE_HZ / 1000)
        count, rounding = math.ceil(len(sound) / size), rng.random()
        starts, turns = rng.random((count, 2)).T
        # Runs of packets are lost in a random order, so a higher rate loses all that a lower one does.
        run = np.maximum.accumulate(np.where(starts < 1 / self.burst, np.arange(count), 0))
        kept = np.ones(count, bool)
        kept[np.argsort(turns[run], kind="stable")[: int(self.rate * count + rounding)]] = False
        return np.where(kept.repeat(size)[: len(sound)], sound, signals.offset(sound))


class Speed(SoundEffect):
    type: Literal["speed"]
    factor: float = Field(ge=0.5, le=2)
    """Above 1 is faster."""
    keep_pitch: bool = True
    """Otherwise the pitch follows the speed, as on a tape."""

    @property
    def speed(self) -> float:
        return self.factor

    def is_idle(self) -> bool:
        return self.factor == 1

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        if self.keep_pitch:
            return signals.stretched(sound, self.length(len(sound)))
        return signals.fitted(soxr.resample(sound, self.factor, 1), self.length(len(sound)))


class Pitch(SoundEffect):
    type: Literal["pitch"]
    semitones: float = Field(ge=-12, le=12)
    """The formants move with the pitch."""

    def is_idle(self) -> bool:
        return not self.semitones

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        ratio = 2 ** (self.semitones / 12)
        longer = signals.stretched(sound, round(len(sound) * ratio))
        return signals.fitted(soxr.resample(longer, ratio, 1), len(sound))
