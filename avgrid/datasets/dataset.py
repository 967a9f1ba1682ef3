"""What an importer gives, and how it finds its way in a download."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from avgrid import files
from avgrid.errors import InputError
from avgrid.tables.write import Entry

_DEPTH = 8
# Asking whether a name is a folder is slow on object stores.
_PLAIN_FILES = {".jpg", ".png", ".mp3", ".mp4", ".wav", ".flac", ".txt", ".tsv", ".csv", ".json"}
_UNDECLARED = {"na", "n/a", "nan", "null", "prefer not to say", "do_not_wish_to_say"}


@dataclass(frozen=True, kw_only=True)
class Dataset:
    columns: list[str]  # the first is the id
    # Reads from the top at each call, and adds its notes. Releases are too large to hold.
    entries: Callable[[list[str]], Iterator[Entry]]
    person: str  # the column that says who it is
    by: list[str]  # the columns whose groups are counted and balanced, unless the user names others
    sources: list[str]  # the tables that are read
    halves: str | None = None  # a column of true and false, which share each balanced group equally
    exact: bool = False  # whether a group that is too small is an error
    notes: list[str] = field(default_factory=list)
    # Given the rows that are kept, the table's path and the notes, writes any media that those rows need.
    finish: Callable[[Iterable[Entry], str, list[str]], Iterable[Entry]] = lambda entries, out, notes: entries


def name_of(path: str) -> str:
    return (path.partition("?")[0] if files.is_uri(path) else path).replace("\\", "/").rpartition("/")[2]


def stem(name: str) -> str:
    return os.path.splitext(name)[0]


def relative(path: str, folder: str) -> str:
    """With `/` between its parts. A path that is not under the folder stays as it is."""
    inner, outer = (
        p.partition("?")[0] if files.is_uri(p) else p.replace(os.sep, "/") for p in (path, folder)
    )
    outer = f"{outer.rstrip('/')}/"
    return inner[len(outer) :] if f"{inner}/".startswith(outer) else path


def walk(folder: str, *, skip: Collection[str] = (), depth: int = _DEPTH) -> Iterator[str]:
    """The files under a folder, in sorted order. Hidden ones, and a Mac's shadows of them, are left out."""
    seen = set()

    def visit(folder: str, depth: int) -> Iterator[str]:
        if (real := folder if files.is_uri(folder) else os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        for name in files.listing(folder):
            path = files.join(folder, name)
            if files.suffix(name) in _PLAIN_FILES or not files.is_folder(path):
                yield path
            elif depth and name not in (*skip, "__MACOSX", "lost+found"):
                yield from visit(path, depth - 1)

    return visit(folder, depth)


def require_folder(path: str, wanted: str) -> None:
    if not files.is_folder(path):
        raise InputError(f"{path} is not a folder. Give {wanted}, unpacked.")


def declared(label: str) -> str:
    """Blank where a person gave no answer."""
    return "" if label.casefold() in _UNDECLARED else label


def some(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (", …" if len(names) > most else "")
