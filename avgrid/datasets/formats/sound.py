"""The sound of the rows that are kept. What has no file of its own gets one, beside the table."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache

from avgrid import files, owned
from avgrid.datasets.choose import Presence
from avgrid.datasets.dataset import stem
from avgrid.datasets.formats.utterance import Utterance, raise_first
from avgrid.errors import InputError, Problems
from avgrid.stimuli.media import audio, containers
from avgrid.stimuli.media.header import read_header
from avgrid.tables.spans import Span

# Gives the bytes in these rows of a table, each with its row.
Embedded = Callable[[str, Collection[int]], Iterator[tuple[int, bytes]]]
_SUFFIXES = {b"RIFF": ".wav", b"fLaC": ".flac", b"OggS": ".ogg", b"ID3": ".mp3", b"\xff": ".mp3"}


def prepare(utterances: Sequence[Utterance], out: str, embedded: Embedded | None, notes: list[str]) -> None:
    """Afterwards each is a file, or a part of one, that is heard with all of its channels."""
    folder = files.join(files.parent(out), f"{stem(files.base_name(out))}_audio")
    presence = Presence(["audio"])
    if absent := [each for each in utterances if presence.missing({"audio": each.audio})]:
        # It could not be added later, since only the file shows whether it has other channels.
        raise InputError(
            f"{absent[0].place}: {absent[0].audio} is not there. {len(absent):,} of {len(utterances):,} "
            "clips lack their files. Put them there, give --media-root, or keep the others with --present."
        )
    if embedded:
        _unpack(utterances, embedded, folder, notes)
    _settle(utterances, notes)
    _separate([each for each in utterances if each.channels is not None], folder, notes)


def _keep(data: bytes, folder: str) -> str:
    suffix = next((suffix for start, suffix in _SUFFIXES.items() if data.startswith(start)), ".audio")
    owned.write_once(path := files.join(folder, hashlib.sha256(data).hexdigest()[:24] + suffix), data)
    return path


def _unpack(utterances: Sequence[Utterance], embedded: Embedded, folder: str, notes: list[str]) -> None:
    tables = defaultdict[str, dict[int, Utterance]](dict)
    for each in utterances:
        if each.row is not None:
            tables[each.audio][each.row] = each
    for table, rows in tables.items():
        for row, data in embedded(table, rows):
            rows[row].audio = _keep(data, folder)
    if count := sum(map(len, tables.values())):
        notes.append(f"Recordings that lay inside the data set were written to {folder}: {count:,}.")


def _settle(utterances: Sequence[Utterance], notes: list[str]) -> None:
    problems, remarks, header = Problems(), Counter[str](), lru_cache(4096)(read_header)
    for each in utterances:
        if not each.settle and each.channels is None:
            continue
        with problems.at(each.place):
            found = header(each.audio)
            remarks.update(filter(None, (settle(each, found) for settle in each.settle)))
            if found.is_exact and found.length_s:
                containers.check_reached(each.audio, found.length_s, *each.span)
            if each.channels and max(each.channels) >= found.channels:
                raise InputError(
                    f"it is on channel {max(each.channels) + 1}, counting from 1, but {each.audio} has "
                    f"{found.channels}. Correct the channel, or the file."
                )
            if each.channels and len(each.channels) == found.channels:
                each.channels = None
    raise_first(problems)
    notes += [f"{remark}: {count:,}." for remark, count in remarks.items()]


def _separate(utterances: Sequence[Utterance], folder: str, notes: list[str]) -> None:
    """A study averages a file's channels, and would hear the other side of a call too."""
    problems, sides = Problems(), defaultdict[tuple[str, tuple[int, ...] | None], list[Utterance]](list)
    for each in utterances:
        sides[each.audio, each.channels].append(each)
    for (path, channels), parts in sides.items():
        recording = audio.Recording(files.read(path), path, channels)
        for each in sorted(parts, key=lambda each: each.span.start_s or 0):
            with problems.at(each.place):
                data = audio.wav_file(recording.part(*each.span).pcm)
                each.audio, each.span = _keep(data, folder), Span()
    raise_first(problems)
    if utterances:
        notes.append(
            f"Clips that have their own channel of a recording were written to {folder}: {len(utterances):,}."
        )
