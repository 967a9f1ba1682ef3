"""Which of a Hugging Face data set's files make one split of one configuration, on a disk or on the hub."""

import fnmatch
import logging
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import yaml

from avgrid import files, hub, text
from avgrid.datasets.dataset import relative, walk
from avgrid.datasets.formats import manifests
from avgrid.datasets.formats.utterance import pick
from avgrid.errors import InputError, describe

Layout = dict[str, dict[str, list[str]]]  # the tables of each split of each configuration
_METADATA = re.compile(r"(.*/)?metadata\.(csv|jsonl|parquet)")
_ARROW = re.compile(r"(.*/)?(?!cache-)[^/]*\.(parquet|arrow)")
_TEXT = re.compile(r"(.*/)?(?!(dataset_(dict|infos?)|state|config)\.json)[^/]*\.(csv|tsv|jsonl?)(\.gz)?")
_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})(-[0-9a-f]+)?\.\w+")
_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![a-z])")
_CARD = "README.md"
_TIMEOUT_S, _DOWNLOADS = 10, 8


@dataclass(frozen=True)
class Repository:
    origin: str  # as messages name it
    folder: str
    names: list[str]  # of all of its files, whether or not they are in the folder yet
    fetch: Callable[[Sequence[str]], None] = lambda names: None

    def path(self, name: str) -> str:
        return files.join(self.folder, name)


def open_folder(folder: str, revision: str = "main") -> Repository:
    if files.base_name(folder).startswith("datasets--") and files.is_folder(files.join(folder, "snapshots")):
        commits = files.listing(files.join(folder, "snapshots"))
        if files.exists(ref := files.join(folder, "refs", revision)):
            revision = text.decode(files.read(ref), ref).strip()
        elif revision == "main" and len(commits) == 1:
            revision = commits[0]
        if revision not in commits:
            raise InputError(
                f"{folder} does not hold '{revision}'. Give one of the folders in its snapshots."
            )
        folder = files.join(folder, "snapshots", revision)
    return Repository(folder, folder, [relative(path, folder) for path in walk(folder)])


def is_name(source: str) -> bool:
    """`owner/name` or `owner/name@revision`, unless that is a path here."""
    name = source.partition("@")[0]
    is_file = re.search(r"\.(parquet|arrow|csv|tsv|jsonl?|gz)$", name)
    return hub.is_name(name) and "/" in name and not is_file and not os.path.lexists(source)


def open_name(source: str, notes: list[str]) -> Repository:
    """At one commit. Without a network, what this machine has fetched."""
    from huggingface_hub import HfApi, constants, hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    name, _, revision = source.partition("@")
    cached = os.path.join(constants.HF_HUB_CACHE, "--".join(["datasets", *name.split("/")]))

    def refusal(error: Exception) -> InputError:
        return InputError(
            f"{source} is no folder here, and could not be fetched from the Hugging Face hub "
            f"({describe(error, 300)}). Check the name, the network and, for a gated data set, HF_TOKEN."
        )

    def download(file: str, at: str | None) -> None:
        try:
            hf_hub_download(name, file, repo_type="dataset", revision=at, cache_dir=constants.HF_HUB_CACHE)
        except Exception as error:
            raise refusal(error) from error

    def fetch(names: Sequence[str]) -> None:
        with ThreadPoolExecutor(_DOWNLOADS) as pool:
            list(pool.map(download, names, [info.sha] * len(names)))

    try:
        info = HfApi().dataset_info(name, revision=revision or None, timeout=_TIMEOUT_S)
    except Exception as error:
        is_refused = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404)
        if is_refused or not os.path.isdir(os.path.join(cached, "snapshots")):
            raise refusal(error) from error
        found = open_folder(cached, revision or "main")
        notes.append(f"The hub is out of reach, so only what is in {found.folder} was read.")
        return found
    listed = sorted(file.rfilename for file in info.siblings or ())
    if _CARD in listed:  # by the branch's name, so that the cache knows its commit without a network
        download(_CARD, revision or None)
    notes.append(f"{name} was read at the commit {info.sha}.")
    return Repository(source, os.path.join(cached, "snapshots", str(info.sha)), listed, fetch)


def is_metadata(name: str) -> bool:
    return bool(_METADATA.fullmatch(name))


def split_in(name: str) -> str | None:
    """The split that a file's folders or name give."""
    *folders, last = name.split("/")
    own = shard[1] if (shard := _SHARD.fullmatch(last)) else None
    for part in [own or "", *reversed(folders), last.partition(".")[0]]:
        if _SPLIT.search(part.lower()):
            return part if part in (own, *folders) else re.sub(r"[-_]\d{4,}$", "", part)
    return None if own in ("data", "part") else own


def choose(repository: Repository, config: str | None, split: str | None) -> tuple[list[str], bool]:
    """The names of the tables, and whether they are those of a split."""
    origin, layout = repository.origin, _declared(repository) or _inferred(repository)
    if not layout:
        raise InputError(
            f"{origin} holds no parquet or Arrow files, and no metadata.csv or metadata.jsonl. If it comes "
            "as archives or with a script, load it with `datasets`, and give the folder of `save_to_disk`."
        )
    config = pick(origin, "configuration", "--config", layout, config)
    splits = layout[config]
    if list(splits) == [""]:  # its rows may still name splits
        names = splits[""]
    else:
        names = splits[split := pick(origin, "split", "--split", splits, split)]
    if not names:
        raise InputError(
            f"{origin} has no parquet, Arrow or metadata files of the split '{split}'. Download them or, "
            "if it comes as archives, load it with `datasets`, and give the folder of `save_to_disk`."
        )
    return names, "" not in splits


def missing_shards(names: Sequence[str]) -> list[str]:
    found = defaultdict[tuple[str, int], set[int]](set)
    for shard in filter(None, map(_SHARD.fullmatch, names)):
        found[shard[1], int(shard[3])].add(int(shard[2]))
    return [
        f"{start}-{number:05d}-of-{count:05d}"
        for (start, count), numbers in found.items()
        if len(numbers) < count
        for number in range(count)
        if number not in numbers
    ]


def _tables(names: Sequence[str]) -> list[str]:
    for pattern in (_ARROW, _METADATA, _TEXT):
        if found := [name for name in names if pattern.fullmatch(name)]:
            return found
    return []


def _declared(repository: Repository) -> Layout:
    """By `configs` at the top of the data set's card."""
    if _CARD not in repository.names:
        return {}
    repository.fetch([_CARD])
    path = repository.path(_CARD)
    front = re.match(r"\s*---\n(.*?)\n---", text.decode(files.read(path), path), re.DOTALL)
    try:
        card = yaml.load(front[1], yaml.BaseLoader) if front else {}  # to which the language `no` is text
        return {
            config["config_name"]: _splits(config, repository.names)
            for config in (card or {}).get("configs", ())
        }
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path}: `configs` cannot be read ({describe(error)}). Correct it, or give a split's folder."
        ) from error


def _splits(config: dict[str, Any], names: list[str]) -> dict[str, list[str]]:
    def matching(patterns: str | list[str]) -> list[str]:
        patterns = [patterns] if isinstance(patterns, str) else patterns
        full = [posixpath.normpath(posixpath.join(config.get("data_dir", ""), each)) for each in patterns]
        found = [name for name in names if any(_matches(name.split("/"), each.split("/")) for each in full)]
        # A pattern may name only the recordings, which the metadata beside them describe.
        beside = {posixpath.dirname(name) for name in found}
        return _tables(found) or [n for n in names if is_metadata(n) and posixpath.dirname(n) in beside]

    given = config.get("data_files")
    if not given:
        return _by_split(matching("**")) or {"train": []}
    if isinstance(given, dict):
        return {split: matching(patterns) for split, patterns in given.items()}
    if isinstance(given, list) and isinstance(given[0], dict):
        return {each["split"]: matching(each["path"]) for each in given}
    return {"train": matching(given)}


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Only `**` crosses folders."""
    if not (parts and pattern):
        return not (parts or pattern)
    if "**" in pattern[0] and (
        _matches(parts[1:], pattern) or (pattern[0] == "**" and _matches(parts, pattern[1:]))
    ):
        return True
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _by_split(names: Sequence[str]) -> dict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    for name in names:
        found[split_in(name) or ""].append(name)
    return {split or ("other" if len(found) > 1 else ""): names for split, names in found.items()}


def _inferred(repository: Repository) -> Layout:
    """Folders that name no split are configurations."""
    layout = defaultdict[str, dict[str, list[str]]](dict)
    if states := [name for name in repository.names if posixpath.basename(name) == "state.json"]:
        for state in states:  # of `save_to_disk`, which leaves the shards of an earlier save in place
            folder, path = posixpath.dirname(state), repository.path(state)
            repository.fetch([state])
            listed = next((found for _, found in manifests.records(path, ["_data_files"])), {}).get(
                "_data_files", ()
            )
            config, _, split = folder.rpartition("/")
            if listed:
                layout[config or "default"][split] = [posixpath.join(folder, f["filename"]) for f in listed]
        if layout:
            return layout
    configs = defaultdict[str, list[str]](list)
    for name in _tables(repository.names):
        others = [
            part for part in name.split("/")[:-1] if part not in ("data", split_in(name)) and "=" not in part
        ]
        configs["/".join(others) or "default"].append(name)
    return {config: _by_split(names) for config, names in configs.items()}
