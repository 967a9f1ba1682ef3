"""Making a study's tables and noise from public data sets."""

import inspect
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import soundfile

from avgrid import files, owned
from avgrid.datasets import babble, bfw, casual_conversations, chicago_faces, choose, common_voice
from avgrid.datasets.accents import OF_THE_PAPER, best_voted
from avgrid.datasets.dataset import Dataset
from avgrid.datasets.formats import folder, hub_layout, huggingface, kaldi, lhotse, nemo
from avgrid.errors import InputError, suggestion
from avgrid.files import Path
from avgrid.stimuli.media.audio import RATE_HZ
from avgrid.tables import write
from avgrid.tables.read import column_name

_KINDS: dict[str, Callable[..., Dataset]] = {
    "kaldi": kaldi.read,
    "nemo": nemo.read,
    "lhotse": lhotse.read,
    "huggingface": huggingface.read,
    "folder": folder.read,
    "common-voice": common_voice.read,
    "chicago-faces": chicago_faces.read,
    "casual-conversations": casual_conversations.read,
    "bfw": bfw.read,
}


@dataclass(frozen=True, kw_only=True)
class ImportedGroup:
    rows: int
    people: int  # 0 where the data set does not say who is who


@dataclass(frozen=True, kw_only=True)
class Imported:
    path: str
    rows: int
    by: list[str]
    groups: dict[str, ImportedGroup]  # the rows with a blank label are under ""
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Babble:
    path: str
    notes: list[str]


def import_dataset(
    kind: str,
    source: Path,
    out: Path,
    *,
    per_group: int | None = None,
    by: Sequence[str] = (),
    where: Mapping[str, Sequence[str]] | None = None,
    present: bool = False,
    seed: int = 0,
    media_root: Path | None = None,
    languages: Sequence[str] = (),
    split: str | None = None,
    accents: Sequence[str] = (),
    per_accent: int | None = None,
    per_speaker: int | None = None,
    samples: bool = False,
    multiracial: bool = False,
    frames: bool = False,
    activity: str | None = None,
    config: str | None = None,
    columns: Mapping[str, str] | None = None,
    speakers: Path | None = None,
    speaker_folder: int | None = None,
) -> Imported:
    """Write the faces, clips or samples table of a data set. The options are those of `avgrid import`."""
    if kind not in _KINDS:
        raise InputError(f"There is no importer '{kind}'. {suggestion(kind, _KINDS)}")
    on_the_hub = kind == "huggingface" and isinstance(source, str) and hub_layout.is_name(source)
    source, out = str(source) if on_the_hub else files.absolute(source), files.absolute(out)
    if speaker_folder is not None and speaker_folder < 1:
        raise InputError(f"--speaker-folder is {speaker_folder}. Give 1 for the first level of subfolders.")
    _check_counts(kind, per_group=per_group, per_accent=per_accent, per_speaker=per_speaker)
    if per_group and activity:
        raise InputError("--per-group would part adjacent segments. Use `balance` in the study instead.")
    accents = list(dict.fromkeys(accent.lower() for accent in _listed(accents)))
    if per_speaker and not (accents or per_accent):
        raise InputError("--per-speaker goes with --accents or --per-accent. Add one, or use --per-group.")
    options = {
        "media_root": media_root and files.absolute(media_root),
        "languages": _listed(languages),
        "split": split,
        "accents": accents or (OF_THE_PAPER if per_accent else ()),
        "samples": samples,
        "multiracial": multiracial,
        "frames": frames,
        "activity": activity,
        "config": config,
        "columns": columns,
        "speakers": speakers and files.absolute(speakers),
        "speaker_folder": speaker_folder,
    }
    with _file_errors(source, out, must_exist=not on_the_hub):
        write.check_kind(out)
        dataset = _open(kind, source, {name: option for name, option in options.items() if option})
        if os.path.realpath(out) in map(os.path.realpath, dataset.sources):
            raise InputError(f"{out} is the data set's own table. Give --out another name.")
        by = [_column(dataset, name, "--by") for name in _listed(by)] or dataset.by
        if per_group and not by:
            raise InputError("--per-group needs groups. Name their columns with --by.")
        where = {_column(dataset, name, "--where"): _listed(values) for name, values in (where or {}).items()}
        notes, remarks, chosen = list(dataset.notes), list[str](), None
        # Choosing takes a pass of its own, which holds only ids.
        candidates = choose.eligible(dataset, where, present, [])
        if per_group:
            chosen = choose.balanced(dataset, candidates, by, per_group, seed, remarks)
        elif per_accent or per_speaker:
            chosen = best_voted(dataset, candidates, per_accent, per_speaker, seed, remarks)
        entries, tally = choose.eligible(dataset, where, present, notes), choose.Tally(dataset, by)
        kept = entries if chosen is None else (e for e in entries if e[dataset.columns[0]] in chosen)
        write.write_table(out, dataset.columns, tally.count(dataset.finish(kept, out, remarks)))
    groups = {
        group: ImportedGroup(rows=people.total(), people=len(people) - ("" in people))
        for group, people in sorted(tally.people.items())
    }
    rows = sum(group.rows for group in groups.values())
    return Imported(path=out, rows=rows, by=by, groups=groups, notes=notes + remarks + tally.notes())


def make_babble(source: Path, out: Path, *, talkers: int = 30, seconds: float = 30, seed: int = 0) -> Babble:
    """Mix the speech under a folder into a noise file, .wav or .flac."""
    source, out, notes = files.absolute(source), files.absolute(out), list[str]()
    if not (1 <= talkers <= 1000 and 1 <= seconds <= 3600):
        raise InputError("--talkers must be from 1 to 1,000, and --seconds from 1 to 3,600. Correct them.")
    if files.suffix(out) not in (".wav", ".flac"):
        raise InputError(f"{out} cannot hold the babble. Give a file name that ends in .wav or .flac.")
    with _file_errors(source, out):
        pcm = babble.mix(babble.recordings(source, out, seed, notes), talkers, seconds, seed, notes)
        soundfile.write(sound := io.BytesIO(), pcm, RATE_HZ, format=files.suffix(out)[1:], subtype="PCM_16")
        owned.write(out, sound.getvalue())
    return Babble(path=out, notes=notes)


def _flag(name: str) -> str:
    return "--column" if name == "columns" else "--" + name.replace("_", "-")


def _listed(names: Sequence[str]) -> list[str]:
    """From a list, or from one text with commas."""
    parts = names.split(",") if isinstance(names, str) else names
    return [part.strip() for part in map(str, parts) if part.strip()]


def _check_counts(kind: str, **counts: int | None) -> None:
    given = {name: count for name, count in counts.items() if count is not None}
    for name, count in given.items():
        if count < 1:
            raise InputError(f"{_flag(name)} is {count}. Give 1 or more.")
        if name != "per_group" and kind != "common-voice":
            raise InputError(f"{_flag(name)} is not an option of {kind}. Use --per-group.")
        if name != "per_group" and "per_group" in given:
            raise InputError(f"--per-group draws by lot, and {_flag(name)} ranks by votes. Give one of them.")


def _open(kind: str, source: str, options: Mapping[str, Any]) -> Dataset:
    for name in options:
        if name not in inspect.signature(_KINDS[kind]).parameters:
            raise InputError(f"{_flag(name)} is not an option of {kind}. Leave it out.")
    return _KINDS[kind](source, **options)


def _column(dataset: Dataset, name: str, flag: str) -> str:
    if (column := column_name(name)) not in dataset.columns:
        raise InputError(f"{flag}: the table has no column '{name}'. {suggestion(column, dataset.columns)}")
    return column


@contextmanager
def _file_errors(source: str, out: str, must_exist: bool = True) -> Iterator[None]:
    try:
        if must_exist and not files.exists(source):
            raise InputError(f"{source} does not exist. Correct the path.")
        yield
    except OSError as error:
        raise InputError(
            f"{out} cannot be made from {source} ({error}). Check the permissions and the free space."
        ) from error
