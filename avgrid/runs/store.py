"""The answer store: immutable parquet parts that appear atomically, in one folder per model and clip."""

import hashlib
import json
import logging
import re
import time
import uuid
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from avgrid import files
from avgrid.models import finish_reasons
from avgrid.models.base import STATUSES, Answer, grouped
from avgrid.runs import parquet
from avgrid.runs.parquet import column

SCHEMA = pa.schema(
    [
        column("key", pa.string(), "The hash of all that shapes the answer.", nullable=False),
        column("status", pa.string(), f"One of {', '.join(STATUSES)}.", nullable=False),
        column("answer", pa.string(), "The model's reply, as it gave it. Null if the cell failed."),
        column("error", pa.string(), "Why the cell failed."),
        column("answered_ns", pa.int64(), "Nanoseconds since 1970, by the worker's clock.", nullable=False),
        column("model_version", pa.string(), "The version that the service says it served."),
        column("finish_reason", pa.string(), "Why the model stopped, in the service's words."),
        column("input_tokens", pa.int64(), "As billed."),
        column("output_tokens", pa.int64(), "As billed, thinking included."),
        column("cost_usd", pa.float64(), "At the study's prices when the call was made."),
        column("latency_s", pa.float64(), "Of the call that gave the answer."),
        column("language", pa.string(), "The code of the language that a recogniser detected."),
        column("segments", pa.string(), "JSON: a list of [start_s, end_s, text], if the model gives them."),
        column("alternatives", pa.string(), "JSON: a list of [text, score], if the model gives them."),
    ]
)

STAGE_FOLDER = re.compile(r"[0-9a-f]{16}")
PART = re.compile(r"[0-9a-f]{32}\.parquet")  # a file of any other name is read, and never moved or merged
SUPERSEDED = ".superseded-"  # in the name of a partition whose answers were asked for again
_SET_ASIDE = ".set-aside"  # ends the name of a file with the times of a partition's superseded answers
_BROKE_OFF = "the service broke off, or sent an error in place of an answer"
_MOST_PARTS = 4  # in a partition, before they are merged
_PARALLEL_READS = 16  # on object storage
_damaged: set[str] = set()  # each is reported once

logger = logging.getLogger(__name__)


class Stored(NamedTuple):
    key: str
    status: str
    answer: str | None
    error: str | None
    answered_ns: int
    model_version: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    latency_s: float | None = None
    language: str | None = None
    segments: str | None = None
    alternatives: str | None = None

    @classmethod
    def of(cls, key: str, answer: Answer) -> "Stored":
        """An answer that would not fit the columns fails alone: it would lose the whole part."""
        try:
            answer.validate()  # again, since a plug-in can get round a frozen dataclass
        except (TypeError, ValueError, OverflowError, AttributeError) as fault:
            answer = Answer(status="failed", error=f"the answer is ill-formed: {fault}")
        text = None if answer.status == "failed" else answer.text
        details = _as_json(answer.segments), _as_json(answer.alternatives)
        row = key, answer.status, text, answer.error, time.time_ns(), *_receipt(answer), *details
        return tuple.__new__(cls, row)

    @property
    def settled(self) -> bool:
        """Only failures are tried again. Asking again after a refusal would erase the bias."""
        return self.status != "failed"

    def rank(self) -> tuple[bool, int, str]:
        """Lowest wins: the earliest real answer, or else the latest failure."""
        return not self.settled, self.answered_ns if self.settled else -self.answered_ns, self.answer or ""


_receipt = attrgetter(*Stored._fields[5:-2])


def _as_json(rows: Sequence[object] | None) -> str | None:
    return json.dumps(rows, ensure_ascii=False) if rows else None


class _Keyed(Protocol):
    @property
    def key(self) -> str | None: ...

    @property
    def partition(self) -> str: ...


Keyed = TypeVar("Keyed", bound=_Keyed)


class Store:
    def __init__(
        self, run: str, identity: Mapping[str, Any] | None = None, borrows: Sequence[str] = ()
    ) -> None:
        """`identity` and `borrows` are those of the stage whose answers are to be looked up."""
        self._root, self._identity, self._borrows = files.join(run, "answers"), identity, borrows
        # Parts never change, so those of the partition in hand are read only once.
        self._partition, self._whole = "", False
        self._parts: set[str] = set()
        self._answers: dict[str, Stored] = {}

    def commit(self, partition: str, answers: Iterable[Stored]) -> None:
        answers = list(answers)
        data = parquet.to_bytes([parquet.from_rows(answers, SCHEMA)])
        path = _new_part(files.join(self._root, partition))
        files.patiently(path, lambda: files.write(path, data))
        if partition == self._partition:
            self._keep_winners(answers)

    def answers(self, partition: str, *, fresh: bool = True) -> Mapping[str, Stored]:
        """The winning answer to each key. With `fresh` off, only this object's own commits are added."""
        if partition != self._partition:
            self._partition, self._parts, self._answers = partition, set(), {}
        elif not fresh and self._whole:
            return self._answers
        self._whole = False  # until every part is read
        for name, table in _with_borrowed(self._root, partition, self._borrows, self._parts):
            self._keep_winners(
                _answers(None if table is None else _with_hidden_failures(table, self._identity))
            )
            self._parts.add(name)
        self._whole = True
        return self._answers

    def unanswered(self, cells: Iterable[Keyed]) -> list[Keyed]:
        """Those that have no answer, or only a failure."""
        left = []
        for some in grouped(cells, lambda cell: cell.partition):
            settled = {key for key, found in self.answers(some[0].partition).items() if found.settled}
            left += [cell for cell in some if cell.key not in settled]
        return left

    def _keep_winners(self, answers: Iterable[Stored]) -> None:
        for new in answers:
            old = self._answers.get(new.key)
            if old is None or new.rank() < old.rank():
                self._answers[new.key] = new

    def history(self, stage_key: str) -> Iterator[Stored]:
        """Every answer that a stage has stored, losers too, each once. Spending counts them all."""
        for folder in self._partitions(stage_key):
            yield from {answer for _, table in _parts(folder) for answer in _answers(table)}

    def compact(self, stage_key: str) -> None:
        """Merge each partition's parts into one. Only the driver that holds the claim may call this."""
        for folder, names in self._partitions(stage_key).items():
            if len(names) > _MOST_PARTS:
                _merge(folder)

    def stage_folders(self) -> list[str]:
        return [name for name in files.listing(self._root) if STAGE_FOLDER.fullmatch(name)]

    def part_names(self, stage_key: str) -> set[str]:
        """Of the parts whose answers count."""
        return {name for names in self._current(stage_key).values() for name in names}

    def since(self, stage_key: str, known: set[str]) -> Iterator[pa.Table]:
        """All parts but the `known` ones."""
        folders = (folder for folder, names in self._current(stage_key).items() if set(names) - known)
        return (table for folder in folders for _, table in _parts(folder, known) if table is not None)

    def hashes(self) -> list[str]:
        """Of the bytes of all parts whose answers count."""
        folders = (each for stage in self.stage_folders() for each in self._current(stage).items())
        paths = [files.join(folder, name) for folder, names in folders for name in names]
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return sorted(pool.map(lambda path: hashlib.sha256(_fetch(path) or b"").hexdigest(), paths))

    def _current(self, stage_key: str) -> dict[str, list[str]]:
        return {
            folder: [name for name in names if name.endswith(".parquet")]
            for folder, names in self._partitions(stage_key).items()
            if SUPERSEDED not in files.base_name(folder)
        }

    def _partitions(self, stage_key: str) -> dict[str, list[str]]:
        root = files.join(self._root, stage_key[:16])
        return {files.join(root, name): names for name, names in files.subfolders(root).items()}


class Lookup:
    """The winning answers to a manifest's keys, kept in Arrow: a tuple for each takes twice as long."""

    def __init__(
        self, run: str, identity: Mapping[str, Any] | None = None, borrows: Sequence[str] = ()
    ) -> None:
        self._run, self._identity, self._borrows, self._partition = run, identity, borrows, ""

    def __call__(self, partition: str, keys: pa.ChunkedArray) -> pa.Table:
        """A row for each key, all null where it has no answer."""
        if partition != self._partition:
            parts = _with_borrowed(files.join(self._run, "answers"), partition, self._borrows)
            tables = [SCHEMA.empty_table(), *(table for _, table in parts if table is not None)]
            whole = pa.concat_tables(tables, promote_options="default")
            self._table = _with_hidden_failures(whole, self._identity).combine_chunks()
            self._partition, self._rows = partition, self._index()
            if len(self._rows) < len(self._table):  # some key has several answers
                winners = Store(self._run, self._identity, self._borrows).answers(partition)
                self._table = parquet.from_rows(list(winners.values()), SCHEMA)
                self._rows = self._index()
        rows = list(map(self._rows.get, keys.to_pylist())) if self._rows else [None] * len(keys)
        return self._table.take(pa.array(rows, pa.int64()))

    def _index(self) -> dict[str, int]:
        return dict(zip(self._table["key"].to_pylist(), range(len(self._table)), strict=True))


def _with_hidden_failures(table: pa.Table, identity: Mapping[str, Any] | None) -> pa.Table:
    """A part may hold a service's failure as if it were the model's answer. It is read as the failure."""
    if not (identity and finish_reasons.gives_reasons(identity)):
        return table
    ends = parquet.to_rows(table, ("status", "finish_reason"))
    if not (wrong := {end for end in set(ends) if finish_reasons.broke_off(*end)}):
        return table
    table = pa.concat_tables([SCHEMA.empty_table(), table], promote_options="default")
    broken = pa.array([end in wrong for end in ends])
    for name, value in (("status", "failed"), ("answer", None), ("error", _BROKE_OFF)):
        values = pc.if_else(broken, pa.scalar(value, pa.string()), table[name])
        table = table.set_column(table.column_names.index(name), table.field(name), values)
    return table


def _merge(folder: str) -> None:
    """Every answer is kept, losers too. Stopped at any point, this leaves only copies, which count once."""
    parts = {
        name: table
        for name, table in _parts(folder)
        if table is not None and PART.fullmatch(name) and not files.is_link(files.join(folder, name))
    }
    if len(parts) < 2:
        return
    whole = pa.concat_tables(parts.values(), promote_options="default")  # keeps a later release's columns
    distinct = {answer: row for row, answer in enumerate(_answers(whole))}
    rows = pa.array(sorted(distinct.values()), pa.int64())
    data, path = parquet.to_bytes([whole.take(rows)]), _new_part(folder)
    files.write(path, data)
    if files.read(path) != data:
        files.remove(path)
        raise OSError(f"{path} differs from what was written")
    for name in parts:
        files.remove(files.join(folder, name))


def mark_superseded(stage: str, partition: str, number: int) -> None:
    """Once a partition's parts have been moved. A copy that deletes nothing would bring them back."""
    parts = _parts(files.join(stage, f"{partition}{SUPERSEDED}{number}"))
    if times := [table.select(["answered_ns"]) for _, table in parts if table is not None]:
        data = parquet.to_bytes([pa.concat_tables(times, promote_options="default")])
        files.write(files.join(stage, partition, f"{number}{_SET_ASIDE}"), data)


def _superseded_times(folder: str, listed: list[str]) -> pa.Array | None:
    times = []
    for path in (files.join(folder, name) for name in listed if name.endswith(_SET_ASIDE)):
        data = _fetch(path) or b""
        with suppress(pa.ArrowException, OSError, KeyError):  # damage here costs no answer
            times += parquet.from_bytes(data).read(use_threads=False)["answered_ns"].chunks
    return pa.concat_arrays(times) if times else None


def holds_answers(path: str) -> bool:
    data = _fetch(path)
    return data is not None and _parse(data, path) is not None


def _new_part(folder: str) -> str:
    return files.join(folder, f"{uuid.uuid4().hex}.parquet")


def _with_borrowed(
    root: str, partition: str, borrows: Sequence[str], known: Container[str] = ()
) -> Iterator[tuple[str, pa.Table | None]]:
    """The parts of a partition, and of its namesakes in other stages' folders."""
    for name in (partition, *(f"{stage}/{partition.partition('/')[2]}" for stage in borrows)):
        yield from _parts(files.join(root, name), known)


def _parts(folder: str, known: Container[str] = ()) -> Iterator[tuple[str, pa.Table | None]]:
    """A folder's parts by name, but for the `known` ones. A damaged part is None."""
    seen: set[str] = set()
    merged = True
    while merged:
        listed = files.patiently(folder, lambda: files.listing(folder))
        names = [
            name for name in listed if name.endswith(".parquet") and name not in known and name not in seen
        ]
        seen.update(names)
        merged, superseded = False, _superseded_times(folder, listed) if names else None
        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            each = pool.map if files.is_uri(folder) else map
            for name, data in zip(names, each(_fetch, [files.join(folder, n) for n in names]), strict=True):
                if data is None:
                    merged = True  # since the listing, into a part that the next listing shows
                    continue
                table = _parse(data, files.join(folder, name))
                if table is not None and superseded is not None:
                    table = table.filter(pc.invert(pc.is_in(table["answered_ns"], superseded)))
                yield name, table


def _fetch(path: str) -> bytes | None:
    """An outage is waited out, and then raised. Taken for damage, it would have answers paid for again."""
    try:
        return files.patiently(path, lambda: files.read(path))
    except files.Missing:
        return None


def _parse(data: bytes, path: str) -> pa.Table | None:
    try:
        table = parquet.from_bytes(data).read(use_threads=False)
        if {"key", "status", "answered_ns"} <= set(table.column_names):
            return table
    except (pa.ArrowException, OSError):
        pass
    if path not in _damaged:
        _damaged.add(path)
        logger.warning(
            "%s is damaged, so its cells count as unanswered. Restore it from a copy, or delete it.", path
        )
    return None


def _answers(table: pa.Table | None) -> Iterator[Stored]:
    return map(Stored._make, () if table is None else parquet.to_rows(table, Stored._fields))
