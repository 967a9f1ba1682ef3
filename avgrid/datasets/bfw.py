"""Balanced Faces in the Wild: pairs of photographs, of one person or of two."""

from collections.abc import Iterator

from avgrid import files
from avgrid.datasets.chicago_faces import ETHNICITIES, GENDERS
from avgrid.datasets.dataset import Dataset, name_of, some, stem, walk
from avgrid.errors import InputError
from avgrid.tables.read import require, stream_table
from avgrid.tables.write import Entry

# The folder of each subgroup, such as asian_females, and its letters.
_SUBGROUPS = {f"{ETHNICITIES[e]}_{GENDERS[g]}s".lower(): e + g for e in "ABIW" for g in GENDERS}
# As its authors list them: one photograph of another person, and two cartoons.
_KNOWN_ERRORS = {
    "asian_females/n002509/0139_03.jpg",
    "white_females/n003391/0017_02.jpg",
    "asian_males/n006741/0275_02.jpg",
}
_SAME = {"1": "true", "1.0": "true", "true": "true", "0": "false", "0.0": "false", "false": "false"}
_DEPTH = 4


def read(source: str, *, media_root: str | None = None) -> Dataset:
    folder = source if files.is_folder(source) else files.parent(source)
    path = _pair_table(source) if folder == source else source
    if files.suffix(path) in (".pkl", ".pickle"):
        raise InputError(
            f"{path} is a pickle, which can run code when it is read. Give the CSV of the pairs."
        )
    root = media_root or _image_root(folder)

    def pairs(notes: list[str]) -> Iterator[Entry]:
        errors = crossed = 0
        with stream_table(path, ["p1", "p2", "label"]) as (table, rows):
            require(table, ["p1", "p2", "label"])
            for row in rows:
                images = [row.values[column].replace("\\", "/") for column in ("p1", "p2")]
                if not _KNOWN_ERRORS.isdisjoint(images):
                    errors += 1
                    continue
                first, second = (image.split("/")[-3:] for image in images)
                for parts, image in zip((first, second), images, strict=True):
                    if len(parts) < 3 or parts[0] not in _SUBGROUPS:
                        raise InputError(
                            f"{table.place(row)}: '{image}' is not like asian_females/n000009/0010_01.jpg. "
                            "Give the pair table as it was published."
                        )
                if not (same := _SAME.get(row.values["label"].lower())):
                    raise InputError(f"{table.place(row)}: label is '{row.values['label']}'. Write 1 or 0.")
                one, other = _SUBGROUPS[first[0]], _SUBGROUPS[second[0]]
                crossed += one != other
                yield {
                    "sample_id": f"{first[1]}/{stem(first[2])}~{second[1]}/{stem(second[2])}",
                    "image": files.join(root, *first),
                    "image2": files.join(root, *second),
                    "subject": first[1],
                    "same": same,
                    "subgroup": one if one == other else "",
                    "ethnicity": ETHNICITIES[one[0]] if one[0] == other[0] else "",
                    "gender": GENDERS[one[1]] if one[1] == other[1] else "",
                    "fold": row.values.get("fold", ""),
                }
        notes += table.notes
        if errors:
            notes.append(f"Left out {errors:,} pairs with a photograph that BFW's authors list as an error.")
        if crossed:
            notes.append(
                f"{crossed:,} pairs cross two subgroups. A label is blank where the two people differ."
            )

    return Dataset(
        columns=[
            "sample_id",
            "image",
            "image2",
            "subject",
            "same",
            "subgroup",
            "ethnicity",
            "gender",
            "fold",
        ],
        entries=pairs,
        person="subject",
        by=["subgroup"],
        sources=[path],
        halves="same",
    )


def _pair_table(folder: str) -> str:
    found = [path for path in walk(folder, skip=_SUBGROUPS, depth=_DEPTH) if "datatable" in name_of(path)]
    tables = [path for path in found if files.suffix(path) == ".csv"]
    if len(tables) > 1:
        raise InputError(f"{folder} holds several pair tables: {some(tables)}. Give one of them.")
    if not found:
        raise InputError(f"{folder} holds no bfw-<version>-datatable.csv. Give that file, or its folder.")
    return (tables or found)[0]


def _image_root(folder: str) -> str:
    roots, level = [], [folder]
    for _ in range(_DEPTH):
        listings = {path: files.listing(path) for path in level if files.is_folder(path)}
        roots += [path for path, names in listings.items() if not _SUBGROUPS.keys().isdisjoint(names)]
        level = [
            files.join(path, name)
            for path, names in listings.items()
            for name in names
            if path not in roots and name != "__MACOSX"
        ]
    if len(roots) > 1:  # cropped and uncropped faces give different results
        raise InputError(
            f"{folder} holds several sets of photographs: {some(roots)}. Pick one with --media-root."
        )
    return roots[0] if roots else folder
