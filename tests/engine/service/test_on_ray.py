"""Services on real Ray, with real deaths."""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import avgrid
from fake_models import WORDS
from support.clusters import Cluster, Driver, until
from support.loopback import KEY, Raw, Reply, error
from support.studies import COMMAND, avgrid_cli, cells, read_csv, toy_study, write_sound, write_table

CONCURRENCY, A_SECOND = 4, 10


def actors_of(nodes, name):
    """The ids of processes with this in their title, in these nodes' own sessions and no others."""
    found = []
    for title in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            pid = int(title.parent.name)
            found += (
                [pid]
                if os.getsid(pid) in nodes and name.encode() in title.read_bytes().split(b"\0")[0]
                else []
            )
    return found


@pytest.mark.slow
def test_a_budget_stops_one_service_while_another_finishes(server, tmp_path):
    server.respond = lambda call: WORDS
    priced = {"usd_per_audio_minute": 200, "budget_usd": 3.5, "api": "transcription"}  # a dollar a clip
    study = toy_study(tmp_path, 2, 6, models={"g": server.gemini(), "o": server.openai(**priced)})
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert result.code == 3 and "Stopped early: o: $3.0000 of its budget" in result.err
    assert Counter(call.api for call in server.calls) == {"gemini": 12, "transcription": 3}
    assert avgrid.status(tmp_path / "run").done == 15


@pytest.fixture(scope="module")
def nodes():
    with Cluster() as cluster:
        cluster.add(num_cpus=2, num_gpus=0)
        yield cluster


@pytest.fixture
def start(nodes, tmp_path):
    """Starts `avgrid run` on the cluster. Only the driver has the key."""
    with ExitStack() as stack:

        def start(study):
            output = tmp_path / f"driver{time.time_ns()}.txt"
            with open(output, "w") as file:
                command = [*COMMAND, "run", study, "--out", study.parent / "run"]
                process = subprocess.Popen(
                    command, env=nodes.client | {"GEMINI_API_KEY": KEY}, stdout=file, stderr=file
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            return Driver(process, output)

        yield start


@pytest.mark.cluster
def test_deaths_cost_only_the_calls_in_flight_and_the_key_is_written_nowhere(nodes, server, start, tmp_path):
    rng, faults = random.Random(0), [error(503, f"No luck for {KEY}."), Raw(0)]
    server.respond = lambda call: time.sleep(0.1) or (rng.choice(faults) if rng.random() < 0.2 else WORDS)
    pace = {"workers": 2, "concurrency": CONCURRENCY, "requests_per_minute": 60 * A_SECOND, "attempts": 20}
    study = toy_study(tmp_path, 0, 20, models={"m": server.gemini(seed=0, **pace)}, repeats=16)
    pids, kills = [node.process.pid for node in nodes.nodes], []

    def after(driver, calls):
        wanted = len(server.paid) + calls
        driver.until(lambda: len(server.paid) >= wanted, "calls")

    driver = start(study)
    after(driver, 50)
    os.kill(actors_of(pids, "Caller")[0], signal.SIGKILL)
    kills.append((time.monotonic(), CONCURRENCY))
    after(driver, 30)
    os.kill(actors_of(pids, "Limiter")[0], signal.SIGKILL)
    after(driver, 50)
    driver.process.kill()
    until(lambda: not actors_of(pids, "Caller"), "the workers to die with their driver")
    kills.append((time.monotonic(), 2 * CONCURRENCY))

    after(driver := start(study), 20)
    driver.process.send_signal(signal.SIGINT)
    driver.ends_with(3)
    assert avgrid.status(tmp_path / "run").remaining > 0
    start(study).ends_with(0)

    assert [cell["status"] for cell in cells(tmp_path / "run")] == ["ok"] * 320
    latest = {(call.identity, call.settings["seed"]): call for call in server.paid}
    lost = [call for call in server.paid if latest[call.identity, call.settings["seed"]] is not call]
    assert len(latest) == 320 and len(lost) <= sum(in_flight + 2 * A_SECOND for _, in_flight in kills)
    assert all(call.at < kills[-1][0] for call in lost)  # the interruption lost none

    written = [path for root in (tmp_path, nodes.folder) for path in root.rglob("*") if path.is_file()]
    assert any(path.suffix == ".log" for path in written)
    assert [path for path in written if KEY.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_a_cell_that_kills_its_caller_each_time_stops_the_stage(nodes, server, start, tmp_path):
    def kill(call):
        for pid in actors_of([node.process.pid for node in nodes.nodes], "Caller"):
            os.kill(pid, signal.SIGKILL)
        return Raw(0)

    server.respond = kill
    driver = start(toy_study(tmp_path, 0, 1, models={"m": server.gemini()}))
    assert "its workers keep dying" in driver.ends_with(3) and len(server.calls) == 4


@pytest.mark.slow
def test_a_driver_killed_while_a_job_is_created_finds_it_again(server, start, tmp_path):
    def intercept(method, path, serve):
        reply = serve()
        if ":batchGenerateContent" in path and len(server.batches) == 2:
            driver.process.kill()
            return Raw(0)
        return reply

    server.intercept = intercept
    driver = start(
        study := toy_study(tmp_path, 0, 12, models={"m": server.gemini(batch=True, batch_size=4, poll_s=0.1)})
    )
    assert driver.process.wait(600) == -signal.SIGKILL
    start(study).ends_with(0)
    assert len(server.batches) == 3 and len({call.identity for call in server.paid}) == len(server.paid) == 12


@pytest.mark.slow
def test_two_jobs_share_one_limiter_and_the_second_outlives_the_first(server, start, tmp_path):
    def begin(name):
        model = server.gemini(prompt=name, requests_per_minute=240)
        driver = start(toy_study(tmp_path / name, 0, 10, models={"m": model}, repeats=200))
        driver.until(lambda: any(call.text == name for call in server.calls), "a call")
        return driver

    def forty_more(driver):
        count, began = len(server.calls), time.monotonic()
        driver.until(lambda: len(server.calls) >= count + 40, "calls")
        assert time.monotonic() - began > 7  # ten seconds at the limit, and five at twice that
        return {call.text for call in server.calls[count:]}

    first, second = begin("first"), begin("second")
    assert forty_more(second) == {"first", "second"}
    first.process.send_signal(signal.SIGINT)
    first.ends_with(3)
    assert forty_more(second) == {"second"}


@pytest.mark.slow
def test_the_lip_sync_pool_is_gone_while_the_service_is_awaited(nodes, server, start, tmp_path):
    import torch

    from support import weights

    torch.save({"state_dict": weights.state("keys_wav2lip")}, tmp_path / "wav2lip.pth")
    lipsync = {"lipsync": {"type": "wav2lip", "checkpoint": "wav2lip.pth"}}
    study = toy_study(tmp_path, 2, 1, video=lipsync, models={"m": server.gemini()})
    write_table(
        tmp_path / "faces.csv", [row | {"box": "16 16 48 48"} for row in read_csv(tmp_path / "faces.csv")]
    )
    write_sound(tmp_path / "c0.wav", 0, seconds=0.25)
    released, pids = threading.Event(), [node.process.pid for node in nodes.nodes]
    server.respond = lambda call: released.wait(600) and f"{call.colour} {len(call.frames) > 1}"

    driver = start(study)
    driver.until(lambda: actors_of(pids, "(Actor)"), "the lip-sync pool")
    driver.until(lambda: server.calls and not actors_of(pids, "(Actor)"), "a call, and the pool's end")
    released.set()
    driver.ends_with(0)
    assert [cell["answer"] for cell in cells(tmp_path / "run")] == [
        f"{c['face.colour']} True" for c in cells(tmp_path / "run")
    ]


@pytest.mark.slow
def test_a_budget_holds_through_kills_of_a_worker_and_of_the_driver(nodes, server, start, tmp_path):
    server.respond = lambda call: time.sleep(0.5) or Reply(WORDS, output_tokens=100)
    a_dollar = {"usd_per_million_tokens": {"input": 0, "output": 10_000}, "max_tokens": 100}
    model = server.gemini(budget_usd=150, workers=2, concurrency=CONCURRENCY, **a_dollar)
    pids = [node.process.pid for node in nodes.nodes]

    driver = start(toy_study(tmp_path, 0, 20, models={"m": model}, repeats=16))
    driver.until(lambda: len(server.calls) >= 10, "calls")
    os.kill(actors_of(pids, "Caller")[0], signal.SIGKILL)
    driver.until(lambda: len(server.calls) >= 30, "calls")
    driver.process.kill()
    until(lambda: not actors_of(pids, "Caller"), "the workers to die with their driver")
    before = len(server.calls)

    start(toy_study(tmp_path, 0, 20, models={"n": model | {"prompt": "New."}}, repeats=16)).ends_with(3)
    assert before < len(server.calls) <= 150
