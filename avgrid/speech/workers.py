"""Where the local models of `speak` run: a few clips in this process, and more on a pool of Ray actors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from rich.console import Console
from rich.progress import track
from rich.text import Text

from avgrid.engine.ray import cluster
from avgrid.errors import InputError, describe, printable
from avgrid.models.placement import Placement
from avgrid.signals import RunStopped

_FEW = 32  # clips, which take about as long as Ray and its workers do to start


class Work(Protocol):
    """It is sent to each worker."""

    @property
    def wants_ray(self) -> bool:
        """Whether the user asked for workers or GPUs."""

    def placement(self, cores: int) -> Placement: ...

    def load(self, device: str) -> Callable[[Any], Any]: ...


class Workers(ExitStack):
    """Ray starts when it is first needed, and ends with the block."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console
        self._loaded: dict[Work, Callable[[Any], Any]] = {}

    def here(self, work: Work) -> Callable[[Any], Any]:
        if work not in self._loaded:
            self._loaded[work] = work.load("cpu")
        return self._loaded[work]

    def check(self, work: Work, items: int) -> None:
        """Raise `InputError` now if the cluster lacks the workers or GPUs that were asked for."""
        if work.wants_ray:
            self.enter_context(cluster.connect())
            from avgrid.engine.ray import mapping, pipeline

            mapping.check(work.placement(pipeline.RayPools().cores()), items)

    def map(self, label: str, work: Work, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each item's place and result, in any order. Raises `RunStopped` if the model fails."""
        if items:
            stays = len(items) <= _FEW and not work.wants_ray and cluster.is_private()
            results = self._in_process(work, items) if stays else self._on_ray(label, work, items)
            hidden = not self.console.is_terminal
            yield from track(results, label, len(items), console=self.console, disable=hidden)

    def _in_process(self, work: Work, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        try:
            yield from enumerate(map(self.here(work), items))
        except InputError:
            raise
        except Exception as error:
            raise RunStopped(describe(error)) from error

    def _on_ray(self, label: str, work: Work, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        def note(text: str) -> None:
            self.console.print(Text(printable(f"{label}: {text}")), soft_wrap=True)

        self.enter_context(cluster.connect())
        from avgrid.engine.ray import mapping, pipeline  # Ray must see the environment that `connect` sets

        return mapping.mapped(work.load, items, work.placement(pipeline.RayPools().cores()), note)
