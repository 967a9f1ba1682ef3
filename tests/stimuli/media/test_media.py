"""Recordings, photographs and videos as people have them, each against the clean file."""

import io
import struct
import tracemalloc
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from PIL import Image, ImageCms

from avgrid.errors import InputError
from avgrid.stimuli.media import audio, footage, images

SECONDS = 1.5


def voice(rate_hz, seconds=SECONDS):
    """A rising tone, so that any shift in time shows. It fades at both ends."""
    t = np.arange(round(rate_hz * seconds)) / rate_hz
    return 0.5 * np.sin(2 * np.pi * (200 * t + 300 * t**2)) * np.sin(np.pi * t / seconds) ** 2


def sound_file(samples, rate_hz, kind="WAV", subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, rate_hz, format=kind, subtype=subtype)
    return file.getvalue()


def add_sound(container, stream, samples, rate_hz):
    frame = av.AudioFrame.from_ndarray(np.float32([samples, samples]), format="fltp", layout="stereo")
    frame.sample_rate, frame.pts = rate_hz, 0
    container.mux([*stream.encode(frame), *stream.encode(None)])


def compressed(kind, codec, rate_hz, **options):
    with av.open(file := io.BytesIO(), "w", format=kind) as container:
        stream = container.add_stream(codec, rate_hz, options=options)
        add_sound(container, stream, voice(rate_hz), rate_hz)
    return file.getvalue()


def snr_db(pcm):
    clean = voice(16_000)
    assert -16 <= len(pcm) - len(clean) <= 500  # a codec may pad its last frame
    error = np.resize(audio.to_float(pcm), len(clean)) - clean
    return 10 * np.log10(np.sum(clean**2) / np.sum(error**2))


def test_a_clean_recording_keeps_its_exact_samples():
    pcm = np.random.default_rng(0).integers(-32_768, 32_768, 5000).astype(np.int16)
    assert np.array_equal(audio.decode(sound_file(pcm, 16_000), "x"), pcm)


@pytest.mark.parametrize("rate_hz", [8000, 11_025, 22_050, 32_000, 44_100, 48_000, 96_000])
def test_any_rate(rate_hz):
    assert snr_db(audio.decode(sound_file(voice(rate_hz), rate_hz), "x")) > 60


@pytest.mark.parametrize(
    "form",
    ["WAV PCM_24", "WAV PCM_32", "WAV FLOAT", "WAV DOUBLE", "FLAC PCM_16", "FLAC PCM_24", "AIFF PCM_16"],
)
def test_any_depth_in_stereo(form):
    stereo = np.outer(voice(48_000), [1.5, 0.5])
    assert snr_db(audio.decode(sound_file(stereo, 48_000, *form.split()), "x")) > 60


@pytest.mark.parametrize(
    "make",
    [
        lambda: compressed("mp3", "libmp3lame", 44_100),
        lambda: sound_file(voice(32_000), 32_000, "MP3", "MPEG_LAYER_III"),
        lambda: compressed("ipod", "aac", 44_100),
        lambda: compressed("ipod", "alac", 44_100),
        lambda: compressed("ogg", "libopus", 48_000),
        lambda: compressed("webm", "libopus", 48_000),
        lambda: sound_file(voice(44_100), 44_100, "OGG", "VORBIS"),
    ],
    ids=["mp3", "mp3 of varying bit rate", "m4a", "lossless m4a", "opus", "webm", "vorbis"],
)
def test_compressed_recordings_stay_in_step(make):
    assert snr_db(audio.decode(make(), "x")) > 20


def test_what_is_too_high_to_keep_does_not_fold_back():
    whistle = 0.3 * np.sin(2 * np.pi * 13_000 * np.arange(72_000) / 48_000) * np.hanning(72_000)
    assert snr_db(audio.decode(sound_file(voice(48_000) + whistle, 48_000), "x")) > 60


def test_floats_past_full_scale_are_turned_down_not_clipped():
    pcm = audio.decode(sound_file(voice(16_000) * 8, 16_000, subtype="FLOAT"), "x")
    assert snr_db(pcm * np.abs(voice(16_000)).max()) > 60


def test_one_dead_channel_only_lowers_the_level():
    assert snr_db(audio.decode(sound_file(np.outer(voice(16_000), [1, 0]), 16_000), "x") * 2) > 60


def test_a_part_of_a_recording():
    data = sound_file(voice(48_000), 48_000)
    assert np.array_equal(audio.decode(data, "x", 0.25, 1), audio.decode(data, "x")[4000:16_000])
    with pytest.raises(InputError, match=r"lasts 1\.50 s, but end_s is 900"):
        audio.decode(data, "x", 0, 900)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "damaged or is not audio"),
        (lambda: b"<html>Sign in</html>", "damaged or is not audio"),
        (lambda: sound_file(voice(16_000), 16_000)[:20_000], "bytes early"),
        (lambda: (mp3 := compressed("mp3", "libmp3lame", 44_100))[: len(mp3) // 2], "s early"),
        (lambda: (flac := sound_file(voice(16_000), 16_000, "FLAC"))[: len(flac) // 2], "damaged"),
        (lambda: sound_file([0, np.nan, 0], 16_000, subtype="FLOAT"), "not numbers"),
        (lambda: sound_file(np.outer(voice(8000), [1, -0.95]), 8000), "opposite phase"),
        (lambda: video_file(), "has no sound"),
    ],
)
def test_a_bad_recording_is_refused(make, message):
    with pytest.raises(InputError, match=f"a.wav.*{message}"):
        audio.decode(make(), "a.wav")


def test_a_playlist_does_not_open_the_files_that_it_lists(tmp_path, monkeypatch):
    (tmp_path / "other.wav").write_bytes(sound_file(voice(16_000), 16_000))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is not audio"):
        audio.decode(b"ffconcat version 1.0\nfile other.wav\n", "a.wav")


@pytest.mark.parametrize("rate_hz", [1000, 16_000])
def test_a_small_file_of_great_length_is_refused_before_it_is_held(rate_hz):
    data = sound_file(np.zeros(16_000_000, np.int16), rate_hz, "FLAC")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"limits\.clip_s"):
            audio.decode(data, "x", longest_s=10)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def picture(height=48, width=64):
    """Four flat quarters, so that every turn and mirroring shows."""
    pixels = np.empty((height, width, 3), np.uint8)
    pixels[: height // 2], pixels[height // 2 :] = (200, 140, 110), (90, 60, 40)
    pixels[:, width // 2 :] //= 2
    return pixels


def picture_file(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def distance(found, expected):
    assert np.shape(found) == expected.shape
    return np.abs(np.asarray(found, float) - expected).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(kind, orientation):
    p = picture()
    t = p.swapaxes(0, 1)
    stored = [p, p[:, ::-1], p[::-1, ::-1], p[::-1], t, t[::-1], t[::-1, ::-1], t[:, ::-1]][orientation - 1]
    (exif := Image.Exif())[0x0112] = orientation
    assert distance(images.decode(picture_file(Image.fromarray(stored), kind, exif=exif), "x"), p) < 3


@pytest.mark.parametrize(
    "form", ["RGB BMP", "RGBA PNG", "CMYK JPEG", "CMYK TIFF", "P GIF", "P PNG", "RGB WEBP", "RGB JPEG2000"]
)
def test_colour_modes(form):
    mode, kind = form.split()
    image = Image.fromarray(picture())
    image = image.quantize() if mode == "P" else image.convert(mode)
    assert distance(images.decode(picture_file(image, kind), "x"), picture()) < 3


@pytest.mark.parametrize(
    ("stored", "kind"),
    [
        (lambda grey: grey, "PNG"),
        (lambda grey: grey, "JPEG"),
        (lambda grey: np.dstack([grey, np.full_like(grey, 255)]), "PNG"),
        (lambda grey: grey.astype(np.uint16) * 257, "PNG"),
        (lambda grey: grey.astype(np.uint16) * 257, "TIFF"),
        (lambda grey: grey.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_grey_of_any_depth(stored, kind):
    grey = picture()[..., 0]
    found = images.decode(picture_file(Image.fromarray(stored(grey)), kind), "x")
    assert distance(found, np.dstack([grey] * 3)) < 1


def png(width, height, depth, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def test_16_bit_colour():
    deep = (picture().astype(np.uint16) * 257).astype(">u2")
    assert distance(images.decode(png(64, 48, 16, deep), "x"), picture()) == 0


def test_a_colour_profile_is_applied():
    """sRGB's profile under another name, with its red and blue exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    data = picture_file(Image.fromarray(picture()[..., ::-1]), icc_profile=profile)
    assert distance(images.decode(data, "x"), picture()) < 1


def test_what_is_transparent_is_white():
    cut, expected = np.dstack([picture(), np.full((48, 64), 255, np.uint8)]), picture()
    cut[:10, :, 3], expected[:10] = 0, 255
    assert distance(images.decode(picture_file(Image.fromarray(cut)), "x"), expected) == 0


@pytest.mark.parametrize(
    ("height", "width", "scaled"), [(257, 333, 332), (1718, 2444, 364), (3, 3, 256), (999, 1, 2)]
)
def test_odd_sizes_scale_to_an_even_width(height, width, scaled):
    found = images.scale(images.decode(picture_file(Image.fromarray(picture(height, width)), "BMP"), "x"))
    assert found.shape == (256, scaled, 3)
    assert np.abs(found[0, -1] - np.array([100, 70, 55])).max() < 20


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (png(12_000, 12_000, 8, []), r"12,000 × 12,000 pixels.*limits\.pixels"),
        (png(90_000, 90_000, 8, []), r"limits\.pixels"),
        (png(50_000, 1, 8, np.zeros((1, 150_000), np.uint8)), r"once scaled.*limits\.pixels"),
        (picture_file(Image.fromarray(picture()), "JPEG")[:-40], "damaged"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
    ],
    ids=["large", "huge", "thin", "cut", "heic"],
)
def test_a_bad_photograph_is_refused(data, message):
    """The large ones hold no pixels, so only their headers can have been read."""
    with pytest.raises(InputError, match=message):
        images.decode(data, "x", most_pixels=120_000_000)


def shown_at(time_s):
    """A corner's brightness tells the time, in steps of 0.2 s."""
    pixels = picture()
    pixels[:16, :16] = 30 * int(time_s * 5 + 1e-6) % 240
    return pixels


def video_file(times=None, *, kind="mp4", codec="libx264", turn=0, mirror=False, sound=False):
    with av.open(file := io.BytesIO(), "w", format=kind) as container:
        stream = container.add_stream(codec, 25, options={"crf": "8", "g": "10", "bf": "0"})
        track = container.add_stream("aac", 48_000) if sound else None
        stream.height, stream.width = np.rot90(picture(), turn // 90).shape[:2]
        stream.time_base = stream.codec_context.time_base = Fraction(1, 3000)
        if turn or mirror:
            stream.set_display_rotation(turn, hflip=mirror)
        for time_s in np.arange(40) / 25 if times is None else times:
            stored = np.rot90(shown_at(time_s)[:, :: -1 if mirror else 1], -turn // 90)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(stored))
            frame.pts, frame.time_base = round(time_s * 3000), Fraction(1, 3000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if track:
            add_sound(container, track, voice(48_000), 48_000)
    return file.getvalue()


def assert_shows(data, start_s, end_s):
    frames = list(footage.frames(data, "x", start_s, end_s))
    assert len(frames) == round((end_s - start_s) * 25)
    for n, frame in enumerate(frames):
        expected = shown_at(start_s + n / 25)
        assert distance(frame, expected) < 4
        assert distance(frame[:8, :8], expected[:8, :8]) < 6, n


@pytest.mark.parametrize(
    ("turn", "mirror"), [(0, False), (90, False), (180, False), (270, False), (0, True), (90, True)]
)
def test_rotated_video_is_upright(turn, mirror):
    data = video_file(turn=turn, mirror=mirror)
    assert footage.probe(data, "x") == footage.Footage(64, 48, 1.6, False)
    assert_shows(data, 0, 1.6)


@pytest.mark.parametrize(
    "times",
    [
        np.arange(48) / 30,
        np.arange(96) / 60,
        np.arange(9) / 5,
        [0, 0.01, 0.02, 0.2, 0.4, 0.45, 0.6, 0.8, 1, 1.1, 1.2, 1.4],
    ],
    ids=["30", "60", "5", "variable"],
)
@pytest.mark.parametrize("kind", ["mp4", "matroska"])
def test_any_frame_rate_gives_what_is_on_screen(times, kind):
    assert_shows(video_file(times, kind=kind), 0, 1.4)


@pytest.mark.parametrize("kind", ["mp4", "matroska", "mpegts"])
def test_a_late_part_of_a_video(kind):
    assert_shows(video_file(np.arange(100) / 25, kind=kind), 2.6, 3.4)


def test_a_videos_soundtrack():
    data = video_file(sound=True)
    assert footage.probe(data, "x").has_audio
    assert snr_db(audio.decode(data, "x")) > 20


def test_a_bad_video_is_refused():
    for data, message in (
        (video_file()[:900], "damaged or is not a video"),
        (compressed("ipod", "aac", 44_100), "has no picture"),
        (video_file(), r"limits\.pixels"),
    ):
        with pytest.raises(InputError, match=message):
            footage.probe(data, "x", most_pixels=1000)


def test_real_common_voice_clips_last_as_long_as_their_release_says(data):
    folder = data("common-voice/cv-corpus-18.0-delta-2024-06-14/en")
    for line in (folder / "clip_durations.tsv").read_text().splitlines()[1:11]:
        name, ms = line.split("\t")
        pcm = audio.decode((folder / "clips" / name).read_bytes(), name)
        assert len(pcm) / 16 == pytest.approx(int(ms), abs=80)
