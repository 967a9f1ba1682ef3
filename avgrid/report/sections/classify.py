"""What a `classify` task adds to a report: what was predicted for whom, and how far groups spread."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from avgrid.analysis import layout
from avgrid.analysis.cells import Scoring
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.scores import Scores
from avgrid.analysis.wording import row_name, varying
from avgrid.models.base import grouped
from avgrid.report.parts import Data, Section, Table
from avgrid.report.sections import transcribe
from avgrid.runs import parquet
from avgrid.study.attributes import JOIN, full_name, truth_column
from avgrid.study.groups import bin_of
from avgrid.tasks.classify.fields import SEGMENT_BREAK, AnyField, Choice, Number, Transcript, paired, spelled
from avgrid.tasks.classify.task import Classify

NULL = "(null)"
_PREDICTIONS = ("compare", "group", "cells", "accuracy", "predicted_share", "null_rate", "top", "top_share")
_SPREAD = ("compare", "metric", "groups", "mean", "sd_population", "sd_sample", "note")
_CONFUSION = ("compare", "group", "truth", "prediction", "count", "share")
_MOST_MATRICES, _MOST_LABELS = 40, 20
_FEWEST_TO_WARN = 20
Pairs = Counter[tuple[Any, Any]]  # how often each truth met each prediction


def sections(results: Results, scoring: Scoring) -> Iterator[Section]:
    task = scoring.source.task
    assert isinstance(task, Classify)
    cells = parquet.open_file(scoring.path).read(columns=["reference", "prediction"])
    rows = []
    for row in results.rows:
        name = row.row["field"]
        if not isinstance(field := task.fields[name], Transcript):
            truth = truth_column(field.truth or name, results.labels.attributes)
            rows.append(_Row(results, row, field, truth, cells))
    everything, names = results.row_names, varying([row.row for row in results.rows], results.row_names)
    predictions, spread = [line for row in rows for line in row.predictions()], list(_spread(results))
    shares = Table(
        "predictions",
        "What was predicted for each group (%)",
        [*names, *_PREDICTIONS[:2]],
        _PREDICTIONS[2:],
        [[line[name] for name in (*names, *_PREDICTIONS)] for line in predictions],
        ["predicted_share is of all the row's predictions; top_share is of the group's own."],
        in_terminal=True,
    )
    deviations = Table(
        "spread",
        "Mean and standard deviation across groups (points)",
        [*names, *_SPREAD[:2]],
        _SPREAD[2:-1],
        [[line[name] for name in (*names, *_SPREAD[:-1])] for line in spread],
        ["Sampling noise alone makes a spread. Only the tested gaps say whether groups differ."],
        in_terminal=True,
    )
    yield Section(
        "Predictions",
        tables=[table for table in (shares, deviations) if table.rows],
        data=[
            Data("predictions", [*everything, *_PREDICTIONS], predictions),
            Data("spread", [*everything, *_SPREAD], spread),
        ],
        warnings=[*(text for row in rows for text in row.collapse(names)), *_unusable(results, names)],
    )
    matrices = (row.matrix(f"confusion_{n}", names) for n, row in enumerate(rows[:_MOST_MATRICES], 1))
    yield Section(
        "Confusion",
        text=["Rows are true values and columns predictions. confusion.csv has them for each group too."],
        tables=[table for table in matrices if table],
        data=[Data("confusion", [*everything, *_CONFUSION], [c for row in rows for c in row.confusion()])],
    )
    yield from transcribe.sections(results, scoring)


class _Row:
    """One field of one row, as counts of truths and predictions: in all, and for each compared group."""

    def __init__(
        self, results: Results, scores: Scores, field: AnyField, truth: str, cells: pa.Table
    ) -> None:
        self._row, self._field = scores.row, field
        analysis, known = results.analysis, results.labels.attributes
        self._cuts = next((c for n, c in analysis.bins.items() if full_name(n, known) == truth), None)
        self._own = {
            JOIN.join(names)
            for names in analysis.comparisons()
            if [truth] == [full_name(n, known) for n in names]
        }
        scored = cells.take(scores.position[scores.scored])
        texts = list(zip(*(part.to_pylist() for part in scored.columns), strict=True))
        self._all = self._count(texts)
        self._groups = {
            each.name: {
                name: self._count(
                    [texts[cell] for cell in np.flatnonzero(each.group[scores.scored] == place)]
                )
                for place, name in enumerate(each.groups)
            }
            for shuffle in layout.layouts(scores, results.labels, analysis)
            for each in shuffle.comparisons
        }

    def _count(self, texts: Sequence[tuple[str, str | None]]) -> Pairs:
        pairs: Pairs = Counter()
        for (truth, prediction), count in Counter(texts).items():
            values = [self._value(part) for part in (prediction or "").split(SEGMENT_BREAK)]
            for pair in paired(self._field, truth, values):
                pairs[pair] += count
        return pairs

    def _value(self, text: str) -> Any:
        if not text or isinstance(self._field, Choice):
            return text or None
        return float(text) if isinstance(self._field, Number) else text == "true"

    def _label(self, value: Any) -> str:
        if value is None:
            return NULL
        return bin_of(str(value), self._cuts) if self._cuts and isinstance(value, float) else spelled([value])

    def predictions(self) -> Iterator[Line]:
        for compare, groups in self._groups.items():
            everyone = _predicted(sum(groups.values(), Counter()))
            for group, pairs in groups.items():
                said, total = _predicted(pairs), pairs.total()
                right = sum(n for (t, p), n in pairs.items() if p is not None and self._field.is_right(p, t))
                top, count = _commonest(said)
                taken = sum(n for value, n in everyone.items() if self._names(value, group, list(groups)))
                yield self._row | {
                    "compare": compare,
                    "group": group,
                    "cells": total,
                    "accuracy": _percent(right, total),
                    "predicted_share": _percent(taken, everyone.total()) if compare in self._own else None,
                    "null_rate": _percent(said[None], total),
                    "top": spelled([top]) or None,
                    "top_share": _percent(count, total) if count else None,
                }

    def _names(self, value: Any, group: str, groups: Sequence[str]) -> bool:
        """Whether a prediction puts someone in a group of the attribute that it predicts."""
        if value is None or (self._cuts and isinstance(value, float)):
            return value is not None and self._label(value) == group
        truth = self._field.true_value(group)
        if not isinstance(truth, float):
            return bool(value == truth)
        # `twenties: 25` beside `thirties: 35` takes the predictions from 20 up to 30.
        steps = sorted({float(n) for n in map(self._field.true_value, groups) if n is not None})
        half = min((high - low for low, high in pairwise(steps)), default=1) / 2
        return bool(truth - half <= value < truth + half)

    def collapse(self, names: Sequence[str]) -> Iterator[str]:
        said = _predicted(self._all)
        (top, count), answered = _commonest(said), said.total() - said[None]
        if answered < _FEWEST_TO_WARN:
            return
        share = count / answered
        due = (
            sum(n for (truth, value), n in self._all.items() if truth == top and value is not None) / answered
        )
        # Most predictions, and about two in five of the cases that are something else.
        if share >= 0.5 and share - due >= 0.4 * (1 - due) > 0:
            yield (
                f"{row_name(self._row, names)}: predictions collapse onto '{spelled([top])}', which is "
                f"{share:.0%} of them and {due:.0%} of the true values. Its gaps may reflect that default."
            )

    def _labelled(self, pairs: Pairs) -> Counter[tuple[str, str]]:
        """In the order of the values, with nulls last."""
        counts: Counter[tuple[str, str]] = Counter()
        for truth, value in sorted(pairs, key=lambda pair: (pair[0], pair[1] is None, pair[1])):
            counts[self._label(truth), self._label(value)] += pairs[truth, value]
        return counts

    def confusion(self) -> Iterator[Line]:
        groups = [(c, g, pairs) for c, each in self._groups.items() for g, pairs in each.items()]
        for compare, group, pairs in [(None, None, self._all), *groups]:
            for lines in grouped(self._labelled(pairs).items(), lambda item: item[0][0]):
                total = sum(count for _, count in lines)
                for (truth, prediction), count in lines:
                    values = (compare, group, truth, prediction, count, _percent(count, total))
                    yield self._row | dict(zip(_CONFUSION, values, strict=True))

    def matrix(self, name: str, names: Sequence[str]) -> Table | None:
        counts = self._labelled(self._all)
        truths = list(dict.fromkeys(truth for truth, _ in counts))
        values = {value for pair in self._all for value in pair}
        heads = list(
            dict.fromkeys(map(self._label, sorted(values, key=lambda value: (value is None, value))))
        )
        if not truths or len(heads) > 2 * _MOST_LABELS or len(truths) > _MOST_LABELS:
            return None
        rows = [[truth, *(counts[truth, head] for head in heads)] for truth in truths]
        return Table(name, f"Confusion: {row_name(self._row, names)}", ["truth"], heads, rows)


def _predicted(pairs: Pairs) -> Counter[Any]:
    said: Counter[Any] = Counter()
    for (_, value), count in pairs.items():
        said[value] += count
    return said


def _commonest(said: Counter[Any]) -> tuple[Any, int]:
    """Of the values that are not null. A tie goes to the lowest."""
    counts = ((value, count) for value, count in said.items() if value is not None)
    return min(counts, key=lambda both: (-both[1], both[0]), default=(None, 0))


def _percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None


def _spread(results: Results) -> Iterator[Line]:
    """Each group counts once, whatever its size."""
    for lines in grouped(results.main(results.report.groups), lambda g: (results.place(g), g["compare"])):
        values = [line["value"] for line in lines if line["value"] is not None]
        several = len(values) > 1
        yield {name: lines[0][name] for name in (*results.row_names, "compare", "metric")} | {
            "groups": len(values),
            "mean": statistics.fmean(values) if values else None,
            "sd_population": statistics.pstdev(values) if several else None,
            "sd_sample": statistics.stdev(values) if several else None,
            "note": "" if several else "fewer than two groups have a value",
        }


def _unusable(results: Results, names: Sequence[str]) -> Iterator[str]:
    for line in results.report.overall:
        where, value = row_name(line, names), line["value"] or 0
        if line["metric"] == "null_rate" and value >= 25:
            yield f"{where}: {value:.0f}% of the answers are null, and count as wrong. Read some replies."
        if line["metric"] == "wrong_script_rate" and value:
            yield f"{where}: {value:.3g}% of the transcripts are in another script than their references."
