"""What passes between avgrid and a service: a message out, and an answer or an error back."""

import dataclasses
import io
import json
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from avgrid.errors import describe
from avgrid.models import redaction
from avgrid.models.base import Answer, Request
from avgrid.models.pictures import pictures
from avgrid.models.services.usage import Receipt
from avgrid.stimuli.media import audio, images


class Size(NamedTuple):
    """What a message's tokens are estimated from."""

    characters: int = 0
    pictures: int = 0
    audio_s: float = 0  # a soundtrack included
    video_s: float = 0


class Attachment(NamedTuple):
    mime_type: str
    data: bytes
    uri: str | None = None  # where the service keeps it, once uploaded


@dataclass(frozen=True)
class Message:
    text: str | None
    attachments: Sequence[Attachment]
    json_schema: dict[str, Any] | None
    repeat: int
    size: Size

    @property
    def media_bytes(self) -> int:
        return sum(len(part.data) for part in self.attachments)

    @classmethod
    def of(cls, request: Request, max_frames: int) -> "Message":
        """Pictures and sound are encoded without loss, so that a service gets what a local model would."""
        shown = pictures(request, max_frames)
        attachments = [Attachment("image/png", images.png(picture)) for picture in shown]
        video_s, audio_s = _lengths_s(request.video) if request.video else (0, 0)
        if request.video:
            attachments.append(Attachment("video/mp4", request.video))
        if request.audio is not None:
            attachments.append(Attachment("audio/wav", audio.wav_of_floats(request.audio)))
            audio_s += len(request.audio) / audio.RATE_HZ
        size = Size(len(request.text or ""), len(shown), audio_s, video_s)
        return cls(request.text, attachments, request.json_schema, request.repeat, size)


def _lengths_s(mp4: bytes) -> tuple[float, float]:
    import av

    with av.open(io.BytesIO(mp4), format="mp4") as container:
        seconds = (container.duration or 0) / av.time_base
        return seconds, seconds if container.streams.audio else 0


Kind = Literal[
    "transient",  # the same call may work later
    "throttled",  # everyone who shares the quota must wait
    "rejected",  # this message will never be taken
    "forbidden",  # turned away, perhaps for what this one message holds
    "denied",  # a bad key, or an unknown model
    "exhausted",  # nothing more will be served today
    "unreadable",  # a fault of avgrid's own, which another call would only repeat
]
_KINDS: dict[int, Kind] = {401: "denied", 402: "exhausted", 403: "forbidden", 404: "denied", 429: "throttled"}
# A plain quota's message also speaks of billing, and so that word is not here.
_NO_MONEY = re.compile(
    r"insufficient[_ ](quota|balance|credits?|funds)|credit_balance_exhausted|credit balance is too low"
    r"|(spend|usage)_limit_exceeded|billing_(hard_limit_reached|not_active)|budget_exceeded"
    r"|spend(ing)? cap|credits are depleted",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(
    r"API_KEY_\w+|(invalid|incorrect)[_ ]api[_ ]key|api key (not valid|expired|was reported as leaked)"
    r"|model_not_found|(not have|no) access to (the )?model|unsupported_country|SERVICE_DISABLED"
    r"|BILLING_DISABLED|CONSUMER_(INVALID|SUSPENDED)|IAM_PERMISSION_DENIED",
    re.IGNORECASE,
)
_NEVER_SENT = {
    "ClientConnectorError",
    "ConnectError",
    "ConnectionRefusedError",
    "ConnectionTimeoutError",
    "ConnectTimeout",
}


class CallError(Exception):
    """A call that gave no answer. Once a client has explained it, its text holds no secret."""

    def __init__(
        self,
        kind: Kind,
        text: str,
        delay_s: float | None = None,
        *,
        billed: bool = False,
        usage: tuple[int | None, int | None] | None = None,
        cost_usd: float | None = None,
    ) -> None:
        super().__init__(kind, text, delay_s)
        self.kind, self.text, self.delay_s = kind, text, delay_s
        self.billed = billed  # whether the service may have charged for it
        self.usage = usage  # tokens in and out, where the reply names them
        self.cost_usd = cost_usd  # where a gateway names it

    def __str__(self) -> str:
        return self.text


def may_pass(outcome: object) -> bool:
    """Whether this is an error that the same call might not meet again."""
    return isinstance(outcome, CallError) and outcome.kind in ("transient", "throttled")


def failure(error: Exception) -> Answer:
    return Answer(status="failed", error=error.text if isinstance(error, CallError) else describe(error))


def kind_of(http_status: int) -> Kind:
    passing = http_status >= 500 or http_status in (408, 409, 425, 499)
    return _KINDS.get(http_status, "transient" if passing else "rejected")


def http_error(http_status: int, text: str, body: Any, delay_s: float | None) -> CallError:
    """What an error means, by its status and by all that its body says."""
    said = json.dumps(body, default=str)
    if http_status < 500 and _NO_MONEY.search(said):
        return CallError("exhausted", f"the quota or the credit is spent ({text})")
    if http_status in (400, 403) and _BAD_KEY.search(said):
        return CallError("denied", text)
    # Whoever gave up waiting does not know whether the model went on.
    billed = http_status in (408, 499, 502, 504, 520, 524, 527, 598, 599)
    return CallError(kind_of(http_status), text, delay_s, billed=billed)


def error_in(*parts: Any) -> Any:
    """The first error that these parts of a reply carry. A gateway sends its 200 before it knows."""
    for part in parts:
        if not isinstance(part, dict):
            continue
        if error := part.get("error") or part.get("errors"):
            return error
        if "error" in (part.get("object"), part.get("type"), part.get("status")):
            return part
    return None


def inner_error(error: Any) -> CallError:
    """Of an error inside a reply. Its code is another server's, so it says nothing of our key."""
    details = error if isinstance(error, dict) else {}
    code = str(details.get("code") or details.get("status_code") or "")
    said = details.get("message") or error
    text = " ".join(filter(None, ["the reply held an error:", code, str(said)]))
    found = http_error(int(code) if re.fullmatch("4[0-9][0-9]", code) else 500, text, error, None)
    if _NO_MONEY.search(str(error)):
        return CallError("exhausted", text)
    return CallError("transient", text) if found.kind in ("denied", "forbidden") else found


def unfinished(finish_reason: str | None) -> CallError:
    if not finish_reason:
        return CallError("transient", "the reply has no finish reason, so it may have been cut off")
    return CallError("transient", f"the server ended its reply with '{finish_reason}'")


def read_body(data: bytes | str | None) -> dict[str, Any]:
    try:
        body = json.loads(data or "")
    except ValueError:
        body = data.decode(errors="replace") if isinstance(data, bytes) else data
    if not isinstance(body, dict):
        raise CallError("transient", f"the reply is no JSON object: {body or 'it was empty'}", billed=True)
    return body


def first(value: Any) -> dict[str, Any]:
    """Of a reply's choices or candidates. Empty if there is none."""
    return value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else {}


def text_of(value: Any) -> str | None:
    return str(value) if value else None


@contextmanager
def paid_for(receipt: Receipt) -> Iterator[None]:
    """Around the reading of a reply: whatever else goes wrong now, the call was made."""
    try:
        yield
    except Exception as error:
        found = error if isinstance(error, CallError) else CallError("unreadable", _described(error))
        # A gateway may pass its provider's 429 on inside a 200.
        found.billed, found.cost_usd = found.kind != "throttled" or any(receipt), receipt.cost_usd
        if receipt.input_tokens or receipt.output_tokens:
            found.usage = receipt.input_tokens, receipt.output_tokens
        raise found from None


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _never_sent(error: BaseException | None) -> bool:
    if error is None:
        return False
    return any(kind.__name__ in _NEVER_SENT for kind in type(error).__mro__) or _never_sent(error.__cause__)


def retry_after_s(headers: Any) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            if (seconds := float(headers[name]) * unit_s) >= 0:
                return seconds
        except (KeyError, TypeError, ValueError):
            continue
    return None


class Client:
    """A connection to a service, for one event loop. It never retries: a retry would pass the limiter by."""

    def __init__(self, key: str | None, sent: dict[str, Any]) -> None:
        """`sent` holds the `base_url`, and any `extra_body`."""
        self._keys = {key} if key else set()
        self._suspects = redaction.secrets_of(sent)
        self._secrets = self._keys | redaction.secrets_of(sent, surely=True)
        redaction.keep_out_of_logs(sent["base_url"])

    @asynccontextmanager
    async def uploaded(self, message: Message) -> AsyncIterator[Message]:
        """The message, with whatever is too large for one call put on the service for the time being."""
        yield message

    async def ask(self, message: Message) -> Answer:
        raise NotImplementedError

    async def say(self, voice: str, instructions: str, text: str) -> bytes:
        """A sound file of this text and of nothing else."""
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError

    def call_error(self, error: Exception) -> CallError:
        """What any error of this client's methods means. Services quote keys back, so they are struck out."""
        found = error if isinstance(error, CallError) else self._explain(error)
        text = " ".join(redaction.struck(found.text, self._suspects, self._keys).split())[:500]
        return CallError(
            found.kind, text, found.delay_s, billed=found.billed, usage=found.usage, cost_usd=found.cost_usd
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Any error of the block is raised as a `CallError`."""
        try:
            yield
        except Exception as error:
            raise self.call_error(error) from None

    def _explain(self, error: Exception) -> CallError:
        """Timeouts, dropped connections and bodies that make no sense."""
        return CallError("transient", _described(error), billed=not _never_sent(error))

    def _discreet(self, answer: Answer) -> Answer:
        """In case a server echoes the request. A short key, such as `EMPTY`, may be a word that was said."""
        text, version = answer.text, answer.model_version
        for secret in self._secrets:
            if len(secret) >= 12:
                text = text.replace(secret, redaction.SECRET)
                version = version and version.replace(secret, redaction.SECRET)
        return dataclasses.replace(answer, text=text, model_version=version)
