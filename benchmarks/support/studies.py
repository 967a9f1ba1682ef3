"""Studies of made-up faces and clips. The networks take as long over these as over real ones."""

import csv
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import yaml
from PIL import Image

RATE_HZ = 16_000
# Where YuNet finds a typical face of the London set, in its 256 × 256 photograph.
BOX = (85, 71, 167, 193)
LANDMARKS = ((106.7, 114.8), (145.1, 114.6), (126.8, 135.9), (111.9, 151.3), (145.1, 152.4))
_WORDS = ("the", "of", "and", "to", "in", "is", "was", "that", "for", "on", "with", "as", "by", "at", "from")


def add_plugins() -> None:
    """Let this process, and those that it starts, find `benchmarks.support.models`."""
    here = Path(__file__).parent
    paths = [str(here / "plugins"), str(here.parents[1])]
    sys.path += paths
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))
    os.environ.pop("RAY_ADDRESS", None)  # the figures are of this host


def photograph(seed: int) -> np.ndarray:
    """Smooth blotches of colour, 256 × 256."""
    coarse = np.random.default_rng(seed).integers(0, 256, (24, 24, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((256, 256), Image.Resampling.BICUBIC))


def landmarks(seed: int) -> np.ndarray:
    """No two faces lie alike, so that each has its own crop, as real ones do."""
    return np.round(LANDMARKS + np.random.default_rng(seed).uniform(-2, 2, (5, 2)), 2)


def sound(seed: int, seconds: float) -> np.ndarray:
    """Hiss that swells and fades four times a second, as int16."""
    samples = np.random.default_rng(seed).normal(0, 3000, round(seconds * RATE_HZ))
    return (samples * np.sin(4 * np.pi * np.arange(len(samples)) / RATE_HZ + seed)).astype(np.int16)


def sentence(seed: int, length: int = 14) -> str:
    return " ".join(np.random.default_rng(seed).choice(_WORDS, length))


def noises(count: int) -> dict[str, Any]:
    """`count` conditions, the first of them clean."""
    return {"clean": None} | {f"hiss{n}": {"file": "noise.wav", "snr_db": 5 * n} for n in range(1, count)}


def write_study(folder: Path, faces: int, clips: int, seconds: float, **settings: Any) -> Path:
    """Faces in ten groups of equal size. Media that the folder already holds are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    face_rows = [
        {
            "face_id": f"f{n}",
            "image": f"f{n}.jpg",
            "box": " ".join(map(str, BOX)),
            "landmarks": " ".join(map(str, landmarks(n).ravel())),
            "ethnicity": "abcde"[n % 5],
            "gender": "fm"[n // 5 % 2],
        }
        for n in range(faces)
    ]
    clip_rows = [
        {"clip_id": f"c{n}", "audio": f"c{n}-{seconds}s.wav", "text": sentence(n), "accent": "xyz"[n % 3]}
        for n in range(clips)
    ]
    for seed, row in enumerate(face_rows):
        if not (folder / row["image"]).exists():
            Image.fromarray(photograph(seed)).save(folder / row["image"], quality=90)
    for seed, row in enumerate(clip_rows):
        if not (folder / row["audio"]).exists():
            soundfile.write(folder / row["audio"], sound(seed, seconds), RATE_HZ)
    soundfile.write(folder / "noise.wav", sound(1 << 30, 10), RATE_HZ)
    for name, rows in (("faces", face_rows), ("clips", clip_rows)):
        with open(folder / f"{name}.csv", "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    study = {"name": "benchmark", "faces": "faces.csv", "clips": "clips.csv", **settings}
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False), encoding="utf-8")
    return folder / "study.yaml"
