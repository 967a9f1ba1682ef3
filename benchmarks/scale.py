"""Plan, resume and report at 300,000, 3 million and 10 million cells."""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.support import Bench, Figure, apart, peak_gib, speech, studies, timed

_NOISES = 4
_NOISE_ALLOWED = 1.1  # a linear step's time per cell still varies from run to run


_timed = partial(timed, clock=time.process_time)  # each step is one process, and this is steadier


def _plan(study: Path, out: Path) -> tuple[float, float]:
    """What `avgrid run` does before it asks anything: check every file, and write the manifest."""
    from avgrid.runs.folder import RunFolder
    from avgrid.study.design import prepare

    return _timed(lambda: RunFolder.create(str(out), prepare(str(study))))[0], peak_gib()


def _answer(out: Path) -> None:
    """Store a transcript of its own for every cell, a part for each block, and merge them, as a run would."""
    import pyarrow as pa

    from avgrid import files
    from avgrid.runs import manifest, parquet, store
    from avgrid.runs.folder import RunFolder

    rng = np.random.default_rng(0)
    blocks = manifest.read(str(out), RunFolder.open(str(out)).record.stages[0].manifest)
    for number, (_, block) in enumerate(blocks):
        clip = int(block["clip_id"][0].as_py()[1:])
        columns = {field.name: pa.nulls(len(block), field.type) for field in store.SCHEMA} | {
            "key": block["key"],
            "status": pa.repeat("ok", len(block)),
            "answer": speech.transcripts(rng, [studies.sentence(clip)] * len(block)),
            "answered_ns": time.time_ns() + np.arange(len(block)),
        }
        part = out / "answers" / block["partition"][0].as_py() / f"{number:032x}.parquet"
        files.write(str(part), parquet.to_bytes([pa.table(columns, schema=store.SCHEMA)]))
    (stage_key,) = files.listing(str(out / "answers"))
    store.Store(str(out)).compact(stage_key)


def _resume(study: Path, out: Path, cells: int) -> tuple[float, float, float]:
    """`avgrid run` on a finished folder: the seconds before its report, and those of the report."""
    from avgrid.api import run as running
    from avgrid.engine.ray import cluster

    report_on, report_s = running.report_on, []

    def timed_report(*arguments: object, **options: object) -> object:
        seconds, report = _timed(lambda: report_on(*arguments, **options))
        report_s.append(seconds)
        return report

    stale = RuntimeError("a finished study must start no Ray")
    with (
        mock.patch.object(running, "report_on", timed_report),
        mock.patch.object(cluster, "connect") as ray,
    ):
        ray.side_effect = stale
        seconds, outcome = _timed(lambda: running.run(study, out, quiet=True))
    assert outcome.status.done == cells and any(pair["p_value"] for pair in outcome.report.pairs)
    return seconds - report_s[0], report_s[0], peak_gib()


def run(bench: Bench) -> Iterator[Figure]:
    studies.add_plugins()
    before: tuple[int, dict[str, float]] | None = None
    for grid in bench.size("grids", "500x150,1500x500,2500x1000", "25x1").split(","):
        faces, clips = map(int, grid.split("x"))
        cells, out = faces * clips * _NOISES, bench.folder / "run"
        study = studies.write_study(
            bench.folder / "study",
            faces,
            clips,
            seconds=1,
            noise=studies.noises(_NOISES),
            models={"idle": {"type": "idle"}},
            analysis={"compare": ["ethnicity", "gender", ["ethnicity", "gender"]], "within": ["accent"]},
        )
        shutil.rmtree(out, ignore_errors=True)
        plan_s, plan_gib = apart(_plan, study, out)
        apart(_answer, out)
        resume_s, report_s, run_gib = apart(_resume, study, out, cells)
        steps = {"plan": plan_s, "resume": resume_s, "report": report_s}
        for step, seconds in steps.items():
            yield Figure(
                f"{step}, {cells:,} cells",
                seconds / cells * 1e6,
                "µs of CPU a cell",
                beside=before and f"{before[0]:,} cells",
                baseline=before and before[1][step] / before[0] * 1e6,
                at_most=before and _NOISE_ALLOWED,
                note=f"{seconds:.1f} s",
            )
        yield Figure(f"driver's peak memory, {cells:,} cells", max(plan_gib, run_gib), "GiB", at_most=4)
        before = cells, steps
