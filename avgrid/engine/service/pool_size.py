"""How many workers and calls in flight it takes to fill a quota."""

import math
from typing import NamedTuple

from avgrid.engine.service.limiter import Limits
from avgrid.models.services.base import Service
from avgrid.study import cost
from avgrid.study.materials import Materials
from avgrid.study.stages import Stage

# Seconds of one slow core, with a margin.
_A_CALL_S = 0.06
_A_SECOND_OF_VIDEO_S = 0.03  # of a face, which is 256 pixels square
_WITH_EFFECTS = 4  # times as long
_SLOW_CALL_S = 15
_SMALLEST_CALL = 0.5  # of its estimated tokens: a service may count fewer, and so allow more calls


class PoolSize(NamedTuple):
    workers: int
    concurrency: int  # calls in flight from each


def pool_size(stage: Stage, materials: Materials, limits: Limits, cores: int) -> PoolSize:
    model = stage.model
    assert isinstance(model, Service)
    usage, video_s = cost.mean_call(stage, materials)
    by_tokens = limits.tokens and limits.tokens / max(1, _SMALLEST_CALL * usage.tokens)
    calls_a_second = min(filter(None, (limits.requests, by_tokens)), default=0) / 60
    # All noise levels and repeats of a scene share one picture track for each speed.
    encoded_s = video_s * len(materials.speeds()) / (len(materials.sounds) * stage.repeats)
    if any(materials.pictures[name].effect_keys() for name in stage.videos):
        encoded_s *= _WITH_EFFECTS
    wanted = math.ceil(calls_a_second * (_A_CALL_S + _A_SECOND_OF_VIDEO_S * encoded_s))
    workers = model.workers or max(model.min_workers or 1, min(wanted, model.max_workers or cores))
    to_fill = math.ceil(calls_a_second * _SLOW_CALL_S / workers)
    return PoolSize(workers, model.concurrency or min(max(32, to_fill), 512))
