"""Who speaks, and what a table of speakers says of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from avgrid.datasets.dataset import some
from avgrid.datasets.formats.utterance import Utterance
from avgrid.errors import InputError
from avgrid.tables.people import people_columns
from avgrid.tables.read import read_table

_USUAL = ("speaker", "speaker_id", "spk_id", "client_id", "participant_id", "id")  # to find the header by


class Speakers(NamedTuple):
    path: str
    attributes: Mapping[str, Mapping[str, str]]  # by the speaker


def read(path: str, notes: list[str]) -> Speakers:
    table = read_table(path, _USUAL)
    if not (
        key := next((name for name in (*people_columns(table.columns), "id") if name in table.columns), None)
    ):
        raise InputError(f"{path} has no column 'speaker', but {', '.join(table.columns)}. Rename one.")
    found: dict[str, dict[str, str]] = {}
    for row in table.rows:
        if not (name := row.values.pop(key)):
            raise InputError(f"{table.place(row)}: {key} is blank. Correct the row, or remove it.")
        if found.setdefault(name, row.values) != row.values:
            raise InputError(f"{table.place(row)}: an earlier row describes '{name}' otherwise. Keep one.")
    notes += table.notes
    return Speakers(path, found)


def join(utterances: Sequence[Utterance], speakers: Speakers, notes: list[str]) -> None:
    """A column fills the blanks of its namesake, unless the two disagree."""
    path, known = speakers
    names = list(dict.fromkeys(each.speaker for each in utterances if each.speaker))
    unknown = [name for name in names if name not in known]
    if len(unknown) == len(names):
        ours = f"are {some(names, 3)}" if names else "are not known"
        raise InputError(
            f"{path} describes {some(known, 3) or 'nobody'}, but the speakers {ours}. "
            "Give both the same names, with any leading zeros."
        )
    if unknown:
        notes.append(
            f"{path} lacks {len(unknown):,} of {len(names):,} speakers, whose labels from it are blank: "
            f"{some(unknown)}."
        )
    described = [(each.attributes, known[each.speaker]) for each in utterances if each.speaker in known]
    for column in described[0][1]:
        name = column
        if any(
            own.get(column) and theirs[column] and own[column] != theirs[column] for own, theirs in described
        ):
            name = f"speaker_{column}"
            notes.append(f"{path} disagrees with the clips' own {column}, so its column is named {name}.")
        for own, theirs in described:
            own[name] = theirs[column] or own.get(name, "")
