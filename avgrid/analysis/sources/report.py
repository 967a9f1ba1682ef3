"""The answers in a finished report's cells.parquet, to be scored again where their table or run is not."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avgrid import files
from avgrid.analysis.attributes import Labels
from avgrid.analysis.own_metrics import NORMALISED
from avgrid.analysis.scores import PROMPT
from avgrid.analysis.sources import contents
from avgrid.analysis.sources.base import KEPT, AnswerSource
from avgrid.analysis.sources.table import unit_noun
from avgrid.analysis.summary import Summary
from avgrid.errors import InputError
from avgrid.runs.record import StageRecord
from avgrid.study import measured
from avgrid.study.functions import OwnFunction, OwnMetric
from avgrid.tables.columns import Column, firsts
from avgrid.tasks import given
from avgrid.tasks.given import GivenScores
from avgrid.tasks.metrics import Metric
from avgrid.tasks.transcribe.task import Transcribe

_BATCH_CELLS = 65_536
_OF_CELLS = ("noise", "video", "face_id", "clip_id", "sample_id", "repeat", "status", "answer", "reference")


class ReportAnswers(AnswerSource):
    def __init__(self, path: str, summary: Summary) -> None:
        self._path, self.summary = path, summary
        self.analysis, self.fingerprint, self.notes, self.paths = summary.analysis, summary.source, [], []
        try:
            with files.open_input(files.join(path, "cells.parquet")) as file:
                self._cells = cells = pq.ParquetFile(file).read()
        except (pa.ArrowException, OSError):
            raise InputError(f"{path}/cells.parquet is damaged. Make the report again.") from None
        self.contents = self._contents() if cells["key"].null_count < len(cells) else None
        table_name = os.path.basename(summary.basis.table or "")
        self.study = {"name": self.contents.name if self.contents else table_name, "seed": 0}
        self.worded = PROMPT in cells.column_names
        is_given = pc.all(pc.equal(cells["field"], given.NAME)).as_py()
        self.task = GivenScores(metric=self._given_metric()) if is_given else Transcribe()
        self._rows: dict[str, pa.Array] = {}  # each cell's row in each table
        tables = dict(self._tables())
        grouped = {*map(measured.bare, self.analysis.grouping())} & {*measured.NAMES}
        thirds = {name: cuts for name, cuts in summary.cuts.items() if name.partition(".")[2] in grouped}
        noun = None if self.contents else self._unit_noun(tables)
        self.labels = Labels(tables, self.analysis.bins | thirds, noun)
        self.stages = [
            StageRecord(
                name=name,
                identity={},
                inputs=[],
                task=self.task.type,
                prompt=None,
                upstream=None,
                cells=0,
                manifest=[],
            )
            for name in pc.unique(cells["stage"]).to_pylist()
        ]

    def _contents(self) -> contents.Contents:
        remedy = "Give the whole run folder, and not its report alone."
        try:
            found = contents.Contents.model_validate_json(files.read(files.join(self._path, contents.NAME)))
        except (files.Missing, ValueError):
            raise InputError(f"{self._path} does not say which stimuli its cells are of. {remedy}") from None
        if found.task != "transcribe":
            raise InputError(
                f"the answers of a {found.task} task cannot be scored from {self._path}. {remedy}"
            )
        return found

    def _tables(self) -> Iterator[tuple[str, pa.Table]]:
        """Of faces and items, with those columns of a user's table that are fixed for each."""
        for kind in ("face", "clip", "sample"):
            ids = self._cells[f"{kind}_id"]
            if ids.null_count == len(ids):
                continue
            listed = np.flatnonzero(np.asarray(pc.is_valid(ids)))
            first = listed[firsts(Column.of(ids.take(listed)).codes)]
            self._rows[kind] = rows = pc.index_in(ids, ids.take(first).combine_chunks())
            names = [name for name in self._cells.column_names if name.startswith((f"{kind}.", KEPT))]
            table = self._cells.select([f"{kind}_id", *names]).take(first)
            for name in (name for name in names if name.startswith(KEPT)):
                if not pc.all(pc.equal(table[name].take(rows), self._cells[name])).as_py():
                    table = table.drop_columns(name)
            yield kind, table

    def _unit_noun(self, tables: dict[str, pa.Table]) -> str:
        """From the name of the kept column that held the units."""
        table, unit = (tables["face"], "face_id") if "face" in tables else (tables["clip"], "clip.speaker")
        units = table[unit].fill_null("") if unit in table.column_names else None
        kept = (name for name in table.column_names if name.startswith(KEPT))
        return unit_noun(next((name for name in kept if units and table[name].equals(units)), ""))

    def _given_metric(self) -> Metric:
        facts, scores = self.summary.metrics[given.NAME], np.asarray(self._cells[given.NAME].drop_null())
        sign = 1 if facts.higher_is_better else -1
        low, high = sorted(
            [
                facts.best if facts.has_best else sign * math.inf,
                -sign * math.inf if facts.worst is None else facts.worst,
            ]
        )
        binary = not facts.percent and bool(np.isin(scores, (0, 1)).all())
        if "worst" not in facts.model_fields_set:  # an earlier report, which does not say
            low, high = (0, 1) if binary else (0 if math.isinf(low) and scores.min() >= 0 else low, high)
        title = facts.title or given.NAME
        usual = None if facts.percent or math.isfinite(high - low) else given.usual_range(title, scores)
        unweighted = pc.all(pc.equal(self._cells["weight"], 1)).as_py()
        return Metric(
            given.NAME,
            title,
            percent=facts.percent,
            higher_is_better=facts.higher_is_better,
            has_direction=facts.has_direction,
            bounds=(low, high),
            proportion=binary and (low, high) == (0, 1) and unweighted,
            usual=(0, 1) if facts.is_share_of_one else usual,
        )

    def batches(self, stage: StageRecord, stored: Sequence[str] = ()) -> Iterator[pa.Table]:
        cells = {name: self._cells[name] for name in _OF_CELLS}
        cells |= {f"{kind}_row": rows for kind, rows in self._rows.items()}
        if self.worded:
            cells["wording"] = self._cells[PROMPT]
        if isinstance(self.task, GivenScores):
            cells |= {name: self._cells[name].fill_null(0) for name in ("total", "weight")}
        own = pa.table(cells).filter(pc.equal(self._cells["stage"], stage.name))
        for start in range(0, len(own), _BATCH_CELLS):
            yield own.slice(start, _BATCH_CELLS).combine_chunks()

    def call(self, function: OwnFunction) -> Callable[..., Any]:
        """What it gave then. Reading a folder never runs code."""
        cells, known = self._cells.filter(pc.is_valid(self._cells["total"])), dict[tuple[str, ...], Any]()
        said = pc.coalesce(cells["transcript"], cells["answer"])
        references, answers = (texts.fill_null("").to_pylist() for texts in (cells["reference"], said))
        if not isinstance(function, OwnMetric):
            for texts, column in zip((references, answers), NORMALISED, strict=True):
                known.update(zip(zip(texts), cells[column.name].to_pylist(), strict=True))
            # The others are those of cells without an answer, where only the length counts.
            return lambda text: known.get((text,), text)
        if function.name != self.summary.analysis.primary_name():
            raise InputError(
                f"{self._path} keeps each cell's score for its primary metric only. Make its report again, "
                f"with {function.function} as that."
            )
        are_pairs = self.summary.metrics[function.name].percent
        parts = zip(cells["total"].to_pylist(), cells["weight"].to_pylist(), strict=True)
        results = ([total, weight] if are_pairs else total if weight else None for total, weight in parts)
        known.update(zip(zip(references, answers, strict=True), results, strict=True))

        def stored(*texts: str) -> Any:
            if texts not in known:
                raise InputError(f"{self._path} was scored by an earlier avgrid. Make its report again.")
            return known[texts]

        return stored

    def release(self) -> None:
        self._cells = self._cells.slice(0, 0).combine_chunks()
