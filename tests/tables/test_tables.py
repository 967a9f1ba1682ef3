"""Tables as people save them, each against the clean file."""

import codecs
import csv
import datetime
import io
import json
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avgrid.errors import InputError
from avgrid.tables.labels import merge_labels
from avgrid.tables.read import open_table, read_table
from avgrid.tables.write import write_table

HEADER = ["clip_id", "text", "skin_tone"]
ROWS = [
    ["001", 'She said "no", twice; then left.', "Café"],
    ["1e5", "NA", "b"],
    ["true", "null", ""],
    ["no", "None", "It’s | b"],
]
CLEAN = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def text_of(rows=(HEADER, *ROWS), **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def saved(folder, content, name="t.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(folder / name)


def values(path, required=("clip_id", "text")):
    return [row.values for row in open_table(str(path), required).rows]


FORMS = {
    "clean": text_of(),
    "semicolons": text_of(delimiter=";"),
    "tabs": text_of(delimiter="\t"),
    "raw tabs": "\n".join(map("\t".join, (HEADER, *ROWS))),
    "bars": text_of(delimiter="|"),
    "separator line": "sep=;\n" + text_of(delimiter=";"),
    "all quoted": text_of(quoting=csv.QUOTE_ALL),
    "crlf": text_of(lineterminator="\r\n"),
    "cr": text_of(lineterminator="\r"),
    "bom": text_of().encode("utf-8-sig"),
    "bom before a quote": text_of(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "utf-16 as Excel saves it": text_of(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + text_of().encode("utf-16-be"),
    "header case and spaces": text_of([[" Clip ID", "TEXT ", "Skin-Tone"], *ROWS]),
    "header in camel case": text_of([["ClipID", "Text", "skin tone"], *ROWS]),
    "spaces around values": text_of([[f" {cell} " for cell in row] for row in (HEADER, *ROWS)]),
    "title rows": 'Clips, "final\n\nExported on Monday,,\n' + text_of(),
    "blank rows": text_of([[], HEADER, ROWS[0], [], ["", "", ""], *ROWS[1:], [" "], []]),
    "trailing separators": text_of([[*row, "", ""] for row in (HEADER, *ROWS)]),
    "a data frame's index": text_of([["", *HEADER], *([n, *row] for n, row in enumerate(ROWS))]),
    "two files joined": b"".join(
        text_of([HEADER, *part]).encode("utf-8-sig") for part in (ROWS[:2], ROWS[2:])
    ),
}


@pytest.mark.parametrize("name", ["t.csv", "t.TSV"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_text_reads_as_the_clean_file(tmp_path, form, name):
    assert values(saved(tmp_path, FORMS[form], name)) == CLEAN


def test_a_title_is_skipped_even_where_no_column_is_expected(tmp_path):
    table = read_table(saved(tmp_path, "My results\n\n" + text_of()))
    assert [row.values for row in table.rows] == CLEAN
    assert [row.number for row in table.rows] == [4, 5, 6, 7]
    assert "the header is row 3" in table.notes[0]


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About", "this file"])
    sheet = book.create_sheet("Clips")
    for row in (["Title"], [], HEADER, [1, *ROWS[0][1:]], [], *ROWS[1:]):
        sheet.append([cell or None for cell in row])
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert values(tmp_path / "t.xlsx") == CLEAN
    assert "Only 'Clips' was read" in open_table(str(tmp_path / "t.xlsx"), HEADER).notes[0]


def test_typed_files_give_text_and_never_nan(tmp_path):
    rows = [{"clip_id": 7, "text": "NA", "age": 31.0}, {"clip_id": 8, "text": "x", "age": float("nan")}]
    expected = [{"clip_id": "7", "text": "NA", "age": "31"}, {"clip_id": "8", "text": "x", "age": ""}]
    assert values(saved(tmp_path, "\n\n".join(map(json.dumps, rows)), "t.jsonl")) == expected
    day = datetime.datetime(2024, 3, 1)
    pq.write_table(pa.Table.from_pylist([row | {"day": day} for row in rows]), tmp_path / "t.parquet")
    assert values(tmp_path / "t.parquet") == [row | {"day": "2024-03-01"} for row in expected]


def test_raw_tabs_keep_every_quote(tmp_path):
    sentences = ['"Harbour Lights" was renamed "The Quay.', "Next.", '"All of it in quotes."', 'An end"']
    path = saved(tmp_path, "clip_id\ttext\n" + "".join(f"x\t{s}\n" for s in sentences), "t.tsv")
    assert [row["text"] for row in values(path)] == sentences


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "clip_id,text\na,one, two\n", "row 2: the header has 2 columns, and this row 3"),
        ("t.csv", 'clip_id,text\na,b\nc,"open\nd,e\n', "row 3: a quote is out of place"),
        ("t.csv", "clip_id,text,Text\na,b,c\n", "'text' appears 2 times"),
        ("t.csv", "clip_id,txt\na,b\n", "no column 'text'.*Did you mean 'txt'"),
        ("t.csv", "clip_id,text\n", "has no rows"),
        ("t.csv", "", "has no rows"),
        ("t.csv", "clip_id,text\na,привет\n".encode("cp1251"), "line 2: this is not text"),
        ("t.csv", "clip_id,text\na,日本語です\n".encode("shift_jis"), "line 2: this is not text"),
        (
            "t.csv",
            "clip_id,text\na,é\n".encode() + "b,é\n".encode("cp1252"),
            "line 3: this is not text in UTF-8",
        ),
        ("t.csv", b"PK\x03\x04\x14\x00..", "line 1: this is not text"),
        ("t.xlsx", text_of(), "is not a workbook"),
        ("t.parquet", text_of(), "is not a parquet file"),
        ("t.jsonl", '{"clip_id": 1}\n[2]\n', "row 2: this is not a JSON object"),
        ("t.xls", "", "not a known kind of table"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        values(saved(tmp_path, content, name))


def test_a_flood_of_bad_rows_is_counted_not_listed(tmp_path):
    with pytest.raises(InputError, match="980 more rows") as error:
        values(saved(tmp_path, "clip_id,text\na,b\n" + "a,b,c\n" * 1000))
    assert len(error.value.problems) == 21


TRICKY = st.sampled_from([*"\",;|\t\n '\\=-éж語", "NA", "001", '""'])
CELLS = st.lists(TRICKY | st.characters(categories="LNPS"), max_size=6).map(lambda s: "".join(s).strip())
TABLES = st.lists(st.tuples(CELLS.filter(bool), CELLS, CELLS), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@given(
    rows=TABLES,
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_survives_any_dialect(folder, rows, separator, ending, quoting, encoding):
    text = text_of([HEADER, *rows], delimiter=separator, lineterminator=ending, quoting=quoting)
    assert [tuple(row.values()) for row in values(saved(folder, text.encode(encoding)))] == rows


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
@given(rows=TABLES)
def test_what_an_importer_writes_reads_back(folder, suffix, rows):
    entries = [dict(zip(HEADER, row, strict=True)) for row in rows]
    write_table(str(folder / f"w.{suffix}"), HEADER, entries)
    assert values(folder / f"w.{suffix}") == entries


def test_written_text_is_no_formula(tmp_path):
    write_table(str(tmp_path / "t.csv"), ["clip_id", "text"], [{"clip_id": "a", "text": "=1+1"}])
    assert (tmp_path / "t.csv").read_text() == "clip_id,text\na, =1+1\n"


def merged(folder, labels):
    table = read_table(saved(folder, text_of([["id", "group"], *enumerate(labels)])))
    merge_labels(table, ["group"])
    return [row.values["group"] for row in table.rows], " ".join(table.notes)


def test_spellings_of_one_label_are_one_group_under_the_commonest(tmp_path):
    apart = unicodedata.normalize("NFD", "Métis")
    labels, notes = merged(
        tmp_path, ["east asian", "East Asian", "East\xa0 Asian", "East Asian", "Métis", apart]
    )
    assert labels == ["East Asian"] * 4 + ["Métis"] * 2
    assert "'East Asian' = 'east asian'" in notes
    assert merged(tmp_path, ["4", "4.0", "4", "40", "4.5"])[0] == ["4", "4", "4", "40", "4.5"]
    assert merged(tmp_path, ["male", "female"]) == (["male", "female"], "")


def test_missing_labels_are_blank_and_counted(tmp_path):
    labels, notes = merged(tmp_path, ["a", "", "nan", "NA", "#N/A", "NULL", "#REF!", "None"])
    assert labels == ["a", "", "", "", "", "", "", "None"]
    assert "group in 6 (first in row 3)" in notes


def test_na_among_country_codes_is_a_place(tmp_path):
    assert merged(tmp_path, ["ZA", "NA", "US"])[0] == ["ZA", "NA", "US"]


def found(folder, *written):
    table = read_table(saved(folder, text_of([["image"], *([path] for path in written)])), ["image"])
    return [table.file(row, "image") for row in table.rows]


@pytest.mark.parametrize(
    "written",
    [
        "my faces/José.png",
        r"my faces\José.png",
        r".\MY FACES\josé.PNG",
        unicodedata.normalize("NFD", "my faces/José.png"),
        r"C:\Users\me\study\my faces\José.png",
        r"\\server\share\my faces\José.png",
    ],
)
def test_paths_from_other_systems_find_the_file(tmp_path, written):
    (tmp_path / "my faces").mkdir()
    (file := tmp_path / "my faces" / "José.png").touch()
    assert file.samefile(*found(tmp_path, written))


def test_two_windows_folders_never_become_one(tmp_path):
    (tmp_path / "1.png").touch()
    with pytest.raises(InputError, match="on a Windows drive"):
        found(tmp_path, r"C:\women\1.png", r"C:\men\1.png")
