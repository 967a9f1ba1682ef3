"""Run folders whose keys were made with a secret in them, or whose store holds a service's failures."""

import json

import pytest

import avgrid
from avgrid.models import finish_reasons, redaction
from avgrid.models.services.openai import OpenAI
from fake_models import WORDS
from support.loopback import Reply, error
from support.studies import toy_study

ONE, TWO = "7f3a9c1e5b2d4e6f8a0b", "Zq8LmXv2Rt9KbN4wYc7H"


def with_secret(server, secret, **settings):
    fields = {"api_key": secret[::-1], "tenant": "t-4f9a7c21"}
    return server.openai(base_url=f"{server.url}/{secret}/v1", extra_body=fields, **settings)


def holders(folder):
    secrets = [text.encode() for text in (ONE, ONE[::-1], TWO, TWO[::-1], "t-4f9a7c21")]
    found = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in found if any(secret in path.read_bytes() for secret in secrets)]


def test_no_file_of_a_run_holds_a_secret_and_rotating_it_asks_only_what_failed(
    server_without_ray, tmp_path, capfd
):
    server, out = server_without_ray, tmp_path / "run"

    def run(secret):
        model = with_secret(server, secret, usd_per_million_tokens={"input": 1, "output": 1}, budget_usd=9)
        return avgrid.run(toy_study(tmp_path, 4, 1, models={"m": model}), out)

    server.respond = lambda call: (
        error(400, f"{call.path} {call.settings}") if call.colour == "red" else WORDS
    )
    assert not run(ONE).status.complete and holders(out) == []
    server.respond = lambda call: WORDS
    assert run(TWO).status.complete and len(server.calls) == 4 + 2
    assert (out / "report/report.html").exists() and holders(out) == []
    assert ONE not in "".join(capfd.readouterr())


def test_answers_under_a_key_that_held_the_secret_are_kept_through_its_rotation(lab, monkeypatch):
    def models(secret):
        cascade = {"type": "cascade", "first": "m", "second": "m"}
        return {"m": with_secret(lab.server, secret), "c": cascade}

    with monkeypatch.context() as older:
        older.setattr(redaction, "_in_settings", lambda value, swap: value)
        assert lab.run(models(ONE), 2, 1).code == 0
    paid = len(lab.server.calls)
    assert holders(lab.folder) == ["run.json"]
    for secret in (ONE, TWO):
        assert lab.run(models(secret), 2, 1).code == 0
        assert len(lab.server.calls) == paid and holders(lab.folder) == []


def test_answers_of_a_model_that_was_thought_to_see_are_kept(lab, monkeypatch):
    lab.server.models, model = ["gpt-audio-1.5"], lab.server.openai(model="gpt-audio-1.5")
    with monkeypatch.context() as older:
        older.setattr(OpenAI, "_lacks", lambda self: frozenset())
        assert lab.run(model, 0, 2).code == 0
    assert "image" in json.loads((lab.folder / "run.json").read_text())["stages"][0]["inputs"]
    assert lab.run(model, 0, 2).code == lab.run(model, 0, 2).code == 0 and len(lab.server.calls) == 2


@pytest.mark.parametrize("reason", ["", "insufficient_system_resource"])
def test_a_stored_failure_is_asked_again_and_a_stored_answer_is_not(lab, monkeypatch, reason):
    model = lab.server.openai()
    lab.server.respond = lambda call: Reply("cut", reason) if call.colour == "red" else WORDS
    with monkeypatch.context() as older:
        older.setattr(finish_reasons, "status_of", lambda reason: "ok")
        assert lab.run(model, 2, 1).code == 0
    assert sorted(lab.column("status")) == ["failed", "ok"]
    lab.server.respond = lambda call: WORDS
    assert lab.run(model, 2, 1).code == lab.run(model, 2, 1).code == 0
    assert lab.column("answer") == [WORDS] * 2 and len(lab.server.calls) == 3


def test_entries_that_differ_only_in_a_secret_must_say_whether_they_are_one_model(server, tmp_path):
    models = {"a": with_secret(server, ONE), "b": with_secret(server, TWO)}
    with pytest.raises(avgrid.InputError, match="'a' and 'b' differ only in what looks like a secret"):
        avgrid.plan(toy_study(tmp_path, models=models))
    named = {name: model | {"identity": name} for name, model in models.items()}
    assert len(avgrid.plan(toy_study(tmp_path, models=named)).stages) == 2
