"""Sharing a CPU's cores between the two halves of a batch."""

import copy
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from avgrid.models.base import Answer, Answerer, Request


def on(device: str, net: Any, answerer: Callable[[Any], Answerer]) -> Answerer:
    if device != "cpu":
        return answerer(net)
    # `generate` may keep state on its model, so the twin has modules of its own, and the same weights.
    twin = copy.deepcopy(net, {id(tensor): tensor for tensor in (*net.parameters(), *net.buffers())})
    return _InHalves(answerer(net), answerer(twin))


class _InHalves:
    """On a CPU, each half of a batch gets half of the cores.

    Cores that share an operation wait for each other at its end, and all wait while Python prepares the next.
    """

    def __init__(self, *halves: Answerer) -> None:
        self._halves, self._threads = halves, ThreadPoolExecutor(len(halves))

    def __call__(self, requests: Sequence[Request]) -> Sequence[Answer]:
        import torch

        cores = torch.get_num_threads()
        if min(cores, len(requests)) < 2:
            return self._halves[0](requests)

        def answer(half: int) -> Sequence[Answer]:
            torch.get_num_threads()  # a thread's first call would undo the next line
            torch.set_num_threads(math.ceil(cores / 2))
            return self._halves[half](requests[half::2])

        futures = [self._threads.submit(answer, half) for half in (0, 1)]
        wait(futures)  # for both, even if one has raised
        torch.set_num_threads(cores)  # which is also what new threads start with
        answers = [Answer()] * len(requests)
        answers[0::2], answers[1::2] = (future.result() for future in futures)
        return answers
