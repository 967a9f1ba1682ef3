"""How many tokens to reserve for a call, as a multiple of its estimate, from the bills of recent ones."""

import math
from collections import deque

import numpy as np

_REMEMBERED = 200
_COVERED = 0.95  # of calls, by the most that one reserves. A single runaway reply should not idle the quota
_MARGIN = 3  # standard deviations of the sum of the calls in flight
_ENOUGH = 50  # bills, to know their spread
_IN_RUNS = 0.25  # a correlation between neighbouring calls that chance hardly gives


class TokenReserve:
    def __init__(self) -> None:
        self._bills: deque[tuple[float, float, float]] = deque(maxlen=_REMEMBERED)

    def add(self, miss: float, started: float, ended: float) -> None:
        """`miss` is billed over estimated."""
        self._bills.append((started, ended - started, miss))

    def scale(self, in_flight: int) -> float:
        """Only the sum of the calls in flight must be covered, and many independent ones even out."""
        if not self._bills:
            return 1
        _, seconds, misses = np.array(sorted(self._bills)).T
        large = float(np.sort(misses)[int(_COVERED * len(misses))])
        moves = misses - misses.mean()
        if len(misses) < _ENOUGH or moves[1:] @ moves[:-1] >= _IN_RUNS * (moves @ moves):
            return large
        # A slow call is in flight for longer, and long replies are slow.
        weights = (seconds + 1e-3) / (seconds + 1e-3).sum()
        mean = weights @ misses
        variance = weights @ (misses - mean) ** 2
        doubt = variance / in_flight + weights**2 @ (misses - mean) ** 2  # of their mean, and of ours
        return min(large, float(mean) + _MARGIN * math.sqrt(doubt))
