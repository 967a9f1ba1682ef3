"""People's ratings: reading the files that the page or jsPsych saves, and keeping them in the run folder."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.ratings import design
from avgrid.ratings.design import FOLDER, SHOWN, RatingStudy
from avgrid.ratings.offline import answer_time, person_key
from avgrid.tables.read import column_name, read_table
from avgrid.tasks.respond.verdicts import place_of
from avgrid.text import decode

# Ours, then Prolific's, jsPsych's usual ones, and Cognition's.
_RATER = ("rater", "prolific_pid", "participant_id", "participant", "subject_id", "subject", "run_id")
_OWN_FILE = re.compile(r"rater-[0-9a-f]{32}\.json")


class Imported(NamedTuple):
    new: int
    corrected: int  # choices that the run had, and that a later answer has replaced
    notes: list[str]


class Rater(BaseModel):
    rater: str
    choices: dict[str, tuple[int, int]] = {}  # the best and the worst position in each trial
    times: dict[str, float] = {}  # at which they were chosen, where the file said so

    def add(self, trial: str, ends: tuple[int, int], time: float) -> bool:
        """A trial counts once, with its latest answer. False if that cannot be told, and the first stays."""
        known = self.times.get(trial, 0)
        if trial not in self.choices or time > known:
            self.choices[trial] = ends
            if time:
                self.times[trial] = time
        return time != known or self.choices[trial] == ends

    def failed_checks(self, name: str, study: RatingStudy) -> list[str]:
        """A check that was never reached counts as failed, unless its list was left for another."""
        places = study.trials(name)
        chosen = {places[trial]: ends for trial, ends in self.choices.items()}
        answered = Counter(number for number, _ in chosen)
        furthest = max(answered.values(), default=0)
        failed: list[str] = []
        for number in sorted(answered):
            for place, trial in enumerate(study.lists[number]):
                ends, passed = chosen.get((number, place)), trial.kind == "normal"
                if ends and trial.repeats is not None and (before := chosen.get((number, trial.repeats))):
                    first = [study.lists[number][trial.repeats].texts[end] for end in before]
                    passed = any(trial.texts[end] == text for end, text in zip(ends, first, strict=True))
                elif ends and trial.worst is not None:
                    passed = ends[1] == trial.worst and trial.best in (None, ends[0])
                if not passed and (ends or answered[number] == furthest):
                    failed.append(trial.kind)
        return failed


def raters_of(run: str, name: str) -> list[Rater]:
    """Ids that differ only in case or spacing are one rater, under the spelling that sorts first."""
    folder, stored = files.join(run, FOLDER, name), []
    for file in (file for file in files.listing(folder) if _OWN_FILE.fullmatch(file)):
        try:
            stored.append(Rater.model_validate_json(files.read(path := files.join(folder, file))))
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it, and import the ratings again.") from None
    raters: dict[str, Rater] = {}
    for each in sorted(stored, key=lambda rater: rater.rater):
        rater = raters.setdefault(person_key(each.rater), Rater(rater=each.rater))
        for trial, ends in each.choices.items():
            rater.add(trial, ends, each.times.get(trial, 0))
    return list(raters.values())


def import_files(run: str, paths: Sequence[str]) -> Imported:
    """Keep all of the files' choices or none."""
    study_of = {trial: name for name, study in design.studies(run) for trial in study.trials(name)}
    if not study_of:
        raise InputError(f"{run} has no rating study. Make one with `avgrid export-ratings`.")
    before = {(name, person_key(r.rater)): r for name in set(study_of.values()) for r in raters_of(run, name)}
    raters = {key: rater.model_copy(deep=True) for key, rater in before.items()}
    problems, notes = Problems(), set[str]()
    for path in paths:
        with problems.at():
            for place, rater_id, trial, ends, time in _choices(path):
                if trial not in study_of:
                    raise InputError(
                        f"{place}: '{trial}' is no trial of this run. Give the run that made the page."
                    )
                rater = raters.setdefault((study_of[trial], person_key(rater_id)), Rater(rater=rater_id))
                if rater.rater != rater_id:
                    notes.add(f"'{rater_id}' is taken to be the rater '{rater.rater}'.")
                if not rater.add(trial, ends, time):
                    notes.add(
                        f"{rater.rater} answered some trials twice. The choices imported first are kept."
                    )
    problems.raise_any()
    new = corrected = 0
    for key, rater in raters.items():
        if rater == before.get(key):
            continue
        known = before[key].choices if key in before else {}
        new += len(rater.choices) - len(known)
        corrected += sum(rater.choices[trial] != ends for trial, ends in known.items())
        path = files.join(run, FOLDER, key[0], f"rater-{files.digest(rater.rater)}.json")
        files.write(path, rater.model_dump_json().encode())
    return Imported(new, corrected, sorted(notes))


def _choices(path: str) -> Iterator[tuple[str, str, str, tuple[int, int], float]]:
    rows = list(_rows(path))
    # jsPsych writes a row for each screen, and may give the rater's id on only one of them.
    column = next((name for name in _RATER if any(row.get(name) for _, row in rows)), "")
    ids = {row[column] for _, row in rows if row.get(column)}
    if not (rated := [(place, row) for place, row in rows if row.get("trial")]):
        raise InputError(f"{path} holds no ratings. It needs the columns rater, trial, best and worst.")
    for place, row in rated:
        if not (rater := row.get(column) or (next(iter(ids)) if len(ids) == 1 else "")):
            raise InputError(f"{place}: the rater is not named. Give a column `rater`.")
        best, worst = (place_of(row.get(end), SHOWN) for end in ("best", "worst"))
        if best is None or worst is None or best == worst:
            raise InputError(
                f"{place}: best and worst must be two letters from A to D. Correct or remove the row."
            )
        time = answer_time(row.get("answered_at", ""), place)
        yield place, unicodedata.normalize("NFC", rater), row["trial"].lower(), (best, worst), time


def _rows(path: str) -> Iterator[tuple[str, dict[str, str]]]:
    if files.suffix(path) != ".json":
        table = read_table(path, ("rater", "trial", "best", "worst", "trial_type", "response"))
        yield from ((table.place(row), _flat(row.values)) for row in table.rows)
        return
    try:
        entries = json.loads(decode(files.read(path), path))
        rows = [(f"{path}, entry {number}", _flat(entry)) for number, entry in enumerate(entries, 1)]
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path} is not a JSON list of trials. Save jsPsych's data with json() or csv()."
        ) from None
    yield from rows


def _flat(row: Mapping[str, Any]) -> dict[str, str]:
    """A survey plugin's answers are one JSON object, under `response`, or `responses` before jsPsych 6.3."""
    answers = row.get("response") or row.get("responses")
    with suppress(ValueError, TypeError, RecursionError):
        answers = json.loads(answers or "")
    entries = [*(answers.items() if isinstance(answers, dict) else ()), *row.items()]
    return {
        column_name(name): str(value).strip() for name, value in entries if value not in (None, "", "null")
    }
