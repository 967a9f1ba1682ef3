"""The budget of a speech endpoint."""

import io
import shutil

import numpy as np
import pytest
import soundfile
import yaml

import avgrid
from avgrid.errors import InputError
from support.loopback import Raw, error
from support.studies import write_table

A_DOLLAR = {"characters": {"usd_per_million_characters": 100_000}, "minutes": {"usd_per_audio_minute": 60}}


def a_second(call):
    soundfile.write(file := io.BytesIO(), np.sin(np.arange(16_000) / 9) / 4, 16_000, format="WAV")
    return Raw(200, file.getvalue())


def speak(folder, server, name="e", voice="v", **engine):
    """Six lines of ten characters."""
    write_table(folder / "prompts.csv", [{"scenario": "s", "text": f"Line no. {n}"} for n in range(6)])
    write_table(folder / "voices.csv", [{"speaker": "p", "voice": voice}])
    settings = {"prompts": "prompts.csv", "voices": "voices.csv", "hesitation": None}
    (folder / "speech.yaml").write_text(
        yaml.safe_dump(settings | {"engines": {name: server.openai(**engine)}})
    )
    return avgrid.speak(folder / "speech.yaml", folder / "out", quiet=True)


@pytest.mark.parametrize("price", A_DOLLAR)
def test_the_count_goes_on_through_a_new_voice_and_name(tmp_path, server, price):
    server.respond = a_second
    spoken = speak(tmp_path, server, budget_usd=2.5, **A_DOLLAR[price])
    assert "$2.0000 of its budget of $2.5" in spoken.failures[0] and len(server.calls) == 2
    assert "'e' will cost about $6.00." in spoken.notes
    assert not speak(tmp_path, server, "f", "w", budget_usd=3.5, **A_DOLLAR[price]).table
    assert len(server.calls) == 3
    assert speak(tmp_path, server, budget_usd=7, **A_DOLLAR[price]).table and len(server.calls) == 7


@pytest.mark.parametrize(("fault", "calls"), [(Raw(0), 3), (Raw(200, b"no sound"), 3), (error(503), 6 * 2)])
def test_every_attempt_that_may_be_billed_counts(tmp_path, server, fault, calls):
    server.respond = lambda call: fault
    assert not speak(
        tmp_path, server, budget_usd=3, attempts=2, concurrency=1, **A_DOLLAR["characters"]
    ).table
    assert len(server.calls) == calls


def test_speech_that_was_made_before_there_was_a_count_is_counted(tmp_path, server):
    server.respond = a_second
    speak(tmp_path, server, budget_usd=2, **A_DOLLAR["characters"])
    shutil.rmtree(tmp_path / "out" / "services")
    speak(tmp_path, server, budget_usd=3, **A_DOLLAR["characters"])
    assert len(server.calls) == 3


@pytest.mark.parametrize("name", ["script.csv", "clips.csv", "audio/p/s-1-fluent.wav"])
def test_a_file_of_the_users_is_found_before_anything_is_paid_for(tmp_path, server, name):
    (path := tmp_path / "out" / name).parent.mkdir(parents=True)
    path.write_text("mine")
    with pytest.raises(InputError, match="is not on record"):
        speak(tmp_path, server)
    assert path.read_text() == "mine" and not server.calls


def test_a_folder_without_a_record_goes_on(tmp_path, server):
    server.respond = a_second
    speak(tmp_path, server)
    shutil.rmtree(tmp_path / "out" / ".avgrid")
    assert speak(tmp_path, server, voice="w").table and len(server.calls) == 12


def test_speech_kept_under_a_secret_is_not_made_again(tmp_path, server, monkeypatch):
    server.respond = a_second
    with monkeypatch.context() as patch:
        patch.setattr("avgrid.models.redaction.for_key", lambda sent: sent)
        speak(tmp_path, server, extra_body={"api_key": "made-up-0123456789"})
    assert speak(tmp_path, server, extra_body={"api_key": "made-up-0123456789"}).new == 0
    assert len(server.calls) == 6 and len(list(tmp_path.glob("out/originals/*"))) == 12
