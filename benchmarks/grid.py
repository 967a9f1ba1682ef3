"""Wav2Lip → mouth crop → Flamingo medium through `avgrid run`, beside the same networks cell by cell."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.dataset as ds
import pyarrow.parquet as pq

from benchmarks.support import Bench, Figure, apart, studies

_TUNING = "AVGRID_GPU_TUNING"
_VOCABULARY = "openai/whisper-tiny"
Cell = tuple[str, str, str, str]  # face, clip, video, noise


class Variant(NamedTuple):
    name: str
    tuning: str = ""  # the default
    model: dict[str, Any] = {}


_ON_A_GPU = (
    Variant("defaults"),
    Variant("plain", tuning="none"),
    Variant("beam5", model={"beam_size": 5}),
    Variant("runaways", model={"runaway_share": 0.01}),
    Variant("24GB", model={"batch_size": 192}),
)


class Run(NamedTuple):
    start_up_s: float
    loading_s: float
    working_s: float
    gpu_gb: float | None
    answers: dict[Cell, str]
    tuning: list[str]  # what its workers turned on or off


def _checkpoints(folder: Path, size: str) -> tuple[Path, Path, str]:
    from benchmarks.support import networks

    return networks.wav2lip(folder), networks.flamingo(folder, size), networks.device()


def _cell_by_cell(study: Path, pairs: int, device: str) -> tuple[float, dict[Cell, str]]:
    """Cells a second, and their answers, for the first `pairs` of a face and a clip."""
    import torch

    from avgrid.nets.decoding import FIRST_TIMESTAMP
    from avgrid.study.design import prepare
    from benchmarks.support.plain import Plain

    design = prepare(str(study))
    materials, model, media = design.materials, design.stages[0].model, design.materials.new_cache()
    plain = Plain(materials.pictures["lipsync"].checkpoint, model.checkpoint, device, model.precision)
    torch.backends.cudnn.allow_tf32 = model.precision != "float32"  # the workers' float32 is exact
    tokenizer, answers = model._tokenizer(), {}

    def answer(face: str, clip: str, tokens: int, samples: int | None = None) -> None:
        image, geometry = media.photograph(face), materials.faces[face].geometry
        speech = media.speech(materials.items[clip])
        clean = speech[:samples]
        videos = {
            "lipsync": plain.lip_synced(image, geometry.box, geometry.landmarks, clean),
            "still": plain.still(image, geometry.landmarks, clean),
        }
        for video, crops in videos.items():
            for noise, sound in materials.sounds.items():
                said = plain.transcribe(crops, sound.apply(speech, media)[:samples], tokens)
                text = tokenizer.decode([t for t in said if t < FIRST_TIMESTAMP], skip_special_tokens=False)
                answers[face, clip, video, noise] = text.strip()

    chosen = [(face, clip) for clip in materials.items for face in materials.faces][:pairs]
    answer(*chosen[0], tokens=1, samples=3000 if device == "cpu" else None)  # warms up, and is replaced
    if device == "cuda":
        torch.cuda.synchronize()
    start = time.perf_counter()
    for face, clip in chosen:
        answer(face, clip, model.max_tokens)
    return len(answers) / (time.perf_counter() - start), answers


@contextmanager
def _gpu_memory() -> Iterator[list[float]]:
    """Gigabytes in use on the fullest GPU, twice a second."""
    samples, finished = [], threading.Event()

    def watch() -> None:
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        while shutil.which(query[0]) and not finished.wait(0.5):
            found = subprocess.run(query, capture_output=True, text=True).stdout.split()
            samples.extend(int(mebibytes) * 2**20 / 1e9 for mebibytes in found if mebibytes.isdecimal())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield samples
    finally:
        finished.set()


def _through_avgrid(study: Path, out: Path, clock: Path, tuning: str) -> Run:
    shutil.rmtree(out, ignore_errors=True)
    clock.unlink(missing_ok=True)
    one_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    environment = os.environ | {_TUNING: tuning, "CUDA_VISIBLE_DEVICES": one_gpu}
    command, start = [sys.executable, "-m", "avgrid", "run", str(study), "--out", str(out)], time.time()
    with _gpu_memory() as memory:
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"avgrid run gave exit code {done.returncode}:\n{done.stderr[-3000:]}")
    # Lip-sync can already be drawing while the model loads, so the loading counts as work.
    loading, loaded = min(tuple(map(float, line.split())) for line in clock.read_text().splitlines())
    end = ds.dataset(out / "answers").to_table(["answered_ns"])["answered_ns"].to_numpy().max() / 1e9
    cells = pq.read_table(out / "report" / "cells.parquet").to_pylist()
    answers = {(c["face_id"], c["clip_id"], c["video"], c["noise"]): c["answer"] for c in cells}
    notes = json.loads((out / "run.json").read_text())["tuning"].get("flamingo", [])
    return Run(loading - start, loaded - loading, end - loading, max(memory, default=None), answers, notes)


def run(bench: Bench) -> Iterator[Figure]:
    studies.add_plugins()
    size, tokens = bench.size("flamingo", "medium", "toy"), bench.size("tokens", 20, 3)
    wav2lip, flamingo, device = apart(_checkpoints, bench.folder, size)
    if not (gpu := device == "cuda"):
        print("  There is no GPU, so its row is unmeasured. What follows is the CPU's, scaled down.")
    faces, clips = bench.size("faces", 500 if gpu else 3, 2), bench.size("clips", 50 if gpu else 2, 1)
    seconds, pairs = (
        bench.size("seconds", 5.6 if gpu else 2.8, 0.25),
        bench.size("pairs", 50 if gpu else 1, 1),
    )
    precision = bench.size("precision", "float16" if gpu else "float32", "float32")
    variants = {variant.name: variant for variant in _ON_A_GPU}
    names = bench.size("variants", ",".join(variants) if gpu else "defaults", "defaults").split(",")
    clock = bench.folder / "clock.txt"

    def study(**settings: Any) -> Path:
        model = {
            "checkpoint": str(flamingo),
            "max_tokens": tokens,
            "precision": precision,
            "clock": str(clock),
            "tokenizer": bench.size("tokenizer", _VOCABULARY, _VOCABULARY),
        }
        lipsync = {"type": "wav2lip", "checkpoint": str(wav2lip), "precision": precision}
        return studies.write_study(
            bench.folder / "study",
            faces,
            clips,
            seconds,
            noise=studies.noises(2),
            video={"lipsync": lipsync, "still": {"type": "still"}},
            models={"flamingo": {"type": "paced_flamingo", **model, **settings}},
        )

    baseline, expected = apart(_cell_by_cell, study(), pairs, device)
    shape = f"{faces} faces × {clips} clips of {seconds} s, Flamingo {size}, {tokens} tokens, {precision}"
    for variant in (variants[name] for name in names):
        tuning = variant.tuning or bench.size("tuning", "", "")
        found = _through_avgrid(study(**variant.model), bench.folder / "run", clock, tuning)
        rate, work = len(found.answers) / found.working_s, f"{device}, {variant.name}"
        note = (
            f"{len(found.answers):,} cells: {shape}; seeded weights, not the released ones. Start-up took "
            f"{found.start_up_s:.0f} s more; loading the weights ({found.loading_s:.0f} s) counts as work. "
            f"Tuning: {'; '.join(found.tuning) or 'none'}"
        )
        if variant.model.keys() <= {"batch_size"}:
            judged = variant.name == "defaults"
            same = sum(found.answers[cell] == answer for cell, answer in expected.items())
            if precision == "float32" and same < len(expected):
                raise AssertionError(f"{len(expected) - same} answers differ from the plain path's")
            yield Figure(
                work,
                rate,
                "cells/s",
                beside=f"{len(expected)} cells, one by one",
                baseline=baseline,
                at_least=(100 if gpu else 2) if judged else None,
                note=f"{note}. {same} of {len(expected)} answers equal the baseline's; "
                f"{len(set(found.answers.values())):,} of all are distinct",
            )
            if gpu and judged:
                yield Figure(f"{work}, against 300,000 cells in 10 minutes", rate, "cells/s", at_least=500)
        else:
            yield Figure(work, rate, "cells/s", note=note)
        if found.gpu_gb:
            yield Figure(
                f"{work}, memory", found.gpu_gb, "GB", at_most=24 if variant.name == "24GB" else None
            )
