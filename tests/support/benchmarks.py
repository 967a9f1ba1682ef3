"""Running a benchmark at its smoke size."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def benchmarks_process(*args):
    command = [sys.executable, "-m", "benchmarks", *map(str, args)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1800)


def smoke(name, folder, *args):
    """The figures that it gives, as dictionaries. There must be some."""
    done = benchmarks_process(name, "--smoke", "--json", folder / "figures.jsonl", *args)
    assert done.returncode == 0 and "NOT MEASURED" not in done.stdout, done.stdout + done.stderr
    return [json.loads(line) for line in (folder / "figures.jsonl").read_text().splitlines()]
