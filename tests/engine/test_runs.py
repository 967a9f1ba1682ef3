"""Whole runs on real Ray."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import avgrid
from fake_models import events
from support.clusters import NOISE, Trial, free_port
from support.studies import (
    COMMAND,
    answers,
    avgrid_cli,
    avgrid_process,
    cells,
    read_csv,
    toy_study,
    write_sound,
)


def fake(folder, **settings):
    return {"m": {"type": "fake", "log": str(folder / "log"), **settings}}


def asked(folder):
    return [event["answered"] for event in events(folder / "log", "answered")]


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.end_to_end
class TestOnOneRay:
    def test_a_planted_gap_is_found_and_a_replaced_file_recomputes_only_its_cells(self, tmp_path):
        study, run = toy_study(tmp_path, 12, 3, noise=NOISE, models=fake(tmp_path, bias=4)), tmp_path / "run"
        result = avgrid_cli("run", study, "--out", run)
        assert result.code == 0
        assert "Table 1" in result.out and "Table 2" in result.out
        assert len(asked(tmp_path)) == len(set(asked(tmp_path))) == 12 * 3 * 2
        for gap in read_csv(run / "report" / "gaps.csv"):
            assert (gap["highest"], gap["lowest"]) == ("red", "blue")
            assert float(gap["low"]) < 40 < float(gap["high"])
            assert float(gap["p_adjusted"]) == pytest.approx(2 * 2 / 924)  # two families; 12 choose 6

        before = {cell["key"] for cell in cells(run)}
        write_sound(tmp_path / "c1.wav", seed=77)
        assert avgrid.run(study, run, quiet=True).status.complete
        assert len(asked(tmp_path)) == 12 * 4 * 2
        assert [cell["key"] not in before for cell in cells(run)] == [
            c["clip_id"] == "c1" for c in cells(run)
        ]

    def test_a_cell_fails_alone_and_is_tried_again(self, tmp_path):
        (fault := tmp_path / "fault").touch()
        study, run = (
            toy_study(tmp_path, models=fake(tmp_path, fail_on_red_while=str(fault))),
            tmp_path / "run",
        )
        result = avgrid_cli("run", study, "--out", run)
        assert result.code == 3
        assert "4 failed in m: ValueError: cannot look at red" in result.err
        assert {(c["face.colour"], c["status"], c["errors"] is None) for c in cells(run)} == {
            ("red", "failed", True),
            ("blue", "ok", False),
        }
        counts = json.loads(avgrid_cli("status", run, "--json").out)
        assert counts["stages"] == {"m": {"cells": 8, "done": 4, "failed": 4, "remaining": 0}}
        assert avgrid_cli("report", run).code == 3

        fault.unlink()
        (tmp_path / "log").unlink()
        assert avgrid_cli("run", study, "--out", run).code == 0
        assert len(asked(tmp_path)) == 4

    def test_a_model_that_cannot_start_stops_no_other(self, tmp_path):
        models = {
            "broken": {"type": "fake", "fail_to_load": True, "bias": 1},
            "homeless": {"type": "fake", "runtime_env": {"conda": "no-such-environment"}, "bias": 2},
            "unsendable": {"type": "troubled", "holds_a_lock": True, "bias": 3},
            "sound": {"type": "fake"},
        }
        result = avgrid_cli("run", toy_study(tmp_path, models=models), "--out", tmp_path / "run")
        assert result.code == 3 and "Traceback" not in result.err and "nodes were lost" not in result.err
        assert "broken: RuntimeError: no such kernel" in result.err
        assert "homeless: its `runtime_env` could not be set up" in result.err
        assert "unsendable: it cannot be sent to workers (cannot pickle '_thread.lock' object)" in result.err
        done = {name: stage.done for name, stage in avgrid.status(tmp_path / "run").stages.items()}
        assert done == dict.fromkeys(models, 0) | {"sound": 8}

    @pytest.mark.cluster
    def test_a_cell_that_kills_its_worker_fails_alone(self, tmp_path):
        trial = Trial(tmp_path, 4, 2)
        trial.write(batch_size=4, deadly=[killer := trial.first_request()])
        result = avgrid_cli("run", trial.study, "--out", trial.out)
        assert result.code == 3 and "1 failed in m: this cell killed its worker each time" in result.err
        assert (trial.done, len(set(trial.asked) - {killer})) == (15, 15)
        assert len(trial.events("loaded")) <= 5


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout[:1] not in (
        b"Z",
        b"",
    )


@pytest.mark.end_to_end
def test_a_killed_driver_loses_no_committed_answer(tmp_path, request):
    models = fake(tmp_path, delay_s=0.1, batch_size=2)
    study, run = toy_study(tmp_path, 10, 3, noise=NOISE, models=models), tmp_path / "run"
    with subprocess.Popen([*COMMAND, "run", study, "--out", run], stderr=subprocess.DEVNULL) as driver:
        while len(list(run.glob("answers/*/*/*.parquet"))) < 2:
            assert driver.poll() is None
            time.sleep(0.05)
        driver.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while alive(events(tmp_path / "log", "loaded")[0]["pid"]):
        assert time.monotonic() < deadline, "the worker outlived its driver"
        time.sleep(0.1)
    committed = avgrid.status(run).done
    assert 0 < committed < 60

    (tmp_path / "log").unlink()
    resumed = avgrid_process("run", study, "--out", run)
    assert resumed.code == 0
    assert all(line.startswith("m: ") for line in resumed.err.splitlines()), resumed.err  # no log noise
    assert len(asked(tmp_path)) == 60 - committed

    request.getfixturevalue("without_ray")
    toy_study(tmp_path, 10, 3, noise=NOISE)
    avgrid.run(study, tmp_path / "unbroken", quiet=True)
    assert answers(run) == answers(tmp_path / "unbroken")
    assert read_csv(run / "report/pairs.csv") == read_csv(tmp_path / "unbroken/report/pairs.csv")


def test_a_dashboards_address_is_not_taken_for_a_clusters(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{free_port()}")
    result = avgrid_process("run", toy_study(tmp_path), "--out", tmp_path / "run")
    assert result.code == 2 and "Use `ray job submit`" in result.err


def test_a_finished_study_starts_no_ray_and_loads_no_model(tmp_path, without_ray):
    study = toy_study(tmp_path, models=fake(tmp_path))
    avgrid.run(study, tmp_path / "run", quiet=True)
    program = (
        "import sys, avgrid; assert avgrid.run(*sys.argv[1:]).status.complete; "
        "assert not {'ray', 'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, study, tmp_path / "run"], check=True)
    assert len(events(tmp_path / "log", "loaded")) == 1
