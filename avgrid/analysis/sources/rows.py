"""The rows of a table from elsewhere: which column plays which part."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from avgrid.analysis.scores import PROMPT, ROW, STATES
from avgrid.analysis.sources import derived
from avgrid.errors import InputError, suggestion
from avgrid.study.controls import SENTENCE
from avgrid.study.measured import bare
from avgrid.tables.columns import Column, combined, firsts, read_columns, turns
from avgrid.tables.labels import respellings
from avgrid.tables.memory import MemoryTable
from avgrid.tables.read import require, stream_records

CONDITIONS = ("model", "noise", "video")
_BY_NAME = (*CONDITIONS, "status", "repeat", "speaker", "model_version")  # found by name, unless mapped
_ROLES = (*_BY_NAME, "id", PROMPT)  # a column that is merely named `prompt` usually holds what was read out
_MOST_CONDITIONS = 30  # a `video` column with more values holds files, not conditions
_ID = re.compile(r"((clip|sample|utt|utterance|segment|recording|audio|file|example|doc)_?)?id|utt")
_LIKE_AN_ID = re.compile(r".*(id|path|file|filename|name)|audio|clip|key|wav|utterance|sentence|text|item")


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Spelled as `column_name` spells them."""

    unit: str
    item: str | None
    reference: str
    hypotheses: Sequence[str]
    roles: Mapping[str, str]
    scores: Sequence[str] = ()  # with these, the reference and the hypothesis are optional
    weight: str | None = None


class Rows:
    """`attributes` are the columns that the analysis names, and `conditions` the roles under `within`.

    `controls` are read as labels, and keep any other part that they play.
    """

    def __init__(
        self,
        source: str | MemoryTable,
        columns: Columns,
        attributes: Sequence[str],
        conditions: list[str],
        controls: Sequence[str] = (),
    ) -> None:
        for role in set(columns.roles) - set(_ROLES):
            raise InputError(
                f"--column: '{role}' is no role that a column can have. {suggestion(role, _ROLES)}"
            )
        transcripts = [columns.reference, *columns.hypotheses]
        measured = [*columns.scores, *filter(None, [columns.weight])] if columns.scores else transcripts
        if len(set(measured)) < len(measured):
            options = "--weight and each --score" if columns.scores else "--reference and each --hypothesis"
            raise InputError(f"{options} must name different columns.")
        people = [columns.unit, *filter(None, [columns.item])]
        required = list(dict.fromkeys([*people, *measured, *attributes, *columns.roles.values()]))
        taken = set(required)
        required += [name for name in conditions if name not in columns.roles]
        with stream_records(source, required) as (table, names, records):
            lacking = [n for n in attributes if n not in table.columns and bare(n) in derived.NAMES]
            require(table, [name for name in required if name not in lacking])
            self.numbers, texts = read_columns(names, records, table.columns)
        self.derived = derived.of_rows(texts, columns.reference)
        require(table, [name for name in lacking if bare(name) not in self.derived])
        texts |= {name: pa.chunked_array([self.derived[bare(name)].arrow()]) for name in lacking}
        self.named_derived = {bare(name) for name in lacking}
        self.name, self.notes = table.path, table.notes
        by_name = [*_BY_NAME, PROMPT] if texts.keys() >= set(ROW) else _BY_NAME  # a report's cells.parquet
        self.roles = {r: r for r in by_name if r in texts and r not in taken} | dict(columns.roles)
        self.labels = {name: Column.of(texts[name]) for name in {*people, *attributes, *self.roles.values()}}
        for role in list(self.roles):
            self._check_role(role, given=role in columns.roles or role in conditions)
        spelled = {name: self.labels[name].array().tolist() for name in attributes if name not in people}
        said = {
            name: columns.reference for name in SENTENCE if name not in texts and columns.reference in texts
        }
        self.controls = [name for name in controls if name in texts or name in said]
        require(
            table, [name for name in controls if name not in self.controls and bare(name) not in self.derived]
        )
        for name in (name for name in self.controls if name not in self.labels):
            self.labels[name] = Column.of(texts[said.get(name, name)])
            spelled |= {} if name in (*transcripts, *said) else {name: self.labels[name].array().tolist()}
        for name, changes in respellings(table, self.numbers.tolist(), spelled).items():
            self.labels[name] = self.labels[name].respelled(changes)
        self.texts = {name: texts[name] for name in (*transcripts, *measured) if name in texts}
        used = {*transcripts, *attributes, *(r for r, name in self.roles.items() if name == r != "speaker")}
        # All that cells.parquet would otherwise lack under its own name.
        self.others: dict[str, pa.ChunkedArray] = {n: t for n, t in texts.items() if n not in used - {"id"}}

    def _check_role(self, role: str, given: bool) -> None:
        """A column that merely has a role's name loses the role, if its values do not fit."""
        name = self.roles[role]
        values = self.labels[name].values
        if role == "status" and (unknown := sorted({v.lower() for v in values} - {"", *STATES})):
            text = (
                f"{self.name}: '{unknown[0]}' in {name} is no status that avgrid knows ({', '.join(STATES)})"
            )
            if given or any(value.lower() in STATES for value in values):
                raise InputError(f"{text}. Correct it, or rename the column.")
            self.notes.append(f"{text}, so that column is ignored and every row is scored.")
            del self.roles[role]
        elif role == "id" and (blank := self.labels[name].blank).any():
            raise InputError(f"{self.place(blank)}: {name} is blank. Give every row an id.")
        elif given or role not in CONDITIONS:
            return
        elif role != "model" and len(values) > min(_MOST_CONDITIONS, len(self.numbers) / 2):
            self.notes.append(f"{self.name}: {name} has too many values to be a condition, and is ignored.")
            del self.roles[role]
        elif len(values) > 1:
            self.notes.append(f"{self.name}: each value of the column {name} is reported apart.")

    def role(self, role: str) -> Column:
        if role in self.roles:
            return self.labels[self.roles[role]]
        return Column([""], np.zeros(len(self.numbers), dtype=np.int8))

    def conditions(self) -> np.ndarray:
        return combined(*(self.role(role).codes for role in (*CONDITIONS, PROMPT)))

    def place(self, faulty: np.ndarray) -> str:
        return f"{self.name}, row {self.numbers[faulty.argmax()]}"

    def fixed(self, name: str, by: str) -> Column | None:
        """An attribute's value for each value of `by`, if none has two."""
        attribute, owner = self.labels[name], self.labels[by]
        codes, owners = attribute.codes[~attribute.blank], owner.codes[~attribute.blank]
        found = np.full(len(owner.values), len(attribute.values))
        found[owners] = codes
        return Column([*attribute.values, ""], found) if np.array_equal(found[owners], codes) else None

    def clips(self, alike: np.ndarray, occasions: np.ndarray, by_order_is_sure: bool) -> np.ndarray:
        """Each row's clip. The rows of one clip are `alike`, and on different `occasions`.

        Among alike rows an id tells which belong together, or else their order does.
        """
        if "id" in self.roles:
            same = combined(alike, self.role("id").codes)
            return combined(same, turns(combined(occasions, same)))
        each = combined(occasions, alike)
        turn = turns(each)
        best = combined(alike, turn)
        doubtful, most = turn.any(), best.max() + 1
        for name in filter(_LIKE_AN_ID.fullmatch, self.others) if doubtful else ():
            same = combined(alike, Column.of(self.others[name]).codes)
            # A column that only numbers the rows would part every clip from its counterparts.
            recurs = same.max() + 1 <= most * (1 if by_order_is_sure else 1.5)
            if recurs and not turns(combined(occasions, same)).any():
                return same
        sizes = np.bincount(each)[each]
        if not by_order_is_sure and (uneven := sizes != sizes[firsts(alike)][alike]).any():
            raise InputError(
                f"{self.place(uneven)}: this unit has more rows under one model or condition than under "
                "another, and nothing says which belong together. Name the clips' ids with --column id=COL."
            )
        return best

    def ids(self, clips: np.ndarray) -> pa.Array | None:
        """Of each clip, if a column of ids tells all apart."""
        first = firsts(clips)
        for name in [self.roles["id"]] if "id" in self.roles else filter(_ID.fullmatch, self.others):
            ids = self.labels.get(name) or Column.of(self.others[name])
            if np.array_equal(ids.codes, clips) and not ids.blank.any():
                return ids.take(first).arrow()
        return None
