"""Whether compared groups differ in what was measured of their clips. Each person counts once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from avgrid.analysis.attributes import Labels
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.layout import Comparison
from avgrid.stats import intervals, rates
from avgrid.study import measured
from avgrid.study.attributes import JOIN

# The least difference that matters: a part that is fixed, and a share of the lower group's mean.
_MATTERS = {
    "duration_s": (0, 0.2),
    "level_dbfs": (3, 0),
    "snr_db": (3, 0),
    "silence_share": (0.1, 0),
    "words": (0, 0.2),
    "words_per_s": (0, 0.1),
}


class Measure(NamedTuple):
    """One attribute in one comparison."""

    frame: Frame
    comparison: Comparison
    name: str
    means: np.ndarray  # of each group
    tests: int
    pairs: np.ndarray  # those whose difference would matter, the higher group first
    p: np.ndarray  # of each of them, before any correction


def of_frames(frames: Sequence[Frame], labels: Labels, least: int, alpha: float) -> list[Measure]:
    """Rows that have the same cells count once. Only the pairs that differ beyond chance are kept."""
    seen, found, measurements = set(), [], labels.measurements()
    for frame in frames if measurements else ():
        scores, design = frame.scores, frame.layout
        # On a full grid, every face has the same clips.
        alike = design.crossed and frame.uneven_items is None
        cells = len(scores.state), int(scores.stimulus().sum())
        for comparison, groups, own in frame.comparisons():
            names = map(measured.bare, comparison.name.split(JOIN))
            if (comparison.name, cells) in seen or any(name in measurements for name in names):
                continue
            seen.add((comparison.name, cells))
            for name, (table, numbers) in measurements.items():
                rows = scores.index.get(table) if table else scores.position
                if rows is not None and not (alike and table == "clip"):
                    pairs = frame.pairs[own] - groups.start
                    found.append(_measure(frame, comparison, name, numbers[rows], pairs, least))
    level = alpha / max(1, sum(each.tests for each in found))
    return [each._replace(pairs=each.pairs[each.p <= level], p=each.p[each.p <= level]) for each in found]


def _measure(
    frame: Frame, comparison: Comparison, name: str, values: np.ndarray, pairs: np.ndarray, least: int
) -> Measure:
    count, used = len(comparison.groups), (comparison.group >= 0) & np.isfinite(values)
    places, place = np.unique(
        (frame.layout.unit * np.int64(count) + comparison.group)[used], return_inverse=True
    )
    (unit, group), own = np.divmod(places, count), np.bincount(place, values[used]) / np.bincount(place)
    groups = rates.estimate(own, np.ones(len(own)), group, count)
    pairs = pairs[(groups.units[pairs] >= least).all(axis=1)]
    tests, (fixed, share) = len(pairs), _MATTERS[name]
    pairs = np.where(np.diff(groups.value[pairs]) > 0, pairs[:, ::-1], pairs)
    higher, lower = groups.value[pairs].T
    pairs = pairs[higher - lower > fixed + share * lower]
    if not len(pairs):
        p = np.zeros(0)
    elif frame.layout.shuffled is None:
        p = intervals.Gaps.between(groups, pairs, intervals.Scale(0 if share else -np.inf)).p()
    else:
        p = np.array(list(_within_people(own, unit, group, pairs, least)))
    return Measure(frame, comparison, name, groups.value, tests, pairs, p)


def _within_people(
    means: np.ndarray, unit: np.ndarray, group: np.ndarray, pairs: np.ndarray, least: int
) -> Iterator[float]:
    """The paired t test, for the order of each pair's means."""
    table = np.full((group.max() + 1, unit.max() + 1), np.nan)
    table[group, unit] = means
    for higher, lower in pairs:
        gaps = table[higher] - table[lower]
        if len(gaps := gaps[np.isfinite(gaps)]) < least:
            yield 1
        else:
            t = gaps.mean() / max(gaps.std(ddof=1) / np.sqrt(len(gaps)), rates.ROUNDING)
            yield float(2 * special.stdtr(len(gaps) - 1, -t))
