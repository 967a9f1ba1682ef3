"""Work on a second CUDA stream: copies that overlap with compute, and steps recorded as CUDA graphs."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from avgrid.nets.tuning import Tuning


class Streams:
    """Without a GPU, or with its tuning off, each method does the plain thing."""

    def __init__(self, device: torch.device, tuning: Tuning | None = None) -> None:
        self.device, self.tuning = device, tuning or Tuning()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._first_graph: torch.cuda.CUDAGraph | None = None  # keeps alive the memory pool that all share

    @cached_property
    def _copying(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    @cached_property
    def _recording(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    def _overlaps(self) -> bool:
        return "copies" in self.tuning and self.device.type == "cuda"

    def upload(self, frames: Sequence[np.ndarray]) -> Tensor:
        """Stack uint8 arrays on the device, while it is still at work on what came before."""
        if not self._overlaps():
            return torch.from_numpy(np.stack(frames)).to(self.device)
        pinned = torch.empty((len(frames), *frames[0].shape), dtype=torch.uint8, pin_memory=True)
        np.stack(frames, out=pinned.numpy())
        computing = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(self._copying):
            stacked = pinned.to(self.device, non_blocking=True)
        computing.wait_stream(self._copying)
        stacked.record_stream(computing)  # or the next copy could reuse its memory while it is being read
        return stacked

    def download(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        """Start a copy to the host, and return a function that waits for it."""
        if not self._overlaps():
            array = tensor.cpu().numpy()
            return lambda: array
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        self._copying.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self._copying):
            pinned.copy_(tensor, non_blocking=True)
        copied = self._copying.record_event()
        tensor.record_stream(self._copying)

        def wait() -> np.ndarray:
            copied.synchronize()
            return pinned.numpy()

        return wait

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """Take `step` once, and return it as a CUDA graph, which launches its thousand kernels as one.

        `step` must change its tensors in place, and never wait for the device. The graph replaces the last.
        """
        if "graphs" not in self.tuning or self.device.type != "cuda":
            step()
            return step
        # A graph's end frees its stream's cuBLAS workspace, so the last must end before the next begins.
        # For that, nothing but this object may hold one.
        self._graph = torch.cuda.CUDAGraph()
        computing = torch.cuda.current_stream(self.device)
        self._recording.wait_stream(computing)
        try:
            with torch.cuda.stream(self._recording):
                step()  # libraries set up their workspaces on first use, which cannot be recorded
                self._recording.synchronize()
                pool = self._first_graph.pool() if self._first_graph else None
                self._graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    step()  # only noted, not run
                finally:
                    self._graph.capture_end()
        finally:
            computing.wait_stream(self._recording)
        self._first_graph = self._first_graph or self._graph
        return self._replay

    def _replay(self) -> None:
        assert self._graph
        self._graph.replay()
