"""The gate's checks against a baseline: a pass and a fail must each be shown."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from avgrid.analysis.comparing import pairing
from avgrid.analysis.comparing.group_changes import COUNTS, decimals_of, group_changes
from avgrid.analysis.comparing.pairing import Pairing
from avgrid.analysis.comparing.sides import Side
from avgrid.analysis.comparing.stimuli import Matcher
from avgrid.analysis.gate import PRIMARY, REASONS, Check, GateOutcome
from avgrid.analysis.lines import Line
from avgrid.analysis.scores import Scores
from avgrid.analysis.summary import Where, alternatives, check_where
from avgrid.analysis.wording import (
    in_sentence,
    listed,
    not_in_points,
    number,
    row_name,
    varying,
    with_decimals,
)
from avgrid.errors import InputError, suggestion
from avgrid.stats.rates import ROUNDING
from avgrid.study.attributes import JOIN, table_of
from avgrid.tasks.metrics import Metric
from avgrid.tasks.respond.metrics import LENGTH

_REASONS = REASONS | {"silence": "it could be past the limit as reported, with no penalty for silence"}


class Regression:
    """`models` gives each model's baseline, and `limits` the most that each metric may worsen."""

    def __init__(
        self,
        side: Side,
        base: Side,
        models: Mapping[str, str],
        limits: Mapping[str, float],
        where: Where,
        skip_small_groups: bool,
    ) -> None:
        self._side, self._base, self._models, self._skips = side, base, models, skip_small_groups
        self._matcher, self._wanted = Matcher(side, base), alternatives(where)
        heads = [row.row for row in (*side.rows, *base.rows)]
        self._names = list(dict.fromkeys(name for head in heads for name in head))
        self._shown = varying([row.row for row in side.rows], list(side.rows[0].row))
        check_where(
            {name: some for name, some in self._wanted.items() if name in self._names}, self._names, heads
        )
        # A text control serves no one. In one run, a model that is only a baseline is not checked.
        self.rows = [
            row
            for row in side.rows
            if self._is_wanted(row.row)
            and row.compare != ()
            and (side is not base or row.row["model"] in models)
        ]
        if not self.rows:
            raise InputError(
                "--where: no row but the baseline's or a text control's has all of these values. Give fewer."
            )
        self.base_rows: list[Scores] = []
        self._same: list[Pairing] = []  # of one model with itself, where no one could be worse off
        self._as_reported: dict[int, Pairing] = {}  # by the id of one in which the baseline's silence counts
        self.checks: list[Check] = []
        self.notes: list[str] = []
        found = {metric: list(self._pairings(metric, limit)) for metric, limit in limits.items()}
        if not any(found.values()):
            self._refuse([row for row in self.rows if any(self._metric(row, name) for name in limits)])
        lines = {
            metric: group_changes(own, side.labels, side.analysis, len(limits))
            for metric, own in found.items()
        }
        every = [line for some in lines.values() for own in some for line in own]
        check_where(
            {name: some for name, some in self._wanted.items() if name not in self._names},
            [*self._names, *side.analysis.within, "compare", "group"],
            every,
        )
        if not (every := [line for line in every if self._is_wanted(line) and self._is_checked(line)]):
            raise InputError("--where: no group has all of these values. Give fewer.")
        metrics = {each.metric.name: each.metric for own in found.values() for each in own}
        self.decimals = decimals_of(every, metrics)
        with with_decimals(self.decimals):
            for metric, limit in limits.items():
                for each, own in zip(found[metric], lines[metric], strict=True):
                    if self._is_wanted(each.row.row):
                        self.checks += self._of_pairing(each, own, limit)
        self.checks = list(dict.fromkeys([*self.checks, *self._completeness()]))
        first = next(some for some in lines.values() if some)
        self.notes.insert(0, shared_note(own[0] for own in first if self._is_wanted(_head(own[0]))))

    def _is_wanted(self, line: Line) -> bool:
        return all(line.get(name) is None or line[name] in some for name, some in self._wanted.items())

    def _is_checked(self, line: Line) -> bool:
        """Everyone would bring back the groups that were left out."""
        return bool(line["compare"]) or "group" not in self._wanted

    def _name(self, head: Line) -> str:
        within = [name for name in self._side.analysis.within if name in head]
        name = row_name(head, [*(name for name in self._shown if name in head), *within])
        other = self._models.get(head["model"], head["model"])
        return name if other == head["model"] else f"{name}, against {other}"

    def _unknown(self, head: Line | None, subject: str, reason: str) -> Check:
        return Check(
            outcome="inconclusive", row=self._name(head) if head else "", subject=subject, reason=reason
        )

    def _metric(self, row: Scores, name: str) -> Metric | None:
        if name == PRIMARY:  # where a judge says how good responses are, a shorter one is no worse
            metric, named = self._side.primary(row), self._side.analysis.primary_name()
            is_aside = metric == LENGTH and named != LENGTH.name
            return None if is_aside and any(pairing.judge_of(each.row) for each in self.rows) else metric
        return next((metric for metric in row.metrics if metric.name == name), None)

    def _pairings(self, name: str, limit: float) -> Iterator[Pairing]:
        known = list(dict.fromkeys(metric.name for row in self.rows for metric in row.metrics))
        if name not in (PRIMARY, *known):
            raise InputError(f"the report has no metric '{name}'. {suggestion(name, known)}")
        for row in self.rows:
            if not (metric := self._metric(row, name)):
                continue
            if limit >= 1 and metric.is_share_of_one:
                raise InputError(not_in_points(metric.name, limit))
            if not metric.has_direction:
                self._without_direction(metric)
            if not (model := self._models.get(row.row["model"])):
                reason = "it has no baseline; give one with --pair, or leave it out with --where"
            elif not (base := pairing.counterpart(self._matcher, row, model)):
                reason = "the baseline has no row of this field and conditions, by the levels' settings"
            elif not (found := pairing.pairings(self._matcher, row, base, metric, silence_is_worst=True)):
                reason = "it shares no cell with the baseline"
            else:
                if all(base.index.keys() != other.index.keys() for other in self.base_rows):
                    self.notes += pairing.relabelled(self._matcher, row, base)
                    self.checks += self._merged(row, base)
                if pairing.is_silent(base).any():
                    plain = pairing.pairings(self._matcher, row, base, metric)
                    self._as_reported.update(zip(map(id, found), plain, strict=True))
                self.notes += pairing.reworded(self._matcher, row.row, base.row)
                self.base_rows.append(base)
                if all(x.is_unchanged for x in found) and self._side.is_same_model(row, self._base, base):
                    self._same += found
                yield from found
                continue
            self.checks.append(self._unknown(row.row, "the row", reason))

    def _without_direction(self, metric: Metric) -> None:
        """A limit on worsening needs a bad end. Users can name that of their own scores."""
        if self._side.has_given_scores:
            remedy = "Analyze it and its baseline with --higher-is-better or --lower-is-better"
        elif self._side.own_metric(metric.name):
            remedy = "Set its `lower_is_better` in both studies, and run them again at no cost"
        else:
            note = (
                f"{metric.name} has no good end. This gate limits how far it falls, and not how far it rises."
            )
            self.notes += [note] * (note not in self.notes)
            return
        raise InputError(
            f"--max-regression: nothing says whether a higher {in_sentence(metric)} is better or worse. "
            f"{remedy}."
        )

    def _merged(self, row: Scores, base: Scores) -> Iterator[Check]:
        """A small group that got worse would be lost in a large one."""
        wanted = {name for some in self._wanted.get("compare", ()) for name in some.split(JOIN)}
        for name, groups in pairing.merged(self._matcher, row, base):
            if "group" not in self._wanted and (not wanted or name in (*wanted, *self._side.analysis.within)):
                reason = f"only the baseline tells {listed(groups)} apart; group both alike"
                yield self._unknown(None, name, reason)

    def _refuse(self, rows: list[Scores]) -> None:
        side, base = self._side, self._base
        if not any(row.row["model"] in self._models for row in self.rows):
            raise InputError(
                f"no model of {side.label} ({listed(row.row['model'] for row in self.rows)}) has the name of "
                f"one of {base.label} ({listed(base.models)}). Say which meets which, as in --pair "
                f"{self.rows[0].row['model']}={base.models[0]}."
            )
        raise InputError(
            f"{side.label} shares no cell with its baseline: "
            f"{pairing.why_none_is_shared(self._matcher, rows)}. Give a baseline of the same stimuli."
        )

    def _of_pairing(self, each: Pairing, lines: list[Line], limit: float) -> Iterator[Check]:
        if plain := self._as_reported.get(id(each)):
            (others,) = group_changes([plain], self._side.labels, self._side.analysis)
            lines = list(map(_farther, lines, others))
        if any(each is other for other in self._same):
            lines = [line if line["worse_at_most"] is None else line | {"worse_at_most": 0} for line in lines]
            model = each.row.row["model"]
            self.notes.append(f"{model} has its baseline's weights, settings, libraries and scores.")
        for line in filter(self._is_checked, filter(self._is_wanted, lines)):
            yield self._check(line, each.metric, limit)
        row, compared = each.row, {line["compare"] for line in lines}
        for names in self._side.analysis.comparisons() if len(row.state) else ():
            name, table = JOIN.join(names), table_of(names, self._side.labels.attributes)
            applies = table in row.index and (row.compare is None or names in row.compare)
            if applies and name not in compared and self._is_wanted({"compare": name}):
                yield self._unknown(row.row, name, "no groups: every label is blank")

    def _check(self, line: Line, metric: Metric, limit: float) -> Check:
        sign, least = -1 if metric.higher_is_better else 1, self._side.analysis.min_units
        value, low, high = (line[name] and sign * line[name] for name in ("change", "low", "high"))
        low, high = (low, high) if sign > 0 else (high, low)
        check = partial(
            Check,
            row=self._name(line),
            subject=f"{line['compare']}: {line['group']}" if line["compare"] else "everyone",
            metric=metric.name,
            limit=f"worse by ≤ {limit:g}",
            before=line["before"],
            after=line["after"],
            value=value,
            low=low,
            high=high,
        )
        outcome, reason = verdict(line, limit, low)
        if (
            self._skips
            and line["compare"]
            and 0 < line["units_listed"] < least
            and line["only_in_baseline"] <= line["cells"]
        ):
            reason = f"set aside: {line['units_listed']} of the {least} people that a test needs"
            return check(outcome="skipped", reason=reason)
        return check(outcome=outcome, reason=reason)

    def _completeness(self) -> Iterator[Check]:
        side, base = self._side, self._base
        for row in self.rows:
            for part in pairing.split(row, side):
                if self._is_wanted(part.row) and (lost := int((~part.scored).sum())):
                    yield self._unknown(
                        part.row, "the run", f"incomplete: {lost:,} cells failed or are pending"
                    )
        for model, other in self._models.items():
            own = [row for row in side.rows if row.row["model"] == model]
            for row in (row for row in base.rows if row.row["model"] == other):
                head = row.row | {"model": model, "stage": pairing.judge_of(row.row) or model}
                kept = any(pairing.is_counterpart(self._matcher, each.row, row.row) for each in own)
                if not kept and self._is_wanted(head):
                    name = row_name(head, varying([each.row for each in base.rows], list(row.row)))
                    reason = "only the baseline has this row, by the levels' settings; --where leaves it out"
                    yield replace(self._unknown(None, "the row", reason), row=name)
        own_comparisons = {_plain(names) for names in side.analysis.comparisons()}
        if not own_comparisons:
            yield self._unknown(None, "groups", "the report compares no groups")
        dropped = [JOIN.join(x) for x in base.analysis.comparisons() if _plain(x) not in own_comparisons]
        dropped += [
            name for name in base.analysis.within if not _plain([name]) <= _plain(side.analysis.within)
        ]
        for name in () if self._wanted.keys() & {"compare", "group"} else dropped:
            reason = "only the baseline has these groups; add them, or give --where compare=NAME"
            yield self._unknown(None, name, reason)


def _farther(line: Line, as_reported: Line) -> Line:
    """To fill the baseline's silences must not buy a pass for a metric that got worse."""
    most, reported = line["worse_at_most"], as_reported["worse_at_most"]
    if most is None or reported is None or reported <= most + ROUNDING:
        return line
    is_gain = abs(as_reported["change"] - line["change"]) > ROUNDING
    return line | {
        "worse_at_most": reported,
        "limited_by": "silence" if is_gain else as_reported["limited_by"],
    }


def verdict(line: Line, limit: float, low: float | None = None) -> tuple[GateOutcome, str]:
    """On one line of `group_changes`, with the reason if it is undecided. `low` is of the worsening."""
    most, cells = line["worse_at_most"], line["cells"]
    if most is not None and line["worse_at_least"] > limit:
        return "fail", ""
    listed_here = cells + line["unanswered"]
    if not listed_here + line["only_in_run"]:
        return "inconclusive", f"missing: only the baseline has its {line['only_in_baseline']:,} cells"
    if 2 * cells < (of := listed_here + max(line["only_in_run"], line["only_in_baseline"])):
        return "inconclusive", f"only {cells:,} of its {of:,} cells are shared and answered"
    if most is None:
        return "inconclusive", line["note"]
    if most <= limit:
        return "pass", ""
    if low is not None and low > limit and line["limited_by"] != "missing_answers":
        return "inconclusive", "beyond the limit here, but not surely so for all groups at once"
    return "inconclusive", f"{_REASONS[line['limited_by']]} (up to {number(most)} worse)"


def shared_note(of_everyone: Iterable[Line]) -> str:
    lines = list(of_everyone)
    shared, unanswered, own, theirs = (sum(line[name] for line in lines) for name in COUNTS)
    return (
        f"{shared:,} cells are shared. Left out: {own:,} that only the run has, {theirs:,} that only its "
        f"baseline has, and {unanswered:,} that failed or are pending in either."
    )


def _head(line: Line) -> Line:
    return line | {"compare": None, "group": None}


def _plain(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.rpartition(".")[2].lower() for name in names)
