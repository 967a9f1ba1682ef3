"""`type: openai`: any server that speaks OpenAI's chat or transcription API, `vllm serve` included."""

import base64
import json
import math
import re
from collections.abc import Set
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, field_serializer, model_validator

from avgrid.hub import Pins
from avgrid.models import finish_reasons, redaction
from avgrid.models.base import Answer, Input, Status
from avgrid.models.services import client, usage
from avgrid.models.services.base import Usage
from avgrid.models.services.client import Attachment, CallError, Client, Message, Size
from avgrid.models.services.token_service import Medium, TokenService
from avgrid.settings import Name

_CHAT_ONLY = {"inputs", "system", "max_frames", "max_tokens", "seed", "json_schema", "reasoning_effort"}
_POLICY_CODES = (
    "content_filter",
    "content_policy_violation",
    "data_inspection_failed",
    "invalid_prompt",
    "moderation_blocked",
)
_BLIND = re.compile(r"(.*/)?gpt-(4o-(mini-)?)?audio-.+")
_TAKES_LANGUAGES = re.compile(r"(.*/)?gpt-transcribe(-.+)?")
_SHUTDOWNS = {  # as the SDK's lists of models give them
    r"gpt-4o-(mini-)?audio-preview.*": "2026-05-07",
    r"tts-1(-hd)?|gpt-4o-mini-tts.*": "2027-01-06",
    r"gpt-4\.1(-mini)?(-2025-04-14)?|gpt-4o(-mini)?(-2024-(07-18|08-06|11-20))?": "2027-01-14",
    r"gpt-audio-mini.*": "2027-01-20",
    r"whisper-1|gpt-4o-(mini-)?transcribe.*": "2027-02-26",
}
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class OpenAI(TokenService):
    type: Literal["openai"] = "openai"
    api: Literal["chat", "transcription"] = "chat"
    language: Name | None = None
    """For transcription, such as `en`."""
    reasoning_effort: Name | None = None
    extra_body: dict[str, JsonValue] | None = Field(None, repr=False)
    """Further fields of each request, for a server's own options."""
    usd_per_audio_minute: float | None = Field(None, ge=0)
    """For a service that bills by time. It is added to any price of tokens."""

    USUAL_INPUTS: ClassVar[tuple[Medium, ...]] = ("audio", "image")
    POSSIBLE_INPUTS: ClassVar[tuple[Medium, ...]] = ("audio", "image", "frames")  # video is vLLM's addition
    KEY_VARIABLE: ClassVar[str] = "OPENAI_API_KEY"
    URL_VARIABLE: ClassVar[str] = "OPENAI_BASE_URL"
    SHAPING: ClassVar[set[str]] = TokenService.SHAPING | {"api", "language", "reasoning_effort", "extra_body"}

    @model_validator(mode="after")
    def _fits_its_api(self) -> Self:
        others = {"language"} if self.api == "chat" else _CHAT_ONLY
        if unused := sorted(others & self.model_dump(exclude_defaults=True).keys()):
            raise ValueError(f"`api: {self.api}` has no use for `{unused[0]}`. Remove it.")
        return self

    @field_serializer("extra_body", when_used="json")
    def _fields_for_files(self, fields: dict[str, JsonValue] | None) -> Any:
        return redaction.without_secrets({"extra_body": fields})["extra_body"]

    def identify(self, pins: Pins) -> dict[str, Any]:
        return super().identify(pins) | self.languages()

    def languages(self) -> dict[str, Any]:
        """The field that stands for `language`, for a model that wants a list."""
        listed = self.language and _TAKES_LANGUAGES.fullmatch(self.model)
        return {"languages": [self.language]} if listed else {}

    def sent(self) -> dict[str, Any]:
        return super().sent() | {"extra_body": self.extra_body}

    def consumes(self) -> Set[Input]:
        return super().consumes() - self._lacks() if self.api == "chat" else {"audio"}

    def accepts(self) -> Set[Input]:
        return super().accepts() - self._lacks() if self.api == "chat" else self.consumes()

    def _lacks(self) -> Set[Input]:
        return {"image", "frames"} if self.inputs is None and _BLIND.fullmatch(self.model) else frozenset()

    def notes(self, inputs: Set[Input], lipsync: bool) -> list[str]:
        notes = super().notes(inputs, lipsync)
        if "use_audio_in_video" in json.dumps(self.extra_body):
            notes.append(
                "uses audio in video, where vLLM's caches can silently answer for another soundtrack. "
                "Start the server with --no-enable-prefix-caching --mm-processor-cache-gb 0."
            )
        elif "video" in inputs and "audio" not in self.consumes():
            notes.append(
                "gets its sound only inside the video, where most servers drop it. Run `avgrid check`."
            )
        if inputs and (self.model == "gpt-audio" or _BLIND.fullmatch(self.model)):
            notes.append("takes no picture, so the service rejects those cells. Set `inputs: [audio]`.")
        for names, day in _SHUTDOWNS.items():
            if self.address == self._default_address() and re.fullmatch(names, self.model):
                notes.append(f"names {self.model}, whose shutdown OpenAI has set for {day}.")
        return notes

    def cost_usd(self, usage: Usage) -> float | None:
        tokens = super().cost_usd(usage)
        if self.usd_per_audio_minute is None:
            return tokens
        return (tokens or 0) + self.usd_per_audio_minute * usage.audio_s / 60

    def connect(self, key: str | None) -> Client:
        return _Client(self, key)

    def _default_address(self) -> str:
        return "https://api.openai.com/v1"

    def _needs_key(self) -> bool:
        return self.address == self._default_address()

    def _picture_tokens(self, size: Size) -> int:
        return 258 * (size.pictures + math.ceil(size.video_s))


class _Client(Client):
    def __init__(self, model: OpenAI, key: str | None) -> None:
        import openai

        super().__init__(key, model.sent())
        self._model = model
        self._sdk = openai.AsyncOpenAI(
            api_key=key or "none", base_url=model.address, timeout=model.timeout_s, max_retries=0
        )
        # The SDK imports each API on first use, which would hold the first call back after its turn.
        api = self._sdk.chat.completions if model.api == "chat" else self._sdk.audio.transcriptions
        self._create = api.with_raw_response.create

    async def close(self) -> None:
        await self._sdk.close()

    async def ask(self, message: Message) -> Answer:
        import openai

        model = self._model
        fields = self._chat(message) if model.api == "chat" else self._transcription(message)
        extra = model.languages() | (model.extra_body or {})
        fields |= {"model": model.model, "temperature": model.temperature, "extra_body": extra or None}
        try:
            raw = await self._create(**{name: value for name, value in fields.items() if value is not None})
        except openai.APIStatusError as error:
            if error.status_code >= 500 or not (block := _block(error.body)):
                raise
            free = model.cost_usd(Usage(0, 0))
            return Answer(
                status="refused", finish_reason=block, input_tokens=0, output_tokens=0, cost_usd=free
            )
        # Servers differ too much in what they leave out for the SDK's own types to be trusted.
        return self._answer(client.read_body(raw.content), raw.headers, message)

    async def say(self, voice: str, instructions: str, text: str) -> bytes:
        speech = await self._sdk.audio.speech.create(
            model=self._model.model,
            voice=voice,
            input=text,
            response_format="wav",
            extra_body=self._model.extra_body,
            **({"instructions": instructions} if instructions else {}),
        )
        if speech.content.lstrip()[:1] not in (b"", b"{", b"<"):
            return bytes(speech.content)
        with client.paid_for(usage.Receipt()):
            body = client.read_body(speech.content)
            raise client.inner_error(client.error_in(body) or body)

    def _chat(self, message: Message) -> dict[str, Any]:
        model, text = self._model, [{"type": "text", "text": message.text}] if message.text else []
        # A text model's template may take nothing but a string.
        content = [*map(_part, message.attachments), *text] if message.attachments else message.text or ""
        system = [{"role": "system", "content": model.system}] if model.system else []
        fields: dict[str, Any] = {
            "messages": [*system, {"role": "user", "content": content}],
            "max_completion_tokens": model.max_tokens,
            "seed": None if model.seed is None else model.seed + message.repeat,
            "reasoning_effort": model.reasoning_effort,
        }
        if schema := model.schema_for(message):
            strict = schema.get("additionalProperties") is False  # OpenAI refuses to be strict otherwise
            form = {"name": "answer", "schema": schema, "strict": strict}
            fields["response_format"] = {"type": "json_schema", "json_schema": form}
        return fields

    def _transcription(self, message: Message) -> dict[str, Any]:
        (sound,) = message.attachments
        file = ("clip.wav", sound.data, sound.mime_type)
        language = None if self._model.languages() else self._model.language
        return {"file": file, "language": language, "response_format": "json"}

    def _answer(self, body: dict[str, Any], headers: Any, message: Message) -> Answer:
        choice = client.first(body.get("choices"))
        reply = choice["message"] if isinstance(choice.get("message"), dict) else {}
        wrote = body.get("text") or any(
            map(reply.get, ("content", "refusal", "reasoning", "reasoning_content"))
        )
        receipt = usage.of_openai(body.get("usage"), headers, bool(wrote))
        with client.paid_for(receipt):
            status: Status | None
            if error := client.error_in(body, choice, reply):
                if not (reason := _block(error) or _filtered(choice)):
                    raise client.inner_error(error)
                text, status = "", "refused"
            elif self._model.api == "transcription" and isinstance(body.get("text"), str):
                text, reason = body["text"], client.text_of(body.get("finish_reason"))
                status = finish_reasons.status_of(reason) if reason else "ok"
            else:
                text, status, reason = _said(choice, reply)
            if status is None:
                raise client.unfinished(reason)
            answer = Answer(
                text, status, model_version=client.text_of(body.get("model")), finish_reason=reason
            )
            return self._model.finish(
                self._discreet(answer), message.size, receipt, bool(message.json_schema)
            )

    def _explain(self, error: Exception) -> CallError:
        import openai

        if not isinstance(error, openai.APIStatusError):
            return super()._explain(error)
        said = (error.body.get("message") if isinstance(error.body, dict) else None) or error.body
        text = f"{error.status_code}: {said or error.message}"
        if error.status_code == 429 and "per day" in text:
            return CallError("exhausted", f"the quota is spent ({text})")
        if "Request too large" in text:  # for a whole minute's tokens, and yet a 429
            return CallError("rejected", text)
        delay_s = client.retry_after_s(error.response.headers)
        if delay_s is None and (wait := re.search(r"try again in ((?:\d+(?:\.\d+)?(?:ms|[smh]))+)", text)):
            delay_s = sum(float(n) * _UNITS_S[unit] for n, unit in re.findall(r"([\d.]+)([a-z]+)", wait[1]))
        return client.http_error(error.status_code, text, error.body, delay_s)


def _said(choice: dict[str, Any], reply: dict[str, Any]) -> tuple[str, Status | None, str | None]:
    """A chat reply's text, status and finish reason. Reasoning, in a field or a part, is not the answer."""
    reason = client.text_of(choice.get("finish_reason"))
    status, content, refusal = finish_reasons.status_of(reason), reply.get("content"), reply.get("refusal")
    if not reply and status in (None, "ok"):
        raise CallError("transient", "the reply held no answer")
    if isinstance(content, list):
        parts = [part if isinstance(part, dict) else {"text": part} for part in content]
        refusal = refusal or "".join(part.get("refusal") or "" for part in parts)
        spoken = (
            p for p in parts if p.get("type", "text") in ("text", "output_text") and not p.get("thought")
        )
        content = "".join(part.get("text") or "" for part in spoken)
    if not content and isinstance(reply.get("audio"), dict):  # a reply in speech
        content = reply["audio"].get("transcript")
    # OpenRouter calls a reason that it does not know `stop`, and passes the maker's own word on.
    native = client.text_of(choice.get("native_finish_reason"))
    if (
        status == "ok"
        and native
        and re.search("error|abort|cancel|timeout|insufficient|^other$", native.lower())
    ):
        return "", None, native
    return content or refusal or "", "refused" if refusal else status, reason


def _block(error: Any) -> str | None:
    """The name of the content policy's block, if that is what an error is."""
    if not isinstance(error, dict):
        return None
    if isinstance(metadata := error.get("metadata"), dict) and "flagged_input" in metadata:
        return "moderation_blocked"
    return next((error[name] for name in ("code", "type") if error.get(name) in _POLICY_CODES), None)


def _filtered(choice: dict[str, Any]) -> str | None:
    return "content_filter" if choice.get("finish_reason") == "content_filter" else None


def _part(attachment: Attachment) -> dict[str, Any]:
    kind, form = attachment.mime_type.split("/")
    data = base64.b64encode(attachment.data).decode()
    if kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": data, "format": form}}
    return {"type": f"{kind}_url", f"{kind}_url": {"url": f"data:{attachment.mime_type};base64,{data}"}}
