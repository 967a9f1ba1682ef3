"""Outlives a worker, however that ends, to end the command in hand and to remove its files.

It reads the process group of each command, and 0 when that has ended. It imports nothing of avgrid's.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

if __name__ == "__main__":
    if os.fork():  # Ray ends a worker's own children with it
        os._exit(0)
    group = 0
    for line in sys.stdin:
        group = int(line)
    if group:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
