"""Which part of its recording or video a row of a table means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from avgrid.errors import InputError, Problems
from avgrid.tables.read import Row, Table

TIMES = (("start_s", "start"), ("end_s", "end"))
_BLANKS = {"", "na", "n/a", "<na>", "nan", "null", "none"}  # as R and data frames write them
_CLOCK = re.compile(r"(\d+:){0,2}[^:-]+(e-\d+)?", re.IGNORECASE)
# Other names for a start or an end, such as `segment_begin_time` and `Stop (s)`.
_NAMED = r"(.*_)?t?({})_?(time(stamp)?)?(_?\W*(m?s|m?secs?|seconds|samples?|frames?)\W*)?"
_OTHER_STARTS = re.compile(_NAMED.format("start|begin|onset|offset") + "|from|[tx]min")
_OTHER_ENDS = re.compile(_NAMED.format("end|stop|duration|dur") + "|to|[tx]max")


class Span(NamedTuple):
    start_s: float | None = None  # None for 0
    end_s: float | None = None


def _text(row: Row, name: str) -> str:
    return "" if (text := row.values.get(name, "")).lower() in _BLANKS else text


def _time(text: str) -> float | None:
    """From seconds, minutes:seconds or hours:minutes:seconds. A timecode's frames have no known length."""
    try:
        parts = reversed(text.replace(",", ".").split(":"))
        found = sum(float(part) * 60.0**place for place, part in enumerate(parts))
    except (ValueError, OverflowError):
        return None
    return found if found == 0 or (_CLOCK.fullmatch(text) and found < 1e7) else None


def seconds(row: Row, names: tuple[str, ...]) -> float | None:
    """In the first column that has any."""
    if not (name := next((name for name in names if _text(row, name)), None)):
        return None
    if (found := _time(text := row.values[name])) is None:
        raise InputError(
            f"the {name.removesuffix('_s')} '{text}' is not a time. Give seconds from the start of the file."
        )
    return found


class Spans:
    """Those of a table whose `column` names the files. Samples may call their times `start` and `end`."""

    def __init__(self, table: Table, column: str, *, short_names: bool) -> None:
        self._table, self._column = table, column
        self._names = [names if short_names else names[:1] for names in TIMES]
        self._entered = {row.values.get(column) for row in table.rows if _text(row, "offset")}

    def given(self, row: Row) -> Span:
        """By `start_s` and `end_s`."""
        start_s, end_s = (seconds(row, names) for names in self._names)
        return Span(start_s or None, end_s)

    def of(self, row: Row) -> Span:
        """The same, or by NeMo's `offset` and `duration`.

        Alone, a duration only describes the file. If other rows have offsets into that file, this one's is 0.
        """
        given = self.given(row)
        has_offset = _text(row, "offset") or (
            row.values.get(self._column) in self._entered and not any(given)
        )
        if not (has_offset and "duration" in row.values):
            return given
        offset_s, duration_s = seconds(row, ("offset",)) or 0, seconds(row, ("duration",))
        span = Span(offset_s or None, round(offset_s + duration_s, 6) if duration_s else None)
        if not any(given):
            return span
        if any(abs((ours or 0) - (theirs or 0)) > 0.05 for ours, theirs in zip(given, span, strict=True)):
            raise InputError(
                "offset and duration disagree with start_s and end_s. Remove one pair of columns."
            )
        return given

    def _or_whole(self, row: Row) -> Span:
        try:
            return self.of(row)
        except InputError:  # which is raised again when the row is read
            return Span()

    def in_order(self, rows: Iterable[tuple[str, Row]]) -> Iterator[tuple[str, Row]]:
        """Each file's rows together and by their starts, so that it is decoded once."""
        by_file = defaultdict[str, list[tuple[str, Row]]](list)
        for name, row in rows:
            by_file[row.values.get(self._column) or name].append((name, row))
        for parts in by_file.values():
            yield from sorted(parts, key=lambda part: self._or_whole(part[1]).start_s or 0)

    def check_unread(self, problems: Problems) -> None:
        """Refuse times under other names. Clips that were cut already may keep both, as their origin."""
        table, read = self._table, {name for names in self._names for name in names}
        if not any(row.values.get(self._column) for row in table.rows):
            return
        read |= {"offset", "duration"} if {"offset", "duration"} <= {*table.columns} else set()
        for side, pattern in enumerate((_OTHER_STARTS, _OTHER_ENDS)):
            is_read = any(name in table.columns for name in self._names[side])
            for name in (name for name in table.columns if name not in read and pattern.fullmatch(name)):
                if fault := next(self._unread(name, side, is_read), None):
                    problems.append(
                        f"{fault} Give the parts in seconds, as start_s and end_s, or rename {name}."
                    )
                    return

    def _unread(self, name: str, side: int, is_read: bool) -> Iterator[str]:
        starts = defaultdict[str, set[str]](set)
        for row in self._table.rows:
            if not (text := _text(row, name))[:1].isdigit():
                continue
            span, place, own = self._or_whole(row), self._table.place(row), starts[row.values[self._column]]
            if not any(span) and not side:
                own.add(text)
                if len(own) > 1:
                    yield (
                        f"{place}: an earlier row has the same file and another {name}, "
                        "yet each would get all of it."
                    )
            elif _time(text) != 0 and span[1 - side] and not (span[side] or is_read):
                verb = "end" if side else "start"
                yield f"{place}: {name} is not read, so the part would {verb} where the file does."
