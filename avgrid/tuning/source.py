"""What is tuned, and on what: from a study, or from a clips table and the name of a model."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from avgrid import files
from avgrid.errors import InputError, Problems, suggestion
from avgrid.models.base import Model
from avgrid.models.local.whisper import Whisper
from avgrid.stimuli.items import Item
from avgrid.study import attributes, groups
from avgrid.study.analysis import Analysis
from avgrid.study.inputs.read import read_tables
from avgrid.study.load import load_study
from avgrid.study.spec import Study
from avgrid.tasks.transcribe.task import Transcribe

EVERYONE = "all"  # the one group, if no attribute makes any


@dataclass(frozen=True)
class Source:
    study: Study
    folder: str  # where its relative paths start
    name: str  # of the model
    model: Any  # its settings
    clips: dict[str, Item]
    known: list[str]  # the full names of the clips' attributes
    by: list[str]  # those of them that make groups
    groups: dict[str, str]  # by clip. Blank if an attribute is
    notes: list[str]


def read(given: Any, model: str | None, language: str | None, by: Sequence[str]) -> Source:
    is_file = isinstance(given, str | os.PathLike)
    is_study_file = is_file and files.suffix(os.fspath(given)) in (".yaml", ".yml")
    if is_study_file or (isinstance(given, Mapping) and "models" in given):
        study = load_study(given)
    elif model:
        study = load_study({"name": "Fine-tuning", "clips": given, "models": {"base": _named(model)}})
        model = "base"
    else:
        raise InputError("say which model to tune, as in `--model openai/whisper-tiny --language en`.")
    if not study.clips:
        raise InputError("the study has samples, and `tune` needs clips. Give a table of audio and text.")
    name, settings = _choose(study, model)
    if language and hasattr(settings, "language"):
        settings = settings.model_copy(update={"language": language})
    if isinstance(settings, Whisper):  # these are for remedies, and it is taught without them
        settings = settings.model_copy(update={"timestamps": False, "alternatives": False})

    problems = Problems()
    alone: dict[str, Any] = {"faces": None, "video": None, "exclude": [], "prompts": None}
    clips_alone = study.model_copy(update=alone | {"task": Transcribe(), "analysis": Analysis()})
    found = read_tables(clips_alone, problems, "the study", lambda *_: None)
    problems.raise_any()
    by = [attributes.full_name(each, found.known) for each in by] or _compared(study.analysis, found.known)
    return Source(
        study=study,
        folder=files.parent(files.absolute(given)) if is_study_file else os.getcwd(),
        name=name,
        model=settings,
        clips=found.materials.items,
        known=found.known,
        by=by,
        groups=_groups(found.materials.items, by, study.analysis, found.known),
        notes=found.notes,
    )


def _named(model: str) -> dict[str, str]:
    return {"type": "transformers", "model": model}


def _choose(study: Study, name: str | None) -> tuple[str, Any]:
    if name in study.models:
        return name, study.models[name]
    if name is None:
        if len(study.models) > 1:
            raise InputError(
                f"say which model to tune, with --model. Choose from: {', '.join(study.models)}."
            )
        return next(iter(study.models.items()))
    if "/" not in name and not os.path.isdir(name):
        raise InputError(f"the study has no model '{name}'. {suggestion(name, study.models)}")
    outside = load_study({"name": name, "clips": "unread", "models": {"base": _named(name)}}).models["base"]
    assert isinstance(outside, Model)
    return "base", outside


def of_clips(name: str, known: Collection[str]) -> str | None:
    """An attribute's full name, if the clips have it."""
    try:
        return attributes.full_name(name, known)
    except InputError:
        return None


def _compared(analysis: Analysis, known: list[str]) -> list[str]:
    """The first of a study's comparisons that is between columns of its clips."""
    for names in analysis.comparisons():
        if all(full := [of_clips(name, known) or "" for name in names]):
            return full
    return []


def _groups(clips: dict[str, Item], by: list[str], analysis: Analysis, known: list[str]) -> dict[str, str]:
    if not by:
        return dict.fromkeys(clips, EVERYONE)
    cuts = {of_clips(name, known): own for name, own in analysis.bins.items()}
    columns = []
    for name in by:
        values = [clip.attributes[name] for clip in clips.values()]
        if name in cuts:
            values = list(map(groups.bins_of(values, cuts[name]).__getitem__, values))
        columns.append(values)
    labels = (attributes.JOIN.join(own) if all(own) else "" for own in zip(*columns, strict=True))
    return dict(zip(clips, labels, strict=True))
