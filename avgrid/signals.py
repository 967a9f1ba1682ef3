"""Ending a run early and in good order: on Ctrl-C, on SIGTERM, or when another driver has its folder.

Each run has its own state, which the threads that it starts share through their context. A stage polls
`reason`, commits what is finished, and returns. The run then raises what was asked for.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

Result = TypeVar("Result")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Lists and not Events: a signal handler must take no lock.
_own: ContextVar[list[BaseException]] = ContextVar("causes")
_of_main_thread: list[BaseException] = []  # which gets the signals. A thread that is in no run sees these


class RunStopped(Exception):
    """A run could not go on, for the reasons in `args`. Its answers are kept, and it can be resumed."""


def _causes() -> list[BaseException]:
    return _own.get(_of_main_thread)


def reason() -> str | None:
    """Why no more work is to be started, if so."""
    return str(causes[0]) if (causes := _causes()) else None


def request(cause: BaseException) -> None:
    _causes().append(cause)


def check() -> None:
    if causes := _causes():
        raise causes[0]


def in_background(work: Callable[..., Result], *args: Any) -> Future[Result]:
    """Call `work` in a new thread of this run. Unlike an executor's, it cannot keep a program from ending."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future


@contextmanager
def interruptible() -> Iterator[None]:
    """Encloses a run. For its length, SIGTERM acts as Ctrl-C does."""
    token = _own.set(_of_main_thread if _in_main_thread() else [])
    try:
        with _handling(_raise):
            yield
    finally:
        _causes().clear()
        _own.reset(token)


@contextmanager
def deferred() -> Iterator[None]:
    """The first signal only asks the stages to end, and is raised after the block. A second does not wait."""

    def ask(number: int, frame: Any) -> None:
        if any(isinstance(cause, KeyboardInterrupt) for cause in _causes()):
            _raise(number, frame)
        request(_interrupt(number))

    with _handling(ask):
        yield
    check()


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Undo the block's changes to the signal handlers. Ray's would exit on SIGTERM at once."""
    before = {number: signal.getsignal(number) for number in _SIGNALS} if _in_main_thread() else {}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Iterator[None]:
    with handlers_kept():
        for number in _SIGNALS if _in_main_thread() else ():
            if signal.getsignal(number) != signal.SIG_IGN:  # a shell shields background jobs from Ctrl-C
                signal.signal(number, handler)
        yield


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _interrupt(number: int) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"interrupted by {signal.Signals(number).name}")


def _raise(number: int, frame: Any) -> None:
    raise _interrupt(number)
