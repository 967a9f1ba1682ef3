"""The rows of a study's tables, from which stimuli are made. Their files are checked and hashed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from avgrid import files
from avgrid.stimuli.face.detect import Detector
from avgrid.stimuli.media.acoustics import Acoustics
from avgrid.stimuli.media.images import Geometry, Landmarks


@dataclass(frozen=True)
class Face:
    image: files.Source
    geometry: Geometry
    attributes: Mapping[str, str]
    place: str  # its table and row, for messages


@dataclass(frozen=True, kw_only=True)
class Item:
    """A clip, which is a recording to be crossed with faces; or a sample, which brings its own pictures."""

    is_sample: bool
    media: Mapping[str, files.Source]  # by column: image, image2, audio or video
    start_s: float | None
    end_s: float | None
    duration_s: float  # 0 for images alone
    samples: int  # the length of its sound; 0 if it has none, or the study plays none
    text: str
    attributes: Mapping[str, str]
    place: str
    review: str = ""  # what listeners made of its text, as in `study/reviewed.py`
    was_hidden: bool = False  # see `audio.Recording.hidden_from`
    acoustics: Acoustics | None = None  # of its sound, before any effect
    detector: Detector | None = None  # finds the face in its video, if a mouth is cropped or a part covered
    landmarks: Mapping[str, Landmarks] = field(default_factory=dict)  # in its images, if a part is covered

    @property
    def audio(self) -> files.Source:
        return self.media.get("audio") or self.media["video"]

    @cached_property
    def content(self) -> str:
        """A hash that is equal for items that look and sound the same."""
        span = [self.start_s, self.end_s]
        if self.is_sample:
            return files.digest([{column: file.sha256 for column, file in self.media.items()}, *span])
        if any(span) or self.was_hidden:
            return files.digest([self.audio.sha256, *span, self.was_hidden])
        return self.audio.sha256
