"""Reading the files that listeners save from the page."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from avgrid.corrections.table import ReviewedTable
from avgrid.errors import InputError, Problems
from avgrid.ratings.offline import answer_time, person_key
from avgrid.tables.read import Row, Table, open_table
from avgrid.tasks.transcribe.normalisers import multilingual

COLUMNS = ("reviewer", "clip_id", "verdict", "text", "shown_text", "sound", "round")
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


def read(paths: Sequence[str], clips: ReviewedTable) -> tuple[dict[str, list[Verdict]], list[str]]:
    """The verdicts by the table's id of each clip, and the clips that it no longer has.

    A listener counts once in a round, with their latest answer.
    """
    by_sound, problems, gone = defaultdict[str, list[str]](list), Problems(), list[str]()
    for clip_id in clips.contents:
        by_sound[clips.sound(clip_id)].append(clip_id)
    answers = defaultdict[tuple[str, str, int, str], list[Verdict]](list)
    for path in paths:
        with problems.at():
            table, strays = open_table(path, COLUMNS), []
            for row in table.rows:
                with problems.at():
                    verdict = _verdict(table, row)
                    if name := _clip_id(clips, row, verdict, by_sound[row.values["sound"].lower()]):
                        key = name, person_key(verdict.reviewer), verdict.round, verdict.shown
                        answers[key].append(verdict)
                    else:
                        strays.append(row)
            if sum(not by_sound[row.values["sound"].lower()] for row in strays) == len(table.rows):
                raise InputError(
                    f"{path} is about other recordings than this run's. Give the run that made its page."
                )
            gone += (row.values["clip_id"] for row in strays)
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
    return found, gone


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
    text, shown = plain(values["text"]), plain(values["shown_text"])
    has_words = text == shown or bool(multilingual(text))  # some type "?" for what they cannot tell
    return Verdict(
        reviewer=values["reviewer"],
        text=text if verdict != "unclear" and has_words else None,
        shown=shown,
        round=int(number),
        saw_models=values.get("saw_models", "").lower() == "yes",
        time=answer_time(values.get("answered_at", ""), place),
        place=place,
    )


def _clip_id(clips: ReviewedTable, row: Row, verdict: Verdict, same_sound: Sequence[str]) -> str | None:
    """The recording decides, since other runs use the same ids and a spreadsheet turns 007 into 7."""
    named = row.values["clip_id"]
    if named in same_sound or clips.has_outside_the_run(named, row.values["sound"].lower()):
        return named
    known = {name: clips.reference(clips.rows[name]) for name in same_sound if name in clips.rows}
    fitting = [name for name in known if name.lstrip("0") == named] or [
        name for name, own in known.items() if verdict.shown in (plain(own.text), plain(own.original))
    ]
    if len(fitting) > 1:
        raise InputError(
            f"{verdict.place}: several clips of this run have the recording that was heard as '{named}'. "
            f"Give one of these as its clip_id: {', '.join(fitting)}."
        )
    return next(iter(fitting), None)
