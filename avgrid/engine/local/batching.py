"""How many cells a worker takes at once: a given number, or as many as its GPU has memory for."""

import sys
import time
from typing import Any, NamedTuple, Self

FIRST_CELLS = 64  # until a batch has been measured
_MOST_CELLS = 1024  # a block seldom has more of one kind
_GROWTH = 4
_LONGEST_S = 10  # a batch in hand is lost at a death, and gets 20 s after a signal
_USABLE = 0.7  # of free memory. The rest is for long transcripts, and for gaps between allocations
_CALM_BATCHES = 100  # then a halved batch is doubled again: one long clip should not slow all the rest


class GpuMemory:
    """What PyTorch holds and could get, on a GPU of which this worker may have only a fraction."""

    def __init__(self, cuda: Any, fraction: float) -> None:
        self._cuda, self._fraction = cuda, min(fraction, 1)

    @classmethod
    def of(cls, gpus: float) -> Self | None:
        """None unless PyTorch is at work on a GPU in this process."""
        torch = sys.modules.get("torch")
        return cls(torch.cuda, gpus) if gpus and torch and torch.cuda.is_initialized() else None

    def free(self) -> float:
        """This worker's fraction of what no one uses, its own cache included."""
        cached = self._cuda.memory_reserved() - self._cuda.memory_allocated()
        return self._fraction * (self._cuda.mem_get_info()[0] + cached)

    def start_measuring(self) -> int:
        """Returns what is in use now."""
        self._cuda.reset_peak_memory_stats()
        return self._cuda.memory_allocated()

    def peak(self) -> int:
        return self._cuda.max_memory_allocated()

    def release_cache(self) -> None:
        self._cuda.empty_cache()


class _Measured(NamedTuple):
    cells: int  # that fit, in memory and in time
    samples: int  # of their sound


class BatchSize:
    def __init__(self, fixed: int | None, memory: GpuMemory | None = None) -> None:
        self._fixed, self._memory = fixed, memory
        self._measured: _Measured | None = None
        self._in_hand: tuple[int, int, int, float] | None = None
        self._ceiling: int | None = None  # since memory ran out
        self._calm = 0

    def cells(self, samples: int = 0) -> int:
        """For cells whose sound is this long. Shorter ones get no more, since some models pad them."""
        size = self._fixed or FIRST_CELLS
        if measured := self._measured:
            size = max(1, measured.cells * measured.samples // max(samples, measured.samples))
        return min(size, self._ceiling or size)

    def begin(self, cells: int, samples: int) -> None:
        """Start to measure a batch."""
        self._in_hand = None
        # In the few cells that end a block, what any batch needs would be taken for what each cell does.
        if self._memory and not self._fixed and 2 * cells >= self.cells(samples):
            self._in_hand = cells, samples, self._memory.start_measuring(), time.monotonic()

    def succeeded(self) -> None:
        if self._memory and self._in_hand:
            cells, samples, before, start = self._in_hand
            if (needed := self._memory.peak() - before) > 0:  # a model that is not PyTorch's shows none
                in_memory = cells * _USABLE * self._memory.free() / needed
                in_time = max(FIRST_CELLS, cells * _LONGEST_S / max(time.monotonic() - start, 1e-3))
                fitting = min(in_memory, in_time, _GROWTH * cells, _MOST_CELLS)
                self._measured = _Measured(int(fitting), max(1, samples))
        self._calm += 1
        if self._ceiling and self._calm >= _CALM_BATCHES:
            self._ceiling, self._calm = 2 * self._ceiling, 0

    def ran_out(self, fitting: int) -> None:
        self._ceiling, self._calm = fitting, 0
        if self._memory:
            self._memory.release_cache()
