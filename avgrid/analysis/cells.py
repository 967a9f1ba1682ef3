"""Scoring answers, batch by batch, into cells.parquet and the arrays that the statistics need."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avgrid import files
from avgrid.analysis.attributes import Labels
from avgrid.analysis.results import primary_of
from avgrid.analysis.scores import ROW, STATES, UNSCORED, Counts, Scores
from avgrid.errors import InputError
from avgrid.report.registry import SCORERS
from avgrid.report.scorer import Context, Scored, Scorer
from avgrid.runs.folder import StageRecord
from avgrid.runs.parquet import column
from avgrid.study.analysis import Analysis

_COMMON = [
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
    column("model_version", pa.string(), "The version that the service says it served."),
    column("reference", pa.string(), "The right answer."),
    column("total", pa.float64(), "The cell's part of the primary metric's numerator. Null if not scored."),
    column("weight", pa.float64(), "Its part of the denominator."),
]


def _schema(scorers: Iterable[type[Scorer]]) -> pa.Schema:
    return pa.schema(
        {each.name: each for each in [*_COMMON, *(c for s in scorers for c in s.columns)]}.values()
    )


SCHEMA = _schema(SCORERS)  # a file has the columns of the tasks that it holds


def scorers_for(stages: Sequence[StageRecord], context: Context) -> dict[str, Scorer]:
    made: dict[type[Scorer], Scorer] = {}
    found = {}
    for stage in stages:
        if not (kind := next((kind for kind in SCORERS if kind.takes(stage, context.study)), None)):
            raise InputError(f"the stage '{stage.name}' has the unknown task '{stage.task}'. Upgrade avgrid.")
        found[stage.name] = made[kind] = made.get(kind) or kind(context)
    return found


def score_cells(
    batches: Iterable[tuple[StageRecord, pa.Table]], scorers: dict[str, Scorer], context: Context, path: str
) -> list[Scores]:
    """Write the table of cells to `path`, with the attributes' columns last."""
    labels = context.labels
    own = _schema(type(scorer) for scorer in scorers.values())
    schema = pa.schema([*own, *(pa.field(name, pa.string()) for name in labels.attributes)])
    parts: dict[tuple[str, ...], list[Scores]] = defaultdict(list)
    written = 0
    with files.create(path) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for stage, batch in batches:
            batch, index = _labelled(batch, labels)
            for scored in scorers[stage.name].score(stage, batch):
                cells = _cells(stage, batch, scored, schema, context.analysis)
                writer.write_table(cells)
                places = index if scored.rows is None else {k: v[scored.rows] for k, v in index.items()}
                for part in _by_row(cells, places, scored, written) if scored.metrics else ():
                    parts[tuple(part.row.values())].append(part)
                written += len(cells)
    return [Scores.joined(parts.pop(row)) for row in _in_order(list(parts), context.study)]


def _labelled(batch: pa.Table, labels: Labels) -> tuple[pa.Table, dict[str, np.ndarray]]:
    """The batch with its references and attributes, and each cell's row in each table, or -1."""
    index = {}
    for kind, table in labels.tables.items():
        if f"{kind}_row" in batch.column_names:  # to find ids among millions would take longer than scoring
            rows = batch[f"{kind}_row"]
        else:
            rows = pc.index_in(batch[f"{kind}_id"], table[f"{kind}_id"])
        index[kind] = np.asarray(rows.fill_null(-1))
        for name in table.column_names:
            if name in labels.attributes:
                values = table[name].take(rows)
                batch = batch.append_column(name, pc.if_else(pc.equal(values, ""), None, values))
            elif name == "reference" and name not in batch.column_names:
                batch = batch.append_column(name, table[name].take(rows))
    return batch, index


def _cells(
    stage: StageRecord, batch: pa.Table, scored: Scored, schema: pa.Schema, analysis: Analysis
) -> pa.Table:
    batch = batch if scored.rows is None else batch.take(scored.rows)
    given = {"stage": stage.name, "model": stage.name, "field": scored.field}
    given |= {name: batch[name] for name in batch.column_names} | dict(scored.columns)

    def array(values: Any, kind: pa.DataType) -> pa.Array:
        if values is None or isinstance(values, str):
            return pa.repeat(pa.scalar(values, kind), len(batch))
        return values.cast(kind) if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, kind)

    if scored.metrics:
        unscored = np.asarray(pc.is_in(array(given["status"], pa.string()), pa.array(UNSCORED)))
        for name, part in zip(
            ("total", "weight"), scored.metrics[primary_of(scored.metrics, analysis)], strict=True
        ):
            given[name] = pa.array(np.asarray(part, dtype=float), mask=unscored)
    return pa.table([array(given.get(each.name), each.type) for each in schema], schema=schema)


def _by_row(cells: pa.Table, index: dict[str, np.ndarray], scored: Scored, start: int) -> Iterator[Scores]:
    state = np.asarray(pc.index_in(cells["status"], pa.array(STATES))).astype(np.int8)
    repeat = np.asarray(cells["repeat"])
    numbered = cells.select(ROW).append_column("cell", pa.array(np.arange(len(cells))))
    rows = numbered.group_by(ROW, use_threads=False).aggregate([("cell", "list")])
    for row, listed in zip(rows.select(ROW).to_pylist(), rows["cell_list"], strict=True):
        some = np.asarray(listed.values)
        yield Scores(
            row,
            {kind: rows[some] for kind, rows in index.items() if rows[some[0]] >= 0},
            state[some],
            {
                metric: Counts(*(_small(np.asarray(p)[some]) for p in c))
                for metric, c in scored.metrics.items()
            },
            _small(start + some),
            bool(repeat[some].any()),
            sentence=None if scored.sentence is None else scored.sentence[some],
        )


def _small(values: np.ndarray) -> np.ndarray:
    """Most counts fit in a byte, and ten million cells have two dozen each."""
    if values.dtype.kind not in "iu":
        return values
    return values.astype(np.min_scalar_type(min(int(values.min()), -1 - int(values.max()))))


def _in_order(rows: list[tuple[str, ...]], study: dict[str, Any]) -> list[tuple[str, ...]]:
    """Stages, models and fields as they came, and conditions as the study lists them, with no video last."""
    listed = {"noise": list(study.get("noise") or ()), "video": list(study.get("video") or ())}
    orders = [
        list(dict.fromkeys([*listed.get(n, ()), *(row[at] for row in rows)])) for at, n in enumerate(ROW)
    ]

    def key(row: tuple[str, ...]) -> tuple[int, ...]:
        stage, model, noise, video, field = (
            order.index(part) for order, part in zip(orders, row, strict=True)
        )
        return stage, model, field, noise, row[ROW.index("video")] == "none", video

    return sorted(rows, key=key)
