"""What benchmarks are written with. Importing this loads nothing heavy."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")


class Unavailable(Exception):
    """This host cannot run the benchmark. The message says what it lacks."""


@dataclass(frozen=True)
class Bench:
    folder: Path  # the benchmark's own. With --keep, it still holds what an earlier run left
    smoke: bool = False
    settings: dict[str, str] = field(default_factory=dict)

    def size(self, name: str, full: Any, smoke: Any) -> Any:
        """A number or a word, which `--set name=value` replaces."""
        if name in self.settings:
            return type(full)(self.settings[name])
        return smoke if self.smoke else full


@dataclass(frozen=True)
class Figure:
    """One measurement. Its target bounds `value / baseline`, or `value` if there is no baseline."""

    work: str
    value: float
    unit: str
    beside: str | None = None  # what the baseline is
    baseline: float | None = None  # in the same unit
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        return None if self.baseline is None else self.value / self.baseline

    @property
    def met(self) -> bool | None:
        if self.at_least is None and self.at_most is None:
            return None
        judged = self.value if self.ratio is None else self.ratio
        return (self.at_least is None or judged >= self.at_least) and (
            self.at_most is None or judged <= self.at_most
        )


def timed(work: Callable[[], Result], clock: Callable[[], float] = time.perf_counter) -> tuple[float, Result]:
    """Seconds, by default on the wall, and what `work` returned."""
    start = clock()
    result = work()
    return clock() - start, result


def listed(seconds: Iterable[float]) -> str:
    return ", ".join(f"{each:.1f}" for each in seconds)


def apart(work: Callable[..., Result], *arguments: Any) -> Result:
    """Call a module's function in a new process, whose imports, caches and memory are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def peak_gib() -> float:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
