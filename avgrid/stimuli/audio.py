"""Any recording as 16 kHz mono int16, the form in which it is mixed and heard."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import soundfile
import soxr

from avgrid.errors import InputError
from avgrid.stimuli import containers

RATE_HZ = 16_000
FULL_SCALE = 32_768
# A recording of nothing still holds dither and codec noise of a level or two.
_SILENT_PEAK = 2
_RATES_HZ = range(1_000, 768_001)
_BLOCK_VALUES = 1 << 21
_BLOCK_S = 30  # a block at a low rate grows when it is resampled
_CANCELLED = 0.02  # unrelated channels keep half of their energy in an average

Blocks = Iterator[tuple[np.ndarray, int]]  # float32, and its rate


def decode(
    data: bytes,
    name: str,
    start_s: float | None = None,
    end_s: float | None = None,
    *,
    longest_s: float | None = None,
) -> np.ndarray:
    """Average the channels and resample. A 16 kHz mono 16-bit file keeps its exact samples.

    A video gives its soundtrack. Past `longest_s` decoding stops, whatever the header claims.
    """
    containers.check_span(name, start_s, end_s)
    if missing := _missing_wav_bytes(data):
        raise InputError(f"{name} ends {missing:,} bytes early. Copy or download it again.")
    first = round((start_s or 0) * RATE_HZ)
    last = math.inf if end_s is None else round(end_s * RATE_HZ)
    parts, position, energy = [np.empty(0, np.float32)], 0, np.zeros(2)
    try:
        for block in _resampled(_averaged(_blocks(data, name), energy), name):
            if position + len(block) > first:
                parts.append(block[max(0, first - position) : int(min(len(block), last - position))])
            position += len(block)
            containers.check_length(name, (min(position, last) - first) / RATE_HZ, longest_s)
            if position >= last:
                break
    except InputError:
        raise
    except Exception as error:  # each decoder has its own family of errors
        raise InputError(f"{name} is damaged or is not audio. Replace it with a file that plays.") from error
    containers.check_reached(name, position / RATE_HZ, start_s, end_s)
    if energy[0] < _CANCELLED * energy[1]:
        raise InputError(f"{name} has channels in opposite phase, which cancel. Export one of them alone.")
    mono = np.concatenate(parts)
    # Floats and resampling can pass full scale. Turning the clip down distorts less than clipping it.
    peak = float(np.abs(mono).max(initial=1.0))
    return np.clip(np.rint(mono * (FULL_SCALE / peak)), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)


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


def _blocks(data: bytes, name: str) -> Blocks:
    file = None
    # libsndfile guesses an MP3's length from its first frame, and stops there if the bit rate varies.
    if not data.startswith((b"ID3", b"\xff")):
        with suppress(soundfile.LibsndfileError):
            file = soundfile.SoundFile(io.BytesIO(data))
    if file is None or file.format == "MP3" or file.frames >= 1 << 62:  # the latter: length unknown
        yield from _container_blocks(data, name)
        return
    with file:
        size = min(_BLOCK_VALUES // file.channels, _BLOCK_S * file.samplerate)
        while len(block := file.read(size, dtype="float32", always_2d=True)):
            yield block, file.samplerate


def _container_blocks(data: bytes, name: str) -> Blocks:
    """MP3, M4A, WebM, a video's soundtrack and whatever else libsndfile does not know."""
    import av

    with containers.open_container(data) as container:
        if not container.streams.audio:
            raise InputError(f"{name} has no sound. Give a file with a soundtrack.")
        stream, form, heard_s = container.streams.audio[0], None, 0.0
        for frame in container.decode(stream):
            rate_hz = frame.sample_rate
            if form is None and frame.time and containers.picture_stream(container):
                late_s = frame.time - containers.origin_s(container)  # the sound starts after the picture
                for second in range(math.ceil(late_s)):
                    yield np.zeros((round(min(1, late_s - second) * rate_hz), 1), np.float32), rate_hz
            if form != (form := (frame.format.name, frame.layout.name, rate_hz)):
                to_float = av.AudioResampler(format="flt")
            for part in to_float.resample(frame):
                yield part.to_ndarray().reshape(part.samples, -1), rate_hz
            heard_s += frame.samples / rate_hz
        # Other files' lengths are estimates, or count gaps.
        counted = container.format.name == "mp3" and _counts_its_frames(data)
        if counted or ("m4a" in container.format.name and not containers.picture_stream(container)):
            missing_s = float((stream.duration or 0) * stream.time_base) - heard_s
            if missing_s > 0.25:
                raise InputError(f"{name} ends {missing_s:.1f} s early. Copy or download it again.")
        if form is None:
            raise ValueError("no frames")


def _counts_its_frames(mp3: bytes) -> bool:
    tag = 10 + sum(byte << 7 * (3 - i) for i, byte in enumerate(mp3[6:10])) if mp3[:3] == b"ID3" else 0
    return any(mark in mp3[tag : tag + 48] for mark in (b"Xing", b"Info"))


def _missing_wav_bytes(data: bytes) -> int:
    """Decoders accept a cut WAV file, whose lost words would then count against the model."""
    if data[:4] != b"RIFF":
        return 0
    declared = int.from_bytes(data[4:8], "little")
    # Programs that write to a pipe declare about 2 or 4 GiB, and some count the header twice.
    missing = declared + 8 - len(data)
    return missing if missing > 64 and declared < 0x7F00_0000 else 0


def is_silent(pcm: np.ndarray) -> bool:
    """Whether nothing varies. A constant offset is silence too."""
    return not len(pcm) or int(pcm.max()) - int(pcm.min()) <= 2 * _SILENT_PEAK


def level_dbfs(pcm: np.ndarray) -> float:
    """The root mean square of a clip that is not silent, in decibels below full scale."""
    return float(10 * np.log10(np.mean(to_float(pcm) ** 2, dtype=float)))


def to_float(pcm: np.ndarray) -> np.ndarray:
    return pcm.astype(np.float32) / FULL_SCALE


def wav_file(pcm: np.ndarray) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, pcm, RATE_HZ, format="WAV", subtype="PCM_16")
    return file.getvalue()
