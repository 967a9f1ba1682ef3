"""Paths and URIs alike, through pyarrow's file systems."""

import hashlib
import json
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO, Self

from pyarrow import fs

from avgrid.errors import InputError

Path = str | os.PathLike[str]
_URI = re.compile(r"([a-z][a-z0-9+.-]+://[^/?]*)([^?]*)(\?.*)?", re.DOTALL)
_CHUNK_BYTES = 1 << 22


def is_uri(path: str) -> bool:
    return _URI.fullmatch(path) is not None


def join(folder: str, *names: str) -> str:
    """Join names to a path or URI. A URI's options (`?region=…`) stay at its end."""
    if uri := _URI.fullmatch(folder):
        return uri[1] + posixpath.normpath(posixpath.join(uri[2] or "/", *names)) + (uri[3] or "")
    return os.path.join(folder, *names)


def parent(path: str) -> str:
    return join(path, "..") if is_uri(path) else os.path.dirname(path)


def suffix(path: str) -> str:
    return os.path.splitext(uri[2] if (uri := _URI.fullmatch(path)) else path)[1].lower()


def absolute(path: Path, folder: str = "") -> str:
    """The full name of a path that may be relative to `folder`, or else to the working directory."""
    path = os.path.expanduser(os.fspath(path))
    if not is_uri(path) and not os.path.isabs(path):
        path = join(folder or os.getcwd(), path)
    if path.startswith("file://"):
        return str(fs.FileSystem.from_uri(path.replace(" ", "%20"))[1])
    # Collapsing `..` by its spelling would be wrong behind a symbolic link.
    return path if is_uri(path) else os.path.realpath(path) if ".." in path else os.path.normpath(path)


@cache
def _bucket(uri: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(uri)
    except ValueError as error:
        raise InputError(f"{uri} cannot be opened. Give a path, or an s3:// or gs:// URI.") from error


def _locate(path: str) -> tuple[fs.FileSystem, str]:
    if uri := _URI.fullmatch(path):
        system, root = _bucket(uri[1] + (uri[3] or ""))
        return system, root + uri[2]
    return fs.LocalFileSystem(), os.path.abspath(path)


def _kind(path: str) -> fs.FileType:
    system, inner = _locate(path)
    return system.get_file_info(inner).type


def exists(path: str) -> bool:
    return bool(_kind(path) != fs.FileType.NotFound)


def is_folder(path: str) -> bool:
    return bool(_kind(path) == fs.FileType.Directory)


def listing(folder: str) -> list[str]:
    """The sorted names in a folder, if it exists. Hidden names, such as unfinished writes, are left out."""
    system, inner = _locate(folder)
    entries = system.get_file_info(fs.FileSelector(inner, allow_not_found=True))
    return sorted(entry.base_name for entry in entries if not entry.base_name.startswith("."))


def remove(path: str) -> None:
    system, inner = _locate(path)
    with suppress(FileNotFoundError):
        system.delete_file(inner)


def open_input(path: str) -> BinaryIO:
    try:
        system, inner = _locate(path)
        return system.open_input_file(inner)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Correct the path, or put the file there.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Give a file that you may read.") from error


def read(path: str) -> bytes:
    with open_input(path) as file:
        return file.read()


@contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all, even if the machine loses power."""
    if is_uri(path):
        # Closing an upload publishes it, even after an error, so it starts only once all is written.
        system, inner = _locate(path)
        with tempfile.TemporaryFile() as spool:
            yield spool
            spool.seek(0)
            with system.open_output_stream(inner, compression=None) as upload:
                upload.upload(spool)
        return
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    unfinished = os.path.join(folder, f".{name}.{uuid.uuid4().hex}")
    try:
        with open(unfinished, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(unfinished, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(unfinished)


def write(path: str, data: bytes) -> None:
    with create(path) as file:
        file.write(data)


def sha256(path: str) -> str:
    hasher = hashlib.sha256()
    with open_input(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
    return hasher.hexdigest()


def digest(value: Any) -> str:
    """128 bits that identify a JSON value. Every stored key depends on this exact encoding."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Source:
    """A file as it was when the run was planned.

    Its hash is in the cells' keys, so other bytes must never be answered in its name.
    """

    path: str
    sha256: str

    @classmethod
    def of(cls, path: str, data: bytes | None = None) -> Self:
        return cls(path, sha256(path) if data is None else hashlib.sha256(data).hexdigest())

    def read(self) -> bytes:
        data = read(self.path)
        self._expect(hashlib.sha256(data).hexdigest())
        return data

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """A local path to the file, for readers that take nothing else."""
        if not is_uri(self.path):
            self._expect(sha256(self.path))
            yield self.path
            return
        with tempfile.NamedTemporaryFile(suffix=suffix(self.path)) as copy, open_input(self.path) as remote:
            while chunk := remote.read(_CHUNK_BYTES):
                copy.write(chunk)
            copy.flush()
            self._expect(sha256(copy.name))
            yield copy.name

    def _expect(self, found: str) -> None:
        if found != self.sha256:
            raise InputError(f"{self.path} changed after the run began. Run the study again.")
