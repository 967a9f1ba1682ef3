"""Mozilla Common Voice: any release of Scripted or Spontaneous Speech, in any languages."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from avgrid import files
from avgrid.datasets.accents import LABELS, check_accents, with_accents
from avgrid.datasets.dataset import Dataset, declared, name_of, some, walk
from avgrid.errors import InputError, suggestion
from avgrid.tables.read import Row, Table, stream_table
from avgrid.tables.write import Entry

_ATTRIBUTES = (
    *("language", "locale", "accent", "accent_label", "gender", "age", "age_group", "variant"),
    *("up_votes", "down_votes"),
)
_GENDERS = {"male_masculine": "male", "female_feminine": "female"}  # renamed in 17.0
_AGE_GROUPS = {"teens": "under 19", "twenties": "19-29", "thirties": "30-39", "fourties": "40-49"}
_AGE_GROUPS |= dict.fromkeys(("fifties", "sixties", "seventies", "eighties", "nineties"), "50+")
_LOCALE = re.compile(r"[a-z]{2,3}(-[A-Za-z]+)*")
_LOCALE_IN_NAME = re.compile(rf"(?:common_voice_|spontaneous-speech-)({_LOCALE.pattern})[_-]\d+")
_SPONTANEOUS = re.compile(rf"ss-corpus-({_LOCALE.pattern})\.[tc]sv")
_SPLITS = ("train", "dev", "test")  # of Spontaneous Speech, which gives one to each validated transcript
_EXTENSION = re.compile(r"\.\w{2,4}$")


def read(
    source: str,
    *,
    media_root: str | None = None,
    languages: Sequence[str] = (),
    split: str | None = None,
    accents: Sequence[str] = (),
    samples: bool = False,
) -> Dataset:
    check_accents(accents)
    if split and not (files.is_folder(source) or _is_spontaneous(source)):
        raise InputError(f"--split picks a table in a folder, and {source} is a file. Leave it out.")
    tables = _tables(source, split or "validated") if files.is_folder(source) else [source]
    wanted = [language.casefold() for language in languages]
    name, person = ("sample_id", "subject") if samples else ("clip_id", "speaker")

    @cache
    def asked_for(locale: str) -> set[str]:
        return {locale.casefold(), locale.casefold().partition("-")[0]}.intersection(wanted)

    def clips(notes: list[str]) -> Iterator[Entry]:
        locales: dict[str, None] = {}
        for table in tables:
            # A release has over a hundred languages, and the others' tables need not be opened.
            if len(tables) > 1 and (locale := _folder_locale(table)):
                locales[locale] = None
                if (wanted and not asked_for(locale)) or (accents and locale != "en"):
                    continue
            for entry in _clips(table, media_root, split, name, person, notes):
                locales[entry["locale"]] = None
                if not wanted or asked_for(entry["locale"]):
                    yield entry
        for language in wanted:
            if not any(language in asked_for(locale) for locale in locales):
                hint = suggestion(language, filter(None, locales))
                raise InputError(f"--languages: {source} has no language '{language}'. {hint}")

    return Dataset(
        columns=[name, "audio", "text", person, *_ATTRIBUTES],
        entries=(lambda notes: with_accents(clips(notes), accents, notes)) if accents else clips,
        person=person,
        by=["accent" if accents else "language"],
        sources=tables,
    )


def _tables(folder: str, split: str) -> list[str]:
    """In a language's folder, a release's, or one that holds a release and its deltas."""
    found = [
        path
        for path in walk(folder, skip=["clips", "audios"], depth=3)
        if files.suffix(path) in (".tsv", ".csv")
    ]
    names = (split, f"{split}.tsv", f"{split}.csv")
    if tables := [path for path in found if name_of(path) in names or _is_spontaneous(path)]:
        return tables
    if not found:
        raise InputError(f"{folder} holds no {split}.tsv. Give a Common Voice release, unpacked, or one TSV.")
    others = some(sorted({name_of(path) for path in found}), 12)
    raise InputError(
        f"{folder} holds no {split}.tsv, but {others}. Give one of those, or name it with --split."
    )


def _is_spontaneous(table: str) -> bool:
    return bool(_SPONTANEOUS.fullmatch(name_of(table)))


def _folder_locale(table: str) -> str:
    if named := _SPONTANEOUS.fullmatch(name_of(table)):
        return named[1]
    folder = name_of(files.parent(table))
    return folder if _LOCALE.fullmatch(folder) else ""


def _transcribed(table: Table, rows: Iterable[Row], split: str) -> Iterator[Row]:
    """Spontaneous Speech has one table, which also lists what nobody has transcribed or validated yet."""
    if split not in (known := ("validated", *_SPLITS, "all")):
        raise InputError(f"--split: {table.path} has no split '{split}'. {suggestion(split, known)}")
    blank = others = 0
    for row in rows:
        own = row.values.get("split", "")
        has_votes = row.values.get("votes", "").removesuffix(".0") not in ("", "0")
        if not row.values["transcription"]:
            blank += 1
        elif split in (own, "all") or (split == "validated" and (own in _SPLITS or has_votes)):
            yield row
        else:
            others += 1
    if blank or others:
        why = (
            "nobody has validated, which `--split all` keeps"
            if split == "validated"
            else f"are not in {split}"
        )
        table.notes.append(
            f"{table.path}: left out {blank:,} recordings without a transcript, and {others:,} that {why}."
        )


def _clips(
    path: str, media_root: str | None, split: str | None, name: str, person: str, notes: list[str]
) -> Iterator[Entry]:
    expected = ["client_id", "path", "sentence", "filename", "text", "audio_file", "transcription"]
    with stream_table(path, expected) as (table, rows):
        of_2017 = "filename" in table.columns and "path" not in table.columns
        file, text = ("filename", "text") if of_2017 else ("path", "sentence")
        media = [] if of_2017 else ["clips"]
        if "audio_file" in table.columns:
            file, text, media = "audio_file", "transcription", ["audios"]
            rows = _transcribed(table, rows, split or "validated")
        if missing := [column for column in (file, text) if column not in table.columns]:
            raise InputError(
                f"{path} has no column {' or '.join(missing)}, but {', '.join(table.columns)}. "
                "Give a table of clips, such as validated.tsv."
            )
        accent = "accents" if "accents" in table.columns else "accent"
        folder = media_root or files.join(files.parent(path), *media)
        usual_locale, plain = "en" if of_2017 else _folder_locale(path), cache(declared)
        for row in rows:
            get = row.values.get
            if not (audio := row.values[file].replace("\\", "/")):
                raise InputError(f"{table.place(row)}: {file} is blank. Correct the row, or remove it.")
            clip = _EXTENSION.sub("", audio)  # the earliest releases leave it out
            locale = plain(get("locale", ""))
            if not locale:
                locale = named[1] if (named := _LOCALE_IN_NAME.search(clip)) else usual_locale
            label, age, gender = plain(get(accent, "")), plain(get("age", "")), plain(get("gender", ""))
            if locale in ("en", ""):
                label = LABELS.get(label, label)
            yield {
                name: clip,
                "audio": files.join(folder, f"{clip}.mp3" if clip == audio else audio),
                "text": row.values[text],
                person: get("client_id", ""),
                "language": locale.partition("-")[0],
                "locale": locale,
                "accent": label,
                "accent_label": label,
                "gender": _GENDERS.get(gender, gender),
                "age": age,
                "age_group": _AGE_GROUPS.get(age, ""),
                "variant": plain(get("variant", "")),
                "up_votes": get("up_votes", get("votes", "")).removesuffix(".0"),
                "down_votes": get("down_votes", "0" if "votes" in row.values else "").removesuffix(".0"),
            }
    notes += table.notes
    if "client_id" not in table.columns:
        notes.append(f"{path} does not say who speaks, so {person} is blank.")
