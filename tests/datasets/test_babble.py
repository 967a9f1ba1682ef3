import shutil

import numpy as np
import pytest
import soundfile

import avgrid
from avgrid.errors import InputError
from support.downloads import touch
from support.studies import avgrid_cli


def tone(path, pitch_hz, level=0.3, rate_hz=16_000):
    soundfile.write(
        touch(path), level * np.sin(2 * np.pi * pitch_hz * np.arange(2 * rate_hz) / rate_hz), rate_hz
    )


def test_musans_speech_alone_is_mixed_with_every_talker_equally_loud(tmp_path):
    musan = tmp_path / "musan"
    for n, level in enumerate((0.01, 0.1, 0.9)):
        tone(musan / "speech" / "us-gov" / f"speech-us-gov-000{n}.wav", 100 * (n + 1), level, 8000 * (n + 1))
    tone(musan / "speech" / "librivox" / "silent.wav", 400, 0)
    (musan / "speech" / "librivox" / "broken.flac").write_text("not sound")
    (musan / "speech" / "librivox" / "ANNOTATIONS").write_text("speech-librivox-0000 m english")
    tone(musan / "music" / "fma" / "music-fma-0000.wav", 500)
    result = avgrid_cli("babble", musan, "--out", tmp_path / "b.wav", "--talkers", 3, "--seconds", 2)
    assert result.code == 0 and "broken.flac is damaged" in result.out and "not the music" in result.out
    pcm, rate_hz = soundfile.read(tmp_path / "b.wav")
    assert (len(pcm), rate_hz) == (32_000, 16_000) and 0.5 < np.abs(pcm).max() < 1
    strengths = np.abs(np.fft.rfft(pcm))[[200, 400, 600, 1000]]
    assert strengths / strengths[0] == pytest.approx([1, 1, 1, 0], abs=0.01)


def test_the_seed_alone_decides(tmp_path):
    for n in range(6):
        tone(tmp_path / "a" / str(n) / "1" / f"{n}-1-0000.flac", 110 * (n + 1))
    shutil.copytree(tmp_path / "a", tmp_path / "moved")

    def made(folder, seed):
        avgrid.make_babble(
            tmp_path / folder, out := tmp_path / folder / "b.wav", talkers=3, seconds=3, seed=seed
        )
        return out.read_bytes()

    assert made("a", 0) == made("a", 0) == made("moved", 0) != made("a", 1)


def test_real_speech_gives_babble_without_pauses(data, tmp_path):
    avgrid.make_babble(data("common-voice"), tmp_path / "b.flac", seconds=4)
    levels_db = 20 * np.log10(soundfile.read(tmp_path / "b.flac")[0].reshape(-1, 3200).std(axis=1))
    assert np.ptp(levels_db) < 8


def test_nothing_to_mix(tmp_path):
    with pytest.raises(InputError, match="holds no recordings"):
        avgrid.make_babble(tmp_path, tmp_path / "b.wav")
    tone(tmp_path / "silent.wav", 100, 0)
    with pytest.raises(InputError, match=r"No recording can be used.*is silent"):
        avgrid.make_babble(tmp_path, tmp_path / "b.wav")
    with pytest.raises(InputError, match="--talkers must be"):
        avgrid.make_babble(tmp_path, tmp_path / "b.wav", talkers=0)
