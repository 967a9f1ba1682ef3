"""avgrid replaces and removes only what its record says that it wrote."""

import json
import os
import shutil
from pathlib import Path

import pytest

import avgrid
from avgrid import files, owned
from avgrid.errors import InputError
from support import s3 as s3_server
from support.downloads import voice_table
from support.studies import avgrid_cli, toy_study, write_sound, write_table
from support.transcripts import analyzed, as_before_the_record, speakers

ROWS = speakers({"a": 0.1, "b": 0.3}, size=5, clips=1)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def plant(folder, *names):
    for name in names:
        files.write(str(folder / name), b'{"mine": 1}')
    return {folder / name: b'{"mine": 1}' for name in names}


def put(out, outdated=(), **texts):
    with owned.Folder(out).replacing(outdated) as scratch:
        for name, text in texts.items():
            Path(scratch, name).write_text(text)


@pytest.fixture(params=["disk", "bucket"])
def out(request, tmp_path, monkeypatch):
    if request.param == "disk":
        yield str(tmp_path / "out")
    else:
        with s3_server.serve(monkeypatch) as server:
            yield server.uri("out")


def test_only_unchanged_files_of_our_own_are_replaced_or_removed(out):
    put(out, a="1", b="1", c="1")
    for name in "cd":
        files.write(files.join(out, name), b"mine")
    for name, cause in (("c", "was changed"), ("d", "is not on record")):
        with pytest.raises(InputError, match=cause):
            put(out, **{"a": "2", name: "2"})
        assert files.read(files.join(out, "a")) == b"1"
    put(out, outdated=["b", "c", "d"], a="2")
    assert {n: files.read(files.join(out, n)) for n in files.listing(out)} == {
        "a": b"2",
        "c": b"mine",
        "d": b"mine",
    }
    assert len(files.listing(files.join(out, owned.RECORD))) == 1


@pytest.mark.parametrize("steps", range(7))
def test_a_kill_at_any_point_leaves_no_file_that_is_taken_for_the_users(tmp_path, monkeypatch, steps):
    put(out := str(tmp_path), a="1", b="1")
    left = [steps]

    def until_killed(action):
        def step(*args):
            if (left.append(left[-1] - 1), left[-1])[1] < 0:
                raise KeyboardInterrupt
            action(*args)

        return step

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for name in ("write", "copy", "remove"):
            patch.setattr(files, name, until_killed(getattr(files, name)))
        put(out, outdated=["b"], a="2", c="2")
    put(out, outdated=["b", "c"], a="3")
    assert files.listing(out) == ["a"] and (tmp_path / "a").read_text() == "3"


def test_links_and_what_they_point_to_are_the_users(tmp_path):
    put(out := str(tmp_path / "out"), a="1")
    (tmp_path / "out/a").rename(tmp_path / "kept")
    (tmp_path / "out/a").symlink_to(tmp_path / "kept")
    (tmp_path / "out/b").symlink_to(tmp_path / "nowhere")
    for name in "ab":
        with pytest.raises(InputError, match="symbolic link"):
            put(out, **{name: "2"})
    put(out, a="1")  # what it holds already
    put(out, outdated=["a", "b", "../kept"], c="1")
    assert (tmp_path / "out/a").is_symlink() and (tmp_path / "out/b").is_symlink()
    assert (tmp_path / "kept").read_text() == "1"


@pytest.mark.parametrize("name", ["plots/gaps.svg", "tables", "report.json", "report.html/index.html"])
@pytest.mark.usefixtures("drawn")
def test_analyze_refuses_a_users_file_and_writes_nothing(tmp_path, name):
    mine = plant(tmp_path / "out", name)
    with pytest.raises(InputError, match=name.partition("/")[0]):
        analyzed(tmp_path, ROWS)
    assert contents(tmp_path / "out") == mine


def test_analyze_keeps_its_input_under_any_name(tmp_path):
    write_table(table := tmp_path / "repeats.csv", [row | {"repeat": n} for row in ROWS for n in (0, 1)])
    (tmp_path / "here").symlink_to(tmp_path)
    before = table.read_bytes()
    result = avgrid_cli("analyze", table, "--unit", "speaker", "--out", tmp_path / "here")
    assert result.code == 2 and "is an input" in result.err and table.read_bytes() == before


def test_a_report_from_before_the_record_is_made_again_and_kept(tmp_path):
    analyzed(tmp_path, ROWS)
    as_before_the_record(tmp_path / "out")
    (tmp_path / "out/gaps.csv").write_text("edited")
    result = avgrid_cli("analyze", tmp_path / "answers.csv", "--unit", "speaker", "--out", tmp_path / "out")
    assert f"are kept in {tmp_path / 'out/earlier'}" in result.out
    assert (tmp_path / "out/earlier/gaps.csv").read_text() == "edited"
    assert (tmp_path / "out/gaps.csv").read_text().startswith("stage,")


def test_a_report_is_known_wherever_it_is_copied_without_its_hidden_folder(tmp_path):
    for name, rows in (("a", ROWS), ("b", ROWS[1:])):
        os.mkdir(tmp_path / name)
        analyzed(tmp_path / name, rows)
    for name in "bc":  # over another report, and to a new place
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(tmp_path / "a/out", tmp_path / name / "out", ignore=hidden, dirs_exist_ok=True)
    analyzed(tmp_path / "b", ROWS[2:])
    assert not (tmp_path / "b/out/earlier").exists()
    for name in ("gaps.csv", "report.json"):
        path = tmp_path / "c/out" / name
        path.write_bytes(edited := path.read_bytes().replace(b"accent", b"Accent"))
        with pytest.raises(InputError, match=name):
            analyzed(tmp_path / "c", ROWS)
        assert path.read_bytes() == edited
        path.unlink()
    analyzed(tmp_path / "c", ROWS[1:])
    assert not (tmp_path / "c/out/earlier").exists()


def test_the_record_in_a_shared_folder_shuts_no_other_user_out(tmp_path, monkeypatch):
    def denied(path):
        raise PermissionError(path)

    tmp_path.chmod(0o1777)
    put(str(tmp_path), a="1")
    assert (tmp_path / owned.RECORD).stat().st_mode == tmp_path.stat().st_mode
    monkeypatch.setattr(files, "remove", denied)
    for text in "12":
        put(str(tmp_path), b=text)
    assert (tmp_path / "b").read_text() == "2"


@pytest.mark.parametrize("command", ["import", "transitions"])
def test_a_table_is_replaced_until_it_is_edited(tmp_path, command):
    def write(number):
        if command == "import":
            return avgrid.import_dataset("common-voice", tmp_path / "en", out, per_group=number)
        return avgrid.make_transitions(tmp_path / "segments.csv", out, labels=["act"], longest_s=number)

    voice_table(tmp_path / "en", [{"accents": "England English"}] * 3)
    (tmp_path / "v.mp4").touch()
    segments = [{"video": "v.mp4", "start_s": 5 * n, "end_s": 5 * n + 5, "act": n} for n in (0, 1)]
    write_table(tmp_path / "segments.csv", segments)
    out, made = tmp_path / "table.csv", []
    for number in (1, 2):
        write(number)
        made.append(out.read_bytes())
    out.write_bytes(edited := made[1].replace(b"\n", b"\r\n"))
    with pytest.raises(InputError, match="was changed"):
        write(1)
    assert made[0] != made[1] and out.read_bytes() == edited


@pytest.mark.usefixtures("without_ray")
class TestRuns:
    @pytest.mark.parametrize("name", ["staged/a.mp4", "report/report.html", "inputs/a.csv", "claims/a.json"])
    def test_a_users_folder_is_no_run_folder(self, tmp_path, name):
        mine = plant(tmp_path / "run", name)
        result = avgrid_cli("run", toy_study(tmp_path), "--out", tmp_path / "run")
        assert result.code == 2 and "holds other files" in result.err and contents(tmp_path / "run") == mine

    def test_files_added_to_a_run_folder_stay(self, tmp_path):
        avgrid.run(toy_study(tmp_path), run := tmp_path / "run", quiet=True)
        hashed = "0" * 32 + ".parquet"
        mine = plant(run, f"inputs/{hashed}", f"manifest/{hashed}", "claims/a.json", "report/plots/a.svg")
        mine |= plant(run, "notes.txt")
        part = next(run.glob("answers/*/*/*.parquet"))
        for name in [f"{n}.parquet" for n in range(5)] + [f"{n:032}.parquet" for n in range(2)]:
            shutil.copy(part, part.with_name(name))
        mine |= {part.with_name(f"{n}.parquet"): part.read_bytes() for n in range(5)}
        (run / "run.json").unlink()
        assert avgrid.run(toy_study(tmp_path, 6), run, quiet=True).status.complete
        assert mine.items() <= contents(run).items() and not part.exists()

    def test_an_edited_report_is_refused_before_anything_is_asked(self, tmp_path):
        avgrid.run(toy_study(tmp_path), run := tmp_path / "run", quiet=True)
        (run / "report/gaps.csv").write_text("edited")
        before = contents(run)
        for command in (["run", toy_study(tmp_path, 6), "--out"], ["report"]):
            result = avgrid_cli(*command, run)
            assert result.code == 2 and "gaps.csv was changed" in result.err and contents(run) == before
        (run / "report/gaps.csv").rename(run / "report/my-gaps.csv")
        assert avgrid_cli("report", run).code == 0

    def test_a_second_study_is_said_and_the_first_is_kept(self, tmp_path):
        first, run = toy_study(tmp_path / "a", name="first"), tmp_path / "run"
        avgrid.run(first, run, quiet=True)
        page = (run / "report/report.html").read_bytes()
        assert "another study" not in avgrid_cli("run", first, "--out", run).err
        result = avgrid_cli("run", toy_study(tmp_path / "b", 2, 3, name="second"), "--out", run)
        assert result.code == 0 and "held another study, 'first'" in result.err
        (kept,) = run.glob("earlier/first-*")
        assert (kept / "report/report.html").read_bytes() == page and avgrid.show(kept / "report")
        assert all(
            (kept / n).exists()
            for n in json.loads((kept / "record.json").read_text())["stages"][0]["manifest"]
        )
        assert avgrid.run(first, run, quiet=True).answers.asked == 0

    def test_an_exported_stimulus_that_was_edited_stays(self, tmp_path):
        avgrid.run(toy_study(tmp_path), run := tmp_path / "run", quiet=True)
        for _ in range(2):
            path = Path(avgrid.show(run, count=1, export=tmp_path / "files")[0]["files"][0])
        path.write_text("edited")
        with pytest.raises(InputError, match="is not what avgrid would write"):
            avgrid.show(run, count=1, export=tmp_path / "files")
        assert path.read_text() == "edited"


def test_babble_replaces_its_own_file_alone(tmp_path):
    os.mkdir(speech := tmp_path / "speech")
    for number in range(3):
        write_sound(speech / f"{number}.wav", number, seconds=2)
    made = []
    for seed in (0, 1):
        avgrid.make_babble(speech, tmp_path / "babble.wav", talkers=2, seconds=1, seed=seed)
        made.append((tmp_path / "babble.wav").read_bytes())
    before = contents(speech)
    with pytest.raises(InputError, match="would replace"):
        avgrid.make_babble(speech, speech / "0.wav", talkers=2, seconds=1)
    assert made[0] != made[1] and contents(speech) == before


@pytest.mark.parametrize(
    "uri",
    [
        "abfs://box:hush@account/run",
        "abfs://box@account/run?sv=1&sig=hush",
        "s3://bucket/run?region=x&session_token=hush",
        "s3://bucket/run?endpoint_override=me:hush@127.0.0.1:9",
    ],
)
def test_a_uri_with_a_secret_is_refused_and_not_repeated(uri):
    with pytest.raises(InputError, match="environment") as refusal:
        files.absolute(uri)
    assert "hush" not in str(refusal.value)
