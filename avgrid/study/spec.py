"""The keys of a study file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from avgrid.models.registry import AnyModel
from avgrid.settings import File, Precision, Settings
from avgrid.stimuli.detect import DetectorSettings
from avgrid.tasks.transcribe import Transcribe

NO_VIDEO = "none"
Name = Annotated[str, StringConstraints(min_length=1)]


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


class Analysis(Settings):
    compare: list[Name | Annotated[list[Name], Field(min_length=1)]] = []
    """Attributes whose groups are compared. A list within the list is an intersection."""
    within: list[Name] = []
    """Attributes whose values each get a row of their own."""
    alpha: float = Field(0.05, ge=0.0001, le=0.5)
    min_units: int = Field(5, ge=2)
    """Smaller groups are described but not tested."""
    primary_metric: Literal["wer"] = "wer"

    def comparisons(self) -> list[tuple[str, ...]]:
        return list(
            dict.fromkeys((entry,) if isinstance(entry, str) else tuple(entry) for entry in self.compare)
        )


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
    analysis: Analysis = Analysis()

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
