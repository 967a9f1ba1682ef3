"""What the services that take prompts and count tokens share: their settings, keys, prices and estimates."""

import dataclasses
import json
import math
import os
from abc import abstractmethod
from collections.abc import Iterator, Set
from contextlib import suppress
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, JsonValue, field_serializer, field_validator, model_validator

from avgrid.errors import InputError
from avgrid.hub import Pins
from avgrid.models import redaction
from avgrid.models.base import Answer, Input, Request
from avgrid.models.pictures import pictures
from avgrid.models.services.base import Service, Usage, checked_address
from avgrid.models.services.client import Message, Size
from avgrid.models.services.usage import Receipt
from avgrid.settings import Name, Settings
from avgrid.tasks.prompts import Prompt
from avgrid.tasks.replies import said

Medium = Literal["audio", "image", "frames", "video"]
_CHARACTERS_A_TOKEN = 4


class Prices(Settings):
    """US dollars for a million tokens, before any discount for batches."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    """Thinking is billed as output."""
    audio: float | None = Field(None, ge=0)
    """For input tokens of sound, where they cost more than others."""


class TokenService(Service):
    model: Name
    """The service's name for the model."""
    base_url: str | None = Field(None, repr=False)

    inputs: list[Medium] | None = None
    """What the model gets besides text. `video` has its sound; without a face it is plain audio."""
    prompt: Prompt | None = None
    """Replaces the task's prompt."""
    system: Prompt | None = None
    """A system prompt."""
    max_frames: int = Field(8, ge=1)
    """With `frames`, this many evenly spaced frames are sent as images."""
    max_tokens: int | None = Field(None, ge=1)
    """Of a reply, thinking included."""
    temperature: float | None = Field(None, ge=0)
    """Not sent unless given: several models refuse or ignore it."""
    seed: int | None = Field(None, ge=0)
    """Each repeat adds one."""
    json_schema: dict[str, JsonValue] | None = None
    """Constrains replies: to a string, or to an object of which one property is the answer."""
    answer_field: Name | None = None
    """That property, if the schema has several."""

    tokens_per_minute: int | None = Field(None, ge=1)
    """Input and output together."""
    usd_per_million_tokens: Prices | None = None
    expected_output_tokens: int = Field(100, ge=0)
    """Of a typical reply, thinking included. For estimates only."""

    PRICES: ClassVar[str] = "`usd_per_million_tokens: {input: …, output: …}`"
    USUAL_INPUTS: ClassVar[tuple[Medium, ...]]  # of a face and a clip, unless the study gives `inputs`
    POSSIBLE_INPUTS: ClassVar[tuple[Medium, ...]]  # of a sample
    URL_VARIABLE: ClassVar[str]  # the SDK's own
    SHAPING: ClassVar[set[str]] = {
        "system",
        "max_tokens",
        "temperature",
        "seed",
        "json_schema",
        "answer_field",
    }

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        return None if url is None else checked_address(url)

    @field_serializer("base_url", when_used="json")
    def _address_for_files(self, url: str | None) -> str | None:
        return url and str(redaction.without_secrets({"base_url": url})["base_url"])

    @model_validator(mode="after")
    def _names_the_answer(self) -> Self:
        if self.answer_field and self.answer_field not in self._properties():
            raise ValueError(f"`json_schema` has no property '{self.answer_field}'. Correct `answer_field`.")
        if self.json_schema and self.json_schema.get("type") != "string" and not self._field():
            raise ValueError("say which property of `json_schema` is the answer, with `answer_field`.")
        return self

    def identify(self, pins: Pins) -> dict[str, Any]:
        # Settled here, so that a worker's environment cannot send the cells somewhere else.
        try:
            moved = self.base_url or os.environ.get(self.URL_VARIABLE)
            self._address = checked_address(moved) if moved else self._default_address()
        except ValueError as error:
            raise InputError(f"{self.URL_VARIABLE}: {error}") from None
        named: dict[str, Any] = {"model": self.model, "endpoint": self._address}
        if self.identity:
            named = {"model": self.identity, "declared": True}
        # Only what is set, so that a later release's new setting changes no key.
        settings = self.model_dump(include=self.SHAPING, exclude_none=True)
        # Keys sort every mapping, but a model writes a schema's properties in the order given.
        if any(names != sorted(names) for names in _orders(settings)):
            settings["property_order"] = list(_orders(settings))
        frames = {"max_frames": self.max_frames} if "frames" in (self.inputs or ()) else {}
        return dict(redaction.for_key({"type": self.type, **named, **settings, **frames}))

    def consumes(self) -> Set[Input]:
        return {"text", *(self.USUAL_INPUTS if self.inputs is None else self.inputs)}

    def accepts(self) -> Set[Input]:
        return {*self.consumes(), *(self.POSSIBLE_INPUTS if self.inputs is None else ())}

    def most_frames(self) -> int:
        return self.max_frames

    def images_seen(self, request: Request) -> list[np.ndarray]:
        return pictures(request, self.max_frames)

    @property
    def called(self) -> str:
        return self.model

    def token_limit(self) -> int | None:
        return self.tokens_per_minute

    def estimate(self, size: Size) -> Usage:
        """By Gemini's published rates. A run corrects them by what it is billed."""
        text = math.ceil((size.characters + len(self.system or "")) / _CHARACTERS_A_TOKEN)
        sound = math.ceil(self._sound_tokens_a_second() * size.audio_s)
        reply = min(self.expected_output_tokens, self.max_tokens or math.inf)
        return Usage(text + sound + self._picture_tokens(size), reply, sound, size.audio_s)

    def cost_usd(self, usage: Usage) -> float | None:
        if not (prices := self.usd_per_million_tokens):
            return None
        surcharge = 0 if prices.audio is None else usage.audio_tokens * (prices.audio - prices.input)
        return (usage.input_tokens * prices.input + surcharge + usage.output_tokens * prices.output) / 1e6

    def schema_for(self, message: Message) -> dict[str, Any] | None:
        return message.json_schema or self.json_schema

    def finish(self, answer: Answer, size: Size, receipt: Receipt, tasked: bool) -> Answer:
        """Price an answer, and unwrap it unless the schema was the task's, which parses its own replies."""
        guess = self.estimate(size)  # a service that names no tokens must not make a budget endless
        sent = receipt.input_tokens or min(guess.input_tokens, receipt.total_tokens or math.inf)
        written: float | None = receipt.output_tokens
        if written is None:
            written = max(guess.output_tokens, len(answer.text) / _CHARACTERS_A_TOKEN)
        heard = guess.audio_tokens if receipt.audio_tokens is None else receipt.audio_tokens
        usage = Usage(sent, max(written, (receipt.total_tokens or 0) - sent), min(sent, heard), size.audio_s)
        # A gateway's figure may be its fee alone, and the study's prices may leave its fee out.
        costs = [cost for cost in (self.cost_usd(usage), receipt.cost_usd) if cost is not None]
        answer = dataclasses.replace(
            answer,
            input_tokens=receipt.input_tokens,
            output_tokens=receipt.output_tokens,
            cost_usd=max(costs, default=None),
        )
        return self._unwrap(answer) if self.json_schema and not tasked and answer.status == "ok" else answer

    def _unwrap(self, answer: Answer) -> Answer:
        # As it came first, because the answer itself may speak of tags and fences.
        for text in (answer.text, said.statement(answer.text)):
            with suppress(ValueError, KeyError, TypeError):
                value = json.loads(text)
                value = value[field] if (field := self._field()) else value
                break
        else:
            return dataclasses.replace(answer, status="invalid")
        text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
        return dataclasses.replace(answer, text=text)

    def _properties(self) -> list[str]:
        properties = (self.json_schema or {}).get("properties")
        return list(properties) if isinstance(properties, dict) else []

    def _field(self) -> str | None:
        return self.answer_field or (names[0] if len(names := self._properties()) == 1 else None)

    def _sound_tokens_a_second(self) -> int:
        return 32

    @abstractmethod
    def _default_address(self) -> str: ...

    @abstractmethod
    def _picture_tokens(self, size: Size) -> int: ...


def _orders(value: Any) -> Iterator[list[str]]:
    """The names under each `properties` of any schema within, as they are written."""
    if isinstance(value, list):
        for item in value:
            yield from _orders(item)
    elif isinstance(value, dict):
        for name, item in sorted(value.items()):
            if name == "properties" and isinstance(item, dict):
                yield list(item)
                yield from _orders(list(item.values()))
            else:
                yield from _orders(item)
