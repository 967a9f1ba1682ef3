"""Tables in memory, against the files that they would be saved as."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from avgrid.errors import InputError
from avgrid.tables.memory import MemoryTable
from avgrid.tables.read import read_table


def values(table):
    return [row.values for row in read_table(MemoryTable.of(table, "the table") or str(table)).rows]


def test_a_data_frame_reads_as_its_csv_file(tmp_path):
    frame = pd.DataFrame(
        {
            "Clip ID": ["001", "NA", " c "],
            "audio": [Path("a/1.wav"), "2.wav", None],
            "accent": pd.Categorical(["x", None, "y"]),
            "band": pd.cut([10, 50, np.nan], [0, 18, 99]),
            "count": pd.array([1, pd.NA, 2**60 + 1], "Int64"),
            "score": [0.1, np.nan, 1e-7],
            "mixed": [1, "two", np.float64(3.5)],
            "nothing": [None, pd.NA, np.nan],
            "day": pd.to_datetime(["2024-03-01", None, "2024-03-02"]),
            7: pd.array(["a", None, "b"], "string"),
        }
    ).set_index("Clip ID")
    frame.to_csv(tmp_path / "t.csv")
    assert values(frame) == values(tmp_path / "t.csv")
    assert values(frame)[0]["clip_id"] == "001"


def test_other_types_read_as_their_parquet_file(tmp_path):
    frame = pd.DataFrame(
        {
            "age": [31.0, np.nan],
            "right": [True, False],
            "maybe": [True, None],
            "box": [np.array([1, 2]), np.array([3, 4])],
            "raw": [b"text", None],
            "small": np.float32([0.1, 2]),
        }
    )
    frame.to_parquet(tmp_path / "t.parquet")
    arrow = pa.Table.from_pandas(frame)

    class Stream:
        __arrow_c_stream__ = arrow.__arrow_c_stream__

    for table in (frame, frame.convert_dtypes(dtype_backend="pyarrow"), arrow, arrow.to_reader(1), Stream()):
        assert values(table) == values(tmp_path / "t.parquet")


def test_media_in_any_form_read_as_a_word():
    file = {"bytes": b"\0" * 99, "path": None}
    forms = [file, [file], file["bytes"], np.zeros(16_000), {"array": np.zeros(9), "sampling_rate": 16_000}]
    (row,) = values(pd.DataFrame({place: [form] for place, form in enumerate(forms)}))
    assert list(row.values()) == ["(embedded)"] * 5


def test_only_an_index_with_a_name_is_a_column():
    frame = pd.DataFrame({"a": ["x", "y"], "b": [1, 2], "c": [3, 4]})
    for same in (frame.set_index(["a", "b"]), frame.set_index("a", drop=False), frame.set_axis([5, 5])):
        assert values(same) == values(frame)


def test_the_hash_follows_the_text_alone():
    table = pa.table({"a": ["x", "y", "z"], "b": [1, 2, None]})
    same = [table.to_pandas(), pa.concat_tables([table[:1], table[1:]])]
    other = [table[:2], table.rename_columns(["a", "c"]), table.take([1, 0, 2])]
    hashes = [MemoryTable.of(each, "t").sha256 for each in (table, *same, *other)]
    assert len(set(hashes[:3])) == 1 and len(set(hashes)) == 4


def test_what_is_no_table_is_none_and_a_bad_one_is_named():
    for value in (
        "t.csv",
        Path("t.csv"),
        None,
        {"a": [1]},
        pd.Series([1]),
        pa.chunked_array([[1]]),
        pa.Table,
    ):
        assert MemoryTable.of(value, "t") is None
    with pytest.raises(InputError, match="the table has no rows"):
        values(pd.DataFrame({"a": []}))
    with pytest.raises(InputError, match="the table, row 1: the column 'a' appears 2 times"):
        values(pd.DataFrame([[1, 2]], columns=["a", "a"]))
