"""Lhotse's manifests: recordings with supervisions, or cuts. Each supervision is a clip."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from avgrid import files
from avgrid.datasets.dataset import Dataset, relative, walk
from avgrid.datasets.formats import clips, commands, manifests
from avgrid.datasets.formats.locate import locate
from avgrid.datasets.formats.manifests import Record
from avgrid.datasets.formats.utterance import Utterance, flattened, left_out, pick, raise_first
from avgrid.errors import InputError, Problems, describe
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.stimuli.media.header import Header
from avgrid.tables.records import as_text
from avgrid.tables.spans import Span

_KIND = re.compile(r"(recordings|supervisions|cuts)(?![a-z])")
_ORIGINAL = "Import the manifests from before that step, or save the audio with `CutSet.save_audios`."
_FIELDS = ("id", "type", "sources", "supervisions", "recording", "recording_id", "start", "duration")
_NESTED = {"sources", "storage_type", "array"}  # mark a recording or features among custom fields


def read(
    source: str, *, split: str | None = None, media_root: str | None = None, speakers: str | None = None
) -> Dataset:
    found, notes, problems = _manifests(source, split), list[str](), Problems()
    if "supervisions" in found and "recordings" in found:
        sources = [*found["supervisions"], *found["recordings"]]
        utterances = list(_supervised(found["recordings"], found["supervisions"], notes, problems))
    elif "cuts" in found:
        sources = found["cuts"]
        utterances = _cut(sources, notes, problems)
    else:
        (kind, (path, *_)), *_ = found.items()
        other = "recordings" if kind == "supervisions" else "supervisions"
        raise InputError(f"{path} holds {kind}. Put the {other} beside it, under that word in the same name.")
    raise_first(problems)
    locate(utterances, files.parent(sources[0]), media_root, notes)
    hint = "Give each supervision a speaker."
    return clips.dataset(sources[0], utterances, notes, sources=sources, speakers=speakers, no_speakers=hint)


def _kind(path: str) -> str | None:
    first = next((record for _, record in manifests.records(path, _FIELDS)), {})
    if str(first.get("type")).endswith("Cut"):
        return "cuts"
    return (
        "recordings"
        if "sources" in first
        else "supervisions"
        if "recording_id" in first and "start" in first
        else None
    )


def _split_of(name: str) -> str:
    """`ami_supervisions_dev.jsonl.gz` and `ami_recordings_dev.jsonl.gz` share `ami_dev`."""
    bare = re.sub(r"(?<=cuts)\.\d+$", "", manifests.SUFFIX.sub("", name))  # shards
    return re.sub(r"([_./-])[_./-]+", r"\1", _KIND.sub("", bare)).strip("_./-") or "default"


def _manifests(source: str, split: str | None) -> dict[str, list[str]]:
    """One split's files, by what they hold."""
    is_folder = files.is_folder(source)
    folder, splits = source if is_folder else files.parent(source), defaultdict[str, list[str]](list)
    for path in walk(folder, depth=1 if is_folder else 0):
        if manifests.SUFFIX.search(files.base_name(path)):
            splits[_split_of(relative(path, folder))].append(path)
    if is_folder:
        named = {
            name: paths
            for name, paths in splits.items()
            if any(_KIND.search(relative(p, folder)) for p in paths)
        }
        if not (choices := named or {name: paths for name, paths in splits.items() if _kind(paths[0])}):
            raise InputError(f"{source} holds no manifest (.jsonl.gz, .jsonl or .json). Give their folder.")
        if (
            split
            and len(ends := [name for name in choices if re.search(rf"[_./]{re.escape(split)}$", name)]) == 1
        ):
            split = split if split in choices else ends[0]
        paths = choices[pick(source, "split", "--split", choices, split)]
    elif split:
        raise InputError(f"--split picks manifests in a folder, and {source} is a file. Leave it out.")
    elif (own := _kind(source)) in ("cuts", None):
        paths = [source]
    else:
        paths = [
            source,
            *(p for p in splits[_split_of(relative(source, folder))] if _kind(p) not in (own, "cuts")),
        ]
    found = defaultdict[str, list[str]](list)
    for path in paths:
        if kind := _kind(path):
            found[kind].append(path)
    if not found:
        raise InputError(f"{paths[0]} holds no recordings, supervisions or cuts. Give Lhotse's manifests.")
    return found


@contextmanager
def _reading(place: str, problems: Problems) -> Iterator[None]:
    with problems.at(place):
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            cause = f"it lacks the field {error}" if isinstance(error, KeyError) else describe(error)
            raise InputError(
                f"this is not as Lhotse writes it ({cause}). Write the manifest again."
            ) from error


def _placed(paths: list[str]) -> Iterator[tuple[str, Record]]:
    return (
        (f"{path}, row {number}", record)
        for path in paths
        for number, record in manifests.records(path, _FIELDS)
    )


def _supervised(
    recording_files: list[str], supervision_files: list[str], notes: list[str], problems: Problems
) -> Iterator[Utterance]:
    recordings, used, seen = dict[str, Record](), set[str](), dict[str, Record]()
    for place, recording in _placed(recording_files):
        with _reading(place, problems):
            if recordings.setdefault(as_text(recording["id"]), recording) != recording:
                raise InputError(f"an earlier recording has the id '{recording['id']}'. Make it unique.")
    for place, supervision in _placed(supervision_files):
        with _reading(place, problems):
            if (name := as_text(supervision["recording_id"])) not in recordings:
                raise InputError(
                    f"{recording_files[0]} has no recording '{name}'. Add it, or remove the row."
                )
            used.add(name)
            if seen.setdefault(as_text(supervision["id"]), supervision) is not supervision:
                raise InputError(f"an earlier supervision has the id '{supervision['id']}'. Make it unique.")
            yield _utterance(place, recordings[name], supervision, 0, _set(supervision.get("channel", 0)), {})
    notes += left_out("recordings without a supervision", [name for name in recordings if name not in used])


def _cut(paths: list[str], notes: list[str], problems: Problems) -> list[Utterance]:
    found: dict[tuple[Any, ...], tuple[str, Utterance]] = {}
    bare, repeats = [], []
    for place, cut in _placed(paths):
        with _reading(place, problems):
            if cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
                raise InputError(f"a {cut['type']} is sound that no file holds. {_ORIGINAL}")
            if "recording" not in cut:
                raise InputError(
                    "the cut has features and no recording. Give cuts that keep their recordings."
                )
            if not cut.get("supervisions"):
                bare.append(as_text(cut["id"]))
            for supervision in cut.get("supervisions") or ():
                channels = _shared_channels(cut, supervision)
                # The words need all of their supervision's time, even where the cut has only some of it.
                each = _utterance(place, cut["recording"], supervision, cut["start"], channels, cut)
                start_s, end_s = (round(time_s or 0, 3) for time_s in each.span)
                key = each.id, each.audio, each.channels, start_s, end_s, each.text
                if found.setdefault(key, (as_text(cut["id"]), each))[1] is not each:
                    repeats.append(each.id)
    notes += left_out("cuts without a supervision", bare)
    notes += left_out("supervisions that an earlier cut has too", repeats)
    counts = Counter(each.id for _, each in found.values())
    for name, each in found.values():
        each.id = f"{name}/{each.id}" if counts[each.id] > 1 else each.id
    return [each for _, each in found.values()]


def _shared_channels(cut: Record, supervision: Record) -> set[int]:
    """A supervision that was given no channel says 0, so one that differs from its cut's proves nothing."""
    own, heard = _set(supervision.get("channel", 0)), _set(cut["channel"])
    if not own & heard and any(own & _set(source["channels"]) for source in cut["recording"]["sources"]):
        raise InputError(
            f"the cut is on the channels {sorted(heard)}, and its supervision on {sorted(own)}. Give both "
            "the one on which the words are spoken."
        )
    return own & heard or heard


def _set(channels: int | list[int]) -> set[int]:
    return {int(channel) for channel in (channels if isinstance(channels, list) else [channels])}


def _samples(seconds: float, rate_hz: int) -> int:
    """Lhotse rounds a start and a duration apart, and halves up."""
    return int(Decimal(round(seconds * rate_hz, 8)).quantize(Decimal(1), ROUND_HALF_UP))


def _utterance(
    place: str, recording: Record, supervision: Record, origin_s: float, channels: set[int], cut: Record
) -> Utterance:
    source = next((source for source in recording["sources"] if channels <= _set(source["channels"])), None)
    if source is None:
        raise InputError(
            f"no one file of the recording holds the channels {sorted(channels)}. Give each supervision one "
            "channel, as `MultiCut.to_mono` does."
        )
    played, listed, rate_hz = _played(source, recording), source["channels"], int(recording["sampling_rate"])
    first = _samples(float(origin_s) + float(supervision["start"]), rate_hz)
    last = first + _samples(float(supervision["duration"]), rate_hz)
    own: tuple[int, ...] | None = None
    if played.channel is not None:
        own = (played.channel,)
    elif len(channels) < len(listed) and not played.mixer:
        own = tuple(sorted(map(listed.index, channels)))

    def check(each: Utterance, header: Header) -> None:
        played.check(header)
        if played.channel is None and not played.mixer and header.channels != len(listed):
            raise InputError(
                f"{each.audio} has {header.channels} channels, and the recording lists {len(listed)}. "
                "Make the recordings again with `Recording.from_file`."
            )

    labels = {name: supervision[name] for name in ("gender", "language") if supervision.get(name)}
    custom = {**(cut.get("custom") or {}), **(supervision.get("custom") or {}), **labels}
    return Utterance(
        id=as_text(supervision["id"]),
        place=place,
        audio=played.file,
        text=as_text(supervision.get("text")),
        speaker=as_text(supervision.get("speaker")),
        span=Span(first / rate_hz, last / rate_hz),
        channels=own,
        attributes=_attributes(labels | custom),
        settle=[check],
    )


def _attributes(fields: Mapping[str, Any]) -> dict[str, str]:
    plain = {k: value for k, value in fields.items() if not (isinstance(value, dict) and _NESTED & {*value})}
    return {name: as_text(value) for name, value in flattened(plain) if not isinstance(value, list)}


def _played(source: Record, recording: Record) -> commands.Played:
    if source["type"] == "command":
        played = commands.understand(source["source"])
    elif source["type"] in ("file", "url"):
        played = commands.Played(str(source["source"]))
    else:
        raise InputError(f"its sound is of the type '{source['type']}', and in no file. {_ORIGINAL}")
    for transform in recording.get("transforms") or ():
        if transform["name"] != "Resample":
            raise InputError(f"the transform {transform['name']} changes the sound. {_ORIGINAL}")
        played.rate_hz = min(RATE_HZ, played.rate_hz, transform["kwargs"]["target_sampling_rate"])
    return played
