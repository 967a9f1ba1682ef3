"""Each effect, by a measurement that shares no code with it, or against the ffmpeg program."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy import signal

import avgrid
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.sound import codecs
from avgrid.stimuli.sound.chain import Chain

HZ = 16_000
SPEECH = (
    soundfile.read(Path(avgrid.__file__).parent / "demo/media/clip1.flac", dtype="int16")[0][:24_000] // 4
)
HISS = np.random.default_rng(0).normal(0, 1000, 2 * HZ).astype(np.int16)
CODECS = ["mulaw", "alaw", "g722", "gsm", {"type": "opus", "kbps": 16}, {"type": "mp3", "kbps": 32}]
EFFECTS = [
    *CODECS,
    "telephone",
    {"type": "noise", "colour": "pink", "snr_db": 20},
    {"type": "packet_loss", "rate": 0.1},
    {"type": "reverb", "rt60_s": 0.5, "drr_db": 6},
    {"type": "band", "low_hz": 100, "high_hz": 3000},
    {"type": "clipping", "share": 0.2},
    {"type": "gain", "db": -1},
]
RETIMING = [
    {"type": "speed", "factor": 0.5},
    {"type": "speed", "factor": 1.3},
    {"type": "speed", "factor": 2},
    {"type": "speed", "factor": 0.7, "keep_pitch": False},
    {"type": "pitch", "semitones": 7},
    {"type": "pitch", "semitones": -7},
]


def heard(pcm, *effects):
    chain = Chain.model_validate([*effects]).prepared([], 60)
    result = chain.apply(pcm, Media({}, {}, 1))
    assert result.dtype == np.int16 and len(result) == chain.length(len(pcm))
    return result.astype(float)


def db(sound, other):
    return 10 * np.log10(np.var(sound) / np.var(other))


def spectrum(sound):
    """In decibels, by tens of hertz."""
    return 10 * np.log10(signal.welch(sound, HZ, nperseg=1600)[1] + 1e-12)


def lag(sound, original):
    return signal.correlate(sound, original.astype(float)).argmax() - len(original) + 1


def vowel(pitch_hz, seconds=1.0):
    phase = 2 * np.pi * pitch_hz * np.arange(int(seconds * HZ)) / HZ
    return (4000 * sum(np.sin(n * phase) / n for n in range(1, 12))).astype(np.int16)


def pitch_of(sound):
    return np.abs(np.fft.rfft(sound * np.hanning(len(sound)), 10 * HZ)).argmax() / 10


def written(path, sound, rate_hz=HZ):
    soundfile.write(path, sound, rate_hz, subtype="PCM_16" if sound.dtype == np.int16 else "FLOAT")
    return str(path)


@pytest.mark.parametrize("effect", EFFECTS, ids=str)
def test_an_effect_keeps_the_time_and_the_level_and_repeats_itself(effect):
    result = heard(SPEECH, effect)
    assert len(result) == len(SPEECH) and abs(lag(result, SPEECH)) <= 2
    assert -4 < db(result, SPEECH) < 0.5 if effect == "telephone" else abs(db(result, SPEECH)) < 1.5
    assert (result != SPEECH).any() and (result == heard(SPEECH.copy(), effect)).all()


@pytest.mark.parametrize("effect", [*EFFECTS, *RETIMING], ids=str)
def test_very_short_and_very_loud_clips(effect):
    for length in (2, 161, 3041):
        assert len(heard(HISS[:length], effect))
    loud = (SPEECH * (32767 / np.abs(SPEECH).max())).astype(np.int16)
    assert (np.abs(heard(loud, effect)) >= 32767).sum() <= 2


@pytest.mark.parametrize("snr_db", [-5, 0, 30])
@pytest.mark.parametrize("source", ["white", "pink", "long", "short", "offset", "mostly silent"])
def test_the_signal_to_noise_ratio(tmp_path, source, snr_db):
    recordings = {
        "long": HISS,
        "short": HISS[:999],
        "offset": HISS // 10 + 5000,
        "mostly silent": np.pad(HISS[:500], (50 * HZ, HZ)),
    }
    given = {"colour": source}
    if source in recordings:
        given = {"file": written(tmp_path / "noise.wav", recordings[source])}
    speech = SPEECH // 4
    added = heard(speech, {"type": "noise", "snr_db": snr_db} | given) - speech
    assert db(speech, added) == pytest.approx(snr_db, abs=0.1)


def test_a_mix_that_would_clip_is_turned_down_whole():
    loud = vowel(100) * 4
    mixed = heard(loud, {"type": "noise", "colour": "white", "snr_db": 0})
    speech = loud * np.polyfit(loud, mixed, 1)[0]
    assert np.abs(mixed).max() >= 32767 and db(speech, mixed - speech) == pytest.approx(0, abs=0.2)


def test_the_ratio_is_of_all_that_came_before():
    room, noise = {"type": "reverb", "rt60_s": 0.5}, {"type": "noise", "colour": "white", "snr_db": 3}
    first, second = heard(SPEECH, room, noise), heard(SPEECH, room, noise, noise)
    assert db(first, second - first) == pytest.approx(3, abs=0.02)
    assert abs(np.corrcoef(second - first, first - heard(SPEECH, room))[0, 1]) < 0.03


def test_silence_gets_no_ratio():
    with pytest.raises(ValueError, match="only silence"):
        heard(np.zeros(HZ, np.int16), "telephone", {"type": "noise", "colour": "white", "snr_db": 0})


@pytest.mark.parametrize(("colour", "db_an_octave"), [("white", 0), ("pink", -3.01)])
def test_the_slope_of_a_colour(colour, db_an_octave):
    noise = heard(HISS, {"type": "noise", "colour": colour, "snr_db": 0}) - HISS
    slope = np.polyfit(np.log2(np.arange(5, 790)), spectrum(noise)[5:790], 1)[0]
    assert slope == pytest.approx(db_an_octave, abs=0.1)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_sweep_meets_one_noise_and_another_clip_another(tmp_path, recorded):
    given = {"file": written(tmp_path / "noise.wav", HISS)} if recorded else {"colour": "pink"}
    loud, soft, other = (
        heard(clip, {"type": "noise", "snr_db": snr_db} | given) - clip
        for clip, snr_db in ((SPEECH, 0), (SPEECH, 15), (SPEECH[::-1], 0))
    )
    assert np.corrcoef(loud, soft)[0, 1] > 0.999 and abs(np.corrcoef(loud, other)[0, 1]) < 0.1


def test_clips_meet_each_recording_of_a_folder(tmp_path):
    for hz in (500, 1000, 2000):
        written(tmp_path / f"{hz}.WAV", np.sin(2 * np.pi * hz * np.arange(HZ) / HZ) * hz / 4000)
    effect = {"type": "noise", "folder": str(tmp_path), "snr_db": -20}
    met = [round(pitch_of(heard(HISS[n : n + 1600], effect)), -2) for n in range(30)]
    assert min(map(met.count, (500, 1000, 2000))) >= 5


@pytest.mark.parametrize(("rt60_s", "drr_db"), [(0.2, 0), (0.8, -6), (2, 10)])
def test_a_simulated_rooms_decay_time_by_schroeders_integral(rt60_s, drr_db):
    click = np.pad(np.int16([30000, -30000]), (0, 3 * HZ))
    response = heard(click, {"type": "reverb", "rt60_s": rt60_s, "drr_db": drr_db})
    left = np.cumsum(response[:40:-1] ** 2)[::-1]
    decay = 10 * np.log10(left / left[0] + 1e-12)
    (fitted,) = np.nonzero((decay < -5) & (decay > -25))
    assert -60 / np.polyfit(fitted / HZ, decay[fitted], 1)[0] == pytest.approx(rt60_s, rel=0.1)
    assert 10 * np.log10((response[:40] ** 2).sum() / left[0]) == pytest.approx(drr_db, abs=0.6)


@pytest.mark.parametrize("rate_hz", [HZ, 48_000])
def test_a_measured_room_starts_at_its_direct_sound_though_an_echo_is_louder(tmp_path, rate_hz):
    response = np.zeros((rate_hz, 2))
    response[rate_hz // 10, 0], response[rate_hz // 8, 0], response[0, 1] = 5e-5, -8e-5, 1
    result = heard(SPEECH, {"type": "reverb", "file": written(tmp_path / "room.wav", response, rate_hz)})
    expected = signal.lfilter([5.0, *[0] * 399, -8], 1, SPEECH)
    assert np.corrcoef(result, expected)[0, 1] > 0.995 and db(result, SPEECH) == pytest.approx(0, abs=0.01)


def test_a_band_is_butterworths():
    gains = spectrum(heard(HISS, {"type": "band", "low_hz": 500, "high_hz": 3000})) - spectrum(HISS)
    at = np.array([350, 500, 700, 1500, 3000, 4000, 5000])
    low, high = (signal.butter(8, *edge, analog=True) for edge in ((500, "highpass"), (3000, "lowpass")))
    expected = 20 * np.log10(np.abs(signal.freqs(*low, at)[1] * signal.freqs(*high, at)[1]))
    assert gains[at // 10] == pytest.approx(expected, abs=0.5)


def test_a_telephones_band_and_the_noise_of_its_eight_bits():
    gains = spectrum(heard(HISS, "telephone")) - spectrum(HISS)
    assert gains[[30, 100, 200, 340]] == pytest.approx([-3, 0, 0, -3], abs=0.4)
    assert gains[2:15].max() < -30 and gains[405:].max() < -45
    tone = (300 * np.sin(np.arange(HZ) * 0.4)).astype(np.int16)  # quiet, which must cost nothing
    assert 35 < db(tone, (heard(tone, "telephone") - tone)[2000:-2000]) < 41


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
@pytest.mark.parametrize(
    ("effect", "options"),
    [
        ("mulaw", "-ar 8000 -c:a pcm_mulaw coded.wav"),
        ("alaw", "-ar 8000 -c:a pcm_alaw coded.wav"),
        ("g722", "-c:a g722 coded.wav"),
        ("gsm", "-ar 8000 -c:a libgsm coded.gsm"),
        ({"type": "mp3", "kbps": 16}, "-b:a 16k coded.mp3"),
        ({"type": "opus", "kbps": 12}, "-b:a 12k -vbr off -application voip -compression_level 5 coded.opus"),
    ],
    ids=["mulaw", "alaw", "g722", "gsm", "mp3", "opus"],
)
def test_a_codec_does_what_ffmpegs_does(tmp_path, effect, options):
    clips = sorted(Path(avgrid.__file__).parent.glob("demo/media/clip*.flac"))
    speech = np.concatenate([soundfile.read(clip)[0] for clip in clips])  # so that no one syllable decides
    speech = (speech * (0.05 * 32768 / speech.std())).astype(np.int16)
    written(tmp_path / "in.wav", speech)
    for command in (f"-i in.wav {options}", f"-i {options.split()[-1]} -ar {HZ} out.wav"):
        subprocess.run(["ffmpeg", "-v", "error", *command.split()], cwd=tmp_path, check=True)
    theirs = soundfile.read(tmp_path / "out.wav", dtype="int16")[0].astype(float)
    both = [
        np.roll(np.pad(each, (0, HZ)), -lag(each, speech))[: len(speech)]
        for each in (heard(speech, effect), theirs)
    ]
    # Resamplers differ near 4 kHz, so the damage is compared below that.
    low = signal.butter(10, 3200, fs=HZ, output="sos")
    damage = [signal.sosfiltfilt(low, each * speech.std() / each.std() - speech)[:-200] for each in both]
    assert db(*damage) == pytest.approx(0, abs=1.5)


@pytest.mark.parametrize(("codec", "rates"), [("mp3", codecs._KBPS["mp3"]), ("opus", [6, 12, 32, 256])])
def test_a_bit_rate_is_the_one_that_is_sent(codec, rates):
    for kbps in rates:
        packets = codecs.packets(SPEECH[:8000] / 32768, codec, kbps)[1:-1]
        seconds = sum(packet.duration for packet in packets) / HZ
        assert sum(packet.size for packet in packets) * 8 / seconds == pytest.approx(1000 * kbps, rel=0.01)


@pytest.mark.parametrize("effect", ["g722", {"type": "mp3", "kbps": 64}, {"type": "mp3", "kbps": 160}])
def test_a_good_codec_changes_no_level(effect):
    assert db(heard(SPEECH, effect), SPEECH) == pytest.approx(0, abs=0.1)


def lost(clip, **settings):
    result = heard(clip, {"type": "packet_loss"} | settings).reshape(-1, 16 * settings.get("packet_ms", 20))
    gone = np.ptp(result, axis=1) == 0
    assert (result[~gone] == clip.reshape(result.shape)[~gone]).all()
    return gone


@pytest.mark.parametrize("burst", [1, 5])
def test_the_rate_and_bursts_of_loss_and_that_a_higher_rate_loses_the_same_packets(burst):
    clip = np.tile(HISS, 25)
    few, many = (lost(clip, rate=rate, burst=burst, packet_ms=5) for rate in (0.1, 0.3))
    assert (few.mean(), many.mean()) == (0.1, 0.3) and many[few].all()
    assert few.sum() / (np.diff(few * 1) == 1).sum() == pytest.approx(burst / 0.9, rel=0.15)


def test_short_clips_lose_their_share_on_average():
    shares = [lost(HISS[n : n + 3200], rate=0.03).mean() for n in range(200)]
    assert np.mean(shares) == pytest.approx(0.03, abs=0.01)


@pytest.mark.parametrize("scale", [1, 8])
def test_clipping_takes_its_share_whatever_the_level_and_the_silence(scale):
    result = np.abs(heard(np.pad(HISS // scale, HZ), {"type": "clipping", "share": 0.3}))
    assert (result == result.max()).sum() / len(HISS) == pytest.approx(0.3, abs=0.01)


def test_silence_stays_out_of_clipping_after_a_filter():
    result = np.abs(
        heard(np.pad(HISS, 2 * HZ), {"type": "band", "high_hz": 4000}, {"type": "clipping", "share": 0.3})
    )
    assert (result == result.max()).sum() / len(HISS) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    "effect", ["gsm", {"type": "packet_loss", "rate": 0.2}, {"type": "clipping", "share": 0.3}]
)
def test_a_constant_offset_costs_nothing(effect):
    assert db(heard(SPEECH + 8000, effect), SPEECH) == pytest.approx(db(heard(SPEECH, effect), SPEECH), abs=2)


def test_the_draws_stay():
    """Answers are stored under keys that stand for these, and NumPy does not promise to keep its streams."""
    clip = (np.arange(3200) % 50 * 40 + 1).astype(np.int16)
    assert np.nonzero(lost(clip, rate=0.3))[0].tolist() == [1, 3, 5]
    noisy = heard(clip, {"type": "reverb", "rt60_s": 0.3}, {"type": "noise", "colour": "pink", "snr_db": 0})
    assert noisy[-3:] == pytest.approx([323, 410, 487], abs=2)


def test_gain():
    assert db(heard(HISS, {"type": "gain", "db": -12}), HISS) == pytest.approx(-12, abs=0.01)
    assert heard(np.int16([100, 9000, -9000]), {"type": "gain", "db": 20}).tolist() == [1000, 32767, -32768]


@pytest.mark.parametrize("effect", RETIMING, ids=str)
@pytest.mark.parametrize("pitch_hz", [85, 240])
def test_duration_pitch_and_level(effect, pitch_hz):
    factor, clip = effect.get("factor", 1), vowel(pitch_hz)
    ratio = 2 ** (effect.get("semitones", 0) / 12) * (1 if effect.get("keep_pitch", True) else factor)
    result = heard(clip, effect)
    assert len(result) == round(HZ / factor) and pitch_of(result) == pytest.approx(pitch_hz * ratio, rel=0.01)
    levels = [db(part, clip) for part in np.array_split(result, 5)]
    assert levels == pytest.approx([0] * 5, abs=0.7)


@pytest.mark.parametrize("effect", RETIMING, ids=str)
def test_each_syllable_comes_within_a_video_frame_of_when_it_is_due(effect):
    clip = np.tile(np.pad((vowel(130, 0.2) * np.hanning(3200)).astype(np.int16), 2400), 10)
    for part in np.array_split(heard(clip, effect) ** 2, 10):
        assert abs(np.average(np.arange(len(part)), weights=part) - len(part) / 2) < 0.025 * HZ
