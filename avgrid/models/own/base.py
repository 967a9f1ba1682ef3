"""What users' functions, commands and objects have in common."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from avgrid import files
from avgrid.models import redaction
from avgrid.models.base import Model, grouped
from avgrid.models.key_settings import content
from avgrid.settings import File, Name, study_folder


def _as_typed(given: Any) -> Any:
    if isinstance(given, float | bool):
        raise ValueError("put it in quotes. As numbers, 1.1 and 1.10 are the same.")
    return os.fspath(given) if isinstance(given, os.PathLike) else given


AS_TYPED = BeforeValidator(_as_typed)
Version = Annotated[Name, AS_TYPED]


class OwnModel(Model):
    _folder: str = PrivateAttr("")  # the study's, in which it runs
    _secrets: set[str] = PrivateAttr(default_factory=set)
    _unkeyed: str = PrivateAttr("")  # stands for what may shape its answers, and cannot be in its key

    @model_validator(mode="after")
    def _note_the_folder(self, info: ValidationInfo) -> Any:
        self._folder = self._folder or study_folder(info) or os.getcwd()
        return self

    def working_folder(self) -> str:
        """A worker may lack the study's folder, and one in a bucket cannot be entered."""
        return self._folder if os.path.isdir(self._folder) else os.getcwd()

    def secrets(self) -> set[str]:
        """To be struck from its errors: those that it holds, and those of this process's environment."""
        variables = {name: value for name, value in os.environ.items() if not os.path.isabs(value)}
        found = redaction.secrets_of({"extra_body": variables}, surely=True)
        return self._secrets | {secret for secret in found if len(secret) >= 8}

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
    drawn = len(value) >= 16 and any(map(str.isdigit, value)) and not os.path.splitext(value)[1][1:].isalpha()
    return drawn and " " not in value.removeprefix("Bearer ") and secrets_in(name, value) >= {value}


def secrets_in(name: str, value: str) -> set[str]:
    return redaction.secrets_of({"extra_body": {name: value}}, surely=True)


def clashes(stages: Iterable[tuple[str, dict[str, Any], Model]]) -> Iterator[str]:
    """Takes each stage's name, identity and model. Models of one identity would share their answers."""
    own = [
        (name, identity, model._unkeyed) for name, identity, model in stages if isinstance(model, OwnModel)
    ]
    for (first, _, unkeyed), *others in grouped(own, lambda stage: files.digest(stage[1])):
        if other := next((name for name, _, theirs in others if theirs != unkeyed), None):
            yield (
                f"'{first}' and '{other}' differ only in what no key holds: a folder, a secret or "
                "a library's object. They would share their answers. Give each a `version` of its own."
            )
