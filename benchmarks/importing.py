"""Importing a Common Voice release: peak memory, and time.

The target is 2 GiB for the two million rows of English (`--set rows=2000000`, which takes minutes).
Fewer rows get their share of it, which is the harder test, as the interpreter's own memory counts in full.
"""

import hashlib
import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from avgrid.datasets.accents import LABELS
from benchmarks.support import Bench, Figure

_HEADER = (
    "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender accents variant "
    "locale segment"
)
_MIB_A_ROW = 2048 / 2_000_000


def run(bench: Bench) -> Iterator[Figure]:
    rows, table = bench.size("rows", 250_000, 2000), bench.folder / "en" / "validated.tsv"
    _write_release(table, rows)
    jobs = {
        "every row": ([], rows),
        "50 an accent": (["--accents", "us,uk,indian", "--per-accent", "50"], 150),
    }
    for work, (options, expected) in jobs.items():
        command = ["import", "common-voice", table, "--out", bench.folder / "clips.csv", "--json", *options]
        with subprocess.Popen([sys.executable, "-m", "avgrid", *command], stdout=subprocess.PIPE) as child:
            printed = child.stdout.read()
            usage = os.wait4(child.pid, 0)[2]
        if (written := json.loads(printed)["rows"]) != expected:
            raise AssertionError(f"{written} rows were written, not {expected}")
        yield Figure(
            f"{rows:,} rows, {work}",
            usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10),
            "MiB at the peak",
            at_most=None if bench.smoke else round(_MIB_A_ROW * rows),
            note=f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU for {table.stat().st_size / 1e6:,.0f} MB",
        )


def _write_release(table: Path, rows: int) -> None:
    """Harder than a real one: every clip has one of the three accents, and no sentence recurs."""
    rng = random.Random(0)
    accents = [LABELS[code] for code in ("us", "england", "indian")]
    speakers = [hashlib.sha512(str(n).encode()).hexdigest() for n in range(rows // 20)]
    table.parent.mkdir(exist_ok=True)
    with open(table, "w", encoding="utf-8") as file:
        file.write(_HEADER.replace(" ", "\t") + "\n")
        for n in range(rows):
            quote = '"' * (n % 15 == 0)
            file.write(
                f"{speakers[n // 20 % len(speakers)]}\tcommon_voice_en_{17_000_000 + n}.mp3\t{n:064x}\t"
                f"{quote}The bridge over the river opened in the spring of the year {n}.\t\t"
                f"{2 + rng.getrandbits(2)}\t{rng.getrandbits(1)}\ttwenties\tmale_masculine\t"
                f"{accents[n // 20 % 3]}\t\ten\t\n"
            )
