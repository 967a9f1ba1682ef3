"""A recording is heard whole or refused, and a clip is the part of it that its row names."""

import io
import struct
from functools import cache

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import avgrid
from avgrid import files
from avgrid.errors import InputError
from avgrid.stimuli.media import audio, footage
from avgrid.study.design import prepare
from fake_models import SEEN
from support.studies import toy_study, write_study, write_table


def tone(seed, rate_hz, seconds=1.2):
    time = np.arange(round(rate_hz * seconds)) / rate_hz
    hiss = np.random.default_rng(seed).normal(0, 0.02, len(time))
    return 0.4 * np.sin(2 * np.pi * (300 + 200 * seed) * time) + hiss


def by_libsndfile(kind, subtype="PCM_16", **options):
    def make(samples, rate_hz):
        soundfile.write(file := io.BytesIO(), samples, rate_hz, subtype, format=kind, **options)
        return file.getvalue()

    return make


class Pipe(io.BytesIO):
    """A muxer cannot go back to correct its header."""

    def seekable(self):
        return False


def by_ffmpeg(kind, codec, file=io.BytesIO, **options):
    def make(samples, rate_hz):
        with av.open(written := file(), "w", format=kind, options=options) as container:
            stream = container.add_stream(codec, rate_hz, layout="mono")
            frame = av.AudioFrame.from_ndarray(np.float32([samples]), format="fltp", layout="mono")
            frame.sample_rate, frame.pts = rate_hz, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return written.getvalue()

    return make


def tagged(make):
    return lambda *sound: make(*sound) + b"TAG" + b"title".ljust(125, b"\0")


# A file that is cut short shows it, by a length in its header or by half of a frame.
MEASURED = {
    **{
        kind.lower(): by_libsndfile(kind)
        for kind in ("WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC")
    },
    "big-endian wav": by_libsndfile("WAV", endian="BIG"),
    "vorbis": by_libsndfile("OGG", "VORBIS"),
    "opus": by_ffmpeg("ogg", "libopus"),
    "flac in ogg": by_ffmpeg("ogg", "flac"),
    "mp3": by_ffmpeg("mp3", "libmp3lame"),
    "mp3 without a tag": by_libsndfile("MP3", "MPEG_LAYER_III"),
    "mp3 with a last tag": tagged(by_ffmpeg("mp3", "libmp3lame", id3v2_version="0")),
    "streamed mp3": by_ffmpeg("mp3", "libmp3lame", Pipe),
    "aac": by_ffmpeg("adts", "aac"),
    "m4a": by_ffmpeg("ipod", "aac"),
    "streamed m4a": by_ffmpeg("mp4", "aac", Pipe, movflags="empty_moov", frag_duration="300000"),
    "webm": by_ffmpeg("webm", "libopus"),
    "streamed webm": by_ffmpeg("webm", "libopus", Pipe),
    "streamed flac in matroska": by_ffmpeg("matroska", "flac", Pipe),
    "avi": by_ffmpeg("avi", "pcm_s16le"),
}
KINDS = MEASURED | {
    "streamed wav": by_ffmpeg("wav", "pcm_s16le", Pipe),
    "streamed aiff": by_ffmpeg("aiff", "pcm_s16be", Pipe),
    "streamed au": by_ffmpeg("au", "pcm_s16be", Pipe),
    "streamed w64": by_ffmpeg("w64", "pcm_s16le", Pipe),
    "streamed flac": by_ffmpeg("flac", "flac", Pipe),
}


@cache
def recorded(kind, seed=0, rate_hz=16_000):
    return KINDS[kind](tone(seed, rate_hz), rate_hz)


def pitches(pcm):
    """The tones that are heard, in order, by their seeds. Each must last about as long as it did."""
    windows = pcm[: len(pcm) // 800 * 800].reshape(-1, 800)
    seeds = ((np.abs(np.fft.rfft(windows)).argmax(axis=1) * 20 - 300) / 200)[windows.std(axis=1) > 3000]
    return [int(seed) for seed in dict.fromkeys(seeds) if 22 <= (seeds == seed).sum() <= 26]


@pytest.mark.parametrize("kind", KINDS)
def test_files_that_were_joined_are_all_heard(kind):
    first, second = recorded(kind), recorded(kind, 1)
    alone = [audio.decode(data, "x") for data in (first, second)]
    together = audio.decode(first + second, "x")
    assert pitches(alone[0]) == [0] and pitches(together) == [0, 1]
    assert abs(len(together) - sum(map(len, alone))) <= 16
    assert pitches(audio.decode(first + recorded(kind, 1, 48_000) + recorded(kind, 2), "x")) == [0, 1, 2]


@settings(max_examples=40)
@given(st.sampled_from(list(MEASURED)), st.sampled_from(list(KINDS)))
def test_files_of_two_kinds_are_both_heard(first, second):
    assert pitches(audio.decode(recorded(first) + recorded(second, 1), "x")) == [0, 1]


@pytest.mark.parametrize("kind", MEASURED)
def test_a_file_that_was_cut_is_refused(kind):
    data = recorded(kind)
    for before in (b"", data):
        with pytest.raises(InputError, match=r"early|middle of a|damaged"):
            audio.decode(before + data[: len(data) * 3 // 4 + 1], "x")


def sized(wav, size):
    at = wav.index(b"data") + 4
    whole = min(size + 36, 0xFFFF_FFFF) if size else 0
    return b"RIFF" + whole.to_bytes(4, "little") + wav[8:at] + size.to_bytes(4, "little") + wav[at + 4 :]


@pytest.mark.parametrize(
    "size", [0, 0xFFFF_FFFF, 0x7FFF_F000, 0x3FFF_FFFF, 2_000_000_000, 999_999_963, 1_234_567_890]
)
def test_a_streaming_programs_placeholder_is_no_length(size):
    wav = recorded("wav")
    notes = b"LIST\x04\0\0\0INFO"
    for data in (sized(wav, size), sized(wav, size) + notes):
        assert np.array_equal(audio.decode(data, "x"), audio.decode(wav, "x"))
    assert len(audio.decode(sized(wav, size) * 2, "x")) == 2 * 19_200


def test_tags_and_padding_are_not_sound_but_other_bytes_may_be():
    wav = recorded("wav")
    for more in (
        bytes(5000),
        b"TAG" + bytes(125),
        b"ID3\x03\0\0\0\0\x10\0" + b"a" * 2048,
        b"note\0\x10\0\0" + b"a" * 4096,
    ):
        assert np.array_equal(audio.decode(wav + more, "x"), audio.decode(wav, "x"))
    with pytest.raises(InputError, match="after the end that its header gives"):
        audio.decode(sized(wav, 8000), "x")


def ape_tag(header):
    item = struct.pack("<II", 3000, 2) + b"Cover Art (Front)\0" + np.random.default_rng(0).bytes(3000)
    first, last = (
        b"APETAGEX" + struct.pack("<IIII8x", 2000, len(item) + 32, 1, flags << 28)
        for flags in (10, 8 * header)
    )
    return first * header + item + last


@pytest.mark.parametrize("kind", ["mp3", "streamed mp3", "aac", "wav", "streamed wav", "ac3"])
def test_tags_at_the_end_change_nothing(kind):
    data = by_ffmpeg(kind, kind)(tone(0, 48_000), 48_000) if kind == "ac3" else recorded(kind)
    lyrics = b"LYRICSBEGINLYR02000" + b"la" * 1000 + b"002019LYRICS200TAG" + bytes(125)
    endings = [ape_tag(True), ape_tag(False), ape_tag(True) + lyrics]
    if "mp3" in kind:
        endings += [bytes(4096), b"\r\n", b"ID3\x03\0\0\0\0\x10\0" + b"a" * 2048]
    for ending in endings:
        assert np.array_equal(audio.decode(data + ending, "x"), audio.decode(data, "x"))


@pytest.mark.parametrize(
    ("kind", "options"), [("asf", {}), ("mpeg", {}), ("vob", {}), ("mpegts", {"mpegts_m2ts_mode": "1"})]
)
def test_the_files_of_older_cameras_are_refused_if_they_were_cut(kind, options):
    data = by_ffmpeg(kind, "ac3", **options)(tone(0, 48_000), 48_000)
    assert pitches(audio.decode(data, "x")) == [0]
    with pytest.raises(InputError, match=r"bytes early|middle of a"):
        audio.decode(data[: len(data) * 3 // 4 + 111], "x")


def test_an_mp3_whose_end_was_never_downloaded_is_refused():
    for ending in (bytes(50_000), b"\xff\xf3"):
        with pytest.raises(InputError, match="damaged"):
            audio.decode(recorded("streamed mp3") + ending, "x")


def paused(kind, codec):
    """Two tones, and between them 2 s for which the file holds nothing."""
    whole = by_ffmpeg(kind, codec)(np.r_[tone(0, 48_000), np.zeros(96_000), tone(1, 48_000)], 48_000)
    with av.open(io.BytesIO(whole)) as source, av.open(file := io.BytesIO(), "w", format=kind) as output:
        stream = output.add_stream_from_template(source.streams[0])
        for packet in source.demux():
            if packet.size and not 1.3 < packet.pts * packet.time_base < 3.1:
                packet.stream = stream
                output.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize(("kind", "codec"), [("webm", "libopus"), ("mp4", "aac"), ("flv", "aac")])
def test_times_are_a_players_where_a_recorder_left_out_the_pauses(tmp_path, kind, codec):
    (tmp_path / "a").write_bytes(data := paused(kind, codec))
    assert pitches(audio.decode(data, "x", 3.2, 4.4)) == [1]
    rows = [{"start_s": "", "end_s": ""}, {"start_s": 0.1, "end_s": 1}, {"start_s": 3.2, "end_s": ""}]
    for table in ("clips", "samples"):
        items = prepare(str(study_of(tmp_path, rows, table))).materials.items
        assert [item.was_hidden for item in items.values()] == [True, False, True]


def test_an_ogg_file_with_a_bad_or_missing_page_is_refused():
    data = by_ffmpeg("ogg", "libopus", page_duration="200000")(tone(0, 16_000), 16_000)
    pages = [b"OggS" + page for page in data.split(b"OggS")[1:]]
    for page in (b"", pages[4][:-1] + bytes([pages[4][-1] ^ 1]), b"Oggs" + pages[4][4:]):
        with pytest.raises(InputError, match="damaged or missing page"):
            audio.decode(b"".join([*pages[:4], page, *pages[5:]]), "x")


def filmed(kind, **options):
    with av.open(file := io.BytesIO(), "w", format=kind, options=options) as container:
        stream = container.add_stream("mpeg4" if kind == "avi" else "libx264", 25, width=32, height=32)
        for pixels in np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode(None))
    return file.getvalue()


@pytest.mark.parametrize("kind", ["mp4", "matroska", "avi", "mpegts", "flv"])
def test_videos_that_were_joined_or_cut_are_refused(kind):
    data = filmed(kind)
    assert footage.probe(data, "x").duration_s == pytest.approx(0.8, abs=0.1)
    with pytest.raises(InputError, match="several videos end to end"):
        footage.probe(data * 2, "x")
    with pytest.raises(InputError, match=r"bytes early|middle of a|damaged"):
        footage.probe(data[: len(data) * 3 // 4 + 1], "x")


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 80), st.integers(1, 15)), min_size=2, max_size=5))
def test_parts_in_any_order_are_those_of_the_whole(parts):
    data = recorded("streamed mp3") * 8
    recording, whole = audio.Recording(data, "x"), audio.decode(data, "x")
    for start, length in parts:
        found = recording.part(start / 10, (start + length) / 10).pcm
        assert np.array_equal(found, whole[1600 * start : 1600 * (start + length)])


def study_of(folder, rows, table="clips", **settings):
    ids = [{f"{table[:-1]}_id": f"c{n}", "audio": "a", "text": "one"} | row for n, row in enumerate(rows)]
    write_table(folder / "table.csv", ids)
    models = {"m": {"type": "scripted", "replies": ["one"], "inputs": ["audio"]}}
    return write_study(folder, **{table: "table.csv", "models": models} | settings)


def is_keyed_by_files_alone(study):
    """For each clip or sample and noise, whether its sound has the key that it had in format 1."""
    design = prepare(str(study))
    noises = {
        name: noise and {"file": files.sha256(noise.file), "snr_db": noise.snr_db}
        for name, noise in design.study.noise.items()
    }
    return [
        sound.key(item) == files.digest({"recipe": 1, "audio": item.audio.sha256, "noise": noises[name]})
        for item in design.materials.items.values()
        for name, sound in design.materials.sounds.items()
    ]


@pytest.mark.parametrize("table", ["clips", "samples"])
@pytest.mark.parametrize(
    "rows",
    [
        [{"start_s": 0, "end_s": 1.2}, {"start_s": "0:01.2", "end_s": 2.6}],
        [{"start_s": "", "end_s": 1.2}, {"start_s": 1.2, "end_s": ""}],
        [{"offset": 0, "duration": 1.2}, {"offset": 1.2, "duration": 1.2}],
        [{"offset": "", "duration": 1.2}, {"offset": 1.2, "duration": 1.2}],
        [{"start_s": "00:00:01,200", "end_s": "NA"}, {"start_s": "nan", "end_s": "1,2"}],
    ],
)
def test_each_row_is_its_own_part_of_the_recording(tmp_path, without_ray, table, rows):
    (tmp_path / "a").write_bytes(recorded("flac") + recorded("flac", 1))
    SEEN.clear()
    assert "identical" not in str(avgrid.plan(study_of(tmp_path, rows, table)).notes)
    avgrid.run(tmp_path / "study.yaml", tmp_path / "run", quiet=True)
    expected = [audio.to_float(audio.decode(recorded("flac", seed), "x")).tobytes() for seed in (0, 1)]
    assert sorted(request.audio.tobytes() for request in SEEN) == sorted(expected)


@pytest.mark.parametrize("table", ["clips", "samples"])
def test_the_parts_of_long_files_are_decoded_in_one_pass(tmp_path, without_ray, monkeypatch, table):
    whole = {}
    for seed, name in enumerate("ab"):
        (tmp_path / name).write_bytes(data := KINDS["mp3"](tone(seed, 22_050, 4), 22_050))
        whole[name] = audio.to_float(audio.decode(data, name))
    parts = [(name, start) for start in (3, 0, 2, 1) for name in whole]
    study = study_of(tmp_path, [{"audio": n, "start_s": s, "end_s": s + 0.9} for n, s in parts], table)
    expected = sorted(whole[name][16_000 * start :][:14_400].tobytes() for name, start in parts)
    passes, blocks = [], audio._blocks
    monkeypatch.setattr(audio, "_blocks", lambda *given: passes.append(1) or blocks(*given))
    assert list(prepare(str(study)).materials.items) == [f"c{n}" for n in range(8)] and len(passes) == 2
    for run, count in (("kept", 2), ("no room", 8)):
        SEEN.clear()
        passes.clear()
        avgrid.run(study, tmp_path / run, quiet=True)
        assert sorted(request.audio.tobytes() for request in SEEN) == expected and len(passes) == 2 + count
        monkeypatch.setattr("avgrid.stimuli.media.cache._KEPT_BYTES", 0)


def test_a_clip_that_was_heard_whole_keeps_its_key(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(recorded("wav"))
    spans = [("", 0.5), (0, 1.2), (0, 1.17), (0, 1.5), (0, 0.5), (0.5, 0.7)]
    rows = [{"offset": offset, "duration": duration} for offset, duration in spans]
    rows[0]["audio"] = "b"
    for table in ("clips", "samples"):
        assert is_keyed_by_files_alone(study_of(tmp_path, rows, table)) == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("kind", "was_whole"),
    [
        ("wav", False),
        ("vorbis", False),
        ("flac", False),
        ("m4a", False),
        ("aac", True),
        ("streamed wav", True),
    ],
)
def test_a_joined_file_gets_a_new_key_only_if_part_of_it_was_lost(tmp_path, kind, was_whole):
    (tmp_path / "a").write_bytes(recorded(kind) + recorded(kind, 1))
    for table in ("clips", "samples"):
        assert is_keyed_by_files_alone(study_of(tmp_path, [{}], table)) == [was_whole]


def test_joined_noise_changes_the_keys_of_the_clips_that_reach_past_its_first_file(tmp_path):
    (tmp_path / "noise").write_bytes(recorded("wav") + recorded("wav", 1))
    for name, seconds in (("short", 1), ("long", 2)):
        (tmp_path / name).write_bytes(KINDS["wav"](tone(2, 16_000, seconds), 16_000))
    noise = {"clean": None, "loud": {"file": "noise", "snr_db": 0}}
    study = study_of(tmp_path, [{"audio": "short"}, {"audio": "long"}], noise=noise)
    assert is_keyed_by_files_alone(study) == [True, True, True, False]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"start_s": 1, "end_s": 0.5}], "end_s must come after it"),
        ([{"start_s": 0, "end_s": 1200}], "lasts 1.20 s, but end_s is 1200"),
        ([{"offset": "soon", "duration": 1}], "the offset 'soon' is not a time"),
        ([{"start_s": 0.5, "end_s": 1, "offset": 0, "duration": 1}], "disagree"),
        ([{"start_s": 0.5, "end_s": 0.6}], "that part of .* lasts 0.10 s"),
        ([{"from": 0, "to": 0.5}, {"from": 0.5, "to": 1}], "row 3: an earlier row has the same file"),
        ([{"Segment Start (s)": 0}, {"Segment Start (s)": 0.5}], "an earlier row has the same file"),
        ([{"start_s": 0.2, "duration": 0.5}], "duration is not read, so the part would end"),
        ([{"start_s": 0.2, "end": 0.7}], "end is not read"),
        ([{"offset": 0.2, "end_s": 0.7}], "offset is not read, so the part would start"),
        ([{"start_s": "00:00:00:01"}], "is not a time"),
        ([{"start_s": "1:-59.5"}], "is not a time"),
    ],
)
def test_times_that_name_no_clear_part_are_refused(tmp_path, rows, message):
    (tmp_path / "a").write_bytes(recorded("wav"))
    with pytest.raises(InputError, match=message):
        avgrid.plan(study_of(tmp_path, rows))


def test_two_parts_of_one_file_have_videos_of_their_own(tmp_path, without_ray):
    (tmp_path / "a").write_bytes(recorded("wav"))
    toy_study(tmp_path, face_count=1)
    models = {"m": {"type": "scripted", "replies": ["one"], "inputs": ["audio", "frames"]}}
    rows = [{"start_s": 0, "end_s": 0.4}, {"start_s": 0.4, "end_s": 1.2}]
    SEEN.clear()
    avgrid.run(study_of(tmp_path, rows, faces="faces.csv", models=models), tmp_path / "run", quiet=True)
    assert sorted(len(request.frames) for request in SEEN) == [10, 20]
    assert len({request.picture_key for request in SEEN}) == 2


@pytest.mark.parametrize("table", ["clips", "samples"])
def test_too_many_cells_are_refused_before_any_file_is_opened(tmp_path, table):
    study = study_of(tmp_path, [{}] * 5, table, repeats=2, limits={"cells": 9})
    with pytest.raises(InputError) as raised:  # the recording does not exist
        avgrid.plan(study)
    assert len(raised.value.problems) == 1 and "has 10 cells" in str(raised.value)
    (tmp_path / "a").write_bytes(recorded("wav"))
    assert avgrid.plan(study_of(tmp_path, [{}] * 5, table, repeats=2, limits={"cells": 10})).cells == 10
