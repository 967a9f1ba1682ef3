"""The files that users' code turns out to read, which no look at the code could tell from its logs.

Workers put each on record in the run folder, before the answer that rests on it. The next run compares
them, and any that has changed enters the key. What compiled libraries open is not seen.
"""

import json
import os
import re
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError

from avgrid import files, hub
from avgrid.errors import InputError
from avgrid.user_code.modules import is_library

SCRIPT = re.compile(r".+\.(py|sh|js|mjs|ts|rb|pl|r|jl|lua|jar)", re.IGNORECASE)
_CACHES = ("transformers_modules", "models--")  # the hub's, wherever they are kept
_METADATA = re.compile(r"\.(egg|dist)-info/")
_PYTHONS = (sys.prefix + os.sep, sys.base_prefix + os.sep)  # either may lie within a user's folder
_OF_THE_SYSTEM = re.compile(r"/(proc|sys|dev)(/|$)")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_CLOCK_STEP_S = 0.02  # files' times lag by up to this
_watching: list["Watch"] = []


class _Record(BaseModel):
    beside: list[str]  # where the code lay. A copy of it elsewhere reads other files
    read: dict[str, str]  # each file's hash
    written: list[str]  # of those on record as read


class Reads:
    """The user's files are those under the study's `folder`, `beside` the code, or at a path in `texts`."""

    def __init__(
        self, folder: str, beside: Iterable[str], texts: Iterable[str], keyed: Iterable[str]
    ) -> None:
        self.folder, self.keyed = os.path.abspath(folder), {*map(os.path.realpath, keyed)}
        self.beside = sorted(os.path.relpath(each, self.folder) for each in beside)
        named = [os.path.expanduser(text) for text in texts if len(text) < 1024 and re.search(r"\w", text)]
        self.places = {
            path
            for path in map(self.path, ["", *self.beside, *named])
            if os.path.exists(path) and not _OF_THE_SYSTEM.match(path)
        }
        self._fixed = self.places & {os.path.normpath(text) for text in named}  # wherever the study moves
        self.run = self.kept_in = ""
        self.planned: dict[str, str] = {}

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder, name))

    def name(self, path: str) -> str:
        is_fixed = any(_is_within(path, each) for each in self._fixed)
        return path if is_fixed else os.path.relpath(path, self.folder)

    def identify(self, identity: dict[str, Any], run: str) -> dict[str, Any]:
        """The first identity whose answers in this run folder rest on the files as they are now."""
        self.run = run
        while run:
            self.kept_in = files.join(run, "reads", files.digest(identity)[:16])
            records = [_record(files.join(self.kept_in, name)) for name in files.listing(self.kept_in)]
            written = {name for record in records for name in record.written}
            read = {pair for record in records for pair in record.read.items() if pair[0] not in written}
            now = {name: _hash(self.path(name)) for name in dict(read)}
            changed = {name: now[name] for name, then in sorted(read) if then != now[name]}
            if not changed and all(record.beside == self.beside for record in records):
                self.planned = {self.path(name): found for name, found in now.items()}
                break
            identity = identity | {"read": files.digest([identity.get("read"), self.beside, changed])}
        return identity


class Watch:
    """In a worker. A file that the code writes, such as a log, a counter or a cache, is its own."""

    def __init__(self, reads: Reads) -> None:
        self._reads, self._paths = reads, list(sys.path)
        self._read = dict(reads.planned)  # on record
        self._own: set[str] = set()
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._opened: dict[str, int] = {}  # in the call in hand, with the flags

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        began = time.time() - _CLOCK_STEP_S
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)
            self._settle(began)

    def opening(self, path: str, flags: int) -> None:
        path = os.path.abspath(path)
        if os.path.basename(os.path.dirname(path)) == "__pycache__":
            module = os.path.basename(path).partition(".")[0] + ".py"
            path, flags = os.path.join(os.path.dirname(os.path.dirname(path)), module), os.O_RDONLY
        if self._is_users(path) and not _is_for_a_traceback():
            self._opened[path] = self._opened.get(path, 0) | flags

    def _settle(self, began: float) -> None:
        opened, self._opened = self._opened, {}
        read, written, changed = {}, [], []
        for path, flags in opened.items():
            stamp, on_record = _stamp(path), path in self._read
            is_new = bool(stamp and stamp[1] / 1e9 >= began)
            # Compiled code or another program may have written it.
            if flags & _WRITING or path in self._own or (is_new and (flags & os.O_RDWR or not on_record)):
                written.append(path)
            elif not on_record:
                if stamp and not any(_is_within(os.path.realpath(path), each) for each in self._reads.keyed):
                    read[path], self._stamps[path] = _hash(path), stamp
            elif stamp != self._stamps.get(path, ()):
                if _hash(path) == self._read[path]:
                    self._stamps[path] = stamp
                else:
                    changed.append(path)
        self._keep(read, [path for path in written if path in self._read])
        self._own.update(filter(os.path.exists, written))
        if changed:
            raise InputError(f"{changed[0]} changed after the run began. Run the study again.")

    def _keep(self, read: dict[str, str], written: list[str]) -> None:
        reads = self._reads
        if reads.kept_in and (read or written):
            hashes = {reads.name(path): found for path, found in read.items()}
            record = _Record(beside=reads.beside, read=hashes, written=[*map(reads.name, written)])
            place = files.join(reads.kept_in, f"{uuid.uuid4().hex}.json")
            files.patiently(place, lambda: files.write(place, json.dumps(dict(record)).encode()))
        self._read |= read
        for path in written:
            del self._read[path]

    def _is_users(self, path: str) -> bool:
        if is_library(path) or _METADATA.search(path) or _is_within(path, self._reads.run or "\0"):
            return False
        added = (os.path.abspath(each) for each in sys.path if each not in self._paths)
        return any(
            not any(part.startswith((".", *_CACHES)) for part in path[len(place) :].split(os.sep))
            for place in (*self._reads.places, *(each for each in added if f"{os.sep}." not in each))
            if _is_within(path, place)
            and not any(path.startswith(home) and home.startswith(place + os.sep) for home in _PYTHONS)
        )


def _record(path: str) -> _Record:
    try:
        return _Record.model_validate(json.loads(files.read(path)))
    except (ValueError, ValidationError):
        raise InputError(f"{path} is damaged. Delete it, and ask this model again with --refresh.") from None


def _is_within(path: str, place: str) -> bool:
    return path == place or path.startswith(place + os.sep)


def _hash(path: str) -> str:
    return hub.sha256(path) if os.path.isfile(path) else ""


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        return ((stat := os.stat(path)).st_size, stat.st_ctime_ns) if os.path.isfile(path) else None
    except OSError:
        return None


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
        elif event == "os.rename" and _watching:
            _watching[-1].opening(os.fsdecode(details[1]), os.O_WRONLY)
        elif event == "subprocess.Popen" and _watching:
            program, *others = map(os.fsdecode, details[1])  # any other file among them could be its log
            for path in (program, *filter(SCRIPT.fullmatch, others)):
                _watching[-1].opening(os.path.join(os.fsdecode(details[2] or ""), path), os.O_RDONLY)

    sys.addaudithook(hook)
