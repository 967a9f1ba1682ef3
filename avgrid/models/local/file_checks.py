"""Whether a model's files are all there and whole. Loaders make up much of what is missing."""

import json
import os
import posixpath
import zipfile
from collections.abc import Iterable
from typing import BinaryIO

from avgrid import files, hub, model_files
from avgrid.errors import InputError, Problems
from avgrid.models.local import model_parts
from avgrid.models.local.model_parts import Parts

_POINTER = b"version https://git-lfs"
_TENSORS = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".ckpt")
_AGAIN = "Copy or download it again."


def check_files(repository: hub.Repository) -> None:
    """Of a folder. A clone often has one form of the weights, and only pointers to the others."""
    if repository.commit:  # the hub's client checks its own downloads
        return
    known = model_files.loaded(repository.names, own_code=False)
    names = [name for name in known if repository.own_code or "/" not in name]
    check_some(repository, (name for name in names if not name.endswith(_TENSORS)))
    weights = model_parts.weight_files(repository) or [name for name in names if name.endswith(_TENSORS)]
    adapter = [name for name in model_parts.ADAPTER_WEIGHTS if repository.has(name)][:1]
    check_some(
        repository, [*weights, *adapter, *(name for name in names if "/" in name and name.endswith(_TENSORS))]
    )


def check_some(repository: hub.Repository, names: Iterable[str]) -> None:
    problems = Problems()
    for name in filter(repository.hashes.__contains__, names):
        path = files.join(repository.origin, name)
        with problems.at(), files.open_input(path) as file:
            if fault := _fault(file, files.suffix(name)):
                raise InputError(f"{path} {fault}")
    problems.raise_any()


def _fault(file: BinaryIO, suffix: str) -> str | None:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(len(_POINTER))
    if head == _POINTER:
        return "is a pointer of Git LFS, and not the file. Run `git lfs pull` in its folder."
    if not size and suffix != ".txt":
        return f"is empty. {_AGAIN}"
    try:
        if suffix == ".json":
            file.seek(0)
            json.loads(file.read())
        elif suffix == ".safetensors":
            file.seek(8)
            header = json.loads(file.read(length := min(size - 8, int.from_bytes(head[:8], "little"), 10**8)))
            ends = (entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__")
            if (missing := 8 + length + max(ends, default=0) - size) > 0:
                return f"ends {missing:,} bytes early. {_AGAIN}"
        elif suffix in _TENSORS and head.startswith(b"PK"):
            zipfile.ZipFile(file)
    except (ValueError, TypeError, LookupError, AttributeError, OSError, zipfile.BadZipFile):
        return f"is damaged. {_AGAIN}"
    return None


def check_weights(repository: hub.Repository, *, any_name: bool) -> None:
    """`any_name` is for loaders that take more than transformers' own names, in any subfolder."""
    if not repository.is_listed:
        return
    needed = model_parts.weight_files(repository)
    if any_name:
        for index in (
            name for name in repository.names if name.endswith(".safetensors.index.json") and "/" in name
        ):
            needed += (
                posixpath.join(posixpath.dirname(index), s) for s in model_parts.shards(repository, index)
            )
    if not (needed or (any_name and any(name.endswith(_TENSORS) for name in repository.names))):
        raise InputError(
            f"{repository.origin} has no weights: neither model.safetensors, pytorch_model.bin nor an "
            "index of shards. Give the folder that the model was saved to."
        )
    if missing := [name for name in needed if not repository.has(name)]:
        more = f" and {len(missing) - 1} more of its shards" if missing[1:] else ""
        raise InputError(f"{repository.origin} lacks {missing[0]}{more}. Copy or download the whole model.")


def check_companions(model: Parts, *, merges: bool, processor: bool, template: bool) -> None:
    """The tokenizer, and whichever the model needs of a BPE's merges, a processor and a chat template."""
    holder, problems = model.holder("tokenizer.json"), Problems()
    if not (model.own.is_listed and holder.is_listed):
        return
    origin, remedy = model.own.origin, "Save it there, or copy it from the model that this was trained from."
    if not (found := model_parts.vocabularies(holder)):
        problems.append(f"{origin} has no tokenizer, such as tokenizer.json or vocab.json. {remedy}")
    elif merges and found == ["vocab.json"] and not model.has("merges.txt"):
        problems.append(f"{origin} has half of a tokenizer: vocab.json, but no merges.txt. {remedy}")
    elif template and not (has_template(model) or model.has("tekken.json")):
        problems.append(
            f"{origin} has no chat template. Give a chat model or a recogniser, with all its files."
        )
    if processor and not any(map(model.has, model_parts.PROCESSORS)):
        problems.append(
            f"{origin} has no processor: neither {' nor '.join(model_parts.PROCESSORS)}. {remedy}"
        )
    problems.raise_any()


def has_template(model: Parts) -> bool:
    return any(map(model.has, ("chat_template.jinja", "chat_template.json"))) or any(
        model.json(name).get("chat_template") for name in ("tokenizer_config.json", "processor_config.json")
    )
