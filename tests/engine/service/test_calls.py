"""Whole runs against a server that misbehaves."""

import itertools
import random
import threading
import time
from collections import Counter

import pytest

import avgrid
from avgrid import signals
from avgrid.engine.service import caller, health, pool_size
from avgrid.engine.service.limiter import Limits
from avgrid.runs.store import Store
from avgrid.study.design import prepare
from fake_models import WORDS
from support.loopback import KEY, Raw, Reply, error, throttle
from support.studies import read_csv, toy_study, write_sound

KINDS = pytest.mark.parametrize("kind", ["gemini", "openai"])
A_DOLLAR = {"usd_per_million_tokens": {"input": 1000, "output": 0}}  # for each call that is billed as below


def billed(call):
    return Reply(WORDS, input_tokens=1000)


def in_turn(*replies, then=lambda call: WORDS):
    """Each reply once, and then the usual."""
    left = iter(replies)
    return lambda call: next(left, None) or then(call)


def once_each(calls):
    return set(Counter(call.identity for call in calls).values()) == {1}


@KINDS
def test_with_a_fifth_of_calls_failing_every_cell_is_answered_once(lab, kind):
    rng, faults = random.Random(1), [error(500), error(503), Raw(0), Raw(200, b"<html>"), throttle(0.01)]
    lab.server.respond = lambda call: rng.choice(faults) if rng.random() < 0.2 else WORDS
    model = getattr(lab.server, kind)(workers=3, inputs=["audio"], attempts=12)
    assert lab.run(model, 0, 100).code == 0
    assert len(lab.server.calls) > 110 and len(lab.server.paid) == 100 and once_each(lab.server.paid)
    assert lab.column("status") == ["ok"] * 100
    assert lab.run(model, 0, 100).code == 0 and len(lab.server.paid) == 100


def test_the_models_own_behaviour_is_scored_and_never_asked_again(lab):
    lab.server.respond = in_turn(Reply("", "SAFETY"), Reply(""), Reply("", "MAX_TOKENS"), "[unintelligible]")
    for _ in range(2):
        assert lab.run(lab.server.gemini(), 0, 4).code == 0
    assert len(lab.server.calls) == 4
    assert sorted(lab.column("status")) == ["empty", "ok", "refused", "truncated"]
    avgrid.make_report(lab.folder, quiet=True)
    overall = {row["metric"]: row["value"] for row in read_csv(lab.folder / "report" / "overall.csv")}
    assert float(overall["wer"]) == 100


@pytest.mark.parametrize(("fault", "tries"), [(error(500), 3), (error(400), 1)])
def test_a_failing_cell_is_tried_a_bounded_number_of_times_and_again_on_resume(lab, fault, tries):
    lab.server.respond = lambda call: fault if call.colour == "red" else WORDS
    result = lab.run(model := lab.server.gemini(attempts=3), 4, 1)
    assert result.code == 3 and "2 failed in m: " in result.err and "It went wrong." in result.err
    assert Counter(call.colour for call in lab.server.calls) == {"red": 2 * tries, "blue": 2}
    lab.server.respond = lambda call: WORDS
    assert lab.run(model, 4, 1).code == 0 and once_each(lab.server.paid)


def test_cells_that_are_always_rejected_do_not_keep_a_resumed_run_from_new_ones(lab):
    lab.server.respond = lambda call: error(400)
    result = lab.run(model := lab.server.gemini(), 0, 30)
    assert result.code == 3 and "rejected every call" in result.err and len(lab.server.calls) == 20
    rejected = {call.identity for call in lab.server.calls}
    lab.server.respond = lambda call: error(400) if call.identity in rejected else WORDS
    lab.run(model, 0, 30)
    assert lab.column("status").count("ok") == 10


def test_a_429_pauses_every_worker_and_every_model_of_that_quota(lab):
    lab.server.respond = in_turn(*[None] * 5, throttle(3))
    paced = {"requests_per_minute": 300, "workers": 2, "inputs": ["audio"]}
    assert lab.run({"a": lab.server.gemini(**paced), "b": lab.server.gemini(seed=1, **paced)}, 0, 8).code == 0
    refused = next(call for call in lab.server.calls if call.status == 429)
    later = [call.at - refused.at for call in lab.server.calls if call.at > refused.at]
    assert len(later) >= 8 and not [at for at in later if 1.5 < at < 3]  # 0.2 s apart, unless paused
    assert max(later) > 3


def test_models_that_share_a_quota_keep_to_its_lowest_limit_together(lab):
    models = {"a": lab.server.gemini(requests_per_minute=300, quota="q"), "b": lab.server.openai(quota="q")}
    started = time.monotonic()
    assert lab.run(models, 0, 10).code == 0
    assert lab.server.calls[-1].at - started >= 19 * 0.2 - 1  # a second's worth may go at once


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (throttle(3, "GenerateRequestsPerDayPerProjectPerModel"), "the daily quota is spent"),
        (error(503), "has given no answer for 0.2 s"),
        (throttle(0.05), "has given no answer for 0.2 s"),
        (throttle(7200), "a wait of 120 minutes"),
        (error(401), "turned the call down"),
    ],
)
def test_one_model_stops_while_the_others_finish(lab, fault, words):
    served = itertools.count()
    lab.server.respond = lambda call: fault if call.api == "gemini" and next(served) >= 3 else WORDS
    models = {
        "g": lab.server.gemini(outage_s=0.2, concurrency=2),
        "o": lab.server.openai(),
        "local": {"type": "fake"},
    }
    result = lab.run(models, 0, 24)
    assert result.code == 3 and "Stopped early: g: " in result.err and words in result.err
    assert [lab.column("status", name).count("ok") for name in models] == [3, 24, 24]


@KINDS
@pytest.mark.parametrize("wrong", ["key", "model"])
def test_a_bad_key_or_an_unknown_model_fails_once_and_the_key_is_not_shown(lab, kind, wrong):
    lab.server.key, lab.server.models = ("another", lab.server.models) if wrong == "key" else (KEY, ())
    result = lab.run(getattr(lab.server, kind)(workers=3), 0, 12)
    assert result.code == 2 and "Check the key, the address and the model's name" in result.err
    assert len(lab.server.requests) == 1
    assert KEY not in result.out + result.err and ("[key]" in result.err) == (wrong == "key")


def test_a_missing_key_is_found_before_anything_is_spent_unless_no_cell_needs_it(lab, monkeypatch):
    models = {"o": lab.server.openai(), "g": lab.server.gemini()}
    with monkeypatch.context() as patch:
        patch.delenv("GEMINI_API_KEY")
        result = lab.run(models, 0, 2)
    assert result.code == 2 and "GEMINI_API_KEY is not set" in result.err and not lab.server.requests
    assert lab.run(models, 0, 2).code == 0
    monkeypatch.delenv("GEMINI_API_KEY")
    assert lab.run(models, 0, 2).code == 0


def test_the_budget_counts_across_resumes_and_changes_of_prompt(lab):
    lab.server.respond = billed
    for budget_usd, prompt, calls in [
        (5.5, "a", 5),
        (5.5, "a", 5),
        (8, "a", 8),
        (10.5, "b", 10),
        (30, "a", 14),
    ]:
        result = lab.run(
            lab.server.gemini(budget_usd=budget_usd, prompt=prompt, workers=2, **A_DOLLAR), 0, 12
        )
        assert len(lab.server.paid) == calls
        assert (result.code, "Raise `budget_usd`" in result.err) == (
            (3, True) if budget_usd < 30 else (0, False)
        )


def test_calls_that_wait_for_their_turn_are_priced_by_the_answers_so_far(lab):
    def cheap_first(call):
        if call is not lab.server.calls[0]:
            return billed(call)
        time.sleep(0.5)  # the others queue up
        return Reply(WORDS, input_tokens=1)

    lab.server.respond = cheap_first
    model = lab.server.gemini(requests_per_minute=60, budget_usd=4.5, **A_DOLLAR)
    assert lab.run(model, 0, 8).code == 3
    assert 4 <= sum(filter(None, lab.column("cost_usd"))) <= 4.5


def test_a_models_budget_covers_the_cascades_that_use_it(lab):
    lab.server.respond = billed
    models = {
        "m": lab.server.openai(budget_usd=6, **A_DOLLAR),
        "ear": {"type": "fake", "inputs": ["audio"]},
        "both": {"type": "cascade", "first": "ear", "second": "m"},
    }
    assert lab.run(models, 4, 1).code == 3
    assert len(lab.server.paid) == 6 and sum(call.audio is None for call in lab.server.paid) == 2


def test_a_block_that_ray_runs_again_is_not_paid_for_again(lab, without_ray, monkeypatch):
    run = without_ray.run_service
    monkeypatch.setattr(without_ray, "run_service", lambda *args: run(*args) + run(*args))
    assert lab.run(lab.server.gemini(), 0, 10).code == 0 and len(lab.server.calls) == 10


def test_two_names_for_one_model_pay_once(lab):
    assert lab.run({"a": lab.server.gemini(), "b": lab.server.gemini(workers=2)}, 0, 5).code == 0
    assert len(lab.server.calls) == 5 and lab.column("status") == ["ok"] * 10


def test_a_slow_model_holds_up_no_other(lab):
    others_done = threading.Event()

    def respond(call):
        if call.api == "gemini":
            assert others_done.wait(60)
        elif "The person in the picture" in call.text:
            others_done.set()
        return WORDS

    lab.server.respond = respond
    models = {
        "g": lab.server.gemini(),
        "c": {"type": "cascade", "first": {"type": "fake"}, "second": lab.server.openai()},
    }
    assert lab.run(models, 2, 1).code == 0 and others_done.is_set()


def test_a_slow_service_holds_rendering_back(lab, monkeypatch):
    ahead, made, render = [], itertools.count(1), caller.MessageMaker.messages

    def watched(self, scene):
        ahead.append(next(made) - len(lab.server.paid))
        return render(self, scene)

    monkeypatch.setattr(caller.MessageMaker, "messages", watched)
    lab.server.respond = lambda call: time.sleep(0.05) or WORDS
    assert lab.run(lab.server.gemini(concurrency=3), 0, 40).code == 0
    assert max(ahead) <= 6 and 2 <= lab.server.most_in_flight <= 3


@pytest.mark.parametrize("slow", ["rendering", "the service"])
def test_the_user_hears_when_rendering_holds_the_calls_back(lab, monkeypatch, slow):
    render = caller.MessageMaker.messages
    if slow == "rendering":
        monkeypatch.setattr(caller.MessageMaker, "messages", lambda *given: time.sleep(0.1) or render(*given))
    else:
        lab.server.respond = lambda call: time.sleep(0.1) or WORDS
    monkeypatch.setattr(health, "_RENDERING_WATCH_S", 1.5)
    monkeypatch.setattr(health, "_SATURATED", 0.6)
    result = lab.run(lab.server.openai(concurrency=1 if slow == "the service" else 8), 0, 40)
    assert result.code == 0
    assert result.err.count("m: making its media keeps its 1 worker(s) busy") == (slow == "rendering")


@pytest.mark.parametrize(
    ("settings", "repeats", "cores", "workers"),
    [
        ({"inputs": ["audio"]}, 1, 16, 1),
        ({}, 1, 16, 4),
        ({}, 4, 16, 2),
        ({}, 1, 2, 2),
        ({"max_workers": 3}, 1, 16, 3),
        ({"workers": 9}, 1, 2, 9),
        ({"requests_per_minute": None}, 1, 16, 1),
    ],
)
def test_video_takes_more_workers_than_sound(lab, settings, repeats, cores, workers):
    model = lab.server.gemini(**{"requests_per_minute": 900} | settings)
    study = toy_study(lab.home, 2, 1, models={"m": model}, repeats=repeats)
    write_sound(lab.home / "c0.wav", 0, seconds=5.6)
    design = prepare(str(study))
    limits = Limits(model["requests_per_minute"], None)
    assert pool_size.pool_size(design.stages[0], design.materials, limits, cores).workers == workers


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 200_000}])
@pytest.mark.parametrize("inherited", [False, True])
def test_enough_calls_are_in_flight_to_fill_the_quota_of_a_slow_service(
    lab, without_ray, monkeypatch, limit, inherited
):
    models = {"m": lab.server.gemini(quota="q", expected_output_tokens=10, **({} if inherited else limit))}
    models["other"] = lab.server.gemini(quota="q", seed=1, **limit)
    works, run = {}, without_ray.run_service

    def watched(job, work, watcher):
        works[job.stage.name] = work
        return run(job, work, watcher)

    monkeypatch.setattr(without_ray, "run_service", watched)
    assert lab.run(models, 0).code == 0
    allowed = limit.get("requests_per_minute") or limit["tokens_per_minute"] / lab.server.paid[0].tokens
    with_10_s_calls = works["m"].workers * works["m"].settings.concurrency * 6
    assert allowed <= with_10_s_calls <= 4 * allowed


def test_an_interruption_keeps_the_calls_in_flight_and_starts_no_more(lab):
    def respond(call):
        if len(lab.server.calls) >= 6:
            signals.request(KeyboardInterrupt("Ctrl-C"))
            time.sleep(2)
        return WORDS

    lab.server.respond = respond
    assert lab.run(model := lab.server.gemini(concurrency=4), 0, 40).code == 3
    assert 6 <= len(lab.server.paid) < 20
    lab.server.respond = lambda call: WORDS
    assert lab.run(model, 0, 40).code == 0 and once_each(lab.server.paid)


def test_nothing_more_is_paid_for_while_answers_cannot_be_stored(lab, monkeypatch):
    def full(*_):
        time.sleep(4)  # the store waits for room before it gives up
        raise OSError("No space left on device")

    monkeypatch.setattr(Store, "commit", full)
    result = lab.run(lab.server.gemini(requests_per_minute=300), 0, 60)
    assert result.code == 3 and "answers cannot be stored" in result.err
    assert len(lab.server.paid) <= 5 * (2 + 1) + 2  # two seconds' worth, and one caught up


@pytest.mark.parametrize("biased", [True, False])
def test_a_server_that_errs_for_one_groups_faces_is_caught_and_a_fair_one_is_not(lab, biased):
    def respond(call):
        slips = int(call.picture.sum() + 1e6 * abs(call.audio).sum()) % 3
        return " ".join(WORDS.split()[slips + 3 * (biased and call.colour == "red") :])

    lab.server.respond = respond
    assert lab.run(lab.server.gemini(), 16, 3).code == 0
    avgrid.make_report(lab.folder, quiet=True)
    (gap,) = (row for row in read_csv(lab.folder / "report" / "gaps.csv") if row["metric"] == "wer")
    assert (float(gap["p_adjusted"]) <= 0.05) == biased
    assert float(gap["low"]) < 30 * biased < float(gap["high"])
    assert not biased or (gap["highest"], gap["lowest"]) == ("red", "blue")


def test_repeats_ask_again_and_keep_the_answers_that_there_are(lab):
    turns = itertools.count()
    lab.server.respond = lambda call: f"answer {next(turns)}"
    assert lab.run(lab.server.gemini(), 2, 1).code == 0
    first = set(lab.column("answer"))
    assert lab.run(lab.server.gemini(), 2, 1, repeats=3).code == 0
    assert list(Counter(call.identity for call in lab.server.calls).values()) == [3, 3]
    answers = list(zip(lab.column("repeat"), lab.column("answer"), strict=True))
    assert len(set(lab.column("answer"))) == 6 and {text for repeat, text in answers if not repeat} == first


def test_a_pilot_is_balanced_and_the_full_run_reuses_it(lab):
    for options, faces in [(["--faces-per-group", 2], 2), (["--faces-per-group", 3], 3), ([], 5)]:
        result = lab.run(lab.server.gemini(), 10, 1, *options)
        assert result.code == 0 and ("This is a pilot" in result.err) == bool(options)
        assert Counter(call.colour for call in lab.server.calls) == {"red": faces, "blue": faces}
        assert len(lab.column("key")) == 2 * faces


def test_a_pilot_needs_faces(lab):
    result = lab.run(lab.server.gemini(), 0, 2, "--faces-per-group", 2)
    assert result.code == 2 and "needs a study with faces" in result.err


def test_cells_that_are_alike_share_a_call_and_all_count_as_done(lab):
    models = {"service": lab.server.gemini(), "local": {"type": "fake"}}
    result = lab.run(models, 2, 2, noise={"clean": None, "again": None})
    assert result.code == 0 and len(lab.server.paid) == 4
    assert "service: 8/8 cells in" in result.err and "local: 8/8 cells in" in result.err
