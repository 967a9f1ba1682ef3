"""Natural samples: an image, two images, a recording or a video, crossed with nothing."""

from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.models.base import Input, grouped
from avgrid.stimuli.media import audio, containers, footage, images
from avgrid.study.inputs import items
from avgrid.study.limits import Limits
from avgrid.tables import spans
from avgrid.tables.paths import MEDIA
from avgrid.tables.read import Row, Table


class View(NamedTuple):
    """How a video condition shows samples."""

    still: bool
    sound: bool


@dataclass(frozen=True)
class Sample:
    media: Mapping[str, files.Source]
    start_s: float | None
    end_s: float | None
    duration_s: float  # 0 for images alone
    samples: int  # of its sound; 0 if it has none, or the study uses none
    text: str
    attributes: Mapping[str, str]
    place: str
    was_hidden: bool = False  # see `audio.Recording.hidden_from`

    @property
    def audio(self) -> files.Source:
        return self.media.get("audio") or self.media["video"]

    @cached_property
    def content(self) -> str:
        return files.digest(
            [{kind: file.sha256 for kind, file in self.media.items()}, self.start_s, self.end_s]
        )


def picture_input(media: Set[str], accepted: Set[Input], view: View) -> Input | None:
    """The form in which a model gets a sample's pictures: the fullest that it accepts."""
    moving: tuple[Input, ...] = ("video", "mouth", "frames") if "video" in media and not view.still else ()
    forms: tuple[Input, ...] = (*moving, "image") if media & {"image", "video"} else ()
    return next((form for form in forms if form in accepted), None)


def attribute_columns(table: Table) -> dict[str, str]:
    own = {"sample_id", "text", *MEDIA, *(name for names in spans.TIMES for name in names)}
    return {f"sample.{name}": name for name in table.columns if name not in own}


def media_columns(table: Table) -> frozenset[str]:
    used = frozenset(name for name in MEDIA if any(row.values.get(name) for row in table.rows))
    if not used:
        raise InputError(f"{table.path} names no files. Give a column image, audio or video.")
    if ("video" in used and len(used) > 1) or ("image2" in used and "image" not in used):
        raise InputError(
            f"{table.path} has {' and '.join(sorted(used))}. A sample is a video; or a recording, "
            "an image or two, or both. Remove a column, or make two studies."
        )
    return used


def balanced(
    table: Table, group: Callable[[Row], Hashable | None], count: int, seed: int
) -> tuple[list[Row], list[str]]:
    """`count` rows of each group, and notes. A subject gets a second row only once all have a first."""
    rows = sorted(table.rows, key=lambda row: files.digest([seed, row.values["sample_id"]]))
    chosen, notes = set(), []
    for members in grouped((row for row in rows if group(row) is not None), group):
        subjects = grouped(members, lambda row: row.values.get("subject") or row.number)
        # Otherwise a subject with many rows would more often come first.
        subjects.sort(
            key=lambda own: files.digest([seed, own[0].values.get("subject") or own[0].values["sample_id"]])
        )
        turns = sorted(
            ((turn, row) for own in subjects for turn, row in enumerate(own)), key=lambda both: both[0]
        )
        chosen |= {row.number for _, row in turns[:count]}
        if len(members) < count:
            notes.append(
                f"The group {group(members[0])} has only {len(members)} of the {count} samples wanted."
            )
    notes.append(f"`balance` chose {len(chosen):,} of {len(rows):,} samples.")
    return [row for row in table.rows if row.number in chosen], notes


def read_samples(
    table: Table, media: Set[str], sound: bool, limits: Limits, problems: Problems
) -> dict[str, Sample]:
    """Open and check every file. `sound` says whether any condition plays a video's soundtrack."""
    columns, found = attribute_columns(table), {}

    @lru_cache(maxsize=1)
    def fetch(path: str) -> _File:
        return _File(path, limits)

    parts = spans.Spans(table, "video" if "video" in media else "audio", short_names=True)
    for sample_id, row in parts.in_order(items.identified(table, "sample_id", problems)):
        with problems.at(table.place(row)):
            if blank := sorted(kind for kind in media if not row.values[kind]):
                raise InputError(
                    f"{blank[0]} is blank, and other rows have one. Give the file, or drop the row."
                )
            opened = {
                kind: (fetch if kind in ("audio", "video") else fetch.__wrapped__)(table.file(row, kind))
                for kind in MEDIA
                if kind in media
            }
            for image in (opened[kind] for kind in ("image", "image2") if kind in opened):
                images.decode(image.data, image.source.path, most_pixels=limits.pixels)
            span, duration_s, samples, hidden = parts.given(row), 0.0, 0, False
            if timed := opened.get("video") or opened.get("audio"):
                stated, span = span, parts.of(row)
                if span != stated and timed.is_covered(span, "video" in opened):
                    span = stated
                duration_s, samples = timed.measure(span, "video" in opened, sound)
                hidden = bool(samples) and timed.recording.was_hidden(samples, span.start_s)
            elif any(span):
                raise InputError("an image has no start or end. Leave them blank.")
            attributes = {name: row.values[column] for name, column in columns.items()}
            sources, text = {kind: file.source for kind, file in opened.items()}, row.values.get("text", "")
            found[sample_id] = Sample(
                sources, *span, duration_s, samples, text, attributes, table.place(row), hidden
            )
    parts.check_unread(problems)
    return {name: found[name] for row in table.rows if (name := row.values["sample_id"]) in found}


class _File:
    def __init__(self, path: str, limits: Limits) -> None:
        self.data, self._limits = files.read(path), limits
        self.source = files.Source.of(path, self.data)

    @cached_property
    def recording(self) -> audio.Recording:
        return audio.Recording(self.data, self.source.path)

    @cached_property
    def _video(self) -> footage.Footage:
        return footage.probe(self.data, self.source.path, most_pixels=self._limits.pixels)

    def is_covered(self, span: spans.Span, is_video: bool) -> bool:
        """Whether a span is all of the file."""
        if span.start_s or not span.end_s:
            return False
        if is_video:
            return abs(self._video.duration_s - span.end_s) <= 0.05
        return self.recording.part(*span, longest_s=self._limits.clip_s).to_the_end

    def measure(self, span: spans.Span, is_video: bool, sound: bool) -> tuple[float, int]:
        """The span's length in seconds, and that of its sound in samples."""
        path, span_s = self.source.path, 0.0
        containers.check_span(path, *span)
        if is_video:
            length_s = self._video.duration_s
            containers.check_reached(path, length_s, *span)
            span_s = min(length_s, span.end_s or length_s) - (span.start_s or 0)
            containers.check_length(path, span_s, self._limits.clip_s)
            if not (sound and self._video.has_audio):
                return span_s, 0
        if audio.is_silent(pcm := self.recording.part(*span, longest_s=self._limits.clip_s).pcm):
            remedy = ", or set `sound: false` on the video conditions" if is_video else ""
            raise InputError(f"{path} is silent. Replace it, or leave it out{remedy}.")
        return span_s or len(pcm) / audio.RATE_HZ, len(pcm)
