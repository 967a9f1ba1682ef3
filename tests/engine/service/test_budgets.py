"""A budget against the bill that the service itself keeps."""

import json
import random
import shutil
from contextlib import nullcontext

import pytest

import avgrid
from avgrid import files, signals
from avgrid.models.services.client import Client
from avgrid.runs.spending.accounts import Accounts, BudgetOwner, model_names
from avgrid.runs.spending.spending_file import SpendingFile
from fake_models import WORDS
from support import s3
from support.billing import FAULTS, PRICES, Biller, killed_at
from support.loopback import KEY, Raw, Reply, error
from support.studies import avgrid_cli, toy_study

A_DOLLAR = {"usd_per_million_tokens": {"input": 0, "output": 10_000}, "max_tokens": 100}


def a_dollar(call):
    return Reply(WORDS, output_tokens=100)


def random_story(lab, monkeypatch, seed, runs):
    rng, server = random.Random(seed), lab.server
    server.respond = biller = Biller(seed, share=rng.choice([0.2, 0.6]))
    kind = ("openai", "gemini")[seed % 2]

    def start_at_once(method, path, serve):
        reply = serve()
        for name in list(server.batches) if ":batchGenerate" in path else ():
            server._batch(name, "SUCCEEDED")  # and so it is billed, whatever the client is told
        return reply

    server.intercept = start_at_once
    settings, name, budget_usd = {"inputs": ["audio"], "timeout_s": 0.5, "attempts": 3}, "m", 0
    for turn in range(runs):
        budget_usd += rng.choice([0, 1, 4]) if turn else 5
        name = f"m{turn}" if rng.random() < 0.5 else name
        settings |= {"prompt": f"Say {turn}."} if rng.random() < 0.7 else {}
        settings |= {"max_tokens": rng.choice([8000, 30_000])} if rng.random() < 0.3 else {}
        settings |= {"batch": rng.random() < 0.5, "poll_s": 0.01, "batch_size": 3} if kind == "gemini" else {}
        model = getattr(server, kind)(budget_usd=budget_usd, usd_per_million_tokens=PRICES, **settings)
        with killed_at(rng.randint(2, 12), server, monkeypatch) if rng.random() < 0.5 else nullcontext():
            lab.run({name: model | {"workers": rng.randint(1, 2)}}, 0, rng.randint(2, 4), repeats=16)
        assert biller.usd <= budget_usd + max(biller.charges, default=0) + 1e-6
    assert biller.usd > 0


@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 30))]
)
def test_the_bill_passes_the_budget_by_one_call_at_most(lab, monkeypatch, seed):
    random_story(lab, monkeypatch, seed, runs=6)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_call_with_an_unknown_or_odd_bill_is_not_free(lab, fault):
    lab.server.respond = biller = Biller(0, [fault], share=1)
    prices = {"input": 0, "output": PRICES["output"]}
    timeout_s = 0.3 if fault == "late" else 60
    result = lab.run(
        lab.server.openai(budget_usd=1.9, usd_per_million_tokens=prices, timeout_s=timeout_s), 0, 4
    )
    known = fault == "hidden thinking"
    assert result.code == 3 and f"${0.983 if known else 1.9661:.4f} of its budget of $1.9 is" in result.err
    assert ("without a known bill" in result.err) != known
    assert len(biller.charges) <= 2


def test_refused_requests_are_free(lab):
    faults = [error(500), error(503), error(429), error(400), error(522), error(529)]
    faults.append(Raw(200, {"error": {"code": 429, "message": "Rate-limited upstream."}}))
    lab.server.respond = lambda call: faults.pop() if faults else a_dollar(call)
    assert lab.run(lab.server.openai(budget_usd=3, **A_DOLLAR), 0, 6).code == 3
    assert len(lab.server.paid) == 3


def test_batch_jobs_finish_a_study_whose_budget_covers_no_reservation(lab):
    lab.server.respond = a_dollar
    model = lab.server.gemini(batch=True, poll_s=0.01, budget_usd=2, **A_DOLLAR | {"max_tokens": 8192})
    result = lab.run(model, 0, 4)
    assert result.code == 0 and "needs about 4 rounds" in result.err and len(lab.server.batches) == 4
    assert lab.run(model, 0, 5).code == 3 and len(lab.server.paid) == 4


def test_a_refresh_that_the_budget_cannot_pay_for_leaves_the_answers_in_place(lab):
    lab.server.respond, model = a_dollar, lab.server.openai(budget_usd=3, **A_DOLLAR)
    assert lab.run(model, 0, 2).code == 0
    result = lab.run(model, 0, 2, "--refresh", "m")
    assert result.code == 2 and "asking again costs about $2.0000, and $2.0000 of its budget" in result.err
    assert lab.column("status") == ["ok"] * 2 and len(lab.server.paid) == 2
    assert lab.run(model | {"budget_usd": 4}, 0, 2, "--refresh", "m").code == 0 and len(lab.server.paid) == 4


def test_a_kill_loses_no_call_from_the_count(lab, monkeypatch):
    lab.server.respond, model = a_dollar, lab.server.openai(budget_usd=15, concurrency=2, **A_DOLLAR)
    with killed_at(4, lab.server, monkeypatch):
        lab.run(model, 0, 2, repeats=10)
    assert "Raise `budget_usd`" in lab.run(model, 0, 2, repeats=10).err
    assert 4 < len(lab.server.paid) <= 15


def test_a_renamed_entry_with_a_new_prompt_keeps_its_count_and_two_entries_keep_two(lab):
    lab.server.respond, model = a_dollar, lab.server.openai(budget_usd=2, **A_DOLLAR)
    assert lab.run({"a": model, "b": model | {"seed": 1}}, 0, 3).code == 3 and len(lab.server.paid) == 4
    result = lab.run({"c": model | {"prompt": "New."}, "b": model | {"seed": 1, "budget_usd": 3}}, 0, 3)
    assert "c: $2.0000 of its budget of $2 is spent (with that of 'a')" in result.err
    assert len(lab.server.paid) == 5


@pytest.mark.parametrize(
    ("studies", "counted"),
    [
        (["a", "b"], "ab"),
        (["a", "b", "c"], "abc"),
        (["a", "b", "a"], "ab"),
        (["ab", "a"], "a"),
        (["ab", "a", "ca"], "bc"),
        (["X", "a"], "a"),  # another model
    ],
)
def test_an_entry_takes_over_from_those_that_it_may_replace(tmp_path, studies, counted):
    for study in studies:
        holders = {name: BudgetOwner(model_names(str(name.isupper())), {name: name}) for name in study}
        (accounts := Accounts(str(tmp_path), holders)).save()
    assert accounts.keys(studies[-1][0]) == set(counted)


@pytest.mark.parametrize(
    ("studies", "counted"),
    [  # an entry is a name, a model and a prompt
        (["aX1 bY2", "aY2 bX1"], ["2", "1"]),
        (["aX1 bX2", "aX2 bX1"], ["2", "1"]),
        (["aX1 bY2", "aY3 bX4"], ["23", "14"]),
        (["aX1 bX2", "cX1 dX2", "cX3 dX4"], ["13", "24"]),
        (["aX1 bX2", "cX2 dX3"], ["2", "13"]),
        (["aX1 bX2", "bX1 cX2"], ["1", "2"]),
        (["aX1 bX2", "cX3 dX4"], ["123", "124"]),  # nothing says which is which
        (["aX1 bY2", "aY2"], ["12"]),
    ],
)
def test_a_count_follows_its_entry_through_new_and_swapped_names(tmp_path, studies, counted):
    for study in studies:
        holders = {name: BudgetOwner(model_names(model), {name: key}) for name, model, key in study.split()}
        (accounts := Accounts(str(tmp_path), holders)).save()
    assert ["".join(sorted(accounts.keys(name))) for name in holders] == counted


def test_no_count_is_lost_however_entries_are_named(tmp_path):
    for seed in range(40):
        rng, spent = random.Random(seed), set()
        for _ in range(5):
            names = rng.sample("abcd", rng.randint(1, 3))
            keys = dict(zip(names, rng.sample(["X1", "X2", "X3", "Y1", "Y2"], 3), strict=False))
            holders = {name: BudgetOwner(model_names(key[0]), {name: key}) for name, key in keys.items()}
            Accounts(str(tmp_path / str(seed)), holders).save()
            spent |= set(keys.values())
        saved = json.loads((tmp_path / str(seed) / "services" / "budgets.json").read_text())
        assert {key for account in saved.values() for key in account["keys"]} == spent


@pytest.mark.parametrize("priced", [True, False])
def test_what_an_older_folder_spent_still_counts(lab, priced):
    lab.server.respond, model = a_dollar, lab.server.openai(**A_DOLLAR)
    assert lab.run(model if priced else model | {"usd_per_million_tokens": None}, 0, 2).code == 0
    (key,) = (path.name for path in (lab.folder / "answers").iterdir())
    shutil.rmtree(lab.folder / "services")
    files.write(str(lab.folder / "services" / "accounts.json"), json.dumps({"m": [key + "0" * 16]}).encode())
    assert lab.run(model | {"budget_usd": 3}, 0, 4).code == 3 and len(lab.server.paid) == 3
    shutil.rmtree(lab.folder / "answers")
    assert lab.run({"n": model | {"budget_usd": 4, "prompt": "New."}}, 0, 4).code == 3
    assert len(lab.server.paid) == 4


def test_calls_made_without_prices_count_at_later_ones(lab):
    lab.server.respond = a_dollar
    assert lab.run(lab.server.openai(max_tokens=100), 0, 2).code == 0
    assert lab.run(lab.server.openai(budget_usd=3, **A_DOLLAR), 0, 5).code == 3 and len(lab.server.paid) == 3


def test_nothing_is_called_while_the_count_cannot_be_written(lab, monkeypatch):
    def refuse(*_):
        raise PermissionError("read-only")

    monkeypatch.setattr(SpendingFile, "write", refuse)
    result = lab.run(lab.server.openai(), 0, 2)
    assert result.code == 3 and "its spending cannot be written" in result.err and not lab.server.calls


@pytest.mark.slow
def test_the_count_is_kept_on_object_storage(lab, monkeypatch):
    lab.server.respond = a_dollar
    with s3.serve(monkeypatch) as bucket:
        for name in "ab":
            model = lab.server.openai(budget_usd=2, prompt=name, **A_DOLLAR)
            outcome = avgrid.run(
                toy_study(lab.home, 0, 3, models={name: model}), bucket.uri("run"), quiet=True
            )
            assert "$2.0000 of its budget" in outcome.stopped[0] and len(lab.server.paid) == 2


def test_checks_and_runs_share_the_budget(lab):
    def check(budget_usd):
        model = lab.server.openai(budget_usd=budget_usd, **A_DOLLAR)
        return avgrid_cli("check", toy_study(lab.home, 0, 2, models={"m": model}))

    lab.server.respond = a_dollar
    check(6)
    assert len(lab.server.paid) == 4
    assert "Raise `budget_usd`" in check(6).out and len(lab.server.paid) == 6
    assert lab.run(lab.server.openai(budget_usd=8, **A_DOLLAR), 0, 5).code == 3 and len(lab.server.paid) == 8
    assert check(9).code == 3 and len(lab.server.paid) == 9


def test_checks_are_counted_in_the_cache_where_their_folder_cannot_be_made(lab, monkeypatch):
    monkeypatch.setattr(files, "cache_folder", lambda: str(lab.home / "cache"))
    (lab.home / ".avgrid-checks").write_text("The user's own.")
    lab.server.respond, model = a_dollar, lab.server.openai(budget_usd=5, **A_DOLLAR)
    avgrid_cli("check", toy_study(lab.home, 0, 2, models={"m": model}))
    assert (
        f"$4.0000 counted in {lab.home / 'cache'}" in lab.run(model, 0, 2).err and len(lab.server.paid) == 5
    )


def test_a_paid_reply_that_we_cannot_read_is_counted_and_not_asked_again(lab, monkeypatch):
    def broken(self, answer):
        raise KeyError("a fault of ours")

    lab.server.respond = a_dollar
    monkeypatch.setattr(Client, "_discreet", broken)
    result = lab.run(lab.server.openai(budget_usd=3, **A_DOLLAR), 0, 5)
    assert result.code == 3 and "$3.0000 of its budget" in result.err
    assert len({call.identity for call in lab.server.calls}) == len(lab.server.calls) == 3


def test_the_timeout_bounds_a_reply_that_drips(lab):
    lab.server.respond = lambda call: Raw(200, {"text": WORDS}, drip_s=20)
    result = lab.run(lab.server.openai(api="transcription", timeout_s=0.3, attempts=1), 0, 1)
    assert (
        result.code == 3 and lab.column("status") == ["failed"] and "time" in lab.column("error")[0].lower()
    )


def open_a_job(lab, **settings):
    """Of three cells that cost a dollar each."""
    lab.server.respond = lambda call: Reply('{"said": "so"}', output_tokens=200)
    model = lab.server.gemini(batch=True, poll_s=0.01, budget_usd=3.2, **A_DOLLAR | {"max_tokens": 200})
    lab.server.batch_state = lambda job: signals.request(KeyboardInterrupt("Ctrl-C")) or "RUNNING"
    assert lab.run(model | settings, 0, 3).code == 3 and len(lab.server.batches) == 1
    lab.server.batch_state = lambda job: "RUNNING"
    return model | settings


def is_closed(lab):
    return not list(lab.folder.glob("services/batches/*/*")) and all(
        n.endswith("out") for n in lab.server.files
    )


@pytest.mark.parametrize("change", ["the prompt", "the model left"])
def test_a_job_that_the_study_no_longer_wants_is_cancelled_and_counted(lab, change):
    model = open_a_job(lab)
    result = lab.run(model | {"prompt": "New."} if change == "the prompt" else {"type": "fake"}, 0, 3)
    (job,) = lab.server.batches.values()
    assert job["cancelled"] and "It is cancelled" in result.err and is_closed(lab)
    assert ("$3.0000 of its budget" in result.err) == (change == "the prompt")


@pytest.mark.parametrize("older", [False, True])
def test_one_that_has_ended_is_collected_for_when_its_settings_return(lab, older):
    model = open_a_job(lab, json_schema={"type": "object", "properties": {"said": {"type": "string"}}})
    for path in lab.folder.glob("services/batches/*/*") if older else ():
        record = json.loads(path.read_text())
        path.write_text(json.dumps({n: v for n, v in record.items() if n not in ("sender", "reserved")}))
    lab.server.batch_state = lambda job: "SUCCEEDED"
    result = lab.run({"n": model | {"json_schema": None}}, 0, 3)
    assert "It is collected" in result.err and "$3.0000 of its budget" in result.err and is_closed(lab)
    assert lab.run(model | {"budget_usd": 10}, 0, 3).code == 0
    assert lab.column("answer") == ["so"] * 3 and len(lab.server.paid) == (6 if older else 3)


def test_a_job_is_collected_although_its_stage_needs_no_more_answers(lab):
    lab.server.respond = a_dollar
    assert lab.run(lab.server.gemini(max_tokens=200), 0, 1).code == 0
    model = open_a_job(lab, budget_usd=10)
    lab.server.batch_state = lambda job: "SUCCEEDED"
    assert lab.run(model, 0, 1).code == 0 and is_closed(lab) and len(lab.server.paid) == 3


def test_a_key_goes_to_no_address_that_only_the_folder_names(lab, monkeypatch):
    open_a_job(lab)
    monkeypatch.setenv("GEMINI_API_KEY", "another-made-up-key")
    requests, result = len(lab.server.requests), lab.run({"type": "fake"}, 0, 3)
    assert "is still open" in result.err and len(lab.server.requests) == requests


def test_no_secret_reaches_the_records(lab):
    secret = "tok-9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    serve = lab.server.serve
    lab.server.serve = lambda method, path, *more: serve(method, path.replace(f"/{secret}", ""), *more)
    model = open_a_job(lab, base_url=f"{lab.server.url}/{secret}")
    written = b"".join(path.read_bytes() for path in lab.folder.glob("services/**/*.json"))
    assert b"batches/" in written and secret.encode() not in written and KEY.encode() not in written
    assert "It is cancelled" in lab.run(model | {"prompt": "New."}, 0, 3).err
