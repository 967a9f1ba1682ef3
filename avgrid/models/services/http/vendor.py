"""What the makers' recognisers share: a language, a region, and further options."""

from abc import abstractmethod
from collections.abc import Mapping, Set
from typing import Any, ClassVar

from pydantic import Field, JsonValue, field_validator, model_validator

from avgrid.hub import Pins
from avgrid.models import redaction
from avgrid.models.base import Answer, Input
from avgrid.models.services.base import checked_address
from avgrid.models.services.client import CallError
from avgrid.models.services.http import paths
from avgrid.models.services.http.base import HttpService
from avgrid.models.services.http.exchange import Incoming
from avgrid.settings import Name

AUTO = "auto"


class Vendor(HttpService):
    language: Name
    """The service's code for it, or `auto` to have it detected."""
    model: Name | None = None
    region: str | None = Field(None, pattern=r"^[a-z0-9-]+$")
    base_url: str | None = Field(None, repr=False)
    """In place of the maker's address."""
    options: dict[str, JsonValue] = Field({}, repr=False)
    """Further options, by the service's names. They replace avgrid's own, and null removes one."""
    billing_step_s: float = Field(1, ge=0)
    """Each call's sound is billed as a whole number of these."""

    LANGUAGE: ClassVar[str]  # an example
    OWN_OPTIONS: ClassVar[Mapping[str, str]]  # those that `options` may not hold, and the remedy for each

    @model_validator(mode="before")
    @classmethod
    def _has_a_language(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("language") is None:
            raise ValueError(
                f"add `language`, such as {cls.LANGUAGE}, or `{AUTO}` to have it detected. Detection may "
                "take an accent for another language."
            )
        return given

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        return None if url is None else checked_address(url)

    @field_validator("options")
    @classmethod
    def _leave_the_reply_readable(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        remedies = {name.replace("_", "").lower(): remedy for name, remedy in cls.OWN_OPTIONS.items()}
        for name in options:
            if remedy := remedies.get(name.replace("_", "").lower()):
                raise ValueError(f"`{name}` cannot be given here. {remedy}")
        return options

    def identify(self, pins: Pins) -> dict[str, Any]:
        self._address = self.base_url or self._default_address()
        named: dict[str, Any] = {"endpoint": self._address}
        if self.identity:
            named = {"identity": self.identity}
        shaping = {"model": self.model, "language": self.language, "options": self._shaping()}
        return dict(redaction.for_key({"type": self.type, **named, **shaping}))

    def consumes(self) -> Set[Input]:
        return {"audio"}

    @property
    def called(self) -> str:
        return self.model or self.type

    def sent(self) -> dict[str, Any]:
        return super().sent() | {"options": self.options}

    def read(self, reply: Incoming) -> Answer:
        if error := reply.refusal():
            raise self._explained(reply, error)
        if not isinstance(reply.json, dict):
            raise reply.garbled()
        if error := reply.hidden_error():
            raise error
        try:
            return self._answer(reply.json)
        except paths.Lacks as lack:
            raise reply.unreadable(f"holds no transcript ({lack})") from None

    def fields(self) -> dict[str, Any]:
        """All the options of a call."""
        return _merged(self._usual(), self.options)

    def _shaping(self) -> dict[str, Any]:
        return self.fields()

    def _needs_key(self) -> bool:
        return self.base_url is None

    def _explained(self, reply: Incoming, error: CallError) -> CallError:
        """Where the service's own words say more than its status."""
        return error

    @abstractmethod
    def _default_address(self) -> str: ...

    @abstractmethod
    def _usual(self) -> dict[str, Any]:
        """The options that get the words as they were said, all of them and nothing else."""

    @abstractmethod
    def _answer(self, body: dict[str, Any]) -> Answer: ...


def _merged(usual: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    both = {
        name: _merged(usual[name], value)
        for name, value in given.items()
        if isinstance(value, dict) and isinstance(usual.get(name), dict)
    }
    return {name: value for name, value in {**usual, **given, **both}.items() if value is not None}


def of_one_channel(channels: list[Any]) -> None:
    """The sound is mono. A second channel's words would count as inserted."""
    if len({channel for channel in channels if channel is not None}) > 1:
        raise paths.Lacks("it has several channels, and one was sent")
