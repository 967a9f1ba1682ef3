"""NeMo's manifests: `audio_filepath`, `offset`, `duration` and `text`, and any further fields."""

from collections.abc import Mapping

from avgrid import files
from avgrid.datasets.dataset import Dataset, relative, walk
from avgrid.datasets.formats import clips, manifests, tabular
from avgrid.datasets.formats.locate import locate
from avgrid.datasets.formats.utterance import pick, raise_first
from avgrid.errors import InputError, Problems


def read(
    source: str,
    *,
    split: str | None = None,
    media_root: str | None = None,
    columns: Mapping[str, str] | None = None,
    speakers: str | None = None,
) -> Dataset:
    path, notes, problems = _manifest(source, split), list[str](), Problems()
    records = list(tabular.from_json(path, tabular.named(columns)))
    selectors = [record.values.pop("channel_selector", None) for record in records]
    utterances = tabular.utterances(path, records, tabular.named(columns), notes, is_nemo=True)
    for each, selector in zip(utterances, selectors, strict=True):
        with problems.at(each.place):
            each.channels = _channels(selector)
    raise_first(problems)
    locate(utterances, files.parent(path), media_root, notes)
    hint = tabular.NO_SPEAKERS
    return clips.dataset(path, utterances, notes, sources=[path], speakers=speakers, no_speakers=hint)


def _manifest(source: str, split: str | None) -> str:
    if not files.is_folder(source):
        if split:
            raise InputError(f"--split picks a manifest in a folder, and {source} is a file. Leave it out.")
        return source
    paths = [path for path in walk(source, depth=1) if manifests.SUFFIX.search(files.base_name(path))]
    if not paths:
        raise InputError(f"{source} holds no manifest (.json or .jsonl). Give the manifest itself.")
    return paths[_index(source, [relative(path, source) for path in paths], split)]


def _index(source: str, names: list[str], split: str | None) -> int:
    """`test_manifest.json` is the split `test`."""
    short = [manifests.SUFFIX.sub("", name).removesuffix("manifest").rstrip("_-./") or name for name in names]
    names = short if len({*short}) == len(names) and split not in names else names
    return names.index(pick(source, "manifest", "--split", names, split))


def _channels(selector: object) -> tuple[int, ...] | None:
    if selector in (None, "", "average"):
        return None
    chosen = selector if isinstance(selector, list) else [selector]
    if not chosen or not all(type(channel) is int and channel >= 0 for channel in chosen):
        raise InputError(f'channel_selector is {selector!r}. Give a channel from 0, or "average".')
    return tuple(sorted({*chosen}))
