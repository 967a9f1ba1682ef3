"""A table of transcripts from elsewhere, laid out as a run's cells are."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid import files
from avgrid.analysis.attributes import Labels
from avgrid.analysis.scores import STATES
from avgrid.analysis.sources.base import AnswerSource
from avgrid.errors import InputError, Problems, suggestion
from avgrid.runs.record import StageRecord
from avgrid.study import attributes
from avgrid.study.analysis import Analysis
from avgrid.study.spec import NO_VIDEO
from avgrid.tables.columns import Column, combined, firsts, read_columns, turns
from avgrid.tables.labels import respellings
from avgrid.tables.read import column_name, require, stream_records
from avgrid.tasks.scoring import UNSCORED
from avgrid.tasks.transcribe.task import Transcribe

CONDITIONS = ("model", "noise", "video")
ROLES = (*CONDITIONS, "status", "repeat", "speaker", "model_version")  # found by name, unless mapped
_MOST_CONDITIONS = 30  # a `video` column with more values holds files, not conditions
_BATCH_CELLS = 65_536


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Spelled as `column_name` spells them."""

    unit: str
    item: str | None
    reference: str
    hypotheses: Sequence[str]
    roles: Mapping[str, str]


class TableAnswers(AnswerSource):
    notes: list[str]

    def __init__(self, path: str, columns: Columns, analysis: Analysis, seed: int) -> None:
        for role in set(columns.roles) - set(ROLES):
            raise InputError(
                f"--column: '{role}' is no role that a column can have. {suggestion(role, ROLES)}"
            )
        self._columns = columns
        self._compared = [[*map(column_name, names)] for names in analysis.comparisons()]
        named = [*(name for names in self._compared for name in names), *map(column_name, analysis.bins)]
        # A condition under `within` already has rows of its own.
        within = [n for n in analysis.within if n not in CONDITIONS or n in named]
        self._attributes = list(dict.fromkeys([*named, *map(column_name, within)]))
        self.analysis = analysis.model_copy(update={"within": within})
        self._path, self.paths, self.task = path, [path], Transcribe()
        self.fingerprint, file_name = files.sha256(path), os.path.basename(path.partition("?")[0])
        self.study = {"name": file_name, "seed": seed, "hashes": {path: self.fingerprint}}
        self._read([n for n in analysis.within if n not in within])
        owners = self._owners() if columns.item else None
        self._rows: dict[str, np.ndarray] = {}  # each row's place among the clips, and the faces, or -1
        self._repeats: np.ndarray
        self._tables = self._crossed(owners) if owners is not None else self._by_unit()
        problems = Problems()
        known = [name for table in self._tables.values() for name in table.column_names if "." in name]
        attributes.check(self.analysis, known, problems, path)
        problems.raise_any()
        self.labels = Labels(self._tables, self.analysis.bins, self._unit_noun())
        self._cells_of: dict[str, tuple[str, np.ndarray]] = {}  # each stage's column of transcripts, and rows
        self.stages = list(self._list_stages(default=os.path.splitext(file_name)[0]))

    def _unit_noun(self) -> str:
        hints = {"face": "faces", "speaker": "speakers", "client": "speakers", "subject": "subjects"}
        return next((noun for hint, noun in hints.items() if hint in self._columns.unit), "units")

    def _read(self, conditions: list[str]) -> None:
        columns, path = self._columns, self._path
        own = [columns.unit, *filter(None, [columns.item]), columns.reference, *columns.hypotheses]
        if len(set(own[-1 - len(columns.hypotheses) :])) <= len(columns.hypotheses):
            raise InputError("--reference and each --hypothesis must name different columns.")
        required = list(dict.fromkeys([*own, *self._attributes, *columns.roles.values()]))
        required += [name for name in conditions if name not in columns.roles]
        with stream_records(path, required) as (table, names, records):
            require(table, required)
            free = set(table.columns) - {*own, *self._attributes, *columns.roles.values()}
            roles = {role: role for role in ROLES if role in free} | dict(columns.roles)
            self._numbers, self._texts = read_columns(names, records, {*required, *roles.values()})
        labels = {columns.unit, *filter(None, [columns.item]), *self._attributes, *roles.values()}
        self._labels = {name: Column.of(self._texts[name]) for name in labels}
        self.notes, self._roles = table.notes, roles
        for role, name in list(roles.items()):
            values, given = self._labels[name].values, role in columns.roles or role in conditions
            if role == "status" and (unknown := sorted({v.lower() for v in values} - {"", *STATES})):
                text = (
                    f"{path}: '{unknown[0]}' in {name} is no status that avgrid knows ({', '.join(STATES)})"
                )
                if given or any(value.lower() in STATES for value in values):
                    raise InputError(f"{text}. Correct it, or rename the column.")
                table.notes.append(f"{text}, so that column is ignored and every row is scored.")
                del roles[role]
            elif (
                role in CONDITIONS[1:]
                and not given
                and len(values) > min(_MOST_CONDITIONS, len(self._numbers) / 2)
            ):
                table.notes.append(f"{path}: {name} has too many values to be a condition, and is ignored.")
                del roles[role]
            elif role in CONDITIONS and not given and len(values) > 1:
                table.notes.append(f"{path}: each value of the column {name} is reported apart.")
        merged = [name for name in self._attributes if name not in (columns.unit, columns.item)]
        spelled = {name: self._labels[name].array().tolist() for name in merged}
        for name, changes in respellings(table, self._numbers.tolist(), spelled).items():
            self._labels[name] = self._labels[name].respelled(changes)
        self._texts = {name: self._texts[name] for name in (columns.reference, *columns.hypotheses)}

    def _role(self, role: str) -> Column:
        if role in self._roles:
            return self._labels[self._roles[role]]
        return Column([""], np.zeros(len(self._numbers), dtype=np.int8))

    def _conditions(self) -> np.ndarray:
        return combined(*(self._role(role).codes for role in CONDITIONS))

    def _place(self, faulty: np.ndarray) -> str:
        return f"{self._path}, row {self._numbers[faulty.argmax()]}"

    def _fixed(self, name: str, by: str) -> Column | None:
        """An attribute's value for each value of `by`, if none has two."""
        attribute, owner = self._labels[name], self._labels[by]
        codes, owners = attribute.codes[~attribute.blank], owner.codes[~attribute.blank]
        found = np.full(len(owner.values), len(attribute.values))
        found[owners] = codes
        return Column([*attribute.values, ""], found) if np.array_equal(found[owners], codes) else None

    def _owners(self) -> dict[str, Column] | None:
        """The attributes of units, each with its values. None if the design is not crossed after all."""
        unit, item = self._columns.unit, self._columns.item or ""
        units, items = self._labels[unit], self._labels[item]
        if items.blank.any():
            raise InputError(f"{self._place(items.blank)}: {item} is blank. Fill it in, or leave out --item.")
        units_met = np.bincount(items.codes[firsts(combined(items.codes, units.codes))])
        if np.median(units_met) < max(2, min(3, len(units.values))):
            self.notes.append(
                f"{self._path}: few units share a value of {item}, so the design is not crossed."
            )
            return None
        owners = {name: found for name in self._attributes if (found := self._fixed(name, unit))}
        for names in self._compared:
            of_items = all(n not in owners and self._fixed(n, item) for n in names)
            if not (set(names) <= set(owners) or of_items):
                self.notes.append(
                    f"{self._path}: {attributes.JOIN.join(names)} is fixed for neither each {unit} nor each "
                    f"{item}, so it is taken as a label of each row, and p_within_clip is blank."
                )
                return None
        return owners

    def _crossed(self, owners: dict[str, Column]) -> dict[str, pa.Table]:
        unit, item = self._columns.unit, self._columns.item or ""
        units, items, conditions = self._labels[unit], self._labels[item], self._conditions()
        unlike_the_first = units.blank != units.blank[firsts(conditions)][conditions]
        if (faulty := unlike_the_first | (units.blank & ~self._role("video").equal(NO_VIDEO))).any():
            raise InputError(
                f"{self._place(faulty)}: {unit} may be blank only where video is '{NO_VIDEO}', and then in "
                "all such rows. Fill it in, or drop the rows."
            )
        labels = {"clip.speaker": self._role("speaker")} if "speaker" in self._roles else {}
        parts = [items]  # of a clip's id. A label that varies within an item makes several clips of it
        for name in (name for name in self._attributes if name not in owners):
            if fixed := self._fixed(name, item):
                labels[_full("clip", name)] = fixed.take(items.codes)
            else:
                labels[_full("clip", name)] = self._labels[name]
                parts.append(self._labels[name])
        clips = combined(*(part.codes for part in parts))
        first = firsts(clips)
        ids = pc.binary_join_element_wise(*(part.take(first).arrow() for part in parts), " / ")
        self._repeats = turns(combined(conditions, units.codes, clips))
        if again := np.count_nonzero(self._repeats):
            self.notes.append(
                f"{self._path}: {again:,} rows have the {unit} and {item} of an earlier row, and are "
                "averaged with it as repeats. If a column tells them apart, name it with --within."
            )
        named = np.array(units.values, dtype=object) != ""
        self._rows = {"face": np.where(named, np.cumsum(named) - 1, -1)[units.codes], "clip": clips}
        faces = {"face_id": pa.array(units.values)} | {
            _full("face", n): of.arrow() for n, of in owners.items()
        }
        return {
            "face": pa.table(faces).filter(named),
            "clip": pa.table(
                {"clip_id": ids} | {name: of.take(first).arrow() for name, of in labels.items()}
            ),
        }

    def _by_unit(self) -> dict[str, pa.Table]:
        """Rows of different models or conditions are one clip if they agree in all but the transcript."""
        columns = self._columns
        names = {_full("clip", name): name for name in self._attributes} | {"clip.speaker": columns.unit}
        names |= {"clip.item": columns.item} if columns.item else {}
        for full in (full for name in self._attributes if names[full := _full("clip", name)] != name):
            raise InputError(f"the name '{full[5:]}' is kept for --unit or --item. Rename that column.")
        self._repeats = self._role("repeat").codes
        occasions, clips = combined(self._conditions(), self._repeats), np.arange(len(self._numbers))
        if occasions.any():
            references = np.asarray(
                self._texts[columns.reference].dictionary_encode().combine_chunks().indices
            )
            alike = combined(references, *(self._labels[name].codes for name in names.values()))
            clips = combined(alike, turns(combined(occasions, alike)))
        self._rows, first = {"clip": clips}, firsts(clips)
        ids = pc.binary_join_element_wise("row", pa.array(self._numbers[first]).cast(pa.string()), " ")
        labels = {full: self._labels[name].take(first).arrow() for full, name in names.items()}
        return {"clip": pa.table({"clip_id": ids} | labels)}

    def _list_stages(self, default: str) -> Iterator[StageRecord]:
        """One for each model and column of transcripts."""
        models, hypotheses = self._role("model"), self._columns.hypotheses
        for code, model in enumerate(models.values):
            places = np.flatnonzero(models.codes == code)
            for column in hypotheses:
                name = " ".join(filter(None, [model, column if len(hypotheses) > 1 else ""])) or default
                if name in self._cells_of:
                    raise InputError(
                        f"{self._path}: some rows name no model. Fill in {self._roles['model']}."
                    )
                self._cells_of[name] = column, places
                yield StageRecord(
                    name=name,
                    identity={},
                    inputs=[],
                    prompt=None,
                    upstream=None,
                    cells=len(places),
                    manifest=[],
                )

    def batches(self, stage: StageRecord, stored: Sequence[str] = ()) -> Iterator[pa.Table]:
        column, places = self._cells_of[stage.name]
        for start in range(0, len(places), _BATCH_CELLS):
            yield self._cells(column, places[start : start + _BATCH_CELLS])

    def release(self) -> None:
        """The texts are most of the memory."""
        self._texts.clear()
        pa.default_memory_pool().release_unused()

    def _cells(self, column: str, places: np.ndarray) -> pa.Table:
        noise, video, status, version = (
            self._role(role).take(places).arrow() for role in ("noise", "video", "status", "model_version")
        )
        answers, status = _take(self._texts[column], places), pc.utf8_lower(status)
        usable = pc.is_in(status, pa.array(["", "ok"]))
        cells = {
            "noise": noise,
            "video": video,
            "face_id": pa.nulls(len(places), pa.string()),
            "repeat": pa.array(self._repeats[places], pa.int32()),
            "status": pc.if_else(usable, pc.if_else(pc.equal(answers, ""), "empty", "ok"), status),
            "answer": pc.if_else(pc.is_in(status, pa.array(UNSCORED)), None, answers),
            "reference": _take(self._texts[self._columns.reference], places),
            "model_version": pc.if_else(pc.equal(version, ""), None, version),
        }
        for kind, of_row in self._rows.items():
            rows = pa.array(of_row[places], pa.int32(), mask=of_row[places] < 0)
            cells |= {f"{kind}_row": rows, f"{kind}_id": self._tables[kind][f"{kind}_id"].take(rows)}
        return pa.table(cells)


def _take(texts: pa.ChunkedArray, places: np.ndarray) -> pa.ChunkedArray:
    """Places in order. Arrow's `take` would first join all the chunks, and so copy the whole column."""
    wanted = np.zeros(places[-1] + 1 - places[0], dtype=bool)
    wanted[places - places[0]] = True
    return texts.slice(places[0], len(wanted)).filter(wanted)


def _full(kind: str, name: str) -> str:
    return name if name.startswith(f"{kind}.") else f"{kind}.{name}"
