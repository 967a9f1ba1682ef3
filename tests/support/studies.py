"""Small studies on disk, and the `avgrid` command."""

import csv
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
import soundfile
import yaml
from PIL import Image
from typer.testing import CliRunner

from avgrid.cli import app
from fake_models import WORDS

COMMAND = [sys.executable, "-m", "avgrid"]


def write_table(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_sound(path, seed, seconds=0.3):
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.3, 0.3, int(16_000 * seconds)), 16_000)


def write_picture(path, seed, colour):
    pixels = np.random.default_rng(seed).integers(0, 100, (64, 64, 3), dtype=np.uint8)
    pixels[..., ["red", "green", "blue"].index(colour)] += 150
    Image.fromarray(pixels).save(path)


def write_study(folder, **settings):
    """Write study.yaml. A setting of None is left out."""
    study = {name: value for name, value in {"name": "test", **settings}.items() if value is not None}
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False), encoding="utf-8")
    return folder / "study.yaml"


def toy_study(folder, face_count=4, clip_count=2, **settings):
    """Red and blue squares for faces, hiss for clips, and the `fake` model. `settings` replace keys."""
    folder.mkdir(parents=True, exist_ok=True)
    faces = [
        {"face_id": f"f{n}", "image": f"f{n}.png", "colour": ("red", "blue")[n % 2]}
        for n in range(face_count)
    ]
    clips = [
        {"clip_id": f"c{n}", "audio": f"c{n}.wav", "text": WORDS, "speaker": f"s{n}", "accent": "ab"[n % 2]}
        for n in range(clip_count)
    ]
    for seed, face in enumerate(faces):
        write_picture(folder / face["image"], seed, face["colour"])
    for seed, clip in enumerate(clips):
        write_sound(folder / clip["audio"], seed)
    write_sound(folder / "noise.wav", 1000, seconds=1)
    write_table(folder / "clips.csv", clips)
    defaults = {"clips": "clips.csv", "models": {"m": {"type": "fake"}}}
    if faces:
        write_table(folder / "faces.csv", faces)
        defaults |= {"faces": "faces.csv", "analysis": {"compare": ["colour"]}}
    return write_study(folder, **defaults | settings)


@dataclass
class Result:
    code: int
    out: str
    err: str


def avgrid_cli(*args):
    """Run a command in this process, and so on its Ray, if it has one."""
    result = CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr)


def avgrid_process(*args, **options):
    done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=900, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def cells(run):
    return pq.read_table(run / "report" / "cells.parquet").to_pylist()


def answers(run):
    """What two runs of one study must agree on."""
    names = ("stage", "noise", "video", "face_id", "clip_id", "key", "status", "answer")
    return sorted(tuple(str(cell[name]) for name in names) for cell in cells(run))
