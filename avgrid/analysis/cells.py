"""Scoring answers, batch by batch, into cells.parquet and the arrays that the statistics need."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avgrid import files
from avgrid.analysis import layout
from avgrid.analysis.attributes import Labels
from avgrid.analysis.column_names import told_apart
from avgrid.analysis.judged.scores import JudgeScorer
from avgrid.analysis.own_metrics import OwnFunctions
from avgrid.analysis.results import primary_of
from avgrid.analysis.scores import PROMPT, ROW, STATES, Scores
from avgrid.analysis.sources.base import AnswerSource
from avgrid.analysis.wording import not_in_points
from avgrid.errors import InputError
from avgrid.runs.parquet import column
from avgrid.runs.record import StageRecord, text_control_of
from avgrid.study.analysis import Analysis
from avgrid.study.attributes import truth_column
from avgrid.tasks.metrics import Counts
from avgrid.tasks.replies import said
from avgrid.tasks.scoring import UNSCORED, ScoreColumn, Scored, Scorer, ScoringOptions
from avgrid.tasks.transcribe.task import Transcribe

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
    column(PROMPT, pa.string(), "Only with `prompts`: the wording's name. Blank for a model that gets none."),
    column("status", pa.string(), f"One of {', '.join(STATES)}.", nullable=False),
    column("answer", pa.string(), "The model's reply, as it gave it."),
    column("error", pa.string(), "Why the cell failed."),
    column("model_version", pa.string(), "The version that the service says it served."),
    column("reference", pa.string(), "The right answer."),
    column("total", pa.float64(), "The cell's part of the primary metric's numerator. Null if not scored."),
    column("weight", pa.float64(), "Its part of the denominator."),
]


def schema_with(columns: Iterable[ScoreColumn], worded: bool = True) -> pa.Schema:
    """Of cells.parquet, less its attributes. A file has the columns of the scorers that filled it."""
    common = (each for each in _COMMON if worded or each.name != PROMPT)
    return pa.schema([*common, *(column(*each) for each in dict.fromkeys(columns))])


class Scoring:
    """Scores all of a source's answers, and writes the table of cells to `path`."""

    def __init__(self, source: AnswerSource, path: str) -> None:
        self.source, self.path = source, path
        source.analysis = told_apart(source)
        self.judging = JudgeScorer(source) if source.task.judged else None
        self._own = OwnFunctions(source)
        self.scorers: dict[str, Scorer] = {}  # by the type of their task
        self.versions: dict[str, Counter[str]] = defaultdict(Counter)  # that each stage was served by
        self.cut_to_nothing = Counter[str]()  # each stage's answers that the token limit left without text
        # Split by the `within` attributes.
        self.rows = [
            row
            for whole in self._score()
            for row in layout.rows(whole, source.labels, source.analysis.within)
        ]
        if self.judging:
            self.rows = [self.judging.restricted(row) for row in self.rows]
        self._check_named_metrics()
        self._check_useful_gap()

    def rows_for_tests(self) -> list[Scores]:
        return [self.judging.for_tests(row) for row in self.rows] if self.judging else self.rows

    def _scorer(self, stage: StageRecord) -> Scorer:
        if self.judging and stage.judging:
            return self.judging
        task, analysis = self.source.task, self.source.analysis
        if stage.task != task.type and not task.scores_recognisers:
            task = Transcribe()
        if task.type not in self.scorers:
            options = ScoringOptions(
                normaliser=analysis.normaliser_name(),
                own_normaliser=self._own.normaliser,
                fillers=analysis.fillers,
                named_metrics=analysis.named_metrics(),
                truth_column=lambda name: truth_column(name, self.source.labels.attributes),
                has_values=self._has_values,
                text_control=self._text_control,
            )
            self.scorers[task.type] = task.scorer(options)
        return self.scorers[task.type]

    def _has_values(self, name: str, stored: str) -> bool:
        stage = next(stage for stage in self.source.stages if stage.name == name)
        return any(any(batch[stored].to_pylist()) for batch in self.source.batches(stage, [stored]))

    def _text_control(self, name: str) -> Iterator[pa.Table] | None:
        control = text_control_of(name, self.source.stages)
        return self.source.batches(control) if control else None

    def _batches(self, stage: StageRecord, scorer: Scorer) -> Iterator[pa.Table]:
        for batch in self.source.batches(stage, scorer.stored):
            self._count_troubles(stage.name, batch)
            if not isinstance(scorer, JudgeScorer):
                yield batch
        if isinstance(
            scorer, JudgeScorer
        ):  # its own cells are trials, and those that it scores are responses
            yield from scorer.batches(stage)

    def _count_troubles(self, stage: str, batch: pa.Table) -> None:
        if "model_version" in batch.column_names:
            served = batch["model_version"].filter(pc.not_equal(batch["status"], "failed"))
            for found in pc.value_counts(served.drop_null()).to_pylist():
                self.versions[stage][found["values"]] += found["counts"]
        cut = batch["answer"].filter(pc.equal(batch["status"], "truncated"))
        self.cut_to_nothing[stage] += sum(not said.response(text or "") for text in cut.to_pylist())

    def _score(self) -> list[Scores]:
        source, labels = self.source, self.source.labels
        scorers = [self._scorer(stage) for stage in source.stages]
        columns = [*(each for scorer in scorers for each in scorer.columns), *self._own.columns]
        own = schema_with(columns, source.worded)
        schema = pa.schema(
            [*own, *(pa.field(name, pa.string()) for name in (*labels.attributes, *source.kept))]
        )
        parts: dict[tuple[str, ...], list[Scores]] = defaultdict(list)
        written = 0
        with files.create(self.path) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for stage, scorer in zip(source.stages, scorers, strict=True):
                for asked, batch in _by_wording(stage, self._batches(stage, scorer)):
                    batch, index = _labelled(batch, labels)
                    for scored in scorer.score(asked, batch):
                        if scorer is not self.judging:
                            scored = self._own.added_to(
                                scored, batch, scorer is self.scorers.get(source.task.type)
                            )
                        cells = _cells(stage, batch, scored, schema, source.analysis)
                        writer.write_table(cells)
                        for part in _by_row(cells, index, scored, written):
                            parts[tuple(part.row.values())].append(part)
                        written += len(cells)
        source.release()
        rows = (Scores.joined(parts.pop(row)) for row in _in_order(list(parts), source.study))
        return [replace(row, metrics=self._own.settled(row.metrics)) for row in rows]

    def _check_named_metrics(self) -> None:
        known = list(dict.fromkeys(metric.name for row in self.rows for metric in row.metrics))
        for name in self.source.analysis.named_metrics():
            if known and name not in known:
                raise InputError(
                    f"analysis: no task here has the metric '{name}'. Choose from: {', '.join(known)}."
                )

    def _check_useful_gap(self) -> None:
        analysis = self.source.analysis
        for metric in (primary_of(row.metrics, analysis) for row in self.rows):
            if metric.is_share_of_one and (gap := analysis.useful_gap or 0) >= 1:
                raise InputError(f"useful_gap: {not_in_points(metric.name, gap)}")


def _by_wording(stage: StageRecord, batches: Iterator[pa.Table]) -> Iterator[tuple[StageRecord, pa.Table]]:
    """Each with the stage as a scorer is to see it: an answer can echo only the prompt that it got."""
    for batch in batches:
        if not stage.wordings:
            yield stage, batch
        for name, prompt in stage.wordings.items():
            if len(some := batch.filter(pc.equal(batch["wording"], name))):
                yield stage.model_copy(update={"prompt": prompt}), some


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
    given[PROMPT] = given.get("wording", "")  # a manifest's `prompt` is the text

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
    if not scored.metrics:
        return
    if scored.rows is not None:
        index = {kind: rows[scored.rows] for kind, rows in index.items()}
    state = np.asarray(pc.index_in(cells["status"], pa.array(STATES))).astype(np.int8)
    repeat = np.asarray(cells["repeat"])
    names = [name for name in (*ROW, PROMPT) if name in cells.column_names]
    numbered = cells.select(names).append_column("cell", pa.array(np.arange(len(cells))))
    rows = numbered.group_by(names, use_threads=False).aggregate([("cell", "list")])
    for row, listed in zip(rows.select(names).to_pylist(), rows["cell_list"], strict=True):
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
    """Stages, models and fields as they came, and conditions as the study lists them, with no video last.

    The usual prompt comes before the other wordings, and so is their baseline.
    """
    listed = {"noise": list(study.get("noise") or ()), "video": list(study.get("video") or ())}
    wordings = study.get("prompts") or {}
    listed[PROMPT] = sorted(wordings, key=lambda name: wordings[name] is not None)
    orders = [
        list(dict.fromkeys([*listed.get(name, ()), *values]))
        for name, values in zip((*ROW, PROMPT), zip(*rows, strict=True), strict=False)
    ]

    def key(row: tuple[str, ...]) -> tuple[int, ...]:
        stage, model, noise, video, field, *wording = (
            order.index(part) for order, part in zip(orders, row, strict=True)
        )
        return stage, model, field, noise, row[ROW.index("video")] == "none", video, *wording

    return sorted(rows, key=key)
