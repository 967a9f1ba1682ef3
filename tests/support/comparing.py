"""Pairs of folders with known changes."""

import json

import avgrid
from avgrid import files
from support.samples import sample_study, write_swatch
from support.studies import avgrid_cli
from support.transcripts import analyzed, heard


def folder(root, name, rows, **settings):
    """The folder that `analyze` writes. All of them are named `out`."""
    (root / name).mkdir()
    analyzed(root / name, rows, **settings)
    return root / name / "out"


def steady(sizes, errors=2, clips=2, **more):
    """Everyone makes the same errors, in 100 words a clip. `more` adds some to an accent."""
    return [
        {"speaker": f"{accent}{n}", "accent": accent} | heard(100, errors + more.get(accent, 0), f"c{clip}w")
        for accent, size in sizes.items()
        for n in range(size)
        for clip in range(clips)
    ]


def swatch_run(root, rows, models, **settings):
    """A run of pictures, to the nth of which a `scripted` model gives its nth reply."""
    root.mkdir(exist_ok=True)
    for n in range(len(rows)):
        write_swatch(root / f"{n}.png", n)
    rows = [{"image": f"{n}.png"} | row for n, row in enumerate(rows)]
    avgrid.run(sample_study(root, rows, models=models, **settings), root / "run", quiet=True)
    return root / "run"


def against(run, baseline, limit, *options):
    """The exit code, and the checks by their subjects, or else the error."""
    result = avgrid_cli("gate", run, "--baseline", baseline, "--max-regression", limit, "--json", *options)
    checks = json.loads(result.out)["checks"] if result.code != 2 else []
    return result.code, {check["subject"]: check for check in checks} or result.err


def hashes(root):
    return {name: files.sha256(str(root / name)) for name in files.tree(str(root))}
