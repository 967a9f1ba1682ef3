"""Two pools on too little hardware, and a private Ray that contacts nothing."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
import torch

import avgrid
from support import weights
from support.clusters import Cluster, can_unshare
from support.studies import COMMAND, answers, read_csv, write_table

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def lipsync(tmp_path_factory):
    checkpoint = tmp_path_factory.mktemp("weights") / "wav2lip.pth"
    torch.save({"state_dict": weights.state("keys_wav2lip")}, checkpoint)
    return {"lipsync": {"type": "wav2lip", "checkpoint": str(checkpoint)}}


@pytest.fixture(scope="module")
def head():
    with Cluster() as ray:
        yield ray


def animated(trial, lipsync, **model):
    """The model sees one frame, so Wav2Lip draws only that."""
    made = trial(2, 5, model=model, video=lipsync, faces="boxed.csv")
    rows = [face | {"box": "8 8 56 56"} for face in read_csv(made.folder / "faces.csv")]
    write_table(made.folder / "boxed.csv", rows)
    return made


def test_lip_sync_and_a_model_share_one_gpu_once_the_other_is_lost(head, trial, lipsync):
    nodes = [head.add(num_cpus=1, num_gpus=1) for _ in range(2)]
    trial = animated(trial, lipsync, lip_sync_on_cpu=True)
    driver = trial.start(head.client)
    (load,) = driver.until(lambda: trial.events("loaded"), "the model")
    # Lip-sync is still loading. Left to Ray, it would wait for ever for the GPU that the idle model holds.
    next(node for node in nodes if node.id != load["node"]).kill()
    output = driver.ends_with(0)
    assert re.search(r"with 1 GPU each.*nodes were lost.*with 0.5 GPU each.*20/20 cells", output, re.DOTALL)
    assert len(trial.asked) == len(set(trial.asked)) == 20


@pytest.mark.slow
def test_lip_sync_and_a_model_that_needs_the_whole_of_the_one_gpu_take_turns(head, trial, lipsync):
    if not head.workers:
        head.add(num_cpus=1, num_gpus=1)
    trial = animated(trial, lipsync, whole_gpu=True, lip_sync_on_cpu=True)
    output = trial.start(head.client).ends_with(0)
    assert "take turns" in output and "m: 20/20 cells" in output
    assert [event["loaded"] for event in trial.events("loaded")] == ["cuda"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPUs are only pretended")
@pytest.mark.parametrize("pool", ["lip-sync", "model"])
def test_on_a_cluster_a_gpu_that_pytorch_cannot_use_stops_the_stage(head, trial, lipsync, pool):
    head.add(num_cpus=1, num_gpus=1)
    trial = animated(trial, lipsync) if pool == "lip-sync" else trial(2, 5, model={"uses_torch": True})
    output = trial.start(head.client).ends_with(3)
    assert re.search("Stopped early: m: .*Ray counts a GPU that PyTorch cannot use", output)
    assert not trial.asked and not avgrid.status(trial.out).failed


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPUs are only pretended")
def test_on_ones_own_machine_such_a_gpu_is_passed_over(trial, lipsync):
    trial = animated(trial, lipsync)
    output = trial.start(os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 1}'}).ends_with(0)
    assert "a worker is on the CPU" in output and "m: 20/20 cells" in output


@pytest.mark.skipif(not shutil.which("strace") or not shutil.which("ip"), reason="needs strace and iproute2")
def test_a_local_run_on_two_cores_tries_no_outside_address(trial, lipsync, tmp_path):
    if not can_unshare("-rn"):
        pytest.skip("needs a network namespace")
    trial, trace = animated(trial, lipsync), tmp_path / "trace"
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    traced = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        trace,
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
    ]
    # A fresh home and no settings: avgrid must keep Ray quiet by itself.
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | {"HOME": str(tmp_path)}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 0}'}
    command = [*isolated, *traced, "-s", "0", *COMMAND, "run", trial.study, "--out", trial.out]
    assert "m: 20/20 cells" in trial.start(environment, command).ends_with(0)

    calls = re.findall(r'(\w+)\(.*?sin6?_port=htons\((\d+)\).*?"([0-9a-f.:]+)"', trace.read_text())
    assert sum(call == "connect" for call, _, _ in calls) > 10, "the trace shows too little to judge"
    for call, port, address in set(calls):
        found = ipaddress.ip_address(address)
        assert (getattr(found, "ipv4_mapped", None) or found).is_loopback and port != "53", (
            call,
            address,
            port,
        )


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)], ids=["Ctrl-C", "SIGTERM"]
)
def test_a_signal_commits_what_is_finished(trial, number):
    trial = trial()
    driver = trial.start_and_hold(os.environ, 4)
    os.killpg(driver.process.pid, number)  # as a terminal and `timeout` send them
    driver.says("finishing the batches in hand")
    trial.allow(6)
    driver.until(lambda: len(trial.asked) == 6, "the batch in hand")
    # A worker hears of the stop at its next pulse. One that ignored it would finish its block of 12 cells.
    for allowed in (8, 10, None):
        with suppress(subprocess.TimeoutExpired):
            driver.process.wait(3)
        trial.allow(allowed)
    assert "Interrupted. Stored answers are kept" in driver.ends_with(3)
    assert 6 <= trial.done == len(trial.asked) < 12
    assert not list(trial.out.glob("claims/*"))
    assert avgrid.run(trial.study, trial.out, quiet=True).status.complete
    assert answers(trial.out) == trial.unbroken() and len(trial.asked) == trial.cells
