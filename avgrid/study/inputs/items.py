"""A study's faces, clips and noises: every file opened, checked and hashed before any work starts."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from avgrid import files
from avgrid.errors import InputError, Problems, suggestion
from avgrid.stimuli.media import audio, images
from avgrid.stimuli.media.images import Geometry
from avgrid.study.limits import Limits
from avgrid.study.spec import Noise
from avgrid.tables import spans
from avgrid.tables.labels import merge_labels
from avgrid.tables.read import Row, Table
from avgrid.tables.read import open_table as open_table

FACE_COLUMNS = ("face_id", "image")
CLIP_COLUMNS = ("clip_id", "audio", "text")
_NOT_ATTRIBUTES = {"face": (*FACE_COLUMNS, "box", "landmarks"), "clip": CLIP_COLUMNS}
_IDS = ("speaker", "item")  # attributes too, but `aB` and `Ab` can be two people
_SHORTEST_SAMPLES = 3000  # one window of Wav2Lip's mel, and less than a syllable


@dataclass(frozen=True)
class Face:
    image: files.Source
    geometry: Geometry
    attributes: Mapping[str, str]
    place: str


@dataclass(frozen=True)
class Clip:
    audio: files.Source
    samples: int
    level_dbfs: float
    text: str
    attributes: Mapping[str, str]
    place: str
    start_s: float | None = None
    end_s: float | None = None
    was_hidden: bool = False  # see `audio.Recording.hidden_from`

    @property
    def content(self) -> str:
        """Equal for clips that sound the same."""
        if not (self.start_s or self.end_s or self.was_hidden):
            return self.audio.sha256
        return files.digest([self.audio.sha256, self.start_s, self.end_s, self.was_hidden])


@dataclass(frozen=True)
class NoiseLevel:
    audio: files.Source
    snr_db: float
    hidden_from: int | None = None


def attribute_columns(table: Table, kind: str) -> dict[str, str]:
    """Each attribute's full name and its column."""
    return {f"{kind}.{name}": name for name in table.columns if name not in _NOT_ATTRIBUTES[kind]}


def identified(table: Table, column: str, problems: Problems) -> Iterator[tuple[str, Row]]:
    first_rows: dict[str, int] = {}
    for row in table.rows:
        name = row.values[column]
        if not name:
            problems.append(f"{table.place(row)}: {column} is blank. Give every row its own id.")
        elif (first := first_rows.setdefault(name, row.number)) != row.number:
            problems.append(
                f"{table.place(row)}: duplicate {column} '{name}', as in row {first}. Make it unique."
            )
        yield name, row


def _open(table: Table, row: Row, column: str) -> tuple[files.Source, bytes]:
    path = table.file(row, column)
    data = files.read(path)
    return files.Source.of(path, data), data


def read_faces(table: Table, exclude: Collection[str], limits: Limits, problems: Problems) -> dict[str, Face]:
    columns, found = attribute_columns(table, "face"), {}
    merge_labels(table, (name for name in columns.values() if name not in _IDS))
    for face_id, row in identified(table, "face_id", problems):
        if face_id in exclude:
            continue
        with problems.at(table.place(row)):
            source, data = _open(table, row, "image")
            image = images.decode(data, source.path, most_pixels=limits.pixels)
            geometry = _given_geometry(row, image.size, (images.scaled_width(image), images.HEIGHT))
            attributes = {name: row.values[column] for name, column in columns.items()}
            found[face_id] = Face(source, geometry, attributes, table.place(row))
    ids = dict.fromkeys(row.values["face_id"] for row in table.rows)
    for face_id in exclude:
        if face_id not in ids:
            problems.append(
                f"exclude: {table.path} has no face '{face_id}'. {suggestion(face_id, list(ids)[:20])}"
            )
    if not ids.keys() - set(exclude):
        problems.append(f"exclude: no face of {table.path} is left. Exclude fewer.")
    return found


def _given_geometry(row: Row, size: tuple[int, int], scaled: tuple[int, int]) -> Geometry:
    """A table gives pixels of the upright photograph; the stimuli need those of the scaled one."""
    box = landmarks = None
    factor = np.divide(scaled, size)
    if text := row.values.get("box"):
        corners = _points(text, "box", (2,), size, "x1 y1 x2 y2")
        x1, y1, x2, y2 = np.rint(corners * factor).astype(int).ravel().tolist()
        if x1 >= x2 or y1 >= y2:
            raise InputError(
                f"the box '{text}' has no area. Give two corners, x1 y1 x2 y2, not a width and height."
            )
        box = (x1, y1, x2, y2)
    if text := row.values.get("landmarks"):
        points = _points(text, "landmarks", (5, 68), size, "x y of 5 or 68 points") * factor
        if np.ptp(points, axis=0).min() < 4:
            raise InputError(
                "the landmarks lie within a few pixels. Give pixels, not fractions of the picture."
            )
        landmarks = tuple((round(x, 2), round(y, 2)) for x, y in points.tolist())
    return Geometry(box, landmarks)


def _points(text: str, column: str, counts: tuple[int, ...], size: tuple[int, int], form: str) -> np.ndarray:
    try:
        points = np.array(re.findall(r"[^\s,;()\[\]]+", text), dtype=float).reshape(-1, 2)
    except ValueError:
        points = np.empty((0, 2))
    if len(points) not in counts:
        raise InputError(f"{column} cannot be read. Give {form}.")
    if not ((points >= 0) & (points <= size)).all():
        raise InputError(
            f"{column} leaves the {size[0]} × {size[1]} picture. Give its own pixels, x before y."
        )
    return points


def read_clips(table: Table, limits: Limits, problems: Problems) -> dict[str, Clip]:
    columns, found = attribute_columns(table, "clip"), {}
    merge_labels(table, (name for name in columns.values() if name not in (*_IDS, "start_s", "end_s")))

    @lru_cache(maxsize=1)
    def fetch(path: str) -> tuple[files.Source, audio.Recording]:
        data = files.read(path)
        return files.Source.of(path, data), audio.Recording(data, path)

    parts = spans.Spans(table, "audio", short_names=False)
    for clip_id, row in parts.in_order(identified(table, "clip_id", problems)):
        if not row.values["text"]:
            problems.append(f"{table.place(row)}: text is blank. Give the words that are spoken.")
        with problems.at(table.place(row)):
            span = parts.of(row)
            source, recording = fetch(table.file(row, "audio"))
            pcm, to_the_end = recording.part(*span, longest_s=limits.clip_s)
            if span.end_s and to_the_end and not span.start_s:  # the same clip as without times
                span, pcm = spans.Span(), recording.part().pcm
            what = f"that part of {source.path}" if any(span) else source.path
            _check_audible(pcm, what)
            if len(pcm) < _SHORTEST_SAMPLES:
                raise InputError(f"{what} lasts {len(pcm) / audio.RATE_HZ:.2f} s. Give at least 0.19 s.")
            found[clip_id] = Clip(
                source,
                len(pcm),
                audio.level_dbfs(pcm),
                row.values["text"],
                {name: row.values[column] for name, column in columns.items()},
                table.place(row),
                *span,
                recording.was_hidden(len(pcm), span.start_s),
            )
    parts.check_unread(problems)
    return {name: found[name] for row in table.rows if (name := row.values["clip_id"]) in found}


def read_noise(noise: Noise, lengths: Iterable[int], limits: Limits) -> NoiseLevel:
    """`lengths` are those of the sounds that it is added to, in samples."""
    data = files.read(noise.file)
    recording = audio.Recording(data, noise.file)
    pcm = recording.part(longest_s=limits.clip_s).pcm
    _check_audible(pcm, noise.file)
    shortest = min(lengths, default=len(pcm))
    if audio.is_silent(pcm[:shortest]):
        raise InputError(
            f"{noise.file} is silent for its first {shortest / audio.RATE_HZ:.1f} s, "
            "which is all that the shortest clip gets. Trim its start."
        )
    return NoiseLevel(files.Source.of(noise.file, data), noise.snr_db, recording.hidden_from)


def _check_audible(pcm: np.ndarray, what: str) -> None:
    if audio.is_silent(pcm):
        raise InputError(f"{what} is silent. Replace it, or leave it out.")


def copies(kind: str, contents: Mapping[str, str]) -> list[str]:
    """Notes on ids that share one file's bytes: they are answered once, and counted once each."""
    ids = defaultdict(list)
    for name, content in contents.items():
        ids[content].append(name)
    same = [" = ".join(names) for names in ids.values() if len(names) > 1]
    shown = "; ".join(same[:5]) + ("; …" if len(same) > 5 else "")
    return (
        [f"Some {kind} are identical files, yet each counts as evidence of its own: {shown}."] if same else []
    )
