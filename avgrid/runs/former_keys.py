"""Keeping a run folder's answers where a stage's key has changed, and what is asked has not.

An older folder may have a secret hashed into a key, or a picture among the inputs of a model that takes none.
"""

import dataclasses
from collections.abc import Sequence
from typing import cast

from avgrid.models import redaction
from avgrid.models.base import VISUAL, Input
from avgrid.models.services.token_service import TokenService
from avgrid.runs.record import Record, StageRecord
from avgrid.study.design import Design
from avgrid.study.stages import Stage


def keep(design: Design, earlier: Record | None) -> tuple[Design, dict[str, str]]:
    """The design under the keys that the folder's answers have, and those keys by today's, to be recorded."""
    if earlier is None:
        return design, {}
    former = dict(earlier.former_keys)
    for stage in (each for whole in design.stages for each in (whole, *whole.without_wordings())):
        if stage.key not in former and (key := _former(stage, earlier.stages)):
            former[stage.key] = key

    def renamed(stage: Stage) -> Stage:
        upstream = stage.upstream and renamed(stage.upstream)
        return dataclasses.replace(
            stage, former_key=former.get(stage.key), former_keys=former, upstream=upstream
        )

    stages = [renamed(stage) for stage in design.stages] if former else design.stages
    return dataclasses.replace(design, stages=stages), former


def _former(stage: Stage, records: Sequence[StageRecord]) -> str | None:
    if stage.wordings or not isinstance(stage.model, TokenService):
        return None
    for record in sorted(records, key=lambda record: record.name != stage.name):
        same = redaction.for_key(record.identity) == stage.identity and record.prompt == stage.prompt
        if not same or bool(record.judging) != bool(stage.judging):
            continue
        # A later record holds no secret, and so cannot say what its key was made of.
        hashed_secret = bool(redaction.secrets_of(record.identity, surely=True))
        blind = stage.model.inputs is None and not stage.inputs & VISUAL and not stage.scripted
        inputs = frozenset(record.inputs) - (VISUAL if blind else frozenset())
        if inputs == stage.inputs and (hashed_secret or inputs != set(record.inputs)):
            named = cast(frozenset[Input], frozenset(record.inputs))
            old = dataclasses.replace(stage, identity=record.identity, inputs=named)
            return old.key if old.key != stage.key else None
    return None
