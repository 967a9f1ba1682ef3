"""The engine with a model that does nothing, beside bare Ray Data."""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.dataset as ds
from rich.console import Console

from avgrid.engine import runner
from avgrid.engine.ray import cluster
from avgrid.runs.folder import RunFolder
from avgrid.runs.status import read_status
from avgrid.study.design import prepare
from benchmarks.support import Bench, Figure, listed, studies, timed

_NOISES = 4


def _bare(manifest: list[str], out: Path) -> None:
    """Read the same rows, add an answer to each in one actor, and write them."""
    import ray.data

    class Actor:
        def __call__(self, rows: pa.Table) -> pa.Table:
            return rows.append_column("answer", pa.array(["nothing"] * len(rows)))

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    pool = {"compute": ray.data.ActorPoolStrategy(size=1), "num_cpus": 0.25}  # a whole CPU can deadlock
    rows = ray.data.read_parquet(manifest).map_batches(Actor, batch_size=None, batch_format="pyarrow", **pool)
    rows.write_parquet(str(out))


def run(bench: Bench) -> Iterator[Figure]:
    faces, clips = bench.size("faces", 500, 5), bench.size("clips", 150, 2)
    cells, out = faces * clips * _NOISES, bench.folder / "out"
    studies.add_plugins()
    settings = {"noise": studies.noises(_NOISES), "models": {"idle": {"type": "idle"}}}
    design = prepare(str(studies.write_study(bench.folder / "study", faces, clips, 5.6, **settings)))

    def both() -> tuple[float, float]:
        shutil.rmtree(out, ignore_errors=True)
        folder = RunFolder.create(str(out / "run"), design)
        manifest = [str(out / "run" / name) for name in folder.record.stages[0].manifest]
        our_s, stops = timed(lambda: runner.answer_all(folder, design, Console(quiet=True)))
        bare_s, _ = timed(lambda: _bare(manifest, out / "bare"))
        assert read_status(folder).done == ds.dataset(out / "bare").count_rows() == cells, stops
        return our_s, bare_s

    with cluster.connect():
        both()  # Ray Data starts actors of its own on first use
        our_s, bare_s = zip(*(both() for _ in range(bench.size("rounds", 5, 1))), strict=True)
    yield Figure(
        f"{cells:,} cells, from the manifest to committed answers",
        median(our_s),
        "s",
        beside="Ray Data's read → actor → write",
        baseline=median(bare_s),
        at_most=1.5,
        note=f"{listed(our_s)} s against {listed(bare_s)} s, in turns, on one Ray",
    )
