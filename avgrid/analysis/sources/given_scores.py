"""A table's ready-made scores, as a metric and each row's counts."""

import math
from dataclasses import dataclass

import numpy as np

from avgrid.analysis.sources.rows import Columns, Rows
from avgrid.analysis.wording import counted, listed
from avgrid.errors import InputError
from avgrid.tables.numbers import Numbers, read_numbers
from avgrid.tasks import given
from avgrid.tasks.metrics import Counts, Metric


@dataclass(frozen=True, kw_only=True)
class Meaning:
    """What the user says of the scores."""

    lower_is_better: bool | None = None  # None goes by the columns' names
    are_counts: bool = False  # of events among the weights, and not rates already
    scale: tuple[float, float] | None = None


class GivenCounts:
    def __init__(self, rows: Rows, columns: Columns, meaning: Meaning) -> None:
        self._rows, self._meaning = rows, meaning
        read = {name: read_numbers(rows.texts[name], name, rows.place) for name in columns.scores}
        if len({numbers.in_percent for numbers in read.values()}) > 1:
            raise InputError(f"{rows.name}: only some of {listed(read)} have a % sign. Write all alike.")
        self.scores = {name: numbers.values for name, numbers in read.items()}
        for name, values in self.scores.items():
            if np.isnan(values).all():
                raise InputError(f"{rows.name}: {name} is blank in every row. Name a column of scores.")
            if (blank := np.isnan(values)).any():
                rows.notes.append(
                    f"{rows.name}: {name} is blank in {counted(int(blank.sum()), 'row')} (first in row "
                    f"{rows.numbers[blank.argmax()]}). Such cells count as failed, and are left out."
                )
        self._weights = self._read_weights(columns.weight, any(each.has_commas for each in read.values()))
        self.metric = self._metric(read, weighted=bool(columns.weight))
        rows.notes.append(self._formula(columns.weight))

    def counts(self, column: str, places: np.ndarray) -> Counts:
        scores, weights = np.nan_to_num(self.scores[column][places]), self._weights[places]
        return Counts(scores if self._meaning.are_counts else scores * weights, weights)

    def _read_weights(self, name: str | None, among_commas: bool) -> np.ndarray:
        rows = self._rows
        if not name:
            return np.ones(len(rows.numbers))
        weights = read_numbers(rows.texts[name], name, rows.place, among_commas).values
        scored = np.any([~np.isnan(values) for values in self.scores.values()], axis=0)
        if (faulty := (weights < 0) | (scored & np.isnan(weights))).any():
            raise InputError(
                f"{rows.place(faulty)}: {name} is blank or negative. Give a weight of 0 or more."
            )
        if not (weights[scored] > 0).any():
            raise InputError(f"{rows.name}: {name} is 0 in every row with a score. Name another column.")
        # Only the ratios between weights matter, and the statistics take a typical one for one trial.
        typical = 1 if self._meaning.are_counts else weights[scored & (weights > 0)].mean()
        return np.nan_to_num(weights) / typical

    def _metric(self, read: dict[str, Numbers], weighted: bool) -> Metric:
        meaning, names = self._meaning, list(read)
        values = np.concatenate([each[~np.isnan(each)] for each in self.scores.values()])
        signed = read[names[0]].in_percent
        binary = not meaning.are_counts and bool(np.isin(values, (0, 1)).all())
        low, high = (0, 1) if binary else (0 if values.min() >= 0 else -math.inf, math.inf)
        if meaning.scale:
            low, high = (end / 100 if signed or meaning.are_counts else end for end in meaning.scale)
            for name, each in self.scores.items():
                most = self._weights if meaning.are_counts else 1
                if (outside := (each < low * most) | (each > high * most)).any():
                    raise InputError(
                        f"{self._rows.place(outside)}: {name} is outside --scale. Correct one of them, or "
                        "leave the score blank if it stands for none."
                    )
        return Metric(
            given.NAME,
            names[0] if len(names) == 1 else given.NAME,
            percent=signed or meaning.are_counts,
            higher_is_better=given.higher_is_better(names, meaning.lower_is_better),
            has_direction=given.has_direction(names, meaning.lower_is_better),
            bounds=(low, high),
            proportion=binary and (low, high) == (0, 1) and not weighted,
            usual=None
            if meaning.scale or signed or meaning.are_counts
            else given.usual_range(" ".join(names), values),
        )

    def _formula(self, weight: str | None) -> str:
        names, better = listed(self.scores), "Higher" if self.metric.higher_is_better else "Lower"
        if self._meaning.are_counts:
            text = f"A value is the sum of {names} over the sum of {weight}, in percent."
        else:
            text = f"A value is the mean of {names}{f', weighted by {weight}' if weight else ''}."
            counts = all((values[~np.isnan(values)] % 1 == 0).all() for values in self.scores.values())
            if weight and counts and self.metric.bounds[1] > 1:
                text += f" If those are counts among {weight}, as of errors, give --per in place of --weight."
        if not self.metric.has_direction:
            return (
                f"{text} Its name does not say which end is good, so no group is called worse served. "
                "Give --higher-is-better or --lower-is-better."
            )
        return f"{text} {better} is better."
