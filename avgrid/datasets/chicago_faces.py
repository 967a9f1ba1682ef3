"""The Chicago Face Database and its India set: each person once, with a neutral expression."""

import re
from collections import defaultdict

from avgrid.datasets.dataset import Dataset, name_of, require_folder, some, walk
from avgrid.errors import InputError
from avgrid.tables.read import column_name
from avgrid.tables.records import readings
from avgrid.tables.write import Entry

ETHNICITIES = {"A": "Asian", "B": "Black", "I": "Indian", "L": "Latino", "M": "Multiracial", "W": "White"}
GENDERS = {"F": "Female", "M": "Male"}

# A number alone is not a person: AF-200 and WF-200 are two. The shot's number differs between
# the workbook and the image for one person, and four people have two shots, so it is no part of the id.
_PERSON = re.compile(r"([A-Z][FM])-?(\d+)", re.IGNORECASE)
_NEUTRAL = re.compile(r"CFD-([A-Z][FM]-\d+)-\d+(-\d+)?-N\.(jpe?g|png)", re.IGNORECASE)
_SELF_REPORTS = ("ethnicityself", "genderself", "ageself")  # the other columns are raters' impressions


def read(source: str, *, multiracial: bool = False) -> Dataset:
    require_folder(source, "the Chicago Face Database's folder")
    paths, notes = list(walk(source)), []
    shots = defaultdict(list)
    for path in paths:
        if neutral := _NEUTRAL.fullmatch(name_of(path)):
            shots[neutral[1].upper()].append(path)
    if not shots:
        raise InputError(
            f"{source} holds no neutral photograph with a name like CFD-AF-200-228-N.jpg. "
            "Give the Chicago Face Database's folder, unpacked."
        )
    workbooks = [path for path in paths if re.fullmatch(r"CFD.*norming.*\.xlsx", name_of(path), re.I)]
    reports = _self_reports(workbooks[-1]) if workbooks else {}
    if not workbooks:
        notes.append(
            "No norming workbook was found. The labels are the self-reported letters of the files' names."
        )
    faces: list[Entry] = []
    remarks = defaultdict(list)
    for person, own in sorted(shots.items()):
        ethnicity, gender, age = reports.get(person, (person[0], person[1], ""))
        if person[0] == "I":  # one of the India set's two sheets leaves it blank for everyone
            ethnicity = ethnicity or "I"
        if ethnicity not in ETHNICITIES or gender not in GENDERS:
            remarks["did not report a known ethnicity and gender, and were left out"].append(person)
            continue
        if ethnicity == "M" and not multiracial:
            remarks["are in the multiracial set, which only --multiracial takes in"].append(person)
            continue
        if workbooks and person not in reports:
            remarks["are not in the workbook, and have the labels of their files' names"].append(person)
        if ethnicity + gender != person[:2]:
            remarks["have other labels in the workbook than in their files' names; the former hold"].append(
                person
            )
        if len(own) > 1:
            remarks["have several neutral photographs, of which the first was taken"].append(person)
        labels = {"ethnicity": ETHNICITIES[ethnicity], "gender": GENDERS[gender], "age": age}
        faces.append({"face_id": person, "image": min(own, key=name_of), **labels})
    for person in reports:
        if person not in shots and (multiracial or person[0] != "M"):
            remarks["are in the workbook, but have no neutral photograph here"].append(person)
    notes += [f"People who {what} ({len(people)}): {some(people)}." for what, people in remarks.items()]
    groups = {(face["ethnicity"], face["gender"]) for face in faces}
    usual = [(e, g) for e in ETHNICITIES.values() if e != "Multiracial" for g in GENDERS.values()]
    if absent := [" × ".join(group) for group in usual if group not in groups]:
        notes.append(
            f"There is no face of {some(absent, 10)}. Check that the CFD and India sets are both there."
        )
    return Dataset(
        columns=["face_id", "image", "ethnicity", "gender", "age"],
        entries=lambda notes: iter(faces),
        person="face_id",
        by=["ethnicity", "gender"],
        sources=workbooks,
        exact=True,
        notes=notes,
    )


def _self_reports(workbook: str) -> dict[str, tuple[str, ...]]:
    """Each person's ethnicity, gender and age, from whichever sheet has them."""
    reports: dict[str, tuple[str, ...]] = {}
    with readings(workbook) as sheets:
        for sheet in sheets:
            for header in sheet.head:
                names = [column_name(cell).replace("_", "") for cell in header[1]]
                if {"model", *_SELF_REPORTS[:2]} <= set(names):
                    break
            else:
                continue
            for number, values in sheet.records(header):
                cells = dict(zip(names, values, strict=False))
                if number > header[0] and (model := _PERSON.match(cells.get("model", ""))):
                    person = f"{model[1].upper()}-{model[2]}"
                    earlier = reports.get(person, ("", "", ""))
                    found = (cells.get(name, "").upper() for name in _SELF_REPORTS)
                    reports[person] = tuple(old or new for old, new in zip(earlier, found, strict=True))
    if not reports:
        raise InputError(
            f"{workbook} has no sheet with the columns Model, EthnicitySelf and GenderSelf. "
            "Give version 3.0's workbook, or move this one away to take the labels from the files' names."
        )
    return reports
