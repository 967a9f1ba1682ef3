"""Gemini through google-genai: single calls, the Files API and the Batch API."""

import asyncio
import dataclasses
import io
import json
import re
import time
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from google import genai
from google.auth import exceptions as auth_errors
from google.genai import errors, types

from avgrid.models.base import Answer, Status
from avgrid.models.wire import Attachment, Client, Message, Size, Trouble, kind_of, retry_after_s

if TYPE_CHECKING:
    from avgrid.models.gemini import Gemini

_BLOCKED = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION"
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(_BLOCKED.split(), "refused"),
    **dict.fromkeys(("MAX_TOKENS", "CONTINUATION"), "truncated"),
    **dict.fromkeys(("MALFORMED_RESPONSE", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"), "invalid"),
}
_ENDED = ("SUCCEEDED", "PARTIALLY_SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_LASTING_RPC_CODES = (3, 9, 11)  # invalid argument, failed precondition, out of range

# The reason is stored as it came, so there is nothing to warn of.
warnings.filterwarnings("ignore", r".* is not a valid (FinishReason|BlockedReason)")


class BatchState(NamedTuple):
    state: str
    ended: bool
    results: str | None  # a file on the service


class GeminiClient(Client):
    def __init__(self, model: "Gemini", key: str | None) -> None:
        super().__init__(key)
        self._model = model
        options = types.HttpOptions(
            base_url=model.address,
            api_version="v1" if model.vertex else "v1beta",
            timeout=max(1, round(model.timeout_s * 1000)),
            retry_options=types.HttpRetryOptions(attempts=1),  # or a dropped call is silently sent again
        )
        project = model.vertex.model_dump() if model.vertex else {}
        self._sdk = genai.Client(vertexai=bool(model.vertex), api_key=key, http_options=options, **project)

    async def close(self) -> None:
        await self._sdk.aio.aclose()

    async def ask(self, message: Message) -> Answer:
        config = self._generation(message) | {
            "system_instruction": self._model.system or None,
            "automatic_function_calling": {"disable": True},
        }
        if "automatic_continuation" in types.GenerateContentConfig.model_fields:
            config["automatic_continuation"] = False  # each continuation is a call, and a bill
        response = await self._sdk.aio.models.generate_content(
            model=self._model.model,
            contents=self._content(message),
            config=types.GenerateContentConfig(**config),
        )
        return self._answer(response, message.size, bool(message.json_schema))

    @asynccontextmanager
    async def uploaded(self, message: Message) -> AsyncIterator[Message]:
        if not self._too_large(message):
            yield message
            return
        if self._model.vertex:
            raise Trouble("rejected", "the media exceed `max_inline_mb`, and Vertex AI has no Files API")
        names: list[str] = []
        try:
            yield await asyncio.to_thread(self._upload_media, message, names)
        finally:
            await asyncio.to_thread(self.delete, *names)

    def _too_large(self, message: Message) -> bool:
        return message.media_bytes * 4 / 3 > self._model.max_inline_mb * 1e6

    def _upload_media(self, message: Message, names: list[str]) -> Message:
        uploaded = [
            part._replace(uri=self._upload(io.BytesIO(part.data), part.mime_type, names).uri)
            for part in message.attachments
        ]
        return dataclasses.replace(message, attachments=uploaded)

    def _upload(self, content: IO[bytes], mime_type: str, names: list[str]) -> Any:
        file = self._sdk.files.upload(file=content, config={"mime_type": mime_type})
        names.append(file.name)
        deadline, wait_s = time.monotonic() + self._model.timeout_s, 0.1
        while file.state == "PROCESSING":  # a video cannot be used at once
            if time.monotonic() > deadline:
                raise Trouble("transient", "the service did not process an upload within `timeout_s`")
            time.sleep(wait_s := min(2 * wait_s, 5))
            file = self._sdk.files.get(name=file.name)
        if file.state == "FAILED":
            raise Trouble("transient", "the service could not process an upload")
        return file

    def delete(self, *names: str) -> None:
        for name in names:
            with suppress(Exception):  # the service deletes it after 48 hours anyway
                self._sdk.files.delete(name=name)

    def _content(self, message: Message) -> Any:
        text = [types.Part(text=message.text)] if message.text else []
        return types.Content(role="user", parts=[*map(self._part, message.attachments), *text])

    def _part(self, attachment: Attachment) -> Any:
        model, (mime_type, data, uri) = self._model, attachment
        part: dict[str, Any] = (
            {"file_data": {"file_uri": uri, "mime_type": mime_type}}
            if uri
            else {"inline_data": {"data": data, "mime_type": mime_type}}
        )
        if mime_type.startswith("video/") and model.fps:
            part["video_metadata"] = {"fps": model.fps}
        if mime_type.startswith("video/") and model.media_processing:
            part["media_processing"] = model.media_processing.upper()
        return types.Part(**part)

    def _generation(self, message: Message) -> dict[str, Any]:
        model = self._model
        config: dict[str, Any] = {"max_output_tokens": model.max_tokens, "temperature": model.temperature}
        if model.seed is not None:
            config["seed"] = model.seed + message.repeat
        if model.media_resolution:
            config["media_resolution"] = f"MEDIA_RESOLUTION_{model.media_resolution.upper()}"
        if model.thinking_level:
            config["thinking_config"] = {"thinking_level": model.thinking_level.upper()}
        if model.thinking_budget is not None:
            config["thinking_config"] = {"thinking_budget": model.thinking_budget}
        if schema := model.schema_for(message):
            config |= {"response_mime_type": "application/json", "response_json_schema": schema}
        return config

    def _answer(self, response: Any, size: Size, tasked: bool) -> Answer:
        usage, candidate = response.usage_metadata, (response.candidates or [None])[0]
        blocked = response.prompt_feedback and response.prompt_feedback.block_reason
        if not (candidate or blocked or usage):
            raise Trouble("transient", "the reply was empty")
        ending = blocked or (candidate and candidate.finish_reason)
        reason = ending.value if ending else None
        if reason == "PUP_LIMITED_DISABLED":  # about the account, and so not the model's behaviour
            raise Trouble("exhausted", f"the service has limited this account ({reason})")
        parts = (candidate and candidate.content and candidate.content.parts) or ()
        billed = bool(usage and usage.prompt_token_count is not None)
        details = usage.prompt_tokens_details if billed else None
        answer = Answer(
            "".join(part.text for part in parts if part.text and not part.thought),
            "refused" if blocked else _STATUSES.get((reason or "").removeprefix("IMAGE_"), "ok"),
            model_version=response.model_version,
            finish_reason=reason,
            input_tokens=usage.prompt_token_count if billed else None,
            output_tokens=(usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            if billed
            else None,
        )
        audio_tokens = sum(d.token_count or 0 for d in details if d.modality == "AUDIO") if details else None
        return self._model.finish(answer, size, audio_tokens, tasked)

    def _explain(self, error: Exception) -> Trouble:
        if isinstance(error, auth_errors.DefaultCredentialsError | auth_errors.RefreshError):
            return Trouble("transient" if error.retryable else "denied", str(error))
        if not isinstance(error, errors.APIError):
            return super()._explain(error)
        text = f"{error.code} {error.status or ''}: {error.message or error.details}"
        body = json.dumps(error.details, default=str)
        if re.search("API_KEY_INVALID|API key (not valid|expired)", body):  # these come as 400
            return Trouble("denied", text)
        # A daily quota also names a delay of seconds, which would be waited out until midnight.
        if error.code == 429 and (daily := re.search(r'"quotaId": "([^"]*PerDay[^"]*)"', body)):
            return Trouble("exhausted", f"the daily quota is spent ({daily[1]})")
        delay = re.search(r'"retryDelay": "(\d+(?:\.\d*)?)s"', body)
        delay_s = float(delay[1]) if delay else retry_after_s(getattr(error.response, "headers", None))
        return Trouble(kind_of(error.code or 500), text, delay_s)

    # The Batch API. These block, and are called from threads.

    def batch_line(self, key: str, message: Message, uploads: list[str]) -> bytes:
        """One request of a job's file. Any media that had to be uploaded apart are added to `uploads`."""
        if self._too_large(message):
            message = self._upload_media(message, uploads)
        request = {
            "contents": [_plain(self._content(message))],
            "generationConfig": _plain(types.GenerationConfig(**self._generation(message))),
        }
        if system := self._model.system:
            request["systemInstruction"] = {"parts": [{"text": system}]}
        return json.dumps({"key": key, "request": request}).encode() + b"\n"

    def upload_batch(self, lines: IO[bytes], uploads: list[str]) -> str:
        return str(self._upload(lines, "application/jsonl", uploads).name)

    def create_batch(self, file: str, label: str) -> str:
        """Not idempotent: after an error, look for the label before trying again."""
        job = self._sdk.batches.create(model=self._model.model, src=file, config={"display_name": label})
        if not job.name:
            raise Trouble("transient", "the reply was empty")
        return str(job.name)

    def try_key(self) -> None:
        self._sdk.batches.list(config={"page_size": 1})

    def find_batch(self, label: str) -> str | None:
        jobs = self._sdk.batches.list(config={"page_size": 100})
        return next((job.name for job in jobs if job.display_name == label), None)

    def batch_state(self, name: str) -> BatchState:
        job = self._sdk.batches.get(name=name)
        state = job.state.value.removeprefix("JOB_STATE_")
        return BatchState(state.lower(), state in _ENDED, job.dest and job.dest.file_name)

    def batch_replies(self, file: str) -> dict[str, dict[str, Any]]:
        lines = self._sdk.files.download(file=file).splitlines()
        return {reply["key"]: reply for reply in map(json.loads, filter(bytes.strip, lines))}

    def batch_answer(self, reply: dict[str, Any], size: Size, tasked: bool) -> Answer:
        if error := reply.get("error") or reply.get("status"):
            code = error.get("code") or 0
            lasting = code in _LASTING_RPC_CODES or (code >= 400 and kind_of(code) == "rejected")
            raise Trouble("rejected" if lasting else "transient", f"{code}: {error.get('message')}")
        # The SDK's models refuse fields that are newer than they are.
        response = types.GenerateContentResponse.model_validate(reply.get("response") or {}, extra="ignore")
        return self._answer(response, size, tasked)


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json", by_alias=True, exclude_none=True)
