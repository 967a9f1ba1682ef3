"""What every worker of a stage is given, whether it holds a local model or calls a service."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Protocol, cast

from avgrid.engine.control import Control, StageStopped
from avgrid.engine.local import watchdog
from avgrid.errors import describe
from avgrid.models.services.base import Service
from avgrid.study.materials import Animation, Materials
from avgrid.study.stages import Stage


class AsyncHandle(Protocol):
    """An actor, as an event loop in another process sees it."""

    async def call_async(self, method: str, *args: Any) -> Any: ...


class Handle(AsyncHandle):
    """The same for any thread: `handle.name(*args)` calls that method and returns its result."""

    @abstractmethod
    def call(self, method: str, *args: Any) -> Any: ...

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self.call, name)


@dataclass(frozen=True)
class Job:
    run: str  # the run folder
    stage: Stage
    materials: Materials
    control: Control = field(default_factory=Control)  # in a run, a `Handle` to it
    patience_s: float = field(default_factory=watchdog.patience_s)  # as the driver's environment sets it

    @property
    def service(self) -> Service:
        assert isinstance(self.stage.model, Service)
        return self.stage.model

    @property
    def service_control(self) -> Handle:
        """`control` again, for the methods that it has in a service's stage: those of `ServiceControl`."""
        return cast(Handle, self.control)

    @cached_property
    def lipsynced(self) -> dict[str, Animation]:
        """The stage's video conditions that need the lip-sync pool."""
        return self.materials.animations(self.stage.videos, self.stage.viewer)

    def raise_if_stopped(self) -> None:
        if stop := self.control.first_stop():
            raise StageStopped(*stop)

    @contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        """An error in the block stops the whole stage, so that videos being made meanwhile are given up."""
        try:
            yield
        except Exception as error:
            self.control.stop(reason_for(error))
            raise


def reason_for(error: Exception) -> str:
    return str(error) if isinstance(error, StageStopped) else describe(error)
