"""The lines of the main tables, and their notes. What cannot be estimated is None."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self, TypedDict

Line = dict[str, Any]  # of any table: its row's stage, model and conditions, and then its own columns
Outcome = Literal["gap", "gap_on_these_clips", "ruled_out", "undecided"]
NoteKind = Literal[
    "not_estimable",
    "not_tested",
    "no_interval",
    "few_units",
    "tied_units",
    "uneven_units",
    "runaways",
    "fragile",
    "exploratory",
    "different_clips",
    "few_clips",
    "ceiling",
    "within_units",
    "design",  # who was left out, and how groups were matched
    "missing",
]
_LEADS: dict[NoteKind, str] = {
    "not_estimable": "not estimable: ",
    "not_tested": "not tested: ",
    "no_interval": "no interval: ",
    "few_units": "rough interval: ",
    "tied_units": "rough interval: ",
    "runaways": "rough interval: ",
    "uneven_units": "wide interval: ",
    "fragile": "fragile: ",
    "exploratory": "exploratory: ",
}


class Note(NamedTuple):
    kind: NoteKind
    text: str
    so: str = ""  # what follows from it

    def __str__(self) -> str:
        return _LEADS.get(self.kind, "") + self.text + (f", so {self.so}" if self.so else "")


class Notes(str):
    """The text of a `note` column, which keeps the notes that it was made of."""

    parts: list[Note]

    @classmethod
    def joining(cls, parts: Iterable[Note]) -> Self:
        parts = list(parts)
        notes = cls("; ".join(map(str, parts)))
        notes.parts = parts
        return notes


def notes_of(line: Line, *kinds: NoteKind) -> list[Note]:
    return [note for note in line["note"].parts if note.kind in kinds]


class Estimate(TypedDict):
    """The columns that a group's line and a whole row's have in common."""

    units: int
    effective_units: float
    value: float | None
    low: float | None
    high: float | None
    at_least: float | None
    at_most: float | None
    corrected_low: float | None
    corrected_high: float | None


class Pair(TypedDict):
    """The columns of pairs.csv and gaps.csv, in their order."""

    compare: str
    metric: str
    highest: str
    lowest: str
    gap: float | None
    low: float | None
    high: float | None
    p_value: float | None
    p_adjusted: float | None
    p_within_clip: float | None
    note: Notes
    gap_capped: float | None
    gap_without_unit: float | None
    influential_unit: str | None
    paper_low: float | None
    paper_high: float | None
    outcome: Outcome
    effective_units: float
    p_new_clips: float | None
    new_clips_low: float | None
    new_clips_high: float | None
    missing_low: float | None
    missing_high: float | None
    gap_at_least: float | None
    gap_at_most: float | None
    limited_by: str | None
