"""The fields of a `classify` task: what each asks for, and what counts as its true value."""

import json
import re
import unicodedata
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from avgrid.settings import Name, Settings

SEGMENT_BREAK = "|"
Value = str | float | bool
_TRUE, _FALSE = {"true", "yes", "1"}, {"false", "no", "0"}


def folded(text: str) -> str:
    """Without case, and with one space between words, however they were joined."""
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFKC", text).casefold())).strip()


class BaseField(Settings):
    truth: Name | None = None
    """The column that holds the right answer. By default it has the field's name."""
    question: str | None = None
    """What the generated prompt says of this field."""
    confidence: bool = False
    """Ask how sure the model is, from 0 to 100."""
    unscored: list[Name] = []
    """True values that the field cannot express, such as N/A. Like blanks, they are not scored."""
    segments: int = Field(1, ge=1, le=256)
    """Ask for one value for each of this many equal parts of a video. The truth lists its parts with `|`."""

    def wanted(self) -> str:
        """The form of a value, in the prompt's words."""
        raise NotImplementedError

    def value_schema(self) -> dict[str, Any]:
        raise NotImplementedError

    def true_value(self, text: str) -> Value | None:
        """None if the table's text is no value of this field."""
        raise NotImplementedError

    def is_right(self, predicted: Value, truth: Value) -> bool:
        return predicted == truth

    def is_unscored(self, text: str) -> bool:
        return not text.strip() or folded(text) in map(folded, self.unscored)


class Choice(BaseField):
    type: Literal["choice", "language"]
    """A recogniser that takes no prompt answers `language` with the code that it detects."""
    labels: dict[Name, list[Name]] = Field(min_length=2)
    """A list; or a map from each label to its other spellings, in replies and in the table."""

    @field_validator(
        "labels", mode="before", json_schema_input_type=list[str | int] | dict[str, list[str | int]]
    )
    @classmethod
    def _from_list(cls, labels: Any) -> Any:
        return {str(label): [] for label in labels} if isinstance(labels, list) else labels

    @model_validator(mode="after")
    def _spellings_differ(self) -> Self:
        for label, others in self.labels.items():
            for spelling in (label, *others):
                if (other := self.spellings[folded(spelling)]) != label:
                    raise ValueError(f"'{spelling}' stands for both {label} and {other}. Keep one.")
        return self

    @cached_property
    def spellings(self) -> dict[str, str]:
        return {folded(word): label for label, others in self.labels.items() for word in (label, *others)}

    def wanted(self) -> str:
        return "one of " + ", ".join(f'"{label}"' for label in self.labels)

    def value_schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": list(self.labels)}

    def true_value(self, text: str) -> str | None:
        return self.spellings.get(folded(text))


class Number(BaseField):
    type: Literal["number"]
    tolerance: float = Field(0, ge=0)
    """A prediction this near the truth, or nearer, is right."""
    min: float | None = None
    max: float | None = None
    """The range that the prompt names. A prediction outside it is still scored."""
    values: dict[Name, float] = {}
    """Numbers for words in the table or in replies, such as `twenties: 25`."""

    def wanted(self) -> str:
        bounds = (f" {word} {n:g}" for word, n in (("from", self.min), ("up to", self.max)) if n is not None)
        return "a number" + "".join(bounds)

    def value_schema(self) -> dict[str, Any]:
        bounds = {"minimum": self.min, "maximum": self.max}
        return {"type": "number"} | {name: bound for name, bound in bounds.items() if bound is not None}

    def true_value(self, text: str) -> float | None:
        if re.fullmatch(r"[-+]?\d{1,15}(\.\d+)?", text.strip()):
            return float(text)
        return next((number for word, number in self.values.items() if folded(word) == folded(text)), None)

    def is_right(self, predicted: Value, truth: Value) -> bool:
        return abs(float(predicted) - float(truth)) <= self.tolerance + 1e-9


class Boolean(BaseField):
    type: Literal["boolean"]
    score: bool = True
    """Also ask for a score, from 0 (surely false) to 1 (surely true)."""

    def wanted(self) -> str:
        return "true or false"

    def value_schema(self) -> dict[str, Any]:
        return {"type": "boolean"}

    def true_value(self, text: str) -> bool | None:
        word = text.strip().casefold()
        return True if word in _TRUE else False if word in _FALSE else None


class Transcript(BaseField):
    type: Literal["transcript"]
    truth: Name | None = "text"
    segments: Literal[1] = 1

    def wanted(self) -> str:
        return "the exact words spoken, in their own language and script"

    def value_schema(self) -> dict[str, Any]:
        return {"type": "string"}

    def true_value(self, text: str) -> str:
        return text


AnyField = Annotated[Choice | Number | Boolean | Transcript, Field(discriminator="type")]


def true_values(field: BaseField, text: str) -> list[Value | None] | None:
    """The truth of each part that the table lists. None if the cell is not to be scored."""
    parts = [text] if isinstance(field, Transcript) else text.split(SEGMENT_BREAK)
    return None if any(map(field.is_unscored, parts)) else [field.true_value(part) for part in parts]


def stretched(values: list[Any], count: int) -> list[Any]:
    """The value in force at the middle of each of `count` equal parts."""
    return [values[(2 * part + 1) * len(values) // (2 * count)] for part in range(count)]


def paired(field: BaseField, truth: str, predicted: list[Any]) -> list[tuple[Any, Any]]:
    """The true and the predicted value of each part. A lone prediction stands for all parts."""
    values = true_values(field, truth) or []
    count = max(field.segments, len(values))
    return list(zip(stretched(values, count), stretched(predicted, count), strict=True))


def spelled(values: list[Value | None]) -> str:
    """As a table would hold them. A null is blank."""
    return SEGMENT_BREAK.join(
        value if isinstance(value, str) else "" if value is None else json.dumps(value).removesuffix(".0")
        for value in values
    )
