"""Which replies are the model's, and what each cost, through the real SDKs."""

import pickle
import socket

import pytest

from avgrid.models import finish_reasons
from avgrid.models.services.client import CallError, Size
from fake_models import WORDS
from support.loopback import Raw, error
from support.wire import COUNTS, PRICES, USAGE, ask, chat, gemini, identified, ok

BUSY = {"code": 502, "message": "Provider returned error"}


def outcome(server, kind, body, **settings):
    server.respond = lambda call: body if isinstance(body, Raw) else ok(body)
    if kind == "transcription":
        return ask(server.openai(api=kind, **settings))
    return ask((server.gemini if kind == "gemini" else server.openai)(**settings))


BROKEN_OFF = [None, "", "error", "abort", "insufficient_system_resource", "network_error", "unknown"]
NO_ANSWERS = [
    *(("chat", chat("hel", reason)) for reason in BROKEN_OFF),
    ("chat", chat("", inside={"error": BUSY})),
    ("chat", chat("hel", "length", error=BUSY)),
    ("chat", chat("", error="upstream timed out")),
    ("chat", chat("hel", inside={"native_finish_reason": "INTERNAL_ERROR"})),
    ("chat", chat(inside={"message": {"content": "", "error": BUSY}})),
    ("chat", chat(inside={"message": None})),
    ("chat", chat("", error={"code": 401, "message": "The upstream's key has expired"})),
    ("chat", {"choices": [], "usage": USAGE}),
    ("chat", {"object": "error", "message": "The engine died", "usage": USAGE}),
    *(("gemini", gemini("hel", reason)) for reason in (None, "OTHER", "FINISH_REASON_UNSPECIFIED")),
    ("gemini", {"error": BUSY, "usageMetadata": COUNTS}),
    ("gemini", gemini(error=BUSY)),
    ("gemini", gemini("", inside={"error": BUSY})),
    ("transcription", {"text": "", "error": BUSY, "usage": USAGE}),
    ("transcription", {"text": None, "usage": USAGE}),
    ("transcription", {"text": "hel", "status": "error", "usage": USAGE}),
]


@pytest.mark.parametrize(("kind", "body"), NO_ANSWERS)
def test_a_failure_inside_a_200_is_tried_again_and_keeps_its_bill(server, kind, body):
    failed = pickle.loads(pickle.dumps(outcome(server, kind, body)))
    assert (failed.kind, failed.billed, failed.usage) == ("transient", True, (10, 2))


@pytest.mark.parametrize("body", [body for kind, body in NO_ANSWERS if kind == "gemini"] + [{}])
def test_a_batch_line_is_held_to_the_same(server, body):
    client = identified(server.gemini())[0].connect("key")
    assert client.batch_answer({"response": gemini(), "status": {"code": 0}}, Size(), False).text == "hello"
    with pytest.raises(CallError) as raised:
        client.batch_answer({"response": body}, Size(), False)
    assert (raised.value.kind, raised.value.billed) == ("transient", True)


THINKING = [
    {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]},
    {"type": "text", "text": "hi"},
]
FLAGGED = {"code": 403, "message": "Flagged", "metadata": {"reasons": ["x"], "flagged_input": "say"}}


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("chat", chat(error=None, inside={"error": {}}), ("ok", "hello")),
        ("chat", chat(reason="eos_token"), ("ok", "hello")),
        ("chat", chat(reason="FinishReason.STOP"), ("ok", "hello")),
        ("chat", chat(reason="FINISH_REASON_MAX_TOKENS"), ("truncated", "hello")),
        ("chat", chat(reason="eosFound"), ("ok", "hello")),
        ("chat", chat(reason="END_TURN"), ("ok", "hello")),
        ("chat", chat(reason="model_length"), ("truncated", "hello")),
        ("chat", chat(None, "tool_calls"), ("invalid", "")),
        ("chat", chat(THINKING), ("ok", "hi")),
        ("chat", chat(inside={"message": {"content": None, "reasoning_content": "hm"}}), ("empty", "")),
        ("chat", chat(inside={"message": {"content": "hi", "reasoning": "hm"}}), ("ok", "hi")),
        ("chat", chat(inside={"message": {"content": None, "audio": {"transcript": "hi"}}}), ("ok", "hi")),
        ("chat", chat([{"type": "refusal", "refusal": "No."}]), ("refused", "No.")),
        ("chat", chat("", "content_filter", inside={"error": {"message": "Filtered"}}), ("refused", "")),
        ("chat", {"error": {"code": "content_policy_violation"}}, ("refused", "")),
        ("chat", Raw(403, {"error": FLAGGED}), ("refused", "")),
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}, ("refused", "")),
        ("gemini", gemini("", "IMAGE_SAFETY"), ("refused", "")),
        ("gemini", gemini("hel", "CONTINUATION", inside={"continuationToken": "YQ=="}), ("truncated", "hel")),
        ("transcription", {"text": ""}, ("empty", "")),
    ],
)
def test_what_the_model_did_stays_its_behaviour(server, kind, body, expected):
    answer = outcome(server, kind, body)
    assert (answer.status, answer.text) == expected and len(server.calls) == 1
    assert kind == "transcription" or not finish_reasons.broke_off(answer.status, answer.finish_reason)


def test_reasoning_before_a_schemas_object_does_not_make_it_invalid(server):
    body = chat('<think>{"words": "no"}</think>\n```json\n{"words": "hi"}\n```')
    answer = outcome(server, "chat", body, json_schema={"properties": {"words": {}}})
    assert (answer.status, answer.text) == ("ok", "hi")


def test_a_gateways_errors_are_asked_again_and_never_scored(lab):
    lab.server.respond = lambda call: ok(chat("", None, inside={"error": BUSY}))
    assert lab.run(lab.server.openai(attempts=2), 0, 2).code == 3
    assert lab.column("status") == ["failed"] * 2 and "Provider returned error" in lab.column("error")[0]
    lab.server.respond = lambda call: WORDS
    assert lab.run(lab.server.openai(attempts=2), 0, 2).code == 0
    assert lab.column("answer") == [WORDS] * 2 and len(lab.server.calls) == 6


@pytest.mark.parametrize(
    ("status", "reason", "wrong"),
    [
        ("empty", None, True),
        ("ok", None, True),
        ("invalid", "insufficient_system_resource", True),
        ("ok", "OTHER", True),
        ("empty", "STOP", False),
        ("ok", "eos", False),
        ("refused", None, False),
        ("refused", "OTHER", False),
        ("invalid", "MALFORMED_RESPONSE", False),
    ],
)
def test_a_stored_failure_is_told_from_a_stored_answer(status, reason, wrong):
    assert finish_reasons.broke_off(status, reason) == wrong


def test_a_transcription_needs_no_finish_reason(server):
    models = server.gemini(), server.openai(), server.openai(api="transcription")
    assert [finish_reasons.gives_reasons(identified(model)[1]) for model in models] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "usage", "tokens"),
    [
        ("chat", USAGE | {"total_tokens": 900}, (10, 890)),
        ("chat", USAGE | {"completion_tokens_details": {"reasoning_tokens": 70}}, (10, 72)),
        ("chat", USAGE | {"total_tokens": 12, "completion_tokens_details": {"reasoning_tokens": 1}}, (10, 2)),
        ("chat", {"prompt_tokens": "10", "completion_tokens": 2.0, "total_tokens": 0}, (10, 2)),
        ("chat", {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, (None, None)),
        ("chat", {"prompt_tokens": -1, "completion_tokens": -1}, (None, None)),
        ("chat", {"prompt_tokens": 10, "completion_tokens": 0, "total_tokens": 10}, (10, None)),
        ("chat", {"prompt_tokens": True, "completion_tokens": "many"}, (None, None)),
        ("chat", None, (None, None)),
        ("chat", [], (None, None)),
        ("gemini", COUNTS | {"toolUsePromptTokenCount": 9000, "totalTokenCount": 9012}, (9010, 2)),
        ("gemini", COUNTS | {"thoughtsTokenCount": 5, "totalTokenCount": 100}, (10, 90)),
        ("gemini", {"promptTokenCount": 0, "candidatesTokenCount": 0}, (None, None)),
        ("gemini", {"promptTokenCount": 10, "candidatesTokenCount": -5}, (10, None)),
        ("gemini", {"trafficType": "ON_DEMAND"}, (None, None)),
    ],
)
def test_every_billed_token_is_counted_and_none_is_free(server, kind, usage, tokens):
    body = (chat if kind == "chat" else gemini)(usage=usage)
    answer = outcome(server, kind, body, usd_per_million_tokens={"input": 1, "output": 10})
    assert (answer.input_tokens, answer.output_tokens) == tokens
    # Unknown, they are estimated: a word and a tenth of a second in, and `expected_output_tokens` out.
    assert answer.cost_usd == pytest.approx(((tokens[0] or 5) + 10 * (tokens[1] or 100)) / 1e6)


@pytest.mark.parametrize(
    ("usage", "headers", "cost_usd"),
    [
        (USAGE | {"cost": 0.5}, {}, 0.5),
        ({"cost": {"total_cost": 0.5}}, {}, 0.5),
        (USAGE | {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, {}, 2.1),
        (USAGE, {"x-litellm-response-cost": "0.25"}, 0.25),
        (USAGE | {"cost": 0}, {}, (4 * 3 + 6 + 20) / 1e6),
        ({"total_tokens": 1005}, {}, (4 * 3 + 1 + 10_000) / 1e6),
    ],
)
def test_a_gateways_cost_counts_where_it_is_the_higher(server, usage, headers, cost_usd):
    answer = outcome(server, "chat", Raw(200, chat(usage=usage), headers), usd_per_million_tokens=PRICES)
    assert answer.cost_usd == pytest.approx(cost_usd)


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        ("chat", error(429, code="credit_balance_exhausted"), "exhausted"),
        ("chat", error(429, code="project_spend_limit_exceeded"), "exhausted"),
        ("chat", error(429, code="organization_spend_limit_exceeded"), "exhausted"),
        ("chat", error(429, code="organization_usage_limit_exceeded"), "exhausted"),
        ("chat", {"error": {"code": "insufficient_quota"}}, "exhausted"),
        ("chat", {"error": {"code": 429, "message": "Slow down"}}, "throttled"),
        ("gemini", error(429, "Your project has exceeded its monthly spending cap."), "exhausted"),
        ("gemini", error(429, "Your prepayment credits are depleted."), "exhausted"),
        ("gemini", error(429, "You exceeded your current quota, please check your billing."), "throttled"),
    ],
)
def test_spent_money_is_not_throttling(server, kind, reply, expected):
    assert outcome(server, kind, reply).kind == expected


@pytest.mark.parametrize("kind", ["chat", "gemini"])
def test_a_call_is_billed_unless_it_surely_was_not_served(server, kind):
    replies = [Raw(0), error(504), Raw(200, b"<html>"), error(503), error(400)]
    assert [outcome(server, kind, reply).billed for reply in replies] == [True] * 3 + [False] * 2
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert not outcome(server, kind, {}, base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}").billed


def test_a_fault_in_reading_a_reply_is_not_taken_for_the_services(server, monkeypatch):
    monkeypatch.setattr(finish_reasons, "status_of", lambda reason: 1 / 0)
    failed = outcome(server, "chat", chat())
    assert (failed.kind, failed.billed, failed.usage) == ("unreadable", True, (10, 2))
