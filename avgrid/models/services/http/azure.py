"""`type: azure_speech`: Azure's fast transcription. Its API for short audio would stop at a pause."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from avgrid.models.base import Answer
from avgrid.models.services.client import CallError, Message
from avgrid.models.services.http import paths
from avgrid.models.services.http.base import joined
from avgrid.models.services.http.exchange import Incoming, Outgoing
from avgrid.models.services.http.vendor import AUTO, Vendor, of_one_channel
from avgrid.settings import Name

_API_VERSION = "2025-10-15"
_NO_MATCH = ("NoLanguageIdentified", "MultipleLanguagesIdentified")


class AzureSpeech(Vendor):
    type: Literal["azure_speech"] = "azure_speech"
    model: Name | None = None
    """A custom model's address, or the name of one of the enhanced mode. By default the language's own."""

    KEY_VARIABLE: ClassVar[str] = "AZURE_SPEECH_KEY"
    LANGUAGE: ClassVar[str] = "en-US"
    OWN_OPTIONS: ClassVar[Mapping[str, str]] = {
        "audioUrl": "Each cell sends its own sound. Remove it.",
        "channels": "The sound is mono. Remove it.",
    }

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        if not (self.region or self.base_url):
            raise ValueError("add your resource's `region`, such as eastus, or its endpoint as `base_url`.")
        if "locales" in self.options and self.language != AUTO:
            raise ValueError(f"`locales` would replace `language`. Remove it, or set `language: {AUTO}`.")
        if self._is_custom() and self.language == AUTO:
            raise ValueError("a custom model is for one language. Name it in `language`.")
        return self

    def longest_audio_s(self) -> float:
        return 2 * 3600

    def request(self, message: Message, key: str | None) -> Outgoing:
        return Outgoing(
            url=f"{self.address}/speechtotext/transcriptions:transcribe",
            query={"api-version": _API_VERSION},
            headers={"Accept": "application/json"} | ({"Ocp-Apim-Subscription-Key": key} if key else {}),
            form={"definition": self.fields(), "audio": message.attachments[0]},
        )

    def read(self, reply: Incoming) -> Answer:
        """To fail the cells in which it finds no language would drop just the voices that it serves worst."""
        if reply.status in (400, 422) and (code := next((c for c in _NO_MATCH if c in reply.shown), None)):
            return Answer(status="empty", finish_reason=code)
        return super().read(reply)

    def _default_address(self) -> str:
        return f"https://{self.region}.api.cognitive.microsoft.com"

    def _needs_key(self) -> bool:
        return super()._needs_key() or self.address.endswith((".azure.com", ".microsoft.com"))

    def _is_custom(self) -> bool:
        return "://" in (self.model or "")

    def _usual(self) -> dict[str, Any]:
        usual: dict[str, Any] = {"profanityFilterMode": "None"}
        if self.language != AUTO:
            usual["locales"] = [self.language]
        if self._is_custom():
            usual["models"] = {self.language: self.model}
        elif self.model:
            usual["enhancedMode"] = {"enabled": True, "model": self.model}
        return usual

    def _answer(self, body: dict[str, Any]) -> Answer:
        texts = paths.texts(body, "combinedPhrases[*].text")
        of_one_channel([phrase.get("channel") for phrase in body["combinedPhrases"]])
        return Answer(joined(texts))

    def _explained(self, reply: Incoming, error: CallError) -> CallError:
        if reply.status == 403 and "quota" in reply.shown.lower():
            return CallError("exhausted", f"the quota is spent ({error})")
        return CallError("denied", error.text) if "InvalidLocale" in reply.shown else error
