"""The findings, in plain sentences: a gap was found, gaps are ruled out, or the study cannot tell."""

from collections.abc import Iterator, Mapping, Sequence

from avgrid.analysis import power
from avgrid.analysis.estimates import confounding, pairs
from avgrid.analysis.estimates.family import FEW_UNITS, Family
from avgrid.analysis.layout import Comparison
from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.results import Results
from avgrid.analysis.wording import (
    amount,
    equals_p,
    first_few,
    in_sentence,
    level,
    listed,
    number,
    quoted,
    row_in_sentence,
    span,
    valued,
    varying,
)
from avgrid.models.base import grouped
from avgrid.report import controlled
from avgrid.report.gap_words import Lookup, other_pairs, sides
from avgrid.report.opening import Significant
from avgrid.tasks.metrics import Metric


def tally(results: Results) -> str:
    """How many comparisons and subgroups showed a gap."""
    searched = [line for line in results.report.subgroups if line["p_value"] is not None]
    if not searched:
        return _of_comparisons(results)
    found = sum(line["outcome"] == "found" for line in searched)
    how = " as served worse" * all(results.metrics[line["metric"]].has_direction for line in searched)
    search = f"Of {len(searched):,} subgroups searched, {found or 'none'} stood out{how}."
    return f"{_of_comparisons(results)} {search}" if results.analysis.compare else search


def _of_comparisons(results: Results) -> str:
    """Of all comparisons in all rows. Not finding a gap is never given as there being none."""
    outcomes = [
        {line["outcome"] for line in lines if line["p_value"] is not None}
        for lines in grouped(results.main(results.report.pairs), lambda x: (results.place(x), x["compare"]))
    ]
    tested = [each for each in outcomes if each]
    found, ruled_out = sum(bool(each & {*pairs.FOUND}) for each in tested), tested.count({"ruled_out"})
    among = f"{len(tested)} tested comparison{'s' if len(tested) > 1 else ''}"
    if not tested:
        return "No comparison of whole groups could be tested."
    if found:
        return f"A gap was found in {found} of {among}."
    if not ruled_out:
        return f"The study cannot tell whether there is a gap, in {among}."
    rest = "" if ruled_out == len(outcomes) else " Of the others, the study cannot tell."
    return f"Gaps that would matter are ruled out in {ruled_out} of {among}.{rest}"


def findings(results: Results, remarks: Sequence[Mapping[tuple[object, ...], str]] = ()) -> list[str]:
    """Gaps that were found come first, the widest at the top."""
    report = results.report
    names, lookup = varying(report.overall, results.row_names), Lookup(results)
    found: list[tuple[float, str]] = []
    rest = []
    for of_row in grouped(results.main(report.pairs), results.place):
        where, ruled_out, untested = row_in_sentence(of_row[0], names), [], []
        for lines in grouped(of_row, lambda line: line["compare"]):
            family, comparison = lookup.family(lines[0])
            tested = [line for line in lines if line["p_value"] is not None]
            if gaps := [line for line in tested if line["outcome"] in pairs.FOUND]:
                widest = max(gaps, key=lambda line: (line["outcome"] == "gap", line["gap"]))
                sentences = _gap(lookup, widest)
                pair = results.place(widest), widest["compare"], widest["highest"], widest["lowest"]
                more = [some[pair] for some in remarks if pair in some]
                more += controlled.verdict(results, widest)  # last, as the others speak of the raw gap
                if others := [line for line in gaps if line is not widest]:
                    more.append(other_pairs(others, family.metric))
                found.append((widest["gap"], Significant(f"{where}: {' '.join([*sentences, *more])}")))
            elif not tested:
                untested.append(lines)
            elif all(line["outcome"] == "ruled_out" for line in tested):
                ruled_out += lines
            else:
                text = f"{where}: {_undecided(tested, family, comparison, report.families)}"
                # Such a gap passed its test, and is withheld only because answers are missing.
                rest.append(Significant(text) if any(map(results.significant, tested)) else text)
        if ruled_out:
            rest.append(f"{where}: {_ruled_out(ruled_out, results.metrics[ruled_out[0]['metric']])}")
        rest += [f"{where}: {_untested(lines)}" for lines in untested]
    paired = {results.place(line) for line in report.pairs}
    if report.pairs and (alone := [x for x in results.main(report.groups) if results.place(x) not in paired]):
        rest.append(
            f"There is only one group, and so no gap, in: {listed(row_in_sentence(x, names) for x in alone)}."
        )
    if not report.pairs and (results.analysis.compare or not results.search):
        rest.append("No comparison has two groups, so there are no gaps." + _why_none(results))
    return [sentence for _, sentence in sorted(found, key=lambda both: -both[0])] + rest


def how_to_compare(results: Results) -> str:
    if results.labels.unit_noun:
        return "Name the columns to compare with --compare (`compare` in Python)."
    return "Name the attributes to compare under `analysis.compare`."


def _why_none(results: Results) -> str:
    return "" if results.analysis.compare else f" {how_to_compare(results)}"


def _gap(lookup: Lookup, line: Line) -> Iterator[str]:
    (family, comparison), families = lookup.family(line), lookup.results.report.families
    metric, noun, alpha = family.metric, family.frame.layout.noun, family.analysis.alpha
    interval = f"{level(alpha)} interval {span(line)}, " if line["low"] is not None else ""
    first, second = sides(line, metric)
    values = " against ".join(valued(lookup.group(line, name)["value"], metric) for name in (first, second))
    if metric.has_direction:
        claim = f"{quoted(first)} is served worse than {quoted(second)}: the {in_sentence(metric)} is"
    else:
        claim = f"the {in_sentence(metric)} is higher for {quoted(first)} than for {quoted(second)}:"
    yield (
        f"by {line['compare']}, {claim} {values}, a gap of {amount(line['gap'], metric)} "
        f"({interval}adjusted p {equals_p(line['p_adjusted'])})."
    )
    if family.fit.paired:
        yield f"That is within the same {noun}, so it can differ from the gap between the groups' values."
    new_clips = span(line, "new_clips_low", "new_clips_high")
    if line["p_new_clips"] is None and line["outcome"] == "gap_on_these_clips":
        yield f"It holds for new {noun} on these clips, which are too few to speak for others."
    elif line["outcome"] == "gap_on_these_clips":
        p = equals_p(min(1, line["p_new_clips"] * families))
        yield f"It holds for new {noun} on these clips, but is not shown for new clips ({new_clips}, p {p})."
    elif line["p_new_clips"] is not None and notes_of(line, "different_clips"):
        yield "The groups have different clips, so this holds only if neither's were chosen to be harder."
    elif line["p_new_clips"] is not None:
        yield f"It holds for new clips too ({new_clips})."
    if line["missing_low"] is not None and line["missing_low"] <= 0:
        yield f"But missing answers could account for it ({span(line, 'missing_low', 'missing_high')})."
    yield from (f"But {note}." for note in _fragile(line))
    for confounder in confounding.confounders(family, comparison, [line["highest"], line["lowest"]])[:2]:
        named = f"these groups also differ in {confounder.name}"
        if family.fit.paired:
            yield f"But {named}."
        elif within := confounding.gap_within(family, comparison, line, confounder):
            alike = f"among {noun} alike in that, the gap is {number(within['gap'])} ({span(within)})"
            stands = within["low"] is not None and within["low"] > 0
            if within["high"] is not None and within["high"] < 0:
                yield f"But {named}, and allowing for that reverses it: {alike}."
            elif stands:
                yield f"It stands though {named}: {alike}."
            else:
                yield f"But {named}, which could explain it: {alike}."
        else:
            yield f"But {named}, so closely that the two cannot be told apart."


def _ruled_out(lines: list[Line], metric: Metric) -> str:
    tested = [line for line in lines if line["p_value"] is not None]
    bound = amount(max(line["gap_at_most"] for line in tested), metric)
    names = " or ".join(dict.fromkeys(line["compare"] for line in lines))
    everyone, compared = (
        {x[side] for x in some for side in ("highest", "lowest")} for some in (lines, tested)
    )
    among = " among the pairs that could be tested" if len(tested) < len(lines) else ""
    if others := sorted(everyone - compared):
        among += f". Nothing is known of {listed(map(quoted, others))}"
    return f"gaps in {in_sentence(metric)} above {bound} are ruled out by {names}{among}."


def open_pair(lines: Sequence[Line], alpha: float) -> Line:
    """Of a comparison's tested pairs, the one that hints at a gap, or else leaves room for the widest."""
    line = min(lines, key=lambda line: line["p_value"])
    if line["p_value"] <= alpha:
        return line
    return max(lines, key=lambda line: (line["gap_at_most"] is None, line["gap_at_most"] or 0))


def _undecided(lines: list[Line], family: Family, comparison: Comparison, families: int) -> str:
    metric, noun = family.metric, family.frame.layout.noun
    about = f"whether the {in_sentence(metric)} differs by {comparison.name}"
    line = open_pair(lines, family.analysis.alpha)
    suggestive = line["p_value"] <= family.analysis.alpha
    pair = f"{quoted(line['highest'])} against {quoted(line['lowest'])}"
    if line["limited_by"] == "missing_answers":
        bounds = span(line, "missing_low", "missing_high")
        return (
            f"too many answers are missing to tell {about}: {pair} is {amount(line['gap'], metric)} among "
            f"the answered cells ({span(line)}), and could be from {bounds} with the rest."
        )
    if line["gap_at_most"] is None:
        return f"the study cannot tell {about}: the {noun} all score alike, so no gap has an interval."
    if suggestive:
        sentence = (
            f"{pair} is {amount(line['gap'], metric)} ({span(line)}), which would be significant if this "
            "row stood alone."
        )
    elif metric.percent and line["gap_at_most"] >= 100:
        sentence = f"no size of gap can be ruled out ({pair})."
    else:
        sentence = f"a gap of {amount(line['gap_at_most'], metric)} cannot be ruled out ({pair})."
    if line["limited_by"] == "new_clips" and not suggestive:
        return f"the study has too few clips to tell {about}: {sentence} More {noun} would not help."
    size = power.units_needed(family, comparison, line, families)
    aim = (
        "settle that"
        if suggestive
        else f"find or rule out {amount(metric.shown(pairs.useful_gap(family)), metric)}"
    )
    return f"the study is too small to tell {about}: {sentence} About {size:,} {noun} a group would {aim}."


def why_untested(lines: Sequence[Line]) -> str:
    reasons = (note.text for line in lines for note in notes_of(line, "not_estimable", "not_tested"))
    return next(reasons, "no gap is estimable")


def _untested(lines: list[Line]) -> str:
    return f"{lines[0]['compare']} could not be tested ({why_untested(lines)}), so nothing is known."


def _fragile(line: Line) -> list[str]:
    return [note.text for note in notes_of(line, "fragile")]


def warnings(results: Results) -> Iterator[str]:
    report = results.report
    names, gaps = varying(report.overall, results.row_names), results.main(report.gaps)
    # One wild answer makes a gap in every comparison, so each row speaks of its worst alone.
    for lines in grouped(filter(_fragile, gaps), results.place):
        line = max(lines, key=lambda line: (results.significant(line), line["gap"]))
        checks = {
            "capped": line["gap_capped"],
            f"without {line['influential_unit']}": line["gap_without_unit"],
        }
        left = ", ".join(f"{number(value)} {how}" for how, value in checks.items() if value is not None)
        for note in _fragile(line):
            pair = f"{quoted(line['highest'])} against {quoted(line['lowest'])}"
            yield f"{row_in_sentence(line, names)}, {pair}: {note} ({number(line['gap'])}; {left})."
    if wild := [
        row_in_sentence(line, names) for line in results.main(report.overall) if notes_of(line, "runaways")
    ]:
        yield (
            f"Runaway answers make much of the spread in: {first_few(wild, 3, '; ')}. "
            "`capped_wer` is not swayed by them, and finds gaps sooner."
        )
    lacking = [x for x in results.main(report.overall) if x["missing"] and not (x["failed"] or x["pending"])]
    if lacking:
        yield (
            "The table lacks rows that others have, in: "
            f"{listed(row_in_sentence(x, names) for x in lacking)}. "
            "If the hard ones are absent, the gaps are biased, and only their bounds hold."
        )
    tested = [line for line in results.main(report.pairs) if line["p_value"] is not None]
    if uneven := [line["compare"] for line in tested if notes_of(line, "uneven_units")]:
        yield (
            f"In some groups by {listed(uneven)}, a few people outweigh the rest, so intervals are wide. "
            "For transcripts, `wer_per_person` counts each person once."
        )
    if small := [line["compare"] for line in tested if notes_of(line, "few_units")]:
        yield f"Some groups by {listed(small)} have fewer than {FEW_UNITS} units, so intervals are rough."
    yield from _confounded(results)


def _confounded(results: Results) -> Iterator[str]:
    """Attributes that are each compared alone. One row speaks for all that have its people."""
    alone = {names[0] for names in results.analysis.comparisons() if len(names) == 1}
    said: set[frozenset[str]] = set()
    firsts = {
        comparison.name: (family, comparison)
        for family in reversed(results.families)
        for comparison in reversed(family.frame.layout.comparisons)
        if comparison.name in alone
    }
    for name, (family, comparison) in firsts.items() if len(alone) > 1 else ():
        for other in confounding.confounders(family, comparison, comparison.groups):
            if other.name in alone and (both := frozenset({name, other.name})) not in said:
                said.add(both)
                yield (
                    f"{' and '.join(sorted(both))} are confounded among these {family.frame.layout.noun} "
                    f"(Cramér's V = {other.association:.2f}), so a gap by one may be the other's."
                )
