"""How numbers are written, and rows are named."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from avgrid.analysis.lines import Line
from avgrid.tasks import given
from avgrid.tasks.metrics import Metric
from avgrid.tasks.respond.metrics import LENGTH, is_of_verdicts

BLANK = "–"
_DECIMALS = ContextVar("decimals", default=2)


@contextmanager
def with_decimals(decimals: int) -> Iterator[None]:
    """For all the numbers of one report, whose tables, figures and sentences must agree."""
    token = _DECIMALS.set(decimals)
    try:
        yield
    finally:
        _DECIMALS.reset(token)


def decimals_for(sizes: Iterable[float]) -> int:
    """`sizes` are each metric's largest value."""
    least = min(sizes, default=math.inf)
    return min(12, 3 - math.ceil(math.log10(least))) if least <= 1 else 2


def number(value: float | None, sign: str = "") -> str:
    return BLANK if value is None else format(value, f"{sign}z.{_DECIMALS.get()}f")


def span(line: Line, low: str = "low", high: str = "high") -> str:
    return BLANK if line[low] is None else f"{number(line[low])} to {number(line[high])}"


def p_value(value: float | None) -> str:
    return BLANK if value is None else "<.0001" if value < 0.0001 else f"{value:.4f}"


def equals_p(value: float) -> str:
    return "< 0.0001" if value < 0.0001 else f"= {value:.2g}"


def amount(value: float | None, metric: Metric) -> str:
    return number(value) + (" points" if metric.percent else "")


def valued(value: float | None, metric: Metric) -> str:
    return number(value) + ("%" if metric.percent and value is not None else "")


def quoted(label: str) -> str:
    """A label within a sentence, where `us` or `other` would read as a word."""
    return f"“{label}”" if label else "(blank)"


def in_sentence(metric: Metric) -> str:
    """Its title, as it reads in "the … is 5"."""
    if metric == LENGTH:
        return f"number of {metric.title}"
    if metric.name == given.NAME and metric.title != given.NAME:
        return f"{quoted(metric.title)} score"
    if is_of_verdicts(metric.name):
        return metric.title.replace(", ", " ").replace("best minus worst", "best-minus-worst score")
    return metric.title


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def heading(metric: Metric) -> str:
    title = metric.title[0].upper() + metric.title[1:]
    return f"{title} (%)" if metric.percent else title


def in_points(metric: Metric) -> str:
    """Its title, for a difference between two values."""
    return f"{metric.title} (points)" if metric.percent else metric.title


def starred(text: str, significant: bool) -> str:
    return f"{text}*" if significant else text


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


def first_few(names: Sequence[str], most: int, between: str = ", ") -> str:
    return between.join([*names[:most], "…"] if len(names) > most else names)


def listed(names: Iterable[str], most: int = 5, between: str = ", ") -> str:
    names = list(dict.fromkeys(names))
    return between.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def varying(lines: Sequence[Line], names: Sequence[str]) -> list[str]:
    """The columns that tell rows apart. The model always stands, and the stage only if it says more."""
    return [
        name
        for name in names
        if name == "model"
        or (name == "stage" and any(line["stage"] != line["model"] for line in lines))
        or (name != "stage" and len({line[name] for line in lines}) > 1)
    ]


def row_name(line: Line, names: Sequence[str]) -> str:
    return ", ".join(line[name] if name == "model" else f"{name} {line[name] or BLANK}" for name in names)


def row_in_sentence(line: Line, names: Sequence[str]) -> str:
    """As `row_name`, with a stage after its model, and only if it is not that model."""
    name = row_name(line, [each for each in names if each != "stage"])
    return (
        f"{name}, scored by {line['stage']}" if "stage" in names and line["stage"] != line["model"] else name
    )


def not_in_points(metric: str, number: float) -> str:
    """For a limit that no share of 1 could pass, and that would therefore hide any gap."""
    return (
        f"{metric} is in shares of 1, where {number:g} points are {number / 100:g}. Give that in place of "
        f"{number:g}. If a table's scores have another scale, analyze it with --scale."
    )
