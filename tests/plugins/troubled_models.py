"""The `fake` model, with its keys and its answers, but able to pause, crash and run out of memory."""

import ctypes
import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from pydantic import SecretStr

from avgrid import files
from fake_models import Fake, events, fingerprint


class Troubled(Fake):
    gate: str | None = None  # a file that holds a number: how many answers the log may have for now
    deadly: list[str] = []  # the fingerprints of requests that kill the process
    breaks_gpu: list[str] = []  # of those after which every call fails
    hangs: dict[str, str] = {}  # by fingerprint: asleep, busy, locked (holding the GIL), or in a child
    largest_batch: int | None = None
    whole_gpu: bool = False
    uses_torch: bool = False  # and falls back on the CPU without a word
    lip_sync_on_cpu: bool = False  # as if the cluster's pretend GPUs worked
    holds_a_lock: bool = False  # and so cannot be pickled
    weights: str | None = None
    api_key: str | None = None
    word: SecretStr | None = None
    server: str | None = None
    _weights: files.Source | None = None
    _broken: bool = False
    _lock: object = None

    def identify(self, pins):
        self._weights = self.weights and files.Source.of(self.weights)
        self._lock = threading.Lock() if self.holds_a_lock else None
        return {"type": "fake", "bias": self.bias}

    def __setstate__(self, state):
        """A worker unpickles its model before it loads anything."""
        super().__setstate__(state)
        if self.lip_sync_on_cpu and (pipeline := sys.modules.get("avgrid.engine.ray.pipeline")):
            pipeline._load = lambda make, job, process, _: make(
                job, dataclasses.replace(process, device="cpu") if process.pool == "lip-sync" else process
            )

    def whole_gpus(self):
        return int(self.whole_gpu)

    def load(self, device):
        if self.uses_torch:
            import torch  # noqa: F401
        if self._weights:
            with self._weights.on_disk() as path:
                self._note(weights=Path(path).read_text())
        ray = sys.modules.get("ray")
        node = ray.get_runtime_context().get_node_id() if ray and ray.is_initialized() else None
        self._note(loaded=device, pid=os.getpid(), node=node, flavour=os.environ.get("FLAVOUR"))
        return self._answer_all

    def _hang(self, how):
        if how == "child":
            with subprocess.Popen(["sleep", "600"]) as child:
                self._note(child=child.pid)
        while True:
            {"asleep": time.sleep, "locked": ctypes.PyDLL(None).sleep, "busy": abs}[how](600)

    def _answer_all(self, requests):
        self._note(batch=len(requests), pid=os.getpid())
        if self.largest_batch and len(requests) > self.largest_batch:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        while self.gate and len(events(self.log, "answered")) >= int(Path(self.gate).read_text() or 0):
            time.sleep(0.05)
        seen = {fingerprint(request) for request in requests}
        if seen & set(self.deadly):
            os.kill(os.getpid(), signal.SIGKILL)
        for how in (self.hangs[each] for each in seen & set(self.hangs)):
            self._hang(how)
        self._broken = self._broken or bool(seen & set(self.breaks_gpu))
        if self._broken:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return [self._answer(request) for request in requests]
