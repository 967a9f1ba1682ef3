"""What all services over plain HTTP share: prices by the minute or the call, and one client."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from pydantic import Field, SerializationInfo, field_serializer

from avgrid.models import redaction
from avgrid.models.base import Answer
from avgrid.models.services.base import Service, Usage
from avgrid.models.services.client import CallError, Client, Message, Size
from avgrid.models.services.http.exchange import Incoming, Outgoing


class HttpService(Service):
    usd_per_audio_minute: float | None = Field(None, ge=0)
    usd_per_call: float | None = Field(None, ge=0)
    """It is added to any price by the minute."""
    billing_step_s: float = Field(0, ge=0)
    """Each call's sound is billed as a whole number of these."""

    PRICES: ClassVar[str] = "`usd_per_audio_minute` or `usd_per_call`"

    @field_serializer(
        "url", "base_url", "headers", "query", "body", "form", "options", when_used="json", check_fields=False
    )
    def _for_files(self, value: Any, info: SerializationInfo) -> Any:
        name = info.field_name  # type: ignore[attr-defined]
        return redaction.without_secrets({"type": self.type, name: value})[name]

    def estimate(self, size: Size) -> Usage:
        step_s = self.billing_step_s
        audio_s = step_s * math.ceil(round(size.audio_s / step_s, 9)) if step_s else size.audio_s
        return Usage(0, 0, audio_s=audio_s, calls=1)

    def cost_usd(self, usage: Usage) -> float | None:
        if self.usd_per_audio_minute is None and self.usd_per_call is None:
            return None
        return (self.usd_per_audio_minute or 0) * usage.audio_s / 60 + (self.usd_per_call or 0) * usage.calls

    def connect(self, key: str | None) -> Client:
        return HttpClient(self, key)

    def _located(self) -> dict[str, Any]:
        return super()._located() | {"type": self.type}

    @abstractmethod
    def request(self, message: Message, key: str | None) -> Outgoing: ...

    @abstractmethod
    def read(self, reply: Incoming) -> Answer:
        """Of a reply with any status. Raises `CallError` unless it is surely the model's answer."""


class HttpClient(Client):
    def __init__(self, model: HttpService, key: str | None) -> None:
        import httpx2

        super().__init__(key, model.sent())
        redaction.keep_out_of_logs(model.address, *sorted(self._keys | self._secrets))
        self._model, self._key = model, key
        # A redirect would take the key, and people's voices, to an address that the study does not name.
        self._http = httpx2.AsyncClient(
            follow_redirects=False, timeout=model.timeout_s, limits=httpx2.Limits(max_connections=None)
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def ask(self, message: Message) -> Answer:
        request = self._model.request(message, await self._credential())
        found = await self._http.request(**request.arguments())
        self._http.cookies.clear()  # or a server could carry one cell over into the next
        reply = Incoming(found.status_code, found.headers, found.content, found.charset_encoding)
        try:
            answer = self._model.read(reply)
        except CallError:
            raise
        except Exception as error:
            raise reply.unreadable(f"could not be read ({type(error).__name__})") from None
        cost_usd = self._model.cost_usd(self._model.estimate(message.size))
        return dataclasses.replace(self._discreet(answer), cost_usd=cost_usd)

    async def _credential(self) -> str | None:
        return self._key


def joined(texts: Iterable[str], between: str = " ") -> str:
    """A reply's segments. With a space between them, they need none of their own."""
    if between != " ":
        return between.join(texts)
    return " ".join(filter(None, map(str.strip, texts)))
