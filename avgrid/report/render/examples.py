"""The answers behind a report's numbers: a few of each, within the room that the page has."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from avgrid.analysis.lines import Line
from avgrid.analysis.own_metrics import NORMALISED
from avgrid.analysis.results import Results, Subject
from avgrid.analysis.scores import STATES, Scores
from avgrid.analysis.wording import row_name, varying
from avgrid.report.render import choice, commands
from avgrid.report.render.cells import aligned
from avgrid.report.render.media import KEY_LETTERS
from avgrid.report.render.private import without_folders
from avgrid.runs import parquet
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.respond.metrics import is_of_verdicts

# How many of its worst cells, and of the rest, a number may get. Each number is raised a step at a time.
_STEPS = ((0, 0), (1, 0), (2, 1), (4, 2), (8, 4), (20, 10))
_MOST_CELLS = 5_000  # that the steps aim at. Every number gets three, if there is room
_LEADING = 40  # numbers, which go ahead of the others
_MOST_LETTERS = 6_000  # of a text
_MOST_BESIDE_ALIGNED = 600
_MOST_PARTS = 60  # of an alignment
_SHOWN = (
    *("key", "face_id", "clip_id", "sample_id", "status", "reference", "answer", "error", "errors", "words"),
    *("prediction", "score", "judge_reply"),
)
_MAY_NAME_FOLDERS = ("face_id", "clip_id", "sample_id", "error")
_FOR_ALIGNING = ("transcript", *(column.name for column in NORMALISED))


class _Cell(NamedTuple):
    position: int
    score: float | None  # under the number's metric, as it is shown


@dataclass
class _Number:
    """One subject's cells, in the order in which they are taken as its step rises."""

    subject: Subject
    named: Subject  # as the panel names it
    cells: int  # as the tables count them
    counted: int  # that add to the metric
    imperfect: int | None  # None where no score is perfect
    varied: bool
    worst: list[_Cell]
    drawn: list[_Cell]
    whole: list[_Cell]  # all that count, if they are few
    step: int = 0

    def listed(self, step: int) -> tuple[list[_Cell], list[_Cell]]:
        most, others = _STEPS[step]
        if self.counted <= most + others:
            return self.whole, []
        worst = self.worst[:most]
        return worst, [cell for cell in self.drawn if cell not in worst][:others]

    def entry(self, step: int) -> list[Any]:
        """What panel.js reads, after the number's row, group and metric."""
        worst, others = self.listed(step)
        varied = self.varied and 1 < len(worst) < self.counted
        return [self.subject.status, self.cells, self.counted, self.imperfect, int(varied), worst, others]


class Examples:
    """`data` is for the page, and takes at most `room` bytes there. `rows` hold the cells' own scores."""

    def __init__(
        self, results: Results, rows: Sequence[Scores], subjects: Iterable[Subject], path: str, room: int
    ) -> None:
        self._results, self._rows = results, {results.place(row.row): row for row in rows}
        self._options, self._normaliser = commands.Options(results, path), results.analysis.normaliser_name()
        self._names = varying(results.report.overall, results.row_names)
        self._verdicts: dict[int, list[tuple[str, str]]] = {}
        self._cell = cache(self._brief)
        self._room = room - 200  # for the names of the parts
        # Numbers name their row, group and metric by a place in these.
        self._lists: dict[str, list[Any]] = {"rows": [], "groups": [], "metrics": []}
        self._places: dict[tuple[str, Any], int] = {}
        self._held: dict[int, None] = {}  # positions, those that matter most first

        ordered = self._in_order(subjects)
        main = sum(not each.status and each.metric in results.primary.values() for each in ordered)
        share = _MOST_CELLS // max(1, main, len(ordered) // 4)  # other metrics mostly lead to the same cells
        top = max([2, *(step for step, sizes in enumerate(_STEPS) if sum(sizes) <= share)])
        leading = set(ordered[:_LEADING])
        tops = {subject: len(_STEPS) - 1 if subject in leading else top for subject in ordered}
        found = dict(self._numbers(tops))
        self._fetched = _fetch(
            path, (cell for n in found.values() for cell in [*n.worst, *n.drawn, *n.whole])
        )
        numbers = [found[subject] for subject in ordered]
        heads = self._fill(numbers, tops)
        self.data: dict[str, Any] = self._lists | {
            "cells": {position: self._cell(position)[0] for position in self._held},
            "numbers": {
                number.subject.anchor: [*head, *number.entry(number.step)]
                for number, head in zip(numbers, heads, strict=False)
            },
        }

    def keys(self) -> list[str]:
        """Of the cells that the page holds, those that matter most first."""
        return list(dict.fromkeys(filter(None, (self._fetched[place]["key"] for place in self._held))))

    def _in_order(self, subjects: Iterable[Subject]) -> list[Subject]:
        """The groups of significant gaps, then the rest of the primary metrics, then all others."""
        results = self._results
        gaps = filter(results.significant, results.main(results.report.gaps))
        first = {subject for line in gaps for subject in results.subjects(line)}
        primary = set(results.primary.values())
        known = (subject for subject in dict.fromkeys(subjects) if subject.place in self._rows)
        return sorted(known, key=lambda s: (s not in first, bool(s.status) or s.metric not in primary))

    def _fill(self, numbers: list[_Number], tops: dict[Subject, int]) -> list[list[int]]:
        """Spends the room. Returns the row, group and metric of as many numbers as have a place."""
        leading = numbers[:_LEADING]
        heads = list(self._placed(leading))
        self._raise(leading[: len(heads)], 2, tops)
        if len(heads) == len(leading):
            heads += self._placed(numbers[_LEADING:])
        for step in range(1, len(_STEPS)):
            self._raise(leading[: len(heads)], min(step + 1, len(_STEPS) - 1), tops)
            self._raise(numbers[: len(heads)], step, tops)
        return heads

    def _placed(self, numbers: Iterable[_Number]) -> Iterator[list[int]]:
        for number in numbers:
            place, compare, group, metric, _ = number.named
            names = [("rows", place), ("groups", (compare, group)), ("metrics", metric)]
            new = {name: self._describe(*name) for name in names if name not in self._places}
            # The anchor and the three places take 40 bytes at most.
            if (
                size := 40 + _size(number.entry(0)) + sum(_size(each) + 1 for each in new.values())
            ) > self._room:
                return
            self._room -= size
            for name, described in new.items():
                self._places[name] = len(self._lists[name[0]])
                self._lists[name[0]].append(described)
            yield [self._places[name] for name in names]

    def _describe(self, kind: str, name: Any) -> list[Any]:
        if kind == "rows":
            row = self._rows[name].row
            return [row_name(row, self._names) or row["model"], self._options.of_row(name)]
        if kind == "groups":
            return [*name, self._options.of_group(*name) if name[0] else ""]
        metric = self._results.metrics[name]
        end = "worst" if metric.has_direction else "lowest"
        return [metric.title, "%" if metric.percent else "", f" --metric {commands.quoted(name)}", end]

    def _raise(self, numbers: Iterable[_Number], step: int, tops: dict[Subject, int]) -> None:
        """Each to `step`, if its further cells fit."""
        for number in numbers:
            if not number.step < step <= tops[number.subject] or self._room < 100:
                continue
            new = [
                cell.position
                for some in number.listed(step)
                for cell in some
                if cell.position not in self._held
            ]
            size = _size(number.entry(step)) - _size(number.entry(number.step))
            if (size := size + sum(self._cell(position)[1] for position in new)) <= self._room:
                self._room, number.step = self._room - size, step
                self._held.update(dict.fromkeys(new))

    def _numbers(self, tops: dict[Subject, int]) -> Iterator[tuple[Subject, _Number]]:
        comparisons = {
            (self._results.place(family.frame.scores.row), comparison.name): comparison
            for family in self._results.families
            for comparison in family.frame.layout.comparisons
        }
        for place, of_row in groupby(sorted(tops, key=lambda s: (s.place, s.metric)), lambda s: s.place):
            row = self._rows[place]
            lots, members = choice.lots(row.position), dict[tuple[str | None, ...], np.ndarray]()
            for name, subjects in groupby(of_row, lambda subject: subject.metric):
                ranker = _Ranker(row, next(metric for metric in row.metrics if metric.name == name), lots)
                for subject in subjects:
                    _, compare, group, _, status = subject
                    comparison = comparisons.get((place, compare or ""))
                    if (compare, group, status) not in members:
                        own = row.state == STATES.index(status) if status else row.scored
                        if comparison:  # a baseline may lack one of the groups
                            known = group in comparison.groups
                            own = own & (
                                comparison.group == (comparison.groups.index(group or "") if known else -2)
                            )
                        members[compare, group, status] = np.flatnonzero(own)
                    # A row without faces is the baseline of every group of faces.
                    named = subject if comparison else subject._replace(compare=None, group=None)
                    yield (
                        subject,
                        ranker.number(subject, named, members[compare, group, status], tops[subject]),
                    )
                self._verdicts |= ranker.verdicts

    def _brief(self, position: int) -> tuple[dict[str, Any], int]:
        """A cell as the page holds it, and its size there."""
        cell = self._fetched[position]
        cell = cell | {name: without_folders(cell[name]) for name in _MAY_NAME_FOLDERS if cell.get(name)}
        most = _MOST_BESIDE_ALIGNED if cell.get("errors") else _MOST_LETTERS

        def cut(value: Any) -> Any:
            if not isinstance(value, str) or len(value) <= most:
                return value
            return f"{value[:most]}… ({len(value) - most:,} more characters)"

        brief = {name: cut(cell[name]) for name in _SHOWN if cell.get(name) is not None}
        if "key" in brief:
            brief["key"] = brief["key"][:KEY_LETTERS]
        if position in self._verdicts:
            brief["verdicts"] = self._verdicts[position]
        if cell.get("errors"):
            parts = aligned(cell, self._normaliser)
            brief["aligned"] = [cut(x) if isinstance(x, str) else [*map(cut, x)] for x in parts[:_MOST_PARTS]]
            if len(parts) > _MOST_PARTS:
                brief["aligned"].append("…")
        return brief, _size({position: brief})


class _Ranker:
    """Chooses among the cells of one row, by one metric."""

    def __init__(self, row: Scores, metric: Metric, lots: np.ndarray) -> None:
        self._row, self._metric, self._lots, self._counts = row, metric, lots, row.metrics[metric]
        self._harms = np.where(row.scored, choice.harm(metric, self._counts), -np.inf)
        self._counted = choice.counted(self._counts)
        self._judged = {each: counts for each, counts in row.metrics.items() if is_of_verdicts(each.name)}
        self.verdicts: dict[int, list[tuple[str, str]]] = {}  # of the chosen cells, on every quality

    def number(self, subject: Subject, named: Subject, members: np.ndarray, top: int) -> _Number:
        row, (most, others) = self._row, _STEPS[top]
        own = members if subject.status else members[self._counted[members]]
        harms, has_best = self._harms[own], self._metric.has_best and not subject.status
        imperfect = np.flatnonzero(harms > 0) if has_best else np.arange(len(own))
        varied = "face" in row.index or row.repeated
        items = partial(np.take, row.index[row.items][own[imperfect]]) if varied else None
        worst = imperfect[choice.worst(harms[imperfect], most, items)]
        drawn = choice.at_random(self._lots[own], most + others, worst[:0])
        # Past the last that is needed beside the worst, no step takes any.
        drawn = drawn[: np.searchsorted(np.cumsum(~np.isin(drawn, worst)), others) + 1]
        whole = choice.worst(harms, len(own) if len(own) <= most + others else 0)

        def listed(places: np.ndarray) -> list[_Cell]:
            return [self._cell(place) for place in own[places].tolist()]

        short = len(imperfect) if has_best and self._metric.has_direction else None
        return _Number(
            subject, named, len(members), len(own), short, varied, listed(worst), listed(drawn), listed(whole)
        )

    def _cell(self, place: int) -> _Cell:
        position = int(self._row.position[place])
        if self._judged:
            scores = ((metric, self._score(metric, counts, place)) for metric, counts in self._judged.items())
            self.verdicts[position] = [
                (metric.title, f"{score:g}{'%' if metric.percent else ''}")
                for metric, score in scores
                if score is not None
            ]
        return _Cell(position, self._score(self._metric, self._counts, place))

    def _score(self, metric: Metric, counts: Counts, place: int) -> float | None:
        if not (self._row.scored[place] and counts.weights[place] > 0):
            return None
        shown = metric.shown(float(counts.totals[place]) / float(counts.weights[place]))
        return None if shown is None else round(shown, 1) if abs(shown) >= 100 else float(f"{shown:.3g}")


def _size(value: object) -> int:
    return len(htmlsafe_json_dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace"))


def _fetch(path: str, cells: Iterable[_Cell]) -> dict[int, Line]:
    positions = sorted({cell.position for cell in cells})
    batches = parquet.rows_at(path, [np.array(positions, dtype=int)], (*_SHOWN, *_FOR_ALIGNING))
    return dict(zip(positions, (cell for batch, _ in batches for cell in batch.to_pylist()), strict=True))
