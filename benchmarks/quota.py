"""A service's quota, filled with sound and with video: the real SDK on Ray, and a server that enforces it."""

import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import avgrid
from benchmarks.support import Bench, Figure, studies

_TOKENS = (200, 400)  # of a call, at random; the estimate is 128
_CLIPS = 20
_SLOW_S = 10


class _Case(NamedTuple):
    """A model with a server of its own."""

    name: str
    settings: dict[str, Any]
    by_tokens: bool = False


_SOUND = [
    _Case("1 worker", {"workers": 1, "inputs": ["audio"]}),
    _Case("4 workers", {"workers": 4, "inputs": ["audio"]}),
    _Case("2 workers, limit on tokens", {"workers": 2, "inputs": ["audio"]}, by_tokens=True),
]
_VIDEO = _Case("default workers, a new video for each call", {})


def run(bench: Bench) -> Iterator[Figure]:
    sys.path += [str(Path(__file__).parents[1] / name) for name in ("tests", "tests/plugins")]
    from support.studies import toy_study

    seconds, latency_s = bench.size("seconds", 130, 4), bench.size("latency_s", 0.5, 0.05)

    def of_sound(models: dict[str, Any], calls: float) -> Path:
        return Path(toy_study(bench.folder, 0, _CLIPS, models=models, repeats=math.ceil(calls / _CLIPS)))

    def of_video(models: dict[str, Any], calls: float) -> Path:
        return studies.write_study(bench.folder, math.ceil(calls / _CLIPS), _CLIPS, 5.6, models=models)

    # The cases of sound run at once, since a window cannot be shortened. That of video needs the cores.
    sound, calls = _SOUND[: bench.size("cases", 3, 1)], bench.size("requests_per_minute", 600, 600)
    slow = [case._replace(name=f"{case.name}, calls of {_SLOW_S} s") for case in sound]
    for cases, limit, write, length_s, each_s in (
        (sound, calls, of_sound, seconds, latency_s),
        ([_VIDEO], bench.size("videos_per_minute", 450, 300), of_video, seconds, latency_s),
        (slow, calls, of_sound, bench.size("slow_seconds", 600, 0), _SLOW_S),
    ):
        if cases and limit and length_s:
            yield from _fill(bench, cases, limit, length_s, each_s, write)


def _fill(
    bench: Bench,
    cases: list[_Case],
    limit: int,
    seconds: int,
    latency_s: float,
    write: Callable[[dict[str, Any], float], Path],
) -> Iterator[Figure]:
    from support.loopback import KEY, Loopback, Reply

    rng = random.Random(0)

    def respond(call: object) -> Reply:
        time.sleep(latency_s * rng.uniform(0.5, 1.5))
        return Reply("one two three", input_tokens=rng.randint(*_TOKENS), output_tokens=0)

    os.environ["AVGRID_BENCHMARK_KEY"] = KEY
    with ExitStack() as stack:
        servers, models = {}, {}
        for name, settings, by_tokens in cases:
            quota = {"requests_per_minute": limit}
            if by_tokens:
                quota = {"tokens_per_minute": limit * sum(_TOKENS) // 2}
            servers[name] = server = stack.enter_context(Loopback(respond, **quota))
            models[name] = server.gemini(api_key_env="AVGRID_BENCHMARK_KEY", **settings, **quota)
        study = write(models, limit * seconds / 60)
        outcome = avgrid.run(study, bench.folder / f"run{time.time_ns()}", quiet=True)
    assert outcome.status.complete, outcome.stopped
    for case in cases:
        yield from _figures(case, servers[case.name])


def _figures(case: _Case, server: Any) -> Iterator[Figure]:
    from support.loopback import busiest_window

    calls = sorted(server.calls, key=lambda call: call.at)
    weight = (lambda call: call.tokens) if case.by_tokens else (lambda call: 1)
    against = {
        "unit": "tokens/min" if case.by_tokens else "calls/min",
        "beside": "the limit",
        "baseline": min(server.limits),
    }
    busiest, refused = busiest_window(calls, weight), sum(call.status == 429 for call in calls)
    yield Figure(f"{case.name}: busiest 60 s", busiest, at_most=1, note=f"{refused} refused", **against)
    rate, later = (
        sum(weight(call) for call in some[1:] if call.tokens) / (some[-1].at - some[0].at) * 60
        for some in (calls, calls[1:])
    )
    note = f"{len(calls):,} calls; {later / min(server.limits):.1%} after the first, which goes alone"
    yield Figure(f"{case.name}: first call to last", rate, at_least=0.95, note=note, **against)
