"""JSON in each of its layouts, and any table in gzip, each against the clean file."""

import gzip
import json

import pandas as pd
import pytest

from avgrid.errors import InputError
from avgrid.tables.read import open_table, read_table

ROWS = [
    {"id": "001", "text": 'She said "no",\u2028twice', "age": "31"},
    {"id": "b", "text": "NA", "age": ""},
    {"id": "c", "text": "Café", "age": "4.5"},
]
FRAME = pd.DataFrame(ROWS).assign(age=[31, None, 4.5])
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
LAYOUTS = {
    "lines": LINES,
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "two arrays joined": json.dumps(ROWS[:1]) + "\n" + json.dumps(ROWS[1:]),
    "wrapped": json.dumps({"version": 1, "results": ROWS}),
    "lists": json.dumps(FRAME.to_dict("list")),
    "pandas": FRAME.to_json(),
    "pandas, after a filter": FRAME.set_axis([7, 2, 40]).to_json(indent=1),
    **{f"pandas {orient}": FRAME.to_json(orient=orient) for orient in ("records", "index", "split")},
    "pandas table": FRAME.to_json(orient="table", index=False),
}


def values(folder, name, content, required=("id", "text")):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [row.values for row in open_table(str(folder / name), required).rows]


@pytest.mark.parametrize("required", [("id", "text"), ()])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_of_json_reads_as_the_clean_file(tmp_path, layout, required):
    assert values(tmp_path, "t.json", LAYOUTS[layout], required) == ROWS


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_the_keys_of_rows_become_a_column(tmp_path, orient):
    found = values(tmp_path, "t.json", FRAME.set_index("id").to_json(orient=orient), [])
    assert [{"id": row.pop("index")} | row for row in found] == ROWS


def test_a_single_line_is_a_row_though_it_holds_a_list_of_objects(tmp_path):
    row = ROWS[0] | {"words": [{"text": "She", "start": 0, "end": 1, "score": 1, "speaker": 1}]}
    assert [found["id"] for found in values(tmp_path, "t.json", json.dumps(row))] == ["001"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(ROWS, indent=1)[:-30], "line 14: this is not JSON, or is cut short"),
        (LINES[:-9], "row 3: this is not a JSON object"),
        (FRAME.to_json(orient="values"), "row 1: .* its columns have no names"),
        (json.dumps({"dev": ROWS, "test": ROWS[:1]}), "has no column 'id'. Its columns are: dev, test"),
        ('{"a": {"id": 1}, "a": {"id": 2}}', "has the key 'a' twice"),
        ('{"id": 1}\n{"id": 2, "id": 3}', "row 2: an object has the key 'id' twice"),
        ("[]", "has no rows"),
        ("{}", "has no rows"),
        ("[" * 100_000, "this is not JSON"),
    ],
    ids=range(9),
)
def test_json_that_is_no_table_names_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=f"t.json.*{message}"):
        values(tmp_path, "t.json", content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl.gz", LINES.encode()),
        ("t.json.gz", FRAME.to_json().encode()),
        ("t.CSV.GZ", FRAME.astype(object).assign(age=["31", "", "4.5"]).to_csv(index=False).encode("utf-16")),
        ("t.parquet.gz", FRAME.to_parquet()),
    ],
    ids=range(4),
)
def test_gzip_reads_as_what_it_holds(tmp_path, name, content):
    assert values(tmp_path, name, gzip.compress(content)) == ROWS
    assert values(tmp_path, name, gzip.compress(content[:21]) + gzip.compress(content[21:])) == ROWS
    assert values(tmp_path, name, content) == ROWS  # as a browser leaves it


def test_gzip_that_is_cut_or_damaged_anywhere_is_never_misread(tmp_path):
    whole = gzip.compress(LINES.encode())
    for at in range(2, len(whole)):
        with pytest.raises(InputError, match="cut short or damaged"):
            values(tmp_path, "t.jsonl.gz", whole[:at])
    for at in range(10, len(whole)):  # what comes sooner only describes the file
        with pytest.raises(InputError, match="cut short or damaged"):
            values(tmp_path, "t.jsonl.gz", whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])


@pytest.mark.parametrize("name", ["t.csv", "t.json"])
def test_media_that_were_saved_as_text_read_as_a_word(tmp_path, name):
    audio = [{"bytes": b"RIFF\0" * 999, "path": "a.wav"}, {"bytes": None, "path": "b.wav"}]
    frame = pd.DataFrame({"id": ["a", "b"], "audio": audio})
    (frame.to_csv if name == "t.csv" else frame.to_json)(tmp_path / name)
    table = read_table(str(tmp_path / name))
    assert [row.values["audio"] for row in table.rows] == ["(embedded)", "b.wav"]
    with pytest.raises(InputError, match="is a file's content, and not its path"):
        table.file(table.rows[0], "audio")
