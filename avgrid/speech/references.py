"""The recording that a voice is cloned from."""

import hashlib
from typing import NamedTuple

import numpy as np

from avgrid import files
from avgrid.errors import InputError
from avgrid.stimuli.media import audio

_SHORTEST_S, _LONGEST_S = 1, 30


class Reference(NamedTuple):
    path: str
    pcm: np.ndarray

    @property
    def sha256(self) -> str:
        """Of the sound, so that a file's name and tags do not count."""
        return hashlib.sha256(self.pcm.tobytes()).hexdigest()


def read_reference(path: str) -> Reference:
    pcm = audio.decode(files.read(path), path, longest_s=3600)
    audio.check_audible(pcm, path)
    if not _SHORTEST_S <= (length_s := len(pcm) / audio.RATE_HZ) <= _LONGEST_S:
        raise InputError(
            f"{path} lasts {length_s:.2f} s. Give {_SHORTEST_S} to {_LONGEST_S} s of this speaker alone."
        )
    return Reference(path, pcm)
