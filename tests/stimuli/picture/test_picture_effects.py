"""Each effect on a picture, by a measurement that does not use its code."""

import io
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter

from avgrid.stimuli.picture.effects import AnyEffect
from support.real import london_faces

effect = TypeAdapter(AnyEffect).validate_python
POINTS = np.array([(107, 115), (145, 114), (127, 136), (112, 151), (145, 153)], float)
NOISE = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)


def applied(frame, kind, points=None, **settings):
    given = frame.copy()
    given.flags.writeable = False
    changed = effect({"type": kind, **settings}).apply(given, points)
    assert (changed.shape, changed.dtype) == (frame.shape, np.uint8)
    return changed


def greys(values):
    return np.repeat(np.asarray(values, np.uint8)[..., None], 3, axis=2)


def light(frame):
    """Relative luminance, from the lightness that LittleCMS gives for sRGB."""
    from PIL import ImageCms

    profiles = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    lab = ImageCms.profileToProfile(Image.fromarray(frame), *profiles, outputMode="LAB")
    return ((np.asarray(lab.getchannel("L")) / 2.55 + 16) / 116) ** 3


@pytest.mark.parametrize("stops", [-3, -0.5, 1])
def test_a_stop_doubles_the_light_of_dark_and_light_skin_alike(stops):
    skins = np.array([[(115, 82, 68), (140, 100, 80), (180, 140, 120), (170, 170, 170)]], np.uint8)
    ratios = light(applied(skins, "exposure", stops=stops)) / light(skins)
    assert np.log2(ratios) == pytest.approx(stops, abs=0.08)


def test_too_much_light_clips_and_darkness_is_less_exposure():
    assert (applied(greys([[200, 255]]), "exposure", stops=2) == 255).all()
    assert np.array_equal(applied(NOISE, "darkness", stops=2), applied(NOISE, "exposure", stops=-2))
    assert effect({"type": "darkness", "stops": 2}).key() == effect({"type": "exposure", "stops": -2}).key()


@pytest.mark.parametrize(("height", "sigma"), [(128, 4), (256, 2), (256, 20), (768, 2), (768, 8)])
def test_blur_spreads_an_edge_by_the_same_share_of_any_height(height, sigma):
    edge = greys(np.tile(255 * (np.arange(height) >= height // 2), (height, 1)))
    slope = np.diff(applied(edge, "blur", sigma=sigma)[height // 2, :, 0].astype(float))
    spread = np.sqrt(np.average((np.arange(height - 1) + 1 - height // 2) ** 2, weights=slope.clip(0)))
    assert spread / height == pytest.approx(sigma / 256, rel=0.05)


@pytest.mark.parametrize("height", [256, 600])
def test_low_resolution_keeps_only_the_stripes_that_its_rows_can_hold(height):
    def contrast(cycles):
        wave = 128 + 100 * np.sin(2 * np.pi * cycles * np.arange(height) / height)
        changed = applied(greys(np.tile(wave[:, None], 64)), "low_resolution", height=32)
        return changed[height // 8 : -height // 8].std() / wave.std()

    assert contrast(4) == pytest.approx(1, abs=0.05)
    assert contrast(24) < 0.05  # 32 rows hold 16


def test_low_resolution_leaves_a_smaller_picture():
    assert np.array_equal(applied(NOISE[:20], "low_resolution", height=32), NOISE[:20])


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
def test_compression_and_grey_are_as_ffmpeg_gives_them(data):
    def by_ffmpeg(image, kind, *more, **settings):
        Image.fromarray(image).save(file := io.BytesIO(), kind, **settings)
        command = ["ffmpeg", "-v", "error", "-i", "-", *more, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
        raw = subprocess.run(command, input=file.getvalue(), capture_output=True, check=True).stdout
        return np.frombuffer(raw, np.uint8).reshape(image.shape).astype(int)

    face = np.asarray(Image.open(london_faces(data)[0]["image"]).resize((256, 256)))
    stored, ours = by_ffmpeg(face, "JPEG", quality=8), applied(face, "compression", quality=8)
    assert np.abs(ours - stored).mean() < np.abs(face - stored).mean() / 4
    assert np.abs(applied(face, "grey") - by_ffmpeg(face, "PNG", "-vf", "format=gray")).max() <= 1


def test_compression_hurts_a_large_and_a_small_photograph_alike(data):
    def error(side, quality):
        face = np.asarray(photograph.resize((side, side)))
        pair = (face, applied(face, "compression", quality=quality))
        before, after = (np.asarray(Image.fromarray(each).resize((128, 128)), float) for each in pair)
        return np.sqrt(np.mean((before - after) ** 2))

    photograph = Image.open(london_faces(data)[0]["image"])
    assert error(256, 5) > 2 * error(256, 20) > 4 * error(256, 80)
    assert [error(side, 10) / error(256, 10) for side in (200, 900)] == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize(("scale", "degrees"), [(1, 0), (2, 25), (0.6, -40)])
def test_a_cover_follows_the_faces_size_and_tilt(scale, degrees):
    turned = (POINTS @ (1, 1j) - (127 + 136j)) * scale * np.exp(1j * np.radians(degrees)) + (200 + 200j)
    points, frame = np.stack([turned.real, turned.imag], axis=1), np.zeros((400, 400, 3), np.uint8)
    for part, hidden in (("eyes", [1, 1, 0, 0, 0]), ("mouth", [0, 0, 0, 1, 1])):
        cover = applied(frame, "cover", points, part=part, shade=255)[..., 0] // 255
        assert [cover[round(y), round(x)] for x, y in points] == hidden
        upright = applied(frame, "cover", POINTS, part=part, shade=255)[..., 0] // 255
        assert cover.sum() / upright.sum() == pytest.approx(scale**2, rel=0.15)


def test_68_landmarks_give_the_cover_of_the_same_five():
    many = np.zeros((68, 2))
    many[36:42], many[42:48], many[[30, 48, 54]] = POINTS[0], POINTS[1], POINTS[2:]
    assert np.array_equal(*(applied(NOISE, "covered_mouth", points) for points in (many, POINTS)))


def shown(kind, frames=200, seed=0, **settings):
    return effect({"type": kind, **settings}).reorder(np.arange(frames), np.random.default_rng(seed))


@pytest.mark.parametrize("burst", [1, 5])
def test_frames_are_dropped_at_the_rate_and_the_last_one_stays(burst):
    ticks, lost = np.arange(200), {}
    for rate in (0.1, 0.5):
        order = shown("dropped_frames", rate=rate, burst=burst)
        lost[rate] = set(ticks[order != ticks])
        assert len(lost[rate]) == 200 * rate
        assert all(order[tick] == order[tick - 1] for tick in lost[rate])
    assert lost[0.1] < lost[0.5]
    runs = sum(tick - 1 not in lost[0.1] for tick in lost[0.1])
    assert 20 / runs == pytest.approx(burst, rel=0.4)


def test_the_ends_of_the_range_of_rates():
    assert not shown("dropped_frames", rate=1).any()
    assert len(set(shown("dropped_frames", frames=10, rate=0.01))) == 9
    assert shown("dropped_frames", frames=1, rate=0.5).tolist() == [0]


def test_a_shift_holds_the_first_or_last_frame():
    assert shown("shift", 5, ms=80).tolist() == [0, 0, 0, 1, 2]
    assert shown("shift", 5, ms=-40).tolist() == [1, 2, 3, 4, 4]
