"""What users' functions, commands and objects have in common."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Annotated, Any, cast

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from avgrid import files
from avgrid.errors import InputError, describe
from avgrid.hub import content
from avgrid.models import redaction
from avgrid.models.base import Model, grouped
from avgrid.models.own import data_files
from avgrid.models.own.reads import Reads, Watch
from avgrid.settings import AS_TYPED, File, study_folder
from avgrid.user_code.planned import Planned

# Letters and digits that take turns, as they do in no name or version.
_DRAWN = re.compile(r"[A-Za-z]\d+[A-Za-z]+\d+[A-Za-z]|[\da-f]{8}(-[\da-f]{4}){3}-|[A-Za-z\d]{24}")
_OF_THE_MACHINE = re.compile(
    r"(CUDA|HF|LD|MKL|NCCL|NVIDIA|OMP|PYTHON|PYTORCH|RAY|SLURM|TOKENIZERS|TORCH|XDG).*|.*_(PROXY|CACHE|HOME)"
    r"|HOME|HOSTNAME|PATH|PWD|SHELL|TEMP|TERM|TMP|TMPDIR|USER"
)


class OwnModel(Model):
    _folder: str = PrivateAttr("")  # the study's, in which it runs
    _run: str = PrivateAttr("")  # the run folder, which knows what it has read
    _reads: Reads | None = PrivateAttr(None)
    _secrets: set[str] = PrivateAttr(default_factory=set)
    _unkeyed: str = PrivateAttr("")  # stands for what may shape its answers, and cannot be in its key

    @model_validator(mode="after")
    def _note_the_folder(self, info: ValidationInfo) -> Any:
        self._folder = self._folder or study_folder(info) or os.getcwd()
        return self

    def answer_into(self, run: str) -> None:
        """Before it is identified."""
        self._run = run

    def _with_reads(
        self, identity: dict[str, Any], beside: Iterable[str], texts: set[str], code: Iterable[str]
    ) -> dict[str, Any]:
        """For Python code without a `version`, once `_files` is known."""
        self._reads = Reads(self.working_folder(), beside, texts, [*code, *self._files])
        self._unkeyed += repr(self._reads.beside)
        return self._reads.identify(identity, self._run)

    def _running(self) -> Callable[[], AbstractContextManager[None]]:
        watch = Watch(self._reads) if self._reads else None
        return partial(data_files.running, self.working_folder(), Planned(self._files, checked=True), watch)

    def working_folder(self) -> str:
        """A worker may lack the study's folder, and one in a bucket cannot be entered."""
        return self._folder if os.path.isdir(self._folder) else os.getcwd()

    def secrets(self) -> set[str]:
        """To be struck from its errors: those that it holds, and those of this process's environment."""
        return self._secrets | secrets_of_environment()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """The engine strikes secrets only from the errors of cells."""
        try:
            yield
        except Exception as error:
            if (safe := redaction.struck(describe(error), self.secrets())) != describe(error):
                raise InputError(safe) from None
            raise

    def _identify_surroundings(
        self, texts: set[str], folders: list[str], *, has_version: bool
    ) -> tuple[list[str], dict[str, Any]]:
        """The weights that these texts of its code name, and the key's part for environment variables."""
        known = os.environ | cast(dict[str, str], (self.runtime_env or {}).get("env_vars", {}))
        variables = {
            name: known[name]
            for name in sorted(texts & known.keys())
            if re.fullmatch(r"[A-Z]\w+", name)
            and not (has_version or _OF_THE_MACHINE.fullmatch(name) or secrets_in(name, known[name]))
        }
        weights = data_files.named_weights(
            [*texts, *variables.values()], [self._folder, *folders], whole_folders=not has_version
        )
        return weights, {"environment": [*variables, files.digest(variables)]} if variables else {}

    def runs_here(self) -> bool:
        """Whether workers are sure to have the programs and libraries of this process."""
        joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        return not (joined or self.runtime_env or os.environ.get("RAY_ADDRESS", "") not in ("", "local"))


class OneAtATime(OwnModel):
    """A function or a command. Each call takes one cell."""

    files: list[Annotated[File, AS_TYPED]] = []
    """Files and folders that it reads, such as weights. They are in the keys by their content."""
    max_frames: int = Field(32, ge=1)
    """Of a sample's video, it gets at most this many, evenly spaced."""
    max_audio_s: float | None = Field(None, gt=0)
    """Longer clips are refused."""

    @field_validator("batch_size")
    @classmethod
    def _one(cls, _: int | None) -> None:
        """A batch that fails is asked again in halves, which would pay twice for the cells that did not."""

    def default_batch_size(self, device: str) -> int:
        return 1

    def most_frames(self) -> int:
        return self.max_frames

    def longest_audio_s(self) -> float | None:
        return self.max_audio_s

    def _identify_files(self, named: Iterable[str]) -> dict[str, Any]:
        """`named` are those that were found without being listed."""
        paths = list(dict.fromkeys([*named, *self.files]))
        self._files = {path: content(path) for path in paths}
        return {"files": files.digest(list(self._files.values()))} if paths else {}


def is_replaceable_secret(name: str, value: str) -> bool:
    """Whether it stays out of keys. A name is not enough: `KEY = "text"` may well shape an answer."""
    drawn = len(value) >= 16 and bool(_DRAWN.search(value)) and " " not in value.removeprefix("Bearer ")
    return drawn and value in secrets_in(name, value)


def secrets_in(name: str, value: str) -> set[str]:
    return redaction.secrets_of({"extra_body": {name: value}}, surely=True)


def secrets_of_environment() -> set[str]:
    variables = {name: value for name, value in os.environ.items() if not os.path.isabs(value)}
    found = redaction.secrets_of({"extra_body": variables}, surely=True)
    return {secret for secret in found if len(secret) >= 8}


def may_share(one: Model, other: Model) -> bool:
    """Of two models with one key: whether nothing that it lacks sets them apart."""
    if not (isinstance(one, OwnModel) and isinstance(other, OwnModel)):
        return True
    return (one._unkeyed, one.runtime_env) == (other._unkeyed, other.runtime_env)


def clashes(stages: Iterable[tuple[str, str, Model]]) -> Iterator[str]:
    """Takes each stage's name, key and model."""
    for (first, _, model), *others in grouped(stages, lambda stage: stage[1]):
        if other := next((name for name, _, theirs in others if not may_share(model, theirs)), None):
            yield (
                f"'{first}' and '{other}' differ only in what no key holds: a folder, a secret, a library's "
                "object or `runtime_env`. They would share their answers. Give each a `version` of its own."
            )
