"""The files that users' code reads and writes as it runs."""

import shutil
import time

import pytest

from support.own import answer, design, said, session, write
from support.studies import toy_study

MINE = {"type": "python", "function": "mine.py:transcribe"}
COUNTING = """
def transcribe(request):
    with open("calls.log", "a") as log:
        log.write(".")
    return word()
"""


def edit(folder, name, text):
    write(folder, name, text)
    time.sleep(0.03)  # a newer file is taken to be the function's own


def calls(folder):
    return len((folder / "calls.log").read_text())


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("word.txt", "WORD = open('word.txt').read()\nword = lambda: WORD"),
        ("../data/word.txt", "word = lambda: open('../data/word.txt', 'r+').read()"),
        ("say.sh", "import subprocess\nword = lambda: subprocess.check_output(['sh', 'say.sh'], text=True)"),
        (
            "../lib/far.py",
            "import os, sys\nsys.path.insert(0, os.path.abspath('../li' + 'b'))\n"
            "from far import WORD\ndel sys.modules['far'], sys.path[0]\nword = lambda: WORD",
        ),
    ],
)
def test_an_edit_of_what_it_reads_asks_again_and_nothing_else_does(tmp_path, without_ray, name, reading):
    write(home := tmp_path / "study", "mine.py", reading + COUNTING)
    for word, asked in (("one", 2), ("one", 2), ("three", 4), ("three", 4), ("one", 4)):
        edit(home, name, {"py": f"WORD = {word!r}", "sh": f"printf {word}"}.get(name[-2:], word))
        assert (said(home, MINE), calls(home)) == ([word] * 2, asked)


def test_what_it_writes_is_its_own(tmp_path, without_ray):
    source = """
        import os, pathlib, soundfile
        COUNT = pathlib.Path("count.txt")
        START = COUNT.read_text()

        def word():
            pathlib.Path("next").write_text(str(int(COUNT.read_text()) + 1))
            os.replace("next", COUNT)
            soundfile.write("heard.wav", [0.1] * int(COUNT.read_text()), 16000)
            with open("turns.txt", "r+") as turns:
                turns.write(turns.read())
            return open("heard.wav", "rb").read(4).decode()
    """
    write(tmp_path, "mine.py", source + COUNTING.replace("\n", "\n        "))
    write(tmp_path, "turns.txt", ".")
    edit(tmp_path, "count.txt", "0")
    for repeats in (1, 1, 2, 2):
        assert said(tmp_path, MINE, repeats=repeats) == ["RIFF"] * 2 * repeats
        assert calls(tmp_path) == 2 * repeats


def test_a_copy_of_the_code_reads_the_files_beside_it(tmp_path, without_ray):
    source = "import pathlib\nword = pathlib.Path(__file__).with_name('word.txt').read_text" + COUNTING
    for word in "ab":
        write(tmp_path / "study", f"{word}/mine.py", source)
        edit(tmp_path / "study", f"{word}/word.txt", word)
        assert said(tmp_path / "study", MINE | {"function": f"{word}/mine.py:transcribe"}) == [word] * 2
    moved = shutil.move(tmp_path / "study", tmp_path / "moved")
    assert (said(moved, MINE | {"function": "b/mine.py:transcribe"}), calls(moved)) == (["b"] * 2, 4)


def test_an_object_reads_a_file_outside_the_studys_folder(tmp_path, without_ray):
    cell = f"def model(request): return open({str(tmp_path / 'word.txt')!r}).read()"
    toy_study(home := tmp_path / "study", 0)
    for word in ("one", "two"):
        edit(tmp_path, "word.txt", word)
        assert said(home, session(cell)["model"]) == [word] * 2


def test_a_file_that_changes_during_a_run_answers_nothing(tmp_path, without_ray):
    write(tmp_path, "mine.py", "def transcribe(request): return open('word.txt').read()")
    edit(tmp_path, "word.txt", "one")
    assert said(tmp_path, MINE) == ["one"] * 2
    planned = design(tmp_path, MINE, tmp_path / "run", repeats=2)
    write(tmp_path, "word.txt", "two")
    found = {each.error or each.answer for each in answer(planned, tmp_path / "run")["m"]}
    assert found == {"one", f"{tmp_path / 'word.txt'} changed after the run began. Run the study again."}
