"""What passes between avgrid and a service: a message out, and an answer or a trouble back."""

import io
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from avgrid.models.base import Answer, Request
from avgrid.stimuli import audio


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
        pictures = [picture for picture in (request.image, request.image2) if picture is not None]
        if request.frames is not None:
            count = min(max_frames, len(request.frames))
            pictures += [request.frames[int((n + 0.5) * len(request.frames) / count)] for n in range(count)]
        attachments = [Attachment("image/png", _png(picture)) for picture in pictures]
        video_s, audio_s = _lengths_s(request.video) if request.video else (0, 0)
        if request.video:
            attachments.append(Attachment("video/mp4", request.video))
        if request.audio is not None:
            pcm = np.clip(np.rint(request.audio * audio.FULL_SCALE), -audio.FULL_SCALE, audio.FULL_SCALE - 1)
            attachments.append(Attachment("audio/wav", audio.wav_file(pcm.astype(np.int16))))
            audio_s += len(pcm) / audio.RATE_HZ
        size = Size(len(request.text or ""), len(pictures), audio_s, video_s)
        return cls(request.text, attachments, request.json_schema, request.repeat, size)


def _png(picture: np.ndarray) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _lengths_s(mp4: bytes) -> tuple[float, float]:
    import av

    with av.open(io.BytesIO(mp4), format="mp4") as container:
        seconds = (container.duration or 0) / av.time_base
        return seconds, seconds if container.streams.audio else 0


Kind = Literal[
    "transient",  # the same call may work later
    "throttled",  # everyone who shares the quota must wait
    "rejected",  # this message will never be taken
    "denied",  # a bad key, or an unknown model
    "exhausted",  # nothing more will be served today
]


class Trouble(Exception):
    """A call that gave no answer. Its text holds no key."""

    def __init__(self, kind: Kind, text: str, delay_s: float | None = None) -> None:
        super().__init__(kind, text, delay_s)
        self.kind, self.text, self.delay_s = kind, text, delay_s

    def __str__(self) -> str:
        return self.text


def kind_of(http_status: int) -> Kind:
    kinds: dict[int, Kind] = {401: "denied", 402: "exhausted", 403: "denied", 404: "denied", 429: "throttled"}
    passing = http_status >= 500 or http_status in (408, 409, 425, 499)
    return kinds.get(http_status, "transient" if passing else "rejected")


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

    def __init__(self, key: str | None) -> None:
        self._key = key

    @asynccontextmanager
    async def uploaded(self, message: Message) -> AsyncIterator[Message]:
        """The message, with whatever is too large for one call put on the service for the time being."""
        yield message

    async def ask(self, message: Message) -> Answer:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError

    def trouble(self, error: Exception) -> Trouble:
        """What any error of this client's methods means. Services quote keys back, so they are struck out."""
        found = error if isinstance(error, Trouble) else self._explain(error)
        text = found.text.replace(self._key, "[key]") if self._key else found.text
        return Trouble(found.kind, " ".join(text.split())[:500], found.delay_s)

    def _explain(self, error: Exception) -> Trouble:
        """Timeouts, dropped connections and bodies that make no sense."""
        return Trouble("transient", f"{type(error).__name__}: {error}".removesuffix(": "))
