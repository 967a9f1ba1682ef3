"""Natural video as a player shows it: upright, with square pixels, at a constant rate."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from avgrid.errors import InputError
from avgrid.stimuli.media import containers, joined_files
from avgrid.stimuli.media.images import check_pixels

_SEEK_MARGIN_S = 1.0
_JITTER_S = 0.2


@dataclass(frozen=True)
class Footage:
    width: int
    height: int
    duration_s: float
    has_audio: bool


def probe(source: bytes | str, name: str, *, most_pixels: int | None = None) -> Footage:
    """What a video holds, from its bytes or its path. Only the first frame is decoded."""
    with _opened(source, name) as (container, stream):
        check_pixels(name, stream.width, stream.height, most_pixels)
        origin, has_audio = containers.origin_s(container), bool(container.streams.audio)
        first = next(container.decode(stream))
        height, width = _upright(first, _size(stream, first)).shape[:2]
    if isinstance(source, bytes) and len(joined_files.split(source, name)) > 1:
        raise _joined(name)
    # Headers can lack the length (a browser's recording) or outlive the frames (a cut download).
    with _opened(source, name) as (container, stream):
        tick, ends, decoded = _frame_s(stream), [0.0, 0.0], -math.inf
        for packet in container.demux(stream):
            if packet.size:
                stamp = packet.dts if packet.pts is None else packet.pts
                start = ends[1] if stamp is None else float(stamp * stream.time_base) - origin
                if packet.dts is not None:  # unlike `pts`, it only ever rises
                    if (decoded - packet.dts) * stream.time_base > _JITTER_S:
                        raise _joined(name)
                    decoded = packet.dts
                ends[1] = start + (float((packet.duration or 0) * stream.time_base) or tick)
                ends[0] = max(ends)
        declared = float((stream.duration or 0) * stream.time_base)
        if "mp4" in container.format.name and ends[0] < declared - 1:
            raise InputError(f"{name} ends {declared - ends[0]:.1f} s early. Copy or download it again.")
    return Footage(width, height, round(ends[0], 6), has_audio)


def _joined(name: str) -> InputError:
    return InputError(
        f"{name} holds several videos end to end, each with its own clock. Join them with FFmpeg's `concat`."
    )


def frames(
    data: bytes | str, name: str, start_s: float | None = None, end_s: float | None = None, fps: float = 25
) -> Iterator[np.ndarray]:
    """Height × width × 3, RGB, uint8: what is on screen in the middle of each 1 / fps. At least one frame.

    A frame that stays on screen is yielded again as the same array, so none may be changed.
    """
    containers.check_span(name, start_s, end_s)
    start, count, until = start_s or 0.0, 0, 0.0
    wanted = math.inf if end_s is None else max(1, round((end_s - start) * fps))
    for frame, size, until in _on_screen(data, name, start):
        picture = None
        while count < wanted and start + (count + 0.49) / fps < until:  # 0.5 would tie at twice the rate
            picture = _upright(frame, size) if picture is None else picture
            count += 1
            yield picture
        if count == wanted:
            return
    containers.check_reached(name, until, start_s, end_s)
    if not count:
        yield _upright(frame, size)


@contextmanager
def _opened(source: bytes | str, name: str) -> Iterator[tuple[Any, Any]]:
    try:
        with containers.open_container(source) as container:
            if (stream := containers.picture_stream(container)) is None:
                raise InputError(f"{name} has no picture. Give a video, or list the file as audio.")
            yield container, stream
    except InputError:
        raise
    except Exception as error:  # each decoder has its own family of errors
        raise InputError(
            f"{name} is damaged or is not a video. Replace it with a file that plays."
        ) from error


def _on_screen(
    source: bytes | str, name: str, start_s: float
) -> Iterator[tuple[Any, tuple[int, int], float]]:
    """Each frame from `start_s` or sooner, the size to show it at, and the time until which it stays."""
    for seek in (start_s > 2 * _SEEK_MARGIN_S, False):
        with _opened(source, name) as (container, stream):
            origin, tick = containers.origin_s(container), _frame_s(stream)
            # Other containers have no index, and a seek there can land on frames that cannot be drawn.
            if seek := seek and any(kind in container.format.name for kind in ("mp4", "matroska")):
                container.seek(int((origin + start_s - _SEEK_MARGIN_S) / stream.time_base), stream=stream)
            decoded = container.decode(stream)
            shown = next(decoded, None)
            if seek and (shown is None or shown.time is None or shown.time - origin > start_s):
                continue
            if shown is None:
                raise ValueError("no frames")
            size, since = _size(stream, shown), (shown.time or origin) - origin
            for frame in chain(decoded, [None]):
                if frame is not None and frame.time is not None:
                    since = frame.time - origin
                else:
                    since += float((getattr(shown, "duration", 0) or 0) * stream.time_base) or tick
                yield shown, size, since
                shown = frame
            return


def _frame_s(stream: Any) -> float:
    return 1 / float(stream.average_rate or stream.guessed_rate or 25)


def _size(stream: Any, frame: Any) -> tuple[int, int]:
    """Camcorders and DVDs store pixels that are not square."""
    ratio = float(stream.sample_aspect_ratio or 1)
    return (max(1, round(frame.width * ratio)) if 0.25 <= ratio <= 4 else frame.width), frame.height


def _upright(frame: Any, size: tuple[int, int]) -> np.ndarray:
    picture = frame.to_ndarray(width=size[0], height=size[1], format="rgb24", threads=1)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # A stored pixel (x, y) is shown at (a x + c y, b x + d y), which covers mirroring as well.
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            picture, a, d = picture.swapaxes(0, 1), c, b
        picture = picture[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(picture)
