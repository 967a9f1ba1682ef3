"""One table that lies in several files, and the media that it names or holds."""

import glob
import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from avgrid import files
from avgrid.errors import InputError, Problems
from avgrid.tables.columnar import Columnar
from avgrid.tables.embedded import Cursor, Embedded
from avgrid.tables.paths import PathFinder
from avgrid.tables.read import Row, Table, stream_table
from avgrid.tables.values import EMBEDDED

_NUMBERED = re.compile(r"(.*)-\d+-of-(\d+)\b.*")  # as Hugging Face names them


@dataclass(frozen=True)
class _Shard:
    origin: str | Columnar
    table: Table  # without its rows
    before: int  # what was added to its rows' numbers
    folder: str
    finder: PathFinder


@dataclass(frozen=True)
class Sharded(Table):
    """Its rows are numbered through all of its files."""

    shards: list[_Shard] = field(default_factory=list)
    held: dict[tuple[int, str], Embedded] = field(default_factory=dict)  # by a row's number, and a column

    def _shard(self, row: Row) -> _Shard:
        return self.shards[bisect_left(self.shards, row.number, key=lambda shard: shard.before) - 1]

    def place(self, row: Row) -> str:
        shard = self._shard(row)
        return f"{shard.table.path}, row {row.number - shard.before}"

    def folder(self, row: Row) -> str:
        """Where its relative paths start."""
        return self._shard(row).folder

    def file(self, row: Row, column: str) -> str:
        if not row.values[column]:
            raise InputError(f"{column} is blank. Give the file's path.")
        return self._shard(row).finder.find(row.values[column])

    def media(self, row: Row, column: str) -> str | Embedded:
        """What the cell holds, or else the full name of its file."""
        return self.held.get((row.number, column)) or self.file(row, column)

    def find_embedded(self, columns: Mapping[str, str]) -> None:
        """Hash the media of these columns, which are given with the names that they were read under.

        Such a cell then reads as `name#hash`, since many files of a table can share a name, or have none.
        """
        for column, read_as in columns.items():
            with closing(Cursor()) as cursor:
                for row in self.rows:
                    shard = self._shard(row)
                    if (own := shard.table.embedded.get(read_as)) is None:
                        continue
                    path = "" if row.values[column] == EMBEDDED else row.values[column]
                    name, index = re.split(r"[\\/]", path)[-1], row.number - shard.before - 1
                    shown = f"the embedded {name or column}"
                    if source := Embedded.at(cursor, shard.origin, own, index, shown):
                        self.held[row.number, column] = source
                        path = f"{name}#{source.sha256[:8]}" if name else source.sha256[:12]
                    row.values[column] = path


def read_shards(given: Sequence[str] | Columnar, expected: Iterable[str], folder: str | None) -> Sharded:
    """`given` may hold patterns. Without a `folder`, a relative path starts at the file that holds it."""
    origins: Sequence[str | Columnar]
    if isinstance(given, Columnar):
        origins, whole = [given], Sharded(given.name, [], [])
    else:
        origins = paths = _expand(given)
        whole = Sharded(given[0] + (f" and {len(given) - 1} more" if len(given) > 1 else ""), [], [])
        whole.notes.extend(_absent_shards(whole.path, paths))
    expected, problems = list(expected), Problems()
    for origin in origins:
        with problems.at(), stream_table(origin, expected) as (table, rows):
            before = whole.rows[-1].number if whole.rows else 0
            whole.rows.extend((Row(before + row.number, row.values) for row in rows) if before else rows)
            start = folder or files.parent(table.path)
            whole.shards.append(
                _Shard(origin, table, before, start, PathFinder(whole.path, whole.notes, start))
            )
    problems.raise_any()
    first = whole.shards[0].table
    for table in (shard.table for shard in whole.shards):
        if odd := sorted({*first.columns} ^ {*table.columns}):
            raise InputError(
                f"{table.path} and {first.path} are not parts of one table: only one of them has "
                f"{', '.join(odd)}. Give them the same columns."
            )
        name = table.path if table.path == whole.path else files.base_name(table.path)
        whole.notes.extend(note.replace(table.path, name) for note in table.notes)
        whole.embedded.update(table.embedded)
    whole.columns.extend(first.columns)
    if len(origins) > 1:
        names = [files.base_name(shard.table.path) for shard in whole.shards]
        shown = ", ".join(names if len(names) <= 6 else [*names[:3], "…", *names[-2:]])
        whole.notes.append(f"{whole.path} is {len(names):,} files, read as one table: {shown}.")
    return whole


def _expand(given: Sequence[str]) -> list[str]:
    paths = [path for each in given for path in (_matches(each) if is_pattern(each) else [each])]
    seen = set[str]()
    for path in paths if len(paths) > 1 else ():
        if (same := files.resolved(path)) in seen:
            raise InputError(f"{path} is given twice, so its rows would count twice. Give it once.")
        seen.add(same)
    if not files.suffix(paths[0]) and files.is_folder(paths[0]):
        example = files.join(paths[0], "test-*.parquet")
        raise InputError(f"{paths[0]} is a folder. Name its tables, as in {example}.")
    return paths


def is_pattern(path: str) -> bool:
    """Only `*` makes one: brackets are common in folders' names, and `?` begins a URI's options."""
    return "*" in path and not files.exists(path)


def _matches(pattern: str) -> list[str]:
    """In a name, `*` is any text. Alone, `**` is any folders."""
    if files.is_uri(pattern):
        address, mark, options = pattern.partition("?")
        root = address.partition("*")[0].rpartition("/")[0]
        folder, wanted = root + mark + options, _escaped(address[len(root) + 1 :]).split("/")
        found = [files.join(folder, name) for name in files.tree(folder) if _fits(name.split("/"), wanted)]
    else:
        found = sorted(filter(os.path.isfile, glob.glob(_escaped(pattern), recursive=True)))
    if not found:
        raise files.Missing(f"{pattern} matches no file. Correct it, or put the files there.")
    return found


def _escaped(pattern: str) -> str:
    return "*".join(map(glob.escape, pattern.split("*")))


def _fits(names: list[str], wanted: list[str]) -> bool:
    if not (names and wanted) or names[0].startswith("."):
        return not (names or wanted)
    if wanted[0] == "**":
        return _fits(names, wanted[1:]) or _fits(names[1:], wanted) or (len(names), len(wanted)) == (1, 1)
    return fnmatchcase(names[0], wanted[0]) and _fits(names[1:], wanted[1:])


def _absent_shards(table: str, paths: list[str]) -> list[str]:
    named = (_NUMBERED.fullmatch(files.base_name(path)) for path in paths)
    counts = Counter((found[1], int(found[2])) for found in named if found)
    return [
        f"{table} is only {count} of the {total} files of '{split}'. The others may hold other people."
        for (split, total), count in counts.items()
        if count < total
    ]
