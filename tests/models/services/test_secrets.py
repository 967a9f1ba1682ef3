"""Secrets in a service's settings: sent as written, in no key, and in no file or message."""

import json
import logging
from urllib.parse import quote

import pytest

from avgrid.models import redaction
from support.loopback import KEY, error
from support.wire import ask, chat, identified, key, ok

HOST = "http://127.0.0.1:1"
ONE, TWO = "7f3a9c1e5b2d4e6f8a0b", "Zq8LmXv2Rt9KbN4wYc7H"
PLACES = [
    lambda secret: {"base_url": f"{HOST}/{secret}/v1"},
    lambda secret: {"base_url": f"{HOST}/token/{secret[:7]}/deployments/mine"},
    lambda secret: {"base_url": f"{HOST}/v1/sk-{secret}"},
    lambda secret: {"extra_body": {"api_key": secret[:7], "top_k": 1}},
    lambda secret: {"extra_body": {"gatewayToken": secret[:7]}},
    lambda secret: {"extra_body": {"acme_key": secret}},
    lambda secret: {"extra_body": {"headers": {"Authorization": f"Bearer {secret}"}}},
    lambda secret: {"extra_body": {"extra_headers": {"Ocp-Apim-Subscription-Key": secret[:7]}}},
    lambda secret: {"extra_body": {"fallbacks": [{"credentials": {"id": secret[:7]}}]}},
    lambda secret: {"extra_body": {"generation_config": {"anything": f"sk-{secret}"}}},
    lambda secret: {"extra_body": {"api_base": f"https://me:{secret}@example.org/v1"}},
    lambda secret: {"extra_body": {"reference": f"https://example.org/a.wav?v=1&sig={secret[:7]}"}},
    lambda secret: {"extra_body": {"config": json.dumps({"provider": "a", "api_key": secret[:7]})}},
    lambda secret: {"extra_body": {"store": f"Endpoint=sb://a/;SharedAccessKey={secret}=;Entity=b"}},
    lambda secret: {"extra_body": {"store": f"Server=a; User Id=me; Password={secret[:7]}"}},
    lambda secret: {"extra_body": {"pass_on": [f"x-api-key: {secret[:7]}"]}},
]


def written(settings):
    model, identity = identified({"type": "openai", "model": "m"} | settings)
    safe = redaction.without_secrets(identity)
    assert redaction.without_secrets(safe) == safe
    return str([model.model_dump(mode="json"), model, safe, model.shown_address, model.notes(set(), False)])


@pytest.mark.parametrize("place", PLACES)
def test_a_secret_is_not_written_and_rotating_it_keeps_the_key(place):
    assert key(**place(ONE)) == key(**place(TWO))
    assert ONE[:7] not in written(place(ONE)) and TWO[:7] not in written(place(TWO))


@pytest.mark.parametrize(
    ("place", "one", "two"),
    [
        (lambda it: {"base_url": f"{HOST}/openai/deployments/{it}"}, "gpt-a", "gpt-b"),
        (lambda it: {"base_url": f"{HOST}/key/abc/endpoints/{it}/v1"}, ONE, TWO),
        (lambda it: {"base_url": f"{HOST}/v2/{it}/openai/v1"}, ONE[:14], TWO[:14]),
        (lambda it: {"base_url": f"{HOST}/{it}/v1"}, "Qwen2Audio7BInstruct", "Qwen2Audio3BInstruct"),
        (lambda it: {"base_url": f"{HOST}/{it}/v1"}, "wav2vec2-base-960h", "wav2vec2-base-100h"),
        (lambda it: {"extra_body": {"max_tokens": it, "api_key": "a"}}, 100_000, 200_000),
        (lambda it: {"extra_body": {"eos_token": it}}, "<|end_of_turn|>", "<|end_of_text|>"),
        (lambda it: {"extra_body": {"stop_token_ids": [it], "token_id": it}}, 151_645, 151_643),
        (lambda it: {"extra_body": {"voice_key": it}}, ONE, TWO),
        (lambda it: {"extra_body": {"preset_key": it}}, "careful-listener", "hasty-listener"),
        (lambda it: {"extra_body": {"second_pass": it}}, "on", "off"),
        (lambda it: {"extra_body": {"config": json.dumps({"api_key": "a", "lora": it})}}, ONE, TWO),
        (lambda it: {"extra_body": {"store": f"Password=a;Database={it}"}}, "a", "b"),
        (lambda it: {"extra_body": {"hint": f"Password: {it} is said here."}}, "open", "shut"),
        (lambda it: {"extra_body": {"guided_regex": f"key={it}"}}, "[a-z]+", "[A-Z]+"),
        (lambda it: {"extra_body": {"lora_id": it}}, ONE, TWO),
        (lambda it: {"extra_body": {"headers": {"x-route": it}}}, "a", "b"),
        (
            lambda it: {"extra_body": {"guided_json": {"properties": {"password": {"type": it}}}}},
            "string",
            "null",
        ),
    ],
)
def test_what_can_change_an_answer_stays_in_the_key(place, one, two):
    assert key(**place(one)) != key(**place(two))


def test_what_may_be_a_secret_is_not_written_either_and_plain_settings_are():
    fields = {"tenant": ONE, "who": "hunter22", "max_tokens": 77, "effort": "high"}
    text = written({"base_url": f"{HOST}/swordfish/openai/deployments/gpt-4o-eu", "extra_body": fields})
    assert not any(secret in text for secret in (ONE, "hunter22", "swordfish"))
    assert all(kept in text for kept in ("/openai/deployments/gpt-4o-eu", "'max_tokens': 77", "high"))


@pytest.mark.parametrize("url", ["http://me:hun/ter@127.0.0.1/v1", f"{HOST}/v1?key=hunter"])
def test_an_address_is_refused_without_being_quoted(url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(Exception, match="address") as raised:
        key()
    assert "hun" not in str(raised.value)


def test_a_server_gets_the_secrets_and_what_it_echoes_is_struck_out(server, caplog):
    odd = 'p@ss/"wörd+1'
    settings = server.openai(base_url=f"{server.url}/{ONE}/v1", extra_body={"password": odd, "tenant": TWO})

    def echo(call):
        return f"{call.path} {json.dumps(call.settings)} {call.settings} {quote(odd, safe='')} {KEY}"

    for reply in (lambda call: error(400, echo(call)), lambda call: ok({"error": {"detail": echo(call)}})):
        server.respond = reply
        with caplog.at_level(logging.INFO):
            text = ask(settings).text + caplog.text
        assert "/v1/chat" in caplog.text and not any(part in text for part in (ONE, TWO, KEY, "ss/", "ss%2F"))
    assert ONE in server.calls[0].path and server.calls[0].settings["password"] == odd
    server.respond = lambda call: ok(chat(f"You sent {KEY}", model=f"{ONE}/m"))
    answer = ask(settings)
    assert (answer.text, answer.model_version) == ("You sent [secret]", "[secret]/m")
