"""`type: elevenlabs`: ElevenLabs' Scribe."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from avgrid.models.base import Answer
from avgrid.models.services.client import CallError, Message
from avgrid.models.services.http import paths
from avgrid.models.services.http.exchange import Incoming, Outgoing
from avgrid.models.services.http.vendor import AUTO, Vendor
from avgrid.settings import Name

_LOGGING = "enable_logging"  # the one option that goes in the query


class ElevenLabs(Vendor):
    type: Literal["elevenlabs"] = "elevenlabs"
    model: Name
    """Such as scribe_v2."""
    region: Literal["us", "eu", "in", "sg"] | None = None
    concurrency: int | None = Field(8, ge=1, le=1000)
    """Calls in flight from each worker. The service limits these, and not the calls of a minute."""

    KEY_VARIABLE: ClassVar[str] = "ELEVENLABS_API_KEY"
    LANGUAGE: ClassVar[str] = "en"
    OWN_OPTIONS: ClassVar[Mapping[str, str]] = {
        "model_id": "Set `model` beside `options`.",
        "language_code": "Set `language` beside `options`.",
        "webhook": "The transcript must come in the reply. Remove it.",
        "use_multi_channel": "The sound is mono. Remove it.",
        **dict.fromkeys(
            ("file", "file_format", "cloud_storage_url", "source_url"),
            "Each cell sends its own sound, as a WAV file. Remove it.",
        ),
    }

    def request(self, message: Message, key: str | None) -> Outgoing:
        return Outgoing(
            url=f"{self.address}/v1/speech-to-text",
            query={_LOGGING: self.options.get(_LOGGING)},
            headers={"xi-api-key": key} if key else {},
            form=self._shaping() | {"file": message.attachments[0]},
        )

    def _default_address(self) -> str:
        place = {None: "", "us": "us."}.get(self.region, f"{self.region}.residency.")
        return f"https://api.{place}elevenlabs.io"

    def _usual(self) -> dict[str, Any]:
        language = None if self.language == AUTO else self.language
        # Tags such as "(background noise)" would be scored as words, and most of all in noise.
        return {"model_id": self.model, "language_code": language, "tag_audio_events": False}

    def _shaping(self) -> dict[str, Any]:
        return {name: value for name, value in self.fields().items() if name != _LOGGING}

    def _answer(self, body: dict[str, Any]) -> Answer:
        return Answer(paths.texts(body, "text")[0])

    def _explained(self, reply: Incoming, error: CallError) -> CallError:
        if "quota_exceeded" in reply.shown:  # which comes as a 401
            return CallError("exhausted", f"the quota is spent ({error})")
        unknown = any(code in reply.shown for code in ("invalid_model_id", "unsupported_model"))
        return CallError("denied", error.text) if unknown else error
