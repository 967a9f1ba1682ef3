"""A process that holds transformers' models for the workers of a private Ray, from one stage to the next.

Each of Ray's actors is a new process, and importing torch and transformers takes as long as a dozen clips do.
This one imports them, and loads the first model, while Ray starts. It is only a cache: where it is gone, a
worker loads its model itself.
"""

import gc
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from multiprocessing.connection import Client, Connection
from typing import NamedTuple

from avgrid.engine.allocator import KEEPING_MEMORY
from avgrid.engine.ray import cluster
from avgrid.errors import InputError, describe
from avgrid.models.base import Answer, Answerer, Model, Request
from avgrid.models.local.pretrained import Pretrained

_DEFAULTS = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "OMP_WAIT_POLICY": "PASSIVE",  # lip-sync may want the cores
    **KEEPING_MEMORY,
}


class Address(NamedTuple):
    socket: str
    pid: int


class _Call(NamedTuple):
    key: str  # equal for models that give the same answers
    model: Model
    requests: Sequence[Request] = ()  # none, to load the model
    threads: int | None = None  # None from the driver
    niceness: int | None = None


def suits(model: Model) -> bool:
    """Whether the model will be one worker on the CPU, and leaves nothing behind for the next."""
    return (
        os.name == "posix"
        and cluster.is_private()
        and type(model).__module__.startswith("avgrid.")
        and isinstance(model, Pretrained)
        and not (getattr(model, "trust_remote_code", False) or model.runtime_env)
        and max(model.workers or 1, model.min_workers or 1, model.max_workers or 1) == 1
        and (model.gpus == 0 or not shutil.which("nvidia-smi"))
    )


class WarmProcess:
    """The driver's side. The process starts with the first model that suits it."""

    def __init__(self) -> None:
        self._address: Address | None = None
        self._stack = ExitStack()

    def prepare(self, key: str, model: Model) -> Address | None:
        """Have it begin to load a model. Gives its address, or None if workers must load that."""
        if suits(model):
            with suppress(OSError):
                self._address = self._address or self._start()
                with Client(self._address.socket, "AF_UNIX") as connection:
                    connection.send(_Call(key, model))
                return self._address
        self.close()  # it may still hold the last model
        return None

    def close(self) -> None:
        self._stack.close()
        self._address = None

    def _start(self) -> Address:
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="avgrid-"))  # this user's alone
        address = os.path.join(folder, "socket")
        paths = os.pathsep.join(map(str, filter(None, sys.path)))
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,  # which closes when the driver dies
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_DEFAULTS | dict(os.environ) | {"PYTHONPATH": paths},
                start_new_session=True,  # Ctrl-C must leave it to finish the batch in hand
            )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return Address(address, process.pid)


def load(address: Address, key: str, model: Model, threads: int, die: Callable[[], None]) -> Answerer | None:
    """For a worker. None if the process cannot load the model. If it dies later, so must the worker."""

    def call(requests: Sequence[Request]) -> list[Answer] | str:
        with Client(address.socket, "AF_UNIX") as connection:
            connection.send(_Call(key, model, requests, threads, os.nice(0)))
            return connection.recv()

    def answer(requests: Sequence[Request]) -> list[Answer]:
        try:
            reply = call(requests)
        except (OSError, EOFError):
            die()  # so that the cells in hand come under suspicion, as after any crash
            raise
        if isinstance(reply, str):
            raise InputError(reply)  # which is stored as it stands
        return reply

    with suppress(OSError, EOFError):
        if call([]) == []:
            return answer
    return None


class _Server:
    def __init__(self) -> None:
        self._key: str | None = None
        self._answerer: Answerer | None = None

    def reply(self, call: _Call) -> list[Answer] | str:
        """The answers, or a description of the error."""
        try:
            return self._answer(call)
        except Exception as error:
            return describe(error)

    def _answer(self, call: _Call) -> list[Answer]:
        import torch

        if call.key != self._key or not self._answerer:
            self._answerer = None
            gc.collect()
            self._key, self._answerer = call.key, call.model.load("cpu")
        if call.threads and call.niceness is not None:
            torch.set_num_threads(call.threads)
            os.nice(max(0, call.niceness - os.nice(0)))  # or it would starve the workers that call services
        return list(self._answerer(call.requests)) if call.requests else []


def _end_with_the_driver(folder: str) -> None:
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


@contextmanager
def _ending_with_the_worker(connection: Connection) -> Iterator[None]:
    """When memory runs short Ray kills the worker, and that must free the memory of its batch."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            if connection.poll():  # a worker sends one call, so this is the connection's end
                os._exit(1)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _serve(listener: socket.socket) -> None:
    folder, server = os.path.dirname(listener.getsockname()), _Server()
    threading.Thread(target=_end_with_the_driver, args=[folder], daemon=True).start()
    while True:
        # The driver does not wait for its reply.
        with Connection(listener.accept()[0].detach()) as connection, suppress(OSError, EOFError):
            call = connection.recv()
            with _ending_with_the_worker(connection) if call.threads else nullcontext():
                reply = server.reply(call)
            connection.send(reply)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
