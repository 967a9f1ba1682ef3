"""Gaps among people who are alike in the controls, from a regression whose plain form gives the raw gap."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from avgrid.analysis.controls import Control
from avgrid.analysis.estimates import pairs
from avgrid.analysis.estimates.balance import Balance, People
from avgrid.analysis.estimates.family import FEW_UNITS, Family, shown
from avgrid.analysis.layout import Comparison
from avgrid.analysis.lines import Line
from avgrid.analysis.wording import listed
from avgrid.stats import intervals, items, rates, regression
from avgrid.stats.intervals import Gaps
from avgrid.stats.rates import Rates
from avgrid.stats.units import compact
from avgrid.study.attributes import JOIN, full_name
from avgrid.tables.columns import combined, firsts
from avgrid.tasks.metrics import Counts

_LEAST_LINKING_UNITS = 3  # that a gap must rest on, once the controls have taken half of its precision
_THIN_OVERLAP = 0.5
THIN = "less than half of a group overlaps with the other"
_Coded = list[tuple[Control, np.ndarray]]  # each with its code in each cell or row


def add_to(lines: list[Line], family: Family, controls: Sequence[Control], families: int) -> list[Line]:
    """Fills in the controlled columns of a family's pairs, and gives the lines of their balance."""
    frame, balance = family.frame, list[Line]()
    coded = [(each, codes) for each in controls if (codes := each.of_cells(frame.scores)) is not None]
    for comparison, groups, own in frame.comparisons() if controls and lines else ():
        compared = {full_name(name, frame.labels.attributes) for name in comparison.name.split(JOIN)}
        used = [(each, codes) for each, codes in coded if each.attribute not in compared]
        notes = []
        if itself := [each.name for each, _ in coded if each.attribute in compared]:
            notes.append(f"not controlled for {listed(itself)}, which is compared")
        if len(coded) < len(controls):
            notes.append("not controlled for the faces' attributes, since none is shown")
        for index in np.flatnonzero(own):
            reason = ["not estimable: the raw gap is not tested"] if used and not family.tested[index] else []
            lines[index]["controlled_note"] = "; ".join([*reason, *notes])
        tested = np.flatnonzero(own & family.tested & bool(used))
        # Within people, each pair's gap rests on those who are in both of its groups.
        for some in [tested[[at]] for at in range(len(tested))] if family.fit.paired else [tested]:
            if len(some):
                model = _Model(family, comparison, some, frame.pairs[some] - groups.start, used)
                for index, columns in zip(some, model.columns(families, notes), strict=True):
                    lines[index].update(columns)
                balance += model.balance() if family.primary else ()
    return balance


class _Side(NamedTuple):
    """What the units of one group give to each pair's gap."""

    variance: np.ndarray
    third: np.ndarray
    loading: np.ndarray  # the variance if each unit's were 1
    effective: np.ndarray
    freedom: np.ndarray


class _Model:
    """One regression. `indices` are its pairs' places in the family, and `pairs` their groups' places."""

    def __init__(
        self, family: Family, comparison: Comparison, indices: np.ndarray, pairs: np.ndarray, coded: _Coded
    ) -> None:
        self._family, self._comparison, self._indices = family, comparison, indices
        self._count, self._paired = len(comparison.groups), family.fit.paired is not None
        # Turned, so that the group whose raw value is higher comes first.
        self._turned = family.fit.gaps.value[indices] < 0
        self._pairs = np.where(self._turned[:, None], pairs[:, ::-1], pairs)
        group = comparison.group[family.frame.scores.scored]
        everyone = group >= 0
        if self._paired:  # as in the raw gap, a clip without weight has no part
            owner = family.frame.owner
            heard = (np.bincount(owner, family.fit.counts.weights) > 0)[owner]
            everyone = self._in_both(np.isin(group, pairs) & heard, group)
        self._cells = np.bincount(group[everyone], minlength=self._count)
        self._blanks = {
            each.name: np.bincount(group[everyone & (codes < 0)], minlength=self._count)
            for each, codes in coded
        }
        kept = self._in_both(everyone & np.all([codes >= 0 for _, codes in coded], axis=0), group)
        self._lost = self._cells - np.bincount(group[kept], minlength=self._count)
        self._sizes = np.zeros(self._count, dtype=int)
        self._balances: list[Balance] = []
        if family.fit.counts.weights[kept].any():
            self._gather(kept, group, coded)

    def _in_both(self, cells: np.ndarray, group: np.ndarray) -> np.ndarray:
        unit, weights = self._family.frame.unit, self._family.fit.counts.weights
        for side in self._pairs[0] if self._paired else ():
            cells = cells & (np.bincount(unit, weights * (cells & (group == side))) > 0)[unit]
        return cells

    def _gather(self, kept: np.ndarray, group: np.ndarray, coded: _Coded) -> None:
        """Cells that agree in all that the regression knows become one row."""
        frame, fit = self._family.frame, self._family.fit
        # What the raw gap is already net of.
        given = [frame.unit] if self._paired else []
        given += (
            [frame.uneven_items]
            if frame.uneven_items is not None and fit.is_adjusted(self._comparison)
            else []
        )
        labels = [codes for each, codes in coded if each.numbers is None]
        for codes in [group, *given, *labels]:  # without any weight, a value has no rate
            kept = kept & (np.bincount(codes + 1, fit.counts.weights * kept) > 0)[codes + 1]
        cells = np.flatnonzero(kept)
        row = combined(*(each[cells] for each in (frame.unit, group, *given, *(codes for _, codes in coded))))
        first = cells[firsts(row)]
        self._unit, self._group = compact(frame.unit[first])[1], group[first]
        self._given = [each[first] for each in given]
        self._coded = [(each, codes[first]) for each, codes in coded]
        self._counts = Counts(*(np.bincount(row, part[cells]) for part in fit.counts))
        self._has_clips = frame.clips is not None and any(
            regression.determines(codes[cells], frame.clips[cells]) for codes in labels
        )
        owners, owner = np.unique(
            self._unit.astype(np.int64) * self._count + self._group, return_inverse=True
        )
        met, of_owner = np.bincount(row, frame.scores.shares[cells]), owners % self._count
        self._sizes = np.bincount(of_owner, minlength=self._count)
        self._people = People(owner, met / np.bincount(owner, met)[owner], of_owner, self._sizes)
        self._balances = [Balance(each, codes, self._people) for each, codes in self._coded]
        if self._family.metric.per_person:
            self._counts = self._counts.evened(self._unit)
        if self._family.metric.per_person and self._paired:  # so that each one's difference counts once
            sides = np.bincount(owner, self._counts.weights).reshape(-1, 2)
            self._counts = Counts(*(part * (1 / sides).sum(axis=1)[self._unit] for part in self._counts))

    def balance(self) -> Iterator[Line]:
        frame, comparison = self._family.frame, self._comparison
        for highest, lowest in self._pairs:
            pair = {"highest": comparison.groups[highest], "lowest": comparison.groups[lowest]}
            for each in self._balances if self._sizes[[highest, lowest]].all() else ():
                for line in each.lines(highest, lowest):
                    yield frame.scores.row | {"compare": comparison.name} | pair | line

    def columns(self, families: int, notes: list[str]) -> Iterator[Line]:
        """For each pair."""
        family, reasons = self._family, [self._hindrance(pair) for pair in self._pairs]
        if not all(reasons):
            try:
                gaps, plain, linked = self._estimate()
            except regression.TooManyColumnsError:
                reasons = [each or "two of the labels have too many values to fit" for each in reasons]
            else:
                apart = f"the groups do not overlap in {listed(self._blanks)}"
                apart += " taken together" if len(self._blanks) > 1 else ""
                reasons = [each or ("" if ok else apart) for each, ok in zip(reasons, linked, strict=True)]
                raw = np.abs(family.fit.gaps.value[self._indices])
                plain = np.where(np.isclose(plain, raw, 1e-6, 0), raw, plain)  # lest they be rounded apart
                tests = pairs.independent_tests(family)
                low, high = gaps.interval(intervals.level_of_each(family.analysis.alpha, tests))
                p = np.minimum(1, intervals.corrected(gaps.p(), tests) * max(1, families))
        for at, (pair, reason) in enumerate(zip(self._pairs, reasons, strict=True)):
            if reason:
                yield {"controlled_note": "; ".join([f"not estimable: {reason}", *notes])}
                continue
            own = [*self._caveats(pair), *notes]
            if np.isnan(low[at]):
                own.insert(0, f"no interval: the {family.frame.layout.noun} do not differ once controlled")
            yield {
                **shown(family.metric, controlled_gap=gaps.value[at], uncontrolled_gap=plain[at]),
                **shown(family.metric, controlled_low=low[at], controlled_high=high[at]),
                **shown(family.metric, controlled_se=np.sqrt((gaps.variance + gaps.more)[at])),
                "controlled_p": None if np.isnan(low[at]) else float(p[at]),
                "controlled_note": "; ".join(own),
            }

    def _blank_in(self, pair: np.ndarray) -> str:
        return " or ".join(name for name, blanks in self._blanks.items() if blanks[pair].any())

    def _hindrance(self, pair: np.ndarray) -> str:
        least, noun = self._family.analysis.min_units, self._family.frame.layout.noun
        if self._sizes[pair].min() < least:
            return f"{self._blank_in(pair) or 'the weight'} is blank for too many of a group's {noun}"
        apart = [each.control.name for each in self._balances if not each.overlaps[tuple(pair)]]
        return f"the groups do not overlap in {listed(apart)}" if apart else ""

    def _caveats(self, pair: np.ndarray) -> Iterator[str]:
        if lost := self._lost[pair].sum():
            why = (
                f"a blank {name}" if (name := self._blank_in(pair)) else "a label whose cells have no weight"
            )
            yield f"leaves out {lost:,} of {self._cells[pair].sum():,} cells, for {why}"
        if thin := [each.control.name for each in self._balances if each.overlap(*pair) < _THIN_OVERLAP]:
            yield f"{THIN} in {listed(thin)}"

    def _estimate(self) -> tuple[Gaps, np.ndarray, np.ndarray]:
        """The controlled gaps, the plain ones on the same cells, and which pairs enough people link."""
        rows = (*self._counts, self._unit, self._group, self._count)
        numbers = [each.numbers[codes] for each, codes in self._coded if each.numbers is not None]
        labels = [codes for each, codes in self._coded if each.numbers is None]
        fit = regression.Regression(*rows, numbers, [*self._given, *labels])
        plain = regression.Regression(*rows, (), self._given)
        sides, before = self._sides(fit, fit.moved), self._sides(plain, np.zeros_like(fit.moved))
        with np.errstate(divide="ignore", invalid="ignore"):
            left = np.nan_to_num(
                sum(each.loading for each in before) / sum(each.loading for each in sides), nan=1
            )
        linking = left * np.minimum(*(each.effective for each in before))
        linked = fit.separable(self._pairs) & ((linking >= _LEAST_LINKING_UNITS) | (left >= 0.5))
        gaps = self._gaps(fit, sides)
        wider, clips = self._family.fit.new_clips
        # Between groups that have different clips, the clips count as drawn, as they do for the raw gap.
        drawn = clips.different[self._indices] & (not self._has_clips)
        more = np.where(drawn, clips.variance[self._indices] / np.clip(left, 1e-9, 1), 0)
        freedom = np.where(drawn, np.minimum(gaps.freedom, wider.freedom[self._indices]), gaps.freedom)
        return replace(gaps, more=more, freedom=freedom), np.subtract(*plain.values[self._pairs.T]), linked

    def _sides(self, fit: regression.Regression, moved: np.ndarray) -> list[_Side]:
        """Of each pair's first and second group. A unit weighs by how far the gap follows its rate."""
        people, loadings = self._people, fit.loadings(self._people.owner)
        unit = np.zeros(len(people.group), dtype=int)
        unit[people.owner] = self._unit
        found = np.zeros((len(_Side._fields), self._count, self._count))
        for group in np.unique(self._pairs):
            own = people.group == group
            shift, weight = (each[:, [group]] - each for each in (moved[unit[own]], loadings[own]))
            sums = [np.sum(np.abs(weight) ** power, axis=0) for power in (1, 2, 4)]
            effective, freedom = rates.counts_of_units(*sums)
            third = (shift**3).sum(axis=0) * rates.trust_in_skew(np.maximum(effective, 1))
            found[:, group] = (shift**2).sum(axis=0), third, sums[1], effective, np.fmax(freedom, 1)
        first, second = self._pairs.T
        return [_Side(*found[:, first, second]), _Side(*found[:, second, first])]

    def _gaps(self, fit: regression.Regression, sides: list[_Side]) -> Gaps:
        """Built on the raw ones, so that their allowances for few events and tied units apply here too."""
        family, raw, count = self._family, self._family.fit.gaps, len(self._pairs)
        value = np.subtract(*fit.values[self._pairs.T])
        value = np.where(np.abs(value) > rates.ROUNDING, value, 0)
        variance = items.of_pairs(fit.moved.T @ fit.moved)[tuple(self._pairs.T)]
        places, dependent = family.frame.pairs[self._indices], np.zeros(count, dtype=bool)
        groups = [family.fit.values.take(at) for at in np.where(self._turned, places.T[::-1], places.T)]
        if raw.within is not None:
            within = raw.within.take(self._indices)._replace(third=sides[0].third)
            return Gaps(value, variance, sides[0].freedom, groups[0], groups[1], raw.scale, dependent, within)
        # Other groups' units move the slopes. Their part is shared out between the pair's two.
        scale = variance / np.maximum(sides[0].variance + sides[1].variance, 1e-300)
        both = Rates.joined(
            [
                own._replace(variance=side.variance * scale, third=side.third, freedom=side.freedom)
                for own, side in zip(groups, sides, strict=True)
            ]
        )
        both = both._replace(third=self._skew_of_few(both, fit.effects))
        gaps = Gaps.between(both, np.arange(2 * count).reshape(2, -1).T, raw.scale)
        return replace(gaps, value=value, variance=variance, independent=dependent)

    def _skew_of_few(self, both: Rates, effects: np.ndarray) -> np.ndarray:
        """Few people hide their skew, which is then told from how near the scale's end they lie.

        The controls have moved them away from it, so they are taken back to where the least affected are.
        """
        scale, weights, group = self._family.fit.gaps.scale, self._counts.weights, self._pairs.T.ravel()
        of_unit, of_group = (
            np.bincount(owner, effects * weights) / np.maximum(np.bincount(owner, weights), 1e-300)
            for owner in (self._unit, self._group)
        )
        least, most = np.quantile(of_unit, [0.05, 0.95])
        back = np.where(both.value - scale.low < scale.high - both.value, least, most)
        back -= np.append(of_group, np.zeros(self._count))[group]
        few = np.clip(2 - 2 * both.effective / FEW_UNITS, 0, 1)
        return intervals.third_moment(both._replace(value=both.value + few * back), scale)
