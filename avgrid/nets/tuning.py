"""Ways to run the same networks faster.

Those that only pay on a GPU are off unless AVGRID_GPU_TUNING names them, since none has yet run on one.
"""

import os
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, TypeVar, cast, get_args

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Tuning = Literal["crops", "graphs", "compile"]
VARIABLE = "AVGRID_GPU_TUNING"

Function = TypeVar("Function", bound=Callable[..., Tensor])


def wanted(tuning: Tuning) -> bool:
    names = set(os.environ.get(VARIABLE, "").replace(",", " ").split())
    if unknown := names - {"all", *get_args(Tuning)}:
        raise ValueError(
            f"{VARIABLE} holds '{min(unknown)}'. Give all, or any of {', '.join(get_args(Tuning))}."
        )
    return bool(names & {tuning, "all"})


def fold_norms(net: nn.Module) -> None:
    """Merge each batch norm into the convolution declared before it. Lower the precision afterwards."""
    for parent in list(net.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                assert isinstance(conv, nn.Conv2d | nn.Conv3d | nn.ConvTranspose2d)
                folded = fuse_conv_bn_eval(conv, norm.float(), transpose=conv.transposed)
                if folded.weight.dim() == 4:
                    folded.weight.data = folded.weight.data.contiguous(memory_format=torch.channels_last)
                setattr(parent, first, folded.requires_grad_(False))
                setattr(parent, second, nn.Identity())


def compiled(function: Function) -> Function:
    """Compiled for any size, because each face's window and each clip's length would otherwise be a shape."""
    if not wanted("compile"):
        return function
    # Wav2Lip's stages share their code, and each counts against this limit.
    torch._dynamo.config.recompile_limit = max(64, torch._dynamo.config.recompile_limit)
    return cast(Function, torch.compile(function, dynamic=True))


def recorded(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`step` as a CUDA graph, which launches its thousand kernels as one.

    `step` must read only tensors that are updated in place, and be safe to repeat.
    """
    if device.type != "cuda":
        return step
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # libraries set up their workspaces on first use, which cannot be recorded
        stream.synchronize()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            output = step()
        finally:
            graph.capture_end()
    torch.cuda.current_stream().wait_stream(stream)

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
