"""A service's quota, filled by 1 and by 4 workers: the real SDK on Ray, against a server that enforces it."""

import math
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import avgrid
from benchmarks.support import Bench, Figure

# Each case is a model with a server of its own. They run at once, since a window cannot be shortened.
_CASES = {"1 worker": (1, False), "4 workers": (4, False), "2 workers, limit on tokens": (2, True)}
_TOKENS = (200, 400)  # of a call, at random; the estimate is 128


def run(bench: Bench) -> Iterator[Figure]:
    sys.path += [str(Path(__file__).parents[1] / name) for name in ("tests", "tests/plugins")]
    from support.loopback import KEY, Loopback, Reply, busiest_window
    from support.studies import toy_study

    limit, seconds = bench.size("requests_per_minute", 600, 600), bench.size("seconds", 130, 4)
    latency_s, rng = bench.size("latency_s", 0.5, 0.05), random.Random(0)
    cases = dict(list(_CASES.items())[: bench.size("cases", 3, 1)])

    def respond(call: object) -> Reply:
        time.sleep(latency_s * rng.uniform(0.5, 1.5))
        return Reply("one two three", input_tokens=rng.randint(*_TOKENS), output_tokens=0)

    os.environ["AVGRID_BENCHMARK_KEY"] = KEY
    with ExitStack() as stack:
        servers, models, limits = {}, {}, {}
        for name, (workers, by_tokens) in cases.items():
            limits[name] = limit * sum(_TOKENS) // 2 if by_tokens else limit
            quota = {"tokens_per_minute" if by_tokens else "requests_per_minute": limits[name]}
            servers[name] = server = stack.enter_context(Loopback(respond, **quota))
            models[name] = server.gemini(
                workers=workers, inputs=["audio"], api_key_env="AVGRID_BENCHMARK_KEY", **quota
            )
        clips = 20
        study = toy_study(
            bench.folder, 0, clips, models=models, repeats=math.ceil(limit * seconds / 60 / clips)
        )
        outcome = avgrid.run(study, bench.folder / f"run{time.time_ns()}", quiet=True)
    assert outcome.status.complete, outcome.stopped

    for name, (_, by_tokens) in cases.items():
        calls = sorted(servers[name].calls, key=lambda call: call.at)
        weight = (lambda call: call.tokens) if by_tokens else (lambda call: 1)
        against = {
            "unit": "tokens/min" if by_tokens else "calls/min",
            "beside": "the limit",
            "baseline": limits[name],
        }
        refused = sum(call.status == 429 for call in calls)
        yield Figure(
            f"{name}: busiest 60 s",
            busiest_window(calls, weight),
            at_most=1,
            note=f"{refused} refused",
            **against,
        )
        rate = sum(weight(call) for call in calls[1:] if call.tokens) / (calls[-1].at - calls[0].at) * 60
        yield Figure(
            f"{name}: first call to last", rate, at_least=0.95, note=f"{len(calls):,} calls", **against
        )
