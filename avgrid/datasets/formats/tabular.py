"""A table of recordings under its maker's own column names: a manifest, a data set's shard or metadata."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from avgrid import files
from avgrid.datasets.dataset import some, stem
from avgrid.datasets.formats import clips, manifests
from avgrid.datasets.formats.utterance import Utterance, flattened, raise_first
from avgrid.errors import InputError, Problems, suggestion
from avgrid.stimuli.media.header import Header
from avgrid.tables import spans
from avgrid.tables.people import people_columns
from avgrid.tables.read import Row, Table, column_name, read_table
from avgrid.tables.records import as_text
from avgrid.tables.time_columns import in_seconds

NO_SPEAKERS = "If a column does, give --column speaker=NAME."
# What each of a clips table's columns may be called, the likeliest first.
_NAMES = {
    "clip_id": ("clip_id", "utterance_id", "utt_id", "segment_id", "audio_id", "id", "key"),
    "audio": (
        *("audio", "audio_filepath", "file_name", "audio_file_name", "audio_path", "audio_file", "wav"),
        *("wav_path", "wav_filename", "path", "file", "filename", "file_path", "filepath"),
    ),
    "text": (
        *("text", "sentence", "transcription", "transcript", "normalized_text", "raw_transcription"),
        *("raw_text", "reference", "words", "wrd"),
    ),
    "start_s": ("start_s",),
    "end_s": ("end_s",),
}


@dataclass(slots=True)
class Record:
    path: str
    number: int
    values: dict[str, Any]  # flat, under names as `column_name` spells them
    holds_sound: bool = False  # in which case `number` counts the table's rows from 1

    @property
    def place(self) -> str:
        return f"{self.path}, row {self.number}"


def flat(values: Mapping[str, Any], place: str) -> dict[str, Any]:
    pairs = list(flattened(values))
    if len(found := dict(pairs)) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise InputError(f"{place}: the column '{name}' appears twice, ignoring case. Rename one.")
    return found


def from_json(path: str, columns: Mapping[str, str]) -> Iterator[Record]:
    found = manifests.records(path, {*columns.values(), *_NAMES["audio"], *_NAMES["text"]})
    return (Record(path, number, flat(values, f"{path}, row {number}")) for number, values in found)


def from_file(path: str, columns: Mapping[str, str], notes: list[str]) -> Iterable[Record]:
    if manifests.SUFFIX.search(files.base_name(path)):
        return from_json(path, columns)
    table = read_table(path, [*columns.values(), *_NAMES["audio"], *_NAMES["text"]])
    if held := [name for name in (columns.get("audio"), *_NAMES["audio"]) if name in table.embedded]:
        raise InputError(f"{path} holds its recordings, in {held[0]}. Use `avgrid import huggingface`.")
    notes += table.notes
    return [Record(path, row.number, flat(row.values, table.place(row))) for row in table.rows]


def named(columns: Mapping[str, str] | None) -> dict[str, str]:
    """The user's `--column`s, checked."""
    found = {column_name(role): column_name(name).replace(".", "_") for role, name in (columns or {}).items()}
    for role in found:
        if role not in clips.COLUMNS:
            raise InputError(f"--column: a clips table has no '{role}'. {suggestion(role, clips.COLUMNS)}")
    return found


def utterances(
    source: str,
    records: Sequence[Record],
    columns: Mapping[str, str],
    notes: list[str],
    *,
    is_nemo: bool = False,
) -> list[Utterance]:
    """One for each record, with its file as written."""
    if not records:
        raise InputError(f"{source} has no rows. Give a data set that has some.")
    filled, lists = dict[str, bool](), dict[str, None]()
    for name, value in (pair for record in records for pair in record.values.items()):
        filled[name] = filled.get(name, False) or value not in (None, "")
        if isinstance(value, list | bytes):
            lists[name] = None
    unread = [f"Left out the columns that hold lists or bytes: {some(lists, 12)}."] if lists else []
    try:
        roles = _roles(source, {name: filled[name] for name in filled if name not in lists}, columns, notes)
    except InputError as error:
        raise InputError(" ".join([str(error), *unread])) from None
    notes += unread
    others = [name for name in filled if name not in lists and name not in roles.values()]
    found = []
    for record in records:
        own = {role: as_text(record.values.get(name)) for role, name in roles.items()}
        each = Utterance(
            id=own.get("clip_id", ""),
            place=record.place,
            audio=own["audio"],
            text=own["text"],
            speaker=own.get("speaker", ""),
            attributes={name: as_text(record.values.get(name)) for name in others},
            row=record.number - 1 if record.holds_sound else None,
        )
        found.append(each)
    _add_spans(found, records, roles, others, is_nemo or spans.NEMO_COLUMN in filled)
    _add_channels(found, others)
    if "clip_id" not in columns and len({each.id for each in found} - {""}) < len(found):
        for each in found if "clip_id" in roles else ():  # such as the number of a sentence that many read
            each.attributes[roles["clip_id"]] = each.id
        name_after_files(found)
    for each, record in zip(found, records, strict=True):
        each.audio = record.path if record.holds_sound else each.audio
    return found


def name_after_files(found: Sequence[Utterance]) -> None:
    """By the shortest rule that tells all apart."""
    paths = [stem(each.audio.replace("\\", "/")) for each in found]
    starts = [f"_{round((each.span.start_s or 0) * 1000):07d}" if any(each.span) else "" for each in found]
    numbers = [f"{number:06d}" for number in range(1, len(found) + 1)]
    ways = (
        ["/".join(path.split("/")[-depth:]) + start for path, start in zip(paths, starts, strict=True)]
        for depth in range(1, 6)
    )
    names = next((names for names in ways if all(paths) and len({*names}) == len(found)), numbers)
    for each, name in zip(found, names, strict=True):
        each.id = name


def _roles(
    source: str, filled: Mapping[str, bool], columns: Mapping[str, str], notes: list[str]
) -> dict[str, str]:
    """The column that serves as each of a clips table's own."""
    for role, name in columns.items():
        if name not in filled:
            raise InputError(f"--column {role}: {source} has no column '{name}'. {suggestion(name, filled)}")
    if "audio" in columns and list(columns.values()).count(columns["audio"]) > 1:
        raise InputError(f"--column: '{columns['audio']}' has the recordings. Name another for other roles.")
    roles = dict(columns)
    for role, known in (_NAMES | {"speaker": tuple(people_columns(filled))}).items():
        found = [name for name in known if name in filled and name not in columns.values()]
        found = [name for name in found if filled[name]] or found
        if role not in roles and found:
            roles[role] = found[0]
            if len(found) > 1 and role in ("text", "speaker"):
                notes.append(
                    f"The {role} is the column {found[0]}. For another, give --column {role}={found[1]}."
                )
    if missing := [role for role in ("audio", "text") if role not in roles]:
        flags = " ".join(f"--column {role}=NAME" for role in missing)
        raise InputError(
            f"{source} has no column of {' or '.join(missing)}, but {some(filled, 30)}. Give {flags}."
        )
    return roles


def _add_spans(
    found: Sequence[Utterance],
    records: Sequence[Record],
    roles: Mapping[str, str],
    others: list[str],
    is_nemo: bool,
) -> None:
    """By the rules of a study's own tables."""
    names = {role: roles[role] for role in ("start_s", "end_s") if role in roles}
    unread, problems = [name for name in others if name not in clips.COLUMNS], Problems()
    table = _Rows(records[0].path, ["audio", *names, *unread], [], records=records)
    for number, (each, record) in enumerate(zip(found, records, strict=True)):
        values = {name: each.attributes[name] for name in unread}
        values |= {role: in_seconds(as_text(record.values.get(name)), name) for role, name in names.items()}
        file = each.place if record.holds_sound else f"{files.parent(record.path)}/{each.audio}"
        table.rows.append(Row(number, values | {"audio": file}))
    given = spans.Spans(table, "audio", short_names=False, is_nemo=is_nemo)
    for each, row in zip(found, table.rows, strict=True):
        with problems.at(each.place):
            each.span = given.of(row)
        if given.depends_on_file(row, each.span):
            each.settle.append(partial(_fit, given, row))
        for name in given.other_columns - {"duration"}:
            each.attributes.pop(name, None)
    given.check_unread(faults := Problems())
    problems += [f"{fault} To name them here, give --column start_s=NAME and end_s=NAME." for fault in faults]
    raise_first(problems)


@dataclass(frozen=True)
class _Rows(Table):
    """Numbered by their places among the records, which may be of several files."""

    records: Sequence[Record] = ()

    def place(self, row: Row) -> str:
        return self.records[row.number].place


def _fit(given: spans.Spans, row: Row, each: Utterance, header: Header) -> str | None:
    if not header.length_s:
        return None
    each.span, remark = given.fitted(row, each.span, header.length_s, header.rate_hz)
    return remark


def _add_channels(found: Sequence[Utterance], others: list[str]) -> None:
    """A `channel` may be a side of a call, or a broadcaster. It counts only in a file that has several."""
    if not (column := next((name for name in spans.CHANNELS if name in others), None)):
        return
    labels = {each.attributes[column].lower() for each in found} - {""}
    if not (labels <= spans.SIDES.keys() or all(re.fullmatch(r"\d\d?", label) for label in labels)):
        return

    def choose(each: Utterance, header: Header) -> None:
        if (
            header.channels == 1
            or each.channels is not None
            or not (label := each.attributes[column].lower())
        ):
            return
        if label in spans.SIDES:
            each.channels = (spans.SIDES[label],)
        elif "0" in labels or str(header.channels) in labels:
            each.channels = (int(label) - ("0" not in labels),)
        else:
            raise InputError(
                f"{column} is {label}, and nothing shows whether it counts from 0 or from 1. "
                "Write A for the first channel and B for the second."
            )

    for each in found:
        each.settle.append(choose)
