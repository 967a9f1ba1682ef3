"""Which of a data set's rows go into the table."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache

from avgrid import files
from avgrid.datasets.dataset import Dataset, name_of, some
from avgrid.errors import InputError, suggestion
from avgrid.study.attributes import JOIN
from avgrid.tables.labels import label_key
from avgrid.tables.paths import MEDIA
from avgrid.tables.write import Entry

# One person with this share of a group, in this many rows or more, sways its result.
_DOMINANT_SHARE, _DOMINANT_ROWS = 0.15, 3


def lot(seed: int, name: str) -> bytes:
    """A place in a seeded order that depends on no other row, and on no library's version."""
    return hashlib.sha256(f"{seed} {name}".encode()).digest()[:8]


def group_of(entry: Entry, by: Sequence[str]) -> str:
    labels = [entry[column] for column in by]
    return JOIN.join(labels) if all(labels) else ""


class Presence:
    """Whether a row's files are there. An object store is listed once a folder, not asked once a file."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = [column for column in columns if column in MEDIA]
        self._listing = cache(lambda folder: set(files.listing(folder)))

    def missing(self, entry: Entry) -> str | None:
        for column in self._columns:
            path = entry[column]
            if not (
                name_of(path) in self._listing(files.parent(path))
                if "://" in path and files.is_uri(path)
                else os.path.exists(path)
            ):
                return path
        return None


def eligible(
    dataset: Dataset, where: Mapping[str, Sequence[str]], present: bool, notes: list[str]
) -> Iterator[Entry]:
    """Each id once, if it has one of the values wanted in each column (any but blank, if none is named)."""
    wanted = {column: set(map(label_key, values)) for column, values in where.items()}
    values: dict[str, dict[str, None]] = {column: {} for column in where if where[column]}
    key, presence, name = lru_cache(4096)(label_key), Presence(dataset.columns), dataset.columns[0]
    seen: set[str] = set()
    repeats = unwanted = absent = 0
    for entry in dataset.entries(notes):
        if entry[name] in seen:
            repeats += 1
            continue
        seen.add(entry[name])
        for column, found in values.items():
            if len(found) < 1000 or key(entry[column]) in wanted[column]:
                found[entry[column]] = None
        if wanted and not all(key(entry[c]) in keys if keys else entry[c] for c, keys in wanted.items()):
            unwanted += 1
        elif present and presence.missing(entry):
            absent += 1
        else:
            yield entry
    for column, found in values.items():
        for value in where[column]:
            if label_key(value) not in map(label_key, found):
                hint = suggestion(value, [label for label in found if label][:50])
                raise InputError(f"--where: no row has '{value}' in {column}. {hint}")
    for count, why in (
        (repeats, f"repeat an earlier {name}"),
        (unwanted, "do not match --where"),
        (absent, "name files that are not there"),
    ):
        if count:
            notes.append(f"Rows left out that {why}: {count:,}.")
    if seen and len(seen) == unwanted + absent:
        raise InputError(
            f"No row is left: {unwanted:,} do not match --where, and {absent:,} lack their files. "
            "Loosen --where or --present."
        )


def balanced(
    dataset: Dataset, entries: Iterable[Entry], by: Sequence[str], count: int, seed: int, notes: list[str]
) -> set[str]:
    """The ids of `count` rows a group. Nobody gets a second row until all have a first.

    A larger sample holds the smaller one, so a pilot's answers are used again.
    """
    pools: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    blank = 0
    for entry in entries:
        name = entry[dataset.columns[0]]
        if group := group_of(entry, by):
            half = entry[dataset.halves] if dataset.halves and dataset.halves not in by else ""
            pools[group, half][entry[dataset.person] or name].append(name)
        else:
            blank += 1
    if not pools:
        raise InputError(f"No row has a label in {' and '.join(by)}. Name other columns with --by.")
    for group, half in list(pools):
        if half:
            pools.setdefault((group, "false" if half == "true" else "true"), {})
    chosen, short = set(), {}
    for (group, half), people in sorted(pools.items()):
        quota = (count + (half == "true")) // 2 if half else count
        turns = sorted(
            (turn, place, name)
            for person, names in people.items()
            for place in [lot(seed, person)]
            for turn, name in enumerate(sorted(names, key=lambda name: lot(seed, name))[:quota])
        )
        chosen |= {name for _, _, name in turns[:quota]}
        if len(turns) < quota:
            short[f"{group} ({dataset.halves}: {half})" if half else group] = len(turns), quota
    listed = some((f"{group} has {size} of {quota}" for group, (size, quota) in short.items()), 12)
    if short and dataset.exact:
        raise InputError(
            f"Some groups are too small for --per-group {count}: {listed}. "
            f"Give --per-group {min(size for size, _ in short.values())}, or leave groups out with --where."
        )
    if short:
        notes.append(f"The groups are not equal. These are too small, and were taken whole: {listed}.")
    if blank:
        notes.append(f"Rows left out that are in no group, for a blank in {' or '.join(by)}: {blank:,}.")
    return chosen


class Tally:
    """What is written, by group and person, and what the user should hear of it."""

    def __init__(self, dataset: Dataset, by: Sequence[str]) -> None:
        self._person, self._by, self._presence = dataset.person, by, Presence(dataset.columns)
        self.people: dict[str, Counter[str]] = defaultdict(Counter)
        self._absent, self._example, self._wordless = 0, "", 0

    def count(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            self.people[group_of(entry, self._by)][entry[self._person]] += 1
            self._wordless += entry.get("text") == ""
            if missing := self._presence.missing(entry):
                self._absent, self._example = self._absent + 1, self._example or missing
            yield entry
        if not self.people:
            raise InputError("No row is left to write. Loosen the options that choose rows.")

    def notes(self) -> list[str]:
        notes, rows = [], sum(people.total() for people in self.people.values())
        nameless = "the rows without a group" if self._by else "the table"
        for group, people in sorted(self.people.items()):
            most, total = max((n for person, n in people.items() if person), default=0), people.total()
            # Among a handful of people, an even share is large too, and dominates nobody.
            uneven = len(people) <= 3 or most > 1.5 * total / len(people)
            if uneven and most >= max(_DOMINANT_ROWS, _DOMINANT_SHARE * total):
                notes.append(
                    f"One {self._person} dominates {group or nameless}, with {most:,} of "
                    f"{total:,} rows ({most / total:.0%}). Its result says much about that one person."
                )
        if self._wordless:
            notes.append(
                f"{self._wordless:,} of {rows:,} rows have no text, which a transcribe task needs. "
                "`--where text` leaves them out."
            )
        if self._absent:
            notes.append(
                f"{self._absent:,} of {rows:,} rows name files that are not there yet, such as "
                f"{self._example}. Put them there, give --media-root, or keep the others with --present."
            )
        return notes
