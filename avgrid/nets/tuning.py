"""Which optimisations a worker uses. One that raises, or disagrees with the plain path, is turned off."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, Protocol, TypeVar, get_args, runtime_checkable

import numpy as np

Name = Literal["crops", "copies", "graphs", "compile"]
NAMES: tuple[Name, ...] = get_args(Name)
VARIABLE = "AVGRID_GPU_TUNING"
_UNEXPLAINED_ERRORS = 3  # that no one optimisation raises on its own. Then all are turned off

Result = TypeVar("Result")


def allowed(device: str) -> list[Name]:
    """All of them on a GPU, and none on a CPU, where they do not pay; or those that the variable names."""
    words = os.environ.get(VARIABLE, "").lower().replace(",", " ").split()
    if unknown := [word for word in words if word not in ("all", "none", *NAMES)]:
        raise ValueError(f"{VARIABLE} holds '{unknown[0]}'. Give all, none, or any of {', '.join(NAMES)}.")
    if not words:
        return [] if device == "cpu" else list(NAMES)
    return [name for name in NAMES if name in words or "all" in words]


class TuningNote(str):
    """What a worker's tuning is. It goes into run.json as well as the log."""


class Tuning:
    """Code asks `"graphs" in tuning` each time that it chooses a path. Nothing is on until it is checked."""

    def __init__(
        self,
        names: Iterable[Name] = (),
        note: Callable[[str], None] = lambda text: None,
        folder: str | None = None,
    ) -> None:
        self.allowed, self.note = list(names), note
        self.folder = folder  # where compiled kernels are kept
        self.on: list[Name] = []
        self.checking = False
        self._unexplained = 0

    def __contains__(self, name: Name) -> bool:
        return name in self.on

    def check(
        self,
        name: Name,
        sample: Callable[[], Sequence[np.ndarray]],
        tolerance: float = 0,
        worthwhile: Callable[[], bool] = lambda: True,
    ) -> None:
        """Turn an optimisation on if `sample` gives the same with it as without, to within `tolerance`."""
        if name not in self.allowed:
            return
        try:
            with self._only():
                if not worthwhile():
                    return
                plain = sample()
            self.checking = True
            with self._only(name):
                difference = _largest_difference(plain, sample())
        except Exception as error:
            self._turn_off(name, f"its check raised {_describe(error)}")
            return
        finally:
            self.checking = False
        if difference <= tolerance:
            self.on = [other for other in NAMES if other == name or other in self.on]
        else:
            self._turn_off(
                name, f"it differs from the plain path by {difference:.3g}, and may by {tolerance:.3g}"
            )

    def run(
        self, work: Callable[[], Result], passes_on: Callable[[Exception], bool] = lambda error: False
    ) -> Result:
        """Do `work`. If it raises, do it on the plain path, and turn off whatever was at fault.

        An error that the plain path raises too is the work's own. So is one that `passes_on` accepts.
        """
        try:
            return work()
        except Exception as error:
            if not self.on or passes_on(error):
                raise
            cause = _describe(error)
        # Outside the handler, so that the traceback no longer holds the failed attempt's memory.
        with self._only():
            result = work()
        self._blame(work, cause)
        return result

    def _blame(self, work: Callable[[], object], cause: str) -> None:
        before = list(self.on)
        for name in before:
            try:
                with self._only(name):
                    work()
            except Exception as error:
                self._turn_off(name, f"it raised {_describe(error)}")
        if self.on == before:
            self._unexplained += 1
            if self._unexplained >= _UNEXPLAINED_ERRORS:
                for name in before:
                    self._turn_off(name, f"the tuned path keeps raising errors, such as {cause}")

    def _turn_off(self, name: Name, reason: str) -> None:
        self.on = [other for other in self.on if other != name]
        self.allowed = [other for other in self.allowed if other != name]
        self.note(f"`{name}` is off: {reason}")

    @contextmanager
    def _only(self, *names: Name) -> Iterator[None]:
        before, self.on = self.on, list(names)
        try:
            yield
        finally:
            self.on = before


@runtime_checkable
class Tunable(Protocol):
    def check_tuning(self, tuning: Tuning, frames_left: float) -> None:
        """Check the optimisations that apply, and from now on follow `tuning`."""


def _largest_difference(plain: Sequence[np.ndarray], tuned: Sequence[np.ndarray]) -> float:
    """NaN if either holds one, and NaN is within no tolerance."""
    if [part.shape for part in plain] != [part.shape for part in tuned]:
        return np.inf
    differences = [np.abs(one.astype(float) - other).max() for one, other in zip(plain, tuned, strict=True)]
    return float(np.max(differences))


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
