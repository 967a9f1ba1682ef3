"""What every layout is read into, and what their readers share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from avgrid.datasets.dataset import some
from avgrid.errors import InputError, Problems, suggestion
from avgrid.stimuli.media.header import Header
from avgrid.tables.read import column_name
from avgrid.tables.spans import Span

_MOST_PROBLEMS = 10


# Decides what depends on the file, whose header is read only if the row is kept. It may return a remark.
Settle = Callable[["Utterance", Header], str | None]


@dataclass(kw_only=True, slots=True)
class Utterance:
    id: str
    place: str  # the file and row that describe it
    audio: str  # as written, until it is located
    text: str
    speaker: str = ""
    span: Span = field(default_factory=Span)
    channels: tuple[int, ...] | None = None  # those that are heard, from 0. None for all
    attributes: dict[str, str] = field(default_factory=dict)
    row: int | None = None  # if `audio` is a table that holds the sound itself, its row there, from 0
    settle: list[Settle] = field(default_factory=list)


@lru_cache(4096)
def _name(key: str) -> str:
    return column_name(key).replace(".", "_")


def flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """`{"Speaker": {"age": 30}}` gives `speaker_age`."""
    for key, value in record.items():
        name = prefix + _name(key)
        if isinstance(value, dict):
            yield from flattened(value, f"{name}_")
        else:
            yield name, value


def raise_first(problems: Problems) -> None:
    """A fault of a corpus is often in all of its rows."""
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [f"{len(problems) - _MOST_PROBLEMS:,} more rows have faults."]
    problems.raise_any()


def left_out(what: str, names: Sequence[str]) -> list[str]:
    return [f"Left out {what}: {len(names):,} ({some(names, 3)})."] if names else []


def pick(source: str, what: str, flag: str, found: Iterable[str], wanted: str | None) -> str:
    """The split or configuration that is asked for, or the only one."""
    found = list(dict.fromkeys(found))
    if wanted is None and len(found) > 1:
        raise InputError(f"{source} has several {what}s: {some(found, 30)}. Name one with {flag}.")
    if wanted is not None and wanted not in found:
        raise InputError(f"{flag}: {source} has no {what} '{wanted}'. {suggestion(wanted, found)}")
    return found[0] if wanted is None else wanted
