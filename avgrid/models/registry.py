"""Finding a kind of model by its `type`: avgrid's own, a pair of them, or a user's."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationInfo, field_validator

from avgrid.errors import describe, suggestion
from avgrid.models.base import Model
from avgrid.models.plugin_code import ENTRY_POINT_GROUP, type_of
from avgrid.settings import NAME_OR_SETTINGS, Name, Settings
from avgrid.tasks.prompts import TRANSCRIPT, Prompt

BUILT_IN = {
    "whisper": "avgrid.models.local.whisper:Whisper",
    "whisper_flamingo": "avgrid.models.local.flamingo:Flamingo",
    "transformers": "avgrid.models.local.transformers_model:HubModel",
    "vllm": "avgrid.models.vllm.model:Vllm",
    "gemini": "avgrid.models.services.gemini:Gemini",
    "openai": "avgrid.models.services.openai:OpenAI",
    "http": "avgrid.models.services.http.templated:Http",
    "azure_speech": "avgrid.models.services.http.azure:AzureSpeech",
    "google_speech": "avgrid.models.services.http.google:GoogleSpeech",
    "deepgram": "avgrid.models.services.http.deepgram:Deepgram",
    "elevenlabs": "avgrid.models.services.http.elevenlabs:ElevenLabs",
    "omnivinci": "avgrid.models.local.subprocess_model:OmniVinci",
    "lfm2_audio": "avgrid.models.local.subprocess_model:Lfm2Audio",
    "cascade": "avgrid.models.registry:Cascade",
    "hybrid": "avgrid.models.registry:Hybrid",
    "python": "avgrid.models.own.function:Function",
    "command": "avgrid.models.own.command:Command",
}
# In this context users' functions and commands are only described, so that nothing they name is read or run.
AS_RECORDED = {"as recorded": True}
# What a function reads where it could hear nothing: as a cascade's `second`, and as a judge's `model`.
_READS_AS = {"second": ["text", "image"], "model": ["text"]}


def _parse(given: Any, info: ValidationInfo, place: str | None) -> "Model | Pair":
    """`place` is the key that it stands under."""
    if isinstance(given, Model | Pair):
        return _instance(given, info)
    if callable(given):
        given = {"type": "python", "function": given}
    if not isinstance(given, dict) or not isinstance(given.get("type"), str):
        raise ValueError("a model needs a `type`, as in {type: whisper, model: openai/whisper-tiny}.")
    if given["type"] in ("python", "command") and info.context is AS_RECORDED:
        from avgrid.models.own.recorded import Recorded

        return Recorded.of(given)
    if given["type"] == "python" and (inputs := _READS_AS.get(place or "")):
        given = {"inputs": inputs, **given}
    return find_kind(given["type"]).model_validate(given, context=info.context)


def _instance(given: "Model | Pair", info: ValidationInfo) -> "Model | Pair":
    """One of avgrid's, or of a plug-in's, has the keys that it would have in a study file."""
    from avgrid.models.own.instance import Instance
    from avgrid.models.services.base import Service

    kind = type(given)
    if isinstance(given, Pair) or kind.__module__.startswith("avgrid."):
        return given.model_copy()
    is_service = isinstance(given, Service)
    holds_more = kind.__private_attributes__.keys() - Model.__private_attributes__.keys()
    if (name := type_of(type(given))) and (is_service or not holds_more):
        model = given.model_copy(update={"type": name})
        model._files = {}
        return model
    if is_service:
        raise ValueError(
            f"{kind.__name__} is a service. Name it in an entry point, so that its budget is kept."
        )
    return Instance.of(given, info.context)


def _parse_any(given: Any, info: ValidationInfo) -> "Model | Pair":
    return _parse(given, info, info.field_name)


def _parse_part(given: Any, info: ValidationInfo) -> "Model | str":
    holder = info.data["type"] if info.data and "type" in info.data else "cascade"
    place = info.field_name if holder == "cascade" else None
    part = given if isinstance(given, str) else _parse(given, info, place)
    if isinstance(part, Pair):
        raise ValueError(f"a {holder} cannot hold {'another' if part.type == holder else 'a'} {part.type}.")
    return part


_Part = Annotated[
    Model | str, PlainValidator(_parse_part, json_schema_input_type=dict[str, Any] | str), NAME_OR_SETTINGS
]


class Pair(Settings):
    """Two models that make one answer."""

    type: str
    first: _Part
    second: _Part


class Cascade(Pair):
    """One model's transcript, handed with the face to a second model that writes the final answer."""

    type: Literal["cascade"] = "cascade"
    first: _Part
    """The model that listens: its settings, or the name of another model of the study."""
    second: _Part
    """The model that reads the transcript and sees the face. It gets no sound."""
    prompt: Prompt | None = None
    """What the second model is asked. The default depends on the task."""

    @field_validator("prompt")
    @classmethod
    def _has_a_place_for_the_transcript(cls, prompt: str | None) -> str | None:
        if prompt is not None and TRANSCRIPT not in prompt:
            raise ValueError(f"put {TRANSCRIPT} where the first model's words should go.")
        return prompt


class Hybrid(Pair):
    """One model's transcript, in which the segments that are dense with fillers are another's."""

    type: Literal["hybrid"] = "hybrid"
    first: _Part
    """A recogniser that gives segments: its settings, or the name of another model of the study."""
    second: _Part
    """The model that hears the doubtful segments, and nothing else."""
    filler_rate: float = Field(5, ge=0, lt=100)
    """A segment is doubtful if more than this percentage of its words are fillers."""
    fillers: list[Name] | None = Field(None, min_length=1)
    """By default those of `analysis.fillers`."""


AnyModel = Annotated[
    Model | Pair, PlainValidator(_parse_any, json_schema_input_type=dict[str, Any]), NAME_OR_SETTINGS
]


def find_kind(name: str) -> type[Model | Pair]:
    if name in BUILT_IN:
        return resolve_name(BUILT_IN[name])
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plugins.names:
        raise ValueError(f"unknown type '{name}'. {suggestion(name, [*BUILT_IN, *sorted(plugins.names)])}")
    try:
        kind = plugins[name].load()
    except Exception as error:
        raise ValueError(f"{plugins[name].value} could not be imported ({describe(error)}).") from error
    if not (isinstance(kind, type) and issubclass(kind, Model)) or kind.__abstractmethods__:
        raise ValueError(
            f"{plugins[name].value} must subclass avgrid.Model and define `consumes` and `load`."
        )
    return kind
