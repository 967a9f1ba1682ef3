"""Whether a condition, such as a noise, changes the gap."""

from collections.abc import Iterator, Sequence

from avgrid.analysis.lines import Line, notes_of
from avgrid.analysis.wording import amount, listed, number, quoted
from avgrid.report.gap_words import Lookup, the_model
from avgrid.report.sections.answer.phrases import capital
from avgrid.report.sections.widening import is_shown, on_these_clips


def sentences(lookup: Lookup, gap: Line | None) -> Iterator[str]:
    """`gap` is the one that the answer names, if it names one."""
    lines = lookup.results.report.widening
    if not lines:
        return
    own = [line for line in lines if gap and _is_of(lookup, line, gap)]
    shown, others = [x for x in own if is_shown(x)], [x for x in lines if is_shown(x)]
    if gap and shown:
        line = _largest(lookup, shown)
        yield _of_this_gap(lookup, line, gap)
        yield from _doubts(lookup, line)
        if more := [_condition(x) for x in shown if x is not line]:
            yield f"It also changes under {listed(more, 2)}."
        return
    which = "this" if gap else "any"
    if tested := [x for x in (own if gap else lines) if x["p_value"] is not None]:
        if gap or not others:
            under = listed(map(_condition, tested), 2)
            yield f"No change in {which} gap is shown under {under}, though one is possible."
    else:
        yield f"Whether they change {which} gap could not be tested."
    if others:
        line = _largest(lookup, others)
        sizes = f"{number(line['gap_before'])} to {amount(line['gap_after'], lookup.metric(line))}"
        yield f"{capital(_change(lookup, line))}: it goes from {sizes}."
        yield from _doubts(lookup, line)


def change_of(lookup: Lookup, gap: Line | None) -> Line | None:
    """The change of this gap that `sentences` tells of."""
    shown = [x for x in lookup.results.report.widening if gap and is_shown(x) and _is_of(lookup, x, gap)]
    return _largest(lookup, shown) if shown else None


def firm_change(lookup: Lookup) -> Iterator[str]:
    """For the answer of a study that shows no gap: a paired test of a change can see what it cannot."""
    lines = (x for x in lookup.results.report.widening if is_shown(x) and x["outcome"] != "narrows")
    if firm := [line for line in lines if not list(_doubts(lookup, line))]:
        yield f"But {_change(lookup, _largest(lookup, firm))}."


def _change(lookup: Lookup, line: Line) -> str:
    model = the_model(lookup, line)
    whose = f" with {model}" * (len(lookup.models) > 1) + lookup.where(line, line["changed"])
    against = f", at the cost of {quoted(line['pays_more'])}" * lookup.metric(line).has_direction
    return (
        f"{_condition(line)} {line['outcome']} the gap between {quoted(line['group'])} and "
        f"{quoted(line['other_group'])}{whose}{against}"
    )


def _is_of(lookup: Lookup, line: Line, gap: Line) -> bool:
    """Whether a change is of this pair of groups, and leads to or from its row."""
    groups = {line["group"], line["other_group"]}
    if line["compare"] != gap["compare"] or groups != {gap["highest"], gap["lowest"]}:
        return False
    return lookup.place(gap) in (lookup.place(line), lookup.place(line | {line["changed"]: line["baseline"]}))


def _largest(lookup: Lookup, lines: Sequence[Line]) -> Line:
    return max(
        lines, key=lambda x: (not list(_doubts(lookup, x)), x["outcome"] != "narrows", abs(x["change"]))
    )


def _condition(line: Line) -> str:
    return f"{line['changed']} {quoted(line[line['changed']])}"


def _of_this_gap(lookup: Lookup, line: Line, gap: Line) -> str:
    """The signs are turned, if need be, so that the gap that the answer names is positive."""
    metric = lookup.metric(line)
    # A change's gaps are positive where its `group` lies towards the end that is taken for the bad one.
    towards_bad_end = gap["lowest" if metric.higher_is_better else "highest"]
    sign = 1 if line["group"] == towards_bad_end else -1
    before, after = sign * line["gap_before"], sign * line["gap_after"]
    verb = line["outcome"] if max(before, after, key=abs) > 0 or line["outcome"] == "reverses" else "changes"
    text = (
        f"Against {quoted(line['baseline'])}, {_condition(line)} {verb} this gap from {number(before)} to "
        f"{amount(after, metric)}."
    )
    if min(before, after) < 0:
        text += " A gap below zero is the other way round."
    return text


def _doubts(lookup: Lookup, line: Line) -> Iterator[str]:
    if notes_of(line, "ceiling"):
        yield "But a group is near the end of the scale, where any gap closes."
    elif notes_of(line, "fragile"):
        yield "But overlong answers make most of that change."
    elif line["missing_low"] is not None and line["missing_low"] <= 0 <= line["missing_high"]:
        yield "But missing answers could account for that change."
    elif on_these_clips(line, lookup.results):
        yield "That is shown for these clips only."
