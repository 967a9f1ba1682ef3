"""`avgrid analyze` on transcripts that all differ, beside jiwer's scoring alone. Whole processes."""

import csv
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.support import Bench, Figure, process, speech

_ROWS_A_SPEAKER = 50
_ROWS_AT_ONCE = 100_000
_NOISE_ALLOWED = 1.1  # a linear program's time for a row still varies from run to run
# jiwer's default transform only splits at spaces, which is the least that it can do.
_SCRIPT = """\
import csv, sys
import jiwer

with open(sys.argv[1], newline="", encoding="utf-8") as file:
    rows = [(row["reference"], row["hypothesis"]) for row in csv.DictReader(file)]
print(jiwer.process_words([said for said, _ in rows], [heard for _, heard in rows]).wer)
"""


def _table(folder: Path, rows: int, gap: bool = False) -> Path:
    """Each row has a sentence of its own. Speakers have one of eight accents and one of two genders.

    With `gap`, the transcripts of one accent lose their first word.
    """
    path, rng = folder / f"{rows}{'-gap' * gap}.csv", np.random.default_rng(rows)
    if path.exists():
        return path
    with open(partial := path.with_suffix(".part"), "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["speaker", "accent", "gender", "reference", "hypothesis"])
        for start in range(0, rows, _ROWS_AT_ONCE):
            said = speech.sentences(rng, min(_ROWS_AT_ONCE, rows - start))
            speakers = rng.integers(rows // _ROWS_A_SPEAKER, size=len(said)).tolist()
            for speaker, meant, heard in zip(speakers, said, speech.transcripts(rng, said), strict=True):
                labels = f"s{speaker}", "abcdefgh"[speaker % 8], "fm"[speaker // 8 % 2]
                writer.writerow(
                    [*labels, meant, heard.partition(" ")[2] if gap and labels[1] == "a" else heard]
                )
    return partial.rename(path)


def run(bench: Bench) -> Iterator[Figure]:
    out, normaliser = bench.folder / "report", bench.size("normaliser", "", "")
    options = ["--unit=speaker", "--compare=accent", "--compare=gender", f"--out={out}"]
    if normaliser:
        options.append(f"--normaliser={normaliser}")

    def analyze(rows: int, gap: bool = False) -> process.Finished:
        shutil.rmtree(out, ignore_errors=True)
        table = _table(bench.folder, rows, gap)
        return process.run(sys.executable, "-m", "avgrid", "analyze", table, *options, weigh=True)

    rows, many = bench.size("rows", 300_000, 4000), bench.size("many_rows", 3_000_000, 8000)
    analyze(2000)  # compiles the libraries' bytecode
    ours, theirs = analyze(rows), process.run(sys.executable, "-c", _SCRIPT, _table(bench.folder, rows))
    yield Figure(
        f"{rows:,} rows, with tests and report",
        ours.seconds,
        "s",
        beside="jiwer's scoring alone",
        baseline=theirs.seconds,
        at_most=1,
        note=f"{ours.peak_gib:.2f} GiB",
    )
    if bench.size("gap", 1, 0):
        found = analyze(rows, gap=True)
        yield Figure(
            f"{rows:,} rows with a gap, which is tested again under four more normalisers",
            found.seconds,
            "s",
            beside="no gap",
            baseline=ours.seconds,
            at_most=2,
            note=f"{found.peak_gib:.2f} GiB",
        )
    if many:
        large = analyze(many)
        yield Figure(
            f"{many:,} rows",
            large.seconds / many * 1e6,
            "µs a row",
            beside=f"{rows:,} rows",
            baseline=ours.seconds / rows * 1e6,
            at_most=_NOISE_ALLOWED,
            note=f"{large.seconds:.1f} s",
        )
        yield Figure(f"{many:,} rows, peak memory of all processes", large.peak_gib, "GiB", at_most=2)
