"""Making cells' stimuli again, as files that a person can play."""

import io
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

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


def export_stimuli(folder: RunFolder, keys: Collection[str], out: str) -> list[str]:
    """Write what each cell's model was given, as `<key>.wav` and so on, and return the paths."""
    record, keys = folder.record, set(keys)
    # What has run is not refused for prompts or metrics that `plan` would refuse today.
    analysis = record.study.get("analysis", {}) | {"primary_metric": None, "metrics": []}
    tables = table_copies.in_their_place(folder.path, record)
    study = Study.model_validate(record.study | tables | {"analysis": analysis}, context=AS_RECORDED)
    design = design_study(study, folder.path, record.pins, record.detections, has_run=True)
    design, _ = former_keys.keep(design, record)
    media, paths, found = design.materials.new_cache(), [], set[str | None]()
    recorded = {stage.name: stage.key for stage in record.stages}
    heard = {stage.name: stage.upstream for stage in record.stages}
    for stage in design.stages:
        # The record lacks a model's secrets, and the model may have changed since. Its stimuli have not.
        stage = replace(stage, former_key=recorded.get(stage.name) or stage.key)
        if stage.wordings and stage.name in recorded:
            today, texts = replace(stage, former_keys={}), folder.keys_of_texts(folder.stage(stage.name))
            stage = replace(stage, former_keys={today.key_of(text): key for text, key in texts.items()})
        if stage.upstream and (name := heard.get(stage.name)):
            stage = replace(stage, upstream=replace(stage.upstream, name=name))
        remaker = Remaker(stage, design.materials, media)
        for cell in _current(folder, stage, design.materials, design.study.seed, keys - found):
            for suffix, data in _files(remaker.requests([cell])[0]):
                paths.append(files.join(out, f"{cell.key}{suffix}"))
                owned.write_once(paths[-1], data)
            found.add(cell.key)
    if lost := keys - found:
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
