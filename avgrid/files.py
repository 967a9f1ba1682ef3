"""Paths and URIs alike, through pyarrow's file systems."""

import hashlib
import io
import json
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, BinaryIO, Self, TypeVar

from pyarrow import fs

from avgrid import storage_retry
from avgrid.errors import InputError

Path = str | os.PathLike[str]
_URI = re.compile(r"([a-z][a-z0-9+.-]+://[^/?]*)([^?]*)(\?.*)?", re.DOTALL)
_WITH_A_SECRET = re.compile(
    r"""(s3|gs|gcs)://[^/@]*:[^@]*@
    | [a-z][a-z0-9+.-]+://
      ( [^/@]*:[^/@]*@
      | [^?]*\?(.*&)?([\w-]*(secret|token|passw|credential|signature|(access|api)[_-]?key)[\w-]*|sig)=
      | [^?]*\?.*=([a-z]+://)?[^&/]*:[^&/]*@
      )""",
    re.VERBOSE | re.IGNORECASE,
)
_CHUNK_BYTES = 1 << 22
_GCS_RETRY_S = 5
_answered: set[str] = set()  # buckets that have answered this process

Result = TypeVar("Result")


class Missing(InputError):
    """A file does not exist, as opposed to being out of reach."""


def is_uri(path: str) -> bool:
    return _URI.fullmatch(path) is not None


def join(folder: str, *names: str) -> str:
    """Join names to a path or URI. A URI's options (`?region=…`) stay at its end."""
    if uri := _URI.fullmatch(folder):
        return uri[1] + posixpath.normpath(posixpath.join(uri[2] or "/", *names)) + (uri[3] or "")
    return os.path.join(folder, *names)


def parent(path: str) -> str:
    return join(path, "..") if is_uri(path) else os.path.dirname(path)


def base_name(path: str) -> str:
    return os.path.basename(uri[2] if (uri := _URI.fullmatch(path)) else path)


def resolved(path: str) -> str:
    """Equal for two names of one file."""
    return uri[1] + posixpath.normpath(uri[2]) if (uri := _URI.fullmatch(path)) else os.path.realpath(path)


def suffix(path: str) -> str:
    return os.path.splitext(uri[2] if (uri := _URI.fullmatch(path)) else path)[1].lower()


def absolute(path: Path, folder: str = "") -> str:
    """The full name of a path that may be relative to `folder`, or else to the working directory."""
    path = os.path.expanduser(os.fspath(path))
    if _WITH_A_SECRET.match(path):
        raise InputError("A URI holds a secret key, which would reach logs. Give keys in the environment.")
    if not is_uri(path) and not os.path.isabs(path):
        path = join(folder or os.getcwd(), path)
    if path.startswith("file://"):
        return str(fs.FileSystem.from_uri(path.replace(" ", "%20"))[1])
    # Collapsing `..` by its spelling would be wrong behind a symbolic link.
    return path if is_uri(path) else os.path.realpath(path) if ".." in path else os.path.normpath(path)


@cache
def _bucket(uri: str) -> tuple[fs.FileSystem, str]:
    # By itself pyarrow would retry one call to GCS for 15 minutes, whatever our patience.
    bounded = uri
    if uri.startswith(("gs://", "gcs://")) and "retry_limit_seconds=" not in uri:
        bounded += f"{'&' if '?' in uri else '?'}retry_limit_seconds={_GCS_RETRY_S}"
    try:
        return fs.FileSystem.from_uri(bounded)
    except ValueError as error:
        raise InputError(f"{uri} cannot be opened. Give a path, or an s3:// or gs:// URI.") from error
    except OSError as error:
        raise _unreadable(uri, error) from error


def _locate(path: str) -> tuple[fs.FileSystem, str]:
    if uri := _URI.fullmatch(path):
        system, root = _bucket(uri[1] + (uri[3] or ""))
        return system, root + uri[2]
    return fs.LocalFileSystem(), os.path.abspath(path)


def _unreadable(path: str, error: Exception) -> InputError:
    remedy = (
        "Check the bucket, the keys and the network." if is_uri(path) else "Give a file that you may read."
    )
    return InputError(f"{path} cannot be read ({error}). {remedy}")


def patiently(path: str, action: Callable[[], Result]) -> Result:
    """Do something to `path`, waiting out an outage or a full disk."""
    uri = _URI.fullmatch(path)
    return storage_retry.wait_out(action, uri[1] + (uri[3] or "") if uri else None)


def _attempt(path: str, action: Callable[[], Result]) -> Result:
    """A bucket that has answered before is waited for. One that never has is more likely mistyped."""
    if not (uri := _URI.fullmatch(path)):
        return action()
    bucket = uri[1] + (uri[3] or "")
    result = storage_retry.wait_out(action, bucket) if bucket in _answered else action()
    _answered.add(bucket)
    return result


def _kind(path: str) -> fs.FileType:
    system, inner = _locate(path)
    try:
        return _attempt(path, lambda: system.get_file_info(inner).type)
    except OSError as error:
        raise _unreadable(path, error) from error


def exists(path: str) -> bool:
    return bool(_kind(path) != fs.FileType.NotFound)


def is_folder(path: str) -> bool:
    return bool(_kind(path) == fs.FileType.Directory)


def is_link(path: str) -> bool:
    return not is_uri(path) and os.path.islink(path)


def is_plain_file(path: str) -> bool:
    """As opposed to a folder, a device or a symbolic link, none of which avgrid ever writes."""
    if is_uri(path):
        return bool(_kind(path) == fs.FileType.File)
    return os.path.isfile(path) and not os.path.islink(path)


def tree(folder: str) -> list[str]:
    """The sorted names of all files under a folder, hidden ones too, with `/` between their parts."""
    if not is_uri(folder):
        paths = (os.path.join(within, name) for within, _, names in os.walk(folder) for name in names)
        return sorted(os.path.relpath(path, folder).replace(os.sep, "/") for path in paths)
    system, inner = _locate(folder)
    everything = fs.FileSelector(inner, allow_not_found=True, recursive=True)
    entries = _attempt(folder, lambda: system.get_file_info(everything))
    return sorted(entry.path.removeprefix(inner).strip("/") for entry in entries if entry.is_file)


def listing(folder: str) -> list[str]:
    """The sorted names in a folder, if it exists. Hidden names, such as unfinished writes, are left out."""
    if is_uri(folder):
        system, inner = _locate(folder)
        entries = _attempt(folder, lambda: system.get_file_info(fs.FileSelector(inner, allow_not_found=True)))
        names = [entry.base_name for entry in entries]
    else:
        # pyarrow would leave out a file that is replaced while it looks at the others.
        try:
            names = os.listdir(folder or ".")
        except FileNotFoundError:
            names = []
    return sorted(name for name in names if not name.startswith("."))


def subfolders(folder: str) -> dict[str, list[str]]:
    """The listing of each folder within a folder."""
    if not is_uri(folder):
        return {name: listing(path) for name in listing(folder) if os.path.isdir(path := join(folder, name))}
    # One listing of objects serves for all. A bucket has no folders, and not every server makes them up.
    system, inner = _locate(folder)
    everything = fs.FileSelector(inner, allow_not_found=True, recursive=True)
    found: dict[str, set[str]] = {}
    for entry in _attempt(folder, lambda: system.get_file_info(everything)):
        names = entry.path.removeprefix(inner).strip("/").split("/")[:2]
        if len(names) == 2 and not any(name.startswith(".") for name in names):
            found.setdefault(names[0], set()).add(names[1])
    return {name: sorted(found[name]) for name in sorted(found)}


def remove(path: str) -> None:
    system, inner = _locate(path)
    with suppress(FileNotFoundError):
        _attempt(path, lambda: system.delete_file(inner))


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Missing(f"{path} does not exist. Correct the path, or put the file there.") from None
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error


def open_input(path: str) -> BinaryIO:
    with _reading(path):
        system, inner = _locate(path)
        return _attempt(path, lambda: system.open_input_file(inner))


def _consume(path: str, use: Callable[[BinaryIO], Result]) -> Result:
    """Go through a whole file, and start again if the connection breaks."""

    def once() -> Result:
        with _reading(path), system.open_input_file(inner) as file:
            return use(file)

    system, inner = _locate(path)
    return _attempt(path, once)


def read(path: str) -> bytes:
    return _consume(path, lambda file: file.read())


def _upload(path: str, content: BinaryIO) -> None:
    def once() -> None:
        content.seek(0)
        with system.open_output_stream(inner, compression=None) as upload:
            shutil.copyfileobj(content, upload, _CHUNK_BYTES)

    system, inner = _locate(path)
    _attempt(path, once)


@contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all, even if the machine loses power."""
    if is_uri(path):
        # Closing an upload publishes it, even after an error, so it starts only once all is written.
        with tempfile.TemporaryFile() as spool:
            yield spool
            _upload(path, spool)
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
    if is_uri(path):
        _upload(path, io.BytesIO(data))
        return
    with create(path) as file:
        file.write(data)


def copy(source: str, path: str) -> None:
    def into(original: BinaryIO) -> None:
        file.seek(0)
        shutil.copyfileobj(original, file, _CHUNK_BYTES)

    with create(path) as file:
        if is_uri(source):
            _consume(source, into)
        else:  # so that a full disk is not taken for a file that cannot be read
            with open(source, "rb") as original:
                into(original)


def move(source: str, path: str) -> None:
    """Within one disk or bucket. Stopped at any point, it leaves the file in one place or in both."""
    if is_uri(source):
        write(path, read(source))
        remove(source)
    else:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        shutil.move(source, path)


def sha256(path: str) -> str:
    def hashed(file: BinaryIO) -> str:
        hasher = hashlib.sha256()
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
        return hasher.hexdigest()

    return _consume(path, hashed)


def cache_folder() -> str:
    """Where this machine keeps the weights that it has fetched from object storage."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("AVGRID_CACHE") or os.path.join(home, "avgrid")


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

    @property
    def stored_in(self) -> str | None:
        """The file that a worker must see."""
        return self.path

    def read(self) -> bytes:
        data = read(self.path)
        self._expect(hashlib.sha256(data).hexdigest())
        return data

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """A local path to the file, for readers that take nothing else."""
        yield self.local(os.path.join(cache_folder(), self.sha256 + suffix(self.path)))

    def local(self, copy: str) -> str:
        """The file itself if it is on a disk, or else `copy`, which one worker fetches for its machine."""
        if not is_uri(self.path):
            self._expect(sha256(self.path))
            return self.path
        from filelock import FileLock

        folder, name = os.path.split(copy)
        unfinished = os.path.join(folder, f".{name}.part")  # one name, so that killed fetches do not pile up

        def fetch(remote: BinaryIO) -> None:
            with open(unfinished, "wb") as file:
                shutil.copyfileobj(remote, file, _CHUNK_BYTES)

        os.makedirs(folder, exist_ok=True)
        with FileLock(os.path.join(folder, f".{name}.lock")):
            if not (os.path.isfile(copy) and sha256(copy) == self.sha256):
                try:
                    _consume(self.path, fetch)
                    self._expect(sha256(unfinished))
                    os.replace(unfinished, copy)
                finally:
                    with suppress(FileNotFoundError):
                        os.remove(unfinished)
        return copy

    def _expect(self, found: str) -> None:
        if found != self.sha256:
            raise InputError(f"{self.path} changed after the run began. Run the study again.")


@dataclass(frozen=True)
class Packed(Source):
    """Some bytes of a larger file. Its `path` is only for messages."""

    place: tuple[str, int, int] | None  # that file, the offset and the size. None if no cell needs them

    @property
    def stored_in(self) -> str | None:
        return self.place[0] if self.place else None

    def read(self) -> bytes:
        assert self.place
        pack, offset, size = self.place

        def part(file: BinaryIO) -> bytes:
            file.seek(offset)
            return file.read(size)

        data = _consume(pack, part)
        self._expect(hashlib.sha256(data).hexdigest())
        return data
