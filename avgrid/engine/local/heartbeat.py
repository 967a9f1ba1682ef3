"""A small process that kills its parent unless it hears from it in time. It needs no interpreter's lock.

It counts its own short waits. A timer would also run while the machine sleeps or the job is suspended.
Run as a program, this file imports nothing of avgrid's.
"""

import math
import os
import select
import signal
import struct
import subprocess
import sys
from contextlib import suppress
from functools import cache

_SECONDS = struct.Struct("d")
_WAIT_S = 0.25


def allow(limit_s: float) -> None:
    """This process is killed unless it calls again within `limit_s`, which may be infinite."""
    with suppress(OSError):  # the work can go on without this safeguard
        os.write(_start()[1], _SECONDS.pack(limit_s))


@cache
def _start() -> tuple[subprocess.Popen[bytes], int]:
    theirs, ours = os.pipe()
    os.set_blocking(ours, False)
    with open(theirs, "rb") as pipe, open(os.devnull, "wb") as nowhere:
        command = [sys.executable, "-I", "-S", __file__, str(os.getpid())]
        return subprocess.Popen(command, stdin=pipe, stdout=nowhere, stderr=nowhere), ours


def _stand_guard(parent: int) -> None:
    left_s = math.inf
    while os.getppid() == parent:
        if select.select([0], [], [], _WAIT_S)[0]:
            if not (heard := os.read(0, 8192 * _SECONDS.size)):
                return
            (left_s,) = _SECONDS.unpack(heard[-_SECONDS.size :])
        elif (left_s := left_s - _WAIT_S) < 0:
            os.kill(parent, signal.SIGKILL)
            return


if __name__ == "__main__":
    _stand_guard(int(sys.argv[1]))
