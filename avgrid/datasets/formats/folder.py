"""A folder of recordings, with a transcript beside each, LibriSpeech's lists, or a metadata table."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from avgrid import files, text
from avgrid.datasets.dataset import Dataset, name_of, relative, some, stem, walk
from avgrid.datasets.formats import clips, tabular
from avgrid.datasets.formats import speakers as speaker_tables
from avgrid.datasets.formats.locate import locate
from avgrid.datasets.formats.utterance import Utterance, left_out, raise_first
from avgrid.errors import InputError, Problems
from avgrid.tables.paths import folded

_RECORDINGS = (".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".opus", ".webm", ".sph", ".aif", ".aiff")
_TRANSCRIPTS = (".txt", ".lab", ".normalized.txt")  # the last is LibriTTS's
_TABLE = r"\.(csv|tsv|xlsx|jsonl?|parquet)"
_METADATA = re.compile(rf"(metadata|transcripts?|transcriptions?){_TABLE}", re.IGNORECASE)
_SPEAKERS = re.compile(rf"speakers{_TABLE}", re.IGNORECASE)
_TIMED = re.compile(r"\d+(\.\d+)?\s+\d+(\.\d+)?\s+(?=\S)")
_LIBRISPEECH = re.compile(r"(\d+)[-_](\d+)([-_]\d+)+")
_NO_SPEAKERS = "If each has a subfolder, give --speaker-folder 1, or 2 for the level below."


def read(
    source: str,
    *,
    media_root: str | None = None,
    columns: Mapping[str, str] | None = None,
    speakers: str | None = None,
    speaker_folder: int | None = None,
) -> Dataset:
    notes, is_folder = list[str](), files.is_folder(source)
    folder = source if is_folder else files.parent(source)
    root, own = media_root or folder, list(walk(folder)) if is_folder else []

    @cache
    def recordings() -> list[str]:
        paths = own if is_folder and not media_root else walk(root)
        return [path for path in paths if files.suffix(path) in _RECORDINGS]

    if tables := [path for path in own if _METADATA.fullmatch(name_of(path))] if is_folder else [source]:
        utterances = _listed(tables, recordings, media_root, tabular.named(columns), notes)
        if is_folder:
            used = {each.audio for each in utterances}
            spare = [name_of(path) for path in recordings() if path not in used]
            notes += left_out("recordings that no row names", spare)
    elif columns:
        raise InputError(f"--column is for a table, and {source} has no metadata.csv. Give the table.")
    elif not recordings():
        raise InputError(f"{root} holds no recordings ({', '.join(_RECORDINGS)}). Give their folder.")
    else:
        utterances = _beside(recordings(), own, notes)
    speakers = speakers or _one(
        [files.join(folder, n) for n in files.listing(folder) if _SPEAKERS.fullmatch(n)]
    )
    spoken = [each for each in utterances if each.text.strip()]
    paths = [(each.audio, relative(each.audio, root)) for each in spoken]
    folders = [inner.split("/")[:-1] if inner != path else [] for path, inner in paths]
    if spoken and (speaker_folder or not any(each.speaker for each in spoken)):
        _name_speakers(spoken, folders, speaker_folder, speakers, notes)
        if not speakers and (readers := _readers(folder)) and any(each.speaker for each in spoken):
            speaker_tables.join(spoken, readers, notes)
    if len({*map(tuple, folders)}) > 1:
        for each, parts in zip(spoken, folders, strict=True):
            each.attributes.setdefault("folder", "/".join(parts))
    hint = f"{_NO_SPEAKERS} {tabular.NO_SPEAKERS}" if tables else _NO_SPEAKERS
    return clips.dataset(source, utterances, notes, sources=tables, speakers=speakers, no_speakers=hint)


def _one(tables: Sequence[str]) -> str | None:
    if len(tables) > 1:
        raise InputError(f"There are several tables for one purpose: {some(tables)}. Name the one to read.")
    return next(iter(tables), None)


def _listed(
    tables: list[str],
    recordings: Callable[[], list[str]],
    media_root: str | None,
    columns: dict[str, str],
    notes: list[str],
) -> list[Utterance]:
    """A table may give a recording's path, or only its name, even without the extension."""
    found = list[Utterance]()
    for table in tables:
        folder = files.parent(table)
        _one([other for other in tables if files.parent(other) == folder])
        utterances = tabular.utterances(table, list(tabular.from_file(table, columns, notes)), columns, notes)
        named, problems = defaultdict[str, list[str]](list), Problems()
        bare = (each.audio for each in utterances if not re.search(r"[/\\].*\.\w+$", each.audio))
        for path in recordings() if any(bare) else ():
            if (name := relative(path, media_root or folder)) != path:
                for key in {name, stem(name), name_of(name), stem(name_of(name))}:
                    named[key].append(name)
        for each in utterances:
            if each.audio not in (names := named.get(each.audio, [each.audio])) and len(names) > 1:
                problems.append(f"{each.place}: {each.audio} could be {some(names)}. Give its path.")
            each.audio = each.audio if each.audio in names else names[0]
        raise_first(problems)
        locate(utterances, folder, media_root, notes)
        found += utterances
    if len(tables) > 1 and len({each.id for each in found}) < len(found):
        tabular.name_after_files(found)
    return found


def _beside(recordings: list[str], others: list[str], notes: list[str]) -> list[Utterance]:
    """A transcript has its recording's name. It may be in another folder, if that name is used only once."""
    takes, written, problems = (
        defaultdict[str, list[str]](list),
        defaultdict[str, dict[str, str]](dict),
        Problems(),
    )
    for path in recordings:
        takes[_key(path)].append(path)
    lines = dict[str, str]()
    for path in others:
        if name_of(path).endswith(".trans.txt"):
            for name, words in _lines(path):
                if lines.setdefault(files.join(files.parent(path), name), words) != words:
                    problems.append(f"{path} has two transcripts of {name}. Keep one.")
        elif suffix := next((s for s in reversed(_TRANSCRIPTS) if name_of(path).lower().endswith(s)), None):
            bare = name_of(path)[: -len(suffix)]
            bare = stem(bare) if files.suffix(bare) in _RECORDINGS else bare
            written[folded(bare)][path] = files.parent(path)
    found, used, second = [], set[str](), list[str]()
    for key, paths in takes.items():
        for path in paths:
            folder = files.parent(path)
            if len(twins := [other for other in paths if files.parent(other) == folder]) > 1:
                problems.append(f"{some(twins)} would share a transcript, and count twice. Keep one.")
            near = [other for other, parent in written[key].items() if parent == folder]
            if not near and len(paths) == 1 and len({*written[key].values()}) == 1:
                near = list(written[key])
            elif not near:
                near = _in_a_twin_folder(folder, written[key], paths)
            near.sort(key=lambda other: files.suffix(other) != ".txt")
            words = lines.pop(files.join(folder, stem(name_of(path))), "")
            if not words and near:
                with problems.at():
                    words = text.decode(files.read(near[0]), near[0])
                second += near[1:]
            used.update(near)
            found.append(Utterance(id="", place=near[0] if near else path, audio=path, text=words))
    raise_first(problems)
    if not any(each.text.strip() for each in found):
        raise InputError(
            f"No recording has a transcript. Put {stem(name_of(recordings[0]))}.txt beside {recordings[0]}, "
            "and so on, or give a table with the columns audio and text."
        )
    found.sort(key=lambda each: each.audio)
    _remove_times(found, notes)
    tabular.name_after_files(found)
    spare = [name_of(path) for paths in written.values() for path in paths if path not in used]
    notes += left_out("text files without a recording of their name", spare)
    notes += left_out("transcripts without a recording", list(map(name_of, lines)))
    notes += left_out("second transcripts of a recording", list(map(name_of, second)))
    return found


def _key(path: str) -> str:
    return folded(stem(name_of(path)))


def _in_a_twin_folder(folder: str, written: Mapping[str, str], recordings: Sequence[str]) -> list[str]:
    """`txt/anna/1.txt` for `wav/anna/1.wav`, if there is one folder `anna` of each kind."""
    twins = [path for path, parent in written.items() if name_of(parent) == name_of(folder)]
    alike = [path for path in recordings if name_of(files.parent(path)) == name_of(folder)]
    return twins if len(alike) == 1 and len({written[path] for path in twins}) == 1 else []


def _lines(path: str) -> list[tuple[str, str]]:
    split = (line.split(None, 1) for line in text.decode(files.read(path), path).split("\n"))
    return [(name, "".join(words).strip()) for name, *words in filter(None, split)]


def _remove_times(utterances: Sequence[Utterance], notes: list[str]) -> None:
    """TIMIT starts a sentence with its first and last sample. Other timed labels may be phones or events."""
    lines = [(each, each.text.strip().split("\n")) for each in utterances if each.text.strip()]
    timed = [(each, own) for each, own in lines if all(_TIMED.match(line.strip()) for line in own)]
    if len(timed) == len(lines) and all(len(own) == 1 and re.match(r"0 \d{4,} ", own[0]) for _, own in timed):
        for each, (line,) in timed:
            each.text = _TIMED.sub("", line, 1)
        notes.append("Each transcript starts with two sample numbers, as TIMIT's do. They were removed.")
    elif len(timed) == len(lines) and any(len(own) > 1 or "." in own[0].split()[1] for _, own in timed):
        raise InputError(
            f"{timed[0][0].place} holds labels with times, which would be scored as words. Give plain "
            "transcripts, or a table with the columns audio, text, start_s and end_s."
        )


def _name_speakers(
    utterances: Sequence[Utterance],
    folders: list[list[str]],
    level: int | None,
    table: str | None,
    notes: list[str],
) -> None:
    """Subfolders are as often accents, splits or sessions, so their names alone prove nothing."""
    chapters = [_LIBRISPEECH.fullmatch(stem(name_of(each.audio))) for each in utterances]
    if not level and all(
        found and each.audio.replace("\\", "/").split("/")[-3:-1] == [found[1], found[2]]
        for each, found in zip(utterances, chapters, strict=True)
    ):
        for each, found in zip(utterances, filter(None, chapters), strict=True):
            each.speaker, each.attributes["chapter"] = found[1], found[2]
        return
    if not level and table:
        known = speaker_tables.read(table, []).attributes
        levels = [
            n for n in range(1, min(map(len, folders)) + 1) if any(own[n - 1] in known for own in folders)
        ]
        if len(levels) != 1:
            raise InputError(
                f"{table} describes {some(known, 3)}, and {'several levels' if levels else 'no level'} of "
                f"subfolders has those names. {_NO_SPEAKERS}"
            )
        level = levels[0]
        notes.append(f"The speakers are the subfolders that {table} names.")
    if not level:
        return
    places = defaultdict[str, set[str]](set)
    for each, own in zip(utterances, folders, strict=True):
        if len(own) < level:
            raise InputError(
                f"--speaker-folder {level}: {each.audio} is not that many folders deep. Move it."
            )
        each.speaker = own[level - 1]
        places[each.speaker].add(posixpath.join(*own[:level]))
    if recurring := [" = ".join(sorted(paths)) for paths in places.values() if len(paths) > 1]:
        notes.append(f"Subfolders of one name are one speaker: {some(recurring, 3)}.")


def _readers(folder: str) -> speaker_tables.Speakers | None:
    """LibriSpeech's SPEAKERS.TXT, which lies above its subsets."""
    for path in (files.join(above, "SPEAKERS.TXT") for above in (folder, files.parent(folder))):
        if files.exists(path):
            found = re.findall(
                r"^(\d+) *\| *([FM]) *\| *(\S+)", text.decode(files.read(path), path), re.MULTILINE
            )
            known = {name: {"gender": sex, "subset": subset} for name, sex, subset in found}
            return speaker_tables.Speakers(path, known) if known else None
    return None
