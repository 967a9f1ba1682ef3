"""A server on 127.0.0.1 that keeps Gemini's and OpenAI's wire formats, for the real SDKs to talk to.

    with Loopback(lambda call: "hello" if call.audio is not None else Reply("", finish="SAFETY")) as server:
        study = toy_study(folder, models={"m": server.gemini()})

It decodes the media of each request into a `Call`, and `respond` turns that into text, a `Reply` or a `Raw`.
"""

import base64
import email.parser
import io
import json
import math
import re
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import soundfile
from PIL import Image

KEY = "made-up-key-7f3a9c1e5b"
MODELS = ("gemini-test", "gpt-test")


@dataclass
class Call:
    api: str  # gemini, batch, chat, transcription or speech
    model: str
    text: str | None
    system: str | None
    media: list[tuple[str, bytes]]  # each with its MIME type
    settings: dict  # Gemini's generationConfig and videoMetadata, or the other fields of OpenAI's request
    uploaded: bool = False
    path: str = ""
    at: float = field(default_factory=time.monotonic)
    tokens: int = 0  # as billed; 0 if it got no answer
    status: int = 200

    def _of(self, kind):
        return [data for mime_type, data in self.media if mime_type.startswith(kind)]

    @cached_property
    def images(self):
        return [np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) for data in self._of("image/")]

    @cached_property
    def frames(self):
        """Of the video, or None."""
        for data in self._of("video/"):
            with av.open(io.BytesIO(data)) as file:
                return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])
        return None

    @cached_property
    def audio(self):
        """The samples of the recording, or else of the video's soundtrack, or None."""
        for data in self._of("audio/"):
            return soundfile.read(io.BytesIO(data), dtype="float32")[0]
        for data in self._of("video/"):
            with av.open(io.BytesIO(data)) as file:
                if file.streams.audio:
                    return np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
        return None

    @property
    def picture(self):
        """The first image or frame, or None."""
        return self.images[0] if self.images else None if self.frames is None else self.frames[0]

    @property
    def colour(self):
        """Of a toy study's face."""
        return None if self.picture is None else ("red", "green", "blue")[self.picture.mean((0, 1)).argmax()]

    @property
    def schema(self):
        asked = self.settings.get("response_format")
        return (
            asked["json_schema"]["schema"]
            if isinstance(asked, dict)
            else self.settings.get("responseJsonSchema")
        )

    @property
    def identity(self):
        return hash((self.model, self.text, self.system, *self.media))

    def audio_tokens(self):
        return 0 if self.audio is None else math.ceil(32 * len(self.audio) / 16_000)

    def input_tokens(self):
        frames = 0 if self.frames is None else math.ceil(len(self.frames) / 25 * self.settings.get("fps", 1))
        words = math.ceil(len((self.text or "") + (self.system or "")) / 4)
        return words + self.audio_tokens() + 70 * frames + 258 * len(self.images)


@dataclass
class Reply:
    text: str
    finish: str = "STOP"  # Gemini's word for it
    version: str | None = None  # by default the model asked for
    thought: str | None = None
    input_tokens: int | None = None  # by default counted from the media
    output_tokens: int | None = None
    usage: dict | None = None  # what is reported, in the API's own words, whatever is billed


@dataclass
class Raw:
    """Any status and body. A status of 0 drops the connection."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)
    drip_s: float = 0  # the body begins with this many seconds of spaces


def error(status, message="It went wrong.", details=(), code=None):
    """Both SDKs read this shape."""
    names = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
    body = {"code": code or status, "status": names.get(status, "INTERNAL"), "message": message}
    return Raw(status, {"error": body | {"details": list(details)}})


def throttle(delay_s, quota="GenerateRequestsPerMinutePerProjectPerModel"):
    rpc = "type.googleapis.com/google.rpc"
    details = [
        {"@type": f"{rpc}.QuotaFailure", "violations": [{"quotaId": quota, "quotaValue": "10"}]},
        {"@type": f"{rpc}.RetryInfo", "retryDelay": f"{delay_s:.9f}s"},
    ]
    return error(429, "You exceeded your current quota.", details)


def busiest_window(calls, weight=lambda call: 1, window_s=60):
    """The largest total in any window."""
    inside, total, most = deque(), 0, 0
    for call in sorted(calls, key=lambda call: call.at):
        inside.append(call)
        total += weight(call)
        while inside[0].at <= call.at - window_s:
            total -= weight(inside.popleft())
        most = max(most, total)
    return most


class Loopback:
    def __init__(
        self, respond=lambda call: "hello", *, requests_per_minute=None, tokens_per_minute=None, key=KEY
    ):
        self.respond, self.key, self.models = respond, key, MODELS
        self.limits = requests_per_minute or math.inf, tokens_per_minute or math.inf
        self.calls = []  # every request for an answer, in order of arrival
        self.requests = []  # the method and path of every request
        self.files, self.batches = {}, {}
        self.batch_state = lambda batch: "SUCCEEDED"  # or PENDING, RUNNING, FAILED, EXPIRED
        self.intercept = lambda method, path, serve: serve()  # may delay, replace or lose any response
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def gemini(self, **settings):
        """A model for a study file. GEMINI_API_KEY must be `KEY`."""
        return {"type": "gemini", "model": MODELS[0], "base_url": self.url, "backoff_s": 0.01} | settings

    def openai(self, **settings):
        return {
            "type": "openai",
            "model": MODELS[1],
            "base_url": f"{self.url}/v1",
            "backoff_s": 0.01,
        } | settings

    @property
    def paid(self):
        return [call for call in self.calls if call.tokens]

    def serve(self, method, path, headers, body, at):
        given = headers.get("x-goog-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self.key and given != self.key and not path.startswith("/session/"):
            if "x-goog-api-key" in headers:
                return error(400, f"API key not valid: {given}", [{"reason": "API_KEY_INVALID"}])
            return error(401, f"Incorrect API key provided: {given}", code="invalid_api_key")
        if found := re.search(r"/models/([^:]+):generateContent", path):
            call = self._gemini_call("gemini", found[1], json.loads(body))
        elif path.endswith("/chat/completions"):
            call = _chat_call(json.loads(body))
        elif path.endswith("/audio/transcriptions"):
            call = _transcription_call(headers["content-type"], body)
        elif path.endswith("/audio/speech"):  # `respond` gives Raw(200, the sound file)
            fields = json.loads(body)
            call = Call(
                "speech", fields.pop("model"), fields.pop("input"), fields.get("instructions"), [], fields
            )
        else:
            with self._lock:
                return self._files_and_batches(method, path.split("?")[0], headers, body)
        call.at, call.path = at, path
        return self._answer(call)

    def _answer(self, call):
        with self._lock:
            refusal = self._refusal(call)
            self.calls.append(call)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = refusal or self.respond(call)
        finally:
            with self._lock:
                self.in_flight -= 1
        if isinstance(reply, Raw):
            call.status = reply.status
            return reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        sent = call.input_tokens() if reply.input_tokens is None else reply.input_tokens
        written = len(reply.text.split()) if reply.output_tokens is None else reply.output_tokens
        call.tokens = sent + written + len((reply.thought or "").split())
        write = _gemini_body if call.api in ("gemini", "batch") else _openai_body
        body = write(call, reply, sent, written)
        if reply.usage is not None:
            body["usageMetadata" if write is _gemini_body else "usage"] = reply.usage
        return Raw(200, body)

    def _refusal(self, call):
        if call.model not in self.models:
            return error(404, f"The model {call.model} is not found.")
        if call.api == "batch" or self.limits == (math.inf, math.inf):
            return None
        recent = [other for other in self.calls if other.at > call.at - 60 and other.status != 429]
        if len(recent) >= self.limits[0] or sum(other.tokens for other in recent) >= self.limits[1]:
            return throttle(recent[0].at + 60 - call.at)
        return None

    def _gemini_call(self, api, model, request):
        request = _camel(request)
        parts = [part for content in request["contents"] for part in content["parts"]]
        media, settings = [], dict(request.get("generationConfig", {}))
        for part in parts:
            if inline := part.get("inlineData"):
                media.append((inline["mimeType"], base64.urlsafe_b64decode(inline["data"])))
            elif linked := part.get("fileData"):
                media.append((linked["mimeType"], self.files[linked["fileUri"].split("/v1beta/")[1]]))
            settings |= part.get("videoMetadata", {})
        system = _text(request.get("systemInstruction", {}).get("parts", []))
        return Call(api, model, _text(parts), system, media, settings, any("fileData" in p for p in parts))

    def _files_and_batches(self, method, path, headers, body):
        name = re.sub(r"^/(v1\w*|session)/", "", path)
        if path.startswith("/upload/"):
            name = f"files/{uuid.uuid4().hex[:12]}"
            self.files[name] = b""
            return Raw(200, {}, {"x-goog-upload-url": f"{self.url}/session/{name}"})
        if path.startswith("/session/"):
            self.files[name] += body
            if "finalize" not in headers["x-goog-upload-command"]:
                return Raw(200, {}, {"x-goog-upload-status": "active"})
            state = "PROCESSING" if self.files[name][4:8] == b"ftyp" else "ACTIVE"
            return Raw(200, {"file": self._file(name, state)}, {"x-goog-upload-status": "final"})
        if name.removesuffix(":download") in self.files:
            if name.endswith(":download"):
                return Raw(200, self.files[name.removesuffix(":download")])
            if method == "DELETE":
                del self.files[name]
            return Raw(200, {} if method == "DELETE" else self._file(name, "ACTIVE"))
        if (found := re.fullmatch(r"models/(.+):batchGenerateContent", name)) and found[1] in self.models:
            asked, name = _camel(json.loads(body))["batch"], f"batches/{uuid.uuid4().hex[:12]}"
            lines = [json.loads(line) for line in self.files[asked["inputConfig"]["fileName"]].splitlines()]
            self.batches[name] = {"label": asked["displayName"], "model": found[1], "lines": lines}
            return Raw(200, self._batch(name, "PENDING"))
        if name == "batches":
            return Raw(200, {"operations": [self._batch(name, "PENDING") for name in self.batches]})
        if name.endswith(":cancel") and (batch := self.batches.get(name.removesuffix(":cancel"))):
            batch["cancelled"] = True
            return Raw(200, {})
        if name in self.batches:
            if self.batches[name].get("cancelled"):
                return Raw(200, self._batch(name, "CANCELLED"))
            return Raw(200, self._batch(name, self.batch_state(self.batches[name])))
        return error(404, f"{path} is not found.")

    def _file(self, name, state):
        return {"name": name, "uri": f"{self.url}/v1beta/{name}", "state": state}

    def _batch(self, name, state):
        batch = self.batches[name]
        metadata = {"displayName": batch["label"], "state": f"BATCH_STATE_{state}"}
        if state == "SUCCEEDED":
            results = f"files/{name.removeprefix('batches/')}out"
            if results not in self.files:  # in another order than asked, as the service may
                lines = [self._batch_line(batch["model"], line) for line in reversed(batch["lines"])]
                self.files[results] = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
            metadata["output"] = {"responsesFile": results}
        return {"name": name, "metadata": metadata}

    def _batch_line(self, model, line):
        raw = self._answer(self._gemini_call("batch", model, line["request"]))
        failed = {"error": {"code": 3 if raw.status == 400 else 13, "message": "It went wrong."}}
        return {"key": line["key"], **({"response": raw.body} if raw.status == 200 else failed)}


def _camel(value):
    """The SDK mixes key styles, and the service takes both. A schema's keys are the user's."""
    if isinstance(value, list):
        return [_camel(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {re.sub("_(.)", lambda found: found[1].upper(), key): item for key, item in value.items()}
    return {key: item if key.endswith("Schema") else _camel(item) for key, item in renamed.items()}


def _text(parts):
    return "\n".join(part["text"] for part in parts if "text" in part) or None


def _chat_call(fields):
    said = {message["role"]: message["content"] for message in fields.pop("messages")}
    parts = [{"text": said["user"], "type": "text"}] if isinstance(said["user"], str) else said["user"]
    media = []
    for part in parts:
        if sound := part.get("input_audio"):
            media.append((f"audio/{sound['format']}", base64.b64decode(sound["data"], validate=True)))
        elif part["type"].endswith("_url"):
            mime_type, data = re.fullmatch("data:(.+);base64,(.+)", part[part["type"]]["url"]).groups()
            media.append((mime_type, base64.b64decode(data, validate=True)))
    return Call("chat", fields.pop("model"), _text(parts), said.get("system"), media, fields)


def _transcription_call(content_type, body):
    form = email.parser.BytesParser().parsebytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body)
    fields = {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in form.get_payload()
    }
    media = [("audio/wav", fields.pop("file"))]
    settings = {name: value.decode() for name, value in fields.items()}
    return Call("transcription", settings.pop("model"), None, None, media, settings)


def _gemini_body(call, reply, sent, written):
    parts = [{"text": reply.thought, "thought": True}] if reply.thought else []
    parts += [{"text": reply.text}] if reply.text else []
    usage = {
        "promptTokenCount": sent,
        "candidatesTokenCount": written,
        "thoughtsTokenCount": call.tokens - sent - written,
        "totalTokenCount": call.tokens,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": min(sent, call.audio_tokens())}],
    }
    candidate = {"finishReason": reply.finish} | (
        {"content": {"role": "model", "parts": parts}} if parts else {}
    )
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": reply.version or call.model}


def _openai_body(call, reply, sent, written):
    if call.api == "transcription":
        return {
            "text": reply.text,
            "usage": {"type": "tokens", "input_tokens": sent, "output_tokens": written},
        }
    finish = {"MAX_TOKENS": "length", "SAFETY": "content_filter"}.get(reply.finish, reply.finish.lower())
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": reply.text}}
    usage = {"prompt_tokens": sent, "completion_tokens": call.tokens - sent, "total_tokens": call.tokens}
    return {
        "object": "chat.completion",
        "model": reply.version or call.model,
        "choices": [choice],
        "usage": usage,
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:  # the client timed out, or was killed
            self.close_connection = True

    def do_POST(self):
        at, server = time.monotonic(), self.server.owner
        length = int(self.headers.get("content-length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionError
        server.requests.append((self.command, self.path))
        raw = server.intercept(
            self.command, self.path, lambda: server.serve(self.command, self.path, self.headers, body, at)
        )
        if not raw.status:
            self.close_connection = True
            return
        data = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        drips = round(raw.drip_s * 20)
        self.send_response(raw.status)
        for name, value in {
            "content-type": "application/json",
            "content-length": drips + len(data),
            **raw.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        for _ in range(drips):
            self.wfile.write(b" ")
            time.sleep(0.05)
        self.wfile.write(data)

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, *_):
        pass
