"""Models on the Hugging Face hub or in a folder, pinned so that a run never mixes two versions."""

import json
import logging
import os
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from avgrid import files
from avgrid.errors import InputError, describe
from avgrid.settings import study_folder

Pins = dict[str, str]  # "name@revision" to commit, as kept in run.json
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_COMMIT = re.compile(r"[0-9a-f]{40}")


def _name_or_folder(name: str, info: ValidationInfo) -> str:
    path = files.absolute(name, study_folder(info))
    return name if _NAME.fullmatch(name) and not os.path.isdir(path) else path


# A hub name, unless a folder of that name lies beside the study file.
NameOrFolder = Annotated[str, AfterValidator(_name_or_folder)]


@dataclass(frozen=True)
class Repository:
    """One version of a model's files."""

    location: str
    commit: str | None  # None for a folder
    identity: str

    def file(self, name: str) -> str:
        """The local path of one of its files, downloaded if need be."""
        if self.commit is None:
            return files.join(self.location, name)
        from huggingface_hub import hf_hub_download

        try:
            return str(hf_hub_download(self.location, name, revision=self.commit))
        except Exception as error:
            raise _unreachable(f"{name} of {self.location}", error) from error

    def config(self) -> dict[str, Any]:
        path = self.file("config.json")
        try:
            return dict(json.loads(files.read(path)))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a model's configuration. Save the model again.") from error


def find(location: str, revision: str | None, pins: Pins) -> Repository:
    """Fix a hub model's commit, once for the life of a run folder, or hash a folder's files."""
    if not _NAME.fullmatch(location):
        if files.is_uri(location) or not files.is_folder(location):
            raise InputError(f"{location} is not a folder on this machine. Give a folder, or a hub name.")
        paths = {name: files.join(location, name) for name in files.listing(location)}
        hashes = {name: files.sha256(path) for name, path in paths.items() if _shapes_answers(path)}
        return Repository(location, None, files.digest(hashes))
    pin = f"{location}@{revision or 'main'}"
    if pin not in pins:
        pins[pin] = revision if revision and _COMMIT.fullmatch(revision) else _commit(location, revision)
    return Repository(location, pins[pin], pins[pin])


def _shapes_answers(path: str) -> bool:
    return files.suffix(path) != ".md" and not files.is_folder(path)


def _commit(name: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import disable_progress_bars

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    disable_progress_bars()
    try:
        # Unlike a query of the hub, this falls back on the cache when there is no network.
        path = hf_hub_download(name, "config.json", revision=revision)
    except Exception as error:
        raise _unreachable(name, error) from error
    return os.path.basename(os.path.dirname(path))


def _unreachable(what: str, error: Exception) -> InputError:
    return InputError(
        f"{what} could not be fetched from the Hugging Face hub ({describe(error)[:160]}). "
        "Check the name, the network and, for a gated model, HF_TOKEN; or give a local path."
    )
