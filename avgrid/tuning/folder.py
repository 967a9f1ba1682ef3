"""A tuning's folder: its record, which lets it resume, and the tables that it writes."""

import csv
import io
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from avgrid import files, owned
from avgrid.errors import InputError
from avgrid.runs import lease
from avgrid.stimuli.items import Item
from avgrid.study import reviewed
from avgrid.tables.embedded import Embedded
from avgrid.tables.write import write_table
from avgrid.tuning.checkpoints import Checkpoints
from avgrid.tuning.job import Validation
from avgrid.tuning.options import flag

RECORD, MODEL, STUDY, HISTORY = "tuning.json", "model", "study.yaml", "history.csv"
_TIMES = ("start_s", "end_s")


class Record(BaseModel):
    """The content of tuning.json."""

    avgrid_tuning: Literal[1]
    options: dict[str, Any]
    inputs: dict[str, str]  # a hash of each other thing that shapes the weights, by the words for it
    pins: dict[str, str]
    history: list[Validation] | None = None  # once the model is written
    versions: dict[str, str] = {}

    def check_same(self, now: "Record", out: str) -> None:
        """`accumulate` may change: it is the remedy if memory runs out."""
        changed = [
            f"{flag(name)} {json.dumps(self.options.get(name))}, not {json.dumps(value)}"
            for name, value in now.options.items()
            if self.options.get(name) != value and name != "accumulate"
        ]
        changed = changed or [name for name, value in now.inputs.items() if self.inputs.get(name) != value]
        if changed:
            raise InputError(
                f"{out} holds a tuning with other settings: {'; '.join(changed)}. "
                "Give the same ones to go on with it, or another --out."
            )

    def save(self, out: str) -> None:
        files.write(files.join(out, RECORD), self.model_dump_json(indent=1).encode())


def earlier(out: str) -> Record | None:
    """None if nothing was trained there yet. Raises if the folder holds anything but a tuning."""
    remedy = "Give a new or empty folder as --out."
    if files.exists(out) and not files.is_folder(out):
        raise InputError(f"{out} is a file. {remedy}")
    names = files.listing(out)
    if RECORD in names:
        try:
            record = Record.model_validate_json(files.read(files.join(out, RECORD)))
        except ValueError:
            raise InputError(f"{files.join(out, RECORD)} is no record of `avgrid tune`. {remedy}") from None
        return record if record.history or Checkpoints(out).latest().step else None
    claims = lease.folder(out)
    if files.is_folder(claims) and all(lease.is_claim(files.join(claims, n)) for n in files.listing(claims)):
        names = [name for name in names if name != files.base_name(claims)]
    if names:
        raise InputError(f"{out} holds something else than a tuning (first: {names[0]}). {remedy}")
    return None


def with_files(clips: Mapping[str, Item], out: str) -> dict[str, Item]:
    """Sound that lies within a table is written out, for the workers and for the parts' tables."""
    found = {}
    for name, clip in clips.items():
        if isinstance(clip.audio, Embedded):
            path = files.join(out, "media", clip.audio.sha256[:32])
            owned.write_once(path, clip.audio.read())
            clip = replace(clip, media={"audio": files.Source(path, clip.audio.sha256)})
        found[name] = clip
    return found


def write_clips(path: str, clips: Mapping[str, Item]) -> None:
    """With their parts as `start_s` and `end_s`, however the user's table gave them."""
    has_parts = any(clip.start_s or clip.end_s for clip in clips.values())
    is_reviewed, entries = any(clip.review for clip in clips.values()), []
    for name, clip in clips.items():
        own = {column.removeprefix("clip."): value for column, value in clip.attributes.items()}
        entry = {"clip_id": name, "audio": clip.audio.path, "text": clip.text}
        entry |= {column: value for column, value in own.items() if column not in (*_TIMES, "offset")}
        if has_parts:
            entry |= {column: str(getattr(clip, column) or "") for column in _TIMES}
        if is_reviewed:
            entry[reviewed.STATUS] = clip.review
        entries.append(entry)
    write_table(path, list(entries[0]), entries)


def history_table(history: list[Validation], chosen: int) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["step", "group", "errors", "words", "wer", "chosen"])
    for each in history:
        for group, (errors, words) in each.counts.items():
            label = f" {group}" if group[:1] in "=+-@" else group  # or a spreadsheet would run it
            wer = f"{each.rates[group]:.2f}" if words else ""
            writer.writerow([each.step, label, errors, words, wer, str(each.step == chosen).lower()])
    return text.getvalue().encode()
