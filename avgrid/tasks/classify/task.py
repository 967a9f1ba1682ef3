"""The classification task: its settings, and the prompt and JSON schema that its fields make."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from avgrid.errors import InputError, Problems
from avgrid.settings import Name
from avgrid.tasks.base import Ask, Task, Truths
from avgrid.tasks.classify.fields import AnyField, Boolean, Choice, Number, true_values
from avgrid.tasks.classify.metrics import OF_TRANSCRIPTS, RULES, metrics_of
from avgrid.tasks.metrics import Metric
from avgrid.tasks.prompts import TRANSCRIPT, Prompt
from avgrid.tasks.scoring import Scorer, ScoringOptions


class Classify(Task):
    type: Literal["classify"]
    fields: dict[Name, AnyField] = Field(min_length=1)
    """One call answers them all."""
    prompt: Prompt | None = None
    """Replaces the prompt that the fields generate."""
    constrained: bool = False
    """Force replies into the JSON schema. That hides the null answers which a model would give."""

    scores_recognisers: ClassVar[bool] = True

    def ask(self, *, reads_transcript: bool, takes_system: bool) -> Ask:
        prompt = self.ask_in(self.instruction(), reads_transcript=reads_transcript, takes_system=takes_system)
        return Ask(prompt, self.json_schema() if self.constrained else None)

    def ask_in(self, wording: str, *, reads_transcript: bool, takes_system: bool) -> str:
        return f'The speaker says: "{TRANSCRIPT}"\n{wording}' if reads_transcript else wording

    def reply_form(self, wording: str) -> str | None:
        asks_for_json = "json" in wording.lower() or re.search(r'\{\s*"', wording)
        has_own = self.prompt is not None or (asks_for_json and all(f'"{n}"' in wording for n in self.fields))
        return None if has_own else self.instruction()

    def truth_columns(self) -> dict[str, bool]:
        return {field.truth or name: field.type == "transcript" for name, field in self.fields.items()}

    # The generated words are in the cells' keys. Rewording them would bill every user again.
    def instruction(self, *, reads_transcript: bool = False) -> str:
        if self.prompt is not None:
            return self.prompt
        lines = [f'- "{name}": {_describe(field)}' for name, field in self.fields.items()]
        head = (
            "Judge only from what you were given. Reply with one JSON object and nothing else. Its keys are:"
        )
        return "\n".join([head, *lines])

    def json_schema(self) -> dict[str, Any]:
        return _object({name: _schema(field) for name, field in self.fields.items()})

    def custom_prompt(self) -> str | None:
        return self.prompt

    def reply_keys(self) -> Sequence[str]:
        return list(self.fields)

    def suits_recognisers(self) -> bool:
        return any(field.type in ("transcript", "language") for field in self.fields.values())

    def check_truths(self, truths: Truths, problems: Problems, place: str) -> list[str]:
        notes = []
        for name, field in self.fields.items():
            with problems.at(f"{place}: task.fields.{name}"):
                notes += _check_field(name, field, truths.values(field.truth or name))
        return notes

    @classmethod
    def possible_metrics(cls) -> Sequence[Metric]:
        return [*RULES, *OF_TRANSCRIPTS]

    def metrics(self) -> Sequence[Metric]:
        return [metric for field in self.fields.values() for metric in metrics_of(field)]

    def scorer(self, options: ScoringOptions) -> Scorer:
        from avgrid.tasks.classify.scorer import ClassifyScorer

        return ClassifyScorer(self.fields, options)


def _check_field(name: str, field: AnyField, rows: list[tuple[str, str]]) -> list[str]:
    counts = Counter(text for _, text in rows)
    truths = {text: true_values(field, text) for text in counts}
    if unknown := [text for text, values in truths.items() if values and None in values]:
        first_place = {text: place for place, text in reversed(rows)}
        remedy = "Write true or false, or add it to `unscored`."
        if isinstance(field, Choice | Number):
            remedy = f"Add it to `{'labels' if isinstance(field, Choice) else 'values'}` or to `unscored`."
        raise InputError(
            *(
                f"'{text}' ({first_place[text]}; {counts[text]} in all) is no value of it. {remedy}"
                for text in unknown
            )
        )
    unscored = sum(counts[text] for text, values in truths.items() if values is None)
    if not unscored:
        return []
    if unscored == len(rows):
        raise InputError(f"no row has a true value in '{field.truth or name}'. Fill it in, or set `truth`.")
    return [f"{unscored} of {len(rows)} rows have no true value for '{name}', and are not scored on it."]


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
