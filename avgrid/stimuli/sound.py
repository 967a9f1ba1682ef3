"""Noise at a stated signal-to-noise ratio, mixed as Whisper-Flamingo's evaluation mixes it."""

import numpy as np

from avgrid.stimuli.media.audio import is_silent


def mix(speech: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Add the start of `noise`, looped if it is short. Levels are taken over the whole clip. All int16."""
    excerpt = np.resize(noise, len(speech))
    if is_silent(speech) or is_silent(excerpt):
        raise ValueError("silence has no signal-to-noise ratio")
    signal, added = speech.astype(np.float32), excerpt.astype(np.float32)
    # Decibels measure power, and the gain applies to amplitude: hence 20, not 10.
    gain = np.sqrt(np.mean(signal**2) / np.mean(added**2)) / np.float32(10 ** (snr_db / 20))
    mixed = signal + gain * added
    high, low = mixed.max(), mixed.min()
    if high > 32767 or low < -32768:
        # Scaling the whole mix keeps the ratio; clipping would not.
        mixed *= 32767 / high if high >= -low else -32768 / low
    return np.clip(mixed, -32768, 32767).astype(np.int16)
