"""Seeded networks of the released shapes. They are not the released weights, and say nothing of accuracy."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from avgrid.nets.flamingo import Sizes, WhisperFlamingo
from avgrid.nets.wav2lip import Wav2Lip

SIZES = {"medium": Sizes(1024, 24), "small": Sizes(768, 12), "toy": Sizes(64, 1, 1, 64)}


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _seeded(name: str, like: Tensor, generator: torch.Generator) -> Tensor:
    """Activations stay near 1 and the gates are open. Zeros would run faster than real weights."""
    if not like.is_floating_point():
        return torch.zeros(like.shape, dtype=like.dtype)
    middle, spread = 0.0, math.sqrt(3 / math.prod(like.shape[1:]))
    if name.endswith(("bias", "running_mean")):
        spread = 0.1
    elif name.endswith(("relu1.weight", "relu2.weight", "frontend3D.2.weight")):
        middle, spread = 0.25, 0.1
    elif like.dim() <= 1 or name.endswith("weight_g"):
        middle, spread = 1.0, 0.2
    elif name.endswith("positional_embedding"):
        spread = 1.0
    return torch.empty(like.shape).uniform_(middle - spread, middle + spread, generator=generator)


def _checkpoint(path: Path, shapes: nn.Module) -> Path:
    if not path.exists():
        generator, partial = torch.Generator().manual_seed(0), path.with_suffix(".part")
        state = {name: _seeded(name, like, generator) for name, like in shapes.state_dict().items()}
        torch.save({"state_dict": state}, partial)
        partial.rename(path)
    return path


def wav2lip(folder: Path) -> Path:
    with torch.device("meta"):
        shapes = Wav2Lip()
    return _checkpoint(folder / "wav2lip.pth", shapes)


def flamingo(folder: Path, size: str) -> Path:
    with torch.device("meta"):
        shapes = WhisperFlamingo(SIZES[size])
    return _checkpoint(folder / f"flamingo-{size}.pt", shapes)
