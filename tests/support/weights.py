"""Seeded weights, by the recipe with which the golden vectors were made (tests/golden/README.md)."""

import json
import math
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch

GOLDEN = Path(__file__).parents[1] / "golden"


def golden_json(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


def golden(name):
    return dict(np.load(GOLDEN / f"{name}.npz"))


def sinusoids(length, width):
    angles = np.arange(length)[:, None] * np.exp(-np.log(10_000) * np.arange(width // 2) / (width // 2 - 1))
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)


def tensor(name, shape):
    if name.endswith("num_batches_tracked"):
        return torch.zeros(shape, dtype=torch.long)
    u = 2 * np.random.default_rng(zlib.crc32(name.encode())).random(shape) - 1
    if name == "encoder.positional_embedding":
        value = sinusoids(*shape)
    elif name.endswith("running_var"):
        value = 1 + 0.5 * u
    elif name.endswith(("running_mean", "bias")):
        value = 0.1 * u
    elif name.endswith(("attn_gate", "ff_gate", "video_projection_scalar")):
        value = 0.75 + 0.25 * u
    elif name == "decoder.positional_embedding":
        value = 2 * u
    elif name.endswith(("relu1.weight", "relu2.weight", "frontend3D.2.weight")):
        value = 0.25 + 0.1 * u
    elif name.endswith("weight_g") or len(shape) == 1:
        value = 1 + 0.2 * u
    else:
        value = u * math.sqrt(3 / math.prod(shape[1:]))
    return torch.from_numpy(np.asarray(value, dtype=np.float32))


@cache
def state(keys):
    """The state dict for one of the golden files of names and shapes. Copy it before changing it."""
    shapes = {name.removeprefix("model."): shape for name, shape in golden_json(keys).items()}
    return {name: tensor(name, tuple(shape)) for name, shape in shapes.items()}
