"""Each gap as a ratio: the higher group's value over the lower one's."""

from collections.abc import Iterator

import numpy as np

from avgrid.analysis.estimates.family import Family
from avgrid.analysis.lines import Ratio
from avgrid.stats import intervals, rates, ratios
from avgrid.stats.intervals import Interval
from avgrid.stats.rates import Rates
from avgrid.tasks.metrics import Counts


def columns(family: Family, by_unit: Counts, of_gaps: Interval, level: float) -> Iterator[Ratio]:
    """For each pair. `of_gaps` are the gaps' intervals, each at this level."""
    gaps = family.fit.gaps
    sides = _within_units(family, by_unit) if family.fit.paired else (gaps.first, gaps.second)
    turned = gaps.value < 0
    top, bottom = (
        Rates(*(np.where(turned, b, a) for a, b in zip(*order, strict=True)))
        for order in (sides, sides[::-1])
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        both = (top.variance + bottom.variance - gaps.variance) / 2
        correlation = np.nan_to_num(both / np.sqrt(top.variance * bottom.variance), posinf=0, neginf=0)
    lows, highs = ratios.interval(
        top.value,
        bottom.value,
        intervals.of_rates(top, gaps.scale, level),
        intervals.of_rates(bottom, gaps.scale, level),
        Interval(*np.where(turned, np.negative(of_gaps)[::-1], of_gaps)),
        correlation,
    )
    for gap, base, low, high in zip(np.abs(gaps.value), bottom.value, lows, highs, strict=True):
        if not np.isfinite(gap):
            yield _blank("there is no gap")
        elif family.metric.bounds[0] != 0:
            yield _blank("the scale does not start at 0")
        elif base <= rates.ROUNDING:
            yield _blank("the lower group's value is not above 0")
        else:
            yield Ratio(
                ratio=float(1 + gap / base),
                ratio_low=float(low) if np.isfinite(low) else None,
                ratio_high=float(high) if np.isfinite(high) else None,
                ratio_note="no upper end: the lower group's value could be near 0" if np.isinf(high) else "",
            )


def _blank(reason: str) -> Ratio:
    return Ratio(ratio=None, ratio_low=None, ratio_high=None, ratio_note=f"no ratio: {reason}")


def _within_units(family: Family, by_unit: Counts) -> tuple[Rates, Rates]:
    """Each pair's two values among the units that are in both, weighted as their gap is."""
    paired, pairs = family.fit.paired, family.frame.pairs
    assert paired
    precision = paired.differences(pairs)[1]
    place, pair = np.nonzero(precision)
    weights, unit = precision[place, pair], paired.units[place]
    first, second = (
        rates.estimate(weights * by_unit.totals[at] / by_unit.weights[at], weights, pair, len(pairs))
        for at in ((unit, side[pair]) for side in pairs.T)
    )
    return first, second
