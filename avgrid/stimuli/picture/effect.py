"""What an effect on a picture is: a change to each frame, or to which frame is shown when."""

from typing import Any, ClassVar

import numpy as np

from avgrid.stimuli.condition import Condition


class PictureEffect(Condition):
    """A new kind needs its own `type`, `apply` or `reorder`, and its name in `AnyEffect` in effects.py.

    Each is `prepared` with its picture. All of its settings enter the key, and a `File` by its content.
    """

    type: str

    in_time: ClassVar[bool] = False  # it has `reorder` in place of `apply`, and so needs a video
    needs_sound: ClassVar[bool] = False
    needs_landmarks: ClassVar[bool] = False

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        """What is shown in place of `frame`, which must not be changed. Both are RGB, uint8, of one size.

        If it `needs_landmarks`, it gets those of the frame before any effect.
        """
        return frame

    def reorder(self, shown: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`shown` numbers the frame on screen at each tick, and never falls. The recording seeds `rng`."""
        return shown

    def is_idle(self) -> bool:
        """Whether its settings leave every picture as it is, like the 0 of a sweep. It then enters no key."""
        return False

    def is_idle_on_faces(self) -> bool:
        """The same for the photographs of a faces table, which all have one height."""
        return False

    def displaces(self) -> bool:
        """Whether the face is no longer at its landmarks afterwards."""
        return False

    def shows_in_mouth_crops(self) -> bool:
        return True

    def key(self) -> dict[str, Any]:
        return self.key_parts() | self._keyed_settings

    def key_parts(self) -> dict[str, Any]:
        """What shapes the picture, besides the settings that are keyed by default."""
        return {}
