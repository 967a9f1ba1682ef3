"""The answer of a study that found a gap."""

from collections.abc import Iterator, Sequence

from avgrid.analysis.estimates import confounding, pairs
from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.wording import amount, counted, in_sentence, level, listed, number, quoted
from avgrid.models.base import grouped
from avgrid.report import controlled
from avgrid.report.gap_words import Lookup, setting, sides, the_model
from avgrid.report.opening import Caveat, Opening, Point
from avgrid.report.parts import Section
from avgrid.report.sections.answer.phrases import capital, two_values
from avgrid.study.attributes import JOIN
from avgrid.tasks.respond.metrics import is_relative

_UNLIKELY = 0.05  # a study may set a laxer level, which is then no reason to call chance unlikely


def _hangs_on_missing(line: Line) -> bool:
    return line["missing_low"] is not None and line["missing_low"] <= 0


def _is_shaky(line: Line) -> bool:
    return bool(notes_of(line, "fragile")) or _hangs_on_missing(line)


def leading(lookup: Lookup, found: Sequence[Line]) -> Line:
    """A harm before a mere difference, a firm gap before a shaky one, a plain case before a special one."""
    changed = {lookup.place(line) for line in lookup.results.report.widening}

    def rank(line: Line) -> tuple[float, ...]:
        metric = lookup.metric(line)
        useful = metric.shown(pairs.useful_gap(lookup.family(line)[0]))
        return (
            metric.has_direction,
            not _is_shaky(line),
            line["outcome"] == "gap",
            lookup.place(line) not in changed,
            JOIN not in line["compare"],
            not is_relative(metric.name),
            line["gap"] / (useful or 1),
        )

    return max(found, key=rank)


def _sharing(lookup: Lookup, lead: Line, found: Sequence[Line]) -> list[Line]:
    """The same gap under the same conditions, in each model that shows it."""
    same = ("compare", "metric", "highest", "lowest")
    alike = (line for line in found if all(line[name] == lead[name] for name in same))
    return [line for line in alike if lookup.where(line) == lookup.where(lead)]


def _all_models(lookup: Lookup, lead: Line, found: Sequence[Line]) -> str:
    """Such as "both models", if the answer is as true of each of them."""

    def standing(line: Line) -> tuple[str, str]:
        return line["outcome"], _undone(lookup, line)

    if (count := len(lookup.models)) == 1:
        return ""
    firm = [x for x in _sharing(lookup, lead, found) if not _is_shaky(x) and standing(x) == standing(lead)]
    if len({line["model"] for line in firm}) < count:
        return ""
    return "both models" if count == 2 else f"all {count} models"


def _reversed(lead: Line, found: Sequence[Line]) -> list[Line]:
    """The rows in which the same two groups differ the other way round."""
    turned = lead["compare"], lead["metric"], lead["lowest"], lead["highest"]
    return [x for x in found if (x["compare"], x["metric"], x["highest"], x["lowest"]) == turned]


def in_other_models(lookup: Lookup, lead: Line, found: Sequence[Line]) -> Iterator[str]:
    overall, metric = lookup.results.main(lookup.results.report.overall), lookup.metric(lead)
    count = len({line["model"] for line in overall if lookup.where(line) == lookup.where(lead)})
    if count == 1:
        return
    sharing = _sharing(lookup, lead, found)
    names, others = listed((quoted(x["model"]) for x in sharing), 3), [x for x in sharing if x is not lead]
    turned = [x for x in _reversed(lead, found) if lookup.where(x) == lookup.where(lead)]
    if (rest := count - len(sharing) - len(turned)) > 0:
        alike = "Of those run this way, this" if count < len(lookup.models) else "This"
        yield f"{alike} gap is shown only in {names}."
    if turned:
        yield f"The gap is reversed in {listed((quoted(x['model']) for x in turned), 3)}."
    if rest > 0:
        yield f"That does not prove that {'the other has' if rest == 1 else 'the others have'} none."
    elif len(others) == 1:
        yield f"With {quoted(others[0]['model'])}, the groups' gap is {amount(others[0]['gap'], metric)}."
    elif others:
        least, most = number(min(x["gap"] for x in others)), amount(max(x["gap"] for x in others), metric)
        yield f"In the other models that show it, the groups' gap is {least} to {most}."
    if undone := [x for x in others if _undone(lookup, x) not in ("", _undone(lookup, lead))]:
        yield f"But with {quoted(undone[0]['model'])}, {_undone(lookup, undone[0])}."


def _undone(lookup: Lookup, line: Line) -> str:
    """A clause, if the gap reverses or is lost among people who are alike in something else."""
    results, (family, comparison) = lookup.results, lookup.family(line)
    if results.controls and line["controlled_p"] is not None:
        names = controlled.names(results, line)
        if not controlled.is_shown(results, line):
            return f"the gap is not shown after allowing for {names}"
        if line["controlled_gap"] < 0:
            return f"the gap reverses after allowing for {names}"
    for other in confounding.confounders(family, comparison, [line["highest"], line["lowest"]])[:2]:
        within = None if family.fit.paired else confounding.gap_within(family, comparison, line, other)
        if within and within["high"] is not None and within["high"] < 0:
            return f"the gap reverses after allowing for {other.name}"
    return ""


def answer(lookup: Lookup, line: Line, found: Sequence[Line], sections: Sequence[Section]) -> Opening:
    family, _ = lookup.family(line)
    like = f"Within the same {family.frame.layout.noun}" if family.fit.paired else "Compared like with like"
    pair = controlled.pair_of(lookup.results, line)
    remarks = [section.remarks.get(pair) for section in sections]
    sure = [*_how_sure(lookup, line)]
    if any(isinstance(remark, Caveat) for remark in remarks):
        sure.append("But it depends on how spelling and punctuation are scored.")
    all_models, numbers = _all_models(lookup, line, found), two_values(lookup, line, like)
    # The answer is repeated alone, so it holds whatever would turn it over.
    claims = [_who(lookup, line, all_models)]
    if undone := _undone(lookup, line):
        claims.append(f"But {undone}.")
    if turned := _reversed(line, found):
        widest, more = max(turned, key=lambda x: x["gap"]), len(turned) - 1
        also = f", and in {counted(more, 'more case')}" * bool(more)
        claims.append(f"It is the other way round {setting(lookup, widest)}{also}.")
    return Opening(
        answer=" ".join(claims),
        numbers=f"With {quoted(line['model'])}, t{numbers[1:]}" if all_models and numbers else numbers,
        points=[Point("How sure", " ".join(sure)), Point("Controls", " ".join(_controls(lookup, line)))],
    )


def _who(lookup: Lookup, line: Line, all_models: str) -> str:
    metric, (family, _) = lookup.metric(line), lookup.family(line)
    noun, attribute, model = family.frame.layout.noun, line["compare"], all_models or the_model(lookup, line)
    first, second = map(quoted, sides(line, metric))
    serves, verb = ("may serve", "may be") if _is_shaky(line) else ("serve" if all_models else "serves", "is")
    when = f"when {attribute} is {first} than when it is {second}"
    if metric.has_direction and attribute == "model" and model == "the model":
        claim = f"the model {first} {serves} {noun} worse than the model {second} does"
    elif metric.has_direction and family.fit.paired:
        claim = f"{model} {serves} the same {noun} worse {when}"
    elif metric.has_direction:
        others = f"those with {second}" if JOIN in attribute else f"those whose {attribute} is {second}"
        claim = f"{model} {serves} {noun} whose {attribute} is {first} worse than {others}"
    else:
        claim = f"with {model}, " * (model != "the model") + f"the {in_sentence(metric)} {verb} higher {when}"
    if line["outcome"] == "gap_on_these_clips":
        claim = f"on these clips, {claim}"
    return f"{capital(claim)}{lookup.where(line)}."


def _how_sure(lookup: Lookup, line: Line) -> Iterator[str]:
    metric, alpha = lookup.metric(line), lookup.results.report.alpha
    if line["p_adjusted"] <= _UNLIKELY:
        yield "It is unlikely to be chance."
    else:
        yield f"It passes only this study's lax test, at a level of {alpha:g}."
    if line["low"] is not None:
        yield (
            f"The data fit a true gap of {number(line['low'])} to {amount(line['high'], metric)} "
            f"({level(alpha)} interval)."
        )
    useful = metric.shown(pairs.useful_gap(lookup.family(line)[0]))
    if useful and line["gap_at_most"] is not None and line["gap_at_most"] < useful:
        yield f"That is under the {amount(useful, metric)} that the study takes to matter."
    if line["outcome"] == "gap_on_these_clips":
        yield "It is not shown for other clips."
    elif notes_of(line, "different_clips"):
        yield "This assumes that neither group was given harder clips."
    if notes_of(line, "fragile"):
        yield "But a few answers, or one person, make most of it."
    if _hangs_on_missing(line):
        yield "But missing answers could account for it."
    if not metric.has_direction:
        yield "The study does not say whether a higher value is good or bad."


def _controls(lookup: Lookup, line: Line) -> Iterator[str]:
    family, comparison = lookup.family(line)
    if lookup.results.controls:
        yield from controlled.in_brief(lookup.results, line)
    open_causes, closed = [], []
    for other in confounding.confounders(family, comparison, [line["highest"], line["lowest"]])[:2]:
        within = None if family.fit.paired else confounding.gap_within(family, comparison, line, other)
        if within and within["low"] is not None and within["low"] > 0:
            closed.append(other.name)
        else:
            open_causes.append(other.name)
    if open_causes:
        yield f"These groups also differ in {listed(open_causes)}, which could explain the gap."
    elif not lookup.results.controls:
        if closed:
            yield f"None were set, but allowing for {' or for '.join(closed)} does not remove the gap."
        elif family.fit.paired:
            yield (
                f"The same {family.frame.layout.noun} are on both sides. Nothing else was allowed for, so "
                f"{line['compare']} may not be the cause."
            )
        else:
            yield (
                f"No other difference between the {family.frame.layout.noun} was allowed for, so "
                f"{line['compare']} may not be the cause."
            )


def elsewhere(lookup: Lookup, line: Line, found: Sequence[Line]) -> Iterator[str]:
    """The other gaps, in a few words."""
    metric = lookup.metric(line)
    first, _ = sides(line, metric)
    here = [x for x in found if (lookup.place(x), x["compare"]) == (lookup.place(line), line["compare"])]
    others = [quoted(group) for x in here if (group := sides(x, metric)[0]) != first]
    if others and metric.has_direction:
        yield f"Also served worse than some other group: {listed(others, 4)}."
    named = {quoted(first), *others, *(quoted(sides(x, metric)[0]) for x in _reversed(line, found))}
    away = [x for x in found if x["compare"] == line["compare"] and lookup.metric(x).has_direction]
    new = [x for x in away if quoted(sides(x, lookup.metric(x))[0]) not in named]
    if by_group := grouped(sorted(new, key=lambda x: -x["gap"]), lambda x: sides(x, lookup.metric(x))[0]):
        cases = (f"{quoted(sides(x, lookup.metric(x))[0])} {setting(lookup, x)}" for x, *_ in by_group)
        yield f"Served worse elsewhere: {listed(cases, 2, '; ')}."
    same = [
        x for x in found if all(x[n] == line[n] for n in ("model", "compare", "metric", "highest", "lowest"))
    ]
    if len(same) > 1:
        cases = (lookup.where(x)[2:-1] for x in same if x is not line)
        yield f"The same gap shows here too: {listed(cases, 2, '; ')}."
    if not metric.has_direction:  # then no gap was found in any metric that has one
        tested = (x for x in lookup.results.main(lookup.results.report.pairs) if x["p_value"] is not None)
        if harms := [in_sentence(lookup.metric(x)) for x in tested if lookup.metric(x).has_direction]:
            yield f"No gap is shown in the {listed(harms, 3)}, which is no proof of fairness."
    if attributes := [x["compare"] for x in found if x["compare"] != line["compare"]]:
        yield f"Gaps are also found by {listed(attributes, 4)}."
