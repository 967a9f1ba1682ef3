"""What a training asks of Ray, and what each of its workers is given. No Ray is imported here."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Team(NamedTuple):
    workers: int
    gpus: int | None  # for each worker: 0 or 1. None is 1 if the cluster has any


class Member(NamedTuple):
    """One worker. If there are several, torch's process group is already set up."""

    rank: int
    workers: int
    on_gpu: bool
    tell: Callable[[Any], bool]  # sends the driver a message, and says whether the driver wants a stop
