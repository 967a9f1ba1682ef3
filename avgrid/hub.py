"""Models on the Hugging Face hub or in a folder, pinned so that a run never mixes two versions."""

import json
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from avgrid import files, model_files
from avgrid.errors import InputError, describe
from avgrid.settings import study_folder

Pins = dict[str, str]  # "name@revision" to commit, and the like, as kept in run.json
_ASSUMED = "as when the folder's earlier answers were given"
_LARGE_BYTES = 1 << 24
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_LISTING_TIMEOUT_S = 10
# The files whose `auto_map` can name classes in the model's own code.
NAMING_CODE = ("config.json", "tokenizer_config.json", "preprocessor_config.json", "processor_config.json")
_copied = cache(files.Source.local)


class Resumed(dict[str, str]):
    """The pins of a folder that may hold answers."""


def enters_keys(pins: Pins, subject: str, state: str) -> bool:
    """Whether keys must name the state of something that a folder of format 1 may have no record of.

    Such a folder's answers are taken to be those of the first state that it meets, so that they stand.
    """
    pin = f"{subject}@{state}"
    if pin not in pins:
        unrecorded = isinstance(pins, Resumed) and not any(name.startswith(f"{subject}@") for name in pins)
        pins[pin] = _ASSUMED if unrecorded else state
    return pins[pin] != _ASSUMED


def sha256(path: str) -> str:
    """Hashing weights takes seconds, so a process does it again only if the file was touched."""
    with suppress(OSError):
        if not files.is_uri(path) and (stat := os.stat(path)).st_size > _LARGE_BYTES:
            return _sha256_as_of(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    return files.sha256(path)


@cache
def _sha256_as_of(path: str, *stamp: int) -> str:
    return files.sha256(path)


def tree(folder: str, skip: Callable[[str], bool], above: tuple[str, ...] = ()) -> list[str]:
    """The files under a folder, as `a/b.json`. Hidden ones, and subfolders to `skip`, are left out."""
    if (real := folder if files.is_uri(folder) else os.path.realpath(folder)) in above:
        return []
    within = files.subfolders(folder)
    names = [name for name in files.listing(folder) if name not in within]
    for name in within:
        if not skip(name):
            names += (f"{name}/{inner}" for inner in tree(files.join(folder, name), skip, (*above, real)))
    return sorted(names)


def content(path: str) -> str:
    """The hash of a file, or of all that a folder holds."""
    is_folder = files.is_folder(path) if files.is_uri(path) else os.path.isdir(path)
    if not is_folder:
        return sha256(path)
    names = tree(path, skip=lambda name: name == "__pycache__")
    return files.digest({name: sha256(files.join(path, name)) for name in names})


def _name_or_folder(name: str, info: ValidationInfo) -> str:
    path = files.absolute(name, study_folder(info))
    return name if _NAME.fullmatch(name) and not os.path.isdir(path) else path


# A hub name, unless a folder of that name lies beside the study file.
NameOrFolder = Annotated[str, AfterValidator(_name_or_folder)]


@dataclass(frozen=True)
class Repository:
    """One version of a model's files."""

    origin: str  # a hub name, a folder or a URI
    commit: str | None  # None unless on the hub
    identity: str
    hashes: dict[str, str] = field(default_factory=dict, compare=False)  # of a folder's files
    own_code: bool = field(default=False, compare=False)

    @property
    def names(self) -> list[str]:
        """Where the hub cannot be asked, those that this machine has fetched."""
        if self.commit is None:
            return list(self.hashes)
        return self._listed or _fetched(self.origin, self.commit)

    @property
    def is_listed(self) -> bool:
        """Whether `names` is known to be complete."""
        return self.commit is None or self._listed is not None

    @cached_property
    def _listed(self) -> list[str] | None:
        """Workers get a copy, and so agree with the plan."""
        return _listing(self.origin, self.commit) if self.commit else None

    def has(self, name: str) -> bool:
        return name in self.names

    @property
    def location(self) -> str:
        """What a loader takes: a hub name, or a folder on this machine that holds the files as planned."""
        self.check()
        return self._copy if files.is_uri(self.origin) else self.origin

    def check(self) -> None:
        for name in self.hashes:
            self.file(name)
        if self.commit is None and not files.is_uri(self.origin):  # a copy gets only what was planned
            now = model_files.loaded(tree(self.origin, model_files.is_other_folder), self.own_code)
            if added := sorted(set(now) - self.hashes.keys()):
                raise _changed(files.join(self.origin, added[0]))

    @property
    def _copy(self) -> str:
        return os.path.join(files.cache_folder(), files.digest(self.hashes))

    def file(self, name: str) -> str:
        """The local path of one of its files, downloaded if need be."""
        if self.commit is None:
            path = files.join(self.origin, name)
            if name in self.hashes and files.is_uri(path):
                return _copied(files.Source(path, self.hashes[name]), os.path.join(self._copy, name))
            if name in self.hashes and sha256(path) != self.hashes[name]:
                raise _changed(path)
            return path
        from huggingface_hub import hf_hub_download

        try:
            return str(hf_hub_download(self.origin, name, revision=self.commit))
        except Exception as error:
            raise _unreachable(f"{name} of {self.origin}", error) from error

    def json(self, name: str) -> dict[str, Any]:
        path = self.file(name)
        try:
            return dict(json.loads(files.read(path)))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is not a model's configuration. Save the model again.") from error

    def config(self) -> dict[str, Any]:
        return self.json("config.json")


def is_name(location: str) -> bool:
    return bool(_NAME.fullmatch(location))


def find(location: str, revision: str | None, pins: Pins, *, own_code: bool = False) -> Repository:
    """Fix a hub model's commit, once for the life of a run folder, or hash a folder's files."""
    if not is_name(location):
        if not files.is_folder(location):
            raise InputError(f"{location} is not a folder. Give a model's folder, or a hub name.")
        return _folder(location, pins, own_code)
    pin = f"{location}@{revision or 'main'}"
    if pin not in pins:
        pins[pin] = revision if revision and _COMMIT.fullmatch(revision) else _commit(location, revision)
    return Repository(location, pins[pin], pins[pin])


def _folder(folder: str, pins: Pins, own_code: bool) -> Repository:
    names = tree(folder, model_files.is_other_folder)
    own_code |= "custom_generate/generate.py" in names  # which replaces transformers' own, if it is trusted
    own_code = own_code or any(
        b'"auto_map"' in files.read(files.join(folder, name)) for name in NAMING_CODE if name in names
    )
    hashes = {name: sha256(files.join(folder, name)) for name in model_files.loaded(names, own_code)}
    identity = files.digest(hashes)
    if (pin := f"model files@{identity}") not in pins:
        # A run folder of format 1 knows a model by other files. That stands if they hold all that counts.
        earlier = model_files.in_keys_of_format_1(names)
        if isinstance(pins, Resumed) and not (own_code and hashes.keys() - earlier):
            known_as = files.digest({n: hashes.get(n) or sha256(files.join(folder, n)) for n in earlier})
            identity = identity if known_as in pins.values() else known_as
        pins[pin] = files.digest([pin]) if identity in pins.values() else identity
    return Repository(folder, None, pins[pin], hashes, own_code)


def _changed(path: str) -> InputError:
    return InputError(f"{path} changed after the run began. Run the study again.")


def _commit(name: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import disable_progress_bars

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    disable_progress_bars()
    errors = []
    for file in ("config.json", "adapter_config.json"):
        try:
            # Unlike a query of the hub, this falls back on the cache when there is no network.
            return os.path.basename(os.path.dirname(hf_hub_download(name, file, revision=revision)))
        except Exception as error:
            errors.append(error)
    raise _unreachable(name, errors[0]) from errors[0]


@cache
def _listing(name: str, commit: str) -> list[str] | None:
    from huggingface_hub import HfApi

    try:
        found = HfApi().model_info(name, revision=commit, timeout=_LISTING_TIMEOUT_S).siblings
    except Exception:  # a model that is in the cache needs no network
        return None
    return [file.rfilename for file in found] if found else None


def _fetched(name: str, commit: str) -> list[str]:
    from huggingface_hub import constants

    repository = "--".join(["models", *name.split("/")])
    return tree(os.path.join(constants.HF_HUB_CACHE, repository, "snapshots", commit), lambda _: False)


def _unreachable(what: str, error: Exception) -> InputError:
    return InputError(
        f"{what} could not be fetched from the Hugging Face hub ({describe(error, 300)}). "
        "Check the name, the network and, for a gated model, HF_TOKEN; or give a local path."
    )
