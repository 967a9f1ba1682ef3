"""A whole command, timed as its user waits for it."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

_SAMPLE_S = 0.2


class Finished(NamedTuple):
    seconds: float
    peak_gib: float  # of all its processes together, sampled
    output: str


def run(*command: object, weigh: bool = False) -> Finished:
    """Weighing takes a little of the cores that the command has, so it is done only when asked."""
    # Python keeps its bytecode, as it does for users.
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONDONTWRITEBYTECODE", "RAY_ADDRESS")}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0
        with subprocess.Popen([*map(str, command)], stdout=out, stderr=errors, env=environment) as child:
            while weigh and child.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    parent = psutil.Process(child.pid)
                    peak = max(peak, sum(p.memory_info().rss for p in [parent, *parent.children(True)]))
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_SAMPLE_S)
        seconds = time.perf_counter() - start
        out.seek(0)
        errors.seek(0)
        if child.returncode:
            raise RuntimeError(f"{command[:4]} gave exit code {child.returncode}:\n{errors.read()[-3000:]}")
        return Finished(seconds, peak / 2**30, out.read())
