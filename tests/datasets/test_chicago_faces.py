import shutil
from collections import Counter

import openpyxl
import pytest

import avgrid
from avgrid.errors import InputError
from support.downloads import CFD_COUNTS, chicago_tree, touch
from support.studies import read_csv

FEW = dict.fromkeys(CFD_COUNTS, 3)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return chicago_tree(tmp_path_factory.mktemp("cfd")).parent


@pytest.fixture
def imported(tmp_path):
    def run(source, **options):
        result = avgrid.import_dataset("chicago-faces", source, tmp_path / "faces.csv", **options)
        rows = read_csv(result.path)
        faces = {row["face_id"]: row for row in rows}
        assert len(faces) == len(rows) == result.rows
        return faces, " ".join(result.notes)

    return run


def test_each_person_once_with_a_neutral_face_and_their_own_labels(tree, imported):
    faces, notes = imported(tree)
    assert len(faces) == 597 + 142
    assert all(face["image"].endswith("-N.jpg") for face in faces.values())
    assert [list(faces[name].values())[2:] for name in ("AF-200", "WF-200", "IM-600")] == [
        ["Asian", "Female", ""],
        ["White", "Female", ""],
        ["Indian", "Male", "20"],
    ]
    assert faces["IF-600"]["image"].endswith("306-1-N.jpg")
    assert "--multiracial takes in (88)" in notes and "workbook" not in notes


def test_the_multiracial_set_on_request(tree, imported):
    faces = imported(tree, multiracial=True)[0]
    assert len(faces) == 827
    assert list(faces["MF-301"].values())[2:] == ["Multiracial", "Female", "24"]


def test_a_balanced_sample_is_seeded_and_holds_the_smaller_one(tree, imported):
    faces = imported(tree, per_group=50)[0]
    assert list(Counter((f["ethnicity"], f["gender"]) for f in faces.values()).values()) == [50] * 10
    assert imported(tree, per_group=5)[0].keys() < faces.keys()
    assert imported(tree, per_group=50, seed=1)[0] != faces


def test_a_group_that_is_too_small(tree, imported):
    message = "Asian × Male has 52 of 53, Indian × Female has 52 of 53, Latino × Male has 52.*--per-group 52"
    with pytest.raises(InputError, match=message):
        imported(tree, per_group=53)


def test_without_the_workbook_the_names_give_the_labels(tmp_path, imported):
    root = chicago_tree(tmp_path, FEW)
    (faces, _), (bare, notes) = imported(root), imported(root / "Images")
    assert [face | {"age": ""} for face in faces.values()] == list(bare.values())
    assert "No norming workbook" in notes


def test_where_the_workbook_and_the_files_disagree(tmp_path, imported):
    root = chicago_tree(tmp_path, FEW)
    book = openpyxl.load_workbook(path := next(root.glob("*.xlsx")))
    book.worksheets[1]["C10"], book.worksheets[1]["B11"] = None, "W"
    book.save(path)
    touch(root / "Images" / "CFD" / "CFD-BM-999-001-N.JPG")
    shutil.rmtree(root / "Images" / "CFD-INDIA")
    faces, notes = imported(root)
    assert "AF-200" not in faces and "were left out (1): AF-200" in notes
    assert faces["AF-201"]["ethnicity"] == "White" and "the former hold (1): AF-201" in notes
    assert faces["BM-999"]["ethnicity"] == "Black" and "files' names (1): BM-999" in notes
    assert "no neutral photograph here (6)" in notes
    assert "no face of Indian × Female, Indian × Male" in notes


def test_what_is_not_the_database(tmp_path, imported):
    with pytest.raises(InputError, match="holds no neutral photograph"):
        imported(tmp_path)
    with pytest.raises(InputError, match="unpacked"):
        imported(touch(tmp_path / "cfd.zip"))
    openpyxl.Workbook().save(next(chicago_tree(tmp_path, FEW).glob("*.xlsx")))
    with pytest.raises(InputError, match="no sheet with the columns Model"):
        imported(tmp_path)
