"""A user's function as a picture effect."""

import zlib
from functools import cached_property
from typing import Any, Literal

import numpy as np

from avgrid.errors import InputError
from avgrid.stimuli.media.images import HEIGHT
from avgrid.stimuli.own_effect import OwnEffect
from avgrid.stimuli.picture.effect import PictureEffect

_SPOT, _SPOTS = 32, ((64, 96), (64, 192), (160, 128), (192, 192))  # a side, and top left corners
_SLACK = 8  # pixels by which a spot may seem to move, as under coarse blocks. A cover has more to spare
_CLEAR = 6  # of 255


class OwnPictureEffect(PictureEffect, OwnEffect):
    type: Literal["python"]
    moves_face: bool | None = None
    """Whether it moves, turns or mirrors the picture. By default, avgrid tries it to see."""

    def key(self) -> dict[str, Any]:
        return {"own": self.sha256}

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        return self._changed(frame, zlib.crc32(frame.tobytes()))

    def _changed(self, frame: np.ndarray, seed: int) -> np.ndarray:
        result = self.call(frame, seed)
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
        return np.asarray(self.apply(_made_up(), None) / 255 - 0.5)

    def displaces(self) -> bool:
        return self._seems_to_move if self.moves_face is None else self.moves_face

    @cached_property
    def _seems_to_move(self) -> bool:
        """Whether a spot that is changed in its input shows somewhere else in its result."""
        frame = _made_up()
        for seed, (top, left) in enumerate(_SPOTS * 3):  # it may move only some frames
            spotted = frame.copy()
            spotted[top : top + _SPOT, left : left + _SPOT] ^= 128
            try:
                change = np.abs(self._changed(spotted, seed).astype(int) - self._changed(frame, seed))
            except InputError:  # it needs real faces, or another machine, or comes from a run folder
                return False
            change = change.max(axis=2)
            shown = np.argwhere(change >= max(_CLEAR, change.max() / 2))
            # A change of contrast reaches all of the picture, and a mask may hide the spot, or one side.
            if len(shown) and shown.std(axis=0).max() < _SPOT:
                edges = np.array([shown.min(axis=0), shown.max(axis=0) + 1 - _SPOT]) - (top, left)
                if ((edges > _SLACK).all(axis=0) | (edges < -_SLACK).all(axis=0)).any():
                    return True
        return False


def _made_up() -> np.ndarray:
    """Slopes and stripes of colour, wider than high."""
    y, x = np.mgrid[:HEIGHT, : HEIGHT + 64]
    return np.stack([y, x * 3 // 4, (x * y // 16) % 256], axis=2).astype(np.uint8)
