"""Intervals for rates and their gaps, and the tests that go with them.

They are Student's and Welch's, but wider on the side where few or skewed units leave more in doubt.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from avgrid.stats.rates import ROUNDING, Rates

_Z95 = 1.959964
_MOST_SKEW, _MOST_CRITICAL = 2.4, 3  # Johnson's correction is a series, and does not hold past these
_FEW_EVENTS = 2.5
_LEAST_P = 1e-12
_MOST_VARIATION = 1.2  # between the costs that people truly bear, as a multiple of their mean
_MOST_HIDDEN = 2  # the same, where a few people who seem spared could hide it


class Scale(NamedTuple):
    """What is known of a metric before any data."""

    low: float = -math.inf
    high: float = math.inf
    counted: bool = False  # whether it counts events in trials, as errors in words
    proportion: bool = False  # whether, besides, each trial holds one event at most


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray


def critical(freedom: np.ndarray, alpha: float | np.ndarray) -> np.ndarray:
    """NaN without any degree of freedom."""
    return np.where(freedom > 0, -special.stdtrit(np.where(freedom > 0, freedom, 1), alpha / 2), np.nan)


def satterthwaite(*parts: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The degrees of freedom of a sum, from each part's variance and degrees of freedom."""
    total, least = sum(variance for variance, _ in parts), np.minimum.reduce([free for _, free in parts])
    with np.errstate(divide="ignore", invalid="ignore"):
        found = total**2 / sum(variance**2 / free for variance, free in parts)
    return np.where((total > 0) & (least > 0), found, least)


def of_rates(
    rates: Rates, scale: Scale, alpha: float | np.ndarray, freedom: np.ndarray | None = None
) -> Interval:
    """NaN where the units show no spread, and the metric has no other measure of chance."""
    freedom = rates.freedom if freedom is None else freedom
    t = critical(freedom, alpha)
    margins = _margins(rates, scale, t, alpha)
    if scale.proportion:
        margins = np.maximum(margins, _for_few_events(rates, alpha))
    worse = int(math.isinf(scale.high))  # the side without a bound, to which answers can run away
    margins[worse] = np.sqrt(margins[worse] ** 2 + special.ndtri(alpha / 2) ** 2 * rates.unmet)
    skewed = margins + _for_skew(rates.variance, third_moment(rates, scale), freedom, t)
    below, above = np.minimum(skewed, np.hypot(margins, _to_the_ends(rates, scale, alpha)))
    known = np.where(below + above > 0, rates.value, np.nan)
    return Interval(*np.clip([known - below, known + above], *_reach(rates, scale)))


@dataclass(frozen=True)
class Gaps:
    """The first group of each pair less the second."""

    value: np.ndarray
    variance: np.ndarray
    freedom: np.ndarray
    first: Rates
    second: Rates
    scale: Scale
    independent: np.ndarray  # whether `variance` is the sum of the two groups'
    within: Rates | None = None  # the differences inside each unit, if the gap is measured so
    more: np.ndarray | float = 0  # variance from another source than the units

    @classmethod
    def between(cls, groups: Rates, pairs: np.ndarray, scale: Scale) -> "Gaps":
        first, second = groups.take(pairs[:, 0]), groups.take(pairs[:, 1])
        gap, sides = first.value - second.value, [(side.variance, side.freedom) for side in (first, second)]
        # A small group whose spread is low by chance gets too many degrees of freedom. That tells in the
        # far tails, where several pairs are tested, so there its variance is taken at a higher estimate.
        freedom = satterthwaite(*sides)
        return cls(
            np.where(np.abs(gap) <= ROUNDING, 0, gap),
            first.variance + second.variance,
            np.minimum(freedom, _cautious_freedom(first, second)) if len(pairs) > 1 else freedom,
            *(first, second, scale, np.ones(len(pairs), dtype=bool)),
        )

    def of_costs(self, alpha: float, level: float) -> "Gaps":
        """For gaps between changes, each to be tested at a `level` that may lie far below alpha.

        A change has no bound to tell of its skew, so it is taken as noise plus a cost that is spread as a
        gamma. What the t distribution makes of skew grows with the cube of the critical value.
        """
        factor = (special.ndtri(level / 2) / special.ndtri(alpha / 2)) ** 3

        def skewed(side: Rates) -> Rates:
            with np.errstate(divide="ignore", invalid="ignore"):
                variance = np.minimum(side.variance, (_MOST_VARIATION * side.value) ** 2 / side.effective)
                expected = np.nan_to_num(2 * variance**2 / side.value)
            # Nor does a bound say that nobody could pay more than the most, or less than the least, yet met.
            return side._replace(
                third=factor * np.where(abs(expected) > abs(side.third), expected, side.third),
                lower=np.where(side.lower > ROUNDING, side.lower, side.higher),
                higher=np.where(side.higher > ROUNDING, side.higher, side.lower),
            )

        if self.within is not None:
            return replace(self, within=self.within._replace(third=factor * self.within.third))
        freedom = _cautious_freedom(self.first, self.second) if factor > 1.001 else np.inf
        first, second = skewed(self.first), skewed(self.second)
        return replace(self, first=first, second=second, freedom=np.minimum(self.freedom, freedom))

    def p_of_the_spared(self, reach: float) -> np.ndarray:
        """For gaps between changes: how often the group whose cost is nearer 0 would seem so spared by luck.

        A sample that misses the few who pay most has a low mean and a low spread, which fools a t test.
        Their quotient stays as it is, so a gamma's mean is tested with that, or with the most that it can be
        on a scale of this `reach`.
        """
        if self.within is not None:
            return np.zeros(len(self.value))
        turned = np.abs(self.first.value) > np.abs(self.second.value)
        own = Rates(*np.where(turned, self.second, self.first))
        other, error = np.where(turned, self.first.value, self.second.value), np.sqrt(own.variance)
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.clip(np.fmax(own.value / other, error / np.abs(other)), ROUNDING, 1)
            t = np.sqrt(2 * (share - 1 - np.log(share))) * np.abs(own.value) / error  # by likelihood ratio
            shape = own.effective / np.minimum(_MOST_HIDDEN, reach / 2 / np.abs(other)) ** 2
        return np.nan_to_num(
            np.fmin(2 * special.stdtr(own.freedom, -t), special.gammainc(shape, shape * share))
        )

    def interval(self, alpha: float | np.ndarray) -> Interval:
        t = critical(self.freedom, alpha)
        first, second = (_margins(side, self.scale, t, alpha) for side in (self.first, self.second))
        plain = t * t * self.variance
        # Each end joins the groups' own margins on that side, as Newcombe's interval does.
        joined = np.square([np.hypot(first[0], second[1]), np.hypot(first[1], second[0])])
        more = joined - t * t * (self.first.variance + self.second.variance)
        margins = np.sqrt(np.where(self.independent, joined, plain + np.maximum(more, 0)))
        thirds = [third_moment(side, self.scale) for side in (self.first, self.second)]
        third, rooms = (
            thirds[0] - thirds[1],
            [_to_the_ends(side, self.scale, alpha) for side in (self.first, self.second)],
        )
        room = np.where(np.abs(thirds[0]) >= np.abs(thirds[1]), rooms[0], rooms[1][::-1])
        if self.within is not None:
            by_trials = np.hypot(*(_by_trials(side, self.scale, alpha) for side in (self.first, self.second)))
            margins[:] = np.maximum(np.sqrt(plain), self.within.tied * by_trials.max(axis=0))
            third, room = self.within.third, np.full_like(room, np.inf)
        margins = np.sqrt(margins**2 + t * t * self.more)
        skewed = margins + _for_skew(self.variance + self.more, third, self.freedom, t)
        below, above = np.minimum(skewed, np.hypot(margins, room))
        known = np.where(below + above > 0, self.value, np.nan)
        (low, high), (other_low, other_high) = (
            _reach(side, self.scale) for side in (self.first, self.second)
        )
        return Interval(
            np.maximum(known - below, np.minimum(low - other_high, known)),
            np.minimum(known + above, np.maximum(high - other_low, known)),
        )

    def p(self) -> np.ndarray:
        """The least alpha at which the interval leaves out 0. It is 0 where there is no interval."""
        with np.errstate(divide="ignore", invalid="ignore"):
            welch = 2 * special.stdtr(self.freedom, -np.abs(self.value) / np.sqrt(self.variance + self.more))
        ends = np.abs(self.interval(np.clip(welch, _LEAST_P, 1))).min(axis=0)
        is_welch = (ends <= 1e-7 * np.abs(self.value)) & (welch > _LEAST_P)
        below, above = np.full(len(self.value), math.log(_LEAST_P)), np.zeros(len(self.value))
        for _ in range(0 if (is_welch | (self.value == 0)).all() else 17):  # to four digits
            middle = (below + above) / 2
            low, high = self.interval(np.exp(middle))
            holds_zero = (low <= 0) & (high >= 0)
            below, above = np.where(holds_zero, middle, below), np.where(holds_zero, above, middle)
        searched = np.where(below > math.log(_LEAST_P), np.exp(above), 0)
        return np.select([self.value == 0, is_welch], [1, welch], searched)


def _cautious_freedom(*sides: Rates) -> np.ndarray:
    return satterthwaite(*((x.variance * (1 + 6 / np.maximum(x.freedom, 1)), x.freedom) for x in sides))


def _reach(rates: Rates, scale: Scale) -> tuple[np.ndarray | float, np.ndarray | float]:
    """Where intervals stop. An error rate has no bound, so 100% or twice its value stands in for one."""
    if scale.counted and scale.low == 0 and math.isinf(scale.high):
        return 0, np.maximum(1, 2 * rates.value)
    return scale.low, scale.high


def _margins(rates: Rates, scale: Scale, t: np.ndarray, alpha: float | np.ndarray) -> np.ndarray:
    """Below and above each rate."""
    z = -special.ndtri(alpha / 2)
    plain = t * np.sqrt(rates.variance)
    margins = np.array([plain, plain])
    if scale.proportion:  # Wilson's, on as many independent trials as would give the units' variance
        share = np.clip(rates.value, 0, 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            pull = plain * plain / (share * (1 - share))
            alone = np.isclose(rates.trials, rates.units) | ~(np.isfinite(pull) & (pull > 0))
            margins = _wilson(share, np.where(alone, z * z / rates.trials, pull))
    if rates.tied.any():
        # Of units that score alike, a share could still differ, and be like the units of any group.
        differing = _could_differ(rates, alpha)
        floor = np.maximum(differing * np.array([rates.lower, rates.higher]), _by_trials(rates, scale, alpha))
        margins = np.maximum(margins, rates.tied * floor)
    return margins


def _could_differ(rates: Rates, alpha: float | np.ndarray) -> np.ndarray:
    """Wilson's bound on the share of people who are unlike all that were met."""
    squared = np.maximum(special.ndtri(alpha / 2) ** 2, 1e-30)
    return np.asarray(squared / (rates.effective + squared))


def _to_the_ends(rates: Rates, scale: Scale, alpha: float | np.ndarray) -> np.ndarray:
    """Below and above: the most that a tail which was not met can do on a bounded scale."""
    return np.asarray(
        _could_differ(rates, alpha) * np.abs([rates.value - scale.low, scale.high - rates.value])
    )


def _for_few_events(rates: Rates, alpha: float | np.ndarray) -> np.ndarray:
    """Wilson's interval stops too far from 0 after one or two events, so Poisson's bound stands in there."""
    share = np.clip([rates.value, 1 - rates.value], 0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        events = share**2 / rates.variance
        return np.where(
            events < _FEW_EVENTS, share * (1 - special.gammaincinv(events, alpha / 2) / events), 0
        )


def _by_trials(rates: Rates, scale: Scale, alpha: float | np.ndarray) -> np.ndarray:
    """The margins if each word or trial were independent. 0 for a rate that is no share of trials."""
    with np.errstate(divide="ignore", invalid="ignore"):
        margins = _wilson(np.clip(rates.value, 0, 1), special.ndtri(alpha / 2) ** 2 / rates.trials)
    return np.where(scale.counted & (np.abs(rates.value - 0.5) <= 0.5 + ROUNDING), margins, 0)


def _wilson(share: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """`pull` is the squared critical value over the number of trials."""
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull * pull / 4) / (1 + pull)
    return np.where([share > 0, share < 1], [share - centre + half, centre + half - share], 0)


def third_moment(rates: Rates, scale: Scale) -> np.ndarray:
    """The sample's third moment, or that of a gamma or beta distribution this near its bound, if larger."""
    if scale.proportion:
        return np.zeros(len(rates.value))
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.maximum([rates.value - scale.low, scale.high - rates.value], np.sqrt(rates.variance))
        expected = np.nan_to_num(2 * rates.variance**2 * (1 / room[0] - 1 / room[1]))
    return np.where(np.abs(expected) > np.abs(rates.third), expected, rates.third)


def _for_skew(variance: np.ndarray, third: np.ndarray, freedom: np.ndarray, t: np.ndarray) -> np.ndarray:
    """What Johnson's correction adds below and above: on the side of the long tail only.

    The t distribution bears some skew. What lies beyond counts several times over, the more so in a small
    sample, which looks less skewed than it is when it has missed its tail. The constants are from simulation.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        skew = np.where(variance > 0, third / variance**1.5, 0)
        borne, factor = 0.15 + 1.4 / freedom, 1 + 56 / freedom
        beyond = np.clip(factor * (np.abs(skew) - borne), 0, _MOST_SKEW)
    more = np.sqrt(variance) * beyond * (2 * np.minimum(t, _MOST_CRITICAL) ** 2 + 1) / 6 * np.minimum(t, 1)
    return np.array([more * (skew < 0), more * (skew > 0)])


@functools.cache
def independent_tests(groups: int, alpha: float) -> float:
    """How many independent tests all pairs of so many groups amount to, by Tukey's range."""
    if groups < 3:
        return max(0, groups - 1)
    least = np.linspace(-9, 9, 721)
    density = groups * np.exp(-(least**2) / 2) / math.sqrt(2 * math.pi)

    def beyond(width: float) -> float:
        inside = (special.ndtr(least + width) - special.ndtr(least)) ** (groups - 1)
        return float(1 - np.trapezoid(density * inside, least)) - alpha

    each = 2 * special.ndtr(-optimize.brentq(beyond, 0, 12) / math.sqrt(2))
    return math.log1p(-alpha) / math.log1p(-each)


def level_of_each(alpha: float, tests: float) -> float:
    """Šidák's."""
    return -math.expm1(math.log1p(-alpha) / max(1, tests))


def corrected(p_values: np.ndarray, tests: float) -> np.ndarray:
    return np.asarray(1 - (1 - p_values) ** max(1, tests))


def cell_margin(totals: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> float:
    """The first paper's ±: 1.96 standard errors, from the weighted spread of cells taken as independent."""
    used = weights > 0
    if (cells := shares[used].sum()) < 1.5:
        return np.nan
    rates = totals[used] / weights[used]
    spread = np.average((rates - totals.sum() / weights.sum()) ** 2, weights=weights[used])
    return float(_Z95 * np.sqrt(spread / cells))
