"""All that a worker needs for a tuning, and what it tells the driver."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from avgrid.models.local.tunable import Tunable
from avgrid.study.functions import OwnNormaliser
from avgrid.study.heard import Heard
from avgrid.study.materials import Materials
from avgrid.tuning.options import Options


@dataclass(frozen=True, kw_only=True)
class Job:
    out: str
    model: Tunable
    options: Options
    materials: Materials  # the clips of training and validation, and the levels of sound that they get
    weights: dict[str, float]  # of the training clips
    targets: dict[str, list[int]]  # their tokens
    validation: dict[str, str]  # each validation clip's group
    normaliser: str | OwnNormaliser
    heard: Heard

    @property
    def steps(self) -> int:
        return math.ceil(self.options.epochs * len(self.weights) / self.options.batch_size)

    def is_validated(self, step: int) -> bool:
        an_epoch = math.ceil(len(self.weights) / self.options.batch_size)
        return step == self.steps or step % (self.options.validate_every or an_epoch) == 0


class Validation(NamedTuple):
    step: int  # 0 for the base
    counts: dict[str, tuple[int, int]]  # each group's errors and words

    @property
    def rates(self) -> dict[str, float]:
        """Each group's WER, in percent."""
        return {group: 100 * errors / words for group, (errors, words) in self.counts.items() if words}

    @property
    def worst(self) -> float:
        return max(self.rates.values(), default=math.inf)

    @property
    def overall(self) -> float:
        errors, words = map(sum, zip(*self.counts.values(), strict=True))
        return 100 * errors / words if words else math.inf


def best_of(history: list[Validation]) -> Validation:
    """The checkpoint whose worst group does best. Ties go to the lower overall WER, then to the later."""
    trained = (each for each in history if each.step)
    return min(trained, key=lambda each: (each.worst, each.overall, -each.step))


class Began(NamedTuple):
    step: int
    device: str


class Stepped(NamedTuple):
    step: int
    loss: float
    seconds: float  # spent on it, without any validation or checkpoint


class Refused(NamedTuple):
    """Trouble that another attempt would meet again."""

    problems: list[str]
