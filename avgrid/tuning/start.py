"""Handing a job to its workers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from avgrid.engine.ray import cluster
from avgrid.engine.training import Member, Team
from avgrid.tuning.job import Job


def train(job: Job, gpus: int | None, on_message: Callable[[Any], None]) -> None:
    with cluster.connect():
        from avgrid.engine.ray import training

        training.train(
            partial(_work, job), Team(job.options.workers, gpus), job.materials, job.out, on_message
        )


def _work(job: Job, member: Member) -> None:
    from avgrid.tuning import worker  # the Trainer takes seconds to import, and only workers need it

    worker.work(job, member)
