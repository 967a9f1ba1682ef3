"""`type: http`: what goes out, what is made of each reply, and what is refused or kept secret."""

import base64
import io
import json
import logging

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import avgrid
from avgrid import files
from avgrid.models import secrets
from avgrid.models.base import Request
from avgrid.models.services.http import blanks
from support.endpoint import Endpoint, plain
from support.loopback import KEY, Raw
from support.studies import toy_study, write_study, write_table
from support.wire import ask, identified

PCM = np.random.default_rng(0).integers(-32768, 32768, 1600).astype(np.int16)
PICTURE = np.random.default_rng(0).integers(0, 256, (8, 8, 3), dtype=np.uint8)
PROMPT = 'Say "x", \\ {key} & {audio}=é\n'
CELL = Request(text=PROMPT, audio=PCM / np.float32(32768), image=PICTURE)
NOWHERE = {"type": "http", "url": "http://127.0.0.1:1/asr", "version": "1"}


def is_the_sound(data):
    samples, rate = soundfile.read(io.BytesIO(data), dtype="int16")
    return rate == 16_000 and np.array_equal(samples, PCM)


def is_the_picture(data):
    return np.array_equal(np.asarray(Image.open(io.BytesIO(data))), PICTURE)


def test_by_default_the_sound_is_the_body_and_the_answer_is_text(endpoint):
    assert ask(endpoint.model(url=f"{endpoint.url}/asr/"), CELL).text == "hello"
    (sent,) = endpoint.calls
    assert (sent.method, sent.target, sent.headers["content-type"]) == ("POST", "/asr/", "audio/wav")
    assert is_the_sound(sent.body) and "authorization" not in sent.headers


def test_a_form_has_files_fields_and_json(endpoint):
    form = {"file": "{audio}", "face": "{image}", "hint": "{prompt}", "n": [1, 2], "c": {"p": "{prompt}"}}
    ask(endpoint.model(form=form | {"fast": True}, api_key_env="ASR_KEY", method="put"), CELL)
    (sent,) = endpoint.calls
    assert sent.method == "PUT" and sent.headers["authorization"] == f"Bearer {KEY}"
    assert [part[1:3] for part in sent.parts[:2]] == [("audio.wav", "audio/wav"), ("image.png", "image/png")]
    assert is_the_sound(sent.form["file"]) and is_the_picture(sent.form["face"])
    assert sent.form["hint"].decode() == json.loads(sent.form["c"])["p"] == PROMPT
    assert [data for name, *_, data in sent.parts if name in ("n", "fast")] == [b"1", b"2", b"true"]


def test_json_has_media_in_base64_and_the_query_is_quoted(endpoint):
    body = {"a": {"data": "{audio}", "rate": 16000}, "i": "data:image/png;base64,{image}", "p": "> {prompt}"}
    settings = {"query": {"q": "{prompt}", "on": True}, "headers": {"X-Key": "Token {key}", "X-N": 2}}
    url = f"{endpoint.url}/asr?lang=en us&also={{prompt}}"
    ask(endpoint.model(url=url, body=body | {"n": None}, api_key_env="ASR_KEY", **settings), CELL)
    (sent,) = endpoint.calls
    assert is_the_sound(base64.b64decode(sent.json["a"]["data"], validate=True))
    assert is_the_picture(base64.b64decode(sent.json["i"].removeprefix("data:image/png;base64,")))
    assert (sent.json["p"], sent.json["a"]["rate"], sent.json["n"]) == (f"> {PROMPT}", 16000, None)
    assert sent.query == [("also", PROMPT), ("lang", "en us"), ("on", "true"), ("q", PROMPT)]
    assert (sent.headers["x-key"], sent.headers["x-n"]) == (f"Token {KEY}", "2")
    assert sent.headers["content-type"] == "application/json" and "authorization" not in sent.headers


@given(
    st.lists(st.sampled_from(["{key}", "{prompt}", "\\1", '"']) | st.text("a{}\\é\n", max_size=3)).map(
        "".join
    )
)
def test_a_value_is_never_read_as_a_template(prompt):
    found = blanks.filled({"a": ["{prompt}", "<{prompt}|{key}>"]}, {"prompt": prompt, "key": "k"})
    assert found == {"a": [prompt, f"<{prompt}|k>"]}


def test_a_cell_without_a_face_leaves_out_the_picture_and_nothing_else():
    parts = [{"type": "image", "url": {"data": "{image}"}}, {"audio": "{audio}", "image": "{image}"}, "hi"]
    template = {"parts": parts, "face": {"data": "{image}"}, "c": {"lang": "en", "i": "{image}"}, "none": {}}
    assert blanks.filled(template, {"audio": "A"}) == {
        "parts": [{"audio": "A"}, "hi"],
        "c": {"lang": "en"},
        "none": {},
    }


SEGMENTS = {"r": [{"alt": [{"t": " one "}, {"t": "won"}]}, {"alt": [{"t": ""}]}, {"alt": [{"t": "two"}]}]}
JOINED, WHOLE = {"text": "r[*].alt[0].t"}, {"text": "."}
NO_MATCH = {"empty_when": {"Status": ["NoMatch", "Silence"], "why.code": "NoSpeech", "r": []}}
ANSWERS = [
    (JOINED, SEGMENTS, "one two"),
    ({"text": "$.r[].alt.0.t", "join": "|"}, SEGMENTS, " one ||two"),
    ({"text": "r[-1].alt[0].t"}, SEGMENTS, "two"),
    ({"text": "[0]['a.b']"}, [{"a.b": "one"}], "one"),
    (JOINED, {"r": []}, ""),
    ({"text": "message.content"}, {"message": {"content": ""}}, ""),
    ({}, {"text": " ", "code": 0, "message": "OK"}, ""),
    ({}, {"text": "error", "error": None, "errors": [], "code": 200, "err_msg": "success."}, "error"),
    ({}, Raw(200, '\ufeff{"text": "é"}'.encode()), "é"),
    (WHOLE, plain("[BLANK] <unk> é\n", "text/html"), "[BLANK] <unk> é"),
    (WHOLE, plain("é".encode("latin-1"), "text/plain; charset=iso-8859-1"), "é"),
    (WHOLE, plain('"Go," he said'), '"Go," he said'),
    (WHOLE, plain("42", "application/json"), "42"),
    (WHOLE, 'in "JSON"', 'in "JSON"'),
    (WHOLE, plain(""), ""),
    (NO_MATCH, {"Status": "Silence"}, ""),
    (NO_MATCH, {"r": []}, ""),
    (NO_MATCH, Raw(422, {"why": {"code": "NoSpeech"}}), ""),
    (NO_MATCH, {"Status": "Success", "text": "one"}, "one"),
    ({"ok_when": {"code": 1000}}, {"code": 1000, "error": "none at all", "text": "one"}, "one"),
]
TROUBLES = [
    ({}, {"transcript": "one"}, "unreadable", "there is no 'text'"),
    ({}, {"text": None}, "unreadable", "null"),
    ({}, {"text": 7}, "unreadable", "a number"),
    ({}, {"text": ["one", "won"]}, "unreadable", "add [0]"),
    (JOINED, {"r": [{"alt": [{"t": "one"}]}, {"alt": [{}]}]}, "unreadable", "there is no 't'"),
    ({"text": "r[0].t"}, {"r": []}, "unreadable", "no item 0"),
    ({}, plain("one two"), "unreadable", "text: ."),
    ({}, Raw(202, {"text": ""}), "unreadable", "202"),
    (WHOLE, {"text": "one"}, "unreadable", "an object"),
    (WHOLE, plain(b"caf\xe9"), "unreadable", "UTF-8"),
    (WHOLE, plain("null", "application/json"), "transient", "null"),
    (WHOLE, plain("<!DOCTYPE html><p>Sign in", "text/html"), "transient", "Sign in"),
    (WHOLE, plain('{"error": "busy"}'), "transient", "busy"),
    ({}, Raw(200, b'{"text": "on'), "transient", '"on'),
    ({}, Raw(200, b""), "transient", "(nothing)"),
    *(
        ({}, {"text": ""} | sign, "transient", "held an error")
        for sign in (
            {"error": {"message": "busy"}},
            {"errors": ["busy"]},
            {"success": False},
            {"status": "FAILED"},
            {"status": "processing"},
            {"RecognitionStatus": "Error"},
            {"code": 503},
            {"err_no": 3301},
        )
    ),
    ({}, {"text": "", "code": 1001, "message": "busy"}, "unreadable", "`empty_when`"),
    ({}, {"text": "", "detail": "CUDA out of memory"}, "unreadable", "CUDA"),
    ({"text": "r[*].t"}, {"r": [{"t": "one"}, {"t": "", "error": "lost"}]}, "transient", "lost"),
    (WHOLE, plain("data: one\n\n", "text/event-stream"), "unreadable", "stream"),
    ({"ok_when": {"ret": 0}}, {"ret": 7, "text": ""}, "transient", '"ret": 7'),
    (NO_MATCH, Raw(500, {"r": []}), "transient", "500"),
    ({}, {"text": "", "code": 401}, "denied", "401"),
    ({}, {"error": "Invalid API key"}, "denied", "Invalid"),
    ({}, Raw(405, {}), "denied", "405"),
    ({}, Raw(422, {"detail": "no file"}), "rejected", "no file"),
    ({}, Raw(429, {}, {"retry-after": 3}), "throttled", "429"),
]


@pytest.fixture(scope="module")
def shared():
    with Endpoint() as found:
        yield found


@pytest.mark.parametrize(("settings", "reply", "text"), ANSWERS)
def test_answers(shared, settings, reply, text):
    shared.respond = lambda request: reply
    answer = ask(shared.model(**settings))
    assert (answer.text, answer.status) == (text, "ok" if text else "empty")


@pytest.mark.parametrize(("settings", "reply", "kind", "said"), TROUBLES)
def test_troubles_are_never_empty_answers(shared, settings, reply, kind, said):
    shared.respond = lambda request: reply
    error = ask(shared.model(**settings))
    assert error.kind == kind and said in error.text


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"version": None}, "add `version`"),
        ({"version": 1.1}, "quotes"),
        ({"url": "localhost:9000/asr"}, "whole address"),
        ({"url": "http://me:hunter2@127.0.0.1/asr"}, "no password"),
        ({"url": "http://{key}.localhost/asr"}, "host"),
        ({"form": {"file": {"audio": None}}}, "in quotes"),
        ({"body": {"audio": None}}, "in quotes"),
        ({"form": {"file": "{audo}"}}, "Did you mean '{audio}'"),
        ({"form": {"file": "{{ audio }}"}}, "Did you mean '{audio}'"),
        ({"form": {"file": "@clip.wav"}}, "nothing of a cell"),
        ({"body": '{"audio": "{audio}"}'}, "as a mapping"),
        ({"body": "audio={audio}"}, "mapping to send as JSON"),
        ({"body": "{audio}", "form": {"a": "{audio}"}}, "not both"),
        ({"form": {"a": "{audio}"}, "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
        ({"headers": {"Authorization": "Bearer ${MY_KEY}"}}, "`api_key_env`"),
        ({"headers": {"Authorization": "Bearer $MY_KEY"}}, "`api_key_env`"),
        ({"headers": {"Authorization": "Bearer {key}"}}, "needs `api_key_env`"),
        ({"headers": {"Authorization": "Bearer hunter2"}, "api_key_env": "K"}, "has no place"),
        ({"headers": {"X-Key": "hunter2\n"}}, "HTTP does not allow"),
        ({"query": {"a": "{audio}"}}, "cannot go here"),
        ({"text": "results[0"}, "no path"),
        ({"prompt": "Write."}, "takes no prompt"),
        ({"temperature": 0}, "unknown key"),
        ({"budget_usd": 1}, "`usd_per_audio_minute` or `usd_per_call`"),
        ({"max_audio_s": 0.2}, "hears at most 0.2 s"),
    ],
)
def test_plan_refuses(tmp_path, settings, said):
    with pytest.raises(avgrid.InputError) as raised:
        avgrid.plan(toy_study(tmp_path, 0, 1, models={"m": NOWHERE | settings}))
    assert said in str(raised.value) and "hunter2" not in str(raised.value)


def test_plan_refuses_to_drop_the_second_of_two_pictures(tmp_path):
    toy_study(tmp_path, 2, 1)
    write_table(tmp_path / "s.csv", [{"sample_id": "s", "image": "f0.png", "image2": "f1.png", "same": "no"}])
    form = {"p": "{prompt}", "a": "{image}"}

    def plan(form):
        task = {"type": "classify", "fields": {"same": {"type": "boolean"}}}
        models = {"m": NOWHERE | {"form": form}}
        return avgrid.plan(write_study(tmp_path, samples="s.csv", task=task, models=models))

    assert plan(form | {"b": "{image2}"}).cells == 1
    with pytest.raises(avgrid.InputError, match=r"Add \{image2}"):
        plan(form)


def key(**settings):
    return files.digest(identified(NOWHERE | settings)[1])


def test_a_key_is_of_the_request_and_not_of_who_sends_it():
    usual = key()
    assert usual == key(body="{audio}") == key(api_key_env="A", headers={"X-Auth": "Token {key}"})
    moved = {"identity": "mine", "url": "http://127.0.0.1:2/v2"}
    assert key(identity="mine") == key(**moved) != key(**moved | {"url": moved["url"] + "?lang=de"})
    others = [{"query": {"model": "nova-3"}}, {"query": {"model": "nova-2"}}, {"headers": {"X-Model": "b"}}]
    assert len({usual, *(key(**other) for other in others)}) == 4


@pytest.mark.parametrize(
    "place",
    [
        lambda secret: {"url": f"{NOWHERE['url']}?lang=a b&api_key={secret}"},
        lambda secret: {"headers": {"Ocp-Apim-Subscription-Key": secret}},
        lambda secret: {"headers": {"Authorization": f"Pair {secret}:{{key}}"}, "api_key_env": "K"},
        lambda secret: {"query": {"token": secret}},
        lambda secret: {"form": {"file": "{audio}", "password": secret}},
        lambda secret: {"body": {"audio": "{audio}", "auth": {"id": secret}}},
    ],
)
def test_a_secret_that_is_written_into_the_study_goes_no_further(place):
    model, identity = identified(NOWHERE | place("swordfish"))
    dump = secrets.in_model(model.model_dump(mode="json"))
    written = [dump, model.model_dump(mode="json"), secrets.in_model(identity), model, model.called]
    assert "swordfish" not in str(written) and key(**place("swordfish")) == key(**place("marlinspike"))
    assert secrets.in_model(dump) == dump and identified(dump)[0].consumes() == {"audio"}


def test_a_key_is_in_no_error_answer_or_log(endpoint, caplog, monkeypatch):
    monkeypatch.setenv("ASR_KEY", odd := "an0dd/key+of=mine")
    model = endpoint.model(url=f"{endpoint.url}/{{key}}/asr", query={"k": "{key}"}, api_key_env="ASR_KEY")
    replies = [
        lambda sent: Raw(401, {"path": sent.target, "query": sent.query}),
        lambda sent: {"text": f"You sent {odd}"},
        lambda sent: {"echo": "x" * 420 + odd},
        lambda sent: Raw(307, b"", {"location": sent.target}),
    ]
    for endpoint.respond in replies:
        with caplog.at_level(logging.DEBUG):
            text = ask(model).text
        assert "/asr" in caplog.text and "an0dd" not in text + caplog.text
    assert endpoint.calls[0].query == [("k", odd)]


def test_a_call_that_never_connected_is_free_and_a_lost_reply_is_not(endpoint):
    with Endpoint() as gone:
        pass
    endpoint.respond = lambda sent: Raw(0)
    assert [ask(server.model()).billed for server in (gone, endpoint)] == [False, True]


def test_a_redirect_is_not_followed(endpoint, shared):
    endpoint.respond = lambda sent: Raw(307, b"", {"location": f"{shared.url}/asr"})
    before = len(shared.calls)
    error = ask(endpoint.model(headers={"X-Key": "{key}"}, api_key_env="ASR_KEY"))
    assert error.kind == "denied" and f"{shared.url}/asr" in error.text and len(shared.calls) == before
