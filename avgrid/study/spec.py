"""The keys of a study file."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from avgrid.models.base import Model
from avgrid.models.registry import AnyModel, Cascade, Hybrid
from avgrid.settings import Name, Settings, study_folder
from avgrid.stimuli.face.detect import DetectorSettings
from avgrid.stimuli.picture.base import NoVideo, Picture
from avgrid.stimuli.picture.lip_synced import LipSyncVideo
from avgrid.stimuli.picture.recorded import NaturalVideo, StillVideo
from avgrid.stimuli.sound.chain import AnySound
from avgrid.study.analysis import Analysis
from avgrid.study.judges import Judge
from avgrid.study.limits import Limits
from avgrid.study.sweeps import SWEPT
from avgrid.study.table_keys import KEYS, AnyTable, TableSettings, from_python
from avgrid.tasks.prompts import Prompt
from avgrid.tasks.registry import AnyTask
from avgrid.tasks.respond.metrics import CONTROL_SIMILARITY
from avgrid.tasks.transcribe.task import Transcribe

NO_VIDEO = "none"


def _has_a_type(video: Any) -> Any:
    """Unlike a level of `noise`, it is never null or a list of effects."""
    if not (isinstance(video, Picture) or (isinstance(video, dict) and "type" in video)):
        raise ValueError(
            "a video condition needs a `type`: still, wav2lip, natural or none. "
            "Write it as in {type: still}, or {type: still, effects: [grey]}."
        )
    return video


AnyPicture = Annotated[
    LipSyncVideo | StillVideo | NaturalVideo | NoVideo,
    Field(discriminator="type"),
    BeforeValidator(_has_a_type),
]


class ClipFilter(Settings):
    """Clips outside these bounds are left out, with a note."""

    min_s: float = Field(0, ge=0)
    max_s: float | None = Field(None, gt=0)
    min_dbfs: float | None = Field(None, le=0)
    """The lowest root-mean-square level, in decibels of full scale."""
    max_dbfs: float | None = Field(None, le=0)


class Balance(Settings):
    """A seeded choice of equally many samples from each group, spread over as many subjects as it has."""

    by: list[Name] = []
    """Attributes. Each combination of their values is a group."""
    each: list[Name | Annotated[list[Name], Field(min_length=1)]] = []
    """In place of `by`: entries of `analysis.compare`, each of which gets a draw of its own."""
    per_group: int = Field(ge=1)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.by) == bool(self.each):
            raise ValueError(
                "give either `by`, for one draw from every combination of some attributes, "
                "or `each`, for a draw on each attribute in turn."
            )
        return self


class Study(Settings):
    name: Name
    about: str = ""
    """A sentence or two that the report shows under its title. It is in no cell's key."""
    seed: int = Field(0, ge=0)
    """Fixes the order of work and the permutations."""
    faces: AnyTable | None = None
    """A table of image, optional face_id, box and landmarks, then any attributes."""
    clips: AnyTable | None = None
    """A table of audio, text, optional clip_id, speaker and item, then any attributes."""
    samples: AnyTable | None = None
    """In place of both: any of sample_id, image, image2, audio, video and text, then attributes."""
    clip_filter: ClipFilter | None = None
    balance: Balance | None = None
    exclude: list[Name] = []
    """The ids of faces to leave out."""
    detector: DetectorSettings | None = None
    """Given, it checks every face. Otherwise YuNet runs only if lip-sync or a mouth crop needs it."""
    noise: Annotated[dict[Name, AnySound], Field(min_length=1), SWEPT] = {"clean": None}
    """Each level is null, a list of effects, or a file and snr_db. A list of values is a sweep."""
    video: Annotated[dict[Name, AnyPicture], Field(min_length=1), SWEPT] | None = None
    """By default `still` for faces, `natural` for samples with pictures, else `none`."""
    task: AnyTask = Transcribe()
    prompts: dict[Name, Prompt | None] | None = Field(None, min_length=1)
    """Named wordings, each of which every cell is asked in. They may tell attributes. Null is the usual."""
    models: dict[Name, AnyModel] = Field(min_length=1)
    judges: dict[Name, Judge] = {}
    """The models that score the answers of a `respond` task."""
    repeats: int = Field(1, ge=1, le=1000)
    """How often each cell is asked, to measure a model's own noise."""
    analysis: Analysis = Analysis()
    limits: Limits = Limits()

    @field_validator(*KEYS.values(), mode="before")
    @classmethod
    def _tables_from_python(cls, given: Any, info: ValidationInfo) -> Any:
        return from_python(given, str(info.field_name), study_folder(info))

    @field_validator("video")
    @classmethod
    def _none_means_none(cls, video: dict[str, Any] | None) -> dict[str, Any] | None:
        if video and NO_VIDEO in video and not isinstance(video[NO_VIDEO], NoVideo):
            raise ValueError(f"the name '{NO_VIDEO}' is kept for cells without video. Choose another.")
        return video

    @field_validator("noise", "video", "prompts", mode="before")
    @classmethod
    def _levels_have_names(cls, levels: Any, info: ValidationInfo) -> Any:
        if isinstance(levels, list | str):
            raise ValueError(f"each level needs a name, as in `{info.field_name}: {{first: …, second: …}}`.")
        return levels

    @field_validator("task", mode="before")
    @classmethod
    def _transcribe_by_default(cls, task: Any) -> Any:
        return {"type": "transcribe", **task} if isinstance(task, dict) else task

    @model_validator(mode="after")
    def _tables_fit(self) -> Self:
        if self.samples and (self.clips or self.faces):
            raise ValueError(
                "samples are not crossed with anything. Remove `clips` and `faces`, or `samples`."
            )
        if not self.samples and not self.clips:
            raise ValueError("the key 'clips' is missing. Add it, or `samples`.")
        for key, table in (("exclude", "faces"), ("clip_filter", "clips"), ("balance", "samples")):
            if getattr(self, key) and not getattr(self, table):
                raise ValueError(f"`{key}` is for {table}, and the study has none. Remove it.")
        for name, picture in self.shown_videos().items():
            needed = picture.needed_table() or ("samples" if self.samples else "faces")
            if needed == "samples" and not self.samples:
                raise ValueError(f"video '{name}' needs samples. Give another type, or remove it.")
            if needed == "faces" and not self.faces:
                raise ValueError(f"video '{name}' needs faces. Add `faces: <table>`, or remove it.")
        return self

    @model_validator(mode="after")
    def _judges_have_responses(self) -> Self:
        if self.judges and not self.task.judged:
            raise ValueError("`judges` score responses. Add `task: {type: respond}`, or remove them.")
        return self

    @model_validator(mode="after")
    def _remedies_name_models(self) -> Self:
        if self.analysis.remedies and not self.task.transcribes:
            raise ValueError("`analysis.remedies` change transcripts, and this task makes none. Remove them.")
        self.analysis.check_remedies(self.models)
        for name, model in self.models.items():
            if isinstance(model, Hybrid) and not self.task.transcribes:
                raise ValueError(f"models.{name}: a hybrid mends transcripts, and this task makes none.")
        return self

    @model_validator(mode="after")
    def _metrics_are_the_tasks(self) -> Self:
        known = self.metric_names()
        for name in self.analysis.named_metrics():
            if name == CONTROL_SIMILARITY.name and name not in known:
                raise ValueError(
                    f"analysis: {name} sets each response against the text control's. "
                    "Give `task: {type: respond, text_control: true}`, or remove it."
                )
            if name not in known:
                raise ValueError(
                    f"analysis: this study's task has no metric '{name}'. Choose from: {', '.join(known)}."
                )
        return self

    def tables(self) -> dict[str, TableSettings]:
        """Those that it has, by their kind: face, clip or sample."""
        return {
            kind: given if isinstance(given, TableSettings) else TableSettings.model_construct(file=given)
            for kind, key in KEYS.items()
            if (given := getattr(self, key))
        }

    def metric_names(self) -> list[str]:
        """All that its report holds, or can be asked for."""
        metrics = [
            *self.task.metrics(),
            *(each for judge in self.judges.values() for each in judge.metrics()),
        ]
        if (
            any(isinstance(model, Cascade) for model in self.models.values())
            and not self.task.scores_recognisers
        ):
            metrics += Transcribe.possible_metrics()
        own = [metric.name for metric in self.analysis.own_metrics()]
        return list(dict.fromkeys([*(metric.name for metric in metrics), *own]))

    def entries(self) -> Iterator[tuple[str, Model]]:
        """Each model whose settings are given, with the parts of cascades and hybrids, and judges."""
        for name, model in self.models.items():
            parts = (
                {name: model}
                if isinstance(model, Model)
                else {f"{name}.first": model.first, name: model.second}
            )
            yield from ((name, part) for name, part in parts.items() if isinstance(part, Model))
        for name, judge in self.judges.items():
            if isinstance(judge.model, Model):
                yield f"judges.{name}", judge.model

    def shown_videos(self) -> dict[str, Picture]:
        """The video conditions that show something."""
        if self.video is not None:
            return {name: video for name, video in self.video.items() if not isinstance(video, NoVideo)}
        if self.samples:
            return {"natural": NaturalVideo(type="natural")}
        return {"still": StillVideo(type="still")} if self.faces else {}

    def has_audio_only(self) -> bool:
        """Whether a model that can see is also asked without a picture."""
        return self.video is not None and len(self.shown_videos()) < len(self.video)
