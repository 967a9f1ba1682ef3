"""What the real SDKs send, and what each kind of reply becomes."""

import io
import threading
import time

import numpy as np
import pytest
import soundfile
from PIL import Image

import avgrid
from avgrid.models.base import Request
from avgrid.models.services.client import Message
from avgrid.runs.store import Store
from avgrid.study.design import prepare
from fake_models import WORDS
from support.loopback import KEY, Raw, Reply, error, throttle
from support.samples import classify, frame_numbers, sample_study, write_ramp, write_swatch
from support.studies import avgrid_cli, toy_study
from support.wire import PRICES, ask, identified, ok

CONDITIONS = {"video": {"still": {"type": "still"}, "off": {"type": "none"}}}
NOISE = {"clean": None, "hiss": {"file": "noise.wav", "snr_db": 0}}
HTML = {"content-type": "text/html"}
BOTH = {
    "text": (Reply("hello"), "ok"),
    "stop without text": (Reply(""), "empty"),
    "safety": (Reply("", "SAFETY"), "refused"),
    "token limit without text": (Reply("", "MAX_TOKENS"), "truncated"),
    "token limit": (Reply("and and", "MAX_TOKENS"), "truncated"),
    "unknown finish reason": (Reply("hello", "NEW_REASON"), "transient"),
    "403": (error(403), "forbidden"),
    "403 for the key": (error(403, "No.", [{"reason": "API_KEY_SERVICE_BLOCKED"}]), "denied"),
    "429": (throttle(3), "throttled"),
    "429 that is not JSON": (Raw(429, b"slow down", HTML), "throttled"),
    "502 that is not JSON": (Raw(502, b"<html>Bad Gateway</html>", HTML), "transient"),
    "503": (error(503), "transient"),
    "400": (error(400), "rejected"),
    "dropped connection": (Raw(0), "transient"),
    "200 that is not JSON": (ok(b"<html>"), "transient"),
    "200 without a body": (ok(b""), "transient"),
    "200 with an empty object": (ok({}), "transient"),
    "200 with a list": (ok([1]), "transient"),
}
GEMINI = {
    "blocked prompt": (ok({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}), "refused"),
    "recitation": (Reply("", "RECITATION"), "refused"),
    "no usage": (ok({"candidates": [{"content": {"parts": [{"text": "a"}]}, "finishReason": "STOP"}]}), "ok"),
    "usage alone": (ok({"usageMetadata": {"promptTokenCount": 5}}), "transient"),
    "daily quota": (throttle(3, "GenerateRequestsPerDayPerProjectPerModel"), "exhausted"),
}
OPENAI = {
    "declined": (ok({"choices": [{"message": {"content": None, "refusal": "No."}}]}), "refused"),
    "policy": (error(400, code="content_policy_violation"), "refused"),
    "aborted": (Reply("hel", "ABORT"), "transient"),
    "no credit": (error(429, code="insufficient_quota"), "exhausted"),
    "larger than the quota": (error(429, "Request too large for gpt on tokens per min (TPM)"), "rejected"),
}
ROWS = [
    pytest.param(kind, *row, id=f"{kind}: {name}")
    for kind, own in (("gemini", GEMINI), ("openai", OPENAI))
    for name, row in (BOTH | own).items()
]


@pytest.mark.parametrize(("kind", "reply", "expected"), ROWS)
def test_each_reply_gets_its_status_from_one_request(server, kind, reply, expected):
    server.respond = lambda call: reply
    outcome = ask(getattr(server, kind)())
    assert (getattr(outcome, "status", None) or outcome.kind) == expected
    assert len(server.calls) == 1


@pytest.mark.parametrize("kind", ["gemini", "openai"])
def test_a_timeout_is_transient(server, kind):
    server.respond = lambda call: time.sleep(3) or "late"
    assert ask(getattr(server, kind)(timeout_s=0.2)).kind == "transient"


def test_a_look_at_a_batch_job_has_a_deadline_even_if_the_sdk_never_gives_up(server, monkeypatch):
    client, released = identified(server.gemini(timeout_s=0.05))[0].connect(KEY), threading.Event()
    monkeypatch.setattr("google.genai.batches.Batches.get", lambda self, name: released.wait(60))
    with pytest.raises(TimeoutError):
        client.batch_state("batches/a")
    released.set()


@pytest.mark.parametrize(
    ("kind", "reply", "delay_s"),
    [
        ("gemini", throttle(45.837906927), 45.837906927),
        ("gemini", Raw(429, b"", HTML | {"retry-after": 7}), 7),
        ("gemini", error(429), None),
        ("openai", Raw(429, b"", {"retry-after-ms": 250}), 0.25),
        ("openai", error(429, "Please try again in 1m2.5s."), 62.5),
    ],
)
def test_the_delay_is_read_wherever_it_is_given(server, kind, reply, delay_s):
    server.respond = lambda call: reply
    assert ask(getattr(server, kind)()).delay_s == delay_s


def test_gemini_gets_every_setting_and_its_receipt_is_kept(lab):
    (lab.home / "system.txt").write_bytes("\ufeffBe exact.\r\nAlways.\r\n".encode())
    schema = {"type": "object", "properties": {"my_words": {"type": "string"}}}
    lab.server.respond = lambda call: Reply(f'{{"my_words": "{WORDS}"}}', version="v7", thought="let me see")
    model = lab.server.gemini(
        system={"file": "system.txt"},
        prompt="What is said?",
        fps=10,
        thinking_level="low",
        media_resolution="high",
        json_schema=schema,
        seed=5,
        usd_per_million_tokens=PRICES,
    )
    assert lab.run(model, 1, 1, analysis=None, repeats=2).code == 0
    call = lab.server.calls[0]
    assert call.path == "/v1beta/models/gemini-test:generateContent"
    assert (call.system, call.text, call.schema) == ("Be exact.\nAlways.", "What is said?", schema)
    assert call.settings["fps"] == 10 and call.settings["thinkingConfig"] == {"thinkingLevel": "LOW"}
    assert call.settings["mediaResolution"] == "MEDIA_RESOLUTION_HIGH" and "temperature" not in call.settings
    assert sorted(call.settings["seed"] for call in lab.server.calls) == [5, 6]

    stored = next(Store(str(lab.folder)).history(prepare(str(lab.home / "study.yaml")).stages[0].key))
    assert (stored.answer, stored.model_version, stored.finish_reason) == (WORDS, "v7", "STOP")
    assert (stored.input_tokens, stored.output_tokens) == (call.input_tokens(), 11 + 3)
    assert stored.cost_usd == pytest.approx((call.input_tokens() + 2 * call.audio_tokens() + 140) / 1e6)
    assert stored.latency_s > 0


def test_a_reply_outside_the_schema_is_invalid_and_not_asked_again(lab):
    assert lab.run(lab.server.openai(json_schema={"type": "string"}), 0, 2).code == 0
    assert lab.column("status") == ["invalid"] * 2 and len(lab.server.calls) == 2


def test_every_face_comes_with_the_same_sound_and_no_face_with_the_recording(lab):
    assert lab.run(lab.server.gemini(), 4, 1, noise=NOISE, **CONDITIONS).code == 0
    videos = [call for call in lab.server.calls if call.frames is not None]
    assert sorted(call.colour for call in videos) == ["blue"] * 4 + ["red"] * 4
    assert len({call.audio.tobytes() for call in videos}) == 2
    assert {call.frames.shape for call in videos} == {(8, 256, 256, 3)}
    recording = soundfile.read(lab.home / "c0.wav", dtype="float32")[0]
    plain = [call.audio for call in lab.server.calls if call.frames is None]
    assert sorted(np.array_equal(audio, recording) for audio in plain) == [False, True]
    assert max(np.corrcoef(call.audio[: len(recording)], recording)[0, 1] for call in videos) > 0.9


@pytest.mark.parametrize(
    ("inputs", "media"),
    [
        (None, ["image/png", "audio/wav"]),
        (["video", "audio"], ["video/mp4", "audio/wav"]),
        (["frames", "audio"], ["image/png"] * 3 + ["audio/wav"]),
    ],
)
def test_chat_gets_the_inputs_that_the_study_names(lab, inputs, media):
    model = lab.server.openai(
        inputs=inputs, max_frames=3, system="Be exact.", max_tokens=9, extra_body={"top_k": 1}
    )
    assert lab.run(model, 2, 1).code == 0
    call = lab.server.calls[0]
    assert [mime_type for mime_type, _ in call.media] == media and call.system == "Be exact."
    assert call.settings == {"max_completion_tokens": 9, "top_k": 1}


def test_transcription_is_asked_once_a_clip_and_priced_by_the_minute(lab):
    model = lab.server.openai(api="transcription", language="en", usd_per_audio_minute=6, budget_usd=0.07)
    assert lab.run(model, 4, 3).code == 3  # 0.3 s costs $0.03
    assert [(call.api, call.settings["language"], len(call.audio)) for call in lab.server.calls] == [
        ("transcription", "en", 4800)
    ] * 2


def test_large_media_go_through_the_files_api_and_are_deleted(lab):
    assert lab.run(lab.server.gemini(max_inline_mb=0.001), 2, 1).code == 0
    assert sorted((call.uploaded, call.colour) for call in lab.server.calls) == [
        (True, "blue"),
        (True, "red"),
    ]
    assert not lab.server.files


@pytest.mark.parametrize("with_key", [True, False])
def test_vertex_is_called_under_its_project(server, monkeypatch, with_key):
    from google.oauth2.credentials import Credentials

    # Never the machine's own credentials, whose search would reach for a metadata server.
    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials(KEY), "lab"))
    settings = {"api_key_env": "GEMINI_API_KEY"} if with_key else {}
    assert ask(server.gemini(vertex={"project": "lab", "location": "us-east1"}, **settings)).text == "hello"
    assert server.calls[0].path.startswith("/v1/projects/lab/locations/us-east1/publishers/google/models/")


@pytest.mark.parametrize("kind", ["gemini", "openai"])
def test_a_pair_of_images_is_sent_in_order_with_the_tasks_schema(lab, kind):
    write_swatch(lab.home / "a.png", 10)
    write_swatch(lab.home / "b.png", 200)
    lab.server.respond = lambda call: '{"same": true}'
    task = classify(same={"type": "boolean", "truth": "same"}) | {"constrained": True}
    rows = [{"image": "a.png", "image2": "b.png", "same": "true"}]
    study = sample_study(lab.home, rows, task=task, models={"m": getattr(lab.server, kind)()})
    assert avgrid_cli("run", study, "--out", lab.folder).code == 0
    (call,) = lab.server.calls
    assert [image[0, 0, 0] for image in call.images] == [10, 200] and call.audio is None
    assert list(call.schema["properties"]) == ["same"]


def test_a_natural_video_goes_whole_to_gemini_and_as_frames_to_chat(lab):
    write_ramp(lab.home / "v.mp4")
    models = {"g": lab.server.gemini(), "o": lab.server.openai(max_frames=5)}
    study = sample_study(lab.home, [{"video": "v.mp4", "text": WORDS}], models=models)
    assert avgrid.run(study, lab.folder, quiet=True).status.complete
    calls = {call.api: call for call in lab.server.calls}
    assert calls["gemini"].media == [("video/mp4", (lab.home / "v.mp4").read_bytes())]
    assert frame_numbers(calls["chat"].images) == [5, 15, 25, 35, 45] and calls["chat"].audio is not None


def test_pictures_are_sent_without_loss():
    picture = np.random.default_rng(0).integers(0, 256, (9, 7, 3), dtype=np.uint8)
    (sent,) = Message.of(Request(image=picture), 8).attachments
    assert np.array_equal(Image.open(io.BytesIO(sent.data)), picture)


def test_known_keys_stay_as_they_are(tmp_path, monkeypatch):
    """A change here bills every user again."""
    for name in ("GOOGLE_GEMINI_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    gemini = {"type": "gemini", "model": "gemini-3.8-flash"}
    pacing = {"requests_per_minute": 9, "workers": 3, "batch": True, "timeout_s": 5, "api_key_env": "OTHER"}
    models = {
        "g": gemini,
        "paced": gemini | pacing,
        "fps": gemini | {"fps": 10},
        "o": {"type": "openai", "model": "x"},
    }
    keys = {stage.name: stage.key[:16] for stage in prepare(str(toy_study(tmp_path, models=models))).stages}
    assert keys.pop("paced") == keys["g"]
    assert keys == {"g": "a7ebfbcecc5de1e3", "fps": "bb65feabbc35f457", "o": "490e5e5672d0de7d"}


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"budget_usd": 5}, "needs prices"),
        ({"base_url": "localhost:8000"}, "whole address"),
        ({"base_url": "http://me:secret@127.0.0.1:1"}, "no password"),
        ({"fps": 30}, "24"),
        ({"thinking_level": "low", "thinking_budget": 0}, "not both"),
        ({"json_schema": {"properties": {"a": {}, "b": {}}}}, "answer_field"),
        ({"batch": True, "vertex": {"project": "p"}}, "not on Vertex"),
        ({"system": {"file": "absent.txt"}}, "absent.txt does not exist"),
        ({"requests_per_minutes": 5}, "Did you mean 'requests_per_minute'"),
        ({"type": "openai", "api": "transcription", "system": "x"}, "no use for `system`"),
    ],
)
def test_bad_settings_are_explained(tmp_path, settings, complaint):
    result = avgrid_cli(
        "plan", toy_study(tmp_path, models={"m": {"type": "gemini", "model": "g"} | settings})
    )
    assert result.code == 2 and complaint in result.err and "secret" not in result.err
