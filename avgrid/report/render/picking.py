"""Picking cells out of cells.parquet, for `avgrid show`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from avgrid import files
from avgrid.analysis.attributes import bins_of
from avgrid.analysis.lines import Line
from avgrid.analysis.sources.base import KEPT
from avgrid.analysis.summary import Summary, Where, alternatives
from avgrid.errors import InputError, suggestion
from avgrid.report.render import cell_scores, choice
from avgrid.report.render.cells import aligned, attributes_among
from avgrid.runs import parquet
from avgrid.study.attributes import JOIN, full_name
from avgrid.tables.read import column_name
from avgrid.tasks.metrics import Counts
from avgrid.tasks.scoring import UNSCORED
from avgrid.tasks.transcribe.metrics import FLAGS

_IDS = ("key", "face_id", "clip_id", "sample_id")  # under these names, a table's own column is meant
_YIELDING = (*FLAGS, "edits", "scored_reference")  # to a user's own column of the name
_FOR_RANKING = ("stage", "field", "status", "total", "weight", "clip_id", "sample_id")
_MOST_SEEN = 200  # values of a column, among which a slip is looked for


class Condition(NamedTuple):
    """One name of `--where`. An intersection has several columns."""

    columns: list[str]
    allowed: list[list[str]]  # each has a value for each column


class _Candidates(NamedTuple):
    position: np.ndarray
    harm: np.ndarray
    scored: np.ndarray
    items: pa.ChunkedArray


def pick(
    folder: str, summary: Summary, where: Where, count: int, *, metric: str | None, random: int, varied: bool
) -> list[Line]:
    """The worst cells that fit `where`, and then some at random. A transcript comes with `aligned`."""
    if metric is not None and metric not in summary.metrics:
        raise InputError(
            f"--metric: the report has no metric '{metric}'. {suggestion(metric, summary.metrics)}"
        )
    path = files.join(folder, "cells.parquet")
    with files.open_input(path) as file:
        table = pq.ParquetFile(file)
        columns = table.schema_arrow.names
        bins = {
            full_name(name, attributes_among(columns)): cuts for name, cuts in summary.analysis.bins.items()
        }
        bins |= summary.cuts
        conditions = list(_conditions(where, columns, bins))
        found = _fitting(table, conditions, bins, summary)
    places, harms, counts = np.arange(len(found.position)), found.harm, None
    if metric is not None:
        places, counts = _of_metric(cell_scores.read(folder, metric), found, conditions)
        if not len(places):
            raise InputError(f"none of the cells that fit counts towards {metric}. Leave out --metric.")
        harms = np.where(found.scored[places], choice.harm(summary.metrics[metric], counts), -np.inf)

    def items(some: np.ndarray) -> np.ndarray:
        return np.unique(found.items.take(places[some]).to_pylist(), return_inverse=True)[1]

    def ranked_by(cell: Line) -> list[str]:
        own = [name for *row, name in summary.primary if row == [cell["stage"], cell["field"]]]
        return [metric] if metric else own

    worst = choice.worst(harms, count, items if varied else None)
    chosen = np.r_[worst, choice.at_random(choice.lots(found.position[places]), random, worst)]
    cells = _at(path, found.position[places[chosen]], columns)
    for number, (cell, place) in enumerate(zip(cells, chosen, strict=True)):
        if cell.get("errors") is not None:
            cell["aligned"] = aligned(cell, summary.analysis.normaliser_name())
        if metric is not None and counts is not None:
            scale = 100 if summary.metrics[metric].percent else 1
            known = found.scored[places[place]] and counts.weights[place] > 0
            value = scale * float(counts.totals[place]) / float(counts.weights[place]) if known else None
            cell |= {"metric": metric, "metric_value": value}
        if number < len(worst) and not all(summary.metrics[name].has_direction for name in ranked_by(cell)):
            cell["order"] = "lowest first"
        if random:
            cell["chosen"] = "worst" if number < len(worst) else "random"
    return cells


def _at(path: str, positions: np.ndarray, columns: Sequence[str]) -> list[Line]:
    rising = np.sort(positions)
    cells = [cell for batch, _ in parquet.rows_at(path, [rising], columns) for cell in batch.to_pylist()]
    return [cells[place] for place in np.searchsorted(rising, positions)]


def _of_metric(
    scores: cell_scores.CellScores, found: _Candidates, conditions: Sequence[Condition]
) -> tuple[np.ndarray, Counts]:
    """The candidates that count towards a metric, in the group that `conditions` name, and their counts."""
    at = np.minimum(np.searchsorted(scores.position, found.position), len(scores.position) - 1)
    counts = Counts(*(part[at] for part in scores.counts))
    kept = scores.position[at] == found.position
    named = [set(condition.columns) for condition in conditions]
    if {"status"} not in named:
        kept &= found.scored & choice.counted(counts)
    for columns, positions in scores.left_out:
        if set(columns) in named:
            kept &= ~np.isin(found.position, positions)
    return np.flatnonzero(kept), Counts(*(part[kept] for part in counts))


def _fitting(
    table: pq.ParquetFile,
    conditions: Sequence[Condition],
    bins: Mapping[str, Sequence[float]],
    summary: Summary,
) -> _Candidates:
    named = [name for condition in conditions for name in condition.columns]
    seen: dict[str, set[str]] = {name: set() for name in named}
    parts, start = [], 0
    for batch in table.iter_batches(columns=list(dict.fromkeys([*_FOR_RANKING, *named]))):
        fits = np.ones(len(batch), dtype=bool)
        for condition in conditions:
            fits &= _meeting(batch, condition, bins, seen)
        if len(some := batch.filter(fits)):
            scored = ~np.asarray(pc.is_in(some["status"], pa.array(UNSCORED)))
            items = pc.coalesce(some["clip_id"], some["sample_id"]).fill_null("")
            parts.append((start + np.flatnonzero(fits), _primary_harm(some, summary), scored, items))
        start += len(batch)
    if parts:
        positions, harms, scoreds, ids = zip(*parts, strict=True)
        return _Candidates(
            np.concatenate(positions), np.concatenate(harms), np.concatenate(scoreds), pa.chunked_array(ids)
        )
    for columns, allowed in conditions:
        for name, wanted in zip(columns, zip(*allowed, strict=True), strict=False):
            if not seen[name] & set(wanted):
                hint = suggestion(wanted[0], sorted(seen[name])[:30])
                raise InputError(f"no cell has {name} '{wanted[0]}'. {hint}")
    raise InputError("no cell has all of these values. Give fewer.")


def _meeting(
    batch: pa.RecordBatch,
    condition: Condition,
    bins: Mapping[str, Sequence[float]],
    seen: dict[str, set[str]],
) -> np.ndarray:
    """Which cells meet the condition. Values that the columns hold are added to `seen`."""
    texts = {name: batch[name].cast(pa.string()).fill_null("") for name in condition.columns}

    def having(name: str, wanted: list[str]) -> np.ndarray:
        values = pc.unique(texts[name]).to_pylist()
        labels = bins_of(values, bins[name]) if name in bins else {value: value for value in values}
        fitting = [value for value, label in labels.items() if _fits(name, value, label, wanted)]
        if len(seen[name]) < _MOST_SEEN:
            seen[name].update(list(labels.values())[:_MOST_SEEN])
        if fitting:
            seen[name].update(wanted)
        return np.asarray(pc.is_in(texts[name], pa.array(fitting, pa.string())))

    if len(condition.columns) == 1:
        return having(condition.columns[0], [value for (value,) in condition.allowed])
    each = (
        np.all([having(name, [value]) for name, value in zip(condition.columns, values, strict=True)], axis=0)
        for values in condition.allowed
    )
    return np.asarray(np.any(list(each), axis=0))


def _fits(name: str, value: str, label: str, wanted: list[str]) -> bool:
    if name == "key":
        return value.startswith(tuple(wanted))
    return bool({value, label, *(value.split() if name in ("oddities", "edits") else ())} & set(wanted))


def column_meant(name: str, columns: list[str], binned: Collection[str]) -> str:
    """As a rule avgrid's own column, or else an attribute, or else one that was kept from a table."""
    kept = KEPT + column_name(name)
    if kept in columns and name in _IDS:
        return kept
    namesakes = [each for each in columns if each.partition(".")[2] == name]
    if name in columns and not any(name in _YIELDING or each in binned for each in namesakes):
        return name
    try:
        return full_name(name, attributes_among(columns))
    except InputError as error:
        if kept in columns:
            return kept
        known = [*columns, *(each.partition(".")[2] for each in columns if "." in each)]
        unknown = f"no column is named '{name}'. {suggestion(name, known)}"
        raise InputError(f"--where: {error if name in known else unknown}") from None


def _conditions(where: Where, columns: list[str], binned: Collection[str]) -> Iterator[Condition]:
    for joined, values in _rejoined(alternatives(where), columns).items():
        names = joined.split(JOIN)
        allowed = [parts for value in values for parts in _splits(value, len(names))]
        if len(names) > 1 and (len(values) > 1 or not allowed):
            raise InputError(f"--where: give one group of {joined}, with its values joined by '{JOIN}'.")
        yield Condition([column_meant(name, columns, binned) for name in names], allowed)


def _rejoined(where: dict[str, list[str]], columns: Iterable[str]) -> dict[str, list[str]]:
    """The command line cuts NAME=VALUE at the first `=`, which may lie within a column's name."""
    known = {name for column in columns for name in (column, column.partition(".")[2])}
    found: dict[str, list[str]] = {name: [] for name, values in where.items() if not values}
    for name, values in where.items():
        for value in values:
            whole = f"{name}={value}"
            cuts = (at for at in range(len(name), len(whole)) if whole[at] == "=")
            fitting = (at for at in cuts if {*map(column_name, whole[:at].split(JOIN))} <= known)
            cut = next(fitting, len(name))
            found.setdefault(whole[:cut], []).append(whole[cut + 1 :])
    return found


def _splits(group: str, count: int) -> Iterator[list[str]]:
    """Each way to read a group as so many labels. There are several if a label holds the joining sign."""
    words = group.split(JOIN)
    for cuts in combinations(range(1, len(words)), count - 1):
        yield [JOIN.join(words[start:end]) for start, end in pairwise([0, *cuts, len(words)])]


def _primary_harm(cells: pa.RecordBatch, summary: Summary) -> np.ndarray:
    """Cells that were not scored come last."""
    totals, weights = (np.asarray(cells[name].fill_null(np.nan)) for name in ("total", "weight"))
    found = np.full(len(cells), -np.inf)
    for stage, field, name in summary.primary:
        own = pc.and_(pc.equal(cells["stage"], stage), pc.equal(cells["field"], field))
        own = np.asarray(own, dtype=bool) & np.isfinite(totals)
        found[own] = choice.harm(summary.metrics[name], Counts(totals[own], weights[own]))
    return found
