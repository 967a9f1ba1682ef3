"""Scoring a `classify` task: each answer gives one line for each field."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from avgrid.analysis.results import Results
from avgrid.analysis.scores import UNSCORED, Counts, Metric
from avgrid.report.parts import Section
from avgrid.report.scorer import Context, Scored, Scorer
from avgrid.report.sections.classify import classify_sections
from avgrid.report.transcripts import FIELD, WORD_ACCURACY, TranscriptScorer
from avgrid.runs import store
from avgrid.runs.folder import StageRecord
from avgrid.runs.parquet import column
from avgrid.study.truths import truth_column
from avgrid.tasks.classify.fields import (
    AnyField,
    Boolean,
    Choice,
    Number,
    Transcript,
    paired,
    spelled,
    true_values,
)
from avgrid.tasks.classify.parsing import Prediction, parse
from avgrid.tasks.classify.task import Classify
from avgrid.tasks.replies.said import transcript
from avgrid.tasks.transcribe import normalisers
from avgrid.tasks.writing_systems import in_wrong_script

_SHARE: dict[str, Any] = {"bounds": (0, 1), "proportion": True}
ACCURACY = Metric("accuracy", "accuracy", higher_is_better=True, **_SHARE)
NULL_RATE = Metric("null_rate", "null rate", **_SHARE)
WRONG_SCRIPT = Metric("wrong_script_rate", "rate of transcripts in the wrong script", **_SHARE)
FALSE_MATCH = Metric("false_match_rate", "false match rate", tested=True, **_SHARE)
FALSE_NON_MATCH = Metric("false_non_match_rate", "false non-match rate", tested=True, **_SHARE)
ABSOLUTE_ERROR = Metric("mean_absolute_error", "mean absolute error", percent=False)
_NULL = Prediction([None])


class ClassifyScorer(Scorer):
    columns = (
        *TranscriptScorer.columns,
        column("prediction", pa.string(), "The field's value as it was read. `|` separates a video's parts."),
        column("correct", pa.int32(), "How many of the parts were predicted rightly."),
        column("parts", pa.int32(), "1, or the number of parts of a video."),
        column("confidence", pa.float64(), "As the model stated it."),
        column("score", pa.float64(), "As the model stated it, for a true or false field."),
        column(
            "wrong_script", pa.bool_(), "Whether a transcript's main script differs from its reference's."
        ),
    )
    stored = (store.SCHEMA.field("language"),)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._fields = Classify.model_validate(context.study["task"]).fields
        self._truths = {
            name: truth_column(name, field, context.labels.attributes) for name, field in self._fields.items()
        }
        self._transcripts = TranscriptScorer(context)
        self._parse = lru_cache(1 << 16)(lambda reply: parse(reply, self._fields))
        self._detects: dict[str, bool] = {}

    @classmethod
    def takes(cls, stage: StageRecord, study: Mapping[str, Any]) -> bool:
        return study.get("task", {}).get("type") == "classify"

    def score(self, stage: StageRecord, cells: pa.Table) -> Iterator[Scored]:
        names = [name for name, field in self._fields.items() if self._answers(stage, field)]
        if not names:  # a cascade's first stage, whose transcripts the task does not score
            yield Scored(FIELD, {})
        for name in names:
            field, truths = self._fields[name], cells[self._truths[name]].fill_null("").to_pylist()
            known = np.array([true_values(field, text) is not None for text in truths])
            for rows in filter(len, (np.flatnonzero(known), np.flatnonzero(~known))):
                yield self._field(stage, name, cells.take(rows), rows, bool(known[rows[0]]))

    def _answers(self, stage: StageRecord, field: AnyField) -> bool:
        """A recogniser is not marked wrong on what it was never asked."""
        if stage.task == "classify" or isinstance(field, Transcript):
            return True
        if field.type == "language" and stage.name not in self._detects:
            assert self.context.folder
            answers = (found for block in self.context.folder.blocks(stage.name) for found in block.answers)
            self._detects[stage.name] = any(found and found.language for found in answers)
        return field.type == "language" and self._detects[stage.name]

    def _field(self, stage: StageRecord, name: str, cells: pa.Table, rows: np.ndarray, known: bool) -> Scored:
        field, truths = self._fields[name], cells[self._truths[name]]
        replies = cells.select(["status", "answer", "language"]).to_pylist()
        said = [self._read(stage, name, **reply) for reply in replies]
        if isinstance(field, Transcript):
            said = [*map(_spoken, said, truths.to_pylist())]
        null = np.array([all(value is None for value in each.values) for each in said])
        statuses = np.array(cells["status"].to_pylist(), dtype=object)
        statuses[null & (statuses == "ok")] = "invalid"
        unscored = np.isin(statuses, UNSCORED)
        columns: dict[str, Any] = {
            "status": statuses,
            "reference": truths,
            "prediction": [None if no else spelled(each.values) for each, no in zip(said, null, strict=True)],
            "confidence": [each.confidence for each in said],
            "score": [each.score for each in said],
        }
        if not known:
            return Scored(name, {}, columns, rows)
        if not isinstance(field, Transcript):
            metrics = _decisions(field, truths.to_pylist(), said)
            correct, parts = (pa.array(part, pa.int32(), mask=unscored) for part in metrics[ACCURACY])
            return Scored(name, metrics, columns | {"correct": correct, "parts": parts}, rows)
        texts, ones = columns["prediction"], np.ones(len(said), dtype=int)
        words = self._transcripts.measure(name, truths, pa.array(texts, pa.string()), cells["status"], None)
        spoken = partial(normalisers.without_tags, self.context.analysis.normaliser)
        pairs = zip(truths.to_pylist(), texts, strict=True)
        foreign = np.array([in_wrong_script(spoken(truth), spoken(text or "")) for truth, text in pairs])
        metrics = {WORD_ACCURACY: words.metrics[WORD_ACCURACY], **words.metrics}
        metrics |= {NULL_RATE: Counts(null * ones, ones), WRONG_SCRIPT: Counts(foreign * ones, ones)}
        columns = {**words.columns, **columns, "wrong_script": pa.array(foreign, mask=unscored)}
        return Scored(name, metrics, columns, rows)

    def _read(
        self, stage: StageRecord, name: str, status: str, answer: str | None, language: str | None
    ) -> Prediction:
        field = self._fields[name]
        if status in (*UNSCORED, "refused"):
            return _NULL
        if stage.task == "classify":
            return self._parse(answer or "")[name]
        if isinstance(field, Choice):  # a language beyond the labels is a wrong answer, not a missing one
            return Prediction([language and (field.true_value(language) or language)])
        return Prediction([(answer or "").strip() or None])

    def sections(self, results: Results) -> Iterable[Section]:
        assert self.context.folder
        silent = [
            f"{stage} reports no language, so it is not scored on one. Whisper does, without `language`."
            for stage, detects in self._detects.items()
            if not detects
        ]
        return [
            *classify_sections(results, self.cells_path, self._fields, self._truths),
            *self._transcripts.sections(results),
            Section("Languages", warnings=silent),
        ]


def _spoken(read: Prediction, reference: str | None) -> Prediction:
    words = (transcript(str(value or ""), reference or "") or None for value in read.values)
    return read._replace(values=list(words))


def _decisions(field: AnyField, truths: Sequence[str], said: Sequence[Prediction]) -> dict[Metric, Counts]:
    """A null is wrong and counts in the total. It is no decision, so the other rates leave it out."""
    cells = [paired(field, text, each.values) for text, each in zip(truths, said, strict=True)]
    parts = np.array([len(pairs) for pairs in cells])
    decided = [[(truth, value) for truth, value in pairs if value is not None] for pairs in cells]

    def total(of: Any) -> np.ndarray:
        return np.array([sum(of(truth, value) for truth, value in pairs) for pairs in decided])

    answered = total(lambda truth, value: 1)
    metrics = {
        ACCURACY: Counts(total(lambda truth, value: field.is_right(value, truth)), parts),
        NULL_RATE: Counts(parts - answered, parts),
    }
    if isinstance(field, Number):
        metrics[ABSOLUTE_ERROR] = Counts(total(lambda truth, value: abs(value - truth)), answered)
    if isinstance(field, Boolean):
        genuine = total(lambda truth, value: truth)
        metrics[FALSE_MATCH] = Counts(total(lambda truth, value: value and not truth), answered - genuine)
        metrics[FALSE_NON_MATCH] = Counts(total(lambda truth, value: truth and not value), genuine)
    return metrics
