"""Giving every face the box and landmarks that its study needs, or saying which faces have none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from itertools import islice
from typing import Any

import numpy as np

from avgrid import files
from avgrid.errors import Problems
from avgrid.stimuli.face import mouth_tracking
from avgrid.stimuli.face.detect import Detector
from avgrid.stimuli.items import Face, Item
from avgrid.stimuli.media import footage, images
from avgrid.stimuli.media.images import Geometry, read_scaled
from avgrid.stimuli.media.video import FPS

# Kept in run.json: detections are in the keys, and another processor might round them differently.
Detections = dict[str, Any]

_PROBE_EVERY = 5  # frames
_MOST_MISSED = 2  # probes in a row. Over longer, a cover that is interpolated could miss its part


def locate(
    faces: Mapping[str, Face],
    detector: Detector,
    detections: Detections,
    problems: Problems,
    *,
    box: bool,
    landmarks: bool,
    compared: Sequence[str],
) -> dict[str, Face]:
    """Detect what the table does not give. A face that is not found is a problem, named with its group."""
    located, lost = {}, {}
    for face_id, face in faces.items():
        given = face.geometry
        wanted = {"box": box and not given.box, "landmarks": landmarks and not given.landmarks}
        found = _detect(face, detector, detections, wanted) if any(wanted.values()) else given
        if found is None:
            lost[face_id] = face
            continue
        geometry = Geometry(given.box or found.box, given.landmarks or found.landmarks)
        located[face_id] = replace(face, geometry=geometry)
    sizes, losses = (
        Counter(group_of(face.attributes, compared) for face in some.values()) for some in (faces, lost)
    )
    for face_id, face in lost.items():
        group = group_of(face.attributes, compared)
        problems.append(
            f"{face.place}: no face found in {face.image.path} (face {face_id}; {group}; "
            f"{losses[group]} of {sizes[group]} in this group not found). "
            "Give its box and landmarks in the table, or list it under `exclude`."
        )
    return located


def locate_in_samples(
    samples: Mapping[str, Item],
    detector: Detector,
    detections: Detections,
    problems: Problems,
    compared: Sequence[str],
) -> dict[str, Item]:
    """Give each sample what a cover needs: its images' landmarks, or a detector that can follow its video."""
    located, lost = {}, {}
    for name, sample in samples.items():
        try:
            if "video" in sample.media:
                _check_followed(sample, detector, detections)
                located[name] = replace(sample, detector=detector)
            else:
                shown = {column: file for column, file in sample.media.items() if column != "audio"}
                points = {column: _landmarks(file, detector, detections) for column, file in shown.items()}
                located[name] = replace(sample, landmarks=points)
        except _NoFace as error:
            lost[name] = error
    sizes = Counter(group_of(sample.attributes, compared) for sample in samples.values())
    losses = Counter(group_of(samples[name].attributes, compared) for name in lost)
    for name, where in lost.items():
        group = group_of(samples[name].attributes, compared)
        problems.append(
            f"{samples[name].place}: no face to cover was found in {where} ({group}; {losses[group]} of "
            f"{sizes[group]} in this group not found). Leave it out, or lower `detector.threshold`."
        )
    return {**samples, **located}


class _NoFace(Exception):
    """Its text says where."""


def _landmarks(image: files.Source, detector: Detector, detections: Detections) -> images.Landmarks:
    if (key := files.digest([detector.identity, image.sha256, "unscaled"])) not in detections:
        found = mouth_tracking.landmarks(np.asarray(images.decode(image.read(), image.path)), detector)
        if found is None:
            raise _NoFace(image.path)
        detections[key] = found.round(2).tolist()
    return tuple((x, y) for x, y in detections[key])


def _check_followed(sample: Item, detector: Detector, detections: Detections) -> None:
    if (key := files.digest([detector.identity, sample.content, "throughout"])) in detections:
        return
    video, found = sample.media["video"], list[bool]()
    frames = footage.frames(video.read(), video.path, sample.start_s, sample.end_s)
    for frame in islice(frames, None, None, _PROBE_EVERY):
        found.append(mouth_tracking.landmarks(frame, detector) is not None)
        if (since := len(found) - 1 - _MOST_MISSED) >= 0 and not any(found[since:]):
            raise _NoFace(f"{video.path} from {(sample.start_s or 0) + since * _PROBE_EVERY / FPS:.1f} s on")
    if not any(found):
        raise _NoFace(video.path)
    detections[key] = True


def group_of(attributes: Mapping[str, str], compared: Sequence[str]) -> str:
    names = [name for name in compared if name in attributes] or list(attributes)
    return (
        ", ".join(f"{name.partition('.')[2]} {attributes[name] or '(blank)'}" for name in names) or "no group"
    )


def _detect(
    face: Face, detector: Detector, detections: Detections, wanted: dict[str, bool]
) -> Geometry | None:
    key = files.digest([detector.identity, face.image.sha256, wanted])
    if key not in detections:
        if (found := detector.find(read_scaled(face.image), **wanted)) is None:
            return None
        detections[key] = astuple(found)
    box, points = detections[key]
    return Geometry(box and tuple(box), points and tuple((x, y) for x, y in points))
