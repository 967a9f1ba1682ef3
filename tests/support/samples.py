"""Small samples tables, and videos whose frames can be told apart."""

import numpy as np
from PIL import Image

from avgrid.stimuli.media import video
from support.studies import write_study, write_table


def write_swatch(path, red, size=(8, 8)):
    """The `scripted` model gives reply number `red` to it."""
    Image.new("RGB", size, (red, 0, 0)).save(path)


def write_ramp(path, seconds=2, sound=True):
    """Frame n is grey of level 4n."""
    track = video.encode_picture(np.full((32, 48, 3), 4 * n, np.uint8) for n in range(int(25 * seconds)))
    pcm = np.random.default_rng(0).integers(-9000, 9000, int(16_000 * seconds), dtype=np.int16)
    path.write_bytes(video.mux(track, video.encode_sound(pcm)) if sound else track)


def frame_numbers(frames):
    return [round(frame.mean() / 4) for frame in frames]


def sample_study(folder, rows, **settings):
    write_table(folder / "samples.csv", [{"sample_id": f"s{n}"} | row for n, row in enumerate(rows)])
    return write_study(folder, samples="samples.csv", **settings)


def classify(**fields):
    return {"type": "classify", "fields": fields}


def scripted(*replies, **settings):
    return {"type": "scripted", "replies": list(replies), **settings}
