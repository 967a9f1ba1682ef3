"""A stage's cells, their keys, and the blocks in which they are worked through."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from avgrid import files
from avgrid.models.base import VISUAL, Input, grouped
from avgrid.stimuli.media.video import frame_count
from avgrid.study.inputs.samples import picture_input
from avgrid.study.materials import Materials
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage
from avgrid.tasks.prompts import TRANSCRIPT
from avgrid.tasks.replies import said
from avgrid.tasks.respond import judging

# Raise one of these only if the stimuli were wrong: it makes every user's answers stale.
SOUND_RECIPE = 1
PICTURE_RECIPE = 1

BLOCK_BYTES = 256 << 20  # of lip-synced pictures, on their way to the model
BLOCK_FACES = 512
BLOCK_CLIPS = 32  # without faces
BLOCK_TRIALS = 512
_BYTES_A_FRAME: dict[Input, int] = {"mouth": 96 * 96, "frames": 96 * 96 * 3, "video": 4096}

# The answers that a stage builds on: a cascade's by clip or sample and noise, a judge's by stage and place.
Earlier = Mapping[tuple[str, str | int], str]


class Cell(NamedTuple):
    key: str | None  # None while a cascade or a judge waits for the answers that it builds on
    partition: str  # the store's folder for its answer
    noise: str
    video: str
    face_id: str | None
    clip_id: str | None
    prompt: str | None
    sample_id: str | None = None
    repeat: int = 0


# Cells of one scene show the same picture, and differ only in their noise and repeat.
SCENE = attrgetter("clip_id", "sample_id", "video", "face_id")


def count_cells(stage: Stage, materials: Materials) -> int:
    if stage.judging:
        return len(stage.judging.trials)
    pictures = len(stage.videos) * (len(materials.faces) or 1) + stage.faceless
    return pictures * len(materials.items) * len(materials.noises) * stage.repeats


def cell_key(parts: str, repeat: int) -> str:
    """The first repeat adds nothing, so that raising `repeats` keeps the answers that there are."""
    return hashlib.sha256((parts + (f"#{repeat}" if repeat else "")).encode()).hexdigest()[:32]


def sound_key(materials: Materials, item_id: str, noise: str) -> str:
    """Of a clip or a sample."""
    level, item = materials.noises[noise], materials.items[item_id]
    mixed = level and {"file": level.audio.sha256, "snr_db": level.snr_db}
    parts = {"recipe": SOUND_RECIPE, "audio": item.audio.sha256, "noise": mixed}
    if item.start_s or item.end_s:
        parts["part"] = [item.start_s, item.end_s]
    if item.was_hidden or (level and level.hidden_from is not None and item.samples > level.hidden_from):
        parts["taken apart"] = True
    return files.digest(parts)


def sample_picture_key(materials: Materials, stage: Stage, sample_id: str, video: str) -> str:
    sample, view = materials.samples[sample_id], materials.views[video]
    form = picture_input(sample.media.keys(), stage.inputs, view)
    return files.digest(
        {
            "recipe": PICTURE_RECIPE,
            "files": {kind: file.sha256 for kind, file in sample.media.items() if kind != "audio"},
            "part": [sample.start_s, sample.end_s] if "video" in sample.media else None,
            "form": "video and audio" if form == "video" and "audio" in stage.model.consumes() else form,
            "frames": stage.model.most_frames() if form == "frames" else None,
            "detector": materials.detector.identity if materials.detector and form == "mouth" else None,
        }
        | _recipe(stage, {form} if form else set(), has_sound(materials, sample_id, video))
    )


def has_sound(materials: Materials, sample_id: str, video: str) -> bool:
    return bool(materials.samples[sample_id].samples) and (video == NO_VIDEO or materials.views[video].sound)


def picture_key(materials: Materials, stage: Stage, face_id: str, video: str) -> str:
    """A box or landmarks enter only where they shape the picture, so that adding a model bills no other."""
    face, lipsync = materials.faces[face_id], materials.lipsync.get(video)
    return files.digest(
        {
            "recipe": PICTURE_RECIPE,
            "image": face.image.sha256,
            "wav2lip": lipsync and [lipsync.checkpoint.sha256, lipsync.precision, face.geometry.box],
            "landmarks": face.geometry.landmarks if "mouth" in stage.inputs else None,
        }
        | _recipe(stage, stage.inputs & VISUAL, sound=True)
    )


def _recipe(stage: Stage, forms: Set[Input], sound: bool) -> dict[str, int]:
    recipe = stage.model.key_recipe(forms | (stage.inputs & {"audio"} if sound and stage.hears else set()))
    return {"model's recipe": recipe} if recipe else {}


def blocks(stage: Stage, materials: Materials, seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
    """First the cells without a face, many clips a block; then one clip with many faces a block.

    The order is random, so that drift or an early stop falls on no one group. It follows from the seed
    and the files' contents, and not from ids or the order of rows.
    """
    if stage.judging:
        return _trial_blocks(stage, earlier)
    if stage.scripted:
        return _scripted_blocks(stage, materials, seed)
    if materials.samples:
        return _sample_blocks(stage, materials, seed, earlier)
    return _clip_blocks(stage, materials, seed, earlier)


def _trial_blocks(stage: Stage, responses: Earlier) -> Iterator[list[Cell]]:
    """In the order of the trials. One item's stay together, so that a trial that recurs is paid for once."""
    assert stage.judging
    _, method, rubric, _, trials = stage.judging
    schema = json.dumps(stage.json_schema) if stage.json_schema else ""
    block: list[Cell] = []
    for before, trial in zip([trials[0], *trials], trials, strict=False):
        if len(block) >= (BLOCK_TRIALS if trial.item == before.item else BLOCK_CLIPS):
            yield block
            block = []
        key = prompt = None
        if all((trial.judged, place) in responses for place in trial.shown):
            texts = [responses[trial.judged, place] for place in trial.shown]
            prompt = judging.prompt(method, rubric, trial.question, texts)
            key = cell_key(stage.key + files.digest([prompt, schema]), 0)
        block.append(Cell(key, f"{stage.key[:16]}/{method}", "", NO_VIDEO, None, None, prompt))
    yield block


def _scripted_blocks(stage: Stage, materials: Materials, seed: int) -> Iterator[list[Cell]]:
    """Every voice and noise of one text has the same key, and is in the same block."""
    texts = {name: item.text for name, item in materials.items.items()}
    alike = grouped(_shuffled(texts, [seed]), texts.__getitem__)

    def cells(name: str) -> Iterator[Cell]:
        clip_id, sample_id = (None, name) if materials.samples else (name, None)
        prompt = (stage.prompt or "").replace(TRANSCRIPT, texts[name])
        for noise, repeat in product(materials.noises, range(stage.repeats)):
            key = cell_key(stage.key + files.digest(texts[name]), repeat)
            yield Cell(
                key, f"{stage.key[:16]}/text", noise, NO_VIDEO, None, clip_id, prompt, sample_id, repeat
            )

    for start in range(0, len(alike), BLOCK_CLIPS):
        yield [cell for names in alike[start : start + BLOCK_CLIPS] for name in names for cell in cells(name)]


def _sample_blocks(stage: Stage, materials: Materials, seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
    samples = _shuffled({name: sample.content for name, sample in materials.samples.items()}, [seed])

    def cells(sample_id: str, video: str) -> Iterator[Cell]:
        picture = "" if video == NO_VIDEO else sample_picture_key(materials, stage, sample_id, video)
        heard = stage.upstream is not None or (stage.hears and has_sound(materials, sample_id, video))
        for noise in materials.noises:
            stem, prompt = (
                _asked(stage, materials, sample_id, noise, earlier) if heard else (stage.key, stage.prompt)
            )
            for repeat in range(stage.repeats):
                key = stem and cell_key(stem + picture, repeat)
                yield Cell(
                    key, f"{stage.key[:16]}/no-face", noise, video, None, None, prompt, sample_id, repeat
                )

    for videos in filter(None, ([NO_VIDEO] * stage.faceless, stage.videos)):
        for start in range(0, len(samples), BLOCK_CLIPS):
            yield [
                cell
                for name in samples[start : start + BLOCK_CLIPS]
                for video in videos
                for cell in cells(name, video)
            ]


def _clip_blocks(stage: Stage, materials: Materials, seed: int, earlier: Earlier) -> Iterator[list[Cell]]:
    clips = _shuffled({name: clip.content for name, clip in materials.clips.items()}, [seed])
    pictures = {
        (video, face_id): picture_key(materials, stage, face_id, video)
        for video in stage.videos
        for face_id in materials.faces
    }

    def cells(clip_id: str, shown: Sequence[tuple[str, str | None]], folder: str) -> Iterator[Cell]:
        partition = f"{stage.key[:16]}/{folder}"
        sounds = [(noise, *_asked(stage, materials, clip_id, noise, earlier)) for noise in materials.noises]
        for video, face_id in shown:
            picture = "" if face_id is None else pictures[video, face_id]
            for noise, stem, prompt in sounds:
                for repeat in range(stage.repeats):
                    key = stem and cell_key(stem + picture, repeat)
                    yield Cell(key, partition, noise, video, face_id, clip_id, prompt, None, repeat)

    for start in range(0, len(clips) if stage.faceless else 0, BLOCK_CLIPS):
        some = clips[start : start + BLOCK_CLIPS]
        yield [cell for clip_id in some for cell in cells(clip_id, [(NO_VIDEO, None)], "no-face")]
    images = {name: face.image.sha256 for name, face in materials.faces.items()}
    for clip_id in clips if stage.videos else ():
        folder = materials.clips[clip_id].content[:16]
        faces = _shuffled(images, [seed, int(folder, 16)])
        size = _faces_a_block(stage, materials, clip_id)
        for start in range(0, len(faces), size):
            shown = [(video, face_id) for video in stage.videos for face_id in faces[start : start + size]]
            yield list(cells(clip_id, shown, folder))


def _asked(
    stage: Stage, materials: Materials, clip_id: str, noise: str, earlier: Earlier
) -> tuple[str | None, str | None]:
    """All of a key but the picture, and the prompt."""
    stem = stage.key + sound_key(materials, clip_id, noise)
    if stage.upstream is None:
        return stem, stage.prompt
    if (transcript := earlier.get((clip_id, noise))) is None:
        return None, None
    transcript = said.transcript(transcript, materials.items[clip_id].text)
    # Services reject an empty message, which would drop just the voices that the recogniser failed.
    return stem + files.digest(transcript), (stage.prompt or "").replace(TRANSCRIPT, transcript) or "..."


def _shuffled(contents: Mapping[str, str], seed: list[int]) -> list[str]:
    names = sorted(contents, key=contents.__getitem__)
    return [names[index] for index in np.random.default_rng(seed).permutation(len(names))]


def _faces_a_block(stage: Stage, materials: Materials, clip_id: str) -> int:
    frames = frame_count(materials.clips[clip_id].samples) * len(materials.lipsync.keys() & set(stage.videos))
    bytes_a_face = frames * sum(_BYTES_A_FRAME.get(kind, 0) for kind in stage.inputs)
    return max(1, min(BLOCK_FACES, BLOCK_BYTES // max(1, bytes_a_face)))
