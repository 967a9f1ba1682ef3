"""Every reader of text takes the same encodings, and refuses the same."""

import codecs
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avgrid import text
from avgrid.datasets import annotations
from avgrid.errors import InputError
from avgrid.ratings import results
from avgrid.speech.script import Speech
from avgrid.study.load import load_settings, load_study
from avgrid.tables.read import read_table

WORD = "Přepiš řeč"
MODELS = "clips: c.csv\nmodels: {m: {type: whisper, model: m}}\n"


def prompt_in(path):
    with open(f"{path}.yaml", "w") as file:
        file.write(f"name: n\ntask: {{prompt: {{file: {path}}}}}\n{MODELS}")
    return load_study(f"{path}.yaml").task.prompt.removeprefix("One\n")


READERS = {
    "table.csv": (f"id,word\n1,{WORD}\n", lambda path: read_table(path).rows[0].values["word"]),
    "table.jsonl": (f' \n{{"word": "{WORD}"}}\n', lambda path: read_table(path).rows[0].values["word"]),
    "study.yaml": (f"seed: 1\nname: {WORD}\n{MODELS}", lambda path: load_study(path).name),
    "speech.yaml": (
        f"prompts: p.csv\nhesitation: {{fillers: [{WORD}]}}\nvoices: v.csv\n",
        lambda path: load_settings(path, Speech, "").hesitation.fillers[0],
    ),
    "prompt.txt": (f"One\n{WORD}\n", prompt_in),
    "annotations.json": (f'[\n{{"word": "{WORD}"}}]', lambda path: annotations.load(path, "id")[0]["word"]),
    "ratings.json": (f'[\n{{"rater": "{WORD}"}}]', lambda path: next(results._rows(path))[1]["rater"]),
}


@pytest.mark.parametrize("name", READERS)
def test_utf_8_and_marked_utf_16_are_read(tmp_path, name):
    content, read = READERS[name]
    for mark, encoding, end in [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\r"),
    ]:
        (tmp_path / name).write_bytes(mark + content.replace("\n", end).encode(encoding))
        assert read(str(tmp_path / name)) == WORD


@pytest.mark.parametrize("name", READERS)
def test_any_other_encoding_is_refused_with_its_line_and_remedy(tmp_path, name):
    content, read = READERS[name]
    for encoding, line in {"cp1250": 2, "utf-16-le": 1, "utf-16-be": 1, "utf-32": 1, "utf-32-be": 1}.items():
        (tmp_path / name).write_bytes(content.encode(encoding))
        with pytest.raises(InputError, match=f"{name}, line {line}: .*Save the file as UTF-8"):
            read(str(tmp_path / name))


@given(st.text("ab\r\né𝄞\x0c\u2028"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.integers(1, 5))
def test_lines_do_not_depend_on_where_a_chunk_ends(content, encoding, size):
    class Trickle(io.BytesIO):
        def read(self, most):
            return super().read(size)

    data = content.encode(encoding)
    expected = list(io.TextIOWrapper(io.BytesIO(data), encoding))
    assert list(text.lines(Trickle(data), "f")) == expected
    with pytest.raises(InputError, match=f"line {''.join(expected).count(chr(10)) + 1}:"):
        list(text.lines(Trickle(data + b"\xd8"), "f"))


def test_a_large_file_streams_and_a_late_fault_is_still_found():
    file = io.BytesIO(b"a,b\n" * 1_000_000 + "é".encode("cp1252"))
    lines = text.lines(file, "f")
    assert next(lines) == "a,b\n" and file.tell() < 1_000_000
    with pytest.raises(InputError, match="line 1000001:"):
        list(lines)


def test_a_parquet_column_of_bytes_is_utf_8_unless_it_is_no_text(tmp_path):
    def read(encoding):
        columns = {"text": [b"one", WORD.encode(encoding)], "audio": [b"\xff\xfb", b"RIFF\0\xff"]}
        pq.write_table(pa.table(columns), path := str(tmp_path / "clips.parquet"))
        return [row.values["text"] for row in read_table(path, ["text"]).rows]

    assert read("utf-8") == ["one", WORD]
    with pytest.raises(InputError, match="row 2: the column 'text' is not text in UTF-8"):
        read("cp1250")
