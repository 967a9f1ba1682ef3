"""Gemini's Batch API."""

import itertools
import random
from collections import Counter

import pytest

import avgrid
from avgrid import signals
from avgrid.engine.service.batch import jobs
from avgrid.runs.store import Store
from fake_models import WORDS
from support.loopback import Raw, Reply, error, throttle

CREATE = ":batchGenerateContent"
A_DOLLAR = {"usd_per_million_tokens": {"input": 2000, "output": 0}}  # for 1,000 tokens, at half price


class Killed(BaseException):
    """Passes every handler by, as the end of the process would."""


def batched(lab, **settings):
    return lab.server.gemini(**{"batch": True, "poll_s": 0.01, "batch_size": 4, "timeout_s": 3} | settings)


def submitted(lab):
    return Counter(line["key"] for job in lab.server.batches.values() for line in job["lines"])


def receipts(lab):
    return [
        answer
        for key in (lab.folder / "answers").iterdir()
        for answer in Store(str(lab.folder)).history(key.name)
    ]


def test_a_batch_asks_what_single_calls_ask_at_half_the_price(lab):
    lab.server.respond = lambda call: Reply(f"{call.colour} {len(call.audio)}", input_tokens=1000)
    settings = {"system": "Be exact.", "fps": 5, "thinking_level": "low", "seed": 3, **A_DOLLAR}
    assert lab.run(batched(lab, **settings), 6, 2).code == 0
    assert len(lab.server.batches) == 3 and {call.api for call in lab.server.calls} == {"batch"}
    assert [text.split()[0] for text in lab.column("answer")] == lab.column("colour")
    assert [answer.cost_usd for answer in receipts(lab)] == [1] * 12
    assert all(name.endswith("out") for name in lab.server.files)  # the faces are gone from the service

    assert lab.run(lab.server.gemini(**settings), 7, 2).code == 0  # the mode is not in the key
    assert len(lab.server.calls) == 14
    lab.folder.rename(lab.home / "first")
    assert lab.run(lab.server.gemini(**settings), 6, 2).code == 0
    asked = [
        {(call.identity, str(sorted(call.settings.items()))) for call in part}
        for part in (lab.server.calls[:12], lab.server.calls[14:])
    ]
    assert asked[0] == asked[1]


@pytest.mark.parametrize(
    ("owner", "step", "before"),
    [
        ("client", "create_batch", True),
        ("client", "create_batch", False),
        ("client", "batch_state", True),
        ("store", "commit", False),
    ],
)
def test_a_driver_killed_at_any_step_submits_no_cell_twice(lab, monkeypatch, owner, step, before):
    from avgrid.models.services.gemini_client import GeminiClient

    owner, turns = GeminiClient if owner == "client" else Store, itertools.count()
    real = getattr(owner, step)

    def dying(*args):
        if next(turns) != 1:
            return real(*args)
        if not before:
            real(*args)
        raise Killed

    monkeypatch.setattr(owner, step, dying)
    with pytest.raises(Killed):
        lab.run(batched(lab), 0, 12)
    assert lab.run(batched(lab), 0, 12).code == 0
    assert list(submitted(lab).values()) == [1] * 12
    assert sum(answer.settled for answer in receipts(lab)) == 12
    assert not list(lab.folder.glob("services/batches/*/*"))


def test_a_job_whose_reply_is_lost_is_found_by_its_label(lab):
    lab.server.intercept = lambda method, path, serve: (serve() and Raw(0)) if CREATE in path else serve()
    assert lab.run(batched(lab), 0, 8).code == 0
    assert list(submitted(lab).values()) == [1] * 8


def test_with_a_fifth_of_requests_and_lines_failing_every_cell_is_answered_once(lab):
    rng = random.Random(2)
    lab.server.respond = lambda call: error(500) if rng.random() < 0.2 else WORDS
    lab.server.intercept = lambda method, path, serve: (
        rng.choice([error(503), throttle(0.01)]) if "session" not in path and rng.random() < 0.2 else serve()
    )
    assert lab.run(batched(lab, batch_size=10), 0, 40).code == 0
    assert (
        len(lab.server.calls) > 40
        and len({call.identity for call in lab.server.paid}) == len(lab.server.paid) == 40
    )


@pytest.mark.parametrize("resumed_as_batch", [True, False])
def test_jobs_outlive_an_interruption_and_are_collected_in_either_mode(lab, resumed_as_batch):
    lab.server.batch_state = lambda job: signals.request(KeyboardInterrupt("Ctrl-C")) or "RUNNING"
    assert lab.run(batched(lab, batch_jobs=2), 0, 12).code == 3
    assert len(lab.server.batches) == 2 and avgrid.status(lab.folder).remaining == 12
    lab.server.batch_state = lambda job: "SUCCEEDED"
    assert lab.run(batched(lab, batch=resumed_as_batch), 0, 12).code == 0
    assert Counter(call.api for call in lab.server.calls) == (
        {"batch": 12} if resumed_as_batch else {"batch": 8, "gemini": 4}
    )


def test_an_expired_job_fails_its_cells_and_the_next_run_submits_them(lab):
    lab.server.batch_state = lambda job: "EXPIRED"
    result = lab.run(batched(lab), 0, 4)
    assert result.code == 3 and "4 failed in m: the batch job ended as 'expired'" in result.err
    lab.server.batch_state = lambda job: "SUCCEEDED"
    assert lab.run(batched(lab), 0, 4).code == 0 and len(lab.server.batches) == 2


def test_a_level_that_cannot_be_made_takes_no_other_with_it(lab):
    (lab.home / "fx.py").write_text("def mute(sound):\n    return 0 * sound\n")
    mute = [{"type": "python", "function": "fx.py:mute"}, {"colour": "pink", "snr_db": 0}]
    assert lab.run(batched(lab), 0, 1, noise={"clean": None, "mute": mute, "gsm": "gsm"}).code == 3
    assert lab.column("status") == ["ok", "failed", "ok"]


def test_refusals_are_kept_and_a_rejected_line_is_not_sent_again(lab):
    lab.server.respond = lambda call: error(400) if call.colour == "red" else Reply("", "SAFETY")
    assert lab.run(batched(lab), 4, 1).code == 3
    assert sorted(lab.column("status")) == ["failed"] * 2 + ["refused"] * 2 and len(lab.server.batches) == 1


def test_jobs_stay_within_the_budget(lab):
    lab.server.respond = lambda call: Reply(WORDS, input_tokens=10, output_tokens=990)
    model = batched(
        lab, max_tokens=2000, usd_per_million_tokens={"input": 2000, "output": 2000}, budget_usd=9.5
    )
    for _ in range(2):
        result = lab.run(model, 0, 20)
        assert result.code == 3 and "Raise `budget_usd`" in result.err
        assert 8 <= len(lab.server.paid) <= 9


@pytest.mark.parametrize("wrong", ["key", "model"])
def test_a_bad_key_or_an_unknown_model_is_bad_input(lab, wrong):
    setattr(lab.server, *(("key", "another") if wrong == "key" else ("models", ())))
    result = lab.run(batched(lab), 0, 8)
    assert result.code == 2 and "Check the key" in result.err
    assert sum(CREATE in path for _, path in lab.server.requests) == (wrong == "model")


def test_an_outage_stops_the_run_and_keeps_the_jobs(lab):
    lab.server.intercept = lambda method, path, serve: error(503) if "/batches/" in path else serve()
    result = lab.run(batched(lab, outage_s=0.1), 0, 4)
    assert result.code == 3 and "The next run finds its jobs again" in result.err
    lab.server.intercept = lambda method, path, serve: serve()
    assert lab.run(batched(lab), 0, 4).code == 0 and len(lab.server.batches) == 1


def test_a_large_job_is_split_and_large_media_are_uploaded_apart(lab, monkeypatch):
    monkeypatch.setattr(jobs, "_FILE_BYTES", 1)
    assert lab.run(batched(lab, max_inline_mb=0), 2, 1).code == 0
    assert len(lab.server.batches) == 2 and [call.uploaded for call in lab.server.calls] == [True] * 2


@pytest.mark.parametrize("limit", ["tokens", "bytes"])
def test_the_jobs_of_all_stages_keep_to_the_services_limits(lab, monkeypatch, limit):
    server, loads = lab.server, []

    def watch(method, path, serve):
        reply = serve()
        waiting = [job for name, job in server.batches.items() if f"files/{name[8:]}out" not in server.files]
        calls = [
            server._gemini_call("batch", "", line["request"]) for job in waiting for line in job["lines"]
        ]
        kept = sum(len(data) for name, data in list(server.files.items()) if not name.endswith("out"))
        loads.append(kept if limit == "bytes" else sum(call.input_tokens() for call in calls))
        return reply

    def after_four_looks(job):
        job["looks"] = job.get("looks", 0) + 1
        return "SUCCEEDED" if job["looks"] > 3 else "RUNNING"

    server.batch_state = after_four_looks
    server.intercept, most = watch, {"tokens": 200, "bytes": 80_000}[limit]
    if limit == "bytes":  # a line has 13 kB
        monkeypatch.setattr(jobs, "_FILE_BYTES", 25_000)
        monkeypatch.setattr(jobs, "_PROJECT_BYTES", most - 10_000)
    model = batched(lab, batch_size=None, **{"batch_tokens": most} if limit == "tokens" else {})
    assert lab.run({"a": model, "b": model | {"seed": 1}}, 0, 8).code == 0
    assert most / 2 < max(loads) <= most and list(submitted(lab).values()) == [1] * 16


@pytest.mark.parametrize("ending", ["rejected", "killed"])
def test_files_that_were_never_submitted_are_deleted(lab, monkeypatch, ending):
    def die(*_):
        raise Killed

    with monkeypatch.context() as patch:
        if ending == "killed":
            patch.setattr(jobs.Batches, "_create", die)
            with pytest.raises(Killed):
                lab.run(batched(lab), 0, 8)
            assert len(lab.server.files) == 2
            lab.run({"type": "fake"}, 0, 8)
        else:
            lab.server.intercept = lambda method, path, serve: error(400) if CREATE in path else serve()
            assert "rejected a batch job" in lab.run(batched(lab), 0, 8).err
    assert not lab.server.files and not list(lab.folder.glob("services/batches/*/*"))
