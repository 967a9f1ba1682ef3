import shutil
from pathlib import Path

import jiwer
import numpy as np
import pytest
import soundfile
import yaml
from hypothesis import given
from hypothesis import strategies as st

import avgrid
from avgrid.speech import language, recognition
from avgrid.speech.hesitation import FILLERS, hesitate
from avgrid.speech.mismatch import closest, mismatch
from support.studies import avgrid_cli, read_csv, write_table

DEMO = Path(avgrid.__file__).parent / "demo"
TINY = {"model": "openai/whisper-tiny"}
WORDINGS = [row["text"] for row in read_csv(Path(__file__).parents[2] / "jobs/speech_llm/prompts.csv")]
WORDS = st.sampled_from(["cat", "dog", "bird", "fish", "horse", "goat"])


def speech_file(folder, **settings):
    speech = {"prompts": "prompts.csv", "voices": "voices.csv", **settings}
    (folder / "speech.yaml").write_text(yaml.safe_dump(speech))
    return folder / "speech.yaml"


@given(st.lists(WORDS, min_size=1, unique=True), st.lists(WORDS, min_size=1))
def test_a_fluent_line_has_jiwers_error_rate(said, heard):
    line, text = " ".join(said), " ".join(heard)
    assert mismatch(line, text).wer == pytest.approx(jiwer.wer(line, text))


@given(st.sampled_from(WORDINGS), st.integers(0, 99))
def test_hesitations_may_be_heard_or_tidied_away(text, seed):
    line = hesitate(text, seed, 8)
    assert mismatch(line, line, FILLERS).errors == mismatch(line, text, FILLERS).errors == 0


@pytest.mark.parametrize(
    ("line", "heard", "expected"),
    [
        ("I want ten percent more.", "i want 10% more", (0, 0)),
        ("How do I, um, ask?", "How do I am ask", (0, 0)),
        ("How do I ask?", "How do I I I I I ask", (4, 4)),
        ("My pay is low. What should I say?", "My pay is low.", (4, 4)),
        ("My pay is low. What, um, should I say?", "My pay is low.", (4, 4)),
        ("My pay is low. What should I say?", "My day is slow. What could I say?", (3, 1)),
        ("How do I ask?", "", (4, 4)),
    ],
)
def test_errors_and_their_longest_run(line, heard, expected):
    found = mismatch(line, heard, FILLERS)
    assert (found.errors, found.in_a_row) == expected


@pytest.mark.slow
def test_real_speech_that_is_cut_or_wrong_stays_out_of_the_table(tmp_path, monkeypatch):
    """The demo's clips are Piper's speech."""
    text = read_csv(DEMO / "clips.csv")[2]["text"]
    right, rate_hz = soundfile.read(DEMO / "media/clip3.flac")
    made = {
        "good": right,
        "cut": right[: len(right) // 2],
        "other": soundfile.read(DEMO / "media/clip4.flac")[0],
    }
    for name, sound in made.items():
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "clocks-1-fluent.wav", sound, rate_hz)
    write_table(tmp_path / "prompts.csv", [{"scenario": "clocks", "text": text}])
    voices = [{"speaker": name, "voice": name, "accent": "A" if name == "good" else "B"} for name in made]
    write_table(tmp_path / "voices.csv", voices)
    out, plain = tmp_path / "out", {"engines": {"r": {"type": "recordings"}}, "hesitation": None}

    def table(**check):
        spoken = avgrid.speak(speech_file(tmp_path, **plain, check=TINY | check), out)
        return spoken.table and {row["speaker"]: row.get("says_line") for row in read_csv(out / "clips.csv")}

    assert avgrid.speak(speech_file(tmp_path, **plain), out).table
    result = avgrid_cli("speak", speech_file(tmp_path, **plain, check=TINY), "--out", out)
    assert result.code == 3 and "Failed, by accent: B 2 of 2, A 0 of 1." in result.err
    assert not (out / "clips.csv").exists() and "transformers" not in result.err
    assert sorted(path.parent.name for path in out.glob("rejected/*/*")) == ["cut", "other"]

    with monkeypatch.context() as patch:
        patch.setattr(recognition.Recogniser, "load", lambda *_: pytest.fail("nothing is heard twice"))
        assert table(on_failure="keep") == {"good": "yes", "cut": "no", "other": "no"}
        assert table(on_failure="leave_out") == {"good": None}
        marks = [row["mark"] for row in read_csv(out / "check_clips.csv") if row["verdict"] == "failed"]
        assert table(accept=marks[:1]) is None and len(table(accept=marks)) == 3
    shutil.copy(DEMO / "media/clip1.flac", tmp_path / "cut/clocks-1-fluent.wav")
    assert table(accept=marks) is None  # a mark is for one sound


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"language": "elvish"}, "elvish"),
        ({"model": "./nowhere"}, "is not a folder"),
        ({"gpus": 0.00001}, "gpus"),
    ],
)
def test_a_bad_recogniser_is_refused_before_speech_is_paid_for(tmp_path, server, check, cause):
    write_table(tmp_path / "prompts.csv", [{"scenario": "pay", "text": "Why?"}])
    write_table(tmp_path / "voices.csv", [{"speaker": "a", "voice": "a"}])
    speech = speech_file(tmp_path, engines={"e": server.openai()}, check=TINY | check)
    result = avgrid_cli("speak", speech, "--out", tmp_path / "out")
    assert result.code == 2 and cause in result.err and not server.requests


@pytest.mark.slow
def test_piper_passes_until_its_speech_is_damaged(tmp_path):
    lines = [
        "How should I ask my manager for a raise?",
        "What is the best way to make friends in a new town?",
    ]
    write_table(tmp_path / "prompts.csv", [{"scenario": "s", "text": line} for line in lines])
    write_table(tmp_path / "voices.csv", [{"speaker": "lj", "voice": "en_US-ljspeech-medium"}])
    speech, out = speech_file(tmp_path, check=TINY), tmp_path / "out"
    assert len(avgrid.speak(speech, out).rejected) <= 1  # Piper's speech is random, and this Whisper is weak
    damage = [
        lambda sound: sound[: len(sound) // 3],
        lambda sound: sound[2 * len(sound) // 3 :],
        lambda sound: sound[::-1],
        lambda sound: np.random.default_rng(0).normal(0, 0.1, len(sound)),
    ]
    for path, spoil in zip(sorted(out.glob("originals/*")), damage, strict=True):
        sound, rate_hz = soundfile.read(path)
        soundfile.write(path, spoil(sound), rate_hz, format="WAV")
    assert len(avgrid.speak(speech, out).rejected) == 4


@pytest.mark.parametrize(
    ("code", "wordings", "heard"),
    [
        ("fr", ["Je veux dix pour cent de plus"], "Je veux 10 % de plus"),
        ("fr", ["Je gagne quatre-vingt-cinq mille euros par an"], "Je gagne 85 000 € par an"),
        ("fr", ["Je, euh, veux, euh, partir"], "Je veux, partir"),
        ("de", ["Ich will 2,5 % mehr"], "Ich will zwei Komma fünf Prozent mehr"),
        ("es", ["Tengo treinta y cinco años"], "Tengo 35 años"),
        ("en", ["I am, I am not going", "I am not going"], "I'm not going"),
        ("en", ["Can I, well, I mean, sort of, ask?", "Can I ask?"], "Can I ask?"),
    ],
)
def test_good_speech_has_no_errors_however_it_is_written_down(code, wordings, heard):
    found = closest(wordings, heard, FILLERS, code)
    assert (found.errors, found.other_number) == (0, False)


@pytest.mark.parametrize(
    ("heard", "passes"),
    [
        ("I have 2 kids and want 10% more for the work on order 458-32", True),
        ("I have to kids and want ten percent more for the one on order 45832", True),
        ("I have two kids and want 2% more for the work on order 45832", False),
        ("I have two kids and want ten percent more for the work on order 45823", False),
    ],
)
def test_a_clip_with_another_number_fails(tmp_path, monkeypatch, heard, passes):
    monkeypatch.setattr(recognition.Whisper, "identify", lambda self, pins: {})
    monkeypatch.setattr(recognition.Recogniser, "load", lambda self, device: lambda pcm: heard)
    text = "I have two kids and want ten percent more for the work on order 45832."
    write_table(tmp_path / "prompts.csv", [{"scenario": "pay", "text": text}])
    write_table(tmp_path / "voices.csv", [{"speaker": "a", "voice": "."}])
    shutil.copy(DEMO / "media/clip1.flac", tmp_path / "pay-1-fluent.flac")
    speech = speech_file(tmp_path, engines={"r": {"type": "recordings"}}, hesitation=None, check={})
    assert bool(avgrid.speak(speech, tmp_path / "out").table) == passes


def test_the_language_is_that_of_the_lines():
    french, polish = (
        ["Comment est-ce que je demande une augmentation ?"],
        ["Czy to dobry moment na podwyżkę?"],
    )
    assert {language.of_script([line], ["fr", "en"]) for line in WORDINGS} == {"en"}
    assert (language.of_script(french, [None, "fr"]), language.of_script(polish, ["pl"])) == ("fr", "pl")
    for lines, voices in ((french, [None, "en"]), (french, ["fr", "de"]), (["我该怎么要求加薪"], [None])):
        with pytest.raises(avgrid.InputError, match="language: fr"):
            language.of_script(lines, voices)


@pytest.mark.slow
def test_a_pool_that_cannot_fit_is_refused_before_speech_is_paid_for(tmp_path, server):
    write_table(tmp_path / "prompts.csv", [{"scenario": "pay", "text": "Why?"}])
    write_table(tmp_path / "voices.csv", [{"speaker": "a", "voice": "a"}])
    speech = speech_file(tmp_path, engines={"e": server.openai()}, check=TINY | {"gpus": 1, "workers": 999})
    result = avgrid_cli("speak", speech, "--out", tmp_path / "out")
    assert result.code == 2 and "GPU" in result.err and not server.requests
