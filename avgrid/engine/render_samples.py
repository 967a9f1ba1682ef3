"""From samples to requests. Media reach the model as they are, unless a condition says otherwise."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from avgrid.errors import InputError
from avgrid.models.base import Request
from avgrid.stimuli import sound
from avgrid.stimuli.face import mouth_tracking
from avgrid.stimuli.media import audio, footage, video
from avgrid.stimuli.media import images as faces
from avgrid.study.cells import grid
from avgrid.study.cells.grid import Cell
from avgrid.study.inputs.samples import Sample, picture_input
from avgrid.study.materials import Materials
from avgrid.study.spec import NO_VIDEO
from avgrid.study.stages import Stage


def sample_requests(
    stage: Stage, materials: Materials, pcm_of: Callable[..., np.ndarray], cells: Sequence[Cell]
) -> list[Request]:
    """The media for the cells of one scene. `pcm_of` decodes a file, or a part of one."""
    sample_id, condition = cells[0].sample_id, cells[0].video
    assert sample_id is not None
    sample = materials.samples[sample_id]
    heard = stage.hears and grid.has_sound(materials, sample_id, condition)
    form = (
        None
        if condition == NO_VIDEO
        else picture_input(sample.media.keys(), stage.inputs, materials.views[condition])
    )
    picture = Request(**_picture(sample, form, stage, materials))
    if form:
        picture = dataclasses.replace(
            picture, picture_key=grid.sample_picture_key(materials, stage, sample_id, condition)
        )
    speech = pcm_of(sample.audio, sample.start_s, sample.end_s) if heard else None
    track, requests = None, {}
    for name in dict.fromkeys(cell.noise for cell in cells):
        level, parts = materials.noises[name], dict[str, Any]()
        pcm = sound.mix(speech, pcm_of(level.audio), level.snr_db) if level and speech is not None else speech
        if pcm is not None:
            parts["audio_key"] = grid.sound_key(materials, sample_id, name)
        if form == "video" and (whole := _as_recorded(sample, muted=pcm is None, noisy=pcm is not speech)):
            parts["video"] = whole
        elif form == "video":
            track = track or video.encode_picture(map(even, _frames(sample)))
            parts["video"] = track if pcm is None else video.mux(track, video.encode_sound(pcm))
        # A file holds its own sound, but some servers drop that, and then the study asks for both.
        wanted = stage.model.consumes() if form == "video" else stage.inputs
        if pcm is not None and (form is None or "audio" in wanted):
            parts["audio"] = audio.to_float(pcm)
        requests[name] = dataclasses.replace(picture, **parts)
    return [requests[cell.noise] for cell in cells]


def _frames(sample: Sample) -> Iterator[np.ndarray]:
    file = sample.media["video"]
    return footage.frames(file.read(), file.path, sample.start_s, sample.end_s)


def even(frame: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(frame[: len(frame) // 2 * 2, : frame.shape[1] // 2 * 2])  # H.264 needs that


def _as_recorded(sample: Sample, *, muted: bool, noisy: bool) -> bytes | None:
    """The user's own file, if it is an MP4 and no condition changes it."""
    if noisy or sample.start_s or sample.end_s:
        return None
    file = sample.media["video"]
    data = file.read()
    is_mp4 = data[4:8] == b"ftyp" and data[8:10] != b"qt"
    return data if is_mp4 and not (muted and footage.probe(data, file.path).has_audio) else None


def _picture(sample: Sample, form: str | None, stage: Stage, materials: Materials) -> dict[str, Any]:
    if form == "mouth":
        assert materials.detector
        crops = mouth_tracking.crops(partial(_frames, sample), materials.detector)
        return {"mouth": crops[: video.frame_count(sample.samples)] if sample.samples else crops}
    if form == "frames":
        frames = _spaced(sample, stage.model.most_frames())
        return {"frames": frames, "fps": min(video.FPS, len(frames) / sample.duration_s)}
    if form == "image" and "video" in sample.media:
        return {"image": _spaced(sample, 1)[0]}
    images = {kind: file for kind, file in sample.media.items() if form == "image" and kind != "audio"}
    return {kind: np.asarray(faces.decode(file.read(), file.path)) for kind, file in images.items()}


def _spaced(sample: Sample, most: int) -> np.ndarray:
    wanted = set(video.spaced(max(1, round(sample.duration_s * video.FPS)), most))
    frames = [
        frame for index, frame in enumerate(islice(_frames(sample), max(wanted) + 1)) if index in wanted
    ]
    if len(frames) < max(1, 0.9 * len(wanted)):
        raise InputError(f"{sample.media['video'].path} has fewer frames than its length says. Replace it.")
    return np.stack(frames)
