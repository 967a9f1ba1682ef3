"""Which part of its recording or video a row of a table means."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from avgrid.errors import InputError, Problems
from avgrid.tables import time_columns
from avgrid.tables.read import Row, Table

TIMES = (("start_s", "start"), ("end_s", "end"))
NEMO_COLUMN = "audio_filepath"  # by which its manifests are known
CHANNELS = ("channel", "channel_id")
SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
SHORTEST_S = 0.1875  # of a clip
_ROUNDING_S = 0.15  # with an encoder's padding
_MOST_PADDING_S = 1  # around a clip that was cut already
_NUMBER = re.compile(r"\d+(\.\d+)?")
_BLANKS = {"", "na", "n/a", "<na>", "nan", "null", "none"}  # as R and data frames write them
_CLOCK = re.compile(r"(\d+:){0,2}[^:-]+(e-\d+)?", re.IGNORECASE)
# Other names for a start or an end, such as `segment_begin_time` and `Stop (s)`.
_NAMED = r"(.*_)?t?({})_?(time(stamp)?)?(_?\W*(m?s|m?secs?|(milli)?seconds|millis|samples?|frames?)\W*)?"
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


def _count(row: Row, name: str) -> float | None:
    """In seconds, if the name states milliseconds. A count of samples can pass the largest time."""
    text = _text(row, name)
    if time_columns.unit(name) == "ms":
        return seconds(Row(0, {name: time_columns.in_seconds(text, name)}), (name,))
    return float(text) if _NUMBER.fullmatch(text) else seconds(row, (name,))


class Spans:
    """Those of a table whose `column` names the files. Samples may call their times `start` and `end`.

    In a manifest of NeMo's, `offset` and `duration` each count without the other.
    """

    def __init__(self, table: Table, column: str, *, short_names: bool, is_nemo: bool = False) -> None:
        self._table, self._column, self._is_nemo = table, column, is_nemo
        self._names = [names if short_names else names[:1] for names in TIMES]
        has_own = any(name in table.columns for names in self._names for name in names)
        pair = time_columns.find_pair(table)
        self._by_offset = (
            "offset" in table.columns
            and (is_nemo or "duration" in table.columns)
            and not (pair and pair.end == "offset")
        )
        self._entered = {
            row.values.get(column) for row in table.rows if self._by_offset and _text(row, "offset")
        }
        self._pair = None if has_own or self._entered else pair
        starts = [*self._names[0], "offset", *(self._pair[:1] if self._pair else ())]
        parts = Counter(
            file for file, *_ in {(r.values.get(column), *map(r.values.get, starts)) for r in table.rows}
        )
        self._shared = {file for file, count in parts.items() if file and count > 1}
        # Rows that share a file show that the pair means parts. Otherwise only each file can.
        self._reads_pair = bool(
            self._pair and self._shared and "samples" not in map(time_columns.unit, self._pair[:2])
        )

    @property
    def other_columns(self) -> set[str]:
        """Those besides `start_s` and `end_s` that are read as the times of all rows."""
        names = set(self._pair[:2]) if self._pair and self._reads_pair else set()
        return names | ({"offset", "duration"} if self._by_offset else set())

    def given(self, row: Row) -> Span:
        """By `start_s` and `end_s`."""
        start_s, end_s = (seconds(row, names) for names in self._names)
        return Span(start_s or None, end_s)

    def of(self, row: Row) -> Span:
        """The same, or by NeMo's `offset` and `duration`, or by a pair under other names.

        Alone, a duration only describes the file. If other rows have offsets into that file, this one's is 0.
        """
        if self._reads_pair:
            return self._paired(row)
        given = self.given(row)
        if row.values.get(self._column) not in self._entered or (any(given) and not _text(row, "offset")):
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

    def _paired(self, row: Row) -> Span:
        assert self._pair
        first, last = (_count(row, name) for name in self._pair[:2])
        if self._pair.is_length:
            last = round((first or 0) + last, 6) if last else None
        return Span(first or None, last)

    def depends_on_file(self, row: Row, span: Span) -> bool:
        """Whether `fitted` could change what `of` gave."""
        if any(span):
            return all(span) and row.values.get(self._column) not in self._shared
        return bool(self._pair and _text(row, self._pair.end)) or bool(
            self._is_nemo and _text(row, "duration")
        )

    def fitted(self, row: Row, span: Span, length_s: float, rate_hz: float) -> tuple[Span, str | None]:
        """What is heard of a file of this length and, if that is another part, a remark on such rows."""
        if span.start_s and span.end_s:
            misfit_s = abs(span.end_s - span.start_s - length_s)
            if misfit_s <= _ROUNDING_S and misfit_s < abs(span.end_s - length_s):
                return Span(), "Rows whose files were cut to their times already, and are used whole"
            return span, None
        if self._pair and any(part := self._part_if_longer(row, length_s, rate_hz)):
            start, end, _ = self._pair
            return part, f"Rows that are the part of their file that {start} and {end} give"
        # NeMo reads no further. Most durations only describe their files, and may be rounded.
        duration_s = _time(_text(row, "duration")) if self._is_nemo else None
        if duration_s and length_s >= duration_s + (1 if duration_s.is_integer() else 0.1):
            remark = "Rows whose files last longer than their duration, and are heard up to it, as in NeMo"
            return Span(None, duration_s), remark
        return span, None

    def _part_if_longer(self, row: Row, length_s: float, rate_hz: float) -> Span:
        assert self._pair
        part, units = self._paired(row), {*map(time_columns.unit, self._pair[:2])}
        if not part.end_s:
            return Span()
        stated = part.end_s - (part.start_s or 0)
        scales = [rate_hz] if "samples" in units else [1] if any(units) else [1, 1000, rate_hz]  # in a second
        if any(abs(stated / scale - length_s) <= _MOST_PADDING_S for scale in scales):
            return Span()
        held = [n for n in scales if part.end_s / n <= length_s + 0.5]
        fitting = [n for n in held if n == 1 or stated / n >= SHORTEST_S]
        if fitting and fitting[0] != 1:
            raise InputError(
                f"{self._pair.start} and {self._pair.end} seem to be a part of the file in milliseconds, "
                "samples or frames. Give seconds, or name them start_ms and end_ms if they are milliseconds. "
                "To use all of the file, give them other names."
            )
        return part if fitting else Span()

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
        read |= self.other_columns
        for side, pattern in enumerate((_OTHER_STARTS, _OTHER_ENDS)):
            is_read = self._reads_pair or any(name in table.columns for name in self._names[side])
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
