"""The content of run.json: what was run, and with which libraries."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from avgrid.models import secrets
from avgrid.runs.store import Store
from avgrid.study.analysis import Analysis, Rescore
from avgrid.study.spec import Study
from avgrid.study.stages import in_writing
from avgrid.tasks.respond.metrics import CONTROL_SIMILARITY

FORMAT_VERSION = 2  # the newest. A folder gets the oldest that holds all of it
_SINCE_FORMAT_2 = ("wordings", "texts", "borrows", "patches")
_PILOT = re.compile(r"This is (a pilot of (\d+) of the (\d+) \w+( and .*)?)\.")
_UNKNOWN = "unknown"
_LIBRARIES = (
    "avgrid",
    "av",
    "google-genai",
    "numpy",
    "openai",
    "opencv-python-headless",
    "peft",
    "pillow",
    "ray",
    "soundfile",
    "soxr",
    "torch",
    "transformers",
    "vllm",
)


class JudgingRecord(BaseModel):
    judge: str
    rubric: dict[str, str]
    compare: list[str]
    trials: str  # a table with a row for each row of the manifest


class StageRecord(BaseModel):
    name: str
    key: str | None = None  # the part that its cells' keys have in common
    identity: dict[str, Any]
    inputs: list[str]
    task: str = "transcribe"
    prompt: str | None
    upstream: str | None
    cells: int
    manifest: list[str]
    scripted: bool = False
    judging: JudgingRecord | None = None
    wordings: dict[str, str] = {}  # what is sent in place of `prompt`, before its blanks are filled in
    texts: str | None = None  # a table of all that they come to
    borrows: list[str] = []  # the other folders under answers/ in which its answers are looked for
    patches: bool = False  # a hybrid: its cells are segments of `upstream`'s transcripts

    @property
    def format_version(self) -> int:
        return 2 if any(getattr(self, name) for name in _SINCE_FORMAT_2) else 1

    @model_serializer(mode="wrap")
    def _in_its_format(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {name: value for name, value in dump(self).items() if value or name not in _SINCE_FORMAT_2}


def format_of_study(study: Study) -> int:
    """Format 1 has no place for these. Its readers would take the draws of `each` for one, and pool them."""
    analysis = study.analysis
    rescores = any(isinstance(remedy, Rescore) for remedy in analysis.remedies.values())
    in_turn = bool(study.balance and study.balance.each)
    return 2 if in_turn or rescores or analysis.wants(CONTROL_SIMILARITY.name) else 1


def text_control_of(name: str, stages: Sequence[StageRecord]) -> StageRecord | None:
    """Models that would have equal text controls share one, under the first one's name."""
    stage = next(stage for stage in stages if stage.name == name)
    if stage.scripted:
        return None

    def asked(some: StageRecord) -> list[str]:
        return [*some.wordings.values()] or [some.prompt or ""]

    written = [in_writing(prompt, reads_transcript=bool(stage.upstream)) for prompt in asked(stage)]
    controls = [other for other in stages if other.scripted and other.identity == stage.identity]
    own = [other for other in controls if other.name == f"{name}.text"]
    return next(iter(own or [other for other in controls if asked(other) == written]), None)


class Record(BaseModel):
    """The content of run.json. Paths within the folder are relative, so that it can be moved."""

    format_version: int
    study: dict[str, Any]
    study_file: str | None = None  # its name, without the folder
    versions: dict[str, str]  # of the libraries that gave the stages' answers
    hashes: dict[str, str]
    pins: dict[str, str]
    detections: dict[str, Any]
    faces: str | None
    clips: str | None
    samples: str | None = None
    table_copies: dict[str, str] = {}  # of the tables that were given in memory, by the study's key
    stages: list[StageRecord]
    notes: list[str]
    tuning: dict[str, list[str]] = {}  # by stage: what its workers have turned on or off, in any run
    # By folder under answers/: the versions in each run that added to it. None if the folder predates this.
    libraries: dict[str, list[dict[str, str]]] | None = None
    former_keys: dict[str, str] = {}  # by a stage's key of today, the one under which its answers are stored
    default_normaliser: str = "paper"  # for a study that names none: that of the release which began it

    def set_default_normaliser(self, name: str, analysis: Analysis) -> None:
        self.default_normaliser = name
        if "normaliser" not in analysis.model_fields_set:
            self.study["analysis"]["normaliser"] = name

    def without_secrets(self) -> "Record":
        """A record that predates `libraries` may hold some."""
        stages = [s.model_copy(update={"identity": secrets.in_model(s.identity)}) for s in self.stages]
        return self.model_copy(update={"study": secrets.in_study(self.study), "stages": stages})

    @property
    def pilot(self) -> str | None:
        """Such as "a pilot of 4 of the 12 faces". Format 1 records it in a note alone."""
        found = next(filter(None, map(_PILOT.fullmatch, self.notes)), None)
        return found[1] if found and found[2] != found[3] else None

    def parts(self) -> list[str]:
        """The files under inputs/ and manifest/ that count."""
        names = [self.faces, self.clips, self.samples, *self.table_copies.values()]
        names += (name for stage in self.stages for name in stage.manifest)
        names += (stage.judging.trials for stage in self.stages if stage.judging)
        names += (stage.texts for stage in self.stages)
        return list(dict.fromkeys(filter(None, names)))

    def add_libraries(self, stage_key: str) -> bool:
        """Record that this process's libraries answer for a stage. Returns whether that is new."""
        assert self.libraries is not None
        used = self.libraries.setdefault(stage_key[:16], [])
        if (versions := _versions()) in used:
            return False
        used.append(versions)
        return True

    def update_versions(self) -> None:
        """Sum `libraries` up in `versions`, for the present stages."""
        libraries = self.libraries or {}
        folders = (name for stage in self.stages for name in (*stage.borrows, (stage.key or "")[:16]))
        used = [each for name in folders for each in libraries.get(name, ())]
        names = dict.fromkeys(name for each in used for name in each)
        self.versions = {n: ", ".join(dict.fromkeys(each[n] for each in used if n in each)) for n in names}


def libraries_so_far(path: str, earlier: Record | None) -> dict[str, list[dict[str, str]]]:
    """For the stages that have answers now."""
    store, known = Store(path), earlier.libraries if earlier else {}
    otherwise = earlier.versions if earlier and known is None else dict.fromkeys(_versions(), _UNKNOWN)
    return {
        name: list((known or {}).get(name, [otherwise]))  # empty where all that is stored has failed
        for name in store.stage_folders()
        if store.part_names(name)
    }


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
