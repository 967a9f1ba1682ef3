"""Photographs at the height that every stimulus has, and where the face lies in them."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from avgrid.errors import InputError

HEIGHT = 256

Box = tuple[int, int, int, int]  # x1, y1, x2, y2; the last row and column are left out
Landmarks = tuple[tuple[float, float], ...]  # (x, y) of 5 or 68 points


@dataclass(frozen=True)
class Geometry:
    """Where a face lies in its scaled photograph. What a study does not need may be None."""

    box: Box | None = None
    landmarks: Landmarks | None = None


def decode(data: bytes, name: str) -> Image.Image:
    """A photograph as a viewer shows it: upright, in 8-bit RGB, with white behind any transparency."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except Exception as error:  # each format's decoder has its own errors
        raise InputError(f"{name} is damaged or is not a picture. Replace it with a JPEG or PNG.") from error


def scaled_width(image: Image.Image) -> int:
    """The width that keeps the proportions, made even because H.264 needs that."""
    return max(2, 2 * round(image.width * HEIGHT / image.height / 2))


def scale(image: Image.Image) -> np.ndarray:
    """256 × width × 3, RGB, uint8."""
    return np.array(image.resize((scaled_width(image), HEIGHT), Image.Resampling.LANCZOS))
