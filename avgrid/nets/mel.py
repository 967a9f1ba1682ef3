"""The two mel front ends. They look alike but differ in nearly every constant."""

from functools import cache

import numpy as np

RATE_HZ = 16_000
BANDS = 80
WAV2LIP_HOP = 200  # 80 columns a second
WAV2LIP_WINDOW = 16  # columns that drive one video frame


def _hz_to_mel(hz: float) -> float:
    return 3 * hz / 200 if hz < 1000 else 15 + 27 * float(np.log(hz / 1000) / np.log(6.4))


@cache
def mel_filters(fft_size: int, low_hz: float, high_hz: float) -> np.ndarray:
    """Triangles of equal area on Slaney's scale, bands × frequencies."""
    mels = np.linspace(_hz_to_mel(low_hz), _hz_to_mel(high_hz), BANDS + 2)
    edges = np.where(mels < 15, 200 * mels / 3, 1000 * 6.4 ** ((mels - 15) / 27))[:, None]
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    hz = np.fft.rfftfreq(fft_size, 1 / RATE_HZ)
    triangles = np.minimum((hz - left) / (peak - left), (right - hz) / (right - peak))
    return np.maximum(triangles, 0) * 2 / (right - left)


def _magnitudes(samples: np.ndarray, fft_size: int, hop: int) -> np.ndarray:
    # Both networks were trained on reflected edges; newer libraries pad with zeros.
    padded = np.pad(samples.astype(np.float64), fft_size // 2, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, fft_size)[::hop]
    return np.abs(np.fft.rfft(windows * np.hanning(fft_size + 1)[:-1])).T


def whisper_mel(samples: np.ndarray) -> np.ndarray:
    """Whisper's log-mel of one unpadded clip, bands × (samples // 160)."""
    power = _magnitudes(samples, 400, 160)[:, :-1] ** 2
    log = np.log10(np.maximum(mel_filters(400, 0, 8000) @ power, 1e-10))
    return ((np.maximum(log, log.max() - 8) + 4) / 4).astype(np.float32)


def wav2lip_mel(samples: np.ndarray) -> np.ndarray:
    """Wav2Lip's mel in [-4, 4], bands × (1 + samples // 200)."""
    emphasised = samples.astype(np.float64)
    emphasised[1:] -= 0.97 * samples[:-1].astype(np.float64)
    mel = mel_filters(800, 55, 7600) @ _magnitudes(emphasised, 800, WAV2LIP_HOP)
    decibels = 20 * np.log10(np.maximum(mel, 1e-5)) - 20
    return np.clip(8 * (decibels + 100) / 100 - 4, -4, 4).astype(np.float32)


def wav2lip_frame_starts(samples: int) -> list[int]:
    """The first mel column of each frame at 25 frames a second (3.2 columns a frame).

    A last frame is always made from the final window, even if it repeats the one before.
    """
    last = 1 + samples // WAV2LIP_HOP - WAV2LIP_WINDOW
    if last < 0:
        raise ValueError(f"Wav2Lip needs at least 3,000 samples, and got {samples}")
    return [start for frame in range(last + 1) if (start := 16 * frame // 5) <= last] + [last]
