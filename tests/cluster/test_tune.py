"""`avgrid tune` on Ray Train, as a user's process."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest

import avgrid
from support import tuning
from support.clusters import Cluster, can_unshare, until
from support.studies import COMMAND, avgrid_process
from support.tuning import largest_difference, weights

pytestmark = pytest.mark.cluster
TWO_CORES = {"CUDA_VISIBLE_DEVICES": "", "RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 0}'}


def arguments(folder, out, epochs, *more):
    return [
        *("tune", folder / "clips.csv", "--model", folder / "ctc", "--by", "accent", "--out", folder / out),
        *("--whole", "--batch-size", "4", "--learning-rate", "2e-3", "--epochs", str(epochs), *more),
    ]


def step_of(out):
    latest = out / "checkpoints" / "latest.json"
    return json.loads(latest.read_text())[0] if latest.exists() else 0


def test_two_workers_train_as_one_does_and_try_no_outside_address(tmp_path, monkeypatch):
    if not (shutil.which("strace") and shutil.which("ip") and can_unshare("-rn")):
        pytest.skip("needs strace, iproute2 and a network namespace")
    tuning.corpus(tmp_path)
    base, trace = tuning.tiny_ctc(tmp_path / "ctc", dropout=0), tmp_path / "trace"
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    traced = ["strace", "-f", "--seccomp-bpf", "-s", "0", "-o", trace]
    traced += ["-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]
    environment = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "PYTHON"))}
    environment["HOME"] = str(tmp_path)
    command = [*COMMAND, *arguments(tmp_path, "two", 2, "--workers", "2", "--validate-every", "6", "--json")]
    done = subprocess.run(
        [*isolated, *traced, *command],
        env=environment | TWO_CORES,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0 and "6 steps on 2 × CPU" in done.stderr, done.stderr

    calls = re.findall(r'(\w+)\(.*?sin6?_port=htons\((\d+)\).*?"([0-9a-f.:]+)"', trace.read_text())
    assert sum(call == "connect" for call, _, _ in calls) > 10, "the trace shows too little to judge"
    for call, port, address in set(calls):
        found = ipaddress.ip_address(address)
        assert (getattr(found, "ipv4_mapped", None) or found).is_loopback and port != "53", (
            call,
            address,
            port,
        )

    tuning.in_this_process(monkeypatch)
    options = {"whole": True, "batch_size": 4, "learning_rate": 2e-3, "epochs": 2, "validate_every": 6}
    one = avgrid.tune(tmp_path / "clips.csv", tmp_path / "one", model=base, by="accent", **options)
    assert json.loads(done.stdout)["validation"] == {str(step): wer for step, wer in one.validation.items()}
    heads = [{"head": weights(tmp_path / out)["lm_head.weight"]} for out in ("one", "two")]
    start = {"head": tuning.load_file(base / "model.safetensors")["lm_head.weight"]}
    assert largest_difference(*heads) < 1e-4 < 2e-3 < largest_difference(start, heads[1])


@pytest.mark.slow
def test_two_workers_that_are_killed_and_then_interrupted_resume_to_the_same_weights(tmp_path):
    tuning.corpus(tmp_path)
    tuning.tiny_ctc(tmp_path / "ctc")
    environment, out = os.environ | TWO_CORES, tmp_path / "out"
    # At so low a rate the checkpoints tie, and the last is chosen.
    more = (20, "--workers", "2", "--validate-every", "7", "--learning-rate", "1e-6")
    assert avgrid_process(*arguments(tmp_path, "unbroken", *more), env=environment).code == 0

    for number, code in ((signal.SIGKILL, -9), (signal.SIGINT, 3)):
        before = step_of(out)
        command = [*COMMAND, *arguments(tmp_path, "out", *more)]
        with subprocess.Popen(command, env=environment, start_new_session=True) as driver:
            until(
                lambda before=before: step_of(out) > before or driver.poll() is not None, "a checkpoint", 600
            )
            children = psutil.Process(driver.pid).children(recursive=True)
            workers = [each for each in children if "RayTrainWorker" in " ".join(each.cmdline())]
            os.killpg(driver.pid, number)
        assert driver.returncode == code and not (out / "model").exists()
        assert len(workers) == 2
        alive = psutil.wait_procs(workers, timeout=30)[1]
        assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]

    first = step_of(out)
    resumed = avgrid_process(*arguments(tmp_path, "out", *more, "--json"), env=environment)
    assert resumed.code == 0 and "from the checkpoint of step" in resumed.err, resumed.err
    assert json.loads(resumed.out)["chosen_step"] > first, "equal weights would prove nothing"
    assert largest_difference(weights(out), weights(tmp_path / "unbroken")) == 0
    assert (out / "history.csv").read_text() == (tmp_path / "unbroken/history.csv").read_text()


@pytest.mark.slow
def test_workers_on_two_nodes_go_on_when_a_node_is_replaced(tmp_path):
    tuning.corpus(tmp_path)
    tuning.tiny_ctc(tmp_path / "ctc")
    out = tmp_path / "out"
    with Cluster({"GLOO_SOCKET_IFNAME": "lo"}) as cluster:
        nodes = [cluster.add(num_cpus=1, num_gpus=0) for _ in range(2)]
        refused = avgrid_process(*arguments(tmp_path, "out", 40, "--workers", "4"), env=cluster.client)
        assert refused.code == 2 and "4 workers need a CPU each" in refused.err, refused.err
        command = [*COMMAND, *arguments(tmp_path, "out", 40, "--workers", "2")]
        with subprocess.Popen(command, env=cluster.client, stderr=subprocess.PIPE, text=True) as driver:
            until(lambda: step_of(out) or driver.poll() is not None, "a checkpoint", 600)
            nodes[0].kill()
            cluster.add(num_cpus=1, num_gpus=0)
            said = driver.communicate(timeout=900)[1]
    assert driver.returncode == 0 and "A worker was lost" in said and "from the checkpoint" in said, said
    assert avgrid.plan(out / "study.yaml").cells == 12 and not list(out.glob(".ray*"))
