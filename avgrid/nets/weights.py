"""Strict loading of checkpoints. A tensor that is skipped would give plausible, wrong answers."""

import warnings
from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn

Net = TypeVar("Net", bound=nn.Module)


class CheckpointError(ValueError):
    """The file does not hold the network that it should."""


def read_state(path: str, *, torchscript: bool = False) -> dict[str, Tensor]:
    """A checkpoint's tensors, without the prefixes that training wrappers add."""
    try:
        if torchscript:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # deprecated, but the only reader of these files
                state = torch.jit.load(path, map_location="cpu").state_dict()
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # torch reports a damaged file with half a dozen exception types
        raise CheckpointError(
            f"it is damaged, or holds more than tensors ({type(error).__name__})"
        ) from error
    if isinstance(state, Mapping):
        state = state.get("state_dict", state)
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) and isinstance(value, Tensor) for name, value in state.items()
    ):
        raise CheckpointError("it holds no state dict")
    return {name.removeprefix("module.").removeprefix("model."): value for name, value in state.items()}


def load_strictly(net: Net, state: Mapping[str, Tensor]) -> Net:
    """Give `net`, which may be on the meta device, exactly these tensors."""
    wanted = net.state_dict()
    faults = {
        "missing": [name for name in wanted if name not in state],
        "unexpected": [name for name in state if name not in wanted],
        "of another shape": [n for n in wanted if n in state and state[n].shape != wanted[n].shape],
    }
    if found := [f"{len(names)} {fault} (first: {names[0]})" for fault, names in faults.items() if names]:
        raise CheckpointError("its tensors do not fit the network: " + ", ".join(found))
    net.load_state_dict(state, assign=True)
    return net.requires_grad_(False).eval()
