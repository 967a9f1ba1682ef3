"""Ray's own autoscaler, with its provider of local nodes."""

import json
import subprocess
import sys

import pytest

from support.clusters import OBJECT_STORE_BYTES, Cluster, free_port, until
from support.studies import answers

pytestmark = pytest.mark.cluster
HEAD_ID = "f" * 51 + "00000"  # the provider's FAKE_HEAD_NODE_ID
COMMANDS = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
# Prints the GPUs of the live nodes whenever it is asked.
COUNTER = """
import sys, ray
ray.init(logging_level="ERROR", log_to_driver=False)
for _ in sys.stdin:
    print(int(sum(node["Resources"].get("GPU", 0) for node in ray.nodes() if node["Alive"])), flush=True)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    port = free_port()
    gpu_node = {"CPU": 1, "GPU": 1, "object_store_memory": OBJECT_STORE_BYTES}
    config = {
        "cluster_name": "loopback",
        "max_workers": 2,
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": HEAD_ID,
            "gcs_address": f"127.0.0.1:{port}",
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": gpu_node, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{name}_commands": [] for name in COMMANDS},
    }
    (path := tmp_path_factory.mktemp("autoscaler") / "config.json").write_text(json.dumps(config))
    environment = {
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_FAKE_CLUSTER": "1",
    }
    identity = {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID}
    # A head with a CPU, on which the model must not settle while GPUs can be had.
    head = {"num_cpus": 1, "gcs_server_port": port, "autoscaling_config": str(path)}
    with Cluster(environment | identity, **head) as ray:
        yield ray


@pytest.fixture
def gpus(cluster):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", COUNTER], env=cluster.client, **pipes) as counter:

        def count():
            print(file=counter.stdin, flush=True)
            return int(next(line for line in counter.stdout if line.strip().isdigit()))

        yield count


def test_a_run_goes_from_no_workers_to_two_and_back(cluster, gpus, trial):
    trial = trial(clip_count=10)
    assert gpus() == 0
    trial.allow(0)
    driver = trial.start(cluster.client)
    driver.until(lambda: len({event["pid"] for event in trial.events("batch")}) == 2, "two workers")
    assert gpus() == 2
    trial.allow(None)
    assert "m: waiting for the autoscaler to add nodes for 1 worker with 1 GPU" in driver.ends_with(0)
    assert len({event["node"] for event in trial.events("loaded") if event["loaded"] == "cuda"}) == 2
    assert answers(trial.out) == trial.unbroken()
    until(lambda: gpus() == 0, "idle nodes to go")


def test_more_than_the_autoscaler_may_add_is_refused(cluster, trial):
    output = trial(model={"min_workers": 3, "gpus": 1}).start(cluster.client).ends_with(2)
    assert "m needs 3 workers with 1 GPU each" in output and "its autoscaler cannot add that" in output
