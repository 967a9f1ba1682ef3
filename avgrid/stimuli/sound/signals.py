"""The signal processing that effects share, on 16 kHz floats. SciPy is imported late, to start sooner."""

from collections.abc import Callable

import numpy as np

from avgrid.stimuli.media.audio import RATE_HZ

_BAND_ORDER = 8  # 48 dB an octave
_LARGE_OFFSET = 0.1  # of the sound's root mean square
_RINGING = RATE_HZ // 4
_HOP = RATE_HZ * 16 // 1000  # half of a stretch's window
_SEARCH = RATE_HZ * 10 // 1000  # either way, which spans a period of the lowest voice


def power(sound: np.ndarray) -> float:
    """Without any constant offset, which nobody hears."""
    return float(np.var(sound, dtype=float))


def offset(sound: np.ndarray) -> float:
    """Its constant offset, if that is large, as from a poor microphone. A step to zero would click."""
    return float(np.median(sound)) if abs(sound.mean()) > _LARGE_OFFSET * sound.std() else 0.0


def as_loud(sound: np.ndarray, other: np.ndarray) -> np.ndarray:
    own = power(sound)
    return sound * (power(other) / own) ** 0.5 if own else sound


def fitted(sound: np.ndarray, length: int) -> np.ndarray:
    return np.pad(sound[:length], (0, max(0, length - len(sound))))


def shaped(sound: np.ndarray, gain_at: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Filtered without a shift of phase, by a gain for each frequency in hertz."""
    from scipy import fft

    size = fft.next_fast_len(len(sound) + _RINGING, real=True)
    gains = gain_at(fft.rfftfreq(size, 1 / RATE_HZ)).astype(np.float32)
    return fft.irfft(fft.rfft(sound, size) * gains, size)[: len(sound)]


def band(sound: np.ndarray, low_hz: float | None, high_hz: float | None) -> np.ndarray:
    """With the magnitude of Butterworth's filters, which are 3 dB down at the limits."""

    def gain_at(hz: np.ndarray) -> np.ndarray:
        below = ((low_hz or 0) / np.maximum(hz, 1e-3)) ** (2 * _BAND_ORDER)
        above = (hz / high_hz) ** (2 * _BAND_ORDER) if high_hz else 0
        return 1 / np.sqrt((1 + below) * (1 + above))

    return shaped(sound, gain_at)


def convolved(sound: np.ndarray, response: np.ndarray) -> np.ndarray:
    from scipy import fft

    size = fft.next_fast_len(len(sound) + len(response), real=True)
    return fft.irfft(fft.rfft(sound, size) * fft.rfft(response, size), size)


def stretched(sound: np.ndarray, length: int) -> np.ndarray:
    """At the same pitch and level, by waveform-similarity overlap-add (Verhelst and Roelands, 1993).

    Each window comes from within `_SEARCH` of where it is due, so the words never drift.
    """
    size, step = 2 * _HOP, _HOP * len(sound) / length
    padded = np.pad(sound, (_HOP + _SEARCH, 2 * size + _SEARCH + 2 * round(step)))
    sums = np.concatenate([[0], np.cumsum(np.square(padded, dtype=float))])
    norms = np.sqrt(np.maximum(sums[size:] - sums[:-size], 0) + 1e-9)
    nearness = 1 - 0.1 * np.linspace(-1, 1, 2 * _SEARCH + 1) ** 2  # decides among equally good periods
    starts = [_SEARCH]
    for window in range(1, length // _HOP + 2):
        first, sequel = round(window * step), padded[starts[-1] + _HOP :][:size]
        likeness = np.correlate(padded[first : first + size + 2 * _SEARCH], sequel)
        likeness = likeness * nearness / norms[first : first + len(likeness)]
        starts.append(first + (int(likeness.argmax()) if likeness.any() else _SEARCH))
    windows = padded[np.add.outer(starts, np.arange(size))] * np.hanning(size + 1)[:-1].astype(np.float32)
    return as_loud((windows[:-1, _HOP:] + windows[1:, :_HOP]).ravel()[:length], sound)
