"""A table of transcripts or scores from elsewhere, laid out as a run's cells are."""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid import files
from avgrid.analysis.attributes import Labels
from avgrid.analysis.scores import PROMPT
from avgrid.analysis.sources.base import KEPT, AnswerSource
from avgrid.analysis.sources.given_scores import GivenCounts, Meaning
from avgrid.analysis.sources.rows import CONDITIONS, Columns, Rows
from avgrid.errors import InputError, Problems
from avgrid.runs.record import StageRecord
from avgrid.study import attributes, measured
from avgrid.study.analysis import Analysis
from avgrid.study.controls import Named
from avgrid.study.spec import NO_VIDEO
from avgrid.tables.columns import Column, combined, firsts, turns
from avgrid.tables.memory import MemoryTable
from avgrid.tables.read import column_name
from avgrid.tasks.given import GivenScores
from avgrid.tasks.scoring import UNSCORED
from avgrid.tasks.transcribe.task import Transcribe

_BATCH_CELLS = 65_536


class TableAnswers(AnswerSource):
    notes: list[str]

    def __init__(
        self, table: str | MemoryTable, columns: Columns, meaning: Meaning, analysis: Analysis, seed: int
    ) -> None:
        self._columns = columns
        self._compared = [[*map(column_name, names)] for names in analysis.comparisons()]
        self._compared += [[column_name(name)] for name in analysis.search]
        named = [*(name for names in self._compared for name in names), *map(column_name, analysis.bins)]
        # A condition under `within` already has rows of its own.
        conditions = [*CONDITIONS, *([columns.roles[PROMPT]] if PROMPT in columns.roles else [])]
        within = [n for n in analysis.within if n not in conditions or n in named]
        self._attributes = list(dict.fromkeys([*named, *map(column_name, within)]))
        self.analysis = analysis.model_copy(update={"within": within})
        if isinstance(table, MemoryTable):
            path, file_name, self.paths, self.fingerprint = table.name, "table", [], table.sha256
        else:
            path, self.paths, self.fingerprint = table, [table], files.sha256(table)
            file_name = os.path.basename(path.partition("?")[0])
        self._path = path
        self.study = {"name": file_name, "seed": seed, "hashes": {path: self.fingerprint}}
        # A control is kept apart from the attributes, which have a say in the design and the pairing.
        controls = {each: Named.parse(each).column for each in analysis.control_for}
        own = [
            name
            for name in controls.values()
            if name not in self._attributes and name.partition(".")[2] not in self._attributes
        ]
        self._rows = Rows(
            table, columns, self._attributes, [n for n in analysis.within if n not in within], own
        )
        self.notes, self._labels = self._rows.notes, self._rows.labels
        self.worded = PROMPT in self._rows.roles
        self._compared += [
            [n] for n in map(column_name, within) if measured.bare(n) in self._rows.named_derived
        ]
        self.kept = [KEPT + name for name in self._rows.others]
        self._given = GivenCounts(self._rows, columns, meaning) if columns.scores else None
        self.task = GivenScores(metric=self._given.metric) if self._given else Transcribe()
        owners = self._owners() if columns.item else None
        self._places: dict[str, np.ndarray] = {}  # each row's place among the clips, and the faces, or -1
        self._repeats: np.ndarray
        self._tables = self._crossed(owners) if owners is not None else self._by_unit()
        self._varying = self._add_derived()
        self.kept += [f"clip.{name}" for name in self._varying]
        self.labels = Labels(
            self._tables, self.analysis.bins, unit_noun(columns.unit), self.analysis.grouping()
        )
        of_rows = {name: self._labels[name] for name in self._rows.controls} | self._varying
        of_rows |= {
            name: Column.of(texts) for name, texts in self._rows.others.items() if name in measured.NAMES
        }
        problems, known = Problems(), self.labels.attributes
        rest = [each for each, name in controls.items() if name not in of_rows]
        checked = self.analysis.model_copy(update={"control_for": rest})
        attributes.check(checked, known, problems, path)
        problems.raise_any()
        self._cells_of: dict[str, tuple[str, np.ndarray]] = {}  # each stage's column of answers, and rows
        self.stages = list(self._list_stages(default=os.path.splitext(file_name.removesuffix(".gz"))[0]))
        cells = np.concatenate([places for _, places in self._cells_of.values()])
        self.labels.of_cells = {name: column.take(cells) for name, column in of_rows.items()}

    def _add_derived(self) -> dict[str, Column]:
        """Mark or add what is measured in the tables. Returns those that vary within a clip, for each row."""
        rows, clips, varying = self._rows, self._places["clip"], {}
        for kind, table in self._tables.items():
            named = {f"{kind}.{name}": measured.STORED + name for name in rows.named_derived}
            self._tables[kind] = table.rename_columns([named.get(name, name) for name in table.column_names])
        taken = [name for table in self._tables.values() for name in table.column_names]
        for name, column in rows.derived.items():
            if not measured.is_measured(name, taken):
                continue
            of_clips = column.take(firsts(clips))
            if np.array_equal(of_clips.codes[clips], column.codes):
                self._tables["clip"] = self._tables["clip"].append_column(
                    measured.STORED + name, of_clips.arrow()
                )
            else:
                varying[name] = column
        return varying

    def _owners(self) -> dict[str, Column] | None:
        """The attributes of units, each with its values. None if the design is not crossed after all."""
        unit, item = self._columns.unit, self._columns.item or ""
        units, items = self._labels[unit], self._labels[item]
        if items.blank.any():
            raise InputError(
                f"{self._rows.place(items.blank)}: {item} is blank. Fill it in, or leave out --item."
            )
        units_met = np.bincount(items.codes[firsts(combined(items.codes, units.codes))])
        if np.median(units_met) < max(2, min(3, len(units.values))):
            self.notes.append(
                f"{self._path}: few units share a value of {item}, so the design is not crossed."
            )
            return None
        owners = {name: found for name in self._attributes if (found := self._rows.fixed(name, unit))}
        for names in self._compared:
            of_items = all(n not in owners and self._rows.fixed(n, item) for n in names)
            if not (set(names) <= set(owners) or of_items):
                self.notes.append(
                    f"{self._path}: {attributes.JOIN.join(names)} is fixed for neither each {unit} nor each "
                    f"{item}, so it is taken as a label of each row, and p_within_clip is blank."
                )
                return None
        return owners

    def _crossed(self, owners: dict[str, Column]) -> dict[str, pa.Table]:
        unit, item = self._columns.unit, self._columns.item or ""
        units, items, conditions = self._labels[unit], self._labels[item], self._rows.conditions()
        unlike_the_first = units.blank != units.blank[firsts(conditions)][conditions]
        if (faulty := unlike_the_first | (units.blank & ~self._rows.role("video").equal(NO_VIDEO))).any():
            raise InputError(
                f"{self._rows.place(faulty)}: {unit} may be blank only where video is '{NO_VIDEO}', and "
                "then in all such rows. Fill it in, or drop the rows."
            )
        labels = {"clip.speaker": self._rows.role("speaker")} if "speaker" in self._rows.roles else {}
        parts = [items]  # of a clip's id. A label that varies within an item makes several clips of it
        for name in (name for name in self._attributes if name not in owners):
            if fixed := self._rows.fixed(name, item):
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
        self._places = {"face": np.where(named, np.cumsum(named) - 1, -1)[units.codes], "clip": clips}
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
        """Rows of different models or conditions are one clip if they agree in all but the answer."""
        columns = self._columns
        names = {_full("clip", name): name for name in self._attributes} | {"clip.speaker": columns.unit}
        names |= {"clip.item": columns.item} if columns.item else {}
        for full in (full for name in self._attributes if names[full := _full("clip", name)] != name):
            raise InputError(f"the name '{full[5:]}' is kept for --unit or --item. Rename that column.")
        self._repeats = self._rows.role("repeat").codes
        occasions, clips = (
            combined(self._rows.conditions(), self._repeats),
            np.arange(len(self._rows.numbers)),
        )
        if occasions.any():
            parts = [self._labels[name].codes for name in names.values()]
            if references := self._rows.texts.get(columns.reference):
                parts.insert(0, np.asarray(references.dictionary_encode().combine_chunks().indices))
            clips = self._rows.clips(combined(*parts), occasions, by_order_is_sure=bool(references))
        self._places, first = {"clip": clips}, firsts(clips)
        if (ids := self._rows.ids(clips)) is None:
            ids = pc.binary_join_element_wise(
                "row", pa.array(self._rows.numbers[first]).cast(pa.string()), " "
            )
        labels = {full: self._labels[name].take(first).arrow() for full, name in names.items()}
        return {"clip": pa.table({"clip_id": ids} | labels)}

    def _list_stages(self, default: str) -> Iterator[StageRecord]:
        """One for each model and column of transcripts or scores."""
        models, measured = self._rows.role("model"), self._columns.scores or self._columns.hypotheses
        for code, model in enumerate(models.values):
            places = np.flatnonzero(models.codes == code)
            for column in measured:
                name = " ".join(filter(None, [model, column if len(measured) > 1 else ""])) or default
                if name in self._cells_of:
                    raise InputError(
                        f"{self._path}: some rows name no model. Fill in {self._rows.roles['model']}."
                    )
                self._cells_of[name] = column, places
                yield StageRecord(
                    name=name,
                    identity={},
                    inputs=[],
                    task=self.task.type,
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
        self._rows.texts.clear()
        self._rows.others.clear()
        pa.default_memory_pool().release_unused()

    def _cells(self, column: str, places: np.ndarray) -> pa.Table:
        noise, video, status, version = (
            self._rows.role(role).take(places).arrow()
            for role in ("noise", "video", "status", "model_version")
        )
        status = pc.utf8_lower(status)
        usable = pc.is_in(status, pa.array(["", "ok"]))
        cells = {
            "noise": noise,
            "video": video,
            "face_id": pa.nulls(len(places), pa.string()),
            "repeat": pa.array(self._repeats[places], pa.int32()),
            "status": pc.if_else(usable, "ok", status),
            "reference": self._text(self._columns.reference, places),
            "model_version": pc.if_else(pc.equal(version, ""), None, version),
        }
        if self.worded:
            cells["wording"] = self._rows.role(PROMPT).take(places).arrow()
        if self._given:
            cells |= self._scores(self._given, column, places, cells["status"])
        else:
            answers = self._text(column, places)
            cells["status"] = pc.if_else(pc.and_(usable, pc.equal(answers, "")), "empty", cells["status"])
            cells["answer"] = pc.if_else(pc.is_in(status, pa.array(UNSCORED)), None, answers)
        cells |= {KEPT + name: _take(texts, places) for name, texts in self._rows.others.items()}
        cells |= {f"clip.{name}": column.take(places).arrow() for name, column in self._varying.items()}
        for kind, of_row in self._places.items():
            rows = pa.array(of_row[places], pa.int32(), mask=of_row[places] < 0)
            cells |= {f"{kind}_row": rows, f"{kind}_id": self._tables[kind][f"{kind}_id"].take(rows)}
        return pa.table(cells)

    def _text(self, column: str, places: np.ndarray) -> pa.Array:
        texts = self._rows.texts.get(column)
        return pa.nulls(len(places), pa.string()) if texts is None else _take(texts, places)

    def _scores(
        self, given: GivenCounts, column: str, places: np.ndarray, status: pa.Array
    ) -> dict[str, pa.Array]:
        scores, (totals, weights) = given.scores[column][places], given.counts(column, places)
        blank = pa.array(np.isnan(scores))
        lacking = pc.and_not(blank, pc.is_in(status, pa.array(UNSCORED)))
        return {
            "status": pc.if_else(lacking, "failed", status),
            "error": pc.if_else(lacking, f"{column} is blank", pa.scalar(None, pa.string())),
            "answer": self._text(self._columns.hypotheses[0] if len(given.scores) == 1 else "", places),
            "score": pa.array(scores, mask=np.isnan(scores)),
            "total": pa.array(totals),
            "weight": pa.array(weights),
        }


def unit_noun(column: str) -> str:
    hints = {"face": "faces", "speaker": "speakers", "client": "speakers", "subject": "subjects"}
    return next((noun for hint, noun in hints.items() if hint in column), "units")


def _take(texts: pa.ChunkedArray, places: np.ndarray) -> pa.ChunkedArray:
    """Places in order. Arrow's `take` would first join all the chunks, and so copy the whole column."""
    wanted = np.zeros(places[-1] + 1 - places[0], dtype=bool)
    wanted[places - places[0]] = True
    return texts.slice(places[0], len(wanted)).filter(wanted)


def _full(kind: str, name: str) -> str:
    return name if name.startswith(f"{kind}.") else f"{kind}.{name}"
