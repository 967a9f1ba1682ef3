"""`type: openai` against a real `vllm serve`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import jiwer
import pytest

from support import real, tiny_chat
from support.on_vllm import ON_CPU, WHISPER_ON_CPU
from support.studies import avgrid_cli, cells, toy_study, write_study, write_table

pytestmark = pytest.mark.vllm

TINY = "openai/whisper-tiny"
PATIENCE_S = 600


@contextmanager
def serving(model, options, log):
    """Starts a server, and gives a function that waits for it and returns a study's entry for it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", model, "--dtype=float32"]
    command += ["--host=127.0.0.1", f"--port={port}"]
    command += [f"--{name}" if on is True else f"--{name}={json.dumps(on)}" for name, on in options.items()]
    with open(log, "w") as file:
        server = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)

    def ready():
        deadline = time.monotonic() + PATIENCE_S
        while "Application startup complete" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-5000:]
            time.sleep(0.5)
        address = f"http://127.0.0.1:{port}/v1"
        return {"type": "openai", "model": model, "base_url": address, "timeout_s": PATIENCE_S}

    try:
        yield ready
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # with its engine's process
        server.wait()


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Both start at once, as each keeps one core busy for half a minute."""
    folder = tmp_path_factory.mktemp("served")
    tiny_chat.qwen2_5_omni(folder / "omni")
    models = {"omni": (str(folder / "omni"), ON_CPU), "whisper": (TINY, WHISPER_ON_CPU)}
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(serving(model, options, folder / f"{name}.log"))
            for name, (model, options) in models.items()
        }


def test_chat_gives_what_the_engine_gives_directly(servers, server_without_ray, tmp_path):
    served = servers["omni"]() | {"max_tokens": 8, "temperature": 0, "system": "Be brief"}
    direct = {name: served[name] for name in ("model", "max_tokens", "system")}
    direct |= {"type": "vllm", "precision": "float32", "engine": ON_CPU, "inputs": ["audio", "image"]}
    study = toy_study(tmp_path, face_count=2, clip_count=1, models={"served": served, "direct": direct})
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 0, result.err
    said = {"served": {}, "direct": {}}
    for cell in cells(tmp_path / "run"):
        said[cell["model"]][cell["face_id"]] = cell["status"], cell["answer"].strip()
    assert said["served"] == said["direct"] and len(set(said["served"].values())) == 2


def test_a_real_clip_is_transcribed(servers, server_without_ray, data, tmp_path):
    clip = real.common_voice_clips(data)[0]
    write_table(tmp_path / "clips.csv", [clip])
    served = servers["whisper"]() | {"api": "transcription", "language": "en"}
    study = write_study(tmp_path, clips="clips.csv", models={"served": served})
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 0, result.err
    (cell,) = cells(tmp_path / "run")
    said, heard = (jiwer.RemovePunctuation()(text.lower()) for text in (clip["text"], cell["answer"]))
    assert cell["status"] == "ok" and jiwer.wer(said, heard) < 0.4
