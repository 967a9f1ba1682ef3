"""The models that benchmarks add, as plug-ins."""

import time
import zlib
from collections.abc import Set
from pathlib import Path
from typing import Literal

from avgrid.models.base import Answer, Answerer, Input, Model, Request
from avgrid.models.local.flamingo import Flamingo

RUNAWAY_TOKENS = 224


class Idle(Model):
    """Is sent a sound and a face, and does nothing with them."""

    def consumes(self) -> Set[Input]:
        return {"audio", "image"}

    def load(self, device: str) -> Answerer:
        return lambda requests: [Answer("nothing")] * len(requests)


class PacedFlamingo(Flamingo):
    """The product's adapter. Seeded weights never stop by themselves, so this sets each cell's length."""

    type: Literal["paced_flamingo"] = "paced_flamingo"  # type: ignore[assignment]
    runaway_share: float = 0
    clock: str  # a file that gets the times at which each worker began and finished loading

    def _token_limit(self, request: Request) -> int:
        draw = zlib.crc32(f"{request.audio_key}{request.picture_key}".encode()) / 2**32
        return RUNAWAY_TOKENS if draw < self.runaway_share else self.max_tokens

    def load(self, device: str) -> Answerer:
        import torch  # noqa: F401  # no worker can begin before this

        start = time.time()
        answerer = super().load(device)
        with Path(self.clock).open("a") as file:
            file.write(f"{start} {time.time()}\n")
        return answerer
