"""Reading a study's tables into its materials."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from avgrid.errors import InputError, Problems
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.study import attributes, groups
from avgrid.study.inputs import items, samples
from avgrid.study.inputs.items import Clip
from avgrid.study.materials import Materials
from avgrid.study.spec import ClipFilter, LipSyncVideo, StillVideo, Study
from avgrid.tables.labels import merge_labels
from avgrid.tables.read import Row, Table


@dataclass
class Gathered:
    materials: Materials = field(default_factory=Materials)
    known: list[str] = field(default_factory=list)  # the attributes' full names
    media: frozenset[str] | None = None  # the samples' columns of files, if that table could be read
    notes: list[str] = field(default_factory=list)

    def values(self, column: str) -> list[tuple[str, str]]:
        """Each row's place and value, for a task's check of its right answers."""
        name = attributes.truth_column(column, self.known)
        if name == attributes.REFERENCE:
            return [(item.place, item.text) for item in self.materials.items.values()]
        owners = self.materials.faces if name.startswith("face.") else self.materials.items
        return [(owner.place, owner.attributes[name]) for owner in owners.values()]


def gather(
    study: Study, problems: Problems, path: str, check_size: Callable[[Gathered, int, int], None]
) -> Gathered:
    """`check_size` gets the numbers of faces and of clips or samples, before their files are opened."""
    found, unread = Gathered(), 0
    tables: dict[str, Table] = {}
    for kind, name in (("face", study.faces), ("clip", study.clips), ("sample", study.samples)):
        if name:
            unread += 1
            with problems.at():
                tables[kind] = _open(study, kind, name, found, problems, path)
                unread -= 1
    faces = len(_ids(tables, "face") - set(study.exclude))
    if "clip" in tables and study.clip_filter:  # only their files can say how many pass
        check_size(found, faces, 1)
        _clips(study, tables["clip"], found, problems, path)
        check_size(found, faces, len(found.materials.clips))
    else:
        check_size(found, faces, len(_ids(tables, "clip") | _ids(tables, "sample")))
    if "face" in tables:
        _faces(study, tables["face"], found, problems)
    if "clip" in tables and not study.clip_filter:
        _clips(study, tables["clip"], found, problems, path)
    if "sample" in tables:
        _samples(study, tables["sample"], found, problems)
    if not unread:  # otherwise every attribute would look unknown
        attributes.check(study.analysis, found.known, problems, path)
        groups.check_materials(study.analysis, found.materials, problems, path)
        found.notes += study.task.check_truths(found, problems, path)
    return found


def _open(study: Study, kind: str, name: str, found: Gathered, problems: Problems, path: str) -> Table:
    if kind == "sample":
        return _open_samples(study, name, found, problems, path)
    table = items.open_table(name, items.FACE_COLUMNS if kind == "face" else items.CLIP_COLUMNS)
    found.known += items.attribute_columns(table, kind)
    return table


def _ids(tables: dict[str, Table], kind: str) -> set[str]:
    return {row.values[f"{kind}_id"] for row in tables[kind].rows} if kind in tables else set()


def _faces(study: Study, table: Table, found: Gathered, problems: Problems) -> None:
    faces = found.materials.faces = items.read_faces(table, study.exclude, study.limits, problems)
    found.notes += table.notes + items.copies(
        "faces", {name: face.image.sha256 for name, face in faces.items()}
    )
    if study.exclude:
        found.notes.append(f"Faces left out under `exclude`: {', '.join(study.exclude)}.")


def _clips(study: Study, table: Table, found: Gathered, problems: Problems, path: str) -> None:
    clips = items.read_clips(table, study.limits, problems)
    if study.clip_filter and (
        out := [name for name, clip in clips.items() if not _passes(clip, study.clip_filter)]
    ):
        shown = ", ".join(out[:10]) + (", …" if len(out) > 10 else "")
        found.notes.append(f"`clip_filter` left out {len(out):,} of {len(clips):,} clips: {shown}.")
        for name in out:
            del clips[name]
        if not clips:
            problems.append(f"{path}: clip_filter leaves no clip of {table.path}. Loosen it.")
    found.materials.clips = clips
    found.notes += table.notes + items.copies("clips", {name: clip.content for name, clip in clips.items()})


def _passes(clip: Clip, bounds: ClipFilter) -> bool:
    seconds = clip.samples / RATE_HZ
    loud = bounds.min_dbfs is None or clip.level_dbfs >= bounds.min_dbfs
    soft = bounds.max_dbfs is None or clip.level_dbfs <= bounds.max_dbfs
    return loud and soft and bounds.min_s <= seconds <= (bounds.max_s or seconds)


def _open_samples(study: Study, name: str, found: Gathered, problems: Problems, path: str) -> Table:
    table = items.open_table(name, ["sample_id"])
    found.media = samples.media_columns(table)
    columns = samples.attribute_columns(table)
    found.known += columns
    merge_labels(table, (name for name in columns.values() if name not in ("subject", "item")))
    views = found.materials.views = {
        name: samples.View(isinstance(video, StillVideo), video.sound)
        for name, video in study.shown_videos().items()
        if not isinstance(video, LipSyncVideo)
    }
    if study.video and views and not found.media & {"image", "video"}:
        problems.append(
            f"{path}: video '{next(iter(views))}' has nothing to show: {name} names no pictures. Remove it."
        )
    with problems.at(f"{path}: balance"):
        return _balanced(study, table, found)
    return table


def _samples(study: Study, table: Table, found: Gathered, problems: Problems) -> None:
    assert found.media
    sound = study.has_audio_only() or any(view.sound for view in found.materials.views.values())
    found.materials.samples = samples.read_samples(table, found.media, sound, study.limits, problems)
    found.notes += table.notes


def _balanced(study: Study, table: Table, found: Gathered) -> Table:
    if not study.balance:
        return table
    columns = samples.attribute_columns(table)
    by = [columns[attributes.full_name(name, columns)] for name in study.balance.by]

    def group(row: Row) -> str | None:
        labels = [row.values[column] for column in by]
        return attributes.JOIN.join(labels) if all(labels) else None

    rows, notes = samples.balanced(table, group, study.balance.per_group, study.seed)
    if not rows:
        raise InputError(f"no row has a value for all of {', '.join(study.balance.by)}. Balance by others.")
    found.notes += notes
    return replace(table, rows=rows)
