"""The parts of a request as files that a browser can show. Each is named by its content."""

import hashlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from avgrid import files
from avgrid.models.base import Model, Request
from avgrid.stimuli.media import audio, footage, images, video

MEDIA = "media"
_MOST_IMAGES = 12  # more frames are played as a video, if the model gets them all


class Exhibit(NamedTuple):
    kind: Literal["audio", "images", "video"]
    caption: str
    paths: tuple[str, ...]  # from the page's folder
    poster: str = ""  # a video's first frame. A browser opens only so many videos at once


class Exhibits:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._written: set[str] = set()

    def of(self, request: Request, model: Model) -> tuple[Exhibit, ...]:
        return tuple(self._parts(request, model.images_seen(request)))

    def _parts(self, request: Request, seen: list[np.ndarray]) -> Iterator[Exhibit]:
        if len(seen) > _MOST_IMAGES and request.frames is not None:
            stills = [image for image in (request.image, request.image2) if image is not None]
            if len(seen) == len(stills) + len(request.frames) and request.fps == video.FPS:
                yield self._played(request.frames, "frames", request)
                seen = stills
        if seen:
            sizes = " and ".join(dict.fromkeys(f"{each.shape[1]} × {len(each)}" for each in seen))
            count = "An image" if len(seen) == 1 else f"{len(seen)} images"
            paths = tuple(self._write(images.png(each), ".png") for each in seen)
            yield Exhibit("images", f"{count} of {sizes} pixels", paths)
        if request.video is not None:
            yield self._video(request.video, "A video file")
        if request.mouth is not None:
            yield self._played(np.repeat(request.mouth[..., None], 3, axis=3), "mouth crops", request)
        if request.audio is not None:
            caption = f"{len(request.audio) / audio.RATE_HZ:.2f} s of sound"
            yield Exhibit("audio", caption, (self._write(audio.wav_of_floats(request.audio), ".wav"),))

    def _played(self, frames: np.ndarray, what: str, request: Request) -> Exhibit:
        """With the sound, so that one can tell whether the lips keep time."""
        track = video.encode_picture(map(video.even_sized, frames))
        if request.audio is not None:
            track = video.mux(track, video.encode_sound(audio.to_pcm(request.audio)))
        return self._video(track, f"{len(frames)} {what}, compressed here so that they play")

    def _video(self, mp4: bytes, caption: str) -> Exhibit:
        poster = self._write(images.png(next(footage.frames(mp4, caption, None, None))), ".png")
        return Exhibit("video", caption, (self._write(mp4, ".mp4"),), poster)

    def _write(self, data: bytes, suffix: str) -> str:
        name = f"{MEDIA}/{hashlib.sha256(data).hexdigest()[:24]}{suffix}"
        if name not in self._written:
            files.write(files.join(self._folder, name), data)
            self._written.add(name)
        return name
