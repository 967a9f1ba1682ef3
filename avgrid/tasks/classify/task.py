"""The classification task: its settings, and the prompt and JSON schema that its fields make."""

from typing import Any, Literal

from pydantic import Field

from avgrid.settings import Name, Settings
from avgrid.tasks.classify.fields import AnyField, Boolean
from avgrid.tasks.prompts import Prompt
from avgrid.tasks.transcribe.task import TRANSCRIPT


class Classify(Settings):
    type: Literal["classify"]
    fields: dict[Name, AnyField] = Field(min_length=1)
    """One call answers them all."""
    prompt: Prompt | None = None
    """Replaces the prompt that the fields generate."""
    constrained: bool = False
    """Force replies into the JSON schema. That hides the null answers which a model would give."""

    # The generated words are in the cells' keys. Rewording them would bill every user again.
    def instruction(self) -> str:
        if self.prompt is not None:
            return self.prompt
        lines = [f'- "{name}": {_describe(field)}' for name, field in self.fields.items()]
        head = (
            "Judge only from what you were given. Reply with one JSON object and nothing else. Its keys are:"
        )
        return "\n".join([head, *lines])

    def cascade_instruction(self) -> str:
        return f'The speaker says: "{TRANSCRIPT}"\n{self.instruction()}'

    def json_schema(self) -> dict[str, Any]:
        return _object({name: _schema(field) for name, field in self.fields.items()})


def _extras(field: AnyField) -> dict[str, tuple[str, int]]:
    """What is asked for beside the prediction: its description and its maximum."""
    extras = {}
    if isinstance(field, Boolean) and field.score:
        extras["score"] = ("from 0 for surely false to 1 for surely true", 1)
    if field.confidence:
        extras["confidence"] = ("from 0 to 100", 100)
    return extras


def _describe(field: AnyField) -> str:
    form = field.wanted()
    if (count := field.segments) > 1:
        form = f"a list of {count} values, for {count} equal parts of the video in order, each {form}"
    if extras := _extras(field):
        parts = [f'"prediction" ({form})', *(f'"{name}" ({words})' for name, (words, _) in extras.items())]
        form = "an object with " + " and ".join(parts)
    return f"{field.question} Give {form}." if field.question else f"{form}."


def _schema(field: AnyField) -> dict[str, Any]:
    schema = field.value_schema()
    if field.segments > 1:
        schema = {"type": "array", "items": schema, "minItems": field.segments, "maxItems": field.segments}
    extras = {
        name: {"type": "number", "minimum": 0, "maximum": top} for name, (_, top) in _extras(field).items()
    }
    return _object({"prediction": schema, **extras}) if extras else schema


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
