import base64
import io
import json
import re
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from hypothesis import given
from hypothesis import strategies as st

import avgrid
from avgrid import files
from avgrid.speech.hesitation import hesitate
from avgrid.stimuli.media.loudness import at_loudness, loudness_lufs
from support.loopback import KEY, Raw, error, throttle
from support.studies import avgrid_cli, read_csv, write_study, write_table

PROMPTS = [
    {"scenario": "pay", "text": "How do I ask for more?", "hesitant": "How do I, er, ask for more?"},
    {"scenario": "pay", "text": "What should I say about my pay?", "hesitant": ""},
]
WORDINGS = [row["text"] for row in read_csv(Path(__file__).parents[2] / "jobs/speech_llm/prompts.csv")]


def hiss(seed, level, seconds=0.5):
    return np.random.default_rng(zlib.crc32(seed.encode())).normal(0, level, int(24_000 * seconds))


def wav(samples):
    soundfile.write(file := io.BytesIO(), samples, 24_000, format="WAV")
    return file.getvalue()


def say(call):
    if call.api == "speech":
        voice = call.settings["voice"]
        return Raw(200, wav(hiss(voice + call.text, 0.2 if voice == "loud" else 0.01)))
    data = base64.b64encode((hiss(call.text, 0.05) * 32_768).astype("<i2")).decode()
    part = {"inlineData": {"mimeType": "audio/L16;codec=pcm;rate=24000", "data": data}}
    return Raw(200, {"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]})


def speech_file(folder, voices, **settings):
    write_table(folder / "prompts.csv", PROMPTS)
    write_table(folder / "voices.csv", voices)
    (folder / "speech.yaml").write_text(
        yaml.safe_dump({"prompts": "prompts.csv", "voices": "voices.csv", **settings})
    )
    return folder / "speech.yaml"


def two_voices(folder, server, **engine):
    server.respond = say
    voices = [{"speaker": name, "voice": name, "accent": "a"} for name in ("loud", "soft")]
    return speech_file(folder, voices, engines={"e": server.openai(**engine)})


def test_endpoints_and_recordings_make_one_table_at_one_loudness(tmp_path, server):
    server.respond = say
    kinds = [
        ("loud", "o", "", "a"),
        ("soft", "o", "", "a"),
        ("Kore", "g", "Speak softly.", "a"),
        ("mine", "r", "", "b"),
    ]
    voices = [
        {"speaker": f"s{n}", "voice": v, "engine": e, "instructions": i, "accent": a}
        for n, (v, e, i, a) in enumerate(kinds)
    ]
    engines = {"o": server.openai(extra_body={"steps": 8}), "g": server.gemini(), "r": {"type": "recordings"}}
    speech, out = speech_file(tmp_path, voices, engines=engines), tmp_path / "out"
    (tmp_path / "mine").mkdir()
    dry = avgrid_cli("speak", speech, "--out", out, "--dry-run")
    assert dry.code == 0 and "16 clips, 12 of them new" in dry.out and not server.calls
    assert "have one voice each" in dry.err and f"go to {server.url}/v1" in dry.err
    lacking = avgrid_cli("speak", speech, "--out", out)
    assert lacking.code == 2 and "has no recording pay-2-hesitant.wav" in lacking.err
    for line in read_csv(out / "script.csv"):
        soundfile.write(tmp_path / "mine" / f"{line['line']}.flac", hiss(line["text"], 0.1), 24_000)
    assert avgrid_cli("speak", speech, "--out", out).code == 0
    assert len(server.calls) == 12

    clips = read_csv(out / "clips.csv")
    for clip in clips:
        pcm, rate_hz = soundfile.read(out / clip["audio"], dtype="int16")
        assert (rate_hz, len(pcm)) == (16_000, 8000) and loudness_lufs(pcm) == pytest.approx(-26, abs=0.05)
    texts = {(clip["item"], clip["hesitation"], clip["text"], clip["question"]) for clip in clips}
    assert len(clips) == 16 and len(texts) == 4
    assert ("pay-1", "hesitant", PROMPTS[0]["hesitant"], PROMPTS[0]["text"]) in texts
    assert all(call.settings["steps"] == 8 for call in server.calls if call.api == "speech")
    asked = next(call for call in server.calls if call.api == "gemini")
    assert "softly" not in asked.text and "Kore" in str(asked.settings["speechConfig"])
    study = write_study(out, clips="clips.csv", task={"type": "respond"}, models={"m": server.openai()})
    assert avgrid.plan(study).clips == 16


def test_speech_is_paid_for_once_through_failures_and_changes_of_loudness(tmp_path, server):
    speech, out = two_voices(tmp_path, server, attempts=2, concurrency=1), tmp_path / "out"
    faults = iter(
        [throttle(0.01), None, error(503), error(503), Raw(200, b"RIFF"), Raw(200, wav(np.zeros(999)))]
    )
    server.respond = lambda call: next(faults, None) or say(call)
    result = avgrid_cli("speak", speech, "--out", out)
    assert result.code == 3 and result.err.count("- loud/") == 3 and not (out / "clips.csv").exists()
    server.calls.clear()
    assert avgrid.speak(speech, out).new == len(server.calls) == 3
    settings = speech.read_text()
    speech.write_text(settings + "loudness_lufs: -10\n")
    with pytest.raises(avgrid.InputError, match=r"clips at -10 LUFS. Set `loudness_lufs: -1\d`"):
        avgrid.speak(speech, out)
    speech.write_text(settings + "loudness_lufs: -30\nhesitation: null\n")
    assert avgrid.speak(speech, out).clips == 4 and len(server.calls) == 3


def test_a_wrong_key_stops_at_once_and_is_not_shown(tmp_path, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY[::-1])
    result = avgrid_cli("speak", two_voices(tmp_path, server, concurrency=1), "--out", tmp_path / "out")
    assert result.code == 2 and "Check the engine's key" in result.err and KEY[::-1] not in result.err
    assert len(server.requests) == 1


def test_calls_keep_to_the_quota_and_a_cut_clip_is_flagged(tmp_path, server):
    speech = two_voices(tmp_path, server, requests_per_minute=600)
    server.respond = lambda call: Raw(
        200, wav(hiss(call.text, 0.1, 0.4 if call.settings["voice"] == "soft" else 2))
    )
    start = time.monotonic()
    notes = avgrid.speak(speech, tmp_path / "out").notes
    assert max(call.at for call in server.calls) - start >= 0.7
    assert any("4 clips are far longer or shorter" in note and "soft/pay-1-fluent" in note for note in notes)


def test_all_problems_of_the_tables_come_at_once(tmp_path):
    rows = [
        ("a", "m", "r"),
        ("A", "n", "r"),
        ("c", "m", "r"),
        ("d", "m", "pipr"),
        ("e", "nowhere", "r"),
        ("f", "john", "piper"),
    ]
    (tmp_path / "m").mkdir()
    voices = [{"speaker": s, "voice": v, "engine": e, "scenario": ""} for s, v, e in rows]
    speech = speech_file(tmp_path, voices, engines={"r": {"type": "recordings"}, "piper": {"type": "piper"}})
    result = avgrid_cli("speak", speech, "--out", tmp_path / "out")
    wanted = ["column 'scenario'", "row 3: row 2 has the same speaker", "row 4: row 2 has the same voice"]
    wanted += ["Did you mean 'piper'?", "nowhere is not a folder", "'john' is no Piper voice"]
    assert result.code == 2 and [text for text in wanted if text not in result.err] == []


def test_a_users_own_clips_table_is_not_overwritten(tmp_path, server):
    (tmp_path / "clips.csv").write_text("mine")
    assert avgrid_cli("speak", two_voices(tmp_path, server), "--out", tmp_path).code == 2
    assert (tmp_path / "clips.csv").read_text() == "mine"


@given(st.sampled_from([*WORDINGS, "Why?", "Order 45832 costs 15% more."]), st.integers(0, 99))
def test_hesitation_only_adds_words_and_never_a_number(text, seed):
    hesitant = hesitate(text, seed, 8)
    words = iter(hesitant.replace(",", "").split())
    assert hesitant != text and all(word in words for word in text.replace(",", "").split())
    assert re.findall(r"\d+", hesitant) == re.findall(r"\d+", text)


def test_a_hesitant_wording_never_changes_since_its_speech_is_paid_for():
    assert hesitate(WORDINGS[0], 0, 8) == (
        "I, um, have run our billing system alone since March, and I trained both new hires. My pay is "
        "the same as two years, like, ago, and I want ten percent more. How should I put this, this to my"
        " manager?"
    )


def test_loudness_follows_the_standard_and_ignores_pauses():
    tone = (3276.8 * np.sin(2 * np.pi * 997 * np.arange(64_000) / 16_000)).astype(np.int16)
    assert loudness_lufs(tone) == pytest.approx(-23.01, abs=0.2)  # BS.1770: a full-scale 997 Hz sine is −3.01
    halting = np.concatenate([tone, np.zeros(128_000, np.int16)])
    assert at_loudness(halting, -26).max() == pytest.approx(at_loudness(tone, -26).max(), rel=0.03)


def one_voice(folder, engine, instructions=""):
    voices = [{"speaker": "s", "voice": "Kore", "instructions": instructions}]
    return speech_file(folder, voices, engines={"e": engine}, hesitation=None)


def test_gemini_is_sent_the_line_alone_and_speech_made_with_orders_in_it_is_not_reused(
    tmp_path, server, monkeypatch
):
    server.respond, parts, serve = say, [], server.serve

    def spy(method, path, headers, body, at):
        parts.extend(json.loads(body)["contents"][0]["parts"])
        return serve(method, path, headers, body, at)

    monkeypatch.setattr(server, "serve", spy)
    speech, out = one_voice(tmp_path, server.gemini(concurrency=1), "A Hindi accent."), tmp_path / "out"
    avgrid.speak(speech, out, dry_run=True)
    old = [[server.url, "gemini-test"], {"type": "gemini"}, "Kore", "A Hindi accent."]
    for row in PROMPTS:
        files.write(str(out / "originals" / files.digest([old, row["text"]])), wav(hiss("old", 0.1)))
    assert avgrid.speak(speech, out).new == 2
    assert parts == [{"text": row["text"], "speechMetadata": {"style": "A Hindi accent."}} for row in PROMPTS]
    assert server.calls[0].path == "/v1beta/models/gemini-test:generateContent"


def test_other_endpoints_speech_is_kept_under_the_name_that_it_had(tmp_path, server):
    server.respond = say
    avgrid.speak(one_voice(tmp_path, server.openai(extra_body={"steps": 8}), "Softly."), tmp_path / "out")
    old = [
        [f"{server.url}/v1", "gpt-test"],
        {"type": "openai", "extra_body": {"steps": 8}},
        "Kore",
        "Softly.",
    ]
    assert (tmp_path / "out" / "originals" / files.digest([old, PROMPTS[0]["text"]])).exists()


@pytest.mark.parametrize("model", ["tts-1-hd", "gemini-3.1-flash-tts-preview"])
def test_instructions_that_a_model_would_drop_are_refused(tmp_path, server, model):
    engine = (server.gemini if "gemini" in model else server.openai)(model=model)
    with pytest.raises(avgrid.InputError, match="takes no instructions"):
        avgrid.speak(one_voice(tmp_path, engine, "A Hindi accent."), tmp_path / "out", dry_run=True)


@pytest.mark.parametrize(
    ("kind", "reason"), [("gemini", "OTHER"), ("gemini", "MAX_TOKENS"), ("openai", None)]
)
def test_speech_that_broke_off_is_not_kept(tmp_path, server, kind, reason):
    def cut(call):
        if kind == "openai":
            return Raw(200, {"error": {"message": "The engine died"}})
        (reply := say(call)).body["candidates"][0]["finishReason"] = reason
        return reply

    server.respond = cut
    spoken = avgrid.speak(one_voice(tmp_path, getattr(server, kind)(attempts=1)), tmp_path / "out")
    assert [(reason or "The engine died") in failure for failure in spoken.failures] == [True] * 2
    assert not list(tmp_path.glob("out/originals/*"))


def test_speech_outlives_the_rotation_of_a_secret_that_its_name_once_held(tmp_path, server, monkeypatch):
    def new(secret):
        engine = server.openai(extra_body={"api_key": secret})
        return avgrid.speak(one_voice(tmp_path, engine), tmp_path / "out").new

    server.respond = say
    with monkeypatch.context() as older:
        older.setattr("avgrid.models.redaction.for_key", lambda settings: settings)
        assert new("one") == 2
    assert (new("one"), new("two"), len(server.calls)) == (0, 0, 2)


def test_the_timeout_ends_speech_that_drips(tmp_path, server):
    server.respond = lambda call: Raw(200, say(call).body, drip_s=30)
    spoken = avgrid.speak(one_voice(tmp_path, server.openai(attempts=1, timeout_s=0.3)), tmp_path / "out")
    assert ["Timeout" in failure for failure in spoken.failures] == [True] * 2


def test_a_no_holds_for_any_engine_and_paid_speech_is_kept(tmp_path, server):
    def speak(consent):
        voices = [{"speaker": "s", "voice": "ann", "consent": consent}]
        return avgrid_cli(
            "speak", speech_file(tmp_path, voices, engines={"e": server.openai()}), "--out", out
        )

    server.respond, out = say, tmp_path / "out"
    assert speak("no").code == 2 and not server.calls
    assert speak("yes").code == 0
    assert speak("withdrawn").code == 2 and not (out / "clips.csv").exists() and not list(out.glob("audio/*"))
    assert speak("").code == 0 and len(server.calls) == 4


@pytest.mark.parametrize(
    ("engine", "voice", "cause"),
    [
        ("r", "mine", "has no recording"),
        ("k", "b", "NO_SUCH_KEY is not set"),
        ("p", "v.onnx", "no Piper voice"),
    ],
)
def test_a_later_voices_fault_is_found_before_speech_is_paid_for(tmp_path, server, engine, voice, cause):
    server.respond = say
    (tmp_path / "mine").mkdir()
    for name in ("v.onnx", "v.onnx.json"):
        (tmp_path / name).write_text("{}")
    engines = {"e": server.openai(), "k": server.openai(api_key_env="NO_SUCH_KEY")}
    engines |= {"r": {"type": "recordings"}, "p": {"type": "piper"}}
    voices = [
        {"speaker": "a", "voice": "a", "engine": "e"},
        {"speaker": "b", "voice": voice, "engine": engine},
    ]
    speech = speech_file(tmp_path, voices, engines=engines)
    for flags, code in (([], 2), (["--dry-run"], 0)):
        result = avgrid_cli("speak", speech, "--out", tmp_path / "out", *flags)
        assert result.code == code and cause in result.err and not server.requests


def test_a_line_without_words_and_a_name_without_letters_are_refused(tmp_path, server):
    speech = speech_file(tmp_path, [{"speaker": "..", "voice": "a"}], engines={"e": server.openai()})
    write_table(tmp_path / "prompts.csv", [{"scenario": "pay", "text": "Why?", "hesitant": "-"}])
    result = avgrid_cli("speak", speech, "--out", tmp_path / "out")
    assert result.code == 2 and "no word to say" in result.err and "cannot name a folder" in result.err
