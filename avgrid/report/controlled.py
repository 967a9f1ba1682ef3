"""What the findings say of controlled gaps."""

from collections.abc import Iterator

from avgrid.analysis.estimates.controlled import THIN
from avgrid.analysis.lines import Line
from avgrid.analysis.results import Results
from avgrid.analysis.wording import amount, in_sentence, listed, number, quoted, span
from avgrid.models.base import grouped

_SHRUNK = 0.8  # of the raw gap


def is_shown(results: Results, line: Line) -> bool:
    return line["controlled_p"] is not None and line["controlled_p"] <= results.report.alpha


def hidden_gaps(results: Results) -> list[Line]:
    """The widest gap that the controls bring out, of each comparison that has no raw one."""
    found = []
    for lines in grouped(results.main(results.report.pairs), lambda x: (results.place(x), x["compare"])):
        if not any(map(results.significant, lines)) and (some := [x for x in lines if is_shown(results, x)]):
            found.append(max(some, key=lambda line: abs(line["controlled_gap"])))
    return found


def pair_of(results: Results, line: Line) -> tuple[object, ...]:
    return results.place(line), line["compare"], line["highest"], line["lowest"]


def names(results: Results, line: Line) -> str:
    """The controls that a pair's regression holds."""
    pair = pair_of(results, line)
    own = (
        x for x in results.report.balance if x["highest"] == line["highest"] and pair_of(results, x) == pair
    )
    return listed((x["control"] for x in own), 8)


def _estimate(line: Line) -> str:
    return f"{number(line['controlled_gap'])} ({span(line, 'controlled_low', 'controlled_high')})"


def verdict(results: Results, line: Line) -> Iterator[str]:
    """What the controls do to a gap that was found. To lose significance is not to be explained."""
    if line["controlled_gap"] is None:
        if line["controlled_note"].startswith("not estimable"):
            reason = line["controlled_note"].partition(": ")[2].partition("; ")[0]
            yield f"There is no controlled gap, because {reason}."
        return
    gap, raw = line["controlled_gap"], line["uncontrolled_gap"]
    lead = f"Controlled for {names(results, line)}"
    if number(raw) != number(line["gap"]):
        yield f"Without the cells that have a blank control, it is {number(raw)}."
    if line["controlled_p"] is None:
        yield f"{lead}, it is {number(gap)}, without an interval."
    elif not is_shown(results, line):
        yield f"{lead}, it is no longer shown: {_estimate(line)}."
        if line["controlled_low"] > 0:
            yield "That would be significant if this row stood alone."
        elif line["controlled_high"] >= raw:
            yield "All of it could remain."
        elif line["controlled_high"] > 0:
            yield f"Up to {number(line['controlled_high'])} could remain."
    elif gap < 0:
        yield f"{lead}, it reverses: {_estimate(line)}."
    elif gap < _SHRUNK * raw:
        yield f"{lead}, it shrinks to {_estimate(line)}, and remains."
    else:
        yield f"{lead}, it remains: {_estimate(line)}."
    yield from _thin_overlap(line)
    if gap < _SHRUNK * raw:
        yield "A control can remove part of a real harm."


def in_brief(results: Results, line: Line) -> Iterator[str]:
    """`verdict`, for the first screen."""
    gap, metric = line["controlled_gap"], results.metrics[line["metric"]]
    if gap is None:
        yield "The gap could not be estimated with them, so they may or may not explain it."
        return
    lead, size = f"Allowing for {names(results, line)}, the gap", amount(abs(gap), metric)
    if line["controlled_p"] is None:
        yield f"{lead} is {amount(gap, metric)}, which could not be tested."
    elif not is_shown(results, line):
        yield f"{lead} is no longer shown."
        if line["controlled_high"] > 0:
            yield f"Up to {amount(line['controlled_high'], metric)} could remain."
    elif gap < 0:
        yield f"{lead} reverses, to {size} the other way."
    elif gap < _SHRUNK * line["uncontrolled_gap"]:
        yield f"{lead} shrinks to {size}, but remains."
    else:
        yield f"{lead} remains, at {size}."
    if number(line["uncontrolled_gap"]) != number(line["gap"]):
        yield "That leaves out the answers with a blank control."
    if _thin_overlap(line):
        yield "But few people in the two groups are alike."


def hidden_in_brief(results: Results, line: Line) -> str:
    metric, gap = results.metrics[line["metric"]], line["controlled_gap"]
    higher, lower = (line["highest"], line["lowest"]) if gap > 0 else (line["lowest"], line["highest"])
    return (
        f"allowing for {names(results, line)}, the {in_sentence(metric)} is {amount(abs(gap), metric)} "
        f"higher for {quoted(higher)} than for {quoted(lower)}."
    )


def _thin_overlap(line: Line) -> list[str]:
    return [f"But {note}." for note in line["controlled_note"].split("; ") if note.startswith(THIN)]


def brought_out(results: Results, line: Line) -> str:
    raw = number(line["gap"])
    if (rest := number(line["uncontrolled_gap"])) != raw:
        raw += f", or {rest} without the cells that have a blank control"
    found = (
        f"by {line['compare']}, a gap shows only when controlled for {names(results, line)}: "
        f"{quoted(line['highest'])} less {quoted(line['lowest'])} is {_estimate(line)}, against a raw {raw}."
    )
    return " ".join([found, *_thin_overlap(line)])
