"""The batch size, beside a stand-in for PyTorch's account of a GPU's memory."""

import pytest

from avgrid.engine.local import batching
from avgrid.engine.local.batching import BatchSize, GpuMemory

GB, SECOND = 10**9, 16_000


class Cuda:
    """3 GB of weights. A batch takes 1 GB, and 4 MB for each second of each cell."""

    def __init__(self, total_gb, others_gb=0):
        self.total, self.others, self.peak, self.reserved = total_gb * GB, others_gb * GB, 0, 3 * GB

    def run(self, cells, seconds):
        self.peak = 4 * GB + cells * seconds * 4_000_000
        self.reserved = max(self.reserved, self.peak)
        assert self.peak + self.others <= self.total, "out of memory"

    def mem_get_info(self):
        return self.total - self.others - self.reserved, self.total

    def memory_allocated(self):
        return 3 * GB

    def memory_reserved(self):
        return self.reserved

    def reset_peak_memory_stats(self):
        self.peak = 3 * GB

    def max_memory_allocated(self):
        return self.peak


def sizes(cuda, lengths, share=1, fixed=None, size=None):
    size, found = size or BatchSize(fixed, GpuMemory(cuda, share)), []
    for seconds in lengths:
        found.append(size.cells(seconds * SECOND))
        size.begin(found[-1], seconds * SECOND)
        cuda.run(found[-1], seconds)
        size.succeeded()
    return found


@pytest.mark.parametrize(
    ("total", "others", "share"), [(8, 0, 1), (24, 0, 1), (24, 12, 1), (24, 1, 0.5), (24, 0, 0.125)]
)
def test_it_grows_to_fill_most_of_what_is_free_and_shrinks_for_a_long_clip(total, others, share):
    cuda = Cuda(total, others)
    sizes(cuda, [5] * 8, size=(size := BatchSize(None, GpuMemory(cuda, share))))
    free = share * (total - others - 3) * GB
    assert 0.6 * free < cuda.peak - 3 * GB <= 0.7 * free
    sizes(cuda, [30, 2, 2, 2, 30, 5], size=size)
    assert cuda.reserved - 3 * GB <= free


def test_a_large_gpu_is_reached_in_a_few_batches_and_a_given_size_is_kept():
    assert sizes(Cuda(80), [5] * 4) == [64, 256, 1024, 1024]
    assert sizes(Cuda(80), [5] * 3, fixed=10) == [10] * 3


def test_the_last_few_cells_of_a_block_do_not_shrink_it():
    cuda = Cuda(24)
    before = sizes(cuda, [5] * 8, size=(size := BatchSize(None, GpuMemory(cuda, 1))))[-1]
    size.begin(2, 5 * SECOND)
    cuda.run(2, 5)
    size.succeeded()
    assert size.cells(5 * SECOND) >= before


def test_a_slow_model_does_not_get_batches_that_take_minutes(monkeypatch):
    clock = iter(range(0, 10_000, 32))
    monkeypatch.setattr(batching, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    assert sizes(Cuda(80), [5] * 3) == [64] * 3


def test_a_model_that_pytorch_does_not_see_stays_at_the_first_size():
    cuda = Cuda(80)
    cuda.run = lambda cells, seconds: None
    assert sizes(cuda, [5] * 3) == [64] * 3
