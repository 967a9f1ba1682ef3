"""The tasks that a study may name."""

from typing import Annotated, get_args

from pydantic import Field

from avgrid.errors import suggestion
from avgrid.tasks.base import Task
from avgrid.tasks.classify.task import Classify
from avgrid.tasks.respond.metrics import is_of_verdicts
from avgrid.tasks.respond.task import Respond
from avgrid.tasks.transcribe.task import Transcribe

_Tasks = Transcribe | Classify | Respond

AnyTask = Annotated[_Tasks, Field(discriminator="type")]
TASKS: tuple[type[Task], ...] = get_args(_Tasks)
METRIC_NAMES = list(dict.fromkeys(metric.name for task in TASKS for metric in task.possible_metrics()))


def check_metric_name(name: str) -> str:
    """A validator. Whether the metric is one of the study's own task is for the study to check."""
    if name not in METRIC_NAMES and not is_of_verdicts(name):
        raise ValueError(f"no metric is named '{name}'. {suggestion(name, METRIC_NAMES)}")
    return name
