"""Giving every face the box and landmarks that its study needs, or saying which faces have none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

from avgrid import files
from avgrid.errors import Problems
from avgrid.stimuli.face.detect import Detector
from avgrid.stimuli.items import Face
from avgrid.stimuli.media.images import Geometry, read_scaled

# Kept in run.json: detections are in the keys, and another processor might round them differently.
Detections = dict[str, Any]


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
