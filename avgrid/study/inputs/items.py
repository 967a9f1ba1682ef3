"""A study's clips or samples: every file opened, checked and hashed before any work starts."""

from collections import Counter
from collections.abc import Callable, Set
from functools import cached_property, lru_cache, partial
from typing import Any

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.stimuli.items import Item
from avgrid.stimuli.media import acoustics, audio, containers, footage, images
from avgrid.stimuli.media.header import Header, read_header
from avgrid.study import reviewed
from avgrid.study.inputs import rows
from avgrid.study.limits import Limits
from avgrid.tables import spans
from avgrid.tables.paths import MEDIA
from avgrid.tables.read import Row, Table
from avgrid.tables.shards import Sharded

_SHORTEST_SAMPLES = 3000  # one window of Wav2Lip's mel, and less than a syllable
_USUAL_FPS = 30


def _channel_column(table: Table) -> str | None:
    """The one that picks a channel of a file. A 2 in all rows may only count them."""
    if "channel_selector" in table.columns:
        return "channel_selector"
    for name in (name for name in spans.CHANNELS if name in table.columns):
        labels = {row.values[name].lower() for row in table.rows} - {""}
        if labels <= spans.SIDES.keys() or (
            all(label.isdecimal() and len(label) < 3 for label in labels) and labels != {"2"}
        ):
            return name
    return None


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


class ItemReader:
    """Reads a table of clips or of samples, as `kind` says. `columns` are those that name files."""

    def __init__(
        self, table: Sharded, kind: str, columns: Set[str], limits: Limits, problems: Problems
    ) -> None:
        self._table, self._kind, self._limits, self._problems = table, kind, limits, problems
        self._columns = [column for column in MEDIA if column in columns]
        self._attributes = rows.attribute_columns(table, kind)
        timed_column = "video" if "video" in columns else "audio"
        is_nemo = spans.NEMO_COLUMN in table.shards[0].table.columns
        self._spans = spans.Spans(table, timed_column, short_names=kind == "sample", is_nemo=is_nemo)
        self._remarks, self._channel = Counter[str](), _channel_column(table)
        self._open = lru_cache(maxsize=1)(partial(_File, limits=limits))  # a long file's rows come together

    def clips(self, min_s: float) -> dict[str, Item]:
        """Those under `min_s` are to be left out, and need not be fit to hear."""
        return self._read(partial(self._clip, min_s=min_s))

    def samples(self, sound: bool) -> dict[str, Item]:
        """`sound` says whether any condition plays a video's soundtrack."""
        return self._read(partial(self._sample, sound=sound))

    def one(self, row: Row) -> Item:
        """A single row with its sound. No other row's file is opened."""
        return self._clip(row, min_s=0) if self._kind == "clip" else self._sample(row, sound=True)

    def _read(self, read_row: Callable[[Row], Item]) -> dict[str, Item]:
        table, id_column, found = self._table, f"{self._kind}_id", {}
        named = rows.identified(table, id_column, self._problems)
        for item_id, row in list(named) if table.held else self._spans.in_order(named):
            with self._problems.at(table.place(row)):
                found[item_id] = read_row(row)
        self._spans.check_unread(self._problems)
        table.notes.extend(f"{table.path}: {remark}: {count:,}." for remark, count in self._remarks.items())
        in_table_order = (row.values[id_column] for row in table.rows)
        return {item_id: found[item_id] for item_id in in_table_order if item_id in found}

    def _fitted(self, row: Row, span: spans.Span, file: "_File", is_video: bool = False) -> spans.Span:
        if self._spans.depends_on_file(row, span):
            length_s, rate_hz = file.pace(is_video)
            if length_s:
                span, remark = self._spans.fitted(row, span, length_s, rate_hz)
                self._remarks.update([remark[0].lower() + remark[1:]] if remark else [])
        return span

    def _check_channel(self, row: Row, file: "_File") -> None:
        """All channels are averaged, so one side of a call would be heard with the other."""
        if (name := self._channel) and row.values[name] not in ("", "average") and file.header.channels > 1:
            kind = "nemo" if name == "channel_selector" else "huggingface" if self._table.held else "folder"
            raise InputError(
                f"{name} is {row.values[name]}, but a study hears all {file.header.channels} channels of "
                f"{file.source.path}. Write each clip's own channel out with `avgrid import {kind} TABLE` "
                f"or, to hear all, set `columns: {{{name}: null}}`."
            )

    def _item(self, row: Row, span: spans.Span, **measured: Any) -> Item:
        return Item(
            is_sample=self._kind == "sample",
            start_s=span.start_s,
            end_s=span.end_s,
            text=row.values.get("text", ""),
            attributes={name: row.values[column] for name, column in self._attributes.items()},
            place=self._table.place(row),
            review=row.values.get(reviewed.STATUS, "").lower(),
            **measured,
        )

    def _clip(self, row: Row, min_s: float) -> Item:
        if not row.values["text"]:
            self._problems.append(f"{self._table.place(row)}: text is blank. Give the words that are spoken.")
        span = self._spans.of(row)
        file = self._open(self._table.media(row, "audio"))
        self._check_channel(row, file)
        span = self._fitted(row, span, file)
        pcm, to_the_end = file.recording.part(*span, longest_s=self._limits.clip_s)
        if span.end_s and to_the_end and not span.start_s:  # the same clip as without times
            span, pcm = spans.Span(), file.recording.part().pcm
        what = f"that part of {file.source.path}" if any(span) else file.source.path
        if (duration_s := len(pcm) / audio.RATE_HZ) < min_s:
            return self._item(
                row, span, media={"audio": file.source}, duration_s=duration_s, samples=len(pcm)
            )
        audio.check_audible(pcm, what)
        if len(pcm) < _SHORTEST_SAMPLES:
            raise InputError(
                f"{what} lasts {duration_s:.2f} s. Give at least 0.19 s, "
                "or set `clip_filter: {min_s: 0.19}`."
            )
        return self._item(
            row,
            span,
            media={"audio": file.source},
            duration_s=duration_s,
            samples=len(pcm),
            was_hidden=file.recording.was_hidden(len(pcm), span.start_s),
            acoustics=acoustics.measure(pcm),
        )

    def _sample(self, row: Row, sound: bool) -> Item:
        if blank := sorted(column for column in self._columns if not row.values[column]):
            raise InputError(f"{blank[0]} is blank, and other rows have one. Give the file, or drop the row.")
        opened = {}
        for column in self._columns:
            path = self._table.media(row, column)
            opened[column] = self._open(path) if column in ("audio", "video") else _File(path, self._limits)
        for image in (opened[column] for column in ("image", "image2") if column in opened):
            images.decode(image.data, image.source.path, most_pixels=self._limits.pixels)
        span, duration_s, samples, hidden, heard = self._spans.given(row), 0.0, 0, False, None
        if timed := opened.get("video") or opened.get("audio"):
            stated, span = span, self._spans.of(row)
            if "audio" in opened:
                self._check_channel(row, timed)
            if not any(stated):
                span = self._fitted(row, span, timed, "video" in opened)
            if span != stated and timed.is_covered(span, "video" in opened):
                span = stated
            duration_s, samples, heard = timed.measure(span, "video" in opened, sound)
            hidden = bool(samples) and timed.recording.was_hidden(samples, span.start_s)
        elif any(span):
            raise InputError("an image has no start or end. Leave them blank.")
        media = {column: file.source for column, file in opened.items()}
        return self._item(
            row, span, media=media, duration_s=duration_s, samples=samples, was_hidden=hidden, acoustics=heard
        )


class _File:
    def __init__(self, media: str | files.Source, limits: Limits) -> None:
        (self.source, self.data), self._limits = rows.read_media(media), limits

    @cached_property
    def recording(self) -> audio.Recording:
        return audio.Recording(self.data, self.source.path)

    @cached_property
    def _video(self) -> footage.Footage:
        return footage.probe(self.data, self.source.path, most_pixels=self._limits.pixels)

    @cached_property
    def header(self) -> Header:
        return read_header(self.source.path, self.data)

    def pace(self, is_video: bool) -> tuple[float | None, float]:
        """Its length in seconds, and its samples or about its frames in one."""
        if is_video:
            return self._video.duration_s, _USUAL_FPS
        return self.header.length_s, self.header.rate_hz

    def is_covered(self, span: spans.Span, is_video: bool) -> bool:
        """Whether a span is all of the file."""
        if span.start_s or not span.end_s:
            return False
        if is_video:
            return abs(self._video.duration_s - span.end_s) <= 0.05
        return self.recording.part(*span, longest_s=self._limits.clip_s).to_the_end

    def measure(
        self, span: spans.Span, is_video: bool, sound: bool
    ) -> tuple[float, int, acoustics.Acoustics | None]:
        """The span's length in seconds; and of its sound, the length in samples and the acoustics."""
        path, span_s = self.source.path, 0.0
        containers.check_span(path, *span)
        if is_video:
            length_s = self._video.duration_s
            containers.check_reached(path, length_s, *span)
            span_s = min(length_s, span.end_s or length_s) - (span.start_s or 0)
            containers.check_length(path, span_s, self._limits.clip_s)
            if not (sound and self._video.has_audio):
                return span_s, 0, None
        if audio.is_silent(pcm := self.recording.part(*span, longest_s=self._limits.clip_s).pcm):
            remedy = ", or set `sound: false` on the video conditions" if is_video else ""
            raise InputError(f"{path} is silent. Replace it, or leave it out{remedy}.")
        return span_s or len(pcm) / audio.RATE_HZ, len(pcm), acoustics.measure(pcm)
