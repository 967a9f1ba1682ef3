"""Joining a Ray cluster, or starting a private one that stays on loopback and contacts nothing."""

import logging
import os
import secrets
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from avgrid import signals
from avgrid.errors import InputError, describe

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # not a URL, so that not even a "disabled" report is sent
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, workers would start in an empty environment
    # Ray's core prints a harmless error about every restartable actor pool, and has no finer switch.
    "RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal"),
}
# Work that a private Ray can be spared, on cores that the models want.
_LEAN = {
    "RAY_enable_metrics_collection": "0",  # it has no dashboard to show them
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",  # such workers lack the job's environment, and are never used
    "RAY_prestart_worker_first_driver": "0",
}
_TOKEN = secrets.token_hex(32)  # Ray keeps the first token that a process sees
_private_is_running = False
_session, _users, _turn = ExitStack(), 0, threading.RLock()


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _shutting_down() -> Iterator[None]:
    """Encloses a connection to Ray, from before `_init`."""
    import ray

    from avgrid.engine.ray import internals

    with internals.without_raylet_logs():
        try:
            yield
        finally:
            ray.shutdown()


def _init(**options: Any) -> None:
    import ray

    # The core announces its log level straight to the file descriptor. Real errors are raised.
    sys.stderr.flush()
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        with signals.handlers_kept():
            ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _address() -> str | None:
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address


def is_private() -> bool:
    """Whether `connect` gives, or has given, a Ray of avgrid's own on this machine."""
    with _turn:
        return _private_is_running if _is_connected() else not _address()


@contextmanager
def connect(**local_resources: Any) -> Iterator[None]:
    """Use the caller's Ray if it has one, else the cluster at RAY_ADDRESS, else a private one."""
    global _users
    with _turn:
        if not _is_connected():
            _session.enter_context(_lasting(_joined(at) if (at := _address()) else _private(local_resources)))
        _users += 1
    try:
        yield
    finally:
        with _turn:
            _users -= 1
            if not _users:  # runs in other threads share this process's one connection
                _session.close()


@contextmanager
def _lasting(connection: AbstractContextManager[None]) -> Iterator[None]:
    """The kernel ends Ray's processes with the thread that started them, which may not be the last user."""
    if threading.current_thread() is threading.main_thread():
        with connection:
            yield
        return
    with ExitStack() as stack:
        owner = stack.enter_context(ThreadPoolExecutor(1, "avgrid-ray"))
        owner.submit(stack.enter_context, connection).result()
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS is {address}, and a driver must run on the cluster itself. "
            "Use `ray job submit`, or unset RAY_ADDRESS to run on this machine."
        )
    with _environment(**_ALWAYS), _shutting_down():
        import ray

        try:
            _init()
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(
                f"The cluster at {address} cannot be joined ({describe(error)[:200]}). "
                "Check RAY_ADDRESS and Ray's token, or unset RAY_ADDRESS to run on this machine."
            ) from error
        yield


@contextmanager
def _private(resources: dict[str, Any]) -> Iterator[None]:
    global _private_is_running
    # The last variable stops Ray from finding its address with a socket aimed at a public server.
    loopback = {
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with (
        tempfile.TemporaryDirectory(prefix="avgrid-") as home,
        _environment(**_ALWAYS, **_LEAN, **loopback),
    ):
        from avgrid.engine.ray import internals

        # Ray probes three clouds' metadata addresses unless this file is in its home. It has no switch.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        real_home = {"env_vars": {"HOME": str(Path.home())}}  # workers need its caches and credentials
        with internals.on_loopback(), _shutting_down():
            with (
                _environment(HOME=home, PYTHONUSERBASE=site.getuserbase()),
                internals.in_own_process_groups(),
            ):
                _init(address="local", include_dashboard=False, runtime_env=real_home, **resources)
            _private_is_running = True
            try:
                yield
            finally:
                _private_is_running = False
