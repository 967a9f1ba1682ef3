"""Work beside the main thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from avgrid import signals

Result = TypeVar("Result")


def in_background(work: Callable[..., Result], *args: Any) -> Future[Result]:
    """Unlike an executor's, this thread cannot keep an interrupted program from ending."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=signals.in_this_run(run), daemon=True).start()
    return future
