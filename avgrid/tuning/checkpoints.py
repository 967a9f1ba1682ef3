"""The latest checkpoint and the best weights so far, on a disk or in a bucket.

Files are never changed. `latest.json` is written last and names those that count, so a kill at any point
leaves one whole checkpoint.
"""

import json
import os
import re
from functools import partial
from typing import NamedTuple

from pydantic import TypeAdapter

from avgrid import files
from avgrid.errors import InputError
from avgrid.tuning.job import Validation, best_of

WEIGHTS = "model.safetensors"  # as the Trainer names the parameters that are trained
_OF_THE_TRAINER = (WEIGHTS, "optimizer.pt", "scheduler.pt", "trainer_state.json")
_LATEST = "latest.json"
_OURS = re.compile(r"\d+-(" + "|".join(map(re.escape, _OF_THE_TRAINER)) + ")")
_UNFINISHED = re.compile(r"\.(" + _OURS.pattern + r")\.[0-9a-f]{32}")


class State(NamedTuple):
    step: int
    history: list[Validation]
    hashes: dict[str, str]  # of the files that count


class Checkpoints:
    def __init__(self, out: str) -> None:
        self._folder = files.join(out, "checkpoints")

    def latest(self) -> State:
        if not files.exists(path := files.join(self._folder, _LATEST)):
            return State(0, [], {})
        try:
            return TypeAdapter(State).validate_json(files.read(path))
        except ValueError:
            raise self._damaged(path) from None

    def fetch(self, state: State, step: int, into: str, *, weights_only: bool = False) -> None:
        for name in (WEIGHTS,) if weights_only else _OF_THE_TRAINER:
            path, copy = files.join(self._folder, f"{step}-{name}"), os.path.join(into, name)
            if not files.exists(path):
                raise self._damaged(path)
            files.copy(path, copy)
            if files.sha256(copy) != state.hashes[f"{step}-{name}"]:
                raise self._damaged(path)

    def commit(self, before: State, step: int, history: list[Validation], folder: str) -> State:
        """Take what the Trainer has written to a local folder."""
        hashes = {}
        if any(each.step for each in history) and (best := best_of(history).step) != step:
            hashes[f"{best}-{WEIGHTS}"] = before.hashes[f"{best}-{WEIGHTS}"]
        for name in _OF_THE_TRAINER:
            local, path = os.path.join(folder, name), files.join(self._folder, f"{step}-{name}")
            files.patiently(path, partial(files.copy, local, path))
            hashes[f"{step}-{name}"] = files.sha256(local)
        state = State(step, list(history), hashes)
        files.write(files.join(self._folder, _LATEST), json.dumps(state).encode())
        self._remove(but=set(hashes))
        return state

    def clear(self) -> None:
        files.remove(files.join(self._folder, _LATEST))
        self._remove(but=set())
        if not files.is_uri(self._folder) and os.path.isdir(self._folder) and not os.listdir(self._folder):
            os.rmdir(self._folder)

    def _remove(self, but: set[str]) -> None:
        for name in files.tree(self._folder):
            if (_OURS.fullmatch(name) or _UNFINISHED.fullmatch(name)) and name not in but:
                files.remove(files.join(self._folder, name))

    def _damaged(self, path: str) -> InputError:
        return InputError(f"{path} is missing or damaged. Delete {self._folder} to train from the start.")
