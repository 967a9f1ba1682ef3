"""Photographs at the height that every stimulus has, and where the face lies in them."""

import io
import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from avgrid import files
from avgrid.errors import InputError

HEIGHT = 256
# Pillow knows many more, among them PostScript, which it hands to another program to run.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM")

Box = tuple[int, int, int, int]  # x1, y1, x2, y2; the last row and column are left out
Landmarks = tuple[tuple[float, float], ...]  # (x, y) of 5 or 68 points


@dataclass(frozen=True)
class Geometry:
    """Where a face lies in its scaled photograph. What a study does not need may be None."""

    box: Box | None = None
    landmarks: Landmarks | None = None


def decode(data: bytes, name: str, *, most_pixels: int | None = None) -> Image.Image:
    """A photograph as a viewer shows it: upright, in 8-bit sRGB, with white behind any transparency."""
    try:
        Image.init()
        with warnings.catch_warnings(action="ignore"):  # of odd metadata, and of sizes that are checked here
            opened = Image.open(io.BytesIO(data), formats=[kind for kind in _FORMATS if kind in Image.OPEN])
            check_pixels(name, *opened.size, most_pixels)
            image = _in_srgb(_in_8_bits(ImageOps.exif_transpose(opened)))
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has more pixels than `limits.pixels` can allow. Scale it down.") from error
    except Exception as error:  # each format's decoder has its own errors
        kind = "in Apple's HEIC format" if data[4:11] == b"ftyphei" else "damaged or is not a picture"
        raise InputError(f"{name} is {kind}. Replace it with a JPEG or PNG.") from error
    check_pixels(
        f"{name}, once scaled,", scaled_width(image), HEIGHT, most_pixels and max(most_pixels, 1 << 20)
    )
    return image


def check_pixels(name: str, width: int, height: int, most: int | None) -> None:
    if most is not None and width * height > most:
        raise InputError(
            f"{name} has {width:,} × {height:,} pixels, and the limit is {most:,}. "
            "Make it smaller, or raise `limits.pixels`."
        )


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deep grey to white, and floats to black."""
    if image.mode[0] not in "IF":
        return image
    values = np.nan_to_num(np.asarray(image))
    if image.mode == "F":
        values = np.rint(values * 255) if values.max() <= 1 else values
    elif image.mode != "I" or values.max() > 255:
        values = values >> 8
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def _in_srgb(image: Image.Image) -> Image.Image:
    """Phones and print use other colour spaces. Ignoring a file's profile would shift the colour of skin."""
    profile, alpha = image.info.get("icc_profile"), None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image, alpha = image.convert("RGB"), image.getchannel("A")
    if profile and image.mode in ("RGB", "CMYK"):
        from PIL import ImageCms

        with suppress(OSError, ImageCms.PyCMSError):  # viewers ignore a broken profile too
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(source):
                target = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
    image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def scaled_width(image: Image.Image) -> int:
    """The width that keeps the proportions, made even because H.264 needs that."""
    return max(2, 2 * round(image.width * HEIGHT / image.height / 2))


def scale(image: Image.Image) -> np.ndarray:
    """256 × width × 3, RGB, uint8."""
    return np.array(image.resize((scaled_width(image), HEIGHT), Image.Resampling.LANCZOS))


def read_scaled(photograph: files.Source) -> np.ndarray:
    return scale(decode(photograph.read(), photograph.path))


def png(picture: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG", compress_level=1)
    return file.getvalue()
