"""The answers behind a report's numbers: a few of each, chosen by score and fetched from cells.parquet."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from avgrid.analysis.lines import Line
from avgrid.analysis.own_metrics import NORMALISED
from avgrid.analysis.results import Results, Subject
from avgrid.analysis.scores import STATES, Scores
from avgrid.analysis.summary import MetricFacts
from avgrid.runs import parquet
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.scoring import OWN_NORMALISER
from avgrid.tasks.transcribe import normalisers, wer

Aligned = list[str | tuple[str, str]]  # runs of words heard rightly, and (said, heard) for each error

_MOST_CELLS = 5_000
_MOST_A_NUMBER = 60
_MOST_LETTERS = 600
_MOST_PARTS = 60
_LEAST = np.finfo(float).min
_SHOWN = ("face_id", "clip_id", "sample_id", "status", "reference", "answer", "error", "errors", "words")
_FOR_ALIGNING = ("transcript", *(column.name for column in NORMALISED))


def aligned(cell: Line, normaliser: str) -> Aligned:
    """Of a line of cells.parquet."""
    if normaliser == OWN_NORMALISER:
        said, heard = (cell[column.name].split() for column in NORMALISED)
    else:
        said, heard = normalisers.compared(normaliser, cell["reference"] or "", scored_text(cell))
    parts: Aligned = []
    for same, run in groupby(wer.align(said, heard), lambda pair: pair[0] == pair[1]):
        pairs = list(run)
        parts += [" ".join(word for word, _ in pairs)] if same else pairs
    return parts


def scored_text(cell: Line) -> str:
    """The words of a line of cells.parquet that were compared with its reference."""
    names = ("transcript", "prediction" if "prediction" in cell else "answer")
    return next((cell[name] for name in names if cell.get(name) is not None), "")


def harm(metric: Metric | MetricFacts, counts: Counts) -> np.ndarray:
    """How much each cell takes from a perfect score. Where there is none, its own score ranks it."""
    totals, weights = (np.asarray(part, dtype=float) for part in counts)
    excess = (totals - metric.best * weights) * (-1 if metric.higher_is_better else 1)
    if metric.has_best:
        return np.asarray(excess)
    return np.asarray(np.divide(excess, weights, np.full(len(excess), _LEAST), where=weights > 0))


def examples(
    results: Results, lines: Iterable[Line], path: str, command: str, room: int = 4 << 20
) -> dict[str, Any]:
    """What the page needs to show the cells of `lines`. `command` starts the one that shows them all."""
    subjects = {subject.anchor: subject for line in lines for subject in results.subjects(line)}
    # The other metrics' numbers mostly lead to the same cells.
    main = sum(not s.status and s.metric in results.primary.values() for s in subjects.values())
    each = max(3, min(_MOST_A_NUMBER, _MOST_CELLS // max(1, main, len(subjects) // 4)))
    chosen = dict(_choose(results, subjects.values(), each))
    wanted = {position for _, *kinds in chosen.values() for some in kinds for position in some}
    cells = dict(_fetch(path, np.array(sorted(wanted), dtype=int), results.analysis.normaliser_name()))
    sizes = {position: len(json.dumps(cell)) for position, cell in cells.items()}
    while True:
        kept = {position for _, *kinds in chosen.values() for some in kinds for position in some[:each]}
        if not each or sum(sizes[position] for position in kept) <= room:
            break
        each //= 2
    return {
        "command": command,
        "names": results.row_names,
        "cells": {position: cells[position] for position in sorted(kept)},
        "numbers": {
            subject.anchor: [*subject, count, worst[:each], others[:each]]
            for subject, (count, worst, others) in chosen.items()
        },
    }


def _choose(
    results: Results, subjects: Iterable[Subject], each: int
) -> Iterator[tuple[Subject, tuple[int, list[int], list[int]]]]:
    """Each subject's number of cells, and the positions of its worst and of a random few."""
    rows = {results.place(row.row): row for row in results.rows}
    comparisons = {
        (results.place(family.frame.scores.row), comparison.name): comparison
        for family in results.families
        for comparison in family.frame.layout.comparisons
    }
    rng = np.random.default_rng(0)
    for (place, name), alike in groupby(sorted(subjects, key=_order), _order):
        row = rows[place]
        metric = next(metric for metric in row.metrics if metric.name == name)
        harms = np.where(row.scored, harm(metric, row.metrics[metric]), 0)
        primary = results.primary[row.row["stage"], row.row["field"]] == name
        order = np.arange(len(harms)) if primary else np.flatnonzero(harms > 0)
        order = order[np.argsort(-harms[order], kind="stable")]
        for subject in alike:
            own = order
            if subject.compare:
                comparison = comparisons[place, subject.compare]
                own = own[comparison.group[own] == comparison.groups.index(subject.group or "")]
            own = own[row.state[own] == STATES.index(subject.status) if subject.status else row.scored[own]]
            worst, others = own, own[:0]
            if len(own) > each:
                worst = _varied(row, harms, own)[: each - each // 3]
                others = own[rng.choice(len(own), each // 3, replace=False)]
            yield subject, (len(own), row.position[worst].tolist(), row.position[others].tolist())


def _order(subject: Subject) -> tuple[tuple[str, ...], str]:
    return subject.place, subject.metric


def _varied(row: Scores, harms: np.ndarray, worst_first: np.ndarray) -> np.ndarray:
    """Many faces give a hard clip the same transcript, and one of them says it all."""
    top = worst_first[:2_000]
    kinds = row.index[row.items][top] + 1j * harms[top]
    return np.asarray(top[np.sort(np.unique(kinds, return_index=True)[1])])


def _fetch(path: str, positions: np.ndarray, normaliser: str) -> Iterator[tuple[int, dict[str, Any]]]:
    batches = parquet.rows_at(path, [positions], (*_SHOWN, "prediction", "score", *_FOR_ALIGNING))
    cells = (_brief(cell, normaliser) for batch, _ in batches for cell in batch.to_pylist())
    return zip(positions.tolist(), cells, strict=True)


def _brief(cell: dict[str, Any], normaliser: str) -> dict[str, Any]:
    def cut(value: Any) -> Any:
        return value[:_MOST_LETTERS] + "…" if isinstance(value, str) and len(value) > _MOST_LETTERS else value

    brief = {
        name: cut(value) for name, value in cell.items() if value is not None and name not in _FOR_ALIGNING
    }
    if cell.get("errors"):
        parts = aligned(cell, normaliser)
        brief["aligned"] = [
            cut(part) if isinstance(part, str) else [*map(cut, part)] for part in parts[:_MOST_PARTS]
        ]
        if len(parts) > _MOST_PARTS:
            brief["aligned"].append("…")
    return brief
