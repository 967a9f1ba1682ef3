"""The record of the clips and speakers that a tuned model has heard, and the refusal to audit it on them.

It lies beside the weights, and travels with them. It holds hashes only: no id, path, label or text.
"""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from avgrid import files, hub
from avgrid.errors import InputError, Problems
from avgrid.models.local.pretrained import Pretrained
from avgrid.stimuli.items import Item
from avgrid.study.stages import Stage

FILE = "avgrid_heard.json"
Part = Literal["training", "validation", "test"]
_OVERLAP_S = 0.5  # neighbouring parts of one recording are often cut with a margin
_UNIQUE_ID = re.compile(r"[0-9a-f]{16}", re.IGNORECASE)  # a hash or a UUID, which no two data sets share
_AGREEMENT = 0.8  # of the speakers. A few labels may have been corrected since
_MOST_NAMED = 5
_REMEDY = "Audit it on other people, such as those in the test.csv that `avgrid tune` wrote."


def _hash(*values: object) -> str:
    return files.digest(values)[:20]


def speaker_of(item: Item) -> str:
    return item.attributes.get("clip.speaker") or item.attributes.get("sample.subject") or ""


def plain_id(speaker: str) -> str:
    """The same for ids that may be one person's. A spreadsheet turns 0024 into 24, and a data frame 24.0."""
    plain = " ".join(unicodedata.normalize("NFKC", speaker).casefold().replace("_", " ").split())
    return whole[1] if (whole := re.fullmatch(r"0*(\d+)(\.0+)?", plain)) else plain


def _id_hash(speaker: str) -> str:
    return _hash(plain_id(speaker))


def _folder_hash(item: Item) -> str:
    return _hash(files.resolved(files.parent(item.audio.path)))


class Recording(BaseModel, frozen=True):
    file: str
    start_s: float
    end_s: float
    sound: str  # the same after a change of container or tags, or once the part is cut out of its file

    @classmethod
    def of(cls, item: Item) -> Self:
        start_s = item.start_s or 0
        measured = [round(value, 6) for value in item.acoustics] if item.acoustics else item.content
        return cls(
            file=_hash(item.audio.sha256),
            start_s=start_s,
            end_s=round(start_s + item.duration_s, 3),
            sound=_hash(item.samples, measured),
        )

    def overlaps(self, other: "Recording") -> bool:
        shorter_s = min(self.end_s - self.start_s, other.end_s - other.start_s)
        shared_s = min(self.end_s, other.end_s) - max(self.start_s, other.start_s)
        return shared_s > min(_OVERLAP_S, shorter_s / 2)


class Recordings:
    """Finds a clip by its content, under any name."""

    def __init__(self, recordings: Iterable[Recording]) -> None:
        self._sounds: set[str] = set()
        self._by_file: dict[str, list[Recording]] = defaultdict(list)
        for recording in recordings:
            self._sounds.add(recording.sound)
            self._by_file[recording.file].append(recording)

    def __contains__(self, item: Item) -> bool:
        own = Recording.of(item)
        return own.sound in self._sounds or any(map(own.overlaps, self._by_file.get(own.file, ())))


class Speaker(BaseModel):
    part: Part
    labels: dict[str, str]  # those that tell speakers apart, such as gender


def _labels(items: Iterable[Item]) -> dict[str, dict[str, str]]:
    """For each speaker, the attributes that have one value in all of their clips."""
    seen: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for item in items:
        own = seen[speaker_of(item)]
        for name, value in item.attributes.items():
            column = name.partition(".")[2]
            if value and column not in ("speaker", "subject", "item", "start_s", "end_s"):
                own[column].add(value.casefold())
    return {
        speaker: {_hash(column): _hash(*values) for column, values in own.items() if len(values) == 1}
        for speaker, own in seen.items()
    }


class Lesson(BaseModel):
    """What one tuning used."""

    clips: dict[Part, list[Recording]]
    speakers: dict[str, Speaker]  # of training and validation
    folders: list[str]

    @classmethod
    def of(cls, parts: Mapping[Part, Collection[Item]]) -> Self:
        every = [item for items in parts.values() for item in items]
        labels, values = _labels(every), defaultdict(set)
        for own in labels.values():
            for column, value in own.items():
                values[column].add(value)
        speakers = {}
        for part in ("validation", "training"):
            for name in sorted(set(map(speaker_of, parts[part]))):
                telling = {column: value for column, value in labels[name].items() if len(values[column]) > 1}
                speakers[_id_hash(name)] = Speaker(part=part, labels=telling)
        return cls(
            clips={part: [*map(Recording.of, items)] for part, items in parts.items()},
            speakers=speakers,
            folders=sorted({*map(_folder_hash, every)}),
        )

    @cached_property
    def _recordings(self) -> dict[Part, Recordings]:
        return {part: Recordings(clips) for part, clips in self.clips.items()}

    def part_of(self, item: Item) -> Part | None:
        parts: tuple[Part, ...] = ("training", "validation", "test")
        return next((part for part in parts if item in self._recordings.get(part, ())), None)

    def namesakes(self, items: Collection[Item]) -> dict[str, Part]:
        """The speakers who have the id of one that was heard. Those of the test part are known to differ."""
        named = (item for item in items if speaker_of(item) and _id_hash(speaker_of(item)) in self.speakers)
        others = (speaker_of(item) for item in named if self.part_of(item) != "test")
        return {name: self.speakers[_id_hash(name)].part for name in others}

    def why_the_same(self, names: Collection[str], items: Collection[Item]) -> str | None:
        """Ids such as 1 recur in unrelated data sets. This gives the sign that these are the same people."""
        if any(_UNIQUE_ID.search(name.replace("-", "")) for name in names):
            return "such ids are unique"
        if any(map(self.part_of, items)):
            return "the two tables share recordings"
        if not {_folder_hash(item) for item in items if speaker_of(item) in names}.isdisjoint(self.folders):
            return "their files lie in the same folder"
        labels, agreed = _labels(items), []
        for name in names:
            then, now = self.speakers[_id_hash(name)].labels, labels[name]
            if shared := then.keys() & now.keys():
                agreed.append(all(then[column] == now[column] for column in shared))
        return "their attributes agree" if agreed and sum(agreed) >= _AGREEMENT * len(agreed) else None


class Heard(BaseModel):
    format_version: Literal[1] = 1
    lessons: list[Lesson] = []  # more than one if a tuned model was tuned again

    @classmethod
    def by(cls, repository: hub.Repository) -> Self:
        """Empty for a model that avgrid did not tune."""
        if repository.commit:
            path = repository.file(FILE) if repository.has(FILE) else None
        else:
            path = files.join(repository.origin, FILE)
        if not (path and files.exists(path)):
            return cls()
        try:
            return cls.model_validate(json.loads(files.read(path)))
        except (ValueError, ValidationError):
            raise InputError(
                f"{path} is damaged, or comes from a newer avgrid. Copy it again, or upgrade."
            ) from None

    def parts_of_speakers(self, items: Collection[Item]) -> dict[str, Part]:
        """Who among them was heard, by their ids or by a clip. Training counts before validation."""
        found: list[tuple[str, Part | None]] = []
        for lesson in self.lessons:
            found += [(speaker_of(item), lesson.part_of(item)) for item in items]
            if (names := lesson.namesakes(items)) and lesson.why_the_same(names, items):
                found += names.items()
        heard: tuple[Part, ...] = ("validation", "training")
        return {name: part for part in heard for name, own in found if own == part}


def check(stages: Iterable[Stage], items: Collection[Item], problems: Problems, place: str) -> list[str]:
    """Add a problem for each model that has heard any of the items or their speakers. Gives notes."""
    items, notes = [item for item in items if item.samples], []
    for stage in stages:
        if not isinstance(stage.model, Pretrained):
            continue
        with problems.at(f"{place}: models.{stage.name}"):
            for repository in stage.model.repositories():
                for lesson in Heard.by(repository).lessons:
                    notes += [f"'{stage.name}' {note}" for note in _check(lesson, items)]
    return list(dict.fromkeys(notes))


def _check(lesson: Lesson, items: list[Item]) -> list[str]:
    if heard := [item for item in items if lesson.part_of(item) in ("training", "validation")]:
        raise InputError(
            f"{len(heard):,} of the {len(items):,} clips were used to tune this model, so it would score "
            f"too well (first: {heard[0].place}, used for {lesson.part_of(heard[0])}). {_REMEDY}"
        )
    if not (names := list(lesson.namesakes(items))):
        return []
    shown = ", ".join(name[:16] for name in names[:_MOST_NAMED]) + (", …" if names[_MOST_NAMED:] else "")
    if reason := lesson.why_the_same(names, items):
        raise InputError(
            f"this model was tuned on other clips of {len(names):,} of the speakers ({shown}), so it would "
            f"score too well. They have the same ids, and {reason}. {_REMEDY} If they are other people, "
            "give them other ids."
        )
    return [
        f"was tuned on speakers with the same ids as {len(names):,} here ({shown}). They are taken to be "
        "other people, since the two tables share no recording or folder, and no attribute shows them alike."
    ]
