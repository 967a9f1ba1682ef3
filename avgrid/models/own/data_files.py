"""The weights that users' code names, and whether the files in its key stay as they were."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir, contextmanager, nullcontext, suppress

from avgrid import files, model_files
from avgrid.errors import InputError
from avgrid.models.key_settings import content
from avgrid.models.own.reads import Watch

_WEIGHTS = re.compile(
    r".*\.(safetensors|bin|pt|pth|ckpt|gguf|ggml|onnx|nemo|tflite|h5|keras|pb|pbmm|mdl|arpa|scorer)",
    re.IGNORECASE | re.DOTALL,
)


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


@contextmanager
def running(folder: str, planned: Planned, watch: Watch | None) -> Iterator[None]:
    """Encloses users' Python code, as it loads or answers."""
    planned.check()
    with chdir(folder), watch.watching() if watch else nullcontext():
        yield
    planned.check()
