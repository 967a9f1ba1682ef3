"""A Kaldi data folder, as ESPnet and WeNet use it too."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from avgrid import files, text
from avgrid.datasets.dataset import Dataset, name_of, relative, require_folder, some, walk
from avgrid.datasets.formats import clips, commands
from avgrid.datasets.formats import speakers as speaker_tables
from avgrid.datasets.formats.locate import locate
from avgrid.datasets.formats.utterance import Utterance, left_out, pick, raise_first
from avgrid.errors import InputError, Problems
from avgrid.stimuli.media.header import Header
from avgrid.tables.read import column_name
from avgrid.tables.spans import Span

_ATTRIBUTES = re.compile(r"(utt|reco|spk)2([\w-]+)(?:\.txt)?")
_NO_ATTRIBUTES = ("utt2spk", "spk2utt", "reco2utt", "reco2dur", "reco2file_and_channel")
_SIDES = {"a": 0, "b": 1, "1": 0, "2": 1}
_IN_AN_ARCHIVE = re.compile(r".*:\d+(\[.*\])?")


class _Line(NamedTuple):
    place: str
    value: str


class _Segment(NamedTuple):
    place: str
    recording: str
    span: Span = Span()
    channel: int | None = None


@dataclass
class _Recording:
    played: commands.Played
    side: str  # in reco2file_and_channel
    is_shared: bool = False  # whether its file has several speakers, or is several recordings

    def settle(self, utterance: Utterance, header: Header) -> str | None:
        self.played.check(header)
        if self.played.channel is not None or self.played.mixer:
            return None
        if header.channels == 1 or utterance.channels is not None:
            return None
        if self.side.lower() in _SIDES:
            utterance.channels = (_SIDES[self.side.lower()],)
            return None
        if self.is_shared or self.side:
            raise InputError(
                f"{utterance.audio} has {header.channels} channels, and nothing says which is meant. "
                "Give it as the fifth field of `segments`, from 0, or as A or B in `reco2file_and_channel`. "
                "To hear all, write `sox FILE -c 1 -t wav - |` in wav.scp."
            )
        utterance.channels = (0,)
        return "Clips that name no channel of their file, and get the first, as in Kaldi"


def read(
    source: str, *, split: str | None = None, media_root: str | None = None, speakers: str | None = None
) -> Dataset:
    folder, notes = _data_folder(source, split), list[str]()
    if not files.exists(files.join(folder, "text")):
        raise InputError(f"{folder} has no file `text`. Give a data folder with transcripts.")
    wav_scp, texts = _pairs(folder, "wav.scp"), _pairs(folder, "text")
    segments = _segments(folder, wav_scp)
    who = _speakers(folder, segments)
    _check_overlap(folder, "text", texts, segments)
    notes += left_out("transcripts without a recording", [name for name in texts if name not in segments])
    used = dict.fromkeys(segment.recording for segment in segments.values())
    notes += left_out("recordings without a segment", [name for name in wav_scp if name not in used])
    recordings, utterances, problems = _recordings(folder, wav_scp, list(used)), [], Problems()
    for name, segment in segments.items():
        recording, channel = recordings[segment.recording], segment.channel
        if recording.played.channel is not None or recording.played.mixer:
            if channel:
                problems.append(f"{segment.place}: its command gives one channel. Remove the fifth field.")
            channel = recording.played.channel
        utterance = Utterance(
            id=name,
            place=segment.place,
            audio=recording.played.file,
            text=texts[name].value if name in texts else "",
            speaker=who.get(name, ""),
            span=segment.span,
            channels=None if channel is None else (channel,),
            settle=[recording.settle],
        )
        utterances.append(utterance)
    raise_first(problems)
    locate(utterances, folder, media_root, notes)
    voices = defaultdict[str, set[tuple[str, str]]](set)
    for each in utterances:
        voices[each.audio].add((segments[each.id].recording, each.speaker or each.id))
    for each in utterances:
        recordings[segments[each.id].recording].is_shared = len(voices[each.audio]) > 1
    _add_attributes(folder, utterances, segments, notes)
    if not speakers and all(each.speaker == each.id for each in utterances):  # Kaldi's way to say unknown
        for each in utterances:
            each.speaker = ""
    sources = [files.join(folder, name) for name in files.listing(folder)]
    hint = "Name the speakers in utt2spk."
    return clips.dataset(folder, utterances, notes, sources=sources, speakers=speakers, no_speakers=hint)


def _data_folder(source: str, split: str | None) -> str:
    if name_of(source) in ("wav.scp", "text", "segments", "utt2spk") and not files.is_folder(source):
        source = files.parent(source)
    require_folder(source, "a Kaldi data folder")
    if files.exists(files.join(source, "wav.scp")) and split in (None, name_of(source)):
        return source
    found = {
        relative(files.parent(path), source): files.parent(path)
        for path in walk(source, depth=3)
        if name_of(path) == "wav.scp" and not re.search(r"(^|/)split\d+(utt)?/", relative(path, source))
    }
    if not found:
        raise InputError(f"{source} holds no wav.scp. Give a Kaldi data folder, or the folder above it.")
    if len({name_of(path) for path in found.values()}) == len(found) and split not in found:
        found = {name_of(path): path for path in found.values()}
    return found[pick(source, "split", "--split", found, split)]


def _pairs(folder: str, name: str) -> dict[str, _Line]:
    """Each line's first word and the rest. A file that is not there has none."""
    path, found, problems = files.join(folder, name), dict[str, _Line](), Problems()
    if not files.exists(path):
        return found
    with files.open_input(path) as file:
        for number, line in enumerate(text.lines(file, path), 1):
            if line.strip():
                key, *rest = line.split(None, 1)
                own = _Line(f"{path}, line {number}", "".join(rest).strip())
                if found.setdefault(key, own).value != own.value:
                    problems.append(f"{own.place}: an earlier line gives '{key}' another value. Keep one.")
    raise_first(problems)
    return found


def _check_overlap(folder: str, name: str, lines: dict[str, _Line], wanted: dict[str, _Segment]) -> None:
    if lines.keys().isdisjoint(wanted):
        raise InputError(
            f"{files.join(folder, name)} has {some(lines, 3) or 'no lines'}, but the utterances are "
            f"{some(wanted, 3) or 'none'}. Start each line with one's id and a space, or add `segments`."
        )


def _speakers(folder: str, segments: dict[str, _Segment]) -> dict[str, str]:
    if lines := _pairs(folder, "utt2spk"):
        _check_overlap(folder, "utt2spk", lines, segments)
        if crowded := next((line for line in lines.values() if len(line.value.split()) > 1), None):
            raise InputError(f"{crowded.place}: '{crowded.value}' is several words. Give one speaker's id.")
        return {name: line.value for name, line in lines.items()}
    return {name: who for who, line in _pairs(folder, "spk2utt").items() for name in line.value.split()}


def _segments(folder: str, wav_scp: dict[str, _Line]) -> dict[str, _Segment]:
    if not files.exists(files.join(folder, "segments")):
        return {name: _Segment(line.place, name) for name, line in wav_scp.items()}
    found, problems = {}, Problems()
    for name, (place, value) in _pairs(folder, "segments").items():
        try:
            recording, start, end, *channel = value.split()
            start_s, end_s = float(start), float(end)
            if not (math.isfinite(start_s + end_s) and re.fullmatch(r"\d*", " ".join(channel))):
                raise ValueError(value)
        except ValueError:
            problems.append(
                f"{place}: this is not a segment. Give its id, its recording, its start and end in seconds "
                "such as 1.5, and perhaps a channel from 0."
            )
            continue
        if recording not in wav_scp:
            problems.append(f"{place}: wav.scp has no recording '{recording}'. Add it, or remove the line.")
        span = Span(start_s, None if end_s == -1 else end_s)
        found[name] = _Segment(place, recording, span, int(channel[0]) if channel else None)
    raise_first(problems)
    return found


def _recordings(folder: str, wav_scp: dict[str, _Line], names: Sequence[str]) -> dict[str, _Recording]:
    sides, found, problems = _pairs(folder, "reco2file_and_channel"), {}, Problems()
    for name in names:
        place, value = wav_scp[name]
        with problems.at(place):
            if value.endswith("|"):
                played = commands.understand(value)
            elif _IN_AN_ARCHIVE.fullmatch(value):
                raise InputError(f"{value} lies in a Kaldi archive. Write the sound to files with wav-copy.")
            else:
                played = commands.Played(value[1:-1] if re.fullmatch(r"([\"']).*\1", value) else value)
            found[name] = _Recording(played, "".join(sides[name].value.split()[-1:]) if name in sides else "")
    raise_first(problems)
    return found


def _add_attributes(
    folder: str, utterances: Sequence[Utterance], segments: dict[str, _Segment], notes: list[str]
) -> None:
    named = (_ATTRIBUTES.fullmatch(name) for name in files.listing(folder) if name not in _NO_ATTRIBUTES)
    taken = set[str]()
    for found in sorted(filter(None, named), key=lambda found: found[1] == "spk"):
        path, column, lines = files.join(folder, found[0]), column_name(found[2]), _pairs(folder, found[0])
        if not lines:
            notes.append(f"{path} is empty.")
        elif found[1] == "spk":
            known = {name: {column: line.value} for name, line in lines.items()}
            speaker_tables.join(utterances, speaker_tables.Speakers(path, known), notes)
        else:
            column = f"{found[1]}_{column}" if column in taken else column
            taken.add(column)
            keys = [each.id if found[1] == "utt" else segments[each.id].recording for each in utterances]
            for each, key in zip(utterances, keys, strict=True):
                each.attributes[column] = lines[key].value if key in lines else ""
            if lacking := [key for key in keys if key not in lines]:
                notes.append(f"{path} leaves {len(lacking):,} clips without a label: {some(lacking, 3)}.")
