import json
import os
import subprocess
import threading
import time

import pytest

from avgrid import signals
from avgrid.errors import InputError
from avgrid.runs import lease
from support.clusters import Trial, until
from support.studies import avgrid_cli


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_S", 0.03)


def leave_claim(run, **owner):
    (run / "claims").mkdir(parents=True, exist_ok=True)
    owner = {"host": "elsewhere", "pid": 1, "pid_space": "another", "time": time.time()} | owner
    (run / "claims/other.json").write_text(json.dumps(owner))


def test_a_second_driver_is_refused_and_changes_nothing(tmp_path, without_ray):
    trial = Trial(tmp_path, 2, 1)
    with lease.hold(str(trial.out), print):
        result = avgrid_cli("run", trial.study, "--out", trial.out)
    assert result.code == 2 and f"is being run by process {os.getpid()}" in result.err
    assert not trial.asked and not any(path.is_file() for path in trial.out.rglob("*"))
    assert avgrid_cli("run", trial.study, "--out", trial.out).code == 0


def test_of_drivers_that_start_together_one_goes_on(tmp_path):
    start, held, refused = threading.Barrier(6), [], []

    def drive():
        start.wait()
        try:
            with lease.hold(str(tmp_path), lambda note: None):
                held.append(1)
                until(lambda: len(held) + len(refused) == 6, "the others", 60)
        except InputError:
            refused.append(1)

    drivers = [threading.Thread(target=drive) for _ in range(6)]
    for driver in drivers:
        driver.start()
    for driver in drivers:
        driver.join()
    assert (len(held), len(refused)) == (1, 5)


@pytest.mark.parametrize("clock_error_s", [-600, 0, 86_400])
def test_a_silent_claim_from_another_machine_is_waited_out(tmp_path, monkeypatch, clock_error_s):
    monkeypatch.setattr(lease, "LEASE_S", 0.1)
    leave_claim(tmp_path, time=time.time() + clock_error_s)
    with lease.hold(str(tmp_path), (notes := []).append):
        assert not (tmp_path / "claims/other.json").exists()
    assert len(notes) == 1 and "process 1 on elsewhere" in notes[0]


def test_a_claim_that_is_surely_dead_costs_no_wait(tmp_path):
    with subprocess.Popen(["true"]) as gone:
        pass
    for owner in ({"pid": gone.pid, "pid_space": lease._pid_space()}, {"time": time.time() - 86_400}):
        leave_claim(tmp_path, **owner)
        with lease.hold(str(tmp_path), pytest.fail):
            assert not (tmp_path / "claims/other.json").exists()


def test_a_driver_that_loses_its_claim_stops(tmp_path, without_ray):
    trial = Trial(tmp_path)
    trial.allow(4)

    def take_over():
        until(lambda: len(trial.asked) == 4, "answers")
        while not signals.reason():
            for path in trial.out.glob("claims/*.json"):
                path.unlink(missing_ok=True)
            time.sleep(0.02)
        trial.allow(None)

    threading.Thread(target=take_over, daemon=True).start()
    result = avgrid_cli("run", trial.study, "--out", trial.out)
    assert result.code == 3 and "lost its claim" in result.err
    assert trial.done == len(trial.asked) < trial.cells and not (trial.out / "report").exists()
    assert signals.reason() is None
