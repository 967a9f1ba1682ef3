"""Small speech corpora, and what a study hears of an imported one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

import avgrid
from avgrid.stimuli.media import audio
from avgrid.study.design import prepare
from support.studies import read_csv, write_study

RATE = 16_000


def record(path, seed, seconds=0.5, channels=1, rate=RATE, **options):
    """Hiss that differs in every channel. Returns its samples, by channel if there are several."""
    pcm = np.random.default_rng(seed).integers(-9000, 9000, (round(seconds * rate), channels), np.int16)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, pcm, rate, **options)
    return pcm.T if channels > 1 else pcm[:, 0]


def cut(pcm, start_s, end_s=None):
    return pcm[round(start_s * RATE) : end_s and round(end_s * RATE)]


def write_files(folder, **contents):
    """`wav_scp` is written as wav.scp."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name.replace("_scp", ".scp")).write_text(content, encoding="utf-8", newline="")
    return folder


@dataclass
class Corpus:
    rows: dict  # by id
    heard: dict  # the samples, by id
    notes: str

    def column(self, *names):
        values = [tuple(row[name] for name in names) for row in self.rows.values()]
        return values if len(names) > 1 else [value for (value,) in values]

    def hears(self, *expected):
        assert len(self.heard) == len(expected)
        for ours, theirs in zip(self.heard.values(), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def imported(kind, source, folder, **options):
    """Import into `folder`, and read the table as `plan` does."""
    result = avgrid.import_dataset(kind, source, Path(folder) / "out" / "clips.csv", **options)
    study = write_study(Path(folder) / "out", clips="clips.csv", models={"m": {"type": "fake"}})
    heard = {
        name: audio.decode(item.media["audio"].read(), name, item.start_s, item.end_s)
        for name, item in prepare(str(study)).materials.items.items()
    }
    return Corpus({row["clip_id"]: row for row in read_csv(result.path)}, heard, " ".join(result.notes))
