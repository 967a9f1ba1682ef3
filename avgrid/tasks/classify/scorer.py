"""Scoring a `classify` task: each answer gives one line for each field."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from avgrid.tasks.classify.fields import AnyField, Choice, Transcript, paired, spelled, true_values
from avgrid.tasks.classify.metrics import ACCURACY, NULL_RATE, RULES, WRONG_SCRIPT, metrics_of
from avgrid.tasks.classify.parsing import Prediction, parse
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.replies.said import transcript
from avgrid.tasks.scoring import UNSCORED, ScoreColumn, Scored, ScoredStage, Scorer, ScoringOptions
from avgrid.tasks.transcribe import normalisers
from avgrid.tasks.transcribe.metrics import WORD_ACCURACY
from avgrid.tasks.transcribe.scorer import FIELD, TranscriptScorer
from avgrid.tasks.writing_systems import in_wrong_script

_NULL = Prediction([None])


class ClassifyScorer(Scorer):
    columns = (
        *TranscriptScorer.columns,
        ScoreColumn(
            "prediction", pa.string(), "The field's value as it was read. `|` separates a video's parts."
        ),
        ScoreColumn("correct", pa.int32(), "How many of the parts were predicted rightly."),
        ScoreColumn("parts", pa.int32(), "1, or the number of parts of a video."),
        ScoreColumn("confidence", pa.float64(), "As the model stated it."),
        ScoreColumn("score", pa.float64(), "As the model stated it, for a true or false field."),
        ScoreColumn(
            "wrong_script", pa.bool_(), "Whether a transcript's main script differs from its reference's."
        ),
    )
    stored = ("language",)

    def __init__(self, fields: Mapping[str, AnyField], options: ScoringOptions) -> None:
        self._fields, self._options = fields, options
        self._truths = {name: options.truth_column(field.truth or name) for name, field in fields.items()}
        self._transcripts = TranscriptScorer(options)
        self._parse = lru_cache(1 << 16)(lambda reply: parse(reply, fields))
        self._detects_language: dict[str, bool] = {}  # of each recogniser

    def score(self, stage: ScoredStage, cells: pa.Table) -> Iterator[Scored]:
        names = [name for name, field in self._fields.items() if self._answers(stage, field)]
        if not names:  # a cascade's first stage, whose transcripts the task does not score
            yield Scored(FIELD, {})
        for name in names:
            field, truths = self._fields[name], cells[self._truths[name]].fill_null("").to_pylist()
            known = np.array([true_values(field, text) is not None for text in truths])
            for rows in filter(len, (np.flatnonzero(known), np.flatnonzero(~known))):
                yield self._field(stage, name, cells.take(rows), rows, bool(known[rows[0]]))

    def _answers(self, stage: ScoredStage, field: AnyField) -> bool:
        """A recogniser is not marked wrong on what it was never asked."""
        if stage.task == "classify" or isinstance(field, Transcript):
            return True
        if field.type != "language":
            return False
        if stage.name not in self._detects_language:
            self._detects_language[stage.name] = self._options.has_values(stage.name, "language")
        return self._detects_language[stage.name]

    def _field(self, stage: ScoredStage, name: str, cells: pa.Table, rows: np.ndarray, known: bool) -> Scored:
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
            right = [spelled(true_values(field, text) or []) for text in truths.to_pylist()]
            return Scored(name, metrics, columns | {"correct": correct, "parts": parts}, rows, truths=right)
        texts, ones = columns["prediction"], np.ones(len(said), dtype=int)
        words = self._transcripts.measure(name, truths, pa.array(texts, pa.string()), cells["status"], None)
        spoken = partial(normalisers.without_tags, self._options.normaliser)
        pairs = zip(truths.to_pylist(), texts, strict=True)
        foreign = np.array([in_wrong_script(spoken(truth), spoken(text or "")) for truth, text in pairs])
        metrics = {WORD_ACCURACY: words.metrics[WORD_ACCURACY], **words.metrics}
        metrics |= {NULL_RATE: Counts(null * ones, ones), WRONG_SCRIPT: Counts(foreign * ones, ones)}
        columns = {**words.columns, **columns, "wrong_script": pa.array(foreign, mask=unscored)}
        return Scored(name, metrics, columns, rows)

    def _read(
        self, stage: ScoredStage, name: str, status: str, answer: str | None, language: str | None
    ) -> Prediction:
        field = self._fields[name]
        if status in (*UNSCORED, "refused"):
            return _NULL
        if stage.task == "classify":
            return self._parse(answer or "")[name]
        if isinstance(field, Choice):  # a language beyond the labels is a wrong answer, not a missing one
            return Prediction([language and (field.true_value(language) or language)])
        return Prediction([(answer or "").strip() or None])

    def warnings(self) -> list[str]:
        return self._transcripts.warnings() + [
            f"{stage} reports no language, so it is not scored on one. Whisper does, without `language`."
            for stage, detects in self._detects_language.items()
            if not detects
        ]


def _spoken(read: Prediction, reference: str | None) -> Prediction:
    words = (transcript(str(value or ""), reference or "") or None for value in read.values)
    return read._replace(values=list(words))


def _decisions(field: AnyField, truths: Sequence[str], said: Sequence[Prediction]) -> dict[Metric, Counts]:
    cells = [paired(field, text, each.values) for text, each in zip(truths, said, strict=True)]
    metrics = {}
    for metric in metrics_of(field):
        rule, totals, weights = RULES[metric], [], []
        for pairs in cells:  # a cell has one pair for each part of its video
            added = [
                rule.null if value is None else rule.decided(field, truth, value) for truth, value in pairs
            ]
            totals.append(sum(total for total, _ in added))
            weights.append(sum(weight for _, weight in added))
        metrics[metric] = Counts(np.array(totals), np.array(weights))
    return metrics
