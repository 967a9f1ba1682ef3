"""Pictures that need no network: a still, and a sample as it was recorded."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from avgrid.errors import InputError
from avgrid.stimuli.face import mouth, mouth_tracking
from avgrid.stimuli.items import Item
from avgrid.stimuli.media import footage, images, video
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.media.video import SilentVideo
from avgrid.stimuli.picture.affected import AffectedPicture
from avgrid.stimuli.picture.base import Form, Motion, Viewer, Visuals


class _Recorded(AffectedPicture):
    """What a still and a natural video both do with a sample."""

    def _images(self, sample: Item) -> Visuals:
        if "video" in sample.media:
            return {"image": self._spaced_frames(sample, 1)[0]}
        return {
            column: self._retouched(
                np.asarray(images.decode(file.read(), file.path)), sample.landmarks.get(column)
            )
            for column, file in sample.media.items()
            if column != "audio"
        }

    def _spaced_frames(self, sample: Item, most: int, speed: float = 1) -> np.ndarray:
        timeline = self._timeline(_frame_count(sample), sample, speed)
        wanted = timeline[video.spaced(len(timeline), most)]
        frames = list(self._shown(sample, wanted))
        if len(frames) < max(1, 0.9 * len(wanted)):
            raise InputError(
                f"{sample.media['video'].path} has fewer frames than its length says. Replace it."
            )
        return np.stack(frames)

    def _shown(self, sample: Item, numbers: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """The retouched frames of these numbers, which never fall, or else all. The video may end sooner."""
        file, times = sample.media["video"], None if numbers is None else Counter(numbers.tolist())
        few = times is not None and 2 * len(times) < _frame_count(sample)
        for number, frame in enumerate(footage.frames(file.read(), file.path, sample.start_s, sample.end_s)):
            if repeats := 1 if times is None else times.pop(number, 0):
                landmarks = _landmarks(sample, number, frame, few) if self.needs_landmarks() else None
                yield from [self._retouched(frame, landmarks)] * repeats
                if times is not None and not times:
                    return


class StillVideo(_Recorded):
    """A face's photograph; of a sample, its image or the middle frame of its video."""

    type: Literal["still"]
    sound: bool = True
    """For samples: false leaves the sound out."""

    keyed_by_hand = ("type", "sound", "effects")  # a cell without sound has no sound's key

    def needed_table(self) -> Literal["faces", "samples"] | None:
        return None if self.sound else "samples"

    def keeps_sound(self) -> bool:
        return self.sound

    def render_face(
        self, face_id: str, clip: Item, viewer: Viewer, media: Media, motion: Motion | None, speed: float = 1
    ) -> Visuals:
        visuals: Visuals = {}
        count = video.frame_count(round(clip.samples / speed))
        if "mouth" in viewer.forms:
            crop = media.once_a_face(self._mouth, face_id)
            visuals["mouth"] = np.broadcast_to(crop, (count, mouth.SIDE, mouth.SIDE))
        if viewer.forms == {"mouth"}:
            return visuals
        image = media.once_a_face(self._image, face_id) if self._retouches() else media.photograph(face_id)
        if "image" in viewer.forms:
            visuals["image"] = image
        if "frames" in viewer.forms:
            visuals["frames"] = np.broadcast_to(image, (count, *image.shape))
        if "video" in viewer.forms:
            visuals["video"] = SilentVideo(lambda: video.encode_picture([image] * count))
        return visuals

    def _image(self, face_id: str, media: Media) -> np.ndarray:
        return self._retouched(media.photograph(face_id), media.faces[face_id].geometry.landmarks)

    def _mouth(self, face_id: str, media: Media) -> np.ndarray:
        landmarks = media.faces[face_id].geometry.landmarks
        assert landmarks
        return mouth.crops([self._image(face_id, media)], landmarks)

    def render_sample(self, sample: Item, viewer: Viewer, speed: float = 1) -> Visuals:
        return self._images(sample)


class NaturalVideo(_Recorded):
    """A sample's images or video."""

    type: Literal["natural"]
    sound: bool = True
    """False leaves the sound out."""

    # A key holds the form, and as an image this is the same as a still.
    keyed_by_hand = ("type", "sound", "effects")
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

    def render_sample(self, sample: Item, viewer: Viewer, speed: float = 1) -> Visuals:
        (form,) = self.forms(sample, viewer)
        if form == "image":
            return self._images(sample)
        if form == "frames":
            frames = self._spaced_frames(sample, viewer.most_frames, speed)
            return {"frames": frames, "fps": min(video.FPS, len(frames) * speed / sample.duration_s)}
        timeline = self._timeline(_frame_count(sample), sample, speed) if self._retimes(speed) else None
        if form == "mouth":
            crops = mouth_tracking.crops(self._shown(sample), _track(sample))
            if timeline is not None:
                crops = crops.take(timeline, axis=0, mode="clip")
            if self.plays_sound(sample):
                crops = crops[: video.frame_count(round(sample.samples / speed))]
            return {"mouth": crops}
        encode = partial(video.encode_picture, map(video.even_sized, self._shown(sample, timeline)))
        is_original = timeline is None and not self._retouches()
        return {"video": SilentVideo(encode, partial(_original_file, sample) if is_original else None)}


def _frame_count(sample: Item) -> int:
    return max(1, round(sample.duration_s * video.FPS))


def _track(sample: Item) -> mouth_tracking.Track:
    assert sample.detector
    return mouth_tracking.track(sample.media["video"], sample.start_s, sample.end_s, sample.detector)


def _landmarks(sample: Item, number: int, frame: np.ndarray, alone: bool) -> np.ndarray:
    """Those of its track, which for a frame `alone` is followed only if no face is found in it."""
    assert sample.detector
    found = mouth_tracking.landmarks(frame, sample.detector) if alone else None
    return _track(sample).filled[number] if found is None else found


def _original_file(sample: Item, muted: bool) -> bytes | None:
    """The user's own file, if it is an MP4 that needs no cutting and no soundtrack removed."""
    if sample.start_s or sample.end_s:
        return None
    file = sample.media["video"]
    data = file.read()
    is_mp4 = data[4:8] == b"ftyp" and data[8:10] != b"qt"
    return data if is_mp4 and not (muted and footage.probe(data, file.path).has_audio) else None
