"""Meta's Casual Conversations, v1 and v2: a sample for each video."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from avgrid import files
from avgrid.datasets import annotations
from avgrid.datasets.activity import TRACKS, read_segments
from avgrid.datasets.annotations import Record, value
from avgrid.datasets.dataset import Dataset, name_of, some, stem, walk
from avgrid.errors import InputError, suggestion
from avgrid.tables.write import Entry

_NAMES = ("casualconversations.json", "casualconversationsv2.json")
_GENDERS = dict.fromkeys(("cis woman", "transgender woman", "female"), "Female")
_GENDERS |= dict.fromkeys(("cis man", "transgender man", "male"), "Male")
_ROMAN = {numeral: str(n) for n, numeral in enumerate(("i", "ii", "iii", "iv", "v", "vi"), 1)}
_V2_NAME = re.compile(r"\d+_(.+)_((?:non)?scripted)_\d+")
_FRAME = re.compile(r"(.+)_raw_frame\d+")
_TAG = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")  # noises, times and who speaks


def read(
    source: str, *, media_root: str | None = None, frames: bool = False, activity: str | None = None
) -> Dataset:
    if activity and activity not in TRACKS:
        raise InputError(f"--activity: there is no '{activity}'. {suggestion(activity, TRACKS)}")
    if activity and frames:
        raise InputError(
            "--activity labels parts of videos, so it cannot go with --frames. Give one of them."
        )
    path, folder = _locate(source)
    records, notes = annotations.load(path, "name"), list[str]()
    first_version = any("files" in record or "label" in record for record in records)
    if first_version and (frames or activity):
        raise InputError(f"{path} is of version 1, which has no frames or activity. Leave the option out.")
    videos = list((_version_1 if first_version else _version_2)(path, records, notes))
    if not videos:
        raise InputError(f"{path} lists no videos. Give the data set's own annotations.")
    transcripts = _beside(path, "transcri")
    texts = {name: text for table in transcripts for name, text in _texts(table, notes).items()}
    if not transcripts:
        notes.append(f"No {stem(name_of(path))}_transcriptions.json lies beside {path}, so there is no text.")
    root, medium = media_root or folder, "image" if frames else "video"
    on_disk = _media(root, frames)
    if frames and not on_disk:
        raise InputError(f"{root} holds no frames named <video>_raw_frame<number>.jpg. Give --media-root.")
    for video in videos:
        name = video["sample_id"].casefold()
        own = on_disk.get(name) or [files.join(root, video["video"])]
        video[medium], video["text"] = own[len(own) // 2 if frames else 0], texts.get(name, "")
    attributes = [column for column in videos[0] if column not in ("sample_id", "video", "image", "text")]
    columns = ["sample_id", medium, *attributes]
    if texts and not frames and not activity:
        columns.insert(2, "text")
    if frames:
        total, videos = len(videos), [video for video in videos if video["sample_id"].casefold() in on_disk]
        if total > len(videos):
            notes.append(f"Left out {total - len(videos):,} videos without a frame.")
    if activity:
        videos = list(_segments(videos, path, activity))
        columns[2:2] = ["start_s", "end_s", activity]
    return Dataset(
        columns=columns,
        entries=lambda notes: ({column: video[column] for column in columns} for video in videos),
        person="subject",
        by=["skin_tone", "gender"],
        sources=[path, *transcripts],
        notes=notes,
    )


def _locate(source: str) -> tuple[str, str]:
    """The annotations, and the folder under which the videos should be."""
    if not files.is_folder(source):
        path, folder = source, files.parent(source)
    else:
        found = [path for path in walk(source, depth=2) if name_of(path).casefold() in _NAMES]
        if len(found) != 1:
            held = f"several sets of annotations: {some(found)}" if found else "no CasualConversations.json"
            remedy = (
                "Give one of them."
                if found
                else "Give that file, CasualConversationsV2.json or their folder."
            )
            raise InputError(f"{source} holds {held}. {remedy}")
        path, folder = found[0], source
    return path, files.parent(folder) if "annotation" in name_of(folder).casefold() else folder


def _beside(path: str, word: str) -> list[str]:
    """The JSON files next to the annotations that have a word in their name, and are of the same version."""
    folder, second = files.parent(path), "v2" in name_of(path).casefold()
    names = [
        name for name in files.listing(folder) if word in name.casefold() and files.suffix(name) == ".json"
    ]
    both = sum(name.casefold() in _NAMES for name in files.listing(folder)) > 1
    return [files.join(folder, name) for name in names if not both or ("v2" in name.casefold()) == second]


def _check_keys(
    path: str, records: Sequence[Record], needed: Sequence[str], labels: Sequence[str], notes: list[str]
) -> None:
    if lacking := annotations.lacks(path, records, needed):
        raise InputError(f"{lacking} Give CasualConversations.json or CasualConversationsV2.json.")
    if lacking := annotations.lacks(path, records, labels):
        notes.append(f"{lacking} Their columns are blank.")


def _version_1(path: str, records: list[Record], notes: list[str]) -> Iterator[Entry]:
    _check_keys(
        path,
        records,
        ["name", "files"],
        ["dark_files", "label.age", "label.gender", "label.skin_type"],
        notes,
    )
    for record in records:
        subject, listed, dark = record["name"], record.get("files"), record.get("dark_files")
        if not isinstance(listed, list) or not all(isinstance(video, str) for video in listed):
            raise InputError(f"{path}: the subject {subject} has no list of paths under 'files'. Correct it.")
        for video in listed:
            yield {
                "sample_id": stem(name_of(video)),
                "video": video,
                "subject": subject,
                **_age(value(record, "label.age"), oldest=70),
                "gender": _gender(value(record, "label.gender")),
                "skin_tone": _level(value(record, "label.skin_type")),
                "lighting": ("dark" if video in dark else "normal") if isinstance(dark, list) else "",
            }


def _version_2(path: str, records: list[Record], notes: list[str]) -> Iterator[Entry]:
    for record in records:
        if "name" in record:  # a copy that is one object, keyed by the videos' names
            record.setdefault("video_name", record.pop("name"))
            if named := re.match(r"(\d+)_", name_of(value(record, "video_name"))):
                record.setdefault("subject_id", named[1])
    tones = ("fitzpatrick_skin_tone.type", "monk_skin_tone.scale")
    labels = ["age", "gender", *tones, "geo_location.country", "native_language"]
    _check_keys(path, records, ["video_name", "subject_id"], labels, notes)
    for number, record in enumerate(records, 1):
        video, subject = value(record, "video_name"), value(record, "subject_id")
        if not video or not subject:
            raise InputError(f"{path}: object {number} lacks its video_name or subject_id. Correct it.")
        named = _V2_NAME.fullmatch(name := stem(name_of(video)))
        yield {
            "sample_id": name,
            "video": video if files.suffix(video) else f"{video}.mp4",
            "subject": subject.zfill(4) if subject.isdecimal() else subject,
            **_age(value(record, "age"), oldest=50),
            "gender": _gender(value(record, "gender")),
            "gender_label": value(record, "gender"),
            "skin_tone": _level(value(record, tones[0])),
            "monk_skin_tone": _level(value(record, tones[1])),
            "country": value(record, "geo_location.country"),
            "language": named[1] if named else "",
            "native_language": value(record, "native_language"),
            "speech": named[2] if named else "",
        }


def _gender(label: str) -> str:
    return _GENDERS.get(label.casefold(), label.capitalize())


def _level(label: str) -> str:
    """`type iv`, `scale 4` and `4` as 4."""
    last = label.casefold().rpartition(" ")[2]
    return last if last.isdecimal() else _ROMAN.get(last, label)


def _age(age: str, *, oldest: int) -> Entry:
    """The groups are those of the omnimodal study."""
    if not age.isdecimal():
        return {"age": age, "age_group": ""}
    decade = int(age) // 10 * 10
    young = "18-29" if int(age) >= 18 else "under 18"
    group = f"{oldest}+" if decade >= oldest else f"{decade}-{decade + 9}" if decade >= 30 else young
    return {"age": age, "age_group": group}


def _texts(path: str, notes: list[str]) -> dict[str, str]:
    records = annotations.load(path, "video_name")
    keys = annotations.keys_of(records)
    video, text = (
        next((key for key in choices if key in keys), choices[0])
        for choices in (("video_path", "video_name"), ("transcription", "transcript", "text", "value"))
    )
    if lacking := annotations.lacks(path, records, [video, text]):
        notes.append(f"{lacking} No text was taken from it.")
        return {}
    texts = {
        stem(name_of(value(record, video))).casefold(): " ".join(_TAG.sub(" ", record[text]).split())
        for record in records
        if isinstance(record.get(text), str)
    }
    if not texts:
        notes.append(f"{path} has no plain text under '{text}'. No text was taken from it.")
    return texts


def _media(root: str, frames: bool) -> dict[str, list[str]]:
    """Each video's files, by name alone: unpacking renames the parts' folders."""
    found = defaultdict(list)
    for path in walk(root):
        name, suffix = stem(name_of(path)).casefold(), files.suffix(path)
        if not frames and suffix == ".mp4":
            found[name].append(path)
        elif frames and suffix in (".jpg", ".png") and (frame := _FRAME.fullmatch(name)):
            found[frame[1]].append(path)
    return found


def _segments(videos: list[Entry], path: str, track: str) -> Iterator[Entry]:
    if not (found := _beside(path, "activity")):
        raise InputError(f"No CasualConversationsV2_activity.json lies beside {path}. Put it there.")
    segments = read_segments(found[0], track)
    for video in videos:
        for start, end, label in segments.get(video["sample_id"].casefold(), ()):
            times = {"start_s": f"{start:.3f}", "end_s": f"{end:.3f}"}
            yield video | times | {"sample_id": f"{video['sample_id']}@{start:.3f}-{end:.3f}", track: label}
