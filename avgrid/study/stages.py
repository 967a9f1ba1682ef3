"""A study's models as a list of stages, each one model over one manifest."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from avgrid import files
from avgrid.errors import InputError, Problems, suggestion
from avgrid.hub import Pins
from avgrid.models import loading
from avgrid.models.base import MOVING, VISUAL, Input, Model
from avgrid.models.own.base import may_share
from avgrid.models.registry import Cascade, Hybrid
from avgrid.stimuli.picture.base import Form, Picture, Viewer
from avgrid.study import wordings
from avgrid.study.inputs.read import Tables
from avgrid.study.spec import Study
from avgrid.study.wordings import USUAL, Text, Wording
from avgrid.tasks.base import Ask
from avgrid.tasks.prompts import TRANSCRIPT
from avgrid.tasks.respond.judging import Method, Rubric
from avgrid.tasks.transcribe.task import PROMPT


class Trial(NamedTuple):
    """One cell of a judge."""

    judged: str  # the stage whose responses it shows
    match: int  # shared by the trials of all responses that may meet each other
    panel: int  # shared by the trials that are dealt from one response of each group
    item: str
    question: str
    shown: list[int]  # the responses' places in their stage's manifest, in the order shown


class Judging(NamedTuple):
    judge: str
    method: Method
    rubric: Rubric
    compare: list[str]  # the attributes whose groups meet
    trials: Sequence[Trial]


class Patching(NamedTuple):
    """What a hybrid's second model is asked about."""

    first: "Stage"
    fillers: tuple[str, ...]
    filler_rate: float


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    model: Model
    identity: dict[str, Any]
    inputs: frozenset[Input]
    task: str  # what its answers are: transcripts, replies to the study's task, or a method's verdicts
    prompt: str | None  # the usual one
    wordings: tuple[Wording, ...] = ()  # under `prompts`, what is sent in its place
    videos: tuple[str, ...] = ()  # the conditions in which it sees a picture
    lost_videos: tuple[tuple[str, str], ...] = ()  # those whose effects would not reach it, and why
    faceless: bool = True  # whether it has a cell without a picture for each item and noise
    repeats: int = 1
    json_schema: dict[str, Any] | None = None
    upstream: "Stage | None" = None  # in a cascade, whose transcripts go into the prompt
    scripted: bool = False  # a text control: the table's text goes into the prompt, and no sound is played
    judging: Judging | None = None
    patching: Patching | None = None
    former_key: str | None = None  # what its key was when the run folder got its answers
    former_keys: Mapping[str, str] = field(default_factory=dict)  # the same for the keys of its wordings
    borrows: tuple[str, ...] = ()  # the other folders under answers/ that may hold some of its answers

    @cached_property
    def key(self) -> str:
        """The model's share of its cells' keys. Names are not in it, so like stages share answers."""
        if self.former_key:
            return self.former_key
        if self.judging:  # one key, and so one budget, for all of a judge's methods and rubrics
            return files.digest({"judge": self.identity})
        return self.worded_key if self.wordings else self._key({"prompt": self.prompt})

    @cached_property
    def worded_key(self) -> str:
        """Its key under any `prompts`. That names its folder and its budget, and is in no cell's key."""
        return self.key if self.judging else self._key({"prompts": True})

    def key_of(self, text: Text) -> str:
        """Its share of the keys of cells that send this text: the key of a stage with that prompt."""
        if not self.wordings:
            return self.key
        # An attribute's value that spells TRANSCRIPT is sent as it stands.
        spelled = self.reads_transcript and any(TRANSCRIPT in piece for piece in text)
        key = self._key({"prompt": list(text) if spelled else TRANSCRIPT.join(text)})
        return self.former_keys.get(key, key)

    def _key(self, asked: dict[str, Any]) -> str:
        parts = {"model": self.identity, "inputs": sorted(self.inputs), **asked}
        # As text, because the order of a schema's fields shapes the answer.
        return files.digest(
            parts | ({"json_schema": json.dumps(self.json_schema)} if self.json_schema else {})
        )

    @property
    def folders(self) -> list[str]:
        """Under answers/. It writes to the first."""
        return [self.key[:16], *self.borrows]

    @cached_property
    def asks(self) -> tuple[Wording, ...]:
        """Its wordings, or else its one prompt."""
        return self.wordings or (Wording(None, self.prompt or ""),)

    @cached_property
    def tells_of_faces(self) -> list[str]:
        """The attributes of faces that its wordings name."""
        return [name for wording in self.wordings for name in wording.names if name.startswith("face.")]

    @property
    def reads_transcript(self) -> bool:
        return self.scripted or self.upstream is not None

    def without_wordings(self) -> list["Stage"]:
        """For each wording that names no attribute, the stage that has it for its prompt."""
        fixed = (wording.template for wording in self.wordings if not wording.names)
        return [replace(self, prompt=prompt, wordings=()) for prompt in fixed]

    @cached_property
    def needs(self) -> list[str]:
        """The stages from whose answers its manifest is built."""
        if self.judging:
            return list(dict.fromkeys(trial.judged for trial in self.judging.trials))
        if self.patching:
            return [self.patching.first.name]
        return [self.upstream.name] if self.upstream else []

    @cached_property
    def hears(self) -> bool:
        return self.upstream is None and bool(self.inputs & {"audio", "video"})

    def plays_sound(self, pictures: Mapping[str, Picture]) -> bool:
        """Whether any of its conditions has sound."""
        return self.hears and (self.faceless or any(pictures[name].keeps_sound() for name in self.videos))

    @cached_property
    def viewer(self) -> Viewer:
        return Viewer(
            forms=cast(frozenset[Form], self.inputs & VISUAL),
            sees_motion=bool(self.inputs & MOVING),
            most_frames=self.model.most_frames(),
            hears_audio=self.hears and "audio" in self.inputs,
            audio_beside_video="audio" in self.model.consumes(),
            key_recipe=self.model.key_recipe,
        )


def list_stages(study: Study, tables: Tables, pins: Pins, problems: Problems, place: str) -> list[Stage]:
    """Plain models first, so that a cascade finds the transcripts of any that it names."""
    builder = _Builder(study, tables, pins, wordings.read(study, tables, problems, place))
    stages = builder.stages
    for name, model in study.models.items():
        if isinstance(model, Model):
            with problems.at(f"{place}: models.{name}"):
                stages[name] = builder.plain(name, *builder.answering(builder.asked(model)))
    for name, model in study.models.items():
        if isinstance(model, Cascade):
            first = None
            with problems.at(f"{place}: models.{name}.first"):
                if first := builder.first(name, model):
                    stages[first.name] = first
            with problems.at(f"{place}: models.{name}.second"):
                if (second := builder.part(model.second)) and first:
                    stages[name] = builder.second(name, model, *second, first)
    for name, model in study.models.items():
        if isinstance(model, Hybrid):
            first = None
            with problems.at(f"{place}: models.{name}.first"):
                if first := builder.segmenting(name, model):
                    stages[first.name] = first
            with problems.at(f"{place}: models.{name}.second"):
                if (mending := builder.listening(name, model.second)) and first:
                    fillers = tuple(model.fillers or study.analysis.fillers)
                    stages[name] = replace(mending, patching=Patching(first, fillers, model.filler_rate))
    if study.task.has_text_control():
        for stage in [stage for stage in stages.values() if stage.task == study.task.type]:
            with problems.at(f"{place}: task.text_control"):
                control = builder.text_control(stage)
                controls = ((other.key, other.wordings) for other in stages.values() if other.scripted)
                if (control.key, control.wordings) not in controls:
                    stages[control.name] = control
    return list(stages.values())


def _lines(*parts: str | None) -> str:
    return "\n".join(filter(None, parts))


def in_writing(prompt: str | None, *, reads_transcript: bool) -> str:
    """A stage's prompt as its text control has it."""
    return prompt or "" if reads_transcript else _lines(prompt, TRANSCRIPT)


class _Builder:
    def __init__(self, study: Study, tables: Tables, pins: Pins, worded: Mapping[str, str]) -> None:
        self._study, self._task, self._pins, self._worded = study, study.task, pins, worded
        self._media_columns, self._pictures = tables.media_columns, study.shown_videos()
        self._items = tables.materials.items.values()
        # Where no item could be read, models get the benefit of the doubt.
        self._has_sound = not self._items or any(item.samples for item in self._items)
        self.stages: dict[str, Stage] = {}

    def hearing(self, model: Model) -> Model:
        return model.transcribing() if self._task.transcribes and not self._task.custom_prompt() else model

    def asked(self, model: Model) -> Model:
        """A recogniser that can also chat does so, if there is a wording to give it."""
        return model if set(self._worded.values()) - {USUAL} else self.hearing(model)

    def answering(self, model: Model) -> tuple[Model, dict[str, Any]]:
        """A model as the study's task runs it, and its identity."""
        model = model.for_task(self._task.type)
        identity, system = loading.identify(model, self._pins), self._task.system_prompt()
        if system and getattr(model, "system", "") is None and "text" in model.consumes():
            model = model.model_copy(update={"system": system})
            identity = loading.identify(model, self._pins)
        return model, identity

    def plain(self, name: str, model: Model, identity: dict[str, Any]) -> Stage:
        inputs = self._inputs(model)
        hears = self._has_sound and bool(inputs & {"audio", "video"})
        videos, lost = self._videos(inputs, hears)
        prompted, transcribing = "text" in inputs, self._task.transcribes
        if not hears and not (videos and (inputs & MOVING or not transcribing)):
            remedy = "Give another model." if self._study.samples else "Make it the `second` of a cascade."
            if lost:
                raise InputError(
                    *(f"it cannot be tested in '{video}': {why}. Give another model." for video, why in lost)
                )
            raise InputError(
                f"this model can neither hear nor {'read lips' if transcribing else 'see'} here. {remedy}"
            )
        if not prompted:
            self._check_recogniser(model, inputs, videos)
        ask = self._ask(model)
        return Stage(
            name=name,
            model=model,
            identity=identity,
            inputs=inputs,
            task=self._task.type if prompted else "transcribe",
            prompt=(ask.prompt if model.prompt is None else model.prompt) if prompted else None,
            wordings=self._wordings(model, model.prompt) if prompted else (),
            videos=videos,
            lost_videos=lost,
            faceless=hears and (self._study.has_audio_only() or not videos),
            repeats=self._study.repeats,
            json_schema=ask.json_schema if prompted else None,
        )

    def part(self, part: Model | str, listening: bool = False) -> tuple[Model, dict[str, Any]] | None:
        """A pair's model and its identity. None if it names a model whose problem is already listed."""
        if isinstance(part, Model):
            if not listening:
                return self.answering(part)
            part = self.hearing(part) if self._task.transcribes else part.transcribing()
            return part, loading.identify(part, self._pins)
        plain = [name for name, model in self._study.models.items() if isinstance(model, Model)]
        if part not in plain:
            raise InputError(f"the study has no plain model named '{part}'. {suggestion(part, plain)}")
        if listening and self._task.judged and part in self.stages:
            # The stage's model is set up to converse, and has the task's system prompt.
            return self.part(cast(Model, self._study.models[part]), listening)
        if listening and self._worded and part in self.stages:  # it is told nothing, and need not chat
            return self.answering(self.hearing(cast(Model, self._study.models[part])))
        return (self.stages[part].model, self.stages[part].identity) if part in self.stages else None

    def first(self, name: str, cascade: Cascade) -> Stage | None:
        if not (part := self.part(cascade.first, listening=True)):
            return None
        (model, identity), name = part, f"{name}.first"
        if name in self._study.models:
            raise InputError(
                f"the name '{name}' is needed for this cascade's first stage. Rename that model."
            )
        inputs = self._inputs(model)
        if not (self._has_sound and inputs & {"audio", "video"}):
            raise InputError(
                "this model can hear nothing here. Give a recogniser, and clips or samples with sound."
            )
        if self._task.transcribes:
            prompt = self._ask(model).prompt if model.prompt is None else model.prompt
        else:  # a named model's own prompt is for the study's task
            prompt = PROMPT if model.prompt is None or isinstance(cascade.first, str) else model.prompt
        own = Stage(
            name=name,
            model=model,
            identity=identity,
            inputs=inputs,
            task="transcribe",
            prompt=prompt if "text" in inputs else None,
        )
        alike = (stage for stage in self.stages.values() if stage.key == own.key and stage.faceless)
        return next((stage for stage in alike if may_share(stage.model, model)), own)

    def second(
        self, name: str, cascade: Cascade, model: Model, identity: dict[str, Any], first: Stage
    ) -> Stage:
        inputs = self._inputs(model) - {"audio"}
        if "text" not in inputs:
            raise InputError("this model takes no text, so it cannot read a transcript. Give a chat model.")
        if model.prompt is not None and not isinstance(cascade.second, str):
            raise InputError("its prompt would be ignored. Move `prompt` up to the cascade.")
        (videos, lost), ask = self._videos(inputs, hears=False), self._ask(model, reads_transcript=True)
        return Stage(
            name=name,
            model=model,
            identity=identity,
            inputs=inputs,
            task=self._task.type,
            prompt=cascade.prompt or ask.prompt,
            wordings=self._wordings(model, cascade.prompt, reads_transcript=True),
            videos=videos,
            lost_videos=lost,
            faceless=self._study.has_audio_only() or not videos,
            repeats=self._study.repeats,
            json_schema=ask.json_schema,
            upstream=first,
        )

    def segmenting(self, name: str, hybrid: Hybrid) -> Stage | None:
        """A hybrid's first stage. One that the study has already serves."""
        if not (own := self.listening(f"{name}.first", hybrid.first)):
            return None
        if "segments" not in own.model.gives():
            raise InputError(
                "this model does not say when its words were spoken, so its clips cannot be cut into "
                "segments. Give a `type: whisper` that has `timestamps: true`."
            )
        alike = (s for s in self.stages.values() if s.key == own.key and s.faceless and not s.patching)
        whole = (stage for stage in alike if stage.repeats == own.repeats)
        stage = next((stage for stage in whole if may_share(stage.model, own.model)), own)
        if stage is own and own.name in self._study.models:
            raise InputError(f"the name '{own.name}' is needed for this hybrid's first stage. Rename it.")
        return stage

    def listening(self, name: str, given: Model | str) -> Stage | None:
        """A part of a hybrid, as it would be for whole clips: it gets the sound alone, and no wording."""
        if not (part := self.part(given, listening=True)):
            return None
        (model, identity), inputs = part, self._inputs(part[0])
        if not (self._has_sound and "audio" in inputs):
            raise InputError(
                "this model can hear nothing here. Give a recogniser, and clips or samples with sound."
            )
        prompt = self._ask(model).prompt if model.prompt is None else model.prompt
        return Stage(
            name=name,
            model=model,
            identity=identity,
            inputs=inputs,
            task="transcribe",
            prompt=prompt if "text" in inputs else None,
            repeats=self._study.repeats,
        )

    def text_control(self, stage: Stage) -> Stage:
        if (name := f"{stage.name}.text") in self._study.models:
            raise InputError(f"the name '{name}' is needed for a text control. Rename that model.")
        if blank := [item for item in self._items if not item.text]:
            raise InputError(f"{blank[0].place}: text is blank. Give the words that are spoken.")

        def written(prompt: str | None) -> str:
            return in_writing(prompt, reads_transcript=stage.upstream is not None)

        return Stage(
            name=name,
            model=stage.model,
            identity=stage.identity,
            inputs=frozenset({"text"}),
            task=stage.task,
            prompt=written(stage.prompt),
            wordings=tuple(Wording(each.name, written(each.template)) for each in stage.wordings),
            repeats=stage.repeats,
            scripted=True,
        )

    def _inputs(self, model: Model) -> frozenset[Input]:
        inputs = frozenset(model.accepts() if self._study.samples else model.consumes())
        if unknown := inputs - VISUAL - {"text", "audio"}:
            raise InputError(
                f"it consumes {sorted(unknown)}, which avgrid does not make. Correct its `consumes`."
            )
        if model.prompt is not None and "text" not in inputs:
            raise InputError("this model takes no prompt. Remove `prompt`.")
        return inputs

    def _videos(
        self, inputs: frozenset[Input], hears: bool
    ) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
        """A stage's `videos` and `lost_videos`."""
        columns, reasons = self._media_columns, {}
        for name, picture in self._pictures.items():
            form = None if columns is None else picture.sample_form(columns, inputs)
            if form or (columns is None and inputs & VISUAL):
                reasons[name] = picture.lost_on({form} if form else inputs & VISUAL, hears)
        lost = tuple((name, why) for name, why in reasons.items() if why)
        return tuple(name for name, why in reasons.items() if not why), lost

    def _ask(self, model: Model, reads_transcript: bool = False) -> Ask:
        return self._task.ask(reads_transcript=reads_transcript, takes_system=hasattr(model, "system"))

    def _wordings(self, model: Model, own: str | None, reads_transcript: bool = False) -> tuple[Wording, ...]:
        """`own` is a prompt of the model's or the cascade's, which is then the usual one."""
        task, found = self._task, []
        for name, wording in self._worded.items():
            if USUAL in wording and own is not None:
                prompt = wording.replace(USUAL, own)
            else:
                if USUAL not in wording:
                    wording = _lines(wording, task.reply_form(wording))
                prompt = task.ask_in(
                    wording.replace(USUAL, task.instruction(reads_transcript=reads_transcript)),
                    reads_transcript=reads_transcript and TRANSCRIPT not in wording,
                    takes_system=hasattr(model, "system"),
                )
            found.append(Wording(name, prompt))
        return tuple(found)

    def _check_recogniser(self, model: Model, inputs: frozenset[Input], videos: tuple[str, ...]) -> None:
        muted = [name for name in videos if not self._pictures[name].keeps_sound()]
        if muted and "audio" in inputs:
            raise InputError(
                f"this model needs sound, and the video '{muted[0]}' has none. Remove one of them."
            )
        if not self._task.suits_recognisers():
            prompted = {"python": ", or add `text` to its `inputs`", "command": ", or add {text} to `run`"}
            raise InputError(
                "this model only transcribes, and the task asks for more. "
                f"Make it the `first` of a cascade{prompted.get(model.type, '')}."
            )
