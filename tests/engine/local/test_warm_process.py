"""Stages of transformers' models on a private Ray share one process, and can do without it."""

import os
import signal
import subprocess
import time
from contextlib import closing
from multiprocessing.connection import Client

import numpy as np
import psutil
import pytest

import avgrid
from avgrid.engine.local import warm_process
from avgrid.engine.local.warm_process import WarmProcess
from avgrid.models.local.transformers_model import HubModel
from avgrid.models.local.whisper import Whisper
from support.clusters import until
from support.real import common_voice_clips
from support.studies import COMMAND, answers, write_study, write_table

TINY = {"type": "whisper", "model": "openai/whisper-tiny", "gpus": 0}


def warm_processes(parent):
    found = []
    for child in psutil.Process(parent).children():
        try:
            found += [child] if warm_process.__name__ in child.cmdline() else []
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.fixture
def study(tmp_path, data):
    write_table(tmp_path / "clips.csv", common_voice_clips(data)[:3])
    models = {"whole": TINY | {"language": "en"}, "cut": TINY | {"language": "en", "max_tokens": 3}}
    return write_study(tmp_path, clips="clips.csv", models=models)


def in_process(study, request):
    request.getfixturevalue("without_ray")
    avgrid.run(study, study.parent / "alone", quiet=True)
    found = answers(study.parent / "alone")
    assert len({cell[-1] for cell in found}) == 6
    return found


@pytest.mark.slow
def test_two_stages_import_torch_in_one_process_and_get_their_own_answers(study, request):
    with_torch = set()
    with subprocess.Popen([*COMMAND, "run", study, "--out", study.parent / "run"]) as driver:
        while driver.poll() is None:
            try:
                for process in [
                    psutil.Process(driver.pid),
                    *psutil.Process(driver.pid).children(recursive=True),
                ]:
                    if process not in with_torch and any("libtorch" in m.path for m in process.memory_maps()):
                        with_torch.add(process)
            except psutil.Error:
                pass
            time.sleep(1)
    assert driver.returncode == 0
    assert len(with_torch) == 1 and not with_torch.pop().is_running()
    assert answers(study.parent / "run") == in_process(study, request)


@pytest.mark.slow
def test_a_run_outlives_its_warm_process(study, request):
    command = [*COMMAND, "run", study, "--out", study.parent / "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        (warm,) = until(lambda: warm_processes(driver.pid), "the warm process")
        until(lambda: warm.nice() > 0, "a worker's first call")
        time.sleep(0.3)
        warm.kill()
        errors = driver.stderr.read()
    assert driver.returncode == 0 and "a worker died" in errors, errors
    assert answers(study.parent / "run") == in_process(study, request)


@pytest.mark.slow
def test_a_stage_whose_control_actor_is_killed_for_memory_starts_again_without_it(study, request):
    command = [*COMMAND, "run", study, "--out", study.parent / "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        (warm,) = until(lambda: warm_processes(driver.pid), "the warm process")
        until(lambda: warm.nice() > 0, "a worker's first call")
        started = psutil.Process(driver.pid).children(recursive=True)
        next(process for process in started if "ray::Control" in " ".join(process.cmdline())).kill()
        errors = driver.stderr.read()
    assert driver.returncode == 0 and "with the model in its worker" in errors, errors
    assert answers(study.parent / "run") == in_process(study, request)


def test_it_ends_with_a_driver_that_is_killed(study):
    with subprocess.Popen([*COMMAND, "run", study, "--out", study.parent / "run"]) as driver:
        (warm,) = until(lambda: warm_processes(driver.pid), "the warm process")
        driver.send_signal(signal.SIGKILL)
    until(lambda: not warm.is_running() or warm.status() == psutil.STATUS_ZOMBIE, "its end", 30)


def test_an_error_arrives_as_it_would_be_stored_and_a_death_ends_the_worker():
    model, deaths = Whisper(**TINY), []
    model.identify({})
    with closing(WarmProcess()) as process:
        address = process.prepare("key", model)
        answer = warm_process.load(address, "key", model, 1, lambda: deaths.append(1))
        with pytest.raises(avgrid.InputError, match=r"^\w+Error: "):
            answer([avgrid.Request(audio=np.array(["no sound"]))])
        assert len(answer([avgrid.Request(audio=np.zeros(4000, np.float32))])) == 1 and not deaths
        warm_processes(os.getpid())[0].kill()
        with pytest.raises((OSError, EOFError)):
            answer([avgrid.Request()])
        assert deaths and warm_process.load(address, "key", model, 1, deaths.clear) is None


def test_it_ends_with_a_worker_that_is_killed_in_a_batch():
    """That is how Ray frees memory."""
    model = Whisper(**TINY)
    model.identify({})
    with closing(WarmProcess()) as process:
        with Client(process.prepare("key", model).socket, "AF_UNIX") as connection:
            (warm,) = warm_processes(os.getpid())
            connection.send(
                warm_process._Call("key", model, [avgrid.Request(audio=np.zeros(4000))] * 4, 1, 0)
            )
        until(lambda: warm.status() == psutil.STATUS_ZOMBIE, "its end", 120)


@pytest.mark.parametrize(
    "settings", [{"trust_remote_code": True}, {"runtime_env": {"env_vars": {"A": "b"}}}, {"workers": 2}]
)
def test_a_model_that_needs_a_process_of_its_own_gets_one(settings, monkeypatch):
    assert warm_process.suits(HubModel(model="a/b", gpus=0))
    assert not warm_process.suits(HubModel(model="a/b", gpus=0, **settings))
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert not warm_process.suits(HubModel(model="a/b", gpus=0))
