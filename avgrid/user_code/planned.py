"""Whether the files in the key of a user's code stay as they were planned."""

import os
from collections.abc import Mapping

from avgrid import files
from avgrid.errors import InputError
from avgrid.hub import content


class Planned:
    """A function may load its weights at any call, and a command does so at each."""

    def __init__(self, hashes: Mapping[str, str], *, checked: bool) -> None:
        """`checked` says that this process has just found them so."""
        self._hashes = {path: planned for path, planned in hashes.items() if not files.is_uri(path)}
        self._stamps = {path: _stamp(path) if checked else None for path in self._hashes}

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
