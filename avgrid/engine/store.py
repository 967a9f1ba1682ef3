"""The answer store: immutable parquet parts that appear atomically, in one folder per model and clip."""

import logging
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from avgrid import files
from avgrid.engine import parquet
from avgrid.engine.parquet import column
from avgrid.models.base import STATUSES, Answer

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
    ]
)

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

    @classmethod
    def of(cls, key: str, answer: Answer) -> "Stored":
        text = None if answer.status == "failed" else _storable(answer.text)
        receipt = (getattr(answer, name) for name in cls._fields[5:])
        return cls(
            key, answer.status, text, answer.error and _storable(answer.error), time.time_ns(), *receipt
        )

    @property
    def settled(self) -> bool:
        """Only failures are tried again. Asking again after a refusal would erase the bias."""
        return self.status != "failed"

    def rank(self) -> tuple[bool, int, str]:
        """Lowest wins: the earliest real answer, or else the latest failure."""
        return not self.settled, self.answered_ns if self.settled else -self.answered_ns, self.answer or ""


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()  # a lone surrogate would lose the whole part


class Store:
    def __init__(self, run: str) -> None:
        self._root = files.join(run, "answers")
        # Parts never change, so those of the partition in hand are read only once.
        self._partition = ""
        self._parts: set[str] = set()
        self._answers: dict[str, Stored] = {}

    def commit(self, partition: str, answers: Iterable[Stored]) -> None:
        data = parquet.to_bytes([parquet.from_rows(list(answers), SCHEMA)])
        files.write(files.join(self._root, partition, f"{uuid.uuid4().hex}.parquet"), data)

    def answers(self, partition: str, *, fresh: bool = True) -> Mapping[str, Stored]:
        """The winning answer to each key. With `fresh` off, asking twice in a row lists the folder once."""
        if partition != self._partition:
            self._partition, self._parts, self._answers = partition, set(), {}
        elif not fresh:
            return self._answers
        folder = files.join(self._root, partition)
        for name in files.listing(folder):
            if name.endswith(".parquet") and name not in self._parts:
                for new in _read_part(files.join(folder, name)):
                    old = self._answers.get(new.key)
                    if old is None or new.rank() < old.rank():
                        self._answers[new.key] = new
                self._parts.add(name)
        return self._answers

    def history(self, stage_key: str) -> Iterator[Stored]:
        """Every answer that a stage has stored, losers too, each once. Spending counts them all."""
        root = files.join(self._root, stage_key[:16])
        for folder in (files.join(root, name) for name in files.listing(root)):
            parts = (name for name in files.listing(folder) if name.endswith(".parquet"))
            yield from {answer for name in parts for answer in _read_part(files.join(folder, name))}


def _read_part(path: str) -> list[Stored]:
    try:
        table = parquet.open_file(path).read(use_threads=False)
    except (pa.ArrowException, OSError):
        logger.warning(
            "%s is damaged, so its cells count as unanswered. Restore it from a copy, or delete it.", path
        )
        return []
    return [Stored(*row) for row in parquet.to_rows(table, Stored._fields)]
