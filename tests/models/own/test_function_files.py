"""`type: python`, with a function in a file."""

import shutil

import pytest

import avgrid
from support.own import answer, design, exported, key, said, write
from support.studies import avgrid_cli, cells, toy_study

MINE = {"type": "python", "function": "mine.py:transcribe"}
WITH_HELPERS = {
    "mine.py": """
        import helper

        def transcribe(request):
            from net.layers import top
            return f"{helper.WORD} {top.WORD}"
    """,
    "helper.py": "from deeper import WORD",
    "deeper.py": "WORD = 'one'",
    "net/__init__.py": "",
    "net/layers/top.py": "from ..low import WORD",
    "net/low.py": "WORD = 'two'",
}


def write_all(folder, sources):
    for name, source in sources.items():
        write(folder, name, source)


def test_the_key_holds_the_file_and_what_it_imports_and_nothing_else(tmp_path):
    write_all(home := tmp_path / "here", WITH_HELPERS)
    seen = [key(home, MINE)]
    write(home, "plots.py", "import helper")
    (home / "deeper.py").write_bytes(b"WORD = 'one'")
    (home / "mine.py").write_bytes((home / "mine.py").read_bytes().replace(b"\n", b"\r\n"))
    assert key(shutil.copytree(home, tmp_path / "moved"), MINE) == seen[0]
    for name in WITH_HELPERS:
        with open(home / name, "a") as file:
            file.write("\nEDITED = 1")
        seen.append(key(home, MINE))
    assert len(set(seen)) == len(seen)


def test_a_run_answers_with_the_code_that_was_planned(tmp_path, without_ray):
    write_all(tmp_path, WITH_HELPERS)
    planned = design(tmp_path, MINE)
    write(tmp_path, "deeper.py", "WORD = 'won'")
    write(tmp_path, "mine.py", "def transcribe(request): return 'edited'")
    shutil.rmtree(tmp_path / "net")
    assert [each.answer for each in answer(planned, tmp_path / "run")["m"]] == ["one two"] * 2


def test_two_files_of_one_name_keep_their_own_helpers(tmp_path, without_ray):
    for word in ("a", "b"):
        write_all(tmp_path / word, WITH_HELPERS | {"deeper.py": f"WORD = '{word}'"})
    models = {word: MINE | {"function": f"{word}/mine.py:transcribe"} for word in "ab"}
    found = answer(design(tmp_path, models=models), tmp_path / "run")
    assert [found[word][0].answer for word in "ab"] == ["a two", "b two"]

    write(tmp_path, "b/deeper.py", "WORD = 'a'")  # alike, and each may read the files beside it
    with pytest.raises(avgrid.InputError, match="'a' and 'b' differ only in what no key holds"):
        design(tmp_path, models=models)


def test_a_file_may_have_the_name_of_the_library_that_it_wraps(tmp_path, without_ray):
    write(tmp_path, "numpy.py", "import numpy\ndef f(request): return str(numpy.size(request.audio))")
    assert said(tmp_path, MINE | {"function": "numpy.py:f"}) == ["4800"] * 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "mine.py does not exist"),
        ("x = 1\ndef transcribe(request:\n", "mine.py, line 2: '(' was never closed"),
        ("def transcribe(request): ...\nreturn", "line 2: 'return' outside function"),
        ("def transcribes(request): ...", "has no function 'transcribe'. Did you mean 'transcribes'?"),
        ("class A:\n  def transcribe(self, request): ...", "has no function 'transcribe'"),
        ("def transcribe(audio, rate): ...", "line 1: transcribe must take one argument"),
        ("import broken\ntranscribe = str", "broken.py, line 1"),
        ("import no_such_one\ntranscribe = str", "line 1: there is no module 'no_such_one'"),
        ("from . import broken\ntranscribe = str", "Import the module by its name"),
        ("transcribe = str".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_plan_refuses_a_bad_file(tmp_path, source, message):
    write(tmp_path, "broken.py", "def")
    if source:
        (tmp_path / "mine.py").write_bytes(source if isinstance(source, bytes) else source.encode())
    result = avgrid_cli("plan", toy_study(tmp_path, 0, 1, models={"m": MINE}))
    assert result.code == 2 and message in " ".join(result.err.split())


def test_only_a_worker_runs_the_file(tmp_path, without_ray):
    source = "\ufeffopen('ran', 'a').write('.')\ndef transcribe(request): return 'one'"
    write(tmp_path, "mine.py", source)
    study = toy_study(tmp_path, 0, 2, models={"m": MINE})
    assert avgrid.plan(study).cells == 2 and not (tmp_path / "ran").exists()
    assert said(tmp_path, MINE) == ["one"] * 2
    (tmp_path / "mine.py").unlink()
    assert len(exported(tmp_path, "m")) == 2 and (tmp_path / "ran").read_text() == "."


def test_what_a_function_returns_or_raises(tmp_path, without_ray, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "from-the-shell-1")
    source = """
        import os, avgrid
        PASSWORD = "correct horse"
        replies = ["one", avgrid.Answer("no", "refused"), None, "", KeyError, "two"]

        async def transcribe(request):
            if (reply := replies.pop(0)) is KeyError:
                raise KeyError(f"{PASSWORD} {os.environ['MY_API_KEY']}")
            return reply
    """
    write(tmp_path, "mine.py", source)
    found = answer(design(tmp_path, MINE | {"batch_size": 8}, repeats=3), tmp_path / "run")["m"]
    assert sorted((each.status, each.error or each.answer) for each in found) == [
        ("empty", ""),
        ("failed", "KeyError: '[secret] [secret]'"),
        ("failed", "TypeError: the function must return a str or an avgrid.Answer, not NoneType"),
        ("ok", "one"),
        ("ok", "two"),
        ("refused", "no"),
    ]


def test_a_file_that_fails_as_it_loads_is_bad_input_and_keeps_its_secret(tmp_path, without_ray):
    write(tmp_path, "mine.py", "transcribe = dict(password='correct horse')\nraise OSError(transcribe)")
    with pytest.raises(avgrid.InputError, match=r"mine.py could not be imported .*'\[secret\]'"):
        said(tmp_path, MINE)


@pytest.mark.parametrize(
    ("named", "path", "listed"),
    [("w.onnx", "w.onnx", []), ("net", "net/model.safetensors", []), ("", "a/b/words.txt", ["a"])],
)
def test_weights_are_in_the_key(tmp_path, named, path, listed):
    write(tmp_path, "mine.py", f"LOG, WEIGHTS, transcribe = 'log.txt', {named!r}, str")
    write(tmp_path, path, "1")
    first = key(tmp_path, MINE | {"files": listed})
    write(tmp_path, "log.txt", "a call")
    assert key(tmp_path, MINE | {"files": listed}) == first
    write(tmp_path, path, "2")
    assert key(tmp_path, MINE | {"files": listed}) != first


def test_the_variables_that_it_names_are_in_the_key_but_for_secrets(tmp_path, monkeypatch):
    write(tmp_path, "mine.py", "import os\ntranscribe = [*map(os.getenv, ['SIZE', 'ASR_API_KEY', 'TMP'])]")
    first = key(tmp_path, MINE)
    for name in ("ASR_API_KEY", "TMP", "UNNAMED"):
        monkeypatch.setenv(name, "other")
    assert key(tmp_path, MINE) == first
    monkeypatch.setenv("SIZE", "tiny")
    large = MINE | {"runtime_env": {"env_vars": {"SIZE": "large"}}}
    assert len({first, key(tmp_path, MINE), key(tmp_path, large)}) == 3


def test_models_that_differ_only_in_their_libraries_do_not_share_answers(tmp_path):
    write(tmp_path, "mine.py", "transcribe = str")
    old, new = (MINE | {"runtime_env": {"pip": [f"asr=={number}"]}} for number in (1, 2))
    with pytest.raises(avgrid.InputError, match=r"'a' and 'b.first' differ only"):
        design(tmp_path, models={"a": old, "b": {"type": "cascade", "first": new, "second": MINE}})


def test_weights_that_change_during_a_run_answer_nothing(tmp_path, without_ray):
    source = """
        def transcribe(request, calls=[]):
            calls.append(1)
            if len(calls) == 2:
                open("w.bin", "w").write("retrained")
            return open("w.bin").read()
    """
    write_all(tmp_path, {"mine.py": source, "w.bin": "one"})
    changed = f"{tmp_path / 'w.bin'} changed after the run began. Run the study again."
    assert sorted(said(tmp_path, MINE)) == [changed, "one"]


@pytest.mark.slow
def test_on_ray_an_edit_asks_again_and_nothing_else_does(tmp_path):
    write_all(tmp_path, WITH_HELPERS)
    study = toy_study(tmp_path, models={"m": MINE | {"inputs": ["audio", "image"]}})
    for word, asked in (("one", 8), ("one", 0), ("won", 8)):
        write(tmp_path, "deeper.py", f"WORD = '{word}'")
        assert avgrid.run(study, tmp_path / "run", quiet=True).answers.asked == asked
        assert [cell["answer"] for cell in cells(tmp_path / "run")] == [f"{word} two"] * 8
