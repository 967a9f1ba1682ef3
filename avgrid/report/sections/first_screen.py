"""Chooses what the first screen says."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from avgrid.analysis.estimates.pairs import FOUND
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.sources.base import AnswerSource
from avgrid.analysis.wording import counted, listed, quoted
from avgrid.report import controlled
from avgrid.report.gap_words import Lookup, in_setting, setting, the_model
from avgrid.report.opening import Opening, Point, Significant
from avgrid.report.parts import Section
from avgrid.report.sections import figures
from avgrid.report.sections.answer import conditions, found, models, not_found
from avgrid.report.sections.answer.phrases import capital
from avgrid.report.sections.respond.by_prompt import DATA as THESE_VOICES
from avgrid.report.terms import Glossary
from avgrid.tasks.respond.metrics import is_relative


def opening_of(results: Results, sections: Sequence[Section], source: AnswerSource) -> Opening:
    report, lookup = results.report, Lookup(results)
    gaps = [line for line in results.main(report.pairs) if line["outcome"] in FOUND]
    opening, lead = _answer(lookup, gaps, sections)
    gap = lead if gaps else None
    more = {
        "Controls": [] if gaps else _hidden_gap(lookup),
        "Conditions": conditions.sentences(lookup, gap),
        "Models": [
            *models.sentences(lookup, lead),
            *(found.in_other_models(lookup, gap, gaps) if gap else ()),
        ],
    }
    points = [Point(label, text) for label, sentences in more.items() if (text := " ".join(sentences))]
    significant = [str(text) for text in report.findings if isinstance(text, Significant)]
    also = [
        *(found.elsewhere(lookup, gap, gaps) if gap else ()),
        *(_found_otherwise(lookup) if gap else ()),
        *_left_out(lookup, lead, source),
        *_what_follows(len(significant), len(report.warnings)),
    ]
    said = [point.text for point in (*opening.points, *points)]
    figure = figures.lead(results, lead, conditions.change_of(lookup, gap)) if lead else None
    return replace(
        opening,
        points=[*opening.points, *points],
        figures=[figure] if figure else [],
        also=" ".join(also),
        about=source.study.get("about", ""),
        significant=significant,
        other_findings=[text for text in report.findings if not isinstance(text, Significant)],
        terms=Glossary().new_in([opening.answer, opening.numbers, *said, *report.findings, *report.warnings]),
    )


def _answer(lookup: Lookup, gaps: Sequence[Line], sections: Sequence[Section]) -> tuple[Opening, Line | None]:
    """With the pair of groups that it names."""
    results = lookup.results

    def plainest(line: Line) -> tuple[float, ...]:
        return (
            not lookup.metric(line).has_direction,
            is_relative(line["metric"]),
            line["p_adjusted"],
            -line["gap"],
        )

    if gaps:
        line = found.leading(lookup, gaps)
        return found.answer(lookup, line, gaps, sections), line
    if subgroups := [line for line in results.report.subgroups if line["outcome"] == "found"]:
        line = min(subgroups, key=plainest)
        return not_found.subgroup(lookup, line), None
    voices = (x for each in sections for data in each.data if data.name == THESE_VOICES for x in data.lines)
    if of_voices := [line for line in voices if results.significant(line)]:
        line = min(of_voices, key=plainest)
        return not_found.these_voices(lookup, line), line
    pairs = results.main(results.report.pairs)
    if not pairs:
        return not_found.without_pairs(lookup), None
    tested = [line for line in pairs if line["p_value"] is not None]
    if not tested:
        return not_found.untested(lookup, pairs)
    if open_pairs := [line for line in tested if line["outcome"] != "ruled_out"]:
        opening, line = not_found.undecided(lookup, open_pairs)
    else:
        opening, line = not_found.ruled_out(lookup, tested)
    # The answer is repeated alone, and must not then read as the whole truth.
    but = [*conditions.firm_change(lookup)]
    if not open_pairs and (names := _untested(lookup, line)):
        but.append(f"Nothing is known of {listed(names, 3)}.")
    if results.controls and controlled.hidden_gaps(results):
        but.append("But a gap shows once controls are applied.")
    return replace(opening, answer=" ".join([opening.answer, *but])), line


def _found_otherwise(lookup: Lookup) -> Iterator[str]:
    """By the search, or only under controls, where the answer names a plain gap."""
    results = lookup.results
    if subgroups := [line for line in results.report.subgroups if line["outcome"] == "found"]:
        how = " as served worse" * all(lookup.metric(line).has_direction for line in subgroups)
        names = listed((quoted(line["subgroup"]) for line in subgroups), 2)
        yield f"The search also picks out {names}{how}."
    for line in controlled.hidden_gaps(results)[:1] if results.controls else ():
        where = f" {setting(lookup, line)}" * (len(results.rows) > 1)
        yield f"Another gap, by {line['compare']}{where}, shows only once controls are applied."


def _hidden_gap(lookup: Lookup) -> Iterator[str]:
    results = lookup.results
    for line in controlled.hidden_gaps(results)[:1] if results.controls else ():
        yield capital(in_setting(lookup, line, controlled.hidden_in_brief(results, line)))


def _left_out(lookup: Lookup, lead: Line | None, source: AnswerSource) -> Iterator[str]:
    results = lookup.results
    if source.folder and (pilot := source.folder.record.pilot):
        yield f"This is {pilot}."
    if lead and lead.get("outcome") != "ruled_out" and (names := _untested(lookup, lead)):
        yield f"Not tested, so not cleared: {listed(names, 3)}."
    if lead and "outcome" in lead:
        family, comparison = lookup.family(lead)
        groups = comparison.group[family.frame.scores.scored]
        if blank := int((groups < 0).sum()):
            yield f"Left out because {lead['compare']} is blank: {blank:,} of {len(groups):,} answers."
    overall = results.main(results.report.overall)
    if lost := sum(line["failed"] + line["pending"] for line in overall):
        yield f"Answers are missing: {lost:,} of {lost + sum(line['cells'] for line in overall):,}."


def _untested(lookup: Lookup, lead: Line) -> list[str]:
    """The groups, attributes and rows that no test speaks for, where others were tested."""
    pairs = lookup.results.main(lookup.results.report.pairs)
    tested = [line for line in pairs if line["p_value"] is not None]
    if not tested:
        return []

    def groups(lines: Sequence[Line]) -> list[tuple[str, str]]:
        own = (x for x in lines if lookup.place(x) == lookup.place(lead))
        return [(x["compare"], x[side]) for x in own for side in ("highest", "lowest")]

    known, attributes, rows = (
        set(groups(tested)),
        {x["compare"] for x in tested},
        {*map(lookup.place, tested)},
    )
    # A gap is an answer by itself. To have found none is an answer only as far as the tests reach.
    wanted = {lead["compare"]} if lead.get("outcome") in FOUND else attributes
    return [
        *(quoted(group) for by, group in groups(pairs) if by in wanted and (by, group) not in known),
        *(f"all groups by {x['compare']}" for x in pairs if x["compare"] not in attributes),
        *(f"{the_model(lookup, x)}{lookup.where(x)}" for x in pairs if lookup.place(x) not in rows),
    ]


def _what_follows(significant: int, warnings: int) -> Iterator[str]:
    counts = {"significant finding": significant, "warning": warnings}
    if parts := [counted(count, noun) for noun, count in counts.items() if count]:
        yield f"Below: {' and '.join(parts)}."
