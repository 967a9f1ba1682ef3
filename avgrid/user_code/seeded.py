"""A user's function that shares its process with a model, or with the user's own program."""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from copy import deepcopy
from types import ModuleType
from typing import Any

import numpy as np

from avgrid.user_code.functions import load_function
from avgrid.user_code.planned import Planned
from avgrid.user_code.script import Script

_one_at_a_time = threading.RLock()  # what a call changes belongs to the whole process


class SeededFunction:
    """It runs in `folder`, with its own modules and seeded generators, and leaves all as it found them.

    It gets copies of its arguments, which it may change.
    """

    def __init__(self, script: Script, folder: str, keyed_files: Mapping[str, str]) -> None:
        self._script, self._folder, self._files = script, folder, Planned(keyed_files, checked=False)
        self._imported: dict[str, ModuleType] = {}
        self.function: Callable[..., Any] = self._run(0, self._load)

    def __call__(self, seed: int, /, *args: Any, **arguments: Any) -> Any:
        return self._run(seed, lambda: self.function(*deepcopy(args), **deepcopy(arguments)))

    def _load(self) -> Callable[..., Any]:
        return load_function(self._script.path, self._script.source, self._script.name)

    def _run(self, seed: int, action: Callable[[], Any]) -> Any:
        """What imports torch draws before torch can be seeded, and so runs again."""
        had_torch = "torch" in sys.modules
        with self._running(seed):
            result = action()
        if had_torch or "torch" not in sys.modules:
            return result
        self._imported.clear()
        return self._run(seed, action)

    @contextmanager
    def _running(self, seed: int) -> Iterator[None]:
        folder = self._folder if os.path.isdir(self._folder) else os.getcwd()  # a worker may lack it
        self._files.check()
        with (
            _one_at_a_time,
            chdir(folder),
            redirect_stdout(sys.stderr),  # `--json` may follow
            self._script.modules.visiting(self._imported),
            _seeded(seed),
        ):
            yield


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Libraries of augmentations draw from the global generators."""
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    states = random.getstate(), np.random.get_state(), torch and torch.get_state()
    random.seed(seed)
    np.random.seed(seed)
    if torch:
        torch.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_state(states[2])
