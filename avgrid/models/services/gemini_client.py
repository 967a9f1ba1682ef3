"""Gemini through google-genai: single calls, the Files API and the Batch API."""

import asyncio
import base64
import dataclasses
import io
import json
import re
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from itertools import chain, repeat
from typing import IO, Any, NamedTuple

import numpy as np
import soundfile
import tenacity
from google import genai
from google.auth import exceptions as auth_errors
from google.genai import errors, types

from avgrid.models import finish_reasons
from avgrid.models.base import Answer, Status
from avgrid.models.services import client, usage
from avgrid.models.services.client import Attachment, CallError, Client, Message, Size
from avgrid.models.services.gemini_settings import GeminiSettings

_ENDED = ("SUCCEEDED", "PARTIALLY_SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_LASTING_RPC_CODES = (3, 9, 11)  # invalid argument, failed precondition, out of range
_SLOWEST_BYTES_A_SECOND = 50_000  # of a transfer that is still going
_RESULTS_BYTES = 100 << 20  # about the most that a job's answers take


class BatchState(NamedTuple):
    state: str
    ended: bool
    results: str | None  # a file on the service


class GeminiClient(Client):
    def __init__(self, model: GeminiSettings, key: str | None) -> None:
        super().__init__(key, model.sent())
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
        config = self._generation(message) | {"system_instruction": self._model.system or None}
        body = await self._generate(self._content(message), config)
        return self._answer(body, message.size, bool(message.json_schema))

    async def say(self, voice: str, instructions: str, text: str) -> bytes:
        """The text is a script, of which every word may be spoken. So the instructions go beside it."""
        part = types.Part(text=text, speech_metadata={"style": instructions} if instructions else None)
        own = voice.startswith(("voice_", "voicekey_"))  # designed or replicated
        chosen = {"voice": voice} if own else {"prebuilt_voice_config": {"voice_name": voice}}
        config = {"response_modalities": ["AUDIO"], "speech_config": {"voice_config": chosen}}
        body = await self._generate(types.Content(role="user", parts=[part]), config)
        with client.paid_for(usage.of_gemini(body.get("usageMetadata"), True)):
            status, reason = _ending(body)
            if status != "ok":
                raise CallError("rejected", f"the speech ended with '{reason}'")
            if not (sounds := [part["inlineData"] for part in _parts(body) if part.get("inlineData")]):
                raise CallError("transient", "the reply held no sound")
            return _sound_file(sounds)

    async def _generate(self, content: Any, config: dict[str, Any]) -> dict[str, Any]:
        """The reply as it came. The SDK's own reading drops an error that stands beside other fields."""
        response = await self._sdk.aio.models.generate_content(
            model=self._model.model,
            contents=content,
            config=types.GenerateContentConfig(
                **config,
                automatic_function_calling={"disable": True},
                should_return_http_response=True,  # which also keeps it from continuing, at a second bill
            ),
        )
        return dict(_camel(client.read_body(response.sdk_http_response.body)))

    def _timed(self, call: Callable[..., Any], *, transfers: int = 0, **arguments: Any) -> Any:
        """A blocking call, with a deadline. The SDK's is for each read, and so lets a reply drip for ever."""
        outcome: Future[Any] = Future()

        def work() -> None:
            try:
                outcome.set_result(call(**arguments))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return outcome.result(self._model.timeout_s + transfers / _SLOWEST_BYTES_A_SECOND)

    @asynccontextmanager
    async def uploaded(self, message: Message) -> AsyncIterator[Message]:
        if not self._too_large(message):
            yield message
            return
        if self._model.vertex:
            raise CallError("rejected", "the media exceed `max_inline_mb`, and Vertex AI has no Files API")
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
        size = content.seek(0, io.SEEK_END)
        content.seek(0)
        file = self._timed(
            self._sdk.files.upload, transfers=size, file=content, config={"mime_type": mime_type}
        )
        names.append(file.name)
        # A video cannot be used at once. The upload's own reply is the first look at it.
        looks = chain([file], (self._timed(self._sdk.files.get, name=name) for name in repeat(file.name)))
        try:
            file = tenacity.Retrying(
                retry=tenacity.retry_if_result(lambda found: found.state == "PROCESSING"),
                wait=tenacity.wait_exponential(0.2, max=5),
                stop=tenacity.stop_after_delay(self._model.timeout_s),
            )(next, looks)
        except tenacity.RetryError:
            raise CallError("transient", "the service did not process an upload within `timeout_s`") from None
        if file.state == "FAILED":
            raise CallError("transient", "the service could not process an upload")
        return file

    def delete(self, *names: str) -> None:
        for name in names:
            with suppress(Exception):  # the service deletes it after 48 hours anyway
                self._timed(self._sdk.files.delete, name=name)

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

    def _answer(self, body: dict[str, Any], size: Size, tasked: bool) -> Answer:
        parts = _parts(body)
        receipt = usage.of_gemini(body.get("usageMetadata"), any(part.get("text") for part in parts))
        with client.paid_for(receipt):
            status, reason = _ending(body)
            answer = Answer(
                "".join(part.get("text") or "" for part in parts if not part.get("thought")),
                status,
                model_version=client.text_of(body.get("modelVersion")),
                finish_reason=reason,
            )
            return self._model.finish(self._discreet(answer), size, receipt, tasked)

    def _explain(self, error: Exception) -> CallError:
        if isinstance(error, auth_errors.DefaultCredentialsError | auth_errors.RefreshError):
            return CallError("transient" if error.retryable else "denied", str(error))
        if not isinstance(error, errors.APIError):
            return super()._explain(error)
        text = f"{error.code} {error.status or ''}: {error.message or error.details}"
        body = json.dumps(error.details, default=str)
        # A daily quota also names a delay of seconds, which would be waited out until midnight.
        if error.code == 429 and (daily := re.search(r'"quotaId": "([^"]*PerDay[^"]*)"', body)):
            return CallError("exhausted", f"the daily quota is spent ({daily[1]})")
        delay = re.search(r'"retryDelay": "(\d+(?:\.\d*)?)s"', body)
        delay_s = float(delay[1]) if delay else client.retry_after_s(getattr(error.response, "headers", None))
        return client.http_error(error.code or 500, text, error.details, delay_s)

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
        job = self._timed(
            self._sdk.batches.create, model=self._model.model, src=file, config={"display_name": label}
        )
        if not job.name:
            raise CallError("transient", "the reply was empty")
        return str(job.name)

    def cancel_batch(self, name: str) -> None:
        self._timed(self._sdk.batches.cancel, name=name)

    def try_key(self) -> None:
        self._timed(self._sdk.batches.list, config={"page_size": 1})

    def find_batch(self, label: str) -> str | None:
        def search() -> str | None:
            jobs = self._sdk.batches.list(config={"page_size": 100})
            return next((job.name for job in jobs if job.display_name == label), None)

        return client.text_of(self._timed(search))

    def batch_state(self, name: str) -> BatchState:
        job = self._timed(self._sdk.batches.get, name=name)
        state = job.state.value.removeprefix("JOB_STATE_")
        return BatchState(state.lower(), state in _ENDED, job.dest and job.dest.file_name)

    def batch_replies(self, file: str) -> dict[str, dict[str, Any]]:
        """A file that is cut off or is a gateway's page raises, so that it is fetched again."""
        lines = self._timed(self._sdk.files.download, transfers=_RESULTS_BYTES, file=file).splitlines()
        if not (replies := [json.loads(line) for line in lines if line.strip()]):
            return {}
        if not (keyed := {reply["key"]: reply for reply in replies if "key" in reply}):
            raise client.inner_error(client.error_in(*replies) or "no line of the results has a key")
        return keyed

    def batch_answer(self, reply: dict[str, Any], size: Size, tasked: bool) -> Answer:
        body, status = _camel(reply.get("response")), reply.get("status")
        body = body if isinstance(body, dict) else {}
        if not (
            error := reply.get("error")
            or (status if isinstance(status, dict) and status.get("code") else None)
        ):
            return self._answer(body, size, tasked)
        code = error.get("code") if isinstance(error, dict) else None
        lasting = isinstance(code, int) and (
            code in _LASTING_RPC_CODES or (code >= 400 and client.kind_of(code) == "rejected")
        )
        said = f"{code}: {error.get('message')}" if isinstance(error, dict) else str(error)
        failed = CallError("rejected" if lasting else "transient", said)
        if not body:
            raise failed
        with client.paid_for(usage.of_gemini(body.get("usageMetadata"), False)):
            raise failed


def _ending(body: dict[str, Any]) -> tuple[Status, str]:
    """How the model ended a reply. Raises if it was the service that did."""
    candidate, feedback = client.first(body.get("candidates")), body.get("promptFeedback")
    if isinstance(feedback, dict) and feedback.get("blockReason"):
        return "refused", str(feedback["blockReason"])
    reason = client.text_of(candidate.get("finishReason"))
    if reason == "PUP_LIMITED_DISABLED":  # about the account, and so not the model's behaviour
        raise CallError("exhausted", f"the service has limited this account ({reason})")
    status = finish_reasons.status_of(reason)
    if status != "refused" and (error := client.error_in(body, candidate)):
        raise client.inner_error(error)
    if not candidate:
        raise CallError("transient", "the reply held no answer")
    if not (status and reason):
        raise client.unfinished(reason)
    return status, reason


def _parts(body: dict[str, Any]) -> list[dict[str, Any]]:
    content = client.first(body.get("candidates")).get("content")
    parts = content.get("parts") if isinstance(content, dict) else None
    return [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []


def _sound_file(sounds: list[dict[str, Any]]) -> bytes:
    data = b"".join(base64.urlsafe_b64decode(sound.get("data", "") + "==") for sound in sounds)
    kind = (sounds[0].get("mimeType") or "").lower()
    if not re.search("l16|pcm", kind) or data.startswith(b"RIFF"):
        return data
    rate = re.search(r"rate=(\d+)", kind)  # bare samples, little-endian whatever `L16` suggests
    samples = np.frombuffer(data, "<i2", len(data) // 2)
    soundfile.write(file := io.BytesIO(), samples, int(rate[1]) if rate else 24_000, format="WAV")
    return file.getvalue()


def _camel(value: Any) -> Any:
    """The service's JSON may name a field in either style."""
    if isinstance(value, list):
        return [_camel(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        re.sub("_(.)", lambda found: found[1].upper(), name): _camel(item) for name, item in value.items()
    }


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json", by_alias=True, exclude_none=True)
