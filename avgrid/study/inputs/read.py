"""Reading a study's tables into its materials."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.stimuli.items import Item
from avgrid.study import attributes, groups, measured
from avgrid.study.inputs import naming, rows
from avgrid.study.inputs.balance import balanced
from avgrid.study.inputs.faces import read_faces
from avgrid.study.inputs.ids import make_ids
from avgrid.study.inputs.items import ItemReader, media_columns
from avgrid.study.materials import Materials
from avgrid.study.spec import ClipFilter, Study
from avgrid.study.table_keys import KEYS, TableSettings
from avgrid.tables.memory import MemoryTable
from avgrid.tables.read import Table
from avgrid.tables.shards import Sharded, read_shards


@dataclass
class Tables:
    """What could be read of them."""

    materials: Materials = field(default_factory=Materials)
    known: list[str] = field(default_factory=list)  # the attributes' full names
    media_columns: frozenset[str] | None = None  # those of the samples' table that name files
    notes: list[str] = field(default_factory=list)
    whole: bool = False  # whether every table could be opened

    def values(self, column: str) -> list[tuple[str, str]]:
        """Each row's place and value, for a task's check of its right answers."""
        name = attributes.truth_column(column, self.known)
        if name == attributes.REFERENCE:
            return [(item.place, item.text) for item in self.materials.items.values()]
        owners = self.materials.faces if name.startswith("face.") else self.materials.items
        return [(owner.place, owner.attributes[name]) for owner in owners.values()]


def read_tables(
    study: Study, problems: Problems, path: str, check_size: Callable[[Tables, int, int], None]
) -> Tables:
    """`check_size` gets the numbers of faces and of items, before their files are opened."""
    found, opened = Tables(), dict[str, Sharded]()
    for kind, settings in study.tables().items():
        with problems.at():
            opened[kind] = _open(study, kind, settings, found, problems, path)
    found.whole = opened.keys() == study.tables().keys()
    ids = {kind: {row.values[f"{kind}_id"] for row in table.rows} for kind, table in opened.items()}
    face_count = len(ids.get("face", set()) - set(study.exclude))
    if "clip" in opened and study.clip_filter:  # only their files can say how many pass
        check_size(found, face_count, 1)
        _clips(study, opened["clip"], found, problems, path)
        check_size(found, face_count, len(found.materials.items))
    else:
        check_size(found, face_count, len(ids.get("clip") or ids.get("sample", ())))
    if "face" in opened:
        _faces(study, opened["face"], found, problems)
    if "clip" in opened and not study.clip_filter:
        _clips(study, opened["clip"], found, problems, path)
    if "sample" in opened:
        _samples(study, opened["sample"], found, problems)
    if found.whole:  # or every attribute would look unknown
        kind, items = "sample" if study.samples else "clip", found.materials.items.values()
        known = [*found.known, *measured.available(kind, items, found.known)]
        attributes.check(study.analysis, known, problems, path)
        groups.check_materials(study.analysis, found.materials, problems, path)
        found.notes += study.task.check_truths(found, problems, path)
    return found


def as_written(kind: str, settings: TableSettings) -> Sharded:
    """With its own columns."""
    mapping = settings.columns
    usual = [f"{kind}_id", *(rows.NEEDED[kind] or ["image", "audio", "video"])]
    expected = [*(name for name in usual if name not in mapping), *filter(None, mapping.values())]
    given = settings.file if isinstance(settings.file, MemoryTable) else settings.paths
    if settings.folder and not files.is_uri(settings.folder) and not files.is_folder(settings.folder):
        raise InputError(f"{KEYS[kind]}.folder: {settings.folder} is not a folder. Correct it.")
    return read_shards(given, expected, settings.folder)


def name_columns(table: Sharded, kind: str, settings: TableSettings, needed: list[str]) -> dict[str, str]:
    """Give it avgrid's names for its columns and an id for each row. Returns each column's own name."""
    media = rows.media_columns(kind)
    read_as = naming.rename(table, kind, settings, needed)
    table.find_embedded(
        {ours: theirs for ours, theirs in read_as.items() if ours in media and theirs in table.embedded}
    )
    if f"{kind}_id" not in table.columns:
        make_ids(table, kind)
    return read_as


def _read(kind: str, settings: TableSettings, needed: list[str]) -> Sharded:
    table = as_written(kind, settings)
    name_columns(table, kind, settings, needed)
    return table


def _open(
    study: Study, kind: str, settings: TableSettings, found: Tables, problems: Problems, path: str
) -> Sharded:
    table = _read(
        kind, settings, ["text"] if kind == "sample" and study.task.transcribes else rows.NEEDED[kind]
    )
    if kind == "sample":
        found.media_columns = media_columns(table)
        if study.video and study.shown_videos() and not found.media_columns & {"image", "video"}:
            first = next(iter(study.shown_videos()))
            problems.append(
                f"{path}: video '{first}' has nothing to show: {table.path} names no pictures. Remove it."
            )
    compared = [name for names in study.analysis.comparisons() for name in names]
    if kind == "clip":
        naming.unwrap_speakers(table)
    column = naming.find_people(table, kind, settings, compared)
    people = {row.number: row.values[column] for row in table.rows if column}  # as they are spelled
    written = [(row, dict(row.values)) for row in table.rows if study.prompts]
    for full, name in rows.attribute_columns(table, kind).items():
        if {full, name} & {*study.analysis.grouping()} and not any(row.values[name] for row in table.rows):
            table.notes.append(f"{table.path}: {name} is blank in every row, so it has no groups to compare.")
    rows.merge_spellings(table, kind)
    for row, values in written:
        if own := {f"{kind}.{name}": value for name, value in values.items() if value != row.values[name]}:
            found.materials.spellings[kind, values[f"{kind}_id"]] = own
    if study.balance:
        with problems.at(f"{path}: balance"):
            table = replace(table, rows=balanced(table, study, found.notes))
    if column:  # only now, so that `balance` chooses the samples that earlier runs have answers for
        _name_people(table, kind, column, people)
    found.known += rows.attribute_columns(table, kind)
    if kind == "clip" and not column:
        attributes.check_speaker(study.analysis, found.known, problems, path)
    return table


def _name_people(table: Table, kind: str, column: str, people: dict[int, str]) -> None:
    person = rows.PERSON[kind]
    for row in table.rows:
        row.values[person] = people[row.number]
    if person not in table.columns:
        table.columns.append(person)
    table.notes.append(
        f"{table.path}: {column} is taken to be the {person}, so that a person's {kind}s count as one piece "
        f"of evidence. If that is wrong, name another column, or none, as in `columns: {{{person}: null}}`."
    )


def _faces(study: Study, table: Sharded, found: Tables, problems: Problems) -> None:
    faces = found.materials.faces = read_faces(table, study.exclude, study.limits, problems)
    contents = {name: face.image.sha256 for name, face in faces.items()}
    found.notes += table.notes + rows.notes_on_copies("faces", contents)
    if study.exclude:
        found.notes.append(f"Faces left out under `exclude`: {', '.join(study.exclude)}.")


def _clips(study: Study, table: Sharded, found: Tables, problems: Problems, path: str) -> None:
    reader = ItemReader(table, "clip", {"audio"}, study.limits, problems)
    clips = found.materials.items = reader.clips(study.clip_filter.min_s if study.clip_filter else 0)
    if out := [name for name, clip in clips.items() if not _passes(clip, study.clip_filter)]:
        shown = ", ".join(out[:10]) + (", …" if len(out) > 10 else "")
        found.notes.append(f"`clip_filter` left out {len(out):,} of {len(clips):,} clips: {shown}.")
        for name in out:
            del clips[name]
        if not clips:
            problems.append(f"{path}: clip_filter leaves no clip of {table.path}. Loosen it.")
    contents = {name: clip.content for name, clip in clips.items()}
    found.notes += table.notes + rows.notes_on_copies("clips", contents)


def _passes(clip: Item, bounds: ClipFilter | None) -> bool:
    if bounds is None:
        return True
    level_dbfs = clip.acoustics.level_dbfs if clip.acoustics else 0
    loud = bounds.min_dbfs is None or level_dbfs >= bounds.min_dbfs
    soft = bounds.max_dbfs is None or level_dbfs <= bounds.max_dbfs
    return loud and soft and bounds.min_s <= clip.duration_s <= (bounds.max_s or clip.duration_s)


def _samples(study: Study, table: Sharded, found: Tables, problems: Problems) -> None:
    assert found.media_columns
    sound = study.has_audio_only() or any(picture.keeps_sound() for picture in study.shown_videos().values())
    reader = ItemReader(table, "sample", found.media_columns, study.limits, problems)
    found.materials.items = reader.samples(sound)
    found.notes += table.notes
