"""Cells that always fail keep no other from its answer, and wrong settings still stop a stage soon."""

import pytest

from avgrid.engine.service.health import FailedCall, Health, Spread
from fake_models import WORDS
from support.loopback import error

SOUND = {"inputs": ["audio"], "workers": 2}


def for_the_first_clip(fault):
    first = {}
    return lambda call: fault if first.setdefault(0, call.identity) == call.identity else WORDS


@pytest.mark.parametrize("status", [400, pytest.param(403, marks=pytest.mark.slow)])
def test_a_clip_that_is_refused_and_comes_first_blocks_no_other(lab, status):
    lab.server.respond = for_the_first_clip(error(status))
    for _ in range(2):
        result = lab.run(lab.server.openai(**SOUND), 0, 2, repeats=24)
        assert result.code == 3 and "Stopped early" not in result.err
        assert sorted(lab.column("status")) == ["failed"] * 24 + ["ok"] * 24


def test_a_clip_that_always_meets_an_error_is_no_outage(lab):
    lab.server.respond = for_the_first_clip(error(500))
    model = lab.server.openai(inputs=["audio"], concurrency=1, outage_s=0.001, attempts=3, backoff_s=0)
    assert lab.run(model, 0, 3, repeats=24).code == 3
    assert lab.column("status").count("ok") == 48


@pytest.mark.slow
def test_a_condition_that_is_refused_blocks_no_other(lab):
    lab.server.respond = lambda call: WORDS if call.images else error(400)
    video = {"off": {"type": "none"}, "still": {"type": "still"}}
    assert lab.run(lab.server.openai(), 1, 21, video=video, analysis=None).code == 3
    assert sorted(lab.column("status")) == ["failed"] * 21 + ["ok"] * 21


@pytest.mark.parametrize(("status", "code", "repeats"), [(400, 3, 20), (403, 2, 20), (403, 2, 2)])
def test_a_service_that_refuses_everything_is_not_asked_everything(lab, status, code, repeats):
    lab.server.respond = lambda call: error(status)
    result = lab.run(lab.server.openai(inputs=["audio"]), 0, 3, repeats=repeats)
    assert result.code == code and "Check the" in result.err
    assert len(lab.server.calls) == min(20, 3 * repeats)


def test_a_403_for_every_clip_stops_a_stage_in_mid_run():
    health = Health(60)
    health.spread = Spread(items=100)
    health.success()
    stops = [health.failure(FailedCall("forbidden", "403", item=f"c{n // 30}"), 0) for n in range(600)]
    assert not any(stops[: 19 * 30]) and stops[19 * 30] and not stops[19 * 30].bad_input
