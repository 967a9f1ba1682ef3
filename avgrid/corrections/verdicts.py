"""Reading the files that listeners save from the page."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from avgrid.corrections.table import ReviewedTable
from avgrid.errors import InputError, Problems
from avgrid.ratings.offline import answer_time, person_key
from avgrid.tables.read import Row, Table, open_table

SUFFIXES = (".csv", ".tsv", ".xlsx")
_NEEDED = ("reviewer", "clip_id", "verdict", "text", "shown_text", "sound", "round")
_VERDICTS = ("right", "corrected", "unclear")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    reviewer: str
    text: str | None  # what is said in the clip. None if the listener could not tell
    shown: str  # the reference on the page
    round: int  # counts from 1 for each clip
    saw_models: bool
    time: float
    place: str


def plain(text: str) -> str:
    """Without what a browser or a spreadsheet may change unseen."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read(paths: Sequence[str], clips: ReviewedTable) -> dict[str, list[Verdict]]:
    """By the run's id of each clip. A listener counts once in a round, with their latest answer."""
    by_sound, problems = defaultdict[str, list[str]](list), Problems()
    for clip_id in clips.contents:
        by_sound[clips.sound(clip_id)].append(clip_id)
    answers = defaultdict[tuple[str, str, int, str], list[Verdict]](list)
    for path in paths:
        with problems.at():
            table = open_table(path, _NEEDED)
            if not any(row.values["sound"].lower() in by_sound for row in table.rows):
                raise InputError(
                    f"{path} is about other recordings than this run's. Give the run that made its page."
                )
            for row in table.rows:
                with problems.at():
                    verdict = _verdict(table, row)
                    clip_id = _clip_id(table, row, by_sound.get(row.values["sound"].lower(), []))
                    answers[clip_id, person_key(verdict.reviewer), verdict.round, verdict.shown].append(
                        verdict
                    )
    found = defaultdict[str, list[Verdict]](list)
    for (clip_id, *_), own in answers.items():
        latest = max(own, key=lambda verdict: verdict.time)
        if other := next(
            (each for each in own if each.time == latest.time and each.text != latest.text), None
        ):
            problems.append(
                f"{other.place}: {other.reviewer} gives another answer for this clip in {latest.place}, and "
                "neither is the later. Remove one."
            )
        found[clip_id].append(latest)
    problems.raise_any()
    return found


def _verdict(table: Table, row: Row) -> Verdict:
    values, place = row.values, table.place(row)
    if not values["reviewer"]:
        raise InputError(f"{place}: reviewer is blank. Give the listener's id.")
    if (verdict := values["verdict"].lower()) not in _VERDICTS:
        raise InputError(f"{place}: the verdict '{verdict}' is unknown. Choose from: {', '.join(_VERDICTS)}.")
    if verdict != "unclear" and not values["text"]:
        raise InputError(f"{place}: text is blank. Give the words that are spoken, or the verdict unclear.")
    number = values["round"].removesuffix(".0")
    if not number.isdecimal() or not int(number):
        raise InputError(f"{place}: round must be a whole number from 1. Give it as the page saved it.")
    return Verdict(
        reviewer=values["reviewer"],
        text=None if verdict == "unclear" else plain(values["text"]),
        shown=plain(values["shown_text"]),
        round=int(number),
        saw_models=values.get("saw_models", "").lower() == "yes",
        time=answer_time(values.get("answered_at", ""), place),
        place=place,
    )


def _clip_id(table: Table, row: Row, same_sound: Sequence[str]) -> str:
    """The recording decides, since other runs use the same ids and a spreadsheet turns 007 into 7."""
    named = row.values["clip_id"]
    if named in same_sound:
        return named
    if len(same_sound) == 1:
        return same_sound[0]
    fault = "several clips of this run have" if same_sound else "no clip of this run has"
    raise InputError(
        f"{table.place(row)}: {fault} the recording that was heard as '{named}'. "
        "Give the run that made the page, or remove the row."
    )
