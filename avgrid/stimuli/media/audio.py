"""Any recording as 16 kHz mono int16, the form in which it is mixed and heard."""

import io
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

from avgrid.errors import InputError
from avgrid.stimuli.media import containers, joined_files

RATE_HZ = 16_000
FULL_SCALE = 32_768
# A recording of nothing still holds dither and codec noise of a level or two.
_SILENT_PEAK = 2
_RATES_HZ = range(1_000, 768_001)
_BLOCK_VALUES = 1 << 21
_BLOCK_S = 30  # a block at a low rate grows when it is resampled
_CANCELLED = 0.02  # unrelated channels keep half of their energy in an average
_ROUNDING = RATE_HZ // 20  # of a time that is given to a tenth of a second
_PADDING = RATE_HZ // 4  # the most silence that an encoder adds to a file
_JITTER_S = 0.2  # of a recorder's timestamps
# The longest gap that is a pause, by the kind of file. A broadcast's clock also jumps between programmes.
_PAUSES_S = {"matroska": math.inf, "mov": math.inf, "flv": math.inf, "mpegts": 10}

Blocks = Iterator[tuple[np.ndarray, int]]  # float32, and its rate


class Part(NamedTuple):
    pcm: np.ndarray
    to_the_end: bool  # whether the recording stops where the part does, but for the rounding of a time


class Recording:
    """One file's sound. Parts that are asked for in order are decoded in one pass."""

    def __init__(self, data: bytes, name: str, channels: Sequence[int] | None = None) -> None:
        """`channels` are those to hear, from 0, if not all."""
        self._data, self._name, self._channels = data, name, channels
        self._pieces = joined_files.split(data, name)
        self._first_pause: int | None = None
        self._rewind()

    def _rewind(self) -> None:
        # The decoder must not refer to this object, or the file would stay in memory until a collection.
        self._energy, self._pauses = np.zeros(2), list[float]()
        blocks: Blocks = chain.from_iterable(
            map(_blocks, self._pieces, repeat(self._name), repeat(self._pauses))
        )
        blocks = blocks if self._channels is None else _only(blocks, list(self._channels))
        self._coming = _resampled(_averaged(blocks, self._energy), self._name)
        self._held: deque[np.ndarray] = deque()
        self._start = self._end = 0  # of the samples that are held

    def part(
        self, start_s: float | None = None, end_s: float | None = None, *, longest_s: float | None = None
    ) -> Part:
        """Past `longest_s` decoding stops, whatever the header claims."""
        name = self._name
        containers.check_span(name, start_s, end_s)
        first = round((start_s or 0) * RATE_HZ)
        last = math.inf if end_s is None else round(end_s * RATE_HZ)
        if first < self._start:
            self._rewind()
        try:
            self._hold(first, last, longest_s)
        except Exception as error:  # each decoder has its own family of errors
            self._rewind()
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{name} is damaged or is not audio. Replace it with a file that plays."
            ) from error
        containers.check_reached(name, self._end / RATE_HZ, start_s, end_s)
        if self._energy[0] < _CANCELLED * self._energy[1]:
            raise InputError(
                f"{name} has channels in opposite phase, which cancel. Export one of them alone."
            )
        held = np.concatenate([np.empty(0, np.float32), *self._held])
        mono = held[first - self._start : int(min(last, self._end)) - self._start]
        # Floats and resampling can pass full scale. Turning the clip down distorts less than clipping it.
        peak = float(np.abs(mono).max(initial=1.0))
        pcm = np.clip(np.rint(mono * (FULL_SCALE / peak)), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
        return Part(pcm, self._end <= last + _ROUNDING)

    def _hold(self, first: int, last: float, longest_s: float | None) -> None:
        while True:
            while self._held and self._start + len(self._held[0]) <= first:
                self._start += len(self._held.popleft())
            containers.check_length(self._name, (min(self._end, last) - first) / RATE_HZ, longest_s)
            if self._end > last + _ROUNDING or (block := next(self._coming, None)) is None:
                return
            if self._pauses and self._first_pause is None:
                self._first_pause = self._end
            self._held.append(block)
            self._end += len(block)

    @property
    def hidden_from(self) -> int | None:
        """The sample from which a decoder goes wrong if it trusts the first header, or closes up pauses.

        Older keys stand for what that decoder gave. None if it is right, as far as parts were asked for.
        """
        return min((at for at in (self._first_join, self._first_pause) if at is not None), default=None)

    @cached_property
    def _first_join(self) -> int | None:
        if len(self._pieces) == 1 and self._pieces[0] in self._data:
            return None
        lengths, trusting = [length(piece) for piece in self._pieces], length(self._data)
        if -_ROUNDING <= trusting - sum(lengths) <= _PADDING * len(lengths):
            return None
        return min(trusting, lengths[0])

    def was_hidden(self, samples: int, start_s: float | None = None) -> bool:
        """Whether a part reaches past `hidden_from`."""
        return self.hidden_from is not None and (start_s or 0) * RATE_HZ + samples > self.hidden_from + 1


def decode(
    data: bytes,
    name: str,
    start_s: float | None = None,
    end_s: float | None = None,
    *,
    longest_s: float | None = None,
) -> np.ndarray:
    """Average the channels and resample. A 16 kHz mono 16-bit file keeps its exact samples.

    A video gives its soundtrack, and files that were joined give all of theirs.
    """
    return Recording(data, name).part(start_s, end_s, longest_s=longest_s).pcm


def first_channel(data: bytes, name: str, longest_s: float) -> np.ndarray:
    """As floats, which keep a faint tail. Decoding stops soon after `longest_s`."""
    held, blocks = [np.empty(0, np.float32)], _only(_blocks(data, name, []), [0])
    try:
        for block in _resampled(_averaged(blocks, np.zeros(2)), name):
            held.append(block)
            if sum(map(len, held)) > longest_s * RATE_HZ:
                break
    except InputError:
        raise
    except Exception as error:  # each decoder has its own family of errors
        raise InputError(f"{name} is damaged or is not audio. Replace it with a file that plays.") from error
    return np.concatenate(held)


def length(data: bytes) -> int:
    """In samples at 16 kHz, as far as it can be decoded."""
    seconds = 0.0
    with suppress(Exception):
        for block, rate_hz in _blocks(data, "", []):
            seconds += len(block) / rate_hz
    return round(seconds * RATE_HZ)


def _only(blocks: Blocks, channels: list[int]) -> Blocks:
    for block, rate_hz in blocks:
        yield block if block.shape[1] == 1 else block[:, channels], rate_hz  # a pause has one channel


def _averaged(blocks: Blocks, energy: np.ndarray) -> Blocks:
    """Samples × channels as mono. `energy` gains that of the average, and the channels' own."""
    for block, rate_hz in blocks:
        mono = block[:, 0] if block.shape[1] == 1 else block.mean(axis=1)
        if block.shape[1] == 2:
            energy += np.square(mono).sum(), np.square(block).sum() / 2
        yield mono, rate_hz


def _resampled(blocks: Blocks, name: str) -> Iterator[np.ndarray]:
    stream, current_hz, nothing = None, RATE_HZ, np.empty(0, np.float32)
    for block, rate_hz in blocks:
        if rate_hz not in _RATES_HZ:
            raise ValueError(f"a rate of {rate_hz} Hz")
        if not np.isfinite(block).all():
            raise InputError(f"{name} holds samples that are not numbers. Export it again.")
        if rate_hz != current_hz:  # recordings that were joined can differ in rate
            if stream:
                yield stream.resample_chunk(nothing, last=True)
            stream = soxr.ResampleStream(rate_hz, RATE_HZ, 1, quality="HQ") if rate_hz != RATE_HZ else None
            current_hz = rate_hz
        yield stream.resample_chunk(block) if stream else block
    if stream:
        yield stream.resample_chunk(nothing, last=True)


def _blocks(data: bytes, name: str, pauses: list[float]) -> Blocks:
    """`pauses` gains the length of each gap that is filled with silence."""
    file = None
    # libsndfile guesses an MP3's length from its first frame, and stops there if the bit rate varies.
    if not data.startswith((b"ID3", b"\xff")):
        with suppress(soundfile.LibsndfileError):
            file = soundfile.SoundFile(io.BytesIO(data))
    if file is None or file.format == "MP3" or file.frames >= 1 << 62:  # the latter: length unknown
        yield from _container_blocks(data, name, pauses)
        return
    with file:
        size = min(_BLOCK_VALUES // file.channels, _BLOCK_S * file.samplerate)
        missing = file.frames
        while len(block := file.read(size, dtype="float32", always_2d=True)):
            missing -= len(block)
            yield block, file.samplerate
        if file.format == "FLAC":
            _check_whole(name, missing / file.samplerate, 0)


def _check_whole(name: str, missing_s: float, tolerance_s: float) -> None:
    if missing_s > tolerance_s:
        raise InputError(f"{name} ends {missing_s:.1f} s early. Copy or download it again.")


def _container_blocks(data: bytes, name: str, pauses: list[float]) -> Blocks:
    """MP3, M4A, WebM, a video's soundtrack and whatever else libsndfile does not know."""
    with containers.open_container(data) as container:
        if not container.streams.audio:
            raise InputError(f"{name} has no sound. Give a file with a soundtrack.")
        stream, heard_s = container.streams.audio[0], 0.0
        stream.codec_context.thread_count = 1  # threads that outlive a fork hang the process that frees them
        longest_s = _PAUSES_S.get(container.format.name.partition(",")[0], 0)
        first_s = due_s = math.nan  # the timestamps of the first frame and, without a gap, of this one
        for frame in container.decode(stream):
            rate_hz, time_s = frame.sample_rate, due_s if frame.time is None else frame.time
            if not heard_s and frame.time and containers.picture_stream(container):
                # The sound starts after the picture.
                yield from _silence(frame.time - containers.origin_s(container), rate_hz)
            first_s = time_s if math.isnan(first_s) else first_s
            # A call's recorder stores nothing while a speaker is silent or muted. A player's clock runs on.
            if _JITTER_S < (gap_s := min(time_s - due_s, time_s - first_s - heard_s)) <= longest_s:
                pauses.append(gap_s)
                yield from _silence(gap_s, rate_hz)
                heard_s += gap_s
            due_s = time_s + frame.samples / rate_hz
            yield _floats(frame), rate_hz
            heard_s += frame.samples / rate_hz
        # Other files' lengths are estimates.
        if "m4a" in container.format.name and not containers.picture_stream(container):
            _check_whole(name, float((stream.duration or 0) * stream.time_base) - heard_s, 0.25)
        if not heard_s:
            raise ValueError("no frames")


def _silence(seconds: float, rate_hz: int) -> Blocks:
    for second in range(math.ceil(seconds)):
        yield np.zeros((round(min(1, seconds - second) * rate_hz), 1), np.float32), rate_hz


def _floats(frame: Any) -> np.ndarray:
    """Samples × channels. FFmpeg's converter would start threads."""
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    floats = values.astype(np.float32, order="C")
    if values.dtype.kind == "f":
        return floats
    return floats / np.float32(2 ** (8 * values.itemsize - 1)) - np.float32(values.dtype.kind == "u")


def is_silent(pcm: np.ndarray) -> bool:
    """Whether nothing varies. A constant offset is silence too."""
    return not len(pcm) or int(pcm.max()) - int(pcm.min()) <= 2 * _SILENT_PEAK


def check_audible(pcm: np.ndarray, what: str) -> None:
    if is_silent(pcm):
        raise InputError(f"{what} is silent. Replace it, or leave it out.")


def level_dbfs(pcm: np.ndarray) -> float:
    """The root mean square of a clip that is not silent, in decibels below full scale."""
    return float(10 * np.log10(np.mean(to_float(pcm) ** 2, dtype=float)))


def to_float(pcm: np.ndarray) -> np.ndarray:
    return pcm.astype(np.float32) / FULL_SCALE


def to_pcm(sound: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(sound * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)


def at_rate(sound: np.ndarray, rate_hz: int) -> np.ndarray:
    """Floats, for a model that was trained at another rate."""
    return sound if rate_hz == RATE_HZ else soxr.resample(sound, RATE_HZ, rate_hz)


def wav_of_floats(sound: np.ndarray) -> bytes:
    """Of a request's sound."""
    return wav_file(to_pcm(sound))


def wav_file(pcm: np.ndarray) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, pcm, RATE_HZ, format="WAV", subtype="PCM_16")
    return file.getvalue()
