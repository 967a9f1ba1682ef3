import numpy as np
import pytest

from avgrid.stimuli.sound import noise
from support import weights


@pytest.mark.parametrize("case", ["long_noise", "short_noise", "overflow"])
def test_the_mix_matches_the_original(case):
    golden = weights.golden("noise_mix")
    mixed = noise.mix(golden[f"{case}_clean"], golden[f"{case}_noise"], float(golden[f"{case}_snr"]))
    assert mixed.dtype == np.int16
    assert np.abs(mixed.astype(int) - golden[f"{case}_mixed"]).max() <= 1
