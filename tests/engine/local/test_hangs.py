"""Models that hang, are slow or misbehave, and runs side by side."""

import errno
import io
import itertools
import math
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from rich.console import Console

import avgrid
from avgrid import files, signals
from avgrid.engine import progress
from avgrid.engine.local import watchdog
from avgrid.engine.local.watchdog import Limits, Pace, Watchdog, Work
from avgrid.engine.local.workers import cause_of_stop
from avgrid.runs.store import Store, Stored
from fake_models import Fake, fingerprint
from support.clusters import Trial, until
from support.in_process import Died
from support.real import common_voice_clips
from support.studies import COMMAND, avgrid_cli, avgrid_process, cells, toy_study, write_study, write_table
from troubled_models import Troubled

MINUTE_S, HOUR_S = 60, 3600


def looked_at(limits, shares, monkeypatch):
    """The cause, if any, after a look every 5 s at a call that uses these shares of a core."""
    clock, used = [0.0], [0.0]
    monkeypatch.setattr(watchdog, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    dog, call = Watchdog(120), watchdog._Call(limits, pytest.fail, heard=0)
    monkeypatch.setattr(dog, "_cpu_times", lambda: {1: used[0]})
    for share in shares:
        clock[0] += HOUR_S * 10 if share is None else 5
        used[0] += 5 * (share or 0)
        if cause := dog._look(call):
            return cause
    return None


def test_the_default_limits_spare_a_slow_model_and_catch_a_hung_one(monkeypatch):
    def verdict(share, seconds, cells=16, pace=(0, 0), sound_s=10, last_chance=False):
        limits = Limits.of_call(watchdog.patience_s(), Work(cells, sound_s), Pace(*pace), "cpu", last_chance)
        return looked_at(limits, [share] * (seconds // 5), monkeypatch)

    quick = (2, 2 / 160)
    assert verdict(1, 16 * 10 * MINUTE_S) is None  # ten minutes a cell, in its first batch
    assert verdict(0.03, 16 * 10 * MINUTE_S) is None  # on a crowded machine
    assert verdict(0, 16 * MINUTE_S) is None  # waiting for a server
    assert verdict(1, 6 * HOUR_S, pace=(2 * HOUR_S, 45)) is None
    assert verdict(1, HOUR_S, 1, (2, 0.2), sound_s=HOUR_S) is None  # a long recording after short ones
    assert verdict(1, 50 * MINUTE_S, 1, quick, last_chance=True) is None  # a reply that runs on
    assert verdict(0.002, HOUR_S, pace=quick) == "it used no CPU time for 0:02:05"
    assert verdict(1, HOUR_S, pace=quick) == "it gave no answer in 0:10:05"
    assert looked_at(Limits(120, 600), [1, None, 1], monkeypatch) is None  # the lid was closed


def test_a_process_that_computes_for_the_worker_counts_and_is_ended_with_it():
    program = """if True:
        import subprocess, sys, time
        from avgrid.engine.local.watchdog import Watchdog
        child = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        dog = Watchdog(1, helper=int(sys.argv[1]))
        while not all(dog._cpu_times().get(-pid) for pid in (child.pid, int(sys.argv[1]))):
            time.sleep(0.01)
        dog.end_helpers()
        assert child.wait() == -9
    """
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as helper:
        try:
            subprocess.run([sys.executable, "-c", program, str(helper.pid)], check=True, timeout=120)
            assert helper.wait(120) == -9
        finally:
            helper.kill()


def test_a_call_that_holds_the_interpreters_lock_ends_its_process():
    program = """if True:
        import ctypes
        from avgrid.engine.local.watchdog import Limits, Watchdog
        with Watchdog(0.1) as dog, dog.watching(Limits(0.1, 0.1), print):
            ctypes.PyDLL(None).sleep(600)
    """
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == -signal.SIGKILL


@pytest.mark.slow
def test_a_job_that_is_suspended_for_longer_than_its_limit_goes_on():
    program = """if True:
        import os, signal, time
        from avgrid.engine.local.watchdog import Limits, Watchdog
        with Watchdog(1) as dog, dog.watching(Limits(10, 10), lambda cause: os._exit(1)):
            os.killpg(0, signal.SIGSTOP)
            time.sleep(0.5)
    """
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True) as job:
        os.waitpid(job.pid, os.WUNTRACED)
        time.sleep(13)
        os.killpg(job.pid, signal.SIGCONT)
    assert job.returncode == 0


def test_loading_may_compile_or_download_for_hours(monkeypatch):
    loading, looks = Limits.of_loading(120), 3 * HOUR_S // 5
    for bytes_s, cause in ((100_000, None), (100, "it used no CPU time for 0:30:05")):
        monkeypatch.setattr(watchdog, "_fetched_bytes", itertools.count(0, 5 * bytes_s).__next__)
        assert looked_at(loading, [0.001] * looks, monkeypatch) == cause
    assert looked_at(loading, [1] * looks, monkeypatch) is None
    monkeypatch.setattr(watchdog.heartbeat, "allow", (allowed := []).append)
    with Watchdog(120).watching(loading, pytest.fail):  # a compiler may hold the interpreter's lock
        assert allowed == [math.inf]


def test_a_cell_that_hangs_fails_alone_and_no_watchdog_outlives_its_worker(
    tmp_path, monkeypatch, without_ray
):
    ended, calls, hanging = threading.Event(), [], []

    def hang(model, how):
        hanging.append(calls[-1])
        assert ended.wait(120)
        ended.clear()
        raise Died

    def look(dog, call):
        return hanging.pop() and "it sleeps" if hanging and hanging[0] is call else None

    without_ray.restart = ended.set
    monkeypatch.setenv("AVGRID_MODEL_PATIENCE_S", "0.1")
    monkeypatch.setattr(Troubled, "_hang", hang)
    monkeypatch.setattr(Watchdog, "_look", look)
    monkeypatch.setattr(Watchdog, "end_helpers", lambda dog: None)  # this process is pytest's
    monkeypatch.setattr(Watchdog, "_renew_deadline", lambda dog, call: calls.append(call))
    trial = Trial(tmp_path, 4, 2)
    trial.write(batch_size=4, hangs={trial.first_request(): "asleep"})
    result = avgrid_cli("run", trial.study, "--out", trial.out)
    assert result.code == 3 and "1 failed in m: the model hung: it sleeps" in result.err
    assert trial.done == len(trial.asked) == 15 and len(trial.events("loaded")) == 3
    assert not [thread for thread in threading.enumerate() if thread.name == "avgrid-watchdog"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("asleep", "used no CPU"),
        ("child", "used no CPU"),
        ("busy", "gave no answer"),
        ("locked", "held Python"),
    ],
)
def test_a_worker_that_hangs_on_ray_is_replaced(tmp_path, monkeypatch, how, cause):
    monkeypatch.setenv("AVGRID_MODEL_PATIENCE_S", "0.5" if how in ("busy", "locked") else "2")
    trial = Trial(tmp_path, 4, 2)
    trial.write(batch_size=4, hangs={trial.first_request(): how})
    result = avgrid_process("run", trial.study, "--out", trial.out)
    assert result.code == 3 and f"1 failed in m: the model hung: it {cause}" in result.err, result.err
    assert trial.done == 15
    for event in trial.events("child"):
        with suppress(psutil.NoSuchProcess):
            assert psutil.Process(event["child"]).status() == psutil.STATUS_ZOMBIE


def test_a_log_gives_no_time_left_once_answers_have_stopped(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    with progress.StageProgress(Console(file=(log := io.StringIO())), "m", 100, done=0) as stage:
        for clock[0] in range(1, 91):
            stage.update(min(clock[0], 10), 0)
    assert log.getvalue().splitlines()[1:4] == [
        "m: 10/100 cells, 1.0 cells/s, 0:01:30 left",
        "m: 10/100 cells, no answer for 0:00:50",
        "m: 10/100 cells, no answer for 0:01:20",
    ]


@pytest.mark.parametrize(
    ("field", "value"),
    [("model_version", 3), ("input_tokens", 10**30), ("cost_usd", "1"), ("text", b"a"), ("status", "fine")],
)
def test_an_ill_formed_answer_fails_alone(tmp_path, field, value):
    odd, whole = avgrid.Answer("a"), avgrid.Answer("b", language="c\ud800", input_tokens=np.int32(3))
    object.__setattr__(odd, field, value)
    Store(str(tmp_path)).commit("s/p", [Stored.of("odd", odd), Stored.of("whole", whole)])
    found = Store(str(tmp_path)).answers("s/p")
    assert found["odd"].status == "failed" and field in found["odd"].error
    assert (found["whole"].answer, found["whole"].input_tokens) == ("b", 3)


def test_a_model_that_exits_fails_that_cell(tmp_path, monkeypatch, without_ray):
    first = []

    def answer(model, request):
        first.append(fingerprint(request))
        return sys.exit("bye") if first[-1] == first[0] else avgrid.Answer("a")

    monkeypatch.setattr(Fake, "_answer", answer)
    found = avgrid.run(toy_study(tmp_path), tmp_path / "run", quiet=True).status
    assert (found.done, found.errors) == (7, {"m: SystemExit: bye": 1})


def test_only_the_run_folders_errors_are_called_so(tmp_path, monkeypatch):
    def denied(*_):
        raise OSError(errno.EACCES, "denied")

    monkeypatch.setattr(files, "write", denied)
    causes = []
    for action in (denied, lambda: Store(str(tmp_path)).commit("s/p", [])):
        with pytest.raises(OSError) as raised:
            action()
        causes.append(cause_of_stop(raised.value).partition(" (PermissionError")[0])
    assert causes == ["a worker failed", "the run folder could not be used"]


def test_a_run_that_is_halted_stops_no_run_in_another_thread(tmp_path, monkeypatch, without_ray):
    halted, ended = threading.Event(), threading.Event()

    def answer(model, request):
        if model.bias:
            signals.request(signals.RunStopped("its own trouble"))
            halted.set()
        assert (ended if model.bias else halted).wait(120)
        return avgrid.Answer("a")

    def run(bias):
        study = toy_study(tmp_path / str(bias), models={"m": {"type": "fake", "bias": bias}})
        return avgrid.run(study, study.parent / "run", quiet=True)

    monkeypatch.setattr(Fake, "_answer", answer)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(run, 0)
        other.add_done_callback(lambda _: ended.set())
        with pytest.raises(signals.RunStopped):
            run(1)
    assert other.result().status.complete


@pytest.mark.slow
def test_ray_outlives_the_thread_whose_run_started_it(tmp_path):
    first, second = Trial(tmp_path / "a", 2, 1), Trial(tmp_path / "b", 2, 1)
    first.allow(0)
    second.allow(0)
    program = """if True:
        import sys, threading, avgrid
        threads = [threading.Thread(target=avgrid.run, args=sys.argv[n : n + 2]) for n in (1, 3)]
        threads[0].start()
        input()
        threads[1].start()
        threads[0].join()
        print("first ended", file=sys.stderr, flush=True)
        threads[1].join()
    """
    command = [sys.executable, "-c", program, first.study, first.out, second.study, second.out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:
        until(lambda: first.events("batch"), "the first run's model")
        print(file=driver.stdin, flush=True)
        next(line for line in driver.stderr if "starting" in line and (second.out / "run.json").exists())
        until(lambda: second.events("batch"), "the second run's model")
        first.allow(None)
        assert "first ended\n" in driver.stderr
        second.allow(None)
        driver.stderr.read()
    assert [{cell["status"] for cell in cells(trial.out)} for trial in (first, second)] == [{"ok"}] * 2
    assert len(second.events("loaded")) == 1


@pytest.mark.slow
def test_a_real_model_is_never_taken_for_hung_until_its_warm_process_stands_still(
    tmp_path, data, monkeypatch
):
    monkeypatch.setenv("AVGRID_MODEL_PATIENCE_S", "4")
    write_table(tmp_path / "clips.csv", common_voice_clips(data)[:4])
    model = {"type": "whisper", "model": "openai/whisper-tiny", "gpus": 0, "batch_size": 1}
    study, run = write_study(tmp_path, clips="clips.csv", models={"m": model}), tmp_path / "run"
    with subprocess.Popen(
        [*COMMAND, "run", study, "--out", run], stderr=subprocess.PIPE, text=True
    ) as driver:
        until(lambda: list(run.glob("answers/*/*/*.parquet")), "an answer")
        children = psutil.Process(driver.pid).children()
        (warm,) = (child for child in children if "avgrid.engine.local.warm_process" in child.cmdline())
        warm.suspend()
        until(lambda: warm.status() == psutil.STATUS_ZOMBIE, "its end", 900)
        errors = driver.stderr.read()
    assert driver.returncode == 0 and errors.count("the model hung: it used no CPU") == 1, errors
