"""What a level of the `noise` axis is, and an effect within one."""

from dataclasses import replace
from typing import Any

import numpy as np

from avgrid import files
from avgrid.stimuli.condition import Condition
from avgrid.stimuli.items import Item
from avgrid.stimuli.media.cache import Media

_RECIPE = 1  # raise it only if the sounds were wrong: it makes every user's answers stale


class Sound(Condition):
    """A level. It owns its settings, its key and its rendering."""

    def apply(self, pcm: np.ndarray, media: Media) -> np.ndarray:
        """What is heard in place of `pcm`, which is read-only. Both are 16 kHz mono int16."""
        raise NotImplementedError

    @property
    def speed(self) -> float:
        """How much faster than in the recording the words come. Moving pictures follow it."""
        return 1.0

    def length(self, samples: int) -> int:
        """Of what `apply` returns for so many samples."""
        return samples

    def retimed(self, item: Item) -> Item:
        """The item with the length that it has at this level, to be measured and priced."""
        samples = self.length(item.samples)
        if samples == item.samples:
            return item
        return replace(item, samples=samples, duration_s=item.duration_s / self.speed)

    def key(self, item: Item) -> str:
        parts: dict[str, Any] = {"recipe": _RECIPE, "audio": item.audio.sha256, "noise": None}
        if item.start_s or item.end_s:
            parts["part"] = [item.start_s, item.end_s]
        if item.was_hidden:
            parts["taken apart"] = True
        return files.digest(parts | self.key_parts(item) | self._keyed_settings)

    def key_parts(self, item: Item) -> dict[str, Any]:
        """What shapes the sound, besides the item's recording and the settings that are keyed by default."""
        return {}


class Clean(Sound):
    """The level that a study file writes as `null`."""

    def apply(self, pcm: np.ndarray, media: Media) -> np.ndarray:
        return pcm


class SoundEffect(Condition):
    """A new kind needs a `type` setting, `apply`, and its name in `AnyEffect` in chain.py."""

    type: str

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        """What is heard in place of `sound`: 16 kHz mono float32 within [-1, 1], and read-only.

        The result has `length(len(sound))` samples. If it passes full scale, the chain turns it down.
        `rng` depends on the recording and on `type`, but on no other setting, so that sweeps are paired.
        """
        raise NotImplementedError

    @property
    def speed(self) -> float:
        """How much faster the words come after it."""
        return 1.0

    def length(self, samples: int) -> int:
        """Of what `apply` returns for so many samples."""
        return round(samples / self.speed)

    def is_idle(self) -> bool:
        """Whether its settings leave every sound as it is, like the 0 of a sweep. It then enters no key."""
        return False

    def key_parts(self) -> dict[str, Any]:
        """All that shapes its result, besides the sound that it gets."""
        return self._keyed_settings
