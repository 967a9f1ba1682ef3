import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml

import avgrid
from avgrid import hub
from avgrid.engine.ray import cluster
from avgrid.speech import pocket, recognition
from support.studies import avgrid_cli, read_csv, write_study, write_table
from support.tiny_cloner import write_cloner

DEMO = Path(avgrid.__file__).parent / "demo" / "media"
LINES = ["How do I ask?", "What should I say?"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_cloner(tmp_path_factory.mktemp("cloner"))


def voice(number, **changes):
    row = {"speaker": f"s{number}", "voice": f"clip{number}.flac", "consent": "Yes", "accent": f"a{number}"}
    return row | changes


def speech_file(folder, model, voices=None, lines=LINES, engine=(), **settings):
    folder.mkdir(exist_ok=True)
    for clip in DEMO.glob("clip*.flac"):
        if not (folder / clip.name).exists():
            shutil.copy(clip, folder)
    write_table(folder / "prompts.csv", [{"scenario": "pay", "text": line} for line in lines])
    write_table(folder / "voices.csv", voices or [voice(1), voice(2)])
    engines = {"clones": {"type": "pocket_tts", "model": str(model), **dict(engine)}}
    speech = {"prompts": "prompts.csv", "voices": "voices.csv", "engines": engines, "hesitation": None}
    speech |= {"check": None} | settings
    (folder / "speech.yaml").write_text(yaml.safe_dump({k: v for k, v in speech.items() if v != "default"}))
    return folder / "speech.yaml"


def sounds(out):
    return {(c["speaker"], c["text"]): (out / c["audio"]).read_bytes() for c in read_csv(out / "clips.csv")}


def never(*args, **options):
    pytest.fail("this must not be reached")


@pytest.mark.parametrize("stated", ["", "no", "FALSE", "pending", "0", "n/a", "yes?", "yes, but withdrawn"])
def test_without_consent_nothing_is_opened_or_written(tmp_path, monkeypatch, stated):
    monkeypatch.setattr(pocket, "find", never)
    monkeypatch.setattr("avgrid.speech.engines.read_reference", never)
    speech = speech_file(tmp_path, "english", [voice(1), voice(2, consent=stated)])
    result = avgrid_cli("speak", speech, "--out", tmp_path / "out")
    assert result.code == 2 and "row 3: consent is" in result.err and "row 2" not in result.err
    assert not (tmp_path / "out").exists()


def test_consent_is_asked_for_on_each_run(tmp_path, tiny):
    avgrid.speak(speech_file(tmp_path, tiny), tmp_path / "out")
    with pytest.raises(avgrid.InputError, match="has no column 'consent'"):
        avgrid.speak(
            speech_file(tmp_path, tiny, [{"speaker": "s1", "voice": "clip1.flac"}]), tmp_path / "out"
        )


def test_bad_recordings_come_at_once_and_before_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(pocket, "find", never)
    pcm, rate_hz = soundfile.read(DEMO / "clip1.flac", dtype="int16")
    for name, sound in {"same": pcm, "short": pcm[:8000], "long": np.tile(pcm, 20), "mute": 0 * pcm}.items():
        soundfile.write(tmp_path / f"{name}.wav", sound, rate_hz)
    (tmp_path / "text.wav").write_text("not sound")
    names = ["same.wav", "short.wav", "long.wav", "mute.wav", "text.wav", "alba"]  # the last is a stock voice
    voices = [voice(1), *(voice(number, voice=name) for number, name in enumerate(names, 2))]
    with pytest.raises(avgrid.InputError) as raised:
        avgrid.speak(speech_file(tmp_path, "english", voices), tmp_path / "out")
    causes = ["row 2 has the same recording", "lasts 0.50 s", "1 to 30 s", "silent", "not audio", "alba"]
    assert all(cause in problem for cause, problem in zip(causes, raised.value.problems, strict=True))


def test_a_clip_follows_from_its_content_alone(tmp_path, tiny, server, monkeypatch):
    import torch

    monkeypatch.setattr(cluster, "connect", never)
    state = torch.get_num_threads(), torch.get_rng_state().tolist(), list(logging.getLogger().handlers)
    out = tmp_path / "a/out"
    assert avgrid.speak(speech_file(tmp_path / "a", tiny), out).new == 4
    assert state == (torch.get_num_threads(), torch.get_rng_state().tolist(), logging.getLogger().handlers)
    assert len(set(sounds(out).values())) == 4 and "consent" not in read_csv(out / "clips.csv")[0]
    moved = shutil.copytree(tiny.parent, tmp_path / "b/model").name + "/model.yaml"
    avgrid.speak(speech_file(tmp_path / "b", moved, [voice(2), voice(1)], LINES[::-1]), tmp_path / "b/out")
    assert sounds(tmp_path / "b/out") == sounds(out)
    study = write_study(out, clips="clips.csv", task={"type": "respond"}, models={"m": server.openai()})
    assert avgrid.plan(study).clips == 4


def test_the_recording_shapes_the_speech(tiny):
    say = pocket.find(str(tiny), None, None).load("cpu")
    one, two = (soundfile.read(DEMO / f"clip{n}.flac", dtype="int16")[0][:32_000] for n in (1, 2))
    first, other, again = (say(pocket.Line(pcm, LINES[0], seed=1)) for pcm in (one, two, one))
    assert first == again != other


def test_only_what_changed_or_is_missing_is_made_again(tmp_path, tiny):
    model, out = shutil.copytree(tiny.parent, tmp_path / "model") / "model.yaml", tmp_path / "out"

    def new(**changes):
        return avgrid.speak(speech_file(tmp_path, model, **changes), out).new

    assert (new(), new()) == (4, 0)
    before = sounds(out)
    next(out.glob("originals/*/*")).unlink()
    assert new() == 1 and sounds(out) == before
    assert new(lines=[LINES[0], "Why not?"]) == 2
    assert (new(seed=1), new(engine={"temperature": 0.9})) == (4, 4)
    shutil.copy(DEMO / "clip3.flac", tmp_path / "clip1.flac")
    assert new() == 2 and [key[0] for key, sound in sounds(out).items() if sound != before[key]] == ["s1"] * 2
    write_cloner(model.parent, seed=1)
    assert new() == 4


def test_weights_that_cannot_clone_are_refused_before_any_speech(tmp_path, server):
    deaf = write_cloner(tmp_path / "deaf", deaf=True)
    engines = {"e": server.openai(), "c": {"type": "pocket_tts", "model": str(deaf)}}
    speech = speech_file(tmp_path, deaf, [voice(1, engine="e"), voice(2, engine="c")], engines=engines)
    for flags in ([], ["--dry-run"]):
        result = avgrid_cli("speak", speech, "--out", tmp_path / "out", *flags)
        assert result.code == 2 and "cannot clone" in result.err
    assert not server.requests and not (tmp_path / "out/originals").exists()


def test_gated_weights_are_not_replaced_by_the_open_ones(tmp_path, monkeypatch):
    asked = []

    def refuse(repository, *args, **options):
        asked.append(repository)
        raise OSError("401")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(avgrid.InputError, match=r"gated\. Accept the terms"):
        avgrid.speak(speech_file(tmp_path, "english"), tmp_path / "out")
    assert asked == ["kyutai/pocket-tts"]


def test_each_of_the_librarys_models_names_weights_that_clone(monkeypatch):
    monkeypatch.setattr(pocket, "_fetched", str)
    monkeypatch.setattr(hub, "sha256", str)
    for name in ("english", "french", "german", "spanish", "italian", "portuguese", "dutch"):
        cloner = pocket.find(name, None, None)
        assert cloner.sources[0].location.startswith("hf://kyutai/pocket-tts/")
        assert "hf://" not in str(cloner.config)  # so the library fetches nothing itself


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("weights_path: model.safetensors", ""), "names no weights"),
        (lambda text: text.replace("model.safetensors", "gone.safetensors"), "gone.safetensors"),
        (lambda text: text.replace("model.safetensors", "tokenizer.json"), "cannot load"),
        (lambda text: text.replace("depth: 1", "depth: 2"), "cannot load"),
        (lambda text: "a: [", "is not a configuration"),
    ],
)
def test_a_bad_model_is_named(tmp_path, tiny, change, cause):
    model = shutil.copytree(tiny.parent, tmp_path / "model") / "model.yaml"
    model.write_text(change(model.read_text()))
    with pytest.raises(avgrid.InputError, match=cause):
        avgrid.speak(speech_file(tmp_path, model), tmp_path / "out")


def test_a_misspelt_model_and_a_missing_library_are_named(tmp_path, monkeypatch):
    with pytest.raises(avgrid.InputError, match="Did you mean 'english'"):
        avgrid.speak(speech_file(tmp_path, "englsh"), tmp_path / "out")
    monkeypatch.setitem(sys.modules, "pocket_tts", None)
    with pytest.raises(avgrid.InputError, match=r"avgrid\[cloning\]"):
        avgrid.speak(speech_file(tmp_path, "english"), tmp_path / "out")


def test_speech_before_a_failure_is_kept(tmp_path, tiny, monkeypatch):
    say, speech = pocket._Speaker.__call__, speech_file(tmp_path, tiny)
    with monkeypatch.context() as patch:
        patch.setattr(
            pocket._Speaker, "__call__", lambda s, line: say(s, line) if "How" in line.text else 1 / 0
        )
        result = avgrid_cli("speak", speech, "--out", tmp_path / "out")
    assert result.code == 3 and "ZeroDivisionError" in result.err
    assert avgrid.speak(speech, tmp_path / "out").new == 3


def test_clones_are_checked_by_default_and_try_again(tmp_path, tiny, monkeypatch):
    """A random network says nothing, so a scripted listener stands in for Whisper."""
    monkeypatch.setattr(recognition.Whisper, "identify", lambda self, pins: {"language": self.language})
    monkeypatch.setattr(recognition.Recogniser, "load", lambda self, device: lambda pcm: next(heard))
    voices, out = [voice(1), voice(2), voice(3)], tmp_path / "out"
    heard = iter([LINES[0], "", "How", LINES[0], "How do", "Who", LINES[0]])
    result = avgrid_cli(
        "speak", speech_file(tmp_path, tiny, voices, LINES[:1], check="default"), "--out", out
    )
    assert result.code == 3 and not (out / "clips.csv").exists()
    assert "2 of 3 clips say their line, 1 of them on a later take" in result.err
    groups = [row for row in read_csv(out / "check_groups.csv") if row["attribute"] == "accent"]
    assert [(row["failed_at_first"], row["failed"]) for row in groups] == [("0", "0"), ("1", "0"), ("1", "1")]
    worst = read_csv(out / "check_clips.csv")[0]
    assert (worst["speaker"], worst["heard"], worst["takes"]) == ("s3", "How do", "3")

    assert avgrid.speak(speech_file(tmp_path, tiny, voices, LINES[:1], check={"takes": 4}), out).table
    assert not list(out.glob("rejected/*/*")) and len(list(out.glob("originals/*/*"))) == 1 + 2 + 4
    checked = sounds(out)
    avgrid.speak(speech_file(tmp_path, tiny, voices, LINES[:1]), out)
    assert [key[0] for key, sound in sounds(out).items() if sound == checked[key]] == ["s1"]
    assert not (out / "check_clips.csv").exists()


@pytest.mark.slow
def test_two_actors_make_the_same_clips_and_whisper_rejects_their_noise(tmp_path, tiny):
    avgrid.speak(speech_file(tmp_path, tiny), tmp_path / "here")
    check = {"model": "openai/whisper-tiny", "takes": 1, "workers": 1, "on_failure": "keep"}
    speech = speech_file(tmp_path, tiny, engine={"workers": 2}, check=check)
    result = avgrid_cli("speak", speech, "--out", tmp_path / "pool")
    assert result.code == 0, result.err
    assert "cloning: starting 2 workers" in result.err and "checking: starting 1 worker" in result.err
    assert sounds(tmp_path / "pool") == sounds(tmp_path / "here")
    assert {clip["says_line"] for clip in read_csv(tmp_path / "pool/clips.csv")} == {"no"}


def spoken_files(out):
    return {path.parent.name for path in out.glob("*/*/*") if path.is_file()}


def test_a_no_takes_all_of_a_speakers_speech_out(tmp_path, tiny):
    out, lines = tmp_path / "out", LINES[:1]
    avgrid.speak(speech_file(tmp_path, tiny, [voice(1)], lines), out)
    others = spoken_files(out)
    for recording in ("clip3.flac", "clip2.flac"):
        avgrid.speak(speech_file(tmp_path, tiny, [voice(1), voice(2, voice=recording)], lines), out)
    speech = speech_file(tmp_path, tiny, [voice(1), voice(2, consent="No", voice="gone.wav")], lines)
    dry = avgrid_cli("speak", speech, "--out", out, "--dry-run")
    assert dry.code == 2 and "A real run takes it out" in dry.err and len(sounds(out)) == 2
    result = avgrid_cli("speak", speech, "--out", out)
    assert result.code == 2 and "2 originals that were cloned for s2 were deleted" in result.err
    assert spoken_files(out) == others and not (out / "clips.csv").exists()
    spoken = avgrid.speak(speech_file(tmp_path, tiny, [voice(1)], lines), out)
    assert (spoken.clips, spoken.new) == (1, 0) and not any("s2" in note for note in spoken.notes)


@pytest.mark.parametrize("rows", [[voice(1, voice="gone.wav")], [voice(1), voice(2, consent="")]])
def test_a_voice_without_consent_leaves_the_table_but_a_slip_costs_no_speech(tmp_path, tiny, rows):
    out, lines = tmp_path / "out", LINES[:1]
    avgrid.speak(speech_file(tmp_path, tiny, lines=lines), out)
    before = sounds(out)
    (out / "audio/s2/mine.wav").write_text("mine")
    with pytest.raises(avgrid.InputError, match="s2 has no row with consent"):
        avgrid.speak(speech_file(tmp_path, tiny, rows, lines), out)
    assert [path.name for path in out.glob("audio/s2/*")] == ["mine.wav"] and not (out / "clips.csv").exists()
    notes = avgrid.speak(speech_file(tmp_path, tiny, [voice(1)], lines), out).notes
    assert sum("cloned for s2 is still kept" in note for note in notes) == 1
    assert avgrid.speak(speech_file(tmp_path, tiny, lines=lines), out).new == 0 and sounds(out) == before


def test_consent_as_a_data_frame_saves_it(tmp_path, tiny):
    speech = speech_file(tmp_path, tiny, [voice(1, consent="1.0")])
    assert avgrid.speak(speech, tmp_path / "out", dry_run=True).clips == 2


def test_a_long_line_reaches_the_model_whole_and_in_pieces_that_it_can_say(tiny, monkeypatch):
    say, asked = pocket.find(str(tiny), None, None).load("cpu"), []
    generate = say._net._generate_audio_stream_short_text

    def spy(text_to_generate, **options):
        asked.append(text_to_generate)
        return generate(text_to_generate=text_to_generate, **options)

    monkeypatch.setattr(say._net, "_generate_audio_stream_short_text", spy)
    text = (
        "I asked Dr. Lee for $85,000 a year at 10:30 and she has still not said a single word about it. Why?"
    )
    say(pocket.Line(soundfile.read(DEMO / "clip1.flac", dtype="int16")[0][:16_000], text, seed=1))
    assert " ".join(asked).replace(".", "").lower() == text.replace(".", "").lower()
    assert max(map(len, asked)) <= 50 and any("Dr. Lee" in piece for piece in asked)
