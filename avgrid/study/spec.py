"""The keys of a study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from avgrid.models.registry import AnyModel
from avgrid.settings import File, Name, Precision, Settings
from avgrid.stimuli.detect import DetectorSettings
from avgrid.study.analysis import Analysis
from avgrid.study.limits import Limits
from avgrid.tasks.transcribe import Transcribe

NO_VIDEO = "none"


class Noise(Settings):
    file: File
    snr_db: float = Field(ge=-60, le=100)
    """Speech over noise, in decibels, each measured over the whole clip."""


class LipSyncVideo(Settings):
    type: Literal["wav2lip"]
    checkpoint: File
    trust_torchscript: bool = False
    """Allow a TorchScript archive, which can run code."""
    precision: Precision = "float32"


class StillVideo(Settings):
    type: Literal["still"]


class NoVideo(Settings):
    type: Literal["none"]


Video = Annotated[LipSyncVideo | StillVideo | NoVideo, Field(discriminator="type")]


class Study(Settings):
    name: Name
    seed: int = Field(0, ge=0)
    """Fixes the order of work and the permutations."""
    faces: File | None = None
    """A table of face_id, image, optional box and landmarks, then any attributes."""
    clips: File
    """A table of clip_id, audio, text, optional speaker and item, then any attributes."""
    exclude: list[Name] = []
    """The ids of faces to leave out."""
    detector: DetectorSettings | None = None
    """Given, it checks every face. Otherwise YuNet runs only if lip-sync or a mouth crop needs it."""
    noise: dict[Name, Noise | None] = Field({"clean": None}, min_length=1)
    video: dict[Name, Video] | None = Field(None, min_length=1)
    """By default `still` if there are faces, else `none`."""
    task: Transcribe = Transcribe()
    models: dict[Name, AnyModel] = Field(min_length=1)
    repeats: int = Field(1, ge=1, le=1000)
    """How often each cell is asked, to measure a model's own noise."""
    analysis: Analysis = Analysis()
    limits: Limits = Limits()

    @field_validator("video")
    @classmethod
    def _none_means_none(cls, video: dict[str, Any] | None) -> dict[str, Any] | None:
        if video and NO_VIDEO in video and not isinstance(video[NO_VIDEO], NoVideo):
            raise ValueError(f"the name '{NO_VIDEO}' is kept for cells without video. Choose another.")
        return video

    @model_validator(mode="after")
    def _video_has_faces(self) -> Self:
        if not self.faces and (shown := self.shown_videos()):
            raise ValueError(f"video '{next(iter(shown))}' needs faces. Add `faces: <table>`, or remove it.")
        return self

    def shown_videos(self) -> dict[str, LipSyncVideo | StillVideo]:
        """The video conditions that show a face."""
        if self.video is None:
            return {"still": StillVideo(type="still")} if self.faces else {}
        return {name: video for name, video in self.video.items() if not isinstance(video, NoVideo)}

    def has_audio_only(self) -> bool:
        return len(self.shown_videos()) < len(self.video) if self.video else not self.faces
