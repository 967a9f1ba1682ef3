"""Real Ray nodes on loopback, and runs that a test can hold still while it breaks things."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import avgrid
from avgrid import files
from avgrid.stimuli.media import audio, images
from fake_models import events, fingerprint
from support.studies import COMMAND, answers, toy_study

NOISE = {"clean": None, "hiss": {"file": "noise.wav", "snr_db": 5}}
OBJECT_STORE_BYTES = 200_000_000
# With keys given and that look-up off, no S3 client asks a cloud's metadata address.
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def until(condition, what, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def can_unshare(*flags):
    return bool(shutil.which("unshare")) and not subprocess.run(["unshare", *flags, "true"]).returncode


@dataclass
class Node:
    process: subprocess.Popen
    address: str
    id: str
    dashboard: str | None

    def kill(self):
        """As a spot machine goes: all at once."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()


class Cluster:
    """A head that does no work. Each node has its own temporary folder, as another machine would."""

    def __init__(self, environment=(), **head):
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))  # short: it holds Unix sockets
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks metadata addresses
        self.environment = os.environ | S3_ENVIRONMENT | dict(environment)
        self.environment |= {
            "HOME": str(self.folder),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "RAY_TMPDIR": str(self.folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_health_check_period_ms": "500",  # a dead node is noticed in seconds
        }
        self.nodes, self._options = [], {"num_cpus": 0, "num_gpus": 0, "include_dashboard": False} | head

    def __enter__(self):
        try:
            self.head = self._start(**self._options)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in reversed(self.nodes):
            node.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def add(self, **options):
        return self._start(gcs_address=self.head.address, include_log_monitor=False, **options)

    @property
    def workers(self):
        return [node for node in self.nodes[1:] if node.process.poll() is None]

    def _start(self, **options):
        home = self.folder / str(len(self.nodes))
        home.mkdir()
        options |= {"temp_dir": str(home), "node_ip_address": "127.0.0.1"}
        options |= {"object_store_memory": OBJECT_STORE_BYTES}
        with open(home / "log", "w") as log:
            process = subprocess.Popen(
                [
                    sys.executable,
                    Path(__file__).with_name("ray_node.py"),
                    home / "ready",
                    json.dumps(options),
                ],
                env=self.environment | {"AVGRID_CACHE": str(home / "cache"), "PYTHONSAFEPATH": "1"},
                cwd=home,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        until(lambda: (home / "ready").exists() or process.poll() is not None, "a node")
        assert process.poll() is None, (home / "log").read_text()
        self.nodes.append(Node(process, **json.loads((home / "ready").read_text())))
        return self.nodes[-1]

    @property
    def client(self):
        """The environment of a driver."""
        return self.environment | {"RAY_ADDRESS": self.head.address}


class Trial:
    """A study whose model answers only as many cells as the test allows."""

    def __init__(self, folder, face_count=6, clip_count=6, model=(), **settings):
        self.folder, self.out, self.log = folder, folder / "run", folder / "log"
        self._shape, self._settings, self.drivers = (face_count, clip_count), {"noise": NOISE} | settings, []
        self.cells = face_count * clip_count * len(self._settings["noise"])
        self.write(**dict(model))
        self.allow(None)

    def write(self, **model):
        steering = {"log": str(self.log), "gate": str(self.folder / "gate"), "batch_size": 2}
        models = {"m": {"type": "troubled"} | steering | model}
        self.study = toy_study(self.folder, *self._shape, models=models, **self._settings)

    def allow(self, count):
        (self.folder / "gate").write_text(str(10**9 if count is None else count))

    def events(self, kind):
        return events(self.log, kind)

    @property
    def asked(self):
        return [event["answered"] for event in self.events("answered")]

    @property
    def done(self):
        return avgrid.status(self.out).done if files.exists(files.join(str(self.out), "run.json")) else 0

    def first_request(self):
        """The fingerprint of the first face with the first clip, without noise."""
        pcm = audio.decode((self.folder / "c0.wav").read_bytes(), "c0.wav")
        image = images.scale(images.decode((self.folder / "f0.png").read_bytes(), "f0.png"))
        return fingerprint(avgrid.Request(audio=audio.to_float(pcm), image=image))

    def start(self, environment, command=None, **options):
        output = self.folder / f"driver{len(self.drivers)}.txt"
        with open(output, "w") as file:
            command = command or [*COMMAND, "run", self.study, "--out", self.out]
            process = subprocess.Popen(
                command, env=environment, stdout=file, stderr=file, start_new_session=True, **options
            )
        self.drivers.append(Driver(process, output))
        return self.drivers[-1]

    def start_and_hold(self, environment, allowed, workers=1):
        """Return a driver whose workers have each begun, and have committed all that they were allowed."""
        self.allow(0)
        driver = self.start(environment)
        driver.until(lambda: len({event["pid"] for event in self.events("batch")}) >= workers, "workers")
        self.allow(allowed)
        driver.until(lambda: allowed <= len(self.asked) == self.done, "commits")
        return driver

    def unbroken(self):
        """The answers of a run that nothing disturbs. It needs the `without_ray` fixture."""
        model = {"type": "troubled", "log": str(self.folder / "unbroken.log")}  # its code is in its keys
        study = toy_study(self.folder / "unbroken", *self._shape, models={"m": model}, **self._settings)
        assert avgrid.run(study, self.folder / "unbroken/run", quiet=True).status.complete
        found = answers(self.folder / "unbroken/run")
        assert len(set(found)) == self.cells
        return found

    def close(self):
        for driver in self.drivers:
            with suppress(ProcessLookupError):
                os.killpg(driver.process.pid, signal.SIGKILL)
            driver.process.wait()


@dataclass
class Driver:
    process: subprocess.Popen
    _output: Path

    @property
    def output(self):
        return self._output.read_text()

    def until(self, condition, what):
        with suppress(AssertionError):
            until(lambda: self.process.poll() is not None or condition(), what)
        found = condition()
        assert found, f"gave up waiting for {what}:\n{self.output}"
        return found

    def says(self, text):
        self.until(lambda: text in self.output, repr(text))

    def ends_with(self, code):
        self.until(lambda: self.process.poll() is not None, "the end")
        assert self.process.returncode == code, self.output
        assert "Traceback" not in self.output and "(raylet)" not in self.output, self.output
        return self.output
