"""Which model is better."""

from collections.abc import Iterator, Sequence

from avgrid.analysis.lines import Line
from avgrid.analysis.wording import amount, in_sentence, quoted
from avgrid.models.base import grouped
from avgrid.report.gap_words import Lookup
from avgrid.report.sections.contrasts import between_models, doubts, lost_by_leader, ranked


def sentences(lookup: Lookup, lead: Line | None) -> Iterator[str]:
    """`lead` says which conditions the answer is about."""
    results, models = lookup.results, lookup.models
    if len(models) < 2:
        return
    lines = between_models(results)
    if directed := [line for line in lines if lookup.metric(line).has_direction]:
        scopes = grouped(directed, lambda line: _scope(lookup, line))
        wanted = _scope(lookup, lead) if lead else ()
        nearest = max(
            scopes, key=lambda x: sum(a == b for a, b in zip(_scope(lookup, x[0]), wanted, strict=False))
        )
        yield from _overall(lookup, nearest, directed, lookup.where(nearest[0]), len(models))
    elif lines:
        yield "No score in this study says which model is better."
    else:
        yield "They were not scored on the same questions and conditions, so none is shown to be better."


def _scope(lookup: Lookup, line: Line) -> tuple[str, ...]:
    judge = line["stage"] if line["stage"] != line["model"] else ""
    return line["metric"], judge, *(line[name] for name in lookup.conditions)


def _overall(
    lookup: Lookup, lines: Sequence[Line], everywhere: Sequence[Line], where: str, count: int
) -> Iterator[str]:
    results, metric = lookup.results, lookup.metric(lines[0])
    models = {line[side] for line in lines for side in ("model", "baseline")}
    shown = [line for line in lines if results.significant(line)]
    if not shown:
        if all(line["p_value"] is None for line in lines):
            yield f"Which is better could not be tested{where}."
        else:
            yield f"None is shown to be better{where}, which does not make them equal."
        if elsewhere := [line for line in everywhere if results.significant(line)]:
            yield f"But {_beats(lookup, elsewhere[0])}."
        return

    def beaten_by(model: str) -> set[str]:
        return {other for one, other in (ranked(line, metric) for line in shown) if one == model}

    way = "higher" if metric.higher_is_better else "lower"
    if not (best := next((model for model in models if beaten_by(model) == models - {model}), None)):
        line = max(shown, key=lambda x: abs(x["difference"]))
        better, worse = map(quoted, ranked(line, metric))
        yield (
            f"None is shown to beat all the others{where}, but {better} beats {worse} by "
            f"{amount(abs(line['difference']), metric)} in {in_sentence(metric)}."
        )
        yield from doubts(lookup, line)
        if len(lines) == len(models) - 1 > 1 and len({x["baseline"] for x in lines}) == 1:
            yield f"Each was compared only with {quoted(line['baseline'])}."
        return
    won = sorted((x for x in shown if ranked(x, metric)[0] == best), key=lambda x: abs(x["difference"]))
    line, verb = won[0], "may be" if any(lost_by_leader(lookup, x) for x in won) else "is"
    among = "" if len(models) == count else f" of the {len(models)} compared"
    yield (
        f"{quoted(best)} {verb} {'best' if len(models) > 2 else 'better'}{among} overall{where}: its "
        f"{in_sentence(metric)} is {amount(abs(line['difference']), metric)} {way} than that of "
        f"{quoted(ranked(line, metric)[1])}."
    )
    yield from list(dict.fromkeys(text for x in won for text in doubts(lookup, x)))[:2]
    lost = [x for x in everywhere if results.significant(x) and ranked(x, lookup.metric(x))[1] == best]
    if lost:
        yield f"But {_beats(lookup, lost[0])}."


def _beats(lookup: Lookup, line: Line) -> str:
    better, worse = map(quoted, ranked(line, lookup.metric(line)))
    return f"{better} beats {worse}{lookup.where(line)}"
