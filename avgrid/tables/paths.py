"""The files that a table names, though it was written on Windows or a Mac."""

import os
import re
import unicodedata
from collections import defaultdict

from avgrid import files
from avgrid.errors import InputError
from avgrid.tables.values import EMBEDDED

MEDIA = ("image", "image2", "audio", "video")  # the columns that name files
_DRIVE = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_EMBEDDED = re.compile(
    r"""\{\s*["'](bytes|path|array)["']\s*:|b["'].*\\x"""
)  # as in Hugging Face's data sets
_LONGEST, _DEEPEST = 4096, 200


class PathFinder:
    def __init__(self, table: str, notes: list[str], folder: str | None = None) -> None:
        self._table, self._folder, self._notes = table, folder or files.parent(table), notes
        self._listings: dict[str, dict[str, list[str]]] = {}
        self._old_folder: list[str] | None = None  # what the table's folder was called on Windows

    def find(self, written: str) -> str:
        """The full name. If there is no such file, the name under which to report that."""
        if written == EMBEDDED:
            raise InputError(
                "this is a file's content, and not its path. Save the table as parquet, which can hold "
                "media, or write them to files."
            )
        if (
            _EMBEDDED.match(written)
            or len(written) > _LONGEST
            or written.count("/") + written.count("\\") > _DEEPEST
        ):
            raise InputError(
                f"{written[:20]!r}… is a file's content, and not its path. Write the media to files."
            )
        if "\0" in written:
            raise InputError(f"{written!r} is not a path. Correct it.")
        if files.is_uri(written):
            return files.absolute(written)
        if _DRIVE.match(written) and os.name != "nt":
            return self._moved(written)
        literal = files.absolute(written, self._folder)
        if os.path.exists(literal):
            return literal
        path = files.absolute(written.replace("\\", "/"), self._folder)
        return path if files.is_uri(path) else self._on_disk(path) or path

    def _on_disk(self, path: str) -> str | None:
        """Windows ignores case, and a Mac stores an accent apart from its letter."""
        if os.path.exists(path):
            return path
        folder, name = os.path.split(path)
        if not name or not (found := self._on_disk(folder)):
            return None
        if os.path.exists(exact := os.path.join(found, name)):
            return exact
        if found not in self._listings:
            self._listings[found] = defaultdict(list)
            for entry in os.listdir(found) if os.path.isdir(found) and os.access(found, os.R_OK) else ():
                self._listings[found][folded(entry)].append(entry)
        matches = self._listings[found][folded(name)]
        return os.path.join(found, matches[0]) if len(matches) == 1 else None

    def _moved(self, written: str) -> str:
        """All of a table's paths must have moved alike, so that two files of one name never become one."""
        parts = re.split(r"[\\/]+", written)
        for cut in [len(self._old_folder)] if self._old_folder else range(1, len(parts)):
            if self._old_folder and [*map(folded, parts[:cut])] != [*map(folded, self._old_folder)]:
                break
            path = files.absolute("/".join(parts[cut:]), self._folder)
            if found := (files.exists(path) and path) if files.is_uri(path) else self._on_disk(path):
                if not self._old_folder:
                    self._old_folder, old = parts[:cut], "\\".join(parts[:cut])
                    self._notes.append(f"{self._table}: the Windows folder {old} was taken to be its own.")
                return found
        raise InputError(
            f"{written} is a path on a Windows drive, and the file is not under {self._folder}. "
            "Give the path from the table's folder."
        )


def folded(name: str) -> str:
    """What a file's name is to Windows or a Mac."""
    return unicodedata.normalize("NFC", name).casefold()
