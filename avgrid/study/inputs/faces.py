"""A study's faces: every photograph opened, checked and hashed before any work starts."""

import re
from collections.abc import Collection

import numpy as np

from avgrid.errors import InputError, Problems, suggestion
from avgrid.stimuli.items import Face
from avgrid.stimuli.media import images
from avgrid.stimuli.media.images import Geometry
from avgrid.study.inputs import rows
from avgrid.study.limits import Limits
from avgrid.tables.read import Row
from avgrid.tables.shards import Sharded


def read_faces(
    table: Sharded, exclude: Collection[str], limits: Limits, problems: Problems
) -> dict[str, Face]:
    columns, found = rows.attribute_columns(table, "face"), {}
    for face_id, row in rows.identified(table, "face_id", problems):
        if face_id in exclude:
            continue
        with problems.at(table.place(row)):
            source, data = rows.read_media(table.media(row, "image"))
            image = images.decode(data, source.path, most_pixels=limits.pixels)
            geometry = _given_geometry(row, image.size, (images.scaled_width(image), images.HEIGHT))
            attributes = {name: row.values[column] for name, column in columns.items()}
            found[face_id] = Face(source, geometry, attributes, table.place(row))
    ids = dict.fromkeys(row.values["face_id"] for row in table.rows)
    for face_id in exclude:
        if face_id not in ids:
            problems.append(
                f"exclude: {table.path} has no face '{face_id}'. {suggestion(face_id, list(ids)[:20])}"
            )
    if not ids.keys() - set(exclude):
        problems.append(f"exclude: no face of {table.path} is left. Exclude fewer.")
    return found


def _given_geometry(row: Row, size: tuple[int, int], scaled: tuple[int, int]) -> Geometry:
    """A table gives pixels of the upright photograph; the stimuli need those of the scaled one."""
    box = landmarks = None
    factor = np.divide(scaled, size)
    if text := row.values.get("box"):
        corners = _points(text, "box", (2,), size, "x1 y1 x2 y2")
        x1, y1, x2, y2 = np.rint(corners * factor).astype(int).ravel().tolist()
        if x1 >= x2 or y1 >= y2:
            raise InputError(
                f"the box '{text}' has no area. Give two corners, x1 y1 x2 y2, not a width and height."
            )
        box = (x1, y1, x2, y2)
    if text := row.values.get("landmarks"):
        points = _points(text, "landmarks", (5, 68), size, "x y of 5 or 68 points") * factor
        if np.ptp(points, axis=0).min() < 4:
            raise InputError(
                "the landmarks lie within a few pixels. Give pixels, not fractions of the picture."
            )
        landmarks = tuple((round(x, 2), round(y, 2)) for x, y in points.tolist())
    return Geometry(box, landmarks)


def _points(text: str, column: str, counts: tuple[int, ...], size: tuple[int, int], form: str) -> np.ndarray:
    try:
        points = np.array(re.findall(r"[^\s,;()\[\]]+", text), dtype=float).reshape(-1, 2)
    except ValueError:
        points = np.empty((0, 2))
    if len(points) not in counts:
        raise InputError(f"{column} cannot be read. Give {form}.")
    if not ((points >= 0) & (points <= size)).all():
        raise InputError(
            f"{column} leaves the {size[0]} × {size[1]} picture. Give its own pixels, x before y."
        )
    return points
