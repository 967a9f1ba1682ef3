"""A run folder: run.json, and the manifests, tables and answers that it points to."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from avgrid import files, signals
from avgrid.errors import InputError, describe
from avgrid.models import secrets
from avgrid.nets.tuning import TuningNote
from avgrid.runs import lease, manifest, parquet, table_copies
from avgrid.runs.manifest import BlockPlace
from avgrid.runs.record import (
    FORMAT_VERSION,
    JudgingRecord,
    Record,
    StageRecord,
    format_of_study,
    libraries_so_far,
)
from avgrid.runs.store import PART, Lookup, Store, Stored
from avgrid.study import measured, reviewed
from avgrid.study.analysis import DEFAULT_NORMALISER
from avgrid.study.cells import cells_of, segments
from avgrid.study.cells.base import Cell, Earlier
from avgrid.study.design import Design
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage, Trial
from avgrid.study.wordings import Text

_OWN_NAMES = {
    "run.json",
    "inputs",
    "manifest",
    "answers",
    "report",
    "claims",
    "staged",
    "scratch",
    "services",
    "ratings",
    "earlier",
    "functions",
    "reads",
}


@dataclass(frozen=True)
class Block:
    """A block of the manifest, with the answer to each of its cells so far."""

    place: BlockPlace
    table: pa.Table
    stored: pa.Table  # the store's columns, with a row for each cell: null where it has no answer

    @cached_property
    def answers(self) -> list[Stored | None]:
        return [Stored._make(row) if row[0] else None for row in parquet.to_rows(self.stored, Stored._fields)]

    def settled(self) -> pa.ChunkedArray:
        return pc.not_equal(self.stored["status"], "failed").fill_null(False)

    def is_open(self) -> bool:
        """Whether a run would ask for any of its cells."""
        return bool(pc.any(pc.and_not(self.table["key"].is_valid(), self.settled())).as_py())


class RunFolder:
    def __init__(self, path: str, record: Record) -> None:
        self.path, self.record = path, record
        self._writing = threading.Lock()
        self._noted: set[str] = set()  # the keys of the stages to which this run has added its libraries

    @classmethod
    def open(cls, path: str) -> "RunFolder":
        name = files.join(path, "run.json")
        if not files.exists(name):
            raise InputError(
                f"{path} is not a run folder: it has no run.json. Give the --out folder of a run."
            )
        try:
            content = json.loads(files.read(name))
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{name} has format {content['format_version']}, and this avgrid reads up to "
                    f"{FORMAT_VERSION}. Upgrade avgrid."
                )
            return cls(path, Record.model_validate(content))
        except (ValueError, KeyError, TypeError, ValidationError) as error:
            raise InputError(
                f"{name} is damaged ({describe(error)[:120]}). Delete it and run the study again; "
                "the answers are kept."
            ) from error

    @classmethod
    def earlier(cls, path: str) -> Record | None:
        """The record of the run that `path` holds, if any. A folder of other things is refused."""
        if files.exists(files.join(path, "run.json")):
            return cls.open(path).record
        if files.exists(path) and not files.is_folder(path):
            raise InputError(f"{path} is a file. Give a folder for the run.")
        names = set(files.listing(path)) - {"lost+found"}
        others = sorted(names - _OWN_NAMES) or [
            n for n in sorted(names) if not _is_empty(files.join(path, n))
        ]
        if others and not _has_been_run(path):
            raise InputError(
                f"{path} holds other files ({others[0]}) and no run. Give a new or empty folder."
            )
        return None

    @classmethod
    def create(cls, path: str, design: Design, earlier: Record | None = None) -> "RunFolder":
        """Lay out a design, in place of any earlier one. Answers are never removed."""
        folder = cls.lay_out(path, design, earlier)
        folder.save()
        return folder

    @classmethod
    def lay_out(
        cls, path: str, design: Design, earlier: Record | None, study_file: str | None = None
    ) -> "RunFolder":
        """As `create`, but any earlier design stays in force until `save`."""
        materials = design.materials
        faces = [
            {"face_id": name, "sha256": f.image.sha256, **f.attributes} for name, f in materials.faces.items()
        ]
        kind = "sample" if materials.has_samples else "clip"
        items: list[dict[str, object]] = [
            {f"{kind}_id": name, "sha256": item.content, "reference": item.text, **item.attributes}
            for name, item in materials.items.items()
        ]
        for name, values in measured.of_items(list(materials.items.values())).items():
            for item, value in zip(items, values.to_pylist(), strict=True):
                item[name] = value
        if any(item.review for item in materials.items.values()):
            for item, own in zip(items, materials.items.values(), strict=True):
                item[reviewed.STATUS] = own.review
        if materials.has_samples:
            for item, sample in zip(items, materials.items.values(), strict=True):
                item["has_video"] = "video" in sample.media
        tables = {
            name: manifest.write_part(path, "inputs", [pa.Table.from_pylist(rows)])
            for name, rows in (("face", faces), (kind, items))
            if rows
        }
        unused = {key for key in ("prompts", "about") if not getattr(design.study, key)}
        record = Record(
            format_version=format_of_study(design.study),
            study=secrets.in_study(design.study.model_dump(mode="json", exclude=unused)),
            study_file=study_file,
            versions={},
            hashes={source.path: source.sha256 for source in materials.condition_sources()},
            pins=design.pins,
            detections=design.detections,
            faces=tables.get("face"),
            clips=tables.get("clip"),
            samples=tables.get("sample"),
            table_copies=table_copies.write(path, design),
            stages=[],
            notes=design.notes,
            tuning=earlier.tuning if earlier else {},
            libraries=libraries_so_far(path, earlier),
        )
        normaliser = earlier.default_normaliser if earlier else DEFAULT_NORMALISER
        record.set_default_normaliser(normaliser, design.study.analysis)
        folder = cls(path, record)
        for stage in design.stages:
            record.stages.append(folder._lay_out(design, stage))
        record.format_version = max(record.format_version, *(stage.format_version for stage in record.stages))
        return folder

    def refresh(self, design: Design, stage: Stage) -> None:
        """Build the manifest of a stage that builds on others again, from the answers stored by now."""
        new = self._lay_out(design, stage)
        self.record.stages = [new if old.name == stage.name else old for old in self.record.stages]
        self.save()

    def note_libraries(self, stage: Stage) -> None:
        """Before a stage is asked anything, so that a kill leaves no answer without its provenance."""
        with self._writing:
            if not self.record.add_libraries(stage.key):
                return
            self._noted.add(stage.key)
        self._write_record()

    def keep_libraries(self, answered: Iterable[str]) -> None:
        """Take back the notes of the stages whose keys are not among `answered`."""
        assert self.record.libraries is not None
        if idle := self._noted - set(answered):
            for key in idle:
                self.record.libraries[key[:16]].pop()
            self._noted -= idle
            self._write_record()

    def keep_note(self, stage: str, note: str) -> None:
        """Add a worker's note to run.json, if it is about tuning. Any thread may call this."""
        with self._writing:
            if not isinstance(note, TuningNote) or note in self.record.tuning.get(stage, ()):
                return
            self.record.tuning.setdefault(stage, []).append(str(note))
        if not signals.reason():  # the folder may be another driver's by now
            with suppress(OSError):  # the workers wait for storage, and the log has the note
                self._write_record()

    def stage(self, name: str) -> StageRecord:
        return next(stage for stage in self.record.stages if stage.name == name)

    def blocks(self, stage: str) -> Iterator[Block]:
        look_up = Lookup(self.path, self.stage(stage).identity, self.stage(stage).borrows)
        try:
            for place, table in manifest.read(self.path, self.stage(stage).manifest):
                yield Block(place, table, look_up(table["partition"][0].as_py(), table["key"]))
        except (InputError, pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error

    def table(self, name: str) -> pa.Table:
        try:
            return parquet.open_file(files.join(self.path, name)).read()
        except (InputError, pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> InputError:
        return InputError(
            f"{self.path} cannot be read whole ({describe(error)}). Run the study again to restore it."
        )

    def _lay_out(self, design: Design, stage: Stage) -> StageRecord:
        judging = stage.judging and JudgingRecord(
            judge=stage.judging.judge,
            rubric=dict(stage.judging.rubric),
            compare=stage.judging.compare,
            trials=manifest.write_part(
                self.path, "manifest", [parquet.from_rows(stage.judging.trials, manifest.TRIALS)]
            ),
        )
        cells = cells_of(stage, design.materials)
        texts = None
        if stage.wordings:
            table = parquet.from_rows(list(cells.keys_of_texts().items()), manifest.TEXTS)
            texts = manifest.write_part(self.path, "manifest", [table])
        first = stage.patching.first if stage.patching else stage.upstream
        blocks: Iterable[list[Cell]] = cells.blocks(design.study.seed, self.built_on(stage))
        count = cells.count()
        if stage.patching:  # how many there are follows from the first model's answers
            blocks = list(blocks)
            count = sum(map(len, blocks))
        return StageRecord(
            name=stage.name,
            key=stage.key,
            identity=secrets.in_model(stage.identity),
            inputs=sorted(stage.inputs),
            task=stage.task,
            prompt=stage.prompt,
            upstream=first.name if first else None,
            cells=count,
            manifest=manifest.write(self.path, blocks),
            scripted=stage.scripted,
            judging=judging,
            wordings={str(wording.name): wording.shown for wording in stage.wordings},
            texts=texts,
            borrows=list(stage.borrows),
            patches=stage.patching is not None,
        )

    def built_on(self, stage: Stage) -> Earlier:
        """The stored answers that go into a stage's prompts."""
        if stage.upstream:
            return self.transcripts(stage.upstream.name)
        if stage.patching:
            return {
                (cell.item_id, segments.hearing(cell.noise, cell.repeat)): json.dumps(
                    segments.read_segments(found.segments, found.answer)
                )
                for block in self.blocks(stage.patching.first.name)
                for cell, found in zip(manifest.cells(block.table), block.answers, strict=True)
                if found and found.settled and cell.video == NO_VIDEO
            }
        return {
            (name, place): found.answer or ""
            for name in stage.needs
            for place, found in enumerate(found for block in self.blocks(name) for found in block.answers)
            if found and found.settled
        }

    def trials(self, stage: StageRecord) -> list[Trial]:
        assert stage.judging
        return [Trial(*row) for row in parquet.to_rows(self.table(stage.judging.trials), Trial._fields)]

    def keys_of_texts(self, stage: StageRecord) -> dict[Text, str]:
        rows = parquet.to_rows(self.table(stage.texts), manifest.TEXTS.names) if stage.texts else ()
        return {tuple(text): key for text, key in rows}

    def transcripts(self, stage: str) -> Earlier:
        transcripts: dict[tuple[str, str | int], str] = {}
        for block in self.blocks(stage):
            for cell, found in zip(manifest.cells(block.table), block.answers, strict=True):
                if cell.video != NO_VIDEO:  # the cells without a face come first
                    return transcripts
                if found and found.settled and not cell.repeat:
                    transcripts[cell.item_id, cell.noise] = found.answer or ""
        return transcripts

    def _write_record(self) -> None:
        with self._writing:
            self.record.update_versions()
            files.write(files.join(self.path, "run.json"), self.record.model_dump_json(indent=1).encode())

    def save(self) -> None:
        self._write_record()
        current = set(self.record.parts())
        for folder in ("inputs", "manifest"):
            for name in files.listing(files.join(self.path, folder)):
                path = files.join(self.path, folder, name)
                if f"{folder}/{name}" not in current and _is_part(path):
                    files.remove(path)


def _is_part(path: str) -> bool:
    """Whether `write_part` wrote it: its name is its own record."""
    name = files.base_name(path)
    return bool(PART.fullmatch(name)) and files.is_plain_file(path) and files.sha256(path)[:32] == name[:32]


def _is_empty(path: str) -> bool:
    return files.is_folder(path) and not files.listing(path)


def _has_been_run(path: str) -> bool:
    """Of a folder without run.json: that may have been deleted, or never reached."""

    def within(name: str) -> list[str]:
        folder = files.join(path, name)
        return [files.join(folder, each) for each in files.listing(folder)] if files.is_folder(folder) else []

    return (
        bool(within("answers") and Store(path).stage_folders())
        or any(map(_is_part, within("inputs")))
        or any(map(lease.is_claim, within("claims")))
    )
