"""`avgrid run` with recognisers on real clips, beside the script that it replaces. Whole processes."""

import csv
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
import yaml

from avgrid import hub
from benchmarks.support import Bench, Figure, listed, process, speech

_SCRIPT = """\
import csv, json, sys
import jiwer, soundfile, soxr, transformers

with open(sys.argv[1], newline="", encoding="utf-8") as file:
    clips = list(csv.DictReader(file))
sounds = [soundfile.read(clip["audio"], dtype="float32", always_2d=True) for clip in clips]
sounds = [soxr.resample(samples.mean(axis=1), rate, 16_000) for samples, rate in sounds]
whisper = {"language": "en", "task": "transcribe", "num_beams": 1, "max_new_tokens": 224}
found = {}
for name in sys.argv[2:]:
    pipeline = transformers.pipeline("automatic-speech-recognition", name, device="cpu", dtype="float32")
    options = whisper if pipeline.model.config.model_type == "whisper" else {}
    texts = [pipeline(sound, generate_kwargs=options)["text"].strip() for sound in sounds]
    found[name] = {"wer": jiwer.wer([clip["text"] for clip in clips], texts), "texts": texts}
print(json.dumps(found))
"""


def _is_whisper(name: str) -> bool:
    return hub.find(name, None, {}).config().get("model_type") == "whisper"


def _write_study(folder: Path, clips: list[dict[str, str]], models: list[str]) -> Path:
    """The speakers fall into two groups, so that the report has a gap to test."""
    speakers = sorted({clip["speaker"] for clip in clips})
    with open(folder / "clips.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [*clips[0], "group"])
        writer.writeheader()
        writer.writerows(clip | {"group": "ab"[speakers.index(clip["speaker"]) % 2]} for clip in clips)
    study = {
        "name": "laptop",
        "clips": "clips.csv",
        "models": {
            f"model{number}": {"model": name, "gpus": 0}
            | ({"type": "whisper", "language": "en"} if _is_whisper(name) else {"type": "transformers"})
            for number, name in enumerate(models)
        },
        "analysis": {"compare": ["group"] if len(speakers) > 1 else []},
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study), encoding="utf-8")
    return folder / "study.yaml"


def run(bench: Bench) -> Iterator[Figure]:
    models = bench.size("models", "openai/whisper-tiny,openai/whisper-base", "openai/whisper-tiny").split(",")
    kind, clips = speech.clips()
    out = bench.folder / "run"

    def both(some: list[dict[str, str]]) -> tuple[process.Finished, process.Finished]:
        study = _write_study(bench.folder, some, models)
        shutil.rmtree(out, ignore_errors=True)
        ours = process.run(sys.executable, "-m", "avgrid", "run", study, "--out", out)
        return ours, process.run(sys.executable, "-c", _SCRIPT, bench.folder / "clips.csv", *models)

    if not bench.smoke:
        both(clips[:1])  # downloads the models, and compiles the libraries' bytecode
    clips = clips[: bench.size("clips", 40, 1)]
    rounds = [both(clips) for _ in range(bench.size("rounds", 3, 1))]
    our_s, their_s = ([finished.seconds for finished in side] for side in zip(*rounds, strict=True))
    cells, theirs = (
        pq.read_table(out / "report" / "cells.parquet").to_pylist(),
        json.loads(rounds[-1][1].output),
    )
    ours = {(cell["stage"], cell["clip_id"]): cell["answer"] for cell in cells}
    same = sum(
        ours[f"model{number}", clip["clip_id"]] == text
        for number, name in enumerate(models)
        for clip, text in zip(clips, theirs[name]["texts"], strict=True)
    )
    yield Figure(
        f"{' and '.join(models)} on {len(clips)} {kind}, with tests and report",
        len(cells) / median(our_s),
        "transcripts/s",
        beside="a loop over transformers' pipeline, and jiwer",
        baseline=len(cells) / median(their_s),
        at_least=1.1 if all(map(_is_whisper, models)) else 1,
        note=f"{listed(our_s)} s against {listed(their_s)} s, in turns; "
        f"{same} of {len(cells)} transcripts are equal",
    )
