"""The effects that a video condition can list.

Sizes are those in a picture of the height that every face has, whatever a file's own resolution.
"""

import io
import re
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import BeforeValidator, Field, field_validator

from avgrid.stimuli.condition import NOT_IN_PERCENT
from avgrid.stimuli.face import mouth
from avgrid.stimuli.media.images import HEIGHT
from avgrid.stimuli.media.video import FPS
from avgrid.stimuli.picture.effect import PictureEffect
from avgrid.stimuli.picture.own import OwnPictureEffect

_FRAME_MS = 1000 // FPS
# Left, top, right and bottom, on the mean face of `mouth`, where the eyes are 54 pixels apart.
_COVERS = {"mouth": (84, 137, 175, 200), "eyes": (72, 76, 186, 112)}


class Exposure(PictureEffect):
    type: Literal["exposure"]
    stops: float = Field(ge=-12, le=12)
    """Each stop doubles the light, and each below zero halves it."""

    def is_idle(self) -> bool:
        return not self.stops

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        import cv2

        return cv2.LUT(frame, np.frombuffer(self._table, np.uint8))

    @cached_property
    def _table(self) -> bytes:
        """From sRGB's values to light, and back."""
        values = np.arange(256) / 255
        light = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
        light = np.minimum(light * 2**self.stops, 1)
        values = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
        return np.rint(values * 255).astype(np.uint8).tobytes()


class Darkness(PictureEffect):
    type: Literal["darkness"]
    stops: float = Field(le=12)
    """Each stop halves the light."""

    @field_validator("stops")
    @classmethod
    def _downwards(cls, stops: float) -> float:
        if stops < 0:
            raise ValueError(f"each stop of darkness halves the light. Give {-stops:g}, or `type: exposure`.")
        return stops

    def is_idle(self) -> bool:
        return not self.stops

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        return self._exposure.apply(frame, landmarks)

    def key(self) -> dict[str, Any]:
        return self._exposure.key()

    @cached_property
    def _exposure(self) -> Exposure:
        return Exposure(type="exposure", stops=-self.stops)


class Blur(PictureEffect):
    type: Literal["blur"]
    sigma: float = Field(ge=0, le=64)
    """The Gaussian's standard deviation, in pixels of a picture that is 256 high."""

    def is_idle(self) -> bool:
        return not self.sigma

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        import cv2

        sigma = self.sigma * len(frame) / HEIGHT
        if sigma <= 16:
            return cv2.GaussianBlur(frame, (0, 0), sigma)
        small = _scaled(frame, max(1, round(len(frame) * 8 / sigma)))  # so wide a kernel would take seconds
        return _as_large_as(frame, cv2.GaussianBlur(small, (0, 0), sigma * len(small) / len(frame)))


class LowResolution(PictureEffect):
    type: Literal["low_resolution"]
    height: int = Field(ge=2, le=4320)
    """The picture is scaled down to so many rows of pixels, and up again to its size."""

    def is_idle_on_faces(self) -> bool:
        return self.height >= HEIGHT

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        return _as_large_as(frame, _scaled(frame, self.height)) if self.height < len(frame) else frame


class Compression(PictureEffect):
    type: Literal["compression"]
    quality: int = Field(ge=1, le=100)
    """JPEG's quality, at which each frame is stored."""
    height: int = Field(HEIGHT, ge=16, le=4320)
    """The height at which it is stored, so that JPEG's blocks are the same share of every picture."""

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        file = io.BytesIO()
        Image.fromarray(_scaled(frame, self.height)).save(file, "JPEG", quality=self.quality)
        return _as_large_as(frame, np.asarray(Image.open(file)))


class Grey(PictureEffect):
    type: Literal["grey"]

    def shows_in_mouth_crops(self) -> bool:
        return False

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        import cv2

        return cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


class Cover(PictureEffect):
    type: Literal["cover"]
    part: Literal["mouth", "eyes"]
    shade: int = Field(128, ge=0, le=255)
    """The cover's grey, from 0 for black to 255 for white."""

    needs_landmarks = True

    @field_validator("part", mode="before")
    @classmethod
    def _in_any_case(cls, part: Any) -> Any:
        return part.strip().lower() if isinstance(part, str) else part

    def shows_in_mouth_crops(self) -> bool:
        return self.part == "mouth"

    def apply(self, frame: np.ndarray, landmarks: np.ndarray | None) -> np.ndarray:
        import cv2

        assert landmarks is not None
        left, top, right, bottom = _COVERS[self.part]
        corners = np.array([(left, top, 1), (right, top, 1), (right, bottom, 1), (left, bottom, 1)])
        corners = corners @ mouth.from_mean_face(landmarks, self.part).T
        return cv2.fillConvexPoly(frame.copy(), np.rint(corners).astype(np.int32), (self.shade,) * 3)


class DroppedFrames(PictureEffect):
    type: Literal["dropped_frames"]
    rate: Annotated[float, Field(ge=0, le=1), NOT_IN_PERCENT]
    """The share of frames that are lost. The last one that arrived stays on screen."""
    burst: int = Field(1, ge=1, le=250)
    """How many frames in a row are lost together."""

    in_time = True

    def is_idle(self) -> bool:
        return not self.rate

    def reorder(self, shown: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The first frame always arrives. A higher rate loses the same frames as a lower one, and more."""
        ticks = np.arange(len(shown))
        luck = rng.random(len(shown))[ticks[:-1] // self.burst]
        ticks[1 + np.argsort(luck, kind="stable")[: max(1, round(self.rate * len(shown)))]] = 0
        return shown[np.maximum.accumulate(ticks)]


class Shift(PictureEffect):
    type: Literal["shift"]
    ms: int = Field(ge=-10_000, le=10_000)
    """How much later than the sound the picture comes, in steps of 40. Below zero, it comes sooner."""

    in_time = True
    needs_sound = True

    @field_validator("ms")
    @classmethod
    def _whole_frames(cls, ms: int) -> int:
        if ms % _FRAME_MS:
            below = ms // _FRAME_MS * _FRAME_MS
            raise ValueError(f"a frame lasts {_FRAME_MS} ms. Give {below} or {below + _FRAME_MS}.")
        return ms

    def is_idle(self) -> bool:
        return not self.ms

    def reorder(self, shown: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return shown.take(np.arange(len(shown)) - self.ms // _FRAME_MS, mode="clip")


def _scaled(frame: np.ndarray, height: int) -> np.ndarray:
    width = max(1, round(frame.shape[1] * height / len(frame)))
    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.LANCZOS))


def _as_large_as(frame: np.ndarray, changed: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(changed).resize(frame.shape[1::-1], Image.Resampling.BICUBIC))


OTHER_WORDS: dict[str, dict[str, str]] = {
    **{word: {"type": "grey"} for word in ("gray", "greyscale", "grayscale")},
    **{
        f"{verb}_{part}": {"type": "cover", "part": part} for verb in ("cover", "covered") for part in _COVERS
    },
    "dark": {"type": "darkness"},
    "resolution": {"type": "low_resolution"},
    "jpeg": {"type": "compression"},
    "drop_frames": {"type": "dropped_frames"},
}


def _spelled(given: Any) -> Any:
    """`Low resolution` is `low_resolution`, and a word alone is an effect without settings."""
    given = {"type": given} if isinstance(given, str) else given
    if isinstance(given, PictureEffect):
        return given
    if not (isinstance(given, dict) and isinstance(given.get("type"), str)):
        likely = "python" if isinstance(given, dict) and "function" in given else "blur, sigma: 2"
        raise ValueError(f"an effect needs a `type`, as in {{type: {likely}}}. Add it.")
    word = re.sub(r"[ -]", "_", given["type"].strip().lower())
    meant = OTHER_WORDS.get(word, {"type": word})
    if given.get("part", meant.get("part")) != meant.get("part", given.get("part")):
        raise ValueError(f"`{word}` already names its part. Remove `part`, or write `type: cover`.")
    return given | meant


AnyEffect = Annotated[
    Exposure
    | Darkness
    | Blur
    | LowResolution
    | Compression
    | Grey
    | Cover
    | DroppedFrames
    | Shift
    | OwnPictureEffect,
    Field(discriminator="type"),
    BeforeValidator(_spelled),
]
