"""Equal loudness, by ITU-R BS.1770. Its gate ignores pauses, so hesitant speech is not turned up."""

import numpy as np
import pyloudnorm

from avgrid.errors import InputError
from avgrid.stimuli.media import audio

_BLOCK_SAMPLES = int(0.4 * audio.RATE_HZ)


def loudness_lufs(pcm: np.ndarray) -> float:
    padded = np.pad(audio.to_float(pcm), (0, max(0, _BLOCK_SAMPLES + 1 - len(pcm))))
    return float(pyloudnorm.Meter(audio.RATE_HZ).integrated_loudness(padded))


def at_loudness(pcm: np.ndarray, target_lufs: float) -> np.ndarray:
    """Only the gain changes. Limiting the peaks would distort some voices more than others."""
    if audio.is_silent(pcm) or not np.isfinite(measured := loudness_lufs(pcm)):
        raise InputError("it is silent. Replace it.")
    scaled = np.rint(pcm * 10 ** ((target_lufs - measured) / 20))
    if (over_db := 20 * np.log10(np.abs(scaled).max() / (audio.FULL_SCALE - 1))) > 0:
        raise InputError(
            f"it clips at {target_lufs:g} LUFS. Set `loudness_lufs: {np.floor(target_lufs - over_db):g}`."
        )
    return scaled.astype(np.int16)
