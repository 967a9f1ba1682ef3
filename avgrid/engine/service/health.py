"""How a service's stage is doing: whether failed calls should stop it, and whether rendering slows it."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from avgrid.engine.control import Stop
from avgrid.models.services.charges import Bill
from avgrid.models.services.client import Kind

IN_A_ROW = 20  # refusals, spread over the clips: then the settings are at fault, and not the cells
_OUTAGE_ROUNDS = 5  # so that bad luck at a slow pace is no outage
_OUTAGE_CLIPS = 3
_LONGEST_PAUSE_S = 900
_RENDERING_WATCH_S = 30.0
_SATURATED = 0.9  # of the workers' time, spent rendering


class Spread(NamedTuple):
    """How varied the cells are that a stage begins with."""

    items: int = 1
    videos: frozenset[str] = frozenset()
    cells: float = math.inf
    answered: bool = False  # whether the stage has answers from earlier runs


class FailedCall(NamedTuple):
    """A call without an answer."""

    kind: Kind
    text: str
    delay_s: float | None = None
    took_s: float = 0
    bill: Bill | None = None  # None if it was free
    key: str = ""
    item: str = ""
    video: str = ""


class Health:
    def __init__(self, outage_s: float) -> None:
        self._outage_s, self.spread = outage_s, Spread()
        self.answered = False  # in this run
        self.set_aside: dict[str, str] = {}  # the items that are not asked about any more, and why
        self._excused: set[str] = set()
        self._failing_since = self._failed_at = -math.inf
        # Since the last answer:
        self._refused, self._refused_videos = Counter[str](), set[str]()
        self._failing = set[str]()
        self._rounds = self._unread = 0

    def excuse(self, keys: Iterable[str]) -> None:
        """These cells have failed before, while others were answered."""
        self._excused.update(keys)

    def success(self) -> None:
        self.answered, self._rounds, self._unread = True, 0, 0
        for since in (self._refused, self._refused_videos, self._failing):
            since.clear()

    def failure(self, call: FailedCall, now: float) -> Stop | None:
        kind, text = call.kind, call.text
        if kind == "denied":
            return Stop(turned_down(text), bad_input=not self.answered)
        if kind == "exhausted":
            return Stop(f"{text}. Run again when it is renewed.")
        if (delay_s := call.delay_s or 0) > _LONGEST_PAUSE_S:
            return Stop(f"the service asks for a wait of {delay_s / 60:,.0f} minutes ({text}).")
        if kind in ("rejected", "forbidden"):
            return self._refusal(call)
        if call.item in self.set_aside:
            return None
        if kind != "throttled":
            self._failing.add(call.item)
        if kind == "unreadable":
            self._unread += 1
            reason = f"{IN_A_ROW} replies in a row were paid for and could not be read ({text})."
            return self._stop_or_set_aside(reason, text) if self._unread >= IN_A_ROW else None
        if not self._is_outage(now - call.took_s, now):
            return None
        reason = f"the service has given no answer for {self._outage_s:g} s ({text})."
        return Stop(reason) if kind == "throttled" else self._stop_or_set_aside(reason, text)

    def _is_outage(self, began: float, now: float) -> bool:
        if began < self._failed_at:  # calls that were in flight together are one round
            return False
        self._rounds, self._failed_at = self._rounds + 1, now
        if self._rounds == 1:
            self._failing_since = began
        return self._rounds >= _OUTAGE_ROUNDS and now - self._failing_since >= self._outage_s

    def _stop_or_set_aside(self, reason: str, text: str) -> Stop | None:
        """A clip's many faces are asked in turn, so one clip that always fails looks like an outage."""
        if len(self._failing) >= min(_OUTAGE_CLIPS, self.spread.items):
            return Stop(reason)
        self.set_aside |= dict.fromkeys(self._failing - self.set_aside.keys(), text)
        self._rounds, self._unread = min(self._rounds, 1), 0
        return None

    def _refusal(self, call: FailedCall) -> Stop | None:
        if call.key in self._excused or (call.kind == "rejected" and self.answered):
            return None
        self._refused[call.item] += 1
        self._refused_videos.add(call.video)
        spread, untried = self.spread, not (self.answered or self.spread.answered)
        each = math.ceil(IN_A_ROW / max(1, spread.items))
        many = sum(min(count, each) for count in self._refused.values()) >= IN_A_ROW
        many &= self.answered or self._refused_videos >= spread.videos
        if call.kind == "rejected":
            reason = f"the service rejected every call ({call.text}). Check the model's settings."
            return Stop(reason) if many else None
        if many or (untried and self._refused.total() >= spread.cells):
            return Stop(turned_down(call.text), bad_input=untried)
        return None


class RenderingLoad:
    """Workers that keep up spend part of their time waiting for the limiter or the service."""

    def __init__(self, workers: int) -> None:
        self._workers, self._told = workers, False
        self._before = time.monotonic(), 0, 0.0

    def advice(self, answers: int, rendering_s: float) -> str | None:
        """Takes the totals so far. Gives advice once, when rendering has held the calls back."""
        now, (then, answers_then, rendering_then_s) = time.monotonic(), self._before
        if self._told or now - then < _RENDERING_WATCH_S:
            return None
        self._before = now, answers, rendering_s
        if rendering_s - rendering_then_s < _SATURATED * self._workers * (now - then):
            return None
        self._told = True
        return (
            f"making its media keeps its {self._workers} worker(s) busy, and holds it at "
            f"{(answers - answers_then) / (now - then) * 60:,.0f} calls a minute. "
            "With cores to spare, raise `workers`."
        )


def turned_down(text: str) -> str:
    return f"the service turned the call down ({text}). Check the key, the address and the model's name."
