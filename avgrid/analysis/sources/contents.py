"""stimuli.json: what a run's ids and levels stand for, so that other runs can be set beside it."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, TypeAdapter, ValidationError

from avgrid import files
from avgrid.analysis.scores import PROMPT
from avgrid.runs import answers
from avgrid.runs.folder import RunFolder
from avgrid.study.spec import NO_VIDEO, AnyPicture, AnySound

NAME = "stimuli.json"
PLAIN = ""  # the content of a level that adds no noise, shows nothing, or asks as usual
_DIGITS = 20
_DEFAULT_VIDEOS = {name: {"type": name} for name in (NO_VIDEO, "still", "natural")}


class Contents(BaseModel):
    name: str  # the study's
    task: str
    hashes: dict[str, dict[str, str]]  # under face, clip, sample, noise, video and prompt: by id or name
    prompts: dict[str, dict[str, str]]  # of all that is asked: by stage, and by wording or a blank
    modalities: dict[str, str]  # audio, image or video, by video level. Blank if the folder does not say


def of_run(folder: RunFolder) -> Contents:
    study, hashes, tables = folder.record.study, {}, answers.input_tables(folder)
    for kind, table in tables.items():
        contents = (content[:_DIGITS] for content in table["sha256"].to_pylist())
        hashes[kind] = dict(zip(table[f"{kind}_id"].to_pylist(), contents, strict=True))
    axes: dict[str, tuple[TypeAdapter[Any], dict[str, Any]]] = {
        "noise": (TypeAdapter(AnySound), study["noise"]),
        "video": (TypeAdapter(AnyPicture), _DEFAULT_VIDEOS | (study["video"] or {})),
    }
    for axis, (kinds, levels) in axes.items():
        hashes[axis] = {name: _level(kinds, each, folder.record.hashes) for name, each in levels.items()}
    hashes[PROMPT] = {
        name: PLAIN if text in (None, "{task.prompt}") else _short(text)
        for name, text in {"": None, **study.get("prompts", {})}.items()
    }
    prompts = {
        stage.name: {
            name: _short(text) for name, text in (stage.wordings or {"": stage.prompt or ""}).items() if text
        }
        for stage in folder.record.stages
    }
    shown = {name: _modality(each["type"], tables.get("sample")) for name, each in axes["video"][1].items()}
    task = study["task"]["type"]
    return Contents(name=study["name"], task=task, hashes=hashes, prompts=prompts, modalities=shown)


def _modality(picture: str, samples: pa.Table | None) -> str:
    if picture != "natural":
        return {NO_VIDEO: "audio", "still": "image"}.get(picture, "video")
    if samples is None or "has_video" not in samples.column_names:
        return ""
    return "video" if any(samples["has_video"].to_pylist()) else "image"


def _short(content: Any) -> str:
    return files.digest(content)[:_DIGITS]


def _level(kinds: TypeAdapter[Any], settings: Any, hashes: dict[str, str]) -> str:
    """Defaults are left out, so that a setting which a later release adds makes no other level."""
    with suppress(ValidationError):
        settings = kinds.dump_python(kinds.validate_python(settings), mode="json", exclude_defaults=True)
    if settings in (None, _DEFAULT_VIDEOS[NO_VIDEO]):
        return PLAIN
    return _short(_with_contents(settings, hashes))


def _with_contents(settings: Any, hashes: dict[str, str]) -> Any:
    """With the hashes of a file, or of a folder's files, in place of its path."""
    if isinstance(settings, dict) and settings.get("sha256"):  # a user's effect, wherever its file lies
        return settings["sha256"]
    if isinstance(settings, dict):
        return {name: _with_contents(part, hashes) for name, part in settings.items()}
    if isinstance(settings, list):
        return [_with_contents(part, hashes) for part in settings]
    if not isinstance(settings, str) or "/" not in settings:
        return settings
    if settings in hashes:
        return hashes[settings]
    inside = settings.partition("?")[0].rstrip("/") + "/"
    return sorted(found for path, found in hashes.items() if path.startswith(inside)) or settings
