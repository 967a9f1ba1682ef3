"""Phrases that the sentences of the first screen share."""

from avgrid.analysis.lines import Line
from avgrid.analysis.wording import amount, in_sentence, quoted, valued
from avgrid.report.gap_words import Lookup, differs, sides
from avgrid.tasks.metrics import Metric
from avgrid.tasks.respond.metrics import is_of_verdicts


def capital(text: str) -> str:
    return text[0].upper() + text[1:]


def people(count: int, noun: str) -> str:
    return f"{count:,} {noun.removesuffix('s') if count == 1 else noun}"


def _with_scale(metric: Metric) -> str:
    if metric.name == "wer":
        return f"{in_sentence(metric)} (errors per 100 words)"
    if is_of_verdicts(metric.name) and not metric.percent:
        return f"{in_sentence(metric)} ({metric.bounds[0]:g} to {metric.bounds[1]:g})"
    return in_sentence(metric)


def two_values(lookup: Lookup, pair: Line, like: str = "Compared like with like") -> str:
    """Each group's value and size, and the gap."""
    metric, noun = lookup.metric(pair), lookup.family(pair)[0].frame.layout.noun
    first, second = (lookup.group(pair, name) for name in sides(pair, metric))
    if first["value"] is None or second["value"] is None:
        return ""
    values = (
        f"The {_with_scale(metric)} is {valued(first['value'], metric)} for {quoted(first['group'])} "
        f"({people(first['units'], noun)}) and {valued(second['value'], metric)} for "
        f"{quoted(second['group'])} ({second['units']:,})"
    )
    if pair["gap"] is None:
        return f"{values}."
    high, low = (lookup.group(pair, pair[side])["value"] for side in ("highest", "lowest"))
    if high < low or differs(high, low, pair["gap"]):
        return f"{values}. {like}, it is {amount(pair['gap'], metric)} higher for {quoted(pair['highest'])}."
    return f"{values}, a gap of {amount(pair['gap'], metric)}."
