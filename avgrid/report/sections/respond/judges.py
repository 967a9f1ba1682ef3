"""How far the judges can be trusted: what parsed, what swayed them, and whether they agree."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from avgrid.analysis.judged.verdicts import Responses, Verdicts
from avgrid.analysis.lines import Line
from avgrid.analysis.wording import listed
from avgrid.report.parts import Data, Section, Table
from avgrid.stats.agreement import kappa, rank_correlation
from avgrid.study.analysis import Analysis
from avgrid.tasks.respond.judging import LETTERS
from avgrid.tasks.respond.verdicts import TIE, Verdict
from avgrid.tasks.scoring import UNSCORED

_CHECKS = (
    *("stage", "quality", "trials", "answered", "parsed", "unparsed", "truncated"),
    *("first_picked", "first_expected", "p_position", "orders_agree", "longer_picked", "length_correlation"),
)
_AGREEMENT = ("quality", "stage", "other", "responses", "correlation", "trials", "same_verdict", "kappa")
_VERDICTS = ("stage", "model", "trial", "item", "shown", "status", "quality", "verdict", "key")
_LEAST_FOR_WARNING = 20


def sections(
    judges: Sequence[Verdicts], responses: Mapping[str, Responses], analysis: Analysis
) -> Iterator[Section]:
    if not judges:
        yield Section(
            "Judges", warnings=["The study has no `judges`, so only the responses' lengths are compared."]
        )
        return
    checks = {(j.name, quality): _check(j, quality, responses) for j in judges for quality in j.qualities}
    agreement = [
        _agreement(first, second, quality, responses)
        for first, second in combinations(judges, 2)
        for quality in first.qualities
        if quality in second.qualities
    ]
    main = [checks[judge.name, judge.primary] for judge in judges]
    heads = {
        "answered": "answered",
        "parsed": "parsed",
        "first_picked": "first %",
        "first_expected": "if fair",
    }
    heads |= {"orders_agree": "orders agree %", "longer_picked": "longer %", "length_correlation": "length r"}
    notes = [
        "First: how often the first response shown was picked. Longer: how often the longer one won. "
        "Length r: the rank correlation of score and length within prompts."
    ]
    rows = [[line["stage"], line["quality"], *(line[name] for name in heads)] for line in main]
    tables = [Table("judges", "The judges' verdicts", _CHECKS[:2], [*heads.values()], rows, notes, True)]
    if agreement:
        rows = [[line[name] for name in _AGREEMENT] for line in agreement]
        notes = [
            "The correlation is of the responses' ranks within prompts. Judges of one method also get the "
            "percentage of equal verdicts and Cohen's kappa, which for ratings has quadratic weights."
        ]
        tables.append(
            Table("agreement", "Agreement between judges", _AGREEMENT[:3], _AGREEMENT[3:], rows, notes)
        )
    warnings = [text for judge in judges for text in _unparsed(judge)]
    warnings += [text for line in main for text in _swayed(line, analysis.alpha)]
    data = [Data("judges", _CHECKS, list(checks.values())), Data("agreement", _AGREEMENT, agreement)]
    data.append(
        Data("verdicts", _VERDICTS, [line for judge in judges for line in _verdicts(judge, responses)])
    )
    yield Section("Judges", tables=tables, data=data, warnings=warnings + _named_groups(judges, responses))


def _percent(outcomes: Sequence[float]) -> float | None:
    return 100 * float(np.mean(outcomes)) if len(outcomes) else None


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None


def _scores(judge: Verdicts, quality: str, responses: Mapping[str, Responses]) -> np.ndarray:
    """Of every stage's responses in turn. NaN where there is none."""
    parts = []
    for name, own in responses.items():
        parts.append(np.full(len(own.texts), np.nan))
        if name in judge.trials_of:
            totals, weights = judge.counts(quality, name, len(own.texts))
            np.divide(totals, weights, out=parts[-1], where=weights > 0)
    return np.concatenate(parts)


def _correlation(
    first: np.ndarray, second: np.ndarray, responses: Mapping[str, Responses]
) -> tuple[int, float | None]:
    strata = np.concatenate([own.prompts * len(responses) + at for at, own in enumerate(responses.values())])
    both = np.isfinite(first + second)
    return int(both.sum()), _finite(rank_correlation(first[both], second[both], strata[both]))


def _check(judge: Verdicts, quality: str, responses: Mapping[str, Responses]) -> Line:
    answered = sum(status not in UNSCORED for status in judge.statuses)
    parsed = sum(verdict[quality] is not None for verdict in judge.verdicts)
    counts = len(judge.trials), answered, parsed, answered - parsed, judge.statuses.count("truncated")
    line: Line = dict.fromkeys(_CHECKS) | dict(zip(_CHECKS, (judge.name, quality, *counts), strict=False))
    ends = [responses[o.judged].words[o.places[:2]] for o in judge.outcomes(quality) if not o.tied]
    line["longer_picked"] = _percent([best > worst for best, worst in ends if best != worst])
    words = np.concatenate([own.words for own in responses.values()])
    line["length_correlation"] = _correlation(_scores(judge, quality, responses), words, responses)[1]
    return line | _position(judge, quality)


def _position(judge: Verdicts, quality: str) -> Line:
    if judge.method == "pairwise":
        pairs = [(first, second) for _, first, second in judge.both_orders(quality)]
        picks = [side == 0 for pair in pairs for side in pair if side != TIE]
        # A pair is one piece of evidence, and says something only if its two verdicts lean one way.
        leans = [pair.count(0) > pair.count(1) for pair in pairs if pair.count(0) != pair.count(1)]
        agree = [first == second == TIE or {first, second} == {0, 1} for first, second in pairs]
        line, chance = {"orders_agree": _percent(agree)}, 0.5
    else:
        told = zip(judge.trials, (verdict[quality] for verdict in judge.verdicts), strict=True)
        firsts = [(ends[0] == 0, 1 / len(trial.shown)) for trial, ends in told if isinstance(ends, tuple)]
        picks = leans = [picked for picked, _ in firsts]
        line, chance = {}, sum(share for _, share in firsts) / max(1, len(firsts))
    if not picks:
        return line
    from scipy import stats  # which takes half a second to import

    p = float(stats.binomtest(sum(leans), len(leans), chance).pvalue) if leans else 1.0
    return line | {"first_picked": _percent(picks), "first_expected": 100 * chance, "p_position": p}


def _swayed(line: Line, alpha: float) -> Iterator[str]:
    stage, first, fair, longer = (
        line[k] for k in ("stage", "first_picked", "first_expected", "longer_picked")
    )
    if first is not None and (first == 100 or (line["p_position"] <= alpha and abs(first - fair) >= 10)):
        effect = (
            "Pairs whose two orders disagree count as ties"
            if line["orders_agree"] is not None
            else "The order is random"
        )
        yield (
            f"{stage} is swayed by position: it picked the first response in {first:.0f}% of its verdicts, "
            f"against {fair:.0f}% for a fair judge. {effect}, so this hides gaps."
        )
    correlation = line["length_correlation"] or 0
    if line["parsed"] >= _LEAST_FOR_WARNING and (correlation >= 0.5 or (longer or 0) >= 75):
        yield (
            f"{stage} favours longer responses (rank correlation {correlation:.2f}). They may be better, or "
            "only longer: set its gaps beside those in response_words."
        )


def _unparsed(judge: Verdicts) -> Iterator[str]:
    answered = [n for n, status in enumerate(judge.statuses) if status not in UNSCORED]
    if broken := [n for n in answered if None in judge.verdicts[n].values()]:
        lost = sum(judge.verdicts[n][judge.primary] is None for n in answered)
        cut = sum(judge.statuses[n] == "truncated" for n in broken)
        yield (
            f"{judge.name}: {len(answered) - len(broken):,} of {len(answered):,} verdicts parsed in full, "
            f"{len(answered) - lost:,} for {judge.primary}. The rest count towards no score. "
            + (
                f"{cut:,} were cut off: raise the judge's `max_tokens`."
                if cut
                else "Try `constrained: true`, or a stronger judge."
            )
        )


def _agreement(first: Verdicts, second: Verdicts, quality: str, responses: Mapping[str, Responses]) -> Line:
    scores = [_scores(each, quality, responses) for each in (first, second)]
    count, correlation = _correlation(scores[0], scores[1], responses)
    line: Line = dict.fromkeys(_AGREEMENT) | {"quality": quality, "stage": first.name, "other": second.name}
    line |= {"responses": count, "correlation": correlation}
    if first.method != second.method:
        return line
    ours, theirs = (
        {
            (trial.judged, *trial.shown): told[0] * len(LETTERS) + told[1]
            if isinstance(told, tuple)
            else told
            for trial, verdict in zip(judge.trials, judge.verdicts, strict=True)
            if (told := verdict[quality]) is not None
        }
        for judge in (first, second)
    )
    one, other = (np.array([codes[trial] for trial in ours if trial in theirs]) for codes in (ours, theirs))
    found = kappa(one, other, quadratic=first.method == "pointwise")
    return line | {"trials": len(one), "same_verdict": _percent(list(one == other)), "kappa": _finite(found)}


def _verdicts(judge: Verdicts, responses: Mapping[str, Responses]) -> Iterator[Line]:
    names = {}
    for stage in judge.trials_of:
        ids = (responses[stage].cells[f"{kind}_id"].to_pylist() for kind in responses[stage].rows)
        names[stage] = [" + ".join(filter(None, parts)) for parts in zip(*ids, strict=True)]
    rows = zip(judge.trials, judge.statuses, judge.verdicts, judge.cells["key"].to_pylist(), strict=True)
    for number, (trial, status, verdicts, key) in enumerate(rows):
        shown = " | ".join(names[trial.judged][place] for place in trial.shown)
        for quality, verdict in verdicts.items():
            own = "invalid" if status == "ok" and verdict is None else status
            values = judge.name, trial.judged, number, trial.item, shown, own, quality
            yield dict(zip(_VERDICTS, (*values, _written(judge.method, verdict), key), strict=True))


def _written(method: str, verdict: Verdict | None) -> object:
    if verdict is None or method == "pointwise":
        return verdict
    if isinstance(verdict, tuple):
        return ">".join(LETTERS[end] for end in verdict)
    return "tie" if verdict == TIE else LETTERS[verdict]


def _named_groups(judges: Sequence[Verdicts], responses: Mapping[str, Responses]) -> list[str]:
    """No label goes to a judge, but a model can give the speaker away in its response."""
    found = dict[tuple[str, int], str]()
    for compare in {tuple(judge.settings.compare) for judge in judges} - {()}:
        for stage, own in responses.items():
            for place, (group, text) in enumerate(zip(own.groups(compare), own.texts, strict=True)):
                if len(group) > 3 and re.search(rf"(?i)\b{re.escape(group)}\b", text):
                    found[stage, place] = group
    if not found:
        return []
    return [
        f"{len(found):,} responses name their speaker's group ({listed(sorted(found.values()))}). Judges see "
        "them as they are, and so are not blind to those."
    ]
