"""Times under other names than `start_s` and `end_s`, such as `begin_time`, `start_ms` and `Stop (s)`."""

import re
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from avgrid.tables.read import Table

_NAME = re.compile(
    r"(?:(?P<of>seg(?:ment)?|utt(?:erance)?|clip|audio|video)_?)?"
    r"(?P<word>start|begin|onset|offset|end|stop|duration|dur)_?(?:time(?:stamp)?)?[\W_]*(?:in_)?"
    r"(?:(?P<s>s|secs?|seconds)|(?P<ms>ms|msecs?|millis(?:econds)?)|(?P<samples>samples?|frames?))?\W*"
)
_LENGTHS = ("duration", "dur")
_UNITS = ("s", "ms", "samples")
_DIGIT = re.compile(r"\d")
_TIME = re.compile(r"(\d+:){0,2}\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)  # as opposed to a date or a word


class Pair(NamedTuple):
    """Two columns that bound a part of a file, or only tell where the file was cut from."""

    start: str
    end: str
    is_length: bool  # whether the second is a duration


def unit(name: str) -> str | None:
    """The one that a column's name states."""
    found = _NAME.fullmatch(name)
    return next((each for each in _UNITS if found and found[each]), None)


def find_pair(table: Table) -> Pair | None:
    """Times of something else, such as `word_start`, are none. After an `onset`, an `offset` is an end."""
    names = list(filter(None, map(_NAME.fullmatch, table.columns)))
    timed = {found[0] for found in names if _holds_times(table, found[0])}
    pairs = (
        Pair(start[0], end[0], second in _LENGTHS)
        for first in ("start", "begin", "onset", "offset")
        for second in ("end", "stop", *(["offset"] if first == "onset" else []), *_LENGTHS)
        for start, end in product(names, names)
        if (start["word"], end["word"]) == (first, second)
        and (start["of"] == end["of"] or (second in _LENGTHS and not end["of"]))
    )
    # A duration may stand beside the date on which a recording began.
    return next(
        (pair for pair in pairs if pair.end in timed and (pair.start in timed or not pair.is_length)), None
    )


def _holds_times(table: Table, name: str) -> bool:
    """Under a name that states its unit, also those that are ill written, and are to be refused."""
    is_time = _DIGIT.match if unit(name) else _TIME.fullmatch
    return any(is_time(row.values[name]) for row in table.rows)


def in_seconds(text: str, name: str) -> str:
    """The value of a column that a user names as `start_s` or `end_s`."""
    with suppress(ValueError):
        return repr(float(text) / 1000) if unit(name) == "ms" else text
    return f"{text} ms" if text[-1:].isdigit() else text  # which is then refused
