"""Which answers a run asked for, and which it reused. They are told apart by their parts, not by clocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from avgrid.models.base import grouped
from avgrid.runs.folder import RunFolder
from avgrid.runs.store import Store
from avgrid.study.stages import Stage


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """Cells that are alike share one answer, which counts once."""

    asked: int
    failed: int  # of those asked
    reused: int
    oldest: datetime | None  # of those reused
    newest: datetime | None

    def __str__(self) -> str:
        failed = f" ({self.failed:,} failed)" if self.failed else ""
        answers = "answer" if self.asked == 1 else "answers"
        text = f"Asked for {self.asked:,} {answers}{failed}, and reused {self.reused:,}"
        if not (self.oldest and self.newest):
            return f"{text}."
        times = dict.fromkeys(f"{time:%Y-%m-%d %H:%M}" for time in (self.oldest, self.newest))
        return f"{text} from {' to '.join(times)} UTC. `run --refresh MODEL` asks again."


class Census:
    """Made before anything is asked, and counted before parts are merged."""

    def __init__(self, folder: RunFolder, stages: Sequence[Stage]) -> None:
        self._folder, self._store = folder, Store(folder.path)
        self._alike = grouped(stages, lambda stage: stage.worded_key)  # those that may share answers
        folders = {name for stage in stages for name in stage.folders}
        self._before = {name: self._store.part_names(name) for name in folders}
        self.answered: set[str] = set()  # once counted: the keys of the stages that got a new answer

    def count(self) -> Reuse:
        asked = failed = reused = 0
        times: list[int] = []
        for alike in self._alike:
            new_answers = {name: self._new(name) for name in {name for s in alike for name in s.folders}}
            self.answered |= {stage.key for stage in alike if len(new_answers[stage.folders[0]][1])}
            tried, settled = (_distinct([*parts]) for parts in zip(*new_answers.values(), strict=True))
            asked += len(tried)
            failed += len(tried) - len(settled)
            old, earlier = [], [s for s in alike if any(self._before[name] for name in s.folders)]
            for keys, answered_ns in self._in_use(earlier):
                new = np.searchsorted(settled, keys) < np.searchsorted(settled, keys, "right")
                if not new.all():
                    old.append(keys[~new])
                    times += [answered_ns[~new].min(), answered_ns[~new].max()]
            reused += len(_distinct(old))
        ends = [datetime.fromtimestamp(end(times) / 1e9, UTC) if times else None for end in (min, max)]
        return Reuse(asked=asked, failed=failed, reused=reused, oldest=ends[0], newest=ends[1])

    def _new(self, folder: str) -> tuple[np.ndarray, np.ndarray]:
        """The keys that were tried, and those that got an answer."""
        tried, settled = [], []
        for part in self._store.since(folder, self._before[folder]):
            tried.append(keys := _short(part["key"]))
            settled.append(keys[pc.not_equal(part["status"], "failed").to_numpy()])
        return _distinct(tried), _distinct(settled)

    def _in_use(self, stages: Sequence[Stage]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for block in (block for stage in stages for block in self._folder.blocks(stage.name)):
            stored = block.stored.select(["key", "answered_ns"]).filter(block.settled())
            yield _short(stored["key"]), stored["answered_ns"].to_numpy()


def _short(keys: pa.ChunkedArray) -> np.ndarray:
    """64 bits of each are enough to count them. As text, ten million would take over a gigabyte."""
    return np.fromiter(map(hash, keys.to_pylist()), np.int64, len(keys))


def _distinct(parts: list[np.ndarray]) -> np.ndarray:
    """In order."""
    keys = np.concatenate([np.empty(0, np.int64), *parts])
    keys.sort()
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
