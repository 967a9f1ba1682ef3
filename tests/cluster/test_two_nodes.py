"""A head and two nodes with a pretend GPU each. Whatever breaks, the answers are an unbroken run's."""

import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import avgrid
from avgrid import files
from support import s3 as s3_server
from support.clusters import Cluster, can_unshare, free_port, until
from support.own import write
from support.studies import answers, cells, read_csv, toy_study

pytestmark = pytest.mark.cluster
SUBMIT = Path(__file__).parents[2] / "cluster" / "submit"
GPU_NODE = {"num_cpus": 1, "num_gpus": 1, "resources": {"accelerator_type:L4": 1}}


@pytest.fixture(scope="module")
def head():
    environment = {"AVGRID_STORAGE_PATIENCE_S": "600"}
    with Cluster(
        environment, include_dashboard=True, dashboard_host="127.0.0.1", dashboard_port=free_port()
    ) as ray:
        yield ray


@pytest.fixture
def cluster(head):
    while len(head.workers) < 2:
        head.add(**GPU_NODE)
    return head


def twice(trial):
    return [fingerprint for fingerprint, times in Counter(trial.asked).items() if times > 1]


def test_a_submitted_job_fills_two_nodes_from_its_working_directory(cluster, trial, tmp_path_factory):
    trial = trial(model={"accelerator_type": "L4", "runtime_env": {"env_vars": {"FLAVOUR": "mint"}}})
    trial.out = tmp_path_factory.mktemp("shared") / "a run"
    environment = cluster.environment | {"RAY_API_SERVER_ADDRESS": f"http://{cluster.head.dashboard}"}
    trial.allow(0)
    job = trial.start(environment, [SUBMIT, "study.yaml", trial.out], cwd=trial.folder)
    job.until(lambda: len({event["pid"] for event in trial.events("batch")}) == 2, "both workers")
    # From here on, each node has only its own copy of the inputs.
    for copy in [*trial.folder.glob("*.png"), *(cluster.folder / "0").rglob("working_dir_files/*/*.png")]:
        copy.unlink()
    trial.allow(None)
    output = job.ends_with(0)

    loads = trial.events("loaded")
    assert {(e["loaded"], e["node"], e["flavour"]) for e in loads} == {
        ("cuda", n.id, "mint") for n in cluster.workers
    }
    assert "starting 2 workers with 1 L4 GPU each" in output and "m: 72/72 cells" in output
    assert answers(trial.out) == trial.unbroken() and not twice(trial)
    assert "mint" not in (trial.out / "run.json").read_text()


def test_a_killed_actor_and_a_killed_node_lose_nothing(cluster, trial):
    trial = trial(clip_count=8)
    driver = trial.start_and_hold(cluster.client, 8, workers=2)
    first, second = trial.events("loaded")
    os.kill(first["pid"], signal.SIGKILL)
    driver.until(lambda: len(trial.events("loaded")) == 3, "the actor's restart")
    trial.allow(30)
    driver.until(lambda: 30 <= len(trial.asked) == trial.done, "commits")
    next(node for node in cluster.workers if node.id == second["node"]).kill()
    trial.allow(None)
    assert "a worker died" in driver.ends_with(0)
    assert answers(trial.out) == trial.unbroken() and not twice(trial)


def test_media_within_a_table_reach_nodes_that_never_open_it(cluster, trial):
    trial = trial(model={"workers": 2})
    rows = read_csv(trial.folder / "clips.csv")
    rows = [
        row | {"audio": {"bytes": (trial.folder / row["audio"]).read_bytes(), "path": None}} for row in rows
    ]
    pq.write_table(pa.Table.from_pylist(rows), table := trial.folder / "clips.parquet")
    trial.study.write_text(trial.study.read_text().replace("clips.csv", table.name))
    driver = trial.start_and_hold(cluster.client, 4, workers=2)
    for path in (table, *trial.folder.glob("c*.wav")):
        path.unlink()
    trial.allow(None)
    driver.ends_with(0)
    assert answers(trial.out) == trial.unbroken() and not list(trial.out.glob("staged/*"))


def test_a_killed_driver_resumes_past_half_written_parts_on_fewer_workers(cluster, trial):
    trial = trial(model={"workers": 2})
    driver = trial.start_and_hold(cluster.client, 30, workers=2)
    second = trial.start(cluster.client)
    assert f"is being run by process {driver.process.pid}" in second.ends_with(2)
    driver.process.kill()
    driver.process.wait()
    for load in trial.events("loaded"):
        until(lambda pid=load["pid"]: not Path(f"/proc/{pid}/cwd").exists(), "workers to follow their driver")

    # A writer that died leaves a hidden file. A copy that was cut short leaves a damaged part.
    committed, part = trial.done, next(trial.out.glob("answers/*/*/*.parquet"))
    half = part.read_bytes()[: part.stat().st_size // 2]
    part.with_name(f".{part.name}.0123").write_bytes(half)
    part.write_bytes(half)
    damaged = committed - trial.done
    assert damaged > 0

    trial.write(workers=1)
    trial.allow(None)
    output = trial.start(cluster.client).ends_with(0)
    assert "is damaged" in output and "has claimed" not in output
    assert len(trial.events("loaded")) == 3
    assert answers(trial.out) == trial.unbroken() and len(twice(trial)) == damaged


def test_a_run_lives_on_s3_and_waits_out_an_outage(cluster, trial, monkeypatch, tmp_path):
    with s3_server.serve(monkeypatch) as s3:
        files.write(s3.uri("weights.bin"), b"heavy")
        trial = trial(model={"weights": s3.uri("weights.bin"), "gpus": 0.5, "workers": 3})
        for path in [*tmp_path.glob("*.png"), *tmp_path.glob("*.wav"), *tmp_path.glob("*.csv"), trial.study]:
            files.write(s3.uri(f"study/{path.name}"), path.read_bytes())
            path.unlink()
        trial.study, trial.out = s3.uri("study/study.yaml"), s3.uri("run")
        driver = trial.start_and_hold(cluster.client, 12, workers=3)
        s3.down = True
        trial.allow(None)
        driver.says("m: waiting up to 600 s for storage")
        s3.down = False
        driver.ends_with(0)

        assert [event["weights"] for event in trial.events("weights")] == ["heavy"] * 3
        # Once for the driver's hash, and once a node.
        assert s3.requests.count(("GET", f"/{s3.bucket}/weights.bin")) == 1 + 2
        (tmp_path / "copy/report").mkdir(parents=True)
        (tmp_path / "copy/report/cells.parquet").write_bytes(files.read(s3.uri("run/report/cells.parquet")))
        assert avgrid.status(trial.out).complete
    assert answers(tmp_path / "copy") == trial.unbroken() and not twice(trial)


@pytest.fixture
def small_disk(tmp_path_factory):
    if not can_unshare("-rm"):
        pytest.skip("needs a mount namespace")
    mount = tmp_path_factory.mktemp("disk")
    script = 'mount -t tmpfs -o size=8m none "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script, mount], **pipes) as holder:
        assert holder.stdout.readline()
        yield Path(f"/proc/{holder.pid}/root{mount}")


def fill(path):
    with pytest.raises(OSError, match="No space"), open(path, "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_a_full_disk_is_waited_for_and_then_stops_the_run(cluster, trial, small_disk):
    trial = trial(model={"runtime_env": {"env_vars": {"AVGRID_STORAGE_PATIENCE_S": 8}}, "workers": 1})
    trial.out = small_disk / "run"
    driver = trial.start_and_hold(cluster.client, 8)
    fill(small_disk / "filler")
    trial.allow(10)
    driver.says("for storage (OSError: [Errno 28] No space left on device")
    (small_disk / "filler").unlink()
    driver.until(lambda: trial.done == 10, "the answers that waited")

    fill(small_disk / "filler")
    trial.allow(None)
    assert "Stopped early: m: the run folder could not be used" in driver.ends_with(3)
    assert not twice(trial)
    in_hand = len(trial.asked) - trial.done
    (small_disk / "filler").unlink()
    assert avgrid.run(trial.study, trial.out, quiet=True).status.complete
    assert answers(trial.out) == trial.unbroken() and len(twice(trial)) == in_hand == 2


def test_a_run_folder_that_workers_do_not_see_is_refused_before_any_work(cluster, trial):
    trial = trial()
    trial.out = "/proc/self/cwd/run"  # as a laptop's /tmp is: another folder on each node
    assert "does not see the run folder" in trial.start(cluster.client, cwd=trial.folder).ends_with(2)
    assert not trial.events("loaded")


def test_a_request_that_cannot_be_met_names_what_is_missing(cluster, trial):
    trial = trial(model={"accelerator_type": "H100"})
    output = trial.start(cluster.client).ends_with(2)
    assert "m needs 1 worker with 1 H100 GPU. The cluster has 2 CPUs and 2 GPUs (L4) on 3 nodes" in output


def test_a_function_reaches_workers_that_lack_its_file(cluster, trial):
    trial = trial(face_count=2, clip_count=4)
    source = "import os, helper\ndef f(request): return f'{helper.WORD} {os.path.exists(__file__)}'"
    write(trial.folder, "code/mine.py", source)
    write(trial.folder, "code/helper.py", "WORD = 'shipped'")
    model = {"type": "python", "function": "code/mine.py:f", "inputs": ["audio", "image"]}
    toy_study(trial.folder, 2, 4, models={"m": model})
    driver = (
        "import shutil, sys, avgrid\n"
        "from avgrid.engine import runner\n"
        "answer_all = runner.answer_all\n"
        "runner.answer_all = lambda *given: shutil.rmtree('code') or answer_all(*given)\n"
        "avgrid.run('study.yaml', 'run')"
    )
    output = trial.start(cluster.client, [sys.executable, "-c", driver], cwd=trial.folder).ends_with(0)
    assert "starting 2 workers" in output
    assert [cell["answer"] for cell in cells(trial.out)] == ["shipped False"] * 8
