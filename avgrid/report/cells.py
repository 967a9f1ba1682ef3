"""Scoring a run's answers, block by block, into cells.parquet and the arrays that the statistics need."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avgrid import files
from avgrid.engine import parquet
from avgrid.engine.folder import Block, RunFolder
from avgrid.engine.parquet import column
from avgrid.report.scores import STATES, Attributes, Counts, Scores
from avgrid.tasks.wer import word_errors

FIELD = "transcript"
_COUNTS = ("errors", "words", "substitutions", "deletions", "insertions")
_BATCH_CELLS = 65_536

SCHEMA = pa.schema(
    [
        column("key", pa.string(), "The cell's key. Null while a cascade waits for its first answer."),
        column("stage", pa.string(), "The stage's name.", nullable=False),
        column("model", pa.string(), "The name of the model that answered.", nullable=False),
        column("noise", pa.string(), "The noise condition's name.", nullable=False),
        column("video", pa.string(), "The video condition's name, or none.", nullable=False),
        column("face_id", pa.string(), "Null without video."),
        column("clip_id", pa.string(), "Null for a sample."),
        column("sample_id", pa.string(), "Null for a clip."),
        column("repeat", pa.int32(), "Counts from 0.", nullable=False),
        column("field", pa.string(), "Which part of the answer is scored.", nullable=False),
        column("status", pa.string(), f"One of {', '.join(STATES)}.", nullable=False),
        column("answer", pa.string(), "The model's reply, as it gave it."),
        column("error", pa.string(), "Why the cell failed."),
        column("reference", pa.string(), "The right answer."),
        column("errors", pa.int32(), "Word errors. Like every count, null if the cell is not scored."),
        column("words", pa.int32(), "Words in the reference."),
        column("substitutions", pa.int32(), "Words heard as others."),
        column("deletions", pa.int32(), "Words left out."),
        column("insertions", pa.int32(), "Words added."),
    ]
)


def score_run(folder: RunFolder, path: str) -> tuple[list[Scores], Attributes]:
    """Write the table of cells to `path`, with the attributes' columns after those of SCHEMA."""
    record = folder.record
    tables = {
        kind: folder.table(name) for kind, name in (("face", record.faces), ("clip", record.clips)) if name
    }
    owners = {
        name: kind
        for kind, table in tables.items()
        for name in table.column_names
        if name.startswith(f"{kind}.")
    }
    schema = pa.schema([*SCHEMA, *(pa.field(name, pa.string()) for name in owners)])
    scores = []
    with files.create(path) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for stage in record.stages:
            parts = defaultdict(list)
            for batch in _batches(folder.blocks(stage.name)):
                cells, index = _score(stage.name, batch, tables)
                labels = [pc.take(tables[kind][name], index[kind]) for name, kind in owners.items()]
                labels = [pc.if_else(pc.equal(values, ""), None, values) for values in labels]
                writer.write_table(pa.table([*cells.columns, *labels], schema=schema))
                for condition, numbers in _by_condition(cells, index):
                    parts[condition].append(numbers)
            noises, videos = list(record.study["noise"]), [*(record.study["video"] or ["still"]), "none"]
            for noise, video in sorted(
                parts, key=lambda both: (noises.index(both[0]), videos.index(both[1]))
            ):
                row = {
                    "stage": stage.name,
                    "model": stage.name,
                    "noise": noise,
                    "video": video,
                    "field": FIELD,
                }
                face, clip, state, errors, words = np.concatenate(parts.pop((noise, video)), axis=1)
                index = {"clip": clip} | ({"face": face} if face[0] >= 0 else {})
                scores.append(Scores(row, index, state, {"wer": Counts(errors, words)}))
    return scores, {
        name: np.array(tables[kind][name].to_pylist(), dtype=object) for name, kind in owners.items()
    }


def _batches(blocks: Iterator[Block]) -> Iterator[list[Block]]:
    batch: list[Block] = []
    cells = 0
    for block in blocks:
        batch.append(block)
        if (cells := cells + len(block.table)) >= _BATCH_CELLS:
            yield batch
            batch, cells = [], 0
    if batch:
        yield batch


def _score(
    stage: str, blocks: list[Block], tables: dict[str, pa.Table]
) -> tuple[pa.Table, dict[str, pa.Array]]:
    manifest = pa.concat_tables(block.table for block in blocks)
    index = {kind: pc.index_in(manifest[f"{kind}_id"], table[f"{kind}_id"]) for kind, table in tables.items()}
    references = pc.take(tables["clip"]["reference"], index["clip"]).to_pylist()
    answers = (found for block in blocks for found in block.answers)
    names = ["status", "answer", "error", "reference", *_COUNTS]
    rows: list[tuple[object, ...]] = []
    for found, reference in zip(answers, references, strict=True):
        told = (found.status, found.answer, found.error) if found else ("pending", None, None)
        counts: tuple[int | None, ...] = (None,) * len(_COUNTS)
        if found and found.settled:
            aligned = word_errors(reference, found.answer or "")
            counts = (
                aligned.errors,
                aligned.words,
                aligned.substitutions,
                aligned.deletions,
                aligned.insertions,
            )
        rows.append((*told, reference, *counts))
    scored = parquet.from_rows(rows, pa.schema(SCHEMA.field(name) for name in names))
    same = {"stage": stage, "model": stage, "field": FIELD}
    columns = {
        name: pa.repeat(pa.scalar(value, SCHEMA.field(name).type), len(rows)) for name, value in same.items()
    }
    columns |= {name: source[name] for source in (manifest, scored) for name in source.column_names}
    return pa.table([columns[name] for name in SCHEMA.names], schema=SCHEMA), index


def _by_condition(
    cells: pa.Table, index: dict[str, pa.Array]
) -> Iterator[tuple[tuple[str, str], np.ndarray]]:
    face = index.get("face", pa.nulls(len(cells), pa.int32())).fill_null(-1)
    state = pc.index_in(cells["status"], pa.array(STATES))
    counts = (cells[name].fill_null(0) for name in ("errors", "words"))
    numbers = np.stack([np.asarray(part) for part in (face, index["clip"], state, *counts)])
    for found in cells.group_by(["noise", "video"]).aggregate([]).to_pylist():
        chosen = pc.and_(pc.equal(cells["noise"], found["noise"]), pc.equal(cells["video"], found["video"]))
        yield (found["noise"], found["video"]), numbers[:, np.asarray(chosen)]
