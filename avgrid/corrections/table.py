"""A run's table of clips or samples, as it is today."""

from typing import NamedTuple

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.runs import answers, table_copies
from avgrid.runs.folder import RunFolder
from avgrid.stimuli.items import Item
from avgrid.study import reviewed
from avgrid.study.inputs import read, rows
from avgrid.study.inputs.items import ItemReader, media_columns
from avgrid.study.limits import Limits
from avgrid.study.table_keys import KEYS, TableSettings
from avgrid.tables.read import Row


class Reference(NamedTuple):
    """A row's text, and its columns from `study/reviewed.py`."""

    text: str
    status: str = ""
    rounds: int = 0
    original: str = ""
    votes: str = ""


def _sound(content: str) -> str:
    return "s" + content[:16]  # the letter keeps it from being read as a number


class ReviewedTable:
    def __init__(self, folder: RunFolder) -> None:
        record = folder.record
        if record.study["task"]["type"] != "transcribe":
            raise InputError(
                f"{folder.path} is a run of a {record.study['task']['type']} task, which is not scored "
                "against references. Give a run that transcribes."
            )
        self.kind = kind = "sample" if record.samples else "clip"
        self.id_column, self.run = f"{kind}_id", folder.path
        given = (record.study | table_copies.in_their_place(folder.path, record))[KEYS[kind]]
        keys = given if isinstance(given, dict) else {"file": given}
        self.settings = TableSettings.model_validate(keys, context={"folder": ""})
        try:
            self.table = read.as_written(kind, self.settings)
        except InputError as error:
            remedy = "If the table has moved, run the study again from its new place: no model is called."
            raise InputError(*(f"{problem} {remedy}" for problem in error.problems)) from None
        # Both before the study's `columns` rename them.
        self.own_columns = list(self.table.columns)
        self.own_values = {row.number: dict(row.values) for row in self.table.rows}
        self.own_names = read.name_columns(self.table, kind, self.settings, ["text"])

        problems = Problems()
        self.rows = dict(rows.identified(self.table, self.id_column, problems))
        problems.raise_any()
        media = media_columns(self.table) if kind == "sample" else {"audio"}
        if not media & {"audio", "video"}:
            raise InputError(f"{self.table.path} names no recordings, so there is nothing to hear.")
        limits = Limits.model_validate(record.study.get("limits") or {})
        self._reader = ItemReader(self.table, kind, media, limits, Problems())
        stored = answers.input_tables(folder)[kind]
        # The hash of each of the run's clips. A pilot or a filter leaves out some rows of the table.
        self.contents: dict[str, str] = dict(
            zip(stored[self.id_column].to_pylist(), stored["sha256"].to_pylist(), strict=True)
        )

    @property
    def paths(self) -> list[str]:
        return [shard.table.path for shard in self.table.shards]

    def sound(self, clip_id: str) -> str:
        """Names a clip's recording in listeners' files."""
        return _sound(self.contents[clip_id])

    def has_outside_the_run(self, clip_id: str, sound: str) -> bool:
        """Whether the table has this clip, though a pilot or a filter has left it out by now."""
        if clip_id in self.contents or clip_id not in self.rows:
            return False
        try:
            return _sound(self._reader.one(self.rows[clip_id]).content) == sound
        except InputError:
            return False

    def reference(self, row: Row) -> Reference:
        values = self.own_values[row.number]
        status, rounds, original, votes = (values.get(name, "") for name in reviewed.COLUMNS)
        rounds = rounds.removesuffix(".0") or "0"  # as a data frame writes a column with blanks
        if status.lower() not in ("", *reviewed.STATUSES) or not rounds.isdecimal():
            raise InputError(
                f"{self.table.place(row)}: {reviewed.STATUS} takes one of {', '.join(reviewed.STATUSES)}, "
                f"and {reviewed.ROUNDS} a whole number. Correct them, or leave both blank."
            )
        return Reference(row.values["text"], status.lower(), int(rounds), original, votes)

    def item(self, clip_id: str) -> Item:
        """With the very recording that the run's models heard."""
        row, problems = self.rows[clip_id], Problems()
        with problems.at(self.table.place(row)):
            if (item := self._reader.one(row)).content == self.contents[clip_id]:
                return item
            raise InputError(
                f"the recording of '{clip_id}' has changed since {files.base_name(self.run)} was run. "
                "Restore it, or run the study again."
            )
        raise InputError(*problems)
