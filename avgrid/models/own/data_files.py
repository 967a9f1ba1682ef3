"""The files that users' code reads: finding those that it names, and noticing those that no key holds."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from functools import cache
from typing import Any

from avgrid import files, model_files
from avgrid.errors import InputError
from avgrid.models.key_settings import content
from avgrid.models.own.modules import is_library

_WEIGHTS = re.compile(
    r".*\.(safetensors|bin|pt|pth|ckpt|gguf|ggml|onnx|nemo|tflite|h5|keras|pb|pbmm|mdl|arpa|scorer)",
    re.IGNORECASE | re.DOTALL,
)
_CACHES = ("transformers_modules", "models--")  # the hub's, wherever they are kept
_METADATA = re.compile(r"\.(egg|dist)-info/")
_PYTHONS = (sys.prefix + os.sep, sys.base_prefix + os.sep)  # either may lie within a user's folder
_watching: list["Reads"] = []


def named_weights(texts: Iterable[str], folders: Iterable[str], *, whole_folders: bool) -> list[str]:
    """The files of weights that these texts name. Any other file could be a log, which each run changes."""
    found, folders = [], list(dict.fromkeys(folders))
    for text in sorted(text for text in set(texts) if len(text) < 1024 and re.search(r"\w", text)):
        for path in (
            os.path.normpath(os.path.join(each, os.path.expanduser(text)))
            for each in folders
            if "\0" not in text
        ):
            if _WEIGHTS.fullmatch(text) and os.path.isfile(path):
                found.append(path)
            elif whole_folders and os.path.isdir(path):
                with suppress(OSError):
                    if any(map(_WEIGHTS.fullmatch, names := files.listing(path))):
                        loaded = {*model_files.loaded(names, False), *filter(_WEIGHTS.fullmatch, names)}
                        found += (os.path.join(path, name) for name in sorted(loaded))
    return list(dict.fromkeys(found))


class Planned:
    """A function may load its weights at any call, and a command does so at each."""

    def __init__(self, hashes: Mapping[str, str]) -> None:
        self._hashes = {path: planned for path, planned in hashes.items() if not files.is_uri(path)}
        self._stamps = {path: _stamp(path) for path in self._hashes}

    def check(self) -> None:
        for path, planned in self._hashes.items():
            if (stamp := _stamp(path)) != self._stamps[path]:
                if content(path) != planned:
                    raise InputError(f"{path} changed after the run began. Run the study again.")
                self._stamps[path] = stamp


def _stamp(path: str) -> list[tuple[int, int, int]]:
    paths = [os.path.join(path, name) for name in files.tree(path)] if os.path.isdir(path) else [path]
    try:
        return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(os.stat, paths)]
    except OSError:
        return []


class Reads:
    """Refuses code that opens a file of the user's which its key lacks. Compiled libraries are not seen.

    The user's files are those under `folders`, or under a folder that the code adds to `sys.path`.
    """

    def __init__(self, folders: Iterable[str], keyed: Iterable[str], remedy: str) -> None:
        self._folders, self._keyed = [*map(os.path.abspath, folders)], {*map(os.path.realpath, keyed)}
        self._remedy, self._began, self._paths = remedy, time.time() - 0.02, list(sys.path)
        self._written: set[str] = set()
        self._refusal: str | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._raise_any()
        _listen()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)
            self._raise_any()  # the code may have caught it

    def opening(self, path: str, flags: int) -> None:
        path = os.path.abspath(path)
        if os.path.basename(os.path.dirname(path)) == "__pycache__":
            module = os.path.basename(path).partition(".")[0] + ".py"
            path = os.path.join(os.path.dirname(os.path.dirname(path)), module)
        elif flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
            if self._is_users(path):
                self._written.add(path)
            return
        if path in self._written or not self._is_users(path) or not os.path.isfile(path):
            return
        real = os.path.realpath(path)
        is_keyed = any(real == each or real.startswith(each + os.sep) for each in self._keyed)
        if not is_keyed and os.path.getctime(path) < self._began and not _is_for_a_traceback():
            self._refusal = (
                f"it reads {path}, which is not in its key, so a change would go unnoticed. {self._remedy}"
            )
            self._raise_any()

    def _is_users(self, path: str) -> bool:
        added = (os.path.abspath(each) for each in sys.path if each not in self._paths)
        return not (is_library(path) or _METADATA.search(path)) and any(
            not any(part.startswith((".", *_CACHES)) for part in path[len(folder) :].split(os.sep))
            for folder in (*self._folders, *(each for each in added if f"{os.sep}." not in each))
            if path.startswith(folder + os.sep)
            and not any(path.startswith(home) and home.startswith(folder + os.sep) for home in _PYTHONS)
        )

    def _raise_any(self) -> None:
        if self._refusal:
            raise InputError(self._refusal)


def _is_for_a_traceback() -> bool:
    """Warnings and tracebacks quote lines of source."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "linecache":
        frame = frame.f_back
    return bool(frame)


@cache
def _listen() -> None:
    def hook(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and _watching and not isinstance(details[0], int):
            _watching[-1].opening(os.fsdecode(details[0]), details[2])

    sys.addaudithook(hook)


@contextmanager
def running(folder: str, planned: Planned, reads: Reads | None) -> Iterator[None]:
    """Encloses users' Python code, as it loads or answers."""
    planned.check()
    with chdir(folder):
        if reads:
            with reads.watching():
                yield
        else:
            yield
    planned.check()
