"""Sound effects on real clips, beside whisper-tiny's time for the same clips."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from avgrid import files
from avgrid.stimuli.media import audio
from avgrid.stimuli.media.cache import Media
from avgrid.stimuli.sound import Sound
from avgrid.stimuli.sound.chain import Chain
from benchmarks import whisper
from benchmarks.support import Bench, Figure, apart, speech, studies, timed

_ROOM, _PINK = {"type": "reverb", "rt60_s": 0.8}, {"type": "noise", "colour": "pink", "snr_db": 10}
_STREET = {"type": "noise", "file": "noises/0.wav", "snr_db": 10}
_LOSS, _OPUS = {"type": "packet_loss", "rate": 0.1, "burst": 3}, {"type": "opus", "kbps": 16}
_LEVELS: dict[str, list[Any]] = {
    "white noise": [_PINK | {"colour": "white"}],
    "pink noise": [_PINK],
    "noise from a file": [_STREET],
    "noise from a folder": [{"type": "noise", "folder": "noises", "snr_db": 10}],
    **{name: [name] for name in ("telephone", "mulaw", "alaw", "g722", "gsm")},
    "mp3": [{"type": "mp3", "kbps": 32}],
    "opus": [_OPUS],
    "packet loss": [_LOSS],
    "a simulated room": [_ROOM],
    "a measured room": [{"type": "reverb", "file": "room.wav"}],
    "band": [{"type": "band", "low_hz": 200, "high_hz": 4000}],
    "clipping": [{"type": "clipping", "share": 0.1}],
    "gain": [{"type": "gain", "db": -20}],
    "speed": [{"type": "speed", "factor": 0.8}],
    "pitch": [{"type": "pitch", "semitones": 3}],
    "a hall: room, pink noise": [_ROOM, _PINK],
    "a call from a street: noise, telephone, packet loss": [_STREET, "telephone", _LOSS],
    "a meeting: room, noise, opus, packet loss": [_ROOM, _STREET, _OPUS, _LOSS],
}


def _write_recordings(folder: Path, noises: int) -> None:
    (folder / "noises").mkdir(exist_ok=True)
    for n in range(noises):
        soundfile.write(folder / "noises" / f"{n}.wav", studies.sound(n, 20), audio.RATE_HZ)
    response = np.random.default_rng(0).uniform(-1, 1, 48_000) * np.logspace(0, -4, 48_000)
    soundfile.write(folder / "room.wav", response, 48_000, subtype="FLOAT")


def _make_all(sound: Sound, clips: list[np.ndarray]) -> None:
    media = Media({}, {}, 1)
    for pcm in clips:
        audio.to_float(sound.apply(pcm, media))


def run(bench: Bench) -> Iterator[Figure]:
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    kind, rows = speech.clips()
    paths = [row["audio"] for row in rows[: bench.size("clips", 16, 1)]]
    decoding_s, clips = timed(lambda: [audio.decode(files.read(path), path) for path in paths])
    load = partial(whisper.load_ours, "openai/whisper-tiny", "cpu", "en")
    whisper_s = apart(whisper.time_of, load, [*map(audio.to_float, clips)])[0]
    _write_recordings(bench.folder, bench.size("noises", 30, 2))

    def figure(work: str, seconds: float, at_most: float | None = None, note: str = "") -> Figure:
        ours, theirs = (1000 * each / len(clips) for each in (seconds, whisper_s))
        return Figure(
            work, ours, "ms a clip", "whisper-tiny on all cores", theirs, at_most=at_most, note=note
        )

    mean_s = sum(map(len, clips)) / len(clips) / audio.RATE_HZ
    yield figure(f"decoding {len(clips)} {kind} of {mean_s:.1f} s", decoding_s, note="once for all levels")
    for name, level in _LEVELS.items():
        sound = Chain.model_validate(level, context={"folder": str(bench.folder)}).prepared([], 60)
        _make_all(sound, clips[:1])  # warms up
        yield figure(name, timed(partial(_make_all, sound, clips), time.process_time)[0], at_most=0.1)
