"""`type: command`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from PIL import Image

import avgrid
from avgrid.models import loading
from avgrid.models.own.command import Command
from support.clusters import until
from support.own import design, key, said, write
from support.studies import COMMAND, avgrid_cli, cells, toy_study

AUDIO = np.array([0, 0.5, -0.25], np.float32)


def command(*run, **settings):
    return {"type": "command", "run": list(run), "version": "1", **settings}


def program(folder, body, name="asr"):
    write(folder, name, f"#!/bin/sh\n{body}\n").chmod(0o755)


def ask(folder, model, **request):
    made = Command.model_validate(model, context={"folder": str(folder)})
    loading.identify(made, {})
    return loading.load(made, "cpu")([avgrid.Request(**{"audio": AUDIO} | request)])[0]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_input_arrives_whole_and_its_file_is_removed(tmp_path):
    program(tmp_path, 'cp -r "$@" .; dirname "$1"')
    rng = np.random.default_rng(0)
    frames, mouth = rng.integers(0, 255, (11, 4, 6, 3), np.uint8), rng.integers(0, 255, (2, 4, 4), np.uint8)
    run = ["{audio}", "{text_file}", "{image}", "{image2}", "{frames}", "{mouth}", "{video}"]
    request = {"text": "é\n", "image": frames[0], "image2": frames[1], "frames": frames, "mouth": mouth}
    scratch = ask(tmp_path, command("asr", *run), **request, video=b"mp4").text

    def pictures(pattern):
        return np.stack([np.asarray(Image.open(path)) for path in sorted(tmp_path.glob(pattern))])

    samples, rate = soundfile.read(tmp_path / "audio.wav")
    assert (list(samples), rate) == (list(AUDIO), 16_000)
    assert (pictures("frames/*") == frames).all() and (pictures("mouth/*") == mouth).all()
    assert (pictures("image*.png") == frames[:2]).all()
    assert (tmp_path / "text.txt").read_bytes() == "é\n".encode()
    assert (tmp_path / "video.mp4").read_bytes() == b"mp4"
    until(lambda: not Path(scratch).parent.exists(), "the scratch folder to go", 10)


@pytest.mark.parametrize(
    "text", ["--help", "-rf", "@file", "{audio} {{x}} {", "a; touch b $(touch b) `touch b` 'é\"\n*"]
)
def test_a_prompt_stays_text(tmp_path, text):
    source = """
        import argparse, json
        parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
        for name in ("first", "--joined", "--apart", "--braces"):
            parser.add_argument(name)
        print(json.dumps(vars(parser.parse_args())))
    """
    write(tmp_path, "llm.py", source)
    run = ["{text}", "--joined={text}", "--apart", "{text}", "--braces", '{{text}} {"a": {}}']
    found = json.loads(ask(tmp_path, command(sys.executable, "-S", "llm.py", *run), text=text).text)
    assert found["first"].lstrip() == found["apart"].lstrip() == found["joined"] == text
    assert found["braces"] == '{text} {"a": {}}' and not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("body", "status", "text"),
    [
        (r"printf '\357\273\277 one\r\ntwo\r\n'; echo loading >&2", "ok", "one\ntwo"),
        ("true", "empty", ""),
        ("echo one; seq 100000 >&2; echo no licence >&2; exit 3", "failed", "99999 100000 no licence"),
        ("echo one; kill -9 $$", "failed", "the command was ended by signal 9"),
        (r"printf 'caf\351'", "failed", "the command wrote something that is not text in UTF-8"),
        ("yes", "failed", "the command wrote more than 1,048,576 bytes"),
    ],
)
def test_only_a_command_that_ends_well_gives_an_answer(tmp_path, body, status, text):
    program(tmp_path, body)
    found = ask(tmp_path, command("./asr", "{audio}"))
    assert found.status == status
    assert found.error.endswith(text) and not found.text if status == "failed" else found.text == text


@pytest.mark.parametrize(("ending", "status"), [("wait", "failed"), ("true", "ok")])
def test_what_a_command_starts_ends_with_it(tmp_path, ending, status):
    program(tmp_path, f"sleep 60 & echo $! > pid; echo one; {ending}")
    found = ask(tmp_path, command("asr", "{audio}", timeout_s=0.5 if status == "failed" else 30))
    assert found.status == status and (status == "ok" or "within `timeout_s`, 0.5 s" in found.error)
    until(lambda: is_gone(int((tmp_path / "pid").read_text())), "the child's end", 10)


def test_a_pair_of_pictures_is_not_halved(tmp_path):
    picture = np.zeros((2, 2, 3), np.uint8)
    with pytest.raises(avgrid.InputError, match=r"Add \{image2\}"):
        ask(tmp_path, command("echo", "{image}"), image=picture, image2=picture)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('run: [echo, "{audio}"]', "the key 'version' is missing"),
        ('run: [echo, "{audio}"], version: 1.10', "put it in quotes"),
        ('run: "echo {audio}", version: 1', "Give a list"),
        ('run: ["echo {audio}"], version: 1', "the program alone"),
        ("run: [echo], version: 1", "the command is given nothing"),
        ('run: [echo, "{audoi}"], version: 1', "Did you mean 'audio'?"),
        ("run: [no-such-asr, {audio}], version: 1", "there is no program 'no-such-asr'"),
        ('run: [./clips.csv, "{audio}"], version: 1', "chmod +x"),
        ('run: [sh, gone.sh, "{audio}"], version: 1', "gone.sh does not exist"),
        ('run: [bash, -lc, "llm {text} {audio}"], version: 1', "the text would be run as code"),
    ],
)
def test_plan_refuses_a_bad_command(tmp_path, settings, message):
    toy_study(tmp_path, 0, 1)
    study = write(
        tmp_path, "study.yaml", f"name: a\nclips: clips.csv\nmodels:\n  m: {{type: command, {settings}}}"
    )
    result = avgrid_cli("plan", study)
    assert result.code == 2 and message in " ".join(result.err.split())


def test_a_program_that_only_workers_have_is_missed_as_they_load(tmp_path, without_ray):
    planned = command("no-such-asr", "{audio}", runtime_env={"pip": ["mine"]})
    assert design(tmp_path, planned).stages
    with pytest.raises(avgrid.InputError, match="there is no program 'no-such-asr'"):
        said(tmp_path, planned)


def test_the_key_holds_the_studys_program_scripts_and_weights_but_no_log(tmp_path):
    program(tmp_path, "true", "bin/asr")
    model = command("bin/asr", "decode.py", "--model=w.gguf", "--log", "log.txt", "{audio}")
    names, seen = ("bin/asr", "decode.py", "w.gguf"), set()
    for name in (*names, *names, "log.txt"):
        with open(tmp_path / name, "a") as file:
            file.write("#")
        seen.add(key(tmp_path, model))
    assert len(seen) == 6


SECRET = "Zq8x1Lw0Pv7Ty3Nb5Kd2"


@pytest.mark.parametrize(
    "given",
    [
        ["--api-key", SECRET],
        [f"--token={SECRET}"],
        [f"MY_API_KEY={SECRET}"],
        ["-H", f"Authorization: Bearer {SECRET}"],
        ["-H", f"x-api-key:{SECRET}"],
        ["-u", f"me:{SECRET}"],
        [f"https://me:{SECRET}@asr.example/v1"],
        [f"https://asr.example/v1?key={SECRET}&n={{repeat}}"],
        ["-k", SECRET],
        [f"-k{SECRET}"],
        [f"asr --password '{SECRET}' {{audio}}"],
    ],
    ids=str,
)
def test_a_secret_reaches_the_command_and_no_file(tmp_path, without_ray, given):
    program(tmp_path, 'echo "$@" | tee got >&2; exit 1')
    errors = said(tmp_path, command("asr", *given, "--model", "large-v3", "{audio}"))
    record = (tmp_path / "run/run.json").read_text()
    assert SECRET in (tmp_path / "got").read_text() and SECRET not in record + "".join(errors)
    assert "large-v3" in record and "large-v3" in errors[0]


def test_a_rotated_secret_keeps_the_key_and_a_setting_that_sounds_like_one_does_not(tmp_path):
    def of(*given):
        return key(tmp_path, command("echo", *given, "{audio}"))

    assert of("--api-key", SECRET) == of("--api-key", SECRET[::-1])
    assert of("--key", "text") != of("--key", "words")
    assert of("--no-auth", "whisper-large-v2.1") != of("--no-auth", "whisper-large-v3.1")


@pytest.mark.slow
def test_on_ray_a_command_may_idle_and_is_not_asked_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("AVGRID_MODEL_PATIENCE_S", "1")
    program(tmp_path, 'sleep 4; echo . >> calls; wc -c < "$1"')
    study = toy_study(tmp_path, 0, 2, models={"m": command("./asr", "{audio}")})
    for _ in range(2):
        assert avgrid.run(study, tmp_path / "run", quiet=True).status.complete
    assert [cell["answer"] for cell in cells(tmp_path / "run")] == [str(44 + 2 * 4800)] * 2
    assert (tmp_path / "calls").read_text() == ".\n" * 2
    assert avgrid_cli("show", tmp_path / "run", "--export", tmp_path / "heard").code == 0


@pytest.mark.slow
def test_on_ray_a_killed_driver_leaves_no_command_and_no_file(tmp_path):
    program(tmp_path, 'sleep 600 & echo "$$ $! $1" > started.tmp; mv started.tmp started; wait')
    study = toy_study(tmp_path, 0, 1, models={"m": command("./asr", "{audio}")})
    with subprocess.Popen([*COMMAND, "run", study, "--out", tmp_path / "run"]) as driver:
        until(lambda: (tmp_path / "started").exists() or driver.poll() is not None, "the command")
        os.kill(driver.pid, signal.SIGKILL)
    *pids, sound = (tmp_path / "started").read_text().split()
    until(lambda: all(is_gone(int(pid)) for pid in pids), "the command's end", 60)
    assert sound.startswith(tempfile.gettempdir())
    until(lambda: not Path(sound).parents[1].exists(), "the scratch folder to go", 60)
