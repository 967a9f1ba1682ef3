"""A run folder: run.json, and the manifests, tables and answers that it points to."""

import json
import platform
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ValidationError

from avgrid import files
from avgrid.engine import halt, manifest, parquet
from avgrid.engine.manifest import BlockPlace
from avgrid.engine.store import Lookup, Stored
from avgrid.engine.tally import TuningNote
from avgrid.errors import InputError, describe
from avgrid.study import grid
from avgrid.study.design import Design
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage, Trial

FORMAT_VERSION = 1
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
}
_LIBRARIES = (
    "avgrid",
    "av",
    "numpy",
    "opencv-python-headless",
    "pillow",
    "ray",
    "soxr",
    "torch",
    "transformers",
)


class JudgingRecord(BaseModel):
    judge: str
    rubric: dict[str, str]
    compare: list[str]
    trials: str  # a table with a row for each row of the manifest


class StageRecord(BaseModel):
    name: str
    identity: dict[str, Any]
    inputs: list[str]
    task: str = "transcribe"
    prompt: str | None
    upstream: str | None
    cells: int
    manifest: list[str]
    scripted: bool = False
    judging: JudgingRecord | None = None


class Record(BaseModel):
    """The content of run.json. Paths within the folder are relative, so that it can be moved."""

    format_version: int
    study: dict[str, Any]
    versions: dict[str, str]
    hashes: dict[str, str]
    pins: dict[str, str]
    detections: dict[str, Any]
    faces: str | None
    clips: str | None
    samples: str | None = None
    stages: list[StageRecord]
    notes: list[str]
    tuning: dict[str, list[str]] = {}  # by stage: what its workers have turned on or off, in any run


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
        if others := sorted(set(files.listing(path)) - _OWN_NAMES - {"lost+found"}):
            raise InputError(
                f"{path} holds other files ({others[0]}) and no run. Give a new or empty folder."
            )
        return None

    @classmethod
    def create(cls, path: str, design: Design, earlier: Record | None = None) -> "RunFolder":
        """Lay out a design, in place of any earlier one. Answers are never removed."""
        materials = design.materials
        faces = [
            {"face_id": name, "sha256": f.image.sha256, **f.attributes} for name, f in materials.faces.items()
        ]
        clips = [
            {"clip_id": name, "sha256": clip.audio.sha256, "reference": clip.text, **clip.attributes}
            for name, clip in materials.clips.items()
        ]
        samples = [
            {"sample_id": name, "sha256": sample.content, "reference": sample.text, **sample.attributes}
            for name, sample in materials.samples.items()
        ]
        tables = {
            kind: manifest.write_part(path, "inputs", [pa.Table.from_pylist(rows)]) if rows else None
            for kind, rows in (("faces", faces), ("clips", clips), ("samples", samples))
        }
        sources = [level.audio for level in materials.noises.values() if level]
        sources += [lipsync.checkpoint for lipsync in materials.lipsync.values()]
        record = Record(
            format_version=FORMAT_VERSION,
            study=design.study.model_dump(mode="json"),
            versions=_versions(),
            hashes={source.path: source.sha256 for source in sources},
            pins=design.pins,
            detections=design.detections,
            faces=tables["faces"],
            clips=tables["clips"],
            samples=tables["samples"],
            stages=[],
            notes=design.notes,
            tuning=earlier.tuning if earlier else {},
        )
        folder = cls(path, record)
        for stage in design.stages:
            record.stages.append(folder._lay_out(design, stage))
        folder._save()
        return folder

    def refresh(self, design: Design, stage: Stage) -> None:
        """Build a cascade's or a judge's manifest again, from the answers that are stored by now."""
        new = self._lay_out(design, stage)
        self.record.stages = [new if old.name == stage.name else old for old in self.record.stages]
        self._save()

    def keep_note(self, stage: str, note: str) -> None:
        """Add a worker's note to run.json, if it is about tuning. Any thread may call this."""
        with self._writing:
            if not isinstance(note, TuningNote) or note in self.record.tuning.get(stage, ()):
                return
            self.record.tuning.setdefault(stage, []).append(str(note))
        if not halt.reason():  # the folder may be another driver's by now
            with suppress(OSError):  # the workers wait for storage, and the log has the note
                self._write_record()

    def stage(self, name: str) -> StageRecord:
        return next(stage for stage in self.record.stages if stage.name == name)

    def blocks(self, stage: str) -> Iterator[Block]:
        look_up = Lookup(self.path)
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
        return StageRecord(
            name=stage.name,
            identity=stage.identity,
            inputs=sorted(stage.inputs),
            task=stage.task,
            prompt=stage.prompt,
            upstream=stage.upstream.name if stage.upstream else None,
            cells=grid.count_cells(stage, design.materials),
            manifest=manifest.write(
                self.path, grid.blocks(stage, design.materials, design.study.seed, self.built_on(stage))
            ),
            scripted=stage.scripted,
            judging=judging,
        )

    def built_on(self, stage: Stage) -> grid.Earlier:
        """The stored answers that go into a stage's prompts."""
        if stage.upstream:
            return self.transcripts(stage.upstream.name)
        return {
            (name, place): found.answer or ""
            for name in stage.needs
            for place, found in enumerate(found for block in self.blocks(name) for found in block.answers)
            if found and found.settled
        }

    def trials(self, stage: StageRecord) -> list[Trial]:
        assert stage.judging
        return [Trial(*row) for row in parquet.to_rows(self.table(stage.judging.trials), Trial._fields)]

    def transcripts(self, stage: str) -> grid.Earlier:
        transcripts: dict[tuple[str, str | int], str] = {}
        for block in self.blocks(stage):
            for cell, found in zip(manifest.cells(block.table), block.answers, strict=True):
                if cell.video != NO_VIDEO:  # the cells without a face come first
                    return transcripts
                if found and found.settled and not cell.repeat:
                    transcripts[cell.clip_id or cell.sample_id or "", cell.noise] = found.answer or ""
        return transcripts

    def _write_record(self) -> None:
        with self._writing:
            files.write(files.join(self.path, "run.json"), self.record.model_dump_json(indent=1).encode())

    def _save(self) -> None:
        record = self.record
        self._write_record()
        current = {
            record.faces,
            record.clips,
            record.samples,
            *(name for stage in record.stages for name in stage.manifest),
            *(stage.judging.trials for stage in record.stages if stage.judging),
        }
        for folder in ("inputs", "manifest"):
            for name in files.listing(files.join(self.path, folder)):
                # Only names that write_part could have made, in case a user keeps files here.
                if len(name) == 40 and name.endswith(".parquet") and f"{folder}/{name}" not in current:
                    files.remove(files.join(self.path, folder, name))


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
