"""Any recording as 16 kHz mono int16, the form in which it is mixed and heard."""

import io

import numpy as np
import soundfile
import soxr

from avgrid.errors import InputError

RATE_HZ = 16_000
FULL_SCALE = 32_768
# A recording of nothing still holds dither and codec noise of a level or two.
_SILENT_PEAK = 2


def decode(data: bytes, name: str) -> np.ndarray:
    """Average the channels and resample. A 16 kHz mono 16-bit file keeps its exact samples."""
    try:
        samples, rate_hz = _read(data)
    except Exception as error:  # each decoder has its own family of errors
        raise InputError(f"{name} is damaged or is not audio. Replace it with a file that plays.") from error
    if not np.isfinite(samples).all():
        raise InputError(f"{name} holds samples that are not numbers. Export it again.")
    if missing := _missing_wav_bytes(data):
        raise InputError(f"{name} ends {missing:,} bytes early. Copy or download it again.")
    mono = samples.mean(axis=1)
    if rate_hz != RATE_HZ:
        mono = soxr.resample(mono, rate_hz, RATE_HZ, quality="HQ")
    # Floats and resampling can pass full scale. Turning the clip down distorts less than clipping it.
    peak = float(np.abs(mono).max(initial=1.0))
    return np.clip(np.rint(mono * (FULL_SCALE / peak)), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)


def _read(data: bytes) -> tuple[np.ndarray, int]:
    try:
        samples, rate_hz = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError:
        return _read_container(data)
    return samples, rate_hz


def _read_container(data: bytes) -> tuple[np.ndarray, int]:
    """M4A, WebM, a video's soundtrack and whatever else libsndfile does not know."""
    import av

    # A playlist could otherwise make the decoder open other files or addresses.
    with av.open(io.BytesIO(data), options={"protocol_whitelist": "none"}) as container:
        to_float = av.AudioResampler(format="fltp")
        frames = [part for frame in container.decode(audio=0) for part in to_float.resample(frame)]
        return np.concatenate([frame.to_ndarray() for frame in frames], axis=1).T, frames[0].sample_rate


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
