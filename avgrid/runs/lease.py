"""One driver at a time in a run folder.

A driver writes a file under claims/, and goes on only if a listing then shows no other. It rewrites the
file every few seconds. A claim that stops changing is a dead driver's, so clocks need not agree. This
needs no locks or conditional writes, which pyarrow's file systems lack.
"""

import json
import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from avgrid import files, signals
from avgrid.errors import InputError, describe

BEAT_S = 3.0
LEASE_S = 45.0  # of silence, after which a driver counts as dead
# By the clocks. If they are this wrong, the other driver sees that its claim is gone, and stops.
_LONG_DEAD_S = 3600
_FIELDS: dict[str, type] = {"host": str, "pid": int, "pid_space": str, "time": float}

logger = logging.getLogger(__name__)


def folder(run: str) -> str:
    return files.join(run, "claims")


@contextmanager
def hold(run: str, on_note: Callable[[str], None]) -> Iterator[None]:
    """Claim a run folder, or raise `InputError`. If the claim is lost later, the run is stopped."""
    claim = _Claim(run)
    claim.take(on_note)
    keeper = signals.in_background(claim.keep)
    try:
        yield
    finally:
        claim.released.set()
        with suppress(TimeoutError):  # storage may be down
            keeper.result(timeout=10)


class _Claim:
    def __init__(self, run: str) -> None:
        self._run, self._name = run, f"{uuid.uuid4().hex}.json"
        self._path = files.join(folder(run), self._name)
        self._written = 0.0
        self.released = threading.Event()

    def take(self, on_note: Callable[[str], None]) -> None:
        while True:
            for name in self._others():
                self._outwait(files.join(folder(self._run), name), on_note)
            self._write()
            if not self._others():
                return
            files.remove(self._path)  # two drivers began at once
            time.sleep(random.uniform(0, BEAT_S / 3))

    def _others(self) -> list[str]:
        names = (name for name in files.listing(folder(self._run)) if name != self._name)
        return [name for name in names if is_claim(files.join(folder(self._run), name))]

    def _outwait(self, path: str, on_note: Callable[[str], None]) -> None:
        """Remove another driver's claim once it proves dead, or raise."""
        with suppress(files.Missing):
            first = files.read(path)
            owner = _owner(first)
            who = f"process {owner.get('pid', '?')} on {owner.get('host', 'another machine')}"
            if not _surely_dead(owner):
                on_note(f"{who} has claimed this run folder. Waiting up to {LEASE_S:g} s to see if it lives.")
                deadline = time.monotonic() + LEASE_S
                while time.monotonic() < deadline:
                    time.sleep(BEAT_S / 3)
                    if files.read(path) != first:
                        raise InputError(
                            f"{self._run} is being run by {who}. Wait for it, or stop it; "
                            "`avgrid status` shows how far it is."
                        )
            files.remove(path)

    def _write(self) -> None:
        now = time.time()  # unlike the monotonic clock, it runs on while a laptop sleeps
        owner = {"host": socket.gethostname(), "pid": os.getpid(), "pid_space": _pid_space(), "time": now}
        files.write(self._path, json.dumps(owner).encode())
        self._written = now

    def keep(self) -> None:
        while not self.released.wait(BEAT_S):
            try:
                if not self._renew():
                    signals.request(
                        signals.RunStopped(
                            f"this driver lost its claim on {self._run}. Another may be running it."
                        )
                    )
                    break
            except (OSError, InputError) as error:
                logger.debug("the claim was not renewed: %s", describe(error))
        with suppress(OSError, InputError):
            files.remove(self._path)

    def _renew(self) -> bool:
        before = self._written
        if self._name not in files.listing(folder(self._run)):
            return False
        self._write()
        # After a long silence, that write may have restored a claim that another driver had just removed.
        return time.time() - before < LEASE_S or not self._others()


def is_claim(path: str) -> bool:
    """A claim appears whole, so a file that does not read as one is a user's."""
    try:
        return files.suffix(path) == ".json" and files.is_plain_file(path) and bool(_owner(files.read(path)))
    except files.Missing:
        return False


def _owner(data: bytes) -> dict[str, Any]:
    try:
        owner = json.loads(data)
        return {name: kind(owner[name]) for name, kind in _FIELDS.items()}
    except (ValueError, TypeError, KeyError):
        return {}


def _surely_dead(owner: dict[str, Any]) -> bool:
    if not owner:
        return False
    if time.time() - owner["time"] > _LONG_DEAD_S:
        return True
    if os.name == "posix" and owner.get("pid_space") == _pid_space() and owner["pid"] > 0:
        try:
            os.kill(owner["pid"], 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return False


def _pid_space() -> str:
    """Equal only where process ids mean the same. Containers can share a host name."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return socket.gethostname()
