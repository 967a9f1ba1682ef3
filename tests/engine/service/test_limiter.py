"""The limiter and the control actor, on a clock that skips ahead."""

import asyncio
import itertools
import random
from types import SimpleNamespace

import pytest

from avgrid.engine.service.control import ServiceControl
from avgrid.engine.service.health import FailedCall, Spread
from avgrid.engine.service.limiter import Limiter, Limits
from avgrid.models.services.base import Usage
from avgrid.models.services.charges import Bill, Charge, Tariff
from avgrid.runs.spending.totals import Budget
from support.loopback import busiest_window


class SkippingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._selector.select = self._skip

    def _skip(self, timeout):
        assert timeout is not None, "deadlock"
        self._now += timeout
        return []

    def time(self):
        return self._now


def simulate(coroutine):
    with asyncio.Runner(loop_factory=SkippingLoop) as runner:
        return runner.run(coroutine)


def now():
    return asyncio.get_running_loop().time()


async def traffic(limits, callers, latency_s, minutes=4, late_s=lambda: 0):
    """Calls as a service sees them: each arrives a while after its turn, and costs less than was reserved."""
    limiter, arrivals, rng = Limiter(), [], random.Random(0)

    async def caller():
        while now() < 60 * minutes:
            ticket = await limiter.acquire(limits, 400)
            await asyncio.sleep(late_s())
            started = now()
            await asyncio.sleep(rng.uniform(0, min(latency_s, 1)))
            arrivals.append(call := SimpleNamespace(at=now(), tokens=rng.randint(300, 400)))
            await asyncio.sleep(rng.uniform(0, latency_s))
            await limiter.settle(ticket, call.tokens, now() - started)

    await asyncio.gather(*(caller() for _ in range(callers)))
    return [call for call in arrivals if call.at < 60 * minutes]


@pytest.mark.parametrize(
    ("limit", "callers", "latency_s"), [(3, 4, 1), (100, 1, 0.1), (100, 64, 20), (600, 128, 3)]
)
def test_no_window_holds_too_many_requests_and_the_quota_is_filled(limit, callers, latency_s):
    calls = simulate(traffic(Limits(limit, None), callers, latency_s))
    assert busiest_window(calls) <= limit
    assert len(calls) >= 0.95 * 4 * limit


@pytest.mark.parametrize("latency_s", [0.1, 4])
def test_the_same_for_tokens(latency_s):
    calls = simulate(traffic(Limits(10_000, 60_000), 32, latency_s))
    assert busiest_window(calls, lambda call: call.tokens) <= 60_000
    assert sum(call.tokens for call in calls) >= 0.95 * 4 * 60_000


async def opened(budget_usd=None, spent_usd=0, tariff=Tariff(Usage(1, 0, 0, 0)), disk=None, write_s=0):  # noqa: B008
    """By default a token of input costs a dollar. `disk` gets each figure once it is written."""

    async def save(figures):
        await asyncio.sleep(write_s)
        if disk is not None:
            disk.append(figures.charge.usd)

    (control := ServiceControl(60)).open(Budget(budget_usd, Charge(spent_usd)), tariff, save, Spread(), 1)
    return control


async def slow_calls(limits, seed, tokens, latency=lambda rng, tokens: rng.uniform(5, 15), minutes=10):
    """Through the control actor and the limiter, as a worker makes them."""
    control, limiter, head = await opened(), Limiter(), asyncio.Lock()
    arrivals, rng = [], random.Random(seed)

    async def caller(name):
        while now() < 60 * minutes:
            async with head:
                ticket = await limiter.acquire(limits, await control.admit("worker", name, Usage(128, 0)))
            arrivals.append(call := SimpleNamespace(at=now(), tokens=tokens(rng)))
            await asyncio.sleep(latency_s := latency(rng, call.tokens))
            await limiter.settle(ticket, call.tokens, latency_s)
            control.answered(name, Bill(call.tokens, 0))

    await asyncio.gather(*map(caller, range(200)))
    return [call for call in arrivals if call.at < 60 * minutes]


@pytest.mark.parametrize(
    "seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)]
)
def test_slow_calls_of_uneven_sizes_fill_a_limit_on_tokens_and_do_not_pass_it(seed):
    calls = simulate(slow_calls(Limits(None, 180_000), seed, lambda rng: rng.randint(200, 400)))
    assert busiest_window(calls, lambda call: call.tokens) <= 180_000
    assert sum(call.tokens for call in calls) >= 0.95 * 10 * 180_000


@pytest.mark.parametrize(
    "seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("bills", ["long replies are slow", "skewed, and slow", "alike in runs"])
def test_a_limit_on_tokens_holds_where_the_calls_in_flight_are_no_fair_sample(bills, seed):
    numbers = itertools.count()
    tokens, latency = {
        "long replies are slow": (lambda rng: rng.randint(100, 500), lambda rng, tokens: tokens / 30),
        "skewed, and slow": (lambda rng: rng.lognormvariate(5.5, 0.6), lambda rng, tokens: tokens / 30),
        "alike in runs": (
            lambda rng: random.Random(f"{seed} {next(numbers) // 40}").randint(200, 400),
            lambda rng, tokens: rng.uniform(5, 15),
        ),
    }[bills]
    calls = simulate(slow_calls(Limits(None, 180_000), seed, tokens, latency))
    # Nothing foretells a run of bills that are larger than all recent ones.
    assert busiest_window(calls, lambda call: call.tokens) <= 180_000 * (1.02 if "runs" in bills else 1)
    assert sum(call.tokens for call in calls) >= 0.75 * 10 * 180_000


def test_a_slow_uplink_is_refused_once():
    async def refusals():
        limiter, rng, arrivals, refused = Limiter(), random.Random(0), [], []

        async def caller():
            while now() < 3600:
                ticket, started = await limiter.acquire(Limits(15, None), 1), now()
                await asyncio.sleep(rng.uniform(0.1, 2))
                if sum(now() - at < 60 for at in arrivals) >= 15:
                    refused.append(now())
                    await limiter.pause(30)
                    continue
                arrivals.append(now())
                await asyncio.sleep(5)
                await limiter.settle(ticket, 1, now() - started)

        await asyncio.gather(*(caller() for _ in range(8)))
        return len(refused)

    assert simulate(refusals()) == 1


@pytest.mark.parametrize("latency_s", [0.1, 15])
def test_calls_that_start_long_after_their_turn_crowd_no_window(latency_s):
    rng = random.Random(1)

    def busy_now_and_then():
        return rng.uniform(0, 12) if now() % 100 < 10 else 0

    calls = simulate(traffic(Limits(240, None), 128, latency_s, minutes=10, late_s=busy_now_and_then))
    assert busiest_window(calls) <= 240
    assert len(calls) >= 0.9 * 10 * 240


def test_a_call_larger_than_the_quota_gets_a_window_to_itself():
    async def turns():
        limiter = Limiter()
        return [await limiter.acquire(Limits(None, 100), tokens) and now() for tokens in (10, 150, 10)]

    first, large, last = simulate(turns())
    assert large - first >= 60 and last - large >= 60


def test_a_pause_holds_everyone_and_a_guessed_one_doubles():
    async def turns():
        limiter, times = Limiter(), []
        for delay_s in (45.8, None, None, None):
            for _ in range(5):  # in flight together
                await limiter.pause(delay_s)
            await asyncio.gather(*(limiter.acquire(Limits(None, None), 1) for _ in range(3)))
            times.append(now())
        return times

    assert simulate(turns()) == pytest.approx([45.8, 46.8, 48.8, 52.8], abs=0.01)


@pytest.mark.parametrize("billed_usd", [0.2, 1, 7])
def test_the_budget_holds_however_wrong_the_estimate(billed_usd):
    async def spend():
        control, calls = await opened(100, 10, Tariff(Usage(0.02, 0, 0, 0))), []

        async def caller(name):
            while await control.admit("worker", name, Usage(50, 0)) is not None:
                await asyncio.sleep(random.random())
                calls.append(billed_usd)
                control.answered(name, Bill(50 * billed_usd, 0))

        await asyncio.gather(*map(caller, range(40)))
        return sum(calls), control.report()

    spent_usd, report = simulate(spend())
    assert 90 - billed_usd < spent_usd <= 90 + 1e-6
    assert "Raise `budget_usd`" in report.stop.reason and not report.stop.bad_input


def test_a_dead_workers_call_is_counted_as_spent_and_blocks_nobody():
    async def story():
        control = await opened(1.5, tariff=Tariff(Usage(0, 1, 0, 0), longest_reply=1))
        control.begin_calls("dead", "block")
        await control.admit("dead", "lost", Usage(1, 1))
        waiting = asyncio.create_task(control.admit("alive", "next", Usage(1, 1)))
        while not waiting.done():
            await asyncio.sleep(1)
            control.caller_heartbeat("alive", 0)
        return waiting.result(), control.report(), control.begin_calls("alive", "block")

    admitted, report, replayed = simulate(story())
    assert (
        admitted is None and "$1.0000 of its budget" in report.stop.reason and not report.calling and replayed
    )


@pytest.mark.parametrize(
    "write_s", [0.4, pytest.param(0.01, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)]
)
def test_the_count_is_on_disk_before_each_call_and_slow_storage_does_not_slow_the_quota(write_s):
    async def story():
        tariff, disk, starts = Tariff(Usage(0.3e-6, 2.5e-6, 0, 0), 8192), [], []
        control, limiter, head = await opened(1000, 0, tariff, disk, write_s), Limiter(), asyncio.Lock()
        rng, owed = random.Random(0), [0.0]
        most_usd, billed_usd = 8192 * 2.5e-6, 500 * 0.3e-6 + 100 * 2.5e-6

        async def caller(name):
            while now() < 120:
                async with head:
                    await limiter.acquire(Limits(3000, None), await control.admit("w", name, Usage(500, 100)))
                starts.append(now())
                owed[0] += most_usd
                assert disk[-1] >= owed[0]
                await asyncio.sleep(rng.uniform(1, 5))
                owed[0] += billed_usd - most_usd
                control.answered(name, Bill(500, 100))

        await asyncio.gather(*map(caller, range(200)))
        await control.close()
        assert disk[-1] == pytest.approx(len(starts) * billed_usd)
        return sum(60 <= at < 120 for at in starts), len(disk)

    calls, writes = simulate(story())
    assert calls >= 0.97 * 3000 and writes < 150


def test_a_bill_for_sound_alone_is_no_guide_to_pictures():
    async def story():
        control, bills = await opened(20_000), []

        async def call(name, estimate, tokens):
            if await control.admit("worker", name, estimate) is not None:
                bills.append(tokens)
                await asyncio.sleep(1)
                control.answered(name, Bill(tokens, 0))

        await call("sound", Usage(110, 0, 100), 110)
        await asyncio.gather(*(call(str(n), Usage(368, 0, 100), 3000) for n in range(40)))
        return sum(bills)

    assert 15_000 < simulate(story()) <= 20_000


def test_a_worker_that_was_taken_for_dead_is_counted_at_its_bill():
    async def story():
        control = await opened(100, disk=(disk := []))
        control.begin_calls("slow", "block")
        await control.admit("slow", "call", Usage(1, 0))
        await asyncio.sleep(20)
        control.report()
        control.answered("call", Bill(3, 0))
        await control.close()
        return disk[-1]

    assert simulate(story()) == pytest.approx(3)


def test_one_long_pause_is_no_outage_but_endless_ones_are():
    async def rounds():
        control, stopped = await opened(), []
        for _ in range(5):
            await asyncio.sleep(59)
            stopped.append(
                max([control.unanswered(str(n), FailedCall("throttled", "429", 59, 0.5)) for n in range(30)])
            )
        return stopped

    assert simulate(rounds()) == [False] * 4 + [True]


def test_a_block_that_keeps_killing_its_worker_stops_the_stage_and_one_that_ends_does_not():
    async def story():
        control, stopped = await opened(), []
        for _ in range(10):
            control.begin_calls(None, "packed again")
            control.end_calls("packed again")
        for worker in "abcde":
            control.begin_calls(worker, "deadly")
            stopped.append(control.stopping())
        return stopped, control.first_stop().reason

    stopped, reason = simulate(story())
    assert stopped == [False] * 4 + [True] and "its workers keep dying" in reason
