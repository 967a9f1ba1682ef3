"""Pictures that need no network: a still, and a sample as it was recorded."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np

from avgrid.errors import InputError
from avgrid.stimuli.face import mouth, mouth_tracking
from avgrid.stimuli.items import Item
from avgrid.stimuli.media import footage, images, video
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.media.video import SilentVideo
from avgrid.stimuli.picture.base import Form, Motion, Picture, Viewer, Visuals


class StillVideo(Picture):
    """A face's photograph; of a sample, its image or the middle frame of its video."""

    type: Literal["still"]
    sound: bool = True
    """For samples: false leaves the sound out."""

    keyed_by_hand = ("type", "sound")  # a cell without sound has no sound's key

    def needed_table(self) -> Literal["faces", "samples"] | None:
        return None if self.sound else "samples"

    def keeps_sound(self) -> bool:
        return self.sound

    def retouch(self, image: np.ndarray) -> np.ndarray:
        """For a subclass to change the RGB image, which is read-only. Every form is made from the result."""
        return image

    def render_face(
        self, face_id: str, clip: Item, viewer: Viewer, media: Media, motion: Motion | None
    ) -> Visuals:
        image = self.retouch(media.photograph(face_id))
        visuals: Visuals = {"image": image} if "image" in viewer.forms else {}
        count = video.frame_count(clip.samples)
        if "frames" in viewer.forms:
            visuals["frames"] = np.broadcast_to(image, (count, *image.shape))
        if "mouth" in viewer.forms:
            crop = media.once_a_face(self._mouth, face_id)
            visuals["mouth"] = np.broadcast_to(crop, (count, mouth.SIDE, mouth.SIDE))
        if "video" in viewer.forms:
            visuals["video"] = SilentVideo(lambda: video.encode_picture([image] * count))
        return visuals

    def _mouth(self, face_id: str, media: Media) -> np.ndarray:
        landmarks = media.faces[face_id].geometry.landmarks
        assert landmarks
        return mouth.crops([self.retouch(media.photograph(face_id))], landmarks)

    def render_sample(self, sample: Item, viewer: Viewer) -> Visuals:
        return {name: self.retouch(image) for name, image in _images(sample).items()}


class NaturalVideo(Picture):
    """A sample's images or video, as they are."""

    type: Literal["natural"]
    sound: bool = True
    """False leaves the sound out."""

    keyed_by_hand = ("type", "sound")  # a key holds the form, and as an image this is the same as a still
    moves = True

    def needed_table(self) -> Literal["samples"]:
        return "samples"

    def keeps_sound(self) -> bool:
        return self.sound

    def sample_key_parts(self, sample: Item, form: Form) -> dict[str, Any]:
        """In folders of format 1, muted mouth crops ended with a shorter soundtrack."""
        frames = math.ceil(sample.duration_s * video.FPS - 0.49)  # as many as `footage.frames` gives
        ends_early = video.frame_count(sample.samples) < frames
        return {"whole": True} if form == "mouth" and not self.sound and sample.samples and ends_early else {}

    def render_sample(self, sample: Item, viewer: Viewer) -> Visuals:
        (form,) = self.forms(sample, viewer)
        if form == "image":
            return _images(sample)
        if form == "frames":
            frames = _spaced_frames(sample, viewer.most_frames)
            return {"frames": frames, "fps": min(video.FPS, len(frames) / sample.duration_s)}
        if form == "mouth":
            assert sample.detector
            crops = mouth_tracking.crops(partial(_frames, sample), sample.detector)
            if self.plays_sound(sample):
                crops = crops[: video.frame_count(sample.samples)]
            return {"mouth": crops}
        encode = partial(video.encode_picture, map(video.even_sized, _frames(sample)))
        return {"video": SilentVideo(encode, partial(_original_file, sample))}


def _images(sample: Item) -> Visuals:
    if "video" in sample.media:
        return {"image": _spaced_frames(sample, 1)[0]}
    pictures = {column: file for column, file in sample.media.items() if column != "audio"}
    return {column: np.asarray(images.decode(file.read(), file.path)) for column, file in pictures.items()}


def _frames(sample: Item) -> Iterator[np.ndarray]:
    file = sample.media["video"]
    yield from footage.frames(file.read(), file.path, sample.start_s, sample.end_s)


def _spaced_frames(sample: Item, most: int) -> np.ndarray:
    wanted = set(video.spaced(max(1, round(sample.duration_s * video.FPS)), most))
    numbered = enumerate(islice(_frames(sample), max(wanted) + 1))
    frames = [frame for index, frame in numbered if index in wanted]
    if len(frames) < max(1, 0.9 * len(wanted)):
        raise InputError(f"{sample.media['video'].path} has fewer frames than its length says. Replace it.")
    return np.stack(frames)


def _original_file(sample: Item, muted: bool) -> bytes | None:
    """The user's own file, if it is an MP4 that needs no cutting and no soundtrack removed."""
    if sample.start_s or sample.end_s:
        return None
    file = sample.media["video"]
    data = file.read()
    is_mp4 = data[4:8] == b"ftyp" and data[8:10] != b"qt"
    return data if is_mp4 and not (muted and footage.probe(data, file.path).has_audio) else None
