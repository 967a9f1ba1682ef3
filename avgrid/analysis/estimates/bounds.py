"""How far a value or a gap could truly reach, given all that is unknown."""

from typing import Literal, NamedTuple

import numpy as np

from avgrid.stats import unseen
from avgrid.stats.intervals import Interval
from avgrid.stats.rates import Rates
from avgrid.stats.unseen import Allowance
from avgrid.tasks.metrics import Counts, Metric

# What sets a bound, and so what a study needs more of.
Cause = Literal["spread", "unseen_people", "unseen_runaways", "new_clips", "missing_answers"]


class Doubts(NamedTuple):
    """For each group."""

    people: Allowance
    runaways: Allowance
    missing: Allowance

    @classmethod
    def of(cls, rates: Rates, metric: Metric, counts: Counts, missing: np.ndarray, alpha: float) -> "Doubts":
        ends, none = metric.ends(counts), np.zeros(len(rates.value))
        wild = none
        if metric.runaway_length:
            size = unseen.runaway_size(metric.errors(counts), counts.weights, metric.runaway_length)
            wild = unseen.runaways(size, rates.trials, alpha / 2)
        return cls(
            unseen.people(rates, *ends, alpha / 2),
            Allowance(wild, none) if metric.higher_is_better else Allowance(none, wild),
            unseen.missing(rates.value, missing, *ends),
        )

    def of_gaps(self, pairs: np.ndarray) -> "Doubts":
        """What is unseen is in one group of a pair. What is missing is in both."""
        first, second = pairs.T
        combine = (np.maximum, np.maximum, np.add)
        return Doubts(
            *(
                Allowance(
                    join(each.below[first], each.above[second]), join(each.above[first], each.below[second])
                )
                for join, each in zip(combine, self, strict=True)
            )
        )


def of_values(value: np.ndarray, interval: Interval, doubts: Doubts) -> Interval:
    below = np.maximum.reduce([value - interval.low, doubts.people.below, doubts.runaways.below])
    above = np.maximum.reduce([interval.high - value, doubts.people.above, doubts.runaways.above])
    return Interval(value - below - doubts.missing.below, value + above + doubts.missing.above)


def of_gaps(
    gap: np.ndarray, interval: Interval, new_clips: Interval, doubts: Doubts, useful: float
) -> tuple[np.ndarray, list[Cause]]:
    """The largest size of each gap, either way round, that cannot be ruled out; and what sets it."""
    causes: list[Cause] = ["spread", "unseen_people", "unseen_runaways", "new_clips"]
    ends = []
    for side, sign in enumerate((-1, 1)):
        ahead, wild = sign * gap, doubts.runaways[side]
        by_runaways = np.where(ahead > 0, np.hypot(ahead, wild), ahead + wild)
        ends.append([sign * interval[side], ahead + doubts.people[side], by_runaways, sign * new_clips[side]])
    answered = np.max(ends, axis=0)
    most = (np.array(ends) + np.array(doubts.missing)[:, None]).max(axis=(0, 1))
    cause_of = answered.argmax(axis=0)
    # Longer clips would not help a group that has too few people anyway.
    people, runaways = causes.index("unseen_people"), causes.index("unseen_runaways")
    cause_of[(cause_of == runaways) & (answered[people] > useful)] = people
    by_missing = most > 1.5 * answered.max(axis=0)
    return most, [
        "missing_answers" if missing else causes[cause]
        for missing, cause in zip(by_missing, cause_of, strict=True)
    ]


def widened(interval: Interval, missing: Allowance) -> Interval:
    return Interval(interval.low - missing.below, interval.high + missing.above)
