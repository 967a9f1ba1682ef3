"""Noise and reverberation, which are made up or come from users' recordings."""

import math
from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from avgrid import files, hub
from avgrid.errors import InputError, Problems
from avgrid.settings import File
from avgrid.stimuli.items import Item
from avgrid.stimuli.media import audio
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.cache import Media, read_only
from avgrid.stimuli.sound import signals
from avgrid.stimuli.sound.base import SoundEffect

_SUFFIXES = (".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".opus", ".webm", ".sph", ".aiff", ".aif")
_LOWEST_PINK_HZ = 20  # without a limit, more of a longer clip's noise would be too low to hear
_PAUSE = 0.01  # of a recording's mean power. An excerpt with less is no sample of that noise
_TRIES = 20
_DIRECT = RATE_HZ // 400  # 2.5 ms, within which sound counts as direct
_ONSET = 0.1  # of a response's peak, as in ISO 3382
_LONGEST_RESPONSE_S = 30


class _MaybeRecorded(SoundEffect):
    file: File | None = None
    folder: File | None = None
    """Each clip meets one of the recordings under it."""

    made_by: ClassVar[str]  # the setting that stands in for recordings

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, name) is not None for name in ("file", "folder", self.made_by)) != 1:
            raise ValueError(f"{self.type} takes just one of file, folder and {self.made_by}. Give one.")
        return self

    def prepared(self, items: Collection[Item], longest_s: float) -> Self:
        ready, problems = self.model_validate(self.model_dump()), Problems()
        for path in _recordings_at(place) if (place := self.file or self.folder) else ():
            try:
                ready.sources[path] = files.Source.of(path)
                self._check_recording(ready.sources[path], longest_s)
            except InputError as error:
                problems += error.problems
        problems.raise_any()
        return ready

    def _check_recording(self, source: files.Source, longest_s: float) -> None:
        raise NotImplementedError

    @cached_property
    def _recordings(self) -> list[files.Source]:
        """By content alone: their names, their order and their copies change nothing."""
        distinct = {source.sha256: source for source in self.sources.values()}
        return [distinct[sha256] for sha256 in sorted(distinct)]

    def _draw(self, rng: np.random.Generator) -> files.Source:
        return self._recordings[int(rng.random() * len(self._recordings))]

    @cached_property
    def _keyed_settings(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude={"file", "folder"})
        return {"settings": settings, "recordings": files.digest([each.sha256 for each in self._recordings])}


def _recordings_at(place: str) -> list[str]:
    if not files.is_folder(place):
        return [place]
    names = [name for name in hub.tree(place, skip=lambda _: False) if files.suffix(name) in _SUFFIXES]
    if not names:
        raise InputError(f"{place} holds no recordings ({', '.join(_SUFFIXES)}). Give a folder that does.")
    return [files.join(place, name) for name in names]


class AddedNoise(_MaybeRecorded):
    type: Literal["noise"]
    colour: Literal["white", "pink"] | None = None
    snr_db: float = Field(ge=-60, le=60)
    """All that the earlier effects leave, over this noise, each measured over the whole clip."""

    made_by = "colour"

    @field_validator("colour", mode="before")
    @classmethod
    def _in_any_case(cls, colour: Any) -> Any:
        return colour.strip().lower() if isinstance(colour, str) else colour

    def _check_recording(self, source: files.Source, longest_s: float) -> None:
        _check_noise(source, longest_s)

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        if not signals.power(sound):
            raise ValueError("earlier effects left only silence, which has no signal-to-noise ratio")
        if self.colour:
            noise = rng.standard_normal(len(sound), np.float32)
            noise = signals.shaped(noise, _pink) if self.colour == "pink" else noise
        else:
            noise = _excerpt(media.pcm(self._draw(rng)), len(sound), rng)
        return sound + signals.as_loud(noise - noise.mean(), sound) * 10 ** (-self.snr_db / 20)


@lru_cache(maxsize=1 << 16)  # each level of a sweep names the same files
def _check_noise(source: files.Source, longest_s: float) -> None:
    audio.check_audible(audio.decode(source.read(), source.path, longest_s=longest_s), source.path)


def _pink(hz: np.ndarray) -> np.ndarray:
    return (hz >= _LOWEST_PINK_HZ) / np.sqrt(np.maximum(hz, 1))


def _excerpt(recording: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """From a random place that is not a pause. A short recording is looped."""
    if len(recording) <= length:
        return audio.to_float(np.resize(np.roll(recording, -int(rng.random() * len(recording))), length))
    least = _PAUSE * signals.power(recording[:: 1 + len(recording) // 50_000])
    for start in (rng.random(_TRIES) * (len(recording) - length + 1)).astype(int):
        if not audio.is_silent(part := recording[start : start + length]) and signals.power(part) >= least:
            return audio.to_float(part)
    steepest = int(np.abs(np.diff(recording.astype(np.int32))).argmax())
    return audio.to_float(recording[min(steepest, len(recording) - length) :][:length])


class Reverb(_MaybeRecorded):
    """A simulated room, or a measured impulse response. The clip keeps its length and its level."""

    type: Literal["reverb"]
    rt60_s: float | None = Field(None, ge=0.05, le=10)
    """The time in which a simulated room's sound falls by 60 dB."""
    drr_db: float = Field(0, ge=-30, le=30)
    """A simulated room's direct sound over its reverberation. A farther speaker has less."""

    made_by = "rt60_s"

    @model_validator(mode="after")
    def _measured_rooms_stay(self) -> Self:
        if self.drr_db and not self.rt60_s:
            raise ValueError("drr_db is for a simulated room, and a measured one has its own. Remove it.")
        return self

    def _check_recording(self, source: files.Source, longest_s: float) -> None:
        _measured(source)

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        if self.rt60_s:
            response, direct = _simulated(self.rt60_s, self.drr_db, rng), 0
        else:
            response, direct = _measured(self._draw(rng))
        heard = signals.convolved(sound - sound.mean(), response[: direct + len(sound)])
        return signals.as_loud(heard[direct : direct + len(sound)], sound)


def _simulated(rt60_s: float, drr_db: float, rng: np.random.Generator) -> np.ndarray:
    """The direct sound, and then Gaussian noise that decays exponentially (Polack's model)."""
    time_s = np.arange(math.ceil(1.2 * rt60_s * RATE_HZ), dtype=np.float32) / RATE_HZ
    response = rng.standard_normal(len(time_s), np.float32) * 10 ** (-3 * time_s / rt60_s)
    response[: _DIRECT + 1] = 0
    response[0] = math.sqrt(np.square(response, dtype=float).sum()) * 10 ** (drr_db / 20)
    return response


@lru_cache(maxsize=64)
def _measured(source: files.Source) -> tuple[np.ndarray, int]:
    """A response, and the place of its direct sound, which a reflection may outdo."""
    response = audio.first_channel(source.read(), source.path, _LONGEST_RESPONSE_S)
    if len(response) > _LONGEST_RESPONSE_S * RATE_HZ:
        raise InputError(f"{source.path} lasts over {_LONGEST_RESPONSE_S} s. Give an impulse response.")
    if not response.any():
        raise InputError(f"{source.path} is silent. Replace it, or leave it out.")
    sizes = np.abs(response)
    onset = int(np.argmax(sizes >= _ONSET * sizes.max()))
    # A room's sound dies away from its start. Speech, noise and a measurement's sweep do not.
    if sizes.argmax() - onset > RATE_HZ // 4:
        raise InputError(
            f"{source.path} is loudest {(sizes.argmax() - onset) / RATE_HZ:.1f} s after it starts, "
            "so it is no impulse response. Replace it, or leave it out."
        )
    direct, start = onset + int(sizes[onset : onset + _DIRECT].argmax()), max(0, onset - _DIRECT)
    return read_only(response[start:] / sizes.max()), direct - start
