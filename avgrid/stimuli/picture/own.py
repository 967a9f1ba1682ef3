"""A user's function as a picture effect."""

import zlib
from typing import Any, Literal

import numpy as np

from avgrid.errors import InputError
from avgrid.stimuli.media.images import HEIGHT
from avgrid.stimuli.own_effect import OwnEffect
from avgrid.stimuli.picture.effect import PictureEffect


class OwnPictureEffect(PictureEffect, OwnEffect):
    type: Literal["python"]

    def key(self) -> dict[str, Any]:
        return {"own": self.sha256}

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        result = self.call(frame, zlib.crc32(frame.tobytes()))
        try:
            changed = np.asarray(result)
        except (TypeError, ValueError, RuntimeError):
            changed = np.asarray(None)
        if changed.dtype != np.uint8 or changed.shape != frame.shape:
            raise InputError(
                f"{self.label} returned {changed.dtype} of shape {changed.shape}. "
                f"Return a frame like the one that it is given: RGB, uint8, of shape {frame.shape}."
            )
        return changed.copy()  # the function may fill the same array again

    def trial(self) -> np.ndarray:
        """Slopes and stripes of colour, wider than high."""
        y, x = np.mgrid[:HEIGHT, : HEIGHT + 64]
        frame = np.stack([y, x * 3 // 4, (x * y // 16) % 256], axis=2).astype(np.uint8)
        return np.asarray(self.apply(frame, None) / 255 - 0.5)
