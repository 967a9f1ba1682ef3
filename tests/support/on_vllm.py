"""Settings and requests for the tests of `type: vllm`."""

import hashlib

import numpy as np

from avgrid.models.base import Request
from avgrid.models.vllm.model import Vllm

# What the engine needs on a CPU without its compiled kernels.
ON_CPU = {
    "enforce_eager": True,
    "max_num_seqs": 4,
    "kv_cache_memory_bytes": 2**26,
    "compilation_config": {"custom_ops": ["none"]},
    "skip_mm_profiling": True,
    "max_model_len": 2048,
}
WHISPER_ON_CPU = ON_CPU | {
    "max_model_len": 448,
    "max_num_batched_tokens": 2048,  # its encoder's 1,500 positions must fit
    "kv_cache_memory_bytes": 2**28,
}


def planned(model, engine=None, **settings):
    settings = Vllm(model=str(model), precision="float32", engine=ON_CPU | (engine or {}), **settings)
    settings.identify({})
    return settings


def sound(seed, seconds=2.0):
    """A tone with a wobble of its own, so that its spectrum is unlike another's."""
    time = np.arange(int(seconds * 16_000)) / 16_000
    return (0.3 * np.sin(2 * np.pi * 300 * (seed + 1) * time + 40 * np.sin((seed + 3) * time))).astype("f4")


def picture(seed):
    return video(seed, 1 / 25)[0]


def video(seed, seconds=2.0):
    coarse = np.random.default_rng(seed).integers(0, 256, (round(seconds * 25), 4, 4, 3), dtype=np.uint8)
    return coarse.repeat(16, axis=1).repeat(16, axis=2)


def request(text="Say", **fields):
    """As a worker makes it: with read-only arrays, and keys that follow their content."""

    def key(*names):
        arrays = [fields[name] for name in names if name in fields]
        for array in arrays:
            array.flags.writeable = False
        return hashlib.sha256(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest() if arrays else None

    return Request(text=text, audio_key=key("audio"), picture_key=key("image", "image2", "frames"), **fields)
