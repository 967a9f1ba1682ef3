"""The makers' recognisers: their replies, their errors, and what would skew a score."""

import json
from urllib.parse import parse_qs

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

import avgrid
from support import vendors
from support.endpoint import plain
from support.loopback import Raw, error
from support.studies import toy_study, write_sound
from support.vendors import REPLIES, SETTINGS
from support.wire import ask, identified


@pytest.mark.parametrize("name", SETTINGS)
def test_speech_is_whole_silence_is_empty_and_nothing_else_is(endpoint, name):
    def outcome(reply):
        endpoint.respond = lambda request: reply
        return ask(vendors.model(name, endpoint, usd_per_audio_minute=60))

    answer = outcome(REPLIES[name](*vendors.SPEECH))
    assert (answer.text, answer.cost_usd) == ("Um, one twö.", 1)  # a tenth of a second is billed as one
    assert answer.model_version == ("general-nova-3 2026-01-01.1" if name == "deepgram" else None)
    assert outcome(REPLIES[name]()).status == "empty"
    assert outcome({"request_id": "later"}).kind == "unreadable"
    assert outcome(REPLIES[name]() | {"error": "busy"}).kind == outcome(plain("OK")).kind == "transient"


def test_azure_finding_no_language_is_its_answer(endpoint):
    body = {"code": "UnprocessableEntity", "innerError": {"code": "NoLanguageIdentified"}}
    endpoint.respond = lambda request: Raw(422, body)
    answer = ask(vendors.model("azure", endpoint, language="auto"))
    assert (answer.status, answer.finish_reason) == ("empty", "NoLanguageIdentified")


ONE = {"alternatives": [{"transcript": "one"}]}


@pytest.mark.parametrize(
    ("name", "reply", "kind"),
    [
        ("azure", {"combinedPhrases": [{"channel": n, "text": "one"} for n in (0, 1)]}, "unreadable"),
        ("google v1", {"results": [ONE | {"channelTag": n} for n in (1, 2)]}, "unreadable"),
        ("deepgram", {"results": {"channels": [ONE, ONE]}}, "unreadable"),
        ("google v2", {"results": ["one"]}, "unreadable"),
        ("azure", Raw(400, {"innerError": {"code": "InvalidLocale"}}), "denied"),
        ("azure", Raw(422, {"innerError": {"code": "InvalidAudioFormat"}}), "rejected"),
        ("azure", error(403, "Out of call volume quota."), "exhausted"),
        ("google v1", error(400, "API key not valid."), "denied"),
        ("google v2", error(403, "The caller does not have permission"), "denied"),
        ("google v1", error(429, "Quota exceeded for 'Audio seconds per day'"), "exhausted"),
        ("google v1", error(429, "Quota exceeded for 'Requests per minute'"), "throttled"),
        ("deepgram", Raw(400, {"err_msg": "No such model/language/tier combination found."}), "denied"),
        ("deepgram", Raw(402, {"err_code": "ASR_PAYMENT_REQUIRED"}), "exhausted"),
        ("elevenlabs", Raw(401, {"detail": {"status": "invalid_api_key"}}), "denied"),
        ("elevenlabs", Raw(401, {"detail": {"status": "quota_exceeded"}}), "exhausted"),
    ],
)
def test_troubles(endpoint, name, reply, kind):
    endpoint.respond = lambda request: reply
    assert ask(vendors.model(name, endpoint)).kind == kind


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("deepgram", {"language": None}, "add `language`"),
        ("deepgram", {"options": {"callback": "http://127.0.0.1:1"}}, "must come in the reply"),
        ("azure", {}, "`region`"),
        ("azure", {"region": "eastus", "options": {"locales": ["de-DE"]}}, "would replace `language`"),
        ("google v1", {"model": "latest_short"}, "first pause"),
        ("google v1", {"model": "chirp_3"}, "Add `project`"),
        ("google v2", {"region": None}, "Add `region`"),
        ("google v1", {"options": {"language_code": "de"}}, "Set `language`"),
        ("google v1", {}, "hears at most 60 s"),
        ("elevenlabs", {"options": {"use_multi_channel": True}}, "mono"),
    ],
)
def test_plan_refuses(tmp_path, name, settings, said):
    study = toy_study(tmp_path, 0, 1, models={"m": SETTINGS[name] | settings})
    write_sound(tmp_path / "c0.wav", 0, seconds=60.1 if "60" in said else 0.1)
    with pytest.raises(avgrid.InputError, match=said):
        avgrid.plan(study)


def test_plan_names_where_the_voices_go_and_needs_no_key(tmp_path):
    models = SETTINGS | {"azure": SETTINGS["azure"] | {"region": "eastus"}}
    found = avgrid.plan(toy_study(tmp_path, 0, 1, models={n.replace(" ", "_"): m for n, m in models.items()}))
    assert [stage.address for stage in found.stages.values()] == [
        "https://eastus.api.cognitive.microsoft.com",
        "https://speech.googleapis.com",
        "https://eu-speech.googleapis.com",
        "https://api.deepgram.com",
        "https://api.elevenlabs.io",
    ]
    assert sum("Give `usd_per_audio_minute` or" in note for note in found.notes) == 5


@pytest.fixture
def signed_in(endpoint, tmp_path, monkeypatch):
    """Google's second version, with a made-up file of credentials."""

    def model(info):
        (tmp_path / "google.json").write_text(json.dumps(info))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))
        return vendors.model("google v2", endpoint, api_key_env=None)

    return model


def test_a_service_account_signs_its_own_token(endpoint, signed_in):
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    endpoint.respond = lambda request: vendors.google_v2("one")
    info = {"type": "service_account", "client_email": "me@example.org", "private_key": private.decode()}
    assert ask(signed_in(info)).text == "one"
    (sent,) = endpoint.calls
    claims = jwt.decode(sent.headers["authorization"].removeprefix("Bearer "), certs=public)
    assert (claims["iss"], claims["scope"]) == (
        "me@example.org",
        "https://www.googleapis.com/auth/cloud-platform",
    )


def test_a_users_token_is_fetched_and_never_quoted(endpoint, signed_in):
    secrets = {"refresh_token": "made-up-refresh", "client_id": "id", "client_secret": "made-up-secret"}
    where = {"token_uri": f"{endpoint.url}/token", "quota_project_id": "payer"}
    model, granted = (
        signed_in({"type": "authorized_user"} | secrets | where),
        {"access_token": "made-up-token"},
    )
    endpoint.respond = lambda sent: granted if sent.path == "/token" else error(400, str(sent.headers))
    found = ask(model)
    assert found.kind == "rejected" and "Bearer [key]" in found.text
    assert parse_qs(endpoint.calls[0].body.decode())["refresh_token"] == ["made-up-refresh"]
    assert endpoint.calls[1].headers["x-goog-user-project"] == "payer"
    endpoint.respond = lambda sent: Raw(400, {"error": "invalid_grant", "echo": sent.body.decode()})
    found = ask(model)
    assert found.kind == "denied" and "invalid_grant" in found.text and "made-up" not in found.text


def test_no_other_credentials_are_looked_for(endpoint, signed_in):
    model = identified(vendors.model("google v2", endpoint, api_key_env=None))[0]
    with pytest.raises(avgrid.InputError, match="GOOGLE_APPLICATION_CREDENTIALS is not set"):
        model.read_key()
    for info in ({"type": "external_account"}, {"type": "service_account"}, []):
        signed_in(info)
        with pytest.raises(avgrid.InputError, match="no file of credentials that can be used"):
            model.read_key()
