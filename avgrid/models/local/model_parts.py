"""The files that a model is loaded from: its own and, under an adapter, those of its base."""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from avgrid import files, hub
from avgrid.errors import InputError

ADAPTER = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# In the order in which transformers looks for them.
WEIGHTS = tuple(
    name + index for name in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")
)
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_VOCABULARY = re.compile(
    r"tokenizer\.json|vocab\.(json|txt)|tekken\.json|[^/]*\.(model|spm|tiktoken)(\.v\d+)?"
)
_OF_A_TOKENIZER = re.compile(
    rf"{_VOCABULARY.pattern}|merges\.txt|(tokenizer_config|added_tokens|special_tokens_map)\.json"
)
_SMALL = re.compile(r"[^/]*\.(json|txt|py)|.*\.jinja")


@dataclass(frozen=True)
class Parts:
    own: hub.Repository
    base: hub.Repository | None = None  # where the weights are, if `own` is an adapter alone

    @property
    def has_adapter(self) -> bool:
        return self.own.has(ADAPTER)

    @property
    def weights(self) -> hub.Repository:
        return self.base or self.own

    def holder(self, name: str) -> hub.Repository:
        """What was saved with an adapter is used. A tokenizer's files come from one place."""
        if not self.base:
            return self.own
        is_own = bool(vocabularies(self.own)) if _OF_A_TOKENIZER.fullmatch(name) else self.own.has(name)
        return self.own if is_own else self.base

    def has(self, name: str) -> bool:
        return self.holder(name).has(name)

    def json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        return self.holder(name).json(name) if self.has(name) else {}

    def config(self) -> dict[str, Any]:
        return self.holder("config.json").config()

    @contextmanager
    def without_adapter(self) -> Iterator[tuple[str, str | None]]:
        """A location and a revision to load from.

        transformers must not see an adapter: it would ignore it or, with peft, not say what the base lacks.
        """
        if not self.has_adapter:
            from transformers.utils import find_adapter_config_file

            if not self.own.is_listed and find_adapter_config_file(self.own.origin, revision=self.own.commit):
                raise InputError(
                    f"{self.own.origin} has an adapter that the hub did not list. Download it to a folder."
                )
            yield self.own.location, self.own.commit
            return
        repositories = list(filter(None, (self.own, self.base)))
        for repository in repositories:
            repository.check()
        names = {name for repository in repositories for name in repository.names}
        holders = {
            name: self.holder(name)
            for name in names - {ADAPTER, *WEIGHTS}
            if (_SMALL.fullmatch(name) or _OF_A_TOKENIZER.fullmatch(name)) and self.has(name)
        }
        holders |= dict.fromkeys(weight_files(self.weights), self.weights)
        with tempfile.TemporaryDirectory(prefix="avgrid-base-") as folder:
            for name, holder in holders.items():
                os.makedirs(os.path.join(folder, posixpath.dirname(name)), exist_ok=True)
                os.symlink(os.path.abspath(holder.file(name)), os.path.join(folder, name))
            yield folder, None


def vocabularies(repository: hub.Repository) -> list[str]:
    return [name for name in repository.names if _VOCABULARY.fullmatch(name)]


def weight_files(repository: hub.Repository) -> list[str]:
    """The file that transformers would load and, if that is an index, the shards that it names."""
    if not (name := next(filter(repository.has, WEIGHTS), None)):
        return []
    return [name, *shards(repository, name)] if name.endswith(".json") else [name]


def shards(repository: hub.Repository, index: str) -> list[str]:
    places = repository.json(index).get("weight_map")
    return sorted(set(map(str, places.values()))) if isinstance(places, dict) else []


def find(own: hub.Repository, base_model: str | None, pins: hub.Pins) -> Parts:
    is_alone = own.has(ADAPTER) and not any(map(own.has, WEIGHTS))
    if base_model and not is_alone:
        raise InputError(
            f"{own.origin} is no adapter without weights, so it has no use for `base_model`. Remove it."
        )
    if not is_alone:
        return Parts(own)
    adapter = own.json(ADAPTER)
    named, revision = str(adapter.get("base_model_name_or_path") or ""), adapter.get("revision")
    try:
        base = (
            hub.find(base_model, None, pins) if base_model else hub.find(_place(own, named), revision, pins)
        )
    except InputError as error:
        remedy = "" if base_model else " Or say where it is, with `base_model`."
        raise InputError(f"{own.origin} is an adapter, and needs its base model: {error}{remedy}") from error
    if base.has(ADAPTER):
        raise InputError(
            f"{base.origin}, the base of {own.origin}, holds an adapter itself. Merge that first."
        )
    return Parts(own, base)


def _place(adapter: hub.Repository, named: str) -> str:
    """A relative path started wherever the training ran. It is looked for in and beside the adapter."""
    if not named:
        raise InputError(f"{ADAPTER} names none.")
    if adapter.commit is None:
        paths = dict.fromkeys(
            files.absolute(named, start) for start in (files.parent(adapter.origin), adapter.origin)
        )
        found = [path for path in paths if files.is_folder(path)]
        if len(found) > 1:
            raise InputError(f"'{named}' could be {found[0]} or {found[1]}. Remove one.")
        if found:
            return found[0]
    if not hub.is_name(named):
        raise InputError(f"there is no folder {named}. Put it there.")
    return named
