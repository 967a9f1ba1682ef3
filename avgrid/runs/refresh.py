"""Asking a model again. Its answers are set aside, in sibling partitions that no manifest names.

A note in the stage's folder says how far a refresh has come. It is written before any answer moves, and no
cell is asked until all have moved, so old and new answers never meet. It stays open until the run is
complete, so that the same command goes on after an interruption and does not start again.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from avgrid import files
from avgrid.errors import InputError, Problems, suggestion
from avgrid.models.registry import Pair
from avgrid.models.services.base import Service
from avgrid.runs.spending.budgets import Budgets
from avgrid.runs.store import PART, STAGE_FOLDER, SUPERSEDED, holds_answers, mark_superseded
from avgrid.study.design import Design
from avgrid.study.stages import Stage

_NOTE = re.compile(r"refresh-([1-9]\d*)\.json")


class _Note(BaseModel):
    number: int
    begun: datetime
    state: Literal["moving", "asking", "done"]
    libraries: list[dict[str, str]]  # that gave the answers which it sets aside


def stages_named(design: Design, names: Sequence[str]) -> list[Stage]:
    """Where the named models and judges speak. Later stages follow, as their keys hold what they read."""
    study, problems = design.study, Problems()
    known = list(dict.fromkeys([*study.models, *study.judges, *(stage.name for stage in design.stages)]))
    for name in (name for name in names if name not in known):
        problems.append(f"--refresh: the study has no model or judge '{name}'. {suggestion(name, known)}")
    problems.raise_any()
    speaking = set(names)
    for stage in design.stages:
        if stage.judging and stage.judging.judge in names:
            speaking.add(stage.name)
        if isinstance(pair := study.models.get(stage.name), Pair):
            if pair.second in names:
                speaking.add(stage.name)
            if pair.first in names or (stage.name in names and not isinstance(pair.first, str)):
                speaking.update(stage.needs)
    chosen = [stage for stage in design.stages if stage.name in speaking]
    # Models that would have equal text controls share one, under the first one's name.
    replying = [stage.identity for stage in chosen if stage.task == "respond" and not stage.scripted]
    for control in (stage for stage in design.stages if stage.scripted and stage.identity in replying):
        owner = control.name.removesuffix(".text")
        sharers = (s for s in chosen if s.identity == control.identity and s.task == "respond")
        if owner in speaking or any(f"{s.name}.text" not in known for s in sharers):
            chosen.append(control)
    return chosen


def begin(
    run: str,
    design: Design,
    stages: Sequence[Stage],
    libraries: dict[str, list[dict[str, str]]],
    say: Callable[[str], None],
) -> None:
    """Set the stages' answers aside, unless that is done. Also finish any move that was cut short."""
    problems, new = Problems(), dict[str, _Note]()
    for stage in stages:
        with problems.at(stage.name):
            if isinstance(stage.model, Service):
                stage.model.read_key()  # while the old answers still count
            notes = {name: _last_note(files.join(run, "answers", name)) for name in stage.folders}
            if under_way := [last for last in notes.values() if last and last.state != "done"]:
                say(
                    f"{stage.name}: going on with the refresh of {under_way[0].begun:%Y-%m-%d %H:%M} UTC. "
                    "To start another, first let a run without --refresh end."
                )
            begun = {
                files.join(run, "answers", name): _Note(
                    number=last.number + 1 if last else 1,
                    begun=datetime.now(UTC),
                    state="moving",
                    libraries=libraries.get(name, []),
                )
                for name, last in notes.items()
                if last not in under_way
            }
            if [part for folder in begun for part in _parts(folder)] and isinstance(stage.model, Service):
                Budgets(run, design).check_refresh(stage)
            new |= begun
    problems.raise_any()
    for folder, note in new.items():
        _save(folder, note)
    for folder, note in _open_notes(run):
        if note.state == "moving":
            aside = f"{SUPERSEDED}{note.number}"
            for partition, name in list(_parts(folder)):
                files.move(files.join(folder, partition, name), files.join(folder, partition + aside, name))
            for moved in (name for name in files.subfolders(folder) if name.endswith(aside)):
                mark_superseded(folder, moved.removesuffix(aside), note.number)
            _save(folder, note.model_copy(update={"state": "asking"}))


def end(run: str, but: Sequence[Stage]) -> None:
    going_on = {name for stage in but for name in stage.folders}
    for folder, note in _open_notes(run):
        if files.base_name(folder) not in going_on:
            _save(folder, note.model_copy(update={"state": "done"}))


def is_cut_short(run: str) -> bool:
    """Whether answers that were to be set aside may still count."""
    return any(note.state == "moving" for _, note in _open_notes(run))


def _parts(folder: str) -> Iterator[tuple[str, str]]:
    for partition, names in files.subfolders(folder).items():
        for name in names if SUPERSEDED not in partition else ():
            path = files.join(folder, partition, name)
            if PART.fullmatch(name) and not files.is_link(path):
                yield partition, name
            elif name.endswith(".parquet") and holds_answers(path):
                raise InputError(
                    f"{path} holds answers, and avgrid did not put it there, so it cannot set it aside. "
                    "Move it out of the folder."
                )


def _open_notes(run: str) -> Iterator[tuple[str, _Note]]:
    root = files.join(run, "answers")
    for folder in (files.join(root, name) for name in files.listing(root) if STAGE_FOLDER.fullmatch(name)):
        if (note := _last_note(folder)) and note.state != "done":
            yield folder, note


def _last_note(folder: str) -> _Note | None:
    if not (numbers := [int(found[1]) for name in files.listing(folder) if (found := _NOTE.fullmatch(name))]):
        return None
    try:
        return _Note.model_validate_json(files.read(path := _path(folder, max(numbers))))
    except ValidationError:
        raise InputError(
            f"{path} is damaged. Delete it, and give --refresh again if it was under way."
        ) from None


def _path(folder: str, number: int) -> str:
    return files.join(folder, f"refresh-{number}.json")


def _save(folder: str, note: _Note) -> None:
    files.write(_path(folder, note.number), note.model_dump_json(indent=1).encode())
