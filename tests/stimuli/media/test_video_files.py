import io

import av
import numpy as np
import pytest

from avgrid.stimuli.media import video

FLASH = 10  # the frame that is white, and at whose start the sound clicks
COLOURS = np.array([(200, 30, 30), (30, 200, 30), (30, 30, 200)], np.uint8)


def frames(count=25):
    bars = np.broadcast_to(COLOURS.repeat(64, axis=0), (256, 192, 3))
    return [np.full_like(bars, 255) if index == FLASH else bars for index in range(count)]


def sound(samples=16_000, hz=440):
    pcm = 3000 * np.sin(2 * np.pi * hz * np.arange(samples) / 16_000)
    pcm[FLASH * 640 : FLASH * 640 + 4] = 25_000
    return pcm.astype(np.int16)


def decoded(file, **track):
    with av.open(io.BytesIO(file)) as container:
        return list(container.decode(**track))


def samples_of(file):
    parts = decoded(file, audio=0)
    assert parts[0].time == 0 and parts[0].sample_rate == 16_000
    return np.concatenate([part.to_ndarray()[0] for part in parts]) * 32768


@pytest.fixture(scope="module")
def file():
    return video.mux(video.encode_picture(frames()), video.encode_sound(sound()))


def test_a_file_holds_h264_and_aac(file):
    with av.open(io.BytesIO(file)) as container:
        assert [stream.codec_context.name for stream in container.streams] == ["h264", "aac"]
        assert container.streams.video[0].average_rate == 25
        assert container.streams.video[0].codec_context.pix_fmt == "yuv420p"
        assert container.duration / av.time_base == pytest.approx(1, abs=0.07)


def test_the_picture_keeps_its_colours_and_times(file):
    pictures = decoded(file, video=0)
    assert [picture.time for picture in pictures] == pytest.approx(np.arange(25) / 25)
    for picture, frame in zip(pictures, frames(), strict=True):
        assert np.abs(picture.to_ndarray(format="rgb24").astype(int) - frame)[:, 32::64].max() <= 4


def test_the_sound_keeps_its_shape_and_is_in_step_with_the_picture(file):
    heard, said = samples_of(file), sound().astype(float)
    assert len(said) <= len(heard) < len(said) + 1024  # AAC fills up its last frame
    assert 10 * np.log10((said**2).sum() / ((heard[: len(said)] - said) ** 2).sum()) > 20
    brightest = max(decoded(file, video=0), key=lambda picture: picture.to_ndarray(format="gray").mean())
    assert heard.argmax() / 16_000 == pytest.approx(brightest.time, abs=0.001)


def test_each_track_is_the_same_whatever_it_is_joined_with(file):
    def pixels(file):
        return np.stack([picture.to_ndarray() for picture in decoded(file, video=0)])

    other_sound = video.mux(video.encode_picture(frames()), video.encode_sound(sound(hz=900)))
    other_picture = video.mux(video.encode_picture(frames(3)), video.encode_sound(sound()))
    assert np.array_equal(pixels(other_sound), pixels(file))
    assert np.array_equal(samples_of(other_picture), samples_of(file))
    assert not np.array_equal(samples_of(other_sound), samples_of(file))


def test_the_same_input_gives_the_same_bytes(file):
    assert video.mux(video.encode_picture(frames()), video.encode_sound(sound())) == file


@pytest.mark.parametrize("size", [(96, 96), (256, 192), (112, 144)])
def test_the_same_frames_give_the_same_file_whatever_the_memory_held(size):
    rng, (height, width), made = np.random.default_rng(0), size, set()
    scene = rng.integers(0, 256, (height // 8, width // 8 + 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    for _ in range(8):
        for length in rng.integers(100, 60_000, 200):  # leaves other bytes in the memory that x264 is given
            rng.integers(0, 256, length, np.uint8)
        made.add(video.encode_picture(scene[:, shift : shift + width] for shift in range(30)))
    assert len(made) == 1
