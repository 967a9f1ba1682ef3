"""The weights that users' code names, and what encloses it as it runs."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, nullcontext, suppress

from avgrid import files, model_files
from avgrid.models.own.reads import Watch
from avgrid.user_code.planned import Planned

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


@contextmanager
def running(folder: str, planned: Planned, watch: Watch | None) -> Iterator[None]:
    """Encloses users' Python code, as it loads or answers."""
    planned.check()
    with chdir(folder), watch.watching() if watch else nullcontext():
        yield
    planned.check()
