"""How much each group's value changed on the shared cells, and how far that could truly reach."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from avgrid.analysis import layout
from avgrid.analysis.attributes import Labels
from avgrid.analysis.changes import against_zero
from avgrid.analysis.comparing.pairing import Group, Pairing
from avgrid.analysis.estimates.family import level_for_failing, shown
from avgrid.analysis.estimates.frame import Frame
from avgrid.analysis.layout import Layout
from avgrid.analysis.lines import Line
from avgrid.analysis.scores import STATES
from avgrid.analysis.wording import decimals_for
from avgrid.models.base import grouped
from avgrid.stats import rates, ratios, unseen
from avgrid.stats.intervals import satterthwaite
from avgrid.stats.rates import Rates
from avgrid.study.analysis import Analysis
from avgrid.tasks.metrics import Counts, Metric

COUNTS = ("cells", "unanswered", "only_in_run", "only_in_baseline")
_NUMBERS = ("before", "after", "change", "low", "high", "p_value", "p_adjusted")
COLUMNS = (
    *("compare", "group", "metric", "units", "units_listed", *COUNTS, *_NUMBERS, "outcome"),
    *("worse_at_least", "worse_at_most", "limited_by", "note"),
)
_LEAST_CLIPS = 4.5  # effective ones. Fewer say too little of other clips


def group_changes(
    pairings: Sequence[Pairing], labels: Labels, analysis: Analysis, more_checks: int = 1
) -> list[list[Line]]:
    """For each pairing, a line for everyone and one for each group, corrected over all of them.

    `more_checks` is the number of such calls that one verdict rests on.
    """
    found = [list(_comparisons(pairing, labels, analysis)) for pairing in pairings]
    checks = more_checks * sum(int(each.tested.sum()) for some in found for each in some)
    lines = [[line for each in some for line in each.lines(checks)] for some in found]
    for pairing, own in zip(pairings, lines, strict=True):
        present = {(line["compare"], line["group"]) if line["compare"] else None for line in own}
        own += [
            _line(pairing, group, [0, 0, 0, 0, 0]) for group in pairing.only_in_base if group not in present
        ]
    return lines


def decimals_of(lines: Sequence[Line], metrics: Mapping[str, Metric]) -> int:
    some = [line for line in lines if line["before"] and not metrics[line["metric"]].percent]
    return decimals_for(max(abs(x["before"]) for x in own) for own in grouped(some, lambda x: x["metric"]))


def _line(pairing: Pairing, group: Group, counts: Sequence[int]) -> Line:
    compare, name = group or (None, None)
    line = pairing.row.row | dict.fromkeys(COLUMNS) | {"compare": compare, "group": name}
    line |= zip(("units", "units_listed", *COUNTS), [*counts, pairing.only_in_base[group]], strict=True)
    return line | {"metric": pairing.metric.name, "note": "" if line["cells"] else "no shared cells"}


def _comparisons(pairing: Pairing, labels: Labels, analysis: Analysis) -> Iterator["_Changes"]:
    if not len(pairing.row.state):
        return
    cells = replace(pairing.row, state=np.where(pairing.shared, STATES.index("ok"), STATES.index("failed")))
    designs = [layout.of_people(cells, labels)]
    if "face" in cells.index:
        designs.append(layout.of_faces(cells, labels))
    of_most = max(designs, key=lambda design: design.unit.max()) if labels.has_faces else designs[-1]
    everyone = np.zeros(len(cells.state), dtype=int)
    yield _Changes(pairing, Frame(cells, of_most, labels), [None], everyone, analysis)
    for design in layout.layouts(cells, labels, analysis):
        frame = Frame(cells, design, labels)
        for each in (comparison for comparison in design.comparisons if comparison.groups):
            yield _Changes(pairing, frame, [(each.name, name) for name in each.groups], each.group, analysis)


class _Reach(NamedTuple):
    """Of the worsening."""

    at_least: np.ndarray
    at_most: np.ndarray
    limited_by: list[str]


class _Changes:
    """The groups of one comparison. Each is pooled over its own shared cells."""

    def __init__(
        self, pairing: Pairing, frame: Frame, groups: list[Group], group: np.ndarray, analysis: Analysis
    ) -> None:
        self._pairing, self._groups, self._analysis, self._frame = pairing, groups, analysis, frame
        metric, shared, count = pairing.metric, pairing.shared, len(groups)
        kinds = shared, pairing.in_base & ~shared, ~pairing.in_base
        self._cells = np.array([np.bincount(group[kind] + 1, minlength=count + 1)[1:] for kind in kinds])
        members = np.unique(frame.layout.unit * np.int64(count + 1) + group + 1) % (count + 1)
        self._listed = np.bincount(members, minlength=count + 1)[1:]
        self.tested = np.zeros(count, dtype=bool)
        used = (group >= 0)[shared]
        self._estimated = bool(used.any())
        if not self._estimated:
            return
        self._group, self._unit = group[shared][used], frame.unit[used]
        self._entry = self._numbered(self._unit)
        self._sides = [
            Counts(*(part[shared][used] for part in row.metrics[metric]))
            for row in (pairing.row, pairing.base)
        ]
        if metric.per_person:
            self._sides = [counts.evened(self._entry) for counts in self._sides]
        after, before = self._sides
        self._differences = Counts(*ratios.difference(*after, *before, self._group))
        self._after, self._before = (self._over(self._entry, counts).value for counts in self._sides)
        self._changes = self._over(self._entry, self._differences)
        for other in _crossed_with(frame):
            self._add_variance_over(other[used])
        self.tested = (self._changes.units >= analysis.min_units) & np.isfinite(self._changes.value)

    def _numbered(self, of_cells: np.ndarray, within: np.ndarray | None = None) -> np.ndarray:
        """A number for each of their values in each group, or in each of `within`."""
        outer = self._group if within is None else within
        return np.unique(outer.astype(np.int64) << 32 | of_cells, return_inverse=True)[1]

    def _over(self, entry: np.ndarray, counts: Counts) -> Rates:
        group = np.zeros(entry.max() + 1, dtype=int)
        group[entry] = self._group
        totals, weights = (np.bincount(entry, part) for part in counts)
        return rates.estimate(totals, weights, group, len(self._groups))

    def _add_variance_over(self, other: np.ndarray) -> None:
        """A model changes on a clip for all who meet it. So: people + clips − their meetings."""
        own, clips = self._changes, self._over(self._numbered(other), self._differences)
        meetings = self._over(self._numbered(other, self._entry), self._differences)
        known = clips.effective >= _LEAST_CLIPS
        more = np.maximum(clips.variance - meetings.variance, 0) * known
        freedom = satterthwaite((own.variance, own.freedom), (more, np.maximum(clips.freedom, 1)))
        self._changes = own._replace(
            variance=own.variance + more,
            third=own.third + clips.third * (more / np.maximum(clips.variance, 1e-300)) ** 1.5,
            freedom=np.where(more > 0, freedom, own.freedom),
            tied=np.where(more > 0, np.minimum(own.tied, clips.tied), own.tied),
        )

    def _reach(self, checks: int) -> _Reach:
        metric, changes, alpha = self._pairing.metric, self._changes, self._analysis.alpha
        sign = -1 if metric.higher_is_better else 1
        both = Counts(*map(np.concatenate, zip(*self._sides, strict=True)))
        ends = metric.ends(both)
        span, worse = (
            ends[1] - ends[0],
            changes._replace(value=sign * changes.value, third=sign * changes.third),
        )
        gaps, level = against_zero(worse, worse.freedom), level_for_failing(alpha, checks, worse.effective)

        spread = np.nan_to_num(gaps.interval(alpha).high - gaps.value)
        people, runaways = unseen.people(worse, -span, span, alpha / 2).above, np.zeros(len(spread))
        if metric.runaway_length:
            size = unseen.runaway_size(metric.errors(both), both.weights, metric.runaway_length)
            faces = self._frame.scores.faces if _shows_faces(self._frame.layout, self._frame.labels) else 1
            runaways = unseen.runaways(size, worse.trials / faces, alpha / 2)
        most = gaps.value + np.hypot(spread, np.maximum(people, runaways))

        # People who all changed alike show no spread. A share that was not met may not have changed.
        unmet = 1 - (level / 2) ** (1 / np.maximum(worse.effective, 1e-9))
        by_ties = worse.tied * unmet * np.abs(gaps.value)
        least = gaps.value - np.maximum(np.nan_to_num(gaps.value - gaps.interval(level).low), by_ties)

        shared, lost, added = self._cells
        least -= lost / np.maximum(lost + shared, 1) * np.maximum(least + span, 0)
        # A table may have dropped the rows that went wrong. Those that others replace were corrected.
        if self._frame.labels.unit_noun:
            lost = lost + np.maximum([self._pairing.only_in_base[each] for each in self._groups] - added, 0)
        missing = lost / np.maximum(lost + shared, 1) * np.maximum(span - most, 0)
        causes = ["spread", "unseen_people", "unseen_runaways", "missing_answers"]
        limited_by = [causes[cause] for cause in np.argmax([spread, people, runaways, missing], axis=0)]
        return _Reach(least, most + missing, limited_by)

    def lines(self, checks: int) -> Iterator[Line]:
        units = self._changes.units if self._estimated else np.zeros(len(self._groups), dtype=int)
        counts = np.vstack([units, self._listed, self._cells]).T.tolist()
        lines = [_line(self._pairing, group, own) for group, own in zip(self._groups, counts, strict=True)]
        if not self._estimated:
            return iter(lines)
        metric, changes, analysis = self._pairing.metric, self._changes, self._analysis
        gaps, reach, noun = (
            against_zero(changes, changes.freedom),
            self._reach(checks),
            self._frame.layout.noun,
        )
        low, high = gaps.interval(analysis.alpha)
        # People who changed alike leave a t test no spread to go by, and allow no more than a sign test.
        by_signs = np.minimum(2 * 0.5**changes.units, 1) * (changes.tied > 0)
        p_values = np.where(gaps.value == 0, 1, np.maximum(gaps.p(), by_signs))
        for at, line in enumerate(lines):
            if not line["cells"]:
                continue
            line |= shown(metric, before=self._before[at], after=self._after[at], change=gaps.value[at])
            if line["change"] is None:
                line["note"] = "no cell counts towards the metric on one side"
            elif not self.tested[at]:
                line["note"] = f"not tested: fewer than {analysis.min_units} {noun}"
            else:
                p, is_worse = float(p_values[at]), (gaps.value[at] > 0) != metric.higher_is_better
                line |= shown(metric, low=low[at], high=high[at])
                line |= shown(metric, worse_at_least=reach.at_least[at], worse_at_most=reach.at_most[at])
                line |= {"p_value": p, "p_adjusted": min(1.0, p * checks), "limited_by": reach.limited_by[at]}
                found = "worse" if is_worse else "better"
                if not metric.has_direction:
                    found = "higher" if gaps.value[at] > 0 else "lower"
                line["outcome"] = found if p * checks <= analysis.alpha else "undecided"
                line["note"] = f"no interval: the {noun} all changed alike" if np.isnan(low[at]) else ""
        return iter(lines)


def _shows_faces(design: Layout, labels: Labels) -> bool:
    """Whether the units are speakers, each of whose clips is counted once for every face."""
    return not design.crossed and labels.has_faces


def _crossed_with(frame: Frame) -> Iterator[np.ndarray]:
    """What several units meet, for each shared cell: clips or sentences, and faces."""
    if frame.clips is not None:
        yield frame.clips
    if not frame.layout.crossed and "face" in frame.scores.index:
        yield frame.scores.index["face"][frame.scores.scored]
