"""A study's models as a list of stages, each one model over one manifest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from avgrid import files
from avgrid.errors import InputError, Problems, suggestion
from avgrid.hub import Pins
from avgrid.models.base import MOVING, VISUAL, Input, Model
from avgrid.models.registry import Cascade
from avgrid.study.spec import Study


@dataclass(frozen=True)
class Stage:
    name: str
    model: Model
    identity: dict[str, Any]
    inputs: frozenset[Input]
    prompt: str | None
    videos: tuple[str, ...]  # the conditions in which it sees a face
    faceless: bool  # whether it also has one cell per clip and noise, without a face
    repeats: int
    upstream: "Stage | None" = None  # in a cascade, whose transcripts go into the prompt

    @cached_property
    def key(self) -> str:
        """The model's share of its cells' keys. Names are not in it, so like stages share answers."""
        return files.digest({"model": self.identity, "inputs": sorted(self.inputs), "prompt": self.prompt})

    @property
    def hears(self) -> bool:
        return self.upstream is None and bool(self.inputs & {"audio", "video"})


def list_stages(study: Study, pins: Pins, problems: Problems, place: str) -> list[Stage]:
    """Plain models first, so that a cascade finds the transcripts of any that it names."""
    stages: dict[str, Stage] = {}
    for name, model in study.models.items():
        if isinstance(model, Model):
            with problems.at(f"{place}: models.{name}"):
                stages[name] = _plain(study, name, model, model.identify(pins))
    for name, model in study.models.items():
        if isinstance(model, Cascade):
            first = None
            with problems.at(f"{place}: models.{name}.first"):
                if first := _first(study, name, model, stages, pins):
                    stages[first.name] = first
            with problems.at(f"{place}: models.{name}.second"):
                if (second := _part(study, model.second, stages, pins)) and first:
                    stages[name] = _second(study, name, model, *second, first)
    return list(stages.values())


def _plain(
    study: Study, name: str, model: Model, identity: dict[str, Any], listen_only: bool = False
) -> Stage:
    inputs = frozenset(model.consumes())
    if unknown := inputs - VISUAL - {"text", "audio"}:
        raise InputError(
            f"it consumes {sorted(unknown)}, which avgrid does not make. Correct its `consumes`."
        )
    if model.prompt is not None and "text" not in inputs:
        raise InputError("this model takes no prompt. Remove `prompt`.")
    prompt = (study.task.prompt if model.prompt is None else model.prompt) if "text" in inputs else None
    videos = tuple(study.shown_videos()) if inputs & VISUAL and not listen_only else ()
    hears = bool(inputs & {"audio", "video"})
    if not hears and not (videos and inputs & MOVING):
        raise InputError("this model can neither hear nor read lips here. Make it the `second` of a cascade.")
    return Stage(
        name,
        model,
        identity,
        inputs,
        prompt,
        videos,
        hears and (study.has_audio_only() or not videos),
        1 if listen_only else study.repeats,
    )


def _part(
    study: Study, part: Model | str, stages: dict[str, Stage], pins: Pins
) -> tuple[Model, dict[str, Any]] | None:
    """A cascade's model and its identity. None if it names a model whose problem is already listed."""
    if isinstance(part, Model):
        return part, part.identify(pins)
    plain = [name for name, model in study.models.items() if isinstance(model, Model)]
    if part not in plain:
        raise InputError(f"the study has no plain model named '{part}'. {suggestion(part, plain)}")
    return (stages[part].model, stages[part].identity) if part in stages else None


def _first(study: Study, name: str, cascade: Cascade, stages: dict[str, Stage], pins: Pins) -> Stage | None:
    if not (part := _part(study, cascade.first, stages, pins)):
        return None
    own = _plain(study, f"{name}.first", *part, listen_only=True)
    if own.name in study.models:
        raise InputError(
            f"the name '{own.name}' is needed for this cascade's first stage. Rename that model."
        )
    return next((stage for stage in stages.values() if stage.key == own.key and stage.faceless), own)


def _second(
    study: Study, name: str, cascade: Cascade, model: Model, identity: dict[str, Any], first: Stage
) -> Stage:
    inputs = frozenset(model.consumes()) - {"audio"}
    if "text" not in inputs:
        raise InputError("this model takes no text, so it cannot read a transcript. Give a chat model.")
    if model.prompt is not None and not isinstance(cascade.second, str):
        raise InputError("its prompt would be ignored. Move `prompt` up to the cascade.")
    videos = tuple(study.shown_videos()) if inputs & VISUAL else ()
    return Stage(
        name,
        model,
        identity,
        inputs,
        cascade.prompt,
        videos,
        study.has_audio_only() or not videos,
        study.repeats,
        first,
    )
