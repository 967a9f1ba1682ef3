"""`type: openai`: any server that speaks OpenAI's chat or transcription API, `vllm serve` included."""

import base64
import json
import math
import re
from collections.abc import Set
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from avgrid.models.base import Answer, Input, Status
from avgrid.models.service import Medium, Service, Usage
from avgrid.models.wire import Attachment, Client, Message, Size, Trouble, kind_of, retry_after_s
from avgrid.settings import Name

_CHAT_ONLY = {"inputs", "system", "max_frames", "max_tokens", "seed", "json_schema", "reasoning_effort"}
_STATUSES: dict[str | None, Status] = {"length": "truncated", "content_filter": "refused"}
_POLICY_CODES = ("content_filter", "content_policy_violation", "invalid_prompt", "moderation_blocked")
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class OpenAI(Service):
    type: Literal["openai"] = "openai"
    api: Literal["chat", "transcription"] = "chat"
    language: Name | None = None
    """For transcription, such as `en`."""
    reasoning_effort: Name | None = None
    extra_body: dict[str, JsonValue] | None = None
    """Further fields of each request, for a server's own options."""
    usd_per_audio_minute: float | None = Field(None, ge=0)
    """For a service that bills by time. It is added to any price of tokens."""

    USUAL_INPUTS: ClassVar[tuple[Medium, ...]] = ("audio", "image")
    POSSIBLE_INPUTS: ClassVar[tuple[Medium, ...]] = ("audio", "image", "frames")  # video is vLLM's addition
    KEY_VARIABLE: ClassVar[str] = "OPENAI_API_KEY"
    URL_VARIABLE: ClassVar[str] = "OPENAI_BASE_URL"
    SHAPING: ClassVar[set[str]] = Service.SHAPING | {"api", "language", "reasoning_effort", "extra_body"}

    @model_validator(mode="after")
    def _fits_its_api(self) -> Self:
        others = {"language"} if self.api == "chat" else _CHAT_ONLY
        if unused := sorted(others & self.model_dump(exclude_defaults=True).keys()):
            raise ValueError(f"`api: {self.api}` has no use for `{unused[0]}`. Remove it.")
        return self

    def consumes(self) -> Set[Input]:
        return super().consumes() if self.api == "chat" else {"audio"}

    def accepts(self) -> Set[Input]:
        return super().accepts() if self.api == "chat" else self.consumes()

    def notes(self, inputs: Set[Input], lipsync: bool) -> list[str]:
        if "use_audio_in_video" in json.dumps(self.extra_body):
            return [
                "uses audio in video, where vLLM's caches can silently answer for another soundtrack. "
                "Start the server with --no-enable-prefix-caching --mm-processor-cache-gb 0."
            ]
        if "video" in inputs and "audio" not in self.consumes():
            return ["gets its sound only inside the video, where most servers drop it. Run `avgrid check`."]
        return []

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

        super().__init__(key)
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
        fields |= {"model": model.model, "temperature": model.temperature, "extra_body": model.extra_body}
        try:
            raw = await self._create(**{name: value for name, value in fields.items() if value is not None})
        except openai.APIStatusError as error:
            if error.code not in _POLICY_CODES:
                raise
            blocked = Answer(status="refused", finish_reason=error.code, input_tokens=0, output_tokens=0)
            return model.finish(blocked, Size(), 0, tasked=True)
        # Servers differ too much in what they leave out for the SDK's own types to be trusted.
        return self._answer(json.loads(raw.content), message)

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
        return {"file": file, "language": self._model.language, "response_format": "json"}

    def _answer(self, body: dict[str, Any], message: Message) -> Answer:
        if self._model.api == "transcription" and "text" in body:
            text, reason, declined = body["text"], None, False
        elif body.get("choices"):
            reply, reason = body["choices"][0]["message"], body["choices"][0].get("finish_reason")
            text, declined = reply.get("content") or reply.get("refusal"), bool(reply.get("refusal"))
        else:
            raise Trouble("transient", f"the reply held no answer: {body.get('error') or 'it was empty'}")
        if reason in ("abort", "error"):
            raise Trouble("transient", f"the server ended its reply with '{reason}'")
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        usage = body.get("usage") or {}
        details = usage.get("prompt_tokens_details") or usage.get("input_token_details") or {}
        answer = Answer(
            text or "",
            "refused" if declined else _STATUSES.get(reason, "ok"),
            model_version=str(body["model"]) if body.get("model") else None,
            finish_reason=None if reason is None else str(reason),
            input_tokens=_count(usage, "prompt_tokens", "input_tokens"),
            output_tokens=_count(usage, "completion_tokens", "output_tokens"),
        )
        audio_tokens = _count(details, "audio_tokens")
        return self._model.finish(answer, message.size, audio_tokens, bool(message.json_schema))

    def _explain(self, error: Exception) -> Trouble:
        import openai

        if not isinstance(error, openai.APIStatusError):
            return super()._explain(error)
        said = (error.body.get("message") if isinstance(error.body, dict) else None) or error.body
        text = f"{error.status_code}: {said or error.message}"
        if error.code == "insufficient_quota" or (error.status_code == 429 and "per day" in text):
            return Trouble("exhausted", f"the quota is spent ({text})")
        if "Request too large" in text:  # for a whole minute's tokens, and yet a 429
            return Trouble("rejected", text)
        delay_s = retry_after_s(error.response.headers)
        if delay_s is None and (wait := re.search(r"try again in ((?:\d+(?:\.\d+)?(?:ms|[smh]))+)", text)):
            delay_s = sum(float(n) * _UNITS_S[unit] for n, unit in re.findall(r"([\d.]+)([a-z]+)", wait[1]))
        return Trouble(kind_of(error.status_code), text, delay_s)


def _count(usage: dict[str, Any], *names: str) -> int | None:
    return next((usage[name] for name in names if isinstance(usage.get(name), int)), None)


def _part(attachment: Attachment) -> dict[str, Any]:
    kind, form = attachment.mime_type.split("/")
    data = base64.b64encode(attachment.data).decode()
    if kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": data, "format": form}}
    return {"type": f"{kind}_url", f"{kind}_url": {"url": f"data:{attachment.mime_type};base64,{data}"}}
