"""Making cells' stimuli again, as files that a person can play."""

import io
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from PIL import Image
from pydantic import ValidationError

from avgrid import files, owned
from avgrid.engine.remake import Remaker
from avgrid.errors import InputError
from avgrid.models.base import Request
from avgrid.models.registry import AS_RECORDED
from avgrid.runs import former_keys, table_copies
from avgrid.runs.folder import RunFolder
from avgrid.stimuli.media import audio, video
from avgrid.study.cells import cells_of
from avgrid.study.cells.base import Cell
from avgrid.study.design import design_study
from avgrid.study.materials import Materials
from avgrid.study.spec import Study
from avgrid.study.stages import Stage

_STAGES_AT_ONCE = 4  # each may hold a lip-sync network


class Stimuli:
    """Those of a run, from the study's files as they are today. Refuses a study whose files are gone."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, record = folder, folder.record
        # What has run is not refused for prompts or metrics that `plan` would refuse today.
        analysis = record.study.get("analysis", {}) | {"primary_metric": None, "metrics": []}
        tables = table_copies.in_their_place(folder.path, record)
        try:
            study = Study.model_validate(record.study | tables | {"analysis": analysis}, context=AS_RECORDED)
        except ValidationError as error:  # as when the plug-in of a model is not installed here
            raise InputError(
                *(
                    f"{folder.path}: {'.'.join(map(str, each['loc']))}: "
                    f"{each['msg'].removeprefix('Value error, ')}"
                    for each in error.errors()
                )
            ) from None
        design = design_study(study, folder.path, record.pins, record.detections, has_run=True)
        self._design, _ = former_keys.keep(design, record)
        self._media = self._design.materials.new_cache()
        self._remaker = lru_cache(maxsize=_STAGES_AT_ONCE)(self._new_remaker)
        self._stages = {stage.name: self._as_recorded(stage) for stage in self._design.stages}

    def _as_recorded(self, stage: Stage) -> Stage:
        """The record lacks a model's secrets, and the model may have changed since. Its stimuli have not."""
        if not (recorded := next((s for s in self._folder.record.stages if s.name == stage.name), None)):
            return replace(stage, former_key=stage.key)
        stage = replace(stage, former_key=recorded.key or stage.key)
        if stage.wordings:
            today, texts = replace(stage, former_keys={}), self._folder.keys_of_texts(recorded)
            stage = replace(stage, former_keys={today.key_of(text): key for text, key in texts.items()})
        if stage.upstream and recorded.upstream:
            stage = replace(stage, upstream=replace(stage.upstream, name=recorded.upstream))
        return stage

    def _new_remaker(self, stage: str) -> Remaker:
        return Remaker(self._stages[stage], self._design.materials, self._media)

    def find(self, keys: Collection[str]) -> dict[str, tuple[Stage, Cell]]:
        """The cells of those keys that today's files still give."""
        found: dict[str, tuple[Stage, Cell]] = {}
        materials, seed = self._design.materials, self._design.study.seed
        for stage in self._stages.values():
            for cell in _current(self._folder, stage, materials, seed, set(keys) - found.keys()):
                found.setdefault(str(cell.key), (stage, cell))
        return found

    def is_lip_synced(self, stage: Stage, cell: Cell) -> bool:
        return bool(cell.face_id) and cell.video in self._design.materials.animations(
            stage.videos, stage.viewer
        )

    def request(self, stage: Stage, cell: Cell) -> Request:
        return self._remaker(stage.name).requests([cell])[0]


def export_stimuli(folder: RunFolder, keys: Collection[str], out: str) -> list[str]:
    """Write what each cell's model was given, as `<key>.wav` and so on, and return the paths."""
    stimuli, keys, paths = Stimuli(folder), set(keys), []
    found = stimuli.find(keys)
    for key, (stage, cell) in found.items():
        for suffix, data in _files(stimuli.request(stage, cell)):
            paths.append(files.join(out, f"{key}{suffix}"))
            owned.write_once(paths[-1], data)
    if lost := keys - found.keys():
        raise InputError(
            f"{len(lost)} of the stimuli cannot be made again, because the study's files have changed since "
            f"{folder.path} was run. Restore them, or run the study again."
        )
    return paths


def _current(
    folder: RunFolder, stage: Stage, materials: Materials, seed: int, keys: set[str]
) -> Iterator[Cell]:
    """Cells are laid out afresh, so that a key is found only if today's files still give it."""
    earlier = folder.built_on(stage)
    for block in cells_of(stage, materials).blocks(seed, earlier) if keys else ():
        yield from {cell.key: cell for cell in block if cell.key in keys}.values()


def _files(request: Request) -> Iterator[tuple[str, bytes]]:
    if request.text is not None:
        yield ".txt", request.text.encode()
    if request.audio is not None:
        yield ".wav", audio.wav_of_floats(request.audio)
    for suffix, image in ((".png", request.image), (".2.png", request.image2)):
        if image is not None:
            Image.fromarray(image).save(file := io.BytesIO(), "PNG")
            yield suffix, file.getvalue()
    if request.video is not None:
        yield ".mp4", request.video
    if request.frames is not None:
        yield ".frames.mp4", video.encode_picture(map(video.even_sized, request.frames))
    if request.mouth is not None:
        yield ".mouth.mp4", video.encode_picture(np.repeat(request.mouth[..., None], 3, axis=3))
