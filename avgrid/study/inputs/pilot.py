"""A few faces of each group, for a pilot whose answers the full run reuses."""

from collections.abc import Collection, Mapping

from avgrid import files
from avgrid.errors import InputError
from avgrid.models.base import grouped
from avgrid.study.attributes import full_name
from avgrid.study.inputs.items import Face
from avgrid.study.spec import Study


def pilot_faces(
    study: Study, faces: Mapping[str, Face], known: Collection[str], count: int
) -> dict[str, Face]:
    """A group is one combination of all the attributes compared. A larger pilot holds a smaller one."""
    if not faces or count < 1:
        raise InputError("--faces-per-group needs a study with faces, and a number of at least 1.")
    names = [full_name(name, known) for entry in study.analysis.comparisons() for name in entry]
    shuffled = sorted(faces, key=lambda face_id: files.digest([study.seed, faces[face_id].image.sha256]))
    groups = grouped(shuffled, lambda face_id: tuple(map(faces[face_id].attributes.get, names)))
    chosen = {face_id for group in groups for face_id in group[:count]}
    return {face_id: face for face_id, face in faces.items() if face_id in chosen}
