"""What a recording says of itself, without decoding it."""

import io
from contextlib import suppress
from typing import NamedTuple

import soundfile

from avgrid import files
from avgrid.errors import InputError
from avgrid.stimuli.media import audio, containers


class Header(NamedTuple):
    channels: int
    rate_hz: int
    length_s: float | None
    is_exact: bool  # the length, which is an estimate in an MP3


def read_header(path: str, data: bytes | None = None) -> Header:
    """`data` is the file's content, if that is at hand. A stream that states no length is measured."""
    with files.open_input(path) if data is None else io.BytesIO(data) as file:
        start = file.read(1024)
        if start.startswith(b"NIST") and b"shorten" in start:
            raise InputError(f"{path} is compressed with shorten. Convert it to WAV with sph2pipe.")
        file.seek(0)
        if not start.startswith((b"ID3", b"\xff")):  # libsndfile guesses an MP3's length
            with suppress(soundfile.LibsndfileError), soundfile.SoundFile(file) as sound:
                if 0 < sound.frames < 1 << 62:
                    return Header(sound.channels, sound.samplerate, sound.frames / sound.samplerate, True)
    try:
        with containers.open_container(path if data is None else data) as container:
            stream, length_s = container.streams.audio[0], (container.duration or 0) / 1e6
            channels, rate_hz = stream.channels, stream.rate
    except Exception as error:  # each decoder has its own family of errors
        raise InputError(f"{path} is damaged or is not audio. Replace it with a file that plays.") from error
    length_s = length_s or audio.length(data or files.read(path)) / audio.RATE_HZ
    return Header(channels, rate_hz, length_s or None, False)
