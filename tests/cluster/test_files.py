"""The files in cluster/, checked offline by the programs that would read them. Nothing is launched."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest
import yaml

from support.clusters import until

pytestmark = pytest.mark.cluster
FOLDER = Path(__file__).parents[2] / "cluster"


def load(name):
    return yaml.safe_load((FOLDER / name).read_text())


def kuberay_config():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    spec = load("rayjob.yaml")["spec"]["rayClusterSpec"]
    return _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": spec})


def test_the_rayjob_scales_gpu_workers_from_zero():
    spec, config = load("rayjob.yaml")["spec"]["rayClusterSpec"], kuberay_config()
    workers = config["available_node_types"]["gpu"]
    assert (workers["min_workers"], workers["max_workers"], workers["resources"]["GPU"]) == (0, 8, 1)
    assert config["available_node_types"][config["head_node_type"]]["resources"]["CPU"] == 0
    assert spec["authOptions"] == {"mode": "token"} and spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={spec['rayVersion']}\n" in (FOLDER.parent / "constraints.txt").read_text()


def test_the_rayjobs_pods_are_valid_kubernetes():
    from kubernetes_validate import ValidationError, validate

    spec = load("rayjob.yaml")["spec"]["rayClusterSpec"]
    version = ".".join(metadata.version("kubernetes-validate").split(".")[:2])
    for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **group["template"]}
        validate(pod, version, strict=True)
        assert pod["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "avgrid-keys"}}]
    pod["spec"]["containers"][0]["envfrom"] = []
    with pytest.raises(ValidationError):
        validate(pod, version, strict=True)


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_a_launcher_file_passes_rays_schema_and_keeps_its_dashboard_private(name):
    from ray.autoscaler._private.util import validate_config

    config = load(name)
    validate_config({"cluster_synced_files": []} | config)  # which `ray up` fills in
    assert config["auth_mode"] == "token"
    assert re.findall(r"--dashboard-host=(\S+)", str(config)) == ["127.0.0.1"]
    assert "spot" in str(config["available_node_types"]["gpu"]).lower()


def image_environment():
    (block,) = re.findall(
        r"^ENV (.*)", (FOLDER / "Dockerfile").read_text().replace("\\\n", " "), re.MULTILINE
    )
    return dict(setting.split("=", 1) for setting in block.split())


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_the_launcher_logs_in_and_starts_the_image_with_its_token_at_home_and_its_gpus(name):
    """Ray's own launcher writes the `docker run`. The machine's answers are stand-ins."""
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    config, environment, commands = load(name), image_environment(), []
    answers = {
        ".Config.Env": json.dumps([f"{key}={value}" for key, value in environment.items()]),
        ".Runtimes": "nvidia-container-runtime",
        "command -v": "docker",
        "meminfo": "MemAvailable: 1000000 kB",
    }

    def run(command, **_):
        commands.append(command)
        return next((answer for asked, answer in answers.items() if asked in command), "").encode()

    with mock.patch("ray.autoscaler._private.command_runner.SSHCommandRunner") as ssh:
        ssh.return_value = mock.Mock(run=run, cluster_name="avgrid")
        runner = DockerCommandRunner(config["docker"])
    runner.run_init(as_head=True, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    (started,) = (command for command in commands if "docker run" in command)
    assert ":/home/ray/.ray/auth_token " in started
    assert "--owner ray --group ray /home/ray/.ray" in (FOLDER / "Dockerfile").read_text()
    assert "--runtime=nvidia" in started and environment["NVIDIA_VISIBLE_DEVICES"] == "all"
    (login,) = config["initialization_commands"]
    assert login.endswith(f"--password-stdin {config['docker']['image'].partition('/')[0]}")


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml", "rayjob.yaml"])
def test_every_shipped_job_has_a_kind_of_node_with_enough_gpus_which_is_off_until_wanted(name):
    studies = (path.read_text() for path in FOLDER.parent.glob("jobs/**/*.yaml"))
    most = max(int(count) for text in studies for count in re.findall(r"\bgpus: (\d+)", text))
    kinds = (kuberay_config() if name == "rayjob.yaml" else load(name))["available_node_types"].values()
    assert [kind["max_workers"] for kind in kinds if kind["resources"].get("GPU", 0) >= most] == [0]


def test_the_aws_machines_are_valid_requests():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel
    from botocore.validate import validate_parameters

    request = ServiceModel(Loader().load_service_model("ec2", "service-2")).operation_model("RunInstances")
    for kind in load("aws.yaml")["available_node_types"].values():
        validate_parameters(kind["node_config"] | {"MinCount": 1, "MaxCount": 1}, request.input_shape)
        assert kind["node_config"]["InstanceType"] in request.input_shape.members["InstanceType"].enum


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_the_scripts_pass_shellcheck():
    subprocess.run(["shellcheck", FOLDER / "submit", FOLDER / "slurm.sbatch"], check=True)


@pytest.mark.parametrize(("arguments", "said"), [(["", ""], "Usage"), (["a.yaml", "runs/a"], "Ray deletes")])
def test_submit_refuses_before_it_uploads(arguments, said):
    done = subprocess.run([FOLDER / "submit", *arguments], capture_output=True, text=True)
    assert done.returncode == 2 and said in done.stderr


def test_the_slurm_script_hands_on_its_warning_and_avgrids_exit_code(tmp_path):
    """Only the script's own logic: Slurm, Ray and avgrid are stand-ins here."""
    programs = {
        "srun": 'echo "$*" >> steps; exec sleep 600',
        "ray": "",
        "python": f'[[ $2 == *secrets* ]] && exec {sys.executable} "$@"; [[ $(wc -l < steps) == 2 ]]',
        "avgrid": "trap 'sleep 0.2; exit 3' TERM; echo \"$RAY_ADDRESS ${#RAY_AUTH_TOKEN} $*\" > ran\n"
        "while true; do sleep 0.1; done",
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "localhost", "SLURM_JOB_NUM_NODES": "3"}
    environment = slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", FOLDER / "slurm.sbatch", "a study.yaml", "/out"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as job:
        until(lambda: (tmp_path / "ran").exists() or job.poll() is not None, "avgrid")
        job.send_signal(signal.SIGTERM)
    assert job.returncode == 3
    assert (tmp_path / "ran").read_text() == "localhost:6379 64 run a study.yaml --out /out\n"
    assert "--nodes=2 --ntasks=2 --exclude=localhost ray start" in (tmp_path / "steps").read_text()
