"""Writing among a user's files. avgrid replaces or removes a file only if it holds the bytes on record.

The record is a folder, `.avgrid`, of small files that each list names and hashes. A file is put on record
before it is written, so a kill at any point leaves none that avgrid wrote and does not know. No part of the
record ever changes, so that commands can write into one folder at once.
"""

import json
import os
import re
import stat
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from avgrid import files
from avgrid.errors import InputError

RECORD = ".avgrid"
EARLIER = "earlier"  # holds copies of adopted files, once they are replaced
_PART = re.compile(r"[0-9a-f]{32}\.json")
_EMPTY = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
_MOST_NAMED = 10


class _Entry(NamedTuple):
    name: str
    sha256: str
    copied: bool = False  # before it is replaced


class Folder:
    """A folder that may hold a user's files. Names are relative to it, with `/` between their parts."""

    def __init__(self, path: str, inputs: Iterable[str] = ()) -> None:
        """`inputs` are files that the command reads. They stay, even if avgrid wrote them."""
        self.path, self._inputs = path, list(inputs)
        self._parts: dict[str, list[_Entry]] = {}
        self._known: dict[str, set[_Entry]] = defaultdict(set)
        self.has_copied = False  # any file to `earlier/`
        self._read_record()

    def knows(self, name: str) -> bool:
        """Whether avgrid has written a file of this name, whatever became of it."""
        return bool(self._known.get(name))

    def adopt(self, names: Iterable[str], copied: bool = True) -> None:
        """Take on files that were written before there was a record.

        Nothing shows whether they were edited since, so by default each is copied under `earlier/` when it is
        replaced.
        """
        unknown = (name for name in names if _is_inside(name) and not self.knows(name))
        self._note([_Entry(name, found, copied) for name in unknown if (found := self._hash(name))])

    def recall(self, hashes: Mapping[str, str]) -> None:
        """Put on record what avgrid is known by other means to have written."""
        entries = (_Entry(name, found) for name, found in hashes.items() if _is_inside(name))
        self._note([entry for entry in entries if entry not in self._known.get(entry.name, ())])

    def check(self, names: Iterable[str]) -> None:
        """Raise `InputError` if a file of the user's has one of these names. For use before long work."""
        found = {name: self._hash(name) for name in names if _is_inside(name)}
        self._read_record()
        _refuse(self._obstacle(name, found[name]) for name in found)

    def write(self, name: str, data: bytes) -> None:
        with self.replacing() as scratch:
            files.write(os.path.join(scratch, name), data)

    @contextmanager
    def replacing(self, outdated: Sequence[str] = (), last: str | None = None) -> Iterator[str]:
        """Gives an empty local folder to write in. Its files are then put in place, or else none is.

        Those of `outdated` that were not written again are removed, if they are as avgrid left them.
        """
        with tempfile.TemporaryDirectory(prefix="avgrid-") as scratch:
            yield scratch
            self._place(scratch, outdated, last)

    def _place(self, scratch: str, outdated: Sequence[str], last: str | None) -> None:
        new = {name: files.sha256(os.path.join(scratch, name)) for name in files.tree(scratch)}
        self._read_record()
        found = {name: self._hash(name) for name in [*new, *filter(_is_inside, outdated)]}
        self._read_record()  # another command may have written some of them meanwhile
        changed = [name for name in new if not self._holds(name, found[name], new[name])]
        _refuse(self._obstacle(name, found[name]) for name in changed)
        gone = [name for name in found if name not in new and self._is_ours(name, found[name])]
        self._note([_Entry(name, new[name]) for name in new])
        for name in [*gone, *changed]:
            if (old := found[name]) and _Entry(name, old) not in self._known[name] and old != _EMPTY:
                keep_copy(self._at(name), files.join(self.path, EARLIER, name))
                self.has_copied = True
        for name in gone:
            files.remove(self._at(name))
        for name in sorted(changed, key=lambda name: name == last):
            files.copy(os.path.join(scratch, name), self._at(name))
        self._tidy({*gone, *new}, [_Entry(name, new[name]) for name in new])

    def _at(self, name: str) -> str:
        return files.join(self.path, name)

    def _hash(self, name: str) -> str | None:
        """None unless a plain file is there."""
        return files.sha256(path) if files.is_plain_file(path := self._at(name)) else None

    def _holds(self, name: str, found: str | None, wanted: str) -> bool:
        path = self._at(name)
        return wanted == (found or (files.is_link(path) and os.path.isfile(path) and files.sha256(path)))

    def _is_input(self, name: str) -> bool:
        return any(files.resolved(self._at(name)) == files.resolved(path) for path in self._inputs)

    def _is_ours(self, name: str, found: str | None) -> bool:
        return any(entry.sha256 == found for entry in self._known.get(name, ())) and not self._is_input(name)

    def _obstacle(self, name: str, found: str | None) -> str | None:
        path, remedy = self._at(name), "Move or delete it, or write elsewhere."
        if self._is_input(name):
            return f"{path} is an input of this command, which would replace it. Write elsewhere."
        if found is None:
            if files.is_link(path) or files.exists(path):
                kind = "a symbolic link" if files.is_link(path) else "no plain file"
                return f"{path} is {kind}, and this command would replace it. {remedy}"
            above = [self._at(name[: slash.start()]) for slash in re.finditer("/", name)]
            for folder in [self.path, *above] if not files.is_uri(path) else ():
                if os.path.lexists(folder) and not os.path.isdir(folder):
                    return f"{path} cannot be made, since {folder} is a file. {remedy}"
        elif found != _EMPTY and not self._is_ours(name, found):
            what = "was changed" if self.knows(name) else "is not on record as written by avgrid"
            return f"{path} {what}, and this command would replace it. {remedy}"
        return None

    def _read_record(self) -> None:
        folder, merged = files.join(self.path, RECORD), True
        while merged:
            merged = False
            for part in files.listing(folder) if files.is_folder(folder) else ():
                if _PART.fullmatch(part) and part not in self._parts and not _is_private(folder, part):
                    try:
                        with suppress(ValueError, TypeError):  # damage makes its files the user's
                            listed = json.loads(files.read(files.join(folder, part)))
                            self._learn(part, [_Entry(str(n), str(h), bool(a)) for n, h, a in listed])
                    except files.Missing:  # since the listing, into a part that the next one shows
                        merged = merged or not files.is_link(files.join(folder, part))

    def _learn(self, part: str, entries: list[_Entry]) -> None:
        self._parts[part] = entries
        for entry in entries:
            self._known[entry.name].add(entry)

    def _note(self, entries: list[_Entry]) -> None:
        if entries:
            _make_record(self.path)
            part = f"{uuid.uuid4().hex}.json"
            files.write(files.join(self.path, RECORD, part), json.dumps(entries).encode())
            self._learn(part, entries)

    def _tidy(self, settled: set[str], entries: list[_Entry]) -> None:
        """Make one part of all that were read, without what the settled names once held."""
        parts = list(self._parts)
        others = {entry for part in self._parts.values() for entry in part if entry.name not in settled}
        self._parts, self._known = {}, defaultdict(set)
        self._note(sorted({*others, *entries}))
        for part in parts:
            with suppress(PermissionError):  # another user's, in a folder such as /tmp
                files.remove(files.join(self.path, RECORD, part))


def _make_record(folder: str) -> None:
    """Whoever may write to a folder may add to its record."""
    if not files.is_uri(folder):
        with suppress(OSError):  # it exists, or the write that follows says what is wrong
            os.makedirs(record := os.path.join(folder, RECORD))
            os.chmod(record, stat.S_IMODE(os.stat(folder).st_mode))


def _is_private(folder: str, part: str) -> bool:
    """To another user, whose files are then none of ours."""
    path = files.join(folder, part)
    return not files.is_uri(path) and os.path.exists(path) and not os.access(path, os.R_OK)


def _is_inside(name: object) -> bool:
    return isinstance(name, str) and not {"", ".", ".."} & set(re.split(r"[/\\]", name))


def _refuse(obstacles: Iterable[str | None]) -> None:
    if found := list(dict.fromkeys(filter(None, obstacles))):
        if len(found) > _MOST_NAMED:
            found[_MOST_NAMED:] = [f"{len(found) - _MOST_NAMED:,} more files are in the way."]
        raise InputError(*found)


def _holder(path: str, inputs: Iterable[str]) -> tuple[Folder, str]:
    return Folder(files.parent(path), inputs), files.base_name(path)


@contextmanager
def create(path: str, inputs: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """As `files.create`, but raises `InputError` rather than replace a file of the user's."""
    folder, name = _holder(path, inputs)
    with folder.replacing() as scratch, open(os.path.join(scratch, name), "wb") as file:
        yield file


def write(path: str, data: bytes, inputs: Iterable[str] = ()) -> None:
    folder, name = _holder(path, inputs)
    folder.write(name, data)


def check_new(path: str) -> None:
    if files.is_link(path) or files.exists(path):
        raise InputError(f"{path} exists, and this command replaces no file. Give a new name.")


@contextmanager
def create_new(path: str) -> Iterator[BinaryIO]:
    """For people's work. It replaces no file, and since it is on no record, nothing replaces it."""
    check_new(path)
    with files.create(path) as file:
        yield file
        check_new(path)


def append(path: str, data: bytes) -> None:
    """Add to a file's end, after an empty line. What it holds stays, so it needs no record."""
    if files.is_uri(path):
        return files.write(path, files.read(path) + b"\n\n" + data if files.exists(path) else data)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.write(b"\n\n" + data if os.path.isfile(path) and os.path.getsize(path) else data)
    except OSError as error:
        raise InputError(f"{path} cannot be added to ({error.strerror}). Give another file.") from None


def write_once(path: str, data: bytes) -> None:
    """For a file whose name follows from its content, and which so needs no record."""
    if not (files.exists(path) or files.is_link(path)):
        files.write(path, data)
    elif files.is_folder(path) or files.read(path) != data:
        raise InputError(
            f"{path} is not what avgrid would write there. Move or delete it, or write elsewhere."
        )


def keep_copy(source: str, path: str) -> None:
    """Copy a file to `path`, or to a numbered name beside it if other content has that one."""
    folder, name, number = files.parent(path), files.base_name(path), 1
    while files.exists(path) or files.is_link(path):
        if files.is_plain_file(path) and files.sha256(path) == files.sha256(source):
            return
        number += 1
        path = files.join(folder, f"{number}-{name}")
    files.copy(source, path)
