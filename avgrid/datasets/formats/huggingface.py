"""A Hugging Face data set, on a disk or by its name on the hub. The `datasets` library is not needed."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping

from avgrid import files
from avgrid.datasets.dataset import Dataset, relative, some
from avgrid.datasets.formats import clips, hub_layout, shards, tabular
from avgrid.datasets.formats.hub_layout import Repository
from avgrid.datasets.formats.locate import locate
from avgrid.datasets.formats.utterance import Utterance, pick
from avgrid.errors import InputError


def read(
    source: str,
    *,
    config: str | None = None,
    split: str | None = None,
    media_root: str | None = None,
    columns: Mapping[str, str] | None = None,
    speakers: str | None = None,
) -> Dataset:
    notes, columns = list[str](), tabular.named(columns)
    repository, names, is_a_split = _tables(source, config, split, notes)
    repository.fetch(names)
    reader, records, paths = shards.Shards(columns), list[tabular.Record](), list(map(repository.path, names))
    for path in paths:
        is_shard = files.suffix(path) in shards.SUFFIXES
        records += reader.records(path) if is_shard else tabular.from_file(path, columns, notes)
    if reader.column:
        columns["audio"] = reader.column
    utterances = tabular.utterances(repository.origin, records, columns, notes)
    tables = {id(each): record.path for each, record in zip(utterances, records, strict=True)}
    if not is_a_split:
        utterances = _of_split(repository.origin, utterances, split, all(map(hub_layout.is_metadata, names)))
    # A metadata table's paths start at its own folder.
    by_folder = defaultdict[str, list[Utterance]](list)
    for each in utterances:
        by_folder[files.parent(tables[id(each)])].append(each)
    for folder, together in by_folder.items():
        _fetch_recordings(repository, folder, together)
        locate(together, folder, media_root, notes)
    return clips.dataset(
        repository.origin,
        utterances,
        notes,
        sources=paths,
        speakers=speakers,
        no_speakers=tabular.NO_SPEAKERS,
        embedded=reader.sounds,
    )


def _tables(
    source: str, config: str | None, split: str | None, notes: list[str]
) -> tuple[Repository, list[str], bool]:
    if hub_layout.is_name(source):
        repository = hub_layout.open_name(source, notes)
    elif files.is_folder(source):
        repository = hub_layout.open_folder(source)
    elif config:
        raise InputError(f"--config picks files in a folder, and {source} is a file. Leave it out.")
    else:
        return Repository(source, files.parent(source), []), [files.base_name(source)], False
    names, is_a_split = hub_layout.choose(repository, config, split)
    if missing := hub_layout.missing_shards(names):
        raise InputError(
            f"{repository.origin} lacks {len(missing):,} of the split's files: {some(missing, 3)}. "
            "Download them, or give one file to import that alone."
        )
    return repository, names, is_a_split


def _of_split(
    origin: str, utterances: list[Utterance], split: str | None, by_folders: bool
) -> list[Utterance]:
    """One metadata table may describe the folders of several splits."""
    own = [by_folders and hub_layout.split_in(f"{posixpath.dirname(each.audio)}/") for each in utterances]
    if not any(own):
        if split not in (None, "train"):  # which is what `datasets` calls the only one
            raise InputError(f"--split: {origin} has no splits. Leave it out.")
        return utterances
    split = pick(origin, "split", "--split", (name or "other" for name in own), split)
    return [each for each, name in zip(utterances, own, strict=True) if (name or "other") == split]


def _fetch_recordings(repository: Repository, folder: str, utterances: list[Utterance]) -> None:
    listed, start = set(repository.names), relative(folder, repository.folder)
    written = dict.fromkeys(each.audio.replace("\\", "/") for each in utterances if each.row is None)
    names = (posixpath.normpath(posixpath.join(root, path)) for path in written for root in {start, ""})
    repository.fetch([name for name in names if name in listed])
