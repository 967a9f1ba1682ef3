"""A verdict for CI. A limit is met if nothing beyond it is left open, and broken if that is shown."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from avgrid.analysis.lines import Line
from avgrid.analysis.summary import Summary
from avgrid.analysis.wording import listed, not_in_points, number, row_name, varying
from avgrid.errors import InputError, suggestion
from avgrid.models.base import grouped
from avgrid.tasks.scoring import UNSCORED

GateOutcome = Literal["pass", "fail", "inconclusive"]
PRIMARY = ""  # stands for each row's primary metric
REASONS = {
    "spread": "the interval spans the limit; more people would narrow it",
    "unseen_people": "too few people to rule out some who are served very badly",
    "unseen_runaways": "too few words to rule out rare runaway answers; capped_wer needs fewer",
    "new_clips": "on new clips the gap could pass the limit; more clips would narrow it",
    "missing_answers": "the missing answers could carry it past the limit",
}


@dataclass(frozen=True, kw_only=True)
class Check:
    outcome: GateOutcome | Literal["skipped"]
    row: str
    subject: str
    metric: str | None = None
    limit: str | None = None
    before: float | None = None  # against a baseline, where `value` is how much worse `after` is
    after: float | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class GateResult:
    """`fail` if any check fails; else `pass` only if some pass, and all others are skipped."""

    outcome: GateOutcome
    checks: list[Check]
    decimals: int = 2  # with which the report writes its numbers
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, checks: Iterable[Check], decimals: int, notes: Iterable[str] = ()) -> "GateResult":
        checks = list(dict.fromkeys(checks))
        outcomes = {check.outcome for check in checks} - {"skipped"}
        outcome: GateOutcome = (
            "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "inconclusive"
        )
        return cls(outcome=outcome, checks=checks, decimals=decimals, notes=list(dict.fromkeys(notes)))


def of_doubts(doubts: Iterable[tuple[str, str]], subject: str = "the run") -> list[Check]:
    return [Check(outcome="inconclusive", row=row, subject=subject, reason=reason) for row, reason in doubts]


def decide(
    summary: Summary,
    gaps: Mapping[str, float],
    ceilings: Mapping[str, float],
    floors: Mapping[str, float],
    doubts: Iterable[tuple[str, str]] = (),
    skip_small_groups: bool = False,
) -> GateResult:
    known = list(dict.fromkeys(line["metric"] for line in summary.overall))
    for metric in {*gaps, *ceilings, *floors} - {PRIMARY, *known}:
        raise InputError(f"the report has no metric '{metric}'. {suggestion(metric, known)}")
    for metric, limit in (*gaps.items(), *ceilings.items(), *floors.items()):
        primary = {line["metric"] for line in summary.overall} & {name for *_, name in summary.primary}
        for name in sorted(primary) if metric == PRIMARY else [metric]:
            if limit >= 1 and summary.metrics[name].is_share_of_one:
                raise InputError(not_in_points(name, limit))
    checker = _Checker(summary, skip_small_groups)
    checks = [
        *(check for metric, limit in gaps.items() for check in checker.gaps(metric, limit)),
        *(check for metric, limit in ceilings.items() for check in checker.values(metric, limit, 1)),
        *(check for metric, limit in floors.items() for check in checker.values(metric, limit, -1)),
        *checker.completeness(),
        *checker.skipped.values(),
        *of_doubts(doubts),
    ]
    return GateResult.of(checks, summary.decimals)


class _Checker:
    def __init__(self, summary: Summary, skip_small_groups: bool) -> None:
        self._skips, self.skipped = skip_small_groups, dict[tuple[object, ...], Check]()
        self._summary, self._names = summary, varying(summary.overall, summary.row_names)
        self._primary = set(summary.primary)

    def _of(self, lines: list[Line], metric: str) -> list[Line]:
        if metric == PRIMARY:
            return [line for line in lines if (line["stage"], line["field"], line["metric"]) in self._primary]
        return [line for line in lines if line["metric"] == metric]

    def _unknown(self, line: Line, subject: str, reason: str) -> Check:
        return Check(outcome="inconclusive", row=row_name(line, self._names), subject=subject, reason=reason)

    def _testable(self, groups: list[Line]) -> list[Line]:
        """All of them, unless small ones are to be set aside."""
        least = self._summary.analysis.min_units
        # A group that has no scores, for whatever reason, is not small.
        small = [line for line in groups if self._skips and 0 < line["units_listed"] < least]
        for line in small:
            self.skipped[self._summary.place(line), line["compare"], line["group"]] = Check(
                outcome="skipped",
                row=row_name(line, self._names),
                subject=f"{line['compare']}: {line['group']}",
                reason=f"set aside: {line['units_listed']} of the {least} people that a test needs",
            )
        return [line for line in groups if line not in small]

    def _check(self, line: Line, subject: str, limit: str, outcome: GateOutcome, reason: str) -> Check:
        return Check(
            outcome=outcome,
            row=row_name(line, self._names),
            subject=subject,
            metric=line["metric"],
            limit=limit,
            value=line["gap" if "gap" in line else "value"],
            low=line["low"],
            high=line["high"],
            reason=reason if outcome == "inconclusive" else "",
        )

    def _gap(self, line: Line, limit: float) -> Check:
        outcome: GateOutcome = "inconclusive"
        reason = line["note"]
        if (most := line["gap_at_most"]) is not None:
            outcome = "pass" if most < limit else "fail" if line["gap_at_least"] > limit else outcome
            reason = f"{REASONS[line['limited_by']]} (up to {number(most)})"
            if line["low"] > limit and line["limited_by"] != "missing_answers":
                reason = "beyond the limit here, but not surely so for all rows at once, or on new clips"
        subject = f"{line['compare']}: {line['highest']} − {line['lowest']}"
        return self._check(line, subject, f"< {limit:g}", outcome, reason)

    def _value(self, line: Line, limit: float, sign: int) -> Check:
        """`sign` is 1 for a ceiling and −1 for a floor."""
        outcome: GateOutcome = "inconclusive"
        reason = line["note"]
        near, far, end = (
            ("corrected_low", "at_most", "high") if sign > 0 else ("corrected_high", "at_least", "low")
        )
        if line[far] is not None:
            if sign * (line[far] - limit) < 0:
                outcome = "pass"
            elif sign * (line[near] - limit) > 0:
                outcome = "fail"
            reason = REASONS["spread"]
            if sign * (line[end] - limit) < 0:
                unknown = "missing answers, or rare people" if line["missing"] else "rare people"
                reason = f"{unknown} and answers that were not met, could carry it to {number(line[far])}"
        subject = f"{line['compare']}: {line['group']}" if "group" in line else "everyone"
        return self._check(line, subject, f"{'<' if sign > 0 else '>'} {limit:g}", outcome, reason)

    def _by_comparison(self, lines: list[Line]) -> dict[tuple[object, ...], list[Line]]:
        def key(line: Line) -> tuple[object, ...]:
            return self._summary.place(line), line["compare"]

        return {key(some[0]): some for some in grouped(lines, key)}

    def gaps(self, metric: str, limit: float) -> Iterator[Check]:
        """For each comparison, its worst pair: a narrow gap can have the interval that reaches farthest."""
        summary = self._summary
        pairs = self._by_comparison(self._of(summary.pairs, metric))
        if summary.pairs and not pairs:
            raise InputError(
                f"gaps in {metric} were not tested. Add it to `analysis.metrics`, or give --metric."
            )
        if not (groups := self._by_comparison(self._of(summary.groups, metric))):
            yield Check(
                outcome="inconclusive", row="", subject="gaps", reason="the report compares no groups"
            )
        yield from (
            self._unknown(x, x["compare"], "no groups: every label is blank") for x in summary.unlabelled
        )
        for key, members in groups.items():
            kept = {line["group"] for line in self._testable(members)}
            lines = [line for line in pairs.get(key, ()) if {line["highest"], line["lowest"]} <= kept]
            if not lines:
                reason = "it has only one group" if len(members) < 2 else "it has no two groups to test"
                yield self._unknown(members[0], members[0]["compare"], reason)
                continue
            lines.sort(key=lambda line: math.inf if line["gap_at_most"] is None else line["gap_at_most"])
            checks = [self._gap(line, limit) for line in reversed(lines)]
            yield max(checks, key=lambda check: ("pass", "inconclusive", "fail").index(check.outcome))

    def values(self, metric: str, limit: float, sign: int) -> Iterator[Check]:
        """Everyone together, and each group: an average must not hide the group that is served worst."""
        summary = self._summary
        for line in [*self._of(summary.overall, metric), *self._testable(self._of(summary.groups, metric))]:
            yield self._value(line, limit, sign)

    def completeness(self) -> Iterator[Check]:
        summary = self._summary
        for line in self._of(summary.overall, PRIMARY):
            if lost := sum(line[state] for state in UNSCORED):
                yield self._unknown(line, "the run", f"incomplete: {lost:,} cells failed or are pending")
        # In an outside table, a model may simply lack a group's rows.
        shared = ["compare", "field", *summary.analysis.within]
        for lines in grouped(self._of(summary.groups, PRIMARY), lambda line: tuple(line[n] for n in shared)):
            for own in grouped(lines, summary.place):
                if absent := sorted({line["group"] for line in lines} - {line["group"] for line in own}):
                    yield self._unknown(own[0], own[0]["compare"], f"no cells of {listed(absent)}")
