"""What a run makes of failing models and folders. Ray plays no part in these."""

import io
import json
import pickle
import re
import subprocess
import sys

import pytest
from rich.console import Console

import avgrid
from avgrid import files
from avgrid.engine import progress
from avgrid.engine.control import Control
from avgrid.engine.local.blame import Failure
from avgrid.engine.ray import shared_paths
from support.clusters import Trial, until
from support.in_process import Died
from support.studies import answers, avgrid_cli

pytestmark = pytest.mark.usefixtures("without_ray")


def test_out_of_memory_halves_the_batch_once_and_for_all(tmp_path):
    trial = Trial(tmp_path, 8, 3, model={"batch_size": 16, "largest_batch": 5})
    result = avgrid_cli("run", trial.study, "--out", trial.out)
    assert result.code == 0 and "m: memory ran out, so a batch is now 4 cells" in result.err
    assert [event["batch"] for event in trial.events("batch")] == [16, 8] + [4] * 12
    assert answers(trial.out) == trial.unbroken()


def test_a_run_in_which_all_fails_stops_early_and_its_failures_do_not_stop_the_resume(tmp_path):
    trial = Trial(tmp_path, 20, 8, model={"largest_batch": -1, "batch_size": 1})
    result = avgrid_cli("run", trial.study, "--out", trial.out)
    assert result.code == 3
    assert re.search(
        r"Stopped early: m: (\d+) of the last \1 cells failed, \1 of them with: Runt", result.err
    )
    first = avgrid.status(trial.out)
    assert 100 <= first.failed <= 120 and first.done == 0

    assert avgrid_cli("run", trial.study, "--out", trial.out).code == 3
    assert avgrid.status(trial.out).failed >= first.failed + 100


def test_a_cell_that_breaks_the_gpu_fails_alone_and_no_neighbour_is_asked_twice(tmp_path, without_ray):
    def die():
        raise Died

    without_ray.restart = die
    trial = Trial(tmp_path, 4, 2)
    trial.write(batch_size=4, breaks_gpu=[trial.first_request()])
    result = avgrid_cli("run", trial.study, "--out", trial.out)
    assert result.code == 3
    assert "1 failed in m: this cell killed its worker each time (RuntimeError: CUDA error" in result.err
    assert trial.done == len(trial.asked) == 15 and len(trial.events("loaded")) == 4


def failures(count, item, **options):
    return [Failure(f"{item}{number}", item, "boom", new=True, **options) for number in range(count)]


def test_one_bad_clip_or_one_bad_group_stops_nothing():
    control = Control()
    control.add(0, failures(2000, "clip"))
    assert not control.stopping()
    control = Control()
    for clip in range(50):
        control.add(10, failures(90, f"clip{clip}"))
    assert not control.stopping()


def test_a_run_that_goes_bad_late_is_stopped_too():
    control = Control()
    control.add(100_000, [])
    for clip in range(3):
        control.add(1, failures(50, f"clip{clip}"))
    assert control.report().stop.reason == "150 of the last 153 cells failed, 150 of them with: boom"


def test_cells_that_all_kill_their_worker_stop_the_stage_soon():
    control = Control()
    control.add(0, failures(8, "clip", killer=True))
    assert control.stopping()


def test_a_worker_that_dies_while_it_loads_is_not_restarted_for_ever():
    control = Control()
    for _ in range(5):
        assert not control.stopping()
        control.arrive("w", "model", "node")
    assert "before it could take a cell" in control.report().stop.reason


@pytest.mark.parametrize(("nodes", "largest"), [("aaa", 4), ("abc", None)])
def test_batches_that_kill_workers_are_halved_unless_the_machines_went(nodes, largest):
    control = Control()
    for node in nodes:
        control.arrive("w", "model", node)
        control.hold("w", [f"{node}{number}" for number in range(8)])
    assert control.begin("w").largest_batch == largest


def test_a_finished_run_leaves_few_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("avgrid.runs.writer._EVERY_S", 0.001)
    trial = Trial(tmp_path, 10, 1, model={"delay_s": 0.02})
    written, write = [], files.write
    monkeypatch.setattr(files, "write", lambda path, data: (written.append(path), write(path, data)))
    avgrid.run(trial.study, trial.out, quiet=True)
    assert sum("/answers/" in path for path in written) > 5
    assert len(list(trial.out.glob("answers/*/*/*"))) == 1
    assert answers(trial.out) == trial.unbroken()


def test_blocks_that_share_a_partition_do_not_each_list_it(tmp_path, monkeypatch):
    monkeypatch.setattr("avgrid.study.cells.grid.BLOCK_FACES", 1)
    trial, listed, listing = Trial(tmp_path, 30, 1), [], files.listing
    (tmp_path / "f2.png").write_bytes((tmp_path / "f0.png").read_bytes())
    monkeypatch.setattr(files, "listing", lambda folder: listed.append(folder) or listing(folder))
    assert avgrid.run(trial.study, trial.out, quiet=True).status.complete
    assert sum(bool(re.search(r"/answers/\w+/\w+$", folder)) for folder in listed) < 15
    assert len(trial.asked) == trial.cells - 2  # a worker still knows its own answers


def test_status_needs_no_cluster(tmp_path):
    trial = Trial(tmp_path, 2, 1)
    avgrid.run(trial.study, trial.out, quiet=True)
    program = "import sys, avgrid; assert avgrid.status(sys.argv[1]).done == 4 and 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, trial.out], check=True)


def test_a_folder_of_a_newer_format_is_refused_untouched(tmp_path):
    trial = Trial(tmp_path, 2, 1)
    trial.out.mkdir()
    (trial.out / "run.json").write_text(json.dumps({"format_version": 99}))
    for command in (["run", trial.study, "--out"], ["status"], ["report"]):
        result = avgrid_cli(*command, trial.out)
        assert result.code == 2 and "format 99" in result.err and "Upgrade avgrid" in result.err
    assert [path.name for path in trial.out.iterdir()] == ["run.json"]


def unpacked(root):
    (folder := root / "session/runtime_resources/working_dir_files/_ray_pkg_0").mkdir(parents=True)
    return folder


def test_a_run_folder_in_a_jobs_working_directory_is_refused(tmp_path, monkeypatch):
    trial = Trial(unpacked(tmp_path), 2, 1)
    monkeypatch.chdir(trial.folder)
    result = avgrid_cli("run", "study.yaml", "--out", "runs/a")
    assert result.code == 2 and "which Ray deletes after the job" in result.err
    assert not trial.events("loaded") and not (trial.folder / "runs").exists()


def test_paths_in_the_working_directory_follow_it_to_another_node(tmp_path, monkeypatch):
    driver, worker = unpacked(tmp_path / "a"), unpacked(tmp_path / "b")
    monkeypatch.chdir(driver)
    sent = pickle.dumps(
        shared_paths.portable([files.Source(f"{driver}/é.wav", "0"), f"{driver}1/x", str(driver)])
    )
    monkeypatch.chdir(worker)
    assert pickle.loads(sent) == [files.Source(f"{worker}/é.wav", "0"), f"{driver}1/x", str(worker)]


def test_a_log_gets_cells_done_rate_and_time_left_now_and_then(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    with progress.StageProgress(Console(file=(log := io.StringIO())), "m", 2000, done=100) as stage:
        for second in range(21, 66):  # the model takes 20 s to load
            clock[0] = second
            stage.update(10 * (second - 20), 0)
            stage.note("waiting")
    assert log.getvalue().splitlines() == [
        "m: 100/2,000 cells, starting",
        "m: waiting",
        "m: 200/2,000 cells, 10.0 cells/s, 0:03:00 left",
        "m: 500/2,000 cells, 10.0 cells/s, 0:02:30 left",
        "m: 550/2,000 cells in 0:01:05",
    ]


def test_stages_side_by_side_share_a_terminal():
    console = Console(file=(screen := io.StringIO()), force_terminal=True, width=120)
    first, second = (progress.StageProgress(console, name, 50, 0) for name in ("[one]", "two"))
    first.__enter__()
    with second:
        first.update(5, 0)
        second.update(7, 1)
        first.__exit__()  # they end in any order
        until(lambda: "1 failed, " in screen.getvalue(), "the bar", 30)
    assert re.search(r"two: 7/50 cells, 1 failed, [\d,.]+ cells/s, 0:00:\d\d left", screen.getvalue())
    assert "[one]: 5/50 cells in" in screen.getvalue()
