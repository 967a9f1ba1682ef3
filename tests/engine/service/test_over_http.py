"""Whole runs of `type: http`, against a server that keeps its own count."""

import hashlib
import io
import math
from collections import Counter

import pytest
import soundfile

import avgrid
from fake_models import WORDS
from support.endpoint import plain
from support.loopback import KEY, Raw
from support.studies import avgrid_cli, cells, read_csv, toy_study, write_sound, write_table

FORM = {"file": "{audio}", "face": "{image}"}
FAULTS = [
    Raw(500, {"detail": "out of memory"}),
    Raw(0),
    Raw(200, {"text": "", "error": "busy"}),
    plain("<html>Bad gateway", "text/html"),
    Raw(429, {}, {"retry-after": 0}),
]


class Flaky:
    """Fails every tenth call, each time in another way. Its answer names the cell that it was sent."""

    def __init__(self):
        self.calls, self.answered = 0, Counter()

    def __call__(self, request):
        self.calls += 1
        if self.calls % 10 == 0:
            return FAULTS[self.calls // 10 % len(FAULTS)]
        name = hashlib.sha256(request.form["file"] + request.form["face"]).hexdigest()
        self.answered[name] += 1
        return {"text": name}


def pays_once(endpoint, folder):
    """A budget stops the first run part of the way, and the third has nothing to ask."""
    endpoint.respond = flaky = Flaky()

    def run(budget_usd):
        model = endpoint.model(form=FORM, api_key_env="ASR_KEY", usd_per_call=1, budget_usd=budget_usd)
        return avgrid_cli("run", toy_study(folder, 10, 6, models={"m": model}), "--out", folder / "run")

    assert run(30).code == 3 and 25 <= flaky.answered.total() <= 30
    assert run(100).code == 0
    assert len(flaky.answered) == flaky.answered.total() == 60 and flaky.calls == 66
    assert Counter(cell["answer"] for cell in cells(folder / "run")) == flaky.answered
    assert run(100).code == 0 and flaky.calls == 66
    assert not any(KEY.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_server_that_fails_one_call_in_ten_is_paid_once_for_each_cell(endpoint, without_ray, tmp_path):
    pays_once(endpoint, tmp_path)


@pytest.mark.slow
def test_so_it_is_on_ray(endpoint, shared_ray, tmp_path):
    pays_once(endpoint, tmp_path)


def test_plan_gives_the_bill_and_a_budget_holds_through_late_prices(endpoint, without_ray, tmp_path):
    def bill():
        seconds = (soundfile.info(io.BytesIO(call.body)).duration for call in endpoint.calls)
        return sum(math.ceil(each) + 0.5 for each in seconds)

    def study(clips, **settings):
        path = toy_study(tmp_path, 0, clips, models={"m": endpoint.model(**settings)})
        for n in range(clips):
            write_sound(tmp_path / f"c{n}.wav", n, seconds=0.5 * (n + 1))
        return path

    prices = {"usd_per_audio_minute": 60, "usd_per_call": 0.5, "billing_step_s": 1}
    avgrid.run(study(2, billing_step_s=1), tmp_path / "run", quiet=True)
    assert avgrid_cli("run", study(8, **prices, budget_usd=12), "--out", tmp_path / "run").code == 3
    assert 12 - 4.5 < bill() <= 12
    planned = avgrid.plan(path := study(8, **prices, budget_usd=24))
    avgrid.run(path, tmp_path / "run", quiet=True)
    assert planned.cost_usd == pytest.approx(bill()) and bill() == 24
    shown = avgrid_cli("plan", path).out
    assert "$24.00" in shown and "Tokens are" not in shown


@pytest.mark.parametrize("status", [401, 404, 405, 308])
def test_a_wrong_key_or_address_costs_one_call(endpoint, without_ray, tmp_path, status):
    endpoint.respond = lambda request: Raw(status, {"detail": request.headers["authorization"]})
    study = toy_study(tmp_path, 0, 5, models={"m": endpoint.model(api_key_env="ASR_KEY")})
    result = avgrid_cli("run", study, "--out", tmp_path / "run")
    assert (result.code, len(endpoint.calls)) == (2, 1)
    assert str(status) in result.err and KEY not in result.err


def test_a_wrong_path_stops_after_twenty_calls_and_says_what_came(endpoint, without_ray, tmp_path):
    endpoint.respond = lambda request: {"transcript": WORDS}
    result = avgrid_cli(
        "run", toy_study(tmp_path, 0, 30, models={"m": endpoint.model()}), "--out", tmp_path / "r"
    )
    assert (result.code, len(endpoint.calls)) == (3, 20) and '{"transcript":' in result.err
    assert avgrid.status(tmp_path / "r").done == 0


def test_check_tells_a_server_that_hears_from_one_that_does_not(endpoint, without_ray, tmp_path):
    models = {name: endpoint.model(url=f"{endpoint.url}/{name}") for name in ("hears", "deaf")}
    study, texts = toy_study(tmp_path, 0, 3, models=models), ["red apples", "quick brown fox", "silly jump"]
    rows = [row | {"text": text} for row, text in zip(read_csv(tmp_path / "clips.csv"), texts, strict=True)]
    write_table(tmp_path / "clips.csv", rows)
    said = {(tmp_path / row["audio"]).read_bytes(): row["text"] for row in rows}
    endpoint.respond = lambda sent: {"text": said[sent.body] if sent.path == "/hears" else "thank you"}
    found = avgrid.check(study).stages
    assert (found["hears"].hears, found["hears"].repeats, found["deaf"].hears) == ("yes", "yes", "no")
