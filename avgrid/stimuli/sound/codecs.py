"""Sound that has been through a real encoder and decoder, less their delay."""

import io
import re
from collections.abc import Callable, Collection
from typing import Any, Literal, Self

import numpy as np
import soundfile
import soxr
from pydantic import Field, field_validator, model_validator

from avgrid.errors import InputError, describe
from avgrid.stimuli.items import Item
from avgrid.stimuli.media import audio
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.sound import signals
from avgrid.stimuli.sound.base import SoundEffect

_NARROW_HZ = 8000
_TELEPHONE_BAND_HZ = 300, 3400
_LEVEL, _PEAK = 10 ** (-26 / 20), 0.7  # of what an encoder gets: the nominal level of telephony, or less
_FLUSH = RATE_HZ // 10  # silence that carries the end of a clip through any codec's delay
_LAME_GAIN = 0.95  # by which it turns down what it encodes at a constant rate
_G722_DELAY = 22  # samples, of its two filter banks

_SUBTYPES = {"mulaw": "ULAW", "alaw": "ALAW", "gsm": "GSM610"}  # libsndfile's
# The encoder, the decoder and the encoder's options. Opus gets the complexity that phones give it in calls.
_FFMPEG = {
    "g722": ("g722", "g722", {}),
    "opus": ("libopus", "libopus", {"application": "voip", "vbr": "off", "compression_level": "5"}),
    "mp3": ("libmp3lame", "mp3float", {}),
}
# Asked for any other, an encoder takes the nearest without a word. MP3's are those of 16 kHz.
_KBPS = {"opus": range(6, 257), "mp3": (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)}
_SPELLINGS = {"ulaw": "mulaw", "μlaw": "mulaw", "pcmu": "mulaw", "pcma": "alaw"}
NAMES = (*_SUBTYPES, *_FFMPEG)


def codec_name(typed: str) -> str:
    name = re.sub(r"[-_. ]", "", typed.casefold())
    return _SPELLINGS.get(name, name)


class Codec(SoundEffect):
    type: Literal["codec"]
    codec: Literal["mulaw", "alaw", "g722", "gsm", "opus", "mp3"]
    kbps: int | None = Field(None, gt=0)
    """The constant bit rate of Opus or MP3, in kilobits a second."""

    @field_validator("codec", mode="before")
    @classmethod
    def _however_spelled(cls, typed: Any) -> Any:
        return codec_name(typed) if isinstance(typed, str) else typed

    @model_validator(mode="after")
    def _has_that_rate(self) -> Self:
        if (rates := _KBPS.get(self.codec)) is None:
            if self.kbps:
                raise ValueError(f"{self.codec} has only one bit rate. Remove kbps.")
        elif self.kbps not in rates:
            known = f"{rates[0]} to {rates[-1]}" if isinstance(rates, range) else ", ".join(map(str, rates))
            cause = f"has no rate of {self.kbps} kbit/s" if self.kbps else "needs a bit rate"
            raise ValueError(f"{self.codec} {cause}. Give kbps, from {known}.")
        return self

    def check(self, items: Collection[Item], longest_s: float) -> None:
        try:
            self._coded(np.zeros(_FLUSH, np.float32))
        except Exception as error:  # each library has its own family of errors
            raise InputError(
                f"{self.codec} cannot be encoded here ({describe(error)}). "
                "Install the wheels of av and soundfile, which hold the encoders."
            ) from error

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        return _at_line_level(sound - signals.offset(sound), self._coded)

    def _coded(self, sound: np.ndarray) -> np.ndarray:
        if self.codec in _SUBTYPES:
            return _narrowband(sound, self.codec)
        return _through_ffmpeg(sound, self.codec, self.kbps)


class Telephone(SoundEffect):
    """A landline: 300 to 3,400 Hz, and G.711 µ-law at 8 kHz."""

    type: Literal["telephone"]

    def apply(self, sound: np.ndarray, rng: np.random.Generator, media: Media) -> np.ndarray:
        return _at_line_level(signals.band(sound, *_TELEPHONE_BAND_HZ), _narrowband)


def _at_line_level(sound: np.ndarray, code: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Otherwise a codec would cost more to whichever group was recorded quietly, or near full scale."""
    if not (power := signals.power(sound)):
        return sound
    gain = min(_LEVEL / power**0.5, _PEAK / float(np.abs(sound).max()))
    return code(np.pad(sound * gain, (0, _FLUSH)))[: len(sound)] / gain


def _narrowband(sound: np.ndarray, codec: str = "mulaw") -> np.ndarray:
    file, form = io.BytesIO(), {"samplerate": _NARROW_HZ, "format": "RAW", "subtype": _SUBTYPES[codec]}
    soundfile.write(file, audio.to_pcm(soxr.resample(sound, RATE_HZ, _NARROW_HZ)), **form)
    with soundfile.SoundFile(io.BytesIO(file.getvalue()), channels=1, **form) as coded:
        return soxr.resample(coded.read(coded.frames, dtype="float32"), _NARROW_HZ, RATE_HZ)


def packets(sound: np.ndarray, codec: str, kbps: int | None) -> list[Any]:
    import av

    name, _, options = _FFMPEG[codec]
    encoder: Any = av.CodecContext.create(name, "w")
    form = "s16p" if codec == "mp3" else "s16"
    encoder.sample_rate, encoder.layout, encoder.format = RATE_HZ, "mono", form
    encoder.options, encoder.thread_count = dict(options), 1
    if kbps:
        encoder.bit_rate = 1000 * kbps
    encoder.open()
    size, found = encoder.frame_size, []
    pcm = np.pad(audio.to_pcm(sound), (0, -len(sound) % size))
    for start in range(0, len(pcm), size):
        frame = av.AudioFrame.from_ndarray(pcm[None, start : start + size], form, "mono")
        frame.sample_rate, frame.pts = RATE_HZ, start
        found += encoder.encode(frame)
    return [*found, *encoder.encode(None)]


def _through_ffmpeg(sound: np.ndarray, codec: str, kbps: int | None) -> np.ndarray:
    import av

    coded = packets(sound, codec, kbps)
    decoder: Any = av.CodecContext.create(_FFMPEG[codec][1], "r")
    decoder.sample_rate, decoder.layout, decoder.thread_count = RATE_HZ, "mono", 1
    # Bare bytes, since only some releases of FFmpeg mark a packet with the samples to skip.
    parts = [b"".join(map(bytes, coded))] if codec == "g722" else map(bytes, coded)  # G.722 has no frames
    frames = [frame for part in parts for frame in decoder.decode(av.Packet(part))]
    heard = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    heard = audio.to_float(heard) if heard.dtype == np.int16 else heard
    if frames[0].sample_rate != RATE_HZ:
        heard = soxr.resample(heard, frames[0].sample_rate, RATE_HZ)
    heard = heard / _LAME_GAIN if codec == "mp3" else heard
    return heard[_G722_DELAY if codec == "g722" else -coded[0].pts :]
