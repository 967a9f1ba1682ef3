"""Babble: many people speaking at once, none louder than another."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from avgrid import files
from avgrid.datasets.choose import lot
from avgrid.datasets.dataset import require_folder, walk
from avgrid.errors import InputError
from avgrid.stimuli.media import audio
from avgrid.study.limits import Limits

_SUFFIXES = (".wav", ".flac", ".mp3", ".m4a", ".ogg", ".opus", ".sph", ".aiff")
_PEAK = 0.7  # of full scale. The level is set again at each mix


def recordings(source: str, out: str, seed: int, notes: list[str]) -> list[str]:
    """In a seeded order, which does not depend on where the folder is."""
    require_folder(source, "a folder of speech")
    for root in (source, files.join(source, "musan")):
        if files.is_folder(speech := files.join(root, "speech")) and {"music", "noise"} & {
            *files.listing(root)
        }:
            notes.append(f"Only {speech} was used, not the music and noise beside it.")
            source = speech
            break
    paths = [path for path in walk(source) if files.suffix(path) in _SUFFIXES and path != out]
    if not paths:
        raise InputError(f"{source} holds no recordings ({', '.join(_SUFFIXES)}). Give a folder of speech.")
    start = len(source.partition("?")[0] if files.is_uri(source) else source)
    return sorted(paths, key=lambda path: lot(seed, path[start:].replace("\\", "/").lstrip("/")))


def mix(paths: list[str], talkers: int, seconds: float, seed: int, notes: list[str]) -> np.ndarray:
    """Each talker is recordings end to end, entered at a random point, so that no moment is quiet."""
    total, skipped = np.zeros(round(seconds * audio.RATE_HZ)), dict[str, str]()
    supply, used = _supply(paths, skipped), 0
    for _ in range(talkers):
        position = 0
        while position < len(total):
            speech, used = next(supply), used + 1
            start = int.from_bytes(lot(seed, str(used))) % len(speech)
            piece = np.roll(speech, -start)[: len(total) - position]
            total[position : position + len(piece)] += piece
            position += len(piece)
    if skipped:
        notes.append(f"Skipped {len(skipped):,} recordings. The first: {next(iter(skipped.values()))}")
    if (usable := len(paths) - len(skipped)) < talkers:
        notes.append(
            f"There are only {usable} recordings for {talkers} talkers, so voices overlap themselves."
        )
    return np.rint(total * (_PEAK * audio.FULL_SCALE / (np.abs(total).max() or 1))).astype(np.int16)


def _supply(paths: list[str], skipped: dict[str, str]) -> Iterator[np.ndarray]:
    """The recordings in turn, for ever, each at a root mean square of 1."""
    for turn in count():
        if len(skipped) == len(paths):
            raise InputError(f"No recording can be used. The first: {next(iter(skipped.values()))}")
        if (path := paths[turn % len(paths)]) in skipped:
            continue
        try:
            pcm = audio.decode(files.read(path), path, longest_s=Limits().clip_s)
            if audio.is_silent(pcm):
                raise InputError(f"{path} is silent.")
        except InputError as error:
            skipped[path] = str(error)
            continue
        speech = audio.to_float(pcm)
        yield (speech - speech.mean()) / speech.std()
