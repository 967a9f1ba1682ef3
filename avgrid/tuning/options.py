"""The settings of a tuning, besides those that its study gives."""

from typing import Any, Self

from pydantic import Field, ValidationError, model_validator

from avgrid.errors import InputError
from avgrid.settings import Name, Settings

_LORA_RATE, _WHOLE_RATE = 5e-4, 2e-5


class Options(Settings):
    whole: bool
    rank: int = Field(ge=1, le=1024)
    epochs: float = Field(gt=0, le=10_000)
    batch_size: int = Field(ge=1)
    accumulate: int = Field(ge=1)
    learning_rate: float | None = Field(gt=0, le=1)
    validation: float = Field(gt=0, lt=1)
    test: float = Field(gt=0, lt=1)
    weights: dict[Name, float]
    balance: bool
    augment: bool
    validate_every: int | None = Field(ge=1)
    seed: int = Field(ge=0)
    workers: int = Field(ge=1)

    @classmethod
    def of(cls, **given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(*map(_explain, error.errors())) from None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("--validation and --test leave no share of speakers for training. Lower them.")
        if self.batch_size % (self.workers * self.accumulate):
            raise ValueError(
                f"a batch of {self.batch_size} clips cannot be cut into {self.workers * self.accumulate} "
                "equal parts. Give a --batch-size that is a multiple of --workers times --accumulate."
            )
        for group, weight in self.weights.items():
            if weight <= 0:
                raise ValueError(f"the weight of '{group}' is {weight:g}. Give one above 0.")
        return self

    @property
    def rate(self) -> float:
        return self.learning_rate or (_WHOLE_RATE if self.whole else _LORA_RATE)

    @property
    def clips_a_pass(self) -> int:
        """How many one worker takes through the network at once."""
        return self.batch_size // (self.workers * self.accumulate)


def flag(name: str) -> str:
    return "--weight" if name == "weights" else f"--{name.replace('_', '-')}"


def _explain(detail: Any) -> str:
    message = detail["msg"].removeprefix("Value error, ")
    if not detail["loc"]:
        return str(message)
    return f"{flag(detail['loc'][0])} is {detail['input']!r}: {message[0].lower()}{message[1:]}."
