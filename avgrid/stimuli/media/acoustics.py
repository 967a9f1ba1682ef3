"""What can be measured of a recording of speech without knowing its words or its noise."""

from typing import NamedTuple

import numpy as np

from avgrid.stimuli.media import audio

_FRAME_SAMPLES = 320  # 20 ms
_ROUNDING_POWER = 1 / 12  # of 16-bit samples
_DITHER_POWER = 1  # what an editor's export adds to silence stays under this
SNR_RANGE_DB = (-10, 60)


class Acoustics(NamedTuple):
    level_dbfs: float
    snr_db: float
    silence_share: float


def measure(pcm: np.ndarray) -> Acoustics:
    """Of a sound that is not silent. The noise is taken to be what the quietest tenth of its frames hold."""
    size = min(_FRAME_SAMPLES, len(pcm))
    power = pcm[: len(pcm) // size * size].reshape(-1, size).astype(np.float32).var(axis=1).astype(float)
    # Padding with digital silence says nothing of the noise.
    heard = np.flatnonzero(power > _DITHER_POWER)
    inner = np.maximum(power[heard[0] : heard[-1] + 1] if len(heard) else power, _ROUNDING_POWER)
    noise, loud = np.quantile(inner, [0.1, 0.95])
    snr_db = np.clip(10 * np.log10(max(inner.mean() / noise - 1, 1e-9)), *SNR_RANGE_DB)
    # Within 6 dB of the noise, or 30 dB under the speech. A steady sound has no pauses.
    pause = min(max(4 * noise, loud / 1000), loud / 2)
    return Acoustics(audio.level_dbfs(pcm), float(snr_db), float(np.mean(power < pause)))
