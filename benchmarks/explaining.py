"""`avgrid analyze` with controls and a search, beside the plain report. Whole processes."""

import csv
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.support import Bench, Figure, listed, process, speech

_ROWS_A_SPEAKER = 50
_ROWS_A_SENTENCE = 60
_PLAIN = ("--unit=speaker", "--compare=accent", "--compare=gender")
_CONTROLS = "--control-for=gender,microphone,age,duration_s,sentence"
_SEARCH = [f"--search={name}" for name in ("accent", "gender", "age", "microphone")]


def _table(folder: Path, rows: int) -> Path:
    """Speakers read sentences from one pool, and have one of eight accents and one of two genders."""
    path, rng = folder / f"{rows}.csv", np.random.default_rng(rows)
    if path.exists():
        return path
    people, pool = rows // _ROWS_A_SPEAKER, speech.sentences(rng, rows // _ROWS_A_SENTENCE)
    said, speaker = [pool[n] for n in rng.integers(len(pool), size=rows)], rng.integers(people, size=rows)
    columns = {
        "speaker": np.char.add("s", speaker.astype(str)),
        "accent": np.array([*"abcdefgh"])[speaker % 8],
        "gender": np.array([*"fm"])[speaker // 8 % 2],
        "age": rng.integers(18, 80, people)[speaker],
        "microphone": rng.choice(["phone", "laptop", "headset"], people)[speaker],
        "duration_s": rng.uniform(2, 10, rows).round(3),
        "reference": said,
        "hypothesis": speech.transcripts(rng, said),
    }
    with open(partial := path.with_suffix(".part"), "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return partial.rename(path)


def run(bench: Bench) -> Iterator[Figure]:
    out, rows = bench.folder / "report", bench.size("rows", 300_000, 8000)

    def analyze(rows: int, *options: str) -> float:
        shutil.rmtree(out, ignore_errors=True)
        table = _table(bench.folder, rows)
        return process.run(sys.executable, "-m", "avgrid", "analyze", table, f"--out={out}", *options).seconds

    def lines(name: str) -> list[dict[str, str]]:
        with open(out / name, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    analyze(2000, *_PLAIN, _CONTROLS, *_SEARCH)  # compiles the libraries' bytecode
    turns = range(bench.size("turns", 3, 1))
    plain, full = zip(
        *((analyze(rows, *_PLAIN), analyze(rows, *_PLAIN, _CONTROLS, *_SEARCH)) for _ in turns), strict=True
    )
    controlled = sum(bool(line["controlled_p"]) for line in lines("pairs.csv"))
    yield Figure(
        f"{rows:,} rows, with five controls and a search",
        statistics.median(full),
        "s",
        beside="the plain report",
        baseline=statistics.median(plain),
        at_most=2,
        note=f"{controlled} pairs controlled, {len(lines('subgroups.csv'))} subgroups; "
        f"turns: {listed(full)} against {listed(plain)}",
    )
