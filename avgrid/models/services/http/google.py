"""`type: google_speech`: Google Cloud Speech-to-Text. With a `project` it is version 2, and otherwise 1."""

import base64
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from avgrid.hub import Pins
from avgrid.models.base import Answer
from avgrid.models.services.client import CallError, Client, Message
from avgrid.models.services.http import google_sign_in, paths
from avgrid.models.services.http.base import joined
from avgrid.models.services.http.exchange import Incoming, Outgoing
from avgrid.models.services.http.vendor import AUTO, Vendor, of_one_channel
from avgrid.settings import Name
from avgrid.stimuli.media.audio import RATE_HZ

_ONE_UTTERANCE = ("latest_short", "short", "telephony_short")
_BESIDE_RESULTS = {"metadata", "requestId", "totalBilledTime", "speechAdaptationInfo", "usingLegacyModels"}


class GoogleSpeech(Vendor):
    type: Literal["google_speech"] = "google_speech"
    model: Name
    """Such as latest_long, or with a `project`, long or chirp_3."""
    project: str | None = Field(None, pattern=r"^[a-z0-9.:-]+$")
    """Picks version 2 of the API, which takes a credentials file in place of an API key."""

    KEY_VARIABLE: ClassVar[str] = "GOOGLE_API_KEY"
    LANGUAGE: ClassVar[str] = "en-US"
    OWN_OPTIONS: ClassVar[Mapping[str, str]] = {
        "model": "Set `model` beside `options`.",
        "languageCode": "Set `language` beside `options`.",
        **dict.fromkeys(
            ("encoding", "sampleRateHertz", "audioChannelCount", "explicitDecodingConfig"),
            "The sound goes as a mono WAV file. Remove it.",
        ),
    }

    @field_validator("options")
    @classmethod
    def _as_on_the_wire(cls, options: dict[str, JsonValue]) -> Any:
        """The service takes both styles of names, and an option must replace avgrid's own in either."""
        return {re.sub("_(.)", lambda found: found[1].upper(), name): it for name, it in options.items()}

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        if self.model in _ONE_UTTERANCE:
            raise ValueError(
                f"{self.model} stops at the first pause, so slow speakers would lose words. "
                f"Use {'long' if self.project else 'latest_long'}."
            )
        if not self.project and (self.language == AUTO or self.model.startswith("chirp")):
            raise ValueError(f"Chirp and `language: {AUTO}` are in version 2 of the API. Add `project`.")
        if self.project and self.model.startswith("chirp") and self.region in (None, "global"):
            raise ValueError("Chirp is served in some regions only. Add `region`, such as us or eu.")
        if "languageCodes" in self.options and self.language != AUTO:
            raise ValueError(
                f"`languageCodes` would replace `language`. Remove it, or set `language: {AUTO}`."
            )
        return self

    def identify(self, pins: Pins) -> dict[str, Any]:
        return super().identify(pins) | {"api": "v2" if self.project else "v1"}

    def longest_audio_s(self) -> float:
        return 60

    def quota_name(self, key: str | None) -> list[str | None]:
        """All models of a project share one."""
        return [self.quota] if self.quota else [self.address, self.project or key]

    def read_key(self) -> str | None:
        by_file = self.project and not self.api_key_env
        return google_sign_in.read_file() if by_file else super().read_key()

    def connect(self, key: str | None) -> Client:
        if self.project and not self.api_key_env:
            return google_sign_in.SignedIn(self, key or "")
        return super().connect(key)

    def request(self, message: Message, key: str | None) -> Outgoing:
        sound = base64.b64encode(message.attachments[0].data).decode()
        if not self.project:
            return Outgoing(
                url=f"{self.address}/v1/speech:recognize",
                headers={"x-goog-api-key": key} if key else {},
                body={"config": self.fields(), "audio": {"content": sound}},
            )
        recogniser = f"projects/{self.project}/locations/{self.region or 'global'}/recognizers/_"
        return Outgoing(
            url=f"{self.address}/v2/{recogniser}:recognize",
            headers={"Authorization": f"Bearer {key}"},
            body={"config": self.fields(), "content": sound},
        )

    def _default_address(self) -> str:
        return f"https://{'' if self.region in (None, 'global') else f'{self.region}-'}speech.googleapis.com"

    def _usual(self) -> dict[str, Any]:
        if self.project:
            return {"autoDecodingConfig": {}, "languageCodes": [self.language], "model": self.model}
        sound = {"encoding": "LINEAR16", "sampleRateHertz": RATE_HZ}
        return sound | {"languageCode": self.language, "model": self.model}

    def _answer(self, body: dict[str, Any]) -> Answer:
        """Each result is a stretch of the sound. Whatever is empty is left out: a list, or a text."""
        if "results" not in body and (not body or body.keys() & _BESIDE_RESULTS):
            return Answer(status="empty")
        results = paths.values(body, "results[*]")
        of_one_channel([result.get("channelTag") or None for result in results])
        best = ((result.get("alternatives") or [{}])[0] for result in results)
        return Answer(joined(each.get("transcript", "") for each in best))

    def _explained(self, reply: Incoming, error: CallError) -> CallError:
        if reply.status == 429 and re.search("per ?day", reply.shown, re.IGNORECASE):
            return CallError("exhausted", f"the quota is spent ({error})")
        return CallError("denied", error.text) if error.kind == "forbidden" else error
