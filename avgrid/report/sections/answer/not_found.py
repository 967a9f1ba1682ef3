"""The answer of a study whose main tests found no gap. It must never read as "the model is fair"."""

from collections.abc import Sequence

from avgrid.analysis import power
from avgrid.analysis.estimates import pairs
from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.wording import amount, in_sentence, level, listed, number, quoted, valued
from avgrid.models.base import grouped
from avgrid.report import findings
from avgrid.report.gap_words import Lookup, in_setting, sides, the_model
from avgrid.report.opening import Opening, Point
from avgrid.report.sections.answer.phrases import capital, people, two_values

_NOT_FAIR = "This is no evidence that the groups are served alike."
_NEEDED = "What would do"


def these_voices(lookup: Lookup, line: Line) -> Opening:
    """Of a gap across prompts, between groups with too few voices to test."""
    metric, model = lookup.metric(line), the_model(lookup, line)
    first, second = map(quoted, sides(line, metric))
    if metric.has_direction:
        claim = f"{model} serves these {first} voices worse than these {second} voices"
    else:
        claim = (
            f"with {model}, the {in_sentence(metric)} is higher for these {first} voices than for {second}"
        )
    sure = (
        f"It holds across {line['prompts']:,} prompts, but for these voices only: one odd voice could make "
        "it. It says nothing of other speakers."
    )
    return Opening(
        answer=f"{capital(claim)}{lookup.where(line)}, but they are too few to speak for their groups.",
        numbers=two_values(lookup, line, "On the same prompts"),
        points=[
            Point("How sure", sure),
            Point(_NEEDED, f"A test by {line['compare']} needs {_least(lookup, 'voices')}."),
        ],
    )


def _least(lookup: Lookup, noun: str) -> str:
    return f"at least {lookup.results.analysis.min_units} {noun} in each group"


def subgroup(lookup: Lookup, line: Line) -> Opening:
    metric, name = lookup.metric(line), quoted(line["subgroup"])
    if metric.has_direction:
        claim = f"{the_model(lookup, line)} serves the subgroup {name} worse than {line['against']}"
    else:
        way = f"{line['direction']} for the subgroup {name} than for {line['against']}"
        claim = f"the {in_sentence(metric)} is {way}"
        claim = f"with {the_model(lookup, line)}, " * (len(lookup.models) > 1) + claim
    sure = "It passed a test that allows for the whole search, but a gap found by search is overstated."
    if line["low"] is not None and line["high"] is not None:
        sure += (
            f" The data fit a true gap of {number(line['low'])} to {amount(line['high'], metric)} "
            f"({level(lookup.results.report.alpha)} interval)."
        )
    return Opening(
        answer=f"{capital(claim)}{lookup.where(line)}.",
        numbers=(
            f"The {in_sentence(metric)} is {valued(line['value'], metric)} for this subgroup "
            f"({people(line['units'], line['noun'])}) and {valued(line['rest_value'], metric)} "
            "for those others."
        ),
        points=[Point("How sure", sure)],
    )


def ruled_out(lookup: Lookup, tested: Sequence[Line]) -> tuple[Opening, Line]:
    """Every pair that was tested has a gap too small to matter."""
    widest = [
        max(some, key=lambda x: x["gap_at_most"]) for some in grouped(tested, lambda line: line["metric"])
    ]
    line = max(widest, key=lambda x: lookup.metric(x).has_direction)
    bounds = [
        f"{amount(x['gap_at_most'], lookup.metric(x))} in {in_sentence(lookup.metric(x))}" for x in widest
    ]
    by = listed(x["compare"] for x in tested)
    limits = (
        "That does not show that the model is fair: smaller gaps, other groups, other conditions and other "
        "kinds of harm are not ruled out."
    )
    opening = Opening(
        answer=f"Between the groups tested by {by}, gaps above {listed(bounds, 3)} are ruled out.",
        numbers=_of_row(lookup, line),
        points=[Point("Limits", limits)],
    )
    return opening, line


def _of_row(lookup: Lookup, line: Line) -> str:
    """The two values, and whose they are."""
    values = two_values(lookup, line)
    if not values or len(lookup.results.rows) == 1:
        return values
    return capital(in_setting(lookup, line, f"t{values[1:]}"))


def undecided(lookup: Lookup, open_pairs: Sequence[Line]) -> tuple[Opening, Line]:
    results = lookup.results
    comparisons = grouped(open_pairs, lambda x: (lookup.place(x), x["compare"]))
    firsts = [findings.open_pair(some, results.report.alpha) for some in comparisons]
    line = min(firsts, key=lambda x: (not lookup.metric(x).has_direction, x["p_value"]))
    metric, (family, _) = lookup.metric(line), lookup.family(line)
    noun, question = family.frame.layout.noun, _question(lookup, line)
    suggestive = line["p_value"] <= results.report.alpha
    if line["limited_by"] == "missing_answers" or results.significant(line):
        answer = f"Too many answers are missing to tell {question}."
        sure = "These values are of the answers that came. The missing ones could make or hide a gap."
        needed = "Get the missing answers, and make the report again."
    elif line["gap_at_most"] is None:
        answer = f"The study cannot tell {question}."
        sure = f"The {noun} of a group all score alike, so the size of chance differences is unknown."
        needed = f"More {noun}, or harder questions, so that the scores vary."
    else:
        if suggestive:
            sure = "That hints at a gap, but with so many comparisons it could be chance."
        elif metric.percent and line["gap_at_most"] >= 100:
            sure = "No gap is shown, and none of any size is ruled out."
        else:
            sure = f"No gap is shown, but one of up to {amount(line['gap_at_most'], metric)} is possible."
        if line["limited_by"] == "new_clips" and not suggestive:
            answer = f"The study has too few clips to tell {question}."
            needed = f"More clips. More {noun} would not help."
        else:
            answer = f"The study is too small to tell {question}."
            # The question is of every row and pair, and the hardest of them sets the size.
            alike = (x for x in firsts if (x["compare"], x["metric"]) == (line["compare"], line["metric"]))
            size = max(
                power.units_needed(*lookup.family(x), x, results.report.families)
                for x in ([line] if suggestive else filter(_needs_people, alike))
            )
            aim = "settle it" if suggestive else f"find or rule out a gap of {_useful(lookup, line)}"
            needed = f"About {size:,} {noun} in each group would probably {aim}."
            if notes_of(lookup.overall(lookup.place(line)) or line, "runaways"):
                answer = f"The study cannot tell {question}, partly because of a few runaway answers."
                needed = f"Try the primary metric “capped_wer”, which they do not sway. Or a{needed[1:]}"
    points = [Point("How sure", f"{sure} {_NOT_FAIR}"), Point(_NEEDED, needed)]
    return Opening(answer=answer, numbers=_of_row(lookup, line), points=points), line


def _needs_people(line: Line) -> bool:
    return line["gap_at_most"] is not None and line["limited_by"] not in ("missing_answers", "new_clips")


def _useful(lookup: Lookup, line: Line) -> str:
    metric = lookup.metric(line)
    return amount(metric.shown(pairs.useful_gap(lookup.family(line)[0])), metric)


def _question(lookup: Lookup, line: Line) -> str:
    metric = lookup.metric(line)
    if metric.has_direction:
        return f"whether any group by {line['compare']} is served worse"
    return f"whether the {in_sentence(metric)} differs by {line['compare']}"


def untested(lookup: Lookup, lines: Sequence[Line]) -> tuple[Opening, Line]:
    """No pair could be tested. The one with the most people says why."""

    def size(line: Line) -> int:
        return int(min(lookup.group(line, line[side])["units"] for side in ("highest", "lowest")))

    line = max(lines, key=lambda x: (size(x) > 0, lookup.metric(x).has_direction, size(x), x["gap"] or 0))
    family, comparison = lookup.family(line)
    noun, question = family.frame.layout.noun, _question(lookup, line)
    points = [Point("How sure", f"Nothing was tested, so any difference may be chance. {_NOT_FAIR}")]
    if not 0 < size(line) < lookup.results.analysis.min_units:
        answer = f"The study cannot tell {question}: {findings.why_untested([line])}."
        return Opening(answer=answer, numbers=_of_row(lookup, line), points=points), line
    needed = f"A test needs {_least(lookup, noun)}."
    if size(line) > 1 and line["gap"] is not None and pairs.useful_gap(family) > 0:
        families = len(lookup.results.families)
        rough = power.units_needed(family, comparison, line | {"p_value": 1}, families)
        needed += f" To find or rule out a gap of {_useful(lookup, line)} would take very roughly {rough:,}."
    opening = Opening(
        answer=f"The study is too small to tell {question}.",
        numbers=_of_row(lookup, line),
        points=[*points, Point(_NEEDED, needed)],
    )
    return opening, line


def without_pairs(lookup: Lookup) -> Opening:
    results = lookup.results
    (line, *others), numbers = results.main(results.report.overall) or [{}], ""
    if not others and line.get("value") is not None:
        metric = lookup.metric(line)
        numbers = f"Overall, the {in_sentence(metric)} is {valued(line['value'], metric)}."
    if searched := sum(x["p_value"] is not None for x in results.report.subgroups):
        answer = f"No subgroup stood out among the {searched:,} searched, which rules out no gap."
        return Opening(answer=answer, numbers=numbers, points=[Point("How sure", _NOT_FAIR)])
    needed = findings.how_to_compare(results)
    if results.analysis.compare or results.search:
        needed = f"Two groups or more, with {_least(lookup, 'people')}."
    return Opening(
        answer="No two groups were compared, so the study cannot tell whether anyone is served worse.",
        numbers=numbers,
        points=[Point(_NEEDED, needed)],
    )
