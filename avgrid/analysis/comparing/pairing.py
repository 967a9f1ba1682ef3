"""Which row meets which, and both rows' counts on the cells that they share."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from avgrid.analysis import layout
from avgrid.analysis.comparing.sides import Side, is_same_function
from avgrid.analysis.comparing.stimuli import Matcher, translation
from avgrid.analysis.lines import Line
from avgrid.analysis.scores import STATES, Scores
from avgrid.analysis.wording import listed
from avgrid.errors import InputError, suggestion
from avgrid.study.attributes import JOIN, full_name
from avgrid.study.groups import bin_of, with_points
from avgrid.tasks import given
from avgrid.tasks.classify.metrics import NULL_RATE
from avgrid.tasks.metrics import Counts, Metric
from avgrid.tasks.transcribe.metrics import ODD_RATES

Group = tuple[str, str] | None  # a comparison and one of its groups, or everyone
_NO_ANSWER = [STATES.index(state) for state in ("empty", "refused", "invalid")]
_OK, _FAILED = STATES.index("ok"), STATES.index("failed")


@dataclass(frozen=True)
class Pairing:
    """A row and its baseline, under the row's labels. Both list each of the row's stimuli once."""

    row: Scores
    base: Scores  # a cell that it lacks is failed
    in_base: np.ndarray  # whether it lists each cell
    only_in_base: Counter[Group]

    @property
    def metric(self) -> Metric:
        return next(iter(self.row.metrics))

    @property
    def shared(self) -> np.ndarray:
        return np.asarray(self.row.scored & self.base.scored)

    @property
    def is_unchanged(self) -> bool:
        """Whether both answered every cell that both list, and scored the same in each."""
        after, before = (
            np.array(each.metrics[self.metric])[:, self.in_base] for each in (self.row, self.base)
        )
        return bool(self.shared[self.in_base].all()) and np.allclose(after, before)


def check_pairs(pairs: Mapping[str, str], models: Collection[str], of_baselines: Collection[str]) -> None:
    for model, other in pairs.items():
        for name, known, whose in ((model, models, "the newer run"), (other, of_baselines, "the baseline")):
            if name not in known:
                raise InputError(
                    f"--pair {model}={other}: {whose} has no model '{name}'. {suggestion(name, known)}"
                )


def meetings(side: Side, base: Side, pairs: Mapping[str, str]) -> dict[str, str]:
    """Each model's baseline: as the user says, or that of the same name, or the only one of each."""
    found = {model: model for model in side.models if model in base.models and side is not base}
    if len(side.models) == len(base.models) == 1 and side is not base:
        found = {side.models[0]: base.models[0]}
    found = {model: other for model, other in found.items() if model not in pairs}
    return found | {one: other for one, other in pairs.items() if one in side.models and other in base.models}


def once(row: Scores) -> Scores:
    """Without counts, and with one cell for each stimulus. It is scored if any of its repeats is."""
    _, first, which = np.unique(row.stimulus(), return_index=True, return_inverse=True)
    scored = np.bincount(which, row.scored) > 0
    return replace(replace(row, metrics={}, repeated=False).take(first), state=np.where(scored, _OK, _FAILED))


def judge_of(row: Line) -> str:
    return "" if row["stage"] == row["model"] else str(row["stage"])


def split(row: Scores, side: Side) -> Iterator[Scores]:
    return layout.rows(row, side.labels, side.analysis.within)


def is_counterpart(matcher: Matcher, row: Line, other: Line) -> bool:
    """Whether two rows ask the same under the same conditions, whatever their models."""
    return (
        (row["field"], judge_of(row)) == (other["field"], judge_of(other))
        and matcher.same_wording(row, other)
        and all(matcher.same_level(axis, row[axis], other[axis]) for axis in ("noise", "video"))
    )


def counterpart(matcher: Matcher, row: Scores, model: str) -> Scores | None:
    """Of several, one with the same names; else the first, which has the usual wording."""
    found = [
        other
        for other in matcher.base.rows
        if other.row["model"] == model and is_counterpart(matcher, row.row, other.row)
    ]
    return max(found, key=lambda other: len(other.row.items() & row.row.items()), default=None)


def shares_cells(matcher: Matcher, row: Scores) -> bool:
    others = (other for other in matcher.base.rows if is_counterpart(matcher, row.row, other.row))
    return any((matcher.places(once(row), once(other)) >= 0).any() for other in others)


def pairings(
    matcher: Matcher, row: Scores, base: Scores, metric: Metric, silence_is_worst: bool = False
) -> list[Pairing]:
    """One for each combination of `within` values. None at all if the rows list no cell in common."""
    side, cells, base_cells = matcher.side, once(row), once(base)
    place = matcher.places(cells, base_cells)
    if not (in_base := place >= 0).any():
        return []
    both = [(row, metric), (base, same_metric(matcher, row, base, metric))]
    if side.has_given_scores or judge_of(row.row):
        silence_is_worst = False  # the scores are the user's, or the statuses a judge's
    every = Counts(*map(np.concatenate, zip(*(each.counts(own) for each, own in both), strict=True)))
    worst = metric.ends(every)[not metric.higher_is_better] if silence_is_worst else None
    after, before = (_summed(each, own, worst) for each, own in both)
    before = before[:, place] * in_base
    if worst is not None:
        _weigh_silence(after, before, worst)
    state = np.where(in_base, base_cells.state[place], _FAILED)
    if side.has_given_scores:
        before *= _weights_ratio(matcher, after[1], before[1], cells.scored & (state == _OK))
    metric = _spanning(metric, both[1][1])
    cells = replace(cells, metrics={metric: Counts(*after[:2])}, position=np.arange(len(place)))
    paired = replace(cells, row=base.row, state=state, metrics={metric: Counts(*before[:2])})
    if judging := side.scoring.judging:
        cells, paired = judging.for_tests(cells), judging.for_tests(replace(paired, row=row.row))
        paired = replace(paired, row=base.row)

    absent = _only_in_base(matcher, cells, base_cells, place)
    within, found = side.analysis.within, []
    for part in split(cells, side):
        own = absent.pop(tuple(part.row[name] for name in within), Counter())
        found.append(Pairing(part, paired.take(part.position), in_base[part.position], own))
    nothing = np.zeros(0, dtype=int)
    for values, own in absent.items():
        empty = replace(cells.take(nothing), row=cells.row | dict(zip(within, values, strict=True)))
        found.append(Pairing(empty, paired.take(nothing), in_base[nothing], own))
    return found


def same_metric(matcher: Matcher, row: Scores, base: Scores, metric: Metric) -> Metric:
    """The baseline's own, unless the rows are scored in ways that cannot be made alike here."""
    side, other = matcher.side, matcher.base
    found = next((each for each in base.metrics if each.name == metric.name), None)
    rules, base_rules = side.rules(row), other.rules(base)
    remedy = "Make the two studies alike in that, and run them again; stored answers are not asked for again."
    if differing := sorted(name for name in {*rules, *base_rules} if rules.get(name) != base_rules.get(name)):
        what = f"the field {row.row['field']}" if "type" in rules else f"the judge {row.row['stage']}"
        problem = f"{what} differs in {listed(differing)}"
    elif not found:
        problem = f"{other.label} lacks the metric {metric.name}"
    elif side is not other and not is_same_function(
        *(each.own_metric(metric.name) for each in (side, other))
    ):
        problem = f"the code of the metric {metric.name} is not known to be the same"
    elif (found.percent, found.higher_is_better) != (metric.percent, metric.higher_is_better):
        problem = f"{metric.name} has other units, or is better the other way"
        remedy = "Run or analyze both with the same options."
    elif side.has_given_scores and not _alike_scores(metric, found):
        problem = f"their scores are {_described(metric)} and {_described(found)}"
        remedy = "Give the columns one name, and analyze both with one --scale."
    else:
        return found
    raise InputError(f"{side.label} and {other.label} are scored differently: {problem}. {remedy}")


def _alike_scores(one: Metric, other: Metric) -> bool:
    ends = zip(one.bounds, other.bounds, strict=True)
    return (
        len({one.title, other.title} - {given.NAME}) < 2
        and one.is_share_of_one == other.is_share_of_one
        and all(a == b or np.isinf([a, b]).any() for a, b in ends)
    )


def _described(metric: Metric) -> str:
    low, high = (0, 1) if metric.is_share_of_one else metric.bounds
    return f"{metric.title} ({low:g} to {high:g})"


def _spanning(metric: Metric, other: Metric) -> Metric:
    """A user's scores may show more of their scale on one side than on the other."""
    low, high = min(metric.bounds[0], other.bounds[0]), max(metric.bounds[1], other.bounds[1])
    return replace(metric, bounds=(low, high), proportion=metric.proportion and other.proportion)


def is_silent(row: Scores) -> np.ndarray:
    """Whether each scored cell's answer is empty, refused or unreadable."""
    silent = np.isin(row.state, _NO_ANSWER)[row.scored]
    for rate in row.metrics.keys() & {NULL_RATE, ODD_RATES["refusal"]}:
        silent |= np.equal(*row.counts(rate))
    return silent


def _summed(row: Scores, metric: Metric, worst: float | None) -> np.ndarray:
    """For each stimulus: its total, its weight, and the share of its repeats that are silent and weigh 0."""
    stimuli, which = np.unique(row.stimulus(), return_inverse=True)
    (totals, weights), silent = row.counts(metric), is_silent(row)
    if worst is not None:
        worse = np.minimum if metric.higher_is_better else np.maximum
        totals = np.where(silent, worse(totals, worst * weights), totals)
    parts = totals, weights, row.shares * (silent & (weights == 0))
    return np.array([np.bincount(which[row.scored], part, len(stimuli)) for part in parts], dtype=float)


def _weigh_silence(after: np.ndarray, before: np.ndarray, worst: float) -> None:
    """Some metrics leave out a cell without an answer. It weighs as an answer to that stimulus does."""
    weight = np.maximum(*(own[1] / np.maximum(1 - own[2], 1e-9) for own in (after, before)))
    for own in (after, before):
        own[0] += worst * weight * own[2]
        own[1] += weight * own[2]


def _weights_ratio(matcher: Matcher, weights: np.ndarray, base: np.ndarray, shared: np.ndarray) -> float:
    """Each table's weights were scaled to a mean of 1."""
    ratio = weights[shared].sum() / base[shared].sum() if base[shared].any() else 1.0
    if matcher.side is not matcher.base and not np.allclose(weights[shared], ratio * base[shared]):
        raise InputError(
            f"{matcher.side.label} and {matcher.base.label} are scored differently: the same cells have "
            "other weights. Analyze both with the same --weight or --per, or analyze their transcripts."
        )
    return 1.0 if matcher.side is matcher.base else float(ratio)


def _only_in_base(
    matcher: Matcher, cells: Scores, base: Scores, place: np.ndarray
) -> dict[tuple[str, ...], Counter[Group]]:
    """The baseline's cells that the run lacks, and those that it no longer gives a group.

    They are counted by their `within` values and groups, spelled as the run would spell them.
    """
    side, found = matcher.side, dict[tuple[str, ...], Counter[Group]]()
    within, comparisons = side.analysis.within, side.analysis.comparisons()
    shared, absent = place[place >= 0], np.ones(len(base.state), dtype=bool)
    absent[shared] = False
    labels, lost = {}, {}  # of the baseline's cells
    for name in {*within, *(name for names in comparisons for name in names)}:
        own, theirs = _labels_of_cells(matcher, cells, base, name)
        now = np.full(len(theirs), "", dtype=object)
        now[shared] = own[place >= 0]
        lost[name] = (now == "") & (absent | (name not in within))
        if (some := lost[name] & (theirs != "")).any():
            spelled = translation(now[now != ""], theirs[now != ""])
            now[some] = [spelled.get(label, label) for label in theirs[some]]
        labels[name] = now
    for names in [(), *comparisons]:
        counted = np.any([absent, *(lost[name] for name in names)], axis=0)
        columns = [labels[name][counted] for name in (*within, *names)]
        rows = zip(*columns, strict=True) if columns else [()] * int(counted.sum())
        for values, count in Counter(rows).items():
            if all(group := values[len(within) :]):
                own_counts = found.setdefault(values[: len(within)], Counter())
                own_counts[(JOIN.join(names), JOIN.join(group)) if names else None] += count
    return found


def _labels_of_cells(matcher: Matcher, cells: Scores, base: Scores, name: str) -> list[np.ndarray]:
    """One attribute on both sides, in the newer run's bins. It is blank where a side lacks it."""
    labels = matcher.side.labels
    full = full_name(name, labels.attributes)
    kind = full.partition(".")[0]
    own, theirs = (np.full(len(each.state), "", dtype=object) for each in (cells, base))
    if kind in cells.index:
        own = labels.attributes[full][cells.index[kind]]
    if kind in base.index and full in (table := matcher.base.labels.tables[kind]).column_names:
        values = table[full].fill_null("").to_pylist()
        if cuts := labels.bins.get(full):
            values = [bin_of(value, cuts) for value in with_points(values)]
        theirs = np.array(values, dtype=object)[base.index[kind]]
    return [own, theirs]


def relabelled(matcher: Matcher, row: Scores, base: Scores) -> Iterator[str]:
    """A warning for each compared attribute in which shared cells have other labels than in the baseline."""
    cells, base_cells = once(row), once(base)
    place = matcher.places(cells, base_cells)
    for name in dict.fromkeys(name for names in matcher.side.analysis.comparisons() for name in names):
        own, theirs = _labels_of_cells(matcher, cells, base_cells, name)
        if any(theirs) and (count := int((own != theirs[place])[place >= 0].sum())):
            yield (
                f"{count:,} of a row's {int((place >= 0).sum()):,} shared cells have another {name} in "
                f"{matcher.base.label}. The groups are those of {matcher.side.label}."
            )


def merged(matcher: Matcher, row: Scores, base: Scores) -> Iterator[tuple[str, list[str]]]:
    """Each attribute with groups of the baseline that the run has made one, by labels or bins, and those."""
    cells, base_cells = once(row), once(base)
    place, labels, theirs = matcher.places(cells, base_cells), matcher.side.labels, matcher.base.labels
    in_base = {full_name(name, theirs.attributes) for name in matcher.base.analysis.grouping()}
    for name in dict.fromkeys(matcher.side.analysis.grouping()):
        full = full_name(name, labels.attributes)
        if full not in in_base or (kind := full.partition(".")[0]) not in cells.index:
            continue
        now = labels.attributes[full][cells.index[kind][place >= 0]]
        then = theirs.attributes[full][base_cells.index[kind][place[place >= 0]]]
        labelled = (now != "") & (then != "")
        became = translation(now[labelled], then[labelled])
        sources = Counter(became.values())
        if groups := sorted(group for group, new in became.items() if sources[new] > 1):
            yield name, groups


def reworded(matcher: Matcher, row: Line, base: Line) -> Iterator[str]:
    if len({matcher.side.prompt(row), matcher.base.prompt(base)} - {None}) > 1:
        yield (
            f"{row['model']} of {matcher.side.label} has another prompt than its baseline. "
            "That counts as a change of the model."
        )


def why_none_is_shared(matcher: Matcher, rows: Sequence[Scores]) -> str:
    models = {row.row["model"] for row in rows} if matcher.side is matcher.base else set()
    others = [other for other in matcher.base.rows if other.row["model"] not in models] or matcher.base.rows
    if not any(is_counterpart(matcher, row.row, other.row) for row in rows for other in others):
        return "they have no field, judge, noise, video and wording in common, by the levels' settings"
    if matcher.by_content:
        return "no recording or picture has the same content and reference in both"
    if matcher.side.references.blank.all():
        return (
            "no cell has the same person and id in both, and scores without references need --column id=COL"
        )
    return "no cell has the same person, reference and any id or file name in both"
