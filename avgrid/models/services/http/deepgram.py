"""`type: deepgram`: Deepgram's API for recordings."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from avgrid.models.base import Answer
from avgrid.models.services.client import CallError, Message
from avgrid.models.services.http import paths
from avgrid.models.services.http.exchange import Incoming, Outgoing
from avgrid.models.services.http.vendor import AUTO, Vendor, of_one_channel
from avgrid.settings import Name

_NO_TRAINING = "mip_opt_out"


class Deepgram(Vendor):
    type: Literal["deepgram"] = "deepgram"
    model: Name
    """Such as nova-3."""
    region: Literal["eu"] | None = None

    KEY_VARIABLE: ClassVar[str] = "DEEPGRAM_API_KEY"
    LANGUAGE: ClassVar[str] = "en"
    OWN_OPTIONS: ClassVar[Mapping[str, str]] = {
        "model": "Set `model` beside `options`.",
        "language": "Set `language` beside `options`.",
        "callback": "The transcript must come in the reply. Remove it.",
        **dict.fromkeys(("encoding", "sample_rate", "channels"), "The sound goes as a WAV file. Remove it."),
    }

    def request(self, message: Message, key: str | None) -> Outgoing:
        return Outgoing(
            url=f"{self.address}/v1/listen",
            query=self.fields(),
            headers={"Authorization": f"Token {key}"} if key else {},
            body=message.attachments[0],
        )

    def _default_address(self) -> str:
        return f"https://api.{self.region}.deepgram.com" if self.region else "https://api.deepgram.com"

    def _usual(self) -> dict[str, Any]:
        usual: dict[str, Any] = {"model": self.model, _NO_TRAINING: True}
        usual |= {"detect_language": True} if self.language == AUTO else {"language": self.language}
        # It drops "uh" and "um" unless asked, and can be asked only of these.
        if self.language.partition("-")[0] == "en" and self.model.startswith("nova"):
            usual["filler_words"] = True
        return usual

    def _shaping(self) -> dict[str, Any]:
        return {name: value for name, value in self.fields().items() if name != _NO_TRAINING}

    def _answer(self, body: dict[str, Any]) -> Answer:
        (text,) = paths.texts(body, "results.channels[0].alternatives[0].transcript")
        of_one_channel([*range(len(body["results"]["channels"]))])
        try:
            served = body["metadata"]["model_info"].values()
            version = ", ".join(sorted(f"{model['name']} {model['version']}" for model in served))
        except (AttributeError, KeyError, TypeError):
            version = ""
        # With detection, each language has a model of its own, which is no change of version.
        return Answer(text, model_version=version if version and self.language != AUTO else None)

    def _explained(self, reply: Incoming, error: CallError) -> CallError:
        lasting = reply.status == 403 or (reply.status == 400 and "No such model" in reply.shown)
        return CallError("denied", error.text) if lasting else error
