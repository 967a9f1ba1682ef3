"""Giving a table's columns the names that a study uses, and saying how where one is missing."""

import difflib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.study.inputs import rows
from avgrid.study.table_keys import KEYS, TableSettings
from avgrid.tables.paths import MEDIA
from avgrid.tables.people import people_columns
from avgrid.tables.read import Table, column_name, require
from avgrid.tables.time_columns import in_seconds
from avgrid.tables.values import as_text

# What data sets call them. These only go into messages.
_USUAL = {
    "audio": "audio_filepath audio_path audio_file wav wav_path wav_filename path file_name filename file",
    "image": "image_path image_file img jpg png photo picture path file_name filename file",
    "video": "video_path video_file mp4",
    "text": "sentence transcription transcript normalized_text raw_text reference words wrd txt",
}


def rename(table: Table, kind: str, settings: TableSettings, needed: Sequence[str]) -> dict[str, str]:
    """Apply the study's `columns` in place. Returns each column with the name that it was read under."""
    mapping, problems = settings.columns, Problems()
    named = [theirs or ours for ours, theirs in mapping.items() if theirs or ours != rows.PERSON.get(kind)]
    with problems.at(f"{KEYS[kind]}.columns"):
        try:
            require(table, named)
        except InputError as error:
            if swapped := [
                f"{t}: {o}"
                for o, t in mapping.items()
                if t and t not in table.columns and o in table.columns and t in rows.own_columns(kind)
            ]:
                raise InputError(
                    *error.problems, f"avgrid's name comes first: {', '.join(swapped)}."
                ) from None
            raise
    problems.raise_any()
    sources: dict[str, str] = {}
    for column in table.columns:
        names = [ours for ours, theirs in mapping.items() if theirs == column]
        # `item: text` takes nothing from `text`, whereas `audio: video` means the soundtrack alone.
        stays = column in rows.own_columns(kind) and not (column in MEDIA and {*names} & {*MEDIA})
        if column not in mapping and (stays or not names):
            sources[column] = column
        elif mapping.get(column) and not names:
            table.notes.append(
                f"{table.path}: {column} is read from {mapping[column]}. Its own {column} is left out."
            )
        sources |= dict.fromkeys(names, column)
    used = [*rows.media_columns(kind), *mapping]
    if unused := [column for column in sources if column in table.embedded and column not in used]:
        table.notes.append(f"{table.path}: no model gets the media in {', '.join(unused)}.")
        sources = {ours: theirs for ours, theirs in sources.items() if ours not in unused}
    if list(sources.items()) != [(column, column) for column in table.columns]:
        times = [name for name in ("start_s", "end_s") if name in sources]
        for row in table.rows:
            values = {ours: row.values[theirs] for ours, theirs in sources.items()}
            values |= {ours: in_seconds(values[ours], sources[ours]) for ours in times}
            row.values.clear()
            row.values.update(values)
    read, table.columns[:] = list(table.columns), sources
    _require(table, kind, settings, needed, read)
    return sources


def _require(
    table: Table, kind: str, settings: TableSettings, needed: Sequence[str], read: Sequence[str]
) -> None:
    free = [name for name in read if name not in (*settings.columns.values(), *rows.own_columns(kind))]
    guesses = {name: _guess(name, table, free) for name in needed if name not in table.columns}
    fault = f"has no column {' or '.join(map(repr, guesses))}"
    if not {*MEDIA} & {*table.columns, *guesses}:
        fault, guesses = "names no files in a column image, audio or video", _any_media(table, free) | guesses
    if guesses:
        raise InputError(
            f"{table.path} {fault}. Its columns are: {', '.join(read)}. "
            f"Say which to use: {_line(kind, settings, guesses)}"
        )


def _guess(name: str, table: Table, free: Sequence[str]) -> str:
    held = [column for column in free if column in table.embedded and name in MEDIA]
    usual = [column for column in _USUAL[name].split() if column in free]
    return next(iter(held + usual + difflib.get_close_matches(name, free, n=1)), "COLUMN")


def _any_media(table: Table, free: Sequence[str]) -> dict[str, str]:
    endings = {
        "audio": "wav|flac|mp3|ogg|opus|m4a",
        "video": "mp4|mov|mkv|webm|avi",
        "image": "jpe?g|png|webp",
    }
    for column in free:
        for name, ending in endings.items():
            if re.fullmatch(rf"\.({ending})", files.suffix(table.rows[0].values.get(column, ""))):
                return {name: column}
    return {"image": _guess("image", table, free)}


def _line(kind: str, settings: TableSettings, more: Mapping[str, str]) -> str:
    """The table's key as it should be, in YAML."""

    def written(text: str | None) -> str:
        return text if text and re.fullmatch(r"\w[\w./*-]*", text) else json.dumps(text, ensure_ascii=False)

    file = written(settings.file) if isinstance(settings.file, str) else "…"
    columns = ", ".join(
        f"{written(ours)}: {written(theirs)}" for ours, theirs in {**settings.columns, **more}.items()
    )
    return f"{KEYS[kind]}: {{file: {file}, columns: {{{columns}}}}}"


def find_people(table: Table, kind: str, settings: TableSettings, compared: Collection[str]) -> str | None:
    """The column that says who it is, if that has another name than avgrid's.

    Clips that are compared by `subject` have topics there.
    """
    person = rows.PERSON.get(kind)
    if not person or person in settings.columns or any(row.values.get(person) for row in table.rows):
        return None
    has_topics = not {"subject", "clip.subject"}.isdisjoint(map(column_name, compared))
    candidates = people_columns(name for name in table.columns if not (name == "subject" and has_topics))
    return next((column for column in candidates if any(row.values[column] for row in table.rows)), None)


def unwrap_speakers(table: Table) -> None:
    """A speaker who is an object is its `id`, since its other fields can differ from clip to clip."""
    for row in table.rows:
        if row.values.get("speaker", "").startswith("{"):
            with suppress(ValueError, KeyError, RecursionError):
                row.values["speaker"] = as_text(json.loads(row.values["speaker"])["id"])
