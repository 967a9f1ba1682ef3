import shutil
import subprocess

import numpy as np
import pytest

import avgrid
from avgrid.datasets.formats.commands import understand
from avgrid.errors import InputError
from avgrid.stimuli.media import audio
from support.corpora import cut, imported, record, write_files
from support.studies import avgrid_cli, read_csv, write_study


def test_speechocean(data, tmp_path):
    out, test = tmp_path / "clips.csv", data("speechocean/test")
    assert avgrid_cli("import", "kaldi", test.parent, "--out", out).code == 0
    rows = read_csv(out)
    assert rows == read_csv(avgrid.import_dataset("kaldi", test, tmp_path / "again.csv").path)
    who, gender, age, text = (
        dict(line.split(None, 1) for line in (test / name).read_text().splitlines())
        for name in ("utt2spk", "spk2gender", "spk2age", "text")
    )
    assert [(row["clip_id"], row["text"], row["speaker"], row["gender"], row["age"]) for row in rows] == [
        (name, text[name], speaker, gender[speaker], age[speaker]) for name, speaker in who.items()
    ]
    assert all(row["audio"].endswith(f"SPEAKER{row['speaker']}/{row['clip_id']}.WAV") for row in rows)
    study = write_study(
        tmp_path, clips="clips.csv", models={"m": {"type": "fake"}}, analysis={"compare": ["gender"]}
    )
    assert avgrid.plan(study).clips == 183


def test_segments_and_attributes_under_a_recipes_root(tmp_path):
    first, second = (record(tmp_path / f"recipe/downloads/my talk {n}.wav", n, seconds=2) for n in (1, 2))
    folder = write_files(
        tmp_path / "recipe/data/test",
        wav_scp="\ufeffr1\tdownloads/my talk 1.wav\r\n\r\nr2  downloads\\my talk 2.wav \r\nr3 spare.wav\r\n",
        segments="001 r1 0 0.5\n002 r1 0.75 -1\n003 r2 1 1.5\nshort r2 0 0.18\nmute r2 0 1\ngap r2 0 1\n",
        text="001 NA\n002\tNone  of\tit\n003 =1+1\nshort Oh\nmute\nlost Hi\n"
        "gap ignore_time_segment_in_scoring",
        spk2utt="01 001 002\n1 003\n",
        spk2gender="01 f\n1 m\n",
        spk2accent="01 New Zealand\n",
        utt2offset="001 a\n002 b\n003 c\n",
        reco2room="r1 hall\nr2 car\n",
    )
    found = imported("kaldi", folder, tmp_path)
    assert found.column("clip_id", "text", "speaker", "gender", "accent", "room", "source_offset") == [
        ("001", "NA", "01", "f", "New Zealand", "hall", "a"),
        ("002", "None of it", "01", "f", "New Zealand", "hall", "b"),
        ("003", " =1+1", "1", "m", "", "car", "c"),
    ]
    found.hears(cut(first, 0, 0.5), cut(first, 0.75), cut(second, 1, 1.5))
    for said in ("1 (short)", "1 (mute)", "1 (gap)", "1 (lost)", "1 (r3)", "lacks 1 of 2 speakers"):
        assert said in found.notes


CALL = {"text": "a Hello\nb Who is it\n", "utt2spk": "a anna\nb ben\n"}
APART = "a A 0 1\nb B 0.5 2\n"


@pytest.mark.parametrize(
    "files",
    [
        {"wav_scp": "A call.sph\nB call.sph", "reco2file_and_channel": "A call A\nB call B"},
        {"wav_scp": "A call.sph\nB call.sph", "reco2file_and_channel": "A call 1\nB call 2"},
        {"wav_scp": "A sph2pipe -f wav -p -c 1 call.sph |\nB $ROOT/sph2pipe -f wav -p -c 2 call.sph|"},
        {"wav_scp": "A sox call.sph -t wav - remix 1 |\nB sox call.sph -c 1 -t wav - remix 2 |"},
        {"wav_scp": "call call.sph", "segments": "a call 0 1 0\nb call 0.5 2 1\n"},
    ],
)
def test_each_side_of_a_call_is_heard_alone(tmp_path, files):
    left, right = record(tmp_path / "call.sph", 0, seconds=2, channels=2, format="NIST")
    found = imported("kaldi", write_files(tmp_path, **CALL | {"segments": APART} | files), tmp_path)
    found.hears(cut(left, 0, 1), cut(right, 0.5, 2))


def test_a_call_whose_sides_are_not_stated_is_refused(tmp_path):
    left, right = record(tmp_path / "call.wav", 0, seconds=2, channels=2)
    write_files(tmp_path, **CALL, wav_scp="A call.wav\nB call.wav", segments=APART)
    with pytest.raises(InputError, match=r"segments, line 1: .* 2 channels, and nothing says which"):
        imported("kaldi", tmp_path, tmp_path)
    write_files(tmp_path, wav_scp="A sox call.wav -c 1 -t wav - |\nB call.wav", segments="a A 0 1")
    np.testing.assert_allclose(
        imported("kaldi", tmp_path, tmp_path).heard["a"], cut(left / 2 + right / 2, 0, 1), atol=0.5
    )
    write_files(tmp_path, segments="b B 1 2")
    found = imported("kaldi", tmp_path, tmp_path)
    found.hears(cut(left, 1, 2))
    assert "get the first, as in Kaldi: 1" in found.notes


def test_a_side_of_a_file_that_is_not_there_yet_is_refused(tmp_path):
    left, _ = record(tmp_path / "here.wav", 0, seconds=2, channels=2)
    sides = "A here A\nB later B"
    write_files(
        tmp_path, **CALL, wav_scp="A here.wav\nB later.wav", segments=APART, reco2file_and_channel=sides
    )
    with pytest.raises(InputError, match=r"later.wav is not there"):
        imported("kaldi", tmp_path, tmp_path)
    imported("kaldi", tmp_path, tmp_path, present=True).hears(cut(left, 0, 1))


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("flac -c -d -s 'a b.flac' |", None),
        ('/usr/bin/flac -cds --totally-silent "a b.flac" 2>/dev/null |', None),
        ("cat a\\ b.flac |", None),
        ("sox -t flac 'a b.flac' -r 16k -b16 -e signed-integer -t wav - rate -v 16000 |", None),
        ("flac -cds 'a b.flac' | sox -t wav - -t wav - remix 2 | sox - -t wav - remix 1 |", 1),
        ("ffmpeg -v 8 -i 'a b.flac' -f wav -ar 16000 -ab 16 -ac 1 - |", None),
        ("ffmpeg -threads 1 -i 'a b.flac' -ar 16000 -map_channel 0.0.1 -f wav pipe:1 |", 1),
    ],
)
def test_commands_that_only_decode(command, channel):
    played = understand(command)
    assert (played.file, played.channel) == ("a b.flac", channel)


@pytest.mark.parametrize(
    "command",
    [
        "sox a.wav -t wav - speed 1.1 |",
        "sox a.wav -t wav - trim 1 2 |",
        "sox a.wav -t wav - remix 1 2 |",
        "sox a.wav -t wav - remix 1,2 |",
        "sox --vol 0.5 a.wav -t wav - |",
        "sox -r 8000 a.wav -t wav - |",
        "sox -m a.wav b.wav -t wav - |",
        "sox a.wav b.wav -t wav - |",
        "sox a.wav -e u-law -t wav - |",
        "sox a.wav -t mp3 - | sox -t mp3 - -t wav - |",
        "sox a.wav -r 8000 -t wav - |",
        "ffmpeg -ss 1 -i a.wav -f wav - |",
        "ffmpeg -i a.wav -af volume=2 -f wav - |",
        "ffmpeg -i a.wav -map_channel 0.0.0 -map_channel 0.0.0 -f wav - |",
        "flac -cds --skip=100 a.wav |",
        "sph2pipe -f wav -t 0:1 a.wav |",
        "cat a.wav a.wav |",
        "cat a.wav | wav-reverberate - - |",
        "touch ran |",
        "cat a.wav; touch ran |",
        "cat $(touch ran) |",
        "cat 'a.wav |",
        "|",
        "wav.ark:17",
    ],
)
def test_other_commands_are_refused_and_never_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    record(tmp_path / "a.wav", 0)
    with pytest.raises(InputError, match=r"wav.scp, line 1: .*(runs no command|archive)"):
        imported("kaldi", write_files(tmp_path, wav_scp=f"a {command}", text="a Hello"), tmp_path)
    assert not (tmp_path / "ran").exists() and not (tmp_path / "out/clips.csv").exists()


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize("options", ["-ac 1", "-af 'pan=mono|c0=c1' -ar 16000"])
def test_ffmpeg_gives_the_same_sound(tmp_path, options):
    record(tmp_path / "a.flac", 0, channels=2)
    command = f"ffmpeg -v error -i a.flac {options} -f wav -"
    theirs = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, check=True).stdout
    found = imported("kaldi", write_files(tmp_path, wav_scp=f"a {command} |", text="a Hello"), tmp_path)
    np.testing.assert_allclose(found.heard["a"], audio.decode(theirs, "theirs"), atol=1)


def test_a_namesake_never_stands_in_for_a_recording(tmp_path):
    own = record(tmp_path / "data/test/wav/1.wav", 0)
    for n, name in enumerate(["wav/1.wav", "wav/2.wav", "data/wav/1.wav"], 1):
        record(tmp_path / name, n)
    folder = write_files(tmp_path / "data/test", wav_scp="a wav/1.wav\nb wav/2.wav", text="a A\nb B")
    imported("kaldi", folder, tmp_path, present=True).hears(own)
    shutil.rmtree(folder / "wav")
    with pytest.raises(InputError, match=r"could start at .* --media-root"):
        imported("kaldi", folder, tmp_path)
    assert len(imported("kaldi", folder, tmp_path, media_root=tmp_path).heard) == 2


def test_paths_of_another_machine(tmp_path):
    sounds = [record(tmp_path / f"disk/corpus/{who}/1.wav", n) for n, who in enumerate("ab")]
    scp = "a /export/b01/corpus/a/1.wav\nb /export/b01/corpus/b/1.wav"
    folder = write_files(tmp_path / "data", wav_scp=scp, text="a A\nb B", utt2spk="a a\nb b")
    with pytest.raises(InputError, match=r"not found .* --media-root"):
        imported("kaldi", folder, tmp_path)
    found = imported("kaldi", folder, tmp_path, media_root=tmp_path / "disk")
    found.hears(*sounds)
    assert "start with /export/b01/ " in found.notes
    assert found.column("speaker") == ["", ""] and "does not say who speaks" in found.notes


def test_a_split_is_asked_for(tmp_path):
    for n, split in enumerate(["dev", "test", "test/split2/1"]):
        record(tmp_path / f"{n}.wav", n)
        write_files(tmp_path / "data" / split, wav_scp=f"a {n}.wav", text=f"a {split}")
    with pytest.raises(InputError, match=r"several splits: dev, test\. Name one with --split"):
        imported("kaldi", tmp_path, tmp_path)
    assert imported("kaldi", tmp_path, tmp_path, split="test").column("text") == ["test"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"text": "a One\na Two"}, "text, line 2: an earlier line"),
        ({"text": "a,One"}, "text has a,One, but the utterances are a"),
        ({"spk2age": "24 30"}, "spk2age describes 24, but the speakers are 0024"),
        ({"utt2spk": "b 0024"}, "utt2spk has b, but"),
        ({"utt2spk": "a 0024 f"}, "utt2spk, line 1"),
        ({"segments": "a a 0,1 0,4"}, "segments, line 1: this is not a segment"),
        ({"segments": "a a 0.4 0.1"}, "segments, line 1: it runs from"),
        ({"segments": "a b 0 0.4"}, "no recording 'b'"),
        ({"segments": "a a 0 0.4 1"}, "channel 2, counting from 1, but"),
        ({"segments": "a a 0 400"}, "segments, line 1: .*lasts 0.50 s"),
        ({"wav_scp": "a https://example.org/a.wav"}, "names no file on a disk"),
    ],
)
def test_faults_are_named(tmp_path, files, cause):
    record(tmp_path / "a.wav", 0)
    write_files(tmp_path, **{"wav_scp": "a a.wav", "text": "a One", "utt2spk": "a 0024"} | files)
    with pytest.raises(InputError, match=cause):
        avgrid.import_dataset("kaldi", tmp_path, tmp_path / "clips.csv")
